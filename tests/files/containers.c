/* The readers and writers, against files made byte by byte. */
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"
#include "models/containers/span.h"
#include "models/memory.h"

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"
#define DICT(descr, order, shape)                                                                  \
    "{'descr': " descr ", 'fortran_order': " order ", 'shape': (" shape "), }"

static const ql_tensor *only_tensor(const char *path) {
    const ql_model *model = open_model(path);
    ck_assert_uint_eq(model->file.count, 1);
    return model->file.tensors[0];
}

/* ---- safetensors ---- */

START_TEST(safetensors_may_be_unordered_unaligned_empty_or_scalar) {
    put_safetensors("a",
                    " {" ENTRY("caf\\u00e9 x", "F32", "", "1,5") "," ENTRY(
                        "none", "F16", "0,3", "1,1") "," ENTRY("nibbles", "F4", "2",
                                                               "0,1") ",'__metadata__':{'k':'v'}}",
                    "\x07\x00\x00\xC0\x3F", 5);
    const ql_tensor_file *file = &open_model("a")->file;
    assert_same_bytes(ql_file_find(file, "caf\xC3\xA9 x"), &(float){1.5F}, 4);
    assert_same_bytes(ql_file_find(file, "nibbles"), "\x07", 1);
    ck_assert_int_eq(ql_file_find(file, "none")->bytes, 0);
    ck_assert_str_eq(json_string_value(json_object_get(file->metadata, "k")), "v");
}

START_TEST(safetensors_is_written_aligned) {
    put_samples("a", (sample[]){{"b", "U8", SHAPE(3)}, {"a", "F32", SHAPE(1, 2)}, {0}});
    size_t size;
    char *bytes = get_file("a", &size);
    const char *header = "{\"__metadata__\":{\"format\":\"pt\"},"
                         "\"a\":{\"dtype\":\"F32\",\"shape\":[1,2],\"data_offsets\":[0,8]},"
                         "\"b\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[8,11]}}    ";
    ck_assert_mem_eq(bytes, "\x90\0\0\0\0\0\0\0", 8);
    ck_assert_mem_eq(bytes + 8, header, 0x90);
    ck_assert_uint_eq(size, 8 + 0x90 + 11);
    free(bytes);
}

/* A header's length may begin with any bytes, those of a pickle or of JSON included. */
START_TEST(no_header_length_is_mistaken_for_magic) {
    static const int lengths[] = {0x0280, 0x7B, 0x3C, 0x8B1F, 0x7B20};
    char *json = ql_format_text("%-*s", lengths[_i], "{" ENTRY("w", "U8", "1", "0,1") "}");
    put_safetensors("a", json, "x", 1);
    free(json);
    assert_same_bytes(only_tensor("a"), "x", 1);
}

typedef struct bad_header {
    const char *header;
    size_t bytes;
    const char *cause;
} bad_header;

#define QUANTIZED(version, entry)                                                                  \
    "{'__metadata__':{'qloom.version':'" version "','qloom.tensors':'{\\'w\\':{" entry             \
    "}}'}," ENTRY("w.data", "U8", "1,4", "0,4") "}"
#define WEIGHT(shape, type, scheme)                                                                \
    "\\'shape\\':[" shape "],\\'type\\':\\'" type "\\',\\'scheme\\':\\'" scheme "\\'"

