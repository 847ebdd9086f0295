/* qloom list: presets, built kernels and ISAs. The text is printed from the JSON report. */
#include <stdlib.h>
#include <string.h>

#include "api/registry.h"
#include "base/cpu.h"
#include "cli/cli.h"
#include "cli/layout.h"
#include "generator/generate.h"

static json_t *describe_presets(void) {
    json_t *presets = json_array();
    for (size_t i = 0; qloom_preset_name(i); i++) {
        qloom_scheme scheme;
        char text[QLOOM_MAX_SCHEME_TEXT];
        if (qloom_scheme_parse(&scheme, qloom_preset_name(i), NULL) != QLOOM_OK) continue;
        qloom_scheme_text(&scheme, text, sizeof text);
        json_array_append_new(
            presets, json_pack("{ss sf ss}", "name", qloom_preset_name(i), "bits_per_weight",
                               ql_cost_of(ql_scheme_of(&scheme)).per_weight, "canonical", text));
    }
    return presets;
}

/* From each scheme's name to the ISAs that it is built for. */
static json_t *describe_kernels(void) {
    json_t *kernels = json_object();
    for (const ql_table *const *table = ql_builtin_tables; *table; table++) {
        json_t *isa = json_string((*table)->isa);
        for (size_t i = 0; i < (*table)->count; i++) {
            const char *name = (*table)->entries[i].name;
            if (!json_object_get(kernels, name)) json_object_set_new(kernels, name, json_array());
            json_t *isas = json_object_get(kernels, name);
            if (json_array_get(isas, json_array_size(isas) - 1) != isa)
                json_array_append(isas, isa);
        }
        json_decref(isa);
    }
    return kernels;
}

static bool is_built(const char *isa) {
    for (const ql_table *const *table = ql_builtin_tables; *table; table++)
        if (strcmp((*table)->isa, isa) == 0) return true;
    return false;
}

static json_t *describe_isas(void) {
    json_t *isas = json_array();
    for (const ql_isa *isa = ql_isas; isa->name; isa++) {
        json_array_append_new(isas, json_pack("{ss sb sb sb}", "name", isa->name, "runs_here",
                                              ql_isa_runs(isa), "can_generate",
                                              ql_can_generate(isa->name), "built_in",
                                              is_built(isa->name)));
    }
    return isas;
}

static const char *name_of(const json_t *item) {
    return json_string_value(json_object_get(item, "name"));
}

static const char *yes_or_no(const json_t *item, const char *key) {
    return json_is_true(json_object_get(item, key)) ? "yes" : "no";
}

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void print_kernels(json_t *kernels) {
    const char *names[QL_MAX_CATALOG_ENTRIES];
    size_t count = 0;
    for (void *at = json_object_iter(kernels); at; at = json_object_iter_next(kernels, at))
        names[count++] = json_object_iter_key(at);
    qsort(names, count, sizeof *names, compare_names);

    printf("\nschemes with built-in kernels (%zu); others are compiled on demand\n", count);
    const size_t rows = (count + 1) / 2;
    for (size_t row = 0; row < rows; row++) {
        if (row + rows < count)
            printf("  %-44s %s\n", names[row], names[row + rows]);
        else
            printf("  %s\n", names[row]);
    }
}

static void print_report(const json_t *report) {
    size_t i;
    const json_t *item;
    printf("%-28s%s\n", "presets", "bits per weight");
    json_array_foreach(json_object_get(report, "presets"), i, item) {
        printf("  %-25s %g\n", name_of(item),
               json_number_value(json_object_get(item, "bits_per_weight")));
    }
    print_kernels(json_object_get(report, "kernels"));
    printf("\n%-16s%-11s%-14s%s\n", "ISAs", "runs here", "can generate", "built in");
    json_array_foreach(json_object_get(report, "isas"), i, item) {
        printf("  %-14s%-11s%-14s%s\n", name_of(item), yes_or_no(item, "runs_here"),
               yes_or_no(item, "can_generate"), yes_or_no(item, "built_in"));
    }
}

static int run_list(const ql_arguments *arguments) {
    json_t *report = json_pack("{so so so}", "presets", describe_presets(), "kernels",
                               describe_kernels(), "isas", describe_isas());
    if (ql_flag(arguments, "json")) return ql_print_json(report);
    print_report(report);
    json_decref(report);
    return QL_EXIT_OK;
}

static const ql_command_option options[] = {QL_OPTION_JSON, {0}};

const ql_command ql_list_command = {
    .name = "list",
    .synopsis = "[--json]",
    .summary = "list presets, built-in kernels and ISAs",
    .description =
        "Lists the presets, the schemes whose kernels are built in, and the instruction\n"
        "sets. `qloom show` explains any of the schemes.\n",
    .options = options,
    .run = run_list,
};
