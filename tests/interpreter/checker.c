/* The checker can fail: it tells apart schemes that differ as a faulty kernel would. */
#include <string.h>

#include "../support/engines.h"
#include "../support/suite.h"
#include "generator/generate.h"
#include "measure/check/check.h"
#include "measure/check/guard.h"
#include "measure/check/random.h"

/* Runs both schemes on the interpreter. */
static qloom_status diff(const char *right, const char *wrong, qloom_type type, unsigned ops,
                         uint64_t seed, qloom_error *error) {
    qloom_scheme reference, scheme;
    ql_test_parse(&scheme, wrong);
    if (right) ql_test_parse(&reference, right);
    const char *isa = "interpreter";
    const ql_check_request request = {.scheme = &scheme,
                                      .name = "NAME",
                                      .type = type,
                                      .ops = ops,
                                      .isas = &isa,
                                      .isa_count = 1,
                                      .seed = seed,
                                      .reference = right ? &reference : NULL};
    return ql_check(&request, NULL, error);
}

#define BLOCK "bits=8,block=32,"
#define ZERO_POINT "bits=4,signed=false,zero=int,block=48,axis=0,"

static const struct {
    const char *fault;
    qloom_op op;
    const char *right, *wrong;
} faults[] = {
    {"the tie rule", QLOOM_QUANTIZE, BLOCK "recipe=(q = even(x / scale))",
     BLOCK "recipe=(q = away(x / scale))"},
    {"a reciprocal", QLOOM_QUANTIZE, BLOCK "recipe=(q = x / scale)",
     BLOCK "recipe=(q = x * (1 / scale))"},
    {"a fused multiply-add", QLOOM_QUANTIZE, BLOCK "recipe=(q = floor(x * (1 / scale) + 0.5))",
     BLOCK "recipe=(q = floor(f32(f64(x) * f64(f32(1 / scale)) + 0.5)))"},
    {"the order of the zero point", QLOOM_QUANTIZE,
     ZERO_POINT "recipe=(q = even(x / scale) + stored(zero))",
     ZERO_POINT "recipe=(q = x / scale + stored(zero))"},
    {"the later of opposite extremes", QLOOM_CALIBRATE, BLOCK "recipe=(scale = ext(x))",
     BLOCK "recipe=(scale = max(x) >= -min(x) ? max(max(x), 0) : min(x))"},
    {"the sign of a zero", QLOOM_CALIBRATE, BLOCK "recipe=(scale = min(x))",
     BLOCK "recipe=(scale = min(x) == 0 ? 0 : min(x))"},
    {"flushed denormals", QLOOM_CALIBRATE, BLOCK "recipe=(scale = amax)",
     BLOCK "recipe=(scale = binade(amax) == 0 ? 0 : amax)"},
    {"the code of NaN", QLOOM_QUANTIZE, BLOCK "recipe=(q = x)",
     BLOCK "recipe=(q = x == x ? x : 1)"},
    {"a short block taken as whole", QLOOM_CALIBRATE, BLOCK "recipe=(scale = n)",
     BLOCK "recipe=(scale = block)"},
    {"a given range ignored", QLOOM_CALIBRATE, BLOCK "recipe=(scale = max)",
     BLOCK "recipe=(scale = max(x))"},
    {"the order of nibbles", QLOOM_PACK, "bits=4,store=(bytes=1;codes=4@0(2:4))",
     "bits=4,store=(bytes=1;codes=4@0.4(2:-4))"},
    {"stray padding", QLOOM_PACK, "bits=4,store=(bytes=1;codes=4@0)", "bits=4,store=native"},
    {"the order of roundings", QLOOM_DEQUANTIZE, ZERO_POINT "decode=((level - zero) * scale)",
     ZERO_POINT "decode=(level * scale - zero * scale)"},
    {"a finding too many", QLOOM_CALIBRATE, BLOCK "input=f16,recipe=(scale = amax)",
     BLOCK "input=f16,recipe=(scale = scale_cap > 0 ? amax : 0)"},
    {"a term missing from a sum", QLOOM_FAKE_QUANT_GRAD,
     BLOCK "recipe=(dmin = x <= min ? g : 0; dmax = g)",
     BLOCK "recipe=(dmin = x < min ? g : 0; dmax = g)"},
};

START_TEST(finds_a_planted_fault) {
    for (uint64_t seed = 1; seed <= 3; seed++) {
        qloom_error error = {""};
        qloom_status status =
            diff(faults[_i].right, faults[_i].wrong, QLOOM_F32, 1U << faults[_i].op, seed, &error);
        ck_assert_msg(status == QLOOM_WRONG_RESULT && strstr(error.message, "interpreter gives"),
                      "seed %d missed %s: %s", (int)seed, faults[_i].fault, error.message);
    }
}
END_TEST

static const char *const sound[] = {
    "ggml.q5_1",
    "bits=3,signed=false,block=48,scale=f16,zero=int,store=u32,axis=0",
    "element=table,bits=3,block=map,pack_axis=flat",
    "bits=12,block=4x16,zero=int(i64),scale=f64",
};

START_TEST(passes_a_scheme_against_itself) {
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        qloom_error error;
        ck_assert_msg(diff(sound[_i], sound[_i], type, QL_TENSOR_OPS, 1, &error) == QLOOM_OK, "%s",
                      error.message);
    }
}
END_TEST

START_TEST(reports_enough_to_replay) {
    qloom_error first, second;
    diff(faults[0].right, faults[0].wrong, QLOOM_BF16, 1U << QLOOM_QUANTIZE, 77, &first);
    diff(faults[0].right, faults[0].wrong, QLOOM_BF16, 1U << QLOOM_QUANTIZE, 77, &second);
    ck_assert_str_eq(first.message, second.message);
    const char *parts[] = {"NAME on interpreter: quantize of bf16 [", "seed 77", "code[", "x = "};
    for (size_t i = 0; i < QL_COUNT_OF(parts); i++)
        ck_assert_msg(strstr(first.message, parts[i]), "no '%s' in: %s", parts[i], first.message);
}
END_TEST

START_TEST(refuses_to_check_the_interpreter_against_itself) {
    ck_assert_int_eq(diff(NULL, "bits=8", QLOOM_F32, QL_TENSOR_OPS, 1, NULL), QLOOM_NO_KERNEL);
}
END_TEST

static void read_byte(void *address) {
    (void)*(volatile char *)address;
}

START_TEST(traps_a_read_past_the_end) {
    ql_pool pool = {0};
    char *buffer = ql_pool_take(&pool, 67);
    ck_assert_int_eq(ql_trap_crash(read_byte, buffer + 66), 0);
    ck_assert_int_ne(ql_trap_crash(read_byte, buffer + 67), 0);
    ck_assert_int_ne(ql_trap_crash(read_byte, buffer + 67), 0);
    ql_pool_close(&pool);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("checker");
    TCase *tests = ql_test_case(suite, "checker");
    tcase_add_loop_test(tests, finds_a_planted_fault, 0, (int)QL_COUNT_OF(faults));
    tcase_add_loop_test(tests, passes_a_scheme_against_itself, 0, (int)QL_COUNT_OF(sound));
    tcase_add_test(tests, reports_enough_to_replay);
    tcase_add_test(tests, refuses_to_check_the_interpreter_against_itself);
    tcase_add_test(tests, traps_a_read_past_the_end);
    return suite;
}
