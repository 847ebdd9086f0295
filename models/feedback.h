/* Error feedback, as in GPTQ: each code is chosen to make up for the errors of those before it. */
#ifndef QL_FEEDBACK_H
#define QL_FEEDBACK_H

#include "models/model.h"
#include "models/statistics/metric.h"

/* A quantized matrix in memory, or a stack of them. */
typedef struct ql_held {
    const qloom_scheme *scheme;
    qloom_shape shape;
    void *part[QL_PARTS];
    const qloom_parallel *parallel;
    const char *isa; /* as in qloom_lookup_options */
} ql_held;

/* Runs an operation with those parameters. Its floats are f32. */
bool ql_run_held(const ql_held *held, qloom_op op, const void *in, void *out, qloom_error *error);

/* Runs tasks that call BLAS, at once if that is safe. `parallel` may be NULL. */
void ql_share_blas_tasks(const qloom_parallel *parallel, qloom_task *task, void *argument,
                         size_t count);

/* The kernels that feedback runs. */
enum { QL_FEEDBACK_OPS = 1 << QLOOM_DEQUANTIZE | 1 << QLOOM_PACK | 1 << QLOOM_UNPACK };

/* Codes above 8 bits have nothing to gain, and a stored sum would no longer be theirs. */
bool ql_takes_feedback(const qloom_scheme *scheme);

/* How many neighbouring inputs get their codes at once: more than one only from a grid. */
int ql_feedback_run(const qloom_scheme *scheme);

/* Chooses the codes of finite weights again, and keeps their scales. The metric's layer has a
 * covariance and the scheme's run, and `expert` is that of the first matrix. */
bool ql_feed_back(const ql_held *held, const float *weights, ql_metric *metric, int64_t expert,
                  qloom_error *error);

#endif
