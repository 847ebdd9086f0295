/* How long one layer of a model takes to multiply. */
#ifndef QL_TIMING_LAYER_H
#define QL_TIMING_LAYER_H

#include "measure/timing/product.h"

typedef struct ql_timed_layer {
    const qloom_scheme *scheme;
    bool transposed; /* it takes [K, N] */
    ql_product_shape shape;
    int64_t bytes, model_bytes; /* of its weights, and of all those that take turns with them */
    const qloom_parallel *parallel;
    const char *isa; /* as in qloom_lookup_options */
} ql_timed_layer;

/* Seconds, on repacked weights; NaN if there is no generated product. */
double ql_time_layer(const ql_timed_layer *layer, qloom_matmul_info *info, qloom_error *error);

#endif
