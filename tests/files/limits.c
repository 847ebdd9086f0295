/* Past each stated limit the command refuses, within a cap on its memory and CPU time. */
#include <stdlib.h>
#include <unistd.h>

#include "fixture.h"
#include "models/containers/containers.h"
#include "models/memory.h"

#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT(bugprone-reserved-identifier) */
#endif

/* A sanitizer reserves terabytes, so it has to keep the cap itself. */
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define CAPS "ulimit -t 60 && export ASAN_OPTIONS=$ASAN_OPTIONS:hard_rss_limit_mb=1000"
#else
#define CAPS "ulimit -t 5 && ulimit -d 400000"
#endif
static const char capped_shell[] = CAPS " && exec \"$@\"";
#define CAPPED(...) QL_RUN("sh", "-c", capped_shell, "sh", QL_COMMAND, __VA_ARGS__)

/* Text that is printed that many times. A %d in it counts them, from 1. */
typedef struct piece {
    const char *text;
    int times;
} piece;

static void put_pieces(const piece *pieces) {
    FILE *file = ql_need(fopen("input", "w"));
    for (; pieces->text; pieces++)
        for (int i = 1; i <= pieces->times; i++) fprintf(file, pieces->text, i);
    ck_assert_int_eq(fclose(file), 0);
}

typedef struct excess {
    const char *refusal;
    piece pieces[6];
} excess;

static const excess catalogs[] = {
    {"limit of 32768 bytes", {{"bits=4,", 1000000}}},
    {"with its presets, is longer than the limit of 32768 bytes",
     {{"a = recipe=(q=x", 1}, {"*1", 4000}, {")\n", 1}, {"a,", 16000}}},
    {"canonical text is over the limit", {{"recipe=(q=x", 1}, {"*1", 16000}, {")", 1}}},
    {"nests over 64 deep", {{"recipe=(q=", 1}, {"(", 16000}, {"x", 1}, {")", 16001}}},
    {"limit of 512 operations", {{"recipe=(q=x", 1}, {"+%d", 6000}, {")", 1}}},
    {"16 calls of decode()",
     {{"decode=(level", 1}, {"*1", 8000}, {"),recipe=(y=0", 1}, {"+decode(q)", 1600}, {")", 1}}},
    {"braces nest over 8 deep", {{"{", 16000}, {"}", 16000}}},
    {"expands to more than the limit of 10000", {{"bits={1,2},", 2900}}},
    {":10001: the catalog is over the limit of 10000", {{"my.scheme%1$d = block=%1$d\n", 100000}}},
    {":2: the catalog is over the limit of 10000",
     {{"bits=4{,,,,,,,,,}{,,,,,,,,,}{,,,,,,,,,}{,,,,,,,,,}\n", 100000}}},
    {"the catalog is over the limit of 10000", {{"ggml.q8_0*\n", 1000000}}},
    {"limit of 16 MiB", {{"#%4096d\n", 4096}}},
};

START_TEST(a_catalog) {
    put_pieces(catalogs[_i].pieces);
    ql_expect(CAPPED("gen", "-c", "input", "-o", "out"), 1, catalogs[_i].refusal);
}

static const excess profiles[] = {
    {":100003: the profile is over the limit of 100000 kernels",
     {{"qloom-profile 1\nisa avx2\n", 1}, {"quantize f32 %016d\n", 200000}}},
    {"limit of 16 MiB", {{"#%4096d\n", 4096}}},
};

START_TEST(a_profile) {
    put_pieces(profiles[_i].pieces);
    ql_expect(CAPPED("gen", "bits=4", "--profile", "input", "-o", "out"), 1, profiles[_i].refusal);
}

START_TEST(a_model_given_as_text) {
    put_safetensors("input", "{}", NULL, 1 << 30);
    ql_expect(CAPPED("gen", "-c", "input", "-o", "out"), 1, "it is binary");
    ql_expect(CAPPED("gen", "bits=4", "--profile", "input", "-o", "out"), 1, "it is binary");
}

static void expect_refusal(const char *cause) {
    ql_expect(CAPPED("quantize", "input", "-s", "bits=8", "-o", "out"), 1, cause);
    ck_assert_int_eq(count_files(), 1);
}

