#include "models/checkpoints/encoded.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/counts.h"
#include "models/memory.h"

bool ql_name_ends(const ql_tensor *tensor, const char *ending) {
    const size_t length = strlen(tensor->name);
    return length >= strlen(ending) && strcmp(tensor->name + length - strlen(ending), ending) == 0;
}

bool ql_has_dtype(const ql_tensor *tensor, const char *name) {
    return strcmp(tensor->dtype->name, name) == 0;
}

int64_t ql_extent(const qloom_shape *shape, int axis) {
    return shape->rank + axis >= 0 ? shape->extent[shape->rank + axis] : 1;
}

/* Returns a string to free. */
static char *renamed(const ql_tensor *tensor, const char *ending, const char *other) {
    return ql_format_text("%.*s%s", (int)(strlen(tensor->name) - strlen(ending)), tensor->name,
                          other);
}

const ql_tensor *ql_sibling(const ql_checkpoint *checkpoint, const ql_tensor *tensor,
                            const char *ending, const char *other) {
    if (!ql_name_ends(tensor, ending)) return NULL;
    char *name = renamed(tensor, ending, other);
    const ql_tensor *sibling = ql_file_find(&checkpoint->model->file, name);
    free(name);
    return sibling;
}

const ql_tensor *ql_claim(const ql_checkpoint *checkpoint, const ql_tensor *tensor,
                          const char *ending, const char *other) {
    const ql_tensor *sibling = ql_sibling(checkpoint, tensor, ending, other);
    if (sibling) json_object_set_new(checkpoint->claimed, sibling->name, json_true());
    return sibling;
}

const ql_tensor *ql_claim_needed(const ql_checkpoint *checkpoint, const ql_tensor *tensor,
                                 const char *ending, const char *other) {
    const ql_tensor *sibling = ql_claim(checkpoint, tensor, ending, other);
    const ql_model *model = checkpoint->model;
    if (!sibling)
        ql_describe_fault(checkpoint->error, model->file.path, tensor->name, "its %s is missing%s",
                          other + 1,
                          model->folder ? "" : "; if this is one shard, name the folder");
    return sibling;
}

int64_t ql_block_length(int64_t extent, int64_t count, int64_t stated) {
    if (stated > 0 && stated <= INT32_MAX && ql_ceil_div(extent, stated) == count) return stated;
    return count > 0 && extent % count == 0 ? extent / count : 0;
}

const char *ql_scale_type(const ql_tensor *scale) {
    const int type = scale->dtype->type == QLOOM_U8 ? QLOOM_E8M0 : scale->dtype->type;
    return type == QL_NO_ID ? scale->dtype->name : qloom_type_name((qloom_type)type);
}

/* ---- Adding a weight ---- */

/* Libraries compute in the type of 16-bit scales. Other scales leave it to the model. */
static const ql_dtype *float_type(const ql_model *model, const ql_tensor *scale) {
    if (model->file.container == QL_GGUF) return ql_dtype_of(QLOOM_F32);
    if (ql_is_float(scale->dtype) && scale->dtype->item_bytes == 2) return scale->dtype;
    const json_t *config = model->config;
    const char *name = ql_json_text(config, "dtype");
    if (!name) name = ql_json_text(config, "torch_dtype");
    if (!name) return ql_dtype_of(ql_is_float(scale->dtype) ? QLOOM_F32 : QLOOM_BF16);
    if (strcmp(name, "float16") == 0) return ql_dtype_of(QLOOM_F16);
    return ql_dtype_of(strcmp(name, "float32") == 0 ? QLOOM_F32 : QLOOM_BF16);
}

static bool holds_array(const ql_encoded *weight, int part, const qloom_array *array,
                        int64_t matrices) {
    const ql_tensor *tensor = weight->part[part];
    if (part == QLOOM_ZERO && weight->zero_bits) return true; /* its reader has checked it */
    const bool is_bytes = array->type == QLOOM_U8 || tensor->dtype->type == QLOOM_U8;
    const int64_t copies = part != QL_DATA && tensor->elements == 1 ? 1 : matrices;
    return (is_bytes || tensor->dtype->type == (int)array->type) && tensor->bytes % copies == 0 &&
           tensor->bytes / copies == (int64_t)array->bytes;
}

