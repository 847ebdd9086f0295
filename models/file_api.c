/* qloom_file.h, over a model. */
#include <stdlib.h>

#include "base/fail.h"
#include "models/containers/span.h"
#include "models/memory.h"
#include "models/model.h"
#include "qloom_file.h"

enum { ALIGNMENT = 64 };

struct qloom_file {
    ql_model model;
    json_t *positions; /* name: index among the model's weights */
};

qloom_status qloom_file_open(qloom_file **file, const char *path, qloom_error *error) {
    if (file) *file = NULL;
    if (!file || !path) return ql_fail(error, QLOOM_BAD_ARGUMENT, "the file or its path is NULL");
    qloom_file *opened = ql_allocate(sizeof *opened);
    opened->positions = json_object();
    if (!ql_model_open(&opened->model, path, error)) {
        qloom_file_close(opened);
        return QLOOM_BAD_FILE;
    }
    for (size_t i = 0; i < opened->model.count; i++)
        json_object_set_new(opened->positions, opened->model.weights[i].name,
                            json_integer((json_int_t)i));
    *file = opened;
    return QLOOM_OK;
}

void qloom_file_close(qloom_file *file) {
    if (!file) return;
    ql_model_close(&file->model);
    json_decref(file->positions);
    free(file);
}

const char *qloom_file_name(const qloom_file *file, size_t index) {
    return file && index < file->model.count ? file->model.weights[index].name : NULL;
}

const char *qloom_file_metadata(const qloom_file *file, const char *key) {
    return file ? json_string_value(json_object_get(file->model.file.metadata, key)) : NULL;
}

static const ql_weight *find_weight(const qloom_file *file, const char *name) {
    const json_t *position = json_object_get(file->positions, name);
    return position ? &file->model.weights[json_integer_value(position)] : NULL;
}

qloom_status qloom_file_describe(const qloom_file *file, const char *name,
                                 qloom_file_tensor *tensor, qloom_error *error) {
    if (!file || !name || !tensor)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "the file, the name or the tensor is NULL");
    if (tensor->size < sizeof *tensor)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "set size to sizeof(qloom_file_tensor)");
    *tensor = (qloom_file_tensor){.size = tensor->size};
    const ql_weight *weight = find_weight(file, name);
    const char *path = file->model.file.path;
    if (!weight) {
        ql_describe_fault(error, path, name, "there is none of this name");
        return QLOOM_BAD_ARGUMENT;
    }
    if (weight->dtype->type == QL_NO_ID) {
        ql_describe_fault(error, path, name, "qloom has no type or preset for %s",
                          weight->dtype->name);
        return QLOOM_BAD_FILE;
    }
    tensor->scheme = weight->scheme ? &weight->scheme->scheme : NULL;
    tensor->type = (qloom_type)weight->dtype->type;
    tensor->shape = weight->shape;
    tensor->transposed = weight->transposed;
    tensor->data_size = (size_t)weight->part[QL_DATA]->bytes;
    return QLOOM_OK;
}

static bool read_array(const ql_tensor *array, void **memory, qloom_error *error) {
    if (posix_memalign(memory, ALIGNMENT, (size_t)array->bytes + 1) != 0)
        return QL_TENSOR_FAULT(error, array->home->path, array->name, "no memory for its %s",
                               ql_size_label(array->bytes).text);
    return ql_read_span(&(ql_tensor_span){array, 0, array->bytes, false}, *memory, NULL, error);
}

qloom_status qloom_file_read(const qloom_file *file, const char *name, qloom_file_tensor *tensor,
                             qloom_error *error) {
    QL_TRY(qloom_file_describe(file, name, tensor, error));
    const ql_weight *weight = find_weight(file, name);
    for (int part = 0; part < QL_PARTS; part++) {
        void **memory = part == QL_DATA ? &tensor->data : &tensor->field[part];
        if (weight->part[part] && !read_array(weight->part[part], memory, error)) {
            qloom_file_release(tensor);
            return QLOOM_BAD_FILE;
        }
    }
    return QLOOM_OK;
}

void qloom_file_release(qloom_file_tensor *tensor) {
    if (!tensor) return;
    free(tensor->data);
    tensor->data = NULL;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        free(tensor->field[field]);
        tensor->field[field] = NULL;
    }
}
