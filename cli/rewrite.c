#include "cli/rewrite.h"

#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "generator/on_demand.h"
#include "measure/timing/timing.h"
#include "models/checkpoints/checkpoint.h"
#include "models/feedback.h"
#include "models/gguf_keys.h"
#include "models/memory.h"

enum { SLAB_BYTES = 8 << 20 };

/* ---- Planning ---- */

bool ql_rewrite_add(ql_rewrite *rewrite, const ql_weight *source, ql_weight weight,
                    const char *note) {
    const size_t index = rewrite->output.count;
    rewrite->steps = ql_grow(rewrite->steps, index, sizeof(ql_step));
    rewrite->steps[index] = (ql_step){.source = source, .note = note};
    const ql_dtype *ggml = NULL;
    if (weight.scheme && rewrite->output.file.container == QL_GGUF)
        ggml = source->scheme
                   ? source->part[QL_DATA]->dtype
                   : ql_ggml_quantized((size_t)rewrite->plan.tensors[index].scheme->ggml_type);
    return ql_model_add(&rewrite->output, weight, ggml, &rewrite->error);
}

void ql_warn_of_interpreter(const qloom_error *cause) {
    ql_warn("using the interpreter, which gives the same bytes far more slowly: %s",
            cause->message);
}

static bool start_output(ql_rewrite *rewrite) {
    const ql_tensor_file *in = &rewrite->input.file;
    ql_tensor_file *out = &rewrite->output.file;
    const bool is_folder = ql_becomes_folder(&rewrite->input, rewrite->path);
    char *path = ql_format_text("%s%s", rewrite->path, is_folder ? "/" QL_FOLDER_WEIGHTS : "");
    ql_model_start(&rewrite->output, path);
    free(path);
    rewrite->output.has_placeholders = is_folder;
    if (ql_is_part_of(&rewrite->input, out->path) || ql_is_part_of(&rewrite->input, rewrite->path))
        return QL_FILE_FAULT(&rewrite->error, rewrite->path, "is the input; choose another output");
    if (out->container == QL_GGUF && in->container != QL_GGUF)
        return QL_FILE_FAULT(&rewrite->error, out->path,
                             "GGUF output needs GGUF input, whose keys describe the model; convert "
                             "it with llama.cpp first, or write .safetensors");
    json_object_update(out->metadata, in->metadata);
    json_object_update(out->gguf_keys, in->gguf_keys);
    if (out->container == QL_SAFETENSORS) ql_gguf_keep_arrays(out);
    if (is_folder)
        json_object_update_missing_new(out->metadata, json_pack("{s:s}", "format", "pt"));
    return true;
}

static bool open_models(ql_rewrite *rewrite, const char *isa) {
    ql_model *input = &rewrite->input;
    if (!ql_model_open(input, rewrite->arguments->operands[0], &rewrite->error) ||
        !start_output(rewrite))
        return false;
    const bool needs_f32 = !rewrite->dtype && rewrite->output.file.container == QL_NPY;
    qloom_error cause;
    if (!ql_prepare_decoders(input, needs_f32 ? ql_dtype_of(QLOOM_F32) : rewrite->dtype, isa,
                             &cause))
        ql_warn_of_interpreter(&cause);
    rewrite->unmatched = ql_unmatched_globs(rewrite->arguments, input);
    return true;
}

/* ---- Running ---- */

static bool furnish_folder(ql_rewrite *rewrite) {
    if (!ql_becomes_folder(&rewrite->input, rewrite->path)) return true;
    const ql_folder folder = {rewrite->path, rewrite->output.is_versioned, rewrite->dtype,
                              json_array()};
    const bool ok = ql_furnish_folder(&folder, &rewrite->input, &rewrite->error);
    for (size_t i = 0;
         ok && !ql_flag(rewrite->arguments, "quiet") && i < json_array_size(folder.left_out); i++)
        fprintf(stderr, "left out %s\n", json_string_value(json_array_get(folder.left_out, i)));
    json_decref(folder.left_out);
    return ok;
}

/* The float types in which the steps run a scheme, as a mask. */
static unsigned types_used(const ql_rewrite *rewrite, const ql_file_scheme *scheme) {
    unsigned types = 0;
    for (size_t i = 0; i < rewrite->output.count; i++) {
        const ql_weight *from = rewrite->steps[i].source, *to = &rewrite->output.weights[i];
        if ((from->scheme == scheme && !to->scheme) || (to->scheme == scheme && !from->scheme))
            types |= 1U << ql_working_type(to->dtype);
    }
    return types;
}

/* Both commands check their work by dequantizing to f32. */
static void ensure_kernels(const ql_rewrite *rewrite, const char *isa) {
    const ql_model *owner = rewrite->op == QLOOM_QUANTIZE ? &rewrite->output : &rewrite->input;
    qloom_scheme *schemes = ql_allocate(owner->scheme_count * sizeof *schemes);
    size_t count = 0;
    unsigned types = 1U << QLOOM_F32;
    for (size_t i = 0; i < owner->scheme_count; i++) {
        const unsigned used = types_used(rewrite, owner->schemes[i]);
        if (used) schemes[count++] = owner->schemes[i]->scheme;
        types |= used;
    }
    unsigned ops = 1U << rewrite->op | 1U << QLOOM_DEQUANTIZE;
    for (size_t i = 0; i < rewrite->output.count; i++)
        if (rewrite->steps[i].is_fed_back) ops |= QL_FEEDBACK_OPS;
    qloom_error error;
    if (count && ql_ensure_kernels(schemes, count, ops, types, isa, &error) != QL_ENSURED)
        ql_warn_of_interpreter(&error);
    free(schemes);
}

