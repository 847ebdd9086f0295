/* What a host's threads may be like: with small stacks, and flushing subnormals to zero. */
#include "../runtime/common.h"
#include "../support/engines.h"
#include "../support/stack.h"
#include "rig.h"

static ql_rig rig;
static qloom_status status;

static const struct {
    const char *weights, *activations;
    bool is_given, is_float;
} products[] = {
    {.weights = "ggml.q4_k"},
    {.weights = "ggml.iq3_s"},
    {"ggml.q4_0", .is_given = true},
    {"ggml.q4_0", .is_float = true},
    {"element=table,bits=8,block=50", .is_float = true},
    {"ggml.q4_0", .activations = "bits=4,signed=false,zero=int,block=token"},
};

static void look_up(void *unused) {
    (void)unused;
    status = qloom_matmul_lookup(&rig.kernel, &rig.scheme, &rig.options, &error);
}

static void multiply(void *unused) {
    (void)unused;
    status = qloom_matmul(&rig.kernel, &rig.call, NULL, &error);
}

static void repack(void *unused) {
    static char repacked[1 << 20];
    (void)unused;
    status = qloom_repack(&rig.kernel, &rig.w, 0, rig.w.n, repacked, sizeof repacked, &error);
}

static void gather(void *unused) {
    (void)unused;
    status =
        qloom_gather_repacked_rows(&rig.kernel, &rig.w, (int32_t[]){1}, 1, rig.floats, 0, &error);
}

static void expect_small(const char *what, void (*call)(void *)) {
    ql_expect_small_stack(what, call, NULL);
    ck_assert_msg(status == QLOOM_OK, "%s: %s", what, error.message);
}

START_TEST(no_call_takes_a_large_stack) {
    static const float one = 1;
    const int i = _i % COUNT(products);
    ql_rig_open(&rig, _i / COUNT(products), products[i].weights, 9, 35, 512);
    rig.floats[0] = 1e6F;
    if (products[i].is_given) rig.a.given[QLOOM_SCALE] = (qloom_given){&one, QLOOM_F32, 1};
    rig.options.float_path = products[i].is_float;
    ql_rig_look_up(&rig, products[i].activations);
    expect_small("lookup", look_up);
    expect_small("matmul", multiply);
    expect_small("repack", repack);
    ql_rig_repack(&rig);
    expect_small("repacked matmul", multiply);
    expect_small("gather", gather);
}
END_TEST

/* The product of the two scales is subnormal, and the result is not. */
START_TEST(flushing_to_zero_changes_nothing) {
    ql_rig_open(&rig, _i, "ggml.q8_0", 1, 1, 32);
    ql_rig_quantize(&rig, ql_rig_floats(&rig, 32, 127 * 0x1p-24F), NULL);
    for (int i = 0; i < 32; i++) rig.floats[i] = 127 * 0x1p-110F;
    ql_test_flush_to_zero();
    SUCCEEDS(qloom_matmul(&rig.kernel, &rig.call, NULL, &error));
    ck_assert_float_eq(rig.c[0], 127 * 127 * 0x1p-129F);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("matmul hosts");
    TCase *all = ql_test_case(suite, "all");
    tcase_add_loop_test(all, no_call_takes_a_large_stack, 0, 2 * COUNT(products));
    tcase_add_loop_test(all, flushing_to_zero_changes_nothing, 0, ql_engine_count());
    return suite;
}
