/* Makes panels out of stored weights. */
#include <string.h>

#include "driver/panel.h"
#include "driver/worker.h"

enum { CACHE_LINE = 64, EDGE_BYTES = 16384 };

QL_INTERNAL int64_t ql_panel_rows(const ql_product *product) {
    return product->codelets->panels->rows;
}

QL_INTERNAL uint64_t ql_panel_layout(const ql_product *product) {
    return product->codelets->panels->layout;
}

static int64_t values_in(const ql_panel_field *field, int64_t columns) {
    return field->columns ? ql_ceil_div(columns, field->columns) : 1;
}

QL_INTERNAL void ql_map_panel(const ql_product *product, int64_t k, ql_panel_map *map) {
    const ql_panels *panels = product->codelets->panels;
    const ql_grouping grouping = map->grouping = ql_grouping_of(product->format);
    const int64_t columns = grouping.block == grouping.padded_block
                                ? k
                                : k / grouping.block * grouping.padded_block + k % grouping.block;
    map->k = k;
    map->units = ql_ceil_div(columns, panels->unit);
    map->tiled_columns = ql_round_up(columns, panels->tile);
    map->size = map->codes_size =
        (uint64_t)(map->tiled_columns / panels->unit * panels->unit_bytes);
    for (int f = 0; f < panels->field_count; f++) {
        map->field_offset[f] = map->size;
        map->size += (uint64_t)(values_in(&panels->field[f], map->tiled_columns) * panels->rows *
                                panels->field[f].size);
    }
    map->size = (uint64_t)ql_round_up((int64_t)map->size, CACHE_LINE / 2);
}

QL_INTERNAL size_t ql_panels_offset(const ql_product *product) {
    return (size_t)ql_round_up(product->format->table_size * (int64_t)sizeof(float), CACHE_LINE);
}

QL_INTERNAL uint64_t ql_panels_size(const ql_product *product, int64_t n, int64_t k) {
    ql_panel_map map;
    ql_map_panel(product, k, &map);
    uint64_t size = 0;
    if (__builtin_mul_overflow((uint64_t)ql_ceil_div(n, ql_panel_rows(product)), map.size, &size) ||
        size >> 62)
        return UINT64_MAX;
    return ql_panels_offset(product) + size;
}

/* ---- Fields ---- */

static int64_t real_rows(const ql_panel_source *source) {
    return ql_min(ql_panel_rows(source->product), source->stored->weights.n - source->row);
}

/* How many of a field's values have a block. */
static int64_t real_values(const ql_panel_source *source, const ql_panel_field *field) {
    const ql_grouping *grouping = &source->map->grouping;
    if (!field->columns) return 1;
    return ql_ceil_div(source->map->k,
                       (int64_t)field->columns / grouping->padded_block * grouping->block);
}

/* Where the stored array has the value for a row and column of W. */
static int64_t stored_index(const ql_panel_source *source, const ql_field_format *field,
                            int64_t row, int64_t col) {
    const ql_geometry *geometry = &source->stored->geometry;
    const int64_t sharing = ql_max(field->shared_by, 1);
    if (field->per_tensor) return 0;
    if (geometry->rank == 1) return (row * source->map->k + col) / (geometry->span[0] * sharing);
    if (source->product->transposed)
        return col / (geometry->span[0] * sharing) * geometry->grid[1] + row / geometry->span[1];
    return row / geometry->span[0] * ql_ceil_div(geometry->grid[1], sharing) +
           col / (geometry->span[1] * sharing);
}

static inline void scatter(char *to, size_t stride, const char *from, int64_t count, size_t size) {
    for (size_t i = 0; i < (size_t)count; i++) memcpy(to + i * stride, from + i * size, size);
}

