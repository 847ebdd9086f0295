/* Real threads give the bytes that one thread does. tests/sanitized/run also watches for races. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "../support/engines.h"
#include "../support/process.h"
#include "generator/on_demand.h"
#include "measure/check/random.h"

enum { WORKERS = 4, GROUPS = 7, ARENA_BYTES = 1 << 24 };

static _Thread_local qloom_error error;

#define SUCCEEDS(call)                                                                             \
    if (call) ck_abort_msg("%s", error.message)

/* ---- A parallel-for with no lock that could order two tasks and hide their race ---- */

typedef struct share {
    qloom_task *task;
    void *argument;
    size_t count, worker;
} share;

static size_t most_tasks;

static void *run_share(void *argument) {
    const share *own = argument;
    for (size_t i = own->worker; i < own->count; i += WORKERS)
        own->task(own->argument, i, own->worker);
    return NULL;
}

static void run_on_threads(void *context, qloom_task *task, void *argument, size_t count) {
    (void)context;
    pthread_t threads[WORKERS];
    share shares[WORKERS];
    if (count > most_tasks) most_tasks = count;
    for (size_t i = 0; i < WORKERS; i++) {
        shares[i] = (share){task, argument, count, i};
        if (pthread_create(&threads[i], NULL, run_share, &shares[i])) ck_abort_msg("no thread");
    }
    for (size_t i = 0; i < WORKERS; i++) pthread_join(threads[i], NULL);
}

static const qloom_parallel threads = {sizeof threads, run_on_threads, NULL, WORKERS};

/* ---- Every buffer of a run comes from one arena, so that two runs compare at once ---- */

typedef struct run {
    const qloom_scheme *scheme;
    const qloom_parallel *parallel;
    char *arena;
    size_t used;
} run;

static void *take(run *self, size_t size) {
    ck_assert_uint_le(size, ARENA_BYTES - self->used);
    self->used += size;
    return self->arena + self->used - size;
}

