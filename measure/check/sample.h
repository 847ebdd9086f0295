/* A tensor to check on, with the parameters that come with it. All operations share it. */
#ifndef QL_CHECK_SAMPLE_H
#define QL_CHECK_SAMPLE_H

#include "format/format.h"
#include "measure/check/guard.h"
#include "measure/check/random.h"

/* The scheme that the interpreter runs, and what it takes to call it. */
typedef struct ql_subject {
    const qloom_scheme *scheme;
    qloom_type type;
    ql_format format;
    qloom_kernel interpreter[QL_OPERATION_COUNT];
    unsigned accepts; /* bit f is set if the formulas read field f when it is given */
    bool has_min_grad, has_max_grad;
} ql_subject;

qloom_status ql_open_subject(ql_subject *subject, const qloom_scheme *scheme, qloom_type type,
                             qloom_error *error);

typedef struct ql_sample {
    const ql_subject *subject;
    qloom_sizes sizes;
    size_t elements, blocks;
    double magnitude; /* of most values */
    qloom_call call;  /* the shape, dense floats as `in`, the map, the table and what is given */
} ql_sample;

/* Bit f of `given` asks for field f. The sample lives in the pool. */
qloom_status ql_draw_sample(ql_sample *sample, const ql_subject *subject, const qloom_shape *shape,
                            unsigned given, ql_random random, ql_pool *pool, qloom_error *error);

#endif
