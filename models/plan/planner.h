/* What the planner's files share. */
#ifndef QL_PLANNER_H
#define QL_PLANNER_H

#include "generator/disk.h"
#include "models/plan/plan.h"

/* ---- roles.c ---- */

/* A glob with a / is for MODEL_TYPE/name. The list ends with NULL. */
bool ql_matches_any(const char *const *globs, const char *model_type, const char *name);

/* The tensors in the order of their names, as an array to free; or NULL. */
ql_planned **ql_sort_by_name(const ql_model_plan *plan, qloom_error *error);
ql_planned *ql_find_planned(ql_planned *const *sorted, size_t count, const char *name);

/* ---- mixes.c ---- */

/* The preset that the plan's mix has for each tensor. */
void ql_mix_presets(const ql_model_plan *plan, const char **presets);

/* ---- schemes.c ---- */

/* Of the type with that name in ggml_types.def; or NULL. */
const char *ql_ggml_preset(const char *type);

/* Gives the tensor a scheme, or NULL, and turns it so that the blocks run along its axis. */
bool ql_assign(const ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme,
               qloom_error *error);

/* The same with the nearest scheme that suits the tensor's shape. */
bool ql_assign_fitting(ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme,
                       qloom_error *error);

#endif
