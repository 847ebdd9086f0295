/* Observers, against each framework's arithmetic. */
#include <math.h>

#include "common.h"
#include "qloom_observer.h"

static float state[256];
static qloom_observer observer;

static void start(qloom_observer settings) {
    observer = settings;
    observer.size = sizeof observer;
    observer.state = state;
    const size_t floats = qloom_observer_floats(&observer);
    for (int i = 0; i < COUNT(state); i++) state[i] = 77;
    SUCCEEDS(qloom_observer_reset(&observer, &error));
    ck_assert(state[floats - 1] != 77 && state[floats] == 77);
}

static qloom_status observe_rows(const char *scheme, const float *values, int64_t rows) {
    const qloom_kernel kernel = kernel_of(scheme, QLOOM_CALIBRATE);
    const qloom_call call = {.size = sizeof call, .shape = {2, {rows, 2}}, .in = values};
    return qloom_observe(&observer, &kernel, &call, NULL, &error);
}

static void observe(float first, float second) {
    SUCCEEDS(observe_rows("observer.range", (const float[]){first, second}, 1));
}

static float *part(qloom_observed which) {
    return qloom_observer_part(&observer, which);
}

static void assert_range(size_t block, float min, float max) {
    ck_assert_float_eq(part(QLOOM_OBSERVED_MIN)[block], min);
    ck_assert_float_eq(part(QLOOM_OBSERVED_MAX)[block], max);
}

START_TEST(a_running_range_only_grows) {
    start((qloom_observer){.rule = QLOOM_RUNNING_RANGE, .blocks = 1});
    observe(2, 3);
    assert_range(0, 2, 3);
    observe(-1, 2.5F);
    REFUSES(observe_rows("observer.range", (const float[]){NAN, 9}, 1), QLOOM_BAD_ARGUMENT, "NaN");
    SUCCEEDS(observe_rows("observer.range", NULL, 0));
    assert_range(0, -1, 3);
    ck_assert_ptr_null(part(QLOOM_OBSERVED_HISTORY));
}
END_TEST

START_TEST(each_channel_has_its_own_range) {
    const char *by_column = "observer.range,block=channel,axis=1";
    start((qloom_observer){.rule = QLOOM_RUNNING_RANGE, .blocks = 2});
    SUCCEEDS(observe_rows(by_column, (const float[]){1, -5, 2, -6, 3, -7}, 3));
    SUCCEEDS(observe_rows(by_column, (const float[]){0, 9}, 1));
    assert_range(0, 0, 3);
    assert_range(1, -7, 9);
}
END_TEST

/* Expected values follow the frameworks' formulas, with each operation rounded to f32. */
START_TEST(a_moving_range_is_pytorch_s) {
    start((qloom_observer){.rule = QLOOM_MOVING_RANGE, .blocks = 1, .rate = 0.01F});
    observe(-1.3F, 2.7F);
    assert_range(0, -1.3F, 2.7F);
    observe(-7.1F, 0.3F);
    observe(0.9F, 11.9F);
    assert_range(0, -1.33541989F, 2.76824021F);
}
END_TEST

START_TEST(a_moving_amax_is_paddle_s) {
    const float expected[] = {5.01578951F, 3.81549811F};
    start(
        (qloom_observer){.rule = QLOOM_MOVING_AMAX, .blocks = 1, .rate = 0.9F, .start = (float)_i});
    observe(-1.3F, 2.7F);
    observe(-7.1F, 0.3F);
    assert_range(0, -expected[_i], expected[_i]);
}
END_TEST

static void start_history(size_t blocks, size_t depth, int margin) {
    start((qloom_observer){.rule = QLOOM_AMAX_HISTORY,
                           .blocks = blocks,
                           .depth = depth,
                           .highest = 448,
                           .margin = margin});
}

START_TEST(a_history_rotates_left) {
    const float before[] = {1, 2, 3, 4, 5, 6, 7, 8};
    const float after[] = {9, 3, 4, 1, 2, 7, 8, 5};
    start_history(2, 4, 0);
    memcpy(part(QLOOM_OBSERVED_HISTORY), before, sizeof before);
    SUCCEEDS(observe_rows("observer.range,block=token", (const float[]){-9, 1, 2, 0}, 2));
    ck_assert_mem_eq(part(QLOOM_OBSERVED_HISTORY), after, sizeof after);
}
END_TEST

START_TEST(the_scale_lags_by_one_tensor) {
    start_history(1, 1, _i);
    observe(3, -1);
    ck_assert_float_eq(*part(QLOOM_OBSERVED_SCALE), 1);
    observe(100, 0);
    ck_assert_float_eq(*part(QLOOM_OBSERVED_SCALE), ldexpf(0.00669642864F, _i));
}
END_TEST

