/* Learns a checkpoint's kind from its config, and shows each tensor to that kind's reader. */
#include "models/checkpoints/checkpoint.h"

#include <string.h>
#include <strings.h>

#include "models/checkpoints/config.h"
#include "models/checkpoints/encoded.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- The config ---- */

/* Removes all settings from a config, and keeps the first. */
static void take_settings(ql_checkpoint *checkpoint, json_t *config, const char **method) {
    static const char *const keys[] = {"quantization", "quantization_config", "compression_config"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        json_t *found = json_object_get(config, keys[i]);
        const bool is_mlx = i == 0;
        if (is_mlx && !json_object_get(found, "group_size")) continue;
        if (!*method && json_object_size(found) > 0) {
            checkpoint->settings = json_incref(found);
            *method = is_mlx ? "mlx" : ql_json_text(found, "quant_method");
            if (!*method) *method = "";
        }
        json_object_del(config, keys[i]);
    }
}

/* AutoGPTQ and AutoAWQ once kept theirs in a file apart. */
static bool read_settings(ql_checkpoint *checkpoint, const char **method) {
    static const char *const files[][2] = {{"quantize_config.json", "gptq"},
                                           {"quant_config.json", "awq"}};
    ql_model *model = checkpoint->model;
    if (!ql_read_config(model->file.path, "config.json", &model->config, checkpoint->error))
        return false;
    if (model->config) model->type = ql_json_text(model->config, "model_type");
    take_settings(checkpoint, model->config, method);
    take_settings(checkpoint, json_object_get(model->config, "text_config"), method);
    for (size_t i = 0; i < COUNT(files) && !*method; i++) {
        if (!ql_read_config(model->file.path, files[i][0], &checkpoint->settings,
                            checkpoint->error))
            return false;
        *method = ql_json_text(checkpoint->settings, "quant_method");
        if (checkpoint->settings && !*method) *method = files[i][1];
    }
    return true;
}

/* As text; NULL if it is not set. */
static const char *value_of(const json_t *setting) {
    if (json_object_size(setting) == 0)
        return json_is_true(setting) ? "true" : json_string_value(setting);
    const char *format = ql_json_text(setting, "format");
    return format ? format : "{...}";
}

static bool check_settings(const ql_checkpoint *checkpoint, const char *method, json_t *settings) {
    static const struct {
        const char *method, *key, *known[10];
    } rules[] = {
#define SETTING(method, key, ...) {method, key, {__VA_ARGS__}},
#include "models/checkpoints/kinds.def"
    };
    for (size_t i = 0; i < COUNT(rules); i++) {
        const char *value = value_of(json_object_get(settings, rules[i].key));
        if (!value || strcmp(rules[i].method, method) != 0) continue;
        const char *const *known = rules[i].known;
        while (*known && strcasecmp(*known, value) != 0) known++;
        if (!*known)
            return QL_FILE_FAULT(checkpoint->error, checkpoint->model->file.path,
                                 "is quantized with %s and %s=%s, which qloom cannot read", method,
                                 rules[i].key, ql_printable(value).text);
    }
    const char *name;
    json_t *group;
    json_object_foreach(json_object_get(settings, "config_groups"), name, group) {
        if (!check_settings(checkpoint, method, group)) return false;
    }
    return true;
}

/* ---- The tensors ---- */

static bool read_weights(const ql_checkpoint *checkpoint, const char *method,
                         ql_weight_reader *read) {
    ql_model *model = checkpoint->model;
    ql_file_start(&model->decoded, model->file.path);
    for (size_t i = 0; i < model->file.count; i++)
        if (model->file.tensors[i]->elements > 0 && !read(checkpoint, model->file.tensors[i]))
            return false;
    if (model->decoded.count > 0) model->checkpoint = method;
    return true;
}

