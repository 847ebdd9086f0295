/* The default recipe's promises, for every kind of element, zero and scale, on the interpreter. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "language.h"
#include "scheme/defaults.h"

enum { LENGTH = 8 };

static qloom_status try_to_run(const char *text, qloom_op op, qloom_call call) {
    static const float table[] = {-3, -0.5F, 0, 2};
    const qloom_lookup_options options = {.size = sizeof options, .isa = "interpreter"};
    qloom_kernel kernel;
    call.size = sizeof call;
    call.shape = (qloom_shape){1, {LENGTH}};
    if (parsed(text)->zero == QL_ZERO_NONE) call.field[QLOOM_ZERO] = NULL;
    if (parsed(text)->format.table_size > 0) call.field[QLOOM_TABLE] = (void *)table;
    SUCCEEDS(qloom_lookup(&kernel, scheme_of(text), op, QLOOM_F32, &options, &error));
    return qloom_run(&kernel, &call, NULL, &error);
}

static void run(const char *text, qloom_op op, qloom_call call) {
    SUCCEEDS(try_to_run(text, op, call));
}

static const char *const kinds[] = {"bits=8",
                                    "bits=2,range=full",
                                    "bits=4,signed=false",
                                    "bits=16",
                                    "bits=1",
                                    "bits=1,zero=int",
                                    "bits=4,zero=int",
                                    "bits=16,signed=false,zero=int(i32)",
                                    "element=e4m3",
                                    "element=e5m2",
                                    "element=e2m1",
                                    "element=nf4",
                                    "element=table,bits=2",
                                    "element=apot(4:2)",
                                    "bits=4,zero=float",
                                    "bits=16,signed=false,zero=float",
                                    "bits=4,signed=false,zero=bias",
                                    "bits=8,zero=bias",
                                    "element=nf4,zero=bias",
                                    "element=table,bits=2,zero=bias"};

static const float hard_blocks[][LENGTH] = {
    {0},
    {FLT_MAX, -FLT_MAX, 1},
    {FLT_MAX, FLT_MAX, FLT_MAX, FLT_MAX, FLT_MAX, FLT_MAX, FLT_MAX, 3e38F},
    {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX, -3e38F},
    {65504, -65504},
    {65504, 65504, 65504, 65504, 65504, 65504, 65504, 60000},
    {1e-38F, -1e-38F, 1e-45F},
    {NAN, INFINITY, -INFINITY, 1},
    {NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN},
};

/* Derives the parameters from one block, then decodes the lowest and highest codes with them. */
static void check_extremes(const char *text, const float *block, float limit) {
    static const float extremes[LENGTH] = {-INFINITY, INFINITY};
    uint64_t scale = 0, zero = 0;
    uint8_t data[2 * LENGTH];
    float decoded[LENGTH];
    char unscaled[128];
    const qloom_call calibration = {.in = block, .field = {&scale, &zero}};
    run(text, QLOOM_CALIBRATE, calibration);

    uint64_t unused[2];
    (void)snprintf(unscaled, sizeof unscaled, "%s,recipe=(scale = 1; q = x * f32(n))", text);
    run(unscaled, QLOOM_QUANTIZE,
        (qloom_call){.in = extremes, .out = data, .field = {unused, unused + 1}});
    run(text, QLOOM_DEQUANTIZE, (qloom_call){.in = data, .out = decoded, .field = {&scale, &zero}});
    ck_assert_msg(fabsf(decoded[0]) <= limit && fabsf(decoded[1]) <= limit,
                  "%s on [%g, %g, ...] decodes to %g and %g", text, block[0], block[1], decoded[0],
                  decoded[1]);
}

