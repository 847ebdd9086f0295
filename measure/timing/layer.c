#include "measure/timing/layer.h"

#include <math.h>

#include "base/counts.h"
#include "measure/timing/timing.h"

static const ql_effort LAYER_EFFORT = {.rounds = 5, .batch_seconds = 2e-3};

/* A tall matrix is timed on a part of its rows: as many of these as hold about so many weights. */
enum { ROW_STEP = 256, TIMED_WEIGHTS = 4 << 20 };

/* At M=1 a layer waits for its weights, which the rest of the model has pushed out of the cache.
 * So the product goes through copies that add up to the model's size, up to this. */
enum { MOST_COLD_BYTES = 64 << 20, MOST_COPIES = 256 };

double ql_time_layer(const ql_timed_layer *layer, qloom_matmul_info *info, qloom_error *error) {
    const ql_product_shape shape = layer->shape;
    const int64_t rows = ql_min(shape.n, (TIMED_WEIGHTS / shape.k / ROW_STEP + 1) * ROW_STEP);
    const int64_t cold_bytes =
        ql_min(ql_min(layer->model_bytes, MOST_COLD_BYTES), layer->bytes * MOST_COPIES);
    ql_timed_product product = {
        .scheme = layer->scheme,
        .shape = {shape.m, rows, shape.k},
        .options = {.isa = layer->isa,
                    .no_interpreter = 1,
                    .repacked = 1,
                    .transposed = layer->transposed},
        .cold_bytes = shape.m > 1 ? 0 : (size_t)cold_bytes,
        .parallel = layer->parallel,
    };
    double seconds = NAN;
    if (ql_product_open(&product, error) == QLOOM_OK) {
        ql_timed timed = {.run = ql_product_run, .context = &product};
        ql_time(&timed, 1, LAYER_EFFORT);
        seconds = timed.seconds * (double)shape.n / (double)rows / (double)product.copies;
        *info = product.info;
    }
    ql_product_close(&product);
    return seconds;
}
