/* Other libraries' checkpoints, packed here as their sources pack them. tests/oracle has those that
 * the libraries write themselves. */
#include <stdlib.h>

#include "made.h"
#include "models/containers/span.h"
#include "models/memory.h"

enum { N = 32, K = 96, GROUP = 32, G = K / GROUP };

static uint32_t codes[2 * N * K], zeros[N * G];
static float scales[N * K], expected[2 * N * K];
static int32_t groups[K];

/* Every value of that many bits comes up, 0 too. */
static uint32_t some(int row, int column, int bits) {
    return (uint32_t)(row * 7919 + column * 104729 + row * column) * 2654435761U >> (32 - bits);
}

static uint32_t zero_of(int row, int group, int bits) {
    return row % 5 == 0 ? 0 : some(row, K + group, bits);
}

static float scale_of(int row, int column) {
    return (float)(1 + some(column, row, 6)) / 256;
}

/* Into a stream of words that lie `stride` apart. */
static void put_bits(uint32_t *words, int stride, int at, uint32_t value, int bits) {
    for (int bit = 0; bit < bits; bit++)
        words[(ptrdiff_t)((at + bit) / 32) * stride] |= (value >> bit & 1) << (at + bit) % 32;
}

/* Fills `groups` and `expected`, for a weight of [N, K]. */
static void expect_integers(int bits, bool shuffled) {
    for (int k = 0; k < K; k++) groups[k] = (shuffled ? k * 37 % K : k) / GROUP;
    for (int n = 0; n < N; n++)
        for (int k = 0; k < K; k++)
            expected[n * K + k] = ((float)some(n, k, bits) - (float)zero_of(n, groups[k], bits)) *
                                  scale_of(n, groups[k]);
}

/* The model is this one weight, however it is cut into spans. */
static void assert_decodes(const char *path, const char *name, qloom_shape shape) {
    const ql_model *model = open_model(path);
    ck_assert_int_eq(model->count, 1);
    const ql_tensor *tensor = weight_named(model, name)->part[QL_DATA];
    ck_assert(ql_is_shaped(tensor, &shape) && tensor->dtype->type == QLOOM_F32);
    const int64_t steps[] = {tensor->bytes, ql_least_span(tensor), 1004};
    for (int i = 0; i < COUNT(steps); i++)
        for (int64_t at = 0; at < tensor->bytes; at += steps[i]) {
            const int64_t bytes = steps[i] < tensor->bytes - at ? steps[i] : tensor->bytes - at;
            float *values = ql_need(ql_read_bytes(tensor, at, bytes, NULL, NULL));
            int64_t same = 0;
            while (same < bytes / 4 && values[same] == expected[at / 4 + same]) same++;
            ck_assert_msg(same == bytes / 4, "element %d is wrong", (int)(at / 4 + same));
            free(values);
        }
}

/* ---- GPTQ and AWQ ---- */

static void put_gptq(int bits, bool is_v2, bool act_order) {
    expect_integers(bits, act_order);
    const int words = N * bits / 32;
    for (int n = 0; n < N; n++) {
        for (int k = 0; k < K; k++) put_bits(codes + n, N, k * bits, some(n, k, bits), bits);
        for (int g = 0; g < G; g++) {
            scales[g * N + n] = scale_of(n, g);
            put_bits(&zeros[(ptrdiff_t)g * words], 1, n * bits,
                     zero_of(n, g, bits) - (!is_v2 && bits == 3), bits);
        }
    }
    for (int i = 0; !is_v2 && bits != 3 && i < G * words; i++)
        zeros[i] -= UINT32_MAX / ((1U << bits) - 1);
    /* The layer departs from the config, as those that GPTQModel's `dynamic` names do. */
    put_checkpoint(is_v2 ? "'quant_method': 'gptq', 'checkpoint_format': 'gptq_v2'"
                         : "'quant_method': 'gptq', 'bits': 4, 'group_size': 128",
                   (stored[]){{"l.qweight", "I32", SHAPE(K * bits / 32, N), codes},
                              {"l.qzeros", "I32", SHAPE(G, words), zeros},
                              {"l.scales", "F32", SHAPE(G, N), scales},
                              {"l.g_idx", "I32", SHAPE(K), groups},
                              {0}});
}

START_TEST(gptq_of_each_width_version_and_order) {
    put_gptq((int[]){2, 3, 4, 8}[_i % 4], _i & 4, _i & 8);
    assert_decodes("m", "l.weight", SHAPE(N, K));
}

START_TEST(gptq_with_its_settings_in_a_file_apart) {
    put_gptq(4, false, false);
    put_json("m/config.json", "\xEF\xBB\xBF{'limit': Infinity}\r\n");
    put_json("m/quantize_config.json", "{'bits': 4, 'group_size': 32}");
    assert_decodes("m/model.safetensors", "l.weight", SHAPE(N, K));
}

