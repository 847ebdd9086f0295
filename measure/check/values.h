/* Numbers and bytes that quantization kernels get wrong. */
#ifndef QL_CHECK_VALUES_H
#define QL_CHECK_VALUES_H

#include "measure/check/random.h"
#include "scheme/scheme.h"

/* A zero, an infinity, a NaN, or a number at the edge of some type. */
double ql_special_value(ql_random *random);

/* Uniform within +-magnitude. */
double ql_plain_value(ql_random *random, double magnitude);

/* Values of `type` for one block: of about that magnitude if `ordinary`, and otherwise of some
 * kind that has broken a kernel. */
void ql_fill_block(ql_random *random, qloom_type type, double magnitude, bool ordinary,
                   float *values, size_t count);

/* Moves some of a block's values onto or next to rounding boundaries, and keeps its extremes.
 * `rounded` holds what fake quantization makes of each. */
void ql_plant_ties(ql_random *random, qloom_type type, const float *rounded, float *values,
                   size_t count);

/* Noise, with runs of the bytes that extreme codes are made of. */
void ql_fill_bytes(ql_random *random, uint8_t *bytes, size_t count);

/* Make any numbers into what pack takes, as a row of codes or as one field's values. */
void ql_fit_codes(const ql_scheme *scheme, void *codes, int64_t count);
void ql_fit_field(const ql_field_format *field, void *values, size_t bytes);

#endif
