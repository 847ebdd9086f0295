/* What a call notices, and the codes that pack refuses. */
#include <math.h>

#include "buffers.h"

enum {
    NOT_FINITE = QLOOM_READ_NAN | QLOOM_READ_INFINITY,
    UNFIT = QLOOM_UNFIT_SCALE | QLOOM_UNFIT_ZERO | QLOOM_UNFIT_SUM
};

static const char *const schemes[] = {
    "ggml.q4_0", "ggml.q4_1",  "ggml.q8_1",         "ggml.q4_k", "bits=4,block=32,scale=f16",
    "bits=8",    "ggml.tq1_0", "bits=12,block=map",
};

static void compile_schemes(void) {
    ql_test_compile(schemes, COUNT(schemes), 1 << QLOOM_F32 | 1 << QLOOM_F16);
}

/* One value among ones. */
static const struct {
    const char *scheme;
    float value;
    uint32_t found;
} outliers[] = {
    {"ggml.q4_0", 500000, 0},
    {"ggml.q4_0", 600000, QLOOM_UNFIT_SCALE},
    {"bits=4,block=32,scale=f16", 458000, 0},
    {"bits=4,block=32,scale=f16", 1e6F, QLOOM_UNFIT_SCALE},
    {"ggml.q4_1", -6e4F, 0},
    {"ggml.q4_1", -1e5F, QLOOM_UNFIT_ZERO},
    {"ggml.q8_1", 1e5F, QLOOM_UNFIT_SUM},
    {"ggml.q4_k", 1e6F, 0},
    {"ggml.q4_k", 1e9F, QLOOM_UNFIT_SCALE},
    {"ggml.q4_k", -1e7F, QLOOM_UNFIT_ZERO},
    {"ggml.q4_0", INFINITY, QLOOM_READ_INFINITY | QLOOM_UNFIT_SCALE},
    {"ggml.q4_0", NAN, QLOOM_READ_NAN},
    {"bits=8", 3e38F, 0},
    {"bits=8", NAN, QLOOM_READ_NAN},
    {"bits=8", -INFINITY, QLOOM_READ_INFINITY},
    {"bits=12,block=map", NAN, QLOOM_READ_NAN},
};

START_TEST(an_outlier_is_noticed_wherever_it_is) {
    enum { ROWS = 3, COLS = 11264 };
    const int engine = _i / COUNT(outliers), row = _i % COUNT(outliers);
    const qloom_scheme *scheme = scheme_of(outliers[row].scheme);
    const qloom_op ops[] = {QLOOM_CALIBRATE, QLOOM_QUANTIZE, QLOOM_FAKE_QUANT};
    const int cols = engine == 0 ? 256 : COLS, places[] = {0, cols + 77, ROWS * cols - 1};
    for (int i = 0; i < COUNT(ops) * COUNT(places); i++) {
        qloom_call call = call_on(scheme, ROWS, cols);
        for (int at = 0; at < ROWS * cols; at++) buffers.in[at] = 1;
        buffers.in[places[i % COUNT(places)]] = outliers[row].value;
        buffers.findings = 0;
        ql_test_run(engine, scheme, ops[i / COUNT(places)], QLOOM_F32, &call);
        ck_assert_uint_eq(buffers.findings & (NOT_FINITE | UNFIT), outliers[row].found);
    }
}
END_TEST

START_TEST(a_range_that_has_diverged_is_noticed) {
    const qloom_scheme *scheme = scheme_of("bits=8");
    const float low = -1, highs[] = {1, NAN};
    for (int i = 0; i < COUNT(highs); i++) {
        qloom_call call = call_on(scheme, 1, 64);
        call.given[QLOOM_MIN] = (qloom_given){&low, QLOOM_F32, 1};
        call.given[QLOOM_MAX] = (qloom_given){&highs[i], QLOOM_F32, 1};
        ql_test_run(_i, scheme, QLOOM_FAKE_QUANT, QLOOM_F32, &call);
        ck_assert_uint_eq(buffers.findings, i ? QLOOM_UNFIT_SCALE : 0);
    }
}
END_TEST

START_TEST(dequantizing_to_f16_overflows) {
    static float decoded[64];
    const qloom_scheme *scheme = scheme_of("ggml.q4_0");
    qloom_call call = call_on(scheme, 1, 64);
    buffers.in[63] = 70000;
    ql_test_run(_i, scheme, QLOOM_QUANTIZE, QLOOM_F32, &call);
    call.in = call.out;
    call.out = decoded;
    ql_test_run(_i, scheme, QLOOM_DEQUANTIZE, QLOOM_F32, &call);
    ck_assert_uint_eq(buffers.findings, 0);
    ql_test_run(_i, scheme, QLOOM_DEQUANTIZE, QLOOM_F16, &call);
    ck_assert_uint_eq(buffers.findings, QLOOM_WROTE_INFINITY);
}
END_TEST

