/* Times a scheme's matmul, once for each shape that the model has. */
#include <math.h>

#include "measure/explore/explore.h"
#include "measure/timing/layer.h"
#include "models/memory.h"

static double time_product(const ql_exploration *exploration, ql_candidate *candidate, size_t index,
                           ql_speed speed) {
    const ql_matrix *matrix = &exploration->matrices[index];
    const ql_timed_layer layer = {
        .scheme = &ql_scheme_for(candidate, matrix)->scheme,
        .transposed = candidate->transposed,
        .shape = {speed == QL_BATCH ? exploration->batch : 1, matrix->n, matrix->k},
        .bytes = candidate->cells[index].score.bytes,
        .model_bytes = candidate->total.bytes,
        .parallel = exploration->parallel,
    };
    qloom_matmul_info info;
    qloom_error error;
    const double seconds = ql_time_layer(&layer, &info, &error);
    if (!isnan(seconds)) {
        candidate->isa = info.isa;
        candidate->path = info.float_path ? "float" : "int8";
    } else if (!candidate->no_matmul) {
        candidate->no_matmul = ql_format_text("%s", error.message);
    }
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
    candidate->total = ql_total_of(cells, exploration->matrix_count); /* for its bytes */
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