/* Refuses a weight that quantizing ruined. There, steps and planned tensors go together. */
static bool check_damage(ql_rewrite *rewrite, const ql_converter *converter, size_t index) {
    const ql_weight *weight = &rewrite->output.weights[index];
    qloom_error how;
    if (ql_flag(rewrite->arguments, "allow-ruined") ||
        !ql_ruined(&rewrite->steps[index].outcome, weight, &how))
        return true;
    const bool has_plan = ql_flag(rewrite->arguments, "plan");
    char *remedy = ql_find_remedy(converter, &rewrite->input, &rewrite->plan, index, has_plan);
    char *advice = remedy ? ql_format_text("%s fits it: give it that %s", remedy,
                                           has_plan ? "in the plan" : "with --tensor")
                          : ql_format_text("no scheme that was tried fits it: keep it %s",
                                           has_plan ? "in the plan" : "with --exclude");
    ql_describe_fault(&rewrite->error, rewrite->arguments->operands[0], weight->name,
                      "%.60s ruins it: %s; %s, or pass --allow-ruined",
                      rewrite->plan.tensors[index].scheme->text, how.message, advice);
    free(advice);
    free(remedy);
    return false;
}

typedef struct position {
    const ql_rewrite *rewrite;
    size_t index;
} position;

static void show_position(void *context, double fraction) {
    const position *at = context;
    ql_show_progress(at->rewrite, at->index, fraction);
}

static bool run_steps(ql_rewrite *rewrite, ql_converter converter) {
    const bool quiet = ql_flag(rewrite->arguments, "quiet");
    position at = {rewrite, 0};
    converter.progress = quiet ? NULL : show_position;
    converter.context = &at;
    for (; at.index < rewrite->output.count; at.index++) {
        ql_step *step = &rewrite->steps[at.index];
        converter.importance = step->is_weighed ? &rewrite->importance : NULL;
        converter.gains = step->gains;
        converter.feeds_back = step->is_fed_back;
        const bool ok =
            ql_convert_weight(&converter, step->source, &rewrite->output.weights[at.index],
                              &step->outcome, &rewrite->error);
        if (!quiet) ql_clear_progress();
        if (!ok || !check_damage(rewrite, &converter, at.index)) return false;
        if (!quiet) ql_show_step(rewrite, at.index);
        if (step->outcome.read_nonfinite && !step->outcome.isa)
            ql_warn("%s: tensor '%s' holds NaN or Inf, and was copied as it is",
                    ql_printable(rewrite->input.file.path).text,
                    ql_printable(step->source->name).text);
    }
    return true;
}

static int write_output(ql_rewrite *rewrite, const ql_converter *converter) {
    if (!furnish_folder(rewrite) || !ql_model_create(&rewrite->output, &rewrite->error))
        return ql_complain("%s", rewrite->error.message);
    ensure_kernels(rewrite, converter->isa);
    const double start = ql_now();
    if (!run_steps(rewrite, *converter) || !ql_file_commit(&rewrite->output.file, &rewrite->error))
        return ql_complain("%s", rewrite->error.message);
    const double seconds = ql_now() - start;
    if (!ql_flag(rewrite->arguments, "quiet")) ql_show_summary(rewrite, seconds);
    if (!ql_flag(rewrite->arguments, "json")) return QL_EXIT_OK;
    return ql_print_json(ql_rewrite_report(rewrite, seconds));
}

/* Returns false after reporting bad usage. */
static bool choose_isa(const ql_arguments *arguments, const char **name) {
    *name = ql_value(arguments, "isa", NULL);
    if (!*name || strcmp(*name, "interpreter") == 0) return true;
    const ql_isa *isa = ql_find_isa(*name);
    if (isa && ql_isa_runs(isa)) return true;
    char choices[128] = "";
    for (size_t i = 0, used = 0; qloom_cpu_isa(i); i++, used = strlen(choices))
        snprintf(choices + used, sizeof choices - used, "%s, ", qloom_cpu_isa(i));
    ql_bad_usage(arguments, "on this CPU --isa takes %snative or interpreter, not '%s'", choices,
                 *name);
    return false;
}

int ql_run_rewrite(ql_rewrite *rewrite, bool (*decide)(ql_rewrite *rewrite)) {
    const ql_arguments *arguments = rewrite->arguments;
    rewrite->path = ql_value(arguments, "output", "");
    if (!*rewrite->path) return ql_bad_usage(arguments, "name the output with -o PATH");
    if (strcmp(rewrite->path, "-") == 0)
        return ql_bad_usage(arguments, "-o takes a file, not standard output");
    qloom_parallel parallel;
    ql_converter converter = {.parallel = &parallel,
                              .check_finite = rewrite->op == QLOOM_QUANTIZE &&
                                              !ql_flag(arguments, "allow-nonfinite"),
                              .slab_bytes = SLAB_BYTES};
    if (!ql_threads(arguments, &parallel) || !choose_isa(arguments, &converter.isa))
        return QL_EXIT_USAGE;

    const int status = open_models(rewrite, converter.isa) && decide(rewrite)
                           ? write_output(rewrite, &converter)
                           : ql_complain("%s", rewrite->error.message);
    ql_model_close(&rewrite->output);
    ql_model_close(&rewrite->input);
    ql_file_close(&rewrite->importance);
    ql_end_survey(&rewrite->plan);
    json_decref(rewrite->unmatched);
    free(rewrite->steps);
    return status;
}
