/* Keys, stores, levels and canonical text. */
#include <math.h>

#include "language.h"

static const example spellings[] = {
    {"bits=8", "bits=8,block=tensor"},
    {"element=int,signed=true,range=narrow,axis=-1,store=u8,scale=f32,zero=none,tail=short",
     "bits=8,block=tensor"},
    {"\xEF\xBB\xBF Block = 32 ,\r\n BITS=4, # a comment, (with brackets\n", "bits=4,block=32"},
    {"\u00A0bits\u2009=\u202F4,\u3000block=32\u200B # \u201Cwhy\u201D \xFF", "bits=4,block=32"},
    {"bits=2,bits=5", "bits=5,block=tensor"},
    {"bits=3,signed=false,block=48,scale=f16,zero=int,store=u32,axis=0",
     "bits=3,signed=false,block=48,axis=0,store=u32,scale=f16,zero=int"},
    {"bits=4,range=-8:7", "bits=4,range=full,block=tensor"},
    {"bits=4,zero=int,range=-7:7", "bits=4,range=narrow,block=tensor,zero=int"},
    {"bits=4,range=-3:5", "bits=4,range=-3:5,block=tensor"},
    {"bits=4,signed=false,offset=8", "bits=4,signed=false,block=tensor"},
    {"bits=4,signed=false,offset=0", "bits=4,signed=false,offset=0,block=tensor"},
    {"bits=1,signed=false", "bits=1,block=tensor"},
    {"bits=1,signed=false,zero=bias", "bits=1,signed=false,block=tensor,zero=bias"},
    {"block=128 X 64", "bits=8,block=128x64"},
    {"block=channel,axis=0,pack_axis=-1", "bits=8,block=channel,axis=0"},
    {"block=channel,axis=0,pack_axis=axis", "bits=8,block=channel,axis=0,pack_axis=0"},
    {"block=token,axis=-2:-1", "bits=8,block=token,axis=-2:-1"},
    {"block=token,axis=1:1", "bits=8,block=token,axis=1,pack_axis=-1"},
    {"block=64,axis=flat,pack_axis=flat", "bits=8,block=64,axis=flat"},
    {"block=map,pack_axis=flat", "bits=8,block=map,pack_axis=flat"},
    {"min_rank=2,empty=refuse,tail=refuse",
     "bits=8,block=tensor,tail=refuse,empty=refuse,min_rank=2"},
    {"input=bf16,zero=int( I64 ),scale=input",
     "bits=8,block=tensor,scale=input,zero=int(i64),input=bf16"},
    {"scale=none,element=BF16", "element=bf16,block=tensor,scale=none"},
    {"element=E2M1,bits=4,scale=e8m0", "element=e2m1,block=tensor,scale=e8m0"},
    {"element=nf4", "element=nf4,block=tensor"},
    {"element=table,bits=3", "element=table,bits=3,block=tensor"},
    {"element=table(-1.50:-0:+.1:0x1p4:1e-7:1e20)",
     "element=table(-1.5:-0:0.1:16:1e-7:1e20),block=tensor"},
    {"element=table(0:1),bits=2", "element=table(0:1),bits=2,block=tensor"},
    {"element=apot(4:2),signed=false", "element=apot(4:2),signed=false,block=tensor"},
    {"bits=4,block=4,store=(scale=32@0; codes=4@4.0(2:8, 1:99, 2:4); unit=u16; bytes=6;)",
     "bits=4,block=4,store=(bytes=6;unit=u16;codes=4@4(4:4);scale=32@0)"},
    {"bits=6,store=(bytes=6;codes=6@0(4:8)|4@4(2:8)+2@0.6(2:8)|4@4.4(2:8)+2@3.6(2:-8))",
     "bits=6,block=tensor,store=(bytes=6;codes=6@0(4:8)|4@4(2:8)+2@0.6(2:8)|4@4.4(2:8)+2@3.6(2:-8)"
     ")"},
    {"recipe=( R = 1.0 / SCALE ;; q = x * r - -0.50; ),decode=()",
     "bits=8,block=tensor,recipe=(r=1/scale;q=x*r--0.5)"},
    {"options=(on=false;eps=0.00001;rule=c|b|a),on=true,eps=-2,rule=B",
     "bits=8,block=tensor,options=(on=true;eps=-2;rule=b|a|c)"},
    {"element=table(-254:0.9:3.2:100),levels=int8", "element=table(-254:0:4:100),block=tensor"},
    {"element=nf4,levels=int8,levels=exact", "element=nf4,block=tensor"},
    {"bits=3,block=10,store=block", "bits=3,block=10,store=(bytes=4;codes=3@0(10:3))"},
    {"element=table(-1:0:1),store=(codes=8@0(5:0);base=3;bytes=1)",
     "element=table(-1:0:1),block=tensor,store=(bytes=1;base=3;codes=8@0(5:0))"},
    {"bits=2,zero=int,zero_order=1:2:3:0,zero_offset=-1",
     "bits=2,block=tensor,zero=int,zero_offset=-1,zero_order=1:2:3:0"},
    {"bits=4,zero=int,zero_order=0:1,zero_offset=0", "bits=4,block=tensor,zero=int"},
    {"bits=4,zero=int,zero_offset=Carry( -1 )",
     "bits=4,block=tensor,zero=int,zero_offset=carry(-1)"},
    {"bits=3,zero=int,zero_offset=carry(-1)", "bits=3,block=tensor,zero=int,zero_offset=-1"},
    {"bits=4,zero=int,zero_offset=carry(0)", "bits=4,block=tensor,zero=int"},
    {"ggml.q8_0,store=u8,recipe=()", "bits=8,block=32,scale=f16"},
};

