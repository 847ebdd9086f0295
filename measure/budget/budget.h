/* A budget: what each scheme would cost each tensor, in bytes, in time and in the model's
 * predictions, and the best choice among those that fits. */
#ifndef QL_BUDGET_H
#define QL_BUDGET_H

#include "models/feedback.h"
#include "models/plan/plan.h"

typedef struct ql_bill {
    int64_t bytes;     /* that count against the budget */
    double seconds;    /* of products, for each token; 0 unless they are timed */
    double divergence; /* KL, in nats, that is expected; infinite for what is of no use */
} ql_bill;

/* One way to store a tensor. */
typedef struct ql_menu_offer {
    ql_planned planned;
    ql_bill bill;
} ql_menu_offer;

typedef struct ql_menu {
    size_t tensor; /* its place in the plan and in the model */
    ql_menu_offer *offers;
    size_t count, chosen;
} ql_menu;

/* The tensor has an axis. */
static inline ql_layer ql_planned_layer(const ql_planned *tensor) {
    return (ql_layer){tensor->name, tensor->shape.extent[tensor->axis],
                      ql_experts_in(&tensor->shape)};
}

/* ---- menus.c ---- */

/* Start from zero, and set `counts_file`. */
typedef struct ql_budget {
    bool counts_file; /* all of it; otherwise only the tensors that have menus */
    ql_menu *menus;
    size_t count;
    int64_t weights; /* in those tensors */
    ql_bill rest;    /* what counts, and no choice changes */
} ql_budget;

/* Gives each open tensor of the plan a menu: to be kept, and each of the schemes that suits it. */
void ql_list_offers(ql_budget *budget, const ql_model *model, ql_model_plan *plan,
                    const ql_plan_scheme *const *schemes, size_t scheme_count);
void ql_free_budget(ql_budget *budget);

/* ---- trial.c ---- */

typedef struct ql_trials {
    const ql_tensor_file *statistics;
    const qloom_parallel *parallel;
    const char *isa; /* as in qloom_lookup_options */
    bool feeds_back;
    bool is_for_ggml; /* which rounds a product's inputs too, in blocks that go with the type */
} ql_trials;

/* Fills in each offer's divergence, from some of the weight's rows. */
bool ql_try_offers(const ql_trials *trials, const ql_weight *weight, ql_menu *menu,
                   qloom_error *error);

/* ---- rows.c ---- */

/* Rows of a weight, at even intervals. */
typedef struct ql_some_rows {
    int64_t rows, inputs;
    float *weights, *turned; /* [rows, inputs], and [inputs, rows]; only the first is to free */
} ql_some_rows;

/* At most `most`, of one expert or of all. They must be freed whether or not this succeeds. */
bool ql_read_rows(ql_some_rows *some, const ql_planned *tensor, const ql_tensor *source,
                  int64_t expert, int64_t most, const qloom_parallel *parallel, qloom_error *error);

/* Gives `held`, which has its scheme, its shape and its parts. Release it even if this fails. */
bool ql_quantize_rows(const ql_some_rows *some, const float *importance, ql_held *held);
bool ql_decode_rows(const ql_some_rows *some, const ql_held *held, float *decoded);
void ql_release_held(ql_held *held);

/* ---- codebook.c ---- */

/* From a scheme with element=table, the same with levels that suit the plan's open tensors. */
const ql_plan_scheme *ql_fit_codebook(const ql_trials *trials, const ql_model *model,
                                      ql_model_plan *plan, const ql_plan_scheme *scheme,
                                      qloom_error *error);

/* ---- speed.c ---- */

/* Fills in the seconds of the offers and of the rest, for `batch` tokens at once. An offer with no
 * generated product is of no use. Returns how many of the rest have none, and names the first. */
size_t ql_time_offers(const ql_trials *trials, const ql_model_plan *plan, int64_t batch,
                      ql_budget *budget, const char **untimed);

/* ---- choose.c ---- */

/* Chooses an offer from each of one menu or more, which may change places. The bill includes the
 * rest, and has more than `bytes` or `seconds` only if no choice was found within both. */
ql_bill ql_spend(ql_budget *budget, int64_t bytes, double seconds);

#endif
