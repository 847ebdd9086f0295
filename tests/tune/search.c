/* The search, on measurements that are made up. */
#include <string.h>

#include "../support/suite.h"
#include "measure/tune/search.h"

enum { MOST_CHECKED = 64 };

typedef struct machine {
    double (*cost)(const ql_tuning *tuning, ql_case which);
    double noise; /* a reading is up to this much too long, as a fraction */
    uint64_t state;
    int lucky_readings; /* of slab=8192, which take half the time */
    int wrong_slab, absent_slab;
    ql_tuning checked[MOST_CHECKED];
    int checks;
} machine;

static qloom_status check(void *context, const ql_tuning *tuning, qloom_error *error) {
    machine *m = context;
    (void)error;
    if (m->wrong_slab && tuning->quantize_slab == m->wrong_slab) return QLOOM_WRONG_RESULT;
    if (m->absent_slab && tuning->quantize_slab == m->absent_slab) return QLOOM_NO_KERNEL;
    ck_assert_int_lt(m->checks, MOST_CHECKED);
    m->checked[m->checks++] = *tuning;
    return QLOOM_OK;
}

static double seconds(void *context, const ql_tuning *tuning, ql_case which) {
    machine *m = context;
    int i = 0;
    while (i < m->checks && memcmp(&m->checked[i], tuning, sizeof *tuning) != 0) i++;
    if (i == m->checks) ck_abort_msg("a variant was timed without having passed its check");
    if (tuning->quantize_slab == 8192 && m->lucky_readings-- > 0) return 0.5;
    m->state = m->state * 6364136223846793005U + 1442695040888963407U;
    return m->cost(tuning, which) * (1 + m->noise * (double)(m->state >> 11) * 0x1p-53);
}

static qloom_status try_search(machine m, ql_finding *finding) {
    const ql_subject subject = {QLOOM_QUANTIZE, 1 << QL_IN_CACHE | 1 << QL_IN_MEMORY, check,
                                seconds, &m};
    return ql_search_tuning(&subject, finding, NULL);
}

static ql_finding search(machine m) {
    ql_finding finding;
    ck_assert_int_eq(try_search(m, &finding), QLOOM_OK);
    return finding;
}

static void expect_default(ql_finding finding) {
    ck_assert(!finding.beats_default);
    ck_assert_mem_eq(&finding.tuning, &(ql_tuning){0}, sizeof finding.tuning);
}

static double all_alike(const ql_tuning *tuning, ql_case which) {
    (void)tuning;
    (void)which;
    return 1;
}

static double two_knobs_help(const ql_tuning *tuning, ql_case which) {
    const double slab = tuning->quantize_slab == 2048   ? 0.5
                        : tuning->quantize_slab == 1024 ? 0.8
                                                        : 1;
    return slab * (which == QL_IN_MEMORY && tuning->quantize_ahead == 4 ? 0.8 : 1);
}

START_TEST(finds_the_best_value_of_each_knob) {
    const ql_finding finding = search((machine){.cost = two_knobs_help, .noise = 0.01});
    const ql_tuning best = {.quantize_slab = 2048, .quantize_ahead = 4};
    ck_assert_mem_eq(&finding.tuning, &best, sizeof best);
    ck_assert_double_eq_tol(finding.speedup[QL_IN_CACHE], 2, 0.03);
    ck_assert_double_eq_tol(finding.speedup[QL_IN_MEMORY], 2.5, 0.03);
}
END_TEST

START_TEST(noise_alone_replaces_nothing) {
    for (uint64_t seed = 0; seed < 200; seed++)
        expect_default(search((machine){.cost = all_alike, .noise = 0.5, .state = seed}));
}
END_TEST

/* Luck that lasts through the screening, and luck that lasts through the first duel too. */
START_TEST(luck_is_not_confirmed) {
    expect_default(search((machine){.cost = all_alike, .lucky_readings = _i ? 6 + 22 : 6}));
}
END_TEST

static double a_trade(const ql_tuning *tuning, ql_case which) {
    return tuning->quantize_slab != 1024 ? 1 : which == QL_IN_CACHE ? 0.5 : 1.05;
}

START_TEST(a_gain_does_not_pay_for_a_loss) {
    expect_default(search((machine){.cost = a_trade}));
}
END_TEST

static double a_trifle(const ql_tuning *tuning, ql_case which) {
    (void)which;
    return tuning->quantize_slab == 1024 ? 0.985 : 1;
}

START_TEST(a_trifle_is_not_a_gain) {
    expect_default(search((machine){.cost = a_trifle}));
}
END_TEST

START_TEST(a_wrong_variant_ends_the_search) {
    ql_finding finding;
    ck_assert_int_eq(try_search((machine){.cost = two_knobs_help, .wrong_slab = 2048}, &finding),
                     QLOOM_WRONG_RESULT);
}
END_TEST

START_TEST(an_absent_variant_is_passed_over) {
    const ql_finding finding = search((machine){.cost = two_knobs_help, .absent_slab = 2048});
    ck_assert_int_eq(finding.tuning.quantize_slab, 1024);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("tune_search");
    TCase *tests = ql_test_case(suite, "search");
    tcase_add_test(tests, finds_the_best_value_of_each_knob);
    tcase_add_test(tests, noise_alone_replaces_nothing);
    tcase_add_loop_test(tests, luck_is_not_confirmed, 0, 2);
    tcase_add_test(tests, a_gain_does_not_pay_for_a_loss);
    tcase_add_test(tests, a_trifle_is_not_a_gain);
    tcase_add_test(tests, a_wrong_variant_ends_the_search);
    tcase_add_test(tests, an_absent_variant_is_passed_over);
    return suite;
}