/* No scale may pass for a weight, nor leave codes behind that mean nothing without it. */
static bool check_leftover(const ql_checkpoint *checkpoint, const ql_tensor *tensor) {
    static const struct {
        const char *owner, *ending, *codes;
        bool name_is_proof;
    } signs[] = {
#define SIGN(...) {__VA_ARGS__},
#include "models/checkpoints/kinds.def"
    };
    if (json_object_get(checkpoint->claimed, tensor->name)) return true;
    const bool is_alone = !checkpoint->settings && !checkpoint->model->folder;
    for (size_t i = 0; i < COUNT(signs); i++) {
        if (!ql_name_ends(tensor, signs[i].ending)) continue;
        const ql_tensor *codes =
            signs[i].codes ? ql_sibling(checkpoint, tensor, signs[i].ending, signs[i].codes) : NULL;
        /* Someone's own int8 and its vector of scales are merely copied. */
        if (is_alone && codes && ql_has_dtype(codes, "I8") && tensor->shape.rank < 2) return true;
        if ((codes && !ql_is_float(codes->dtype)) ||
            (signs[i].name_is_proof && tensor->shape.rank >= 2))
            return QL_REFUSE(checkpoint, tensor, "is a parameter of %s, not a weight; %s",
                             signs[i].owner,
                             !checkpoint->settings ? "qloom needs the checkpoint's config.json "
                                                     "beside the file, with its quantization_config"
                             : codes || !signs[i].codes
                                 ? "qloom cannot read it as the config describes it"
                                 : "its codes are missing; if this is one shard, name the folder");
    }
    return true;
}

static bool is_all_float(const ql_tensor_file *file) {
    for (size_t i = 0; i < file->count; i++)
        if (!ql_is_float(file->tensors[i]->dtype) && file->tensors[i]->shape.rank >= 2)
            return false;
    return true;
}

static bool read_kind(const ql_checkpoint *checkpoint, const char *method) {
    static const struct {
        const char *method;
        ql_weight_reader *read;
    } kinds[] = {
#define KIND(...) {__VA_ARGS__},
#include "models/checkpoints/kinds.def"
    };
    const ql_model *model = checkpoint->model;
    /* A file of floats may merely lie in a checkpoint's folder. */
    if (!model->folder && is_all_float(&model->file)) return true;
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (strcasecmp(kinds[i].method, method) == 0)
            return check_settings(checkpoint, kinds[i].method, checkpoint->settings) &&
                   read_weights(checkpoint, kinds[i].method, kinds[i].read);
    if (!*method)
        return QL_FILE_FAULT(checkpoint->error, model->file.path,
                             "its quantization_config names no quant_method, as old ones of "
                             "bitsandbytes do; add it, or start from the float model");
    if (strcmp(method, "qloom") == 0)
        return QL_FILE_FAULT(checkpoint->error, model->file.path,
                             "its config says that qloom quantized it, but its metadata has "
                             "no " QL_TABLE_KEY);
    return QL_FILE_FAULT(checkpoint->error, model->file.path,
                         "is quantized with quant_method '%s', which qloom cannot read; start from "
                         "the float model",
                         ql_printable(method).text);
}

static bool read_safetensors(ql_checkpoint *checkpoint) {
    const ql_model *model = checkpoint->model;
    const char *method = NULL;
    if (!read_settings(checkpoint, &method)) {
        if (model->folder) return false;
        /* A lone file needs no sound config. If it has scales, that fault is the one to report. */
        checkpoint->error = NULL;
    }
    if (model->is_versioned) return true;
    if (method && !read_kind(checkpoint, method)) return false;
    for (size_t i = 0; i < model->file.count; i++)
        if (!check_leftover(checkpoint, model->file.tensors[i])) return false;
    return true;
}

bool ql_read_checkpoint(ql_model *model, json_t *claimed, qloom_error *error) {
    ql_checkpoint checkpoint = {model, NULL, claimed, error};
    model->type = ql_json_text(model->file.metadata, "general.architecture");
    if (model->file.container == QL_GGUF) return read_weights(&checkpoint, "fp8", ql_read_ggml_fp8);
    const bool ok = model->file.container == QL_NPY || read_safetensors(&checkpoint);
    json_decref(checkpoint.settings);
    return ok;
}
