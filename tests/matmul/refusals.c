/* What matmul refuses: each gets an error that names the cause, and nothing is written. */
#include <math.h>

#include "../runtime/common.h"
#include "../support/engines.h"
#include "rig.h"

enum { M = 3, N = 20, K = 64 };

static ql_rig rig;

static void expect_untouched(const float *floats, int64_t count) {
    for (int64_t i = 0; i < count; i++) ck_assert_float_eq(floats[i], QL_UNTOUCHED);
}

/* Makes the change for one call. */
#define REFUSED_WITH(change, step, status, reason)                                                 \
    do {                                                                                           \
        const ql_rig before = rig;                                                                 \
        change;                                                                                    \
        REFUSES(step, status, reason);                                                             \
        rig = before;                                                                              \
        expect_untouched(rig.c, M *N);                                                             \
    } while (0)

#define MATMUL qloom_matmul(&rig.kernel, &rig.call, NULL, &error)
#define BAD_CALL(change, reason) REFUSED_WITH(change, MATMUL, QLOOM_BAD_ARGUMENT, reason)
#define BAD_SHAPE(change, reason) REFUSED_WITH(change, MATMUL, QLOOM_BAD_SHAPE, reason)
#define ROWS(...) ((const int32_t[]){__VA_ARGS__})

/* ---- Lookups ---- */

static const struct {
    const char *weights, *activations;
    bool transposed;
    const char *reason;
} bad_schemes[] = {
    {"block=map", NULL, false, "block=map"},
    {"block=32,axis=0", NULL, false, "set the option 'transposed'"},
    {"block=channel", NULL, false, "per-column scales"},
    {"block=32", NULL, true, "drop the option 'transposed'"},
    {"block=32,axis=flat", NULL, true, "per-column scales"},
    {"block=32", "element=e4m3,block=32", false, "integers of at most 8 bits"},
    {"block=32", "bits=12,block=32", false, "integers of at most 8 bits"},
    {"block=32", "zero=bias,block=32", false, "use zero=int"},
    {"block=32", "signed=false,zero=int,offset=128,block=32", false, "drop the offset"},
    {"block=32", "ggml.q6_k", false, "nested scale"},
    {"block=32", "block=16", false, "a multiple of 32"},
    {"block=32", "block=32,axis=0", false, "within rows"},
    {"block=32", "block=2x32", false, "within rows"},
    {"block=32", "block=32,decode=(level * scale + 1)", false, "decode formula"},
};

START_TEST(schemes) {
    const char *activations = bad_schemes[_i].activations;
    const qloom_matmul_options options = {.size = sizeof options,
                                          .isa = "interpreter",
                                          .activations =
                                              activations ? scheme_of(activations) : NULL,
                                          .transposed = bad_schemes[_i].transposed};
    REFUSES(qloom_matmul_lookup(&rig.kernel, scheme_of(bad_schemes[_i].weights), &options, &error),
            QLOOM_BAD_SCHEME, bad_schemes[_i].reason);
    REFUSES(MATMUL, QLOOM_BAD_ARGUMENT, "the kernel is not set");
    ck_assert_uint_eq(qloom_prepared_size(&rig.kernel, 1, 1), 0);
}
END_TEST

START_TEST(lookups) {
    ql_rig_open(&rig, 0, "bits=5,block=352", M, N, K);
#define LOOKUP qloom_matmul_lookup(&rig.kernel, &rig.scheme, &rig.options, &error)
    REFUSED_WITH(rig.options.isa = "z80", LOOKUP, QLOOM_BAD_ARGUMENT, "unknown ISA");
    REFUSED_WITH(rig.options.size = 0, LOOKUP, QLOOM_BAD_ARGUMENT, "qloom_matmul_options.size");
    REFUSED_WITH((rig.options.float_path = 1, rig.options.activations = &rig.scheme), LOOKUP,
                 QLOOM_BAD_ARGUMENT, "drop float_path");
    REFUSED_WITH((rig.options.no_interpreter = 1, rig.options.isa = "native"), LOOKUP,
                 QLOOM_NO_KERNEL, "no matmul kernel");
    REFUSED_WITH(ql_test_parse(&rig.scheme, "block=32,axis=2"), LOOKUP, QLOOM_BAD_SHAPE, "rank 2");
    qloom_kernel kernel;
    for (qloom_op op = QLOOM_REPACK; op <= QLOOM_MATMUL; op++)
        REFUSES(qloom_lookup(&kernel, &rig.scheme, op, QLOOM_F32, NULL, &error), QLOOM_BAD_ARGUMENT,
                "qloom_matmul_lookup");
}
END_TEST

/* ---- Calls ---- */

