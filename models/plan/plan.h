/* The planner: for each tensor of a model, what it is, which way it lies, its scheme, and why.
 * It sees only names, shapes and types, and opens no file. */
#ifndef QL_PLAN_H
#define QL_PLAN_H

#include <stdio.h>

#include "generator/catalog.h"

typedef enum ql_role {
    QL_ROLE_TENSOR, /* nothing shows what it is for, so a scheme falls on it as it is stored */
    QL_ROLE_LINEAR,
    QL_ROLE_EMBEDDING,
    QL_ROLE_HEAD, /* the projection to the vocabulary, or an embedding that serves as it too */
    /* These are kept, unless a rule asks for them. */
    QL_ROLE_POSITIONS,
    QL_ROLE_ROUTER,
    QL_ROLE_CONVOLUTION,
    /* These are kept, unless a rule spells out their name. */
    QL_ROLE_NORM,
    QL_ROLE_BIAS,
    QL_ROLE_MASK,
    QL_ROLE_BUFFER,
    QL_ROLES
} ql_role;

enum { QL_NO_AXIS = -1, QL_NOT_FLOAT = -1 };

typedef struct ql_plan_scheme {
    qloom_scheme scheme;
    char *text;      /* as it was asked for, if that needs no catalog; else canonical */
    int ggml_type;   /* its place in ggml_types.def, or -1 */
    bool names_axis; /* whoever wrote it chose `axis` */
    char *key;
    const struct ql_plan_scheme *searching; /* once ql_plan_searching has looked for it */
    struct ql_plan_scheme *next;
} ql_plan_scheme;

typedef struct ql_planned {
    /* The caller fills in these. */
    const char *name;
    qloom_shape shape;
    int type;             /* QLOOM_F32, _F16, _BF16 or _F64; or QL_NOT_FLOAT */
    bool is_quantized;    /* already */
    int64_t source_bytes; /* what it takes if it is kept */

    /* A caller that knows better than the name does may set both; QL_ROLE_TENSOR leaves it open. */
    ql_role role;
    int axis; /* that a product sums over, from 0; or QL_NO_AXIS */

    int input_axis; /* the same, even where a scheme or a plan leaves the tensor as it lies */
    const ql_plan_scheme *scheme; /* NULL if it is kept */
    const ql_plan_scheme *misfit; /* what it would have had, were its rows whole blocks; or NULL */
    bool transposed;              /* its last two axes change places before it is quantized */
    bool is_open;                 /* no rule and no role stands in the way of another scheme */
    int64_t bytes;
    const char *reason; /* NULL if it simply has the scheme that was asked for */
} ql_planned;

/* One of llama-quantize's named mixes. */
typedef struct ql_mix {
    const char *name;
    int file_type;
    const char *type; /* ggml's, for most tensors */
} ql_mix;

/* In any letter case; or NULL. */
const ql_mix *ql_find_mix(const char *name);

/* Whether the text is a scheme, or else a mix that can be written, which it then gives. */
bool ql_check_model_scheme(const ql_catalog *catalog, const char *scheme, const ql_mix **mix,
                           qloom_error *error);

/* Start from zero, and fill in all but the mix and the schemes. */
typedef struct ql_model_plan {
    ql_planned *tensors; /* the caller's */
    size_t count;
    const char *model_type; /* config.json's, or GGUF's general.architecture; or NULL */
    bool ties_embeddings;   /* the embedding is the head, even if there is a tensor for each */
    bool from_gguf, to_gguf;
    const ql_catalog *catalog;      /* presets that schemes may name, or NULL */
    int64_t heads_per_key, experts; /* only mixes heed these */
    bool has_importance;

    const ql_mix *mix; /* that was asked for, or NULL */
    ql_plan_scheme *schemes;
} ql_model_plan;

/* Exclusion wins over the rest, and the last QL_RULE_SCHEME that matches over those before it. */
typedef struct ql_plan_rule {
    enum { QL_RULE_SCHEME, QL_RULE_INCLUDE, QL_RULE_EXCLUDE } kind;
    const char *glob, *scheme;
} ql_plan_rule;

/* Decides everything, for a model that is to be mostly `scheme`, which may name a mix. */
bool ql_plan_model(ql_model_plan *plan, const char *scheme, const ql_plan_rule *rules,
                   size_t rule_count, qloom_error *error);

/* The same from what ql_print_plan wrote, and a person may have edited. Messages name `path`. */
bool ql_read_plan(ql_model_plan *plan, const char *text, const char *path, qloom_error *error);
void ql_print_plan(const ql_model_plan *plan, FILE *out);

void ql_free_plan(ql_model_plan *plan);

/* Parses each text once. The plan owns the result; NULL on failure. */
const ql_plan_scheme *ql_plan_parse(ql_model_plan *plan, const char *text, qloom_error *error);

/* The same format with a recipe that heeds importance, if there is one; else the scheme itself. */
const ql_plan_scheme *ql_plan_searching(ql_model_plan *plan, const ql_plan_scheme *scheme);

/* Gives an open tensor a scheme that searches, or with NULL none, if that suits it. */
bool ql_offer_scheme(ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme);

/* Only the roles and axes. It fails for want of memory. */
bool ql_find_roles(ql_model_plan *plan, qloom_error *error);
const char *ql_role_name(ql_role role);

/* Why no scheme can be given to the tensor, or NULL. */
const char *ql_obstacle(const ql_model_plan *plan, const ql_planned *tensor);

/* A shell pattern, in which * crosses dots; or the very name, whatever its characters. */
bool ql_glob_matches(const char *glob, const char *name);

/* The shape with its last two axes exchanged, or as it is. */
qloom_shape ql_turned_shape(qloom_shape shape, bool transposed);

/* Whether the scheme's blocks run down the columns, so that matmul takes it as [K, N]. */
bool ql_lies_k_by_n(const qloom_scheme *scheme);

/* Whether the tensor's scheme takes its inputs for inputs, as far as anyone knows. */
bool ql_runs_along_inputs(const ql_planned *tensor);

/* The place in ggml_types.def of the type that stores what the scheme stores, or -1. */
int ql_ggml_type_of(const qloom_scheme *scheme);

#endif
