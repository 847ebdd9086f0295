/* Models in several files, files with parts that qloom cannot use, and the library that reads them.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "made.h"
#include "models/containers/gguf.h"
#include "qloom_file.h"

#define MATRIX(name)                                                                               \
    { name, "F32", {2, {2, 32}}, values }

static const float values[64] = {127, -3, 64, [32] = -254, 2};

/* ---- Folders and shards ---- */

static void put_shards(void) {
    ck_assert_int_eq(mkdir("m", 0777), 0);
    put_stored("m/1.safetensors", (stored[]){MATRIX("a.weight"), {0}});
    put_stored("m/2.safetensors", (stored[]){MATRIX("b.weight"), {0}});
    put_json("m/model.safetensors.index.json",
             "{'weight_map': {'a.weight': '1.safetensors', 'b.weight': '2.safetensors'}}");
}

static void assert_both_whole(const char *path) {
    const ql_model *model = open_model(path);
    ck_assert_int_eq(model->count, 2);
    assert_same_bytes(weight_named(model, "a.weight")->part[QL_DATA], values, sizeof values);
    assert_same_bytes(weight_named(model, "b.weight")->part[QL_DATA], values, sizeof values);
}

START_TEST(a_sharded_folder_is_one_model) {
    put_shards();
    assert_both_whole("m/");
    ck_assert_int_eq(unlink("m/model.safetensors.index.json"), 0);
    assert_refused("m", "holds both 1.safetensors and 2.safetensors");
}

START_TEST(shards_quantized_one_by_one_all_decode) {
    put_shards();
    for (int i = 0; i < 2; i++) {
        const char *shard = i ? "m/2.safetensors" : "m/1.safetensors";
        QLOOM(0, "quantize", shard, "-s", "ggml.q8_0", "-o", "q.safetensors");
        ck_assert_int_eq(rename("q.safetensors", shard), 0);
    }
    QLOOM(0, "dequantize", "m/model.safetensors.index.json", "-o", "back.safetensors");
    assert_both_whole("back.safetensors");
}

START_TEST(a_scale_may_lie_in_another_shard) {
    ck_assert_int_eq(mkdir("m", 0777), 0);
    put_json("m/config.json", "{'quantization_config': {'quant_method': 'fp8'}}");
    put_stored("m/1", (stored[]){{"w", "F8_E4M3", SHAPE(1, 2), "\x38\xC0"}, {0}});
    put_stored("m/2", (stored[]){{"w_scale_inv", "F32", SHAPE(1, 1), &(float){3}}, {0}});
    put_json("m/model.safetensors.index.json", "{'weight_map': {'w': '1', 'w_scale_inv': '2'}}");
    assert_same_bytes(weight_named(open_model("m"), "w")->part[QL_DATA], (float[]){3, -6}, 8);
    assert_refused("m/1", "name the folder");
    assert_refused("m/2", "name the folder");
}

/* ---- GGUF ---- */