START_TEST(a_group_that_is_not_there_is_refused) {
    put_gptq(4, false, true);
    const ql_tensor *index = ql_file_find(&open_model("m")->file, "l.g_idx");
    FILE *file = ql_need(fopen("m/model.safetensors", "r+b"));
    ck_assert(fseek(file, index->offset, SEEK_SET) == 0 && fputc(G, file) == G && !fclose(file));
    ql_expect(QL_QLOOM("dequantize", "m", "-o", "f.safetensors", "--isa", "interpreter"), 1,
              "'l.weight'");
}

START_TEST(awq) {
    static const int nibble[] = {0, 4, 1, 5, 2, 6, 3, 7};
    expect_integers(4, false);
    for (int n = 0; n < N; n++) {
        const int at = n / 8 * 32 + 4 * nibble[n % 8];
        for (int k = 0; k < K; k++) put_bits(&codes[k * N / 8], 1, at, some(n, k, 4), 4);
        for (int g = 0; g < G; g++) {
            put_bits(&zeros[g * N / 8], 1, at, zero_of(n, g, 4), 4);
            scales[g * N + n] = scale_of(n, g);
        }
    }
    put_checkpoint("'quant_method': 'awq', 'version': 'GEMM', 'group_size': 32",
                   (stored[]){{"l.qweight", "I32", SHAPE(K, N / 8), codes},
                              {"l.qzeros", "I32", SHAPE(G, N / 8), zeros},
                              {"l.scales", "F32", SHAPE(G, N), scales},
                              {0}});
    assert_decodes("m", "l.weight", SHAPE(N, K));
}

/* ---- FP8 ---- */

/* Fills `codes` and `expected` for two matrices, with a scale for each tile of each. */
static void make_fp8(int height, int width) {
    const int down = (N + height - 1) / height, across = (K + width - 1) / width;
    for (int i = 0; i < 2 * down * across; i++) scales[i] = scale_of(i, 1);
    for (int i = 0; i < 2 * N * K; i++) {
        const uint32_t sign = some(i, 0, 1), fraction = some(i, 1, 3);
        const int tile = (i / (N * K) * down + i / K % N / height) * across + i % K / width;
        ((uint8_t *)codes)[i] = (uint8_t)(sign << 7 | 0x50 | fraction);
        expected[i] = (sign ? -1.0F : 1.0F) * (float)(8 + fraction) * scales[tile];
    }
}

static const struct {
    const char *scale;
    int height, width;
    qloom_shape weight, grid;
} fp8_layouts[] = {
    {"l.weight_scale_inv", 20, 64, {2, {N, K}}, {2, {2, 2}}},
    {"l.weight_scale_inv", 20, 64, {3, {2, N, K}}, {3, {2, 2, 2}}},
    {"l.weight_scale", 1, K, {2, {N, K}}, {2, {N, 1}}},
    {"l.weight_scale", 1, K, {2, {N, K}}, {1, {N}}},
    {"l.weight_scale", N, 1, {3, {2, N, K}}, {3, {2, 1, K}}},
    {"l.weight_scale", N, K, {2, {N, K}}, {0}},
    {"l.weight_scale", N, K, {3, {2, N, K}}, {1, {2}}},
    {"l.weight_scale", 1, 48, {2, {N, K}}, {2, {N, 2}}},
    {"l.scale", 1, 32, {2, {N, K}}, {2, {N, 3}}},
};

static void put_fp8(int layout) {
    make_fp8(fp8_layouts[layout].height, fp8_layouts[layout].width);
    put_checkpoint("'quant_method': 'fp8', 'weight_block_size': [20, 64]",
                   (stored[]){{fp8_layouts[layout].scale, "F32", fp8_layouts[layout].grid, scales},
                              {"l.weight", "F8_E4M3", fp8_layouts[layout].weight, codes},
                              {"l.input_scale", "F32", SHAPE(1), NULL},
                              {"attention.k_scale", "F32", SHAPE(1), NULL},
                              {0}});
}

START_TEST(fp8_by_block_channel_and_tensor) {
    put_fp8(_i);
    assert_decodes("m", "l.weight", fp8_layouts[_i].weight);
}

START_TEST(ggml_type_43_with_and_without_its_scale) {
    make_fp8(N, K);
    for (int i = 0; _i == 0 && i < 2 * N * K; i++) expected[i] /= scales[i / (N * K)];
    put_stored("m.gguf", (stored[]){{"l.weight", "F8_E4M3", SHAPE(2, N, K), codes},
                                    {_i ? "l.scale" : NULL, "F32", SHAPE(2), scales},
                                    {0}});
    assert_decodes("m.gguf", "l.weight", SHAPE(2, N, K));
}

