/* The planner, applied to a model that is open. */
#ifndef QL_SURVEY_H
#define QL_SURVEY_H

#include "models/convert.h"
#include "models/plan/plan.h"

/* A plan that has a tensor for each weight, in order, and has decided nothing. */
ql_model_plan ql_survey(const ql_model *model, bool to_gguf);
void ql_end_survey(ql_model_plan *plan);

/* Tries schemes on a weight that `ruined` ruined, and returns the first that leaves it whole, as a
 * string to free; or NULL. If `keeps_axis`, the weight keeps the role and axis that it has there.
 */
char *ql_find_remedy(const ql_converter *converter, const ql_model *model,
                     const ql_model_plan *ruined, size_t index, bool keeps_axis);

#endif
