/* qloom explore: picks the matrices, measures every scheme on them, and reports. */
#include "measure/explore/explore.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/rewrite.h"
#include "generator/disk.h"
#include "models/checkpoints/checkpoint.h"
#include "models/memory.h"

enum { DEFAULT_BATCH = 128, MAX_BATCH = 4096 };

/* ---- Choosing ---- */

static bool is_chosen(const ql_arguments *arguments, const ql_model_plan *plan,
                      const ql_planned *tensor) {
    if (ql_obstacle(plan, tensor) || ql_option_matches(arguments, "exclude", tensor->name))
        return false;
    return ql_flag(arguments, "include") ? ql_option_matches(arguments, "include", tensor->name)
                                         : tensor->shape.rank == 2 && tensor->role <= QL_ROLE_HEAD;
}

static bool is_transposed(const ql_arguments *arguments, const ql_planned *tensor) {
    if (ql_option_matches(arguments, "transposed", tensor->name)) return true;
    return !ql_flag(arguments, "as-stored") && tensor->shape.rank == 2 && tensor->axis == 0;
}

static int choose_matrices(const ql_arguments *arguments, const ql_model *model,
                           ql_exploration *x) {
    size_t transposed = 0;
    int64_t weights = 0;
    json_decref(ql_unmatched_globs(arguments, model));
    ql_model_plan plan = ql_survey(model, false);
    if (!ql_find_roles(&plan, NULL)) ql_out_of_memory();
    for (size_t i = 0; i < model->count; i++) {
        if (!is_chosen(arguments, &plan, &plan.tensors[i])) continue;
        const ql_matrix matrix =
            ql_matrix_of(&model->weights[i], is_transposed(arguments, &plan.tensors[i]));
        x->matrices = ql_grow(x->matrices, x->matrix_count, sizeof matrix);
        x->matrices[x->matrix_count++] = matrix;
        transposed += matrix.transposed;
        weights += matrix.n * matrix.k;
    }
    ql_end_survey(&plan);
    if (x->matrix_count == 0)
        return ql_complain("%s: nothing to explore: it takes unquantized weight matrices, "
                           "and other float tensors that --include names",
                           ql_printable(x->source).text);
    if (!ql_flag(arguments, "quiet"))
        fprintf(stderr, "%zu of %zu tensors, %" PRId64 " weights; %zu are stored as [in, out]\n",
                x->matrix_count, model->count, weights, transposed);
    return QL_EXIT_OK;
}

/* Of a stack of experts, it takes the importance of all together. */
static bool read_importance(const ql_tensor_file *file, ql_exploration *x, qloom_error *error) {
    size_t weighed = 0;
    for (ql_matrix *matrix = x->matrices; matrix < x->matrices + x->matrix_count; matrix++) {
        const ql_weight *weight = matrix->weight;
        const ql_layer layer = {weight->name, matrix->k, ql_experts_in(&weight->shape)};
        const ql_tensor *stored = ql_find_importance(file, weight->name);
        if (!stored) continue;
        matrix->importance = ql_read_importance(stored, &layer, QL_ALL_EXPERTS, error);
        if (!matrix->importance) return false;
        weighed++;
    }
    return weighed ||
           QL_FILE_FAULT(error, file->path, "weighs no tensor; its names must be the model's");
}

static int weigh_matrices(const ql_arguments *arguments, ql_exploration *x) {
    ql_tensor_file file;
    qloom_error error;
    const bool ok = ql_open_importance(arguments, &file, &error) &&
                    (!file.path || read_importance(&file, x, &error));
    ql_file_close(&file);
    return ok ? QL_EXIT_OK : ql_complain("%s", error.message);
}

/* ---- Measuring ---- */

static void announce(const ql_arguments *arguments, const char *stage, size_t done, size_t total) {
    if (!ql_flag(arguments, "quiet") && isatty(STDERR_FILENO))
        fprintf(stderr, "\r\033[K%s: %zu of %zu", stage, done, total);
}

static int measure(const ql_arguments *arguments, ql_exploration *x) {
    qloom_error error;
    announce(arguments, "compiling schemes", 0, x->candidate_count);
    const bool compiled = ql_compile_candidates(x, &error);
    ql_clear_progress();
    if (!compiled)
        ql_warn("the interpreter measures errors, slowly, and no speed: %s", error.message);

    bool read = true;
    for (size_t m = 0; read && m < x->matrix_count; m++) {
        announce(arguments, "quantizing tensors", m, x->matrix_count);
        read = ql_try_matrix(x, m, &error);
    }
    for (size_t i = 0; read && i < x->candidate_count; i++) {
        announce(arguments, "timing schemes", i, x->candidate_count);
        ql_time_products(x, &x->candidates[i]);
    }
    ql_clear_progress();
    if (!read) return ql_complain("%s", error.message);
    ql_mark_fronts(x);
    return QL_EXIT_OK;
}

/* ---- Reporting ---- */

