/* Moves a slab's parameters between the caller's arrays and the slots. */
#include <string.h>

#include "tensor/worker.h"

/* A slab's blocks, as runs that are consecutive both in the grid and in the slots. */
typedef struct block_runs {
    size_t count, length, pitch;
    int64_t first, stride;
    const int64_t *index;
} block_runs;

static block_runs runs_of(const ql_worker *worker) {
    const ql_slab *slab = &worker->slab;
    const int64_t stride = worker->nest->loop[worker->nest->row].block_stride;
    if (worker->nest->cut == QL_CUT_INDEXED)
        return (block_runs){ql_slab_slots(slab), 1, 1, 0, 0, worker->index};
    if (slab->pitch == slab->block_cols && stride == (int64_t)slab->pitch)
        return (block_runs){1, ql_slab_slots(slab), 0, slab->first_block, 0, NULL};
    return (block_runs){slab->block_rows,  slab->block_cols, slab->pitch,
                        slab->first_block, stride,           NULL};
}

static int64_t run_start(const block_runs *runs, size_t run) {
    return runs->index ? runs->index[run] : runs->first + (int64_t)run * runs->stride;
}

static inline void gather(char *slot, const char *array, const int64_t *index, size_t count,
                          size_t size) {
    for (size_t i = 0; i < count; i++)
        memcpy(slot + i * size, array + (size_t)index[i] * size, size);
}

QL_INTERNAL void ql_load_array(const ql_worker *worker, void *slot, const void *array,
                               size_t size) {
    const block_runs runs = runs_of(worker);
    /* Constant sizes turn a gather's copies into moves. */
    switch (runs.index ? size : 0) {
    case 1: gather(slot, array, runs.index, runs.count, 1); return;
    case 2: gather(slot, array, runs.index, runs.count, 2); return;
    case 4: gather(slot, array, runs.index, runs.count, 4); return;
    case 8: gather(slot, array, runs.index, runs.count, 8); return;
    default: break;
    }
    for (size_t run = 0; run < runs.count; run++)
        memcpy((char *)slot + run * runs.pitch * size,
               (const char *)array + (size_t)run_start(&runs, run) * size, runs.length * size);
}

QL_INTERNAL void ql_store_array(const ql_worker *worker, const void *slot, void *array,
                                size_t size) {
    const block_runs runs = runs_of(worker);
    for (size_t run = 0; run < runs.count; run++)
        memcpy((char *)array + (size_t)run_start(&runs, run) * size,
               (const char *)slot + run * runs.pitch * size, runs.length * size);
}

static void load_values(const ql_worker *worker, int f, void *slot, const void *array,
                        size_t size) {
    const ql_field_format *field = &worker->job->format->field[f];
    if (QL_WITH_NESTED && ql_is_shared(field))
        ql_move_shared(worker, field, slot, (void *)array, size, false);
    else
        ql_load_array(worker, slot, array, size);
}

/* ---- Given parameters ---- */

/* Converts in one step, since an int64 would round twice on its way through a double. */
#define CONVERT_ITEMS(From, To)                                                                    \
    for (size_t i = 0; i < count; i++) {                                                           \
        From item;                                                                                 \
        memcpy(&item, from + i * step * sizeof item, sizeof item);                                 \
        const To converted = (To)item;                                                             \
        memcpy(to + i * sizeof converted, &converted, sizeof converted);                           \
    }
#define CONVERT_FROM(From)                                                                         \
    do {                                                                                           \
        if (to_f64) {                                                                              \
            CONVERT_ITEMS(From, double)                                                            \
        } else {                                                                                   \
            CONVERT_ITEMS(From, float)                                                             \
        }                                                                                          \
    } while (0)

static inline void convert_items(char *to, bool to_f64, const char *from, qloom_type type,
                                 size_t count, size_t step) {
    switch (type) {
    case QLOOM_F32: CONVERT_FROM(float); break;
    case QLOOM_F64: CONVERT_FROM(double); break;
    case QLOOM_I32: CONVERT_FROM(int32_t); break;
    default: CONVERT_FROM(int64_t); break;
    }
}

