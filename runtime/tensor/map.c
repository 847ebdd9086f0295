#include "tensor/map.h"

enum { MEMBERS_AHEAD = 4, WIDEST_STEP = 64 };

static int64_t map_extent(const ql_job *job) {
    return job->geometry.extent[job->geometry.map_axis];
}

static int mapped_loop(const ql_nest *nest) {
    int map = 0;
    while (!nest->loop[map].mapped) map++;
    return map;
}

/* ---- The scratch ---- */

static size_t sorted_bytes(const ql_job *job) {
    if (!ql_op_calibrates(job->op)) return 0;
    return (size_t)ql_round_up(4 * (map_extent(job) + job->call.groups + 1), QL_SLOT_ALIGNMENT);
}

QL_INTERNAL size_t ql_sorted_map_size(const ql_job *job) {
    return QL_SLOT_ALIGNMENT + sorted_bytes(job);
}

QL_INTERNAL ql_map_scratch ql_map_scratch_of(const ql_job *job) {
    char *start = (char *)job->call.scratch + -(uintptr_t)job->call.scratch % QL_SLOT_ALIGNMENT;
    int32_t *members = (int32_t *)(void *)start;
    return (ql_map_scratch){members, members + (sorted_bytes(job) ? map_extent(job) : 0),
                            start + sorted_bytes(job)};
}

static size_t table_slot_bytes(const ql_job *job) {
    return 4 * (size_t)(ql_round_up(job->geometry.blocks, QL_SLOT_ALIGNMENT / 4) + QL_OVERRUN);
}

QL_INTERNAL size_t ql_coef_table_size(const ql_codelets *codelets, const ql_job *job) {
    return (size_t)codelets->coefs[job->op].slots * table_slot_bytes(job);
}

static char *table_slot(const ql_job *job, int slot) {
    return ql_map_scratch_of(job).rest + (size_t)slot * table_slot_bytes(job);
}

QL_INTERNAL void ql_store_coefs(const ql_worker *worker) {
    const ql_coefs coefs = worker->codelets->coefs[worker->job->op];
    for (int slot = 0, taken = 0; slot < coefs.slots; slot += taken) {
        taken = 1 + (coefs.wide >> slot & 1);
        ql_store_array(worker, worker->blocks.coef[slot], table_slot(worker->job, slot),
                       4 * (size_t)taken);
    }
}

QL_INTERNAL void ql_use_coef_table(ql_worker *worker) {
    for (int slot = 0; slot < worker->codelets->coefs[worker->job->op].slots; slot++)
        worker->blocks.coef[slot] = (uint32_t *)(void *)table_slot(worker->job, slot);
    worker->blocks.group_count = (size_t)worker->job->call.groups;
}

/* ---- Statistics ---- */

/* Each group fills from its end, which leaves its start. */
QL_INTERNAL void ql_sort_map(const ql_job *job) {
    const ql_map_scratch sorted = ql_map_scratch_of(job);
    const int64_t extent = map_extent(job), groups = job->call.groups;
    memset(sorted.starts, 0, (size_t)(groups + 1) * sizeof *sorted.starts);
    for (int64_t i = 0; i < extent; i++) sorted.starts[ql_group_of(job, i)]++;
    for (int64_t group = 0; group < groups; group++)
        sorted.starts[group + 1] += sorted.starts[group];
    for (int64_t i = extent - 1; i >= 0; i--)
        sorted.members[--sorted.starts[ql_group_of(job, i)]] = (int32_t)i;
}

static int64_t group_size(const ql_map_scratch *sorted, int64_t group) {
    return sorted->starts[group + 1] - sorted->starts[group];
}

static int64_t group_at(const ql_worker *worker, int map, size_t row, size_t col) {
    const ql_nest *nest = worker->nest;
    return worker->slab.box.begin[map] + (int64_t)(map == nest->col   ? col
                                                   : map == nest->row ? row
                                                                      : 0);
}

QL_INTERNAL void ql_count_members(const ql_worker *worker, char *slot) {
    const ql_map_scratch sorted = ql_map_scratch_of(worker->job);
    const int map = mapped_loop(worker->nest);
    for (size_t row = 0; row < worker->slab.block_rows; row++)
        for (size_t col = 0; col < worker->slab.block_cols; col++, slot += sizeof(double)) {
            const double count = (double)group_size(&sorted, group_at(worker, map, row, col));
            memcpy(slot, &count, sizeof count);
        }
}

/* Some lines of the tensor that a row of the slab's blocks draws on. */
typedef struct map_lines {
    ql_map_scratch sorted;
    const char *in, *grad; /* at index 0 of the map's axis */
    size_t first;          /* slot */
} map_lines;

static inline uint64_t member_bits(const char *line, int32_t member, size_t size) {
    uint64_t bits = 0;
    memcpy(&bits, line + (size_t)member * size, size);
    return bits;
}

/* Stores are the limit, so each takes two. The reads are at random, so it asks for the same
 * stretch of the next line in order. */
