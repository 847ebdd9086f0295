/* Known answers, none of them taken from qloom's own output. Each runs on every engine. */
#include "../support/rows.h"
#include "../support/suite.h"

#define ZERO_TO_15 "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 "
#define MINUS_8_TO_7 "-8 -7 -6 -5 -4 -3 -2 -1 0 1 2 3 4 5 6 7 "
#define BYTES_0_TO_15 "00 01 02 03 04 05 06 07 08 09 0A 0B 0C 0D 0E 0F"

// clang-format off
static const ql_answer degenerate_blocks[] = {
    {"zeros", "bits=8,block=32", .x = "0*32", .scale = "0", .codes = "0", .decoded = "0"},
    {"negative zeros", "bits=8,block=32", .x = "-0*32", .scale = "0", .codes = "0", .decoded = "0"},
    {"zeros, unsigned", "bits=4,signed=false,block=32", .x = "0*32", .data = "88", .decoded = "0"},
    {"denormals", "bits=8,block=32", .x = "1e-38 -1e-38 0 2.5e-39 0*28",
     .codes = "127 -127 0 32 0*28"},
    {"denormals under an f16 scale", "bits=8,block=32,scale=f16",
     .x = "1e-38 -1e-38 0 2.5e-39 0*28", .scale = "0x1p-24", .codes = "0", .decoded = "0"},
    {"a scale beyond f16 saturates", "bits=8,block=32,scale=f16", .x = "1e7 -1e7 65504 0*29",
     .scale = "65504", .codes = "127 -127 1 0*29", .decoded = "8319008 -8319008 65504 0*29"},
    {"statistics skip what is not finite", "bits=8,block=32", .x = "nan inf -inf 254 -3 0*27",
     .scale = "2", .codes = "0 127 -127 127 -2 0*27", .decoded = "0 254 -254 254 -4 0*27",
     .fake_quant = "nan inf -inf 254 -4 0*27"},
    {"nothing finite", "bits=8,block=32", .x = "nan inf -inf nan", .scale = "0", .codes = "0"},
    {"non-finite and huge input", "bits=8,range=full,zero=int", SHAPE(1, 67), SCALE("1"), ZERO("3"),
     .x = "nan inf -inf 3e9 -3e9 1", .codes = "3 127 -128 127 -128 4",
     .decoded = "0 124 -131 124 -131 1", .fake_quant = "nan inf -inf 124 -131 1"},
};

static const ql_answer rounding[] = {
    {"ties go to even", "bits=8", SHAPE(1, 67), SCALE("1"),
     .x = "0.5 1.5 2.5 -0.5 -1.5 -2.5", .codes = "0 2 2 0 -2 -2", .decoded = "0 2 2 0 -2 -2"},
    {"ties in f16", "bits=8", QLOOM_F16, SHAPE(1, 67), SCALE("1"),
     .x = "0.5 1.5 2.5 -0.5 -1.5 -2.5", .codes = "0 2 2 0 -2 -2", .decoded = "0 2 2 0 -2 -2"},
    {"neighbours of ties", "bits=8", SHAPE(1, 67), SCALE("1"),
     .x = "0x1.000002p-1 0x1.7ffffep0 0x1.400002p1", .codes = "1 1 3"},
    {"the zero point comes after rounding", "bits=8,signed=false,zero=int", SHAPE(1, 67),
     SCALE("1"), ZERO("1"), .x = "0.5 1.5 2.5", .codes = "1 3 3"},
    {"or before, if the recipe says so",
     "bits=8,signed=false,zero=int,recipe=(q = x / scale + zero)", SHAPE(1, 67),
     SCALE("1"), ZERO("1"), .x = "0.5 1.5 2.5", .codes = "2 2 4"},
    {"ties away from zero", "bits=8,recipe=(q = away(x / scale))", SHAPE(1, 67), SCALE("1"),
     .x = "0.5 -0.5 2.5 -2.5 0x1.fffffep-2", .codes = "1 -1 3 -3 0"},
    {"no reciprocal", "bits=8", SHAPE(1, 67), SCALE("7"), .x = "45.5 87.5", .codes = "6 12"},
    {"no fused multiply-add", "ggml.q4_0", .x = "-3 -2.8125 -2.4375 0*29", .codes = "0 1 2 8*29"},
    {"the stored scale decides", "bits=8,scale=bf16", SCALE("1.003"),
     .x = "100.6", .scale = "1", .codes = "101"},
    {"decoding to f16", "bits=16", QLOOM_F16, .scale = "4",
     .codes = "2049 2051 16379 16380 -16380", .decoded = "8192 8208 65504 inf -inf"},
    {"decoding to f16 subnormals", "bits=16", QLOOM_F16, .scale = "0x1p-25",
     .codes = "1 2 3 -1 2047", .decoded = "0 0x1p-24 0x1p-23 -0 0x1p-14"},
    {"decoding to bf16", "bits=16", QLOOM_BF16, .scale = "1",
     .codes = "257 259 -511", .decoded = "256 260 -512"},
    {"a NaN has no sign to copy", "bits=8,recipe=(q = copysign(1, x) + copysign(2, sqrt(x)))",
     .x = "nan -nan -4 -0", .codes = "3 3 1 -3"},
    {"a stored NaN is the positive quiet one", "block=1,scale=f16,recipe=(scale = sqrt(min)),"
     "store=(bytes=3;codes=8@2;scale=16@0)", .x = "-1", .data = "00 7E 00"},
    {"NaN stays NaN in bf16", "bits=16", QLOOM_BF16, .scale = "nan", .codes = "1", .decoded = "nan"},
    {"NaN stays NaN in f16", "bits=16", QLOOM_F16, .scale = "inf",
     .codes = "0 1", .decoded = "nan inf"},
};

