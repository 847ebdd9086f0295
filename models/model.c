#include "models/model.h"

#include <stdlib.h>
#include <string.h>

#include "models/containers/containers.h"
#include "models/memory.h"
#include "scheme/scheme.h"

void ql_model_start(ql_model *model, const char *path) {
    *model = (ql_model){0};
    ql_file_start(&model->file, path);
    model->scheme_positions = json_object();
}

void ql_model_close(ql_model *model) {
    for (size_t i = 0; i < model->scheme_count; i++) {
        free(model->schemes[i]->text);
        free(model->schemes[i]);
    }
    json_decref(model->scheme_positions);
    json_decref(model->table);
    json_decref(model->config);
    free(model->folder);
    free(model->weights);
    ql_file_close(&model->decoded);
    ql_file_close(&model->file);
}

void ql_model_append(ql_model *model, const ql_weight *weight) {
    model->weights = ql_grow(model->weights, model->count, sizeof *weight);
    model->weights[model->count++] = *weight;
}

/* ---- Schemes ---- */

char *ql_canonical_text(const qloom_scheme *scheme) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    qloom_scheme_text(scheme, text, sizeof text);
    return ql_format_text("%s", text);
}

static const ql_file_scheme *intern(ql_model *model, const char *text, const char *name,
                                    qloom_error *error) {
    const json_t *position = json_object_get(model->scheme_positions, text);
    if (position) return model->schemes[json_integer_value(position)];
    if (model->scheme_count == QL_MAX_FILE_SCHEMES) {
        ql_describe_fault(error, model->file.path, name, "a file may use at most %d schemes",
                          QL_MAX_FILE_SCHEMES);
        return NULL;
    }
    qloom_scheme scheme;
    qloom_error cause;
    if (qloom_scheme_parse(&scheme, text, &cause) != QLOOM_OK) {
        ql_describe_fault(error, model->file.path, name, "its scheme is wrong: %.*s",
                          (int)strcspn(cause.message, "\n"), cause.message);
        return NULL;
    }
    ql_file_scheme *entry = ql_allocate(sizeof *entry);
    entry->scheme = scheme;
    entry->text = ql_canonical_text(&scheme);
    json_object_set_new(model->scheme_positions, text,
                        json_integer((json_int_t)model->scheme_count));
    return model->schemes[model->scheme_count++] = entry;
}

const ql_file_scheme *ql_model_scheme(ql_model *model, const char *text, const ql_weight *weight,
                                      qloom_error *error) {
    const ql_file_scheme *entry = intern(model, text, weight->name, error);
    if (!entry) return NULL;
    const ql_scheme *scheme = ql_scheme_of(&entry->scheme);
    if (scheme->format.blocking == QL_BLOCK_MAP || scheme->format.table_size > 0) {
        ql_describe_fault(error, model->file.path, weight->name,
                          "its scheme takes %s at run time, which only the C and Python APIs "
                          "can give",
                          scheme->format.table_size ? "a table" : "a group index (block=map)");
        return NULL;
    }
    if (!scheme->decode_uses_input || scheme->input >= 0) return entry;
    char *bound =
        ql_format_text("%s,input=%s", entry->text, qloom_type_name(ql_working_type(weight->dtype)));
    entry = intern(model, bound, weight->name, error);
    free(bound);
    return entry;
}

/* ---- The arrays of a quantized weight ---- */

bool ql_weight_arrays(const ql_weight *weight, const qloom_shape *shape,
                      qloom_array arrays[QL_PARTS], qloom_error *error) {
    qloom_sizes sizes = {.size = sizeof sizes};
    if (qloom_get_sizes(&weight->scheme->scheme, ql_working_type(weight->dtype), shape, 0, &sizes,
                        error) != QLOOM_OK)
        return false;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        arrays[field] = sizes.field[field].is_inline ? (qloom_array){0} : sizes.field[field];
    arrays[QL_DATA] = sizes.data;
    return true;
}

const char *ql_part_name(int part) {
    return part == QL_DATA ? "data" : qloom_field_name((qloom_field)part);
}

