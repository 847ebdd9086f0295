/* qloom show: what a scheme means. */
#include <string.h>

#include "cli/cli.h"
#include "cli/layout.h"

static const char *const placements[] = {
    [QL_ARRAY] = "array", [QL_PACKED] = "packed", [QL_INLINE] = "inline"};

typedef struct formulas {
    char text[2 * QLOOM_MAX_SCHEME_TEXT]; /* the scheme's own, and the defaults */
} formulas;

static const char *formulas_of(const ql_scheme *scheme, formulas *formulas) {
    ql_scheme_formulas(scheme, formulas->text, sizeof formulas->text);
    return formulas->text;
}

static void print_fields(const ql_format *format) {
    for (qloom_field f = 0; qloom_field_name(f); f++) {
        const ql_field_format *field = &format->field[f];
        if (field->placement == QL_ABSENT) continue;
        printf("%-17s", qloom_field_name(f));
        if (field->placement == QL_PACKED || (field->placement == QL_INLINE && field->bits % 8))
            printf("%d bits", field->bits);
        else
            fputs(qloom_type_name(field->type), stdout);
        if (field->shared_by)
            printf(" for each %d blocks", field->shared_by);
        else if (ql_is_block_field(format, f))
            fputs(field->per_tensor ? " for the tensor" : " for each block", stdout);
        printf(", %s\n",
               field->placement == QL_INLINE ? "among the codes" : "in an array of its own");
    }
}

static void print_indented(const char *lines) {
    while (*lines) {
        const int length = (int)strcspn(lines, "\n");
        printf("  %.*s\n", length, lines);
        lines += length + (lines[length] == '\n');
    }
}

static int print_scheme(const ql_catalog_entry *entry) {
    const ql_scheme *scheme = ql_scheme_of(&entry->scheme);
    const ql_cost cost = ql_cost_of(scheme);
    printf("scheme           %s\ncanonical        %s\n", entry->name, entry->text);
    printf("bits per weight  %g", cost.per_weight);
    if (cost.per_block) printf(", and %d bits for each block", cost.per_block);
    putchar('\n');
    print_fields(&scheme->format);
    putchar('\n');
    if (!ql_draw_layout(scheme)) return ql_complain("out of memory");
    puts("\nformulas:");
    print_indented(formulas_of(scheme, &(formulas){{0}}));
    return QL_EXIT_OK;
}

static json_t *describe_scheme(const ql_catalog_entry *entry) {
    const ql_scheme *scheme = ql_scheme_of(&entry->scheme);
    const ql_cost cost = ql_cost_of(scheme);
    json_t *fields = json_object();
    for (qloom_field f = 0; qloom_field_name(f); f++) {
        const ql_field_format *field = &scheme->format.field[f];
        if (field->placement == QL_ABSENT) continue;
        json_object_set_new(fields, qloom_field_name(f),
                            json_pack("{ss si ss}", "type", qloom_type_name(field->type), "bits",
                                      field->bits, "placement", placements[field->placement]));
    }
    return json_pack("{ss ss sf si so so ss}", "scheme", entry->name, "canonical", entry->text,
                     "bits_per_weight", cost.per_weight, "extra_bits_per_block", cost.per_block,
                     "fields", fields, "layout", ql_describe_layout(scheme), "formulas",
                     formulas_of(scheme, &(formulas){{0}}));
}

static int show_entries(const ql_catalog_entry *entries, size_t count, bool as_json) {
    if (as_json && count == 1) return ql_print_json(describe_scheme(entries));
    if (as_json) {
        json_t *list = json_array();
        for (size_t i = 0; i < count; i++)
            json_array_append_new(list, describe_scheme(&entries[i]));
        return ql_print_json(list);
    }
    int status = QL_EXIT_OK;
    for (size_t i = 0; i < count && status == QL_EXIT_OK; i++) {
        if (i > 0) putchar('\n');
        status = print_scheme(&entries[i]);
    }
    return status;
}

/* A catalog only lends its presets, which are parsed one at a time, with no {a,b}. */
static int show_with_presets(const ql_catalog *catalog, char *name, bool as_json) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    ql_catalog_entry entry = {.name = name, .text = text};
    qloom_error error;
    if (ql_catalog_parse(catalog, name, &entry.scheme, &error))
        return ql_complain("%s", error.message);
    qloom_scheme_text(&entry.scheme, text, sizeof text);
    return show_entries(&entry, 1, as_json);
}

static int run_show(const ql_arguments *arguments) {
    const bool as_json = ql_flag(arguments, "json");
    ql_catalog catalog = {0};
    int status;
    if (ql_flag(arguments, "catalog")) {
        status = ql_read_catalogs(arguments, &catalog);
        if (status == QL_EXIT_OK)
            status = show_with_presets(&catalog, arguments->operands[0], as_json);
    } else {
        status = ql_select_schemes(arguments, &catalog);
        if (status == QL_EXIT_OK) status = show_entries(catalog.entries, catalog.count, as_json);
    }
    ql_catalog_free(&catalog);
    return status;
}

static const ql_command_option options[] = {
    {"catalog", 'c', "FILE", "take presets from FILE; may be repeated"},
    QL_OPTION_JSON,
    {0},
};

const ql_command ql_show_command = {
    .name = "show",
    .synopsis = "[OPTION...] SCHEME",
    .summary = "explain a scheme: its size, bytes and formulas",
    .description =
        "Prints the canonical text, the bits per weight, where each bit is stored, and\n"
        "the formulas in force. In the drawing, q5[3:0] is the low four bits of code 5.\n\n"
        "  qloom show ggml.q5_0\n"
        "  qloom show bits=3,block=48,scale=f16\n",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = run_show,
};