/* Copies consecutive stored values to every `stride` bytes. */
static void copy_values(const ql_panel_source *source, int f, int64_t first, int64_t count,
                        char *to, size_t stride) {
    const ql_format *format = source->product->format;
    const qloom_field field = source->product->codelets->panels->field[f].field;
    const size_t size = ql_type_size(format->field[field].type);
    const char *array = source->stored->weights.field[field];
    char unpacked[2 * QL_SLAB_BLOCKS];
    for (int64_t done = 0; done < count; done += QL_SLAB_BLOCKS, to += QL_SLAB_BLOCKS * stride) {
        const int64_t batch = ql_min(QL_SLAB_BLOCKS, count - done);
        const char *from = unpacked;
        if (format->field[field].placement == QL_PACKED)
            ql_move_packed(format, &source->stored->geometry, field, (void *)array, first + done,
                           batch, unpacked, false);
        else
            from = array + (size_t)(first + done) * size;
        switch (size) {
        case 1: scatter(to, stride, from, batch, 1); break;
        case 2: scatter(to, stride, from, batch, 2); break;
        case 4: scatter(to, stride, from, batch, 4); break;
        default: scatter(to, stride, from, batch, size); break;
        }
    }
}

static void spread_field(const ql_panel_source *source, int f) {
    const ql_product *product = source->product;
    const ql_panel_field *own = &product->codelets->panels->field[f];
    const ql_field_format *field = &product->format->field[own->field];
    const ql_grouping *grouping = &source->map->grouping;
    const size_t size = (size_t)own->size;
    const size_t stride = (size_t)ql_panel_rows(product) * size;
    const int64_t rows = real_rows(source);
    const int64_t values = real_values(source, own);
    const int64_t step =
        own->columns ? (int64_t)own->columns / grouping->padded_block * grouping->block : 0;
    if (rows < ql_panel_rows(product))
        memset(ql_panel_field_at(source, f, 0), 0, (size_t)values * stride);

    const int64_t first = stored_index(source, field, source->row, 0);
    if (stored_index(source, field, source->row + rows - 1, 0) == first + rows - 1 &&
        (values == 1 || product->transposed)) {
        for (int64_t value = 0; value < values; value++)
            copy_values(source, f, stored_index(source, field, source->row, value * step), rows,
                        ql_panel_field_at(source, f, value), size);
        return;
    }
    const bool in_order =
        !product->transposed &&
        stored_index(source, field, source->row, (values - 1) * step) == first + values - 1;
    const int64_t run = in_order ? values : 1;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t value = 0; value < values; value += run)
            copy_values(source, f, stored_index(source, field, source->row + row, value * step),
                        run, ql_panel_field_at(source, f, value) + (size_t)row * size, stride);
}

/* Padding meets activations of zero, so it must only decode to something finite. */
static void pad_field(const ql_panel_source *source, int f) {
    const ql_panels *panels = source->product->codelets->panels;
    const int64_t all = values_in(&panels->field[f], source->map->tiled_columns);
    for (int64_t value = real_values(source, &panels->field[f]); value < all; value++)
        memcpy(ql_panel_field_at(source, f, value), ql_panel_field_at(source, f, value - 1),
               (size_t)panels->rows * (size_t)panels->field[f].size);
}

static bool is_inline(const ql_product *product, int f) {
    return product->format->field[product->codelets->panels->field[f].field].placement == QL_INLINE;
}

QL_INTERNAL void ql_spread_fields(const ql_panel_source *source) {
    for (int f = 0; f < source->product->codelets->panels->field_count; f++) {
        if (is_inline(source->product, f)) continue;
        spread_field(source, f);
        pad_field(source, f);
    }
}

/* ---- Codes ---- */

static ql_spreading spreading_at(const ql_panel_source *source, int64_t column, char *codes) {
    const ql_panels *panels = source->product->codelets->panels;
    ql_spreading spreading = {.codes = codes};
    for (int f = 0; f < panels->field_count; f++)
        if (is_inline(source->product, f))
            spreading.field[f] = ql_panel_field_at(source, f, column / panels->field[f].columns);
    return spreading;
}

/* Tiles that run past the last row or column are spread from a padded copy. */
static void spread_edge(const ql_panel_source *source, int64_t begin, int64_t end, char *codes) {
    const ql_panels *panels = source->product->codelets->panels;
    const ql_format *format = source->product->format;
    const qloom_weights *weights = &source->stored->weights;
    const int64_t tile_bytes = (int64_t)ql_line_bytes(format, (size_t)panels->tile);
    const int64_t line_bytes = (int64_t)ql_line_bytes(format, (size_t)weights->k);
    const int64_t batch = EDGE_BYTES / panels->rows / tile_bytes;
    char padded[EDGE_BYTES];
    for (int64_t tile = begin / panels->tile; tile < end / panels->tile; tile += batch) {
        const int64_t tiles = ql_min(batch, end / panels->tile - tile);
        const int64_t stride = tiles * tile_bytes;
        memset(padded, 0, (size_t)(panels->rows * stride));
        for (int64_t row = 0; row < real_rows(source); row++)
            memcpy(padded + row * stride,
                   (const char *)weights->data + (source->row + row) * weights->stride +
                       tile * tile_bytes,
                   (size_t)ql_min(stride, line_bytes - tile * tile_bytes));
        ql_spreading spreading =
            spreading_at(source, tile * panels->tile,
                         codes + (tile * panels->tile - begin) / panels->unit * panels->unit_bytes);
        spreading.rows = spreading.prefetch = padded;
        spreading.stride = stride;
        spreading.tiles = (size_t)tiles;
        panels->spread_records(&spreading);
    }
}

