/* Every scheme decodes as base + step × level, so its own kernels tell all that is needed of it. */
#include "models/feedback.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/counts.h"
#include "models/memory.h"
#include "models/plan/plan.h"
#include "scheme/scheme.h"

/* Rows go through side by side, a tile at a time, and inputs in runs that one product updates. */
enum { TILE = 128, RUN = 32, ROWS_A_LINE = 16 };

bool ql_run_held(const ql_held *held, qloom_op op, const void *in, void *out, qloom_error *error) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = held->isa};
    qloom_call call = {.size = sizeof call, .shape = held->shape, .in = in, .out = out};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) call.field[field] = held->part[field];
    qloom_kernel kernel;
    qloom_plan plan = {.size = sizeof plan};
    if (qloom_lookup(&kernel, held->scheme, op, QLOOM_F32, &options, error) ||
        qloom_get_plan(&kernel, &call, &plan, error))
        return false;
    call.scratch = ql_allocate(plan.scratch_size);
    call.scratch_size = plan.scratch_size;
    const qloom_status status = qloom_run(&kernel, &call, held->parallel, error);
    free(call.scratch);
    return status == QLOOM_OK;
}

/* OpenBLAS that is built without threads has no locks either. */
void ql_share_blas_tasks(const qloom_parallel *parallel, qloom_task *task, void *argument,
                         size_t count) {
    if (parallel && openblas_get_parallel() != OPENBLAS_SEQUENTIAL)
        parallel->run(parallel->context, task, argument, count);
    else
        for (size_t i = 0; i < count; i++) task(argument, i, 0);
}

bool ql_takes_feedback(const qloom_scheme *scheme) {
    const ql_format *format = &ql_scheme_of(scheme)->format;
    return format->bits <= 8 && format->field[QLOOM_SUM].placement == QL_ABSENT;
}

/* ---- The levels, as a ladder from 0 to 1 ---- */

typedef struct ladder_rung {
    float height;
    uint8_t code;
} ladder_rung;

typedef struct ladder {
    ladder_rung rung[QL_MAX_LEVELS];
    int count;
    bool is_even;
} ladder;

static int compare_rungs(const void *left, const void *right) {
    const ladder_rung *a = left, *b = right;
    return a->height != b->height ? (a->height > b->height ? 1 : -1) : a->code - b->code;
}

static ladder ladder_of(const qloom_scheme *scheme) {
    const ql_scheme *parsed = ql_scheme_of(scheme);
    float levels[QL_MAX_LEVELS];
    const int count = (int)qloom_scheme_levels(scheme, levels, QL_MAX_LEVELS);
    ladder found = {.is_even = parsed->element == QL_ELEMENT_INT};
    const int last = found.is_even ? parsed->hi : count - 1;
    for (int code = found.is_even ? parsed->lo : 0; code <= last; code++) {
        const float level = levels[(code + count) % count];
        if (isfinite(level)) found.rung[found.count++] = (ladder_rung){level, (uint8_t)code};
    }
    qsort(found.rung, (size_t)found.count, sizeof *found.rung, compare_rungs);
    const float foot = found.rung->height, span = found.rung[found.count - 1].height - foot;
    for (int i = 0; i < found.count; i++)
        found.rung[i].height = span > 0 ? (found.rung[i].height - foot) / span : 0;
    return found;
}

static const ladder_rung *nearest_rung(const ladder *levels, float height) {
    const float within = height > 0 ? (height < 1 ? height : 1) : 0;
    const ladder_rung *rung = levels->rung;
    if (levels->is_even) return rung + (int)(within * (float)(levels->count - 1) + 0.5F);
    for (int left = levels->count; left > 1; left -= left / 2) {
        const ladder_rung *above = rung + left / 2;
        rung = 2 * within > above[-1].height + above->height ? above : rung;
    }
    return rung;
}

/* ---- Choosing codes ---- */

typedef struct feedback {
    const ql_metric *metric;
    ladder levels;
    int64_t rows, row_pitch, input_pitch;
    int32_t *place;                    /* of each input in the metric's order */
    const float *weights, *foot, *top; /* the last two: what the ladder's ends decode to */
    uint8_t *codes;
} feedback;

/* One input of a tile's rows. */
typedef struct tile_input {
    float weight[TILE], foot[TILE], span[TILE], error[TILE];
    uint8_t code[TILE];
} tile_input;

enum { INPUT_PITCH = sizeof(tile_input) / sizeof(float) };

static void load_tile(const feedback *job, int64_t first, int rows, tile_input *tile) {
    for (int begin = 0; begin < rows; begin += ROWS_A_LINE) {
        const int end = (int)ql_min(begin + ROWS_A_LINE, rows);
        for (int64_t input = 0; input < job->metric->inputs; input++) {
            tile_input *into = &tile[job->place[input]];
            for (int row = begin; row < end; row++) {
                const int64_t at = (first + row) * job->row_pitch + input * job->input_pitch;
                into->weight[row] = job->weights[at];
                into->foot[row] = job->foot[at];
                into->span[row] = job->top[at] - job->foot[at];
            }
        }
    }
}