static void warn_of_gaps(const ql_exploration *x, const ql_candidate *candidate) {
    const ql_label name = ql_printable(candidate->name);
    if (candidate->no_matmul)
        ql_warn("%s has no matmul speed: %s", name.text, candidate->no_matmul);
    const size_t misfits = x->matrix_count - (size_t)candidate->total.matrices;
    if (misfits == 0) return;
    size_t first = 0;
    while (!candidate->cells[first].misfit) first++;
    ql_warn("%s does not fit %zu of %zu tensors, such as '%s': %s", name.text, misfits,
            x->matrix_count, ql_printable(x->matrices[first].weight->name).text,
            candidate->cells[first].misfit);
}

static int write_plot(const ql_exploration *x, const char *path) {
    char *text = NULL;
    size_t size = 0;
    FILE *svg = ql_need(open_memstream(&text, &size));
    ql_draw_plot(x, svg);
    fclose(svg);
    qloom_error error;
    const bool written = ql_disk_save(path, ql_need(text), size, &error);
    free(text);
    return written ? QL_EXIT_OK : ql_complain("%s", error.message);
}

static int report(const ql_arguments *arguments, const ql_exploration *x) {
    const bool per_tensor = ql_flag(arguments, "per-tensor");
    int status = QL_EXIT_OK;
    if (ql_flag(arguments, "json"))
        status = ql_print_json(ql_exploration_json(x, per_tensor));
    else
        (ql_flag(arguments, "csv") ? ql_print_csv : ql_print_table)(x, per_tensor);

    int64_t fits = 0;
    for (size_t i = 0; i < x->candidate_count; i++) {
        warn_of_gaps(x, &x->candidates[i]);
        fits += x->candidates[i].total.matrices;
    }
    if (fits == 0) return ql_complain("no scheme fits any tensor");
    const char *plot = ql_value(arguments, "plot", NULL);
    return plot && status == QL_EXIT_OK ? write_plot(x, plot) : status;
}

static int explore(const ql_arguments *arguments, const ql_catalog *catalog, ql_model *model,
                   ql_exploration *x) {
    qloom_error error;
    if (!ql_model_open(model, x->source, &error)) return ql_complain("%s", error.message);
    if (ql_is_part_of(model, ql_value(arguments, "plot", "")))
        return ql_complain("--plot names the input; choose another file");
    if (!ql_prepare_decoders(model, NULL, NULL, &error)) ql_warn_of_interpreter(&error);
    int status = choose_matrices(arguments, model, x);
    if (status == QL_EXIT_OK) status = weigh_matrices(arguments, x);
    if (status != QL_EXIT_OK) return status;
    ql_enlist(x, catalog, ql_flag(arguments, "importance"));
    status = measure(arguments, x);
    return status == QL_EXIT_OK ? report(arguments, x) : status;
}

static int run(const ql_arguments *arguments) {
    qloom_parallel parallel;
    ql_exploration x = {arguments->operands[0], &parallel, .batch = DEFAULT_BATCH};
    if (!ql_threads(arguments, &parallel) ||
        !ql_integer(arguments, "batch", 2, MAX_BATCH, &x.batch))
        return QL_EXIT_USAGE;
    if (ql_flag(arguments, "json") && ql_flag(arguments, "csv"))
        return ql_bad_usage(arguments, "give --json or --csv, not both");

    ql_arguments schemes = *arguments;
    schemes.operands++;
    schemes.operand_count--;
    ql_catalog catalog = {0};
    int status = ql_select_schemes(&schemes, &catalog);
    if (status == QL_EXIT_OK) {
        ql_model model;
        status = explore(arguments, &catalog, &model, &x);
        ql_exploration_free(&x);
        ql_model_close(&model);
    }
    ql_catalog_free(&catalog);
    return status;
}

static const ql_command_option options[] = {
    QL_OPTION_CATALOG,
    {"include", 0, "GLOB", "only these tensors, of any rank from 2; may be repeated"},
    {"exclude", 0, "GLOB", "leave these tensors out; may be repeated"},
    {"transposed", 0, "GLOB", "these tensors are stored as [in, out]; may be repeated"},
    {"as-stored", 0, NULL, "do not infer which tensors are [in, out]"},
    QL_OPTION_IMPORTANCE,
    {"batch", 0, "M", "the rows of the batched matmul (default: 128)"},
    {"per-tensor", 0, NULL, "report each tensor too"},
    {"plot", 0, "FILE.svg", "draw error against size and against speed"},
    {"csv", 0, NULL, "print the report as CSV"},
    QL_OPTION_JSON,
    QL_OPTION_THREADS,
    {"quiet", 'q', NULL, "print only the report, warnings and errors"},
    {0},
};

const ql_command ql_explore_command = {
    .name = "explore",
    .synopsis = "IN SCHEME... [OPTION...]",
    .summary = "compare schemes on a model: size, error and speed",
    .description =
        "Quantizes each matrix of IN with each scheme, and times the generated kernels. A scheme\n"
        "is on the Pareto front for size, or for speed at M=1, if no other is at least as good\n"
        "in both that and error, and better in one. Blocks run along a layer's "
        "inputs.\n" QL_MODEL_HELP
        "  qloom explore model.safetensors 'bits={2,3,4,5},block={32,64,128},scale=f16' \\\n"
        "      ggml.q4_0 mx.fp4 --exclude '*embed*' --plot schemes.svg\n",
    .options = options,
    .min_operands = 1,
    .max_operands = QL_ANY_NUMBER,
    .run = run,
};
