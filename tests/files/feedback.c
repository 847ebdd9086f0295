/* Error feedback, through the real command, on inputs that have much in common. */
#include <math.h>
#include <stdlib.h>

#include "calibrated.h"

#define QUANTIZE(status, scheme, ...)                                                              \
    QLOOM(status, "quantize", "in", "-s", scheme, "--importance", "statistics", __VA_ARGS__)

static const char *const schemes[] = {"ggml.q4_0",
                                      "ggml.q2_k",
                                      "ggml.q6_k",
                                      "ggml.iq4_xs",
                                      "ggml.iq1_s",
                                      "ggml.iq2_xxs",
                                      "ggml.iq3_s",
                                      "ggml.tq1_0",
                                      "ggml.mxfp4",
                                      "nvfp4",
                                      "gptq",
                                      "bits=4,block=token",
                                      "bits=1,block=32",
                                      "bits=3,block=48,scale=input",
                                      "element=e4m3,block=tensor"};

START_TEST(it_lowers_the_error_of_the_output) {
    put_calibrated("in", "statistics", 1);
    ql_assert_contains(QUANTIZE(0, schemes[_i], "-t2", "-o", "fed"), "fed back");
    QLOOM(0, "quantize", "in", "-s", schemes[_i], "-o", "plain");
    ck_assert_double_lt(output_error("fed", 0), output_error("plain", 0) / 2);
}

/* Experts go apart, or share a scale, or are stored transposed. */
static const char *const for_experts[] = {"ggml.q4_k", "nvfp4", "bits=4,block=32,axis=0"};

START_TEST(it_serves_a_stack_of_experts) {
    put_calibrated_experts("in", "statistics", _i % 2);
    FILE *catalog = fopen("catalog", "w"); /* an axis in the option itself is taken literally */
    ck_assert(catalog && fprintf(catalog, "mine = %s", for_experts[_i / 2]) && !fclose(catalog));
    ql_assert_contains(QUANTIZE(0, "mine", "-c", "catalog", "-o", "fed"), "fed back");
    QUANTIZE(0, "mine", "-c", "catalog", "--no-feedback", "-o", "weighed");
    ck_assert_double_lt(output_error("fed", 0), output_error("weighed", 0) / 2);
}

START_TEST(it_can_be_turned_off) {
    put_calibrated("in", "statistics", 1);
    QUANTIZE(0, "ggml.q4_k", "-o", "fed");
    ck_assert(!strstr(QUANTIZE(0, "ggml.q4_k", "--no-feedback", "-o", "weighed"), "fed back"));
    ck_assert_double_lt(output_error("fed", 0), output_error("weighed", 0) / 2);
}

START_TEST(a_stored_sum_stays_true) {
    put_calibrated("in", "statistics", 1);
    ck_assert(!strstr(QUANTIZE(0, "ggml.q8_1", "-o", "q"), "fed back"));
}

static const struct {
    float value;
    const char *cause;
} spoilers[] = {{1e9F, "not positive definite"}, {NAN, "in_products must be 32896 finite F32"}};

START_TEST(a_covariance_that_cannot_be_is_refused) {
    put_calibrated("in", "statistics", 1);
    const ql_tensor *products =
        ql_file_find(&open_model("statistics")->file, "blk.0.up.weight.in_products");
    FILE *file = fopen("statistics", "r+b");
    ck_assert(file && fseek(file, (long)products->offset + 4, SEEK_SET) == 0);
    fwrite(&spoilers[_i].value, sizeof(float), 1, file);
    ck_assert_int_eq(fclose(file), 0);
    ql_assert_contains(QUANTIZE(1, "ggml.q4_0", "-o", "q"), spoilers[_i].cause);
    ck_assert_uint_eq(ql_count_paths("q"), 0);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("feedback");
    TCase *tests = case_in_directory(suite, "feedback");
    tcase_add_checked_fixture(tests, interpret, NULL);
    tcase_add_loop_test(tests, it_lowers_the_error_of_the_output, 0, COUNT(schemes));
    tcase_add_loop_test(tests, it_serves_a_stack_of_experts, 0, 2 * COUNT(for_experts));
    tcase_add_test(tests, it_can_be_turned_off);
    tcase_add_test(tests, a_stored_sum_stays_true);
    tcase_add_loop_test(tests, a_covariance_that_cannot_be_is_refused, 0, COUNT(spoilers));
    return suite;
}
