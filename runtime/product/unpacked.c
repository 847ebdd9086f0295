/* Panels from any layout at all: transposed, packed across the rows, flat, or in odd blocks. The
 * scheme's own unpack brings out a rectangle of codes, which is then put in the panel's order. */
#include <string.h>

#include "product/panels.h"
#include "tensor/driver.h"

/* Enough for one tile of a panel's rows, and for the fields of one record. */
enum { UNPACKED_BYTES = 8192, INLINE_VALUES = 256 };

/* Part of the stored tensor, from whole records. */
typedef struct rectangle {
    int64_t begin[2], extent[2];
    char codes[UNPACKED_BYTES];
    char field[QL_PANEL_FIELDS][INLINE_VALUES * sizeof(double)];
} rectangle;

/* Some tiles of a panel's columns, as unpacked codes. */
typedef struct tile_codes {
    const ql_panel_source *source;
    int64_t first, width; /* in columns of the panel */
    size_t size;          /* of a code */
    char codes[UNPACKED_BYTES];
} tile_codes;

static int64_t data_offset(const ql_format *format, int pack_axis, const int64_t *begin,
                           const int64_t *strides) {
    int64_t offset = 0;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t units =
            begin[axis] / format->record_codes * (format->record_bytes / format->unit_bytes);
        offset += (axis == pack_axis ? units : begin[axis]) * strides[axis];
    }
    return offset;
}

/* Unpacks at least [begin, begin + extent) of a tensor of that shape, packed along `pack_axis`. */
static void unpack_rectangle(const ql_panel_source *source, const int64_t *shape, int pack_axis,
                             rectangle *r) {
    const ql_product *product = source->product;
    const ql_panels *panels = product->codelets->panels;
    ql_format format = *product->format;
    format.axis = format.last_axis = format.pack_axis = pack_axis;
    ql_allow_tails(&format);
    format.min_rank = 0;
    const int64_t end =
        ql_round_up(r->begin[pack_axis] + r->extent[pack_axis], format.record_codes);
    r->begin[pack_axis] -= r->begin[pack_axis] % format.record_codes;
    r->extent[pack_axis] = ql_min(end, shape[pack_axis]) - r->begin[pack_axis];

    const int64_t strides[] = {source->stored->weights.stride, format.unit_bytes};
    qloom_call call = {
        .size = sizeof call,
        .shape = {2, {r->extent[0], r->extent[1]}},
        .in = (const char *)source->stored->weights.data +
              data_offset(&format, pack_axis, r->begin, strides),
        .in_strides = strides,
        .out = r->codes,
    };
    for (int f = 0; f < panels->field_count; f++)
        if (format.field[panels->field[f].field].placement == QL_INLINE)
            call.field[panels->field[f].field] = r->field[f];
    ql_job job;
    if (ql_accept(&job, &format, QLOOM_UNPACK, QLOOM_F32, &call, NULL) == QLOOM_OK)
        ql_run_job(product->codelets, &job, NULL, NULL);
}

/* Inline fields mean that records run along K, and that the rectangle has whole blocks. */
static void copy_inline_fields(const ql_panel_source *source, const rectangle *r, int64_t row,
                               int64_t rows, int64_t skipped) {
    const ql_product *product = source->product;
    const ql_panels *panels = product->codelets->panels;
    const int k_axis = product->transposed ? 0 : 1;
    for (int f = 0; f < panels->field_count; f++) {
        const ql_field_format *field = &product->format->field[panels->field[f].field];
        if (field->placement != QL_INLINE) continue;
        const size_t size = (size_t)panels->field[f].size;
        const int shift = panels->field[f].shift;
        const int64_t span = product->format->block * ql_max(field->shared_by, 1);
        const int64_t values = ql_ceil_div(r->extent[k_axis], span);
        for (int64_t value = 0; value < values; value++) {
            const int64_t col = r->begin[k_axis] + value * span - skipped;
            if (col < 0 || col >= source->map->k) continue;
            char *to = ql_panel_field_at(source, f, col / span);
            if (!to) continue;
            to += (size_t)row * size;
            if (row == 0 && !shift) memset(to, 0, (size_t)panels->rows * size);
            for (int64_t i = 0; i < rows; i++) {
                const char *from =
                    r->field[f] + (size_t)(k_axis ? i * values + value : value * rows + i) * size;
                if (shift)
                    to[i] = (char)(to[i] | *from << shift);
                else
                    memcpy(to + (size_t)i * size, from, size);
            }
        }
    }
}

static inline void copy_line(char *to, const char *from, size_t from_step, int64_t count,
                             size_t size) {
    for (size_t i = 0; i < (size_t)count; i++) memcpy(to + i * size, from + i * from_step, size);
}