static void spread_records(const ql_panel_source *source, int64_t begin, int64_t end, char *codes) {
    const ql_panels *panels = source->product->codelets->panels;
    const qloom_weights *weights = &source->stored->weights;
    int64_t whole = begin;
    if (real_rows(source) == panels->rows)
        whole = ql_max(begin, ql_min(end, weights->k - weights->k % panels->tile));
    if (whole > begin) {
        const size_t offset = ql_line_bytes(source->product->format, (size_t)begin);
        const char *first = (const char *)weights->data + source->row * weights->stride;
        ql_spreading spreading = spreading_at(source, begin, codes);
        spreading.rows = first + offset;
        /* The next panel's rows, in the order of memory and at the pace of these. */
        spreading.prefetch =
            (const char *)((uintptr_t)first +
                           (uintptr_t)panels->rows * ((uintptr_t)weights->stride +
                                                      offset)); // NOLINT(performance-no-int-to-ptr)
        spreading.stride = weights->stride;
        spreading.tiles = (size_t)((whole - begin) / panels->tile);
        panels->spread_records(&spreading);
    }
    if (whole < end)
        spread_edge(source, whole, end,
                    codes + (whole - begin) / panels->unit * panels->unit_bytes);
}

static bool rows_are_records(const ql_panel_source *source) {
    const ql_format *format = source->product->format;
    const ql_geometry *geometry = &source->stored->geometry;
    if (source->product->transposed || !source->product->codelets->panels->spread_records)
        return false;
    if (geometry->rank == 1 || geometry->pack_axis == QL_FLAT)
        return source->map->k % format->record_codes == 0;
    return geometry->pack_axis == 1 ||
           (format->record_codes == 1 && format->record_bytes == format->unit_bytes);
}

QL_INTERNAL void ql_spread_columns(const ql_panel_source *source, int64_t begin, int64_t end,
                                   char *codes) {
    if (rows_are_records(source))
        spread_records(source, begin, end, codes);
    else
        ql_spread_unpacked(source, begin, end, codes);
    for (int f = 0; f < source->product->codelets->panels->field_count; f++)
        if (end == source->map->tiled_columns && is_inline(source->product, f))
            pad_field(source, f);
}

QL_INTERNAL void ql_repack_rows(const ql_product *product, const ql_stored *stored, int64_t begin,
                                int64_t end, void *panels) {
    enum { COLUMNS_AT_ONCE = 1024 };
    const ql_panels *shape = product->codelets->panels;
    ql_panel_map map;
    ql_map_panel(product, stored->weights.k, &map);
    if (begin == 0 && product->format->table_size) {
        memset(panels, 0, ql_panels_offset(product));
        memcpy(panels, stored->weights.field[QLOOM_TABLE],
               (size_t)product->format->table_size * sizeof(float));
    }
    for (int64_t row = begin; row < end && map.k > 0; row += shape->rows) {
        char *panel =
            (char *)panels + ql_panels_offset(product) + (uint64_t)(row / shape->rows) * map.size;
        const ql_panel_source source = {product, stored, &map, row, panel + map.codes_size};
        memset(panel + map.size - CACHE_LINE / 2, 0, CACHE_LINE / 2);
        ql_spread_fields(&source);
        const int64_t step = ql_round_up(COLUMNS_AT_ONCE, shape->tile);
        for (int64_t col = 0; col < map.tiled_columns; col += step)
            ql_spread_columns(&source, col, ql_min(col + step, map.tiled_columns),
                              panel + col / shape->unit * shape->unit_bytes);
    }
}
