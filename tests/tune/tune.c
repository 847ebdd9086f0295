/* Tuning real kernels. Whatever the clock says, only what is true of any profile is asserted. */
#include "measure/tune/tune.h"

#include <stdlib.h>
#include <string.h>

#include "../support/process.h"
#include "api/kernel.h"
#include "generator/on_demand.h"
#include "measure/check/check.h"
#include "measure/tune/track.h"

/* In no catalog, so that a lookup finds what a test has loaded. */
#define ODD "bits=5,block=96,scale=bf16,zero=int"

#define EXPECT_OK(call) ck_assert_msg((call) == 0, "%s", error.message)

static qloom_error error;

static qloom_scheme parse(const char *text) {
    qloom_scheme scheme;
    EXPECT_OK(qloom_scheme_parse(&scheme, text, &error));
    return scheme;
}

static double a_second_a_reading(void) {
    static double now;
    return ++now;
}

static const ql_codelets *codelets_of(const qloom_scheme *scheme, qloom_op op) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = ql_usable_isa(0)};
    ql_kernel kernel;
    EXPECT_OK(ql_find_kernel(&kernel, ql_scheme_of(scheme), op, QLOOM_F32, &options, &error));
    ck_assert_ptr_nonnull(kernel.codelets);
    return kernel.codelets;
}

/* ---- Knobs ---- */

static int extreme_value(const ql_knob *knob, bool greatest) {
    const int *value = knob->values;
    while (greatest && value[1]) value++;
    return *value;
}

static void write_extreme_profile(const char *path, const char *isa, bool greatest) {
    const qloom_scheme scheme = parse(ODD);
    ql_profile profile = {0};
    snprintf(profile.isa, sizeof profile.isa, "%s", isa);
    for (qloom_op op = 0; qloom_op_name(op); op++) {
        ql_profile_line line = {.kernel = {op, QLOOM_F32, ql_scheme_id(&scheme)}};
        for (int k = 0; k < QL_KNOBS; k++)
            if (ql_knobs[k].op == op) line.value[k] = extreme_value(&ql_knobs[k], greatest);
        if (QL_TUNED_OPS >> op & 1) EXPECT_OK(ql_profile_add(&profile, &line, &error));
    }
    FILE *file = fopen(path, "w");
    ql_profile_write(&profile, file);
    ck_assert_int_eq(fclose(file), 0);
    ql_profile_free(&profile);
}

START_TEST(kernels_from_an_extreme_profile_pass_the_checker) {
    const char *isa = ql_usable_isa(0);
    const qloom_scheme scheme = parse(ODD);
    write_extreme_profile("p", isa, _i);
    ql_expect(QL_QLOOM("gen", ODD, "--profile=p", "--pack", "--type=f32",
                       "--op=quantize,dequantize,matmul", "-o", "pack"),
              0, "");
    ql_expect(QL_RUN("sh", "-c", "clang -O1 -fPIC -shared pack/*.c -lm -o pack.so"), 0, "");
    EXPECT_OK(qloom_load_pack("pack.so", &error));

    for (const ql_knob *knob = ql_knobs; knob < ql_knobs + QL_KNOBS; knob++) {
        const char *tuning = (const char *)&codelets_of(&scheme, knob->op)->tuning;
        if (knob->member)
            ck_assert_int_eq(*(const int *)(tuning + knob->offset), extreme_value(knob, _i));
    }
    const ql_check_request request = {&scheme, ODD, QLOOM_F32, QL_TUNED_OPS, &isa, 1, .seed = 1};
    EXPECT_OK(ql_check(&request, NULL, &error));
}
END_TEST

