/* What Keras's own tests demand of its abs-max, float8, int4 and fake quantizers. */
#include <math.h>
#include <string.h>

#include "trial.h"

static const qloom_type float_types[] = {QLOOM_F32, QLOOM_F16, QLOOM_BF16};

START_TEST(lookup_by_name) {
    qloom_scheme scheme;
    qloom_error error;
    ck_assert_int_eq(qloom_scheme_parse(&scheme, "keras.abs_max,axis=-1", NULL), QLOOM_OK);
    ck_assert_int_eq(qloom_scheme_parse(&scheme, "keras.typo", &error), QLOOM_BAD_SCHEME);
    ck_assert_ptr_nonnull(strstr(error.message, "keras.typo"));
}
END_TEST

START_TEST(abs_max) {
    ql_trial trial = {"keras.abs_max", float_types[_i], QL_SHAPE(3, 4, 5),
                      .x = ql_uniform(60, -1, 1)};
    ql_outcome q = ql_try_quantize(trial);
    ck_assert_int_eq(q.sizes.codes.type, QLOOM_I8);
    ck_assert_int_eq(q.sizes.field[QLOOM_SCALE].type, trial.type);
    ql_assert_shape(q.sizes.field[QLOOM_SCALE].shape, QL_SHAPE(3, 4, 1));
    ck_assert_double_eq(ql_amax(q.codes), 127);
    for (size_t i = 0; i < 60; i++)
        ck_assert_double_eq_tol(q.codes.at[i] / q.scale.at[i / 5], trial.x.at[i], 0.02);
    ql_assert_near(q.decoded, trial.x, 0.02);
}
END_TEST

START_TEST(abs_max_from_its_text) {
    ql_trial trial = {"keras.abs_max,eps=0.25,range=-100:100", .x = QL_VALUES(1, -0.5, 0.25)};
    qloom_scheme scheme;
    char text[QLOOM_MAX_SCHEME_TEXT];
    ck_assert_int_eq(qloom_scheme_parse(&scheme, trial.scheme, NULL), QLOOM_OK);
    qloom_scheme_text(&scheme, text, sizeof text);
    trial.scheme = text;
    ql_assert_equal(ql_try_quantize(trial).codes, QL_VALUES(80, -40, 20));
}
END_TEST

START_TEST(abs_max_of_zeros) {
    ql_outcome q = ql_try_quantize((ql_trial){"keras.abs_max", .x = ql_zeros(5)});
    ql_assert_equal(q.scale, QL_VALUES(127 / 1e-7F));
    ql_assert_equal(q.codes, ql_zeros(5));
}
END_TEST

START_TEST(float8_scale_and_history) {
    enum { DEPTH = 123 };
    qloom_observer observer = {sizeof observer, QLOOM_AMAX_HISTORY, 1, .depth = DEPTH,
                               .highest = 448};
    ql_try_observe(&observer, QL_VALUES(3));
    float *scale = qloom_observer_part(&observer, QLOOM_OBSERVED_SCALE);
    float *history = qloom_observer_part(&observer, QLOOM_OBSERVED_HISTORY);
    ql_values before = ql_uniform(DEPTH, 0, 3), x = ql_uniform(60, -1, 1);
    for (int i = 1; i < DEPTH; i++) history[i] = (float)before.at[i];
    *scale = 4;

    ql_try_observe(&observer, x);
    ck_assert_float_eq(*scale, 1 / (448 / 3.0F));
    ck_assert_double_eq(history[0], ql_amax(x));
    for (int i = 1; i < DEPTH - 1; i++) ck_assert_double_eq(history[i], before.at[i + 1]);
    ck_assert_float_eq(history[DEPTH - 1], 3);

    ql_trial at_once = {"keras.e4m3", .x = QL_VALUES(1, -3)};
    ql_assert_equal(ql_try_quantize(at_once).scale, QL_VALUES(*scale));
}
END_TEST

START_TEST(float8_round_trip) {
    ql_trial trial = {_i ? "keras.e5m2" : "keras.e4m3", .shape = QL_SHAPE(3, 4, 5),
                      .x = ql_uniform(60, -1, 1), .scale = QL_VALUES(0.01)};
    ql_values y = ql_try_fake_quant(trial);
    ql_assert_near(y, trial.x, _i ? 0.5 : 0.1);
    ql_assert_equal(ql_try_quantize(trial).decoded, y);
}
END_TEST

static const struct {
    qloom_shape shape;
    int axis;
} packings[] = {{{2, {5, 8}}, 0},       {{2, {4, 8}}, 0},       {{2, {8, 7}}, 1},
                {{2, {8, 6}}, -1},      {{4, {2, 5, 4, 6}}, 1}, {{4, {2, 4, 8, 6}}, 2},
                {{4, {2, 4, 6, 7}}, -1}};

START_TEST(int4_round_trip) {
    qloom_shape shape = packings[_i / 2].shape, packed = shape;
    int axis = packings[_i / 2].axis, lowest = _i % 2 ? -8 : 0;
    ql_trial trial = {ql_test_text("keras.int4,axis=%d,signed=%s", axis, lowest ? "true" : "false"),
                      .shape = shape, .x = ql_whole(ql_elements(shape), lowest, lowest + 15)};
    ql_outcome q = ql_try_codes(trial);
    ql_assert_equal(q.codes, trial.x);
    ck_assert_int_eq(q.sizes.codes.type, lowest ? QLOOM_I8 : QLOOM_U8);
    int64_t *length = &packed.extent[(axis + shape.rank) % shape.rank];
    *length = (*length + 1) / 2;
    ql_assert_shape(q.sizes.data.shape, packed);
}
END_TEST

