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
    double (*stopwatch)(void); /* and that of the kernels */
    FILE *progress;
} ql_tune_request;

/* Free the profile even if this fails. */
qloom_status ql_tune(const ql_tune_request *request, ql_profile *profile, qloom_error *error);

/* The main function of an emitted program, given each scheme's name and canonical text. */
int ql_tune_main(int argc, char **argv, ql_tune_request request, const char *const (*texts)[2]);

#endif
