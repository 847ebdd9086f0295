/* How a scheme falls on a tensor, and what stands in for one that falls badly. */
#include <stdlib.h>
#include <string.h>

#include "api/matmul/matmul.h"
#include "models/message.h"
#include "models/plan/planner.h"
#include "scheme/text.h"

/* ---- ggml's types ---- */

static const struct {
    const char *name, *preset, *fallback;
    int block;
} ggml_types[] = {
#define GGML_TYPE(name, id, block, bytes, preset, fallback, ...) {name, preset, fallback, block},
#include "models/containers/ggml_types.def"
};

static const struct {
    const char *type, *substitute;
} substitutes[] = {
#define FLOOR(...)
#define SUBSTITUTE(type, substitute) {type, substitute},
#define SEARCH(...)
#include "models/plan/choices.def"
};

static const struct {
    const char *type, *weighed, *unweighed;
} search_keys[] = {
#define FLOOR(...)
#define SUBSTITUTE(...)
#define SEARCH(type, weighed, unweighed) {type, weighed, unweighed},
#include "models/plan/choices.def"
};

int ql_ggml_type_of(const qloom_scheme *scheme) {
    for (int i = 0; i < QL_COUNT(ggml_types); i++) {
        qloom_scheme preset;
        if (!qloom_scheme_parse(&preset, ggml_types[i].preset, NULL) &&
            ql_same_format(scheme, &preset))
            return i;
    }
    return -1;
}

const char *ql_ggml_preset(const char *type) {
    for (int i = 0; i < QL_COUNT(ggml_types); i++)
        if (strcmp(ggml_types[i].name, type) == 0) return ggml_types[i].preset;
    return NULL;
}

/* The next type to try for rows that are not whole blocks of this one, or -1. */
static int next_type(int type, bool to_gguf) {
    const char *name = ggml_types[type].fallback;
    for (int i = 0; !to_gguf && i < QL_COUNT(substitutes); i++)
        if (strcmp(substitutes[i].type, ggml_types[type].name) == 0)
            name = substitutes[i].substitute;
    for (int i = 0; name && i < QL_COUNT(ggml_types); i++)
        if (strcmp(ggml_types[i].name, name) == 0) return i;
    return -1;
}

/* ---- The plan's schemes ---- */

static bool names_axis(const char *text) {
    for (ql_span rest = ql_span_of(text); rest.at;) {
        ql_span setting = ql_split(&rest, ',');
        if (ql_is(ql_take_word(&setting), "axis")) return true;
    }
    return false;
}

static char *portable_text(const char *text, const qloom_scheme *scheme) {
    qloom_scheme again;
    if (!strpbrk(text, "#\r\n") && qloom_scheme_parse(&again, text, NULL) == QLOOM_OK)
        return strdup(text);
    char canonical[QLOOM_MAX_SCHEME_TEXT];
    qloom_scheme_text(scheme, canonical, sizeof canonical);
    return strdup(canonical);
}

const ql_plan_scheme *ql_plan_parse(ql_model_plan *plan, const char *text, qloom_error *error) {
    for (const ql_plan_scheme *known = plan->schemes; known; known = known->next)
        if (known->key && strcmp(known->key, text) == 0) return known;
    qloom_scheme scheme;
    if (ql_catalog_parse(plan->catalog, text, &scheme, error) != QLOOM_OK) return NULL;
    ql_plan_scheme *entry = malloc(sizeof *entry);
    if (entry) {
        *entry = (ql_plan_scheme){
            scheme,       portable_text(text, &scheme), ql_ggml_type_of(&scheme), names_axis(text),
            strdup(text), .next = plan->schemes};
        plan->schemes = entry;
    }
    if (entry && entry->text && entry->key) return entry;
    ql_fail(error, QLOOM_BAD_ARGUMENT, "out of memory");
    return NULL;
}

static const ql_plan_scheme *add_search(ql_model_plan *plan, const ql_plan_scheme *scheme) {
    const int type = scheme->ggml_type;
    const char *keys = "";
    for (int i = 0; type >= 0 && i < QL_COUNT(search_keys); i++)
        if (strcmp(search_keys[i].type, ggml_types[type].name) == 0)
            keys = plan->has_importance ? search_keys[i].weighed : search_keys[i].unweighed;
    const bool searches = ql_scheme_of(&scheme->scheme)->format.weighs;
    const bool is_bare_preset = *keys && strcmp(scheme->text, ggml_types[type].preset) == 0;
    if (searches && !is_bare_preset) return scheme;
    char text[QLOOM_MAX_SCHEME_TEXT + 64];
    snprintf(text, sizeof text, "%s%s%s%s", scheme->text, searches ? "" : ",recipe=()",
             searches || strstr(keys, ",search=") ? "" : ",search=8", keys);
    qloom_error refusal;
    const ql_plan_scheme *searching = ql_plan_parse(plan, text, &refusal);
    return searching && ql_same_format(&searching->scheme, &scheme->scheme) ? searching : scheme;
}

const ql_plan_scheme *ql_plan_searching(ql_model_plan *plan, const ql_plan_scheme *scheme) {
    ql_plan_scheme *own = plan->schemes;
    while (own != scheme) own = own->next;
    if (!own->searching) own->searching = add_search(plan, scheme);
    return own->searching;
}

void ql_free_plan(ql_model_plan *plan) {
    while (plan->schemes) {
        ql_plan_scheme *entry = plan->schemes;
        plan->schemes = entry->next;
        free(entry->text);
        free(entry->key);
        free(entry);
    }
}