static bool check_arrays(const ql_checkpoint *checkpoint, const ql_encoded *weight) {
    const ql_tensor *codes = weight->part[QL_DATA];
    const qloom_shape matrix = {2, {ql_extent(&weight->shape, -2), ql_extent(&weight->shape, -1)}};
    int64_t elements;
    if (weight->shape.rank < 2 || !ql_count_elements(&weight->shape, &elements) || elements == 0)
        return QL_REFUSE(checkpoint, codes, "its codes are not a matrix");

    qloom_scheme scheme;
    qloom_sizes sizes = {.size = sizeof sizes};
    qloom_error cause;
    if (qloom_scheme_parse(&scheme, weight->decoder.scheme, &cause) != QLOOM_OK ||
        qloom_get_sizes(&scheme, QLOOM_F32, &matrix, weight->groups, &sizes, &cause) != QLOOM_OK)
        return QL_REFUSE(checkpoint, codes, "its scales and config do not fit its shape %s: %.*s",
                         ql_shape_label(&codes->shape).text, (int)strcspn(cause.message, "\n"),
                         cause.message);
    for (int part = 0; part < QL_PARTS; part++) {
        const ql_tensor *tensor = weight->part[part];
        if (tensor && !holds_array(weight, part, part == QL_DATA ? &sizes.data : &sizes.field[part],
                                   elements / matrix.extent[0] / matrix.extent[1]))
            return QL_REFUSE(checkpoint, tensor, "%s %s does not fit %s of codes in %s",
                             tensor->dtype->name, ql_shape_label(&tensor->shape).text,
                             ql_shape_label(&weight->shape).text, weight->decoder.scheme);
    }
    return true;
}

static ql_tensor *add_float_tensor(const ql_checkpoint *checkpoint, const ql_encoded *weight,
                                   const char *name) {
    ql_model *model = checkpoint->model;
    const ql_tensor *codes = weight->part[QL_DATA], *namesake = ql_file_find(&model->file, name);
    if (namesake && namesake != codes) {
        ql_describe_fault(checkpoint->error, model->file.path, name,
                          "the file has it both in float and quantized");
        return NULL;
    }
    qloom_shape shape = weight->shape;
    if (weight->transposed) {
        shape.extent[shape.rank - 2] = ql_extent(&weight->shape, -1);
        shape.extent[shape.rank - 1] = ql_extent(&weight->shape, -2);
    }
    json_object_set_new(checkpoint->claimed, codes->name, json_string(name));
    return ql_file_add(&model->decoded, name, float_type(model, weight->part[QLOOM_SCALE]), &shape,
                       checkpoint->error);
}

bool ql_add_encoded(const ql_checkpoint *checkpoint, const ql_encoded *weight, const char *ending,
                    const char *other, const char *scheme, ...) {
    ql_encoded *kept = ql_allocate(sizeof *kept);
    *kept = *weight;
    va_list arguments;
    va_start(arguments, scheme);
    vsnprintf(kept->decoder.scheme, sizeof kept->decoder.scheme, scheme, arguments);
    va_end(arguments);

    char *name = renamed(weight->part[QL_DATA], ending, other);
    ql_tensor *tensor =
        check_arrays(checkpoint, kept) ? add_float_tensor(checkpoint, kept, name) : NULL;
    free(name);
    if (!tensor) {
        free(kept);
        return false;
    }
    const int64_t rows = ql_extent(&kept->shape, -2);
    if (kept->transposed || kept->block_rows == 0) kept->block_rows = rows;
    kept->decoder.read = ql_decode_span;
    kept->decoder.least_elements = ql_min(kept->block_rows, rows) * ql_extent(&kept->shape, -1);
    for (int part = 0; part < QL_PARTS; part++)
        if (kept->part[part]) kept->decoder.stored_bytes += kept->part[part]->bytes;
    tensor->decoder = &kept->decoder;
    tensor->home = kept->part[QL_DATA]->home;
    return true;
}
