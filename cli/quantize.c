/* qloom quantize: gives each weight of a model what the plan says. */
#include "cli/rewrite.h"
#include "models/gguf_keys.h"

static bool add_weight(ql_rewrite *rewrite, const ql_weight *source, const ql_planned *tensor) {
    ql_weight weight = *source;
    const char *text = source->scheme ? source->scheme->text : NULL;
    if (tensor->scheme) {
        text = tensor->scheme->text;
        weight.transposed = tensor->transposed;
        weight.shape = ql_turned_shape(source->shape, tensor->transposed);
    }
    if (text && !(weight.scheme = ql_model_scheme(&rewrite->output, text, source, &rewrite->error)))
        return false;
    return ql_rewrite_add(rewrite, source, weight, tensor->reason);
}

/* How much a tensor says about what a model mostly is. A head often has a type of its own. */
static size_t votes_of(const ql_planned *tensor) {
    if (tensor->role > QL_ROLE_HEAD && !tensor->scheme && !tensor->is_quantized) return 0;
    return tensor->role == QL_ROLE_HEAD || tensor->role == QL_ROLE_EMBEDDING ? 1 : 3;
}

/* The votes for a scheme, or with NULL for what is kept. A fallback counts as what was asked. */
static size_t votes_for(const ql_model_plan *plan, const ql_plan_scheme *scheme) {
    size_t votes = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < plan->tensors + plan->count; tensor++)
        if ((tensor->misfit ? tensor->misfit : tensor->scheme) == scheme) votes += votes_of(tensor);
    return votes;
}

/* Labels a GGUF by the type of most of its weights. If most are kept, so is the label. */
static void declare_type(ql_rewrite *rewrite) {
    const ql_plan_scheme *chief = NULL;
    size_t most = votes_for(&rewrite->plan, NULL);
    for (const ql_plan_scheme *scheme = rewrite->plan.schemes; scheme; scheme = scheme->next) {
        const size_t votes = votes_for(&rewrite->plan, scheme);
        if (votes == 0) continue;
        const ql_dtype *dtype = ql_ggml_quantized((size_t)scheme->ggml_type);
        if (dtype->file_type == QL_NO_ID)
            ql_warn("%s is ggml's format for activations; llama.cpp cannot run such weights",
                    dtype->name);
        if (votes >= most) chief = scheme, most = votes;
    }
    if (chief)
        ql_gguf_declare_type(&rewrite->output.file, ql_ggml_quantized((size_t)chief->ggml_type));
    ql_gguf_declare_quantized(&rewrite->output.file);
}

/* Speaks up if little or nothing is left to quantize. */
static bool finish_plan(ql_rewrite *rewrite) {
    const ql_model_plan *plan = &rewrite->plan;
    const ql_tensor_file *in = &rewrite->input.file;
    const char *first = NULL;
    size_t quantized = 0, already = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < plan->tensors + plan->count; tensor++) {
        quantized += tensor->scheme != NULL;
        if (tensor->is_quantized && already++ == 0) first = tensor->name;
    }
    if (!quantized && already && in->container == rewrite->output.file.container)
        return QL_FILE_FAULT(&rewrite->error, in->path,
                             "is already quantized; start from the original, or from what "
                             "`qloom dequantize` makes of it");
    if (!quantized) ql_warn("nothing is quantized: every tensor is copied");
    if (quantized && already)
        ql_warn("%s: already quantized, and copied; to change that, dequantize first",
                ql_name_tensors(first, already).text);
    if (quantized && plan->to_gguf) declare_type(rewrite);
    return true;
}

/* Finds what is wrong with --importance before anything is written. */
static bool plan_importance(ql_rewrite *rewrite) {
    const char *path = ql_value(rewrite->arguments, "importance", NULL);
    if (!path) return true;
    if (!ql_file_open(&rewrite->importance, path, &rewrite->error)) return false;
    if (ql_disk_is(rewrite->importance.disk, rewrite->path))
        return QL_FILE_FAULT(&rewrite->error, path, "is the output too; choose another");
    bool is_used = false;
    for (size_t i = 0; i < rewrite->output.count; i++) {
        const ql_weight *weight = &rewrite->output.weights[i];
        const ql_tensor *vector = NULL;
        if (!weight->scheme || rewrite->steps[i].source->scheme) continue;
        if (!ql_find_importance(&rewrite->importance, weight, &vector, &rewrite->error))
            return false;
        if (!vector && !rewrite->steps[i].note) rewrite->steps[i].note = "without importance";
        is_used |= vector != NULL;
    }
    return is_used || QL_FILE_FAULT(&rewrite->error, path,
                                    "weighs no tensor; name its vectors as the tensors, and use a "
                                    "scheme with search=N");
}

static bool plan(ql_rewrite *rewrite) {
    const ql_container container = rewrite->output.file.container;
    if (container == QL_NPY)
        return QL_FILE_FAULT(&rewrite->error, rewrite->path,
                             ".npy cannot hold a scheme and its parameters; write .safetensors");
    rewrite->output.is_versioned = container == QL_SAFETENSORS;
    rewrite->plan = ql_survey(&rewrite->input, container == QL_GGUF);
    if (!ql_plan_as_asked(rewrite->arguments, rewrite->catalog, &rewrite->plan, &rewrite->error))
        return false;
    for (size_t i = 0; i < rewrite->input.count; i++)
        if (!add_weight(rewrite, &rewrite->input.weights[i], &rewrite->plan.tensors[i]))
            return false;
    return plan_importance(rewrite) && finish_plan(rewrite);
}

static int run(const ql_arguments *arguments) {
    ql_catalog catalog = {0};
    int status = ql_read_plan_options(arguments, &catalog);
    if (status == QL_EXIT_OK)
        status =
            ql_run_rewrite(&(ql_rewrite){arguments, QLOOM_QUANTIZE, .catalog = &catalog}, plan);
    ql_catalog_free(&catalog);
    return status;
}

static const ql_command_option options[] = {
    QL_PLAN_OPTIONS,
    {"output", 'o', "PATH", "the folder, .safetensors or .gguf to write"},
    {"importance", 0, "FILE", "weigh scale searches by the vectors in FILE"},
    {"allow-nonfinite", 0, NULL, "quantize tensors that hold NaN or Inf"},
    {"allow-ruined", 0, NULL, "write tensors that their scheme ruins"},
    QL_REWRITE_OPTIONS,
    {0},
};

const ql_command ql_quantize_command = {
    .name = "quantize",
    .synopsis = "IN -s SCHEME -o OUT [OPTION...]",
    .summary = "quantize a model",
    .description =
        "Quantizes a model's weights as `qloom plan` shows, and reports each one's error.\n"
        "A scheme that was not built in is compiled once and cached.\n" QL_MODEL_HELP
        "  qloom quantize SmolLM2-135M -s ggml.q4_k -o SmolLM2-135M-q4\n"
        "  qloom quantize model-f16.gguf -s ggml.q4_0 --tensor '*ffn_down*=ggml.q6_k' -o q4.gguf\n"
        "  qloom quantize w.npy -s bits=3,block=48,scale=f16 -o w.safetensors\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
