/* No call takes more than 64 KB of stack. */
#include <stdio.h>

#include "../support/stack.h"
#include "base/counts.h"
#include "buffers.h"
#include "qloom_observer.h"
#include "scheme/scheme.h"

/* Between them they need every buffer that the driver has, and the largest of each. */
static const char *const schemes[] = {
    "ggml.q4_k",
    "ggml.q8_0",
    "bits=4,block=256,search=8,scale=(bits=8,block=256),zero=bias(bits=8,block=256)",
    "element=table,bits=8,block=256,search=4,pack_axis=flat",
    "element=table,bits=8,block=map,zero=bias,scale=f64",
    "bits=16,block=1,scale=f64,zero=int(i64),axis=0",
    "element=apot(12:2),signed=false",
    ("bits=8,block=2,scale=f64,zero=float,recipe=(a = total(x) + total(x * x) + total(abs(x)); "
     "scale = a + max - min + amax; zero = a - ext; q = x / scale + a * zero + (a + 1) * x + "
     "(a + 2) * x * x; dmin = g; dmax = g * x)"),
    "ggml.iq1_s,block=64,store=u8",
};

static qloom_scheme scheme;
static qloom_kernel kernel;
static qloom_call call;
static qloom_status status;

static void parse(void *text) {
    status = qloom_scheme_parse(&scheme, text, &error);
}

static char scratch[1 << 22];

/* It takes its own stack instead, if that will do. */
static void run(void *unused) {
    (void)unused;
    call.scratch = scratch;
    call.scratch_size = sizeof scratch;
    status = qloom_run(&kernel, &call, NULL, &error);
}

static void run_in_ranges(void *unused) {
    qloom_plan plan = {.size = sizeof plan};
    qloom_call own = call;
    (void)unused;
    own.scratch = scratch;
    own.scratch_size = sizeof scratch;
    status = qloom_get_plan(&kernel, &own, &plan, &error);
    for (size_t pass = 0; !status && pass < plan.passes; pass++)
        status = qloom_run_range(&kernel, &own, pass, 0, plan.granules[pass], &error);
}

static void test_itself(void *unused) {
    (void)unused;
    status = qloom_self_test(&kernel, &error);
}

static void describe_and_look_up(void *unused) {
    static char text[QLOOM_MAX_SCHEME_TEXT];
    static float levels[1 << 16];
    (void)unused;
    qloom_scheme_text(&scheme, text, sizeof text);
    qloom_scheme_levels(&scheme, levels, COUNT(levels));
    status = qloom_lookup(&kernel, &scheme, QLOOM_QUANTIZE, QLOOM_F32, NULL, &error);
}

static void expect_small(const char *step, const char *text, void (*function)(void *)) {
    char what[512];
    (void)snprintf(what, sizeof what, "%s: %.400s", step, text);
    ql_expect_small_stack(what, function, (void *)text);
    ck_assert_msg(status == QLOOM_OK, "%s: %s", what, error.message);
}

static void compile_schemes(void) {
    ql_test_compile(schemes, COUNT(schemes), 1 << QLOOM_F32);
}

static qloom_call call_on_about(int64_t rows, int64_t cols) {
    const ql_format *format = &ql_scheme_of(&scheme)->format;
    return call_on(&scheme, rows, format->whole_blocks ? ql_round_up(cols, format->block) : cols);
}

static void give_all(void) {
    static const double one = 1;
    for (int f = QLOOM_SCALE; f <= QLOOM_ZERO_SCALE; f++) {
        const bool is_range = f == QLOOM_MIN || f == QLOOM_MAX;
        if (is_range || (call.field[f] && f != QLOOM_GROUP_INDEX && f != QLOOM_TABLE))
            call.given[f] = (qloom_given){&one, QLOOM_F64, 1};
    }
}

