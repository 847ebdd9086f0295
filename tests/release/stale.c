/* Repacked weights are a cache. Of them, releases promise only to refuse a stale one by its tag. */
#include "../runtime/common.h"
#include "qloom_matmul.h"

enum { N = 16, K = 32, ROOM = 1 << 16 };

static char repacked[ROOM];

static qloom_matmul_kernel kernel_on(const char *isa) {
    const qloom_matmul_options options = {.size = sizeof options, .isa = isa, .repacked = 1};
    qloom_matmul_kernel kernel;
    SUCCEEDS(qloom_matmul_lookup(&kernel, scheme_of("ggml.q4_0"), &options, &error));
    return kernel;
}

static void repack_on(const char *isa) {
    static const char zeros[N * K];
    const qloom_matmul_kernel kernel = kernel_on(isa);
    const qloom_weights w = {
        .size = sizeof w, .n = N, .k = K, .data = zeros, .data_size = sizeof zeros};
    SUCCEEDS(qloom_repack(&kernel, &w, 0, N, repacked, ROOM, &error));
}

static qloom_status multiply(void) {
    static float x[K], y[N];
    static char scratch[32 * ROOM];
    const qloom_matmul_kernel kernel = kernel_on("native");
    const qloom_weights w = {.size = sizeof w, .n = N, .k = K, .data = repacked, .data_size = ROOM};
    const qloom_activations a = {.size = sizeof a, .m = 1, .k = K, .data = x};
    qloom_matmul_call call = {.size = sizeof call, .w = &w, .a = &a, .m = 1, .c = y};
    call.scratch = scratch;
    call.scratch_size = sizeof scratch;
    return qloom_matmul(&kernel, &call, NULL, &error);
}

START_TEST(another_releases_are_refused) {
    repack_on("native");
    SUCCEEDS(multiply());
    static const char tag_of_version_0[16] = "qloom.W\n";
    memcpy(repacked, tag_of_version_0, sizeof tag_of_version_0);
    REFUSES(multiply(), QLOOM_BAD_ARGUMENT, "call qloom_repack again");
}
END_TEST

START_TEST(another_isas_are_refused) {
    repack_on("interpreter");
    REFUSES(multiply(), QLOOM_BAD_ARGUMENT, "call qloom_repack");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("stale");
    TCase *weights = ql_test_case(suite, "repacked weights");
    tcase_add_test(weights, another_releases_are_refused);
    tcase_add_test(weights, another_isas_are_refused);
    return suite;
}