/* Python refuses a tensor that has findings, so no ordinary one may have any. */
START_TEST(no_preset_cries_wolf) {
    const float magnitudes[] = {0, 1e-30F, 1e-6F, 1, 200};
    for (size_t preset = 0; qloom_preset_name(preset); preset++) {
        const qloom_scheme *scheme = scheme_of(qloom_preset_name(preset));
        for (int i = 0; i < 2 * COUNT(magnitudes); i++) {
            qloom_call call = call_on(scheme, 1, 256);
            for (int at = 0; at < 256; at++)
                buffers.in[at] = magnitudes[i / 2] * (i % 2 ? 1 : sinf((float)at));
            ql_test_run(0, scheme, QLOOM_FAKE_QUANT, QLOOM_F32, &call);
            ck_assert_msg(!(buffers.findings & (NOT_FINITE | UNFIT)), "%s finds %#x in tensor %d",
                          qloom_preset_name(preset), buffers.findings, i);
        }
    }
}
END_TEST

static const struct {
    const char *scheme;
    int fits, code;
    const char *message;
} codes[] = {
    {"bits=4,block=32,scale=f16", 7, 8,
     "the code at index 300 is 8, which does not fit: the scheme stores -8 to 7"},
    {"bits=4,block=32,scale=f16", -8, -9, "is -9"},
    {"ggml.q4_0", 15, 16, "stores 0 to 15"},
    {"ggml.q4_0", 0, 255, "is 255"},
    {"ggml.tq1_0", 2, 3, "stores 0 to 2"},
    {"bits=12,block=map", -2048, -2049, "is -2049"},
};

START_TEST(pack_refuses_a_code_that_does_not_fit) {
    const int engine = _i / COUNT(codes), row = _i % COUNT(codes);
    const qloom_scheme *scheme = scheme_of(codes[row].scheme);
    const qloom_kernel kernel = ql_test_kernel(engine, scheme, QLOOM_PACK, QLOOM_F32);
    const size_t size = codes[row].fits < INT8_MIN ? 2 : 1;
    const int64_t strides[] = {1000, (int64_t)size};
    qloom_call call = call_on(scheme, 2, 256);
    qloom_plan plan = {.size = sizeof plan};
    call.in_strides = strides;
    memset((char *)buffers.in + 600, 0x7F, 400); /* between the rows */
    char *place = (char *)buffers.in + 1000 + 44 * size;

    memcpy(place, &codes[row].code, size);
    buffers.out[0] = 5;
    REFUSES(qloom_run(&kernel, &call, NULL, &error), QLOOM_BAD_ARGUMENT, codes[row].message);
    REFUSES(qloom_get_plan(&kernel, &call, &plan, &error), QLOOM_BAD_ARGUMENT, codes[row].message);
    ck_assert(buffers.out[0] == 5);
    memcpy(place, &codes[row].fits, size);
    SUCCEEDS(qloom_run(&kernel, &call, NULL, &error));
}
END_TEST

START_TEST(pack_refuses_an_inline_scale_that_does_not_fit) {
    const qloom_scheme *scheme = scheme_of("ggml.q4_k");
    const qloom_kernel kernel = ql_test_kernel(_i, scheme, QLOOM_PACK, QLOOM_F32);
    const qloom_call call = call_on(scheme, 1, 256);
    ((uint8_t *)call.field[QLOOM_SCALE])[7] = 64;
    REFUSES(qloom_run(&kernel, &call, NULL, &error), QLOOM_BAD_ARGUMENT, "scale at index 7 is 64");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("findings");
    TCase *tests = ql_test_case(suite, "findings");
    const int engines = ql_engine_count();
    tcase_add_unchecked_fixture(tests, compile_schemes, NULL);
    tcase_add_loop_test(tests, an_outlier_is_noticed_wherever_it_is, 0, engines * COUNT(outliers));
    tcase_add_loop_test(tests, a_range_that_has_diverged_is_noticed, 0, engines);
    tcase_add_loop_test(tests, dequantizing_to_f16_overflows, 0, engines);
    tcase_add_test(tests, no_preset_cries_wolf);
    tcase_add_loop_test(tests, pack_refuses_a_code_that_does_not_fit, 0, engines * COUNT(codes));
    tcase_add_loop_test(tests, pack_refuses_an_inline_scale_that_does_not_fit, 0, engines);
    return suite;
}
