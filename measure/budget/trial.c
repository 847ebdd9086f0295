/* Quantizes some of a tensor's rows with each scheme, and works out the divergence. */
#include <math.h>
#include <stdlib.h>

#include "measure/budget/budget.h"
#include "models/memory.h"

/* Where each expert has its own covariance, a few stand for all. */
enum { MOST_ROWS = 128, TRIED_EXPERTS = 4 };

typedef struct tasting {
    const ql_trials *trials;
    ql_menu *menu;
    ql_metric metric;
    float *guide; /* the importance that quantizing is given without feedback; or NULL */
    ql_some_rows some;
    double share; /* of the tensor's divergence, that these rows stand for */
} tasting;

/* ggml rounds inputs to 8 bits, under the largest of their block. Where a few inputs dwarf the
 * rest, as before GPT-2's head, a K type's long blocks lose far more by that than its weights do.
 */
static double input_rounding_error(const tasting *job, const ql_plan_scheme *scheme) {
    const int elements = ql_ggml_quantized((size_t)scheme->ggml_type)->item_elements;
    if (elements == 1) return 0; /* plain floats meet floats */
    const int64_t block = elements < 256 ? 32 : 256;
    double total = 0;
    for (int64_t first = 0; first < job->some.inputs; first += block) {
        double largest = 0, mean = 0, gain = 0;
        for (int64_t input = first; input < first + block; input++) {
            largest = fmax(largest, job->metric.power[input]);
            mean += job->metric.power[input] / (double)block;
        }
        for (int64_t i = first * job->some.rows; i < (first + block) * job->some.rows; i++)
            gain += job->some.turned[i] * job->some.turned[i] / (double)job->some.rows;
        const double peak = fmax(largest, 2 * log((double)block) * mean);
        total += gain * peak / (127 * 127 * 12);
    }
    return total;
}

/* Leaves what the rows decode to in `decoded`. Fails if the scheme cannot take them. */
static bool round_trip_rows(tasting *job, const qloom_scheme *scheme, float *decoded) {
    ql_metric *metric = &job->metric;
    const bool feeds_back = job->trials->feeds_back && metric->factor && ql_takes_feedback(scheme);
    const float *weights = ql_lies_k_by_n(scheme) ? job->some.turned : job->some.weights;
    ql_held held = {scheme, .isa = job->trials->isa};
    const bool ok =
        ql_quantize_rows(&job->some, feeds_back ? metric->importance : job->guide, &held) &&
        (!feeds_back || ql_feed_back(&held, weights, metric, metric->expert, NULL)) &&
        ql_decode_rows(&job->some, &held, decoded);
    ql_release_held(&held);
    return ok;
}

static double error_under(tasting *job, const ql_plan_scheme *scheme) {
    const int64_t count = job->some.rows * job->some.inputs;
    float *errors = ql_allocate((size_t)count * sizeof *errors);
    double error = INFINITY;
    if (round_trip_rows(job, &scheme->scheme, errors)) {
        for (int64_t i = 0; i < count; i++) errors[i] -= job->some.weights[i];
        error = ql_output_error(&job->metric, errors, job->some.rows);
    }
    free(errors);
    return error + (job->trials->is_for_ggml ? input_rounding_error(job, scheme) : 0);
}

/* Feedback to a grid takes inputs in another order, which needs a metric of its own. */
static int run_of(const ql_trials *trials, const ql_menu_offer *offer) {
    const ql_plan_scheme *scheme = offer->planned.scheme;
    return scheme && trials->feeds_back ? ql_feedback_run(&scheme->scheme) : 1;
}

static void try_offer(void *argument, size_t index, size_t worker) {
    (void)worker;
    tasting *job = argument;
    ql_menu_offer *offer = &job->menu->offers[index];
    if (run_of(job->trials, offer) != job->metric.run) return;
    const ql_plan_scheme *scheme = offer->planned.scheme;
    const double divergence = scheme ? job->metric.sensitivity * error_under(job, scheme) : 0;
    offer->bill.divergence += isnan(divergence) ? INFINITY : job->share * divergence;
}

/* On the rows that the metric is about. */
static bool try_rows(tasting *job, const ql_tensor *source, qloom_error *error) {
    const ql_metric *metric = &job->metric;
    const ql_tensor *squares = ql_find_statistic(metric->file, metric->layer.name, QL_SQUARES);
    job->guide =
        squares ? ql_read_importance(squares, &metric->layer, metric->expert, error) : NULL;
    job->some.weights = NULL;
    const bool ok = (!squares || job->guide) &&
                    ql_read_rows(&job->some, &job->menu->offers->planned, source, metric->expert,
                                 MOST_ROWS, job->trials->parallel, error);
    if (ok) ql_share_blas_tasks(job->trials->parallel, try_offer, job, job->menu->count);
    free(job->guide);
    free(job->some.weights);
    return ok;
}

static bool try_run(const ql_trials *trials, const ql_weight *weight, ql_menu *menu, int run,
                    qloom_error *error) {
    const ql_layer layer = ql_planned_layer(&menu->offers->planned);
    tasting job = {.trials = trials, .menu = menu};
    bool ok = ql_read_metric(trials->statistics, &layer, run, &job.metric, error);
    const int tries = job.metric.is_by_expert ? TRIED_EXPERTS : 1;
    job.share = 1.0 / tries;
    for (int i = 0; ok && i < tries; i++)
        ok = (tries == 1 || ql_choose_expert_at(&job.metric, (i + 0.5) / tries, error)) &&
             try_rows(&job, weight->part[QL_DATA], error);
    ql_free_metric(&job.metric);
    return ok;
}

bool ql_try_offers(const ql_trials *trials, const ql_weight *weight, ql_menu *menu,
                   qloom_error *error) {
    unsigned runs = 0; /* each is a power of two */
    for (size_t i = 0; i < menu->count; i++) runs |= (unsigned)run_of(trials, &menu->offers[i]);
    for (unsigned run = 1; run <= runs; run *= 2)
        if (runs & run && !try_run(trials, weight, menu, (int)run, error)) return false;
    return true;
}