static void check_round_trip(const qloom_scheme *scheme) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    const size_t length = qloom_scheme_text(scheme, text, sizeof text);
    ck_assert_uint_eq(length, strlen(text));
    ck_assert_msg(memcmp(scheme->opaque, scheme_of(text)->opaque, sizeof *scheme) == 0,
                  "'%s' parses to another scheme", text);
}

START_TEST(canonical_text) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    const qloom_scheme *scheme = scheme_of(spellings[_i].given);
    qloom_scheme_text(scheme, text, sizeof text);
    ck_assert_str_eq(text, spellings[_i].expected);
    check_round_trip(scheme);
}
END_TEST

START_TEST(presets_round_trip) {
    size_t count = 0;
    for (const char *name; (name = qloom_preset_name(count)); count++) {
        check_round_trip(scheme_of(name));
        for (size_t i = 0; i < count; i++) ck_assert_str_ne(name, qloom_preset_name(i));
    }
    ck_assert_uint_ge(count, 5);
    ck_assert_ptr_null(qloom_preset_name(SIZE_MAX));
}
END_TEST

START_TEST(text_is_cut_like_snprintf) {
    char text[8];
    ck_assert_uint_eq(qloom_scheme_text(scheme_of("bits=4,block=32"), NULL, 0), 15);
    ck_assert_uint_eq(qloom_scheme_text(scheme_of("bits=4,block=32"), text, sizeof text), 15);
    ck_assert_str_eq(text, "bits=4,");
}
END_TEST

START_TEST(key_leaves_out_shapes_and_input) {
    char key[128];
    ql_scheme_key(parsed("bits=4,block=32,axis=0,pack_axis=1,tail=refuse,empty=refuse,min_rank=2,"
                         "input=f16,zero=int"),
                  key, sizeof key);
    ck_assert_str_eq(key, "bits=4,block=32,zero=int");
}
END_TEST

static const struct {
    const char *a, *b;
    bool is_same;
} formats[] = {
    {"ggml.q4_k", "ggml.q4_k,search=16", true},
    {"ggml.q4_0", "ggml.q4_0,recipe=(),search=4,tail=refuse,min_rank=2,input=f16", true},
    {"ggml.q8_0", "ggml.q8_0,range=full,decode=(level * scale)", true},
    {"mx.fp4", "element=e2m1,block=32,scale=e8m0", true},
    {"mx.int8", "mx.int8,one=32", false},
    {"ggml.q4_0", "ggml.q4_0,offset=7", false},
    {"ggml.q4_0", "ggml.q4_0,axis=0", false},
    {"ggml.q4_0", "ggml.q4_0,store=u8", false},
    {"ggml.q4_0", "ggml.iq4_nl", false},
    {"ggml.q8_0", "ggml.q8_0,decode=(input(level * scale))", false},
    {"scale=input,input=f16", "scale=input,input=bf16", false},
    {"gptq", "gptq,zero_offset=-1", false},
};

START_TEST(a_format_is_bytes_and_decoding) {
    const qloom_scheme *a = scheme_of(formats[_i].a), *b = scheme_of(formats[_i].b);
    ck_assert_int_eq(ql_same_format(a, b), formats[_i].is_same);
    ck_assert_int_eq(ql_same_format(b, a), formats[_i].is_same);
}
END_TEST

