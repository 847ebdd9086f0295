/* What a call may hold, and that a refused one writes nothing. */
#include <math.h>

#include "common.h"

enum { ROWS = 2, COLUMNS = 4, UNTOUCHED = 0x5A };

static const float floats[ROWS * COLUMNS] = {127, -3, 2.5F, 0, 1, -254, 8, 5};
static const int8_t codes[ROWS * COLUMNS] = {127, -3, 2, 0, 0, -127, 4, 2};

static struct {
    int8_t out[64];
    float scale[8];
} written;
static qloom_call call;

static void start_call(void) {
    memset(&written, UNTOUCHED, sizeof written);
    call = (qloom_call){.size = sizeof call,
                        .shape = {2, {ROWS, COLUMNS}},
                        .in = floats,
                        .out = written.out,
                        .field[QLOOM_SCALE] = written.scale};
}

static qloom_status run(const char *text, qloom_op op) {
    const qloom_kernel kernel = kernel_of(text, op);
    return qloom_run(&kernel, &call, NULL, &error);
}

static void assert_untouched(void) {
    for (size_t i = 0; i < sizeof written; i++) ck_assert_int_eq(((char *)&written)[i], UNTOUCHED);
}

static void refuses(const char *text, qloom_op op, const char *reason) {
    REFUSES(run(text, op), QLOOM_BAD_ARGUMENT, reason);
    assert_untouched();
}

START_TEST(missing_buffers_and_fields_are_named) {
    refuses("zero=int", QLOOM_QUANTIZE, "'zero' is missing");
    refuses("block=token", QLOOM_FAKE_QUANT_GRAD, "call.grad is NULL");
    refuses("element=table,bits=2", QLOOM_CALIBRATE, "'table' is missing");
    call.field[QLOOM_SCALE] = NULL;
    refuses("block=token", QLOOM_DEQUANTIZE, "'scale' is missing");
    refuses("ggml.q4_0,tail=short", QLOOM_PACK, "'scale' is missing");
    call.out = NULL;
    refuses("block=token", QLOOM_FAKE_QUANT, "call.out is NULL");
    call.in = NULL;
    refuses("block=token", QLOOM_CALIBRATE, "call.in is NULL");
    call.shape.extent[0] = 0;
    SUCCEEDS(run("block=token", QLOOM_QUANTIZE));
}
END_TEST

START_TEST(given_parameters_are_checked) {
    const double scales[] = {1, 2, 3};
    call.given[QLOOM_SCALE] = (qloom_given){scales, QLOOM_F64, 3};
    refuses("block=token", QLOOM_QUANTIZE, "each of the 2 blocks");
    call.given[QLOOM_SCALE] = (qloom_given){scales, QLOOM_F16, 2};
    refuses("block=token", QLOOM_QUANTIZE, "f32, f64, i32 or i64");
    call.given[QLOOM_SCALE].type = QLOOM_F64;
    refuses("block=token", QLOOM_DEQUANTIZE, "derives nothing");
    call.given[QLOOM_ZERO] = call.given[QLOOM_SCALE];
    refuses("block=token", QLOOM_QUANTIZE, "no use for the parameter 'zero'");

    /* The caller has the scales, so quantize loses nothing by not storing them. */
    call.given[QLOOM_ZERO].values = NULL;
    call.field[QLOOM_SCALE] = NULL;
    SUCCEEDS(run("block=token", QLOOM_QUANTIZE));
    ck_assert_mem_eq(written.out, codes, sizeof codes);
}
END_TEST

START_TEST(a_given_range_is_checked) {
    const float lows[] = {-1, 3};
    const int64_t high = 2;
    call.given[QLOOM_MIN] = (qloom_given){lows, QLOOM_F32, 2};
    refuses("block=token", QLOOM_QUANTIZE, "min is given without max");
    call.given[QLOOM_MAX] = (qloom_given){&high, QLOOM_I64, 1};
    refuses("block=token", QLOOM_QUANTIZE, "above the given max, 2, in block 1");
    call.given[QLOOM_MIN].values = NULL;
    refuses("block=token", QLOOM_QUANTIZE, "max is given without min");
    start_call();
    call.field[QLOOM_MIN] = written.scale;
    refuses("block=token", QLOOM_QUANTIZE, "pass it in call.given");
}
END_TEST

