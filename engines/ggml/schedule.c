#include "schedule.h"

#include <stdio.h>

#include "base/cpu.h"
#include "generator/on_demand.h"
#include "operations.h"
#include "weights.h"

typedef struct area {
    char *bytes;
    size_t size;
} area;

struct qg_schedule {
    qg_planner *const *planners;
    uint64_t uid; /* of the graph that it was made for; 0 if there is none */
    struct ggml_cgraph graph;
    qg_step *last;
    atomic_int status;
    size_t scratch_size, shared_size;
    area shared, scratch[GGML_MAX_N_THREADS];
    char report[1024]; /* as last printed */
};

static bool reserve(area *self, size_t size) {
    if (size <= self->size) return true;
    free(self->bytes);
    self->bytes = aligned_alloc(qg_whole_lines(1), qg_whole_lines(size));
    self->size = self->bytes ? size : 0;
    return self->bytes != NULL;
}

/* ---- On ggml's threads ---- */

void qg_fail(qg_worker *worker, const char *message) {
    if (atomic_exchange(&worker->step->schedule->status, GGML_STATUS_FAILED) == GGML_STATUS_SUCCESS)
        qg_say("%s", message);
}

bool qg_claim(qg_worker *worker, int64_t units, int64_t least) {
    const int threads = worker->threads;
    least = MIN(least, qg_ceil_div(units, threads));
    worker->begin = atomic_load_explicit(&worker->step->claimed, memory_order_relaxed);
    do {
        const int64_t left = units - worker->begin;
        if (left <= 0) return false;
        const int64_t share = threads == 1 ? left : MAX(least, left / (2 * threads));
        worker->end = worker->begin + MIN(share, left);
    } while (!atomic_compare_exchange_weak(&worker->step->claimed, &worker->begin, worker->end));
    return true;
}

static void run_step(struct ggml_tensor *node, int index, int threads, void *state) {
    (void)node;
    qg_step *step = state;
    qg_schedule *self = step->schedule;
    if (index >= GGML_MAX_N_THREADS || self->status != GGML_STATUS_SUCCESS) return;
    qg_worker worker = {step, index, MIN(threads, GGML_MAX_N_THREADS),
                        .shared = self->shared.bytes};
    if (!reserve(&self->scratch[index], self->scratch_size)) {
        qg_fail(&worker, "out of memory");
        return;
    }
    worker.scratch = self->scratch[index].bytes;
    step->run(&worker);
}

/* ---- Planning ---- */

void qg_add_step(qg_schedule *self, const qg_step *state, size_t size) {
    qg_step *step = aligned_alloc(_Alignof(qg_step), size);
    if (!step) {
        self->status = GGML_STATUS_ALLOC_FAILED;
        return;
    }
    memcpy(step, state, size);
    step->schedule = self;
    step->previous = self->last;
    step->node = (struct ggml_tensor){
        .op = GGML_OP_CUSTOM, .ne = {1, 1, 1, 1}, .flags = GGML_TENSOR_FLAG_COMPUTE};
    const struct ggml_custom_op_params custom = {run_step, GGML_N_TASKS_MAX, step};
    memcpy(step->node.op_params, &custom, sizeof custom);
    self->last = step;
    self->graph.nodes[self->graph.n_nodes++] = &step->node;
    self->scratch_size = MAX(self->scratch_size, step->scratch);
    self->shared_size = MAX(self->shared_size, step->shared);
}

/* ggml cannot read repacked weights, so it gets a copy of the node that points to stored ones. */
static void leave_to_ggml(qg_schedule *self, struct ggml_tensor *node) {
    int i = 0;
    while (i < GGML_MAX_SRC && !qg_is_repacked(node->src[i])) i++;
    if (i == GGML_MAX_SRC) {
        self->graph.nodes[self->graph.n_nodes++] = node;
        return;
    }
    const struct stand_in {
        qg_step step;
        struct ggml_tensor src[GGML_MAX_SRC];
    } blank = {0};
    qg_add_step(self, &blank.step, sizeof blank);
    if (self->status != GGML_STATUS_SUCCESS) return;
    struct stand_in *copy = (struct stand_in *)self->last;
    copy->step.node = *node;
    for (; i < GGML_MAX_SRC; i++) {
        if (!qg_is_repacked(node->src[i])) continue;
        copy->src[i] = *node->src[i];
        copy->src[i].data = qg_stored_bytes(node->src[i]);
        copy->step.node.src[i] = &copy->src[i];
    }
}

