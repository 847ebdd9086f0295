/* One operation on one tensor, with its buffers, ready to be timed and checked. */
#ifndef QL_WORKLOAD_H
#define QL_WORKLOAD_H

#include "measure/timing/buffers.h"

/* Start from zero and fill in the first group. */
typedef struct ql_workload {
    const qloom_scheme *scheme;
    qloom_op op;
    qloom_type type;
    qloom_shape shape;
    const char *isa;                /* or NULL */
    const qloom_parallel *parallel; /* or NULL */

    size_t elements;
    qloom_kernel kernel;
    qloom_call call;
    qloom_sizes sizes;
    void *floats, *data, *codes, *result, *field[QLOOM_MAX_FIELDS];
    size_t out_bytes;
    ql_buffers buffers;
} ql_workload;

/* Makes the input and runs the operation once. Close the workload even if this fails. */
qloom_status ql_workload_open(ql_workload *workload, qloom_error *error);

/* Has the signature of ql_timed.run. */
void ql_workload_run(void *workload);

/* Compares what the last run wrote with what the interpreter writes. */
qloom_status ql_workload_check(ql_workload *workload, qloom_error *error);

void ql_workload_close(ql_workload *workload);

#endif
