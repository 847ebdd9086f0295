/* The types that files give their tensors, under each container's name for them. */
#ifndef QL_DTYPE_H
#define QL_DTYPE_H

#include <stdbool.h>

#include "qloom.h"

enum { QL_NO_ID = -1 };

/* An item is the least that fills whole bytes: one element, or a block of them. */
typedef struct ql_dtype {
    const char *name; /* as safetensors or ggml spells it */
    int item_elements, item_bytes;
    int type;      /* the qloom_type, or QL_NO_ID */
    char npy_kind; /* NumPy's letter, or 0 */
    int ggml_id;   /* or QL_NO_ID */

    /* ggml's quantized types alone: see ggml_types.def. */
    const char *preset;
    int file_type;
} ql_dtype;

/* Each of these returns NULL if there is no such type. */
const ql_dtype *ql_dtype_named(const char *name); /* among those of safetensors */
const ql_dtype *ql_dtype_of(qloom_type type);
const ql_dtype *ql_dtype_of_npy(char kind, int64_t bytes);
const ql_dtype *ql_dtype_of_ggml(int64_t id);
const ql_dtype *ql_float_dtype(const char *name); /* "f32", "f16", "bf16" or "f64" */
const ql_dtype *ql_ggml_quantized(size_t index);

/* Whether tensors of this type can be quantized. */
bool ql_is_float(const ql_dtype *dtype);

/* Whether it is a ggml type that qloom can only copy, from one GGUF to another. */
bool ql_is_opaque(const ql_dtype *dtype);

/* The type in which kernels see a float tensor: its own, but f32 for f64. */
qloom_type ql_working_type(const ql_dtype *dtype);

/* Counts a shape's elements. Fails on a negative extent, or a product beyond any real file. */
bool ql_count_elements(const qloom_shape *shape, int64_t *elements);

#endif