static const bad_header bad_safetensors[] = {
    {"{" ENTRY("w", "F32", "2", "0,8") "}", 7, "bad: tensor 'w': the file is truncated"},
    {"{" ENTRY("w", "F32", "2", "0,8") "}", 9, "1 bytes follow the last tensor"},
    {"{" ENTRY("w", "F32", "3", "0,8") "}", 8, "takes 12 bytes"},
    {"{" ENTRY("w", "F32", "2", "4,12") "}", 12, "gap"},
    {"{" ENTRY("w", "F32", "2", "-8,0") "}", 8, "data_offsets"},
    {"{" ENTRY("w", "F32", "2", "0") "}", 8, "two integers"},
    {"{" ENTRY("w", "F32", "1000000000000", "0,4000000000000") "}", 8, "truncated"},
    {"{" ENTRY("w", "F32", "4294967296,4294967296", "0,0") "}", 0, "impossibly large"},
    {"{" ENTRY("w", "F32", "-1,-2", "0,8") "}", 8, "negative"},
    {"{" ENTRY("w", "F32", "2.0", "0,8") "}", 8, "integers"},
    {"{" ENTRY("w", "F32", "1,1,1,1,1,1,1,1,1", "0,4") "}", 4, "limit of 8"},
    {"{" ENTRY("w", "F4", "3", "0,2") "}", 2, "not whole F4"},
    {"{" ENTRY("\\u001b[2J", "F128", "1", "0,16") "}", 16, "'\\x1B[2J': its dtype 'F128'"},
    {"{" ENTRY("v", "U8", "2", "0,2") "," ENTRY("w", "U8", "2", "1,3") "}", 3, "overlap"},
    {"{" ENTRY("w", "U8", "1", "0,1") "," ENTRY("w", "U8", "1", "1,2") "}", 2, "duplicate"},
    {"{'__metadata__':{'n':1}}", 0, "'n' is not a string"},
    {"{'w':", 0, "damaged JSON"},
    {"{'__metadata__':{'qloom.tensors':'{}'}}", 0, "no qloom.version"},
    {"{'__metadata__':{'qloom.version':'1'}}", 0, "qloom.tensors"},
    {QUANTIZED("3", ""), 4, "format version 3, but this qloom reads versions 1 to 2; upgrade"},
    {QUANTIZED("1", ""), 4, "needs a type and a scheme"},
    {QUANTIZED("1", WEIGHT("1,4", "i8", "bits=8")), 4, "its type"},
    {QUANTIZED("1", WEIGHT("1,4", "f32", "bits=99")), 4, "'w': its scheme is wrong"},
    {QUANTIZED("1", WEIGHT("1,4", "f32", "bits=8")), 4, "'w.scale': the metadata calls for F32"},
    {QUANTIZED("1", WEIGHT("1,4000000000", "f32", "ggml.q8_0")), 4, "but it is U8 [1, 4]"},
};

START_TEST(bad_safetensors_is_refused) {
    put_safetensors("bad", bad_safetensors[_i].header, NULL, bad_safetensors[_i].bytes);
    assert_refused("bad", bad_safetensors[_i].cause);
}

START_TEST(a_header_is_not_believed_about_its_length) {
    put_file("a", "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x00{}", 10);
    assert_refused("a", "does not fit in a file of 10");
    put_file("a", "\0\0\0\x10\0\0\0\0{}", 10);
    ck_assert_int_eq(truncate("a", 1 << 29), 0);
    assert_refused("a", "the limit is 100000000");
}

START_TEST(shards_are_found_beside_their_index) {
    ck_assert_int_eq(mkdir("m", 0700), 0);
    put_safetensors("m/1", "{" ENTRY("a", "U8", "1", "0,1") ",'__metadata__':{'k':'v'}}", "A", 1);
    put_safetensors("m/2", "{" ENTRY("b", "U8", "1", "0,1") "}", "B", 1);
    ql_write_text("m/i", "{\"metadata\": {}, \"weight_map\": {\"b\": \"2\", \"a\": \"1\"}}");
    const ql_tensor_file *file = &open_model("m/i")->file;
    assert_same_bytes(ql_file_find(file, "a"), "A", 1);
    assert_same_bytes(ql_file_find(file, "b"), "B", 1);
    ck_assert(json_object_get(file->metadata, "k") && ql_disk_is(file->disk, "m/2"));

    ql_write_text("m/i", "{\"weight_map\": {\"a\": \"3\"}}");
    assert_refused("m/i", "m/3: cannot open");
    ql_write_text("m/i", "{\"weight_map\": {\"a\": \"2\"}}");
    assert_refused("m/i", "'a': its shard 2 does not hold it");
    ql_write_text("m/i", "{\"weight_map\": {\"a\": \"../m/1\"}}");
    assert_refused("m/i", "directory of the index");
    ql_write_text("m/i", "{\"weight_map\": {\"a\": \"i\"}}");
    assert_refused("m/i", "is not safetensors");
}

/* ---- .npy ---- */

START_TEST(npy_of_each_version_is_named_after_its_stem) {
    const float values[] = {1, 2};
    put_npy("my w.v2.npy", _i, "{\"shape\":(1L,2L),'fortran_order':False,'descr':'<f4'}", values,
            8);
    const ql_tensor *tensor = only_tensor("./my w.v2.npy");
    ck_assert_str_eq(tensor->name, "my w.v2");
    ck_assert_int_eq(tensor->shape.rank, 2);
    assert_same_bytes(tensor, values, 8);
}

START_TEST(big_endian_npy_is_swapped) {
    put_npy("a", 1, DICT("'>f2'", "False", "4,"), "12345678", 8);
    assert_same_bytes(only_tensor("a"), "21436587", 8);
    put_npy("a", 1, DICT("'>c8'", "False", ""), "12345678", 8);
    assert_same_bytes(only_tensor("a"), "43218765", 8);
    put_npy("a", 1, DICT("'>f8'", "False", ""), "12345678", 8);
    assert_same_bytes(only_tensor("a"), "87654321", 8);
}

