#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "models/containers/containers.h"
#include "models/containers/gguf.h"
#include "models/memory.h"

/* Bytes in a value of each type; 0 if that varies. */
static const size_t value_bytes[QL_GGUF_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/* The header does not state its length, so it is loaded as far as it is parsed. After a failure
 * every read gives zeros, so that a run of reads needs one check. */
typedef struct cursor {
    const ql_disk_file *disk;
    char *bytes;
    size_t loaded, at;
    bool ok;
    qloom_error *error;
} cursor;

static bool load(cursor *in, uint64_t count) {
    const uint64_t size = (uint64_t)in->disk->size;
    if (count > size - in->at)
        return QL_FILE_FAULT(in->error, in->disk->path,
                             "truncated or damaged: at byte %zu its header runs past the end",
                             in->at);
    const uint64_t needed = in->at + count, ahead = 2 * needed + 4096;
    uint64_t wanted = ahead < size ? ahead : size;
    if (wanted > QL_MAX_HEADER_BYTES)
        wanted = needed > QL_MAX_HEADER_BYTES ? needed : QL_MAX_HEADER_BYTES;
    free(in->bytes);
    in->bytes = ql_disk_read_header(in->disk, 0, wanted, in->error);
    in->loaded = wanted;
    return in->bytes != NULL;
}

static bool skip(cursor *in, uint64_t count) {
    if (in->ok && count > in->loaded - in->at) in->ok = load(in, count);
    if (in->ok) in->at += count;
    return in->ok;
}

static uint64_t take_integer(cursor *in, size_t width) {
    return skip(in, width) ? ql_get_integer(in->bytes + in->at - width, width) : 0;
}

/* Returns a string to free, or NULL. */
static char *take_name(cursor *in) {
    const uint64_t length = take_integer(in, 8);
    if (!skip(in, length)) return NULL;
    const char *name = in->bytes + in->at - length;
    if (length > 0 && !memchr(name, '\0', length)) return ql_format_text("%.*s", (int)length, name);
    in->ok = QL_FILE_FAULT(in->error, in->disk->path,
                           "damaged: the name before byte %zu is empty or holds a NUL", in->at);
    return NULL;
}

static bool skip_value(cursor *in, const char *key) {
    uint64_t type = take_integer(in, 4), count = 1;
    if (type == QL_GGUF_ARRAY) {
        type = take_integer(in, 4);
        count = take_integer(in, 8);
    }
    if (type >= QL_GGUF_TYPES || type == QL_GGUF_ARRAY)
        return in->ok &&
               QL_FILE_FAULT(in->error, in->disk->path, "key '%s' has %s", ql_printable(key).text,
                             type == QL_GGUF_ARRAY ? "nested arrays" : "an unknown type");
    if (type != QL_GGUF_STRING)
        return skip(in, count > UINT32_MAX ? UINT64_MAX : count * value_bytes[type]);
    while (count-- > 0 && in->ok) skip(in, take_integer(in, 8));
    return in->ok;
}

json_t *ql_gguf_take_text(ql_gguf_type type, const char **value) {
    const size_t width = value_bytes[type];
    const char *bytes = *value;
    *value += type == QL_GGUF_STRING ? 8 + ql_get_integer(bytes, 8) : width;
    const uint64_t bits = ql_get_integer(bytes, width);
    const uint64_t sign = width ? UINT64_C(1) << (8 * width - 1) : 0;
    union {
        uint64_t bits;
        float f32;
        double f64;
    } real = {bits};
    switch (type) {
    case QL_GGUF_ARRAY: return NULL;
    case QL_GGUF_STRING: return json_stringn(bytes + 8, (size_t)(*value - bytes) - 8);
    case QL_GGUF_BOOL: return json_string(bits ? "true" : "false");
    case QL_GGUF_F32: return json_sprintf("%.9g", (double)real.f32);
    case QL_GGUF_F64: return json_sprintf("%.17g", real.f64);
    case QL_GGUF_I8:
    case QL_GGUF_I16:
    case QL_GGUF_I32:
    case QL_GGUF_I64: return json_sprintf("%" PRId64, (int64_t)((bits ^ sign) - sign));
    default: return json_sprintf("%" PRIu64, bits);
    }
}

static bool read_value(cursor *in, ql_tensor_file *file, const char *key) {
    const size_t start = in->at;
    if (!skip_value(in, key)) return false;
    const char *value = in->bytes + start;
    const size_t length = in->at - start;
    if (json_object_get(file->gguf_keys, key) ||
        json_object_set_new(file->gguf_keys, key, json_stringn_nocheck(value, length)) != 0)
        return QL_FILE_FAULT(in->error, in->disk->path, "key '%s' is repeated, or is not UTF-8",
                             ql_printable(key).text);
    json_t *text =
        ql_gguf_take_text((ql_gguf_type)ql_get_integer(value, 4), &(const char *){value + 4});
    if (text) json_object_set_new(file->metadata, key, text);
    return true;
}

/* A type that is retired, newer than qloom or a fork's, for one tensor: a single item. */
static ql_dtype *unknown_type(int id) {
    enum { NAME_BYTES = 24 };
    ql_dtype *dtype = ql_allocate(sizeof *dtype + NAME_BYTES);
    char *name = (char *)(dtype + 1);
    snprintf(name, NAME_BYTES, "number %d", id);
    *dtype = (ql_dtype){
        .name = name, .item_elements = 1, .type = QL_NO_ID, .ggml_id = id, .file_type = QL_NO_ID};
    return dtype;
}

/* Such a tensor takes all that lies before the next. */
static bool size_unknown(ql_tensor *tensor, uint64_t end, const char *path, qloom_error *error) {
    const uint64_t bytes = end - (uint64_t)tensor->offset;
    if (bytes == 0 || bytes > INT_MAX || tensor->elements == 0 || tensor->elements > INT_MAX)
        return QL_TENSOR_FAULT(error, path, tensor->name,
                               "its ggml type %s is retired or unknown, and so is its size",
                               tensor->dtype->name);
    tensor->own_dtype->item_elements = (int)tensor->elements;
    tensor->bytes = tensor->own_dtype->item_bytes = (int)bytes;
    return true;
}

/* Leaves the tensor's offset relative to the data, whose start is not yet known. */
static bool read_record(cursor *in, ql_tensor_file *file, const char *name) {
    const char *path = in->disk->path;
    const uint64_t rank = take_integer(in, 4);
    if (rank > QL_GGUF_MAX_RANK)
        return QL_TENSOR_FAULT(in->error, path, name, "its rank is %" PRIu64 "; GGUF allows %d",
                               rank, QL_GGUF_MAX_RANK);
    qloom_shape shape = {.rank = (int)rank};
    for (int axis = shape.rank - 1; axis >= 0; axis--)
        shape.extent[axis] = (int64_t)take_integer(in, 8);
    const uint64_t id = take_integer(in, 4), offset = take_integer(in, 8);
    if (!in->ok) return false;

    const ql_dtype *dtype = ql_dtype_of_ggml((int64_t)id);
    if (id > INT_MAX)
        return QL_TENSOR_FAULT(in->error, path, name, "damaged: its ggml type is negative");
    ql_dtype *own = dtype ? NULL : unknown_type((int)id);
    if (own) dtype = own;
    if (!own && rank > 0 && shape.extent[rank - 1] % dtype->item_elements != 0)
        return QL_TENSOR_FAULT(in->error, path, name, "its rows are not whole %s blocks of %d",
                               dtype->name, dtype->item_elements);
    ql_tensor *tensor = ql_file_add(file, name, dtype, &shape, in->error);
    if (!tensor) {
        free(own);
        return false;
    }
    tensor->offset = (int64_t)offset;
    tensor->own_dtype = own;
    return true;
}

/* Keys and tensor records are both a name and what follows it. */
static bool read_named(cursor *in, ql_tensor_file *file, uint64_t count,
                       bool (*read)(cursor *, ql_tensor_file *, const char *)) {
    for (; count > 0 && in->ok; count--) {
        char *name = take_name(in);
        in->ok = name && read(in, file, name);
        free(name);
    }
    return in->ok;
}

static bool read_header(cursor *in, ql_tensor_file *file) {
    skip(in, strlen(QL_GGUF_MAGIC));
    const uint64_t version = take_integer(in, 4);
    if (!in->ok) return false;
    if (version != 0 && version % 0x10000 == 0)
        return QL_FILE_FAULT(in->error, file->path,
                             "is big-endian GGUF; convert it with gguf-convert-endian");
    if (version < 2 || version > QL_GGUF_VERSION)
        return QL_FILE_FAULT(in->error, file->path,
                             "is GGUF version %" PRIu64 "; qloom reads 2 and 3", version);
    const uint64_t tensors = take_integer(in, 8), keys = take_integer(in, 8);
    return read_named(in, file, keys, read_value) && read_named(in, file, tensors, read_record);
}

int64_t ql_gguf_alignment(const ql_tensor_file *file) {
    const char *value = json_string_value(json_object_get(file->gguf_keys, "general.alignment"));
    if (!value) return 32;
    if (ql_get_integer(value, 4) != QL_GGUF_U32) return 0;
    const int64_t alignment = (int64_t)ql_get_integer(value + 4, 4);
    return alignment & (alignment - 1) ? 0 : alignment;
}

bool ql_read_gguf_part(ql_tensor_file *file, const ql_disk_file *disk, qloom_error *error) {
    cursor in = {.disk = disk, .ok = true, .error = error};
    const bool parsed = read_header(&in, file);
    free(in.bytes);
    if (!parsed) return false;
    const int64_t alignment = ql_gguf_alignment(file);
    if (alignment == 0)
        return QL_FILE_FAULT(error, disk->path, "general.alignment is not a u32 power of two");

    const int64_t start = ql_round_up((int64_t)in.at, alignment);
    int64_t expected = 0;
    for (size_t i = 0; i < file->count; i++) {
        ql_tensor *tensor = file->tensors[i];
        if (tensor->offset != expected)
            return QL_TENSOR_FAULT(error, disk->path, tensor->name,
                                   "its offset is %" PRIu64 ", but the tensors before it end at "
                                   "%" PRId64,
                                   (uint64_t)tensor->offset, expected);
        const int64_t end = i + 1 < file->count ? file->tensors[i + 1]->offset : disk->size - start;
        if (tensor->own_dtype && !size_unknown(tensor, (uint64_t)end, disk->path, error))
            return false;
        if (!ql_place_tensor(tensor, disk, start, (uint64_t)expected, error)) return false;
        expected += ql_round_up(tensor->bytes, alignment);
    }
    return true;
}
