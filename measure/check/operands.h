/* The operands of a product to check on, each with the values that the interpreter gives it. */
#ifndef QL_CHECK_OPERANDS_H
#define QL_CHECK_OPERANDS_H

#include "format/grouping.h"
#include "measure/check/guard.h"
#include "measure/check/random.h"
#include "qloom_matmul.h"

typedef struct ql_draw {
    ql_random random;
    ql_pool *pool;
    bool whole; /* small whole numbers and scales that are powers of two, so that sums are exact */
    qloom_error *error;
} ql_draw;

/* Values that are all multiples of `quantum`, a power of two. */
typedef struct ql_values {
    float *at; /* dense, with rows along K */
    double quantum;
} ql_values;

typedef struct ql_drawn_weights {
    qloom_weights stored;
    ql_values values;
    float *reach; /* for each weight, the largest magnitude that its block can decode to */
} ql_drawn_weights;

/* Any codes, whether or not the recipe gives them, and whole rows of the extreme ones. */
qloom_status ql_draw_weights(ql_drawn_weights *weights, const qloom_scheme *scheme, bool transposed,
                             int64_t n, int64_t k, ql_draw *draw);

typedef struct ql_drawn_activations {
    qloom_activations a;
    ql_values values;   /* once quantized */
    int64_t spoilt_row; /* that is not finite, or -1 */
} ql_drawn_activations;

/* How a path rounds activations: by a scheme, or as an arithmetic does, or with neither not at all.
 */
typedef struct ql_activation_rounding {
    const qloom_scheme *scheme;
    int block; /* of spaced columns; if not 0, the scheme serves only given scales */
    ql_grouping grouping;
    bool to_bf16; /* else they are drawn in any float type */
} ql_activation_rounding;

/* Some rows have outliers, and now and then one is not finite. */
qloom_status ql_draw_activations(ql_drawn_activations *activations,
                                 const ql_activation_rounding *rounding, int64_t m, int64_t k,
                                 ql_draw *draw);

/* Rows with or without gaps, unaligned at times, the last next to a guard page. */
typedef struct ql_drawn_rows {
    char *data;
    size_t size;
    int64_t stride;
    int64_t stated_stride; /* 0 if there are no gaps */
} ql_drawn_rows;

/* Every byte is 0xFF, which is NaN in any float type. */
ql_drawn_rows ql_draw_rows(ql_draw *draw, int64_t rows, int64_t row_bytes);

double ql_draw_number(ql_draw *draw);
qloom_type ql_draw_float_type(ql_draw *draw);

#endif
