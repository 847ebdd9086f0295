/* Shorthand for the language's suites. */
#ifndef QL_TEST_LANGUAGE_H
#define QL_TEST_LANGUAGE_H

#include "../runtime/common.h"
#include "scheme/program.h"
#include "scheme/text.h"

typedef struct example {
    const char *given, *expected;
} example;

static inline const ql_scheme *parsed(const char *text) {
    return ql_scheme_of(scheme_of(text));
}

static inline void check_refusal(const char *text, const char *reason) {
    static qloom_scheme scheme;
    REFUSES(qloom_scheme_parse(&scheme, text, &error), QLOOM_BAD_SCHEME, reason);
    ck_assert_int_eq(qloom_scheme_parse(&scheme, text, NULL), QLOOM_BAD_SCHEME);
}

/* Valid until the next call. */
static inline const char *repeated(const char *head, const char *middle, int times,
                                   const char *tail) {
    static char text[1 << 17];
    ql_writer out = ql_writer_on(text, sizeof text);
    ql_print(&out, "%s", head);
    for (int i = 0; i < times; i++) ql_print(&out, "%s", middle);
    ql_print(&out, "%s", tail);
    ck_assert_uint_lt(out.length, sizeof text);
    return text;
}

#endif
