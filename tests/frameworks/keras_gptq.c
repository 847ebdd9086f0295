/* What Keras's own tests demand of its zero-point operations. */
#include <math.h>

#include "trial.h"

static const int widths[] = {2, 4, 8};

static double highest(int bits) {
    return (1 << bits) - 1;
}

static const char *gptq(int bits, const char *block, bool symmetric) {
    return ql_test_text("keras.gptq,bits=%d,block=%s,symmetric=%s", bits, block,
                        symmetric ? "true" : "false");
}

START_TEST(error_is_half_a_step) {
    int bits = widths[_i / 2];
    double step = 0.05, zero = _i % 2 ? highest(bits) / 2 : 3;
    ql_trial trial = {gptq(bits, "tensor", false), .shape = QL_SHAPE(64, 32), .x = ql_normal(2048),
                      .scale = QL_VALUES(step), .zero = QL_VALUES(zero)};
    ql_values clipped = ql_zeros(2048);
    for (size_t i = 0; i < 2048; i++)
        clipped.at[i] = fmin(fmax(trial.x.at[i], -zero * step), (highest(bits) - zero) * step);
    ql_assert_near(ql_try_quantize(trial).decoded, clipped, step / 2 + 1e-7);
}
END_TEST

START_TEST(saturates) {
    ql_trial trial = {"keras.gptq", .shape = QL_SHAPE(1, 2), .x = QL_VALUES(-1e6, 1e6),
                      .scale = QL_VALUES(0.1), .zero = QL_VALUES(7)};
    ql_assert_equal(ql_try_quantize(trial).codes, QL_VALUES(0, 15));
}
END_TEST

START_TEST(guards_a_zero_step) {
    ql_trial trial = {"keras.gptq", .shape = QL_SHAPE(1, 3), .x = QL_VALUES(0, 1, -2),
                      .scale = QL_VALUES(0), .zero = QL_VALUES(5)};
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_equal(q.codes, QL_VALUES(5, 15, 0));
    ql_assert_equal(q.decoded, ql_zeros(3));
}
END_TEST

START_TEST(adds_the_zero_point_before_rounding) {
    ql_trial trial = {"keras.gptq", .shape = QL_SHAPE(1, 3), .x = QL_VALUES(0.5, 1.5, 2.5),
                      .scale = QL_VALUES(1), .zero = QL_VALUES(1)};
    ql_assert_equal(ql_try_quantize(trial).codes, QL_VALUES(2, 2, 4));
}
END_TEST

START_TEST(keeps_grid_points) {
    int bits = widths[_i];
    double zero = highest(bits) / 2;
    ql_values codes = ql_counting((size_t)1 << bits), x = ql_zeros(codes.count);
    for (size_t i = 0; i < x.count; i++) x.at[i] = 0.125 * (codes.at[i] - zero);
    ql_trial trial = {gptq(bits, "tensor", false), .shape = QL_SHAPE(1, 1 << bits), .x = x,
                      .scale = QL_VALUES(0.125), .zero = QL_VALUES(zero)};
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_equal(q.codes, codes);
    ql_assert_equal(q.decoded, x);
}
END_TEST

START_TEST(refusals) {
    ql_assert_refused((ql_trial){"keras.gptq", .shape = QL_SHAPE(2, 2)}, QLOOM_BAD_ARGUMENT,
                      "NULL");
    ql_assert_refused((ql_trial){"keras.gptq", .x = ql_zeros(4)}, QLOOM_BAD_SHAPE,
                      "rank of at least 2");
    ql_assert_refused((ql_trial){"keras.gptq", .shape = QL_SHAPE(0, 4)}, QLOOM_BAD_SHAPE,
                      "cannot be empty");
    ql_trial empty_vector = {"keras.gptq,min_rank=1", .shape = QL_SHAPE(0)};
    ql_assert_refused(empty_vector, QLOOM_BAD_SHAPE, "cannot be empty");
}
END_TEST

