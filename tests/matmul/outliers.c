/* Activations that a plain rounding to 8 bits would get wrong: outlying, or not finite. */
#include <math.h>

#include "../runtime/common.h"
#include "../support/engines.h"
#include "rig.h"

enum { N = 3, K = 512 };

static ql_rig rig;

static void multiply(void) {
    SUCCEEDS(qloom_matmul(&rig.kernel, &rig.call, NULL, &error));
}

/* Weights of one, but for column 0. Returns what a row of them adds up to. */
static float open_ones(int engine, const char *scheme, int64_t m) {
    ql_rig_open(&rig, engine, scheme, m, N, K);
    float *weights = ql_rig_floats(&rig, (int64_t)N * K, 1);
    for (int64_t row = 0; row < N; row++) weights[row * K] = 0;
    ql_rig_quantize(&rig, weights, NULL);
    rig.options.float_path = 1;
    ql_rig_look_up(&rig, NULL);
    multiply();
    rig.options.float_path = 0;
    ql_rig_look_up(&rig, NULL);
    return rig.c[0];
}

START_TEST(an_outlier_spares_its_neighbours) {
    static const char *const schemes[] = {"ggml.q6_k", "ggml.q8_0", "ggml.q4_0"};
    static const float outliers[] = {40, 1000, -5000};
    for (int i = 0; i < COUNT(schemes); i++)
        for (int64_t m = 1; m < 40; m += 19) {
            const float sum = open_ones(_i, schemes[i], m);
            ck_assert_float_eq_tol(sum, K - 1, 1);
            for (int64_t row = 0; row < m; row += 2) rig.floats[row * K] = outliers[(row + i) % 3];
            for (int way = 0; way < 2; way++) {
                if (way) ql_rig_repack(&rig);
                multiply();
                for (int64_t at = 0; at < m * N; at++) ck_assert_float_eq_tol(rig.c[at], sum, 0.01);
            }
        }
}
END_TEST

START_TEST(what_is_not_finite_reaches_its_row_of_c) {
    static const char *const activations[] = {NULL, "ggml.q8_0",
                                              "signed=false,zero=int,block=token"};
    static const float spoilers[] = {NAN, INFINITY, -INFINITY};
    for (int way = 0; way <= COUNT(activations); way++)
        for (int i = 0; i < COUNT(spoilers); i++) {
            const float sum = open_ones(_i, "ggml.q4_0", 3);
            rig.options.float_path = way == COUNT(activations);
            ql_rig_look_up(&rig, rig.options.float_path ? NULL : activations[way]);
            rig.floats[K + 255 * i] = spoilers[i]; /* the first meets a weight of 0 */
            multiply();
            for (int at = 0; at < 3 * N; at++)
                if (at / N == 1)
                    ck_assert_msg(!isfinite(rig.c[at]), "way %d gives %g", way, rig.c[at]);
                else
                    ck_assert_float_eq_tol(rig.c[at], sum, 1);
        }
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("matmul outliers");
    TCase *all = ql_test_case(suite, "all");
    tcase_add_loop_test(all, an_outlier_spares_its_neighbours, 0, ql_engine_count());
    tcase_add_loop_test(all, what_is_not_finite_reaches_its_row_of_c, 0, ql_engine_count());
    return suite;
}
