#include "models/statistics/metric.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/counts.h"
#include "models/containers/span.h"
#include "models/memory.h"

/* LAPACK's Cholesky factorization. */
void spotrf_(const char *half, const blasint *size, float *matrix, const blasint *pitch,
             blasint *status, size_t half_length);

/* A text makes inputs look more predictable than they will be, above all if it has few tokens for
 * each input. So their products are divided by 1 + DOUBT + inputs / tokens, and their squares not.
 * One that the text never used gets a share of the mean power. */
#define DOUBT 0.1
#define LEAST_NOISE 1e-4

static int64_t half_square(int64_t side) {
    return side * (side + 1) / 2;
}

/* ---- Reading ---- */

/* Of a statistic that has `count` floats for each of `parts`, one part's, to free; or NULL. */
static float *read_part(const ql_metric *metric, const char *suffix, int64_t count, int64_t part,
                        int64_t parts, qloom_error *error) {
    const ql_tensor *stored = ql_find_statistic(metric->file, metric->layer.name, suffix);
    const int64_t bytes = count * (int64_t)sizeof(float);
    const bool fits =
        stored && stored->dtype->type == QLOOM_F32 && stored->elements == parts * count;
    float *values = fits ? ql_read_bytes(stored, part * bytes, bytes, NULL, error) : NULL;
    if (fits && (!values || ql_find_nonfinite(values, QLOOM_F32, count, NULL) < 0)) return values;
    ql_describe_fault(error, metric->file->path, metric->layer.name,
                      "its %s must be %lld finite F32 values; is it from another model?",
                      suffix + 1, (long long)parts * count);
    free(values);
    return NULL;
}

static float *read_floats(const ql_metric *metric, const char *suffix, int64_t count,
                          qloom_error *error) {
    return read_part(metric, suffix, count, 0, 1, error);
}

static bool has(const ql_metric *metric, const char *suffix) {
    return ql_find_statistic(metric->file, metric->layer.name, suffix) != NULL;
}

/* Leaves the value alone if the file has none. */
static bool read_sensitivity(const ql_metric *metric, const char *suffix, double *value,
                             qloom_error *error) {
    if (!has(metric, suffix)) return true;
    float *stored = read_floats(metric, suffix, 1, error);
    if (!stored) return false;
    *value = fmaxf(*stored, 0);
    free(stored);
    return true;
}

static bool read_power(ql_metric *metric, double *tokens, qloom_error *error) {
    const int64_t k = metric->inputs, experts = metric->layer.experts;
    const int64_t first = ql_max(metric->expert, 0);
    const int64_t end = metric->expert == QL_ALL_EXPERTS ? experts : first + 1;
    float *squares = read_floats(metric, QL_SQUARES, experts * k, error);
    float *counts = squares ? read_floats(metric, QL_COUNTS, experts, error) : NULL;
    const bool ok = counts != NULL;
    *tokens = 0;
    for (int64_t i = first; ok && i < end; i++) *tokens += counts[i];
    *tokens = fmax(*tokens, 1);
    memset(metric->power, 0, (size_t)k * sizeof *metric->power);
    for (int64_t i = first * k; ok && i < end * k; i++)
        metric->power[i % k] += (float)(fmaxf(squares[i], 0) / *tokens);
    free(squares);
    free(counts);
    return ok;
}

/* ---- Factoring ---- */

typedef struct ranked_input {
    float power; /* of its run */
    int32_t index;
} ranked_input;

static int compare_inputs(const void *left, const void *right) {
    const ranked_input *a = left, *b = right;
    return a->power != b->power ? (a->power > b->power ? 1 : -1) : a->index - b->index;
}

/* Fills in the order, and the costs as they are for inputs that have nothing in common. */
static void rank_inputs(ql_metric *metric) {
    const int64_t k = metric->inputs;
    ranked_input *ranked = ql_allocate((size_t)k * sizeof *ranked);
    double mean = 0;
    for (int32_t i = 0; i < k; i++) {
        ranked[i] = (ranked_input){0, i};
        for (int j = 0; j < metric->run; j++)
            ranked[i].power += metric->power[i - i % metric->run + j];
        mean += metric->power[i] / (double)k;
    }
    qsort(ranked, (size_t)k, sizeof *ranked, compare_inputs);
    const double extra = metric->lookup_power;
    const double least = LEAST_NOISE * (mean + extra > 0 ? mean : 1) + extra;
    for (int64_t j = 0; j < k; j++) {
        metric->order[j] = ranked[j].index;
        metric->cost[j] = (float)(metric->power[ranked[j].index] + least);
    }
    free(ranked);
}

/* `products` is the lower half of their square, row by row. */
static bool factor(ql_metric *metric, const float *products, double tokens) {
    const int64_t k = metric->inputs;
    const float trust = (float)(1 / (tokens * (1 + DOUBT) + (double)k));
    if (!metric->factor) metric->factor = ql_need(calloc((size_t)(k * k), sizeof(float)));
    float *square = metric->factor;
    for (int64_t j = 0; j < k; j++) {
        square[j * k + j] = metric->cost[j];
        for (int64_t i = j + 1; i < k; i++) {
            const int64_t row = ql_max(metric->order[i], metric->order[j]);
            const int64_t column = ql_min(metric->order[i], metric->order[j]);
            square[j * k + i] = products[half_square(row) + column] * trust;
        }
    }
    blasint size = (blasint)k, status;
    spotrf_("L", &size, square, &size, &status, 1); /* Fortran's lower half is our upper */
    for (int64_t j = 0; status == 0 && j < k; j++) {
        float *diagonal = square + j * k + j;
        metric->cost[j] = *diagonal * *diagonal;
        cblas_sscal((blasint)(k - j), 1 / *diagonal, diagonal, 1);
    }
    return status == 0;
}

