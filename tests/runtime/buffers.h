/* A call of any operation on a matrix, with every buffer that it can use. */
#ifndef QL_TEST_RUNTIME_BUFFERS_H
#define QL_TEST_RUNTIME_BUFFERS_H

#include "../support/engines.h"
#include "common.h"
#include "format/operations.h"

enum { MOST_ELEMENTS = 1 << 17, MAP_GROUPS = 3 };

/* Static, and so all zeros, which every operation takes. */
static struct {
    float in[MOST_ELEMENTS], out[MOST_ELEMENTS], grad[MOST_ELEMENTS];
    double field[QLOOM_IMPORTANCE + 1][MOST_ELEMENTS];
    uint32_t findings;
} buffers;

static inline qloom_call call_on(const qloom_scheme *scheme, int64_t rows, int64_t cols) {
    qloom_call call = {.size = sizeof call,
                       .shape = {2, {rows, cols}},
                       .in = buffers.in,
                       .out = buffers.out,
                       .grad = buffers.grad,
                       .groups = MAP_GROUPS,
                       .findings = &buffers.findings};
    qloom_sizes sizes = {.size = sizeof sizes};
    ck_assert_int_le(rows * cols, MOST_ELEMENTS);
    SUCCEEDS(qloom_get_sizes(scheme, QLOOM_F32, &call.shape, call.groups, &sizes, &error));
    for (int f = 0; f <= QLOOM_IMPORTANCE; f++)
        if (sizes.field[f].present) call.field[f] = buffers.field[f];
    return call;
}

#endif