START_TEST(numbers_read_back) {
    uint64_t state = 1;
    for (int i = 0; i < 2000; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        const double value = ldexp((double)(int64_t)state, i % 2 ? i - 1100 : i % 64 - 90);
        char text[40];
        ql_writer out = ql_writer_on(text, sizeof text);
        ql_print_number(&out, value, QLOOM_F64);
        ql_span rest = ql_span_of(text);
        double read = 0;
        ck_assert_msg(ql_take_signed_number(&rest, &read) && read == value && !*rest.at,
                      "%a became %s", value, text);
    }
}
END_TEST

static const example refusals[] = {
    {" # nothing", "empty"},
    {"bitz=4", "unknown key 'bitz' (did you mean 'bits'?)"},
    {"block_size=4", "did you mean 'block'?"},
    {"q4_0", "unknown preset 'q4_0' (did you mean 'ggml.q4_0'?)"},
    {"\u201Cggml.q4_0\u201D", "'\u201Cggml.q4_0\u201D': a scheme cannot hold '\u201C' (U+201C)"},
    {"axis=\u20131", "'\u2013' (U+2013)"},
    {"bits=4\uFF0Cblock=32", "'\uFF0C' (U+FF0C)"},
    {"recipe=(q = x \u00D7 2)", "'\u00D7' (U+00D7)"},
    {"bits=4\U0001F600", "'\U0001F600' (U+1F600)"},
    {"bits=\u202E4", "'bits=<U+202E>4'"}, // NOLINT(misc-misleading-bidirectional)
    {"bits=\0334", "bits=<U+001B>4"},
    {"\x93ggml.q4_0\x94", "'\\x93ggml.q4_0\\x94': byte \\x93 is not UTF-8"},
    {"bits=4\xE2\x80", "byte \\xE2 is not UTF-8"},
    {"bits=4\xE0\x80\xA0", "byte \\xE0 is not UTF-8"},
    {"bits", "'bits' needs a value"},
    {"bits=4 block=32", "put commas between keys"},
    {"bits={2,4}", "one scheme is needed"},
    {"recipe=(q=x", "never closed"},
    {"bits=4)", "closes nothing"},
    {"bits=0", "bits=0: expected a whole number from 1 to 16"},
    {"bits=17", "from 1 to 16"},
    {"bits=4294967300", "from 1 to 16"},
    {"bits=4.5", "from 1 to 16"},
    {"signed=yes", "expected true or false"},
    {"bits=4,range=-9:7", "codes -8:7"},
    {"range=3:3", "two or more"},
    {"bits=1,range=narrow", "two or more"},
    {"bits=1,offset=0", "stands for -1 or +1"},
    {"block=0", "block=0: a block has 1 to"},
    {"block=65536x65536", "a block has 1 to"},
    {"block=chanel", "did you mean 'channel'?"},
    {"block=n", "expected tensor, N, RxC, token, channel or map"},
    {"axis=8", "from -8 to 7"},
    {"block=32,axis=0:1", "needs block=token"},
    {"block=token,axis=2:1", "the first axis, then the last"},
    {"block=4x4,axis=0", "last two axes"},
    {"block=channel,axis=flat", "needs block=N or block=tensor"},
    {"block=4,axis=flat,pack_axis=0", "use pack_axis=flat"},
    {"scale=fp16", "did you mean 'f16'?"},
    {"scale=(bits=6)", "a nested scale needs block=N"},
    {"scale=e8m0,zero=bias", "too coarse"},
    {"zero=int(f32)", "the type is i8"},
    {"input=f64", "expected f32, f16 or bf16"},
    {"element=f16", "add scale=none"},
    {"scale=none,block=32", "use block=tensor"},
    {"scale=none,zero=int", "it needs a scale"},
    {"scale=none,recipe=(scale = amax)", "the scheme has no scale"},
    {"element=e4m3,bits=4", "has 8-bit codes"},
    {"element=nf4,bits=5", "has 4-bit codes"},
    {"element=e4m3,signed=false", "has a sign bit"},
    {"element=nf4,zero=int", "zero=none or zero=bias"},
    {"element=nf4,range=narrow", "only integers"},
    {"element=table,bits=9", "from 1 to 8"},
    {"element=table(1:1)", "two different levels"},
    {"element=table(0:1e39)", "'1e39' is not a finite f32"},
    {"element=table(0,1)", "table(-1:0:0.5:1)"},
    {"element=apot(4:3)", "K dividing it"},
    {"element=apot(8:8)", "too small"},
    {"element=apot(12:1)", "531441 codes"},
    {"store=u16", "expected u8, u32, native"},
    {"store=(bytes=1)", "needs bytes= and codes="},
    {"store=(bytes=1;bytes=1)", "given twice"},
    {"store=(bytes=2;unit=u32;codes=8@0)", "whole u32 units"},
    {"store=(bytes=1;codes=8)", "expected WIDTH@BYTE"},
    {"store=(bytes=2;codes=8@0(2:4))", "value 1 overlaps another at byte 0, bit 4"},
    {"store=(bytes=2;codes=8@1(2:8))", "value 1, at bit 16, does not lie within bytes=2"},
    {"store=(bytes=2;codes=8@0(2:-8))", "at bit -8"},
    {"store=(bytes=2;codes=4@0(2:4))", "places 4 bits, but each code has 8"},
    {"store=(bytes=2;codes=4@0(2:4)+4@1)", "it has 1 values, but the piece before it has 2"},
    {"store=(bytes=300;codes=8@0(257:8))", "at most 256 values"},
    {"store=(bytes=3;codes=8@0;sum=16@1)", "no sum to place"},
    {"block=1,store=(bytes=3;codes=8@0;zero=16@1)", "no zero point"},
    {"block=1,scale=f16,store=(bytes=4;codes=8@0;scale=16@1.4)", "starts on a byte"},
    {"store=block", "it needs block=N"},
    {"store=(bytes=1;base=5;codes=8@0)", "the base is 2 or 3"},
    {"ggml.tq1_0,range=0:3", "holds codes 0 to 2"},
    {"ggml.tq1_0,store=(bytes=1;base=3;codes=2@0(4:2))", "names a whole byte"},
    {"ggml.tq1_0,store=(bytes=1;base=3;codes=8@0(6:0))", "byte 0 can hold only 5 digits"},
    {"ggml.tq1_0,block=5,store=(bytes=2;base=3;codes=8@0(5:0);scale=16@0)", "overlaps"},
    {"gptq,store=native", "only packed zero points"},
    {"gptq,zero_offset=16", "from -15 to 15"},
    {"gptq,zero_order=1:0:2:3:4:5:6:7", "needs the plain order; add zero_offset=-1"},
    {"bits=3,zero=int,zero_order=1:0", "do not fill a u8 unit"},
    {"bits=4,zero=int,zero_order=1:1", "name each of 0 to 1 once"},
    {"bits=4,zero=int,zero_order=1:0:2", "name each of 0 to 1 once"},
    {"bits=4,levels=int8", "a fixed codebook"},
    {"element=table(1:1.001),levels=int8", "all levels round to one"},
    {"ggml.q4_0,block=16", "needs 2 of these, not 1"},
    {"ggml.q4_0,block=token", "need block=N"},
    {"ggml.q4_0,pack_axis=0", "pack_axis equal to axis"},
    {"ggml.q4_0,scale=f32", "places 16 bits, but each scale has 32"},
    {"ggml.q4_0,scale=input", "name the scale's type"},
    {"ggml.q4_1,zero=int", "as in zero=int(u8)"},
    {"options=(on=false),on=2", "on=2: expected true or false"},
    {"options=(rule=a|b),rule=c", "rule=c: expected a|b"},
    {"options=(symmetric=false),symetric=true", "did you mean 'symmetric'?"},
    {"options=(bits=1)", "the name is taken"},
    {"options=(amax=1)", "the name is taken"},
    {"options=(rule=a|a)", "different words"},
};

