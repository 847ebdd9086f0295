/* Moves parts of tensors between files and memory, where they are row-major and little-endian. */
#ifndef QL_SPAN_H
#define QL_SPAN_H

#include "models/containers/tensor_file.h"

/* Bytes [first, first + bytes) of a tensor, in whole elements. If the tensor is column-major: whole
 * rows of a matrix, and all of anything else. */
typedef struct ql_tensor_span {
    const ql_tensor *tensor;
    int64_t first, bytes;
    bool f64_as_f32; /* the tensor is f64, and memory holds f32, in half as many bytes */
} ql_tensor_span;

/* The fewest bytes that are worth reading at once. A span may start at any multiple. */
int64_t ql_least_span(const ql_tensor *tensor);

bool ql_read_span(const ql_tensor_span *span, void *memory, const qloom_parallel *parallel,
                  qloom_error *error);
bool ql_write_span(const ql_tensor_span *span, const void *memory, const qloom_parallel *parallel,
                   qloom_error *error);

/* Reads into memory to free; NULL on failure. */
void *ql_read_bytes(const ql_tensor *tensor, int64_t first, int64_t bytes,
                    const qloom_parallel *parallel, qloom_error *error);

/* Exchanges the last two axes of an array of that shape. */
void ql_exchange_axes(void *out, const void *in, const qloom_shape *shape, size_t item_bytes);

/* The index of the first NaN or infinity among aligned floats, or -1. */
int64_t ql_find_nonfinite(const void *floats, qloom_type type, int64_t count,
                          const qloom_parallel *parallel);

#endif
