/* GGUF, from a file made byte by byte, through the real command. */
#include "models/containers/gguf.h"

#include <stdlib.h>

#include "fixture.h"
#include "models/containers/containers.h"
#include "models/gguf_keys.h"
#include "models/memory.h"
#include "models/plan/plan.h"

/* What the tests vary. All zeros is a sound file. */
typedef struct variant {
    uint64_t version, more_tensors, more_words, word_type, alignment;
    uint64_t more_rank, more_columns, type, more_offset;
    const char *second_key, *cause;
} variant;

static uint64_t either(uint64_t chosen, uint64_t usual) {
    return chosen ? chosen : usual;
}

static void put_string(FILE *file, const char *text) {
    ql_put_integer(file, strlen(text), 8);
    fputs(text, file);
}

static void put_key(FILE *file, const char *key, ql_gguf_type type, uint64_t value, size_t width) {
    put_string(file, key);
    ql_put_integer(file, type, 4);
    ql_put_integer(file, value, width);
}

/* One Q4_0 tensor of 1 x 256, whose blocks have scale 2 and codes 9 (first half) and 5. */
static void put_gguf(const variant *with) {
    FILE *file = ql_need(fopen("in.gguf", "wb"));
    fputs("GGUF", file);
    ql_put_integer(file, either(with->version, 3), 4);
    ql_put_integer(file, 1 + with->more_tensors, 8);
    ql_put_integer(file, 3, 8);
    put_key(file, "general.alignment", QL_GGUF_U32, either(with->alignment, 64), 4);
    put_key(file, with->second_key ? with->second_key : "bias", QL_GGUF_I16, (uint64_t)-7, 2);
    put_key(file, "words", QL_GGUF_ARRAY, either(with->word_type, QL_GGUF_STRING), 4);
    ql_put_integer(file, 2 + with->more_words, 8);
    put_string(file, "warp");
    put_string(file, "weft");

    put_string(file, "w.weight");
    ql_put_integer(file, 2 + with->more_rank, 4);
    ql_put_integer(file, 256 + with->more_columns, 8);
    ql_put_integer(file, 1, 8);
    ql_put_integer(file, either(with->type, 2), 4);
    ql_put_integer(file, with->more_offset, 8);
    while (ftell(file) % 64) fputc(0, file);
    for (int i = 0; i < 8 * 18; i++) fputc(i % 18 == 0 ? 0 : i % 18 == 1 ? 0x40 : 0x59, file);
    ck_assert_int_eq(fclose(file), 0);
}

static void assert_decoded(const char *path) {
    float expected[256];
    for (int i = 0; i < 256; i++) expected[i] = i % 32 < 16 ? 2 : -6;
    const ql_tensor *tensor = open_model(path)->file.tensors[0];
    ck_assert(tensor->shape.rank == 2 && tensor->shape.extent[1] == 256);
    assert_same_bytes(tensor, expected, sizeof expected);
}

START_TEST(ggml_types_are_decoded_directly_or_by_way_of_safetensors) {
    put_gguf(&(variant){.version = (uint64_t)_i});
    QLOOM(0, "dequantize", "in.gguf", "-o", "w.npy");
    assert_decoded("w.npy");

    const char *said = QLOOM(0, "quantize", "in.gguf", "-s", "bits=8", "-o", "q");
    ql_assert_contains(said, "copied, already quantized");
    QLOOM(0, "dequantize", "q", "-o", "back");
    assert_decoded("back");
    ck_assert_str_eq(json_string_value(json_object_get(open_model("back")->file.metadata, "bias")),
                     "-7");
}

START_TEST(the_vocabulary_survives_in_safetensors) {
    put_gguf(&(variant){0});
    QLOOM(0, "dequantize", "in.gguf", "-o", "out");
    ck_assert_str_eq(ql_json_text(open_model("out")->file.metadata, "words"),
                     "[\"warp\",\"weft\"]");
}