START_TEST(weights) {
    ql_rig_open(&rig, _i, "bits=4,block=32", M, N, K);
    BAD_CALL(rig.call.w = NULL, "qloom_weights is NULL");
    BAD_SHAPE(rig.w.n = -1, "negative");
    BAD_SHAPE(rig.w.n = rig.w.k = INT64_C(1) << 35, "too large");
    BAD_CALL(rig.w.data = NULL, "the data of W is NULL");
    BAD_CALL(rig.w.data_size--, "has 639 bytes, and needs 640");
    BAD_CALL(rig.w.stride = K / 2 + 1, "and needs 659");
    BAD_CALL(rig.w.stride = K / 2 - 1, "less than a row's 32 bytes");
    BAD_CALL(rig.w.stride = INT64_MAX / 2, "outside the address space");
    BAD_CALL(rig.w.field[QLOOM_SCALE] = NULL, "'scale' of W is missing");

    ql_rig_open(&rig, _i, "bits=4,block=32,axis=flat", M, N, K);
    BAD_SHAPE(rig.w.k = 48, "whole blocks of 32");
    BAD_CALL(rig.w.stride = K, "flat data is always dense");
}
END_TEST

START_TEST(activations) {
    const float far = 1000;
    ql_rig_open(&rig, _i, "bits=4,block=32", M, N, K);
    BAD_CALL(rig.call.a = NULL, "neither is set");
    BAD_CALL(rig.call.prepared = &rig, "both are set");
    BAD_SHAPE(rig.a.k = 32, "K differs");
    BAD_SHAPE(rig.call.m = M + 1, "A has only 3 rows");
    BAD_CALL(rig.a.data = NULL, "the data of A is NULL");
    BAD_CALL(rig.a.type = QLOOM_I8, "f32, f16 or bf16");
    BAD_CALL(rig.a.stride = -256, "less than a row's");
    BAD_CALL(rig.a.given[QLOOM_SCALE] = ((qloom_given){&far, QLOOM_F32, 2}),
             "each of the 6 blocks");

    ql_rig_look_up(&rig, "signed=false,zero=int");
    BAD_CALL((void)0, "block=tensor needs");
    rig.a.given[QLOOM_SCALE] = (qloom_given){&far, QLOOM_F32, 1};
    BAD_CALL((void)0, "block=tensor needs");
    BAD_CALL(rig.a.given[QLOOM_ZERO] = rig.a.given[QLOOM_SCALE], "zero point 1000 is too far");
}
END_TEST

START_TEST(outputs_and_scratch) {
    ql_rig_open(&rig, _i, "bits=4,block=32", M, N, K);
    BAD_CALL(rig.call.size = 0, "qloom_matmul_call.size");
    BAD_SHAPE(rig.call.m = -1, "negative");
    BAD_CALL(rig.call.c = NULL, "call.c is NULL");
    BAD_CALL(rig.call.c_type = QLOOM_F64, "f32, f16 or bf16");
    BAD_CALL(rig.call.c_stride = 4 * N - 1, "less than a row's");
    BAD_CALL((rig.call.clamp = 1, rig.call.clamp_min = 1), "at most clamp_max");
    BAD_CALL((rig.call.clamp = 1, rig.call.clamp_max = NAN), "at most clamp_max");
    BAD_CALL(rig.call.scratch_size--, "the scratch has");
    BAD_CALL(rig.call.scratch = NULL, "the scratch is NULL");
    REFUSES(qloom_matmul(&rig.kernel, &rig.call, &(qloom_parallel){.size = sizeof(qloom_parallel)},
                         &error),
            QLOOM_BAD_ARGUMENT, "at least one worker");

    BAD_CALL(rig.call.a_rows = ROWS(0, 1, M), "a_rows[2] is 3");
    BAD_CALL(rig.call.a_rows = ROWS(0, -1, 0), "a_rows[1] is -1");
    BAD_CALL(rig.call.c_rows = ROWS(0, 1, 2), "there are 0 rows");
    rig.call.c_height = 100000;
    BAD_CALL(rig.call.c_rows = ROWS(2, 1, 2), "names row 2 twice");
    BAD_CALL(rig.call.c_rows = ROWS(99999, 1, 99999), "names row 99999 twice");
}
END_TEST

/* Flips a bit of a tag: its magic is at 0, its version at 8 and its layout at 16. */
static void expect_tag_checked(const void *buffer) {
    static const char *const reasons[] = {"have no tag", "have layout version",
                                          "this kernel reads"};
    for (int i = 0; i < COUNT(reasons); i++) {
        ((char *)buffer)[8 * i] ^= 64;
        BAD_CALL((void)0, reasons[i]);
        ((char *)buffer)[8 * i] ^= 64;
    }
}

START_TEST(tags) {
    ql_rig_open(&rig, _i, "bits=4,block=32", M, N, K);
    const qloom_weights stored = rig.w;
    ql_rig_repack(&rig);
    ql_rig_prepare(&rig);
    expect_tag_checked(rig.w.data);
    expect_tag_checked(rig.call.prepared);
    BAD_CALL(rig.w = stored, "have no tag");
    BAD_CALL(rig.w.data_size--, "the buffer of repacked weights has");
    BAD_SHAPE(rig.w.n--, "was repacked as 20 x 64");
    BAD_CALL(rig.call.prepared_size--, "the buffer of prepared activations has");
    BAD_CALL(rig.call.prepared_size = 8, "have no tag");
    BAD_CALL((rig.options.float_path = 1, ql_rig_look_up(&rig, NULL)),
             "call qloom_prepare with it");
    BAD_CALL(
        (ql_test_parse(&rig.scheme, "bits=4,block=32,signed=false"), ql_rig_look_up(&rig, NULL)),
        "call qloom_repack with it");
    SUCCEEDS(MATMUL);
}
END_TEST

