/* --size, --bits, --speed and --curve, through the real command. */
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "calibrated.h"
#include "measure/budget/budget.h"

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

static double expectation_in(const char *said) {
    return strtod(strstr(said, "of about ") + strlen("of about "), NULL);
}

START_TEST(bits_go_where_they_count) {
    const double expected =
        expectation_in(QLOOM(0, "quantize", "in", "--bits", "4.5", WIDTHS, MEASURED, "-o", "q"));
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

START_TEST(experts_are_tried_with_their_own_covariances) {
    put_calibrated_experts("in", "statistics", _i);
    const double expected = expectation_in(
        QLOOM(0, "quantize", "in", "--bits=4.5", "-s", "ggml.q4_0", MEASURED, "-o", "q"));
    QLOOM(0, "quantize", "in", "--plan", "q.plan", MEASURED, "--no-feedback", "-o", "weighed");
    ck_assert_double_gt(expected, output_error("q", 0));
    ck_assert_double_lt(expected, 0.8 * output_error("weighed", 0));
}

/* Its weights lie on four uneven levels, times a scale for each block. */
START_TEST(a_codebook_is_fitted_and_saved) {
    static const float levels[] = {-1, -0.15F, 0.1F, 0.7F};
    float weights[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++)
        weights[i] = levels[(i + i / 7) % 4] * (float)(1 + i / 32 % 5) + (float)(_i * (i / 32 % 3));
    put_safetensors("in",
                    "{'blk.0.up.weight':{'dtype':'F32','shape':[8,256],'data_offsets':[0,8192]}}",
                    weights, sizeof weights);
    QLOOM(0, "quantize", "in", "--bits=4", "-s",
          _i ? "element=table,bits=2,block=32,zero=bias" : "element=table,bits=2,block=32",
          MEASURED, "-o", "q");
    QLOOM(0, "dequantize", "q", "-o", "back");
    float *found = get_tensor(open_model("back")->file.tensors[0]);
    for (int i = 0; i < WEIGHTS; i++) ck_assert_float_eq_tol(found[i], weights[i], 0.05F);
    free(found);
    QLOOM(0, "quantize", "in", "--plan", "q.plan", MEASURED, "-o", "again");
    ql_expect(QL_RUN("cmp", "q", "again"), 0, "");
}

/* Each of four tensors can be small and slow, fast and coarse, or large and exact. */
static const struct {
    int64_t bytes;
    double seconds, divergence;
} purchases[] = {{4, INFINITY, 10}, {4, 12, 16}, {4, 4, 30}, {12, 8, 0}, {8, 6, 9}};

START_TEST(the_choice_keeps_to_both_limits) {
    ql_menu_offer offers[4][3];
    ql_menu menus[4];
    for (int i = 0; i < COUNT(menus); i++) {
        offers[i][0] = (ql_menu_offer){.bill = {1, 5, 1 + i}};
        offers[i][1] = (ql_menu_offer){.bill = {1, 1, 3 * (1 + i)}};
        offers[i][2] = (ql_menu_offer){.bill = {3, 2, 0}};
        menus[i] = (ql_menu){.offers = offers[i], .count = 3};
    }
    ql_budget budget = {.menus = menus, .count = COUNT(menus)};
    const ql_bill bill = ql_spend(&budget, purchases[_i].bytes, purchases[_i].seconds);
    ck_assert(bill.bytes <= purchases[_i].bytes && bill.seconds <= purchases[_i].seconds);
    ck_assert_double_eq(bill.divergence, purchases[_i].divergence);
}

/* No CPU is as slow as the one speed, or as fast as the other. */
START_TEST(a_speed_is_measured) {
    ql_assert_contains(QLOOM(1, "plan", "in", "--speed=1", "-s", "ggml.q4_0", MEASURED),
                       "--speed needs");
    unsetenv("QLOOM_ISA");
    const char *said = QLOOM(0, "quantize", "in", "--speed=0.001", "--batch=4", "-s", "ggml.q8_0",
                             "--exclude=blk.0.*", MEASURED, "-o", "q");
    ql_assert_contains(said, "--speed leaves out tensor 'blk.0.up.weight'");
    ql_assert_contains(said, "planned 8.50 bits a weight and ");
    ql_assert_contains(QLOOM(1, "plan", "in", "--speed=1e12", "-s", "ggml.q8_0", MEASURED),
                       "the speed is too high: with these schemes, the fastest is 8.50 bits");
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

START_TEST(a_mix_is_no_candidate) {
    ql_assert_contains(QLOOM(1, "plan", "in", "--bits=5", "-s", "q4_k_m", MEASURED), "its own mix");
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
    {"--speed=0", "statistics", 2, "--speed takes tokens a second"},
    {"--batch=8", "statistics", 2, "--batch goes with --speed"},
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
    tcase_add_loop_test(tests, experts_are_tried_with_their_own_covariances, 0, 2);
    tcase_add_loop_test(tests, a_codebook_is_fitted_and_saved, 0, 2);
    tcase_add_loop_test(tests, the_choice_keeps_to_both_limits, 0, COUNT(purchases));
    tcase_add_test(tests, a_speed_is_measured);
    tcase_add_test(tests, the_whole_file_fits);
    tcase_add_test(tests, a_mix_is_no_candidate);
    tcase_add_test(tests, rules_come_first);
    tcase_add_test(tests, the_curve_falls);
    tcase_add_loop_test(tests, a_mistake_is_named, 0, COUNT(mistakes));
    return suite;
}
