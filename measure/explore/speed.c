/* Times a scheme's matmul, once for each shape that the model has. */
#include <math.h>

#include "measure/explore/explore.h"
#include "measure/timing/product.h"
#include "measure/timing/timing.h"
#include "models/memory.h"

static const ql_effort PRODUCT_EFFORT = {.rounds = 5, .batch_seconds = 2e-3};

/* A tall matrix is timed on a part of its rows: as many of these as hold about so many weights. */
enum { ROW_STEP = 256, TIMED_WEIGHTS = 4 << 20 };

/* At M=1 a layer waits for its weights, which the rest of the model has pushed out of the cache.
 * So the product goes through copies that add up to the model's size, up to this. */
enum { MOST_COLD_BYTES = 64 << 20, MOST_COPIES = 256 };

static int64_t timed_rows(const ql_matrix *matrix) {
    const int64_t enough = (TIMED_WEIGHTS / matrix->k / ROW_STEP + 1) * ROW_STEP;
    return matrix->n < enough ? matrix->n : enough;
}

static size_t cold_bytes(const ql_candidate *candidate, const ql_score *score) {
    return (size_t)fmin(fmin((double)candidate->total.bytes, MOST_COLD_BYTES),
                        (double)score->bytes * MOST_COPIES);
}

static double time_product(const ql_exploration *exploration, ql_candidate *candidate, size_t index,
                           ql_speed speed) {
    const ql_matrix *matrix = &exploration->matrices[index];
    const bool is_batch = speed == QL_BATCH;
    ql_timed_product product = {
        .scheme = &ql_scheme_for(candidate, matrix)->scheme,
        .shape = {is_batch ? exploration->batch : 1, timed_rows(matrix), matrix->k},
        .options = {.no_interpreter = 1, .repacked = 1, .transposed = candidate->transposed},
        .cold_bytes = is_batch ? 0 : cold_bytes(candidate, &candidate->cells[index].score),
        .parallel = exploration->parallel,
    };
    double seconds = NAN;
    qloom_error error;
    if (ql_product_open(&product, &error) == QLOOM_OK) {
        ql_timed timed = {.run = ql_product_run, .context = &product};
        ql_time(&timed, 1, PRODUCT_EFFORT);
        seconds = timed.seconds * (double)matrix->n / (double)product.shape.n;
        seconds /= (double)product.copies;
        candidate->isa = product.info.isa;
        candidate->path = product.info.float_path ? "float" : "int8";
    } else if (!candidate->no_matmul) {
        candidate->no_matmul = ql_format_text("%s", error.message);
    }
    ql_product_close(&product);
    return seconds;
}

/* The first matrix that the candidate fits and that takes as long as this one. */
static size_t first_alike(const ql_exploration *exploration, const ql_candidate *candidate,
                          size_t index) {
    const ql_matrix *matrices = exploration->matrices, *matrix = &matrices[index];
    size_t i = 0;
    while (candidate->cells[i].misfit || matrices[i].n != matrix->n || matrices[i].k != matrix->k ||
           matrices[i].weight->dtype != matrix->weight->dtype)
        i++;
    return i;
}

void ql_time_products(const ql_exploration *exploration, ql_candidate *candidate) {
    ql_attempt *cells = candidate->cells;
    candidate->total = ql_total_of(cells, exploration->matrix_count); /* for cold_bytes */
    for (size_t i = 0; i < exploration->matrix_count; i++) {
        if (cells[i].misfit) continue;
        const size_t first = first_alike(exploration, candidate, i);
        for (ql_speed speed = QL_ONE_ROW; speed <= QL_BATCH; speed++)
            cells[i].score.seconds[speed] = first < i
                                                ? cells[first].score.seconds[speed]
                                                : time_product(exploration, candidate, i, speed);
    }
    candidate->total = ql_total_of(cells, exploration->matrix_count);
}
