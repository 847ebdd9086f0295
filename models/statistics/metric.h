/* How errors in a layer's weights show in its outputs, and in the model's predictions. */
#ifndef QL_METRIC_H
#define QL_METRIC_H

#include "models/statistics/statistics.h"

/* With a row's errors e taken in `order`, its output's mean squared error is the sum over j of
 * cost[j] (e[j] + the sum over i > j of factor[j][i] e[i])². That is the Cholesky form of the
 * covariance of the layer's inputs. */
typedef struct ql_metric {
    int64_t inputs;
    int32_t *order; /* from the faintest input to the strongest */
    float *cost;
    float *factor; /* inputs × inputs; NULL if there is no covariance */
    /* These two are in the layer's own order. */
    float *power;       /* each input's mean square */
    float *importance;  /* the costs, as a scale search takes them */
    double sensitivity; /* divergence for each unit of that error in every row; NaN if unknown */
} ql_metric;

/* The metric must be freed whether or not this succeeds. */
bool ql_read_metric(const ql_tensor_file *file, const ql_layer *layer, ql_metric *metric,
                    qloom_error *error);
void ql_free_metric(ql_metric *metric);

/* That mean squared error, averaged over rows of errors in the layer's own order. */
double ql_output_error(const ql_metric *metric, const float *errors, int64_t rows);

#endif
