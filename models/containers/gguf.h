/* GGUF: magic, version, two counts, typed keys, tensor records, then aligned tensors. */
#ifndef QL_GGUF_H
#define QL_GGUF_H

#include "models/containers/tensor_file.h"

enum { QL_GGUF_VERSION = 3, QL_GGUF_MAX_RANK = 4 };

typedef enum ql_gguf_type {
    QL_GGUF_U8,
    QL_GGUF_I8,
    QL_GGUF_U16,
    QL_GGUF_I16,
    QL_GGUF_U32,
    QL_GGUF_I32,
    QL_GGUF_F32,
    QL_GGUF_BOOL,
    QL_GGUF_STRING,
    QL_GGUF_ARRAY,
    QL_GGUF_U64,
    QL_GGUF_I64,
    QL_GGUF_F64,
    QL_GGUF_TYPES
} ql_gguf_type;

/* The file's general.alignment or the default; 0 if it is not a u32 power of two. */
int64_t ql_gguf_alignment(const ql_tensor_file *file);

/* ---- gguf_conventions.c ---- */

/* Sets the keys that tell llama.cpp which type most tensors have; with NULL, it will look. */
void ql_gguf_declare_type(ql_tensor_file *file, const ql_dtype *dtype);

/* Whether llama.cpp needs this tensor in float. */
bool ql_gguf_needs_float(const ql_tensor_file *file, const char *name, const qloom_shape *shape);

/* The type for a tensor of a model that is to be mostly `usual`. As in llama.cpp, the projection to
 * the vocabulary keeps about six bits: with fewer, a small model's text falls apart. */
const ql_dtype *ql_gguf_type_for(const ql_tensor_file *model, const char *name,
                                 const ql_dtype *usual);

#endif