START_TEST(every_code_decodes_finite) {
    static const char *const scales[] = {"f32", "f16", "bf16", "f64", "e4m3", "e8m0"};
    static const float limits[] = {FLT_MAX, 65519.996F, 0x1.FEFFFEp127F};
    const bool shares_type = strstr(kinds[_i], "float") || strstr(kinds[_i], "bias");
    for (int scale = 0; scale < COUNT(scales) - 2 * shares_type; scale++) {
        for (int input = QLOOM_F32; input <= QLOOM_BF16; input++) {
            char text[96];
            (void)snprintf(text, sizeof text, "%s,scale=%s,input=%s", kinds[_i], scales[scale],
                           qloom_type_name((qloom_type)input));
            for (int i = 0; i < COUNT(hard_blocks); i++)
                check_extremes(text, hard_blocks[i], limits[input]);
        }
    }
}
END_TEST

START_TEST(zeros_stay_zeros_and_can_learn) {
    const float zeros[LENGTH] = {0, -0.0F}, gradient[LENGTH] = {1, 2, 3, 4, 5, 6, 7, 8};
    float out[LENGTH];
    run(kinds[_i], QLOOM_FAKE_QUANT, (qloom_call){.in = zeros, .out = out});
    for (int i = 0; i < LENGTH; i++) ck_assert_float_eq(out[i], 0);
    run(kinds[_i], QLOOM_FAKE_QUANT_GRAD, (qloom_call){.in = zeros, .grad = gradient, .out = out});
    ck_assert_mem_eq(out, gradient, sizeof out);
}
END_TEST

static const struct {
    const char *text;
    float in[LENGTH], out[LENGTH];
} answers[] = {
    {"bits=4", {7, 0.5F, 1.5F, -2.5F, NAN, INFINITY, -INFINITY}, {7, 0, 2, -2, 0, 7, -7}},
    {"bits=4,signed=false", {7, 0.5F, 1.5F, -2.5F, NAN, -INFINITY}, {7, 0, 2, -2, 0, -8}},
    {"bits=4,zero=int", {-1, 14, 0.5F, 1.5F, 2.5F, NAN, INFINITY}, {-1, 14, 0, 2, 2, 0, 14}},
    {"bits=2,zero=int", {6, 3, 3, 3, 3, 3, 3, 5}, {6, 4, 4, 4, 4, 4, 4, 4}},
    {"bits=2,signed=false,zero=float",
     {-0.25F, 2.75F, 0.4F},
     {-0.25F, 2.75F, 0.75F, -0.25F, -0.25F, -0.25F, -0.25F, -0.25F}},
    {"bits=2,zero=bias",
     {10, 16, 12.5F, 13.5F, 10, 10, 10, INFINITY},
     {10, 16, 12, 14, 10, 10, 10, 16}},
    {"bits=2,zero=bias", {5, 5, 5, 5, 5, 5, 5, 5}, {5, 5, 5, 5, 5, 5, 5, 5}},
    {"bits=1", {1, -2, 3, -6, 0, -0.0F, NAN, -INFINITY}, {2, -2, 2, -2, 2, 2, 2, -2}},
    {"bits=4,scale=f16", {0x1p-24F, 0x2p-24F}, {0x1p-24F, 0x2p-24F}},
    {"bits=4,scale=f16", {0xAp-24F, 0x4p-24F}, {0xAp-24F, 0x4p-24F}},
    {"bits=4,scale=e8m0", {7.5F, 3}, {8, 4}},
    {"element=e2m1", {12, 5, -7, 0.5F, INFINITY}, {12, 4, -8, 0, 12}},
    {"element=table(-4:0:1:2)", {4, -4, 1.1F, -INFINITY, NAN}, {4, -8, 2, -8, 0}},
    {"element=apot(4:2),signed=false", {48, 5, 13, -1, 34.6F}, {48, 4, 12, 0, 36}},
};

START_TEST(known_answer) {
    float out[LENGTH];
    uint64_t data[2], scale = 0, zero = 0;
    qloom_call call = {.in = answers[_i].in, .out = data, .field = {&scale, &zero}};
    run(answers[_i].text, QLOOM_QUANTIZE, call);
    call.in = data;
    call.out = out;
    run(answers[_i].text, QLOOM_DEQUANTIZE, call);
    for (int i = 0; i < LENGTH; i++) ck_assert_float_eq(out[i], answers[_i].out[i]);
}
END_TEST

/* Keras and PyTorch saturate an infinity, as Paddle does under a given range. Only PyTorch's APoT
 * also loses NaN. */