static const ql_answer elements[] = {
    {"e4m3 saturates", "element=e4m3", SHAPE(1, 67), SCALE("1"),
     .x = "448 464 465 480 1e4 -1e4", .data = "7E 7E 7E 7E 7E FE", .decoded = "448*5 -448"},
    {"e4m3 ties, subnormals and NaN", "element=e4m3", SCALE("1"),
     .x = "17 19 0x1p-10 0x3p-10 0xFp-10 -0 nan -inf", .data = "58 5A 00 02 08 80 7F FE"},
    {"e4m3 decodes", "element=e4m3", .scale = "1",
     .data = "01 08 38 7E 7F FF 80", .decoded = "0x1p-9 0x1p-6 1 448 nan nan -0"},
    {"e5m2 saturates", "element=e5m2", SCALE("1"),
     .x = "1 57344 61440 inf -inf nan 0x1p-16", .data = "3C 7B 7B 7B FB 7E 01"},
    {"e5m2 decodes", "element=e5m2", .scale = "1",
     .data = "7B 7C FC 7D FF", .decoded = "57344 inf -inf nan nan"},
    {"e2m1 ties", "element=e2m1", SCALE("1"),
     .x = "0.25 0.75 1.25 1.75 2.5 3.5 5 7 -6 nan", .codes = "0 2 2 4 4 6 6 7 15 0"},
    {"e2m3 decodes", "element=e2m3", .scale = "1", .codes = "1 8 31 63",
     .decoded = "0.125 1 7.5 -7.5"},
    {"e3m2 decodes", "element=e3m2", .scale = "1", .codes = "1 12 31 63",
     .decoded = "0.0625 1 28 -28"},
    {"one bit is a sign", "bits=1", .x = "1 -3 0 -0 2 -2 4 -4", .scale = "2", .data = "5D",
     .decoded = "2 -2 2 2 2 -2 2 -2"},
    {"a table's ties go down", "element=table(4:-2:0:1)", SCALE("1"),
     .x = "-9 -1 -0.99 0.5 0.51 2.5 2.51 inf nan", .codes = "1 1 2 2 3 3 0 0 2",
     .decoded = "-2 -2 0 0 1 1 4 4 0", .fake_quant = "-2 -2 0 0 1 1 4 inf nan"},
    {"a table at run time, with a level twice", "element=table,bits=2", .table = "1 -1 1 0",
     .x = "3 -3 1 2", .scale = "3", .codes = "0 1 3 0", .decoded = "3 -3 0 3"},
    {"APoT levels", "element=apot(4:2),signed=false", .scale = "32",
     .codes = "0 3 12 15 2 14 8 11 10 1 13 9 4 7 6 5",
     .decoded = "0 1 2 3 4 6 8 9 12 16 18 24 32 33 36 48"},
    {"signed APoT levels", "element=apot(4:2),signed=true", .scale = "32",
     .codes = "0 3 24 25 48 49", .decoded = "48 32 0 -1 -48 0"},
    {"the nearest level", "element=apot(4:2),signed=false,recipe=(q = nearest(x, scale))",
     SCALE("32"), .x = "-1 5 5.01 28 100 nan", .codes = "0 2 14 9 5 0"},
};

