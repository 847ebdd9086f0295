/* A budget: what each scheme would cost each tensor, in bytes and in the model's predictions, and
 * the best choice among those that fits. */
#ifndef QL_BUDGET_H
#define QL_BUDGET_H

#include "models/model.h"
#include "models/plan/plan.h"

/* One way to store a tensor. */
typedef struct ql_menu_offer {
    ql_planned planned;
    int64_t bytes;     /* that count against the budget */
    double divergence; /* KL, in nats, that it is expected to add; infinite if it is of no use */
} ql_menu_offer;

typedef struct ql_menu {
    size_t tensor; /* its place in the plan and in the model */
    ql_menu_offer *offers;
    size_t count, chosen;
} ql_menu;

typedef struct ql_bill {
    int64_t bytes;
    double divergence;
} ql_bill;

/* ---- menus.c ---- */

/* Start from zero, and set `counts_file`. */
typedef struct ql_budget {
    bool counts_file; /* all of it; otherwise only the tensors that have menus */
    ql_menu *menus;
    size_t count;
    int64_t weights;     /* in those tensors */
    int64_t other_bytes; /* that count, and that no choice changes */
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

/* ---- choose.c ---- */

/* Chooses an offer from each of one menu or more, which may change places. The bill is above
 * `bytes` only if the smallest choice is. */
ql_bill ql_choose_offers(ql_menu *menus, size_t count, int64_t bytes);

#endif
