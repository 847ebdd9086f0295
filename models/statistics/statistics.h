/* What calibration found out about a model's layers, from a file of docs/quality.md. */
#ifndef QL_STATISTICS_H
#define QL_STATISTICS_H

#include "models/containers/tensor_file.h"

/* What follows a weight's name. The first two are llama-imatrix's. */
#define QL_SQUARES ".in_sum2"
#define QL_COUNTS ".counts"
#define QL_PRODUCTS ".in_products"
#define QL_SENSITIVITY ".sensitivity"
#define QL_LOOKUP_SENSITIVITY ".lookup_sensitivity"

enum { QL_ALL_EXPERTS = -1 };

/* A weight, as its statistics see it. */
typedef struct ql_layer {
    const char *name;
    int64_t inputs;
    int64_t experts;
} ql_layer;

static inline int64_t ql_experts_in(const qloom_shape *shape) {
    return shape->rank == 3 ? shape->extent[0] : 1;
}

/* As ql_file_open, but it reads llama-imatrix's legacy files too. */
bool ql_open_statistics(ql_tensor_file *file, const char *path, qloom_error *error);

/* The tensor that is named as the weight and then the suffix, or NULL. */
const ql_tensor *ql_find_statistic(const ql_tensor_file *file, const char *name,
                                   const char *suffix);

/* A weight's sums of squares, or a vector of its name, or a .npy file's only one; or NULL. */
const ql_tensor *ql_find_importance(const ql_tensor_file *file, const char *name);

/* From that tensor, a float for each input of one expert or of all, to free; NULL on failure. */
float *ql_read_importance(const ql_tensor *stored, const ql_layer *layer, int64_t expert,
                          qloom_error *error);

/* Scales it to about 1, and caps what dwarfs the rest. */
void ql_normalize_importance(float *values, int64_t count);

/* ---- legacy.c ---- */

bool ql_is_legacy_imatrix(const ql_disk_file *disk);
bool ql_read_legacy_imatrix(ql_tensor_file *file, qloom_error *error);

#endif
