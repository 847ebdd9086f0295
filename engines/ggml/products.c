/* MUL_MAT and MUL_MAT_ID. Products that read the same activations make one step, and prepare them
 * once for each layout. */
#include "operations.h"
#include "product/workspace.h"
#include "weights.h"

enum {
    MOST_PRODUCTS = 4,
    BATCH_ROWS = QL_TOKENS_AT_ONCE, /* of A: they stay in the cache while the weights pass */
    LEAST_PIECE_BYTES = 1 << 16,  /* of weights for one row: less never gets up to memory's speed */
    LEAST_BF16_ROWS = 12,         /* from which bf16 instructions pay */
    MOST_PRIVATE_FLOATS = 1 << 13 /* preparing so few on every thread costs less than a barrier */
};

typedef struct product {
    struct ggml_tensor *node;
    const qg_matmul *matmul;
    qloom_weights first_matrix;
    int64_t granules;
    bool in_bf16;  /* A is rounded to it first, as ggml does for such weights */
    bool prepares; /* no earlier one has its layout */
    size_t prepared_at, prepared_size;
} product;

/* Rows that meet the same matrix. */
typedef struct token_batch {
    int32_t matrix, begin, end;
} token_batch;

/* The head of a step's inputs. Indexes of rows and then prepared activations follow it. */
typedef struct routing {
    int32_t count;
    token_batch batches[];
} routing;

typedef struct products {
    qg_step step;
    product each[MOST_PRODUCTS];
    int count;
    const struct ggml_tensor *a, *experts;
    int64_t a_rows, c_rows, matrices, granules;
    size_t indexes_at, inputs_size, tile_scratch;
    bool is_private; /* each thread makes its own inputs */
} products;

bool qg_is_product(const struct ggml_tensor *node) {
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID) return false;
    const struct ggml_tensor *w = node->src[0], *a = node->src[1];
    return qg_is_repacked(w) && a->type == GGML_TYPE_F32 && a->nb[0] == sizeof(float) &&
           node->type == GGML_TYPE_F32 && ggml_is_contiguous(node) &&
           MAX(ggml_nrows(node), ggml_nrows(w)) < INT32_MAX && qg_can_repack(w);
}

static bool share_inputs(const struct ggml_tensor *first, const struct ggml_tensor *node) {
    return node->op == first->op && node->src[1] == first->src[1] &&
           node->src[2] == first->src[2] && node->src[0]->ne[2] == first->src[0]->ne[2] &&
           node->src[0]->ne[3] == first->src[0]->ne[3] && qg_is_product(node);
}

static bool writes_into(const struct ggml_tensor *node, const struct ggml_tensor *tensor) {
    return tensor && node->view_src == (tensor->view_src ? tensor->view_src : tensor) &&
           !ggml_op_is_empty(node->op);
}

void qg_gather_products(struct ggml_cgraph *graph) {
    enum { REACH = 32 };
    struct ggml_tensor **nodes = graph->nodes;
    for (int last = 0; last < graph->n_nodes; last++) {
        const struct ggml_tensor *first = nodes[last];
        if (!qg_is_product(first)) continue;
        for (int i = last + 1; i < MIN(last + REACH, graph->n_nodes); i++) {
            struct ggml_tensor *node = nodes[i];
            if (writes_into(node, first->src[1]) || writes_into(node, first->src[2])) break;
            if (!share_inputs(first, node)) continue;
            for (int j = i; j > last + 1; j--) nodes[j] = nodes[j - 1];
            nodes[++last] = node;
        }
    }
}

/* ---- Inputs ---- */

static void add_batches(routing *out, int64_t matrix, int64_t begin, int64_t end) {
    for (; begin < end; begin += BATCH_ROWS)
        out->batches[out->count++] = (token_batch){matrix, begin, MIN(begin + BATCH_ROWS, end)};
}

/* The matrices of the weights are broadcast over those of A. */
static void route_by_position(const products *self, routing *out) {
    const int64_t *w = self->each[0].node->src[0]->ne, *a = self->a->ne;
    const int64_t rows = self->matrices == 1 ? self->a_rows : a[1];
    for (int64_t i = 0; i < self->a_rows / rows; i++)
        add_batches(out, i / a[2] / (a[3] / w[3]) * w[2] + i % a[2] / (a[2] / w[2]), i * rows,
                    (i + 1) * rows);
}

static int32_t expert_of(const struct ggml_tensor *experts, int64_t token, int64_t slot) {
    const char *at = (const char *)experts->data + token * experts->nb[1] + slot * experts->nb[0];
    return *(const int32_t *)at;
}

