/* A profile's text, sound and damaged. */
#include "generator/profile.h"

#include <stdlib.h>
#include <string.h>

#include "../support/process.h"
#include "generator/generate.h"

#define HEAD "qloom-profile 1\nisa avx2\n"
#define ID "0123456789abcdef"

enum { QUANTIZE_SLAB = 0, MATMUL_STREAMS = 5, MATMUL_AHEAD = 6 };

static ql_profile_line lines[] = {
    {{QLOOM_QUANTIZE, QLOOM_BF16, 0xFEDCBA9876543210}, {[QUANTIZE_SLAB] = 2048}, "a note"},
    {{QLOOM_MATMUL, QLOOM_F32, 1}, {[MATMUL_STREAMS] = 8, [MATMUL_AHEAD] = 512}, ""},
    {{QLOOM_DEQUANTIZE, QLOOM_F32, 1}, {0}, "another # note"},
};

enum { LINES = sizeof lines / sizeof *lines };

static char *write_sample(size_t *size) {
    char *text = NULL;
    FILE *stream = open_memstream(&text, size);
    ql_profile_write(&(ql_profile){.isa = "avx2", .lines = lines, .count = LINES}, stream);
    ck_assert_int_eq(fclose(stream), 0);
    return text;
}

typedef enum reading { REFUSED, AS_WRITTEN, OTHERWISE } reading;

static reading read_back(const char *text, size_t size) {
    ql_profile profile = {0};
    const bool is_read = ql_profile_parse(&profile, text, size, "p", NULL) == QLOOM_OK;
    bool same = profile.count == LINES && strcmp(profile.isa, "avx2") == 0;
    for (int i = 0; same && i < LINES; i++) {
        const ql_profile_line *line = ql_profile_find(&profile, lines[i].kernel);
        same = line && memcmp(line->value, lines[i].value, sizeof line->value) == 0;
    }
    ql_profile_free(&profile);
    return !is_read ? REFUSED : same ? AS_WRITTEN : OTHERWISE;
}

START_TEST(reads_what_it_wrote) {
    size_t size = 0;
    char *text = write_sample(&size);
    ql_assert_contains(text, "\nmatmul f32 0000000000000001 streams=8 ahead=512 ");
    ck_assert_int_eq(read_back(text, size), AS_WRITTEN);
    free(text);
}
END_TEST

START_TEST(no_cut_or_flipped_bit_changes_the_meaning_unnoticed) {
    size_t size = 0;
    char *text = write_sample(&size);
    const size_t end = (size_t)(strstr(text, "\nend ") - text);
    for (size_t at = 0; at < size; at++) {
        if (at <= end) ck_assert_int_eq(read_back(text, at), REFUSED);
        for (int bit = 0; bit < 8; bit++) {
            text[at] = (char)(text[at] ^ 1 << bit);
            ck_assert_int_ne(read_back(text, size), OTHERWISE);
            text[at] = (char)(text[at] ^ 1 << bit);
        }
    }
    free(text);
}
END_TEST

START_TEST(may_be_written_by_hand) {
    const char text[] = "\xEF\xBB\xBF# mine\r\nqloom-profile 1\r\n isa\tavx2\r\n"
                        "matmul f32 0000000000000001 ahead=512   streams=8\r\n"
                        "dequantize f32 0000000000000001\r\n"
                        "quantize bf16 fedcba9876543210 slab=2048# why\r\nend";
    ck_assert_int_eq(read_back(text, strlen(text)), AS_WRITTEN);
}
END_TEST

START_TEST(every_knob_of_version_1_is_read) {
    ql_profile profile = {0};
    ck_assert(ql_profile_read(&profile, QL_SOURCE_ROOT "/tests/release/v1/q4_0.profile", NULL));
    const int values[] = {2048, 2, 2, 32, 8192, 2, 512, 2, 96, 256};
    for (size_t k = 0; k < sizeof values / sizeof *values; k++) {
        const ql_kernel_id kernel = {ql_knobs[k].op, QLOOM_F32, 0xdc9482467d8d4255};
        ck_assert_int_eq(ql_profile_find(&profile, kernel)->value[k], values[k]);
    }
    ql_profile_free(&profile);
}
END_TEST

static const char *const refusals[][2] = {
    {"", "p:1: this is not a profile"},
    {"ggml.q4_0\n", "p:1: this is not a profile"},
    {"qloom-profile 2\n", "version is '2'"},
    {"qloom-profile 1\nend\n", "p:2: expected 'isa'"},
    {HEAD, "cut short"},
    {HEAD "pack f32 " ID "\nend\n", "p:3: expected quantize, dequantize, matmul or end"},
    {HEAD "quantize i8 " ID "\nend\n", "expected f32, f16 or bf16, not 'i8'"},
    {HEAD "matmul f16 " ID "\nend\n", "expected f32, not 'f16'"},
    {HEAD "quantize f32 ggml.q4_0\nend\n", "16 hexadecimal digits"},
    {HEAD "quantize f32 " ID " slab=7\nend\n", "which has slab=1024|2048|4096|8192 ahead="},
    {HEAD "quantize f32 " ID " streams=2\nend\n", "'streams=2' is no setting of quantize"},
    {HEAD "quantize f32 " ID " ahead=2 ahead=4\nend\n", "ahead is set twice"},
    {HEAD "matmul f32 " ID "\nmatmul f32 " ID "\nend\n", "p:4: this kernel is listed twice"},
    {HEAD "quantize\x80\nend\n", "byte 0x80 is not text"},
    {HEAD "end " ID "\n", "checksum does not match"},
    {HEAD "end\n" HEAD, "p:4: there is more after the end"},
};

START_TEST(says_what_is_wrong) {
    ql_profile profile = {0};
    qloom_error error;
    const char *text = refusals[_i][0];
    ck_assert_int_ne(ql_profile_parse(&profile, text, strlen(text), "p", &error), QLOOM_OK);
    ql_assert_contains(error.message, refusals[_i][1]);
    ql_profile_free(&profile);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("tune_profile");
    TCase *tests = ql_test_case(suite, "text");
    tcase_add_test(tests, reads_what_it_wrote);
    tcase_add_test(tests, no_cut_or_flipped_bit_changes_the_meaning_unnoticed);
    tcase_add_test(tests, may_be_written_by_hand);
    tcase_add_test(tests, every_knob_of_version_1_is_read);
    tcase_add_loop_test(tests, says_what_is_wrong, 0, sizeof refusals / sizeof *refusals);
    return suite;
}
