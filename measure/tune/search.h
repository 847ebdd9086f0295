/* Finds a kernel's best tuning from measurements that are noisy. */
#ifndef QL_TUNE_SEARCH_H
#define QL_TUNE_SEARCH_H

#include "generator/knobs.h"

typedef struct ql_subject {
    qloom_op op;
    unsigned cases; /* bit n is set if it can be timed on ql_case n */
    /* QLOOM_NO_KERNEL if there is no such variant; any other failure ends the search. */
    qloom_status (*check)(void *context, const ql_tuning *tuning, qloom_error *error);
    double (*seconds)(void *context, const ql_tuning *tuning, ql_case which);
    void *context;
} ql_subject;

typedef struct ql_finding {
    ql_tuning tuning;
    bool beats_default;
    double speedup[QL_CASES]; /* if it does; 0 for the cases that were not timed */
} ql_finding;

/* Turns one knob at a time. Every variant is checked before it is timed. */
qloom_status ql_search_tuning(const ql_subject *subject, ql_finding *finding, qloom_error *error);

#endif
