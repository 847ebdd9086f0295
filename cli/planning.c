#include "cli/planning.h"

#include <stdlib.h>
#include <string.h>

#include "cli/budget.h"
#include "generator/disk.h"
#include "models/memory.h"
#include "scheme/scheme.h"

/* ---- Globs ---- */

/* The setting's glob, as a string to free; or NULL. */
static char *glob_of(const ql_setting *setting) {
    const char *kind = setting->option->value, *value = setting->value;
    if (!kind || strncmp(kind, "GLOB", strlen("GLOB")) != 0) return NULL;
    return ql_format_text("%.*s", (int)strcspn(value, strchr(kind, '=') ? "=" : ""), value);
}

bool ql_option_matches(const ql_arguments *arguments, const char *option, const char *name) {
    for (int i = 0; i < arguments->setting_count; i++) {
        const ql_setting *setting = &arguments->settings[i];
        if (strcmp(setting->option->name, option) == 0 && ql_glob_matches(setting->value, name))
            return true;
    }
    return false;
}

json_t *ql_unmatched_globs(const ql_arguments *arguments, const ql_model *model) {
    json_t *unmatched = json_array();
    for (int i = 0; i < arguments->setting_count; i++) {
        char *glob = glob_of(&arguments->settings[i]);
        size_t at = 0;
        while (glob && at < model->count && !ql_glob_matches(glob, model->weights[at].name)) at++;
        if (glob && at == model->count) {
            ql_warn("--%s '%s' matches no tensor; a glob must match a whole name, such as '%s'",
                    arguments->settings[i].option->name, ql_printable(glob).text,
                    ql_printable(model->count ? model->weights->name : "*").text);
            json_array_append_new(unmatched, json_string(glob));
        }
        free(glob);
    }
    return unmatched;
}

/* ---- Planning ---- */

bool ql_open_importance(const ql_arguments *arguments, ql_tensor_file *file, qloom_error *error) {
    const char *path = ql_value(arguments, "importance", NULL);
    *file = (ql_tensor_file){0};
    return !path || ql_open_statistics(file, path, error);
}

int ql_read_plan_options(const ql_arguments *arguments, ql_catalog *catalog) {
    static const char *const replaced[] = {"scheme", "tensor", "include", "exclude", "size",
                                           "bits",   "curve",  "speed",   NULL};
    const bool has_plan = ql_flag(arguments, "plan");
    for (const char *const *option = replaced; has_plan && *option; option++)
        if (ql_flag(arguments, *option))
            return ql_bad_usage(arguments, "--plan decides every tensor; edit it, and drop --%s",
                                *option);
    const bool has_budget = ql_has_budget(arguments);
    if (ql_check_budget_options(arguments) != QL_EXIT_OK) return QL_EXIT_USAGE;
    if (!has_plan && !has_budget && !ql_flag(arguments, "scheme"))
        return ql_bad_usage(arguments, "name a scheme with -s, as in -s bits=4,block=32");
    const char *rule;
    for (int i = 0; (rule = ql_nth_value(arguments, "tensor", i)); i++)
        if (!strchr(rule, '=') || *rule == '=')
            return ql_bad_usage(arguments, "--tensor takes GLOB=SCHEME, as in '*.mlp.*=bits=8'");
    const int status = ql_read_catalogs(arguments, catalog);
    const ql_mix *mix;
    qloom_error error;
    if (status == QL_EXIT_OK && !has_plan && !has_budget &&
        !ql_check_model_scheme(catalog, ql_value(arguments, "scheme", ""), &mix, &error))
        return ql_complain("%s", error.message);
    return status;
}

