/* Known answers for the formats of other libraries, worked out by hand from their definitions. */
#include "../support/rows.h"
#include "../support/suite.h"

// clang-format off
static const ql_answer gptq[] = {
    {"words run down the columns, and a zero point of 0 borrows from the next",
     "gptq,symmetric=false", SHAPE(2, 8, 3),
     .x = "0 -3 -30  1 12 0  2 0 -2  3 0 -4  4 0 -1  5 0 -3  6 0.5 0  15 1.5 0",
     .scale = "1 1 2", .zero = "0x1F 0x0E 0 0", .data = "10 32 54 F6  F0 33 33 53  F0 DE DF FF",
     .decoded = "0 -3 -30  1 12 0  2 0 -2  3 0 -4  4 0 0  5 0 -4  6 0 0  15 2 0"},
    {"0x80000F00 less 0x11111111, and no borrow from the next word", "gptq", SHAPE(2, 1, 18),
     .x = "0*18", SCALE("1"), ZERO("0 0 15 0*4 8  0*8  5 0"), .codes = "0 0 15 0*4 8  0*8  5 0",
     .zero = "0xEF 0xFD 0xEE 0x6E  0xEF 0xEE 0xEE 0xEE  0xF4 0 0 0", .decoded = "0"},
    {"two bits borrow", "gptq,bits=2", SHAPE(2, 1, 4), .x = "0*4", SCALE("1"), ZERO("0 1 3 2"),
     .zero = "0x5F 0 0 0", .decoded = "0"},
    {"eight bits borrow", "gptq,bits=8", SHAPE(2, 1, 4), .x = "0*4", SCALE("1"), ZERO("0 1 9 0"),
     .zero = "255 255 7 255", .decoded = "0"},
    {"three bits do not", "gptq,bits=3", SHAPE(2, 1, 2), .x = "0*2", SCALE("1"), ZERO("0 2"),
     .zero = "0x0F 0 0 0", .decoded = "0"},
    {"nor does a plain offset", "gptq,zero_offset=-1", SHAPE(2, 1, 3), .x = "0*3", SCALE("1"),
     ZERO("0 3 15"), .zero = "0x2F 0x0E 0 0", .decoded = "0"},
    {"symmetric", "gptq", SHAPE(2, 8, 1), .x = "-7.5 7.5 1 2 0*4",
     .scale = "1", .zero = "7 0 0 0", .data = "F0 A9 88 88", .decoded = "-8 7 1 2 0*4"},
    {"a group above zero is covered", "gptq", SHAPE(2, 2, 1), .x = "6 7.5",
     .scale = "1", .decoded = "6 7"},
    {"a group of zeros has the range -1 to 1", "gptq,bits=2", SHAPE(2, 16, 1), .x = "0*16",
     .scale = "0.66650390625", .zero = "1 0 0 0", .data = "AA*4", .decoded = "0"},
    {"three-bit zero points straddle words", "gptq,bits=3", SHAPE(2, 1, 11), .x = "0*11",
     SCALE("1"), ZERO("1*10 6"), .zero = "0 0 0 0x40 1 0 0 0", .codes = "1*10 6", .decoded = "0"},
    {"three-bit codes straddle words", "gptq,bits=3", SHAPE(2, 11, 1), .x = "-4*10 1",
     SCALE("1"), .zero = "3 0 0 0", .data = "00 00 00 40 01 00 00 00"},
    {"eight bits", "gptq,bits=8", SHAPE(2, 4, 1), .x = "-127.5 0 1 127",
     .scale = "1", .zero = "127 0 0 0", .data = "00 80 81 FF"},
    {"g_idx", "gptq,block=map", SHAPE(2, 8, 1), .groups = 2, .group_index = "1 0 0 1 1 1 0 0",
     .data = "99*4", .scale = "1 2", .zero = "7 0 0 0  4 0 0 0", .decoded = "8 1 1 8 8 8 1 1"},
};

#define AWQ_WEIGHT "0 -1 -2 -3 -4 -5 -6 -7  15 14 13 12 11 10 9 8  0*8"

static const ql_answer awq[] = {
    {"codes and zero points are in the order 0 2 4 6 1 3 5 7", "awq", SHAPE(2, 3, 8),
     .x = AWQ_WEIGHT, .decoded = AWQ_WEIGHT, .scale = "1", .zero = "0x20 0x64 0x31 0x75",
     .data = "00*4 FF*4 20 64 31 75"},
    {"a short last word", "awq", SHAPE(2, 2, 2), .x = "-1 -9 14 6",
     .zero = "1 0 9 0", .data = "00*4 0F 00 0F 00"},
    {"a group of one sign is covered", "awq", SHAPE(2, 2, 2), .x = "10 -10 30 -30",
     .scale = "2", .decoded = "10 -10 30 -30"},
};