static const int64_t fortran_shapes[][3] = {{2, 3, 4}, {1500, 1, 70}, {1, 2, 40000}, {33, 65, 35}};

START_TEST(fortran_order_f64_becomes_row_major_f32) {
    const int64_t *n = fortran_shapes[_i], count = n[0] * n[1] * n[2];
    double *stored = ql_allocate((size_t)count * 8);
    for (int64_t i = 0; i < count; i++)
        stored[i / (n[1] * n[2]) + i / n[2] % n[1] * n[0] + i % n[2] * n[0] * n[1]] = (double)i;
    char *dict =
        ql_format_text(DICT("'<f8'", "True", "%d, %d, %d"), (int)n[0], (int)n[1], (int)n[2]);
    put_npy("a", 1, dict, stored, (size_t)count * 8);
    float *floats = ql_allocate((size_t)count * 4);
    ck_assert(
        ql_read_span(&(ql_tensor_span){only_tensor("a"), 0, count * 8, true}, floats, NULL, NULL));
    int64_t right = 0;
    while (right < count && floats[right] == (float)right) right++;
    ck_assert_int_eq(right, count);
    free(floats);
    free(dict);
    free(stored);
}

START_TEST(npy_is_written_as_numpy_writes_it) {
    put_samples("a.npy", (sample[]){{"a", "F16", SHAPE(3)}, {0}});
    size_t size;
    char *bytes = get_file("a.npy", &size);
    ck_assert_mem_eq(bytes, "\x93NUMPY\1\0\x76\0" DICT("'<f2'", "False", "3,") " ", 68);
    ck_assert(bytes[127] == '\n' && size == 128 + 6);
    free(bytes);
}

static const bad_header bad_npy[] = {
    {DICT("'<f4'", "False", "2, 2"), 15, "bad.npy: tensor 'bad': the file is truncated"},
    {DICT("'<f4'", "False", "2, 2"), 17, "1 bytes follow"},
    {DICT("'<f4'", "False", "99999999999999999999999,"), 0, "impossibly large"},
    {DICT("'<f4'", "False", "-1,"), 0, "damaged"},
    {DICT("'<f4'", "False", "1,1,1,1,1,1,1,1,1"), 4, "limit of 8"},
    {DICT("'|O'", "False", "1,"), 8, "pickled"},
    {DICT("'<V2'", "False", "1,"), 2, "bfloat16"},
    {DICT("'<f16'", "False", "1,"), 16, "'<f16' is not one"},
    {DICT("''", "False", "1,"), 1, "is not one"},
    {DICT("[('a', '<f4')]", "False", "1,"), 4, "structured"},
    {"{'descr': '<f4', 'shape': ()}", 4, "damaged"},
};

START_TEST(bad_npy_is_refused) {
    put_npy("bad.npy", 1, bad_npy[_i].header, NULL, bad_npy[_i].bytes);
    assert_refused("bad.npy", bad_npy[_i].cause);
}

/* ---- Any container ---- */

static const char *const mistakes[][2] = {
    {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"},
    {"PK\3\4 archive/data.pkl", "zip archive"},
    {"\x80\4\x95 a pickle", "pickle"},
    {"<!DOCTYPE html>", "HTML"},
    {"{\"model_type\": \"gpt2\"}", "weight_map"},
    {"\x93NUMPY\4\1 and so on", "version 4.1"},
    {"just some words", "is not safetensors"},
    {"", "is empty"},
};

START_TEST(a_wrong_file_is_named_for_what_it_is) {
    ql_write_text("model.safetensors", mistakes[_i][0]);
    assert_refused("model.safetensors", mistakes[_i][1]);
}

START_TEST(only_regular_files_are_read) {
    assert_refused("absent", "absent: cannot open");
    assert_refused(".", "is a directory");
    ck_assert_int_eq(mkfifo("pipe", 0600), 0);
    assert_refused("pipe", "is a pipe");
}

START_TEST(every_truncation_is_refused_and_no_damage_is_fatal) {
    const char *path = (const char *[]){"a.safetensors", "a.npy", "a.gguf"}[_i];
    put_samples(path, (sample[]){{"w", "F32", SHAPE(2, 4)}, {0}});
    size_t size;
    char *bytes = get_file(path, &size);
    for (size_t at = 0; at < size; at++) {
        put_file("cut", bytes, at);
        assert_refused("cut", "cut: ");
        for (int bit = 0; bit < 8; bit++) {
            bytes[at] = (char)(bytes[at] ^ 1 << bit);
            put_file("hurt", bytes, size);
            bytes[at] = (char)(bytes[at] ^ 1 << bit);
            ql_model model;
            if (ql_model_open(&model, "hurt", NULL) && model.count > 0)
                free(get_tensor(model.file.tensors[0]));
            ql_model_close(&model);
        }
    }
    free(bytes);
}

START_TEST(a_write_that_fails_midway_is_reported_and_leaves_nothing) {
    ql_tensor_file file;
    ql_file_start(&file, "out");
    const ql_tensor *tensor = ql_file_add(&file, "w", ql_dtype_named("F64"), &SHAPE(8192), NULL);
    ck_assert(ql_file_create(&file, NULL));
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){32768, limit.rlim_max});
    static const double zeros[8192];
    qloom_error error;
    const bool written =
        ql_write_span(&(ql_tensor_span){tensor, 0, tensor->bytes, _i}, zeros, NULL, &error);
    setrlimit(RLIMIT_FSIZE, &limit);
    ck_assert(!written);
    ql_assert_contains(error.message, "out: cannot write it");
    ql_file_close(&file);
    ck_assert_int_eq(count_files(), 0);
}