static void forget(qg_schedule *self) {
    for (qg_step *step = self->last; step; step = self->last) {
        self->last = step->previous;
        free(step);
    }
    free(self->graph.nodes);
    self->graph.nodes = NULL;
    self->uid = self->scratch_size = self->shared_size = 0;
}

/* Ends with NULL. */
static qg_planner *const *planners(void) {
#ifdef __x86_64__
    static qg_planner *const avx2[] = {qg_plan_products, qg_plan_lookup, qg_plan_attention_avx2,
                                       qg_plan_rows_avx2, NULL};
    static qg_planner *const avx512[] = {qg_plan_products, qg_plan_lookup, qg_plan_attention_avx512,
                                         qg_plan_rows_avx512, NULL};
    const ql_isa *best = ql_find_isa(ql_usable_isa(0));
    if (best && ql_isa_within(ql_find_isa("avx512"), best)) return avx512;
    if (best && ql_isa_within(ql_find_isa("avx2"), best)) return avx2;
#endif
    static qg_planner *const anywhere[] = {qg_plan_products, qg_plan_lookup, NULL};
    return anywhere;
}

typedef int tally[GGML_OP_COUNT];

static void report(qg_schedule *self, const tally served, const tally left) {
    char line[sizeof self->report] = "";
    for (int is_left = 0, length = 0; is_left < 2; is_left++) {
        const int *counts = is_left ? left : served;
        length += sprintf(line + length, is_left ? "; leaves" : "serves");
        for (int op = 0; op < GGML_OP_COUNT && length < (int)sizeof line - 64; op++)
            if (counts[op])
                length += sprintf(line + length, " %s:%d", ggml_op_name(op), counts[op]);
    }
    if (strcmp(line, self->report) != 0) qg_say("%s, in %d steps", line, self->graph.n_nodes);
    memcpy(self->report, line, sizeof line);
}

static void plan(qg_schedule *self, const struct ggml_cgraph *graph) {
    enum { MOST_STEPS_PER_NODE = 2 };
    forget(self);
    self->graph = *graph;
    self->graph.n_nodes = 0;
    const size_t capacity = (size_t)graph->n_nodes * MOST_STEPS_PER_NODE;
    self->graph.nodes = calloc(capacity + (size_t)graph->n_nodes + 1, sizeof(void *));
    if (!self->graph.nodes) {
        self->status = GGML_STATUS_ALLOC_FAILED;
        return;
    }

    struct ggml_tensor **nodes = self->graph.nodes + capacity;
    int count = 0;
    for (int i = 0; i < graph->n_nodes; i++) {
        struct ggml_tensor *node = graph->nodes[i];
        if (!ggml_op_is_empty(node->op) && !ggml_is_empty(node) &&
            node->flags & GGML_TENSOR_FLAG_COMPUTE)
            nodes[count++] = node;
    }

    tally served = {0}, left = {0};
    for (int i = 0; i < count;) {
        int end = i;
        for (qg_planner *const *planner = self->planners; *planner && end == i; planner++)
            end += (*planner)(self, nodes + i, count - i);
        if (end == i) {
            leave_to_ggml(self, nodes[i]);
            left[nodes[i++]->op]++;
        }
        while (i < end) served[nodes[i++]->op]++;
    }
    if (qg_is_verbose()) report(self, served, left);
    if (!reserve(&self->shared, self->shared_size)) self->status = GGML_STATUS_ALLOC_FAILED;
    if (self->status == GGML_STATUS_SUCCESS) self->uid = graph->uid;
}

enum ggml_status qg_compute(qg_schedule *self, ggml_backend_t cpu, struct ggml_cgraph *graph) {
    if (!qg_has_weights()) return cpu->iface.graph_compute(cpu, graph);
    self->status = GGML_STATUS_SUCCESS;
    if (self->uid == 0 || self->uid != graph->uid) plan(self, graph);
    if (self->status != GGML_STATUS_SUCCESS) return self->status;
    for (qg_step *step = self->last; step; step = step->previous) atomic_init(&step->claimed, 0);
    const enum ggml_status status = cpu->iface.graph_compute(cpu, &self->graph);
    return status != GGML_STATUS_SUCCESS ? status : self->status;
}

qg_schedule *qg_new_schedule(void) {
    qg_schedule *self = calloc(1, sizeof *self);
    if (self) self->planners = planners();
    return self;
}

void qg_free_schedule(qg_schedule *self) {
    forget(self);
    free(self->shared.bytes);
    for (int i = 0; i < GGML_MAX_N_THREADS; i++) free(self->scratch[i].bytes);
    free(self);
}