START_TEST(without_a_usable_amax_the_scale_is_inverted_twice) {
    start_history(1, 3, 0);
    *part(QLOOM_OBSERVED_SCALE) = 7;
    part(QLOOM_OBSERVED_HISTORY)[1] = _i ? INFINITY : 0;
    observe(1, 1);
    ck_assert_float_eq(*part(QLOOM_OBSERVED_SCALE), 6.99999952F);
}
END_TEST

START_TEST(a_call_quantizes_with_what_was_observed) {
    const float values[] = {5, -9};
    float result[2];
    qloom_call call = {.size = sizeof call, .shape = {1, {2}}, .in = values, .out = result};
    const qloom_kernel kernel = kernel_of("bits=8", QLOOM_FAKE_QUANT);
    start((qloom_observer){.rule = QLOOM_RUNNING_RANGE, .blocks = 1});
    REFUSES(qloom_observer_give(&observer, &call, &error), QLOOM_BAD_ARGUMENT, "no range");
    observe(-254, 1);
    SUCCEEDS(qloom_observer_give(&observer, &call, &error));
    SUCCEEDS(qloom_run(&kernel, &call, NULL, &error));
    ck_assert(result[0] == 4 && result[1] == -8);

    /* What the call now gives does not stand in for the next tensor's own range. */
    const qloom_kernel range = kernel_of("observer.range", QLOOM_CALIBRATE);
    SUCCEEDS(qloom_observe(&observer, &range, &call, NULL, &error));
    assert_range(0, -254, 5);

    start_history(1, 2, 0);
    SUCCEEDS(qloom_observer_give(&observer, &call, &error));
    ck_assert_ptr_eq(call.given[QLOOM_SCALE].values, part(QLOOM_OBSERVED_SCALE));
}
END_TEST

START_TEST(a_tensor_or_kernel_that_does_not_fit_changes_nothing) {
    const float values[] = {1, 2, 3, 4};
    start((qloom_observer){.rule = QLOOM_RUNNING_RANGE, .blocks = 1});
    REFUSES(observe_rows("observer.range,block=token", values, 2), QLOOM_BAD_SHAPE, "has 2 blocks");
    REFUSES(observe_rows("bits=8", values, 2), QLOOM_BAD_ARGUMENT, "calibrate kernel");
    assert_range(0, INFINITY, -INFINITY);
}
END_TEST

static const struct {
    qloom_observer settings;
    const char *reason;
} bad_settings[] = {
    {{.rule = (qloom_observer_rule)9, .blocks = 1}, "no observer rule"},
    {{.rule = QLOOM_RUNNING_RANGE}, "no blocks"},
    {{.rule = QLOOM_RUNNING_RANGE, .blocks = SIZE_MAX / 4}, "too large"},
    {{.rule = QLOOM_MOVING_RANGE, .blocks = 1, .rate = 1.5F}, "rate"},
    {{.rule = QLOOM_MOVING_AMAX, .blocks = 1, .start = -1}, "start"},
    {{.rule = QLOOM_AMAX_HISTORY, .blocks = 1, .highest = 448}, "depth"},
    {{.rule = QLOOM_AMAX_HISTORY, .blocks = 1, .depth = SIZE_MAX - 2, .highest = 448}, "too large"},
    {{.rule = QLOOM_AMAX_HISTORY, .blocks = 1, .depth = 1, .highest = 448, .margin = 200},
     "margin"},
};

START_TEST(bad_settings_are_refused) {
    observer = bad_settings[_i].settings;
    observer.size = sizeof observer;
    observer.state = state;
    ck_assert_uint_eq(qloom_observer_floats(&observer), 0);
    REFUSES(qloom_observer_reset(&observer, &error), QLOOM_BAD_ARGUMENT, bad_settings[_i].reason);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("observer");
    TCase *tests = ql_test_case(suite, "observer");
    tcase_add_test(tests, a_running_range_only_grows);
    tcase_add_test(tests, each_channel_has_its_own_range);
    tcase_add_test(tests, a_moving_range_is_pytorch_s);
    tcase_add_loop_test(tests, a_moving_amax_is_paddle_s, 0, 2);
    tcase_add_test(tests, a_history_rotates_left);
    tcase_add_loop_test(tests, the_scale_lags_by_one_tensor, 0, 2);
    tcase_add_loop_test(tests, without_a_usable_amax_the_scale_is_inverted_twice, 0, 2);
    tcase_add_test(tests, a_call_quantizes_with_what_was_observed);
    tcase_add_test(tests, a_tensor_or_kernel_that_does_not_fit_changes_nothing);
    tcase_add_loop_test(tests, bad_settings_are_refused, 0, COUNT(bad_settings));
    return suite;
}
