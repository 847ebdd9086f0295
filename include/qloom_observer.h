/* Observers: ranges and scales that follow a series of tensors.
 *
 * A kernel measures each tensor, and the observer folds the measures into its state, block by
 * block. One observer must not be used from two threads at once. */
#ifndef QLOOM_OBSERVER_H
#define QLOOM_OBSERVER_H

#include "qloom.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every operation below is in f32 and rounds once. amax is a block's largest magnitude. */
typedef enum qloom_observer_rule {
    /* The least min and the greatest max so far. */
    QLOOM_RUNNING_RANGE,
    /* PyTorch's: the first tensor sets min and max, then each moves by rate * (new - old). */
    QLOOM_MOVING_RANGE,
    /* Paddle's: weight = rate * weight + 1; total = rate * total + amax; max = total / weight;
     * min = -max. */
    QLOOM_MOVING_AMAX,
    /* Keras's delayed float8 scaling. With A the greatest amax in the history, scale becomes
     * 1 / (highest / A / 2^margin), or 1 / (1 / scale) unless A is positive and finite. Then the
     * history rotates left by one, and the new amax takes its first place. */
    QLOOM_AMAX_HISTORY
} qloom_observer_rule;

/* Start from zero, and fill in what the rule needs. */
typedef struct qloom_observer {
    size_t size; /* set to sizeof(qloom_observer) */
    qloom_observer_rule rule;
    size_t blocks; /* in each tensor: 1, or its number of channels, ... */
    float *state;  /* qloom_observer_floats of them; copy them to save or restore the observer */

    float rate;    /* moving rules: from 0 to 1 */
    float start;   /* QLOOM_MOVING_AMAX: the first weight and total; Paddle's layers use 1 */
    size_t depth;  /* QLOOM_AMAX_HISTORY: how many amaxes it holds */
    float highest; /* likewise: the element's highest level, such as 448 */
    int margin;
} qloom_observer;

/* The parts of the state. Each has a float for each block. */
typedef enum qloom_observed {
    QLOOM_OBSERVED_MIN, /* all rules but the history; +Inf and -Inf before any data */
    QLOOM_OBSERVED_MAX,
    QLOOM_OBSERVED_WEIGHT, /* QLOOM_MOVING_AMAX */
    QLOOM_OBSERVED_TOTAL,
    QLOOM_OBSERVED_SCALE,  /* QLOOM_AMAX_HISTORY; starts at 1 */
    QLOOM_OBSERVED_HISTORY /* likewise: `depth` floats for each block; starts at 0 */
} qloom_observed;

/* How many floats the state takes; 0 if the settings are bad, and resetting then says why. */
QLOOM_API size_t qloom_observer_floats(const qloom_observer *observer);

/* Sets the state to that before any data. */
QLOOM_API qloom_status qloom_observer_reset(const qloom_observer *observer, qloom_error *error);

/* Observes the tensor in call->in. `kernel` calibrates the preset "observer.range" with the blocks
 * wanted, as in "observer.range,block=channel,axis=0". An empty tensor is skipped. One that
 * holds NaN is refused, and leaves every part as it was. */
QLOOM_API qloom_status qloom_observe(const qloom_observer *observer, const qloom_kernel *kernel,
                                     const qloom_call *call, const qloom_parallel *parallel,
                                     qloom_error *error);

/* Points call->given at the observed min and max, or at the history's scale. Fails if a block has
 * no range yet. */
QLOOM_API qloom_status qloom_observer_give(const qloom_observer *observer, qloom_call *call,
                                           qloom_error *error);

/* A part of the state, to read or to set; NULL if the rule has none such. */
QLOOM_API float *qloom_observer_part(const qloom_observer *observer, qloom_observed part);

#ifdef __cplusplus
}
#endif
#endif