/* Sorts the rows of C by expert. Those of expert -1 come first, and are to be zeroed. */
static bool route_by_expert(const products *self, routing *out, int32_t *a_rows) {
    int32_t *c_rows = a_rows + self->c_rows, *next = c_rows + self->c_rows + 1;
    const int64_t slots = self->experts->ne[0], tokens = self->experts->ne[1];
    memset(next - 1, 0, (size_t)(self->matrices + 1) * sizeof *next);
    for (int64_t token = 0; token < tokens; token++)
        for (int64_t slot = 0; slot < slots; slot++) {
            const int32_t expert = expert_of(self->experts, token, slot);
            if (expert < -1 || expert >= self->matrices) return false;
            next[expert]++;
        }
    for (int32_t expert = -1, begin = 0, end = 0; expert < self->matrices; expert++, begin = end) {
        end = begin + next[expert];
        add_batches(out, expert, begin, end);
        next[expert] = begin;
    }
    for (int64_t token = 0; token < tokens; token++)
        for (int64_t slot = 0; slot < slots; slot++) {
            const int32_t at = next[expert_of(self->experts, token, slot)]++;
            a_rows[at] = token * self->a->ne[1] + slot % self->a->ne[1];
            c_rows[at] = token * slots + slot;
        }
    return true;
}

static void route(qg_worker *worker, const products *self, char *inputs) {
    routing *out = (routing *)inputs;
    out->count = 0;
    if (!self->experts)
        route_by_position(self, out);
    else if (!route_by_expert(self, out, (int32_t *)(inputs + self->indexes_at)))
        qg_fail(worker, "a token is routed to an expert that the model lacks");
}

static void round_to_bf16(const float *restrict in, ggml_bf16_t *restrict out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = GGML_FP32_TO_BF16(in[i]);
}

static void prepare_rows(qg_worker *worker, const products *self, const product *p, char *inputs,
                         int64_t begin, int64_t end) {
    const struct ggml_tensor *a = self->a;
    const int64_t *ne = a->ne, step = ggml_is_contiguous(a) && !p->in_bf16 ? end - begin : 1;
    const qloom_type type = p->in_bf16 ? QLOOM_BF16 : QLOOM_F32;
    for (int64_t row = begin; row < end; row += step) {
        const char *data = (const char *)a->data + row % ne[1] * a->nb[1] +
                           row / ne[1] % ne[2] * a->nb[2] + row / ne[1] / ne[2] * a->nb[3];
        if (p->in_bf16) {
            round_to_bf16((const float *)data, (ggml_bf16_t *)worker->scratch, ne[0]);
            data = worker->scratch;
        }
        /* Where row 0 would be, were the rows dense. */
        const char *origin = data - row * ne[0] * ql_type_size(type);
        const qloom_activations rows = {sizeof rows, self->a_rows, ne[0], origin, .type = type};
        qloom_error error;
        if (qloom_prepare(&p->matmul->kernel, &rows, row, row + step, inputs + p->prepared_at,
                          p->prepared_size, &error))
            qg_fail(worker, error.message);
    }
}

static void prepare(qg_worker *worker, const products *self, char *inputs, int64_t begin,
                    int64_t end) {
    for (const product *p = self->each; p < self->each + self->count; p++)
        if (p->prepares) prepare_rows(worker, self, p, inputs, begin, end);
}

static void run_preparation(qg_worker *worker) {
    const products *self = (const products *)worker->step;
    if (worker->index == 0) route(worker, self, worker->shared);
    while (qg_claim(worker, self->a_rows, qg_ceil_div(MOST_PRIVATE_FLOATS, self->a->ne[0])))
        prepare(worker, self, worker->shared, worker->begin, worker->end);
}

/* ---- Products ---- */

static void multiply(qg_worker *worker, const products *self, const product *p, const char *inputs,
                     token_batch rows, int64_t begin, int64_t end) {
    qloom_weights w = p->first_matrix;
    const int32_t *indexes = (const int32_t *)(inputs + self->indexes_at);
    const qloom_matmul_call call = {.size = sizeof call,
                                    .w = &w,
                                    .prepared = inputs + p->prepared_at,
                                    .prepared_size = p->prepared_size,
                                    .m = self->c_rows,
                                    .a_rows = self->experts ? indexes : NULL,
                                    .c_rows = self->experts ? indexes + self->c_rows : NULL,
                                    .c = p->node->data,
                                    .c_height = self->c_rows,
                                    .scratch = worker->scratch,
                                    .scratch_size = self->tile_scratch};
    if (rows.matrix < 0) {
        for (int32_t i = rows.begin; i < rows.end; i++)
            memset((float *)call.c + indexes[self->c_rows + i] * w.n + begin, 0,
                   (size_t)(end - begin) * sizeof(float));
        return;
    }
    w.data = (const char *)w.data + rows.matrix * w.data_size;
    qloom_error error;
    if (qloom_matmul_tile(&p->matmul->kernel, &call, rows.begin, rows.end, begin, end, &error))
        qg_fail(worker, error.message);
}