START_TEST(ranges) {
    ql_rig_open(&rig, _i, "bits=4,block=32", M, N, K);
    const qloom_matmul_kernel *kernel = &rig.kernel;
    const size_t repacked = qloom_repacked_size(kernel, N, K),
                 prepared = qloom_prepared_size(kernel, M, K);
    const int64_t room = (int64_t)(repacked + prepared);
    float *buffer = ql_rig_floats(&rig, room, QL_UNTOUCHED);
#define BAD(step, reason) REFUSES(step, QLOOM_BAD_ARGUMENT, reason)
    BAD(qloom_repack(kernel, &rig.w, 0, N + 1, buffer, repacked, &error), "not a range");
    BAD(qloom_repack(kernel, &rig.w, 0, N, buffer, repacked - 1, &error), "and needs");
    BAD(qloom_prepare(kernel, &rig.a, 2, 1, buffer, prepared, &error), "not a range");
    BAD(qloom_prepare(kernel, &rig.a, 0, M, buffer, prepared - 1, &error), "and needs");
    expect_untouched(buffer, room);
    ck_assert_uint_eq(qloom_repacked_size(kernel, -1, K), 0);
    ck_assert_uint_eq(qloom_repacked_size(kernel, INT64_MAX, K), 0);
    ck_assert_uint_eq(qloom_prepared_size(kernel, INT64_C(1) << 39, INT64_C(1) << 39), 0);

    BAD(qloom_matmul_tile(kernel, &rig.call, 0, M, 0, N, &error), "call qloom_prepare first");
    ql_rig_prepare(&rig);
    BAD(qloom_matmul_tile(kernel, &rig.call, -1, M, 0, N, &error), "not a range");
    BAD(qloom_matmul_tile(kernel, &rig.call, 0, M, 0, N + 1, &error), "not a range");
    if (_i > 0) BAD(qloom_matmul_tile(kernel, &rig.call, 0, M, 1, N, &error), "granule");
    expect_untouched(rig.c, M * N);
}
END_TEST

START_TEST(rows) {
    ql_rig_open(&rig, 0, "bits=4,block=32", M, N, K);
    float *out = ql_rig_floats(&rig, M * K, QL_UNTOUCHED);
    qloom_kernel kernel = kernel_of("bits=4,block=32", QLOOM_DEQUANTIZE);
    BAD(qloom_gather_rows(&kernel, &rig.w, ROWS(0, N), 2, out, 0, &error), "rows[1] is 20");
    BAD(qloom_gather_rows(&kernel, &rig.w, ROWS(0, 1), 2, NULL, 0, &error), "output is NULL");
    BAD(qloom_gather_rows(&kernel, &rig.w, ROWS(0, 1), 2, out, 4, &error), "less than a row's");
    BAD(qloom_mix_rows(&kernel, &rig.w, NULL, 0, M, out, 0, &error), "A is NULL");
    SUCCEEDS(qloom_lookup(&kernel, &rig.scheme, QLOOM_DEQUANTIZE, QLOOM_F16, NULL, &error));
    BAD(qloom_mix_rows(&kernel, &rig.w, rig.c, 0, M, out, 0, &error), "to f32, not f16");
    kernel = kernel_of("bits=4,block=32", QLOOM_UNPACK);
    BAD(qloom_gather_rows(&kernel, &rig.w, NULL, 1, out, 0, &error), "takes a dequantize kernel");
    kernel = kernel_of("bits=4,block=32,pack_axis=0", QLOOM_DEQUANTIZE);
    REFUSES(qloom_gather_rows(&kernel, &rig.w, NULL, 1, out, 0, &error), QLOOM_BAD_SCHEME,
            "share bytes");
    kernel = kernel_of("block=map", QLOOM_DEQUANTIZE);
    REFUSES(qloom_gather_rows(&kernel, &rig.w, NULL, 1, out, 0, &error), QLOOM_BAD_SCHEME,
            "block=map");
    expect_untouched(out, M * K);
}
END_TEST

Suite *ql_test_suite(void) {
    const TTest *const on_each_engine[] = {weights, activations, outputs_and_scratch,
                                           tags,    ranges,      NULL};
    Suite *suite = suite_create("matmul refusals");
    TCase *all = ql_test_case(suite, "all");
    tcase_add_loop_test(all, schemes, 0, COUNT(bad_schemes));
    tcase_add_test(all, lookups);
    for (int i = 0; on_each_engine[i]; i++)
        tcase_add_loop_test(all, on_each_engine[i], 0, ql_engine_count());
    tcase_add_test(all, rows);
    return suite;
}
