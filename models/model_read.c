/* Finds the weights in a file, and holds its tensors to what its metadata claims. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "models/checkpoints/checkpoint.h"
#include "models/containers/containers.h"
#include "models/containers/folder.h"
#include "models/memory.h"
#include "models/model.h"

static bool check_version(const char *version, const char *path, qloom_error *error) {
    if (!version)
        return QL_FILE_FAULT(error, path,
                             "its metadata has " QL_TABLE_KEY " but no " QL_VERSION_KEY);
    char *end;
    const long number = strtol(version, &end, 10);
    if (number >= 1 && number <= QL_FORMAT_VERSION && *end == '\0') return true;
    return QL_FILE_FAULT(error, path,
                         "has format version %s, but this qloom reads versions 1 to %d%s",
                         ql_printable(version).text, QL_FORMAT_VERSION,
                         number > QL_FORMAT_VERSION ? "; upgrade qloom" : "");
}

static bool read_table(ql_model *model, const json_t *metadata, qloom_error *error) {
    if (!json_object_get(metadata, QL_VERSION_KEY) && !json_object_get(metadata, QL_TABLE_KEY))
        return true;
    if (!check_version(ql_json_text(metadata, QL_VERSION_KEY), model->file.path, error))
        return false;
    const char *text = ql_json_text(metadata, QL_TABLE_KEY);
    json_t *table = text ? json_loads(text, JSON_REJECT_DUPLICATES, NULL) : NULL;
    model->is_versioned = true;
    return json_object_update_new(model->table, table) == 0 ||
           QL_FILE_FAULT(error, model->file.path,
                         "damaged: its metadata has no JSON object as " QL_TABLE_KEY);
}

/* Moves our own keys out of the metadata. Each shard may have a table of its own. */
static bool read_tables(ql_model *model, qloom_error *error) {
    for (size_t i = 0; i < json_array_size(model->file.shard_metadata); i++)
        if (!read_table(model, json_array_get(model->file.shard_metadata, i), error)) return false;
    json_object_del(model->file.metadata, QL_VERSION_KEY);
    json_object_del(model->file.metadata, QL_TABLE_KEY);
    return true;
}

static bool find_part(const ql_model *model, ql_weight *weight, int part, const qloom_array *array,
                      qloom_error *error) {
    char *name = ql_format_text("%s.%s", weight->name, ql_part_name(part));
    const ql_tensor *tensor = weight->part[part] = ql_file_find(&model->file, name);
    const ql_dtype *dtype = ql_dtype_of(array->type);
    const bool ok = tensor && tensor->dtype == dtype && ql_is_shaped(tensor, &array->shape);
    if (!ok)
        ql_describe_fault(error, model->file.path, name,
                          "the metadata calls for %s %s, but it is %s %s", dtype->name,
                          ql_shape_label(&array->shape).text,
                          tensor ? tensor->dtype->name : "not in",
                          tensor ? ql_shape_label(&tensor->shape).text : "the file");
    free(name);
    return ok;
}

static bool bind_scheme(ql_model *model, ql_weight *weight, const char *text,
                        qloom_array arrays[QL_PARTS], qloom_error *error) {
    weight->scheme = ql_model_scheme(model, text, weight, error);
    if (!weight->scheme) return false;
    qloom_error cause;
    return ql_weight_arrays(weight, &weight->shape, arrays, &cause) ||
           QL_TENSOR_FAULT(error, model->file.path, weight->name, "%s", cause.message);
}

static bool read_quantized(ql_model *model, const char *name, json_t *entry, json_t *claimed,
                           qloom_error *error) {
    const char *path = model->file.path, *type, *text;
    ql_weight weight = {.name = name};
    if (json_unpack(entry, "{s:s, s:s}", "type", &type, "scheme", &text) != 0)
        return QL_TENSOR_FAULT(error, path, name, "its metadata needs a type and a scheme");
    const char *fault = ql_shape_from_json(json_object_get(entry, "shape"), &weight.shape);
    weight.dtype = ql_float_dtype(type);
    if (!weight.dtype) fault = "its type is not f32, f16, bf16 or f64";
    const json_t *transposed = json_object_get(entry, "transposed");
    weight.transposed = json_is_true(transposed);
    if (transposed && !json_is_false(transposed) && (!weight.transposed || weight.shape.rank < 2))
        fault = "\"transposed\" must be a boolean, and true only of a rank of 2 or more";
    if (fault) return QL_TENSOR_FAULT(error, path, name, "%s", fault);

    qloom_array arrays[QL_PARTS];
    if (!bind_scheme(model, &weight, text, arrays, error)) return false;
    for (int part = 0; part < QL_PARTS; part++) {
        if (!arrays[part].present) continue;
        if (!find_part(model, &weight, part, &arrays[part], error)) return false;
        json_object_set_new(claimed, weight.part[part]->name, json_true());
    }
    ql_model_append(model, &weight);
    return true;
}

static bool bind_ggml_type(ql_model *model, ql_weight *weight, qloom_error *error) {
    const ql_tensor *tensor = weight->part[QL_DATA];
    weight->dtype = ql_dtype_of(QLOOM_F32);
    qloom_array arrays[QL_PARTS];
    return bind_scheme(model, weight, tensor->dtype->preset, arrays, error) &&
           ((int64_t)arrays[QL_DATA].bytes == tensor->bytes ||
            QL_TENSOR_FAULT(error, model->file.path, tensor->name, "its shape does not fit %s",
                            tensor->dtype->name));
}

static bool read_whole(ql_model *model, const ql_tensor *tensor, qloom_error *error) {
    ql_weight weight = {tensor->name, tensor->shape, tensor->dtype, .part[QL_DATA] = tensor};
    if (tensor->dtype->preset && !bind_ggml_type(model, &weight, error)) return false;
    ql_model_append(model, &weight);
    return true;
}

static bool read_weights(ql_model *model, json_t *claimed, qloom_error *error) {
    const char *name;
    json_t *entry;
    json_object_foreach(model->table, name, entry) {
        if (!read_quantized(model, name, entry, claimed, error)) return false;
    }
    for (size_t i = 0; i < model->file.count; i++) {
        const ql_tensor *tensor = model->file.tensors[i];
        const json_t *claim = json_object_get(claimed, tensor->name);
        /* A decoded weight takes the place of its codes, whose claim names it. */
        if (claim)
            tensor = json_is_string(claim) ? ql_file_find(&model->decoded, json_string_value(claim))
                                           : NULL;
        if (tensor && tensor->elements == 0 && json_object_get(model->table, tensor->name))
            continue; /* a placeholder */
        if (tensor && !read_whole(model, tensor, error)) return false;
    }
    return true;
}

static bool open_file(ql_model *model, const char *path, qloom_error *error) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
        return ql_file_open(&model->file, path, error);
    model->folder = ql_format_text("%s", path);
    char *weights = ql_find_weights(path, error);
    const bool ok = weights && ql_file_open(&model->file, weights, error);
    free(weights);
    return ok;
}

bool ql_model_open(ql_model *model, const char *path, qloom_error *error) {
    *model = (ql_model){.scheme_positions = json_object(), .table = json_object()};
    if (!open_file(model, path, error) || !read_tables(model, error)) return false;
    json_t *claimed = json_object(); /* the tensors that are parts of a weight */
    const bool ok =
        ql_read_checkpoint(model, claimed, error) && read_weights(model, claimed, error);
    json_decref(claimed);
    return ok;
}
