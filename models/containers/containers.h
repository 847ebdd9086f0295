/* What each container provides to tensor_file.c, and the helpers that they share. */
#ifndef QL_CONTAINERS_H
#define QL_CONTAINERS_H

#include <stdio.h>

#include "base/counts.h"
#include "models/containers/tensor_file.h"

#define QL_NPY_MAGIC "\x93NUMPY"
#define QL_GGUF_MAGIC "GGUF"

#define QL_RANK_FAULT "its rank is above the limit of 8"
_Static_assert(QLOOM_MAX_RANK == 8, "QL_RANK_FAULT states the limit");

/* A reader adds the tensors and metadata of `disk` to the file. */
typedef bool ql_header_reader(ql_tensor_file *file, const ql_disk_file *disk, qloom_error *error);
ql_header_reader ql_read_safetensors, ql_read_shards, ql_read_npy, ql_read_gguf;
ql_header_reader ql_read_gguf_part; /* one file, even if it is part of a split model */

/* A writer prints the header, gives each tensor its offset, and says how long the file is. */
typedef bool ql_header_writer(ql_tensor_file *file, FILE *header, int64_t *size,
                              qloom_error *error);
ql_header_writer ql_write_safetensors, ql_write_npy, ql_write_gguf;

/* Picks the reader from the first bytes, or says what the file is instead and returns NULL. */
ql_header_reader *ql_recognize(const ql_disk_file *disk, ql_container *container,
                               qloom_error *error);

/* Says where a tensor that is being read lies: `offset` bytes after `start`, if that is inside. */
bool ql_place_tensor(ql_tensor *tensor, const ql_disk_file *disk, int64_t start, uint64_t offset,
                     qloom_error *error);

/* Parses an object in the header, refusing duplicate keys; or returns NULL. */
json_t *ql_read_json(const ql_disk_file *disk, int64_t offset, uint64_t count, qloom_error *error);

/* Writes a JSON object a member at a time, which takes far less memory than building it. */
typedef struct ql_object_text {
    FILE *stream;
    char *text;
    size_t length;
} ql_object_text;
void ql_object_start(ql_object_text *object);
void ql_object_add(ql_object_text *object, const char *key, json_t *value); /* releases the value */
char *ql_object_finish(ql_object_text *object);                             /* a string to free */

/* Shapes as JSON lists. Reading returns what is wrong with the list, or NULL. */
const char *ql_shape_from_json(const json_t *list, qloom_shape *shape);
json_t *ql_shape_to_json(const qloom_shape *shape);

/* Little-endian integers of up to 8 bytes. */
uint64_t ql_get_integer(const void *bytes, size_t width);
void ql_put_integer(FILE *out, uint64_t value, size_t width);

#endif
