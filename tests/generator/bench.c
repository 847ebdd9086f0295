/* qloom bench, and the checks that keep a wrong kernel from being timed. */
#include <math.h>

#include "../support/process.h"
#include "measure/timing/product.h"
#include "measure/timing/timing.h"

#define BENCH(...) QL_QLOOM("bench", "--isa", "interpreter", __VA_ARGS__)

static const char *text_at(const json_t *results, size_t index, const char *key) {
    return json_string_value(json_object_get(json_array_get(results, index), key));
}

START_TEST(reports_each_scheme_operation_and_type) {
    json_t *report = ql_expect_json(
        BENCH("bits={3,4},block=8", "--shape", "2x16", "--op=pack", "--type=f16,bf16", "--json"));
    const json_t *results = json_object_get(report, "results");
    ck_assert_uint_eq(json_array_size(results), 4);
    ck_assert_str_eq(text_at(results, 3, "scheme"), "bits=4,block=8");
    ck_assert_str_eq(text_at(results, 3, "op"), "pack");
    ck_assert_str_eq(text_at(results, 3, "type"), "bf16");
    ck_assert_str_eq(text_at(results, 3, "isa"), "interpreter");
    json_decref(report);
}
END_TEST

START_TEST(goes_on_after_a_scheme_that_does_not_fit) {
    const ql_outcome outcome = BENCH("block=48,tail=refuse", "ggml.q8_0", "--shape", "2x32");
    ql_expect(outcome, 1, "block=48,tail=refuse: ");
    ql_assert_contains(outcome.out, "ggml.q8_0");
}
END_TEST

static const char *const bad_shapes[] = {"", "0", "4x", "4,4", "-4", "1x1x1x1x1x1x1x1x1", "9e9"};

START_TEST(refuses_a_bad_shape) {
    ql_expect(BENCH("bits=4", "--shape", bad_shapes[_i]), 2, "such as 64x1024");
}
END_TEST

START_TEST(a_workload_notices_one_wrong_bit) {
    qloom_scheme scheme;
    ck_assert_int_eq(qloom_scheme_parse(&scheme, "bits=4,block=map,zero=int", NULL), QLOOM_OK);
    ql_workload w = {&scheme, (qloom_op)_i, QLOOM_F32, .shape = {2, {3, 16}}};
    ck_assert_int_eq(ql_workload_open(&w, NULL), QLOOM_OK);
    ck_assert_int_eq(ql_workload_check(&w, NULL), QLOOM_OK);
    *(uint8_t *)(w.call.out ? w.call.out : w.field[QLOOM_SCALE]) ^= 1;
    ck_assert_int_eq(ql_workload_check(&w, NULL), QLOOM_WRONG_RESULT);
    ql_workload_close(&w);
}
END_TEST

START_TEST(the_error_of_a_product_is_relative) {
    const ql_product_shape shape = {.m = 1, .n = 2, .k = 5};
    const float a[] = {1, 1, 1, 1, 2};
    const float w[] = {1, 0, 0, 0, 1, 1, 1, 1, 1, 0};
    ck_assert(ql_product_error(shape, a, w, (float[]){3, 4}) == 0);
    ck_assert_double_eq_tol(ql_product_error(shape, a, w, (float[]){3, 5}), 0.2, 1e-12);
    ck_assert(isinf(ql_product_error(shape, a, w, (float[]){NAN, 4})));
}
END_TEST

static char turns[8];

static void note_turn(void *letter) {
    strncat(turns, letter, sizeof turns - 1 - strlen(turns));
}

START_TEST(contenders_take_turns) {
    ql_timed timed[] = {{.run = note_turn, .context = "a"}, {.run = note_turn, .context = "b"}};
    ql_time(timed, 2, (ql_effort){.rounds = 3});
    ck_assert_str_eq(turns, "ababab");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("bench");
    TCase *command = ql_test_case(suite, "command");
    ql_add_sandbox(command);
    tcase_add_test(command, reports_each_scheme_operation_and_type);
    tcase_add_test(command, goes_on_after_a_scheme_that_does_not_fit);
    tcase_add_loop_test(command, refuses_a_bad_shape, 0, sizeof bad_shapes / sizeof *bad_shapes);

    TCase *timing = ql_test_case(suite, "timing");
    tcase_add_loop_test(timing, a_workload_notices_one_wrong_bit, 0, QLOOM_FAKE_QUANT_GRAD + 1);
    tcase_add_test(timing, the_error_of_a_product_is_relative);
    tcase_add_test(timing, contenders_take_turns);
    return suite;
}