/* The second scheme's weights are stored transposed. */
START_TEST(each_value_is_held_to_the_bits_of_the_default) {
    const qloom_scheme scheme = parse(_i ? "bits=8,block=channel" : "ggml.q4_0");
    const char *isa = ql_usable_isa(0);
    EXPECT_OK(ql_ensure_kernels(&scheme, 1, QL_PRODUCT_OPS, 1 << QLOOM_F32, isa, &error));
    for (const ql_knob *knob = ql_knobs; knob < ql_knobs + QL_KNOBS; knob++) {
        if (knob->course == QL_UNTIMED) continue;
        ql_codelets codelets = *codelets_of(&scheme, knob->op);
        ql_track track = {&scheme, QLOOM_F32, isa,
                          knob,    &codelets, .stopwatch = a_second_a_reading};
        EXPECT_OK(ql_track_open(&track, &error));
        for (const int *value = knob->values; *value; value++)
            ck_assert_msg(ql_track_agrees(&track, *value), "%s=%d", knob->member, *value);
        ((char *)track.expected)[track.size - 1] ^= 1;
        ck_assert(!ql_track_agrees(&track, 0));
        ql_track_close(&track);
    }
}
END_TEST

/* ---- Sessions ---- */

/* Returns the progress report, for the caller to free. */
static char *tune_three(double budget, size_t expected_lines) {
    const char *const texts[] = {"bits=3,block=40", "block=40,bits=3", "bits=6,block=40"};
    qloom_scheme schemes[3];
    ql_named_scheme named[3];
    for (int i = 0; i < 3; i++) {
        schemes[i] = parse(texts[i]);
        named[i] = (ql_named_scheme){texts[i], &schemes[i]};
    }
    const char *isa = ql_usable_isa(0);
    EXPECT_OK(ql_ensure_kernels(schemes, 3, QL_TUNED_OPS & QL_TENSOR_OPS, 1, isa, &error));
    char *report = NULL;
    size_t size = 0;
    const ql_tune_request request = {named,
                                     3,
                                     isa,
                                     1 << QLOOM_DEQUANTIZE,
                                     1 << QLOOM_F32,
                                     budget,
                                     a_second_a_reading,
                                     a_second_a_reading,
                                     open_memstream(&report, &size)};
    ql_profile profile = {0};
    EXPECT_OK(ql_tune(&request, &profile, &error));
    ck_assert_int_eq(fclose(request.progress), 0);
    ck_assert_uint_eq(profile.count, expected_lines);
    ql_profile_free(&profile);
    return report;
}

START_TEST(a_scheme_under_two_names_is_timed_once) {
    char *report = tune_three(1e9, 2);
    ql_assert_contains(report, "f32 bits=6,block=40: nothing beats the default");
    ql_assert_contains(report, "timed 2 kernels");
    free(report);
}
END_TEST

START_TEST(no_kernel_is_begun_after_the_budget) {
    char *report = tune_three(5, 1);
    ql_assert_contains(report, "the budget ran out: 1 more");
    free(report);
}
END_TEST

/* ---- The commands ---- */

#define GEN(...) QL_QLOOM("gen", "--op=quantize,dequantize", "--type=f32", __VA_ARGS__)

static void expect_usable(const char *path) {
    ql_profile profile = {0};
    ck_assert_msg(ql_profile_read(&profile, path, &error), "%s", error.message);
    ck_assert_uint_eq(profile.count, 1);
    ql_profile_free(&profile);
    const ql_outcome outcome = GEN(ODD, "--profile", path, "-o", "out");
    ql_expect(outcome, 0, "wrote out/");
    ck_assert_ptr_null(strstr(outcome.err, "does not cover"));
}

START_TEST(tune_writes_a_profile_that_gen_takes) {
    ql_expect(QL_QLOOM("tune", ODD, "--op=quantize", "-o", "p"), 0, "timed 1 kernels");
    expect_usable("p");
}
END_TEST

START_TEST(the_emitted_program_prints_a_profile_that_gen_takes) {
    ql_expect(QL_QLOOM("tune", ODD, "--op=dequantize", "--emit", "-o", "src"), 0, "./tune >");
    ql_expect(QL_RUN("sh", "-c", "clang -std=gnu11 -ffp-contract=off src/*.c -lm -o tune"), 0, "");
    const ql_outcome outcome = QL_RUN("./tune");
    ql_expect(outcome, 0, "timed 1 kernels");
    ql_write_text("p", outcome.out);
    expect_usable("p");
    ql_expect(QL_RUN("./tune", "soon"), 2, "usage:");
}
END_TEST