static const ql_answer ggml[] = {
    {"F16 rounds ties to even, and overflows", "ggml.f16",
     .x = "2049 2051 -0 0x1p-25 0x1.8p-24 65519 -65520 nan",
     .data = "00 68 02 68 00 80 00 00 02 00 FF 7B 00 FC 00 7E",
     .decoded = "2048 2052 -0 0 0x1p-23 65504 -inf nan"},
    {"so does BF16", "ggml.bf16", .x = "257 259 0x1p-133 0x1.FFp127 nan",
     .data = "80 43 82 43 01 00 80 7F C0 7F", .decoded = "256 260 0x1p-133 inf nan"},
    {"F8_E4M3 saturates", "ggml.f8_e4m3", .x = "17 19 0x1p-9 1000 -inf nan",
     .data = "58 5A 01 7E FE 7F", .decoded = "16 20 0x1p-9 448 -448 nan",
     .fake_quant = "16 20 0x1p-9 448 -inf nan"},
    {"Q1_0 counts -0 as positive", "ggml.q1_0", .x = "-64 -0 64 0*125", .data = "00 3C FE FF*15",
     .decoded = "-1 1*127"},
    {"Q1_0 adds in order, so that small values are lost", "ggml.q1_0",
     .x = "128.0625 0x1p-18*127", .data = "00 3C FF*16"},
    {"Q2_0 rounds away from zero", "ggml.q2_0", .x = "2 -1 0.9 1 0*60", .data = "00 40 92 55*15"},
    {"Q2_0 has a fourth level", "ggml.q2_0", .data = "00 3C E4*16", .decoded = "-1 0 1 2",
     SHAPE(1, 64)},
    {"TQ2_0", "ggml.tq2_0", .x = "1 0*254 -1", .data = "56 55*62 15 00 3C"},
    {"TQ1_0", "ggml.tq1_0", .x = "1 0*254 -1", .decoded = "1 0*254 -1",
     .data = "D5 80*47 7F*3 7C 00 3C"},
    {"MXFP4's ties go toward zero, and it has no -0", "ggml.mxfp4", .x = "6 0.75 -0.75 -0.1 0*28",
     .data = "7F 07 01 09 00*13", .decoded = "6 0.5 -0.5 0*29"},
    {"MXFP4's logarithm rounds up", "ggml.mxfp4", .x = "7.9999995 0*31", .data = "80 06 00*15"},
    {"NVFP4's scale jumps from 256 to 448", "ggml.nvfp4", .x = "6 0*15 1536 0*47",
     .data = "38 7E 00 00 07 00*7 05 00*23"},
};

static const ql_answer mx[] = {
    {"floor clips", "mx.fp4", .x = "7 -0.75 0*30", .scale = "1", .data = "A7 00*15"},
    {"ceil", "mx.fp4,rule=ceil", .x = "4 0*31 5 0*31", .scale = "1 2"},
    {"even", "mx.fp4,rule=even", .x = "6.9 0*31 7 0*31", .scale = "1 2"},
    {"rceil", "mx.fp4,rule=rceil", .x = "6 0*31 6.0000005 0*31", .scale = "1 2"},
    {"six bits take a byte", "mx.fp6_e2m3", .x = "7.5 -0.125 0*30", .data = "1F 21 00*30"},
    {"an infinity spoils its block", "mx.fp8_e5m2", .x = "inf 1*31", .scale = "nan",
     .decoded = "nan", .fake_quant = "inf nan*31"},
    {"int8 counts in 64ths", "mx.int8", .x = "3 -3.999 0*30", .scale = "2", .codes = "96 -127 0*30",
     .decoded = "3 -3.96875 0*30"},
};

static const ql_answer onnx[] = {
    {"QuantizeLinear", "onnx.linear", SCALE("2"), ZERO("128"), .x = "0 2 3 1000 -254 -1000",
     .codes = "128 129 130 255 1 0"},
    {"rows share bytes", "onnx.linear,bits=4", SHAPE(2, 2, 3), SCALE("1"), ZERO("0"),
     .x = "1 2 3 4 5 6", .data = "21 43 65"},
    {"DynamicQuantizeLinear", "onnx.dynamic", .x = "-10 500 1 3", .scale = "2", .zero = "5",
     .codes = "0 255 5 7"},
    {"MatMulNBits pads a short block", "onnx.nbits,block=16", .x = "-3 12 -0.5",
     .scale = "1", .zero = "3", .data = "F0 03 00*6"},
    {"MatMulNBits without zero points", "onnx.nbits_symmetric,block=16", .x = "16 -16 1",
     .scale = "2", .data = "0F 09 00*6"},
};

static const ql_answer others[] = {
    {"NF4 starts in the high nibble", "bnb.nf4", SHAPE(2, 2, 2), .x = "-2 2 0 1", .scale = "2",
     .data = "0F 7C"},
    {"FP4", "bnb.fp4", .x = "12 -6 0 0.01", .scale = "12", .data = "3D 08"},
    {"NF4 in whole 127ths", "bnb.nf4,levels=int8", .x = "127 -88.4 10.1 0", .data = "F1 87",
     .decoded = "127 -88 10 0"},
    {"MLX counts from the further end", "mlx.affine,block=32", .x = "-1 14 0*30",
     .scale = "-1", .zero = "14", .data = "0F EE*15", .decoded = "-1 14 0*30"},
    {"a tile of FP8", "fp8.block", SHAPE(2, 2, 129), .x = "896 0*127 -448  2 0*127 1",
     .scale = "2 1", .data = "7E 00*127 FE  38 00*127 38"},
};
// clang-format on

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("formats");
    QL_ADD_ANSWERS(suite, gptq);
    QL_ADD_ANSWERS(suite, awq);
    QL_ADD_ANSWERS(suite, ggml);
    QL_ADD_ANSWERS(suite, mx);
    QL_ADD_ANSWERS(suite, onnx);
    QL_ADD_ANSWERS(suite, others);
    return suite;
}
