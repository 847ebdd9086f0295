/* Makes panels out of stored weights. */
#include <string.h>

#include "base/hash.h"
#include "product/panels.h"

enum { LARGE_BYTES = 2048, PADDED_BYTES = QL_MOST_PANEL_ROWS * QL_MOST_TILE_BYTES };

QL_INTERNAL int64_t ql_panel_rows(const ql_product *product) {
    return product->codelets->panels->rows;
}

/* Streams that move in step a whole number of pages apart evict each other from the cache, so what
 * is large takes an odd number of lines. */
static uint64_t staggered(uint64_t size) {
    const uint64_t lines = (size + QL_CACHE_LINE - 1) / QL_CACHE_LINE;
    return size < LARGE_BYTES ? (uint64_t)ql_round_up((int64_t)size, QL_CACHE_LINE / 2)
                              : (lines | 1) * QL_CACHE_LINE;
}

QL_INTERNAL void ql_map_panel(const ql_product *product, int64_t k, ql_panel_map *map) {
    const ql_panels *panels = product->codelets->panels;
    map->grouping = ql_grouping_of(product->format);
    const int64_t columns = ql_spaced_column(&map->grouping, k);
    map->k = k;
    map->units = ql_ceil_div(columns, panels->unit);
    map->tiled_columns = ql_round_up(columns, panels->tile);
    map->size = map->codes_size =
        (uint64_t)(map->tiled_columns / panels->unit * panels->unit_bytes);
    for (int f = 0; f < panels->field_count; f++) {
        map->field_offset[f] = map->size;
        if (panels->field[f].offset) continue;
        map->size += staggered((uint64_t)(ql_panel_values(&panels->field[f], map->tiled_columns) *
                                          panels->rows * panels->field[f].size));
    }
    map->size = staggered(map->size);
}

/* The codelets say where things are in a unit, and the map where they are in a panel. */
QL_INTERNAL uint64_t ql_panel_layout(const ql_product *product) {
    uint64_t layout = product->codelets->panels->layout;
    for (int64_t k = 1; k < 1 << 16; k *= 15) {
        ql_panel_map map = {0};
        ql_map_panel(product, k, &map);
        layout = ql_hash(layout, map.field_offset, sizeof map.field_offset);
        layout = ql_hash(layout, &map.size, sizeof map.size);
    }
    return layout;
}

QL_INTERNAL ql_strip ql_strip_of(const ql_product *product, const ql_panel_map *map,
                                 const char *codes, const char *fields, int64_t first,
                                 int64_t units) {
    ql_strip strip = {.codes = codes, .first = (size_t)first, .units = (size_t)units, .panels = 1};
    for (int f = 0; f < product->codelets->panels->field_count; f++)
        strip.field[f] = fields + (map->field_offset[f] - map->codes_size);
    return strip;
}

QL_INTERNAL const ql_codebook *ql_book_of(const ql_product *product, const void *levels,
                                          ql_table_codebook *table) {
    if (!QL_WITH_TABLES || !product->format->table_size) return product->codelets->book;
    ql_build_codebook(table, levels, product->format->table_size);
    return &table->book;
}

QL_INTERNAL size_t ql_panels_offset(const ql_product *product) {
    return (size_t)ql_round_up(product->format->table_size * (int64_t)sizeof(float), QL_CACHE_LINE);
}

QL_INTERNAL uint64_t ql_panels_size(const ql_product *product, int64_t n, int64_t k) {
    ql_panel_map map;
    ql_map_panel(product, k, &map);
    const bool is_kept = ql_keeps_records(product);
    const int64_t count = is_kept ? n : ql_ceil_div(n, ql_panel_rows(product));
    uint64_t size = is_kept ? ql_line_bytes(product->format, (size_t)k) : map.size;
    if (__builtin_mul_overflow((uint64_t)count, size, &size) || size >> 62) return UINT64_MAX;
    return ql_panels_offset(product) + size;
}

static ql_spreading spreading_at(const ql_panel_source *source, int64_t column) {
    const ql_panels *panels = source->product->codelets->panels;
    ql_spreading spreading = {.codes = ql_panel_unit_at(source, column)};
    if (QL_WITH_GRIDS) spreading.book = source->product->codelets->book;
    for (int f = 0; f < panels->field_count; f++)
        if (source->product->format->field[panels->field[f].field].placement == QL_INLINE)
            spreading.field[f] =
                ql_panel_field_at(source, f, ql_div(column, panels->field[f].columns));
    return spreading;
}

