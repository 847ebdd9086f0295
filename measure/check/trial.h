/* One call of one operation, in buffers that show up any stray access. */
#ifndef QL_CHECK_TRIAL_H
#define QL_CHECK_TRIAL_H

#include "measure/check/sample.h"

/* Bytes in front of every buffer that must not change. */
enum { QL_MARGIN = 64 };

typedef struct ql_buffer {
    const char *name;
    qloom_type type;
    qloom_shape shape;
    int64_t stride[QLOOM_MAX_RANK]; /* in bytes; the last is the size of an item */
    size_t size;                    /* from the first item to the end of the last */
    bool is_sum;                    /* of gradients, in no stated order */

    /* Three copies of `span` bytes: the margin, the items, and at most one byte more, which
     * misaligns them. A guard page follows. */
    size_t span;
    uint8_t *live, *initial, *expected;
} ql_buffer;

typedef struct ql_trial {
    const ql_sample *sample;
    qloom_op op;
    qloom_call call;
    int64_t in_strides[QLOOM_MAX_RANK], out_strides[QLOOM_MAX_RANK];
    size_t count;
    ql_buffer buffers[2 * QLOOM_MAX_FIELDS];
    const ql_buffer *in, *out; /* `out` is NULL for calibrate, and `in` when in place */
} ql_trial;

/* The largest incoming gradient of a trial that has sums. */
enum { QL_LARGEST_GRADIENT = 4 };

/* Fills the inputs and dirties the outputs. The trial points into itself, so it cannot move. */
void ql_set_up_trial(ql_trial *trial, const ql_sample *sample, qloom_op op, ql_random random,
                     ql_pool *pool);

/* Takes what the buffers hold now as the right result. */
void ql_expect_result(ql_trial *trial, ql_pool *pool);

/* Puts every buffer back as it was set up. */
void ql_rewind_trial(const ql_trial *trial);

#endif