static bool saturates(const char *text) {
    static const char *const prefixes[] = {"keras.fake_quant", "keras.e", "torch.per_channel",
                                           "torch.apot", "paddle."};
    for (int i = 0; i < COUNT(prefixes); i++)
        if (strncmp(text, prefixes[i], strlen(prefixes[i])) == 0) return true;
    return false;
}

START_TEST(fake_quant_keeps_what_is_not_finite) {
    const float x[LENGTH] = {NAN, INFINITY, -INFINITY, 1}, one = 1;
    const char *name = _i < COUNT(kinds) ? kinds[_i] : qloom_preset_name(_i - COUNT(kinds));
    char text[128];
    if (parsed(name)->grid)
        (void)snprintf(text, sizeof text, "%s,%s,block=8,store=u8", name,
                       parsed(name)->shift > 0 ? "element=grid(iq1,shift=0.125:8)" : "");
    else
        (void)snprintf(text, sizeof text, "%s,axis=0,pack_axis=0,min_rank=0,tail=short%s", name,
                       strstr(name, "fp8.block") ? ",block=8" : "");
    for (int is_given = 0; is_given <= ql_has_scale(parsed(text)); is_given++) {
        float y[LENGTH];
        qloom_call call = {.in = x, .out = y};
        if (is_given) call.given[QLOOM_SCALE] = (qloom_given){&one, QLOOM_F32, 1};
        run(text, QLOOM_FAKE_QUANT, call);
        ck_assert_msg(isnan(y[0]) || strcmp(name, "torch.apot") == 0, "%s turns NaN into %g", name,
                      y[0]);
        ck_assert_msg(saturates(name) || (y[1] == x[1] && y[2] == x[2]),
                      "%s turns infinities into %g and %g", name, y[1], y[2]);
    }
}
END_TEST

static const example mismatches[] = {
    {"decode=(level / scale)", "not the inverse"},
    {"bits=2,decode=(level * scale * 2)", "not the inverse"},
    {"decode=(level * scale * 1.25)", "not the inverse"},
    {"decode=(level * scale + 100)", "not the inverse"},
    {"decode=(level * scale + 1)", "not the inverse"},
    {"decode=(level * scale * 1.05)", "not the inverse"},
    {"bits=4,decode=((level + 0.5) * scale)", "not the inverse"},
    {"element=nf4,decode=(level * scale - 0.01)", "not the inverse"},
    {"ggml.q8_0,decode=(level * scale + 1)", "not the inverse"},
    {"decode=((level - 1) * scale)", "not the inverse"},
    {"element=nf4,decode=(-level * scale)", "not the inverse"},
    {"element=apot(4:2),decode=(level / scale)", "not the inverse"},
    {"zero=int,decode=((level + zero) * scale)", "not the inverse"},
    {"block=4,scale=(block=2),decode=(level * scale)", "not the inverse"},
    {"ggml.q8_0,decode=(level / scale)", "not the inverse"},
    {"ggml.q8_0,zero=int", "not the inverse"},
    {"keras.abs_max,recipe=()", "not the inverse"},
    {"keras.abs_max,decode=()", "not the inverse"},
    {"paddle.abs_max,bits=4,decode=()", "not the inverse"},
    {"mx.int8,recipe=()", "not the inverse"},
    {"bits=1,decode=(level / scale)", "assign scale"},
    {"recipe=(q = x * scale),decode=(level / scale)", "assign scale"},
    /* These agree. */
    {"decode=(f16(level) * f16(scale))", NULL},
    {"bits=16,zero=bias,decode=(bf16(level * scale) + bias)", NULL},
    {"bits=16,zero=float,scale=f16,decode=(level * scale - zero * scale)", NULL},
    {"element=e5m2,scale=e8m0,decode=(scale * level)", NULL},
    {"element=apot(4:2),decode=(input(level * scale))", NULL},
    {"element=nf4,zero=bias,decode=(f16(level * scale) + bias)", NULL},
    {"block=4,zero=int,scale=(block=2),decode=((level - zero) * scale * scale_scale)", NULL},
    {"block=4,signed=false,scale=(block=2),decode=(level * scale * scale_scale)", NULL},
    {"recipe=(scale = highest / amax; q = x * stored(scale)),decode=(level / scale)", NULL},
    {"recipe=(scale = amax / 128; q = floor(x / scale)),decode=((level + 0.5) * scale)", NULL},
    {"recipe=(scale = 1; q = x)", NULL},
    {"recipe=(q = x * (highest / amax))", NULL},
    {"recipe=(q = clamp(x, 0, 6) / scale)", NULL},
    {"recipe=(q = abs(x) > 0.7 * scale ? copysign(1, x) : 0)", NULL},
};

