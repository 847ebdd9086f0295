/* qloom quantize: gives each weight of a model what the plan says. */
#include <stdlib.h>
#include <string.h>

#include "cli/budget.h"
#include "cli/rewrite.h"
#include "models/feedback.h"
#include "models/gguf_keys.h"
#include "models/memory.h"
#include "scheme/scheme.h"

/* What was measured is about a layer's inputs. A plain vector is about whatever axis has blocks. */
static const ql_tensor *importance_of(const ql_tensor_file *file, const ql_planned *tensor) {
    if (!file->path || !tensor->scheme) return NULL;
    if (file->container == QL_NPY && !ql_scheme_of(&tensor->scheme->scheme)->format.weighs &&
        file->tensors[0]->elements != tensor->shape.extent[tensor->shape.rank - 1])
        return NULL; /* it is meant for other tensors */
    const bool is_measured = ql_find_statistic(file, tensor->name, QL_SQUARES) != NULL;
    return is_measured && !ql_runs_along_inputs(tensor) ? NULL
                                                        : ql_find_importance(file, tensor->name);
}

/* Finds what is wrong with the last weight's importance before anything is written. */
static bool weigh_step(ql_rewrite *rewrite, const ql_tensor *stored) {
    const size_t last = rewrite->output.count - 1;
    const ql_weight *weight = &rewrite->output.weights[last];
    const ql_layer layer = ql_layer_of(weight);
    ql_step *step = &rewrite->steps[last];
    step->is_weighed = step->is_fed_back =
        stored && weight->shape.rank <= 3 && !ql_flag(rewrite->arguments, "no-feedback") &&
        ql_find_statistic(&rewrite->importance, weight->name, QL_PRODUCTS) &&
        ql_takes_feedback(&weight->scheme->scheme);
    if (step->is_fed_back && !layer.inputs) return true;
    if (!stored || !layer.inputs) {
        if (!step->note) step->note = "without importance";
        return true;
    }
    float *importance = ql_read_importance(stored, &layer, QL_ALL_EXPERTS, &rewrite->error);
    step->is_weighed = importance != NULL;
    free(importance);
    return step->is_weighed;
}

/* An imatrix rarely covers the head, whose inputs differ most of all. Only a GGUF has one name for
 * the last norm, and stores its gains as they are used. */
static void guess_for_head(ql_rewrite *rewrite) {
    const size_t last = rewrite->output.count - 1;
    const ql_planned *tensor = &rewrite->plan.tensors[last];
    const ql_tensor *gains = ql_file_find(&rewrite->input.file, "output_norm.weight");
    ql_step *step = &rewrite->steps[last];
    if (!rewrite->plan.from_gguf || tensor->role != QL_ROLE_HEAD || tensor->axis != 1 ||
        tensor->transposed || step->is_weighed || !gains || gains->dtype->type != QLOOM_F32 ||
        gains->elements != ql_layer_of(&rewrite->output.weights[last]).inputs)
        return;
    step->gains = gains;
    step->note = tensor->reason ? tensor->reason : "weighed by its norm's gains";
}