#define BYTES(text) text, sizeof(text) - 1
#define HALF_A_GIGABYTE "\0\0\0\x20"
#define ONE "\1\0\0\0\0\0\0\0"

/* Each starts a file of a gigabyte, which is otherwise zeros. */
static const struct {
    const char *refusal, *bytes;
    size_t count;
} headers[] = {
    {"the limit is 100000000", BYTES(HALF_A_GIGABYTE "\0\0\0\0{")},
    {"the limit is 100000000", BYTES("{\"weight_map\": {\"a long name\": \"of a shard\"")},
    {"the limit is 100000000", BYTES("\x93NUMPY\2\0" HALF_A_GIGABYTE)},
    {"the limit is 100000000", BYTES("GGUF\3\0\0\0" ONE ONE HALF_A_GIGABYTE)},
    {"the limit is 100000000", /* an array of empty strings */
     BYTES("GGUF\3\0\0\0" ONE ONE ONE "k\x09\0\0\0\x08\0\0\0" HALF_A_GIGABYTE)},
    {"GGUF allows 4", BYTES("GGUF\3\0\0\0" ONE "\0\0\0\0\0\0\0\0" ONE "w" HALF_A_GIGABYTE)},
};

START_TEST(a_header) {
    put_file("input", headers[_i].bytes, headers[_i].count);
    ck_assert_int_eq(truncate("input", 1 << 30), 0);
    expect_refusal(headers[_i].refusal);
}

/* Returns a string to free. */
static char *spell(const piece *pieces) {
    put_pieces(pieces);
    return get_file("input", &(size_t){0});
}

static const excess safetensors[] = {
    {"limit of 8",
     {{"{'w':{'dtype':'F32','data_offsets':[0,0],'shape':[", 1}, {"1,", 1000000}, {"0]}}", 1}}},
    {"impossibly large",
     {{"{'w':{'dtype':'F32','data_offsets':[0,0],'shape':[67108864,67108865]}}", 1}}},
    {"depth", {{"{'w':", 1}, {"[", 1000000}}},
    {"limit of 32768 bytes",
     {{"{'__metadata__':{'qloom.version':'1','qloom.tensors':'{\\'w\\':{\\'shape\\':[1],"
       "\\'type\\':\\'f32\\',\\'scheme\\':\\'",
       1},
      {"bits=4,", 1000000},
      {"\\'}}'}}", 1}}},
};

START_TEST(a_safetensors_entry) {
    char *json = spell(safetensors[_i].pieces);
    put_safetensors("input", json, NULL, 0);
    free(json);
    expect_refusal(safetensors[_i].refusal);
}

START_TEST(an_npy_shape) {
    char *dict = spell((piece[]){{"{'shape': (", 1}, {"1, ", 1000000}, {0}});
    put_npy("input", 2, dict, NULL, 0);
    free(dict);
    expect_refusal("limit of 8");
}

START_TEST(many_square_layers_with_biases) {
    enum { TENSORS = 2 * 10000 };
    static char names[TENSORS][16];
    static sample samples[TENSORS + 1];
    for (int i = 0; i < TENSORS; i++) {
        snprintf(names[i], sizeof *names, "%d.%s", i / 2, i % 2 ? "bias" : "weight");
        samples[i] = (sample){names[i], "F32", i % 2 ? SHAPE(2) : SHAPE(2, 2)};
    }
    put_samples("input", samples);
    interpret();
    ql_expect(CAPPED("explore", "input", "bits=8", "--threads=1"), 0, "10000 of 20000 tensors");
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("limits");
    TCase *tests = case_in_directory(suite, "past them");
    tcase_add_loop_test(tests, a_catalog, 0, COUNT(catalogs));
    tcase_add_loop_test(tests, a_profile, 0, COUNT(profiles));
    tcase_add_test(tests, a_model_given_as_text);
    tcase_add_loop_test(tests, a_header, 0, COUNT(headers));
    tcase_add_loop_test(tests, a_safetensors_entry, 0, COUNT(safetensors));
    tcase_add_test(tests, an_npy_shape);
    tcase_add_test(tests, many_square_layers_with_biases);
    return suite;
}
