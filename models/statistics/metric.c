#include "models/statistics/metric.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "base/counts.h"
#include "models/containers/span.h"
#include "models/memory.h"

/* LAPACK's Cholesky factorization. */
void spotrf_(const char *half, const blasint *size, float *matrix, const blasint *pitch,
             blasint *status, size_t half_length);

/* A short text makes inputs look more predictable than they are. So each is given noise of its own:
 * a share of its power, and for one that the text never used, a share of the mean power. */
#define OWN_NOISE 0.02
#define LEAST_NOISE 1e-4

/* ---- Reading ---- */

/* Floats to free, or NULL on failure. */
static float *read_floats(const ql_tensor_file *file, const ql_layer *layer, const char *suffix,
                          int64_t count, qloom_error *error) {
    const ql_tensor *stored = ql_find_statistic(file, layer->name, suffix);
    const bool fits = stored && stored->dtype->type == QLOOM_F32 && stored->elements == count;
    float *values = fits ? ql_read_bytes(stored, 0, stored->bytes, NULL, error) : NULL;
    if (fits && (!values || ql_find_nonfinite(values, QLOOM_F32, count, NULL) < 0)) return values;
    ql_describe_fault(error, file->path, layer->name,
                      "its %s must be %lld finite F32 values; is it from another model?",
                      suffix + 1, (long long)count);
    free(values);
    return NULL;
}

/* Leaves the value alone if the file has none. */
static bool read_sensitivity(const ql_tensor_file *file, const ql_layer *layer, const char *suffix,
                             double *value, qloom_error *error) {
    if (!ql_find_statistic(file, layer->name, suffix)) return true;
    float *stored = read_floats(file, layer, suffix, 1, error);
    if (!stored) return false;
    *value = fmaxf(*stored, 0);
    free(stored);
    return true;
}

static bool read_power(const ql_tensor_file *file, const ql_layer *layer, ql_metric *metric,
                       double *tokens, qloom_error *error) {
    const int64_t count = layer->experts * layer->inputs;
    float *squares = read_floats(file, layer, QL_SQUARES, count, error);
    float *counts = squares ? read_floats(file, layer, QL_COUNTS, layer->experts, error) : NULL;
    const bool ok = counts != NULL;
    *tokens = 0;
    for (int64_t i = 0; ok && i < layer->experts; i++) *tokens += counts[i];
    *tokens = fmax(*tokens, 1);
    for (int64_t i = 0; ok && i < count; i++)
        metric->power[i % layer->inputs] += (float)(fmaxf(squares[i], 0) / *tokens);
    free(squares);
    free(counts);
    return ok;
}

/* ---- Factoring ---- */

typedef struct ranked_input {
    float power;
    int32_t index;
} ranked_input;

static int compare_inputs(const void *left, const void *right) {
    const ranked_input *a = left, *b = right;
    return a->power != b->power ? (a->power > b->power ? 1 : -1) : a->index - b->index;
}

/* Fills in the order, and the costs as they are for inputs that have nothing in common. */
static void rank_inputs(ql_metric *metric, double extra_power) {
    const int64_t k = metric->inputs;
    ranked_input *ranked = ql_allocate((size_t)k * sizeof *ranked);
    double mean = 0;
    for (int32_t i = 0; i < k; i++) {
        ranked[i] = (ranked_input){metric->power[i], i};
        mean += metric->power[i] / (double)k;
    }
    qsort(ranked, (size_t)k, sizeof *ranked, compare_inputs);
    const double least = LEAST_NOISE * (mean + extra_power > 0 ? mean : 1) + extra_power;
    for (int64_t j = 0; j < k; j++) {
        metric->order[j] = ranked[j].index;
        metric->cost[j] = (float)(ranked[j].power * (1 + OWN_NOISE) + least);
    }
    free(ranked);
}

/* `products` is the lower half of their square, row by row. */
static bool factor(ql_metric *metric, const float *products, double tokens) {
    const int64_t k = metric->inputs;
    float *square = metric->factor = ql_need(calloc((size_t)(k * k), sizeof *square));
    for (int64_t j = 0; j < k; j++) {
        square[j * k + j] = metric->cost[j];
        for (int64_t i = j + 1; i < k; i++) {
            const int64_t row = ql_max(metric->order[i], metric->order[j]);
            const int64_t column = ql_min(metric->order[i], metric->order[j]);
            square[j * k + i] = products[row * (row + 1) / 2 + column] * (float)(1 / tokens);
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

static bool read_factor(const ql_tensor_file *file, const ql_layer *layer, ql_metric *metric,
                        double tokens, qloom_error *error) {
    const int64_t k = layer->inputs;
    float *products = read_floats(file, layer, QL_PRODUCTS, k * (k + 1) / 2, error);
    const bool ok = products && (factor(metric, products, tokens) ||
                                 QL_TENSOR_FAULT(error, file->path, layer->name,
                                                 "its covariance is not positive definite"));
    free(products);
    return ok;
}

bool ql_read_metric(const ql_tensor_file *file, const ql_layer *layer, ql_metric *metric,
                    qloom_error *error) {
    const size_t k = (size_t)layer->inputs;
    *metric = (ql_metric){.inputs = layer->inputs,
                          .order = ql_allocate(k * sizeof(int32_t)),
                          .cost = ql_allocate(k * sizeof(float)),
                          .power = ql_need(calloc(k, sizeof(float))),
                          .importance = ql_allocate(k * sizeof(float)),
                          .sensitivity = NAN};
    const bool is_multiplied = ql_find_statistic(file, layer->name, QL_SQUARES) != NULL;
    double tokens = 1, of_lookup = 0;
    if (!read_sensitivity(file, layer, QL_SENSITIVITY, &metric->sensitivity, error) ||
        !read_sensitivity(file, layer, QL_LOOKUP_SENSITIVITY, &of_lookup, error) ||
        (is_multiplied && !read_power(file, layer, metric, &tokens, error)))
        return false;

    /* To a row that is looked up, every weight matters alike, as it would to white inputs. */
    if (!is_multiplied) metric->sensitivity = of_lookup;
    const double share = metric->sensitivity > 0 ? of_lookup / metric->sensitivity : 0;
    rank_inputs(metric, share / (double)k);
    if (ql_find_statistic(file, layer->name, QL_PRODUCTS) &&
        !read_factor(file, layer, metric, tokens, error))
        return false;
    for (size_t j = 0; j < k; j++) metric->importance[metric->order[j]] = metric->cost[j];
    ql_normalize_importance(metric->importance, layer->inputs);
    return true;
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
    double total = 0;
    for (const float *row = terms; row < terms + rows * k; row += k)
        for (int64_t j = 0; j < k; j++) total += (double)metric->cost[j] * row[j] * row[j];
    free(terms);
    return total / (double)rows;
}
