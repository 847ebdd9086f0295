/* One thread's share of a job: everything that it keeps on its stack. */
#ifndef QL_WORKER_H
#define QL_WORKER_H

#include <string.h>

#include "tensor/nest.h"

enum { QL_MAX_TABLE = 256, QL_SLOT_ALIGNMENT = 64 };

/* More rows at once would have the lanes codelets walk down columns that have left the cache. */
enum { QL_LANE_ROWS = 16 };

typedef struct ql_table_codebook {
    ql_codebook book;
    float levels[QL_MAX_TABLE], sorted[QL_MAX_TABLE];
    float level_tree[QL_MAX_TABLE], midpoint_tree[QL_MAX_TABLE];
    int32_t codes[QL_MAX_TABLE];
} ql_table_codebook;

typedef struct ql_worker {
    const ql_codelets *codelets;
    const ql_job *job;
    const ql_nest *nest;
    ql_slab slab;
    uint32_t of_tensor[QL_STAT_SLOTS]; /* the shared statistics, if all blocks share them */
    uint32_t findings;

    ql_blocks blocks;
    char *codes;    /* QL_TILE_BYTES; also where a map's members are gathered */
    char *edge[3];  /* padded copies of a tile's ragged edge: in, out and grad */
    float *columns; /* a search's elements, and then its weights */
    int64_t *index; /* ragged_flat: the block of each element, */
    char *staged;   /* and the elements */
    ql_table_codebook *table;
} ql_worker;

/* The first block of one of the slab's rows, in the grid. */
static inline int64_t ql_row_start(const ql_worker *worker, size_t row) {
    return worker->slab.first_block +
           (int64_t)row * worker->nest->loop[worker->nest->row].block_stride;
}

static inline size_t ql_slab_slots(const ql_slab *slab) {
    return slab->block_rows * slab->pitch;
}

static inline int64_t ql_group_of(const ql_job *job, int64_t index) {
    int32_t group = 0;
    memcpy(&group, (const char *)job->call.field[QLOOM_GROUP_INDEX] + index * 4, sizeof group);
    return group;
}

static inline bool ql_is_mapped(const ql_job *job) {
    return QL_WITH_INDEXED && job->geometry.map_axis >= 0;
}

static inline void ql_move_tile(ql_tile *tile, ptrdiff_t in_bytes, ptrdiff_t out_bytes,
                                size_t slots) {
    tile->in += in_bytes;
    if (tile->grad) tile->grad += in_bytes;
    if (tile->out) tile->out += out_bytes;
    tile->first += slots;
}

static inline size_t ql_stat_size(const ql_stat *stat) {
    return stat->kind >= QL_STAT_TOTAL ? 8 : 4;
}

/* memory.c: points the worker into `memory`, with room for that many blocks, and returns the bytes
 * that it takes. NULL only measures. */
QL_INTERNAL size_t ql_lay_out_worker(ql_worker *worker, size_t slots, char *memory);
QL_INTERNAL int64_t ql_slab_capacity(const ql_codelets *codelets, const ql_job *job);

/* findings.c: the slab's floats, a tile's results, and the slab's derived fields. */
QL_INTERNAL void ql_inspect_input(ql_worker *worker);
QL_INTERNAL void ql_inspect_output(ql_worker *worker, const ql_tile *tile);
QL_INTERNAL void ql_inspect_fields(ql_worker *worker);

/* codebook.c */
QL_INTERNAL void ql_build_codebook(ql_table_codebook *table, const void *levels, int count);

/* fields.c: the slab's values, between the caller's arrays and the slots. */
QL_INTERNAL void ql_load_array(const ql_worker *worker, void *slot, const void *array, size_t size);
QL_INTERNAL void ql_store_array(const ql_worker *worker, const void *slot, void *array,
                                size_t size);
QL_INTERNAL void ql_load_given(ql_worker *worker);
QL_INTERNAL void ql_load_fields(ql_worker *worker, bool inline_ones);
QL_INTERNAL void ql_store_fields(const ql_worker *worker);
QL_INTERNAL void ql_clear_missing_blocks(ql_worker *worker);

/* packed.c: values [first, first + count) of a packed field, to or from an array of its type.
 * Loading may write seven items more. */
QL_INTERNAL void ql_move_packed(const ql_format *format, const ql_geometry *geometry, int field,
                                void *array, int64_t first, int64_t count, char *items, bool store);

/* flat.c: before and after the sweep of a nest that is ragged_flat. */
QL_INTERNAL void ql_gather_flat(ql_worker *worker);
QL_INTERNAL void ql_scatter_flat(ql_worker *worker);

/* groups.c. Statistics are the bits of floats. */
QL_INTERNAL void ql_move_shared(const ql_worker *worker, const ql_field_format *field, void *slot,
                                void *array, size_t size, bool store);
QL_INTERNAL void ql_share_in_groups(const ql_worker *worker, uint32_t *slot);
QL_INTERNAL uint32_t ql_fold_shared(uint32_t so_far, const uint32_t *values, size_t count);

/* search.c */
QL_INTERNAL void ql_search_slab(ql_worker *worker, ql_search *search);

/* reduce.c */
QL_INTERNAL void ql_reset_stats(ql_worker *worker);
QL_INTERNAL void ql_reduce_box(ql_worker *worker, const ql_sweep *sweep, const ql_box *box);
QL_INTERNAL void ql_reduce_slab(ql_worker *worker, const ql_sweep *sweep);
QL_INTERNAL void ql_fold_stat(const ql_stat *stat, void *state, const void *next);

/* edges.c: codelets on tiles of any size. */
typedef struct ql_items {
    size_t in, out; /* bytes an element */
} ql_items;
QL_INTERNAL void ql_run_padded(ql_worker *worker, ql_codelet *codelet, ql_tile tile, ql_items size,
                               size_t width, size_t span);
QL_INTERNAL size_t ql_line_bytes(const ql_format *format, size_t codes);
QL_INTERNAL void ql_run_along(ql_worker *worker, ql_codelet *codelet, ql_tile tile,
                              size_t item_size);
QL_INTERNAL void ql_run_packer(ql_worker *worker, const ql_packer *packer, ql_tile tile);

/* sweep.c: the job's own work on every element of the slab, whose slots are loaded. */
QL_INTERNAL void ql_decode_records(ql_worker *worker);
QL_INTERNAL void ql_sweep_slab(ql_worker *worker, bool sum_gradients);

#endif