static bool add_weight(ql_rewrite *rewrite, const ql_weight *source, const ql_planned *tensor) {
    const ql_tensor *importance = importance_of(&rewrite->importance, tensor);
    ql_weight weight = *source;
    const char *text = source->scheme ? source->scheme->text : NULL;
    if (tensor->scheme) {
        text =
            (importance ? ql_plan_searching(&rewrite->plan, tensor->scheme) : tensor->scheme)->text;
        weight.transposed = tensor->transposed;
        weight.shape = ql_turned_shape(source->shape, tensor->transposed);
    }
    if (text && !(weight.scheme = ql_model_scheme(&rewrite->output, text, source, &rewrite->error)))
        return false;
    if (!ql_rewrite_add(rewrite, source, weight, tensor->reason)) return false;
    if (!tensor->scheme) return true;
    if (rewrite->importance.path && !weigh_step(rewrite, importance)) return false;
    guess_for_head(rewrite);
    return true;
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

/* Labels a GGUF by its mix, or by most of its weights. If most are kept, so is the label. */
static void declare_type(ql_rewrite *rewrite) {
    const ql_plan_scheme *chief = NULL;
    const size_t kept = votes_for(&rewrite->plan, NULL);
    size_t most = kept, quantized = 0;
    for (const ql_plan_scheme *scheme = rewrite->plan.schemes; scheme; scheme = scheme->next) {
        const size_t votes = votes_for(&rewrite->plan, scheme);
        if (votes == 0) continue;
        const ql_dtype *dtype = ql_ggml_quantized((size_t)scheme->ggml_type);
        if (dtype->file_type == QL_NO_ID)
            ql_warn("%s is ggml's format for activations; llama.cpp cannot run such weights",
                    dtype->name);
        quantized += votes;
        if (votes >= most) chief = scheme, most = votes;
    }
    if (rewrite->plan.mix && quantized >= kept)
        ql_gguf_declare_type(&rewrite->output.file, rewrite->plan.mix->file_type);
    else if (chief)
        ql_gguf_declare_type(&rewrite->output.file,
                             ql_ggml_quantized((size_t)chief->ggml_type)->file_type);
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

static bool uses_importance(ql_rewrite *rewrite) {
    if (ql_disk_is(rewrite->importance.disk, rewrite->path))
        return QL_FILE_FAULT(&rewrite->error, rewrite->importance.path,
                             "is the output too; choose another");
    for (size_t i = 0; i < rewrite->output.count; i++)
        if (rewrite->steps[i].is_weighed) return true;
    return QL_FILE_FAULT(&rewrite->error, rewrite->importance.path,
                         "weighs no tensor; its names must be the model's, and a scheme's blocks "
                         "must be runs of at most 256 inputs");
}

static bool plan(ql_rewrite *rewrite) {
    const ql_container container = rewrite->output.file.container;
    if (container == QL_NPY)
        return QL_FILE_FAULT(&rewrite->error, rewrite->path,
                             ".npy cannot hold a scheme and its parameters; write .safetensors");
    rewrite->output.is_versioned = container == QL_SAFETENSORS;
    rewrite->plan = ql_survey(&rewrite->input, container == QL_GGUF);
    if (!ql_open_importance(rewrite->arguments, &rewrite->importance, &rewrite->error) ||
        !ql_plan_as_asked(rewrite->arguments, rewrite->catalog, &rewrite->plan, &rewrite->error))
        return false;
    if (ql_has_budget(rewrite->arguments)) {
        const ql_budgeting job = {rewrite->arguments, &rewrite->input, &rewrite->importance,
                                  &rewrite->plan, ql_value(rewrite->arguments, "isa", NULL)};
        if (!ql_spend_budget(&job, &rewrite->error)) return false;
        rewrite->chosen_plan = ql_plan_text(&rewrite->plan);
    }
    for (size_t i = 0; i < rewrite->input.count; i++)
        if (!add_weight(rewrite, &rewrite->input.weights[i], &rewrite->plan.tensors[i]))
            return false;
    return (!rewrite->importance.path || uses_importance(rewrite)) && finish_plan(rewrite);
}

/* Beside the output, as OUT.plan. */
static int save_plan(const ql_rewrite *rewrite) {
    int length = (int)strlen(rewrite->path);
    while (length > 1 && rewrite->path[length - 1] == '/') length--;
    char *path = ql_format_text("%.*s.plan", length, rewrite->path);
    qloom_error error;
    const bool ok = ql_disk_save(path, rewrite->chosen_plan, strlen(rewrite->chosen_plan), &error);
    if (ok && !ql_flag(rewrite->arguments, "quiet"))
        fprintf(stderr, "wrote %s\n", ql_printable(path).text);
    free(path);
    return ok ? QL_EXIT_OK : ql_complain("%s", error.message);
}

static int run(const ql_arguments *arguments) {
    ql_catalog catalog = {0};
    ql_rewrite rewrite = {arguments, QLOOM_QUANTIZE, .catalog = &catalog};
    int status = ql_read_plan_options(arguments, &catalog);
    if (status == QL_EXIT_OK) status = ql_run_rewrite(&rewrite, plan);
    if (status == QL_EXIT_OK && rewrite.chosen_plan) status = save_plan(&rewrite);
    free(rewrite.chosen_plan);
    ql_catalog_free(&catalog);
    return status;
}

static const ql_command_option options[] = {
    QL_PLAN_OPTIONS,
    {"output", 'o', "PATH", "the folder, .safetensors or .gguf to write"},
    QL_OPTION_IMPORTANCE,
    QL_BUDGET_OPTIONS,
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
        "  qloom quantize model-f16.gguf -s q4_k_m --importance imatrix.gguf -o q4_k_m.gguf\n"
        "  qloom quantize model-f16.gguf --size 2.1G --importance statistics.safetensors -o "
        "m.gguf\n"
        "  qloom quantize model-f16.gguf -s ggml.q4_0 --tensor '*ffn_down*=ggml.q6_k' -o q4.gguf\n"
        "  qloom quantize w.npy -s bits=3,block=48,scale=f16 -o w.safetensors\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
