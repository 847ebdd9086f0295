/* Shorthand for the runtime's suites. */
#ifndef QL_TEST_RUNTIME_COMMON_H
#define QL_TEST_RUNTIME_COMMON_H

#include <string.h>

#include "../support/suite.h"
#include "generator/on_demand.h"
#include "qloom.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static qloom_error error;

#define SUCCEEDS(step) ck_assert_msg((step) == QLOOM_OK, "%s", error.message)

#define REFUSES(step, status, reason)                                                              \
    do {                                                                                           \
        error.message[0] = '\0';                                                                   \
        ck_assert_msg((step) == (status), "expected '%s', got '%s'", reason, error.message);       \
        ck_assert_msg(strstr(error.message, reason), "no '%s' in '%s'", reason, error.message);    \
    } while (0)

/* Valid until eight more are parsed. */
static inline const qloom_scheme *scheme_of(const char *text) {
    static qloom_scheme schemes[8];
    static int parsed;
    qloom_scheme *scheme = &schemes[parsed++ % COUNT(schemes)];
    SUCCEEDS(qloom_scheme_parse(scheme, text, &error));
    return scheme;
}

/* A generated one, whatever the build has built in. */
static inline qloom_kernel kernel_of(const char *text, qloom_op op) {
    qloom_kernel kernel;
    const qloom_scheme *scheme = scheme_of(text);
    ck_assert_msg(ql_ensure_kernels(scheme, 1, 1U << op, 1U << QLOOM_F32, NULL, &error) ==
                      QL_ENSURED,
                  "%s", error.message);
    SUCCEEDS(qloom_lookup(&kernel, scheme, op, QLOOM_F32, NULL, &error));
    return kernel;
}

#endif