/* Its `error` holds what it should make up for, and then its own. */
static void round_input(const ladder *levels, int rows, tile_input *input) {
    float heights[TILE];
    for (int row = 0; row < rows; row++)
        heights[row] =
            (input->weight[row] + input->error[row] - input->foot[row]) / input->span[row];
    for (int row = 0; row < rows; row++) {
        const ladder_rung *rung = nearest_rung(levels, heights[row]);
        input->code[row] = rung->code;
        input->error[row] = input->weight[row] - input->foot[row] - input->span[row] * rung->height;
    }
}

/* The strongest input goes first, since the most others can then make up for it. */
static void round_tile(const feedback *job, int rows, tile_input *tile) {
    const blasint k = (blasint)job->metric->inputs;
    const float *factor = job->metric->factor;
    for (blasint end = k; end > 0; end -= RUN) {
        const blasint begin = (blasint)ql_max(end - RUN, 0);
        if (end < k)
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, end - begin, rows, k - end, 1,
                        factor + (int64_t)begin * k + end, k, tile[end].error, INPUT_PITCH, 0,
                        tile[begin].error, INPUT_PITCH);
        for (blasint j = end - 1; j >= begin; j--) {
            if (j + 1 < end)
                cblas_sgemv(CblasRowMajor, CblasTrans, end - j - 1, rows, 1, tile[j + 1].error,
                            INPUT_PITCH, factor + (int64_t)j * k + j + 1, 1, 1, tile[j].error, 1);
            round_input(&job->levels, rows, &tile[j]);
        }
    }
}

static void feed_tile(void *argument, size_t index, size_t worker) {
    (void)worker;
    const feedback *job = argument;
    const int64_t first = (int64_t)index * TILE, inputs = job->metric->inputs;
    const int rows = (int)ql_min(TILE, job->rows - first);
    tile_input *tile = ql_need(calloc((size_t)inputs, sizeof *tile));
    load_tile(job, first, rows, tile);
    round_tile(job, rows, tile);
    for (int row = 0; row < rows; row++)
        for (int64_t input = 0; input < inputs; input++)
            job->codes[(first + row) * job->row_pitch + input * job->input_pitch] =
                tile[job->place[input]].code[row];
    free(tile);
}

static void feed_tiles(feedback *job, const qloom_parallel *parallel) {
    job->place = ql_allocate((size_t)job->metric->inputs * sizeof *job->place);
    for (int32_t j = 0; j < job->metric->inputs; j++) job->place[job->metric->order[j]] = j;
    ql_share_blas_tasks(parallel, feed_tile, job, (size_t)ql_ceil_div(job->rows, TILE));
    free(job->place);
}

/* One matrix after another, each with its expert's metric. */
static bool feed_matrices(const feedback *job, const ql_held *held, ql_metric *metric,
                          int64_t expert, qloom_error *error) {
    const int64_t step = job->rows * metric->inputs;
    feedback part = *job;
    for (int64_t i = 0; i < ql_experts_in(&held->shape); i++) {
        if (!ql_choose_expert(metric, expert + i, error)) return false;
        feed_tiles(&part, held->parallel);
        part.weights += step, part.foot += step, part.top += step, part.codes += step;
    }
    return true;
}

/* ---- Through the scheme's kernels ---- */

static int64_t elements_of(const ql_held *held) {
    const int64_t *last_two = held->shape.extent + held->shape.rank - 2;
    return ql_experts_in(&held->shape) * last_two[0] * last_two[1];
}

/* Decodes the matrix as if all its codes were one. */
static bool decode_as(const ql_held *held, uint8_t code, uint8_t *codes, float *values,
                      qloom_error *error) {
    memset(codes, code, (size_t)elements_of(held));
    return ql_run_held(held, QLOOM_PACK, codes, held->part[QL_DATA], error) &&
           ql_run_held(held, QLOOM_DEQUANTIZE, held->part[QL_DATA], values, error);
}

bool ql_feed_back(const ql_held *held, const float *weights, ql_metric *metric, int64_t expert,
                  qloom_error *error) {
    qloom_sizes sizes = {.size = sizeof sizes};
    if (qloom_get_sizes(held->scheme, QLOOM_F32, &held->shape, 0, &sizes, error)) return false;
    ql_held opened = *held;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sizes.field[field].is_inline)
            opened.part[field] = ql_allocate(sizes.field[field].bytes);

    const int64_t count = elements_of(held);
    const int64_t rows = count / ql_experts_in(&held->shape) / metric->inputs;
    const bool runs_down = ql_lies_k_by_n(held->scheme);
    float *ends = ql_allocate(2 * (size_t)count * sizeof *ends);
    feedback job = {metric,
                    ladder_of(held->scheme),
                    rows,
                    .row_pitch = runs_down ? 1 : metric->inputs,
                    .input_pitch = runs_down ? rows : 1,
                    .weights = weights,
                    .foot = ends,
                    .top = ends + count,
                    .codes = ql_allocate((size_t)count)};
    const ladder_rung *foot = job.levels.rung, *top = foot + job.levels.count - 1;
    bool ok = ql_run_held(&opened, QLOOM_UNPACK, held->part[QL_DATA], job.codes, error) &&
              decode_as(&opened, foot->code, job.codes, ends, error) &&
              decode_as(&opened, top->code, job.codes, ends + count, error) &&
              feed_matrices(&job, held, metric, expert, error) &&
              ql_run_held(&opened, QLOOM_PACK, job.codes, held->part[QL_DATA], error);

    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sizes.field[field].is_inline) free(opened.part[field]);
    free(job.codes);
    free(ends);
    return ok;
}
