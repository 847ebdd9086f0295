/* Calls for the frameworks' cases, with every array as doubles.
 *
 * Each call runs on the interpreter and on a generated kernel for every ISA of this CPU, and fails
 * the test unless all give the same bytes. */
#ifndef QL_TEST_TRIAL_H
#define QL_TEST_TRIAL_H

#include "qloom_observer.h"
#include "values.h"

typedef struct ql_trial {
    const char *scheme;
    qloom_type type;
    qloom_shape shape;                            /* by default a vector */
    ql_values x;                                  /* rounded to `type` on the way in */
    ql_values scale, zero, min, max, group_index; /* given, unless empty */
    int64_t groups;
} ql_trial;

typedef struct ql_outcome {
    qloom_sizes sizes;
    const uint8_t *data;
    const void *stored_scale;
    ql_values codes, scale, zero, decoded;
} ql_outcome;

typedef struct ql_gradients {
    ql_values input, min, max;
} ql_gradients;

/* Quantizes, then unpacks and dequantizes. */
ql_outcome ql_try_quantize(ql_trial trial);

/* Packs x as codes, then unpacks them and, if a scale is given, dequantizes. */
ql_outcome ql_try_codes(ql_trial trial);

ql_values ql_try_fake_quant(ql_trial trial);
ql_gradients ql_try_gradients(ql_trial trial, ql_values grad);

/* Shows x to an observer of whole tensors, which it resets first if it has no state yet. */
void ql_try_observe(qloom_observer *observer, ql_values x);

/* Quantizing must fail with that status, and a message that holds `words`. */
void ql_assert_refused(ql_trial trial, qloom_status status, const char *words);

#endif
