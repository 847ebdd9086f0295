/* Products with weights in block=map, by way of qloom_sort_columns. */
#include <math.h>
#include <stdio.h>

#include "../runtime/common.h"
#include "../support/engines.h"
#include "measure/check/random.h"
#include "rig.h"

enum { M = 3, N = 43, K = 150, BLOCK = 32, GROUPS = (K + BLOCK - 1) / BLOCK };

static ql_rig rig;
static int32_t map[K], columns[K];
static float weights[N * K]; /* as dequantized, in the stored order */

static const struct {
    const char *scheme;
    bool transposed;
} layouts[] = {
    {"gptq,bits=3,symmetric=false", true},
    {"bits=5,zero=int", false},
    {"bits=4", false},
    {"bits=7,store=u32", false},
    {"bits=12,store=native,axis=0", true},
    {"awq", true},
    {"bits=4,pack_axis=0,store=u32", false},
    {"bits=11,store=native", false},
    {"bits=4,axis=0", true},
};

/* Leaves the rig with a kernel for whole blocks, and weights in block=map. */
static void open_mapped(int engine, const char *keys, bool transposed) {
    char text[64];
    size_t order[K];
    ql_random random = {7};
    ql_rig_open(&rig, engine, "ggml.q4_0", M, N, K);
    ql_shuffle(&random, order, K);
    for (int i = 0; i < K; i++) map[i] = (int32_t)order[i] / BLOCK;
    for (int i = 0; i < N * K; i++) weights[i] = (float)ql_random_between(&random, -99, 99) / 64;
    for (int i = 0; i < M * K; i++) rig.floats[i] = (float)ql_random_between(&random, -9, 9);

    (void)snprintf(text, sizeof text, "%s,block=map", keys);
    ql_test_parse(&rig.scheme, text);
    qloom_call call = {.size = sizeof call, .in = weights, .groups = GROUPS};
    qloom_sizes sizes = {.size = sizeof sizes};
    call.shape = (qloom_shape){2, {transposed ? K : N, transposed ? N : K}};
    SUCCEEDS(qloom_get_sizes(&rig.scheme, QLOOM_F32, &call.shape, GROUPS, &sizes, &error));
    for (int f = QLOOM_SCALE; f <= QLOOM_ZERO; f++)
        if (sizes.field[f].present)
            rig.w.field[f] = call.field[f] = ql_pool_take(&rig.pool, sizes.field[f].bytes);
    rig.w.field[QLOOM_GROUP_INDEX] = call.field[QLOOM_GROUP_INDEX] = map;
    rig.w.data = call.out = ql_pool_take(&rig.pool, rig.w.data_size = sizes.data.bytes);
    ql_test_run(0, &rig.scheme, QLOOM_QUANTIZE, QLOOM_F32, &call);
    call.in = call.out;
    call.out = weights;
    ql_test_run(0, &rig.scheme, QLOOM_DEQUANTIZE, QLOOM_F32, &call);

    (void)snprintf(text, sizeof text, "%s,block=%d", keys, BLOCK);
    ql_test_parse(&rig.scheme, text);
    rig.options.transposed = transposed;
    ql_rig_look_up(&rig, NULL);
}

static qloom_status sort(void) {
    void *sorted = ql_pool_take(&rig.pool, rig.w.data_size);
    const qloom_status status = qloom_sort_columns(&rig.kernel, &rig.w, columns, sorted, &error);
    if (status == QLOOM_OK) rig.w.data = sorted;
    rig.a.columns = columns;
    return status;
}

/* Rounding moves an activation by half of 9 / 127 at most. */
static void expect_the_product(bool transposed) {
    SUCCEEDS(qloom_matmul(&rig.kernel, &rig.call, NULL, &error));
    for (int at = 0; at < M * N; at++) {
        double sum = 0, squares = 0;
        for (int k = 0; k < K; k++) {
            const double w = weights[transposed ? k * N + at % N : at % N * K + k];
            sum += w * rig.floats[at / N * K + k];
            squares += w * w;
        }
        ck_assert_double_eq_tol(rig.c[at], sum, rig.options.float_path ? 1e-3 : sqrt(squares) / 8);
    }
}

static void expect_every_path(int engine, int layout) {
    open_mapped(engine, layouts[layout].scheme, layouts[layout].transposed);
    SUCCEEDS(sort());
    expect_the_product(layouts[layout].transposed);
    rig.options.float_path = 1;
    ql_rig_repack(&rig);
    expect_the_product(layouts[layout].transposed);
}

START_TEST(every_layout_sorts) {
    expect_every_path(0, _i);
}

START_TEST(every_engine_gathers) {
    expect_every_path(_i, 0);
    /* These integers are exact in bf16, which is their upper half. */
    uint16_t halves[M * K];
    for (int i = 0; i < M * K; i++) memcpy(&halves[i], (const char *)&rig.floats[i] + 2, 2);
    rig.a.data = halves;
    rig.a.type = QLOOM_BF16;
    expect_the_product(true);
}

START_TEST(what_cannot_be_sorted_is_refused) {
    open_mapped(0, "bits=4", false);
    const int32_t own = map[5];
    map[5] = (own + 1) % GROUPS;
    REFUSES(sort(), QLOOM_BAD_ARGUMENT, "every group but the last must have that many");
    map[5] = GROUPS;
    REFUSES(sort(), QLOOM_BAD_ARGUMENT, "group_index[5]");
    map[5] = own;
    REFUSES(qloom_sort_columns(&rig.kernel, &rig.w, columns, (void *)rig.w.data, &error),
            QLOOM_BAD_ARGUMENT, "a buffer of their own");
    SUCCEEDS(sort());

    ql_rig_look_up(&rig, "bits=8,block=32");
    REFUSES(qloom_matmul(&rig.kernel, &rig.call, NULL, &error), QLOOM_BAD_ARGUMENT, "gather");
    ql_rig_look_up(&rig, NULL);
    columns[9] = K;
    REFUSES(qloom_matmul(&rig.kernel, &rig.call, NULL, &error), QLOOM_BAD_ARGUMENT, "columns[9]");
    ck_assert_float_eq(rig.c[0], QL_UNTOUCHED);

    open_mapped(0, "bits=4,store=(bytes=1;codes=4@0.4(2:-4))", false);
    REFUSES(sort(), QLOOM_BAD_SCHEME, "store=u8, u32 or native");
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("matmul maps");
    TCase *all = ql_test_case(suite, "all");
    tcase_add_loop_test(all, every_layout_sorts, 0, COUNT(layouts));
    tcase_add_loop_test(all, every_engine_gathers, 0, 2);
    tcase_add_test(all, what_cannot_be_sorted_is_refused);
    return suite;
}