QL_INTERNAL void ql_load_given(ql_worker *worker) {
    const size_t slots = ql_slab_slots(&worker->slab);
    for (int f = 0; f < QL_GIVEN_FIELDS; f++) {
        if (!((worker->job->given & worker->codelets->given_read) >> f & 1)) continue;
        const qloom_given *given = &worker->job->call.given[f];
        const bool to_f64 = worker->codelets->given_f64 >> f & 1;
        char *slot = worker->blocks.given[f];
        if (given->count == 1) {
            convert_items(slot, to_f64, given->values, given->type, slots, 0);
        } else if (given->type == (to_f64 ? QLOOM_F64 : QLOOM_F32)) {
            load_values(worker, f, slot, given->values, to_f64 ? 8 : 4);
        } else {
            load_values(worker, f, worker->edge[0], given->values, ql_type_size(given->type));
            convert_items(slot, to_f64, worker->edge[0], given->type, slots, 1);
        }
    }
}

/* ---- Stored fields ---- */

static void move_packed(const ql_worker *worker, int field, char *slot, bool store) {
    const ql_job *job = worker->job;
    const block_runs runs = runs_of(worker);
    const size_t size = ql_type_size(job->format->field[field].type);
    for (size_t run = 0; run < runs.count; run++)
        ql_move_packed(job->format, &job->geometry, field, job->call.field[field],
                       run_start(&runs, run), (int64_t)runs.length, slot + run * runs.pitch * size,
                       store);
}

QL_INTERNAL void ql_load_fields(ql_worker *worker, bool inline_ones) {
    for (int f = 0; f < QL_STORED_FIELDS; f++) {
        const ql_field_format *field = &worker->job->format->field[f];
        if (QL_WITH_PACKED && field->placement == QL_PACKED && !inline_ones)
            move_packed(worker, f, worker->blocks.field[f], false);
        else if (field->placement == (inline_ones ? QL_INLINE : QL_ARRAY) &&
                 (inline_ones || f != QLOOM_SUM))
            load_values(worker, f, worker->blocks.field[f], worker->job->call.field[f],
                        ql_type_size(field->type));
    }
}

QL_INTERNAL void ql_store_fields(const ql_worker *worker) {
    for (int f = 0; f < QL_STORED_FIELDS; f++) {
        const ql_field_format *field = &worker->job->format->field[f];
        void *array = worker->job->call.field[f];
        if (!array || field->placement == QL_ABSENT) continue;
        if (worker->job->op == QLOOM_UNPACK && field->placement != QL_INLINE) continue;
        if (QL_WITH_PACKED && field->placement == QL_PACKED)
            move_packed(worker, f, worker->blocks.field[f], true);
        else if (QL_WITH_NESTED && ql_is_shared(field))
            ql_move_shared(worker, field, worker->blocks.field[f], array, ql_type_size(field->type),
                           true);
        else
            ql_store_array(worker, worker->blocks.field[f], array, ql_type_size(field->type));
    }
}

/* A short last record has room for blocks that do not exist. Their fields are zero. */
QL_INTERNAL void ql_clear_missing_blocks(ql_worker *worker) {
    const ql_format *format = worker->job->format;
    const ql_slab *slab = &worker->slab;
    const size_t rows = ql_rows_of_slots(worker->nest, slab);
    if (rows == slab->block_rows && slab->pitch == slab->block_cols) return;
    for (int f = 0; f < QL_STORED_FIELDS; f++) {
        if (format->field[f].placement != QL_INLINE) continue;
        const size_t size = ql_type_size(format->field[f].type);
        for (size_t row = 0; row < rows; row++) {
            const size_t kept = row < slab->block_rows ? slab->block_cols : 0;
            memset(worker->blocks.field[f] + (row * slab->pitch + kept) * size, 0,
                   (slab->pitch - kept) * size);
        }
    }
}