#define VALUE(bytes) bytes, sizeof(bytes) - 1
#define TWO_OF(type) "\x09\0\0\0" type "\0\0\0\2\0\0\0\0\0\0\0"
#define ONE_BYTE "\1\0\0\0\0\0\0\0"
static const struct {
    const char *json, *bytes;
    size_t count;
} arrays[] = {
    {"[-1,3]", VALUE(TWO_OF("\5") "\xFF\xFF\xFF\xFF\3\0\0\0")},
    {"[-1.5,\"-inf\"]", VALUE(TWO_OF("\6") "\0\0\xC0\xBF\0\0\x80\xFF")},
    {"[true,false]", VALUE(TWO_OF("\7") "\1\0")},
    {"[\"\\u0000\",[255]]", VALUE(TWO_OF("\x08") ONE_BYTE "\0" ONE_BYTE "\xFF")},
};

START_TEST(any_array_becomes_json) {
    ql_tensor_file file;
    ql_file_start(&file, "out");
    json_object_set_new(file.gguf_keys, "k",
                        json_stringn_nocheck(arrays[_i].bytes, arrays[_i].count));
    ql_gguf_keep_arrays(&file);
    ck_assert_str_eq(ql_json_text(file.metadata, "k"), arrays[_i].json);
    ql_file_close(&file);
}

START_TEST(every_key_survives_in_gguf) {
    put_gguf(&(variant){0});
    QLOOM(0, "dequantize", "in.gguf", "-o", "out.gguf");
    assert_decoded("out.gguf");
    const ql_tensor_file *in = &open_model("in.gguf")->file, *out = &open_model("out.gguf")->file;
    ck_assert(json_object_size(out->gguf_keys) == 3 && json_equal(in->gguf_keys, out->gguf_keys));
    ck_assert_int_eq(out->tensors[0]->offset % 64, 0);
}

static const variant malformed[] = {
    {.version = 1, .cause = "version 1"},
    {.version = 0x03000000, .cause = "big-endian"},
    {.more_tensors = UINT64_C(1) << 60, .cause = "damaged"},
    {.more_words = UINT64_C(1) << 60, .cause = "past the end"},
    {.more_words = UINT64_C(1) << 61, .word_type = QL_GGUF_F64, .cause = "past the end"},
    {.word_type = QL_GGUF_ARRAY, .cause = "'words' has nested arrays"},
    {.word_type = 13, .cause = "unknown type"},
    {.second_key = "words", .cause = "repeated"},
    {.alignment = 48, .cause = "power of two"},
    {.more_rank = 3, .cause = "rank is 5"},
    {.more_columns = 1, .cause = "not whole Q4_0 blocks"},
    {.more_columns = UINT64_C(1) << 40, .cause = "'w.weight': the file is truncated"},
    {.more_columns = UINT64_C(1) << 63, .cause = "impossibly large"},
    {.more_offset = UINT64_MAX, .cause = "its offset"},
};

START_TEST(malformed_gguf_is_refused) {
    put_gguf(&malformed[_i]);
    assert_refused("in.gguf", malformed[_i].cause);
}

START_TEST(quantizing_leaves_what_llama_cpp_needs) {
    static const char *const names[] = {"blk.0.attn_norm.weight",
                                        "position_embd.weight",
                                        "blk.0.ffn_gate_inp.weight",
                                        "blk.0.ssm_a",
                                        "row.weight",
                                        "odd.weight"};
    sample samples[COUNT(names) + 3] = {{"up.weight", "F16", SHAPE(4, 64)},
                                        {"down.weight", "F32", SHAPE(4, 64)}};
    for (int i = 0; i < COUNT(names); i++)
        samples[i + 2] = (sample){names[i], "F32", SHAPE(i == 4 ? 1 : 4, i == 5 ? 40 : 32)};
    put_samples("in.gguf", samples);
    ql_expect(QL_QLOOM("quantize", "in.gguf", "-s", "bits=4", "-o", "q.gguf"), 1, "ggml's own");
    const char *said = QLOOM(0, "quantize", "in.gguf", "-s", "ggml.q5_0", "-o", "q.gguf",
                             "--tensor", "down*=ggml.q8_0");
    ql_assert_contains(said, "[4, 40] are not whole Q5_0 blocks of 32; using F32");

    const ql_model *in = open_model("in.gguf"), *out = open_model("q.gguf");
    ck_assert_str_eq(out->file.tensors[0]->dtype->name, "Q5_0");
    ck_assert_str_eq(out->file.tensors[1]->dtype->name, "Q8_0");
    ck_assert_str_eq(json_string_value(json_object_get(out->file.metadata, "general.file_type")),
                     "8");
    for (size_t i = 0; i < 2; i++) assert_converted(&in->weights[i], &out->weights[i]);
    for (size_t i = 2; i < in->count; i++)
        assert_same_tensors(in->file.tensors[i], out->file.tensors[i]);
}