__attribute__((always_inline)) static inline void gather_members(char *to, const char *line,
                                                                 const int32_t *members,
                                                                 size_t count, uintptr_t ahead,
                                                                 size_t size) {
    enum { BATCH = 16 };
    size_t i = 0;
    for (; i + BATCH <= count; i += BATCH) {
        __builtin_prefetch((const void *)(ahead + i * size)); // NOLINT(performance-no-int-to-ptr)
#pragma GCC unroll 8
        for (size_t j = 0; j < BATCH; j += 2) {
            const uint64_t pair = member_bits(line, members[i + j], size) |
                                  member_bits(line, members[i + j + 1], size) << 8 * size;
            memcpy(to + (i + j) * size, &pair, 2 * size);
        }
    }
    for (; i < count; i++) memcpy(to + i * size, line + (size_t)members[i] * size, size);
}

/* Brings `tile.rows` times `tile.cols` members together from the `first`, and reduces them. */
static void reduce_gathered(ql_worker *worker, ql_codelet *codelet, const map_lines *lines,
                            int64_t first, ql_tile tile) {
    const size_t size = ql_type_size(worker->job->type), count = tile.rows * tile.cols;
    const ptrdiff_t next_line = worker->nest->loop[worker->nest->row].stride[QL_IN];
    tile.in = worker->codes;
    tile.grad = lines->grad ? worker->codes + QL_TILE_BYTES / 2 : NULL;
    tile.in_stride = (ptrdiff_t)(tile.cols * size);
    for (int i = 0; i < (lines->grad ? 2 : 1); i++) {
        const char *line = i ? lines->grad : lines->in;
        char *to = worker->codes + i * QL_TILE_BYTES / 2;
        const uintptr_t ahead = (uintptr_t)line + (uintptr_t)next_line + (size_t)first * size;
        if (size == 4)
            gather_members(to, line, lines->sorted.members + first, count, ahead, 4);
        else
            gather_members(to, line, lines->sorted.members + first, count, ahead, 2);
    }
    codelet(&worker->blocks, &tile);
}

/* The map runs along the lines. Groups of one size go together, as the rows of a tile. */
static void reduce_along(ql_worker *worker, const ql_sweep *sweep, const map_lines *lines) {
    const int64_t begin = worker->slab.box.begin[worker->nest->col];
    const int64_t end = worker->slab.box.end[worker->nest->col];
    const int64_t room =
        QL_TILE_BYTES / (int64_t)ql_type_size(worker->job->type) / (lines->grad ? 2 : 1);
    for (int64_t group = begin, alike = 0; group < end; group += alike) {
        const int64_t length = group_size(&lines->sorted, group);
        alike = 1;
        while (group + alike < end && (alike + 1) * length <= room &&
               group_size(&lines->sorted, group + alike) == length)
            alike++;
        for (int64_t done = 0; done < length; done += room)
            reduce_gathered(worker, sweep->rows, lines, lines->sorted.starts[group] + done,
                            (ql_tile){.rows = (size_t)alike,
                                      .cols = (size_t)ql_min(room, length - done),
                                      .first = lines->first + (size_t)(group - begin)});
    }
}

/* Each member of the group is a line. Those at equal distances go together, as any two do. */
static void reduce_across(ql_worker *worker, const ql_sweep *sweep, const map_lines *lines,
                          int64_t group, ptrdiff_t stride) {
    const size_t size = ql_type_size(worker->job->type);
    const int32_t *member = lines->sorted.members + lines->sorted.starts[group];
    const int32_t *end = member + group_size(&lines->sorted, group);
    ql_tile tile = {.cols = worker->slab.block_cols, .first = lines->first};
    for (; member < end; member += tile.rows) {
        const int32_t gap = member + 1 < end ? member[1] - member[0] : 0;
        for (tile.rows = 0; tile.rows < QL_LANE_ROWS && member + tile.rows < end; tile.rows++) {
            const int32_t *own = member + tile.rows;
            if (tile.rows > 0 && own[0] - own[-1] != gap) break;
            for (size_t at = 0; end - own > MEMBERS_AHEAD && at < tile.cols * size; at += 64)
                __builtin_prefetch(lines->in + own[MEMBERS_AHEAD] * stride + at);
        }
        tile.in = lines->in + *member * stride;
        tile.grad = lines->grad ? lines->grad + *member * stride : NULL;
        tile.in_stride = gap * stride;
        ql_run_padded(worker, sweep->lanes, tile, (ql_items){size, 0},
                      (size_t)worker->codelets->width.elements, 1);
    }
}

/* Whether the sweep's `blocks` codelet can take the slab, and has enough rows to beat gathering. */
static bool reduces_in_bands(const ql_worker *worker, const ql_sweep *sweep) {
    const ql_job *job = worker->job;
    const ql_slab *slab = &worker->slab;
    const size_t kept = slab->block_cols * QL_BAND_ROWS * 4 * (size_t)worker->codelets->stat_count;
    return sweep->blocks && worker->nest->loop[worker->nest->col].mapped &&
           (int64_t)slab->block_cols == job->call.groups && kept <= QL_TILE_BYTES &&
           slab->block_rows >= QL_BAND_ROWS / 2 &&
           map_extent(job) >= worker->codelets->width.elements;
}