static const char *const part_names[] = {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"};

static void set_key(ql_tensor_file *file, const char *key, const char *bytes, size_t count) {
    json_object_set_new(file->gguf_keys, key, json_stringn_nocheck(bytes, count));
}

static void put_part(int number, const stored *tensors) {
    ql_tensor_file file;
    ql_file_start(&file, part_names[number]);
    set_key(&file, "split.no", (char[6]){QL_GGUF_U16, [4] = (char)number}, 6);
    set_key(&file, "split.count", (char[6]){QL_GGUF_U16, [4] = 2}, 6);
    if (number == 0)
        set_key(&file, "general.name", (char[15]){QL_GGUF_STRING, [4] = 3, [12] = 'a', 0, 'b'}, 15);
    finish_file(&file, tensors);
}

static void put_parts(void) {
    put_part(0, (stored[]){MATRIX("a.weight"), {0}});
    put_part(1, (stored[]){MATRIX("b.weight"), {0}});
}

START_TEST(any_part_of_a_split_gguf_is_the_whole_model) {
    put_parts();
    QLOOM(0, "quantize", part_names[_i], "-s", "ggml.q8_0", "-o", "q.gguf");
    const ql_model *model = open_model("q.gguf");
    ck_assert(model->count == 2 && model->weights[0].scheme && model->weights[1].scheme);
    ck_assert(json_object_get(model->file.gguf_keys, "general.name"));
    ck_assert(!json_object_get(model->file.gguf_keys, "split.count"));

    ck_assert_int_eq(unlink(part_names[!_i]), 0);
    assert_refused(part_names[_i], _i ? "needs part 1 of 2" : "needs part 2 of 2");
    ck_assert_int_eq(rename(part_names[_i], "alone.gguf"), 0);
    assert_refused("alone.gguf", "of a split GGUF");
}

START_TEST(metadata_keeps_a_nul) {
    put_parts();
    QLOOM(0, "quantize", part_names[0], "-s", "ggml.q8_0", "-o", "q.safetensors");
    QLOOM(0, "dequantize", "q.safetensors", "-o", "back.safetensors");
    const json_t *name =
        json_object_get(open_model("back.safetensors")->file.metadata, "general.name");
    ck_assert_int_eq(json_string_length(name), 3);
    ck_assert_mem_eq(json_string_value(name), "a\0b", 3);
}

START_TEST(a_type_that_qloom_lacks_blocks_only_itself) {
    const ql_dtype newer = {"newer", 256, 64, QL_NO_ID, .ggml_id = 99};
    ql_tensor_file file;
    ql_file_start(&file, "in.gguf");
    ck_assert(ql_file_add(&file, "odd.weight", &newer, &SHAPE(2, 256), NULL));
    finish_file(&file, (stored[]){MATRIX("a.weight"), {0}});

    QLOOM(0, "dequantize", "in.gguf", "--only", "a.*", "-o", "a.npy");
    assert_same_bytes(open_model("a.npy")->file.tensors[0], values, sizeof values);
    ql_expect(QL_QLOOM("dequantize", "in.gguf", "-o", "all.safetensors"), 1, "99");
    QLOOM(0, "quantize", "in.gguf", "-s", "ggml.q8_0", "-o", "q.gguf");
    const ql_model *model = open_model("q.gguf");
    ck_assert_int_eq(weight_named(model, "odd.weight")->dtype->ggml_id, 99);
    ck_assert(weight_named(model, "a.weight")->scheme);
}

/* ---- qloom_file.h ---- */

START_TEST(the_library_gives_what_a_kernel_takes) {
    const char *path = _i ? "q.safetensors" : "q.gguf";
    put_parts();
    QLOOM(0, "quantize", part_names[0], "-s", _i ? "bits=8,block=32" : "ggml.q8_0", "-o", path);
    qloom_file *file;
    ck_assert_int_eq(qloom_file_open(&file, path, NULL), QLOOM_OK);
    ck_assert_str_eq(qloom_file_name(file, 1), "b.weight");
    ck_assert(!qloom_file_name(file, 2) && !qloom_file_metadata(file, "absent"));
    ck_assert_str_eq(qloom_file_metadata(file, "general.name"), "a");

    qloom_file_tensor tensor = {.size = sizeof tensor};
    ck_assert_int_eq(qloom_file_describe(file, "b.weight", &tensor, NULL), QLOOM_OK);
    ck_assert(!tensor.data && tensor.data_size == (_i ? 64 : 68));
    ck_assert_int_eq(qloom_file_read(file, "b.weight", &tensor, NULL), QLOOM_OK);
    float decoded[64];
    qloom_kernel kernel;
    qloom_call call = {sizeof call, tensor.shape, tensor.data, .out = decoded};
    memcpy((void *)call.field, (void *)tensor.field, sizeof call.field);
    ck_assert(qloom_lookup(&kernel, tensor.scheme, QLOOM_DEQUANTIZE, tensor.type, NULL, NULL) ==
              QLOOM_OK);
    ck_assert_int_eq(qloom_run(&kernel, &call, NULL, NULL), QLOOM_OK);
    for (int i = 0; i < 64; i++) ck_assert_float_eq(decoded[i], values[i]);
    qloom_file_release(&tensor);
    qloom_file_close(file);
}

START_TEST(the_library_says_what_is_transposed) {
    put_stored("f.safetensors", (stored[]){{"up_proj.weight", "F32", SHAPE(8, 128), NULL}, {0}});
    QLOOM(0, "quantize", "f.safetensors", "-s", "gptq", "-o", "q.safetensors", "--isa",
          "interpreter");
    qloom_file *file;
    qloom_file_tensor tensor = {.size = sizeof tensor};
    ck_assert_int_eq(qloom_file_open(&file, "q.safetensors", NULL), QLOOM_OK);
    ck_assert_int_eq(qloom_file_describe(file, "up_proj.weight", &tensor, NULL), QLOOM_OK);
    ck_assert(tensor.transposed && tensor.shape.extent[0] == 128);
    qloom_file_close(file);
}

START_TEST(the_library_names_what_is_wrong) {
    qloom_file *file;
    qloom_error error;
    ck_assert(qloom_file_open(&file, "absent.gguf", &error) == QLOOM_BAD_FILE && !file);
    ql_assert_contains(error.message, "absent.gguf");

    put_stored("m", (stored[]){MATRIX("w"), {"mask", "BOOL", SHAPE(4), NULL}, {0}});
    ck_assert_int_eq(qloom_file_open(&file, "m", NULL), QLOOM_OK);
    qloom_file_tensor tensor = {0};
    ck_assert_int_eq(qloom_file_read(file, "w", &tensor, NULL), QLOOM_BAD_ARGUMENT);
    tensor.size = sizeof tensor;
    ck_assert_int_eq(qloom_file_read(file, "v", &tensor, NULL), QLOOM_BAD_ARGUMENT);
    ck_assert_int_eq(qloom_file_read(file, "mask", &tensor, &error), QLOOM_BAD_FILE);
    ql_assert_contains(error.message, "BOOL");
    ck_assert_int_eq(truncate("m", 16), 0);
    ck_assert(qloom_file_read(file, "w", &tensor, &error) == QLOOM_BAD_FILE && !tensor.data);
    ql_assert_contains(error.message, "truncated");
    qloom_file_close(file);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("model_parts");
    TCase *tests = case_in_directory(suite, "parts");
    tcase_add_test(tests, a_sharded_folder_is_one_model);
    tcase_add_test(tests, shards_quantized_one_by_one_all_decode);
    tcase_add_test(tests, a_scale_may_lie_in_another_shard);
    tcase_add_loop_test(tests, any_part_of_a_split_gguf_is_the_whole_model, 0, 2);
    tcase_add_test(tests, metadata_keeps_a_nul);
    tcase_add_test(tests, a_type_that_qloom_lacks_blocks_only_itself);
    tests = case_in_directory(suite, "library");
    tcase_add_loop_test(tests, the_library_gives_what_a_kernel_takes, 0, 2);
    tcase_add_test(tests, the_library_says_what_is_transposed);
    tcase_add_test(tests, the_library_names_what_is_wrong);
    return suite;
}