START_TEST(some_weights_stay_in_float_for_one_architecture) {
    ql_planned tensor = {"blk.0.attn_gate.weight", SHAPE(4, 32), .type = QLOOM_F32};
    ck_assert_ptr_null(ql_obstacle(&(ql_model_plan){.to_gguf = true}, &tensor));
    ck_assert(ql_obstacle(&(ql_model_plan){.model_type = "limite", .to_gguf = true}, &tensor));
}

static const char *label_of(const char *path) {
    return ql_json_text(open_model(path)->file.metadata, "general.file_type");
}

START_TEST(the_label_is_that_of_most_weights) {
    put_samples("in.gguf", (sample[]){{"token_embd.weight", "F16", SHAPE(8, 256)},
                                      {"up.weight", "F16", SHAPE(4, 256)},
                                      {"down.weight", "F16", SHAPE(4, 256)},
                                      {0}});
    QLOOM(0, "quantize", "in.gguf", "-s", "ggml.q8_0", "--exclude=token*", "-o", "q8.gguf");
    ql_assert_contains(QLOOM(0, "quantize", "q8.gguf", "-s", "ggml.q4_k", "-o", "q.gguf"),
                       "'up.weight' and 1 more: already quantized");
    ck_assert_str_eq(label_of("q.gguf"), "7");
    QLOOM(0, "quantize", "q8.gguf", "-s", "q4_k_m", "-o", "q.gguf");
    ck_assert_str_eq(label_of("q.gguf"), "7");
    QLOOM(0, "quantize", "in.gguf", "-s", "ggml.q4_k", "--tensor=*.weight=ggml.q8_0", "-o",
          "q.gguf");
    ck_assert_str_eq(label_of("q.gguf"), "7");
    QLOOM(0, "quantize", "in.gguf", "-s", "ggml.q4_k", "-o", "q.gguf");
    ck_assert_str_eq(label_of("q.gguf"), "14");
}

START_TEST(a_type_that_qloom_lacks_blocks_no_other_tensor) {
    const ql_dtype newer = {"newer", 256, 64, QL_NO_ID, .ggml_id = 99};
    ql_tensor_file file;
    ql_file_start(&file, "in.gguf");
    ql_file_add(&file, "odd.weight", &newer, &SHAPE(2, 256), NULL);
    ql_file_add(&file, "up.weight", ql_dtype_of(QLOOM_F32), &SHAPE(2, 32), NULL);
    ck_assert(ql_file_create(&file, NULL));
    ck_assert(ql_disk_write(file.disk, file.tensors[0]->offset, "opaque", 6, NULL));
    ck_assert(ql_file_commit(&file, NULL));
    ql_file_close(&file);

    QLOOM(0, "quantize", "in.gguf", "-s", "ggml.q8_0", "-o", "q.gguf");
    ck_assert_str_eq(open_model("q.gguf")->file.tensors[1]->dtype->name, "Q8_0");
    ql_expect(QL_QLOOM("dequantize", "q.gguf", "-qo", "back.gguf"), 0,
              "no preset for ggml type number 99");
    assert_same_tensors(open_model("in.gguf")->file.tensors[0],
                        open_model("back.gguf")->file.tensors[0]);
    ql_expect(QL_QLOOM("dequantize", "q.gguf", "-o", "back"), 1, "--only");
    QLOOM(0, "dequantize", "q.gguf", "--only=up*", "-o", "up.npy");
    assert_same_bytes(open_model("up.npy")->file.tensors[0], (float[64]){0}, sizeof(float[64]));
}

