/* Tuning real kernels. Whatever the clock says, only what is true of any profile is asserted. */
#include "measure/tune/tune.h"

#include <stdlib.h>
#include <string.h>

#include "../support/process.h"
#include "generator/compiler.h"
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

static ql_original compile(const qloom_scheme *scheme, qloom_op op, qloom_type type) {
    ql_original original = {scheme, op, type, ql_usable_isa(0), NULL};
    const ql_named_scheme named = {"scheme", scheme};
    const ql_request variants = {&named, 1, original.isa, .types = 1U << type,
                                 .variant_ops = 1U << op & QL_TENSOR_OPS};
    EXPECT_OK(ql_ensure_kernels(scheme, 1, 1U << op | 1 << QLOOM_QUANTIZE | 1 << QLOOM_DEQUANTIZE,
                                1U << type, original.isa, &error));
    EXPECT_OK(ql_ensure_variants(&variants, &error));
    ck_assert(ql_find_original(&original));
    return original;
}

/* ---- Variants ---- */

/* Every knob at its least value, or at its greatest. */
static ql_tuning extreme_tuning(qloom_op op, bool greatest) {
    ql_tuning tuning = {0};
    for (const ql_knob *knob = ql_knobs; knob->name; knob++) {
        const int *value = knob->values;
        while (greatest && value[1]) value++;
        if (knob->op == op) ql_turn_knob(&tuning, knob, *value);
    }
    return tuning;
}

static void write_extreme_profile(const char *path, const char *isa, bool greatest) {
    const qloom_scheme scheme = parse(ODD);
    ql_profile profile = {0};
    snprintf(profile.isa, sizeof profile.isa, "%s", isa);
    for (qloom_op op = 0; qloom_op_name(op); op++) {
        const ql_profile_line line = {
            {op, QLOOM_F32, ql_scheme_id(&scheme)}, extreme_tuning(op, greatest), ""};
        if (QL_TUNED_OPS >> op & 1) EXPECT_OK(ql_profile_add(&profile, &line, &error));
    }
    FILE *file = fopen(path, "w");
    ql_profile_write(&profile, file);
    ck_assert_int_eq(fclose(file), 0);
    ql_profile_free(&profile);
}

static void run_compiler(const char *command) {
    ql_compiler compiler;
    ck_assert_msg(ql_find_compiler(&compiler, &error), "%s", error.message);
    ql_expect(QL_RUN("sh", "-c", command, compiler.program.text), 0, "");
}

START_TEST(kernels_from_an_extreme_profile_pass_the_checker) {
    const char *isa = ql_usable_isa(0);
    const qloom_scheme scheme = parse(ODD);
    write_extreme_profile("p", isa, _i);
    ql_expect(QL_QLOOM("gen", ODD, "--profile=p", "--pack", "--type=f32",
                       "--op=quantize,dequantize,matmul", "-o", "pack"),
              0, "");
    run_compiler("\"$0\" -O1 -fPIC -shared pack/*.c -lm -o pack.so");
    EXPECT_OK(qloom_load_pack("pack.so", &error));

    for (const ql_knob *knob = ql_knobs; knob->name; knob++) {
        ql_original built = {&scheme, knob->op, QLOOM_F32, isa, NULL};
        const ql_tuning asked = extreme_tuning(knob->op, _i);
        ck_assert(ql_find_original(&built));
        ck_assert_int_eq(ql_knob_value(&built.codelets->tuning, knob), ql_knob_value(&asked, knob));
    }
    const ql_check_request request = {&scheme, ODD, QLOOM_F32, QL_TUNED_OPS, &isa, 1, .seed = 1};
    EXPECT_OK(ql_check(&request, NULL, &error));
}
END_TEST

/* Rows that are ragged, so that only some are aligned for streaming; and then whole records. */
START_TEST(streaming_stores_write_the_same_at_any_alignment) {
    const bool in_records = _i > QLOOM_BF16;
    const qloom_scheme scheme = parse(in_records ? "ggml.q4_0" : "bits=8,block=32");
    const ql_original original =
        compile(&scheme, QLOOM_DEQUANTIZE, in_records ? QLOOM_F32 : (qloom_type)_i);
    ql_codelets variant;
    const bool streams =
        ql_make_variant(&original, &(ql_tuning){.dequantize_stream = 32}, &variant);
    ck_assert(streams || strcmp(original.isa, "avx2") != 0);
    variant.tuning.dequantize_stream = 1;

    ql_workload w = {&scheme, QLOOM_DEQUANTIZE, original.type,
                     .shape = {2, {520, in_records ? 1056 : 1025}}};
    EXPECT_OK(ql_workload_open(&w, &error));
    ql_splice_kernel(&w.kernel, &variant);
    memset(w.call.out, 0, w.out_bytes);
    ql_workload_run(&w);
    EXPECT_OK(ql_workload_check(&w, &error));
    ql_workload_close(&w);
}
END_TEST

