/* How errors in a layer's weights show in its outputs, and in the model's predictions. */
#ifndef QL_METRIC_H
#define QL_METRIC_H

#include "models/statistics/statistics.h"

/* With a row's errors e taken in `order`, its output's mean squared error is the sum over j of
 * cost[j] (e[j] + the sum over i > j of factor[j][i] e[i])². That is the Cholesky form of the
 * covariance of the layer's inputs. */
typedef struct ql_metric {
    const ql_tensor_file *file;
    ql_layer layer;
    bool is_by_expert; /* each has its own covariance, and until one is chosen there is no factor */
    int64_t expert;    /* that the rest is about, or QL_ALL_EXPERTS */

    int64_t inputs;
    int run;        /* neighbouring inputs that stay together in the order */
    int32_t *order; /* from the faintest input to the strongest */
    float *cost;
    float *factor; /* inputs × inputs; NULL if there is no covariance */
    /* These two are in the layer's own order. */
    float *power;        /* each input's mean square */
    float *importance;   /* the costs, as a scale search takes them */
    double sensitivity;  /* divergence for each unit of that error in every row; NaN if unknown */
    double lookup_power; /* of white inputs that would matter as much as its rows' look-ups do */
} ql_metric;

/* Of all experts together, and whole runs. The metric must be freed whether or not this succeeds.
 */
bool ql_read_metric(const ql_tensor_file *file, const ql_layer *layer, int run, ql_metric *metric,
                    qloom_error *error);
void ql_free_metric(ql_metric *metric);

/* Makes it one expert's, if it goes by expert. */
bool ql_choose_expert(ql_metric *metric, int64_t expert, qloom_error *error);

/* With the experts' tokens in a row, chooses the one that has the token at that share of it. */
bool ql_choose_expert_at(ql_metric *metric, double share, qloom_error *error);

/* That mean squared error, averaged over rows of errors in the layer's own order. */
double ql_output_error(const ql_metric *metric, const float *errors, int64_t rows);

#endif
