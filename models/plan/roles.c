/* What each tensor is for, and which of its axes a product sums over. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "models/plan/planner.h"

const char *ql_role_name(ql_role role) {
    static const char *const names[QL_ROLES] = {"tensor",    "linear", "embedding",   "head",
                                                "positions", "router", "convolution", "norm",
                                                "bias",      "mask",   "buffer"};
    return names[role];
}

/* ---- Names ---- */

bool ql_glob_matches(const char *glob, const char *name) {
    return strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0;
}

static bool ends_with(const char *name, const char *end) {
    const size_t length = strlen(name);
    return length >= strlen(end) && strcmp(name + length - strlen(end), end) == 0;
}

bool ql_matches_any(const char *const *globs, const char *model_type, const char *name) {
    char qualified[512];
    snprintf(qualified, sizeof qualified, "%s/%s", model_type ? model_type : "", name);
    for (; *globs; globs++)
        if (fnmatch(*globs, strchr(*globs, '/') ? qualified : name, 0) == 0) return true;
    return false;
}

static int compare_names(const void *left, const void *right) {
    return strcmp((*(ql_planned *const *)left)->name, (*(ql_planned *const *)right)->name);
}

ql_planned **ql_sort_by_name(const ql_model_plan *plan, qloom_error *error) {
    ql_planned **sorted = (ql_planned **)calloc(plan->count + 1, sizeof(ql_planned *));
    if (!sorted) {
        ql_fail(error, QLOOM_BAD_ARGUMENT, "out of memory");
        return NULL;
    }
    for (size_t i = 0; i < plan->count; i++) sorted[i] = &plan->tensors[i];
    qsort((void *)sorted, plan->count, sizeof(ql_planned *), compare_names);
    return sorted;
}

ql_planned *ql_find_planned(ql_planned *const *sorted, size_t count, const char *name) {
    const ql_planned *key = &(ql_planned){.name = name};
    ql_planned **found = (ql_planned **)bsearch((const void *)&key, (const void *)sorted, count,
                                                sizeof(ql_planned *), compare_names);
    return found ? *found : NULL;
}

/* ---- What cannot be quantized ---- */

static int64_t rows_of(const qloom_shape *shape) {
    int64_t rows = 1;
    for (int axis = 0; axis + 1 < shape->rank; axis++) rows *= shape->extent[axis];
    return rows;
}

/* To ggml, a single row is a vector. */
static bool gguf_needs_float(const ql_model_plan *plan, const ql_planned *tensor) {
    static const char *const globs[] = {
#include "models/plan/gguf_float_names.def"
        NULL};
    return rows_of(&tensor->shape) == 1 || !ends_with(tensor->name, "weight") ||
           ql_matches_any(globs, plan->model_type, tensor->name);
}

const char *ql_obstacle(const ql_model_plan *plan, const ql_planned *tensor) {
    const qloom_shape *shape = &tensor->shape;
    if (tensor->is_quantized) return "already quantized";
    if (tensor->type == QL_NOT_FLOAT) return "not f32, f16, bf16 or f64";
    if (shape->rank < 2) return "rank below 2";
    if (rows_of(shape) * shape->extent[shape->rank - 1] == 0) return "empty";
    return plan->to_gguf && gguf_needs_float(plan, tensor) ? "llama.cpp needs it in float" : NULL;
}

/* ---- Roles ---- */

static const struct {
    ql_role role;
    bool in_by_out;
    const char *const *globs;
} meanings[] = {
#define ROLE(role, ...) {QL_ROLE_##role, false, (const char *const[]){__VA_ARGS__, NULL}},
#define IN_BY_OUT(...) {QL_ROLE_LINEAR, true, (const char *const[]){__VA_ARGS__, NULL}},
#include "models/plan/roles.def"
};

/* For a tensor that roles.def does not list. Outside a known model it may be anything. */
static ql_role likely_role(const ql_model_plan *plan, const ql_planned *tensor) {
    const bool is_weight = ends_with(tensor->name, "weight");
    if (is_weight && tensor->shape.rank < 2) return QL_ROLE_NORM;
    if (is_weight && (tensor->shape.rank == 2 || plan->from_gguf)) return QL_ROLE_LINEAR;
    if (!plan->model_type) return QL_ROLE_TENSOR;
    return is_weight ? QL_ROLE_CONVOLUTION : QL_ROLE_BUFFER;
}

