/* What ExecuTorch's own tests demand per token, which is to agree with PyTorch; and where the two
 * part. */
#include <math.h>

#include "trial.h"

static const char *const schemes[] = {"torch.per_token", "executorch.per_token"};

START_TEST(fixed_tokens) {
    ql_trial trial = {schemes[_i], .shape = QL_SHAPE(3, 3),
                      .x = QL_VALUES(-0.5, 0.3, 1.2, 0.1, -0.8, 2.1, -5, 1, 2),
                      .scale = QL_VALUES(0.5, 0.8, 1), .zero = QL_VALUES(-1, -2, 0)};
    ql_outcome q = ql_try_quantize(trial);
    ql_assert_equal(q.codes, QL_VALUES(-2, 0, 1, -2, -3, 1, -5, 1, 2));
    ql_assert_equal(q.decoded, QL_VALUES(-0.5, 0.5, 1, 0, -0.8F, 2.4F, -5, 1, 2));
}
END_TEST

static const qloom_shape shapes[] = {{2, {3, 3}},       {2, {8, 32}},      {4, {1, 3, 8, 32}},
                                     {4, {1, 1, 8, 1}}, {4, {1, 3, 8, 1}}, {4, {1, 1, 8, 32}}};

/* Random parameters for each token, the scales using all the digits of an f64. */
static ql_trial random_tokens(qloom_shape shape) {
    size_t tokens = ql_elements(shape) / (size_t)shape.extent[shape.rank - 1];
    ql_values scale = ql_uniform(tokens, 0, 3);
    for (size_t i = 0; i < tokens; i++) scale.at[i] /= 3;
    return (ql_trial){.shape = shape, .scale = scale, .zero = ql_whole(tokens, 0, 9)};
}

START_TEST(quantize_tokens) {
    ql_trial trial = random_tokens(shapes[_i]);
    trial.x = ql_uniform(ql_elements(trial.shape), 0, 1);
    ql_values codes = ql_zeros(trial.x.count);
    for (size_t i = 0; i < codes.count; i++) {
        size_t token = i * trial.scale.count / codes.count;
        codes.at[i] = fmin(rint(trial.x.at[i] / trial.scale.at[token]) + trial.zero.at[token], 127);
    }
    for (int framework = 0; framework < QL_COUNT(schemes); framework++) {
        trial.scheme = schemes[framework];
        ql_assert_equal(ql_try_quantize(trial).codes, codes);
    }
}
END_TEST

START_TEST(dequantize_tokens) {
    ql_trial trial = random_tokens(shapes[_i]);
    trial.x = ql_whole(ql_elements(trial.shape), -50, 119);
    trial.scheme = "torch.per_token";
    ql_values in_f64 = ql_try_codes(trial).decoded;
    trial.scheme = "executorch.per_token";
    ql_values in_f32 = ql_try_codes(trial).decoded;
    for (size_t i = 0; i < trial.x.count; i++) {
        size_t token = i * trial.scale.count / trial.x.count;
        double steps = trial.x.at[i] - trial.zero.at[token], step = trial.scale.at[token];
        ck_assert_double_eq(in_f64.at[i], (float)(steps * step));
        ck_assert_double_eq(in_f32.at[i], (float)steps * (float)step);
    }
}
END_TEST

static const struct {
    const char *scheme;
    bool zero_first; /* the zero point is added before rounding */
} forms[] = {{"torch.per_tensor", false},      {"torch.per_channel", false},
             {"torch.per_token", true},        {"torch.per_group", true},
             {"executorch.per_tensor", false}, {"executorch.per_channel", false},
             {"executorch.per_token", false}};

START_TEST(ties) {
    ql_trial trial = {forms[_i].scheme, .shape = QL_SHAPE(1, 128), .x = ql_counting(128),
                      .scale = QL_VALUES(1), .zero = QL_VALUES(1)};
    for (size_t i = 0; i < 128; i++) trial.x.at[i] += 0.5;
    ql_values expected = forms[_i].zero_first ? QL_VALUES(2, 2, 4) : QL_VALUES(1, 3, 3);
    ql_assert_equal(ql_part(ql_try_quantize(trial).codes, 0, 3), expected);
}
END_TEST

START_TEST(parameters_of_zeros) {
    ql_outcome q = ql_try_quantize((ql_trial){schemes[_i], .x = ql_zeros(9)});
    ql_assert_equal(q.scale, QL_VALUES(_i ? 0.1 : 0x1p-23));
    ql_assert_equal(q.zero, QL_VALUES(127));
}
END_TEST

START_TEST(parameters_of_a_range) {
    ql_outcome q = ql_try_quantize((ql_trial){schemes[_i], .x = QL_VALUES(-1, 0.25, 2)});
    ql_assert_equal(q.scale, QL_VALUES(_i ? 3.0 / 255 : 3.0F / 255));
    ql_assert_equal(q.zero, QL_VALUES(-43));
    ql_assert_equal(q.codes, QL_VALUES(-128, -22, 127));
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("torch");
    TCase *cases = ql_test_case(suite, "torch and executorch");
    tcase_add_loop_test(cases, fixed_tokens, 0, QL_COUNT(schemes));
    tcase_add_loop_test(cases, quantize_tokens, 0, QL_COUNT(shapes));
    tcase_add_loop_test(cases, dequantize_tokens, 0, QL_COUNT(shapes));
    tcase_add_loop_test(cases, ties, 0, QL_COUNT(forms));
    tcase_add_loop_test(cases, parameters_of_zeros, 0, QL_COUNT(schemes));
    tcase_add_loop_test(cases, parameters_of_a_range, 0, QL_COUNT(schemes));
    return suite;
}