START_TEST(names_are_made_safe_to_print) {
    const ql_label label = ql_printable("caf\xC3\xA9 \n\x1B\xC2\x9B\xFF\xE2\x80\xA8\xE2");
    ck_assert_str_eq(label.text, "caf\xC3\xA9 \\x0A\\x1B\\xC2\\x9B\\xFF\\xE2\\x80\\xA8\\xE2");
    char *name = ql_format_text("first%9000slast", "");
    const ql_label shortened = ql_printable(name);
    free(name);
    ck_assert(strstr(shortened.text, "first") && strstr(shortened.text, "... ") &&
              strstr(shortened.text, "last"));
}

START_TEST(the_first_nonfinite_value_is_found) {
    enum { LENGTH = 300001 };
    static const struct {
        qloom_type type;
        size_t width;
        uint64_t largest; /* the next pattern is an infinity */
    } types[] = {{QLOOM_F32, 4, 0xFF7FFFFF},
                 {QLOOM_F16, 2, 0xFBFF},
                 {QLOOM_BF16, 2, 0x7F7F},
                 {QLOOM_F64, 8, 0x7FEFFFFFFFFFFFFF}};
    const size_t width = types[_i].width;
    char *floats = ql_allocate(LENGTH * width);
    for (size_t i = 0; i < LENGTH; i++) memcpy(floats + i * width, &types[_i].largest, width);
    ck_assert_int_eq(ql_find_nonfinite(floats, types[_i].type, LENGTH, NULL), -1);
    for (size_t at = LENGTH - 1; at > 0; at /= 3) {
        const uint64_t infinity_or_nan = types[_i].largest + 1 + at % 2;
        memcpy(floats + at * width, &infinity_or_nan, width);
        ck_assert_int_eq(ql_find_nonfinite(floats, types[_i].type, LENGTH, NULL), (int64_t)at);
    }
    free(floats);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("containers");
    TCase *tests = case_in_directory(suite, "safetensors");
    tcase_add_test(tests, safetensors_may_be_unordered_unaligned_empty_or_scalar);
    tcase_add_test(tests, safetensors_is_written_aligned);
    tcase_add_loop_test(tests, no_header_length_is_mistaken_for_magic, 0, 5);
    tcase_add_loop_test(tests, bad_safetensors_is_refused, 0, COUNT(bad_safetensors));
    tcase_add_test(tests, a_header_is_not_believed_about_its_length);
    tcase_add_test(tests, shards_are_found_beside_their_index);

    tests = case_in_directory(suite, "npy");
    tcase_add_loop_test(tests, npy_of_each_version_is_named_after_its_stem, 1, 4);
    tcase_add_test(tests, big_endian_npy_is_swapped);
    tcase_add_loop_test(tests, fortran_order_f64_becomes_row_major_f32, 0, COUNT(fortran_shapes));
    tcase_add_test(tests, npy_is_written_as_numpy_writes_it);
    tcase_add_loop_test(tests, bad_npy_is_refused, 0, COUNT(bad_npy));

    tests = case_in_directory(suite, "any");
    tcase_add_loop_test(tests, a_wrong_file_is_named_for_what_it_is, 0, COUNT(mistakes));
    tcase_add_test(tests, only_regular_files_are_read);
    tcase_add_loop_test(tests, every_truncation_is_refused_and_no_damage_is_fatal, 0, 3);
    tcase_add_loop_test(tests, a_write_that_fails_midway_is_reported_and_leaves_nothing, 0, 2);
    tcase_add_test(tests, names_are_made_safe_to_print);
    tcase_add_loop_test(tests, the_first_nonfinite_value_is_found, 0, 4);
    return suite;
}
