#include "measure/check/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "generator/generate.h"
#include "measure/check/compare.h"
#include "measure/check/products.h"
#include "measure/check/shapes.h"
#include "scheme/scheme.h"

enum { MAX_ISAS = 8 };

typedef struct tensor_checker {
    const ql_check_request *request;
    ql_subject subject;
    qloom_kernel kernels[MAX_ISAS][QL_OPERATION_COUNT];
    ql_pool pool;
    ql_check_tally *tally;
    qloom_error *error;
} tensor_checker;

/* ---- One run of one kernel ---- */

typedef struct kernel_run {
    const qloom_kernel *kernel;
    const char *isa;
    qloom_call call;
    bool by_granule;
    ql_random random;
    ql_pool *pool;
    qloom_status status;
    qloom_error failure;
} kernel_run;

static void run_granules(kernel_run *run, const qloom_plan *plan) {
    for (size_t pass = 0; pass < plan->passes; pass++) {
        size_t count = plan->granules[pass];
        size_t *order = ql_pool_take(run->pool, count * sizeof *order);
        ql_shuffle(&run->random, order, count);
        for (size_t i = 0; i < count && run->status == QLOOM_OK; i++)
            run->status = qloom_run_range(run->kernel, &run->call, pass, order[i], order[i] + 1,
                                          &run->failure);
    }
}

static void run_kernel(void *argument) {
    kernel_run *run = argument;
    qloom_plan plan = {.size = sizeof plan};
    run->status = qloom_get_plan(run->kernel, &run->call, &plan, &run->failure);
    if (run->status != QLOOM_OK) return;
    if (run->by_granule || plan.scratch_size > QLOOM_STACK_SCRATCH) {
        size_t size = plan.scratch_size + ql_one_in(&run->random, 2);
        int dirt = ql_random_between(&run->random, 1, UINT8_MAX);
        run->call.scratch = memset(ql_pool_take(run->pool, size), dirt, size);
        run->call.scratch_size = plan.scratch_size;
    }
    if (run->by_granule)
        run_granules(run, &plan);
    else
        run->status = qloom_run(run->kernel, &run->call, NULL, &run->failure);
}

static qloom_status report(const tensor_checker *self, const ql_trial *trial,
                           const kernel_run *run) {
    const qloom_call *call = &trial->call;
    char given[96] = "";
    for (qloom_field field = QLOOM_SCALE; field <= QLOOM_ZERO_SCALE; field++) {
        const qloom_given *values = &call->given[field];
        size_t length = strlen(given);
        if (values->values)
            snprintf(given + length, sizeof given - length, ", %s %s %s",
                     values->count == 1 ? "one" : "given", qloom_type_name(values->type),
                     qloom_field_name(field));
    }
    return ql_fail(self->error, run->status,
                   "%.160s on %s: %s of %s %s, seed %" PRIu64 "%s%s%s%s: %s", self->request->name,
                   run->isa, qloom_op_name(trial->op), qloom_type_name(self->request->type),
                   ql_index_text_of(call->shape.rank, call->shape.extent).text, self->request->seed,
                   given, call->in_strides || call->out_strides ? ", padded rows" : "",
                   call->in == call->out ? ", in place" : "",
                   run->by_granule ? ", granule by granule" : "", run->failure.message);
}

static qloom_status try_kernel(tensor_checker *self, const ql_trial *trial, kernel_run run) {
    size_t mark = self->pool.used;
    run.call = trial->call;
    run.pool = &self->pool;
    ql_rewind_trial(trial);
    int crash = ql_trap_crash(run_kernel, &run);
    if (crash)
        run.status = ql_fail(&run.failure, QLOOM_WRONG_RESULT,
                             "crashed with signal %d, as it would past a buffer's end", crash);
    if (run.status == QLOOM_OK) run.status = ql_compare_trial(trial, &self->pool, &run.failure);
    self->pool.used = mark;
    self->tally->calls++;
    self->tally->elements += trial->sample->elements;
    return run.status == QLOOM_OK ? QLOOM_OK : report(self, trial, &run);
}

/* ---- Every operation on every sample ---- */

static qloom_status check_operation(tensor_checker *self, const ql_sample *sample, qloom_op op,
                                    ql_random random) {
    ql_trial trial;
    ql_set_up_trial(&trial, sample, op, random, &self->pool);
    kernel_run reference = {.isa = "interpreter"};
    reference.status =
        qloom_run(&self->subject.interpreter[op], &trial.call, NULL, &reference.failure);
    if (reference.status != QLOOM_OK) return report(self, &trial, &reference);
    ql_expect_result(&trial, &self->pool);

    for (size_t isa = 0; isa < self->request->isa_count; isa++) {
        kernel_run run = {
            .kernel = &self->kernels[isa][op], .isa = self->request->isas[isa], .random = random};
        QL_TRY(try_kernel(self, &trial, run));
        run.by_granule = true;
        QL_TRY(try_kernel(self, &trial, run));
    }
    return QLOOM_OK;
}

static qloom_status check_sample(tensor_checker *self, const qloom_shape *shape, unsigned given,
                                 ql_random random) {
    unsigned ops = self->request->ops & QL_TENSOR_OPS;
    for (qloom_op op = 0; given && qloom_op_name(op); op++)
        if (!ql_op_calibrates(op)) ops &= ~(1U << op);
    if (ops == 0) return QLOOM_OK;
    self->pool.used = 0;
    ql_sample sample;
    QL_TRY(ql_draw_sample(&sample, &self->subject, shape, given, random, &self->pool, self->error));
    size_t mark = self->pool.used;
    for (unsigned op = 0; op < QL_OPERATION_COUNT; op++) {
        self->pool.used = mark;
        if (ops >> op & 1)
            QL_TRY(check_operation(self, &sample, (qloom_op)op, ql_random_fork(random, op)));
    }
    return QLOOM_OK;
}

