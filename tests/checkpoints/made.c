#include "made.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "models/containers/span.h"
#include "models/memory.h"

void finish_file(ql_tensor_file *file, const stored *tensors) {
    for (const stored *tensor = tensors; tensor->name; tensor++)
        ck_assert(
            ql_file_add(file, tensor->name, ql_dtype_named(tensor->dtype), &tensor->shape, NULL));
    ck_assert(ql_file_create(file, NULL));
    for (const stored *tensor = tensors; tensor->name; tensor++) {
        const ql_tensor *made = ql_file_find(file, tensor->name);
        ck_assert(!tensor->values || ql_write_span(&(ql_tensor_span){made, 0, made->bytes, false},
                                                   tensor->values, NULL, NULL));
    }
    ck_assert(ql_file_commit(file, NULL));
    ql_file_close(file);
}

void put_stored(const char *path, const stored *tensors) {
    ql_tensor_file file;
    ql_file_start(&file, path);
    finish_file(&file, tensors);
}

void put_json(const char *path, const char *json) {
    char *text = ql_format_text("%s", json);
    for (char *quote = text; (quote = strchr(quote, '\''));) *quote = '"';
    ql_write_text(path, text);
    free(text);
}

void put_checkpoint(const char *settings, const stored *tensors) {
    mkdir("m", 0777);
    put_stored("m/model.safetensors", tensors);
    if (!settings) return;
    char *config = ql_format_text("{'dtype': 'float32', 'quantization_config': {%s}}", settings);
    put_json("m/config.json", config);
    free(config);
}
