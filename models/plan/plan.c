/* Which scheme, if any, each tensor gets. */
#include <stdlib.h>
#include <string.h>

#include "models/message.h"
#include "models/plan/planner.h"
#include "scheme/scheme.h"

/* What the rules say of one tensor. */
typedef struct ruling {
    const char *scheme; /* of the last rule that gives it one, or NULL */
    bool is_excluded, is_passed_over;
    bool is_asked_for, is_spelled_out;
} ruling;

static ruling consult(const ql_plan_rule *rules, size_t count, const char *name) {
    ruling found = {0};
    bool is_included = false;
    for (const ql_plan_rule *rule = rules; rule < rules + count; rule++) {
        found.is_passed_over |= rule->kind == QL_RULE_INCLUDE;
        if (!ql_glob_matches(rule->glob, name)) continue;
        found.is_excluded |= rule->kind == QL_RULE_EXCLUDE;
        is_included |= rule->kind == QL_RULE_INCLUDE;
        if (rule->kind == QL_RULE_SCHEME) found.scheme = rule->scheme;
        found.is_asked_for = true;
        found.is_spelled_out |= strcmp(rule->glob, name) == 0;
    }
    found.is_passed_over &= !is_included;
    return found;
}

static const char *reason_to_keep(const ql_model_plan *plan, const ql_planned *tensor,
                                  const ruling *rules) {
    const char *obstacle = ql_obstacle(plan, tensor);
    if (obstacle) return obstacle;
    if (rules->is_excluded) return "left out by --exclude";
    if (rules->is_passed_over) return "left out by --include";
    if (tensor->role >= QL_ROLE_NORM) return rules->is_spelled_out ? NULL : "not a layer's weights";
    if (tensor->role <= QL_ROLE_HEAD || rules->is_asked_for) return NULL;
    return tensor->role == QL_ROLE_CONVOLUTION ? "not a matrix product" : "small and sensitive";
}

static const struct {
    ql_role role;
    int bits;
    const char *preset, *reason;
} floors[] = {
#define FLOOR(role, bits, preset, reason) {QL_ROLE_##role, bits, preset, reason},
#define SUBSTITUTE(...)
#define SEARCH(...)
#include "models/plan/choices.def"
};

static bool has_rows_apart(const ql_plan_scheme *scheme) {
    return !ql_lies_k_by_n(&scheme->scheme) && ql_scheme_of(&scheme->scheme)->format.pack_axis != 0;
}

/* The scheme for a tensor that no rule gives one. */
static const ql_plan_scheme *scheme_for_role(ql_model_plan *plan, ql_planned *tensor,
                                             const ql_plan_scheme *usual, qloom_error *error) {
    const ql_format *format = &ql_scheme_of(&usual->scheme)->format;
    for (size_t i = 0; i < sizeof floors / sizeof *floors; i++) {
        if (floors[i].role != tensor->role ||
            (format->bits >= floors[i].bits && has_rows_apart(usual)))
            continue;
        tensor->reason =
            format->bits < floors[i].bits ? floors[i].reason : "so that its rows can be looked up";
        return ql_plan_parse(plan, floors[i].preset, error);
    }
    return usual;
}

/* Mixes and budgets are for the best model, not for a framework's very bytes. */
static bool plan_searching(ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme,
                           qloom_error *error) {
    if (!ql_assign_fitting(plan, tensor, scheme, error)) return false;
    if (tensor->scheme) tensor->scheme = ql_plan_searching(plan, tensor->scheme);
    return true;
}

bool ql_offer_scheme(ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme) {
    const bool is_looked_up = tensor->role == QL_ROLE_EMBEDDING || tensor->role == QL_ROLE_HEAD;
    if (scheme && is_looked_up && !has_rows_apart(scheme)) return false;
    qloom_error misfit;
    tensor->misfit = NULL;
    const bool fits = scheme ? plan_searching(plan, tensor, scheme, &misfit) &&
                                   !(tensor->misfit && scheme->ggml_type >= 0)
                             : ql_assign(plan, tensor, NULL, &misfit);
    tensor->reason = "by the budget";
    return fits;
}

static bool plan_tensor(ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *usual,
                        const ruling *rules, qloom_error *error) {
    tensor->misfit = NULL;
    tensor->reason = reason_to_keep(plan, tensor, rules);
    tensor->is_open = !tensor->reason && !rules->scheme;
    if (tensor->reason) return ql_assign(plan, tensor, NULL, error);
    if (plan->mix && !rules->scheme) return plan_searching(plan, tensor, usual, error);

    const ql_plan_scheme *scheme = rules->scheme ? ql_plan_parse(plan, rules->scheme, error)
                                                 : scheme_for_role(plan, tensor, usual, error);
    if (!scheme) return false;
    if (scheme->names_axis) tensor->axis = QL_NO_AXIS;
    const bool is_literal = tensor->axis == QL_NO_AXIS || (rules->scheme && scheme->ggml_type >= 0);
    if (is_literal && !plan->to_gguf) return ql_assign(plan, tensor, scheme, error);
    const bool is_floor = tensor->reason != NULL;
    if (!ql_assign_fitting(plan, tensor, scheme, error)) return false;
    if (is_floor && tensor->scheme) tensor->misfit = NULL; /* nobody asked for it */
    return true;
}

/* `usual` has a scheme for each tensor. */
static bool plan_tensors(ql_model_plan *plan, const char *const *usual, const ql_plan_rule *rules,
                         size_t rule_count, qloom_error *error) {
    qloom_error cause;
    for (const ql_plan_rule *rule = rules; rule < rules + rule_count; rule++)
        if (rule->kind == QL_RULE_SCHEME && !ql_plan_parse(plan, rule->scheme, &cause))
            return QL_FAILED(error, "the scheme for '%s': %s", ql_printable(rule->glob).text,
                             cause.message);
    for (size_t i = 0; i < plan->count; i++) {
        const ruling found = consult(rules, rule_count, plan->tensors[i].name);
        const ql_plan_scheme *scheme = ql_plan_parse(plan, usual[i], error);
        if (!scheme || !plan_tensor(plan, &plan->tensors[i], scheme, &found, error)) return false;
    }
    return true;
}

bool ql_check_model_scheme(const ql_catalog *catalog, const char *scheme, const ql_mix **mix,
                           qloom_error *error) {
    qloom_scheme parsed;
    const bool parses = ql_catalog_parse(catalog, scheme, &parsed, error) == QLOOM_OK;
    *mix = parses ? NULL : ql_find_mix(scheme);
    return parses || *mix;
}

bool ql_plan_model(ql_model_plan *plan, const char *scheme, const ql_plan_rule *rules,
                   size_t rule_count, qloom_error *error) {
    if (!ql_check_model_scheme(plan->catalog, scheme, &plan->mix, error) ||
        !ql_find_roles(plan, error))
        return false;
    const char **usual = (const char **)calloc(plan->count + 1, sizeof *usual);
    if (!usual) return QL_FAILED(error, "out of memory");
    for (size_t i = 0; i < plan->count; i++) usual[i] = scheme;
    if (plan->mix) ql_mix_presets(plan, usual);
    const bool ok = plan_tensors(plan, usual, rules, rule_count, error);
    free((void *)usual);
    return ok;
}