int64_t ql_stored_bytes(const ql_weight *weight) {
    if (weight->part[QL_DATA]->decoder) return weight->part[QL_DATA]->decoder->stored_bytes;
    int64_t bytes = 0;
    for (int part = 0; part < QL_PARTS; part++)
        if (weight->part[part]) bytes += weight->part[part]->bytes;
    return bytes;
}

/* ---- Writing ---- */

static const ql_tensor *add_tensor(ql_model *model, const char *name, const ql_dtype *dtype,
                                   const qloom_shape *shape, qloom_error *error) {
    const char *dot = strrchr(name, '.');
    if (!dot || !model->is_versioned || !ql_file_find(&model->file, name))
        return ql_file_add(&model->file, name, dtype, shape, error);
    char *owner = ql_format_text("%.*s", (int)(dot - name), name);
    ql_describe_fault(error, model->file.path, name,
                      "the input has a tensor of this name, and quantizing '%s' makes another; "
                      "rename one, or leave that one out with --exclude",
                      ql_printable(owner).text);
    free(owner);
    return NULL;
}

static bool add_parts(ql_model *model, ql_weight *weight, qloom_error *error) {
    qloom_array arrays[QL_PARTS];
    if (!ql_weight_arrays(weight, &weight->shape, arrays, error)) return false;
    for (int part = 0; part < QL_PARTS; part++) {
        if (!arrays[part].present) continue;
        char *name = ql_format_text("%s.%s", weight->name, ql_part_name(part));
        weight->part[part] =
            add_tensor(model, name, ql_dtype_of(arrays[part].type), &arrays[part].shape, error);
        free(name);
        if (!weight->part[part]) return false;
    }
    return true;
}

static bool add_placeholder(ql_model *model, const ql_weight *weight, qloom_error *error) {
    qloom_shape shape = weight->shape;
    int64_t *last = &shape.extent[shape.rank - 1];
    if (weight->transposed) last[-1] = *last;
    *last = 0;
    return add_tensor(model, weight->name, weight->dtype, &shape, error) != NULL;
}

bool ql_model_add(ql_model *model, ql_weight weight, const ql_dtype *ggml, qloom_error *error) {
    for (int part = 0; part < QL_PARTS; part++) weight.part[part] = NULL;
    if (weight.scheme && !ggml) {
        if (!add_parts(model, &weight, error)) return false;
        if (model->has_placeholders && weight.shape.rank > 0 &&
            !add_placeholder(model, &weight, error))
            return false;
    } else {
        weight.part[QL_DATA] =
            add_tensor(model, weight.name, ggml ? ggml : weight.dtype, &weight.shape, error);
        if (!weight.part[QL_DATA]) return false;
    }
    ql_model_append(model, &weight);
    return true;
}

/* Returns a string to free. */
static char *print_table(const ql_model *model) {
    ql_object_text table;
    ql_object_start(&table);
    for (size_t i = 0; i < model->count; i++) {
        const ql_weight *weight = &model->weights[i];
        if (!weight->scheme) continue;
        ql_object_add(&table, weight->name,
                      json_pack("{s:o, s:s, s:s, s:o*}", "shape", ql_shape_to_json(&weight->shape),
                                "type", qloom_type_name((qloom_type)weight->dtype->type), "scheme",
                                weight->scheme->text, "transposed",
                                weight->transposed ? json_true() : NULL));
    }
    return ql_object_finish(&table);
}

bool ql_model_create(ql_model *model, qloom_error *error) {
    if (model->is_versioned) {
        char *table = print_table(model);
        json_t *metadata = model->file.metadata;
        bool is_second = model->has_placeholders;
        for (size_t i = 0; i < model->count; i++) is_second |= model->weights[i].transposed;
        json_object_set_new(metadata, QL_VERSION_KEY, json_string(is_second ? "2" : "1"));
        json_object_set_new(metadata, QL_TABLE_KEY, json_string(table));
        free(table);
    }
    return ql_file_create(&model->file, error);
}
