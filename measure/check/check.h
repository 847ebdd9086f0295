/* Diffs generated kernels against the interpreter, through the public API, on hostile data. */
#ifndef QL_CHECK_H
#define QL_CHECK_H

#include <stdbool.h>

#include "qloom.h"

typedef struct ql_check_request {
    const qloom_scheme *scheme;
    const char *name; /* of the scheme, for the report */
    qloom_type type;  /* of the floats */
    unsigned ops;     /* bit n is set to check qloom_op n; matmul takes every float type */

    /* Their kernels must be in the lookup table already. The interpreter runs once for them all. */
    const char *const *isas;
    size_t isa_count;

    uint64_t seed; /* the same request always makes the same calls */
    int thinning;  /* if above 1, only one shape in this many is tried, as the seed chooses */

    /* What the interpreter runs, if not `scheme`. It must store arrays of the same sizes. */
    const qloom_scheme *reference;
} ql_check_request;

static inline bool ql_check_skips(const ql_check_request *request, size_t shape) {
    return request->thinning > 1 && (request->seed + shape) % (uint64_t)request->thinning != 0;
}

/* What was compared, summed over the ISAs. */
typedef struct ql_check_tally {
    size_t calls, elements;
    size_t products; /* of the calls; 0 if the scheme has no matmul */
} ql_check_tally;

/* Adds to the tally, which may be NULL. Stops at the first difference with QLOOM_WRONG_RESULT, and
 * gives QLOOM_NO_KERNEL if the interpreter or another ISA would stand in for a kernel.
 * Thread-safe. */
qloom_status ql_check(const ql_check_request *request, ql_check_tally *tally, qloom_error *error);

#endif