static const ql_answer fields[] = {
    {"e8m0 scales", "bits=8,block=1,scale=e8m0", .codes = "1*5",
     .scale = "0x1p-127 1 128 0x1p127 nan", .decoded = "0x1p-127 1 128 0x1p127 nan"},
    {"e8m0 bytes", "bits=8,block=1,scale=e8m0,store=(bytes=2;codes=8@1(1:8);scale=8@0)",
     .data = "00 01 7F 01 86 01 FE 01 FF 01", .decoded = "0x1p-127 1 128 0x1p127 nan"},
    {"rows of packed zero points are padded", "bits=4,signed=false,block=2,zero=int", SHAPE(2, 2, 6),
     .codes = "0", .scale = "1", .zero = "0x21 0x03 0x54 0x06",
     .decoded = "-1 -1 -2 -2 -3 -3 -4 -4 -5 -5 -6 -6"},
    {"and are written so", "bits=4,signed=false,block=2,zero=int", SHAPE(2, 2, 6),
     SCALE("1"), ZERO("1 2 3 4 5 6"), .x = "0", .zero = "0x21 0x03 0x54 0x06",
     .data = "11 22 33 44 55 66"},
    {"signed zero points", "bits=4,block=2,zero=int", .codes = "7 -8 7 -8",
     .scale = "1", .zero = "0x78", .decoded = "15 0 0 -15"},
    {"one-signed groups still hold 0", "bits=4,signed=false,block=2,zero=int", .x = "15 30 -15 -3",
     .scale = "2 1", .zero = "0xF0", .codes = "8 15 0 12", .decoded = "16 30 -15 -3"},
    {"a given range", "bits=8,signed=false,zero=int(i32)", RANGE("-1", "126.5"),
     .x = "-5 0 1 200", .scale = "0.5", .zero = "2", .codes = "0 2 4 255"},
    {"a bias", "bits=2,signed=false,zero=bias", .codes = "0 1 2 3", .scale = "2", .zero = "-1.5",
     .decoded = "-1.5 0.5 2.5 4.5"},
};

static const ql_answer blocks[] = {
    {"a short last block", "bits=4,block=2", .x = "7 1 -14 2 21", .scale = "1 2 3",
     .codes = "7 1 -7 1 7", .decoded = "7 1 -14 2 21"},
    {"down the columns", "bits=4,block=2,axis=0", SHAPE(2, 3, 2), .x = "7 2 1 14 21 -28",
     .scale = "1 2 3 4", .data = "17 71 07 09", .decoded = "7 2 1 14 21 -28"},
    {"tokens", "bits=4,block=token", SHAPE(2, 2, 2), .x = "7 1 2 14", .scale = "1 2",
     .codes = "7 1 1 7"},
    {"tokens over two axes", "bits=4,block=token,axis=0:1", SHAPE(3, 2, 2, 2),
     .x = "1 2 3 4 7 6 5 14", .scale = "1 2", .codes = "1 1 3 2 7 3 5 7"},
    {"channels", "bits=4,block=channel,axis=1", SHAPE(3, 2, 2, 2), .x = "1 2 14 4 7 6 2 8",
     .scale = "1 2", .codes = "1 2 7 2 7 6 1 4"},
    {"tiles", "bits=4,block=2x2", SHAPE(2, 3, 3), .x = "1 2 14 3 7 4 21 3 28", .scale = "1 2 3 4",
     .codes = "1 2 7 3 7 2 7 1 7"},
    {"the flattened tensor", "bits=4,block=4,axis=flat", SHAPE(2, 2, 3), .x = "1 2 3 7 14 2",
     .scale = "1 2", .data = "21 73 17"},
    {"a map, with an empty group", "bits=4,block=map", SHAPE(2, 2, 4),
     .groups = 3, .group_index = "2 0 2 0", .x = "7 14 1 2 3 4 21 28", .scale = "2 0 1 4 0 3",
     .codes = "7 7 1 1 1 1 7 7", .decoded = "7 14 1 2 3 4 21 28"},
    {"the count of a group", "bits=8,block=map,recipe=(scale = n)",
     .groups = 3, .group_index = "2 0 2 2", .x = "6*4", .scale = "1 0 3", .codes = "2 6 2 2"},
    {"a reduction of a reduction", "bits=8,block=3,recipe=(scale = max(x - min))",
     .x = "1 5 2 -4 4", .scale = "4 8"},
};

