#include <stdio.h>
#include <string.h>

#include "models/containers/containers.h"
#include "models/containers/gguf.h"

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
