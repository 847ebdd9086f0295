/* One product: its call, the results that the error bound allows, and every way to run it. */
#ifndef QL_CHECK_PRODUCT_TRIAL_H
#define QL_CHECK_PRODUCT_TRIAL_H

#include "measure/check/operands.h"

typedef struct ql_product_trial {
    const ql_drawn_weights *weights;
    const ql_drawn_activations *activations;
    bool float_path;
    double decode_rounding; /* the relative error of the casts in the decode formula */

    /* ql_set_up_product fills in the rest. */
    qloom_matmul_call call;
    ql_drawn_rows c;
    const char *c_before;
    double *least, *greatest; /* for each result */
} ql_product_trial;

/* Draws the row indexes, the output and what is applied to it. */
void ql_set_up_product(ql_product_trial *trial, ql_draw *draw);

/* Runs it on both kernels: whole, on threads and in tiles. The first result must be within the
 * bound, and the others identical. Adds to `calls`. */
qloom_status ql_try_product(const ql_product_trial *trial, const qloom_matmul_kernel *stored,
                            const qloom_matmul_kernel *repacked, ql_draw *draw, size_t *calls);

/* Gathers rows and takes their weighted sums, with a kernel that dequantizes to f32. Weights whose
 * rows cannot be read apart pass without adding to `calls`. */
qloom_status ql_try_rows(const ql_drawn_weights *weights, const qloom_kernel *kernel, ql_draw *draw,
                         size_t *calls);

#endif