/* ---- compressed-tensors, as its older releases write it ---- */

START_TEST(packed_with_whole_codes_to_a_word_and_a_group_index) {
    const int bits = 3 + _i % 4, each = 32 / bits, words = (K + each - 1) / each;
    const bool has_index = _i & 4, packs_zeros = _i & 8;
    expect_integers(bits, has_index);
    for (int k = 0; !has_index && k < K; k++) groups[k] = -1;
    for (int n = 0; n < N; n++) {
        for (int k = 0; k < K; k++)
            put_bits(&codes[n * words + k / each], 1, k % each * bits, some(n, k, bits), bits);
        for (int g = 0; g < G; g++) {
            const uint32_t zero = zero_of(n, g, bits);
            scales[n * G + g] = scale_of(n, g);
            if (packs_zeros)
                put_bits(&zeros[n / each * G + g], 1, n % each * bits, zero, bits);
            else
                ((int8_t *)zeros)[n * G + g] = (int8_t)((int)zero - (1 << (bits - 1)));
        }
    }
    char settings[200];
    snprintf(settings, sizeof settings,
             "'quant_method': 'compressed-tensors', 'format': 'pack-quantized', 'config_groups': "
             "{'a': {'weights': {'num_bits': 8}}, 'b': {'weights': {'num_bits': %d}}}",
             bits);
    put_checkpoint(settings, (stored[]){{"l.weight_packed", "I32", SHAPE(N, words), codes},
                                        {"l.weight_scale", "F32", SHAPE(N, G), scales},
                                        {"l.weight_zero_point", packs_zeros ? "I32" : "I8",
                                         SHAPE(packs_zeros ? (N + each - 1) / each : N, G), zeros},
                                        {"l.weight_g_idx", "I32", SHAPE(K), groups},
                                        {"l.weight_shape", "I64", SHAPE(2), (int64_t[]){N, K}},
                                        {0}});
    assert_decodes("m", "l.weight", SHAPE(N, K));
}

/* ---- Through the command ---- */

START_TEST(the_command_decodes_on_generated_kernels) {
    put_gptq(4, false, true);
    const char *said = QLOOM(0, "dequantize", "m", "-o", "f", "--type", "f64");
    ck_assert_ptr_null(strstr(said, "interpreter"));
    const ql_model *model = open_model("f");
    ck_assert_ptr_null(json_object_get(model->config, "quantization_config"));
    double wide[N * K];
    for (int i = 0; i < N * K; i++) wide[i] = expected[i];
    assert_same_bytes(weight_named(model, "l.weight")->part[QL_DATA], wide, sizeof wide);
}

START_TEST(quantizing_a_checkpoint_quantizes_its_weights_and_not_its_scales) {
    put_fp8(0);
    put_stored("f.safetensors", (stored[]){{"l.weight", "F32", SHAPE(N, K), expected}, {0}});
    QLOOM(0, "quantize", "f.safetensors", "-s", "ggml.q8_0", "-o", "a.safetensors");
    QLOOM(0, "quantize", "m/model.safetensors", "-s", "ggml.q8_0", "-o", "b.safetensors");
    const ql_model *floats = open_model("a.safetensors"), *fp8 = open_model("b.safetensors");
    ck_assert_int_eq(fp8->file.count, 1);
    assert_same_tensors(floats->file.tensors[0], fp8->file.tensors[0]);
}

START_TEST(values_beyond_f16_are_refused) {
    put_checkpoint("'quant_method': 'fp8'",
                   (stored[]){{"l.weight", "F8_E4M3", SHAPE(1, 2), "\x7E\x38"},
                              {"l.weight_scale", "F32", SHAPE(1), &(float){1000}},
                              {0}});
    ql_expect(QL_QLOOM("dequantize", "m", "-o", "f", "--type", "f16"), 1, "f32");
}

/* ---- Refusals ---- */

#define TENSOR(name, dtype, rows, columns)                                                         \
    { name, dtype, {2, {rows, columns}}, NULL }
#define FP8 TENSOR("l.weight", "F8_E4M3", 8, 8)
#define GPTQ TENSOR("l.qweight", "I32", 4, 32), TENSOR("l.scales", "F16", 1, 32)
#define METHOD(name) "'quant_method': '" name "'"

