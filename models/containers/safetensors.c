/* safetensors: a 64-bit length, that much JSON, then every tensor's bytes with no gaps. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "models/containers/containers.h"
#include "models/memory.h"

#define METADATA "__metadata__"
enum { LENGTH_BYTES = 8, WIDEST_ITEM = 8 };

static bool read_metadata(ql_tensor_file *file, const char *path, json_t *metadata,
                          qloom_error *error) {
    if (json_is_null(metadata)) return true;
    if (!json_is_object(metadata)) return QL_FILE_FAULT(error, path, METADATA " is not an object");
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return QL_FILE_FAULT(error, path, "metadata '%s' is not a string",
                                 ql_printable(key).text);
    }
    json_object_update_missing(file->metadata, metadata);
    json_array_append(file->shard_metadata, metadata);
    return true;
}

static bool read_entry(ql_tensor_file *file, const ql_disk_file *disk, int64_t start,
                       const char *name, json_t *entry, qloom_error *error) {
    const char *dtype_name = ql_json_text(entry, "dtype");
    json_int_t begin, end;
    if (!dtype_name || json_unpack(entry, "{s:[II!]}", "data_offsets", &begin, &end))
        return QL_TENSOR_FAULT(error, disk->path, name,
                               "its entry needs a dtype and two integers as data_offsets");
    const ql_dtype *dtype = ql_dtype_named(dtype_name);
    if (!dtype)
        return QL_TENSOR_FAULT(error, disk->path, name, "its dtype '%s' is unknown",
                               ql_printable(dtype_name).text);
    qloom_shape shape;
    const char *fault = ql_shape_from_json(json_object_get(entry, "shape"), &shape);
    if (fault) return QL_TENSOR_FAULT(error, disk->path, name, "%s", fault);

    ql_tensor *tensor = ql_file_add(file, name, dtype, &shape, error);
    if (!tensor) return false;
    if (begin < 0 || end < begin || end - begin != tensor->bytes)
        return QL_TENSOR_FAULT(error, disk->path, name,
                               "%s %s takes %" PRId64
                               " bytes, but its data_offsets are [%lld, %lld]",
                               dtype->name, ql_shape_label(&shape).text, tensor->bytes, begin, end);
    return ql_place_tensor(tensor, disk, start, (uint64_t)begin, error);
}

static int compare_places(const void *left, const void *right) {
    const ql_tensor *a = *(const ql_tensor *const *)left, *b = *(const ql_tensor *const *)right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    if (a->bytes != b->bytes) return a->bytes < b->bytes ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Puts the tensors from `first` on in the order of their bytes, which they must cover exactly. */
static bool order_tensors(ql_tensor_file *file, size_t first, const ql_disk_file *disk, int64_t end,
                          qloom_error *error) {
    if (file->count > first)
        qsort(file->tensors + first, file->count - first, sizeof(ql_tensor *), compare_places);
    for (size_t i = first; i < file->count; i++) {
        const ql_tensor *tensor = file->tensors[i];
        json_integer_set(json_object_get(file->positions, tensor->name), (json_int_t)i);
        if (tensor->offset != end)
            return QL_TENSOR_FAULT(error, disk->path, tensor->name, "its bytes %s",
                                   tensor->offset < end ? "overlap another tensor's"
                                                        : "follow a gap that no tensor fills");
        end += tensor->bytes;
    }
    if (end == disk->size) return true;
    return QL_FILE_FAULT(error, disk->path, "damaged: %" PRId64 " bytes follow the last tensor",
                         disk->size - end);
}

bool ql_read_safetensors(ql_tensor_file *file, const ql_disk_file *disk, qloom_error *error) {
    char prefix[LENGTH_BYTES];
    if (!ql_disk_read(disk, 0, prefix, sizeof prefix, error)) return false;
    const uint64_t length = ql_get_integer(prefix, sizeof prefix);
    json_t *header = ql_read_json(disk, LENGTH_BYTES, length, error);
    if (!header) return false;

    const int64_t start = LENGTH_BYTES + (int64_t)length;
    const size_t first = file->count;
    bool ok = true;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        ok = strcmp(name, METADATA) == 0 ? read_metadata(file, disk->path, entry, error)
                                         : read_entry(file, disk, start, name, entry, error);
        if (!ok) break;
    }
    json_decref(header);
    return ok && order_tensors(file, first, disk, start, error);
}

static int alignment_of(const ql_dtype *dtype) {
    return dtype->item_elements == 1 ? dtype->item_bytes : 1;
}

/* The widest types go first, so that every tensor is aligned with no padding between. */
static int64_t lay_out(ql_tensor_file *file, ql_object_text *header) {
    int64_t end = 0;
    for (int alignment = WIDEST_ITEM; alignment > 0; alignment /= 2) {
        for (size_t i = 0; i < file->count; i++) {
            ql_tensor *tensor = file->tensors[i];
            if (alignment_of(tensor->dtype) != alignment) continue;
            tensor->offset = end;
            end += tensor->bytes;
            ql_object_add(header, tensor->name,
                          json_pack("{s:s, s:o, s:[II]}", "dtype", tensor->dtype->name, "shape",
                                    ql_shape_to_json(&tensor->shape), "data_offsets",
                                    (json_int_t)tensor->offset, (json_int_t)end));
        }
    }
    return end;
}

bool ql_write_safetensors(ql_tensor_file *file, FILE *header, int64_t *size, qloom_error *error) {
    if (ql_file_find(file, METADATA))
        return QL_TENSOR_FAULT(error, file->path, METADATA, "safetensors reserves this name");
    for (size_t i = 0; i < file->count; i++)
        if (ql_is_opaque(file->tensors[i]->dtype))
            return QL_TENSOR_FAULT(error, file->path, file->tensors[i]->name,
                                   "qloom has no preset for its ggml type %s, which only GGUF "
                                   "holds; write .gguf, or pick other tensors with --only",
                                   file->tensors[i]->dtype->name);
    ql_object_text root;
    ql_object_start(&root);
    if (json_object_size(file->metadata) > 0)
        ql_object_add(&root, METADATA, json_incref(file->metadata));
    const int64_t data_bytes = lay_out(file, &root);
    char *text = ql_object_finish(&root);

    const int64_t alignment = file->starts_at_cache_line ? 64 : WIDEST_ITEM;
    const int64_t length =
        ql_round_up(LENGTH_BYTES + (int64_t)strlen(text), alignment) - LENGTH_BYTES;
    ql_put_integer(header, (uint64_t)length, LENGTH_BYTES);
    fprintf(header, "%-*s", (int)length, text);
    free(text);
    for (size_t i = 0; i < file->count; i++) file->tensors[i]->offset += LENGTH_BYTES + length;
    *size = LENGTH_BYTES + length + data_bytes;
    return true;
}
