/* Does a job's own work on one slab, a tile at a time. Codes pass between a transform and a packer
 * through a buffer that stays in the L1 cache, so every recipe works with every layout. */
#include <string.h>

#include "tensor/map.h"

/* Rows of a tile that begins `right` columns into the slab; tile.first is at the slab's edge. */
static void transform_rows(ql_worker *worker, const ql_sweep *sweep, ql_tile tile, ql_items size,
                           size_t right) {
    const ql_nest *nest = worker->nest;
    const ql_widths *width = &worker->codelets->width;
    const size_t span = (size_t)nest->loop[nest->col].span;
    if (worker->slab.block_cols == 1) {
        ql_run_padded(worker, sweep->rows, tile, size, (size_t)width->elements, 0);
    } else if (span == 1 ? QL_WITH_LANES : nest->unrolled && sweep->blocks) {
        if (right) tile.first += right / span;
        ql_run_padded(worker, span == 1 ? sweep->lanes : sweep->blocks, tile, size,
                      (size_t)(span == 1 ? width->elements : width->blocks), span);
    } else {
        for (size_t done = 0; done < tile.cols;) {
            ql_tile block = tile;
            block.in += done * size.in;
            block.out += done * size.out;
            if (block.grad) block.grad += done * size.in;
            block.first += (right + done) / span;
            block.cols = (size_t)ql_min((int64_t)(tile.cols - done),
                                        (int64_t)(span - (right + done) % span));
            ql_run_padded(worker, sweep->rows, block, size, (size_t)width->elements, 0);
            done += block.cols;
        }
    }
}

static void transform(ql_worker *worker, ql_tile tile, ql_items size, const int64_t *at) {
    const ql_nest *nest = worker->nest;
    if (QL_WITH_INDEXED && nest->has_table) {
        ql_transform_mapped(worker, tile, size, at);
        return;
    }
    const ql_slab *slab = &worker->slab;
    const ql_sweep *sweep = &worker->codelets->sweep[worker->job->op];
    const size_t span = (size_t)nest->loop[nest->row].span;
    const size_t right = (size_t)(at[nest->col] - slab->box.begin[nest->col]);
    size_t down = (size_t)(at[nest->row] - slab->box.begin[nest->row]);
    if (slab->block_rows == 1 || span == 1) {
        tile.pitch = slab->block_rows == 1 ? 0 : slab->pitch;
        tile.first = down * tile.pitch;
        transform_rows(worker, sweep, tile, size, right);
        return;
    }
    for (size_t left = tile.rows;;) {
        tile.first = down / span * slab->pitch;
        tile.rows = (size_t)ql_min((int64_t)left, (int64_t)(span - down % span));
        transform_rows(worker, sweep, tile, size, right);
        if (!(left -= tile.rows)) return;
        down += tile.rows;
        tile.in += (ptrdiff_t)tile.rows * tile.in_stride;
        tile.out += (ptrdiff_t)tile.rows * tile.out_stride;
        if (tile.grad) tile.grad += (ptrdiff_t)tile.rows * tile.in_stride;
    }
}

/* Splits a tile in two that meet in the buffer of codes. */
static ql_tile split_at_codes(ql_worker *worker, ql_tile *first) {
    ql_tile second = *first;
    second.in = first->out = worker->codes;
    second.in_stride = first->out_stride =
        (ptrdiff_t)(first->cols * ql_type_size(worker->job->format->code_type));
    return second;
}

/* A packer writes faster than memory answers, and every store after it would wait. */
static void prefetch_records(const ql_worker *worker, const ql_tile *tile) {
    if (worker->nest->across) return;
    const size_t bytes = ql_line_bytes(worker->job->format, tile->cols);
    for (size_t row = 0; row < tile->rows; row++)
        for (size_t at = 0; at < bytes; at += QL_SLOT_ALIGNMENT)
            __builtin_prefetch(tile->out + (ptrdiff_t)row * tile->out_stride + at, 1);
}

static void quantize_tile(ql_worker *worker, ql_tile tile, const int64_t *at) {
    const ql_items size = {ql_type_size(worker->job->type),
                           ql_type_size(worker->job->format->code_type)};
    if (worker->codelets->encodes_data && !worker->nest->across) {
        transform(worker, tile, size, at);
        return;
    }
    if (worker->codelets->encode_records && !worker->nest->across &&
        ql_mod((int64_t)tile.cols, worker->codelets->width.along) == 0) {
        tile.pitch = worker->slab.pitch;
        worker->codelets->encode_records(&worker->blocks, &tile);
        return;
    }
    prefetch_records(worker, &tile);
    const ql_tile packing = split_at_codes(worker, &tile);
    transform(worker, tile, size, at);
    ql_run_packer(worker, &worker->codelets->pack, packing);
}