START_TEST(group_indexes_are_checked) {
    int32_t index[COLUMNS] = {0, 1, 2, 0};
    call.groups = 2;
    refuses("block=map", QLOOM_QUANTIZE, "'group_index' is missing");
    call.field[QLOOM_GROUP_INDEX] = index;
    refuses("block=token", QLOOM_QUANTIZE, "no use for the parameter 'group_index'");
    refuses("block=map", QLOOM_QUANTIZE, "group_index[2] is 2");
    index[2] = -1;
    refuses("block=map", QLOOM_DEQUANTIZE, "group_index[2] is -1");
    index[2] = 1;
    SUCCEEDS(run("block=map", QLOOM_QUANTIZE));
}
END_TEST

START_TEST(a_table_must_be_finite) {
    float table[] = {-1, 0, _i ? NAN : INFINITY, 1};
    call.field[QLOOM_TABLE] = table;
    refuses("element=table,bits=2", QLOOM_QUANTIZE, "table[2]");
    call.given[QLOOM_TABLE] = (qloom_given){table, QLOOM_F32, 1};
    refuses("element=table,bits=2", QLOOM_QUANTIZE, "pass 'table' in call.field");
}
END_TEST

START_TEST(strides_that_cannot_work_are_refused) {
    call.in_strides = (const int64_t[]){4, 8};
    refuses("block=token", QLOOM_QUANTIZE, "the last axis must be dense");
    call.in_strides = (const int64_t[]){32, 4};
    refuses("block=4,axis=flat", QLOOM_QUANTIZE, "with axis=flat");
    call.in_strides = (const int64_t[]){INT64_MAX, 4};
    refuses("block=token", QLOOM_QUANTIZE, "outside the address space");
    call.in_strides = (const int64_t[]){INT64_MIN, 4};
    refuses("block=token", QLOOM_QUANTIZE, "outside the address space");
    call.in_strides = NULL;
    call.out_strides = (const int64_t[]){3, 1};
    refuses("block=token", QLOOM_QUANTIZE, "overlaps itself");
    call.out_strides = (const int64_t[]){16, 1};
    refuses("block=token,store=u32,pack_axis=0,bits=16", QLOOM_QUANTIZE, "dense: 4 bytes");
}
END_TEST

START_TEST(strides_may_be_padded_negative_or_unused) {
    call.in = floats + COLUMNS;
    call.in_strides = (const int64_t[]){-16, 99, 4};
    call.out_strides = (const int64_t[]){7, 0, 1};
    call.shape = (qloom_shape){3, {ROWS, 1, COLUMNS}};
    SUCCEEDS(run("block=token", QLOOM_QUANTIZE));
    ck_assert_mem_eq(written.out, codes + COLUMNS, COLUMNS);
    ck_assert_int_eq(written.out[COLUMNS], UNTOUCHED);
    ck_assert_mem_eq(written.out + 7, codes, COLUMNS);
}
END_TEST

START_TEST(only_fake_quant_works_in_place) {
    float values[2 * ROWS * COLUMNS] = {127, -3, 2.5F};
    call.in = call.out = values;
    refuses("block=token", QLOOM_QUANTIZE, "only fake-quant");
    call.out_strides = (const int64_t[]){32, 4};
    refuses("block=token", QLOOM_FAKE_QUANT, "the same in_strides and out_strides");
    call.out_strides = NULL;
    SUCCEEDS(run("block=token", QLOOM_FAKE_QUANT));
    ck_assert_float_eq(values[2], 2);
}
END_TEST

START_TEST(an_older_call_lacks_the_later_members) {
    call.size = 0;
    refuses("block=token", QLOOM_QUANTIZE, "set it to sizeof(qloom_call)");
    call.size = offsetof(qloom_call, given);
    memset(call.given, 0xFF, sizeof call.given);
    SUCCEEDS(run("block=token", QLOOM_QUANTIZE));
    ck_assert_mem_eq(written.out, codes, sizeof codes);
}
END_TEST

