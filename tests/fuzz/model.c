#include "models/model.h"

#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "models/containers/span.h"
#include "models/convert.h"
#include "models/memory.h"

/* Returns the bytes, to free. */
static void *read_tensor(const ql_tensor *tensor) {
    REQUIRE(tensor->bytes <= tensor->home->size);
    void *bytes = ql_allocate((size_t)tensor->bytes);
    REQUIRE(ql_read_span(&(ql_tensor_span){tensor, 0, tensor->bytes, false}, bytes, NULL, NULL));
    return bytes;
}

static void require_same(const ql_tensor *original, const ql_tensor *planned,
                         const ql_tensor *copy) {
    REQUIRE(copy);
    /* A type that qloom does not know is each tensor's own, and takes in the padding after it. */
    if (original->own_dtype)
        REQUIRE(copy->dtype->ggml_id == planned->dtype->ggml_id && copy->bytes >= original->bytes);
    else
        REQUIRE(copy->dtype == planned->dtype && copy->bytes == original->bytes);
    REQUIRE(strcmp(ql_shape_label(&copy->shape).text, ql_shape_label(&planned->shape).text) == 0);
    void *ours = read_tensor(original), *theirs = read_tensor(copy);
    REQUIRE(memcmp(ours, theirs, (size_t)original->bytes) == 0);
    free(ours);
    free(theirs);
}

static bool plan_copy(const ql_model *from, ql_model *to, qloom_error *error) {
    json_object_update(to->file.metadata, from->file.metadata);
    json_object_update(to->file.gguf_keys, from->file.gguf_keys);
    for (size_t i = 0; i < from->count; i++) {
        const ql_weight *weight = &from->weights[i];
        to->is_versioned |= weight->scheme && to->file.container == QL_SAFETENSORS;
        const bool is_ggml = weight->scheme && to->file.container == QL_GGUF;
        const ql_dtype *ggml = is_ggml ? weight->part[QL_DATA]->dtype : NULL;
        if (!ql_model_add(to, *weight, ggml, error)) return false;
    }
    return ql_model_create(to, error);
}

/* A .npy file stores no name, and the input may be of a kind that does. */
static const ql_tensor *find_copy(const ql_tensor_file *file, const char *name) {
    return file->container == QL_NPY ? file->tensors[0] : ql_file_find(file, name);
}

static void require_copy(const ql_model *from, const ql_model *to) {
    const ql_converter converter = {.check_finite = true, .slab_bytes = 16};
    ql_conversion outcome;
    for (size_t i = 0; i < from->count; i++)
        REQUIRE(ql_convert_weight(&converter, &from->weights[i], &to->weights[i], &outcome, NULL));
    REQUIRE(ql_file_commit(&to->file, NULL));

    ql_model copy;
    qloom_error error;
    const bool opened = ql_model_open(&copy, to->file.path, &error);
    if (!opened) fprintf(stderr, "%s\n", error.message);
    REQUIRE(opened && copy.count == from->count);
    for (size_t i = 0; i < from->count; i++)
        for (int part = 0; part < QL_PARTS; part++) {
            const ql_tensor *planned = to->weights[i].part[part];
            if (planned)
                require_same(from->weights[i].part[part], planned,
                             find_copy(&copy.file, planned->name));
        }
    ql_model_close(&copy);
}

void try_model(const char *input, const char *output) {
    ql_model from, to;
    qloom_error error = {""};
    ql_model_start(&to, output);
    if (ql_model_open(&from, input, &error) && plan_copy(&from, &to, &error))
        require_copy(&from, &to);
    else
        require_message(&error);
    ql_model_close(&to);
    ql_model_close(&from);
}
