/* Which type a named mix gives each tensor. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "models/plan/planner.h"
#include "scheme/text.h"

typedef enum mix_part {
    ANY,
    HEAD,
    EMBEDDING,
    DELICATE,
    VALUES,
    QUERIES,
    KEYS,
    MERGE,
    UP,
    DOWN,
    PARTS
} mix_part;

/* The first six go by a tensor's place among the layers that have its part. */
enum {
    FIRST_TWO = 1 << 0,
    FIRST_FOUR = 1 << 1,
    FIRST_SIXTEENTH = 1 << 2,
    FIRST_EIGHTH = 1 << 3,
    INNER = 1 << 4,        /* in neither the first eighth nor the last */
    SPREAD = 1 << 5,       /* those eighths, and every third between */
    EXPERTS = 1 << 6,      /* the tensor is an expert, or a stack of them */
    GROUPED = 1 << 7,      /* four heads or more share their keys and values */
    MANY_EXPERTS = 1 << 8, /* four or more */
    EIGHT_EXPERTS = 1 << 9,
    EIGHTY_LAYERS = 1 << 10, /* with shared keys and values, as in models of 70 billion weights */
    FALCON = 1 << 11,
    WEIGHED = 1 << 12,
    UNWEIGHED = 1 << 13,
    ODD_ROWS = 1 << 14 /* that are not whole blocks of 256 */
};

enum { MOST_LAYERS = 512 };

#define GLOBS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const ql_mix mixes[] = {
#define MIX(name, file_type, type) {name, file_type, type},
#define ALIAS(...)
#define PART(...)
#define RULE(...)
#include "models/plan/mixes.def"
};

static const struct {
    const char *alias, *name;
} aliases[] = {
#define MIX(...)
#define ALIAS(alias, name) {alias, name},
#define PART(...)
#define RULE(...)
#include "models/plan/mixes.def"
};

static const char *const *const names_of_part[PARTS] = {
#define MIX(...)
#define ALIAS(...)
#define PART(part, ...) [part] = GLOBS(__VA_ARGS__),
#define RULE(...)
#include "models/plan/mixes.def"
};

static const struct {
    mix_part part;
    unsigned conditions;
    const char *type;
    const char *const *mixes;
} rules[] = {
#define MIX(...)
#define ALIAS(...)
#define PART(...)
#define RULE(part, conditions, type, ...) {part, conditions, type, GLOBS(__VA_ARGS__)},
#include "models/plan/mixes.def"
};

const ql_mix *ql_find_mix(const char *name) {
    for (int i = 0; i < QL_COUNT(aliases); i++)
        if (strcasecmp(name, aliases[i].alias) == 0) name = aliases[i].name;
    for (int i = 0; i < QL_COUNT(mixes); i++)
        if (strcasecmp(name, mixes[i].name) == 0) return &mixes[i];
    return NULL;
}

/* ---- Where a tensor is ---- */

static mix_part part_of(const ql_model_plan *plan, const ql_planned *tensor) {
    if (tensor->role == QL_ROLE_HEAD) return HEAD;
    if (tensor->role == QL_ROLE_EMBEDDING) return EMBEDDING;
    for (mix_part part = DELICATE; tensor->role == QL_ROLE_LINEAR && part < PARTS; part++)
        if (ql_matches_any(names_of_part[part], plan->model_type, tensor->name)) return part;
    return ANY;
}

/* The first number in its name. */
static int layer_of(const ql_planned *tensor) {
    const long number = strtol(tensor->name + strcspn(tensor->name, "0123456789"), NULL, 10);
    return number < MOST_LAYERS ? (int)number : MOST_LAYERS - 1;
}

static unsigned conditions_at(const bool has_layer[MOST_LAYERS], int layer) {
    int place = 0, count = 0;
    for (int i = 0; i < MOST_LAYERS; i++) {
        place += has_layer[i] && i < layer;
        count += has_layer[i];
    }
    const int eighth = count / 8;
    const bool is_inner = place >= eighth && place < 7 * count / 8;
    const bool is_spread = !is_inner || (place - eighth) % 3 == 2;
    return (place < 2 ? FIRST_TWO : 0) | (place < 4 ? FIRST_FOUR : 0) |
           (place < count / 16 ? FIRST_SIXTEENTH : 0) | (place < eighth ? FIRST_EIGHTH : 0) |
           (is_inner ? INNER : 0) | (is_spread ? SPREAD : 0) | (count == 80 ? EIGHTY_LAYERS : 0);
}

static unsigned conditions_of(const ql_model_plan *plan, const ql_planned *tensor,
                              const bool has_layer[MOST_LAYERS]) {
    const bool is_expert = ql_matches_any(GLOBS("*exps.*", "*.experts.*"), NULL, tensor->name);
    const bool is_falcon = plan->model_type && strcmp(plan->model_type, "falcon") == 0;
    unsigned conditions = conditions_at(has_layer, layer_of(tensor));
    if (plan->heads_per_key < 2) conditions &= ~(unsigned)EIGHTY_LAYERS;
    if (plan->experts >= 4) conditions |= MANY_EXPERTS;
    if (tensor->shape.rank > 0 && tensor->shape.extent[tensor->shape.rank - 1] % 256 != 0)
        conditions |= ODD_ROWS;
    return conditions | (is_expert ? EXPERTS : 0) | (is_falcon ? FALCON : 0) |
           (plan->heads_per_key >= 4 ? GROUPED : 0) | (plan->experts == 8 ? EIGHT_EXPERTS : 0) |
           (plan->has_importance ? WEIGHED : UNWEIGHED);
}

/* ---- What it gets ---- */

static const char *type_for(const ql_mix *mix, mix_part part, unsigned conditions) {
    for (int i = 0; i < QL_COUNT(rules); i++)
        if ((rules[i].part == ANY || rules[i].part == part) &&
            !(rules[i].conditions & ~conditions) && ql_matches_any(rules[i].mixes, NULL, mix->name))
            return rules[i].type;
    return mix->type;
}

void ql_mix_presets(const ql_model_plan *plan, const char **presets) {
    bool has_layer[PARTS][MOST_LAYERS] = {0};
    for (size_t i = 0; i < plan->count; i++)
        has_layer[part_of(plan, &plan->tensors[i])][layer_of(&plan->tensors[i])] = true;
    for (size_t i = 0; i < plan->count; i++) {
        const ql_planned *tensor = &plan->tensors[i];
        const mix_part part = part_of(plan, tensor);
        presets[i] =
            ql_ggml_preset(type_for(plan->mix, part, conditions_of(plan, tensor, has_layer[part])));
    }
}