/* ---- Orientation and size ---- */

qloom_shape ql_turned_shape(qloom_shape shape, bool transposed) {
    if (!transposed) return shape;
    int64_t *last_two = shape.extent + shape.rank - 2;
    const int64_t rows = last_two[0];
    last_two[0] = last_two[1];
    last_two[1] = rows;
    return shape;
}

bool ql_lies_k_by_n(const qloom_scheme *scheme) {
    const ql_format *format = &ql_scheme_of(scheme)->format;
    return ql_check_weight_format(format, false, NULL) != QLOOM_OK &&
           ql_check_weight_format(format, true, NULL) == QLOOM_OK;
}

bool ql_runs_along_inputs(const ql_planned *tensor) {
    return tensor->axis != QL_NO_AXIS || tensor->input_axis == QL_NO_AXIS ||
           (tensor->input_axis < tensor->shape.rank - 1) == ql_lies_k_by_n(&tensor->scheme->scheme);
}

static int64_t row_length(const ql_planned *tensor) {
    return tensor->shape.extent[tensor->axis == QL_NO_AXIS ? tensor->shape.rank - 1 : tensor->axis];
}

static bool fills_rows(int ggml_type, const ql_planned *tensor) {
    return row_length(tensor) % ggml_types[ggml_type].block == 0;
}

bool ql_assign(const ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme,
               qloom_error *error) {
    tensor->scheme = scheme;
    tensor->bytes = tensor->source_bytes;
    tensor->transposed = scheme && tensor->axis != QL_NO_AXIS &&
                         (tensor->axis < tensor->shape.rank - 1) != ql_lies_k_by_n(&scheme->scheme);
    if (!scheme) return true;

    const ql_label name = ql_printable(tensor->name), label = ql_shape_label(&tensor->shape);
    if (plan->to_gguf && (scheme->ggml_type < 0 || tensor->transposed))
        return QL_FAILED(error,
                         "tensor '%s': GGUF holds only ggml's own types, along the rows; pick one "
                         "of their presets from `qloom list`, or write .safetensors",
                         name.text);
    if (plan->to_gguf && !fills_rows(scheme->ggml_type, tensor))
        return QL_FAILED(error, "tensor '%s': the rows of %s are not whole %s blocks", name.text,
                         label.text, ggml_types[scheme->ggml_type].name);

    const qloom_shape shape = ql_turned_shape(tensor->shape, tensor->transposed);
    const qloom_type type = tensor->type == QLOOM_F64 ? QLOOM_F32 : (qloom_type)tensor->type;
    qloom_sizes sizes = {.size = sizeof sizes};
    qloom_error cause;
    if (qloom_get_sizes(&scheme->scheme, type, &shape, 1, &sizes, &cause) != QLOOM_OK)
        return QL_FAILED(error,
                         "tensor '%s': %s does not fit the scheme: %s; give it another, or exclude "
                         "it",
                         name.text, label.text, cause.message);
    tensor->bytes = (int64_t)sizes.data.bytes;
    for (const qloom_array *field = sizes.field; field < sizes.field + QLOOM_MAX_FIELDS; field++)
        if (field->present && !field->is_inline) tensor->bytes += (int64_t)field->bytes;
    return true;
}

/* ---- Fitting ---- */

/* Outside GGUF a row can be padded instead, and is if that takes less room. */
static bool assign_ggml_type(ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *wanted,
                             qloom_error *error) {
    int type = wanted->ggml_type;
    while (type >= 0 && !fills_rows(type, tensor)) type = next_type(type, plan->to_gguf);
    ql_planned fitted = *tensor;
    const ql_plan_scheme *scheme = NULL;
    if (type >= 0 && !(scheme = ql_plan_parse(plan, ggml_types[type].preset, error))) return false;
    if (!ql_assign(plan, &fitted, scheme, error)) return false;
    if (!plan->to_gguf) {
        if (!ql_assign(plan, tensor, wanted, error)) return false;
        if (!scheme || tensor->bytes < fitted.bytes) return true;
    }
    *tensor = fitted;
    tensor->misfit = wanted;
    if (!scheme || !tensor->reason)
        tensor->reason = scheme ? "as a fallback type" : "no type fits its rows";
    return true;
}

/* Counts an axis from the end, so that it means for each of a stack of matrices what it does for
 * one. */
static int from_the_end(int axis) {
    return axis == 0 || axis == 1 ? axis - 2 : axis;
}

bool ql_assign_fitting(ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme,
                       qloom_error *error) {
    if (scheme->ggml_type >= 0 && !fills_rows(scheme->ggml_type, tensor))
        return assign_ggml_type(plan, tensor, scheme, error);

    const ql_format *format = &ql_scheme_of(&scheme->scheme)->format;
    char text[QLOOM_MAX_SCHEME_TEXT + 64] = "";
    if (ql_check_flat_rows(format, row_length(tensor), NULL) != QLOOM_OK && !plan->to_gguf) {
        snprintf(text, sizeof text, "%s,axis=-1", scheme->text);
        tensor->misfit = scheme;
        tensor->reason = "so that no block runs into the next row";
    } else if (tensor->shape.rank > 2 && from_the_end(format->axis) != format->axis &&
               format->pack_axis != QL_FLAT) {
        snprintf(text, sizeof text, "%s,axis=%d,pack_axis=%d", scheme->text,
                 from_the_end(format->axis), from_the_end(format->pack_axis));
    }
    if (*text) scheme = ql_plan_parse(plan, text, error);
    return scheme && ql_assign(plan, tensor, scheme, error);
}
