/* A file of named tensors, whichever container holds them. Only its header is kept in memory. */
#ifndef QL_TENSOR_FILE_H
#define QL_TENSOR_FILE_H

#include <jansson.h>

#include "models/containers/disk_file.h"
#include "models/containers/dtype.h"

typedef enum ql_container { QL_SAFETENSORS, QL_NPY, QL_GGUF } ql_container;

struct ql_tensor_span;

/* What stands behind a float tensor that the file holds in another library's quantized form. */
typedef struct ql_decoder {
    bool (*read)(const struct ql_tensor_span *span, void *memory, const qloom_parallel *parallel,
                 qloom_error *error);
    int64_t least_elements; /* that are worth decoding at once */
    int64_t stored_bytes;
    char scheme[256];
    const char *isa; /* as in qloom_lookup_options */
} ql_decoder;

typedef struct ql_tensor {
    char *name;
    const ql_dtype *dtype;
    qloom_shape shape; /* outermost first */
    int64_t elements, bytes;
    const ql_disk_file *home;
    int64_t offset;
    bool big_endian, column_major; /* as stored; ql_read_span undoes both */
    ql_decoder *decoder;           /* owned; NULL if the tensor is stored as it is read */
    ql_dtype *own_dtype;           /* owned; `dtype`, if no table has that ggml type */
} ql_tensor;

typedef struct ql_tensor_file {
    char *path;
    ql_container container;
    ql_tensor **tensors;
    size_t count;
    json_t *positions;      /* name: index in `tensors` */
    json_t *metadata;       /* key: text */
    json_t *shard_metadata; /* a list of each safetensors file's own */
    json_t *gguf_keys;      /* key: its type and value as GGUF stores them */
    ql_disk_file *disk;
    bool starts_at_cache_line; /* when safetensors is written, its first tensor does */
} ql_tensor_file;

/* Reads the header of a safetensors file, an index of shards, a .npy or a GGUF, told apart by
 * content. Any part of a split GGUF stands for all. The file must be closed whether or not this
 * succeeds. */
bool ql_file_open(ql_tensor_file *file, const char *path, qloom_error *error);

/* To write a file: start it, add tensors and metadata, create it, write the tensors in any
 * order, and commit it. The extension picks the container: .npy, .gguf, or else safetensors. */
void ql_file_start(ql_tensor_file *file, const char *path);
ql_tensor *ql_file_add(ql_tensor_file *file, const char *name, const ql_dtype *dtype,
                       const qloom_shape *shape, qloom_error *error);
bool ql_file_create(ql_tensor_file *file, qloom_error *error);
bool ql_file_commit(const ql_tensor_file *file, qloom_error *error);

/* An output that was not committed leaves no trace. */
void ql_file_close(ql_tensor_file *file);

/* Or NULL. */
const ql_tensor *ql_file_find(const ql_tensor_file *file, const char *name);

bool ql_is_shaped(const ql_tensor *tensor, const qloom_shape *shape);

/* An object's member, if it is a string with no NUL in it; or NULL. */
const char *ql_json_text(const json_t *object, const char *key);

#endif
