/* Fills the file of statistics: a few layers' inputs in each pass, and then the sensitivities. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/counts.h"
#include "generator/disk.h"
#include "measure/calibrate/calibrate.h"
#include "models/containers/span.h"
#include "models/memory.h"

static const char *const sensitivity_of[QL_USES] = {QL_SENSITIVITY, QL_LOOKUP_SENSITIVITY};

static void announce(const char *stage, size_t done, size_t total) {
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r\033[K%s: %zu of %zu", stage, done, total);
    else if (done == total || done % 16 == 0)
        fprintf(stderr, "%s: %zu of %zu\n", stage, done, total);
    if (done == total && isatty(STDERR_FILENO)) fputc('\n', stderr);
}

/* ---- The file ---- */

static bool declare(ql_tensor_file *file, const ql_layer *layer, const char *suffix,
                    qloom_shape shape, qloom_error *error) {
    char *name = ql_format_text("%s%s", layer->name, suffix);
    const bool ok = ql_file_add(file, name, ql_dtype_of(QLOOM_F32), &shape, error) != NULL;
    free(name);
    return ok;
}

static bool declare_layer(ql_tensor_file *file, const ql_watched *watched, bool probes,
                          qloom_error *error) {
    const ql_layer *layer = &watched->layer;
    const int64_t k = layer->inputs;
    for (ql_use use = 0; probes && use < QL_USES; use++)
        if (watched->is_used[use] &&
            !declare(file, layer, sensitivity_of[use], (qloom_shape){1, {1}}, error))
            return false;
    if (!watched->is_used[QL_MULTIPLIED]) return true;
    return declare(file, layer, QL_SQUARES, (qloom_shape){2, {layer->experts, k}}, error) &&
           declare(file, layer, QL_COUNTS, (qloom_shape){2, {layer->experts, 1}}, error) &&
           declare(file, layer, QL_PRODUCTS,
                   (qloom_shape){2, {watched->covariances, k * (k + 1) / 2}}, error);
}

static bool store(const ql_tensor_file *file, const ql_layer *layer, const char *suffix,
                  const float *values, qloom_error *error) {
    const ql_tensor *tensor = ql_find_statistic(file, layer->name, suffix);
    if (ql_find_nonfinite(values, QLOOM_F32, tensor->elements, NULL) >= 0)
        return QL_FAILED(error, "the inputs of '%s' hold NaN or Inf",
                         ql_printable(layer->name).text);
    return ql_write_span(&(ql_tensor_span){tensor, 0, tensor->bytes, false}, values, NULL, error);
}

/* ---- Inputs ---- */

static float *zeros(int64_t count) {
    return ql_need(calloc((size_t)count, sizeof(float)));
}

static int64_t products_in(const ql_watched *watched) {
    const int64_t k = watched->layer.inputs;
    return watched->is_used[QL_MULTIPLIED] ? watched->covariances * k * k : 0;
}

static void start_gathering(ql_watched *watched) {
    if (!watched->is_used[QL_MULTIPLIED]) return;
    watched->squares = zeros(watched->layer.experts * watched->layer.inputs);
    watched->counts = zeros(watched->layer.experts);
    watched->products = zeros(products_in(watched));
}

static bool store_inputs(const ql_tensor_file *file, const ql_watched *watched,
                         qloom_error *error) {
    const ql_layer *layer = &watched->layer;
    const int64_t k = layer->inputs;
    float *packed = watched->products;
    for (int64_t row = 0; row < watched->covariances * k; packed += row++ % k + 1)
        memmove(packed, watched->products + row * k, (size_t)(row % k + 1) * sizeof *packed);
    return store(file, layer, QL_SQUARES, watched->squares, error) &&
           store(file, layer, QL_COUNTS, watched->counts, error) &&
           store(file, layer, QL_PRODUCTS, watched->products, error);
}

/* Takes layers from `*next` on, one at least and as many as fit, and reads the text once. */
static bool gather_pass(ql_calibration *run, const ql_tensor_file *file, int64_t memory,
                        size_t *next, qloom_error *error) {
    const size_t first = *next;
    for (int64_t taken = 0; *next < run->count; ++*next) {
        const int64_t bytes = products_in(&run->layers[*next]) * (int64_t)sizeof(float);
        if (taken && bytes && taken + bytes > memory) break;
        taken += bytes;
        start_gathering(&run->layers[*next]);
    }
    char *stage =
        ql_format_text("tokens for tensors %zu to %zu of %zu", first + 1, *next, run->count);
    bool ok = true;
    for (int at = 0; ok && at < run->token_count; at += run->window) {
        const int count = (int)ql_min(run->window, run->token_count - at);
        ok = ql_run_window(run, at, count, error) != NULL;
        if (ok) announce(stage, (size_t)at + (size_t)count, (size_t)run->token_count);
    }
    free(stage);
    for (ql_watched *watched = run->layers + first; watched < run->layers + *next; watched++) {
        ok = ok && (!watched->squares || store_inputs(file, watched, error));
        free(watched->squares);
        free(watched->counts);
        free(watched->products);
        watched->squares = watched->counts = watched->products = NULL;
    }
    return ok;
}

/* ---- Sensitivities ---- */

static bool probe_layers(ql_calibration *run, const ql_tensor_file *file, int tokens,
                         qloom_error *error) {
    ql_baseline baseline;
    bool ok = ql_take_baseline(run, tokens, &baseline, error);
    for (size_t i = 0; ok && i < run->count; i++) {
        const ql_watched *watched = &run->layers[i];
        float sensitivity;
        for (ql_use use = 0; ok && use < QL_USES; use++)
            ok = !watched->is_used[use] ||
                 (ql_probe(run, &baseline, watched, use, &sensitivity, error) &&
                  store(file, &watched->layer, sensitivity_of[use], &sensitivity, error));
        if (ok) announce("tensors probed", i + 1, run->count);
    }
    free(baseline.probabilities);
    return ok;
}

bool ql_record(ql_calibration *run, const char *path, int64_t memory, int probe_tokens,
               qloom_error *error) {
    ql_tensor_file file;
    ql_file_start(&file, path);
    bool ok = ql_run_window(run, 0, 2, error) != NULL; /* which shows how each layer is used */
    for (size_t i = 0; ok && i < run->count; i++)
        ok = declare_layer(&file, &run->layers[i], probe_tokens > 0, error);
    ok = ok && ql_file_create(&file, error);
    for (size_t next = 0; ok && next < run->count;)
        ok = gather_pass(run, &file, memory, &next, error);
    ok = ok && (!probe_tokens || probe_layers(run, &file, probe_tokens, error)) &&
         ql_file_commit(&file, error);
    ql_file_close(&file);
    return ok;
}
