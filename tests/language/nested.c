/* Nested scales, sums and searches: their text, their arrays, and answers worked out by hand. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "language.h"

enum { MOST_ELEMENTS = 4096 };

/* Runs a call on one row, on the interpreter. */
static void run(const char *text, qloom_op op, int count, qloom_call call) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = "interpreter"};
    qloom_kernel kernel;
    call.size = sizeof call;
    call.shape = (qloom_shape){1, {count}};
    SUCCEEDS(qloom_lookup(&kernel, scheme_of(text), op, QLOOM_F32, &options, &error));
    SUCCEEDS(qloom_run(&kernel, &call, NULL, &error));
}

/* ---- Text ---- */

static const example canonical[] = {
    {"block=16, scale=(scale=f16, block=8, signed=false, bits=6)",
     "bits=8,block=16,scale=(bits=6,signed=false,block=8,scale=f16)"},
    {"block=16,scale=(element=e4m3,block=tensor,scale=f32)",
     "bits=8,block=16,scale=(element=e4m3)"},
    {"block=4,zero=bias(bits=3,store=native),scale=(signed=false,offset=128)",
     "bits=8,block=4,scale=(bits=8,signed=false,offset=128),zero=bias(bits=3,store=native)"},
    {"search=5,sum=f16,block=32", "bits=8,block=32,sum=f16,search=5"},
    {"search=5,sum=f16,block=32,search=0,sum=none", "bits=8,block=32"},
};

START_TEST(canonical_text) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    qloom_scheme_text(scheme_of(canonical[_i].given), text, sizeof text);
    ck_assert_str_eq(text, canonical[_i].expected);
}
END_TEST

static const example refusals[] = {
    {"block=8,scale=(bits=9)", "from 2 to 8"},
    {"block=8,scale=(bits=6,zero=int)", "its keys are element, block and scale"},
    {"block=8,scale=(element=e4m3,bits=8)", "its keys are"},
    {"block=8,scale=(bits=6,scale=(bits=6))", "expected f32, f16 or bf16"},
    {"block=8,scale=(block=257)", "from 2 to 256"},
    {"block=8,pack_axis=0,scale=(block=2)", "pack_axis equal to axis"},
    {"block=8,zero=bias(block=2)", "a nested scale with the same block"},
    {"block=8,scale=(block=4),zero=bias(block=2)", "a nested scale with the same block"},
    {"block=1,scale=(block=2),store=(bytes=2;codes=8@0;scale=8@1)", "do not line up"},
    {"block=1,scale=(bits=8),store=(bytes=5;codes=8@0;scale_scale=32@1)", "cannot be inline"},
    {"block=1,store=(bytes=5;codes=8@0;scale_scale=32@1)", "only a nested scale"},
    {"bits=4,store=(bytes=6;codes=4@0(8:4);code_sums=16@4)", "sums need bits=8"},
    {"block=8,recipe=(scale_scale = 1)", "that comes with scale=(...)"},
    {"block=8,recipe=(scale = shared(amax))", "shared() needs a nested scale"},
    {"block=8,scale=(block=2),recipe=(scale_scale = amax)", "take it from shared(...)"},
    {"block=8,scale=(block=2),recipe=(scale_scale = shared(x))", "a value of each block"},
    {"block=8,decode=(level * scale_scale)", "not known here"},
    {"block=token,search=4", "needs block=N"},
    {"bits=12,block=32,search=4", "at most 8 bits"},
    {"block=257,recipe=(scale = sum(x))", "N at most 256"},
    {"block=8,recipe=(scale = trial(3))", "choose with best(error, value)"},
    {"block=8,recipe=(scale = max(x * trial(3)))", "choose with best(error, value)"},
    {"block=8,recipe=(scale = best(trial(2), trial(3)))", "depends on several"},
    {"block=8,recipe=(scale = best(x * trial(2), 1))", "put sum() around the error"},
    {"block=8,recipe=(scale = best(trial(amax), 1))", "a constant whole number"},
    {"block=8,recipe=(q = x * w)", "only inside sum()"},
    {"block=8,recipe=(scale = sum(amax))", "depends on x or w"},
};

