/* Groups: the blocks that share an outer scale. In the slots, each has its own copy of it. */
#include <string.h>

#include "tensor/worker.h"

/* Follows blocks through the grid, keeping the index of the value that each shares. */
typedef struct group_cursor {
    int64_t length, width; /* blocks on the axis, and beyond it */
    int64_t at, col;       /* where on those it is */
    int64_t line;          /* of values, each `width` long */
    int shared_by, within;
} group_cursor;

static group_cursor cursor_at(const ql_geometry *geometry, const ql_field_format *field,
                              int64_t block) {
    group_cursor cursor = {
        .length = geometry->grid[geometry->block_axis], .width = 1, .shared_by = field->shared_by};
    for (int i = geometry->block_axis + 1; i < geometry->rank; i++)
        cursor.width *= geometry->grid[i];
    cursor.col = block % cursor.width;
    cursor.at = block / cursor.width % cursor.length;
    cursor.line = block / cursor.width / cursor.length * ql_values_along(geometry, field) +
                  cursor.at / cursor.shared_by;
    cursor.within = (int)(cursor.at % cursor.shared_by);
    return cursor;
}

static inline void advance_group(group_cursor *cursor) {
    if (++cursor->col < cursor->width) return;
    cursor->col = 0;
    if (++cursor->at == cursor->length)
        cursor->at = 0;
    else if (++cursor->within < cursor->shared_by)
        return;
    cursor->within = 0;
    cursor->line++;
}

static inline void move_shared(const ql_worker *worker, const ql_field_format *field, char *slot,
                               char *array, size_t size, bool store) {
    const ql_slab *slab = &worker->slab;
    if (field->per_tensor) {
        char value[8];
        if (store && slab->first_block == 0) memcpy(array, slot, size);
        if (store) return;
        memcpy(value, array, size);
        for (size_t i = 0, count = ql_slab_slots(slab); i < count; i++)
            memcpy(slot + i * size, value, size);
        return;
    }
    for (size_t row = 0; row < slab->block_rows; row++, slot += slab->pitch * size) {
        group_cursor cursor = cursor_at(&worker->job->geometry, field, ql_row_start(worker, row));
        for (size_t col = 0; col < slab->block_cols; col++, advance_group(&cursor)) {
            char *value = array + (size_t)(cursor.line * cursor.width + cursor.col) * size;
            if (!store)
                memcpy(slot + col * size, value, size);
            else if (cursor.within == 0)
                memcpy(value, slot + col * size, size);
        }
    }
}

QL_INTERNAL void ql_move_shared(const ql_worker *worker, const ql_field_format *field, void *slot,
                                void *array, size_t size, bool store) {
    /* Constant sizes turn the copies into moves. */
    if (size == 2)
        move_shared(worker, field, slot, array, 2, store);
    else if (size == 4)
        move_shared(worker, field, slot, array, 4, store);
    else
        move_shared(worker, field, slot, array, 8, store);
}

/* ---- shared(v) ---- */

/* Floats as integers that rise with the magnitude, and then from minus to plus. NaN is as +0. */
static int32_t rank_of(uint32_t bits) {
    enum { INFINITE = 0x7F800000 };
    const int32_t size = (int32_t)(bits & INT32_MAX);
    return size > INFINITE ? -INFINITE : (size - INFINITE / 2) * 2 - (int32_t)(bits >> 31);
}

static uint32_t ranked(int32_t rank) {
    enum { INFINITE = 0x7F800000 };
    const uint32_t is_negative = (uint32_t)rank & 1;
    return ((uint32_t)rank + is_negative + INFINITE) / 2 | is_negative << 31;
}

static inline uint32_t largest(uint32_t start, const uint32_t *values, size_t count, size_t step) {
    int32_t top = rank_of(start);
    for (size_t i = 0; i < count; i++) {
        const int32_t rank = rank_of(values[i * step]);
        top = rank > top ? rank : top;
    }
    return ranked(top);
}

static inline void share_line(uint32_t *values, size_t length, size_t step, size_t shared_by) {
    for (size_t at = 0; at < length; at += shared_by) {
        const size_t count = length - at < shared_by ? length - at : shared_by;
        const uint32_t top = largest(0, values + at * step, count, step);
        for (size_t i = 0; i < count; i++) values[(at + i) * step] = top;
    }
}

QL_INTERNAL void ql_share_in_groups(const ql_worker *worker, uint32_t *slot) {
    const ql_slab *slab = &worker->slab;
    const size_t down = (size_t)worker->nest->loop[worker->nest->row].shared_by;
    const size_t along = (size_t)worker->nest->loop[worker->nest->col].shared_by;
    for (size_t col = 0; down && col < slab->block_cols; col++)
        share_line(slot + col, slab->block_rows, slab->pitch, down);
    for (size_t row = 0; !down && row < slab->block_rows; row++)
        share_line(slot + row * slab->pitch, slab->block_cols, 1, along ? along : 1);
}

QL_INTERNAL uint32_t ql_fold_shared(uint32_t so_far, const uint32_t *values, size_t count) {
    return largest(so_far, values, count, 1);
}
