/* What quantizing did to a tensor, and whether that ruins it. */
#ifndef QL_DAMAGE_H
#define QL_DAMAGE_H

#include <stdbool.h>

#include "qloom.h"

/* Start from zero. */
typedef struct ql_damage {
    int64_t count, nonzero;
    int64_t lost;              /* weights that are not 0, and are off by their own size or more */
    int64_t wiped;             /* weights in long runs that all decode to 0 */
    double sum, signal, noise; /* of the weights, their squares, and their errors' squares */
    double largest_weight, largest_error, largest_decoded;
    bool is_weighed; /* so that a weight that hardly matters may be far off, on purpose */
} ql_damage;

/* Turns `count` finite floats of that type, from the `first` on, into f32. */
void ql_widen(float *values, const void *stored, qloom_type type, int64_t first, int64_t count);

/* Adds `count` finite weights of that type, and what they decode to. `parallel` may be NULL, and
 * the result does not depend on it. */
void ql_add_damage(ql_damage *damage, const void *weights, qloom_type type, const float *decoded,
                   int64_t count, const qloom_parallel *parallel);

/* The errors' root mean square over the weights'. */
double ql_relative_error(const ql_damage *damage);

/* Whether the damage is beyond what the scheme's codes explain, and if so how, as in "97% of its
 * weights are lost". `type` is the weights'. */
bool ql_is_ruined(const ql_damage *damage, const qloom_scheme *scheme, qloom_type type,
                  qloom_error *how);

/* The same from the findings of the call that quantized them: whether a parameter did not fit. */
bool ql_overflowed(const ql_damage *damage, uint32_t findings, qloom_error *how);

/* The least magnitude that rounds to infinity in that float type. */
double ql_overflow_of(qloom_type type);

#endif
