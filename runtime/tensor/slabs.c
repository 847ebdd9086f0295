/* Cuts a nest of loops into slabs, and slabs into tiles. */
#include "tensor/nest.h"

/* A slab is read twice, for its statistics and then its codes, so it should stay in the L1 cache.
 * A granule should be worth waking a thread for. */
enum { SLAB_ELEMENTS = 4096, GRANULE_ELEMENTS = 32768, NARROWEST_SLAB_BLOCKS = 8 };

static int64_t lcm(int64_t a, int64_t b) {
    if (a % b == 0) return a;
    int64_t divisor = a;
    for (int64_t rest = b; rest;) {
        const int64_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return a / divisor * b;
}

/* The largest multiple of `preferred` within `limit`, or else of `required`, or else one of those.
 */
static int64_t fit(int64_t limit, int64_t preferred, int64_t required) {
    if (limit >= preferred) return limit - limit % preferred;
    return ql_max(required, limit - limit % required);
}

/* What a slab's extent on a loop must be a multiple of, unless it reaches the end. */
static int64_t alignment(const ql_nest *nest, const ql_loop *loop) {
    const int64_t record = loop->packs ? nest->format->record_codes : 1;
    if (nest->cut != QL_CUT_BETWEEN_BLOCKS) return record;
    if (loop->span >= loop->extent) return ql_round_up(loop->extent, record);
    return lcm(loop->span * ql_max(1, loop->shared_by), record);
}

static int64_t blocks_in(const ql_nest *nest, const ql_loop *loop, int64_t extent) {
    if (nest->cut == QL_CUT_ANYWHERE) return 1;
    if (loop->span == 1) return extent;
    return ql_ceil_div(nest->has_inline ? extent : ql_min(extent, loop->extent), loop->span);
}

static int64_t codes_in_tile(const ql_format *format) {
    return QL_TILE_BYTES / (int64_t)ql_type_size(format->code_type);
}

/* A plain conversion has no use for the buffer of codes, and takes a slab at a time. */
static int64_t largest_tile(const ql_nest *nest, const ql_codelets *codelets) {
    const bool is_plain = QL_WITH_LONG_BLOCKS && nest->cut == QL_CUT_ANYWHERE &&
                          codelets->data_is_codes && !codelets->coef_slots && !nest->across;
    return is_plain ? GRANULE_ELEMENTS : codes_in_tile(nest->format);
}

static void choose_tiles(ql_nest *nest, const ql_codelets *codelets, int64_t *col_unit) {
    const ql_widths *width = &codelets->width;
    const ql_format *format = nest->format;
    const ql_loop *col = &nest->loop[nest->col];
    const bool has_data = nest->data_side != QL_NO_SIDE;
    const int64_t least_rows = nest->across ? format->record_codes : 1;
    const int64_t widest = largest_tile(nest, codelets) / least_rows;
    const int64_t packer = !has_data ? 1 : nest->across ? width->across : width->along;

    nest->unrolled = nest->cut == QL_CUT_BETWEEN_BLOCKS && width->blocks && col->span > 1 &&
                     col->span == format->block && lcm(packer, width->blocks) <= widest;
    *col_unit = lcm(packer, nest->unrolled ? width->blocks : width->elements);
    nest->tile_cols = fit(widest, *col_unit, packer);
    nest->slot_align = !nest->has_inline ? 1 : nest->across ? packer : packer / format->block;
}

/* Inline fields go in and out of the records with their codes, so then a slab is one tile. */
static int64_t slab_target(const ql_nest *nest, const ql_tuning *tuning, qloom_op op) {
    if (nest->cut == QL_CUT_ANYWHERE) return GRANULE_ELEMENTS;
    int64_t target = SLAB_ELEMENTS;
    if (op == QLOOM_QUANTIZE) target = ql_tuned(tuning->quantize_slab, 2 * SLAB_ELEMENTS);
    if (op == QLOOM_DEQUANTIZE) target = ql_tuned(tuning->dequantize_slab, SLAB_ELEMENTS);
    return nest->has_inline ? ql_min(target, codes_in_tile(nest->format)) : target;
}

static int64_t choose_cols(const ql_nest *nest, int64_t target, int64_t capacity, int64_t rows,
                           int64_t col_unit) {
    const ql_loop *col = &nest->loop[nest->col];
    const int64_t required = alignment(nest, col);
    const int64_t block_rows = blocks_in(nest, &nest->loop[nest->row], rows);
    int64_t limit = ql_max(target / rows, col_unit);
    if (nest->cut != QL_CUT_ANYWHERE) {
        if (col->span > 1 && col->span >= col->extent) return required;
        /* Short runs of a wide tensor waste the memory's bursts and the reductions' lanes. */
        if (rows > 1 || col->span == 1)
            limit =
                ql_max(limit, col->span == 1 ? QL_SLAB_BLOCKS : col->span * NARROWEST_SLAB_BLOCKS);
        limit = ql_min(limit, fit(capacity / block_rows, nest->slot_align, 1) * col->span);
    }
    if (nest->has_inline && nest->cut != QL_CUT_ANYWHERE) limit = ql_min(limit, nest->tile_cols);
    const int64_t step = lcm(required, col_unit), cols = fit(limit, step, required);
    /* A last slab of less than a step would be copied and padded, so the first makes way. */
    const int64_t others = col->extent - step;
    const bool leaves_sliver =
        QL_WITH_LANES && cols < col->extent && cols > others && others >= step;
    return leaves_sliver && required == 1 && !nest->has_inline ? others : cols;
}

/* Two granules must never write to one byte of a packed field. */
static void choose_granule(ql_nest *nest, const ql_job *job, int64_t slab_elements) {
    const ql_loop *col = &nest->loop[nest->col];
    nest->granule = ql_max(1, GRANULE_ELEMENTS / slab_elements);
    if (nest->cut != QL_CUT_BETWEEN_BLOCKS || ql_packed_end_cleanly(job->format, 1)) return;
    if (job->op == QLOOM_DEQUANTIZE) return;

    const int64_t row_blocks = blocks_in(nest, col, col->extent);
    const int64_t slab_blocks = blocks_in(nest, col, col->slab);
    const bool is_one_line = job->format->pack_axis == QL_FLAT || job->format->axis == QL_FLAT;
    if (is_one_line && !ql_packed_end_cleanly(job->format, row_blocks))
        nest->granule = nest->slabs;
    else if (!ql_packed_end_cleanly(job->format, slab_blocks))
        nest->granule = ql_round_up(nest->granule, col->slabs);
}

QL_INTERNAL void ql_nest_cut(ql_nest *nest, const ql_job *job, const ql_codelets *codelets,
                             int64_t capacity) {
    const int64_t target = slab_target(nest, &codelets->tuning, job->op);
    ql_loop *row = &nest->loop[nest->row];
    ql_loop *col = &nest->loop[nest->col];
    const bool whole_blocks = nest->cut == QL_CUT_BETWEEN_BLOCKS;
    int64_t depth = 1;
    for (int i = 0; i < nest->rank; i++) {
        ql_loop *loop = &nest->loop[i];
        loop->slab = whole_blocks ? ql_min(loop->span, loop->extent) : 1;
        if (loop != row && loop != col) depth *= loop->slab;
    }

    int64_t col_unit = 0;
    choose_tiles(nest, codelets, &col_unit);
    row->slab = alignment(nest, row);
    col->slab = choose_cols(nest, target, capacity, row->slab, col_unit);
    const int64_t cols = ql_min(col->slab, col->extent);
    if (cols == col->extent) {
        const int64_t pitch = ql_round_up(blocks_in(nest, col, cols), nest->slot_align);
        int64_t repeats = target / (depth * row->slab * cols);
        if (nest->cut != QL_CUT_ANYWHERE)
            repeats = ql_min(repeats, capacity / (blocks_in(nest, row, row->slab) * pitch));
        row->slab *= ql_max(1, repeats);
    }
    const int64_t least_rows = nest->across ? job->format->record_codes : 1;
    nest->tile_rows =
        fit(codes_in_tile(job->format) / ql_min(cols, nest->tile_cols), least_rows, least_rows);

    nest->slabs = 1;
    for (int i = 0; i < nest->rank; i++) {
        ql_loop *loop = &nest->loop[i];
        loop->slabs = ql_ceil_div(loop->extent, loop->slab);
        nest->slabs *= loop->slabs;
        if (QL_WITH_INDEXED && whole_blocks && loop->mapped && ql_op_calibrates(job->op))
            depth *= ql_ceil_div(job->geometry.extent[job->geometry.map_axis], loop->extent);
    }
    choose_granule(nest, job, depth * row->slab * cols);
}

QL_INTERNAL void ql_nest_slab(const ql_nest *nest, int64_t index, ql_slab *slab) {
    ql_box *box = &slab->box;
    slab->first_block = 0;
    for (int i = nest->rank - 1; i >= 0; i--) {
        const ql_loop *loop = &nest->loop[i];
        box->begin[i] = 0;
        if (loop->slabs > 1) {
            box->begin[i] = ql_mod(index, loop->slabs) * loop->slab;
            index = ql_div(index, loop->slabs);
            if (nest->cut != QL_CUT_ANYWHERE)
                slab->first_block += ql_div(box->begin[i], loop->span) * loop->block_stride;
        }
        box->end[i] = ql_min(box->begin[i] + loop->slab, loop->extent);
    }
    const int row = nest->row;
    const int col = nest->col;
    slab->block_rows = (size_t)blocks_in(nest, &nest->loop[row], box->end[row] - box->begin[row]);
    slab->block_cols = (size_t)blocks_in(nest, &nest->loop[col], box->end[col] - box->begin[col]);
    slab->pitch = nest->slot_align == 1
                      ? slab->block_cols
                      : (size_t)ql_round_up((int64_t)slab->block_cols, nest->slot_align);
}

QL_INTERNAL size_t ql_nest_slots(const ql_nest *nest) {
    ql_slab first;
    ql_nest_slab(nest, 0, &first);
    return ql_rows_of_slots(nest, &first) * first.pitch;
}