START_TEST(refusal) {
    check_refusal(refusals[_i].given, refusals[_i].expected);
}
END_TEST

/* ---- Nested scales and sums ---- */

START_TEST(outer_scales_have_grids_of_their_own) {
    qloom_sizes sizes = {.size = sizeof sizes};
    SUCCEEDS(qloom_get_sizes(scheme_of("block=4,axis=0,scale=(bits=6,block=3,scale=f16)"),
                             QLOOM_F32, &(qloom_shape){2, {26, 5}}, 0, &sizes, &error));
    ck_assert_uint_eq(sizes.field[QLOOM_SCALE].bytes, 28);       /* 7 lines of 5 x 6 bits */
    ck_assert_uint_eq(sizes.field[QLOOM_SCALE_SCALE].bytes, 30); /* 3 x 5 halves */
    SUCCEEDS(qloom_get_sizes(scheme_of("nvfp4"), QLOOM_F32, &(qloom_shape){2, {26, 50}}, 0, &sizes,
                             &error));
    ck_assert_uint_eq(sizes.field[QLOOM_SCALE_SCALE].bytes, 4);
}
END_TEST

/* The blocks need scales of 6, 2 and 1.5; the last is a group by itself. */
START_TEST(a_group_spends_its_top_level_on_its_largest_block) {
    const float x[] = {42, -6, 14, 4, -10.5F, 3};
    uint8_t data[3], scales[3];
    float outer[2];
    run("bits=4,block=2,scale=(bits=2,signed=false,block=2,store=native)", QLOOM_QUANTIZE, 6,
        (qloom_call){
            .in = x, .out = data, .field = {[QLOOM_SCALE] = scales, [QLOOM_SCALE_SCALE] = outer}});
    ck_assert_mem_eq(outer, ((float[]){2, 0.5F}), sizeof outer);
    ck_assert_mem_eq(scales, ((uint8_t[]){3, 1, 3}), sizeof scales);
    ck_assert_mem_eq(data, ((uint8_t[]){0xF7, 0x27, 0x29}), sizeof data);
}
END_TEST

START_TEST(records_keep_their_sums) {
    const float x[] = {127, 1, 2, 3, -10, -20, -30, -40};
    uint8_t data[20];
    run("block=8,sum=f32,store=(bytes=20;codes=8@0(8:8);scale=32@8;sum=32@12;code_sums=16@16(2:16)"
        ")",
        QLOOM_QUANTIZE, 8, (qloom_call){.in = x, .out = data});
    ck_assert_mem_eq(data + 8, ((float[]){1, 33}), 8);
    ck_assert_mem_eq(data + 16, ((int16_t[]){133, -100}), 4);
}
END_TEST

/* ---- Searches ---- */

static const struct {
    const char *formula;
    float expected;
} searches[] = {
    {"sum(x)", 3},
    {"sum(x == 1 ? 0x1p24 : 1)", 0x1p24F}, /* in order, so each 1 is lost */
    {"sum(x == 0 ? 1 : 0)", 1},            /* the padding */
    {"sum(w)", 7},
    {"best(abs(sum(w * x) - trial(9)), trial(9))", 7},
    {"best(floor(abs(trial(9) - 4) / 2), trial(9))", 3}, /* the first of equals */
    {"best(trial(3) == 2 ? 1 : nan, trial(3))", 2},
    {"best(abs(trial(4) - best(-trial(4), trial(4)) + 1), trial(4))", 2},
    {"max(-1, best(trial(2) + inf, 5))", -1},
};

