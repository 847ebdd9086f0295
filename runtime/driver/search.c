/* Runs a scale search on a slab, a block to a lane. A register's worth of blocks is first copied to
 * the stack as f32 columns, so one search serves every float type and every axis. */
#include <string.h>

#include "driver/worker.h"

enum { MOST_LANES = 16, BATCH_FLOATS = MOST_LANES * QL_LONGEST_SEARCHED };

/* A block's elements, or its weights. A lane without a block has a length of 0. */
typedef struct strand {
    const char *start;
    size_t length;
} strand;

typedef struct batch {
    _Alignas(64) float elements[BATCH_FLOATS], weights[BATCH_FLOATS];
    char staging[BATCH_FLOATS * sizeof(float)];
    strand element[MOST_LANES], weight[MOST_LANES];
    size_t lanes, block;
    bool weights_are_ones;
} batch;

/* Follows the slab's slots through the grid. */
typedef struct slot_cursor {
    size_t row, col;
    int64_t cell[QLOOM_MAX_RANK];
} slot_cursor;

static void seek_row(const ql_worker *worker, slot_cursor *cursor, size_t row) {
    const ql_geometry *geometry = &worker->job->geometry;
    int64_t rest = ql_row_start(worker, row);
    cursor->row = row;
    cursor->col = 0;
    for (int i = geometry->rank - 1; i >= 0; rest /= geometry->grid[i--])
        cursor->cell[i] = rest % geometry->grid[i];
}

static void advance_slot(const ql_worker *worker, slot_cursor *cursor) {
    const ql_geometry *geometry = &worker->job->geometry;
    if (++cursor->col == worker->slab.pitch) {
        seek_row(worker, cursor, cursor->row + 1);
        return;
    }
    for (int i = geometry->rank - 1; i >= 0 && ++cursor->cell[i] == geometry->grid[i]; i--)
        cursor->cell[i] = 0;
}

/* Finds the next blocks, and says whether they are all whole. */
static bool find_blocks(const ql_worker *worker, slot_cursor *cursor, batch *next) {
    const ql_job *job = worker->job;
    const ql_geometry *geometry = &job->geometry;
    const char *importance = job->call.field[QLOOM_IMPORTANCE];
    const int axis = geometry->block_axis;
    bool are_whole = true;
    for (size_t lane = 0; lane < next->lanes; lane++, advance_slot(worker, cursor)) {
        strand element = {NULL, 0}, weight = {NULL, 0};
        if (cursor->row < worker->slab.block_rows && cursor->col < worker->slab.block_cols) {
            const int64_t at = cursor->cell[axis] * geometry->span[axis];
            element.start = job->call.in;
            for (int i = 0; i < geometry->rank; i++)
                element.start += cursor->cell[i] * geometry->span[i] * job->in_stride[i];
            element.length = (size_t)ql_min(geometry->span[axis], geometry->extent[axis] - at);
            weight = (strand){importance ? importance + at * 4 : NULL, element.length};
        }
        next->element[lane] = element;
        next->weight[lane] = weight;
        are_whole &= element.length == next->block;
    }
    return are_whole;
}

/* Brings strands of items `step` bytes apart into columns. Those that are short or strided go by
 * way of the staging area, and one without a start is all ones. */
static void gather(batch *next, const strand *strands, ql_transposer *transpose, size_t size,
                   int64_t step, float *columns) {
    static const float one = 1;
    const char *starts[MOST_LANES];
    for (size_t lane = 0; lane < next->lanes; lane++) {
        const strand *from = &strands[lane];
        starts[lane] = from->start;
        if (from->start && from->length == next->block && step == (int64_t)size) continue;
        char *staged = next->staging + lane * next->block * size;
        memset(staged, 0, next->block * size);
        for (size_t i = 0; i < from->length; i++)
            memcpy(staged + i * size,
                   from->start ? from->start + (int64_t)i * step : (const char *)&one, size);
        starts[lane] = staged;
    }
    transpose(starts, columns);
}

static bool lie_side_by_side(const batch *next, size_t size) {
    for (size_t lane = 1; lane < next->lanes; lane++)
        if (next->element[lane].start != next->element[lane - 1].start + size) return false;
    return true;
}

static void gather_batch(const ql_worker *worker, slot_cursor *cursor, batch *next) {
    const ql_job *job = worker->job;
    const ql_gatherers *gatherers = &worker->codelets->gather;
    const size_t size = ql_type_size(job->type);
    const int64_t step = job->in_stride[job->geometry.block_axis];
    const bool are_whole = find_blocks(worker, cursor, next);
    if (are_whole && lie_side_by_side(next, size))
        gatherers->across(next->element[0].start, step, next->elements);
    else
        gather(next, next->element, gatherers->along, size, step, next->elements);

    const bool ones = are_whole && !job->call.field[QLOOM_IMPORTANCE];
    if (!ones)
        gather(next, next->weight, gatherers->weights, 4, 4, next->weights);
    else if (!next->weights_are_ones)
        for (size_t i = 0; i < next->block * next->lanes; i++) next->weights[i] = 1;
    next->weights_are_ones = ones;
}

/* Not inlined, so that only searches pay for its stack. */
__attribute__((noinline)) QL_INTERNAL void ql_search_slab(ql_worker *worker, ql_search *search) {
    batch next;
    next.lanes = (size_t)worker->codelets->gather.lanes;
    next.block = (size_t)worker->job->format->block;
    next.weights_are_ones = false;
    slot_cursor cursor = {0};
    seek_row(worker, &cursor, 0);
    for (size_t block = 0; block < ql_slab_slots(&worker->slab); block += next.lanes) {
        gather_batch(worker, &cursor, &next);
        search(&worker->blocks, block, next.elements, next.weights);
    }
}
