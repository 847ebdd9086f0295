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

/* Steps over a value that has been read, and gives it as other containers keep it. NULL for arrays,
 * and for strings that are not UTF-8. */
json_t *ql_gguf_take_text(ql_gguf_type type, const char **value);

#endif
