#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "files/containers.h"
#include "files/gguf.h"

bool ql_gguf_needs_float(const ql_tensor_file *file, const char *name, const qloom_shape *shape) {
    static const char *const globs[] = {
#include "files/gguf_float_names.def"
    };
    const char *architecture =
        json_string_value(json_object_get(file->metadata, "general.architecture"));
    char qualified[256];
    snprintf(qualified, sizeof qualified, "%s/%s", architecture ? architecture : "", name);
    for (size_t i = 0; i < sizeof globs / sizeof *globs; i++)
        if (fnmatch(globs[i], name, 0) == 0 || fnmatch(globs[i], qualified, 0) == 0) return true;

    int64_t rows = 1; /* to ggml, a single row is a vector */
    for (int axis = 0; axis + 1 < shape->rank; axis++) rows *= shape->extent[axis];
    return rows == 1 || fnmatch("*weight", name, 0) != 0;
}

const ql_dtype *ql_gguf_type_for(const ql_tensor_file *model, const char *name,
                                 const ql_dtype *usual) {
    enum { Q6_K = 14 };
    const ql_dtype *least = ql_dtype_of_ggml(Q6_K);
    /* A model that has no projection of its own uses its token embeddings for one. */
    const char *projection =
        ql_file_find(model, "output.weight") ? "output.weight" : "token_embd.weight";
    const bool is_coarser =
        usual->item_bytes * least->item_elements < least->item_bytes * usual->item_elements;
    return is_coarser && strcmp(name, projection) == 0 ? least : usual;
}

static void set_small_u32(ql_tensor_file *file, const char *key, int value) {
    const char bytes[8] = {QL_GGUF_U32, 0, 0, 0, (char)value};
    json_object_set_new(file->gguf_keys, key, json_stringn_nocheck(bytes, sizeof bytes));
}

void ql_gguf_declare_type(ql_tensor_file *file, const ql_dtype *dtype) {
    json_object_del(file->metadata, "general.file_type");
    if (dtype && dtype->file_type != QL_NO_ID)
        set_small_u32(file, "general.file_type", dtype->file_type);
    else
        json_object_del(file->gguf_keys, "general.file_type");
    if (dtype) set_small_u32(file, "general.quantization_version", 2);
}

static void put_name(FILE *header, const char *name) {
    ql_put_integer(header, strlen(name), 8);
    fputs(name, header);
}

static void put_record(FILE *header, const ql_tensor *tensor) {
    put_name(header, tensor->name);
    ql_put_integer(header, (uint64_t)tensor->shape.rank, 4);
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--)
        ql_put_integer(header, (uint64_t)tensor->shape.extent[axis], 8);
    ql_put_integer(header, (uint64_t)tensor->dtype->ggml_id, 4);
    ql_put_integer(header, (uint64_t)tensor->offset, 8);
}

bool ql_write_gguf(ql_tensor_file *file, FILE *header, int64_t *size, qloom_error *error) {
    fputs(QL_GGUF_MAGIC, header);
    ql_put_integer(header, QL_GGUF_VERSION, 4);
    ql_put_integer(header, file->count, 8);
    ql_put_integer(header, json_object_size(file->gguf_keys), 8);
    const char *key;
    json_t *value;
    json_object_foreach(file->gguf_keys, key, value) {
        put_name(header, key);
        fwrite(json_string_value(value), 1, json_string_length(value), header);
    }

    const int64_t alignment = ql_gguf_alignment(file);
    int64_t end = 0;
    for (size_t i = 0; i < file->count; i++) {
        ql_tensor *tensor = file->tensors[i];
        if (tensor->dtype->ggml_id == QL_NO_ID || tensor->shape.rank > QL_GGUF_MAX_RANK)
            return QL_TENSOR_FAULT(error, file->path, tensor->name,
                                   "GGUF cannot hold %s %s; write .safetensors",
                                   tensor->dtype->name, ql_shape_label(&tensor->shape).text);
        tensor->offset = end;
        end += ql_round_up(tensor->bytes, alignment);
        put_record(header, tensor);
    }
    const int64_t start = ql_round_up(ftell(header), alignment);
    for (size_t i = 0; i < file->count; i++) file->tensors[i]->offset += start;
    *size = start + end;
    return true;
}