START_TEST(every_operation) {
    const int engine = _i / COUNT(schemes);
    const char *text = schemes[_i % COUNT(schemes)];
    ql_test_parse(&scheme, text);
    for (qloom_op op = 0; qloom_op_name(op); op++) {
        if (!ql_is_tensor_op(op)) continue;
        kernel = ql_test_kernel(engine, &scheme, op, QLOOM_F32);
        memset(&buffers, 0, sizeof buffers);
        /* The interpreter's stack does not depend on the shape. */
        call = engine == 0 ? call_on_about(1, 8) : call_on_about(2, 65535);
        expect_small(qloom_op_name(op), text, run_in_ranges);
        if (ql_op_calibrates(op)) give_all();
        expect_small(qloom_op_name(op), text, run_in_ranges);
        call = call_on_about(engine == 0 ? 1 : 101, engine == 0 ? 8 : 301);
        expect_small(qloom_op_name(op), text, run);
        if (op == QLOOM_QUANTIZE) expect_small("self-test", text, test_itself);
    }
}
END_TEST

static void parse_and_interpret(const char *text) {
    expect_small("parse", text, parse);
    expect_small("lookup", text, describe_and_look_up);
    kernel = ql_test_kernel(0, &scheme, QLOOM_FAKE_QUANT, QLOOM_F32);
    call = call_on(&scheme, 32, 256);
    call.shape.extent[0] = 1;
    expect_small("interpret", text, run);
}

START_TEST(every_preset) {
    for (size_t i = 0; qloom_preset_name(i); i++) parse_and_interpret(qloom_preset_name(i));
    for (int i = 0; i < COUNT(schemes); i++) parse_and_interpret(schemes[i]);
}
END_TEST

/* y = OPENING OPENING ... INSIDE CLOSING CLOSING ... */
static const struct {
    const char *keys, *opening, *inside, *closing;
    int times;
} deep[] = {
    {"", "(", "x", ")", 62},
    {"", "sqrt(", "x", ")", 62},
    {"", "min(1<2||1<2&&1<2+1*", "x", "?1:x,x)", 30},
    {"", "", "x", "+x", 460},
    {"ggml.q4_k,", "sqrt(", "x+q", ")", 2},
};

START_TEST(the_deepest_formulas) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    char *end = stpcpy(stpcpy(text, deep[_i].keys), "recipe=(y=");
    for (int i = 0; i < deep[_i].times; i++) end = stpcpy(end, deep[_i].opening);
    end = stpcpy(end, deep[_i].inside);
    for (int i = 0; i < deep[_i].times; i++) end = stpcpy(end, deep[_i].closing);
    stpcpy(end, ")");
    parse_and_interpret(text);

    *strchr(text, 'x') = '$';
    ql_expect_small_stack("a mistake deep within", parse, text);
    ck_assert_int_eq(status, QLOOM_BAD_SCHEME);
}
END_TEST

START_TEST(a_formula_too_deep_for_the_default_recipe_under_it) {
    char text[] =
        "ggml.q4_k,recipe=(y=((((((((((((((((((((((((((((((q)))))))))))))))))))))))))))))))";
    ql_expect_small_stack(text, parse, text);
}
END_TEST

static void observe(void *unused) {
    static float state[8];
    const qloom_observer observer = {.size = sizeof observer, .blocks = 1, .state = state};
    (void)unused;
    status = qloom_observe(&observer, &kernel, &call, NULL, &error);
}

START_TEST(observing) {
    ql_test_parse(&scheme, "observer.range");
    kernel = ql_test_kernel(_i, &scheme, QLOOM_CALIBRATE, QLOOM_F32);
    call = call_on(&scheme, 200, 301);
    expect_small("observe", "observer.range", observe);
}
END_TEST

static void take_too_much(void *unused) {
    volatile char memory[QL_STACK_LIMIT];
    (void)unused;
    for (size_t i = 0; i < sizeof memory; i++) memory[i] = 0;
}

START_TEST(the_measure_sees_a_large_frame) {
    ck_assert_uint_gt(ql_stack_used(take_too_much, NULL), QL_STACK_LIMIT);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("stack");
    TCase *tests = ql_test_case(suite, "kernels");
    tcase_add_unchecked_fixture(tests, compile_schemes, NULL);
    tcase_add_loop_test(tests, every_operation, 0, ql_engine_count() * COUNT(schemes));
    tcase_add_loop_test(tests, observing, 0, ql_engine_count());
    tests = ql_test_case(suite, "schemes");
    tcase_add_test(tests, every_preset);
    tcase_add_loop_test(tests, the_deepest_formulas, 0, COUNT(deep));
    tcase_add_test(tests, a_formula_too_deep_for_the_default_recipe_under_it);
    tcase_add_test(tests, the_measure_sees_a_large_frame);
    return suite;
}