START_TEST(a_profile_gives_the_same_sources_every_time) {
    write_extreme_profile("p", "portable", true);
    ql_expect(GEN(ODD, "--isa=portable", "--profile=p", "-o", "first"), 0, "");
    ql_expect(GEN(ODD, "--isa=portable", "--profile=p", "-o", "second"), 0, "");
    ql_expect(GEN(ODD, "--isa=portable", "-o", "plain"), 0, "");
    ck_assert_int_eq(QL_RUN("cmp", "first/kernels.c", "second/kernels.c").status, 0);
    ck_assert_int_eq(QL_RUN("grep", "-q", "quantize_ahead = 4", "first/kernels.c").status, 0);
    ck_assert_int_eq(QL_RUN("grep", "-q", "quantize_ahead = 4", "plain/kernels.c").status, 1);
}
END_TEST

/* A Xeon that was tuned as avx512 now has amx for its best ISA. */
START_TEST(a_profile_for_avx512_serves_amx) {
    write_extreme_profile("p", "avx512", true);
    ql_expect(GEN(ODD, "--isa=amx", "--profile=p", "-o", "out"), 0, "");
    ck_assert_int_eq(QL_RUN("grep", "-q", "quantize_ahead = ", "out/kernels.c").status, 0);
}
END_TEST

START_TEST(gen_says_why_a_profile_does_not_apply) {
    write_extreme_profile("p", "portable", true);
    ql_write_text("cut", "qloom-profile 1\nisa portable\n");
    ql_expect(GEN(ODD, "--isa=avx2", "--profile=p", "-o", "out"), 1, "profile is for portable");
    ql_expect(GEN(ODD, "--profile=cut", "-o", "out"), 1, "cut:2: the profile is cut short");
    ql_expect(GEN(ODD, "--profile=absent", "-o", "out"), 1, "absent: cannot read the profile");
    ck_assert_uint_eq(ql_count_paths("out"), 0);
    ql_expect(GEN("bits=4", "--isa=portable", "--profile=p", "-o", "out"), 0, "does not cover 1");
}
END_TEST

START_TEST(tune_refuses_bad_usage_before_it_starts) {
    ql_expect(QL_QLOOM("tune", ODD), 2, "with -o");
    ql_expect(QL_QLOOM("tune", ODD, "-o", "p", "--op=pack"), 2, "can be tuned");
    ql_expect(QL_QLOOM("tune", ODD, "-o", "p", "--budget=0"), 2, "budget");
    ql_expect(QL_QLOOM("tune", ODD, "-o", "p", "--isa=vax"), 1, "no templates for the ISA 'vax'");
    ql_expect(QL_QLOOM("tune", ODD, "-o", "absent/p"), 1, "absent/p: cannot create it");
    ql_expect(QL_QLOOM("tune", ODD, "-o", "."), 1, "is a directory");
    ck_assert_uint_eq(ql_count_paths("p*"), 0);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("tune");
    TCase *tests = ql_test_case(suite, "tune");
    ql_add_sandbox(tests);
    tcase_add_loop_test(tests, kernels_from_an_extreme_profile_pass_the_checker, 0, 2);
    tcase_add_loop_test(tests, each_value_is_held_to_the_bits_of_the_default, 0, 2);
    tcase_add_test(tests, a_scheme_under_two_names_is_timed_once);
    tcase_add_test(tests, no_kernel_is_begun_after_the_budget);
    tcase_add_test(tests, tune_writes_a_profile_that_gen_takes);
    tcase_add_test(tests, the_emitted_program_prints_a_profile_that_gen_takes);
    tcase_add_test(tests, a_profile_gives_the_same_sources_every_time);
    tcase_add_test(tests, a_profile_for_avx512_serves_amx);
    tcase_add_test(tests, gen_says_why_a_profile_does_not_apply);
    tcase_add_test(tests, tune_refuses_bad_usage_before_it_starts);
    return suite;
}