static void put_part(int number, const char *name) {
    char *path = ql_format_text("m-%05d-of-00002.gguf", number + 1);
    ql_tensor_file file;
    ql_file_start(&file, path);
    json_object_set_new(file.gguf_keys, "split.no",
                        json_stringn_nocheck((char[6]){QL_GGUF_U16, [4] = (char)number}, 6));
    json_object_set_new(file.gguf_keys, "split.count",
                        json_stringn_nocheck((char[6]){QL_GGUF_U16, [4] = 2}, 6));
    if (number == 0)
        json_object_set_new(file.gguf_keys, "general.architecture",
                            json_stringn_nocheck(VALUE("\x08\0\0\0\6\0\0\0\0\0\0\0limite")));
    ck_assert(ql_file_add(&file, name, ql_dtype_of(QLOOM_F32), &SHAPE(2, 32), NULL) &&
              ql_file_create(&file, NULL) && ql_file_commit(&file, NULL));
    ql_file_close(&file);
    free(path);
}

START_TEST(a_later_part_follows_the_rules_of_the_first) {
    put_part(0, "blk.0.up.weight");
    put_part(1, "blk.0.attn_gate.weight");
    QLOOM(0, "quantize", "m-00002-of-00002.gguf", "-s", "ggml.q8_0", "-o", "q.gguf");
    const ql_model *out = open_model("q.gguf");
    ck_assert(weight_named(out, "blk.0.up.weight")->scheme);
    ck_assert(!weight_named(out, "blk.0.attn_gate.weight")->scheme);
}

START_TEST(a_preset_of_plain_floats_writes_plain_floats) {
    put_samples("in.gguf", (sample[]){{"up.weight", "F32", SHAPE(4, 70)}, {0}});
    QLOOM(0, "quantize", "in.gguf", "-s", _i ? "ggml.bf16" : "ggml.f16", "-o", "q.gguf");
    const ql_model *out = open_model("q.gguf");
    ck_assert_ptr_eq(out->file.tensors[0]->dtype, ql_dtype_of(_i ? QLOOM_BF16 : QLOOM_F16));
    ck_assert(!out->weights->scheme);
    QLOOM(0, "quantize", "in.gguf", "-s", _i ? "ggml.bf16" : "ggml.f16", "-o", "q");
    assert_converted(open_model("in.gguf")->weights, open_model("q")->weights);
    void *bytes = get_tensor(open_model("q")->weights->part[QL_DATA]);
    assert_same_bytes(out->file.tensors[0], bytes, (size_t)4 * 70 * 2);
    free(bytes);
}

static const struct {
    const char *scheme, *type, *fallback, *warning;
} fallbacks[] = {
    {"ggml.q4_k", "Q4_K", "Q5_0", "[4, 576] are not whole Q4_K blocks of 256; using Q5_0"},
    {"ggml.q8_1", "Q8_1", "Q8_1", "llama.cpp cannot run such weights"},
    {"ggml.tq1_0", "TQ1_0", "Q4_0", "[4, 576] are not whole TQ1_0 blocks of 256; using Q4_0"},
};

START_TEST(a_row_that_is_not_whole_blocks_falls_back) {
    put_samples("in.gguf", (sample[]){{"down.weight", "F16", SHAPE(4, 1536)},
                                      {"up.weight", "F16", SHAPE(4, 576)},
                                      {0}});
    ql_assert_contains(QLOOM(0, "quantize", "in.gguf", "-s", fallbacks[_i].scheme, "-o", "q.gguf"),
                       fallbacks[_i].warning);
    const ql_model *in = open_model("in.gguf"), *out = open_model("q.gguf");
    ck_assert_str_eq(out->file.tensors[0]->dtype->name, fallbacks[_i].type);
    ck_assert_str_eq(out->file.tensors[1]->dtype->name, fallbacks[_i].fallback);
    for (size_t i = 0; i < in->count; i++) assert_converted(&in->weights[i], &out->weights[i]);
}

static const struct {
    const char *second_name, *scheme, *rule, *types[2];
} projections[] = {
    {"up.weight", "ggml.q4_0", NULL, {"Q6_K", "Q4_0"}},
    {"output.weight", "ggml.q4_0", NULL, {"Q4_0", "Q6_K"}},
    {"output.weight", "ggml.q8_0", NULL, {"Q8_0", "Q8_0"}},
    {"output.weight", "ggml.q4_0", "output*=ggml.q4_0", {"Q4_0", "Q4_0"}},
};