START_TEST(int4_bytes) {
    ql_outcome q = ql_try_codes((ql_trial){"keras.int4", .x = QL_VALUES(-3, 2, 1)});
    ck_assert_uint_eq(q.sizes.data.bytes, 2);
    ck_assert_mem_eq(q.data, "\x2D\x01", 2);
}
END_TEST

START_TEST(fake_quant_keeps_the_shape) {
    ql_trial trial = {_i ? "keras.fake_quant,block=channel" : "keras.fake_quant",
                      .shape = QL_SHAPE(2, 3, 4), .x = ql_uniform(24, -2.9, 2.9),
                      .min = QL_VALUES(-3), .max = QL_VALUES(3)};
    ql_assert_near(ql_try_fake_quant(trial), trial.x, 3.001 / 255);
}
END_TEST

START_TEST(fake_quant_rounds_halves_up) {
    ql_trial trial = {"keras.fake_quant", .x = QL_VALUES(-1.5, -0.5, 0.5, 2.5),
                      .min = QL_VALUES(-128), .max = QL_VALUES(127)};
    ql_assert_equal(ql_try_fake_quant(trial), QL_VALUES(-1, 0, 1, 3));
    ql_assert_equal(ql_try_quantize(trial).decoded, QL_VALUES(-1, 0, 1, 3));
}
END_TEST

enum { RANGES = 4, POINTS = 11 };

/* A range, and where nudging puts it. */
typedef struct nudge {
    double min, max, bottom, top;
} nudge;

static const struct {
    const char *scheme;
    nudge ranges[RANGES];
} nudgings[] = {
    {"keras.fake_quant",
     {{0, 255, 0, 255}, {0.5, 128, 0, 127.5}, {-128, -0.5, -127.5, 0}, {-0.1, 127.4, 0, 127.5}}},
    {"keras.fake_quant,range=narrow",
     {{0, 254, 0, 254}, {0.1, 127.1, 0, 127}, {-127.1, -0.1, -127, 0}, {-0.1, 126.9, 0, 127}}},
    {"keras.fake_quant,bits=7",
     {{0, 127, 0, 127}, {0.5, 64, 0, 63.5}, {-64, -0.5, -63.5, 0}, {-0.1, 63.4, 0, 63.5}}},
    {"keras.fake_quant,bits=7,range=narrow",
     {{0, 126, 0, 126}, {0.1, 63.1, 0, 63}, {-63.1, -0.1, -63, 0}, {-0.1, 62.9, 0, 63}}},
};

/* Tries points on and around both ends of ranges [first, first + columns), one to a column. */
static void try_nudging(ql_trial trial, const nudge *ranges, size_t first, size_t columns) {
    size_t count = POINTS * columns;
    ql_values y = ql_zeros(count), grad = ql_zeros(count), dx = ql_zeros(count);
    trial.shape = QL_SHAPE(POINTS, (int64_t)columns);
    trial.x = ql_zeros(count);
    trial.min = ql_zeros(columns);
    trial.max = ql_zeros(columns);
    for (size_t i = 0; i < count; i++) {
        size_t point = i / columns, column = i % columns;
        nudge range = ranges[first + column];
        double low = range.bottom, high = range.top, s = first + column == 0 ? 1 : 0.5, d = 0.01;
        double points[POINTS] = {low - s,     low - d,  low,  low + d,  low + s - d, low + s,
                                 low + s + d, high - d, high, high + d, high + s};
        trial.min.at[column] = range.min;
        trial.max.at[column] = range.max;
        trial.x.at[i] = points[point];
        y.at[i] = point < 4 ? low : point < 7 ? low + s : high;
        grad.at[i] = (double)point + 1;
        dx.at[i] = point >= 2 && point <= 8 ? grad.at[i] : 0;
    }
    ql_assert_equal(ql_try_fake_quant(trial), y);
    /* The 16-bit types cannot tell the points beside an end from the end. */
    if (trial.type != QLOOM_F32) return;
    ql_gradients gradients = ql_try_gradients(trial, grad);
    ql_assert_equal(gradients.input, dx);
    for (size_t column = 0; column < columns; column++) {
        ck_assert_double_eq(gradients.min.at[column], 1 + 2 + 3);
        ck_assert_double_eq(gradients.max.at[column], 9 + 10 + 11);
    }
}

START_TEST(fake_quant_nudges) {
    const nudge *ranges = nudgings[_i / 3].ranges;
    ql_trial trial = {nudgings[_i / 3].scheme, .type = float_types[_i % 3]};
    for (size_t alone = 0; alone < RANGES; alone++) try_nudging(trial, ranges, alone, 1);
    trial.scheme = ql_test_text("%s,block=channel,axis=1", trial.scheme);
    try_nudging(trial, ranges, 0, RANGES);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("keras");
    TCase *cases = ql_test_case(suite, "quantizers");
    tcase_add_test(cases, lookup_by_name);
    tcase_add_loop_test(cases, abs_max, 0, QL_COUNT(float_types));
    tcase_add_test(cases, abs_max_from_its_text);
    tcase_add_test(cases, abs_max_of_zeros);
    tcase_add_test(cases, float8_scale_and_history);
    tcase_add_loop_test(cases, float8_round_trip, 0, 2);
    tcase_add_loop_test(cases, int4_round_trip, 0, 2 * QL_COUNT(packings));
    tcase_add_test(cases, int4_bytes);
    tcase_add_loop_test(cases, fake_quant_keeps_the_shape, 0, 2);
    tcase_add_test(cases, fake_quant_rounds_halves_up);
    tcase_add_loop_test(cases, fake_quant_nudges, 0, QL_COUNT(nudgings) * QL_COUNT(float_types));
    return suite;
}