START_TEST(search_by_hand) {
    const float x[] = {1, 4, -2}, importance[] = {1, 3, 3};
    float scale = 0;
    char text[128];
    (void)snprintf(text, sizeof text, "block=4,recipe=(scale = %s + 0 * sum(w))",
                   searches[_i].formula);
    run(text, QLOOM_CALIBRATE, 3,
        (qloom_call){.in = x, .field = {&scale, [QLOOM_IMPORTANCE] = (void *)importance}});
    ck_assert_float_eq(scale, searches[_i].expected);
}
END_TEST

static const char *const searched[] = {
    "bits=2",
    "bits=4,signed=false",
    "bits=8,scale=bf16",
    "bits=4,scale=e4m3",
    "bits=3,zero=int,scale=e8m0",
    "bits=4,zero=int",
    "bits=1,zero=int",
    "bits=3,zero=float,scale=f64",
    "bits=4,zero=bias,scale=f16",
    "element=e2m1,scale=e8m0",
    "element=e2m1,scale=(element=e4m3)",
    "element=nf4",
    "element=nf4,zero=bias",
    "element=apot(4:2)",
    "bits=3,range=full,scale=(bits=4,block=4)",
    "bits=4,zero=bias,scale=(bits=6,block=4,scale=f16)",
    "bits=4,scale=(bits=6,block=4),zero=bias(bits=6,block=4)",
    "bits=4,signed=false,scale=(element=e4m3),zero=bias(element=e4m3)",
    "bits=2,signed=false,scale=(bits=4,block=8),zero=bias(bits=4,signed=false,block=8)",
};

static const float *bell_shaped(void) {
    static float x[MOST_ELEMENTS];
    uint32_t state = 1;
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        x[i] = -2;
        for (int term = 0; term < 4; term++)
            x[i] += (float)((state = state * 1664525U + 1013904223U) >> 8) * 0x1p-24F;
    }
    return x;
}

static double error_of(const char *kind, int trials, const float *given, const float *weights) {
    static float y[MOST_ELEMENTS];
    const float *x = bell_shaped();
    char text[128];
    (void)snprintf(text, sizeof text, "%s,block=16,search=%d", kind, trials);
    run(text, QLOOM_FAKE_QUANT, MOST_ELEMENTS,
        (qloom_call){.in = x, .out = y, .field[QLOOM_IMPORTANCE] = (void *)given});
    double sum = 0;
    for (int i = 0; i < MOST_ELEMENTS; i++)
        sum += (weights ? weights[i] : 1) * pow((double)y[i] - x[i], 2);
    return sum;
}

START_TEST(a_search_lowers_the_error) {
    ck_assert_double_lt(error_of(searched[_i], 8, NULL, NULL),
                        error_of(searched[_i], 0, NULL, NULL));
}
END_TEST

START_TEST(importance_lowers_the_weighted_error) {
    static float weights[MOST_ELEMENTS];
    for (int i = 0; i < MOST_ELEMENTS; i++) weights[i] = i % 7 == 0 ? 100 : 1;
    const char *kind = _i < COUNT(searched) ? searched[_i] : "bits=1";
    ck_assert_double_lt(error_of(kind, 8, weights, weights), error_of(kind, 8, NULL, weights));
}
END_TEST

/* How far the decoded weights fall short of the weights, along them. */
static double shrinkage_of(const char *text) {
    static float y[MOST_ELEMENTS];
    const float *x = bell_shaped();
    run(text, QLOOM_FAKE_QUANT, MOST_ELEMENTS, (qloom_call){.in = x, .out = y});
    double along = 0, square = 0;
    for (int i = 0; i < MOST_ELEMENTS; i++) along += x[i] * y[i], square += x[i] * x[i];
    return fabs(1 - along / square);
}

START_TEST(an_unbiased_fit_shrinks_less) {
    ck_assert_double_lt(shrinkage_of("bits=3,block=16,search=8,search_fit=unbiased"),
                        shrinkage_of("bits=3,block=16,search=8") / 2);
    qloom_scheme scheme;
    ck_assert(qloom_scheme_parse(&scheme, "block=16,search_fit=unbiased", NULL) ==
              QLOOM_BAD_SCHEME);
    ck_assert(qloom_scheme_parse(&scheme, "ggml.q4_k,search_fit=unbiased", NULL) ==
              QLOOM_BAD_SCHEME);
}
END_TEST

