/* Whether a recipe is the inverse of the decode formula. It decodes a few levels under sample
 * parameters, and sees whether the recipe gives them back. What depends on a whole block is unknown
 * here, which is NaN, and a recipe is trusted where the answer is unknown. */
#include <math.h>

#include "scheme/formula.h"

typedef struct recipe_probe {
    const ql_scheme *scheme;
    const ql_program *program;
    bool skips_casts;
    float sample, level, x;
    float stored[QLOOM_MAX_FIELDS], value[QL_MAX_NODES];
} recipe_probe;

static double sample_of(const recipe_probe *p, int field) {
    if (field == QLOOM_MIN || field == QLOOM_MAX) return NAN;
    return field == QLOOM_ZERO && p->scheme->zero != QL_ZERO_BIAS ? 1 : p->sample;
}

static double value_of(const recipe_probe *p, const ql_node *node) {
    const double a = node->a == QL_NO_NODE ? 0 : p->value[node->a];
    const double b = node->b == QL_NO_NODE ? 0 : p->value[node->b];
    switch (node->op) {
    case QL_OP_CONSTANT: return node->value;
    case QL_OP_ELEMENT: return p->x;
    case QL_OP_CODE: return p->level;
    case QL_OP_FIELD: return p->stored[node->index];
    case QL_OP_GIVEN: return sample_of(p, node->index);
    case QL_OP_IF_GIVEN: return isnan(b) ? a : b;
    case QL_OP_LEVEL:
    case QL_OP_WIDEN:
    case QL_OP_NARROW: return a;
    case QL_OP_ROUND: return p->skips_casts ? a : ql_round_to((qloom_type)node->index, a);
    case QL_OP_SELECT: return isnan(a) ? NAN : a != 0 ? b : p->value[node->c];
    default: return isnan(a) || isnan(b) ? NAN : ql_fold((ql_operator)node->op, a, b);
    }
}

static void evaluate(recipe_probe *p) {
    for (int i = 0; i < p->program->count; i++)
        p->value[i] = (float)value_of(p, &p->program->node[i]);
}

static void store_sample(recipe_probe *p, float sample) {
    p->sample = sample;
    evaluate(p);
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (p->program->field[field] != QL_NO_NODE)
            p->stored[field] = p->value[p->program->field[field]];
}

static double decode(recipe_probe *p, double level) {
    p->level = (float)level;
    evaluate(p);
    return p->value[p->program->decode];
}

/* Before it is rounded and saturated. */
static double level_of(recipe_probe *p, double x) {
    p->x = (float)x;
    evaluate(p);
    const ql_node *code = &p->program->node[p->program->code];
    if (code->op == QL_OP_NEAREST) return p->value[code->a] / p->value[code->b];
    return p->value[code->a] - (code->op == QL_OP_SATURATE ? (float)p->scheme->offset : 0);
}

/* These three give an error as a share of what is tolerated. */

static double code_error(recipe_probe *p, double lowest, double highest) {
    const bool is_int = p->scheme->element == QL_ELEMENT_INT;
    const double far = highest > 0 ? highest : lowest;
    const double levels[] = {0, is_int ? copysign(1, far) : far / 2, far};
    double worst = 0;
    for (int i = 0; i < QL_COUNT(levels); i++) {
        const double level = fmin(fmax(levels[i], lowest), highest);
        const double x = decode(p, level), back = level_of(p, x);
        if (isnan(back)) return NAN;
        const bool clips_on_purpose = i == 2 && back == level_of(p, 2 * x);
        const double slack = fmax(fabs(level) / 16, is_int ? 0.5 : fabs(far) / 64);
        if (!clips_on_purpose) worst = fmax(worst, fabs(back - level) / slack);
    }
    return worst;
}

/* The default q has no limits of its own, so it must give each level back. Any other must come near
 * level 0, which a constant in the decode formula prevents once the scale is small. */
static double drift(recipe_probe *p, bool code_is_default, double lowest, double highest) {
    const double levels[] = {fmin(fmax(0, lowest), highest), lowest, highest};
    if (!code_is_default) return fabs(level_of(p, decode(p, levels[0])) - levels[0]) / 1.5;
    double worst = 0;
    for (int i = 0; i < QL_COUNT(levels); i++)
        worst = fmax(worst, fabs(level_of(p, decode(p, levels[i])) - levels[i]));
    return worst / (fmax(-lowest, highest) * 0x1p-18);
}

/* The default scale is the step from one level to the next. */
static double scale_error(recipe_probe *p) {
    const ql_inner_codes *codes = &p->scheme->nested[QLOOM_SCALE];
    double step = p->stored[QLOOM_SCALE] - (float)codes->offset;
    if (codes->are_odd) step = 2 * step + 1;
    if (ql_is_nested(p->scheme, QLOOM_SCALE)) step *= p->stored[QLOOM_SCALE_SCALE];
    return fabs((decode(p, 16) - decode(p, 0)) / step - 16);
}

ql_mismatch ql_find_mismatch(const ql_compiler *compiler, const ql_program *program) {
    static const float samples[] = {0x1p-6F, 0.3F, 3, 8};
    const ql_scheme *scheme = compiler->scheme;
    recipe_probe p = {.scheme = scheme, .program = program};
    double lowest = -1, highest = 1;
    if (!scheme->format.table_size) ql_level_range(scheme, &lowest, &highest);

    /* The least over the samples, since one may fall foul of a recipe's own limits or ties. */
    double codes = NAN, scale = NAN;
    for (int i = 0; i < QL_COUNT(samples); i++) {
        store_sample(&p, samples[i]);
        if (scheme->element != QL_ELEMENT_SIGN)
            codes = fmin(codes, code_error(&p, lowest, highest));
        if (compiler->scale_is_default) scale = fmin(scale, scale_error(&p));
    }
    /* A decode formula of the user's must hold at every sample, casts aside. */
    p.skips_casts = !ql_is_blank(ql_formula_text(compiler->settings, QL_KEY_DECODE));
    for (int i = 0; p.skips_casts && i < QL_COUNT(samples); i++) {
        store_sample(&p, samples[i]);
        if (scheme->element != QL_ELEMENT_SIGN)
            codes = fmax(codes, drift(&p, compiler->code_is_default, lowest, highest));
    }
    return codes > 1 ? QL_MISMATCH_CODES : scale > 1 ? QL_MISMATCH_SCALE : QL_MISMATCH_NONE;
}
