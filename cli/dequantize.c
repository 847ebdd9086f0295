/* qloom dequantize: turns every quantized weight of a file back into floats. */
#include "cli/rewrite.h"
#include "models/gguf_keys.h"

static bool plan_weight(ql_rewrite *rewrite, const ql_weight *source, const ql_dtype *asked) {
    ql_weight weight = {source->name, ql_turned_shape(source->shape, source->transposed),
                        .dtype = source->scheme && asked ? asked : source->dtype};
    const char *note = source->scheme || source->part[QL_DATA]->decoder ? NULL : "not quantized";
    if (ql_is_opaque(weight.dtype)) note = "of a type that qloom cannot decode";
    if (source->scheme && !asked && rewrite->output.file.container == QL_NPY &&
        !weight.dtype->npy_kind) {
        weight.dtype = ql_dtype_of(QLOOM_F32);
        note = "to f32 because .npy has no bf16";
    }
    return ql_rewrite_add(rewrite, source, weight, note);
}

static void warn_of_opaque_types(const ql_model *output) {
    const ql_weight *first = NULL;
    size_t count = 0;
    for (size_t i = output->count; i-- > 0;)
        if (ql_is_opaque(output->weights[i].dtype)) first = &output->weights[i], count++;
    if (first && output->file.container == QL_GGUF)
        ql_warn("%s: copied as it is, since qloom has no preset for ggml type %s",
                ql_name_tensors(first->name, count).text, first->dtype->name);
}

static bool plan(ql_rewrite *rewrite) {
    const ql_model *input = &rewrite->input;
    if (!input->is_versioned && !input->checkpoint && input->file.container != QL_GGUF)
        return QL_FILE_FAULT(&rewrite->error, input->file.path,
                             "is not a quantized file: it has no " QL_VERSION_KEY
                             " metadata, and no config.json beside it says how it is quantized");
    const bool picks = ql_flag(rewrite->arguments, "only");
    for (size_t i = 0; i < input->count; i++) {
        const ql_weight *weight = &input->weights[i];
        if (picks && !ql_option_matches(rewrite->arguments, "only", weight->name)) continue;
        if (!plan_weight(rewrite, weight, rewrite->dtype)) return false;
    }
    if (picks && rewrite->output.count == 0)
        return QL_FILE_FAULT(&rewrite->error, input->file.path, "--only leaves nothing to write");
    warn_of_opaque_types(&rewrite->output);
    if (input->scheme_count > 0) ql_gguf_declare_type(&rewrite->output.file, QL_NO_ID);
    return true;
}

static int run(const ql_arguments *arguments) {
    const char *name = ql_value(arguments, "type", NULL);
    const ql_dtype *dtype = name ? ql_float_dtype(name) : NULL;
    if (name && !dtype)
        return ql_bad_usage(arguments, "--type takes f32, f16, bf16 or f64, not '%s'", name);
    return ql_run_rewrite(&(ql_rewrite){arguments, QLOOM_DEQUANTIZE, .dtype = dtype}, plan);
}

static const ql_command_option options[] = {
    {"output", 'o', "PATH", "the folder, .safetensors, .npy (one tensor) or .gguf to write"},
    {"type", 0, "TYPE", "f32, f16, bf16 or f64 (default: what was quantized)"},
    {"only", 0, "GLOB", "write only these tensors; may be repeated"},
    QL_REWRITE_OPTIONS,
    {0},
};

const ql_command ql_dequantize_command = {
    .name = "dequantize",
    .synopsis = "IN -o OUT [OPTION...]",
    .summary = "turn a quantized model back into floats",
    .description = "Dequantizes what `qloom quantize` wrote, a .gguf, or another library's\n"
                   "checkpoint. Tensors that are not quantized are copied, in their own type.\n\n"
                   "  qloom dequantize model-4bit -o model-floats --type f16\n"
                   "  qloom dequantize model.gguf --only token_embd.weight -o embedding.npy\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