START_TEST(hard_blocks_stay_finite) {
    static const float blocks[][4] = {{0},
                                      {FLT_MAX, -FLT_MAX, 1},
                                      {FLT_MAX, FLT_MAX, FLT_MAX, 3e38F},
                                      {-FLT_MAX, -FLT_MAX, -FLT_MAX, -3e38F},
                                      {-FLT_MAX, 1e38F, -1e38F, -3e38F},
                                      {1e-38F, -1e-38F, 1e-45F},
                                      {INFINITY, -INFINITY, 1}};
    for (int i = 0; i < 2 * COUNT(blocks); i++) {
        char text[128];
        float y[4];
        (void)snprintf(text, sizeof text, "%s,block=4,search=%d", searched[_i], i % 2 * 5);
        run(text, QLOOM_FAKE_QUANT, 4, (qloom_call){.in = blocks[i / 2], .out = y});
        for (int j = 0; j < 4; j++)
            ck_assert_msg(i < 2 ? y[j] == 0 : !isfinite(y[j]) == !isfinite(blocks[i / 2][j]),
                          "%s: block %d gives %g", text, i / 2, y[j]);
    }
}
END_TEST

START_TEST(bad_parameters_are_refused) {
    float x[4] = {0}, y[4];
    qloom_call call = {.size = sizeof call, .shape = {1, {4}}, .in = x, .out = y};
    call.field[QLOOM_IMPORTANCE] = (float[]){1, -1, 1, 1};
    qloom_kernel kernel = kernel_of("block=2,search=3", QLOOM_FAKE_QUANT);
    REFUSES(qloom_run(&kernel, &call, NULL, &error), QLOOM_BAD_ARGUMENT, "importance[1] is -1");
    kernel = kernel_of("block=1,scale=(block=2),sum=f16", QLOOM_FAKE_QUANT);
    REFUSES(qloom_run(&kernel, &call, NULL, &error), QLOOM_BAD_ARGUMENT, "no use for");
    call.field[QLOOM_IMPORTANCE] = NULL;
    call.given[QLOOM_SUM] = (qloom_given){x, QLOOM_F32, 4};
    REFUSES(qloom_run(&kernel, &call, NULL, &error), QLOOM_BAD_ARGUMENT, "cannot be given");
    call.given[QLOOM_SCALE_SCALE] = call.given[QLOOM_SUM];
    REFUSES(qloom_run(&kernel, &call, NULL, &error), QLOOM_BAD_ARGUMENT, "each of the 2 groups");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("nested");
    TCase *tests = ql_test_case(suite, "text");
    tcase_add_loop_test(tests, canonical_text, 0, COUNT(canonical));
    tcase_add_loop_test(tests, refusal, 0, COUNT(refusals));

    tests = ql_test_case(suite, "fields");
    tcase_add_test(tests, outer_scales_have_grids_of_their_own);
    tcase_add_test(tests, a_group_spends_its_top_level_on_its_largest_block);
    tcase_add_test(tests, records_keep_their_sums);
    tcase_add_test(tests, bad_parameters_are_refused);

    tests = ql_test_case(suite, "search");
    tcase_add_loop_test(tests, search_by_hand, 0, COUNT(searches));
    tcase_add_loop_test(tests, a_search_lowers_the_error, 0, COUNT(searched));
    tcase_add_loop_test(tests, importance_lowers_the_weighted_error, 0, COUNT(searched) + 1);
    tcase_add_test(tests, an_unbiased_fit_shrinks_less);
    tcase_add_loop_test(tests, hard_blocks_stay_finite, 0, COUNT(searched));
    return suite;
}