/* Holds the parameters of each run of `length` values to Keras's formulas. Each has both signs. */
static void check_parameters(ql_trial trial, int bits, size_t length, bool symmetric) {
    for (size_t i = 0; i < trial.x.count; i += length) {
        trial.x.at[i] = fabs(trial.x.at[i]);
        trial.x.at[i + 1] = -fabs(trial.x.at[i + 1]);
    }
    ql_outcome q = ql_try_quantize(trial);
    ck_assert_uint_eq(q.scale.count, trial.x.count / length);
    for (size_t block = 0; block < q.scale.count; block++) {
        float low = 0, high = 0;
        for (size_t i = block * length; i < (block + 1) * length; i++) {
            low = fminf(low, (float)trial.x.at[i]);
            high = fmaxf(high, (float)trial.x.at[i]);
        }
        float step = (symmetric ? 2 * fmaxf(high, -low) : high - low) / (float)highest(bits);
        ck_assert_double_eq(q.scale.at[block], step);
        ck_assert_double_eq(q.zero.at[block],
                            symmetric ? (highest(bits) + 1) / 2 : rintf(-low / step));
    }
}

START_TEST(parameters_per_tensor) {
    int bits = widths[_i / 2];
    ql_trial trial = {gptq(bits, "tensor", _i % 2), .shape = QL_SHAPE(7, 5), .x = ql_normal(35)};
    check_parameters(trial, bits, 35, _i % 2);
}
END_TEST

START_TEST(parameters_of_zeros) {
    ql_trial trial = {gptq(4, "tensor", _i), .shape = QL_SHAPE(3, 4), .x = ql_zeros(12)};
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_equal(q.scale, QL_VALUES(2 / 15.0F));
    ql_assert_equal(q.zero, QL_VALUES(_i ? 8 : 7));
}
END_TEST

static const struct {
    const char *block;
    qloom_shape shape;
    size_t length;
    int bits;
    bool symmetric;
} weights[] = {{"tensor", {2, {8, 16}}, 128, 4, false},
               {"token", {2, {6, 10}}, 10, 4, false},
               {"4", {2, {8, 16}}, 4, 4, false},
               {"token", {2, {5, 7}}, 7, 8, false},
               {"token", {2, {5, 7}}, 7, 8, true}};

START_TEST(parameters_of_weights) {
    ql_trial trial = {gptq(weights[_i].bits, weights[_i].block, weights[_i].symmetric),
                      .shape = weights[_i].shape, .x = ql_normal(ql_elements(weights[_i].shape))};
    check_parameters(trial, weights[_i].bits, weights[_i].length, weights[_i].symmetric);
}
END_TEST

START_TEST(group_map) {
    ql_trial trial = {"keras.gptq,block=map",
                      .shape = QL_SHAPE(4, 16),
                      .x = ql_normal(64),
                      .scale = ql_uniform(16, 0, 1),
                      .zero = ql_whole(16, 0, 14),
                      .group_index = ql_zeros(16),
                      .groups = 4};
    for (int column = 0; column < 16; column++)
        trial.group_index.at[column] = _i ? column * 7 % 4 : column >> 2;
    ql_outcome q = ql_try_quantize(trial);
    for (size_t i = 0; i < 64; i++) {
        size_t block = i / 16 * 4 + (size_t)trial.group_index.at[i % 16];
        float step = (float)trial.scale.at[block], zero = (float)trial.zero.at[block];
        float code = fminf(fmaxf(rintf((float)trial.x.at[i] / step + zero), 0), 15);
        ck_assert_double_eq(q.codes.at[i], code);
        ck_assert_double_eq(q.decoded.at[i], step * (code - zero));
    }
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("keras_gptq");
    TCase *cases = ql_test_case(suite, "zero points");
    tcase_add_loop_test(cases, error_is_half_a_step, 0, 2 * QL_COUNT(widths));
    tcase_add_test(cases, saturates);
    tcase_add_test(cases, guards_a_zero_step);
    tcase_add_test(cases, adds_the_zero_point_before_rounding);
    tcase_add_loop_test(cases, keeps_grid_points, 0, QL_COUNT(widths));
    tcase_add_test(cases, refusals);
    tcase_add_loop_test(cases, parameters_per_tensor, 0, 2 * QL_COUNT(widths));
    tcase_add_loop_test(cases, parameters_of_zeros, 0, 2);
    tcase_add_loop_test(cases, parameters_of_weights, 0, QL_COUNT(weights));
    tcase_add_loop_test(cases, group_map, 0, 2);
    return suite;
}
