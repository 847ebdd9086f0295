/* qloom-calibrate. It is a program apart, so that the command does not need llama.cpp. */
#include "measure/calibrate/calibrate.h"

#include <limits.h>
#include <stdlib.h>

#include "base/counts.h"
#include "cli/cli.h"
#include "generator/disk.h"
#include "models/folder_write.h"
#include "models/memory.h"
#include "models/survey.h"

typedef struct calibration_sizes {
    int64_t tokens, context, probe, megabytes;
} calibration_sizes;

static void show_errors(enum ggml_log_level level, const char *text, void *data) {
    (void)data;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

/* Experts all read the residual stream, and so pool their tokens. Their hidden units are their own.
 */
static bool shares_inputs(const char *name) {
    return ql_glob_matches("*ffn_gate*", name) || ql_glob_matches("*ffn_up*", name);
}

static void choose_layers(ql_calibration *run, const ql_model *model) {
    ql_model_plan plan = ql_survey(model, true);
    if (!ql_find_roles(&plan, NULL)) ql_out_of_memory();
    for (const ql_planned *tensor = plan.tensors; tensor < plan.tensors + plan.count; tensor++) {
        const qloom_shape *shape = &tensor->shape;
        if (tensor->role > QL_ROLE_HEAD || shape->rank > 3) continue;
        json_object_set_new(run->positions, tensor->name, json_integer((json_int_t)run->count));
        run->layers = ql_grow(run->layers, run->count, sizeof *run->layers);
        const ql_layer layer = {tensor->name, shape->extent[shape->rank - 1], ql_experts_in(shape)};
        run->layers[run->count++] =
            (ql_watched){layer, .covariances = shares_inputs(layer.name) ? 1 : layer.experts};
    }
    ql_end_survey(&plan);
}

static bool load(ql_calibration *run, const char *path, int64_t context, size_t threads,
                 qloom_error *error) {
    llama_log_set(show_errors, NULL);
    llama_backend_init();
    ggml_backend_dev_t only_the_cpu[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = only_the_cpu;
    run->model = llama_model_load_from_file(path, loading);
    if (!run->model) return QL_FILE_FAULT(error, path, "llama.cpp cannot load it");

    struct llama_context_params running = llama_context_default_params();
    run->window = (int)ql_min(context, ql_max(llama_model_n_ctx_train(run->model), 2));
    running.n_ctx = running.n_batch = running.n_ubatch = (uint32_t)run->window;
    running.n_threads = running.n_threads_batch = (int32_t)threads;
    running.cb_eval = ql_watch_node;
    running.cb_eval_user_data = run;
    run->context = llama_init_from_model(run->model, running);
    return run->context || QL_FILE_FAULT(error, path, "llama.cpp cannot run it");
}

static bool read_tokens(ql_calibration *run, const char *path, int64_t most, qloom_error *error) {
    const struct llama_vocab *vocabulary = llama_model_get_vocab(run->model);
    if (llama_vocab_type(vocabulary) == LLAMA_VOCAB_TYPE_NONE)
        return QL_FAILED(error, "the model has no tokenizer");
    size_t size;
    char *text = ql_read_text(path, "text", &size, error);
    if (!text) return false;
    int length = 0; /* a line ends as the model has mostly seen it, wherever the text was saved */
    for (size_t i = 0; i < size; i++)
        if (text[i] != '\r') text[length++] = text[i];
    const int count = -llama_tokenize(vocabulary, text, length, NULL, 0, true, false);
    run->tokens = ql_allocate((size_t)count * sizeof *run->tokens);
    llama_tokenize(vocabulary, text, length, run->tokens, count, true, false);
    free(text);
    run->token_count = (int)ql_min(count, most);
    if (count < 3) return QL_FILE_FAULT(error, path, "makes %d tokens, and needs thousands", count);
    if (count < most) ql_warn("%s makes only %d tokens", ql_printable(path).text, count);
    return true;
}

static bool calibrate(const ql_arguments *arguments, const calibration_sizes *sizes, size_t threads,
                      ql_model *model, ql_calibration *run, qloom_error *error) {
    const char *path = arguments->operands[0], *output = ql_value(arguments, "output", "");
    if (!ql_model_open(model, path, error)) return false;
    if (model->file.container != QL_GGUF)
        return QL_FILE_FAULT(error, path,
                             "is no GGUF; for a folder, run python -m qloom.calibration");
    if (ql_is_part_of(model, output))
        return QL_FILE_FAULT(error, output, "is the input; choose another output");
    choose_layers(run, model);
    if (!load(run, path, sizes->context, threads, error) ||
        !read_tokens(run, ql_value(arguments, "text", ""), sizes->tokens, error))
        return false;
    const int64_t probe = ql_min(sizes->probe, ql_min(run->window, run->token_count));
    return ql_record(run, output, sizes->megabytes * 1000000, (int)probe, error);
}

static int run_command(const ql_arguments *arguments) {
    calibration_sizes sizes = {.tokens = 16384, .context = 512, .probe = 256, .megabytes = 4000};
    qloom_parallel parallel;
    if (!ql_flag(arguments, "text") || !ql_flag(arguments, "output"))
        return ql_bad_usage(arguments, "name a text with --text, and the output with -o");
    if (!ql_integer(arguments, "tokens", 2, 1 << 24, &sizes.tokens) ||
        !ql_integer(arguments, "context", 2, 1 << 16, &sizes.context) ||
        !ql_integer(arguments, "probe", 0, 1 << 16, &sizes.probe) ||
        !ql_integer(arguments, "memory", 1, INT_MAX, &sizes.megabytes) ||
        !ql_threads(arguments, &parallel))
        return QL_EXIT_USAGE;

    ql_model model;
    ql_calibration run = {.positions = json_object()};
    qloom_error error;
    const bool ok = calibrate(arguments, &sizes, parallel.workers, &model, &run, &error);
    llama_free(run.context);
    llama_model_free(run.model);
    json_decref(run.positions);
    free(run.layers);
    free(run.tokens);
    ql_model_close(&model);
    return ok ? QL_EXIT_OK : ql_complain("%s", error.message);
}

static const ql_command_option options[] = {
    {"text", 0, "FILE", "the text to read, like what the model will meet"},
    {"output", 'o', "PATH", "the .safetensors to write"},
    {"tokens", 0, "N", "read this many tokens of it (default: 16384)"},
    {"context", 0, "N", "in windows of this many (default: 512)"},
    {"probe", 0, "N", "measure sensitivities on this many, or with 0 none (default: 256)"},
    {"memory", 0, "MB", "for covariances; with less it reads the text more often (default: 4000)"},
    QL_OPTION_THREADS,
    {0},
};

static const ql_command command = {
    .name = "calibrate",
    .is_program = true,
    .synopsis = "MODEL.gguf --text FILE -o OUT [OPTION...]",
    .description = "Runs a model in llama.cpp, and writes statistics for qloom's --importance.\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run_command,
};

int main(int argc, char **argv) {
    return ql_run_command(&command, argc, argv);
}
