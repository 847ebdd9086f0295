#include "cli/rewrite.h"

#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"
#include "generator/on_demand.h"
#include "measure/timing/timing.h"
#include "models/memory.h"

enum { SLAB_BYTES = 8 << 20 };

/* ---- Planning ---- */

bool ql_option_matches(const ql_arguments *arguments, const char *option, const char *name) {
    for (int i = 0; i < arguments->setting_count; i++) {
        const ql_setting *setting = &arguments->settings[i];
        if (strcmp(setting->option->name, option) == 0 && ql_glob_matches(setting->value, name))
            return true;
    }
    return false;
}

bool ql_glob_finds_weight(const ql_model *input, const char *option, const char *glob) {
    for (size_t i = 0; i < input->count; i++)
        if (ql_glob_matches(glob, input->weights[i].name)) return true;
    ql_warn("--%s '%s' matches no tensor; a glob must match a whole name, such as '%s'", option,
            ql_printable(glob).text, ql_printable(input->count ? input->weights->name : "*").text);
    return false;
}

void ql_check_glob(ql_rewrite *rewrite, const char *option, const char *glob) {
    if (!ql_glob_finds_weight(&rewrite->input, option, glob))
        json_array_append_new(rewrite->unmatched, json_string(glob));
}

void ql_check_globs(ql_rewrite *rewrite, const char *option) {
    const char *glob;
    for (int i = 0; (glob = ql_nth_value(rewrite->arguments, option, i)); i++)
        ql_check_glob(rewrite, option, glob);
}

bool ql_rewrite_add(ql_rewrite *rewrite, const ql_weight *source, const ql_dtype *dtype,
                    const ql_file_scheme *scheme, const char *note) {
    const size_t index = rewrite->output.count;
    rewrite->steps = ql_grow(rewrite->steps, index, sizeof(ql_step));
    rewrite->steps[index] = (ql_step){.source = source, .note = note};
    return ql_model_add(&rewrite->output, source, dtype, scheme, &rewrite->error);
}

static bool open_input(ql_rewrite *rewrite) {
    const ql_tensor_file *in = &rewrite->input.file;
    ql_tensor_file *out = &rewrite->output.file;
    if (!ql_model_open(&rewrite->input, rewrite->arguments->operands[0], &rewrite->error))
        return false;
    if (ql_disk_is(in->disk, out->path))
        return QL_FILE_FAULT(&rewrite->error, out->path, "is the input; choose another output");
    if (out->container == QL_GGUF && in->container != QL_GGUF)
        return QL_FILE_FAULT(&rewrite->error, out->path,
                             "GGUF output needs GGUF input, whose keys describe the model; convert "
                             "it with llama.cpp first, or write .safetensors");
    json_object_update(out->metadata, in->metadata);
    json_object_update(out->gguf_keys, in->gguf_keys);
    if (out->container != QL_GGUF &&
        json_object_size(in->gguf_keys) > json_object_size(in->metadata))
        ql_warn("arrays among the GGUF keys, such as a vocabulary, are kept only in .gguf output");
    return true;
}

/* ---- Running ---- */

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

static void ensure_kernels(const ql_rewrite *rewrite, const char *isa) {
    const ql_model *owner = rewrite->op == QLOOM_QUANTIZE ? &rewrite->output : &rewrite->input;
    qloom_scheme *schemes = ql_allocate(owner->scheme_count * sizeof *schemes);
    size_t count = 0;
    unsigned types = 0;
    for (size_t i = 0; i < owner->scheme_count; i++) {
        const unsigned used = types_used(rewrite, owner->schemes[i]);
        if (used) schemes[count++] = owner->schemes[i]->scheme;
        types |= used;
    }
    qloom_error error;
    if (count &&
        ql_ensure_kernels(schemes, count, 1U << rewrite->op, types, isa, &error) != QL_ENSURED)
        ql_warn("using the interpreter, which gives the same bytes far more slowly: %s",
                error.message);
    free(schemes);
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
    converter.importance = rewrite->importance.path ? &rewrite->importance : NULL;
    for (; at.index < rewrite->output.count; at.index++) {
        ql_step *step = &rewrite->steps[at.index];
        const bool ok =
            ql_convert_weight(&converter, step->source, &rewrite->output.weights[at.index],
                              &step->outcome, &rewrite->error);
        if (!quiet) ql_clear_progress();
        if (!ok) return false;
        if (!quiet) ql_show_step(rewrite, at.index);
        if (step->outcome.copied_nonfinite)
            ql_warn("%s: tensor '%s' holds NaN or Inf, and was copied as it is",
                    ql_printable(rewrite->input.file.path).text,
                    ql_printable(step->source->name).text);
    }
    return true;
}

static int write_output(ql_rewrite *rewrite, const ql_converter *converter) {
    if (!ql_model_create(&rewrite->output, &rewrite->error))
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

int ql_run_rewrite(const ql_arguments *arguments, qloom_op op, ql_planner *plan, void *context) {
    const char *path = ql_value(arguments, "output", "");
    if (!*path) return ql_bad_usage(arguments, "name the output with -o FILE");
    if (strcmp(path, "-") == 0)
        return ql_bad_usage(arguments, "-o takes a file, not standard output");
    qloom_parallel parallel;
    ql_converter converter = {.parallel = &parallel,
                              .check_finite =
                                  op == QLOOM_QUANTIZE && !ql_flag(arguments, "allow-nonfinite"),
                              .slab_bytes = SLAB_BYTES};
    if (!ql_threads(arguments, &parallel) || !choose_isa(arguments, &converter.isa))
        return QL_EXIT_USAGE;

    ql_rewrite rewrite = {.arguments = arguments, .op = op, .unmatched = json_array()};
    ql_model_start(&rewrite.output, path);
    const int status = open_input(&rewrite) && plan(&rewrite, context)
                           ? write_output(&rewrite, &converter)
                           : ql_complain("%s", rewrite.error.message);
    ql_model_close(&rewrite.output);
    ql_model_close(&rewrite.input);
    ql_file_close(&rewrite.importance);
    json_decref(rewrite.unmatched);
    free(rewrite.steps);
    return status;
}
