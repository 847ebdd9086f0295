/* What llama.cpp expects of a quantized model, beyond the container. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "models/containers/gguf.h"

bool ql_gguf_needs_float(const ql_tensor_file *file, const char *name, const qloom_shape *shape) {
    static const char *const globs[] = {
#include "models/plan/gguf_float_names.def"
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
