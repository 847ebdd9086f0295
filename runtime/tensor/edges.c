/* Codelets have no tails. A last step overlaps the one before, where it can. Otherwise a ragged
 * edge is copied into a padded buffer, goes through the same vector code there, and only its own
 * bytes are copied out. */
#include <string.h>

#include "tensor/worker.h"

static void copy_rows(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                      size_t rows, size_t bytes) {
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, bytes);
}

/* How much of an edge is real, in rows and in bytes a row, and how much the codelet touches. */
typedef struct edge_side {
    size_t rows, bytes, padded_rows, padded_bytes;
} edge_side;

static void run_edge(ql_worker *worker, ql_codelet *codelet, const ql_tile *tile, edge_side in,
                     edge_side out) {
    ql_tile padded = *tile;
    padded.in = worker->edge[0];
    padded.out = worker->edge[1];
    padded.in_stride = (ptrdiff_t)in.padded_bytes;
    padded.out_stride = (ptrdiff_t)out.padded_bytes;
    padded.ahead = 0;
    for (int i = 0; i < (tile->grad ? 2 : 1); i++) {
        char *buffer = worker->edge[2 * (size_t)i];
        memset(buffer, 0, in.padded_rows * in.padded_bytes);
        copy_rows(buffer, padded.in_stride, i ? tile->grad : tile->in, tile->in_stride, in.rows,
                  in.bytes);
        if (i) padded.grad = buffer;
    }
    codelet(&worker->blocks, &padded);
    if (out.bytes)
        copy_rows(tile->out, tile->out_stride, padded.out, padded.out_stride, out.rows, out.bytes);
}

/* The short ends of rows: `real` bytes of each, which the codelet takes for `padded`. */
static void run_row_ends(ql_worker *worker, ql_codelet *codelet, ql_tile tile, ql_items real,
                         ql_items padded) {
    const size_t batch = QL_EDGE_BYTES / (padded.in > padded.out ? padded.in : padded.out);
    for (size_t left = tile.rows;;) {
        const size_t rows = tile.rows = left < batch ? left : batch;
        run_edge(worker, codelet, &tile, (edge_side){rows, real.in, rows, padded.in},
                 (edge_side){rows, real.out, rows, padded.out});
        if (!(left -= rows)) return;
        ql_move_tile(&tile, (ptrdiff_t)rows * tile.in_stride, (ptrdiff_t)rows * tile.out_stride,
                     rows * tile.pitch);
    }
}

/* Columns can be done twice, unless their results have replaced them. */
static bool can_overlap(const ql_worker *worker) {
    const qloom_call *call = &worker->job->call;
    return call->out != call->in && call->out != call->grad;
}

/* Runs the last `width` columns. `size` is a column's bytes, and `span` as below. */
static void run_last_step(ql_worker *worker, ql_codelet *codelet, ql_tile tile, ql_items size,
                          size_t width, size_t span) {
    const size_t skipped = tile.cols - width;
    ql_move_tile(&tile, (ptrdiff_t)(skipped * size.in), (ptrdiff_t)(skipped * size.out),
                 span ? skipped / span : 0);
    tile.cols = width;
    codelet(&worker->blocks, &tile);
}

/* `span` is the columns to a slot, or 0 if a row is in one block. */
QL_INTERNAL void ql_run_padded(ql_worker *worker, ql_codelet *codelet, ql_tile tile, ql_items size,
                               size_t width, size_t span) {
    const bool is_reduction = size.out == 0; /* which would count the columns twice */
    if (QL_WITH_LANES && is_reduction && span == 1 && tile.cols >= width) {
        codelet(&worker->blocks, &tile); /* these take care not to */
        return;
    }
    const size_t rest = (size_t)ql_mod((int64_t)tile.cols, (int64_t)width);
    const size_t whole = tile.cols -= rest;
    if (whole) codelet(&worker->blocks, &tile);
    if (!rest) return;
    if (whole && !is_reduction && (!span || rest % span == 0) && can_overlap(worker)) {
        tile.cols += rest;
        run_last_step(worker, codelet, tile, size, width, span);
        return;
    }
    ql_move_tile(&tile, (ptrdiff_t)(whole * size.in), (ptrdiff_t)(whole * size.out),
                 span ? whole / span : 0);
    tile.cols = rest;
    run_row_ends(worker, codelet, tile, (ql_items){rest * size.in, rest * size.out},
                 (ql_items){width * size.in, width * size.out});
}

/* ---- Records ---- */

QL_INTERNAL size_t ql_line_bytes(const ql_format *format, size_t codes) {
    const int64_t rest = ql_mod((int64_t)codes, format->record_codes);
    const size_t whole =
        (size_t)(ql_div((int64_t)codes, format->record_codes) * format->record_bytes);
    if (!rest) return whole;
    if (format->whole_records) return whole + (size_t)format->record_bytes;
    return whole + (size_t)ql_round_up(ql_ceil_div(rest * format->bits, 8), format->unit_bytes);
}

