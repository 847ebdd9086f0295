#include "models/containers/tensor_file.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "models/containers/containers.h"
#include "models/memory.h"

static ql_container container_for(const char *path) {
    const char *extension = strrchr(path, '.');
    if (extension && strcasecmp(extension, ".npy") == 0) return QL_NPY;
    if (extension && strcasecmp(extension, ".gguf") == 0) return QL_GGUF;
    return QL_SAFETENSORS;
}

void ql_file_start(ql_tensor_file *file, const char *path) {
    *file = (ql_tensor_file){.path = ql_format_text("%s", path),
                             .container = container_for(path),
                             .positions = json_object(),
                             .metadata = json_object(),
                             .shard_metadata = json_array(),
                             .gguf_keys = json_object()};
}

bool ql_file_open(ql_tensor_file *file, const char *path, qloom_error *error) {
    ql_file_start(file, path);
    file->disk = ql_disk_open(path, error);
    ql_header_reader *read = file->disk ? ql_recognize(file->disk, &file->container, error) : NULL;
    return read && read(file, file->disk, error);
}

static bool measure(ql_tensor *tensor, const char *path, const char *name, qloom_error *error) {
    const ql_dtype *dtype = tensor->dtype;
    if (!ql_count_elements(&tensor->shape, &tensor->elements))
        return QL_TENSOR_FAULT(error, path, name, "its shape %s is negative or impossibly large",
                               ql_shape_label(&tensor->shape).text);
    if (tensor->elements % dtype->item_elements != 0)
        return QL_TENSOR_FAULT(error, path, name, "its shape %s is not whole %s blocks of %d",
                               ql_shape_label(&tensor->shape).text, dtype->name,
                               dtype->item_elements);
    tensor->bytes = tensor->elements / dtype->item_elements * dtype->item_bytes;
    return true;
}

static bool claim_name(ql_tensor_file *file, const char *name, qloom_error *error) {
    if (ql_file_find(file, name))
        return QL_TENSOR_FAULT(error, file->path, name, "two tensors have this name");
    if (json_object_set_new(file->positions, name, json_integer((json_int_t)file->count)) != 0)
        return QL_TENSOR_FAULT(error, file->path, name, "its name is not valid UTF-8");
    return true;
}

ql_tensor *ql_file_add(ql_tensor_file *file, const char *name, const ql_dtype *dtype,
                       const qloom_shape *shape, qloom_error *error) {
    ql_tensor described = {.dtype = dtype, .shape = *shape};
    if (!measure(&described, file->path, name, error) || !claim_name(file, name, error))
        return NULL;
    ql_tensor *tensor = ql_allocate(sizeof *tensor);
    *tensor = described;
    tensor->name = ql_format_text("%s", name);
    file->tensors = ql_grow(file->tensors, file->count, sizeof(ql_tensor *));
    file->tensors[file->count++] = tensor;
    return tensor;
}

const ql_tensor *ql_file_find(const ql_tensor_file *file, const char *name) {
    const json_t *position = json_object_get(file->positions, name);
    return position ? file->tensors[json_integer_value(position)] : NULL;
}

bool ql_is_shaped(const ql_tensor *tensor, const qloom_shape *shape) {
    return tensor->shape.rank == shape->rank &&
           memcmp(tensor->shape.extent, shape->extent, (size_t)shape->rank * sizeof(int64_t)) == 0;
}

bool ql_file_create(ql_tensor_file *file, qloom_error *error) {
    static ql_header_writer *const writers[] = {[QL_SAFETENSORS] = ql_write_safetensors,
                                                [QL_NPY] = ql_write_npy,
                                                [QL_GGUF] = ql_write_gguf};
    char *header = NULL;
    size_t length = 0;
    int64_t size = 0;
    FILE *stream = ql_need(open_memstream(&header, &length));
    bool ok = writers[file->container](file, stream, &size, error);
    if (fclose(stream) != 0) ok = QL_FILE_FAULT(error, file->path, "no memory for its header");
    if (ok && length > QL_MAX_HEADER_BYTES)
        ok = QL_FILE_FAULT(error, file->path, "its header would pass the limit of %d bytes",
                           QL_MAX_HEADER_BYTES);
    if (ok) file->disk = ql_disk_create(file->path, size, error);
    ok = file->disk && ql_disk_write(file->disk, 0, header, length, error);
    for (size_t i = 0; i < file->count; i++) file->tensors[i]->home = file->disk;
    free(header);
    return ok;
}

bool ql_file_commit(const ql_tensor_file *file, qloom_error *error) {
    return ql_disk_commit(file->disk, error);
}

void ql_file_close(ql_tensor_file *file) {
    for (size_t i = 0; i < file->count; i++) {
        free(file->tensors[i]->name);
        free(file->tensors[i]->decoder);
        free(file->tensors[i]->own_dtype);
        free(file->tensors[i]);
    }
    free(file->tensors);
    json_decref(file->positions);
    json_decref(file->metadata);
    json_decref(file->shard_metadata);
    json_decref(file->gguf_keys);
    ql_disk_close(file->disk);
    free(file->path);
    *file = (ql_tensor_file){0};
}