START_TEST(every_preset_has_variants) {
    ql_expect(QL_QLOOM("tune", "*", "--op=quantize,dequantize", "--emit", "-o", "every"), 0, "");
}
END_TEST

static const qloom_op tuned_ops[] = {QLOOM_QUANTIZE, QLOOM_DEQUANTIZE, QLOOM_MATMUL};

START_TEST(the_check_of_a_variant_notices_one_wrong_bit) {
    const qloom_scheme scheme = parse("ggml.q4_0");
    ql_track track = {.original = compile(&scheme, tuned_ops[_i], QLOOM_F32), a_second_a_reading};
    const ql_tuning tuning = {.quantize_slab = 1024, .quantize_unroll = 2, .matmul_streams = 8};
    EXPECT_OK(ql_track_open(&track, &error));
    EXPECT_OK(track.subject.check(&track, &tuning, &error));

    const ql_written *written =
        track.lane[tuned_ops[_i] == QLOOM_MATMUL ? QL_NOT_REPACKED : QL_IN_CACHE].written;
    ((char *)written->expected)[written->size - 1] ^= 1;
    ck_assert_int_eq(track.subject.check(&track, &tuning, &error), QLOOM_WRONG_RESULT);
    ql_track_close(&track);
}
END_TEST

START_TEST(weights_that_are_stored_transposed_can_be_tuned) {
    const qloom_scheme scheme = parse("bits=8,block=channel");
    ql_track track = {.original = compile(&scheme, QLOOM_MATMUL, QLOOM_F32), a_second_a_reading};
    EXPECT_OK(ql_track_open(&track, &error));
    EXPECT_OK(track.subject.check(&track, &(ql_tuning){.matmul_spread = 2048}, &error));
    ql_track_close(&track);
}
END_TEST

/* ---- Sessions ---- */

/* Returns the progress report, for the caller to free. */
static char *tune_three(double budget, size_t expected_lines) {
    const char *const texts[] = {"bits=3,block=40", "bits=3,block=40,scale=f16", "bits=6,block=40"};
    qloom_scheme schemes[3];
    ql_named_scheme named[3];
    for (int i = 0; i < 3; i++) {
        schemes[i] = parse(texts[i]);
        named[i] = (ql_named_scheme){texts[i], &schemes[i]};
    }
    /* In one pack, where they can share codelets. The first two differ only in how they derive. */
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

START_TEST(kernels_that_share_codelets_are_timed_once) {
    char *report = tune_three(1e9, 3);
    ql_assert_contains(report, "scale=f16: nothing beats the default (shares the codelets of [1])");
    ql_assert_contains(report, "timed 2 kernels");
    free(report);
}
END_TEST

START_TEST(no_kernel_is_begun_after_the_budget) {
    char *report = tune_three(5, 2);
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
    ql_expect(QL_QLOOM("tune", ODD, "--op=quantize", "-o", "p"), 0, "[1/1]");
    expect_usable("p");
}
END_TEST

START_TEST(the_emitted_program_prints_a_profile_that_gen_takes) {
    ql_expect(QL_QLOOM("tune", ODD, "--op=dequantize", "--emit", "-o", "src"), 0, "./tune >");
    run_compiler("\"$0\" -std=gnu11 -ffp-contract=off src/*.c -lm -o tune");
    const ql_outcome outcome = QL_RUN("./tune");
    ql_expect(outcome, 0, "[1/1]");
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
    ck_assert_int_eq(QL_RUN("grep", "-q", "GCC unroll 4", "first/kernels.c").status, 0);
    ck_assert_int_eq(QL_RUN("grep", "-q", "GCC unroll 4", "plain/kernels.c").status, 1);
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
    tcase_add_loop_test(tests, streaming_stores_write_the_same_at_any_alignment, 0, QLOOM_BF16 + 2);
    tcase_add_loop_test(tests, the_check_of_a_variant_notices_one_wrong_bit, 0, 3);
    tcase_add_test(tests, every_preset_has_variants);
    tcase_add_test(tests, weights_that_are_stored_transposed_can_be_tuned);
    tcase_add_test(tests, kernels_that_share_codelets_are_timed_once);
    tcase_add_test(tests, no_kernel_is_begun_after_the_budget);
    tcase_add_test(tests, tune_writes_a_profile_that_gen_takes);
    tcase_add_test(tests, the_emitted_program_prints_a_profile_that_gen_takes);
    tcase_add_test(tests, a_profile_gives_the_same_sources_every_time);
    tcase_add_test(tests, gen_says_why_a_profile_does_not_apply);
    tcase_add_test(tests, tune_refuses_bad_usage_before_it_starts);
    return suite;
}
