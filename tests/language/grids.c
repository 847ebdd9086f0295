/* Codebooks of vectors: their text, answers worked out by hand, and a search against brute force.
 * tests/oracle holds the presets to ggml. */
#include <math.h>

#include "language.h"
#include "measure/check/random.h"

enum { VECTOR = 8, MOST_ELEMENTS = 256 };

static qloom_status run(const char *text, qloom_op op, int count, qloom_call call) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = "interpreter"};
    qloom_kernel kernel;
    call.size = sizeof call;
    call.shape = (qloom_shape){1, {count}};
    SUCCEEDS(qloom_lookup(&kernel, scheme_of(text), op, QLOOM_F32, &options, &error));
    return qloom_run(&kernel, &call, NULL, &error);
}

/* ---- Text ---- */

static const example canonical[] = {
    {"block=8, element=Grid( IQ2_XS, signs = each )",
     "element=grid(iq2_xs),block=8,store=(bytes=3;entries=9@0;signs=8@1.1)"},
    {"element=grid(iq3_s,signs=even),block=16,store=block",
     "element=grid(iq3_s,signs=even),block=16,store=(bytes=7;entries=9@0(4:9);signs=7@4.4(2:7))"},
    {"element=grid(iq1,shift=.25:16),block=16,scale=(levels=odd,signed=false,bits=3)",
     "element=grid(iq1,shift=0.25:16),block=16,store=(bytes=3;entries=11@0(2:11);signs=1@2.6),"
     "scale=(bits=3,signed=false,levels=odd)"},
};

START_TEST(canonical_text) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    qloom_scheme_text(scheme_of(canonical[_i].given), text, sizeof text);
    ck_assert_str_eq(text, canonical[_i].expected);
}
END_TEST

static const example refusals[] = {
    {"element=grid(iq4),block=32", "the grid is iq1, iq2_xxs,"},
    {"element=grid(),block=32", "the grid is"},
    {"element=grid(iq1,signs=odd),block=32", "after the name comes"},
    {"element=grid(iq1,shift),block=32", "after the name comes"},
    {"element=grid(iq1,shift=0:8),block=32", "above 0"},
    {"element=grid(iq1,shift=1e300:8),block=32", "at most 1"},
    {"element=grid(iq1,shift=0.5:24),block=32", "N is 8, 16, 32 or 64"},
    {"element=grid(iq1,shift=0.5:8,signs=even),block=32", "after the name comes"},
    {"element=grid(iq1)", "needs block=8, 16, 32 or 64"},
    {"element=grid(iq1),block=128", "needs block=8, 16, 32 or 64"},
    {"ggml.iq1_s,block=16", "what shares a shift"},
    {"ggml.iq2_s,axis=0", "the last axis"},
    {"ggml.iq2_s,pack_axis=flat", "the last axis"},
    {"ggml.iq2_s,zero=bias", "zero=none"},
    {"ggml.iq2_s,sum=f16", "sum=none"},
    {"ggml.iq2_s,bits=2", "leave bits out"},
    {"ggml.iq2_s,levels=int8", "others take levels=exact"},
    {"ggml.iq2_s,store=native", "expected u8, block or"},
    {"ggml.iq2_s,element=grid(iq2_xs)", "places 10 bits, but each entry has 9"},
    {"ggml.iq2_s,element=grid(iq2_s,signs=even)", "each run of signs has 7"},
    {"ggml.iq2_s,element=int", "only element=grid(...) has entries"},
    {"ggml.q4_0,element=grid(iq3_s)", "a grid needs bytes=, entries= and signs="},
    {"ggml.iq2_xs,store=(bytes=2;entries=9@0;signs=7@1.1)", "a record holds whole blocks"},
    {"ggml.iq2_xs,store=(bytes=4;entries=9@0(2:16);signs=7@1.1)", "need 2 of these, not 1"},
    {"ggml.iq2_xs,store=(bytes=999;entries=9@0(64:9);signs=7@99(64:7))", "at most 256"},
    {"ggml.iq2_s,recipe=(q = nearest(x, 1))", "use encode("},
    {"ggml.iq2_s,recipe=(scale = level(encode(amax)))", "must depend on x"},
    {"ggml.iq2_s,recipe=(scale = max(level(encode(x))))", "only inside sum()"},
    {"ggml.iq2_s,recipe=(y = level(encode(x)))", "only inside sum()"},
    {"ggml.iq2_s,recipe=(q = level(encode(x)) + x)", "only inside sum()"},
    {"ggml.iq2_s,recipe=(dmin = level(q))", "only inside sum()"},
    {"block=8,scale=(levels=odd)", "signed=false"},
    {"block=8,scale=(bits=4),zero=bias(levels=odd,signed=false)", "only a scale"},
};

