/* Tunes many kernels within a budget. `qloom tune` and the program that it emits both run this. */
#ifndef QL_TUNE_H
#define QL_TUNE_H

#include "generator/generate.h"
#include "generator/profile.h"

typedef struct ql_tune_request {
    const ql_named_scheme *schemes; /* their kernels must be in the lookup table already */
    size_t count;
    const char *isa;
    unsigned ops, types;
    double budget;             /* seconds after which no kernel is begun */
    double (*now)(void);       /* the clock of the budget, */
    double (*stopwatch)(void); /* and that of the variants */
    FILE *progress;
} ql_tune_request;

/* Free the profile even if this fails. */
qloom_status ql_tune(const ql_tune_request *request, ql_profile *profile, qloom_error *error);

/* What an emitted program tunes. Only such a program defines it. */
typedef struct ql_tune_order {
    const char *isa;
    unsigned ops, types;
    double budget;
    size_t count;
    const char *const (*schemes)[2]; /* the name and the canonical text of each */
} ql_tune_order;

extern const ql_tune_order ql_emitted_order;

#endif
