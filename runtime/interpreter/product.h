/* Matrix products without generated code, summed in double. Repacked weights and laid-out
 * activations are both rows of decoded floats. Each function stands in for one of the driver's. */
#ifndef QL_INTERPRETER_PRODUCT_H
#define QL_INTERPRETER_PRODUCT_H

#include "abi/product.h"
#include "scheme/scheme.h"

void ql_interpret_repack(const ql_scheme *scheme, const ql_product *product,
                         const ql_stored *stored, int64_t begin, int64_t end, void *panels);

void ql_interpret_codes(const ql_token *token, int64_t k, void *out);
void ql_interpret_floats(const ql_product *product, const qloom_activations *a, const void *floats,
                         void *out);

/* Replaces one block of f32 activations with what the int8 path makes of them by default. */
void ql_round_activations(void *floats, int64_t count);

/* Applies the call's bias, accumulation and clamp to one sum, and stores it. */
void ql_write_result(const ql_multiplication *job, int64_t m, int64_t n, double sum);

void ql_interpret_tile(const ql_scheme *scheme, const ql_multiplication *job, int64_t m_begin,
                       int64_t m_end, int64_t n_begin, int64_t n_end);

/* The floats of C[M,K] = A[M,N] * W[N,K]. */
typedef struct ql_weighting {
    int64_t m;
    const char *a;
    int64_t a_stride;
    char *c;
    int64_t c_stride;
} ql_weighting;

void ql_interpret_weighting(const ql_scheme *scheme, const ql_stored *stored,
                            const ql_weighting *sum);

#endif