static const ql_answer streams[] = {
    {"nibbles, and nothing more", "bits=4,range=full", .codes = "1 -2 7 -8 -1", .data = "E1 87 0F"},
    {"lanes in order", "bits=8,signed=false,zero=int", SHAPE(1, 120), SCALE("1"), ZERO("0"),
     .x = ZERO_TO_15 "16", .data = BYTES_0_TO_15 " 10"},
    {"three bits across bytes", "bits=3,signed=false", .codes = "0 1 2 3 4 5 6 7 5",
     .data = "88 C6 FA 05"},
    {"three bits across words", "bits=3,signed=false,store=u32", .codes = "0*10 7 1",
     .data = "00 00 00 C0 03 00 00 00"},
    {"twelve bits", "bits=12", .codes = "0x123 -1 0x456", .data = "23 F1 FF 56 04"},
    {"each row is padded", "bits=2,signed=false", SHAPE(2, 2, 5), .codes = "0 1 2 3 1 3 3 3 3 3",
     .data = "E4 01 FF 03"},
    {"unless the codes are flat", "bits=2,signed=false,pack_axis=flat", SHAPE(2, 2, 5),
     .codes = "0 1 2 3 1 3 3 3 3 3", .data = "E4 FD 0F"},
    {"words stay whole down a column", "bits=8,store=u32,pack_axis=0", SHAPE(2, 5, 2),
     .codes = "1 2 3 4 5 6 7 8 9 10", .data = "01 03 05 07 02 04 06 08 09 0*3 0A 0*3"},
    {"native codes are sign-extended", "bits=4,store=native", .codes = "-1 7 -7",
     .data = "FF 07 F9"},
    {"in two bytes above 8 bits", "bits=9,store=native", .codes = "-2 255", .data = "FE FF FF 00"},
    {"and read from their low bits", "bits=4,store=native", .scale = "1", .data = "0F F7",
     .decoded = "-1 7"},
    {"a negative stride", "bits=4,signed=false,store=(bytes=1;codes=4@0.4(2:-4))",
     .codes = "1 2 3", .data = "12 30"},
};

static const ql_answer ggml_layouts[] = {
    {"Q4_0", "ggml.q4_0", .x = MINUS_8_TO_7 "7*16", .decoded = MINUS_8_TO_7 "7*16",
     .data = "00 3C F0 F1 F2 F3 F4 F5 F6 F7 F8 F9 FA FB FC FD FE FF"},
    {"Q4_0 of zeros", "ggml.q4_0", .x = "0*32", .data = "00 80 88*16"},
    {"Q4_0 keeps the first extreme", "ggml.q4_0", .x = "8 -8 0*30", .data = "00 BC 80 8F 88*14"},
    {"Q4_1", "ggml.q4_1", .x = MINUS_8_TO_7 "-8*16", .decoded = MINUS_8_TO_7 "-8*16",
     .data = "00 3C 00 C8 " BYTES_0_TO_15},
    {"Q5_0", "ggml.q5_0", .x = ZERO_TO_15 "-16*15 1", .decoded = ZERO_TO_15 "-16*15 1",
     .data = "00 3C FF FF 00 80 00 01 02 03 04 05 06 07 08 09 0A 0B 0C 0D 0E 1F"},
    {"Q5_1", "ggml.q5_1", .x = "2 64 34 2*13 4*16", .decoded = "2 64 34 2*13 4*16",
     .data = "00 40 00 40 06 00 00 00 10 1F 10*14"},
    {"Q8_0 rounds away from zero", "ggml.q8_0", .x = "127 0.5 -2.5 0*28 -127",
     .data = "00 3C 7F 01 FD 00*28 81", .decoded = "127 1 -3 0*28 -127"},
};

static const ql_answer gradients[] = {
    {"the gradient passes within the range", "bits=4", SCALE("1"), .x = "-8 -7 0 7 8",
     .grad = "1 2 3 4 5", .input_grad = "0 2 3 4 0"},
    {"sums for each block",
     "bits=4,block=3,recipe=(dx = -g; dmin = x <= min ? g : 0; dmax = x >= max ? g : 0)",
     RANGE("-1", "1"), .x = "-2 -1 1 0 3", .grad = "1 2 4 8 16",
     .input_grad = "-1 -2 -4 -8 -16", .min_grad = "3 0", .max_grad = "4 16"},
};
// clang-format on

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("known answers");
    QL_ADD_ANSWERS(suite, degenerate_blocks);
    QL_ADD_ANSWERS(suite, rounding);
    QL_ADD_ANSWERS(suite, elements);
    QL_ADD_ANSWERS(suite, fields);
    QL_ADD_ANSWERS(suite, blocks);
    QL_ADD_ANSWERS(suite, streams);
    QL_ADD_ANSWERS(suite, ggml_layouts);
    QL_ADD_ANSWERS(suite, gradients);
    return suite;
}