static void dequantize_tile(ql_worker *worker, ql_tile tile, const int64_t *at) {
    const ql_codelets *codelets = worker->codelets;
    const ql_items size = {ql_type_size(worker->job->format->code_type),
                           ql_type_size(worker->job->type)};
    if (!codelets->data_is_codes || worker->nest->across) {
        ql_tile unpacking = tile;
        tile = split_at_codes(worker, &unpacking);
        ql_run_packer(worker, &codelets->unpack, unpacking);
    }
    if (worker->nest->has_inline)
        codelets->sweep[QLOOM_DEQUANTIZE].derive(&worker->blocks, ql_slab_slots(&worker->slab));
    transform(worker, tile, size, at);
}

static void sum_tile_gradients(ql_worker *worker, const ql_tile *tile, const int64_t *at) {
    const ql_nest *nest = worker->nest;
    ql_box box;
    for (int i = 0; i < nest->rank; i++) {
        box.begin[i] = at[i];
        box.end[i] = at[i] + (int64_t)(i == nest->col   ? tile->cols
                                       : i == nest->row ? tile->rows
                                                        : 1);
    }
    ql_reduce_box(worker, &worker->codelets->grad_sums, &box);
}

/* From an element to the one in its place in the next tile along, or else down. */
static ptrdiff_t next_tile(const ql_nest *nest, const ql_tile *tile) {
    const ql_loop *col = &nest->loop[nest->col];
    if ((int64_t)tile->cols < col->extent) return (ptrdiff_t)tile->cols * col->stride[QL_IN];
    return (ptrdiff_t)tile->rows * tile->in_stride;
}

/* The rows and columns from `at`, to the end of the slab or as many as asked for. */
static ql_tile tile_at(const ql_worker *worker, const int64_t *at, int64_t rows, int64_t cols) {
    const ql_nest *nest = worker->nest;
    const qloom_call *call = &worker->job->call;
    const ql_box *box = &worker->slab.box;
    const int64_t in_offset = ql_nest_offset(nest, QL_IN, at);
    return (ql_tile){
        .in = (const char *)call->in + in_offset,
        .grad = ql_operations[worker->job->op].is_gradient ? (const char *)call->grad + in_offset
                                                           : NULL,
        .out = (char *)call->out + ql_nest_offset(nest, QL_OUT, at),
        .in_stride = nest->loop[nest->row].stride[QL_IN],
        .out_stride = nest->loop[nest->row].stride[QL_OUT],
        .rows = (size_t)ql_min(rows, box->end[nest->row] - at[nest->row]),
        .cols = (size_t)ql_min(cols, box->end[nest->col] - at[nest->col]),
    };
}

QL_INTERNAL void ql_decode_records(ql_worker *worker) {
    const ql_tile tile = tile_at(worker, worker->slab.box.begin, INT64_MAX, INT64_MAX);
    ql_run_along(worker, worker->codelets->decode_records, tile, sizeof(float));
    ql_inspect_output(worker, &tile);
}

QL_INTERNAL void ql_sweep_slab(ql_worker *worker, bool sum_gradients) {
    const ql_nest *nest = worker->nest;
    const ql_job *job = worker->job;
    const ql_box *box = &worker->slab.box;
    const ql_items floats = {ql_type_size(job->type), ql_type_size(job->type)};
    const ql_tuning *tuning = &worker->codelets->tuning;
    const bool is_strided = nest->across || nest->loop[nest->col].span == 1;
    const int usual_ahead = is_strided || nest->has_inline ? 1 : 2; /* as tuning finds */
    const int tiles_ahead =
        job->op == QLOOM_QUANTIZE ? ql_tuned(tuning->quantize_ahead, usual_ahead) : 1;
    if (nest->has_inline && nest->data_side == QL_OUT) ql_clear_missing_blocks(worker);

    int64_t at[QL_MAX_LOOPS];
    int64_t step[QL_MAX_LOOPS];
    for (int i = 0; i < nest->rank; i++) {
        at[i] = box->begin[i];
        step[i] = i == nest->col ? nest->tile_cols : i == nest->row ? nest->tile_rows : 1;
    }
    do {
        ql_tile tile = tile_at(worker, at, nest->tile_rows, nest->tile_cols);
        if (nest->ragged_flat && nest->data_side == QL_OUT) tile.in = worker->staged;
        if (nest->ragged_flat && nest->data_side == QL_IN) tile.out = worker->staged;
        tile.ahead = tiles_ahead * next_tile(nest, &tile);
        if (sum_gradients) sum_tile_gradients(worker, &tile, at);
        switch (job->op) {
        case QLOOM_QUANTIZE: quantize_tile(worker, tile, at); break;
        case QLOOM_DEQUANTIZE: dequantize_tile(worker, tile, at); break;
        case QLOOM_PACK: ql_run_packer(worker, &worker->codelets->pack, tile); break;
        case QLOOM_UNPACK: ql_run_packer(worker, &worker->codelets->unpack, tile); break;
        default: transform(worker, tile, floats, at); break;
        }
        ql_inspect_output(worker, &tile);
    } while (ql_box_next(box, nest->rank, step, at));
}
