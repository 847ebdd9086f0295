/* What quantize and plan share of budgets. */
#ifndef QL_CLI_BUDGET_H
#define QL_CLI_BUDGET_H

#include "cli/planning.h"
#include "measure/budget/budget.h"

/* What a budget chooses from, unless it is told: ggml's types that every back end multiplies by. */
#define QL_BUDGET_TYPES                                                                            \
    "ggml.{iq1_s,iq1_m,iq2_xxs,iq2_xs,iq2_s,iq3_xxs,iq3_s,"                                        \
    "q2_k,q3_k,iq4_xs,iq4_nl,q4_k,q4_0,q4_1,q5_k,q5_0,q5_1,q6_k,q8_0}"

// clang-format off
#define QL_BUDGET_OPTIONS \
    {"size", 0, "BYTES", "choose each tensor's scheme to fit this size, such as 2.1G"}, \
    {"bits", 0, "N", "the same, for this many bits a quantized weight"}, \
    {"speed", 0, "N", "and so that this CPU's products allow N tokens a second"}, \
    {"batch", 0, "M", "the tokens that it multiplies at once, for --speed (default: 1)"}, \
    {"no-feedback", 0, NULL, "round each weight by itself, even if there are covariances"}
// clang-format on

bool ql_has_budget(const ql_arguments *arguments);

/* Returns an exit status, having reported why. */
int ql_check_budget_options(const ql_arguments *arguments);

typedef struct ql_budgeting {
    const ql_arguments *arguments;
    const ql_model *model;
    const ql_tensor_file *statistics;
    ql_model_plan *plan; /* as ql_plan_as_asked left it */
    const char *isa;     /* as in qloom_lookup_options */
} ql_budgeting;

/* Decides the plan's open tensors. */
bool ql_spend_budget(const ql_budgeting *job, qloom_error *error);

/* The steps of that. The budget must be freed whether or not measuring succeeds. */
bool ql_measure_offers(const ql_budgeting *job, ql_budget *budget, qloom_error *error);
double ql_seconds_allowed(const ql_arguments *arguments); /* for a token; it may be infinite */
double ql_bits_chosen(const ql_budget *budget);

/* ---- curve.c ---- */

/* Prints the divergence that is expected at each size. Returns an exit status. */
int ql_print_curve(const ql_budgeting *job);

#endif