START_TEST(refusal) {
    check_refusal(refusals[_i].given, refusals[_i].expected);
}
END_TEST

START_TEST(length_limits) {
    check_refusal(repeated("bits=4", " ", 40000, ""), "longer than the limit");
    check_refusal(repeated("recipe=(q=x", "*1", 4200, ")"), "canonical text is over the limit");
    check_refusal(repeated("element=table(0", ":1", 256, ")"), "the limit is 256 levels");
    check_round_trip(scheme_of(repeated("input=bf16,recipe=(q=x", "*1", 4000, ")")));
    check_round_trip(scheme_of(repeated("block=8,scale=(bits=6, # ", "why ", 100, "\nblock=8)")));
}
END_TEST

static const char *find_itself(void *context, const char *name) {
    (void)context, (void)name;
    return "loop";
}

START_TEST(presets_cannot_loop) {
    static qloom_scheme scheme;
    REFUSES(ql_scheme_parse(&scheme, "loop", find_itself, NULL, &error), QLOOM_BAD_SCHEME,
            "refers to itself");
}
END_TEST

static const struct {
    const char *text;
    int codes, bytes, unit;
    ql_placement zero;
} records[] = {
    {"bits=3,zero=int", 8, 3, 1, QL_PACKED},
    {"bits=3,store=u32", 32, 12, 4, QL_ABSENT},
    {"bits=12,zero=int(i32)", 2, 3, 1, QL_ARRAY},
    {"bits=16,zero=int", 1, 2, 1, QL_ARRAY},
    {"bits=8,zero=int,store=u32", 4, 4, 4, QL_PACKED},
    {"bits=4,zero=int,store=native", 1, 1, 1, QL_ARRAY},
    {"bits=9,store=native", 1, 2, 2, QL_ABSENT},
    {"ggml.q5_1", 32, 24, 1, QL_INLINE},
};

