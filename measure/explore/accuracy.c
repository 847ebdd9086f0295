/* Takes a matrix through each scheme and back, and measures what is lost. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "generator/disk.h"
#include "measure/explore/explore.h"
#include "measure/timing/timing.h"
#include "measure/timing/workload.h"
#include "models/containers/span.h"
#include "models/convert.h"
#include "models/memory.h"
#include "scheme/scheme.h"

static const ql_effort QUANTIZE_EFFORT = {.rounds = 2, .batch_seconds = 2e-4};

/* ---- One scheme ---- */

typedef struct round_trip {
    ql_workload work;
    const float *original;
    float *decoded;
    const ql_matrix *matrix;
    bool transposed; /* those two are [K, N] */
} round_trip;

/* Returns the bytes that a file would hold, or -1. */
static int64_t make_room(ql_workload *work, const ql_weight *weight, qloom_error *error) {
    qloom_array arrays[QL_PARTS];
    if (!ql_weight_arrays(weight, &work->call.shape, arrays, error)) return -1;
    size_t bytes = 0;
    for (int part = 0; part < QL_PARTS; part++) {
        if (!arrays[part].present) continue;
        void **room = part == QL_DATA ? &work->data : &work->call.field[part];
        *room = ql_need(ql_buffer(&work->buffers, arrays[part].bytes));
        bytes += arrays[part].bytes;
    }
    return (int64_t)bytes;
}

static bool run(ql_workload *work, qloom_op op, const void *in, void *out, qloom_error *error) {
    qloom_plan plan = {.size = sizeof plan};
    work->call.in = in;
    work->call.out = out;
    if (qloom_lookup(&work->kernel, work->scheme, op, QLOOM_F32, NULL, error) ||
        qloom_get_plan(&work->kernel, &work->call, &plan, error))
        return false;
    work->call.scratch = ql_need(ql_buffer(&work->buffers, plan.scratch_size));
    work->call.scratch_size = plan.scratch_size;
    return qloom_run(&work->kernel, &work->call, work->parallel, error) == QLOOM_OK;
}

static double time_again(ql_workload *work) {
    if (strcmp(qloom_kernel_isa(&work->kernel), "interpreter") == 0) return NAN;
    ql_timed timed = {.run = ql_workload_run, .context = work};
    ql_time(&timed, 1, QUANTIZE_EFFORT);
    return timed.seconds;
}

/* Counts each input by its importance over the mean. */
static void weigh(const round_trip *trip, ql_score *score) {
    const ql_matrix *matrix = trip->matrix;
    double total = 0;
    for (int64_t input = 0; input < matrix->k; input++) total += matrix->importance[input];
    score->signal = score->noise = 0;
    for (int64_t i = 0; i < score->elements; i++) {
        const int64_t input = trip->transposed ? i / matrix->n : i % matrix->k;
        const double share = matrix->importance[input] * ((double)matrix->k / total);
        const double weight = trip->original[i], error = trip->decoded[i] - weight;
        score->signal += share * weight * weight;
        score->noise += share * error * error;
    }
}

static bool travel(round_trip *trip, const ql_weight *weight, ql_score *score, qloom_error *error) {
    ql_workload *work = &trip->work;
    const ql_format *format = &ql_scheme_of(work->scheme)->format;
    if (format->blocking == QL_BLOCK_MAP || format->table_size > 0)
        return QL_FAILED(error, "it takes a table or a group index at run time; write the levels "
                                "as element=table(...) and the blocks as block=N");
    const ql_layer layer = ql_layer_of(weight);
    if (layer.inputs == trip->matrix->k)
        work->call.field[QLOOM_IMPORTANCE] = trip->matrix->importance;
    const int64_t bytes = make_room(work, weight, error);
    if (bytes < 0 || !run(work, QLOOM_QUANTIZE, trip->original, work->data, error)) return false;
    const double seconds = time_again(work);
    if (!run(work, QLOOM_DEQUANTIZE, work->data, trip->decoded, error)) return false;

    const int64_t count = (int64_t)work->elements;
    ql_damage damage = {0};
    ql_add_damage(&damage, trip->original, QLOOM_F32, trip->decoded, count, work->parallel);
    *score =
        (ql_score){1, count, bytes, damage.signal, damage.noise, .largest = damage.largest_error};
    score->seconds[QL_QUANTIZING] = seconds;
    if (trip->matrix->importance) weigh(trip, score);
    return isfinite(score->noise) ||
           QL_FAILED(error, "some weights decode to NaN or Inf; try a wider type of scale");
}

/* ---- One matrix ---- */

typedef struct specimen {
    const ql_matrix *matrix;
    float *stored, *turned; /* the second is made when a candidate first needs it */
    float *decoded;
} specimen;

static qloom_shape shape_of(const ql_matrix *matrix, bool transposed) {
    return transposed ? (qloom_shape){2, {matrix->k, matrix->n}}
                      : (qloom_shape){2, {matrix->n, matrix->k}};
}

static const float *values_of(specimen *s, bool transposed) {
    if (transposed == s->matrix->transposed) return s->stored;
    const qloom_shape shape = shape_of(s->matrix, s->matrix->transposed);
    if (s->turned) return s->turned;
    s->turned = ql_allocate((size_t)(s->matrix->n * s->matrix->k) * sizeof *s->turned);
    ql_exchange_axes(s->turned, s->stored, &shape, sizeof *s->turned);
    return s->turned;
}

static ql_attempt try_candidate(specimen *s, const ql_candidate *candidate,
                                const qloom_parallel *parallel) {
    const ql_weight weight = {.shape = shape_of(s->matrix, candidate->transposed),
                              .dtype = s->matrix->weight->dtype,
                              .scheme = ql_scheme_for(candidate, s->matrix)};
    round_trip trip = {
        .work = {.scheme = &weight.scheme->scheme,
                 .parallel = parallel,
                 .elements = (size_t)(s->matrix->n * s->matrix->k),
                 .call = {sizeof(qloom_call), .shape = weight.shape}},
        .original = values_of(s, candidate->transposed),
        .decoded = s->decoded,
        .matrix = s->matrix,
        .transposed = candidate->transposed,
    };
    ql_attempt cell = {0};
    qloom_error error;
    if (!travel(&trip, &weight, &cell.score, &error))
        cell = (ql_attempt){.misfit = ql_format_text("%s", error.message)};
    ql_workload_close(&trip.work);
    return cell;
}

bool ql_try_matrix(ql_exploration *exploration, size_t index, qloom_error *error) {
    const ql_matrix *matrix = &exploration->matrices[index];
    const qloom_parallel *parallel = exploration->parallel;
    specimen s = {matrix, .stored = ql_load_matrix(matrix, parallel, error)};
    if (!s.stored) return false;
    s.decoded = ql_allocate((size_t)(matrix->n * matrix->k) * sizeof *s.decoded);

    const bool finite = ql_find_nonfinite(s.stored, QLOOM_F32, matrix->n * matrix->k, parallel) < 0;
    for (size_t i = 0; i < exploration->candidate_count; i++) {
        ql_candidate *candidate = &exploration->candidates[i];
        if (finite)
            candidate->cells[index] = try_candidate(&s, candidate, parallel);
        else
            candidate->cells[index].misfit = ql_format_text("the tensor holds NaN or Inf");
    }
    free(s.stored);
    free(s.turned);
    free(s.decoded);
    return true;
}