/* A unit of work is one batch by one granule of one product. */
static void run_products(qg_worker *worker) {
    const products *self = (const products *)worker->step;
    char *inputs = self->is_private ? worker->scratch + self->tile_scratch : worker->shared;
    if (self->is_private) {
        route(worker, self, inputs);
        prepare(worker, self, inputs, 0, self->a_rows);
    }
    const routing *routes = (const routing *)inputs;
    if (routes->count == 0) return;
    const int64_t unit_bytes = QG_GRANULE * (int64_t)self->each[0].node->src[0]->nb[1];
    const int64_t least = qg_ceil_div(LEAST_PIECE_BYTES * routes->count, unit_bytes * self->c_rows);
    while (qg_claim(worker, routes->count * self->granules, least))
        for (int64_t unit = worker->begin, count = 0; unit < worker->end; unit += count) {
            const product *p = self->each;
            int64_t first = unit % self->granules;
            for (; first >= p->granules; p++) first -= p->granules;
            count = MIN(p->granules - first, worker->end - unit);
            multiply(worker, self, p, inputs, routes->batches[unit / self->granules],
                     first * QG_GRANULE, MIN((first + count) * QG_GRANULE, p->node->ne[0]));
        }
}

/* ---- Planning ---- */

static void add_product(products *self, struct ggml_tensor *node) {
    product *p = &self->each[self->count++];
    *p = (product){node, qg_matmul_of(node->src[0]->type), qg_first_matrix(node->src[0]),
                   .granules = qg_ceil_div(node->ne[0], QG_GRANULE)};
    p->in_bf16 = node->src[0]->type == GGML_TYPE_BF16 && self->a_rows >= LEAST_BF16_ROWS;
    self->granules += p->granules;

    const product *owner = self->each;
    while (owner->matmul->info.activation_layout != p->matmul->info.activation_layout ||
           owner->in_bf16 != p->in_bf16)
        owner++;
    p->prepares = owner == p;
    p->prepared_at = p->prepares ? self->inputs_size : owner->prepared_at;
    p->prepared_size = qloom_prepared_size(&p->matmul->kernel, self->a_rows, self->a->ne[0]);
    if (p->prepares) self->inputs_size += qg_whole_lines(p->prepared_size);

    const qloom_matmul_call call = {sizeof call, &p->first_matrix, .m = self->c_rows};
    const size_t scratch = qloom_matmul_scratch_size(&p->matmul->kernel, &call, 1);
    self->tile_scratch = MAX(self->tile_scratch, qg_whole_lines(scratch));
}

int qg_plan_products(qg_schedule *schedule, struct ggml_tensor *const *nodes, int count) {
    const struct ggml_tensor *first = nodes[0];
    if (!qg_is_product(first)) return 0;
    products self = {.a = first->src[1],
                     .experts = first->op == GGML_OP_MUL_MAT_ID ? first->src[2] : NULL,
                     .a_rows = ggml_nrows(first->src[1]),
                     .c_rows = ggml_nrows(first),
                     .matrices = first->src[0]->ne[2] * first->src[0]->ne[3]};
    self.indexes_at = sizeof(routing) + (size_t)self.c_rows * sizeof(token_batch);
    self.inputs_size = qg_whole_lines(
        self.indexes_at + (size_t)(2 * self.c_rows + self.matrices + 1) * sizeof(int32_t));
    do add_product(&self, nodes[self.count]);
    while (self.count < MIN(count, MOST_PRODUCTS) && share_inputs(first, nodes[self.count]));

    self.is_private = self.a_rows == 1 || self.a_rows * self.a->ne[0] <= MOST_PRIVATE_FLOATS;
    if (!self.is_private) {
        self.step.run = run_preparation;
        self.step.shared = self.inputs_size;
        self.step.scratch = (size_t)self.a->ne[0] * sizeof(ggml_bf16_t);
        qg_add_step(schedule, &self.step, sizeof self);
    }
    self.step.run = run_products;
    self.step.scratch = self.tile_scratch + (self.is_private ? self.inputs_size : 0);
    qg_add_step(schedule, &self.step, sizeof self);
    return self.count;
}