static void *take_floats(run *self, int64_t count) {
    ql_random random = {self->used};
    char *floats = take(self, (size_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++)
        memcpy(floats + i * 4, &(float){(float)ql_random_unit(&random) - 0.4F}, sizeof(float));
    return floats;
}

static void compare_with_one_thread(const char *text, void (*work)(run *, qloom_shape),
                                    qloom_shape shape) {
    qloom_scheme scheme;
    ql_test_parse(&scheme, text);
    run alone = {&scheme, NULL, calloc(ARENA_BYTES, 1), 0};
    run shared = {&scheme, &threads, calloc(ARENA_BYTES, 1), 0};
    work(&alone, shape);
    work(&shared, shape);
    ck_assert_msg(memcmp(alone.arena, shared.arena, alone.used) == 0, "%s differs", text);
    free(alone.arena);
    free(shared.arena);
}

/* ---- Tensors ---- */

typedef struct tensor {
    qloom_call call;
    qloom_sizes sizes;
    const void *floats, *data;
} tensor;

static void *run_op(run *self, qloom_call call, qloom_op op, const void *in, size_t out_bytes) {
    const qloom_kernel kernel = ql_test_kernel(1, self->scheme, op, QLOOM_F32);
    qloom_plan plan = {.size = sizeof plan};
    call.in = in;
    call.out = take(self, out_bytes);
    SUCCEEDS(qloom_get_plan(&kernel, &call, &plan, &error));
    call.scratch = malloc(call.scratch_size = plan.scratch_size + 1);
    SUCCEEDS(qloom_run(&kernel, &call, self->parallel, &error));
    free(call.scratch);
    return call.out;
}

static void take_fields(run *self, tensor *made) {
    for (qloom_field field = 0; qloom_field_name(field); field++) {
        const qloom_array *array = &made->sizes.field[field];
        if (!array->present || field == QLOOM_IMPORTANCE) continue;
        char *values = made->call.field[field] = take(self, array->bytes);
        for (size_t i = 0; field == QLOOM_GROUP_INDEX && i < array->bytes; i += sizeof(int32_t))
            memcpy(values + i, &(int32_t){(int32_t)(i % GROUPS)}, sizeof(int32_t));
    }
}

static tensor quantize(run *self, qloom_shape shape) {
    tensor made = {{.size = sizeof made.call, .shape = shape, .groups = GROUPS},
                   .sizes.size = sizeof made.sizes,
                   .floats = take_floats(self, shape.extent[0] * shape.extent[1])};
    SUCCEEDS(qloom_get_sizes(self->scheme, QLOOM_F32, &shape, GROUPS, &made.sizes, &error));
    take_fields(self, &made);
    made.data = run_op(self, made.call, QLOOM_QUANTIZE, made.floats, made.sizes.data.bytes);
    return made;
}

static void run_every_op(run *self, qloom_shape shape) {
    const size_t float_bytes = (size_t)(shape.extent[0] * shape.extent[1]) * sizeof(float);
    tensor t = quantize(self, shape);
    run_op(self, t.call, QLOOM_DEQUANTIZE, t.data, float_bytes);
    const void *codes = run_op(self, t.call, QLOOM_UNPACK, t.data, t.sizes.codes.bytes);
    run_op(self, t.call, QLOOM_PACK, codes, t.sizes.data.bytes);
    take_fields(self, &t);
    run_op(self, t.call, QLOOM_CALIBRATE, t.floats, 0);
    take_fields(self, &t);
    t.call.grad = run_op(self, t.call, QLOOM_FAKE_QUANT, t.floats, float_bytes);
    run_op(self, t.call, QLOOM_FAKE_QUANT_GRAD, t.floats, float_bytes);
}

/* Each of the driver's geometries, and each way in which neighbours share a byte. */
static const char *const splits[] = {
    "bits=3,block=tensor,zero=int",
    "bits=3,block=5,zero=int",
    "bits=3,block=5,zero=int,axis=0",
    "bits=3,block=5,zero=int,axis=flat",
    "bits=3,block=5,zero=int,pack_axis=flat",
    "bits=3,block=1000,zero=int",
    "bits=3,block=map,zero=int",
    "bits=3,block=channel,zero=int,axis=0",
    "bits=4,block=3x5,zero=int,store=u32,zero_order=0:2:4:6:1:3:5:7",
    "bits=4,block=16,scale=(bits=5)",
    "bits=4,block=8,scale=(bits=5,block=3),axis=0",
    "ggml.q4_0,tail=short",
    "ggml.q4_0,tail=short,axis=0",
};

/* With these lengths, an even share of the slabs would end inside a byte of zero points. */
START_TEST(a_split_call_gives_the_same_bytes) {
    compare_with_one_thread(splits[_i], run_every_op, (qloom_shape){2, {211, 351}});
    compare_with_one_thread(splits[_i], run_every_op, (qloom_shape){2, {5, 19011}});
    ck_assert_uint_gt(most_tasks, 1);
}
END_TEST

/* ---- Products ---- */

enum { TOKENS = 70 };

typedef struct product {
    qloom_matmul_kernel kernel;
    qloom_weights stored;
    void *repacked;
    size_t repacked_size;
    int64_t granule;
} product;

static void repack_granule(void *argument, size_t index, size_t worker) {
    (void)worker;
    const product *p = argument;
    const int64_t begin = (int64_t)index * p->granule, end = begin + p->granule;
    SUCCEEDS(qloom_repack(&p->kernel, &p->stored, begin, end < p->stored.n ? end : p->stored.n,
                          p->repacked, p->repacked_size, &error));
}

static qloom_weights repack(run *self, product *p) {
    qloom_matmul_info info = {.size = sizeof info};
    SUCCEEDS(qloom_get_matmul_info(&p->kernel, &info, &error));
    p->granule = self->parallel ? info.n_granule : p->stored.n;
    p->repacked_size = qloom_repacked_size(&p->kernel, p->stored.n, p->stored.k);
    p->repacked = take(self, p->repacked_size);
    run_on_threads(NULL, repack_granule, p, (size_t)((p->stored.n - 1) / p->granule + 1));
    return (qloom_weights){sizeof p->stored, p->stored.n, p->stored.k, p->repacked,
                           .data_size = p->repacked_size};
}

static void multiply(run *self, const qloom_matmul_kernel *kernel, qloom_weights weights) {
    const qloom_activations a = {sizeof a, TOKENS, weights.k, take_floats(self, TOKENS * weights.k),
                                 .type = QLOOM_F32};
    qloom_matmul_call call = {sizeof call, &weights, .a = &a, .m = TOKENS,
                              .c = take(self, (size_t)(TOKENS * weights.n) * sizeof(float))};
    call.scratch = malloc(call.scratch_size = qloom_matmul_scratch_size(kernel, &call, WORKERS));
    most_tasks = 0;
    SUCCEEDS(qloom_matmul(kernel, &call, self->parallel, &error));
    free(call.scratch);
}

static void run_every_path(run *self, qloom_shape shape) {
    const tensor t = quantize(self, shape);
    product p = {.stored = {sizeof p.stored, shape.extent[0], shape.extent[1], t.data,
                            .data_size = t.sizes.data.bytes}};
    memcpy(p.stored.field, t.call.field, sizeof p.stored.field);
    SUCCEEDS(ql_ensure_matmul(self->scheme, NULL, ql_engine_name(1), &error));
    for (int path = 0; path < 4; path++) {
        const qloom_matmul_options options = {sizeof options, .no_interpreter = true,
                                              .repacked = path & 1, .float_path = path >> 1};
        SUCCEEDS(qloom_matmul_lookup(&p.kernel, self->scheme, &options, &error));
        multiply(self, &p.kernel, options.repacked ? repack(self, &p) : p.stored);
    }
}

static const char *const weights[] = {"ggml.q4_0", "bits=3,block=channel,zero=int,axis=0"};

START_TEST(a_split_product_gives_the_same_bytes) {
    compare_with_one_thread(weights[_i], run_every_path, (qloom_shape){2, {71, 1024}});
    ck_assert_uint_gt(most_tasks, 1);
}
END_TEST

/* ---- Lookups ---- */

/* Each scheme falls to two threads, which race to compile, cache and load it. */
static void load_and_look_up(void *argument, size_t index, size_t worker) {
    (void)worker;
    const qloom_scheme *schemes = argument;
    const qloom_lookup_options compiled = {sizeof compiled, .no_interpreter = true};
    qloom_kernel kernel;
    SUCCEEDS(ql_ensure_kernels(&schemes[index % 2], 1, 1 << QLOOM_DEQUANTIZE, 1 << QLOOM_F32, NULL,
                               &error));
    SUCCEEDS(qloom_lookup(&kernel, &schemes[!(index % 2)], QLOOM_PACK, QLOOM_F32, NULL, &error));
    SUCCEEDS(
        qloom_lookup(&kernel, &schemes[index % 2], QLOOM_DEQUANTIZE, QLOOM_F32, &compiled, &error));
    SUCCEEDS(qloom_self_test(&kernel, &error));
}

START_TEST(threads_compile_load_and_look_up_at_once) {
    qloom_scheme schemes[2];
    ql_test_parse(&schemes[0], "bits=5,block=24");
    ql_test_parse(&schemes[1], "bits=6,block=24");
    run_on_threads(NULL, load_and_look_up, schemes, WORKERS);
    ck_assert_uint_eq(ql_count_paths("cache/*"), 2);
}
END_TEST

static void compile_splits(void) {
    qloom_scheme schemes[QL_COUNT_OF(splits)];
    for (size_t i = 0; i < QL_COUNT_OF(splits); i++) ql_test_parse(&schemes[i], splits[i]);
    SUCCEEDS(ql_ensure_kernels(schemes, QL_COUNT_OF(splits), QL_TENSOR_OPS, 1 << QLOOM_F32,
                               ql_engine_name(1), &error));
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("threads");
    TCase *lookups = ql_test_case(suite, "lookups"), *calls = ql_test_case(suite, "calls");
    ql_add_sandbox(lookups);
    tcase_add_test(lookups, threads_compile_load_and_look_up_at_once);
    tcase_add_unchecked_fixture(calls, compile_splits, NULL);
    tcase_add_loop_test(calls, a_split_call_gives_the_same_bytes, 0, QL_COUNT_OF(splits));
    tcase_add_loop_test(calls, a_split_product_gives_the_same_bytes, 0, QL_COUNT_OF(weights));
    return suite;
}
