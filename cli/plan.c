/* qloom plan: says what quantize would do with each tensor, or saves that for editing. */
#include <stdlib.h>
#include <string.h>

#include "cli/budget.h"
#include "models/containers/containers.h"
#include "models/folder_write.h"

static json_t *report(const ql_model_plan *plan) {
    json_t *tensors = json_array();
    json_int_t bytes = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < plan->tensors + plan->count; tensor++) {
        bytes += tensor->bytes;
        json_array_append_new(
            tensors,
            json_pack("{s:s, s:o, s:s, s:o?, s:s?, s:b, s:I, s:s?}", "name", tensor->name, "shape",
                      ql_shape_to_json(&tensor->shape), "role", ql_role_name(tensor->role), "axis",
                      tensor->axis == QL_NO_AXIS ? NULL : json_integer(tensor->axis), "scheme",
                      tensor->scheme ? tensor->scheme->text : NULL, "transposed",
                      tensor->transposed, "bytes", (json_int_t)tensor->bytes, "reason",
                      tensor->reason));
    }
    return json_pack("{s:I, s:o}", "bytes", bytes, "tensors", tensors);
}

static bool save(const ql_model_plan *plan, const char *path, qloom_error *error) {
    char *text = ql_plan_text(plan);
    const bool saved = ql_disk_save(path, text, strlen(text), error);
    free(text);
    return saved;
}

static int finish_plan(const ql_budgeting *job, const char *path) {
    const ql_arguments *arguments = job->arguments;
    qloom_error error;
    if (ql_flag(arguments, "curve")) return ql_print_curve(job);
    if ((ql_has_budget(arguments) && !ql_spend_budget(job, &error)) ||
        (path && !save(job->plan, path, &error)))
        return ql_complain("%s", error.message);
    if (ql_flag(arguments, "json")) return ql_print_json(report(job->plan));
    if (!path) ql_print_plan(job->plan, stdout);
    return QL_EXIT_OK;
}

static int plan_model(const ql_arguments *arguments, const ql_catalog *catalog, ql_model *model) {
    qloom_error error;
    const char *path = ql_value(arguments, "output", "-");
    const bool is_saved = strcmp(path, "-") != 0;
    if (!ql_model_open(model, arguments->operands[0], &error))
        return ql_complain("%s", error.message);
    if (is_saved && ql_is_part_of(model, path))
        return ql_complain("%s: is the input; choose another output", ql_printable(path).text);
    json_decref(ql_unmatched_globs(arguments, model));

    ql_model_plan plan =
        ql_survey(model, model->file.container == QL_GGUF && !ql_flag(arguments, "safetensors"));
    ql_tensor_file importance;
    const ql_budgeting job = {arguments, model, &importance, &plan, NULL};
    const int status = ql_open_importance(arguments, &importance, &error) &&
                               ql_plan_as_asked(arguments, catalog, &plan, &error)
                           ? finish_plan(&job, is_saved ? path : NULL)
                           : ql_complain("%s", error.message);
    ql_file_close(&importance);
    ql_end_survey(&plan);
    return status;
}

static int run(const ql_arguments *arguments) {
    if (ql_flag(arguments, "curve") && ql_flag(arguments, "output"))
        return ql_bad_usage(arguments, "--curve makes no plan to save; give --size or --bits");
    if (!ql_threads(arguments, &(qloom_parallel){0})) return QL_EXIT_USAGE;
    ql_catalog catalog = {0};
    int status = ql_read_plan_options(arguments, &catalog);
    if (status == QL_EXIT_OK) {
        ql_model model;
        status = plan_model(arguments, &catalog, &model);
        ql_model_close(&model);
    }
    ql_catalog_free(&catalog);
    return status;
}

static const ql_command_option options[] = {
    QL_PLAN_OPTIONS,
    QL_OPTION_IMPORTANCE,
    QL_BUDGET_OPTIONS,
    {"curve", 0, NULL, "draw the divergence that a budget would give at each size"},
    {"output", 'o', "FILE", "save the plan there, for `qloom quantize --plan`"},
    {"safetensors", 0, NULL, "plan a GGUF for .safetensors output, which takes any scheme"},
    QL_OPTION_THREADS,
    QL_OPTION_JSON,
    {0},
};

const ql_command ql_plan_command = {
    .name = "plan",
    .synopsis = "IN -s SCHEME [-o FILE] [OPTION...]",
    .summary = "show each tensor's role, scheme and size",
    .description =
        "Prints what `qloom quantize` would do: each tensor's role, the axis that its blocks run\n"
        "along, its scheme, its size and the reason. Only a budget reads weights.\n" QL_MODEL_HELP
        "  qloom plan SmolLM2-135M -s ggml.q4_k -o my.plan\n"
        "  qloom quantize SmolLM2-135M --plan my.plan -o SmolLM2-135M-mine\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
