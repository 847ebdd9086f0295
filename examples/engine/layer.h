/* The layer on qloom's kernels. It allocates when it is opened, and never while it runs. */
#ifndef LAYER_H
#define LAYER_H

#include <qloom_matmul.h>

#include "model.h"

typedef struct buffer {
    char *data;
    size_t size;
} buffer;

/* Its kernels borrow its schemes, so it must not be moved. */
typedef struct layer {
    qloom_parallel threads;
    qloom_scheme weight_scheme, cache_scheme;
    qloom_matmul_kernel project, score;
    qloom_kernel append, mix;
    buffer file;
    buffer keys, values; /* a quantized row for each token so far */
    int tokens;
    buffer prepared, scratch;
} layer;

/* `file` holds the matrices one after another, and is multiplied from where it lies. */
void open_layer(layer *self, buffer file, qloom_parallel threads);
void close_layer(layer *self);

/* The next `count` tokens: a prompt, or one. */
void run_layer(layer *self, row *x, gates *routes, int count, row *y);

size_t quantized_size(const qloom_scheme *scheme, int64_t rows);

#endif
