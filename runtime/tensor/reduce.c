/* Gathers a slab's statistics, visiting each block's elements in row-major order. */
#include <math.h>
#include <string.h>

#include "tensor/map.h"

/* The elements that the slab's `block`th block on a loop has there. */
static int64_t block_extent(const ql_worker *worker, int i, size_t block) {
    const ql_loop *loop = &worker->nest->loop[i];
    const int64_t begin = worker->slab.box.begin[i];
    if (worker->nest->cut == QL_CUT_ANYWHERE) return loop->extent;
    return ql_min(loop->span, loop->extent - begin - (int64_t)block * loop->span);
}

static void count_elements(ql_worker *worker, char *slot) {
    const ql_nest *nest = worker->nest;
    const ql_slab *slab = &worker->slab;
    int64_t depth = 1;
    for (int i = 0; i < nest->col; i++)
        if (i != nest->row) depth *= block_extent(worker, i, 0);
    const int64_t full = block_extent(worker, nest->col, 0);
    const int64_t last = block_extent(worker, nest->col, slab->block_cols - 1);
    for (size_t row = 0; row < slab->block_rows; row++) {
        const int64_t lines = depth * block_extent(worker, nest->row, row);
        for (size_t col = 0; col < slab->pitch; col++) {
            const double count = (double)(lines * (col + 1 < slab->block_cols ? full : last));
            memcpy(slot + (row * slab->pitch + col) * sizeof count, &count, sizeof count);
        }
    }
}

QL_INTERNAL void ql_reset_stats(ql_worker *worker) {
    enum { POSITIVE_INFINITY = 0x7F800000, BATCH = 16 };
    const size_t slots = ql_slab_slots(&worker->slab);
    for (int s = 0; s < worker->codelets->stat_count; s++) {
        const ql_stat *stat = &worker->codelets->stat[s];
        uint32_t *slot = worker->blocks.stat[stat->slot];
        if (stat->kind == QL_STAT_COUNT && ql_is_mapped(worker->job)) {
            ql_count_members(worker, (char *)slot);
        } else if (stat->kind == QL_STAT_COUNT) {
            count_elements(worker, (char *)slot);
        } else if (stat->kind == QL_STAT_LEAST || stat->kind == QL_STAT_GREATEST) {
            const uint32_t start =
                POSITIVE_INFINITY | (stat->kind == QL_STAT_GREATEST ? 1U << 31 : 0);
            for (size_t i = 0; i < slots; i += BATCH)
                for (size_t j = 0; j < BATCH; j++) slot[i + j] = start;
        } else {
            memset(slot, 0, slots * ql_stat_size(stat));
        }
    }
}

QL_INTERNAL void ql_fold_stat(const ql_stat *stat, void *state, const void *next) {
    if (stat->kind == QL_STAT_COUNT) return;
    if (stat->kind == QL_STAT_TOTAL) {
        int64_t terms[2];
        memcpy(&terms[0], state, 8);
        memcpy(&terms[1], next, 8);
        terms[0] += terms[1];
        memcpy(state, terms, 8);
        return;
    }
    float a = 0;
    float b = 0;
    memcpy(&a, state, sizeof a);
    memcpy(&b, next, sizeof b);
    if (stat->kind == QL_STAT_SUM)
        a += b;
    else if (stat->kind == QL_STAT_LEAST      ? b < a
             : stat->kind == QL_STAT_GREATEST ? b > a
                                              : fabsf(b) > fabsf(a))
        a = b;
    memcpy(state, &a, sizeof a);
}

static void skip_columns(ql_tile *tile, int64_t bytes) {
    tile->in += bytes;
    if (tile->grad) tile->grad += bytes;
}