static void reduce_bands(ql_worker *worker, const ql_sweep *sweep) {
    const ql_job *job = worker->job;
    const ql_slab *slab = &worker->slab;
    const ptrdiff_t stride = worker->nest->loop[worker->nest->row].stride[QL_IN];
    const ql_tile tile = {
        .in = (const char *)job->call.in + ql_nest_offset(worker->nest, QL_IN, slab->box.begin),
        .out = worker->codes,
        .in_stride = stride,
        .rows = slab->block_rows,
        .cols = (size_t)map_extent(job),
        .pitch = slab->pitch,
        .ahead = QL_BAND_ROWS * stride,
    };
    worker->blocks.group_of = job->call.field[QLOOM_GROUP_INDEX];
    worker->blocks.group_count = slab->block_cols;
    sweep->blocks(&worker->blocks, &tile);
}

QL_INTERNAL void ql_reduce_groups(ql_worker *worker, const ql_sweep *sweep) {
    if (reduces_in_bands(worker, sweep)) {
        reduce_bands(worker, sweep);
        return;
    }
    const ql_nest *nest = worker->nest;
    const qloom_call *call = &worker->job->call;
    const int map = mapped_loop(nest);
    map_lines lines = {.sorted = ql_map_scratch_of(worker->job)};
    ql_box line = worker->slab.box;
    for (size_t row = 0; row < worker->slab.block_rows; row++, line.begin[nest->row]++) {
        line.begin[map] = 0;
        const int64_t offset = ql_nest_offset(nest, QL_IN, line.begin);
        lines.in = (const char *)call->in + offset;
        if (sweep == &worker->codelets->grad_sums) lines.grad = (const char *)call->grad + offset;
        lines.first = row * worker->slab.pitch;
        if (map == nest->col)
            reduce_along(worker, sweep, &lines);
        else
            reduce_across(worker, sweep, &lines, group_at(worker, map, row, 0),
                          nest->loop[map].stride[QL_IN]);
    }
}

/* ---- The sweep ---- */

/* The block of an element, but for the last loop, and for the rows' if that is mapped. */
static size_t line_block(const ql_worker *worker, const int64_t *at) {
    const ql_nest *nest = worker->nest;
    int64_t block = 0;
    for (int i = 0; i < nest->col; i++) {
        const ql_loop *loop = &nest->loop[i];
        if (!loop->mapped) block += at[i] * loop->block_stride;
        if (loop->mapped && i != nest->row)
            block += ql_group_of(worker->job, at[i]) * loop->block_stride;
    }
    return (size_t)block;
}

/* A ragged edge is padded with group 0. */
static void transform_along(ql_worker *worker, ql_tile tile, ql_items size, int64_t col) {
    ql_codelet *codelet = worker->codelets->sweep[worker->job->op].blocks;
    const size_t width = (size_t)worker->codelets->width.elements, rest = tile.cols % width;
    const size_t whole = tile.cols -= rest;
    worker->blocks.group_of = (const char *)worker->job->call.field[QLOOM_GROUP_INDEX] + 4 * col;
    if (whole) codelet(&worker->blocks, &tile);
    if (!rest) return;
    int32_t padded[WIDEST_STEP] = {0};
    worker->blocks.group_of = memcpy(padded, worker->blocks.group_of + 4 * whole, 4 * rest);
    ql_move_tile(&tile, (ptrdiff_t)(whole * size.in), (ptrdiff_t)(whole * size.out), 0);
    tile.cols = rest;
    ql_run_padded(worker, codelet, tile, size, width, 0);
    worker->blocks.group_of = NULL;
}

QL_INTERNAL void ql_transform_mapped(ql_worker *worker, ql_tile tile, ql_items size,
                                     const int64_t *at) {
    const ql_nest *nest = worker->nest;
    tile.pitch = (size_t)nest->loop[nest->row].block_stride;
    tile.first = line_block(worker, at);
    if (nest->loop[nest->col].mapped) {
        transform_along(worker, tile, size, at[nest->col]);
        return;
    }
    ql_codelet *codelet = worker->codelets->sweep[worker->job->op].lanes;
    const size_t width = (size_t)worker->codelets->width.elements;
    tile.first += (size_t)at[nest->col];
    if (!nest->loop[nest->row].mapped) {
        ql_run_padded(worker, codelet, tile, size, width, 1);
        return;
    }
    const size_t first = tile.first;
    const bool is_whole = tile.cols % width == 0;
    const int64_t end = at[nest->row] + (int64_t)tile.rows;
    tile.rows = 1;
    for (int64_t row = at[nest->row];;) {
        tile.first = first + (size_t)ql_group_of(worker->job, row) * tile.pitch;
        if (is_whole)
            codelet(&worker->blocks, &tile);
        else
            ql_run_padded(worker, codelet, tile, size, width, 1);
        if (++row == end) return;
        ql_move_tile(&tile, tile.in_stride, tile.out_stride, 0);
    }
}
