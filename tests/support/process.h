/* Running programs, and a directory to run them in. Anything that goes wrong fails the test. */
#ifndef QL_TEST_PROCESS_H
#define QL_TEST_PROCESS_H

#include <jansson.h>

#include "suite.h"

/* A checked fixture: each test runs in an empty directory of its own, with an empty cache. */
void ql_add_sandbox(TCase *test_case);

/* The texts last as long as the test. */
typedef struct ql_outcome {
    int status;
    const char *out, *err;
} ql_outcome;

/* Runs a program from PATH, in a sandbox. `words` ends with NULL. */
ql_outcome ql_run_program(const char *const *words);

#define QL_RUN(...) ql_run_program((const char *const[]){__VA_ARGS__, NULL})
#define QL_QLOOM(...) QL_RUN(QL_COMMAND, __VA_ARGS__)

/* Asserts the exit status, and that standard error mentions `words`. */
void ql_expect(ql_outcome outcome, int status, const char *words);

/* Asserts success, and parses standard output. */
json_t *ql_expect_json(ql_outcome outcome);

void ql_write_text(const char *path, const char *text);

/* How many paths match a glob pattern. */
size_t ql_count_paths(const char *pattern);

#define ql_assert_contains(text, part)                                                             \
    ck_assert_msg(strstr(text, part), "no '%s' in: %.1500s", part, text)

#endif
