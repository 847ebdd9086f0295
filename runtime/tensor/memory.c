/* Lays out a worker's slots and buffers. It gets only those that its job uses, so that a call fits
 * a small stack. */
#include "tensor/worker.h"

/* What is left of a call's 64 KB is for its own scratch, its structs and the codelets.
 * A grid's search keeps more there. */
enum { WORKER_BYTES = 40 * 1024, GRID_WORKER_BYTES = 16 * 1024, FEWEST_SLAB_BLOCKS = 32 };

typedef struct worker_space {
    char *memory; /* NULL if it is only measured */
    size_t used;
} worker_space;

static void *take_space(worker_space *space, size_t bytes) {
    char *taken = space->memory && bytes ? space->memory + space->used : NULL;
    space->used += (bytes + QL_SLOT_ALIGNMENT - 1) & ~(size_t)(QL_SLOT_ALIGNMENT - 1);
    return taken;
}

static void take_slots(worker_space *space, uint32_t **slots, int count, size_t length) {
    uint32_t *first = take_space(space, 4 * (size_t)count * length);
    for (int i = 0; first && i < count; i++) slots[i] = first + (size_t)i * length;
}

static void take_recipe_slots(worker_space *space, ql_worker *worker, size_t length) {
    const ql_job *job = worker->job;
    const ql_codelets *codelets = worker->codelets;
    ql_blocks *blocks = &worker->blocks;
    take_slots(space, blocks->stat, codelets->stat_slots, length);
    if (ql_operations[job->op].is_gradient && (job->call.min_grad || job->call.max_grad))
        take_slots(space, blocks->stat + QL_GRADIENT_SLOT, 2, length);
    /* A search fills whole registers of blocks, and a sweep reads whole steps of elements. */
    if (QL_WITH_GRIDS && codelets->choose)
        blocks->chosen = take_space(space, (length - QL_OVERRUN) * (size_t)job->format->block +
                                               (size_t)codelets->width.elements);
    for (int f = 0; f < QL_GIVEN_FIELDS; f++)
        if ((job->given & codelets->given_read) >> f & 1)
            blocks->given[f] = take_space(space, (codelets->given_f64 >> f & 1 ? 8 : 4) * length);
}

static void take_sweep_buffers(worker_space *space, ql_worker *worker, size_t length) {
    const ql_job *job = worker->job;
    take_slots(space, worker->blocks.coef, worker->codelets->coef_slots, length);
    for (int i = 0; i < 2 + ql_operations[job->op].is_gradient; i++)
        worker->edge[i] = take_space(space, QL_EDGE_BYTES);
    if (job->op == QLOOM_QUANTIZE || job->op == QLOOM_DEQUANTIZE || ql_is_mapped(job))
        worker->codes = take_space(space, QL_TILE_BYTES);
    if (!QL_WITH_INDEXED || job->geometry.pack_axis != QL_FLAT) return;
    worker->index = take_space(space, QL_SLAB_BLOCKS * sizeof *worker->index);
    worker->staged = take_space(space, QL_SLAB_BLOCKS * sizeof(float));
}

QL_INTERNAL size_t ql_lay_out_worker(ql_worker *worker, size_t slots, char *memory) {
    const ql_job *job = worker->job;
    const ql_format *format = job->format;
    const size_t length = (size_t)ql_round_up((int64_t)slots, QL_SLOT_ALIGNMENT / 4) + QL_OVERRUN;
    worker_space space = {memory, 0};
    if (format->table_size && !ql_op_moves_codes(job->op))
        worker->table = take_space(&space, sizeof *worker->table);
    for (int f = 0; f < QL_STORED_FIELDS; f++)
        if (format->field[f].placement != QL_ABSENT)
            worker->blocks.field[f] =
                take_space(&space, ql_type_size(format->field[f].type) * length);
    if (ql_op_calibrates(job->op)) take_recipe_slots(&space, worker, length);

    /* Nothing that a sweep keeps outlasts a search. */
    worker_space searching = space;
    const int lanes = ql_op_calibrates(job->op) ? worker->codelets->gather.lanes : 0;
    worker->columns = take_space(&searching, 2 * sizeof(float) * (size_t)(lanes * format->block));
    take_sweep_buffers(&space, worker, length);
    return space.used > searching.used ? space.used : searching.used;
}

/* A map along the rows wants whole bands of them. Given parameters must fit an edge's buffer. */
static size_t wanted_blocks(const ql_job *job) {
    enum { MOST = QL_EDGE_BYTES / sizeof(double) };
    const ql_geometry *geometry = &job->geometry;
    if (!ql_is_mapped(job) || geometry->map_axis + 1 < geometry->rank ||
        geometry->pack_axis == QL_FLAT)
        return QL_SLAB_BLOCKS;
    const size_t band = QL_BAND_ROWS * (size_t)job->call.groups;
    return band > MOST ? MOST : MOST - MOST % band;
}

QL_INTERNAL int64_t ql_slab_capacity(const ql_codelets *codelets, const ql_job *job) {
    ql_worker worker;
    worker.codelets = codelets;
    worker.job = job;
    size_t blocks = wanted_blocks(job);
    const bool chooses = QL_WITH_GRIDS && codelets->choose && ql_op_calibrates(job->op);
    const size_t most = chooses ? GRID_WORKER_BYTES : WORKER_BYTES;
    while (blocks > FEWEST_SLAB_BLOCKS && ql_lay_out_worker(&worker, blocks, NULL) > most)
        blocks /= 2;
    return (int64_t)blocks;
}