/* Copies stored columns [col, col + cols) of one row, spacing padded blocks apart. */
static void place_codes(tile_codes *tile, int64_t row, int64_t col, int64_t cols, const char *from,
                        size_t step) {
    const ql_grouping *grouping = &tile->source->map->grouping;
    for (const int64_t end = col + cols; col < end;) {
        const int64_t at = ql_spaced_column(grouping, col);
        const int64_t count = ql_unspaced_run(grouping, col, end);
        char *to = tile->codes + (size_t)(row * tile->width + at - tile->first) * tile->size;
        if (step == tile->size)
            memcpy(to, from, (size_t)count * step);
        else if (tile->size == 1)
            copy_line(to, from, step, count, 1);
        else
            copy_line(to, from, step, count, 2);
        from += (size_t)count * step;
        col += count;
    }
}

/* Fetches some rows of the panel, and stored columns [col, col + cols). */
static void fetch_codes(tile_codes *tile, int64_t row, int64_t rows, int64_t col, int64_t cols) {
    const ql_panel_source *source = tile->source;
    const qloom_weights *weights = &source->stored->weights;
    const ql_geometry *geometry = &source->stored->geometry;
    const int k_axis = source->product->transposed ? 0 : 1;
    int64_t shape[2];
    int64_t begin[2];
    rectangle r;
    shape[k_axis] = weights->k;
    shape[1 - k_axis] = weights->n;
    begin[k_axis] = col;
    begin[1 - k_axis] = source->row + row;
    r.extent[k_axis] = cols;
    r.extent[1 - k_axis] = rows;

    /* Flat codes are one long row, of which the caller asks for one stretch. */
    const bool flat = geometry->rank == 1 || geometry->pack_axis == QL_FLAT;
    const int64_t skipped = flat ? begin[0] * shape[1] : 0;
    if (flat) {
        begin[1] += skipped;
        shape[1] *= shape[0];
        begin[0] = 0;
    }
    memcpy(r.begin, begin, sizeof begin);
    unpack_rectangle(source, shape, flat ? 1 : geometry->pack_axis, &r);

    const size_t step[] = {(size_t)r.extent[1] * tile->size, tile->size};
    const char *from = r.codes + (size_t)(begin[0] - r.begin[0]) * step[0] +
                       (size_t)(begin[1] - r.begin[1]) * step[1];
    for (int64_t i = 0; i < rows; i++)
        place_codes(tile, row + i, col, cols, from + (size_t)i * step[1 - k_axis], step[k_axis]);
    copy_inline_fields(source, &r, row, rows, skipped);
}

/* Chooses pieces that fit a rectangle, even when they are widened to whole records. */
static void fetch_tile(tile_codes *tile, int64_t begin, int64_t end) {
    const ql_panel_source *source = tile->source;
    const ql_format *format = source->product->format;
    const ql_geometry *geometry = &source->stored->geometry;
    const bool flat = geometry->rank == 1 || geometry->pack_axis == QL_FLAT;
    const bool packs_k = (flat ? 1 : geometry->pack_axis) == (source->product->transposed ? 0 : 1);
    const int64_t rows = source->rows;
    const int64_t slack = 2 * ((int64_t)format->record_codes - 1);
    int64_t room = UNPACKED_BYTES / (int64_t)tile->size;
    if (format->whole_records && format->blocking == QL_BLOCK_RUN)
        room = ql_min(room, (int64_t)INLINE_VALUES * format->block);

    int64_t row_step = rows;
    int64_t col_step = ql_min(end - begin, ql_max(1, room - slack));
    if (packs_k)
        row_step = flat ? 1 : ql_max(1, room / (col_step + slack));
    else
        col_step = flat ? 1 : ql_max(1, room / (rows + slack));
    for (int64_t row = 0; row < rows; row += row_step)
        for (int64_t col = begin; col < end; col += col_step)
            fetch_codes(tile, row, ql_min(row_step, rows - row), col, ql_min(col_step, end - col));
}

QL_INTERNAL void ql_spread_unpacked(const ql_panel_source *source) {
    const ql_panels *panels = source->product->codelets->panels;
    const ql_grouping *grouping = &source->map->grouping;
    tile_codes tile;
    tile.source = source;
    tile.size = ql_type_size(source->product->format->code_type);
    const int64_t width = UNPACKED_BYTES / (panels->rows * (int64_t)tile.size) /
                          panels->codes_tile * panels->codes_tile;
    for (tile.first = source->begin; tile.first < source->end; tile.first += width) {
        const int64_t columns = tile.width = ql_min(width, source->end - tile.first);
        memset(tile.codes, 0, (size_t)(panels->rows * columns) * tile.size);
        const int64_t first = ql_stored_column(grouping, tile.first);
        const int64_t last =
            ql_min(ql_stored_column(grouping, tile.first + columns), source->map->k);
        if (last > first) fetch_tile(&tile, first, last);
        panels->spread_codes(&(ql_spreading){
            .rows = tile.codes,
            .stride = columns * (int64_t)tile.size,
            .tiles = (size_t)(columns / panels->codes_tile),
            .codes = ql_panel_unit_at(source, tile.first),
        });
    }
}
