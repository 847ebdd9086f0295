/* Memory for timed calls, and what goes in it. */
#ifndef QL_BUFFERS_H
#define QL_BUFFERS_H

#include <stdbool.h>

#include "qloom.h"

/* Buffers that are freed together. Start from zero. */
typedef struct ql_buffers {
    void *last; /* each begins with the address of the one before */
    bool failed;
} ql_buffers;

/* Zeroed and aligned to a cache line. Without the memory, sets `failed` and returns NULL. */
void *ql_buffer(ql_buffers *buffers, size_t bytes);

void ql_buffers_free(ql_buffers *buffers);

enum { QL_WEIGHT_SEED, QL_ACTIVATION_SEED };

/* Writes bell-shaped values around 0, as weights are; the same ones for the same seed. */
void ql_fill_bell(void *values, qloom_type type, size_t count, uint64_t seed);

#endif