/* Tiles that run past the last row or column are spread from a padded copy. */
__attribute__((noinline)) static void spread_edge(const ql_panel_source *source, int64_t begin) {
    const ql_panels *panels = source->product->codelets->panels;
    const ql_format *format = source->product->format;
    const qloom_weights *weights = &source->stored->weights;
    const int64_t tile_bytes = (int64_t)ql_line_bytes(format, (size_t)panels->tile);
    const int64_t line_bytes = (int64_t)ql_line_bytes(format, (size_t)weights->k);
    const int64_t batch = PADDED_BYTES / panels->rows / tile_bytes;
    const int64_t last = source->end / panels->tile;
    char padded[PADDED_BYTES];
    for (int64_t tile = begin / panels->tile; tile < last; tile += batch) {
        const int64_t tiles = ql_min(batch, last - tile);
        const int64_t stride = tiles * tile_bytes;
        const char *rows =
            (const char *)weights->data + source->row * weights->stride + tile * tile_bytes;
        memset(padded, 0, (size_t)(panels->rows * stride));
        for (int64_t row = 0; row < source->rows; row++)
            memcpy(padded + row * stride, rows + row * weights->stride,
                   (size_t)ql_min(stride, line_bytes - tile * tile_bytes));
        ql_spreading spreading = spreading_at(source, tile * panels->tile);
        spreading.rows = padded;
        spreading.stride = stride;
        spreading.tiles = (size_t)tiles;
        panels->spread_records(&spreading);
    }
}

static void spread_records(const ql_panel_source *source) {
    const ql_panels *panels = source->product->codelets->panels;
    const qloom_weights *weights = &source->stored->weights;
    int64_t whole = source->begin;
    if (source->rows == panels->rows)
        whole = ql_max(whole, ql_min(source->end, weights->k - ql_mod(weights->k, panels->tile)));
    if (whole > source->begin) {
        ql_spreading spreading = spreading_at(source, source->begin);
        spreading.rows = (const char *)weights->data + source->row * weights->stride +
                         ql_line_bytes(source->product->format, (size_t)source->begin);
        spreading.ahead = ql_ahead_of(source, spreading.rows);
        spreading.stride = weights->stride;
        spreading.tiles = (size_t)ql_div(whole - source->begin, panels->tile);
        panels->spread_records(&spreading);
    }
    if (whole < source->end) spread_edge(source, whole);
}

QL_INTERNAL bool ql_rows_are_records(const ql_product *product, const ql_stored *stored) {
    const ql_format *format = product->format;
    const ql_geometry *geometry = &stored->geometry;
    if (!QL_WITH_LOOSE_CODES) return true;
    if (product->transposed || !product->codelets->panels->spread_records) return false;
    if (geometry->rank == 1 || geometry->pack_axis == QL_FLAT)
        return ql_mod(stored->weights.k, format->record_codes) == 0;
    return geometry->pack_axis == 1 || ql_code_is_unit(format);
}

QL_INTERNAL ptrdiff_t ql_ahead_of(const ql_panel_source *source, const char *from) {
    const qloom_weights *weights = &source->stored->weights;
    const int64_t rows = ql_panel_rows(source->product);
    if (!ql_rows_are_records(source->product, source->stored)) return 0;
    const int64_t next =
        (source->row + rows) * weights->stride +
        rows * (int64_t)ql_line_bytes(source->product->format, (size_t)source->begin);
    return (ptrdiff_t)((uintptr_t)weights->data + (uintptr_t)next - (uintptr_t)from);
}

QL_INTERNAL void ql_spread(const ql_panel_source *source) {
    if (ql_rows_are_records(source->product, source->stored))
        spread_records(source);
    else
        ql_spread_unpacked(source);
    ql_spread_fields(source);
}

QL_INTERNAL ql_stored ql_kept_records(const ql_product *product, const void *repacked, int64_t n,
                                      int64_t k) {
    const int64_t stride = (int64_t)ql_line_bytes(product->format, (size_t)k);
    return (ql_stored){{.n = n, .k = k, .data = repacked, .stride = stride},
                       {.rank = 2, .pack_axis = 1}};
}

static void keep_records(const ql_product *product, const qloom_weights *w, int64_t begin,
                         int64_t end, char *kept) {
    const int64_t bytes = (int64_t)ql_line_bytes(product->format, (size_t)w->k);
    for (int64_t row = begin; row < end; row++)
        memcpy(kept + row * bytes, (const char *)w->data + row * w->stride, (size_t)bytes);
}

QL_INTERNAL void ql_repack_rows(const ql_product *product, const ql_stored *stored, int64_t begin,
                                int64_t end, void *panels) {
    enum { SPREAD_AT_ONCE = 1024 };
    if (ql_keeps_records(product)) {
        keep_records(product, &stored->weights, begin, end, panels);
        return;
    }
    const ql_panels *shape = product->codelets->panels;
    ql_panel_map map;
    ql_map_panel(product, stored->weights.k, &map);
    if (begin == 0 && product->format->table_size) {
        memset(panels, 0, ql_panels_offset(product));
        memcpy(panels, stored->weights.field[QLOOM_TABLE],
               (size_t)product->format->table_size * sizeof(float));
    }
    for (int64_t row = begin; row < end && map.k > 0; row += shape->rows) {
        char *panel = (char *)ql_panel_at(product, &map, panels, row / shape->rows);
        ql_panel_source source = {product,
                                  stored,
                                  &map,
                                  row,
                                  ql_min(shape->rows, end - row),
                                  .fields = panel + map.codes_size};
        memset(source.fields, 0, map.size - map.codes_size);
        while (source.end < map.tiled_columns) {
            source.begin = source.end;
            source.end =
                ql_min(source.begin + ql_round_up(SPREAD_AT_ONCE, shape->tile), map.tiled_columns);
            source.units = panel + source.begin / shape->unit * shape->unit_bytes;
            ql_spread(&source);
        }
    }
}
