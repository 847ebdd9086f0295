/* Catalog files, definitions and {a,b} expansion. */
#include "generator/catalog.h"

#include <stdlib.h>
#include <unistd.h>

#include "language.h"

static ql_catalog catalog;

static void free_catalog(void) {
    ql_catalog_free(&catalog);
}

static qloom_status read_bytes(const char *bytes, size_t size) {
    char path[] = "qloom-XXXXXX";
    const int file = mkstemp(path);
    ck_assert(file >= 0 && write(file, bytes, size) == (ssize_t)size && close(file) == 0);
    const qloom_status status = ql_catalog_read(&catalog, path, &error);
    ck_assert_int_eq(unlink(path), 0);
    return status;
}

static void check_names(const char *expected) {
    char names[512];
    ql_writer out = ql_writer_on(names, sizeof names);
    for (size_t i = 0; i < catalog.count; i++)
        ql_print(&out, "%s%s", i > 0 ? " " : "", catalog.entries[i].name);
    ck_assert_str_eq(names, expected);
}

static const example expansions[] = {
    {"Bits = 4, block=32", "bits=4,block=32"},
    {"bits={2,4},block={8, 16}", "bits=2,block=8 bits=2,block=16 bits=4,block=8 bits=4,block=16"},
    {"ggml.q{{4,5}_1,8_0}", "ggml.q4_1 ggml.q5_1 ggml.q8_0"},
    {"bits=4,{,zero=int}", "bits=4, bits=4,zero=int"},
    {"recipe=(q={min(x,1),x})", "recipe=(q=min(x,1)) recipe=(q=x)"},
    {"bits={4,4} # {5,6}", "bits=4"},
    {"ggml.q5_*,axis=0", "ggml.q5_0,axis=0 ggml.q5_1,axis=0 ggml.q5_k,axis=0"},
    {"My-Q4 = bits=4", "my-q4"},
    {"bit = ggml.q4_0", "bit"},
};

START_TEST(expansion) {
    SUCCEEDS(ql_catalog_add(&catalog, expansions[_i].given, &error));
    check_names(expansions[_i].expected);
}
END_TEST

START_TEST(star_is_every_preset) {
    SUCCEEDS(ql_catalog_add(&catalog, "*", &error));
    for (size_t i = 0; i < catalog.count; i++)
        ck_assert_str_eq(catalog.entries[i].name, qloom_preset_name(i));
    ck_assert_ptr_null(qloom_preset_name(catalog.count));
}
END_TEST

START_TEST(file_syntax) {
    static const char text[] = "\xEF\xBB\xBF# A comment (\r\n\r\n"
                               "Mine =\r\n  bits=3,  # why\r\n\r\n  block=48, recipe=(\r\n"
                               "    q = x  # more, )\r\n  )\r\n"
                               "wide = MINE, bits=5\n"
                               "wide,block={16,\n32}";
    SUCCEEDS(read_bytes(text, strlen(text)));
    check_names("mine wide wide,block=16 wide,block=32");
    ck_assert(catalog.entries[1].is_preset && !catalog.entries[2].is_preset);
    ck_assert_str_eq(catalog.entries[2].text, "bits=5,block=16,recipe=(q=x)");

    static qloom_scheme scheme;
    SUCCEEDS(ql_catalog_parse(&catalog, "mine", &scheme, &error));
    ck_assert_int_eq(ql_scheme_of(&scheme)->format.block, 48);
}
END_TEST

START_TEST(builtin_catalogs_are_ordinary_ones) {
    SUCCEEDS(ql_catalog_read(&catalog, QL_SOURCE_ROOT "/presets/ggml.catalog", &error));
    ck_assert_str_eq(catalog.entries[0].name, "ggml.q4_0");
}
END_TEST

static const example refusals[] = {
    {"bits=4\n\n# two\nbits=99\n", ":4: bits=99: expected"},
    {"bits=4,\nblock=8\nbitz=4,block=32", ":3: unknown key 'bitz' (did you mean 'bits'?)"},
    {"# one\rbits=4\r\nbits=99\r", ":3: bits=99: expected"},
    {"granularity=token", ":1: unknown key 'granularity'"},
    {"mine = ggml.q4_9", "unknown preset 'ggml.q4_9'"},
    {"my.loop = my.loop", "unknown preset 'my.loop'"},
    {"a = bits=4\na = bits=5", ":2: preset 'a' is already another scheme"},
    {"ggml.q4_0 = bits=4", "already another scheme"},
    {"my scheme = bits=4", "cannot name a preset"},
    {"\nrecipe=(q = x\nbits=4\n", ":2: 'recipe=(q = x bits=4': a '(' is never closed"},
    {"bits={4,99}", "(in 'bits=99')"},
    {"bits={4,8", "'{' is never closed"},
    {"bits=4}", "'}' does not match"},
    {"recipe=(q={x)}", "')' does not match"},
    {"bits={{{{{{{{{4}}}}}}}}}", "nest over 8 deep"},
    {"nothing.*", "no preset starts with 'nothing.'"},
};

START_TEST(refusal) {
    const char *text = refusals[_i].given;
    REFUSES(read_bytes(text, strlen(text)), QLOOM_BAD_SCHEME, refusals[_i].expected);
    ck_assert_ptr_eq(strstr(error.message, "qloom-"), error.message);
}
END_TEST

START_TEST(limits) {
    REFUSES(ql_catalog_add(&catalog, repeated("", "bits={1,2},", 200, ""), &error),
            QLOOM_BAD_SCHEME, "limit of 10000 schemes");
    REFUSES(ql_catalog_add(&catalog, repeated("", "bits=4,", 5000, ""), &error), QLOOM_BAD_SCHEME,
            "longer than the limit");
    ck_assert_uint_eq(catalog.count, 0);
}
END_TEST

START_TEST(unreadable_files) {
    REFUSES(ql_catalog_read(&catalog, "no/such.catalog", &error), QLOOM_BAD_ARGUMENT,
            "no/such.catalog: cannot read");
    REFUSES(ql_catalog_read(&catalog, ".", &error), QLOOM_BAD_ARGUMENT, "cannot read");
    REFUSES(read_bytes("b\0i\0", 4), QLOOM_BAD_ARGUMENT, "UTF-16");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("catalog");
    TCase *entries = ql_test_case(suite, "entries");
    tcase_add_checked_fixture(entries, NULL, free_catalog);
    tcase_add_loop_test(entries, expansion, 0, COUNT(expansions));
    tcase_add_test(entries, star_is_every_preset);
    tcase_add_test(entries, file_syntax);
    tcase_add_test(entries, builtin_catalogs_are_ordinary_ones);
    tcase_add_loop_test(entries, refusal, 0, COUNT(refusals));
    tcase_add_test(entries, limits);
    tcase_add_test(entries, unreadable_files);
    return suite;
}