START_TEST(refusal) {
    check_refusal(refusals[_i].given, refusals[_i].expected);
}
END_TEST

START_TEST(rows_are_whole_blocks) {
    qloom_sizes sizes = {.size = sizeof sizes};
    const qloom_scheme *scheme = scheme_of("ggml.iq2_xxs");
    REFUSES(qloom_get_sizes(scheme, QLOOM_F32, &(qloom_shape){2, {32, 40}}, 0, &sizes, &error),
            QLOOM_BAD_SHAPE, "40 is not a multiple of 32");
    SUCCEEDS(qloom_get_sizes(scheme, QLOOM_F32, &(qloom_shape){2, {3, 288}}, 0, &sizes, &error));
    ck_assert_uint_eq(sizes.data.bytes, (size_t)3 * 2 * 66);
}
END_TEST

/* ---- Codes ---- */

/* Entry 1 of both grids has the highest digit first, and then the lowest. */
static const struct {
    const char *text;
    uint8_t data[3], codes[VECTOR];
    float values[VECTOR];
} answers[] = {
    {"element=grid(iq2_xxs),block=8", {1, 0x05}, {6, 0, 4}, {-10.75F, 2, -2, 2, 2, 2, 2, 2}},
    {"element=grid(iq2_xxs,signs=even),block=8",
     {1, 0x02},
     {2, 4, 0, 0, 0, 0, 0, 4},
     {10.75F, -2, 2, 2, 2, 2, 2, -2}},
    {"element=grid(iq1,shift=0.5:8),block=8",
     {1, 0x08},
     {6, 4, 4, 4, 4, 4, 4, 4},
     {1, -3, -3, -3, -3, -3, -3, -3}},
};

START_TEST(by_hand) {
    const char *text = answers[_i].text;
    float scale = 2, values[VECTOR];
    uint8_t codes[VECTOR], packed[3] = {0}, quantized[3] = {0};
    SUCCEEDS(run(text, QLOOM_UNPACK, VECTOR, (qloom_call){.in = answers[_i].data, .out = codes}));
    ck_assert_mem_eq(codes, answers[_i].codes, sizeof codes);
    SUCCEEDS(run(text, QLOOM_PACK, VECTOR, (qloom_call){.in = codes, .out = packed}));
    ck_assert_mem_eq(packed, answers[_i].data, sizeof packed);

    qloom_call call = {.in = packed, .out = values, .field[QLOOM_SCALE] = &scale};
    SUCCEEDS(run(text, QLOOM_DEQUANTIZE, VECTOR, call));
    ck_assert_mem_eq(values, answers[_i].values, sizeof values);
    call =
        (qloom_call){.in = values, .out = quantized, .given[QLOOM_SCALE] = {&scale, QLOOM_F32, 1}};
    SUCCEEDS(run(text, QLOOM_QUANTIZE, VECTOR, call));
    ck_assert_mem_eq(quantized, answers[_i].data, sizeof quantized);
}
END_TEST

static const struct {
    const char *text, *reason;
    uint8_t codes[2 * VECTOR];
} unfit[] = {
    {"element=grid(iq2_xxs),block=8", "index 8 are not on the grid", {[8] = 1}},
    {"element=grid(iq2_s),block=8", "index 0 are not on the grid", {3}},
    {"element=grid(iq3_s,signs=even),block=8", "odd number of signs", {[15] = 8}},
    {"element=grid(iq1,shift=1:16),block=16", "16 codes from index 0 must all have", {4, 4}},
    {"element=grid(iq1),block=8", "is 8, which does not fit", {8}},
};