static const struct {
    const char *settings, *cause;
    stored tensors[5];
} refused[] = {
    {NULL, "FP8, not a weight; qloom needs", {FP8, TENSOR("l.weight_scale_inv", "F32", 2, 2)}},
    {NULL, "FP8", {TENSOR("l.weight_scale_inv", "F32", 2, 2)}},
    {NULL, "GPTQ or AWQ", {GPTQ}},
    {NULL, "MLX", {TENSOR("l.weight", "U32", 2, 8), TENSOR("l.scales", "F16", 2, 1)}},
    {NULL, "MXFP4", {TENSOR("e_blocks", "U8", 2, 16), TENSOR("e_scales", "U8", 2, 1)}},
    {METHOD("bitsandbytes"), "'bitsandbytes'", {TENSOR("l.weight", "U8", 8, 1)}},
    {"'load_in_4bit': true", "names no quant_method", {TENSOR("l.weight", "U8", 8, 1)}},
    {METHOD("awq") ", 'version': 'gemv'", "version=gemv", {GPTQ}},
    {METHOD("gptq") ", 'checkpoint_format': 'marlin'", "checkpoint_format=marlin", {GPTQ}},
    {METHOD("compressed-tensors") ", 'config_groups': {'a': {'format': 'lut-b'}}", "lut-b", {FP8}},
    {METHOD("compressed-tensors") ", 'transform_config': {'a': 1}", "transform_config", {FP8}},
    {METHOD("gptq"), "qzeros is missing", {GPTQ}},
    {METHOD("gptq"), "5 bits", {GPTQ, TENSOR("l.qzeros", "I32", 1, 5)}},
    {METHOD("gptq"), "I32 [2, 4] does not fit", {GPTQ, TENSOR("l.qzeros", "I32", 2, 4)}},
    {METHOD("gptq"),
     "both in float and quantized",
     {GPTQ, TENSOR("l.qzeros", "I32", 1, 4), TENSOR("l.weight", "F16", 32, 32)}},
    {METHOD("fp8"), "scale_inv is missing", {FP8}},
    {METHOD("fp8"), "do not fit its shape", {FP8, TENSOR("l.weight_scale_inv", "F32", 3, 3)}},
    {METHOD("fp8"),
     "cannot read it as the config describes",
     {TENSOR("l.weight", "F8_E4M3FNUZ", 8, 8), TENSOR("l.weight_scale", "F32", 1, 1)}},
    {METHOD("awq"), "scaled activations", {TENSOR("mlp.act.scales", "F16", 1, 8)}},
};

START_TEST(what_cannot_be_read_is_refused_by_name) {
    put_checkpoint(refused[_i].settings, refused[_i].tensors);
    ql_expect(QL_QLOOM("quantize", "m/model.safetensors", "-s", "ggml.q8_0", "-o", "q.safetensors"),
              1, refused[_i].cause);
}

START_TEST(floats_that_only_resemble_a_checkpoint_are_plain) {
    put_checkpoint(METHOD("hqq"), (stored[]){TENSOR("l.weight", "F16", 8, 8),
                                             TENSOR("l.scales", "F16", 8, 8),
                                             {"l.weight_scale", "F16", SHAPE(1), NULL},
                                             {0}});
    ck_assert_int_eq(open_model("m/model.safetensors")->count, 3);
}

START_TEST(a_damaged_config_matters_only_where_it_is_needed) {
    put_checkpoint(
        NULL, (stored[]){TENSOR("l.weight", "I8", 8, 8), {"l.scale", "F32", SHAPE(8), NULL}, {0}});
    put_json("m/config.json", "{\n'dtype'");
    ck_assert_int_eq(open_model("m/model.safetensors")->count, 2);
    assert_refused("m", "config.json: damaged JSON in line 2");
    put_checkpoint(NULL, (stored[]){GPTQ, {0}});
    assert_refused("m/model.safetensors", "config.json: damaged JSON in line 2");
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("checkpoints");
    TCase *tests = case_in_directory(suite, "layouts");
    tcase_add_loop_test(tests, gptq_of_each_width_version_and_order, 0, 16);
    tcase_add_test(tests, gptq_with_its_settings_in_a_file_apart);
    tcase_add_test(tests, awq);
    tcase_add_loop_test(tests, fp8_by_block_channel_and_tensor, 0, COUNT(fp8_layouts));
    tcase_add_loop_test(tests, ggml_type_43_with_and_without_its_scale, 0, 2);
    tcase_add_loop_test(tests, packed_with_whole_codes_to_a_word_and_a_group_index, 0, 16);
    tcase_add_loop_test(tests, what_cannot_be_read_is_refused_by_name, 0, COUNT(refused));
    tcase_add_test(tests, floats_that_only_resemble_a_checkpoint_are_plain);
    tcase_add_test(tests, a_damaged_config_matters_only_where_it_is_needed);
    tests = case_in_directory(suite, "command");
    tcase_add_test(tests, a_group_that_is_not_there_is_refused);
    tcase_add_test(tests, the_command_decodes_on_generated_kernels);
    tcase_add_test(tests, quantizing_a_checkpoint_quantizes_its_weights_and_not_its_scales);
    tcase_add_test(tests, values_beyond_f16_are_refused);
    return suite;
}
