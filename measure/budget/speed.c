/* Times each scheme's product, once for each shape that the model has. */
#include <math.h>
#include <stdlib.h>

#include "measure/budget/budget.h"
#include "measure/timing/layer.h"
#include "models/containers/span.h"
#include "models/memory.h"

typedef struct known_time {
    ql_timed_layer layer;
    double seconds;
} known_time;

typedef struct stopwatch {
    const ql_trials *trials;
    int64_t batch, model_bytes;
    double tokens; /* that calibration read */
    known_time *known;
    size_t count;
} stopwatch;

/* By all of its experts together, during calibration; 0 if that is unknown. */
static double products_by(const ql_tensor_file *statistics, const ql_planned *tensor) {
    const ql_tensor *stored = ql_find_statistic(statistics, tensor->name, QL_COUNTS);
    if (!stored || stored->dtype->type != QLOOM_F32) return 0;
    float *counts = ql_read_bytes(stored, 0, stored->bytes, NULL, NULL);
    double total = 0;
    for (int64_t i = 0; counts && i < stored->elements; i++) total += counts[i];
    free(counts);
    return isfinite(total) ? total : 0;
}

static bool is_multiplied(const ql_planned *tensor) {
    return tensor->input_axis != QL_NO_AXIS &&
           (tensor->role == QL_ROLE_LINEAR || tensor->role == QL_ROLE_HEAD);
}

static double time_once(stopwatch *watch, ql_timed_layer layer) {
    for (const known_time *known = watch->known; known < watch->known + watch->count; known++)
        if (known->layer.scheme == layer.scheme && known->layer.shape.m == layer.shape.m &&
            known->layer.shape.n == layer.shape.n && known->layer.shape.k == layer.shape.k)
            return known->seconds;
    watch->known = ql_grow(watch->known, watch->count, sizeof *watch->known);
    watch->known[watch->count] =
        (known_time){layer, ql_time_layer(&layer, &(qloom_matmul_info){0}, NULL)};
    return watch->known[watch->count++].seconds;
}

/* For each token; NaN if it cannot be timed. An expert gets only its share of a batch. */
static double seconds_of(stopwatch *watch, const ql_planned *tensor) {
    if (!is_multiplied(tensor)) return 0;
    if (!tensor->scheme) return NAN;
    const int64_t *last_two = tensor->shape.extent + tensor->shape.rank - 2;
    const int64_t k = tensor->shape.extent[tensor->input_axis], n = last_two[0] * last_two[1] / k;
    const int64_t experts = ql_experts_in(&tensor->shape);
    const double products = products_by(watch->trials->statistics, tensor);
    const double uses = products > 0 && watch->tokens > 0 ? products / watch->tokens : 1;
    const double m = exp2(round(log2(fmax((double)watch->batch * uses / (double)experts, 1))));
    const ql_timed_layer layer = {&tensor->scheme->scheme,
                                  ql_lies_k_by_n(&tensor->scheme->scheme),
                                  {uses == 1 ? watch->batch : (int64_t)m, n, k},
                                  tensor->bytes / experts,
                                  watch->model_bytes,
                                  watch->trials->parallel,
                                  watch->trials->isa};
    return uses * time_once(watch, layer) / (double)layer.shape.m;
}

size_t ql_time_offers(const ql_trials *trials, const ql_model_plan *plan, int64_t batch,
                      ql_budget *budget, const char **untimed) {
    stopwatch watch = {.trials = trials, .batch = batch};
    const ql_planned *end = plan->tensors + plan->count;
    for (const ql_planned *tensor = plan->tensors; tensor < end; tensor++) {
        watch.model_bytes += tensor->bytes;
        if (tensor->shape.rank == 2)
            watch.tokens = fmax(watch.tokens, products_by(trials->statistics, tensor));
    }
    for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++) {
        for (ql_menu_offer *offer = menu->offers; offer < menu->offers + menu->count; offer++) {
            const double seconds = seconds_of(&watch, &offer->planned);
            if (isnan(seconds))
                offer->bill.divergence = INFINITY;
            else
                offer->bill.seconds = seconds;
        }
    }
    size_t count = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < end; tensor++) {
        const double seconds = tensor->is_open ? 0 : seconds_of(&watch, tensor);
        if (!isnan(seconds))
            budget->rest.seconds += seconds;
        else if (count++ == 0)
            *untimed = tensor->name;
    }
    free(watch.known);
    return count;
}
