/* The cases on which one kernel's variants are checked and timed. */
#ifndef QL_TRACK_H
#define QL_TRACK_H

#include "measure/timing/product.h"
#include "measure/tune/search.h"
#include "measure/tune/variants.h"

/* Bytes that a run writes, and what the original wrote there. */
typedef struct ql_written {
    void *bytes;
    const void *expected;
    size_t size;
} ql_written;

typedef struct ql_lane {
    ql_workload tensor; /* or */
    ql_product product;
    ql_written written[1 + QLOOM_MAX_FIELDS];
    long runs; /* in one reading of the clock */
} ql_lane;

/* Start from zero and fill in the first group. */
typedef struct ql_track {
    ql_original original;
    double (*stopwatch)(void);

    ql_subject subject;
    ql_codelets variant;
    ql_lane lane[QL_CASES];
    ql_buffers buffers;
} ql_track;

/* Gives QLOOM_WRONG_RESULT if the original disagrees with the interpreter, and any other failure
 * if the scheme does not fit the cases. Close the track even then. */
qloom_status ql_track_open(ql_track *track, qloom_error *error);

void ql_track_close(ql_track *track);

#endif
