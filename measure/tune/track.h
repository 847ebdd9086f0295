/* The call on which a knob is timed: a large tensor, or one token by weights in memory. */
#ifndef QL_TRACK_H
#define QL_TRACK_H

#include "abi/codelet.h"
#include "generator/knobs.h"
#include "measure/timing/product.h"

/* Start from zero and fill in the first group. */
typedef struct ql_track {
    const qloom_scheme *scheme;
    qloom_type type;
    const char *isa;
    const ql_knob *knob;
    ql_codelets *codelets; /* a copy of the kernel's, which the call borrows */
    double (*stopwatch)(void);

    ql_workload tensor; /* or */
    ql_timed_product product;
    void *output, *expected; /* what a run writes, and what the default wrote */
    size_t size;
} ql_track;

/* Fails if the scheme does not fit the call. Close the track even then. */
qloom_status ql_track_open(ql_track *track, qloom_error *error);

/* Leaves the knob at `value`. Has the signature of ql_time_value. */
double ql_track_seconds(void *context, int value);

/* Whether a run with the knob at `value` writes exactly the default's bytes. */
bool ql_track_agrees(ql_track *track, int value);

void ql_track_close(ql_track *track);

#endif
