/* qloom-calibrate: runs a GGUF model on a text in llama.cpp, and writes down what its layers see.
 */
#ifndef QL_CALIBRATE_H
#define QL_CALIBRATE_H

#include <llama.h>

#include "models/statistics/statistics.h"

typedef enum ql_use { QL_MULTIPLIED, QL_LOOKED_UP, QL_USES } ql_use;

typedef struct ql_watched {
    ql_layer layer;
    bool is_used[QL_USES];
    int64_t covariances; /* one, or one for each expert */
    /* While a pass gathers them. The last has the lower half of a square for each covariance. */
    float *squares, *counts, *products;
} ql_watched;

/* Noise to add to every output of one use of one layer. */
typedef struct ql_noise {
    const ql_watched *target; /* or NULL */
    ql_use use;
    float size; /* 0 until the first outputs suggest one */
    uint64_t state;
} ql_noise;

typedef struct ql_calibration {
    struct llama_model *model;
    struct llama_context *context;
    llama_token *tokens;
    int token_count, window;
    ql_watched *layers;
    size_t count;
    json_t *positions; /* name: index in `layers` */
    ql_noise noise;
} ql_calibration;

/* ---- watch.c ---- */

/* llama.cpp's callback for each node of its graph, with the calibration as `data`. */
bool ql_watch_node(struct ggml_tensor *node, bool is_asking, void *data);

/* Runs the model on some of the text, by itself. Returns each token's logits, or NULL. */
const float *ql_run_window(ql_calibration *run, int first, int count, qloom_error *error);

/* ---- probe.c ---- */

/* What the model predicts of the start of the text, undisturbed. */
typedef struct ql_baseline {
    int tokens, vocabulary;
    float *probabilities; /* to free */
    double entropy;
} ql_baseline;

bool ql_take_baseline(ql_calibration *run, int tokens, ql_baseline *baseline, qloom_error *error);

/* The divergence from the baseline, for each unit of the variance of noise in the outputs. */
bool ql_probe(ql_calibration *run, const ql_baseline *baseline, const ql_watched *layer, ql_use use,
              float *sensitivity, qloom_error *error);

/* ---- record.c ---- */

/* Measures all of it into a file. Covariances take `memory` bytes at once, or what one needs. */
bool ql_record(ql_calibration *run, const char *path, int64_t memory, int probe_tokens,
               qloom_error *error);

#endif
