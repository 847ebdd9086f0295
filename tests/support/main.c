/* Runs a suite and reports in TAP, so that Meson counts every test. */
#include <stdio.h>
#include <stdlib.h>

#include "suite.h"

/* Only there to end a hang. */
enum { TIMEOUT_SECONDS = 1200, FULL_TIMEOUT_SECONDS = 4 * 3600 };

bool ql_test_is_full(void) {
    return getenv("QLOOM_TEST_FULL") != NULL;
}

bool ql_test_has_turn(size_t index) {
    const char *turn = getenv("QLOOM_TURN"), *turns = getenv("QLOOM_TURNS");
    return !turn || !turns || index % strtoul(turns, NULL, 10) == strtoul(turn, NULL, 10);
}

TCase *ql_test_case(Suite *suite, const char *name) {
    TCase *test_case = tcase_create(name);
    tcase_set_timeout(test_case, ql_test_is_full() ? FULL_TIMEOUT_SECONDS : TIMEOUT_SECONDS);
    suite_add_tcase(suite, test_case);
    return test_case;
}

int main(void) {
    SRunner *runner = srunner_create(ql_test_suite());
    srunner_set_tap(runner, "-");
    srunner_run_all(runner, CK_SILENT);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    TestResult **failures = srunner_failures(runner);
    for (int i = 0; i < srunner_ntests_failed(runner); i++) {
        fprintf(stderr, "%s:%d: %s\n", tr_lfile(failures[i]), tr_lno(failures[i]),
                tr_msg(failures[i]));
    }
    free(failures);
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
