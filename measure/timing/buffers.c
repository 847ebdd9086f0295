#include "measure/timing/buffers.h"

#include <stdlib.h>
#include <string.h>

#include "interpreter/numbers.h"

enum { CACHE_LINE = 64 };

void *ql_buffer(ql_buffers *buffers, size_t bytes) {
    void *memory = NULL;
    if (bytes > SIZE_MAX / 2 || posix_memalign(&memory, CACHE_LINE, CACHE_LINE + bytes) != 0) {
        buffers->failed = true;
        return NULL;
    }
    *(void **)memory = buffers->last;
    buffers->last = memory;
    return memset((char *)memory + CACHE_LINE, 0, bytes);
}

void ql_buffers_free(ql_buffers *buffers) {
    while (buffers->last) {
        void *previous = *(void **)buffers->last;
        free(buffers->last);
        buffers->last = previous;
    }
}

/* The sum of three 21-bit uniform values, scaled to a deviation of 1. */
static float next_bell(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    const uint64_t mask = (1U << 21) - 1;
    const uint64_t sum = (*state & mask) + (*state >> 21 & mask) + (*state >> 42 & mask);
    return (float)(int32_t)sum * 0x1p-20F - 3;
}

void ql_fill_bell(void *values, qloom_type type, size_t count, uint64_t seed) {
    uint64_t state = (2 * seed + 1) * 0x9E3779B97F4A7C15U;
    for (size_t i = 0; i < count; i++) {
        const float value = next_bell(&state);
        if (type == QLOOM_F32)
            ((float *)values)[i] = value;
        else
            ql_set_item(type, values, (int64_t)i, value);
    }
}
