/* Quantizes some of a tensor's rows with each scheme, and works out the divergence. */
#include <math.h>
#include <stdlib.h>

#include "base/counts.h"
#include "measure/budget/budget.h"
#include "models/containers/span.h"
#include "models/feedback.h"
#include "models/memory.h"
#include "models/plan/damage.h"
#include "scheme/scheme.h"

enum { MOST_ROWS = 128, READ_BYTES = 8 << 20 };

typedef struct tasting {
    const ql_trials *trials;
    ql_menu *menu;
    ql_metric metric;
    float *guide; /* the importance that quantizing will be given; or NULL */
    int64_t rows, inputs;
    float *weights, *turned; /* [rows, inputs], and [inputs, rows] */
} tasting;

/* ---- The sample: rows at even intervals ---- */

/* `stored` holds `count` elements of the tensor, from the `first` on. */
static void take_rows(tasting *job, const ql_planned *tensor, int64_t all_rows, const void *stored,
                      qloom_type type, int64_t first, int64_t count) {
    const int64_t k = job->inputs, last = tensor->shape.extent[tensor->shape.rank - 1];
    const bool runs_down = tensor->axis < tensor->shape.rank - 1;
    for (int64_t i = 0; i < job->rows; i++) {
        const int64_t row = (2 * i + 1) * all_rows / (2 * job->rows);
        const int64_t start = runs_down ? row / last * last * k + row % last : row * k;
        const int64_t pitch = runs_down ? last : 1;
        for (int64_t input = ql_ceil_div(ql_max(first - start, 0), pitch);
             input < k && start + input * pitch < first + count; input++)
            ql_widen(&job->weights[i * k + input], stored, type, start + input * pitch - first, 1);
    }
}

static bool read_sample(tasting *job, const ql_tensor *source, qloom_error *error) {
    const ql_planned *tensor = &job->menu->offers->planned;
    const int64_t all_rows = source->elements / job->inputs, item = source->dtype->item_bytes;
    const int64_t step = ql_min(ql_round_up(READ_BYTES, ql_least_span(source)), source->bytes);
    const qloom_type type = ql_working_type(source->dtype);
    job->rows = ql_min(all_rows, MOST_ROWS);
    job->weights = ql_allocate(2 * (size_t)(job->rows * job->inputs) * sizeof(float));
    job->turned = job->weights + job->rows * job->inputs;

    void *stored = ql_allocate((size_t)step);
    bool ok = true;
    for (int64_t first = 0; ok && first < source->bytes; first += step) {
        const ql_tensor_span span = {source, first, ql_min(step, source->bytes - first),
                                     source->dtype->type == QLOOM_F64};
        ok = ql_read_span(&span, stored, job->trials->parallel, error) &&
             (ql_find_nonfinite(stored, type, span.bytes / item, job->trials->parallel) < 0 ||
              QL_TENSOR_FAULT(error, source->home->path, source->name,
                              "holds NaN or Inf; leave it out with --exclude"));
        if (ok) take_rows(job, tensor, all_rows, stored, type, first / item, span.bytes / item);
    }
    free(stored);
    if (ok)
        ql_exchange_axes(job->turned, job->weights, &(qloom_shape){2, {job->rows, job->inputs}},
                         sizeof(float));
    return ok;
}

/* ---- Errors ---- */

/* ggml rounds inputs to 8 bits, under the largest of their block. Where a few inputs dwarf the
 * rest, as before GPT-2's head, a K type's long blocks lose far more by that than its weights do.
 */
static double input_rounding_error(const tasting *job, const ql_plan_scheme *scheme) {
    const int64_t block =
        ql_ggml_quantized((size_t)scheme->ggml_type)->item_elements < 256 ? 32 : 256;
    double total = 0;
    for (int64_t first = 0; first < job->inputs; first += block) {
        double largest = 0, mean = 0, gain = 0;
        for (int64_t input = first; input < first + block; input++) {
            largest = fmax(largest, job->metric.power[input]);
            mean += job->metric.power[input] / (double)block;
        }
        for (int64_t i = first * job->rows; i < (first + block) * job->rows; i++)
            gain += job->turned[i] * job->turned[i] / (double)job->rows;
        const double peak = fmax(largest, 2 * log((double)block) * mean);
        total += gain * peak / (127 * 127 * 12);
    }
    return total;
}