/* Leaves the axis open for a matrix that only its bias can orient. */
static void recognize(const ql_model_plan *plan, ql_planned *tensor) {
    const size_t count = sizeof meanings / sizeof *meanings;
    size_t i = 0;
    while (i < count && !ql_matches_any(meanings[i].globs, plan->model_type, tensor->name)) i++;
    tensor->role = i < count ? meanings[i].role : likely_role(plan, tensor);
    if (plan->from_gguf && tensor->role <= QL_ROLE_HEAD && gguf_needs_float(plan, tensor))
        tensor->role = QL_ROLE_BUFFER;

    const bool has_axis = tensor->role != QL_ROLE_TENSOR && tensor->role <= QL_ROLE_ROUTER;
    const bool is_open =
        i == count && tensor->role == QL_ROLE_LINEAR && tensor->shape.rank == 2 && !plan->from_gguf;
    tensor->axis = !has_axis || is_open || tensor->shape.rank < 2
                       ? QL_NO_AXIS
                       : tensor->shape.rank - 1 - (i < count && meanings[i].in_by_out);
}

/* ---- Axes ---- */

static bool is_open(const ql_planned *tensor) {
    return tensor->role == QL_ROLE_LINEAR && tensor->shape.rank == 2 && tensor->axis == QL_NO_AXIS;
}

/* The length of NAMEbias for the matrix NAMEweight, which counts its outputs; or 0. */
static int64_t bias_length(ql_planned *const *sorted, size_t count, const ql_planned *tensor) {
    char name[512];
    snprintf(name, sizeof name, "%.*sbias", (int)(strlen(tensor->name) - strlen("weight")),
             tensor->name);
    const ql_planned *bias = ql_find_planned(sorted, count, name);
    return bias && bias->shape.rank == 1 ? bias->shape.extent[0] : 0;
}

/* 1 for [in, out], -1 for [out, in], and 0 if that many outputs do not tell. */
static int vote_of(const ql_planned *tensor, int64_t outputs) {
    const int64_t *extent = tensor->shape.extent;
    return outputs ? (outputs == extent[1]) - (outputs == extent[0]) : 0;
}

/* A square layer with a bias lies as most of the others do. */
static void orient_by_biases(const ql_model_plan *plan, ql_planned *const *sorted) {
    ql_planned *end = plan->tensors + plan->count;
    int64_t votes = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < end; tensor++)
        if (is_open(tensor)) votes += vote_of(tensor, bias_length(sorted, plan->count, tensor));
    for (ql_planned *tensor = plan->tensors; tensor < end; tensor++) {
        if (!is_open(tensor)) continue;
        const int64_t outputs = bias_length(sorted, plan->count, tensor);
        const int own = vote_of(tensor, outputs);
        tensor->axis = (own || !outputs ? own : votes) > 0 ? 0 : 1;
    }
}

bool ql_find_roles(ql_model_plan *plan, qloom_error *error) {
    ql_planned *end = plan->tensors + plan->count;
    bool has_head = false;
    for (ql_planned *tensor = plan->tensors; tensor < end; tensor++) {
        if (tensor->role == QL_ROLE_TENSOR) recognize(plan, tensor);
        has_head |= tensor->role == QL_ROLE_HEAD;
    }
    for (ql_planned *tensor = plan->tensors; tensor < end; tensor++)
        if (tensor->role == QL_ROLE_EMBEDDING && (!has_head || plan->ties_embeddings))
            tensor->role = QL_ROLE_HEAD;

    ql_planned **sorted = ql_sort_by_name(plan, error);
    if (!sorted) return false;
    orient_by_biases(plan, sorted);
    free((void *)sorted);
    for (ql_planned *tensor = plan->tensors; tensor < end; tensor++)
        tensor->input_axis = tensor->axis;
    return true;
}