static bool plan_by_rules(const ql_arguments *arguments, ql_model_plan *plan, qloom_error *error) {
    ql_plan_rule *rules = ql_allocate((size_t)arguments->setting_count * sizeof *rules);
    size_t count = 0;
    for (int i = 0; i < arguments->setting_count; i++) {
        const ql_setting *setting = &arguments->settings[i];
        const char *glob = glob_of(setting), *option = setting->option->name;
        if (!glob) continue;
        if (strcmp(option, "tensor") == 0)
            rules[count++] =
                (ql_plan_rule){QL_RULE_SCHEME, glob, setting->value + strlen(glob) + 1};
        else
            rules[count++] = (ql_plan_rule){
                strcmp(option, "include") ? QL_RULE_EXCLUDE : QL_RULE_INCLUDE, glob, NULL};
    }
    qloom_error cause;
    /* A budget replaces this, wherever it falls. */
    const char *scheme = ql_has_budget(arguments) ? "ggml.q8_0" : ql_value(arguments, "scheme", "");
    const bool ok = ql_plan_model(plan, scheme, rules, count, &cause) ||
                    QL_FILE_FAULT(error, arguments->operands[0], "%s", cause.message);
    for (size_t i = 0; i < count; i++) free((void *)rules[i].glob);
    free(rules);
    return ok;
}

ql_label ql_name_tensors(const char *first, size_t count) {
    ql_label label;
    snprintf(label.text, sizeof label.text,
             count > 1 ? "tensor '%.128s' and %zu more" : "tensor '%.128s'",
             ql_printable(first).text, count - 1);
    return label;
}

static const char *name_of(const ql_plan_scheme *scheme) {
    return scheme->ggml_type < 0 ? scheme->text
                                 : ql_ggml_quantized((size_t)scheme->ggml_type)->name;
}

/* Speaks of the tensors that have `scheme`, or none, in place of `misfit`. */
static void warn_of_misfits(const ql_model_plan *plan, const ql_plan_scheme *misfit,
                            const ql_plan_scheme *scheme) {
    const ql_planned *first = NULL;
    size_t count = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < plan->tensors + plan->count; tensor++)
        if (tensor->misfit == misfit && tensor->scheme == scheme && count++ == 0) first = tensor;
    if (!first) return;
    const qloom_shape shape = ql_turned_shape(first->shape, first->transposed);
    char block[32] = "";
    if (misfit->ggml_type >= 0)
        snprintf(block, sizeof block, " of %d",
                 ql_ggml_quantized((size_t)misfit->ggml_type)->item_elements);
    ql_warn("%s: the rows of %s are not whole %s blocks%s; using %s",
            ql_name_tensors(first->name, count).text, ql_shape_label(&shape).text, name_of(misfit),
            block, scheme ? name_of(scheme) : ql_dtype_of((qloom_type)first->type)->name);
}

static void warn_of_blind_grids(const ql_model_plan *plan) {
    const ql_planned *first = NULL;
    size_t count = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < plan->tensors + plan->count; tensor++)
        if (tensor->scheme && ql_scheme_of(&tensor->scheme->scheme)->grid && count++ == 0)
            first = tensor;
    if (first)
        ql_warn("%s: a model in %s needs --importance to be of much use",
                ql_name_tensors(first->name, count).text, name_of(first->scheme));
}

bool ql_plan_as_asked(const ql_arguments *arguments, const ql_catalog *catalog, ql_model_plan *plan,
                      qloom_error *error) {
    plan->catalog = catalog;
    plan->has_importance = ql_flag(arguments, "importance");
    const char *path = ql_value(arguments, "plan", NULL);
    if (path) {
        char *text = ql_read_text(path, "plan", &(size_t){0}, error);
        const bool ok = text && ql_read_plan(plan, text, path, error);
        free(text);
        return ok;
    }
    if (!plan_by_rules(arguments, plan, error)) return false;
    for (size_t i = 0; ql_has_budget(arguments) && i < plan->count; i++)
        if (plan->tensors[i].is_open) plan->tensors[i].misfit = NULL;
    for (const ql_plan_scheme *misfit = plan->schemes; misfit; misfit = misfit->next) {
        for (const ql_plan_scheme *scheme = plan->schemes; scheme; scheme = scheme->next)
            warn_of_misfits(plan, misfit, scheme);
        warn_of_misfits(plan, misfit, NULL);
    }
    if (!plan->has_importance) warn_of_blind_grids(plan);
    return true;
}

char *ql_plan_text(const ql_model_plan *plan) {
    char *text;
    size_t size;
    FILE *stream = ql_need(open_memstream(&text, &size));
    ql_print_plan(plan, stream);
    if (fclose(stream) != 0) ql_out_of_memory();
    return text;
}
