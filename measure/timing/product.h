/* One matrix product, with its buffers, ready to be timed and checked. */
#ifndef QL_TIMING_PRODUCT_H
#define QL_TIMING_PRODUCT_H

#include "generator/generate.h"
#include "measure/timing/workload.h"
#include "qloom_matmul.h"

/* The kernels to compile for a product. */
enum { QL_PRODUCT_OPS = QL_MATMUL_OPS | 1 << QLOOM_QUANTIZE | 1 << QLOOM_DEQUANTIZE };

/* C[M,N] = A[M,K] * W[N,K]^T */
typedef struct ql_product_shape {
    int64_t m, n, k;
} ql_product_shape;

/* The error of `c` against the exact product of f32 `a` and `w`: the ratio of root mean squares
 * over a few whole rows, or infinity if any of `c` is not finite. */
double ql_product_error(ql_product_shape shape, const float *a, const float *w, const float *c);

/* An error above this is no matter of rounding. */
double ql_product_tolerance(bool float_path);

/* How many copies of the weights fill `cold_bytes`; at least one. */
size_t ql_product_copies(size_t cold_bytes, size_t weight_bytes);

/* Start from zero and fill in the first group. */
typedef struct ql_timed_product {
    const qloom_scheme *scheme;
    ql_product_shape shape;
    qloom_matmul_options options;
    bool in_bf16;                   /* A is */
    size_t cold_bytes;              /* a run goes through this much of weights; 0 for one copy */
    const qloom_parallel *parallel; /* or NULL */

    ql_workload weights; /* has dequantized them into its `result` */
    size_t stored_bytes, copies;
    qloom_matmul_kernel kernel;
    qloom_matmul_info info;
    qloom_weights stored, *copy;
    qloom_activations a;
    const float *floats; /* its values */
    qloom_matmul_call call;
    ql_buffers buffers;
} ql_timed_product;

/* Makes the operands and multiplies them once. Close the product even if this fails. */
qloom_status ql_product_open(ql_timed_product *product, qloom_error *error);

/* These have the signature of ql_timed.run, and visit every copy of the weights. */
void ql_product_run(void *product);
void ql_product_repack(void *product);

void ql_product_close(ql_timed_product *product);

#endif
