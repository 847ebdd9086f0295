/* Results do not depend on a thread's floating-point mode, which a call leaves as it was. */
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "buffers.h"

enum { FLUSHING, UPWARD, TOWARD_ZERO, MODES };

static void enter_mode(int mode) {
    if (mode == FLUSHING)
        ql_test_flush_to_zero();
    else
        fesetround(mode == UPWARD ? FE_UPWARD : FE_TOWARDZERO);
}

/* Which of the modes' effects arithmetic shows. */
static int mode_in_force(void) {
    const volatile float one = 1, least = FLT_MIN, epsilon = FLT_EPSILON;
    const volatile float up = one + epsilon / 4, down = one + epsilon * 3 / 4, half = least / 2;
    return (up != 1) | (down == 1) << 1 | (half == 0) << 2;
}

static const char *const schemes[] = {
    "mx.fp8_e4m3", "bits=8,block=32", "ggml.q4_k",
    "bits=8,block=32,recipe=(scale = amax / 3 * 0.1 + 1e-40 / 3)"};

static void compile_schemes(void) {
    ql_test_compile(schemes, COUNT(schemes), 1 << QLOOM_F32);
}

/* As a pool would whose threads started in another mode than the caller's. */
static void run_in_mode(void *mode, qloom_task *task, void *argument, size_t count) {
    fenv_t callers;
    fegetenv(&callers);
    enter_mode(*(int *)mode);
    const int in_force = mode_in_force();
    for (size_t i = 0; i < count; i++) task(argument, i, i % 2);
    ck_assert_int_eq(mode_in_force(), in_force);
    fesetenv(&callers);
}

START_TEST(results_are_those_of_the_default_mode) {
    static float expected[MOST_ELEMENTS];
    int mode = _i % MODES;
    const int engine = _i / MODES / COUNT(schemes), rows = engine == 0 ? 3 : 300;
    const char *text = schemes[_i / MODES % COUNT(schemes)];
    const size_t bytes = sizeof(float) * 256 * (size_t)rows;
    /* Rows of zeros, of subnormals, and of ordinary numbers. */
    const float magnitudes[] = {0, 1e-39F, 1};
    for (int i = 0; i < rows * 256; i++) buffers.in[i] = magnitudes[i / 256 % 3] * sinf((float)i);
    const qloom_scheme *scheme = scheme_of(text);
    qloom_call call = call_on(scheme, rows, 256);
    ql_test_run(engine, scheme, QLOOM_FAKE_QUANT, QLOOM_F32, &call);
    memcpy(expected, buffers.out, bytes);
    ck_assert(expected[0] == 0);

    const qloom_parallel pool = {sizeof pool, run_in_mode, &mode, 2};
    qloom_kernel kernel = ql_test_kernel(engine, scheme, QLOOM_FAKE_QUANT, QLOOM_F32);
    SUCCEEDS(qloom_run(&kernel, &call, &pool, &error));
    ck_assert_mem_eq(buffers.out, expected, bytes);

    enter_mode(mode);
    const int in_force = mode_in_force();
    const qloom_lookup_options options = {sizeof options, ql_engine_name(engine), engine > 0};
    SUCCEEDS(qloom_lookup(&kernel, scheme_of(text), QLOOM_FAKE_QUANT, QLOOM_F32, &options, &error));
    SUCCEEDS(qloom_run(&kernel, &call, NULL, &error));
    ck_assert_mem_eq(buffers.out, expected, bytes);
    SUCCEEDS(qloom_self_test(&kernel, &error));
    ck_assert_int_eq(mode_in_force(), in_force);
}
END_TEST

START_TEST(a_scheme_reads_and_prints_alike) {
    static char texts[2][QLOOM_MAX_SCHEME_TEXT];
    float levels[2][4];
    for (int i = 0; i < 2; i++) {
        if (i) enter_mode(_i);
        const qloom_scheme *scheme =
            scheme_of("element=table(-0.7:1e-40:0.1:0.3),recipe=(scale=amax*0.3)");
        qloom_scheme_text(scheme, texts[i], sizeof texts[i]);
        qloom_scheme_levels(scheme, levels[i], 4);
    }
    ck_assert_str_eq(texts[0], texts[1]);
    ck_assert_mem_eq(levels[0], levels[1], sizeof *levels);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("float_mode");
    TCase *tests = ql_test_case(suite, "float_mode");
    tcase_add_unchecked_fixture(tests, compile_schemes, NULL);
    tcase_add_loop_test(tests, results_are_those_of_the_default_mode, 0,
                        ql_engine_count() * COUNT(schemes) * MODES);
    tcase_add_loop_test(tests, a_scheme_reads_and_prints_alike, 0, MODES);
    return suite;
}
