/* qloom plan: says what quantize would do with each tensor, or saves that for editing. */
#include <stdlib.h>
#include <string.h>

#include "cli/planning.h"
#include "models/containers/containers.h"
#include "models/folder_write.h"
#include "models/memory.h"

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
    char *text;
    size_t size;
    FILE *stream = ql_need(open_memstream(&text, &size));
    ql_print_plan(plan, stream);
    if (fclose(stream) != 0) ql_out_of_memory();
    const bool saved = ql_disk_save(path, text, size, error);
    free(text);
    return saved;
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
    int status = QL_EXIT_OK;
    ql_tensor_file importance;
    if (!ql_open_importance(arguments, &importance, &error) ||
        !ql_plan_as_asked(arguments, catalog, &plan, &error) ||
        (is_saved && !save(&plan, path, &error)))
        status = ql_complain("%s", error.message);
    else if (ql_flag(arguments, "json"))
        status = ql_print_json(report(&plan));
    else if (!is_saved)
        ql_print_plan(&plan, stdout);
    ql_file_close(&importance);
    ql_end_survey(&plan);
    return status;
}

static int run(const ql_arguments *arguments) {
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
    {"output", 'o', "FILE", "save the plan there, for `qloom quantize --plan`"},
    {"safetensors", 0, NULL, "plan a GGUF for .safetensors output, which takes any scheme"},
    QL_OPTION_JSON,
    {0},
};

const ql_command ql_plan_command = {
    .name = "plan",
    .synopsis = "IN -s SCHEME [-o FILE] [OPTION...]",
    .summary = "show each tensor's role, scheme and size",
    .description =
        "Prints what `qloom quantize` would do: each tensor's role, the axis that its blocks run\n"
        "along, its scheme, its size and the reason. It reads no weights.\n" QL_MODEL_HELP
        "  qloom plan SmolLM2-135M -s ggml.q4_k -o my.plan\n"
        "  qloom quantize SmolLM2-135M --plan my.plan -o SmolLM2-135M-mine\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