START_TEST(a_newer_call_works_unless_it_uses_what_is_new) {
    const qloom_kernel kernel = kernel_of("block=token", QLOOM_QUANTIZE);
    struct {
        qloom_call call;
        size_t addition;
    } newer = {call, 1};
    newer.call.size = sizeof newer;
    REFUSES(qloom_run(&kernel, &newer.call, NULL, &error), QLOOM_BAD_ARGUMENT, "newer qloom");
    newer.addition = 0;
    SUCCEEDS(qloom_run(&kernel, &newer.call, NULL, &error));
    ck_assert_mem_eq(written.out, codes, sizeof codes);
}
END_TEST

START_TEST(a_plan_runs_range_by_range) {
    static char scratch[1 << 16];
    const qloom_kernel kernel = kernel_of("block=token", QLOOM_QUANTIZE);
    const qloom_status bad = QLOOM_BAD_ARGUMENT;
    qloom_plan plan = {.size = sizeof plan};
    call.scratch = scratch;
    call.scratch_size = sizeof scratch;
    SUCCEEDS(qloom_get_plan(&kernel, &call, &plan, &error));
    REFUSES(qloom_run_range(&kernel, &call, plan.passes, 0, 0, &error), bad, "no pass");
    REFUSES(qloom_run_range(&kernel, &call, 0, 0, plan.granules[0] + 1, &error), bad,
            "not a range");
    REFUSES(qloom_run_range(&kernel, &call, 0, 1, 0, &error), bad, "not a range");
    SUCCEEDS(qloom_run_range(&kernel, &call, 0, 0, 0, &error));
    assert_untouched();
    for (size_t pass = 0; pass < plan.passes; pass++)
        for (size_t end = plan.granules[pass]; end > 0; end--)
            SUCCEEDS(qloom_run_range(&kernel, &call, pass, end - 1, end, &error));
    ck_assert_mem_eq(written.out, codes, sizeof codes);
}
END_TEST

START_TEST(unset_arguments_are_refused) {
    const qloom_status bad = QLOOM_BAD_ARGUMENT;
    qloom_kernel kernel = kernel_of("block=token", QLOOM_QUANTIZE);
    REFUSES(qloom_run(&kernel, NULL, NULL, &error), bad, "qloom_call is NULL");
    qloom_parallel parallel = {0};
    REFUSES(qloom_run(&kernel, &call, &parallel, &error), bad, "sizeof(qloom_parallel)");
    parallel.size = sizeof parallel;
    REFUSES(qloom_run(&kernel, &call, &parallel, &error), bad, "at least one worker");
    REFUSES(qloom_lookup(&kernel, scheme_of("bits=8"), (qloom_op)99, QLOOM_F32, NULL, &error), bad,
            "no operation 99");
    REFUSES(qloom_run(&kernel, &call, NULL, &error), bad, "kernel is not set");
    assert_untouched();
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("calls");
    TCase *tests = ql_test_case(suite, "calls");
    tcase_add_checked_fixture(tests, start_call, NULL);
    tcase_add_test(tests, missing_buffers_and_fields_are_named);
    tcase_add_test(tests, given_parameters_are_checked);
    tcase_add_test(tests, a_given_range_is_checked);
    tcase_add_test(tests, group_indexes_are_checked);
    tcase_add_loop_test(tests, a_table_must_be_finite, 0, 2);
    tcase_add_test(tests, strides_that_cannot_work_are_refused);
    tcase_add_test(tests, strides_may_be_padded_negative_or_unused);
    tcase_add_test(tests, only_fake_quant_works_in_place);
    tcase_add_test(tests, an_older_call_lacks_the_later_members);
    tcase_add_test(tests, a_newer_call_works_unless_it_uses_what_is_new);
    tcase_add_test(tests, a_plan_runs_range_by_range);
    tcase_add_test(tests, unset_arguments_are_refused);
    return suite;
}