/* Columns [begin, end) of rows whose blocks run along them. Several rows must be a block each. */
static void reduce_runs(ql_worker *worker, const ql_sweep *sweep, ql_tile rows, int64_t begin,
                        int64_t end) {
    const ql_nest *nest = worker->nest;
    const int64_t size = (int64_t)ql_type_size(worker->job->type);
    const bool is_one_block = worker->slab.block_cols == 1;
    const int64_t span = nest->loop[nest->col].span;
    const int64_t origin = worker->slab.box.begin[nest->col];
    for (int64_t at = begin; at < end;) {
        ql_tile tile = rows;
        int64_t length = end - at;
        if (!is_one_block) {
            tile.first += (size_t)ql_div(at - origin, span);
            length = ql_min(length, span - ql_mod(at - origin, span));
        }
        length = ql_min(length, QL_LONGEST_RUN);
        int64_t runs = 1;
        if (!is_one_block && length == span) {
            runs = ql_div(end - at, span);
            tile.rows = (size_t)runs;
            tile.in_stride = span * size;
        }
        tile.cols = (size_t)length;
        tile.ahead = (ptrdiff_t)tile.rows * (tile.rows > 1 ? tile.in_stride : length * size);
        const bool is_unrolled = sweep->blocks && length == nest->format->block;
        if (is_unrolled) tile.ahead *= 2; /* the sweep has time to fetch the next slab itself */
        (is_unrolled ? sweep->blocks : sweep->rows)(&worker->blocks, &tile);
        skip_columns(&rows, runs * length * size);
        at += runs * length;
    }
}

QL_INTERNAL void ql_reduce_box(ql_worker *worker, const ql_sweep *sweep, const ql_box *box) {
    const ql_nest *nest = worker->nest;
    const ql_job *job = worker->job;
    const ql_slab *slab = &worker->slab;
    if (!sweep->rows) return; /* a recipe without gradients for min and max */
    const ql_loop *row = &nest->loop[nest->row];
    const ql_loop *col = &nest->loop[nest->col];
    const bool in_lanes = QL_WITH_LANES && col->span == 1 && nest->cut != QL_CUT_ANYWHERE;
    const bool rows_differ = row->span == 1 && slab->block_rows > 1;

    /* Rows go together where that keeps the order: when they are different blocks, or when no
     * loop runs inside theirs. */
    int64_t batch = 1;
    if (in_lanes && !rows_differ && nest->row + 1 == nest->col) batch = QL_LANE_ROWS;
    if (!in_lanes && rows_differ && slab->pitch == 1) batch = QL_SLAB_BLOCKS;
    /* Rows that only a packed field keeps apart are one run of blocks. */
    const int64_t cols = box->end[nest->col] - box->begin[nest->col];
    const bool is_seamless = QL_WITH_PACKED && !in_lanes && rows_differ && slab->pitch > 1 &&
                             cols == (int64_t)slab->pitch * col->span &&
                             row->stride[QL_IN] == cols * col->stride[QL_IN];
    if (is_seamless) batch = QL_SLAB_BLOCKS;

    int64_t at[QL_MAX_LOOPS];
    int64_t step[QL_MAX_LOOPS];
    for (int i = 0; i < nest->rank; i++) {
        at[i] = box->begin[i];
        step[i] = 1;
    }
    do {
        int64_t rows = ql_min(batch, box->end[nest->row] - at[nest->row]);
        const int64_t offset = ql_nest_offset(nest, QL_IN, at);
        ql_tile tile = {.in = (const char *)job->call.in + offset, .in_stride = row->stride[QL_IN]};
        if (sweep == &worker->codelets->grad_sums)
            tile.grad = (const char *)job->call.grad + offset;
        if (slab->block_rows > 1) {
            const int64_t down = at[nest->row] - slab->box.begin[nest->row];
            tile.first = (size_t)(down / row->span) * slab->pitch;
            if (!rows_differ) rows = ql_min(rows, row->span - down % row->span);
        }
        tile.rows = (size_t)rows;
        step[nest->row] = rows;
        if (in_lanes) {
            tile.first += (size_t)(at[nest->col] - slab->box.begin[nest->col]);
            tile.cols = (size_t)(box->end[nest->col] - at[nest->col]);
            ql_run_padded(worker, sweep->lanes, tile, (ql_items){ql_type_size(job->type), 0},
                          (size_t)worker->codelets->width.elements, 1);
        } else if (is_seamless) {
            tile.rows = 1;
            reduce_runs(worker, sweep, tile, at[nest->col], at[nest->col] + rows * cols);
        } else {
            reduce_runs(worker, sweep, tile, at[nest->col], box->end[nest->col]);
        }
    } while (ql_box_next(box, nest->col, step, at));
}

QL_INTERNAL void ql_reduce_slab(ql_worker *worker, const ql_sweep *sweep) {
    if (sweep->derive) sweep->derive(&worker->blocks, ql_slab_slots(&worker->slab));
    if (!ql_is_mapped(worker->job))
        ql_reduce_box(worker, sweep, &worker->slab.box);
    else if (sweep->rows)
        ql_reduce_groups(worker, sweep);
}