static bool read_factor(ql_metric *metric, double tokens, qloom_error *error) {
    float *products =
        read_part(metric, QL_PRODUCTS, half_square(metric->inputs), ql_max(metric->expert, 0),
                  metric->is_by_expert ? metric->layer.experts : 1, error);
    const bool ok = products && (factor(metric, products, tokens) ||
                                 QL_TENSOR_FAULT(error, metric->file->path, metric->layer.name,
                                                 "its covariance is not positive definite"));
    free(products);
    return ok;
}

/* ---- Metrics ---- */

static bool read_costs(ql_metric *metric, qloom_error *error) {
    const bool has_factor =
        metric->is_by_expert ? metric->expert != QL_ALL_EXPERTS : has(metric, QL_PRODUCTS);
    double tokens = 1;
    if (has(metric, QL_SQUARES) && !read_power(metric, &tokens, error)) return false;
    rank_inputs(metric);
    if (has_factor && !read_factor(metric, tokens, error)) return false;
    for (int64_t j = 0; j < metric->inputs; j++)
        metric->importance[metric->order[j]] = metric->cost[j];
    ql_normalize_importance(metric->importance, metric->inputs);
    return true;
}

bool ql_read_metric(const ql_tensor_file *file, const ql_layer *layer, int run, ql_metric *metric,
                    qloom_error *error) {
    const size_t k = (size_t)layer->inputs;
    const ql_tensor *products = ql_find_statistic(file, layer->name, QL_PRODUCTS);
    *metric = (ql_metric){file,
                          *layer,
                          .is_by_expert = layer->experts > 1 && products &&
                                          products->elements != half_square(layer->inputs),
                          .expert = QL_ALL_EXPERTS,
                          .inputs = layer->inputs,
                          .run = run,
                          .order = ql_allocate(k * sizeof(int32_t)),
                          .cost = ql_allocate(k * sizeof(float)),
                          .power = ql_need(calloc(k, sizeof(float))),
                          .importance = ql_allocate(k * sizeof(float)),
                          .sensitivity = NAN};
    double of_lookup = 0;
    if (!read_sensitivity(metric, QL_SENSITIVITY, &metric->sensitivity, error) ||
        !read_sensitivity(metric, QL_LOOKUP_SENSITIVITY, &of_lookup, error))
        return false;

    /* To a row that is looked up, every weight matters alike, as it would to white inputs. */
    if (!has(metric, QL_SQUARES)) metric->sensitivity = of_lookup;
    if (metric->sensitivity > 0) metric->lookup_power = of_lookup / metric->sensitivity / (double)k;
    return read_costs(metric, error);
}

bool ql_choose_expert(ql_metric *metric, int64_t expert, qloom_error *error) {
    if (!metric->is_by_expert || metric->expert == expert) return true;
    metric->expert = expert;
    return read_costs(metric, error);
}

bool ql_choose_expert_at(ql_metric *metric, double share, qloom_error *error) {
    const int64_t experts = metric->layer.experts;
    float *counts = read_floats(metric, QL_COUNTS, experts, error);
    if (!counts) return false;
    double left = 0;
    for (int64_t i = 0; i < experts; i++) left += share * counts[i];
    int64_t expert = 0;
    while (expert + 1 < experts && (left -= counts[expert]) >= 0) expert++;
    free(counts);
    return ql_choose_expert(metric, expert, error);
}

void ql_free_metric(ql_metric *metric) {
    free(metric->order);
    free(metric->cost);
    free(metric->factor);
    free(metric->power);
    free(metric->importance);
}

double ql_output_error(const ql_metric *metric, const float *errors, int64_t rows) {
    const int64_t k = metric->inputs;
    float *terms = ql_allocate((size_t)(rows * k) * sizeof *terms);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t j = 0; j < k; j++) terms[row * k + j] = errors[row * k + metric->order[j]];
    if (metric->factor)
        cblas_strmm(CblasRowMajor, CblasRight, CblasUpper, CblasTrans, CblasUnit, (blasint)rows,
                    (blasint)k, 1, metric->factor, (blasint)k, terms, (blasint)k);
    double total = 0, apart = 0;
    for (const float *row = terms; row < terms + rows * k; row += k)
        for (int64_t j = 0; j < k; j++) total += (double)metric->cost[j] * row[j] * row[j];
    for (const float *row = errors; row < errors + rows * k; row += k)
        for (int64_t i = 0; i < k; i++) apart += (double)metric->power[i] * row[i] * row[i];
    free(terms);
    /* DOUBT is a guard against other texts, and this is about one like the calibration's. */
    return fmax(total + DOUBT * (total - apart), 0) / (double)rows;
}