/* The ways to give parameters, in turn, as far as the scheme takes them. */
static unsigned given_fields(const ql_subject *subject, size_t turn) {
    enum { RANGE = 1 << QLOOM_MIN | 1 << QLOOM_MAX };
    static const unsigned ways[] = {1 << QLOOM_SCALE | 1 << QLOOM_ZERO, RANGE, 1 << QLOOM_SCALE};
    static const unsigned outer[] = {1 << QLOOM_SCALE_SCALE, 0, 0,
                                     1 << QLOOM_SCALE_SCALE | 1 << QLOOM_ZERO_SCALE};
    unsigned given = ways[turn % QL_COUNT_OF(ways)] & subject->accepts;
    return (given & RANGE ? RANGE : given) | (outer[turn % QL_COUNT_OF(outer)] & subject->accepts);
}

/* The interpreter reads every level of a codebook for every element, and a search is slower still.
 */
static int64_t most_elements(const ql_subject *subject) {
    enum { MOST_LEVEL_READS = 5000000, MOST_ELEMENTS = 1 << 18, MOST_SEARCHED = 9000 };
    const ql_scheme *scheme = ql_scheme_of(subject->scheme);
    if (subject->format.weighs) return MOST_SEARCHED;
    bool searches = scheme->element == QL_ELEMENT_TABLE || scheme->element == QL_ELEMENT_APOT;
    int levels = searches ? scheme->level_count : 0;
    return levels > MOST_LEVEL_READS / MOST_ELEMENTS ? MOST_LEVEL_READS / levels : MOST_ELEMENTS;
}

/* Every shape with derived parameters; small ones, and a third of the rest, with given ones too. */
static qloom_status check_shapes(tensor_checker *self) {
    ql_random root = {self->request->seed};
    qloom_shape shapes[QL_MAX_SHAPES];
    size_t count = ql_check_shapes(&self->subject.format, root, shapes);
    if (count == 0)
        return ql_fail(self->error, QLOOM_BAD_SHAPE, "%s: found no shape that it accepts",
                       self->request->name);

    size_t turn = ql_random_below(&root, QL_MAX_SHAPES);
    for (size_t i = 0; i < count; i++) {
        if (ql_check_skips(self->request, i)) continue;
        int64_t elements = ql_element_count(&shapes[i]);
        if (i > 0 && elements > most_elements(&self->subject)) continue;
        QL_TRY(check_sample(self, &shapes[i], 0, ql_random_fork(root, 2 * i)));
        if (elements > QL_SMALL_SHAPE && !ql_one_in(&root, 3)) continue;
        unsigned given = given_fields(&self->subject, turn++);
        if (given) QL_TRY(check_sample(self, &shapes[i], given, ql_random_fork(root, 2 * i + 1)));
    }
    return QLOOM_OK;
}

static qloom_status find_kernel(tensor_checker *self, size_t isa, qloom_op op) {
    const ql_check_request *request = self->request;
    const qloom_lookup_options options = {.size = sizeof options, .isa = request->isas[isa]};
    qloom_kernel *kernel = &self->kernels[isa][op];
    QL_TRY(qloom_lookup(kernel, request->scheme, op, request->type, &options, self->error));

    /* The interpreter can differ from itself only on another scheme. */
    const char *found = qloom_kernel_isa(kernel);
    bool pointless = !request->reference && strcmp(found, "interpreter") == 0;
    if (!pointless && strcmp(found, options.isa) == 0) return QLOOM_OK;
    return ql_fail(self->error, QLOOM_NO_KERNEL,
                   "%.160s on %s: %s of %s has no generated kernel to check; the lookup gives %s",
                   request->name, options.isa, qloom_op_name(op), qloom_type_name(request->type),
                   found);
}

static qloom_status run_checker(tensor_checker *self) {
    const ql_check_request *request = self->request;
    const qloom_scheme *reference = request->reference ? request->reference : request->scheme;
    QL_TRY(ql_open_subject(&self->subject, reference, request->type, self->error));
    for (size_t isa = 0; isa < request->isa_count; isa++)
        for (unsigned op = 0; op < QL_OPERATION_COUNT; op++)
            if ((request->ops & QL_TENSOR_OPS) >> op & 1)
                QL_TRY(find_kernel(self, isa, (qloom_op)op));

    jmp_buf out_of_memory;
    self->pool.out_of_memory = &out_of_memory;
    if (setjmp(out_of_memory))
        return ql_fail(self->error, QLOOM_BAD_ARGUMENT, "%s: out of memory", request->name);
    if (request->ops & QL_TENSOR_OPS) QL_TRY(check_shapes(self));
    if (!(request->ops & QL_MATMUL_OPS)) return QLOOM_OK;
    return ql_check_products(request, &self->pool, self->tally, self->error);
}

qloom_status ql_check(const ql_check_request *request, ql_check_tally *tally, qloom_error *error) {
    if (request->isa_count < 1 || request->isa_count > MAX_ISAS || !(request->ops & QL_ALL_OPS))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "a check needs an operation and 1 to %d ISAs",
                       MAX_ISAS);
    ql_check_tally unwanted = {0};
    /* Engines must agree on any recipe, even one that users would be refused. */
    qloom_scheme scheme = *request->scheme;
    ql_trust_recipe(&scheme);
    ql_check_request trusting = *request;
    trusting.scheme = &scheme;
    tensor_checker self = {
        .request = &trusting, .tally = tally ? tally : &unwanted, .error = error};
    qloom_status status = run_checker(&self);
    ql_pool_close(&self.pool);
    return status;
}
