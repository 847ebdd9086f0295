/* The interpreter's matmul passes the checker, and the checker can fail. */
#include <string.h>

#include "../support/engines.h"
#include "../support/suite.h"
#include "generator/generate.h"
#include "measure/check/check.h"
#include "measure/check/random.h"

static qloom_error error;

/* Multiplies with the interpreter by one scheme, and expects what the other gives. */
static qloom_status diff(const char *right, const char *used, unsigned ops, ql_check_tally *tally) {
    qloom_scheme reference, scheme;
    ql_test_parse(&scheme, used);
    ql_test_parse(&reference, right);
    const char *isa = "interpreter";
    const ql_check_request request = {.scheme = &scheme,
                                      .name = "NAME",
                                      .type = QLOOM_F32,
                                      .ops = ops,
                                      .isas = &isa,
                                      .isa_count = 1,
                                      .seed = 1,
                                      .reference = &reference};
    return ql_check(&request, tally, &error);
}

static const char *const sound[] = {
    "ggml.q4_0",
    "ggml.q5_1",
    "bits=8",
    "bits=1,block=token",
    "bits=3,signed=false,zero=int,block=48,store=u32,axis=0",
    "bits=5,signed=false,zero=int,block=20,scale=bf16",
    "bits=4,signed=false,zero=float,block=16,axis=flat",
    "bits=4,block=channel,axis=0,pack_axis=flat",
    "bits=6,block=4x16,tail=refuse",
    "bits=12,block=32,pack_axis=0",
    "element=e5m2,block=32,scale=e8m0",
    "element=table,bits=3,block=24,zero=bias",
    "bits=8,block=token,decode=(level / scale)",
};

START_TEST(the_interpreter_keeps_the_bound) {
    ql_check_tally tally = {0};
    const unsigned ops = QL_MATMUL_OPS | 1 << QLOOM_DEQUANTIZE;
    ck_assert_msg(diff(sound[_i], sound[_i], ops, &tally) == QLOOM_OK, "%s", error.message);
    ck_assert_uint_ge(tally.products, 100);
}
END_TEST

#define Q8 "bits=8,block=32,"

static const struct {
    const char *fault, *right, *wrong;
} faults[] = {
    {"the order of nibbles", "bits=4,store=(bytes=1;codes=4@0(2:4))",
     "bits=4,store=(bytes=1;codes=4@0.4(2:-4))"},
    {"a lost zero point", Q8 "zero=int", Q8 "zero=int,decode=(level * scale)"},
    {"a scale rounded to f16", Q8 "decode=(level * scale)", Q8 "decode=(level * f16(scale))"},
    {"an error in the last bits of an exact sum", Q8 "decode=(level * scale)",
     Q8 "decode=(level * (scale * 1.0000002))"},
};

START_TEST(a_fault_is_found) {
    ck_assert_msg(diff(faults[_i].right, faults[_i].wrong, QL_MATMUL_OPS, NULL) ==
                      QLOOM_WRONG_RESULT,
                  "missed %s", faults[_i].fault);
    ck_assert_msg(strstr(error.message, "matmul of M="), "%s", error.message);
}
END_TEST

START_TEST(a_scheme_without_matmul_counts_no_products) {
    ql_check_tally tally = {0};
    ck_assert_int_eq(diff("block=map", "block=map", QL_MATMUL_OPS, &tally), QLOOM_OK);
    ck_assert_uint_eq(tally.products, 0);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("matmul checker");
    TCase *all = ql_test_case(suite, "all");
    tcase_add_loop_test(all, the_interpreter_keeps_the_bound, 0, QL_COUNT_OF(sound));
    tcase_add_loop_test(all, a_fault_is_found, 0, QL_COUNT_OF(faults));
    tcase_add_test(all, a_scheme_without_matmul_counts_no_products);
    return suite;
}
