/* What Paddle's own tests demand, and its two round types. */
#include <math.h>

#include "trial.h"

static const char *const schemes[] = {"paddle.linear", "paddle.abs_max"}; /* by round type */

START_TEST(range_form) {
    ql_outcome q = ql_try_quantize((ql_trial){schemes[_i], .x = QL_VALUES(0.1, 0.5, 0.9, -0.3)});
    ql_assert_equal(q.scale, QL_VALUES(0.9F));
    ql_assert_equal(q.codes, QL_VALUES(14, 71, 127, -42));
    for (size_t i = 0; i < 4; i++)
        ck_assert_double_eq(q.decoded.at[i], (float)q.codes.at[i] * 0.9F / 127);
}
END_TEST

START_TEST(four_levels) {
    ql_trial trial = {ql_test_text("%s,bits=2,signed=false", schemes[_i]),
                      .x = QL_VALUES(0, 0.25, 0.5, 0.75, 1)};
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_equal(q.codes, QL_VALUES(0, 1, 2, 2, 3));
    ql_assert_equal(q.decoded, QL_VALUES(0, 1 / 3.0F, 2 / 3.0F, 2 / 3.0F, 1));
}
END_TEST

START_TEST(symmetric) {
    ql_trial trial = {schemes[_i], .x = QL_VALUES(-0.5, -0.25, 0, 0.25, 0.5)};
    ql_assert_equal(ql_try_quantize(trial).codes, QL_VALUES(-127, -64, 0, 64, 127));
    ql_assert_near(ql_try_fake_quant(trial), trial.x, 0.5 / 127);

    trial = (ql_trial){schemes[_i], .shape = QL_SHAPE(8, 4), .x = ql_normal(32)};
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_shape(q.sizes.codes.shape, trial.shape);
    ck_assert_double_eq(ql_amax(q.codes), 127);
    ql_assert_near(q.decoded, trial.x, ql_amax(trial.x) / 127);
}
END_TEST

START_TEST(round_types) {
    ql_trial trial = {schemes[_i], .x = QL_VALUES(0.5, 1.5, 2.5, -0.5, -2.5, 200, -200),
                      .scale = QL_VALUES(127)};
    ql_values codes =
        _i ? QL_VALUES(1, 2, 3, -1, -3, 127, -127) : QL_VALUES(0, 2, 2, 0, -2, 127, -128);
    ql_assert_equal(ql_try_quantize(trial).codes, codes);
    ql_assert_equal(ql_try_fake_quant(trial), codes);
}
END_TEST

START_TEST(ranges_per_channel) {
    ql_trial trial = {_i ? "paddle.channel_wise" : "paddle.abs_max,block=token,axis=2:3",
                      .shape = QL_SHAPE(4, 8, 16, 16), .x = ql_normal(8192)};
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_shape(q.sizes.field[QLOOM_SCALE].shape, QL_SHAPE(4, _i ? 1 : 8, 1, 1));
    size_t length = trial.x.count / q.scale.count;
    for (size_t i = 0; i < q.scale.count; i++)
        ck_assert_double_eq(q.scale.at[i], ql_amax(ql_part(trial.x, i * length, length)));
}
END_TEST

START_TEST(clips_and_passes_every_gradient) {
    ql_trial trial = {"paddle.moving_average", .shape = _i ? QL_SHAPE(2, 3, 16, 16) : QL_SHAPE(4),
                      .x = _i ? ql_normal(1536) : QL_VALUES(-0.5, 0, 0.5, 1),
                      .scale = QL_VALUES(1)};
    ql_values clipped = ql_zeros(trial.x.count), grad = ql_normal(trial.x.count);
    for (size_t i = 0; i < clipped.count; i++) clipped.at[i] = fmin(fmax(trial.x.at[i], -1), 1);
    ql_values y = ql_try_fake_quant(trial);
    ql_assert_near(y, clipped, 0.5001 / 127);
    ck_assert_double_eq(ql_amax(y), 1);
    ql_assert_equal(ql_try_gradients(trial, grad).input, grad);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("paddle");
    TCase *cases = ql_test_case(suite, "paddle");
    tcase_add_loop_test(cases, range_form, 0, QL_COUNT(schemes));
    tcase_add_loop_test(cases, four_levels, 0, QL_COUNT(schemes));
    tcase_add_loop_test(cases, symmetric, 0, QL_COUNT(schemes));
    tcase_add_loop_test(cases, round_types, 0, QL_COUNT(schemes));
    tcase_add_loop_test(cases, ranges_per_channel, 0, 2);
    tcase_add_loop_test(cases, clips_and_passes_every_gradient, 0, 2);
    return suite;
}
