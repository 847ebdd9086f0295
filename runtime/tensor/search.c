/* Runs a scale search on a slab, a block to a lane. A register's worth of blocks is first copied to
 * the stack as f32 columns, so one search serves every float type and every axis. */
#include <string.h>

#include "tensor/worker.h"

enum { MOST_LANES = 16 };

typedef struct search_batch {
    float *elements, *weights;
    bool weights_are_ones;
} search_batch;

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

/* By one slot, or by several that are in one line of the grid. */
static void advance_slots(const ql_worker *worker, slot_cursor *cursor, int count) {
    const ql_geometry *geometry = &worker->job->geometry;
    if ((cursor->col += (size_t)count) == worker->slab.pitch) {
        seek_row(worker, cursor, cursor->row + 1);
        return;
    }
    for (int i = geometry->rank - 1; i >= 0 && (cursor->cell[i] += count) == geometry->grid[i];
         i--) {
        cursor->cell[i] = 0;
        count = 1;
    }
}

/* Where on the blocks' axis the cursor's block begins. */
static int64_t position_of(const ql_job *job, const slot_cursor *cursor) {
    return cursor->cell[job->geometry.block_axis] * job->format->block;
}

static const char *start_of(const ql_job *job, const slot_cursor *cursor) {
    const char *start = job->call.in;
    for (int i = 0; i < job->geometry.rank; i++)
        start += cursor->cell[i] * job->geometry.span[i] * job->in_stride[i];
    return start;
}

/* Whether the next blocks are whole, and neighbours on the last axis. Where its lines are whole
 * blocks with no gap between them, they may run on into the next lines. */
static bool are_in_line(const ql_worker *worker, const slot_cursor *cursor, int lanes) {
    const ql_job *job = worker->job;
    const ql_geometry *geometry = &job->geometry;
    const int last = geometry->rank - 1, axis = geometry->block_axis;
    int64_t room = geometry->extent[last];
    if (axis == last && last > 0 && geometry->grid[last] * geometry->span[last] == room &&
        job->in_stride[last - 1] == room * job->in_stride[last])
        room *= geometry->grid[last - 1] - cursor->cell[last - 1];
    return cursor->col + (size_t)lanes <= worker->slab.block_cols &&
           (cursor->cell[last] + lanes) * geometry->span[last] <= room &&
           (cursor->cell[axis] + 1) * geometry->span[axis] <= geometry->extent[axis];
}

/* Of the next `count` elements along the last axis, in `spare` if they run past a line's end. */
static const char *importance_ahead(const ql_job *job, int64_t first, int64_t count, float *spare) {
    const char *importance = job->call.field[QLOOM_IMPORTANCE];
    const int64_t length = job->geometry.extent[job->geometry.block_axis];
    if (first + count <= length) return importance + 4 * first;
    for (int64_t done = 0; done < count; done += length - first, first = 0)
        memcpy(spare + done, importance + 4 * first,
               4 * (size_t)ql_min(length - first, count - done));
    return (const char *)spare;
}

static void gather_line(const ql_worker *worker, slot_cursor *cursor, search_batch *next) {
    const ql_job *job = worker->job;
    const ql_gatherers *gather = &worker->codelets->gather;
    const int last = job->geometry.rank - 1;
    const ptrdiff_t step = job->in_stride[job->geometry.block_axis], block = job->format->block;
    const bool along = job->geometry.block_axis == last;
    const bool is_weighed = job->call.field[QLOOM_IMPORTANCE] != NULL;
    if (is_weighed)
        gather->weights(importance_ahead(job, position_of(job, cursor),
                                         along ? block * gather->lanes : block, next->elements),
                        along ? 4 * block : 0, next->weights);
    else if (!next->weights_are_ones)
        for (ptrdiff_t i = 0; i < block * gather->lanes; i++) next->weights[i] = 1;
    next->weights_are_ones = !is_weighed;

    if (along)
        gather->along(start_of(job, cursor), block * (ptrdiff_t)ql_type_size(job->type),
                      next->elements);
    else
        gather->across(start_of(job, cursor), step, next->elements);
    for (int64_t left = gather->lanes, run; left > 0; left -= run) {
        run = ql_min(left, job->geometry.grid[last] - cursor->cell[last]);
        advance_slots(worker, cursor, (int)run);
    }
}

/* Any other blocks are lined up first, and padded with zeros. Returns the elements of this one. */
static size_t stage_block(const ql_worker *worker, const slot_cursor *cursor, char *staged) {
    const ql_job *job = worker->job;
    if (cursor->row >= worker->slab.block_rows || cursor->col >= worker->slab.block_cols) return 0;
    const int axis = job->geometry.block_axis;
    const size_t size = ql_type_size(job->type);
    const size_t length =
        (size_t)ql_min(job->format->block, job->geometry.extent[axis] - position_of(job, cursor));
    const size_t run = job->in_stride[axis] == (int64_t)size ? length : 1;
    const char *start = start_of(job, cursor);
    for (size_t i = 0; i < length; i += run)
        memcpy(staged + i * size, start + (int64_t)i * job->in_stride[axis], run * size);
    return length;
}

static void gather_scattered(const ql_worker *worker, slot_cursor *cursor, search_batch *next) {
    const ql_job *job = worker->job;
    const ql_gatherers *gather = &worker->codelets->gather;
    const char *importance = job->call.field[QLOOM_IMPORTANCE];
    const size_t block = (size_t)job->format->block, lanes = (size_t)gather->lanes;
    const size_t bytes = block * ql_type_size(job->type);
    char *elements = memset(next->weights, 0, lanes * bytes); /* until they are transposed */
    int32_t lengths[MOST_LANES];
    int64_t positions[MOST_LANES];
    for (size_t lane = 0; lane < lanes; lane++, advance_slots(worker, cursor, 1)) {
        lengths[lane] = (int32_t)stage_block(worker, cursor, elements + lane * bytes);
        positions[lane] = position_of(job, cursor);
    }
    gather->along(elements, (ptrdiff_t)bytes, next->elements);
    for (size_t i = 0; i < block; i++)
        for (size_t lane = 0; lane < lanes; lane++)
            next->weights[i * lanes + lane] = (int32_t)i < lengths[lane] ? 1.0F : 0.0F;
    for (size_t lane = 0; importance && lane < lanes; lane++)
        for (int32_t i = 0; i < lengths[lane]; i++)
            memcpy(&next->weights[(size_t)i * lanes + lane], importance + 4 * (positions[lane] + i),
                   4);
    next->weights_are_ones = false;
}

QL_INTERNAL void ql_search_slab(ql_worker *worker, ql_search *search) {
    const int lanes = worker->codelets->gather.lanes;
    search_batch next = {worker->columns,
                         worker->columns + (ptrdiff_t)lanes * worker->job->format->block, false};
    slot_cursor cursor = {0};
    seek_row(worker, &cursor, 0);
    for (size_t block = 0; block < ql_slab_slots(&worker->slab); block += (size_t)lanes) {
        (are_in_line(worker, &cursor, lanes) ? gather_line : gather_scattered)(worker, &cursor,
                                                                               &next);
        search(&worker->blocks, block, next.elements, next.weights);
    }
}