/* Leaves what the sample decodes to in `decoded`. Fails if the scheme cannot take it. */
static bool round_trip_sample(const tasting *job, const qloom_scheme *scheme, float *decoded) {
    const bool runs_down = ql_lies_k_by_n(scheme);
    const bool feeds_back =
        job->trials->feeds_back && job->metric.factor && ql_takes_feedback(scheme);
    const float *weights = runs_down ? job->turned : job->weights;
    const qloom_shape shape = {2, {job->rows, job->inputs}};
    ql_held held = {scheme, ql_turned_shape(shape, runs_down), .isa = job->trials->isa};
    qloom_sizes sizes = {.size = sizeof sizes};
    if (qloom_get_sizes(scheme, QLOOM_F32, &held.shape, 0, &sizes, NULL)) return false;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sizes.field[field].present && !sizes.field[field].is_inline)
            held.part[field] = ql_allocate(sizes.field[field].bytes);
    void *data = held.part[QL_DATA] = ql_allocate(sizes.data.bytes);

    ql_held weighed = held;
    if (ql_scheme_of(scheme)->format.weighs)
        weighed.part[QLOOM_IMPORTANCE] = feeds_back ? job->metric.importance : job->guide;
    const bool ok = ql_run_held(&weighed, QLOOM_QUANTIZE, weights, data, NULL) &&
                    (!feeds_back || ql_feed_back(&held, weights, &job->metric, NULL)) &&
                    ql_run_held(&held, QLOOM_DEQUANTIZE, data, decoded, NULL);
    for (int part = 0; part < QL_PARTS; part++) free(held.part[part]);
    return ok;
}

static double error_under(const tasting *job, const ql_plan_scheme *scheme) {
    const int64_t count = job->rows * job->inputs;
    const bool runs_down = ql_lies_k_by_n(&scheme->scheme);
    float *errors = ql_allocate(2 * (size_t)count * sizeof *errors), *turned = errors + count;
    double error = INFINITY;
    if (round_trip_sample(job, &scheme->scheme, runs_down ? turned : errors)) {
        if (runs_down)
            ql_exchange_axes(errors, turned, &(qloom_shape){2, {job->inputs, job->rows}},
                             sizeof(float));
        for (int64_t i = 0; i < count; i++) errors[i] -= job->weights[i];
        error = ql_output_error(&job->metric, errors, job->rows);
    }
    free(errors);
    return error + (job->trials->is_for_ggml ? input_rounding_error(job, scheme) : 0);
}

static void try_offer(void *argument, size_t index, size_t worker) {
    (void)worker;
    const tasting *job = argument;
    ql_menu_offer *offer = &job->menu->offers[index];
    const ql_plan_scheme *scheme = offer->planned.scheme;
    const double divergence = scheme ? job->metric.sensitivity * error_under(job, scheme) : 0;
    offer->divergence = isnan(divergence) ? INFINITY : divergence;
}

bool ql_try_offers(const ql_trials *trials, const ql_weight *weight, ql_menu *menu,
                   qloom_error *error) {
    const ql_planned *tensor = &menu->offers->planned;
    const ql_layer layer = {tensor->name, tensor->shape.extent[tensor->axis],
                            ql_experts_in(&tensor->shape)};
    const ql_tensor *squares = ql_find_statistic(trials->statistics, layer.name, QL_SQUARES);
    tasting job = {trials, menu, .inputs = layer.inputs};
    const bool ok =
        ql_read_metric(trials->statistics, &layer, &job.metric, error) &&
        (!squares || (job.guide = ql_read_importance(squares, &layer, QL_ALL_EXPERTS, error))) &&
        read_sample(&job, weight->part[QL_DATA], error);
    if (ok) ql_share_blas_tasks(trials->parallel, try_offer, &job, menu->count);
    ql_free_metric(&job.metric);
    free(job.guide);
    free(job.weights);
    return ok;
}