static ql_items sides(const ql_worker *worker, size_t codes, size_t data) {
    return worker->nest->data_side == QL_OUT ? (ql_items){codes, data} : (ql_items){data, codes};
}

/* `item_size` is that of an element on the side that is not the data. */
QL_INTERNAL void ql_run_along(ql_worker *worker, ql_codelet *codelet, ql_tile tile,
                              size_t item_size) {
    const ql_format *format = worker->job->format;
    const size_t width = (size_t)worker->codelets->width.along;
    if (tile.rows > 1 && !worker->nest->has_inline &&
        tile.cols % (size_t)format->record_codes == 0) {
        const ql_items row = sides(worker, tile.cols * item_size, ql_line_bytes(format, tile.cols));
        if (tile.in_stride == (ptrdiff_t)row.in && tile.out_stride == (ptrdiff_t)row.out) {
            tile.cols *= tile.rows;
            tile.rows = 1;
        }
    }

    const size_t rest = (size_t)ql_mod((int64_t)tile.cols, (int64_t)width);
    const size_t whole = tile.cols -= rest;
    if (whole) codelet(&worker->blocks, &tile);
    if (!rest) return;
    const ql_items done = sides(worker, whole * item_size, ql_line_bytes(format, whole));
    ql_move_tile(&tile, (ptrdiff_t)done.in, (ptrdiff_t)done.out,
                 worker->nest->has_inline ? whole / (size_t)format->block : 0);
    tile.cols = width;
    run_row_ends(worker, codelet, tile,
                 sides(worker, rest * item_size, ql_line_bytes(format, rest)),
                 sides(worker, width * item_size, ql_line_bytes(format, width)));
}

/* One record of `rows` x `cols` codes, short on either side, at `row` and `col` of the tile. */
static void run_ragged_record(ql_worker *worker, ql_codelet *codelet, ql_tile tile, size_t row,
                              size_t col) {
    const ql_format *format = worker->job->format;
    const size_t code_size = ql_type_size(format->code_type);
    const size_t unit = (size_t)format->unit_bytes;
    const size_t width = (size_t)worker->codelets->width.across;
    const size_t rows = (size_t)ql_min(format->record_codes, (int64_t)(tile.rows - row));
    const size_t cols = (size_t)ql_min((int64_t)width, (int64_t)(tile.cols - col));

    const ql_items down = sides(worker, row, ql_line_bytes(format, row) / unit);
    const ql_items right = sides(worker, col * code_size, col * unit);
    ql_move_tile(&tile, (ptrdiff_t)down.in * tile.in_stride + (ptrdiff_t)right.in,
                 (ptrdiff_t)down.out * tile.out_stride + (ptrdiff_t)right.out,
                 worker->nest->has_inline ? row / (size_t)format->block * tile.pitch + col : 0);
    tile.rows = (size_t)format->record_codes;
    tile.cols = width;
    const edge_side codes = {rows, cols * code_size, tile.rows, width * code_size};
    const edge_side data = {ql_line_bytes(format, rows) / unit, cols * unit,
                            (size_t)format->record_bytes / unit, width * unit};
    const bool packing = worker->nest->data_side == QL_OUT;
    run_edge(worker, codelet, &tile, packing ? codes : data, packing ? data : codes);
}

static void run_across(ql_worker *worker, ql_codelet *codelet, const ql_tile *tile) {
    const size_t record = (size_t)worker->job->format->record_codes;
    const size_t width = (size_t)worker->codelets->width.across;
    ql_tile whole = *tile;
    whole.rows -= tile->rows % record;
    whole.cols -= tile->cols % width;
    if (whole.rows && whole.cols) codelet(&worker->blocks, &whole);
    if (whole.rows && whole.cols && whole.cols < tile->cols && can_overlap(worker)) {
        const ql_format *format = worker->job->format;
        const ql_items size =
            sides(worker, ql_type_size(format->code_type), (size_t)format->unit_bytes);
        whole.cols = tile->cols;
        run_last_step(worker, codelet, whole, size, width, worker->nest->has_inline ? 1 : 0);
    }
    for (size_t row = 0; row < tile->rows; row += record)
        for (size_t col = row < whole.rows ? whole.cols : 0; col < tile->cols; col += width)
            run_ragged_record(worker, codelet, *tile, row, col);
}

QL_INTERNAL void ql_run_packer(ql_worker *worker, const ql_packer *packer, ql_tile tile) {
    tile.first = 0;
    tile.pitch = worker->slab.pitch;
    if (QL_WITH_ACROSS && worker->nest->across)
        run_across(worker, packer->across, &tile);
    else
        ql_run_along(worker, packer->along, tile, ql_type_size(worker->job->format->code_type));
}