START_TEST(record_sizes) {
    const ql_format *format = &parsed(records[_i].text)->format;
    ck_assert_int_eq(format->record_codes, records[_i].codes);
    ck_assert_int_eq(format->record_bytes, records[_i].bytes);
    ck_assert_int_eq(format->unit_bytes, records[_i].unit);
    ck_assert_int_eq(format->field[QLOOM_ZERO].placement, records[_i].zero);
}
END_TEST

START_TEST(binding_resolves_the_input_type) {
    ql_format format;
    ql_bind(parsed("scale=input,zero=bias"), QLOOM_BF16, &format);
    ck_assert(format.field[QLOOM_SCALE].type == QLOOM_BF16 && format.field[QLOOM_ZERO].bits == 16);
    ql_bind(parsed("scale=input,input=f16"), QLOOM_F32, &format);
    ck_assert_int_eq(format.field[QLOOM_SCALE].type, QLOOM_F16);
    ck_assert(parsed("scale=input")->decode_uses_input);
    ck_assert(parsed("decode=(input(level) * scale)")->decode_uses_input);
    ck_assert(!parsed("recipe=(q = input(x / scale))")->decode_uses_input);
}
END_TEST

static const struct {
    const char *text;
    size_t count;
    int code;
    float level;
} levels[] = {
    {"bits=4", 16, 9, -7},
    {"bits=4,signed=false", 16, 9, 1},
    {"bits=1", 2, 0, -1},
    {"element=e2m1", 16, 15, -6},
    {"element=e2m3", 64, 31, 7.5F},
    {"element=e3m2", 64, 31, 28},
    {"element=e4m3", 256, 0x7E, 448},
    {"element=e4m3", 256, 1, 0x1p-9F},
    {"element=e5m2", 256, 0x7B, 57344},
    {"element=e5m2", 256, 0xFC, -INFINITY},
    {"element=nf4", 16, 1, -0.6961928F},
    {"element=apot(4:2)", 49, 0, 1.5F},
    {"element=apot(4:2)", 49, 47, -1.125F},
    {"element=apot(12:4)", 29791, 0, 1.75F},
    {"element=table,bits=2", 0, 0, 0},
};

START_TEST(level_of_code) {
    float table[256] = {0};
    ck_assert_uint_eq(qloom_scheme_levels(scheme_of(levels[_i].text), table, 256),
                      levels[_i].count);
    ck_assert_float_eq(table[levels[_i].code], levels[_i].level);
}
END_TEST

START_TEST(apot_levels_are_pytorchs) {
    static const int codes[] = {0, 3, 12, 15, 2, 14, 8, 11, 10, 1, 13, 9, 4, 7, 6, 5};
    static const float sorted[] = {0, 1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32, 33, 36, 48};
    float table[16];
    qloom_scheme_levels(scheme_of("element=apot(4:2),signed=false"), table, 16);
    for (int i = 0; i < 16; i++) ck_assert_float_eq(table[codes[i]] * 32, sorted[i]);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("scheme");
    TCase *text = ql_test_case(suite, "text"), *format = ql_test_case(suite, "format");
    tcase_add_loop_test(text, canonical_text, 0, COUNT(spellings));
    tcase_add_test(text, presets_round_trip);
    tcase_add_test(text, text_is_cut_like_snprintf);
    tcase_add_test(text, key_leaves_out_shapes_and_input);
    tcase_add_test(text, numbers_read_back);
    tcase_add_loop_test(text, refusal, 0, COUNT(refusals));
    tcase_add_test(text, length_limits);
    tcase_add_test(text, presets_cannot_loop);
    tcase_add_loop_test(format, a_format_is_bytes_and_decoding, 0, COUNT(formats));
    tcase_add_loop_test(format, record_sizes, 0, COUNT(records));
    tcase_add_test(format, binding_resolves_the_input_type);
    tcase_add_loop_test(format, level_of_code, 0, COUNT(levels));
    tcase_add_test(format, apot_levels_are_pytorchs);
    return suite;
}
