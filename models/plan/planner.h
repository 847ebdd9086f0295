/* What the planner's files share. */
#ifndef QL_PLANNER_H
#define QL_PLANNER_H

#include "generator/disk.h"
#include "models/plan/plan.h"

/* ---- roles.c ---- */

/* The tensors in the order of their names, as an array to free; or NULL. */
ql_planned **ql_sort_by_name(const ql_model_plan *plan, qloom_error *error);
ql_planned *ql_find_planned(ql_planned *const *sorted, size_t count, const char *name);

/* ---- schemes.c ---- */

/* Gives the tensor a scheme, or NULL, and turns it so that the blocks run along its axis. */
bool ql_assign(const ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme,
               qloom_error *error);

/* The same with the nearest scheme that suits the tensor's shape. */
bool ql_assign_fitting(ql_model_plan *plan, ql_planned *tensor, const ql_plan_scheme *scheme,
                       qloom_error *error);

#endif
