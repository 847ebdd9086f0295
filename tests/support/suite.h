/* What every test program shares. Each defines ql_test_suite; support/main.c runs it.
 *
 * QL_COMMAND is the path of the built command, and QL_SOURCE_ROOT that of the repository. */
#ifndef QL_TEST_SUITE_H
#define QL_TEST_SUITE_H

#include <check.h>
#include <stdbool.h>
#include <stddef.h>

Suite *ql_test_suite(void);

/* Adds a test case that may take as long as a loaded machine needs. */
TCase *ql_test_case(Suite *suite, const char *name);

/* Whether this is `./dev test --full`, which sets QLOOM_TEST_FULL. */
bool ql_test_is_full(void);

/* Whether this run takes that item of a list too long for every run. ./dev sets the turn. */
bool ql_test_has_turn(size_t index);

#endif
