/* PyTorch's additive powers of two: its known levels, and what its own tests demand. */
#include <math.h>
#include <stdlib.h>

#include "support/engines.h"
#include "trial.h"

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* By code, before the scale. */
static ql_values levels_of(const char *text) {
    qloom_scheme scheme;
    ql_test_parse(&scheme, text);
    ql_values levels = ql_zeros(qloom_scheme_levels(&scheme, NULL, 0));
    float *floats = ql_test_memory(levels.count * sizeof *floats);
    qloom_scheme_levels(&scheme, floats, levels.count);
    for (size_t code = 0; code < levels.count; code++) levels.at[code] = floats[code];
    return levels;
}

static const struct {
    const char *scheme;
    size_t codes, distinct; /* 0 if not known */
    double highest;
} families[] = {{"torch.apot", 16, 16, 1.5},
                {"torch.apot,signed=true", 49, 39, 1.5},
                {"torch.apot,element=apot(12:4)", 4096, 2430, 1.75},
                {"torch.apot,element=apot(12:4),signed=true", 29791, 0, 1.75}};

START_TEST(counts_and_gamma) {
    ql_values levels = levels_of(families[_i].scheme);
    ck_assert_uint_eq(levels.count, families[_i].codes);
    qsort(levels.at, levels.count, sizeof *levels.at, compare);
    size_t distinct = 1;
    for (size_t i = 1; i < levels.count; i++) distinct += levels.at[i] != levels.at[i - 1];
    if (families[_i].distinct) ck_assert_uint_eq(distinct, families[_i].distinct);

    ql_trial trial = {families[_i].scheme, .x = QL_VALUES(-100, 3)};
    ql_assert_equal(ql_try_quantize(trial).scale, QL_VALUES(100 / (float)families[_i].highest));
}
END_TEST

START_TEST(levels_and_their_codes) {
    ql_trial trial = {"torch.apot",
                      .x = QL_VALUES(0, 1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32, 33, 36, 48)};
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_equal(q.scale, QL_VALUES(32));
    ql_assert_equal(q.codes, QL_VALUES(0, 3, 12, 15, 2, 14, 8, 11, 10, 1, 13, 9, 4, 7, 6, 5));
    ql_assert_equal(q.decoded, trial.x);
}
END_TEST

START_TEST(ties_go_down_and_outliers_saturate) {
    ql_trial trial = {"torch.apot", .x = QL_VALUES(0.5, 5, 28, 42, 48, 49, -1, -48, -49, NAN),
                      .min = QL_VALUES(0), .max = QL_VALUES(48)};
    ql_assert_equal(ql_try_fake_quant(trial), QL_VALUES(0, 4, 24, 36, 48, 48, 0, 0, 0, 0));
    ql_values grad = QL_VALUES(1, 2, 3, 4, 5, 6, 7, 8, 9, 10);
    ql_assert_equal(ql_try_gradients(trial, grad).input, QL_VALUES(1, 2, 3, 4, 5, 0, 7, 8, 0, 0));
}
END_TEST

static const qloom_shape shapes[] = {{1, {20}}, {3, {1, 1, 1}}, {3, {7, 20, 3}}, {3, {20, 1, 13}}};

START_TEST(takes_the_nearest_level) {
    qloom_shape shape = shapes[_i % QL_COUNT(shapes)];
    ql_trial trial = {families[_i / QL_COUNT(shapes)].scheme, .shape = shape};
    ql_values levels = levels_of(trial.scheme);
    trial.x = ql_uniform(ql_elements(shape), _i / QL_COUNT(shapes) % 2 ? -1000 : 0, 1000);
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_shape(q.sizes.codes.shape, shape);
    ql_assert_equal(ql_try_fake_quant(trial), q.decoded);
    for (size_t i = 0; i < trial.x.count; i++) {
        float x = (float)trial.x.at[i], least = INFINITY;
        for (size_t code = 0; code < levels.count; code++)
            least = fminf(least, fabsf((float)(levels.at[code] * q.scale.at[0]) - x));
        ck_assert_float_eq(fabsf((float)q.decoded.at[i] - x), least);
    }
}
END_TEST

/* With this alpha the top level rounds above it, and PyTorch then returns a code that is none. */
START_TEST(requantizing_keeps_the_codes) {
    ql_trial trial = {"torch.apot,element=apot(12:4)", .x = ql_uniform((size_t)_i, 0, 915),
                      .min = QL_VALUES(0), .max = QL_VALUES(915.1186)};
    trial.x.at[0] = trial.max.at[0];
    ql_outcome q = ql_try_quantize(trial);
    ck_assert_double_eq(q.codes.at[0], 273);
    trial.x = q.decoded;
    ql_assert_equal(ql_try_quantize(trial).codes, q.codes);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("apot");
    TCase *cases = ql_test_case(suite, "apot");
    tcase_add_loop_test(cases, counts_and_gamma, 0, QL_COUNT(families));
    tcase_add_test(cases, levels_and_their_codes);
    tcase_add_test(cases, ties_go_down_and_outliers_saturate);
    tcase_add_loop_test(cases, takes_the_nearest_level, 0, QL_COUNT(families) * QL_COUNT(shapes));
    tcase_add_loop_test(cases, requantizing_keeps_the_codes, 1, 21);
    return suite;
}
