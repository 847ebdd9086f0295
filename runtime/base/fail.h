/* How everything in the runtime fails: with a status, and a message that names the cause. */
#ifndef QL_FAIL_H
#define QL_FAIL_H

#include <stdbool.h>

#include "qloom.h"

/* Linkage of the driver's functions. Stand-alone output makes them static. */
#ifndef QL_INTERNAL
#define QL_INTERNAL
#endif

/* Returns from the calling function unless `step` succeeds. */
#define QL_TRY(step)                                                                               \
    do {                                                                                           \
        const qloom_status ql_outcome = (step);                                                    \
        if (ql_outcome != QLOOM_OK) return ql_outcome;                                             \
    } while (0)

/* Writes the message, if there is anywhere to, and returns the status. */
QL_INTERNAL qloom_status ql_fail(qloom_error *error, qloom_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
