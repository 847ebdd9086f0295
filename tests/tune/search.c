/* The search, on measurements that are made up. */
#include <stdint.h>

#include "../support/suite.h"
#include "measure/tune/search.h"

typedef struct machine {
    double cost[4]; /* of each value; 0 stands for 1 */
    double noise;   /* a reading is up to this much too long, as a fraction */
    uint64_t state;
    int lucky_readings; /* of the value 3, which take half the time */
    double speedup;
} machine;

static double seconds(void *context, int value) {
    machine *m = context;
    if (value == 3 && m->lucky_readings-- > 0) return 0.5;
    m->state = m->state * 6364136223846793005U + 1442695040888963407U;
    const double cost = m->cost[value] ? m->cost[value] : 1;
    return cost * (1 + m->noise * (double)(m->state >> 11) * 0x1p-53);
}

static int search(machine *m) {
    return ql_best_value((const int[]){1, 2, 3, 0}, seconds, m, &m->speedup);
}

START_TEST(finds_the_best_value) {
    machine m = {.cost = {1, 0.8, 0.5, 1}, .noise = 0.01};
    ck_assert_int_eq(search(&m), 2);
    ck_assert_double_eq_tol(m.speedup, 2, 0.03);
}
END_TEST

START_TEST(noise_alone_replaces_nothing) {
    for (uint64_t seed = 0; seed < 200; seed++)
        ck_assert_int_eq(search(&(machine){.noise = 0.5, .state = seed}), 0);
}
END_TEST

/* Luck that lasts through the screening, and luck that lasts through the first duel too. */
START_TEST(luck_is_not_confirmed) {
    ck_assert_int_eq(search(&(machine){.lucky_readings = _i ? 3 + 11 : 3}), 0);
}
END_TEST

START_TEST(a_loss_or_a_trifle_is_not_a_gain) {
    ck_assert_int_eq(search(&(machine){.cost = {1, _i ? 0.985 : 1.1, 1.2, 1.2}}), 0);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("tune_search");
    TCase *tests = ql_test_case(suite, "search");
    tcase_add_test(tests, finds_the_best_value);
    tcase_add_test(tests, noise_alone_replaces_nothing);
    tcase_add_loop_test(tests, luck_is_not_confirmed, 0, 2);
    tcase_add_loop_test(tests, a_loss_or_a_trifle_is_not_a_gain, 0, 2);
    return suite;
}