START_TEST(pack_refuses_what_it_cannot_store) {
    uint8_t data[2 * VECTOR];
    const qloom_call call = {.in = unfit[_i].codes, .out = data};
    REFUSES(run(unfit[_i].text, QLOOM_PACK, 2 * VECTOR, call), QLOOM_BAD_ARGUMENT,
            unfit[_i].reason);
}
END_TEST

START_TEST(odd_scales_are_twice_their_codes_plus_one) {
    const float x[] = {1, 1, 1, 1}, one = 1, levels[] = {-4, 2.1F, 5.9F, 99};
    uint8_t codes[4];
    qloom_call call = {.in = x, .field[QLOOM_SCALE] = codes};
    call.given[QLOOM_SCALE] = (qloom_given){levels, QLOOM_F32, 4};
    call.given[QLOOM_SCALE_SCALE] = (qloom_given){&one, QLOOM_F32, 1};
    SUCCEEDS(run("block=1,scale=(bits=3,signed=false,levels=odd,store=native)", QLOOM_CALIBRATE, 4,
                 call));
    ck_assert_mem_eq(codes, ((uint8_t[]){0, 1, 2, 7}), sizeof codes);
}
END_TEST

/* ---- The search ---- */

static const char *const searched[] = {"element=grid(iq2_xxs),block=8",
                                       "element=grid(iq2_s),block=8", "element=grid(iq3_s),block=8",
                                       "element=grid(iq1,shift=0.125:8),block=8"};

/* The least error of any entry, with the best signs or the better shift. */
static double least_error(const ql_scheme *scheme, const float *x, const float *w) {
    const ql_grid *grid = ql_grid_of(scheme);
    const int digit_bits = scheme->format.bits - 1;
    double least = INFINITY;
    for (int trial = 0; trial < 2 * grid->entry_count; trial++) {
        double sum = 0;
        for (int i = 0; i < grid->length; i++) {
            const int digit = (grid->entries[trial / 2] >> digit_bits * i) % (1 << digit_bits);
            const double moved =
                scheme->shift > 0 ? x[i] + (trial % 2 ? 1.0 : -1.0) * scheme->shift : fabsf(x[i]);
            sum += w[i] * pow(moved - grid->levels[digit], 2);
        }
        least = fmin(least, sum);
    }
    return least;
}

START_TEST(no_entry_is_nearer) {
    float x[MOST_ELEMENTS], y[MOST_ELEMENTS], w[MOST_ELEMENTS];
    const float one = 1;
    const ql_scheme *scheme = parsed(searched[_i]);
    const ql_grid *grid = ql_grid_of(scheme);
    ql_random random = {(uint64_t)_i};
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        x[i] = (float)(2 * ql_random_unit(&random) - 1) * grid->levels[grid->level_count - 1];
        w[i] = (float)exp(4 * ql_random_unit(&random));
    }
    qloom_call call = {.in = x, .out = y, .field[QLOOM_IMPORTANCE] = w};
    call.given[QLOOM_SCALE] = (qloom_given){&one, QLOOM_F32, 1};
    SUCCEEDS(run(searched[_i], QLOOM_FAKE_QUANT, MOST_ELEMENTS, call));
    scheme = parsed(searched[_i]);
    for (int first = 0; first < MOST_ELEMENTS; first += grid->length) {
        double sum = 0;
        for (int i = first; i < first + grid->length; i++) sum += w[i] * pow(x[i] - y[i], 2);
        const double least = least_error(scheme, x + first, w + first);
        ck_assert_double_eq_tol(sum, least, least / 100); /* errors are compared as integers */
    }
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("grids");
    TCase *tests = ql_test_case(suite, "text");
    tcase_add_loop_test(tests, canonical_text, 0, COUNT(canonical));
    tcase_add_loop_test(tests, refusal, 0, COUNT(refusals));
    tcase_add_test(tests, rows_are_whole_blocks);

    tests = ql_test_case(suite, "codes");
    tcase_add_loop_test(tests, by_hand, 0, COUNT(answers));
    tcase_add_loop_test(tests, pack_refuses_what_it_cannot_store, 0, COUNT(unfit));
    tcase_add_test(tests, odd_scales_are_twice_their_codes_plus_one);
    tcase_add_loop_test(tests, no_entry_is_nearer, 0, COUNT(searched));
    return suite;
}
