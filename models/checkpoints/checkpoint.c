#include "models/checkpoints/checkpoint.h"

#include <string.h>

#include "models/checkpoints/config.h"

bool ql_read_checkpoint(ql_model *model, json_t *claimed, qloom_error *error) {
    (void)claimed;
    const ql_tensor_file *file = &model->file;
    model->type = ql_json_text(file->metadata, "general.architecture");
    if (file->container != QL_SAFETENSORS) return true;
    if (!ql_read_config(file->path, "config.json", &model->config, error)) return !model->folder;
    if (model->config) model->type = ql_json_text(model->config, "model_type");
    const char *method =
        ql_json_text(json_object_get(model->config, "quantization_config"), "quant_method");
    if (method && !model->is_versioned)
        return QL_FILE_FAULT(error, file->path, "is quantized with '%s', which qloom cannot read",
                             ql_printable(method).text);
    json_object_del(model->config, "quantization_config");
    return true;
}
