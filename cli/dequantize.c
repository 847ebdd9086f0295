/* qloom dequantize: turns every quantized weight of a file back into floats. */
#include "cli/rewrite.h"
#include "models/containers/gguf.h"

static bool plan_weight(ql_rewrite *rewrite, const ql_weight *weight, const ql_dtype *asked) {
    if (!weight->scheme)
        return ql_rewrite_add(rewrite, weight, weight->dtype, NULL, "not quantized");
    if (!asked && rewrite->output.file.container == QL_NPY && !weight->dtype->npy_kind)
        return ql_rewrite_add(rewrite, weight, ql_dtype_of(QLOOM_F32), NULL,
                              "to f32 because .npy has no bf16");
    return ql_rewrite_add(rewrite, weight, asked ? asked : weight->dtype, NULL, NULL);
}

/* The context points to the dtype of --type, or to NULL. */
static bool plan(ql_rewrite *rewrite, void *context) {
    const ql_dtype *asked = *(const ql_dtype **)context;
    const ql_model *input = &rewrite->input;
    if (!input->is_versioned && input->file.container != QL_GGUF)
        return QL_FILE_FAULT(&rewrite->error, input->file.path,
                             "is not a quantized file: it has no " QL_VERSION_KEY
                             " metadata, which `qloom quantize` writes");
    ql_check_globs(rewrite, "only");
    const bool picks = ql_flag(rewrite->arguments, "only");
    for (size_t i = 0; i < input->count; i++) {
        const ql_weight *weight = &input->weights[i];
        if (picks && !ql_option_matches(rewrite->arguments, "only", weight->name)) continue;
        if (!plan_weight(rewrite, weight, asked)) return false;
    }
    if (picks && rewrite->output.count == 0)
        return QL_FILE_FAULT(&rewrite->error, input->file.path, "--only leaves nothing to write");
    if (input->scheme_count > 0) ql_gguf_declare_type(&rewrite->output.file, NULL);
    return true;
}

static int run(const ql_arguments *arguments) {
    const char *name = ql_value(arguments, "type", NULL);
    const ql_dtype *dtype = name ? ql_float_dtype(name) : NULL;
    if (name && !dtype)
        return ql_bad_usage(arguments, "--type takes f32, f16, bf16 or f64, not '%s'", name);
    return ql_run_rewrite(arguments, QLOOM_DEQUANTIZE, plan, (void *)&dtype);
}

static const ql_option options[] = {
    {"output", 'o', "FILE", "the .safetensors, .npy (one tensor) or .gguf to write"},
    {"type", 0, "TYPE", "f32, f16, bf16 or f64 (default: what was quantized)"},
    {"only", 0, "GLOB", "write only these tensors; may be repeated"},
    QL_REWRITE_OPTIONS,
    {0},
};

const ql_command ql_dequantize_command = {
    .name = "dequantize",
    .synopsis = "IN -o OUT [OPTION...]",
    .summary = "turn a quantized file back into floats",
    .description = "Dequantizes a file from `qloom quantize`, or a .gguf. The file states its own\n"
                   "schemes. Tensors that are not quantized are copied, in their own type.\n\n"
                   "  qloom dequantize model-4bit.safetensors -o model.safetensors --type f16\n"
                   "  qloom dequantize model.gguf --only token_embd.weight -o embedding.npy\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