START_TEST(a_recipe_must_suit_the_decoding) {
    const char *text = mismatches[_i].given, *reason = mismatches[_i].expected;
    const float x[LENGTH] = {0.98F}, scale = 4;
    const uint8_t data[64] = {0};
    float y[LENGTH];
    uint64_t field[3] = {0};
    qloom_call call = {.in = x, .out = y};
    if (!reason) {
        run(text, QLOOM_FAKE_QUANT, call);
        return;
    }
    REFUSES(try_to_run(text, QLOOM_FAKE_QUANT, call), QLOOM_BAD_SCHEME, reason);
    call.given[QLOOM_SCALE] = (qloom_given){&scale, QLOOM_F32, 1};
    ck_assert((try_to_run(text, QLOOM_FAKE_QUANT, call) == QLOOM_OK) == (*reason == 'a'));

    /* What was stored under such a scheme still decodes. */
    call = (qloom_call){.in = data, .out = y, .field = {field, field + 1}};
    if (ql_is_nested(parsed(text), QLOOM_SCALE)) call.field[QLOOM_SCALE_SCALE] = field + 2;
    run(text, QLOOM_DEQUANTIZE, call);
}
END_TEST

typedef struct names {
    int count;
    ql_span name[128];
} names;

static void add_new_name(void *context, const char *statement) {
    names *seen = context;
    ql_span text = ql_span_of(statement);
    const ql_span name = ql_take_word(&text);
    for (int i = 0; i < seen->count; i++)
        ck_assert_msg(!ql_same(seen->name[i], name), "'%s' defines a name again", statement);
    seen->name[seen->count++] = name;
}

START_TEST(each_name_is_defined_once) {
    static const char *const parameters[] = {
        "scale=f16",
        "scale=f64",
        "scale=(bits=6,scale=f16)",
        "scale=(element=e4m3)",
        "scale=e8m0,zero=none",
        "scale=(bits=6),zero=bias(element=e4m3)",
        "scale=(bits=6),zero=bias(bits=6,signed=false,scale=f16)"};
    for (int i = 0; i < 2 * COUNT(parameters); i++) {
        char text[160];
        const int trials = i % 2 && !strstr(kinds[_i], "16") ? 3 : 0;
        (void)snprintf(text, sizeof text, "%s,%s,block=8,search=%d", kinds[_i], parameters[i / 2],
                       trials);
        names seen = {0};
        ql_visit_defaults(parsed(text), &parsed(text)->format, add_new_name, &seen);
        ck_assert_int_gt(seen.count, 0);
    }
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("default_recipe");
    TCase *promises = ql_test_case(suite, "promises");
    tcase_add_loop_test(promises, every_code_decodes_finite, 0, COUNT(kinds));
    tcase_add_loop_test(promises, zeros_stay_zeros_and_can_learn, 0, COUNT(kinds));
    tcase_add_loop_test(promises, known_answer, 0, COUNT(answers));
    tcase_add_loop_test(promises, each_name_is_defined_once, 0, COUNT(kinds));
    tcase_add_loop_test(promises, a_recipe_must_suit_the_decoding, 0, COUNT(mismatches));
    int presets = 0;
    while (qloom_preset_name((size_t)presets)) presets++;
    tcase_add_loop_test(promises, fake_quant_keeps_what_is_not_finite, 0, COUNT(kinds) + presets);
    return suite;
}
