/* --size, --bits and --curve, through the real command. */
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "calibrated.h"

enum { LAYERS = 8, WEIGHTS = 8 * LAYER_INPUTS };

#define WIDTHS "-s", "bits={2,3,4,5,6,8},block=32,scale=f16"
#define MEASURED "--importance", "statistics"

static void put_layers(void) {
    interpret();
    put_calibrated("in", "statistics", LAYERS);
}

static double bits_in(const char *path, int layer) {
    char name[32];
    snprintf(name, sizeof name, "blk.%d.up.weight", layer);
    return 8.0 * (double)ql_stored_bytes(weight_named(open_model(path), name)) / WEIGHTS;
}

static double divergence_of(const char *path) {
    double total = 0;
    for (int layer = 0; layer < LAYERS; layer++) total += ldexp(output_error(path, layer), layer);
    return total;
}

START_TEST(bits_go_where_they_count) {
    const char *said = QLOOM(0, "quantize", "in", "--bits", "4.5", WIDTHS, MEASURED, "-o", "q");
    const double expected = strtod(strstr(said, "of about ") + strlen("of about "), NULL);
    double mean = 0;
    for (int layer = 0; layer < LAYERS; layer++) mean += bits_in("q", layer) / LAYERS;
    ck_assert_double_eq(mean, 4.5);
    ck_assert_double_gt(bits_in("q", LAYERS - 1), bits_in("q", 0) + 1);

    QLOOM(0, "quantize", "in", "-s", "bits=4,block=32,scale=f16", MEASURED, "-o", "even");
    const double found = divergence_of("q");
    ck_assert_double_lt(found, 0.75 * divergence_of("even"));
    ck_assert_msg(found < expected && found > expected / 3, "%g, not %g", found, expected);

    QLOOM(0, "quantize", "in", "--plan", "q.plan", MEASURED, "-o", "again");
    ql_expect(QL_RUN("cmp", "q", "again"), 0, "");
}

static int64_t size_of(const char *path) {
    struct stat status;
    ck_assert_int_eq(stat(path, &status), 0);
    return status.st_size;
}

/* In files this small, the room that is left for a header is several percent. */
START_TEST(the_whole_file_fits) {
    put_calibrated("in.gguf", "statistics", LAYERS);
    QLOOM(0, "quantize", "in.gguf", "--size", "12KiB", "-s", "ggml.q{4_0,5_0,8_0}", MEASURED, "-o",
          "q.gguf");
    ck_assert_int_le(size_of("q.gguf"), 12288);
    ck_assert_int_gt(size_of("q.gguf"), 11000);
    QLOOM(0, "quantize", "in", "--size", "16k", WIDTHS, MEASURED, "-o", "q");
    ck_assert_int_le(size_of("q"), 16000);
    ck_assert_int_gt(size_of("q"), 13000);
}

START_TEST(rules_come_first) {
    QLOOM(0, "quantize", "in", "--bits=3", WIDTHS, MEASURED, "--tensor=blk.0.*=bits=8,block=32",
          "--exclude=blk.1.*", "-o", "q");
    ck_assert_double_eq(bits_in("q", 0), 9);
    ck_assert_double_eq(bits_in("q", 1), 32);
}

START_TEST(the_curve_falls) {
    json_t *report = ql_expect_json(QL_QLOOM("plan", "in", "--curve", WIDTHS, MEASURED, "--json"));
    const json_t *points = json_object_get(report, "curve");
    ck_assert_uint_gt(json_array_size(points), 10);
    for (size_t i = 1; i < json_array_size(points); i++)
        ck_assert_double_lt(
            json_real_value(json_object_get(json_array_get(points, i), "divergence")),
            json_real_value(json_object_get(json_array_get(points, i - 1), "divergence")));
    json_decref(report);
    ql_assert_contains(QL_QLOOM("plan", "in", "--curve", "-s", "ggml.q4_0", MEASURED).out,
                       " 4.50 ");
}

static const struct {
    const char *option, *statistics;
    int status;
    const char *cause;
} mistakes[] = {
    {"--bits=2", "statistics", 1, "too small: with these schemes, the least is 4.50 bits"},
    {"--bits=many", "statistics", 2, "--bits takes a number"},
    {"--size=3Q", "statistics", 2, "--size takes bytes"},
    {"--bits=5", "in", 1, "needs a file from qloom-calibrate"},
    {"--bits=5", "fewer", 1, "no sensitivity for tensor 'blk.7.up.weight'; decide those with"},
};

START_TEST(a_mistake_is_named) {
    put_calibrated("other", "fewer", LAYERS - 1);
    ql_expect(QL_QLOOM("quantize", "in", mistakes[_i].option, "-s", "ggml.q4_0", "--importance",
                       mistakes[_i].statistics, "-o", "q"),
              mistakes[_i].status, mistakes[_i].cause);
    ck_assert_uint_eq(ql_count_paths("q*"), 0);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("budget");
    TCase *tests = case_in_directory(suite, "budget");
    tcase_add_checked_fixture(tests, put_layers, NULL);
    tcase_add_test(tests, bits_go_where_they_count);
    tcase_add_test(tests, the_whole_file_fits);
    tcase_add_test(tests, rules_come_first);
    tcase_add_test(tests, the_curve_falls);
    tcase_add_loop_test(tests, a_mistake_is_named, 0, COUNT(mistakes));
    return suite;
}
