/* The self-test passes what is right and catches what is not. */
#include "api/kernel.h"
#include "common.h"

static const char *const schemes[] = {
    "bits=8",
    "bits=3,block=48,scale=f16,zero=int,store=u32,axis=5",
    "bits=16,block=1,scale=f64,zero=int(i64)",
    "bits=4,block=channel,axis=0,zero=bias,min_rank=4",
    "bits=4,block=4096,tail=refuse",
    "element=e4m3,block=16x16",
    "element=table,bits=8,block=map",
    "ggml.q5_1",
};

START_TEST(every_kernel_of_a_scheme_passes) {
    const qloom_scheme *scheme = scheme_of(schemes[_i]);
    for (qloom_op op = QLOOM_CALIBRATE; op <= QLOOM_FAKE_QUANT_GRAD; op++)
        for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
            qloom_kernel kernel;
            SUCCEEDS(qloom_lookup(&kernel, scheme, op, type, NULL, &error));
            SUCCEEDS(qloom_self_test(&kernel, &error));
        }
}
END_TEST

START_TEST(the_trials_fit_every_scheme) {
    const ql_scheme *scheme = ql_scheme_of(scheme_of(schemes[_i]));
    for (qloom_op op = QLOOM_CALIBRATE; op <= QLOOM_FAKE_QUANT_GRAD; op++) {
        const ql_kernel kernel = {scheme, NULL, QL_INTERPRETER, op, QLOOM_F32};
        SUCCEEDS(ql_compare_to_interpreter(&kernel, scheme, &error));
    }
}
END_TEST

static const qloom_op formula_ops[] = {QLOOM_CALIBRATE, QLOOM_QUANTIZE, QLOOM_DEQUANTIZE,
                                       QLOOM_FAKE_QUANT, QLOOM_FAKE_QUANT_GRAD};

START_TEST(kernels_that_differ_fail) {
    const ql_scheme *right = ql_scheme_of(scheme_of("bits=4,block=32"));
    const ql_kernel kernel = {right, NULL, QL_INTERPRETER, formula_ops[_i], QLOOM_F32};
    const ql_scheme *wrong = ql_scheme_of(
        scheme_of("bits=4,block=32,recipe=(scale = amax / 9),decode=(level * scale * 2)"));
    REFUSES(ql_compare_to_interpreter(&kernel, wrong, &error), QLOOM_WRONG_RESULT, "differs");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("self_test");
    TCase *tests = ql_test_case(suite, "self_test");
    tcase_add_loop_test(tests, every_kernel_of_a_scheme_passes, 0, COUNT(schemes));
    tcase_add_loop_test(tests, the_trials_fit_every_scheme, 0, COUNT(schemes));
    tcase_add_loop_test(tests, kernels_that_differ_fail, 0, COUNT(formula_ops));
    return suite;
}
