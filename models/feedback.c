/* Every scheme decodes as base + step × level, so its own kernels tell all that is needed of it. */
#include "models/feedback.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "abi/codelet.h"
#include "api/kernel.h"
#include "base/counts.h"
#include "interpreter/grid.h"
#include "models/memory.h"
#include "models/plan/plan.h"
#include "scheme/scheme.h"

/* Rows go through side by side, a tile at a time, and inputs in batches that one product updates.
 */
enum { TILE = 128, BATCH = 32, ROWS_A_LINE = 16 };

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

int ql_feedback_run(const qloom_scheme *scheme) {
    return (int)ql_max(ql_scheme_of(scheme)->format.vectors.run, 1);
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
    ql_kernel
        grid; /* that quantizes, if the codes are a grid's: its ladder's top is a level of 1 */
} feedback;

/* One input of a tile's rows. */
typedef struct tile_input {
    float weight[TILE], foot[TILE], span[TILE], error[TILE];
    uint8_t code[TILE];
} tile_input;

enum {
    INPUT_PITCH = sizeof(tile_input) / sizeof(float),
    MOST_COLUMNS = QL_LONGEST_GRID_BLOCK * 16 /* floats of a run, in the widest vectors */
};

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

/* The generated search takes a row to each lane of its columns, and the interpreter's one row. */
static void encode_run(const ql_kernel *kernel, const float *weights, int rows, tile_input *run) {
    const int length = kernel->scheme->format.vectors.run;
    const int lanes = kernel->codelets ? kernel->codelets->gather.lanes : 1;
    float values[MOST_COLUMNS], spread[MOST_COLUMNS];
    int32_t codes[MOST_COLUMNS];
    for (int i = 0; i < length * lanes; i++) spread[i] = weights[i / lanes];
    for (int first = 0; first < rows; first += lanes) {
        for (int i = 0; i < length; i++)
            for (int lane = 0, row = first; lane < lanes; lane++, row++)
                values[i * lanes + lane] =
                    (run[i].weight[row] + run[i].error[row]) / run[i].span[row];
        if (kernel->codelets) {
            kernel->codelets->book->encode(values, spread, (size_t)length, codes);
        } else {
            uint8_t bytes[QL_LONGEST_GRID_BLOCK];
            ql_grid_encode(kernel->scheme, values, spread, length, bytes);
            for (int i = 0; i < length; i++) codes[i] = bytes[i];
        }
        for (int i = 0; i < length; i++)
            for (int lane = 0; lane < lanes; lane++)
                run[i].code[first + lane] = (uint8_t)codes[i * lanes + lane];
    }
}

/* As round_input. The run aims at the point that would cancel all that it should make up for, and
 * each input's miss weighs what it would cost alone. */
static void round_run(const feedback *job, int64_t first, int rows, tile_input *run) {
    const int64_t k = job->metric->inputs;
    const int length = job->metric->run;
    const float *factor = job->metric->factor + first * k + first,
                *cost = job->metric->cost + first;
    float weights[QL_LONGEST_GRID_BLOCK] = {0};
    cblas_strsm(CblasRowMajor, CblasLeft, CblasUpper, CblasNoTrans, CblasUnit, length, rows, 1,
                factor, (blasint)k, run->error, INPUT_PITCH);
    for (int j = 0; j < length; j++)
        for (int i = j; i < length; i++)
            weights[i] += cost[j] / cost[0] * factor[j * k + i] * factor[j * k + i];
    encode_run(&job->grid, weights, rows, run);
    const float *levels = job->grid.scheme->levels;
    for (tile_input *input = run; input < run + length; input++)
        for (int row = 0; row < rows; row++)
            input->error[row] = input->weight[row] - input->span[row] * levels[input->code[row]];
}

/* The strongest input goes first, since the most others can then make up for it. */
static void round_tile(const feedback *job, int rows, tile_input *tile) {
    const blasint k = (blasint)job->metric->inputs, run = job->metric->run;
    const blasint batch = (blasint)ql_max(BATCH, run);
    const float *factor = job->metric->factor;
    for (blasint end = k; end > 0; end -= batch) {
        const blasint begin = (blasint)ql_max(end - batch, 0);
        if (end < k)
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, end - begin, rows, k - end, 1,
                        factor + (int64_t)begin * k + end, k, tile[end].error, INPUT_PITCH, 0,
                        tile[begin].error, INPUT_PITCH);
        for (blasint done = end; done > begin; done -= run) {
            for (blasint j = done - run; j < done && done < end; j++)
                cblas_sgemv(CblasRowMajor, CblasTrans, end - done, rows, 1, tile[done].error,
                            INPUT_PITCH, factor + (int64_t)j * k + done, 1, 1, tile[j].error, 1);
            if (run > 1)
                round_run(job, done - run, rows, &tile[done - run]);
            else
                round_input(&job->levels, rows, &tile[done - 1]);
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

static bool find_ends(const ql_held *held, feedback *job, float *ends, qloom_error *error) {
    const ladder_rung *foot = job->levels.rung, *top = foot + job->levels.count - 1;
    return decode_as(held, foot->code, job->codes, ends, error) &&
           decode_as(held, top->code, job->codes, ends + elements_of(held), error);
}

/* A grid has no such matrices, but its levels start from 0, so the codes that it has will do. */
static bool find_steps(const ql_held *held, feedback *job, float *ends, qloom_error *error) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = held->isa};
    const ql_scheme *scheme = ql_scheme_of(held->scheme);
    const int64_t count = elements_of(held), run = scheme->format.vectors.run;
    float *steps = ends + count;
    if (ql_find_kernel(&job->grid, scheme, QLOOM_QUANTIZE, QLOOM_F32, &options, error) ||
        !ql_run_held(held, QLOOM_DEQUANTIZE, held->part[QL_DATA], steps, error))
        return false;
    memset(ends, 0, (size_t)count * sizeof *ends);
    for (int64_t first = 0; first < count; first += run) {
        int64_t known = first;
        while (known + 1 < first + run && scheme->levels[job->codes[known]] == 0) known++;
        const float step = steps[known] == 0 ? 0 : steps[known] / scheme->levels[job->codes[known]];
        for (int64_t i = first; i < first + run; i++) steps[i] = step;
    }
    return true;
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
    bool ok = ql_run_held(&opened, QLOOM_UNPACK, held->part[QL_DATA], job.codes, error) &&
              (metric->run > 1 ? find_steps : find_ends)(&opened, &job, ends, error) &&
              feed_matrices(&job, held, metric, expert, error) &&
              ql_run_held(&opened, QLOOM_PACK, job.codes, held->part[QL_DATA], error);

    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sizes.field[field].is_inline) free(opened.part[field]);
    free(job.codes);
    free(ends);
    return ok;
}
