/* Carries one weight from a file to another: quantizing it, dequantizing it, or as it is. */
#ifndef QL_CONVERT_H
#define QL_CONVERT_H

#include "models/model.h"
#include "models/plan/damage.h"
#include "models/statistics/statistics.h"

typedef struct ql_converter {
    const qloom_parallel *parallel;
    const char *isa;   /* as in qloom_lookup_options */
    bool check_finite; /* refuse to quantize NaN and infinity, and notice them when copying */
    const ql_tensor_file *importance; /* from ql_open_statistics; or NULL */
    const ql_tensor *gains; /* F32, of the norm that feeds the weight, for want of those; or NULL */
    bool feeds_back;        /* it is a matrix or a stack, and that file has its covariance */
    int64_t slab_bytes;     /* floats to hold at once, where the scheme lets a tensor be cut */
    void (*progress)(void *context, double fraction); /* before each slab; may be NULL */
    void *context;
} ql_converter;

typedef struct ql_conversion {
    const char *isa; /* of the kernel that served; NULL for a copy */
    bool read_nonfinite;
    /* Of quantizing. They mean nothing if it read NaN or infinity. */
    ql_damage damage;
    uint32_t findings;
} ql_conversion;

/* Whether quantizing to that weight ruined it, and if so how. */
bool ql_ruined(const ql_conversion *outcome, const ql_weight *weight, qloom_error *how);

/* It has no inputs if the weight's scheme heeds no importance. */
ql_layer ql_layer_of(const ql_weight *weight);

/* What happens follows from which of the two weights have a scheme. Quantizing to a weight that has
 * no parts only measures. */
bool ql_convert_weight(const ql_converter *converter, const ql_weight *from, const ql_weight *to,
                       ql_conversion *outcome, qloom_error *error);

#endif