START_TEST(the_output_projection_keeps_six_bits) {
    const char *rule = projections[_i].rule, *second = projections[_i].second_name;
    put_samples("in.gguf", (sample[]){{"token_embd.weight", "F32", SHAPE(4, 256)},
                                      {second, "F32", SHAPE(4, 256)},
                                      {0}});
    QLOOM(0, "quantize", "in.gguf", "-s", projections[_i].scheme, "-o", "q.gguf",
          rule ? "--tensor" : NULL, rule);
    const ql_model *out = open_model("q.gguf");
    for (int i = 0; i < 2; i++)
        ck_assert_str_eq(out->file.tensors[i]->dtype->name, projections[_i].types[i]);
}

START_TEST(another_search_gives_the_same_type) {
    interpret();
    put_samples("in.gguf", (sample[]){{"up.weight", "F32", SHAPE(4, 256)}, {0}});
    QLOOM(0, "quantize", "in.gguf", "-s", "ggml.q4_k,search=16", "-o", "q.gguf");
    QLOOM(0, "quantize", "in.gguf", "-s", "ggml.q4_k,search=16", "-o", "q");
    const ql_tensor *tensor = open_model("q.gguf")->file.tensors[0];
    ck_assert_str_eq(tensor->dtype->name, "Q4_K");
    void *bytes = get_tensor(open_model("q")->weights->part[QL_DATA]);
    assert_same_bytes(tensor, bytes, (size_t)4 * 144);
    free(bytes);
}

START_TEST(the_table_of_types_agrees_with_the_presets) {
    static const char *const fallbacks[] = {
#define GGML_TYPE(name, id, elements, bytes, preset, fallback, file_type) fallback,
#include "models/containers/ggml_types.def"
    };
    const ql_dtype *dtype;
    int compared = 0;
    for (size_t i = 0; (dtype = ql_ggml_quantized(i)); i++) {
        for (size_t j = 0; fallbacks[i] && ql_ggml_quantized(j); j++)
            if (strcmp(ql_ggml_quantized(j)->name, fallbacks[i]) == 0)
                ck_assert_int_lt(ql_ggml_quantized(j)->item_elements, dtype->item_elements);
        qloom_scheme scheme;
        if (!dtype->preset || qloom_scheme_parse(&scheme, dtype->preset, NULL) != QLOOM_OK)
            continue;
        qloom_sizes sizes = {.size = sizeof sizes};
        ck_assert(qloom_get_sizes(&scheme, QLOOM_F32, &SHAPE(1, dtype->item_elements), 0, &sizes,
                                  NULL) == QLOOM_OK);
        ck_assert_uint_eq(sizes.data.bytes, (size_t)dtype->item_bytes);
        compared++;
    }
    ck_assert_int_ge(compared, 5);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("gguf");
    TCase *tests = case_in_directory(suite, "gguf");
    tcase_add_loop_test(tests, ggml_types_are_decoded_directly_or_by_way_of_safetensors, 2, 4);
    tcase_add_test(tests, the_vocabulary_survives_in_safetensors);
    tcase_add_loop_test(tests, any_array_becomes_json, 0, COUNT(arrays));
    tcase_add_test(tests, some_weights_stay_in_float_for_one_architecture);
    tcase_add_test(tests, the_label_is_that_of_most_weights);
    tcase_add_test(tests, a_type_that_qloom_lacks_blocks_no_other_tensor);
    tcase_add_test(tests, a_later_part_follows_the_rules_of_the_first);
    tcase_add_test(tests, every_key_survives_in_gguf);
    tcase_add_loop_test(tests, malformed_gguf_is_refused, 0, COUNT(malformed));
    tcase_add_test(tests, quantizing_leaves_what_llama_cpp_needs);
    tcase_add_loop_test(tests, a_row_that_is_not_whole_blocks_falls_back, 0, COUNT(fallbacks));
    tcase_add_loop_test(tests, the_output_projection_keeps_six_bits, 0, COUNT(projections));
    tcase_add_loop_test(tests, a_preset_of_plain_floats_writes_plain_floats, 0, 2);
    tcase_add_test(tests, another_search_gives_the_same_type);
    tcase_add_test(tests, the_table_of_types_agrees_with_the_presets);
    return suite;
}
