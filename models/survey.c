#include "models/survey.h"

#include <stdlib.h>

#include "generator/on_demand.h"
#include "models/memory.h"
#include "scheme/scheme.h"
#include "scheme/text.h"

/* A number from a GGUF's keys or from a config; 0 if there is none. */
static int64_t count_of(const ql_model *model, const char *gguf_key, const char *config_key) {
    if (model->config) return json_integer_value(json_object_get(model->config, config_key));
    char *key = ql_format_text("%s.%s", model->type ? model->type : "", gguf_key);
    const char *text = ql_json_text(model->file.metadata, key);
    free(key);
    return text ? strtoll(text, NULL, 10) : 0;
}

ql_model_plan ql_survey(const ql_model *model, bool to_gguf) {
    const int64_t heads = count_of(model, "attention.head_count", "num_attention_heads");
    const int64_t keys = count_of(model, "attention.head_count_kv", "num_key_value_heads");
    ql_model_plan plan = {
        .tensors = ql_need(calloc(model->count + 1, sizeof *plan.tensors)),
        .count = model->count,
        .model_type = model->type,
        .ties_embeddings = json_is_true(json_object_get(model->config, "tie_word_embeddings")),
        .from_gguf = model->file.container == QL_GGUF,
        .to_gguf = to_gguf,
        .heads_per_key = keys > 0 ? heads / keys : 1,
        .experts = count_of(model, "expert_count", "num_local_experts"),
    };
    for (size_t i = 0; i < model->count; i++) {
        const ql_weight *weight = &model->weights[i];
        plan.tensors[i] = (ql_planned){
            .name = weight->name,
            .shape = ql_turned_shape(weight->shape, weight->transposed),
            .type = ql_is_float(weight->dtype) ? weight->dtype->type : QL_NOT_FLOAT,
            .is_quantized = weight->scheme || ql_is_opaque(weight->dtype),
            .source_bytes = weight->scheme ? ql_stored_bytes(weight) : weight->part[QL_DATA]->bytes,
        };
    }
    return plan;
}

void ql_end_survey(ql_model_plan *plan) {
    ql_free_plan(plan);
    free(plan->tensors);
}

static bool spares(const ql_converter *converter, const ql_weight *from, const ql_planned *tensor) {
    const ql_file_scheme scheme = {.scheme = tensor->scheme->scheme};
    const ql_weight to = {from->name, ql_turned_shape(from->shape, tensor->transposed), from->dtype,
                          &scheme, .transposed = tensor->transposed};
    ql_ensure_kernels(&scheme.scheme, 1, 1U << QLOOM_QUANTIZE | 1U << QLOOM_DEQUANTIZE,
                      1U << ql_working_type(from->dtype) | 1U << QLOOM_F32, converter->isa, NULL);
    const ql_converter trial = {converter->parallel, converter->isa,
                                .slab_bytes = converter->slab_bytes};
    ql_conversion outcome;
    return ql_convert_weight(&trial, from, &to, &outcome, NULL) && !ql_ruined(&outcome, &to, NULL);
}

/* Plans the weight as a rule that names it would. */
static bool is_remedy(const ql_converter *converter, const ql_model *model,
                      const ql_model_plan *ruined, size_t index, bool keeps_axis,
                      const char *scheme) {
    ql_model_plan plan = ql_survey(model, ruined->to_gguf);
    ql_planned *tensor = &plan.tensors[index];
    if (keeps_axis) *tensor = ruined->tensors[index];
    const ql_plan_rule rules[] = {{QL_RULE_INCLUDE, tensor->name, NULL},
                                  {QL_RULE_SCHEME, tensor->name, scheme}};
    qloom_error error;
    const bool fits = ql_plan_model(&plan, scheme, rules, 2, &error) && tensor->scheme &&
                      !tensor->misfit && spares(converter, &model->weights[index], tensor);
    ql_end_survey(&plan);
    return fits;
}

char *ql_find_remedy(const ql_converter *converter, const ql_model *model,
                     const ql_model_plan *ruined, size_t index, bool keeps_axis) {
    /* Short blocks with f32 scales, and for GGUF its widest type. 0 bits means as many as before.
     */
    static const struct {
        int bits;
        const char *keys;
    } remedies[] = {{0, "block=32"},
                    {0, "signed=false,block=32,zero=bias"},
                    {8, "block=32"},
                    {8, "signed=false,block=32,zero=bias"}};
    if (ruined->to_gguf)
        return is_remedy(converter, model, ruined, index, keeps_axis, "ggml.q8_0")
                   ? ql_format_text("ggml.q8_0")
                   : NULL;
    const int bits = ql_scheme_of(&ruined->tensors[index].scheme->scheme)->format.bits;
    for (int i = 0; i < QL_COUNT(remedies); i++) {
        char *scheme = ql_format_text("bits=%d,%s", remedies[i].bits ? remedies[i].bits : bits,
                                      remedies[i].keys);
        if (is_remedy(converter, model, ruined, index, keeps_axis, scheme)) return scheme;
        free(scheme);
    }
    return NULL;
}
