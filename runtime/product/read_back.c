/* Reads weights and codes back out of panels. */
#include <string.h>

#include "product/panels.h"
#include "tensor/worker.h"

enum { COLUMNS_AT_ONCE = 256 }; /* no unit is longer */

/* Where some rows of one panel go: items of `size` bytes. */
typedef struct destination {
    int64_t row, rows; /* in the panel */
    char *start;
    int64_t row_step, column_step;
    size_t size;
} destination;

static inline void copy_items(const destination *to, const char *from, int64_t panel_rows,
                              int64_t col, int64_t count, size_t size) {
    for (int64_t row = 0; row < to->rows; row++)
        for (int64_t i = 0; i < count; i++)
            memcpy(to->start + row * to->row_step + (col + i) * to->column_step,
                   from + 4 * (i * panel_rows + to->row + row), size);
}

/* `reader` writes four bytes for each column and row. */
static void read_panel(const ql_product *product, const ql_panel_map *map, const char *panel,
                       ql_multiplier *reader, const ql_codebook *book, const destination *to) {
    const ql_panels *panels = product->codelets->panels;
    const ql_grouping *grouping = &map->grouping;
    const int64_t step = COLUMNS_AT_ONCE / panels->unit;
    _Alignas(QL_CACHE_LINE) char items[COLUMNS_AT_ONCE * QL_MOST_PANEL_ROWS * 4];
    for (int64_t first = 0; first < map->units; first += step) {
        const int64_t units = ql_min(step, map->units - first), begin = first * panels->unit;
        ql_strip strip = ql_strip_of(product, map, panel + first * panels->unit_bytes,
                                     panel + map->codes_size, first, units);
        strip.expanded = items;
        strip.book = book;
        reader(&strip);
        const int64_t end =
            ql_min(ql_stored_column(grouping, begin + units * panels->unit), map->k);
        for (int64_t col = ql_stored_column(grouping, begin), count = 0; col < end; col += count) {
            const char *from = items + 4 * (ql_spaced_column(grouping, col) - begin) * panels->rows;
            count = ql_unspaced_run(grouping, col, end);
            switch (to->size) {
            case 1: copy_items(to, from, panels->rows, col, count, 1); break;
            case 2: copy_items(to, from, panels->rows, col, count, 2); break;
            default: copy_items(to, from, panels->rows, col, count, 4); break;
            }
        }
    }
}

/* Records that repacking kept are read through a panel of one tile. */
typedef struct kept_tile {
    ql_panel_map map;
    /* Half a byte for each code, and two fields of two bytes for each eight. */
    _Alignas(QL_CACHE_LINE) char panel[QL_MOST_PANEL_ROWS * QL_KEPT_TILE + 8 * QL_CACHE_LINE];
} kept_tile;

static void spread_kept(const ql_product *product, const void *repacked, int64_t k,
                        const int64_t corner[2], int64_t rows, kept_tile *tile) {
    ql_stored part = ql_kept_records(product, repacked, rows, k);
    part.weights.data = (const char *)repacked + corner[0] * part.weights.stride +
                        ql_line_bytes(product->format, (size_t)corner[1]);
    part.weights.k = ql_min(QL_KEPT_TILE, k - corner[1]);
    ql_map_panel(product, part.weights.k, &tile->map);
    ql_spread(&(ql_panel_source){product, &part, &tile->map, 0, rows, 0, QL_KEPT_TILE, tile->panel,
                                 tile->panel + tile->map.codes_size});
}

__attribute__((noinline)) static void decode_kept(const ql_product *product, const void *repacked,
                                                  int64_t k, int64_t row, ql_multiplier *reader,
                                                  char *out) {
    kept_tile tile;
    for (int64_t col = 0; col < k; col += QL_KEPT_TILE) {
        spread_kept(product, repacked, k, (int64_t[]){row, col}, 1, &tile);
        read_panel(product, &tile.map, tile.panel, reader, product->codelets->book,
                   &(destination){0, 1, out + col * 4, 0, sizeof(float), sizeof(float)});
    }
}

QL_INTERNAL void ql_decode_row(const ql_product *product, const void *repacked, int64_t k,
                               int64_t row, void *out) {
    const ql_panels *panels = product->codelets->panels;
    const ql_arithmetic *floats = panels->arithmetic;
    while (floats->operand != QL_OPERAND_FLOATS) floats++;
    if (ql_keeps_records(product)) {
        decode_kept(product, repacked, k, row, floats->expanded.expand, out);
        return;
    }
    ql_panel_map map;
    ql_table_codebook table;
    ql_map_panel(product, k, &map);
    read_panel(product, &map, ql_panel_at(product, &map, repacked, row / panels->rows),
               floats->expanded.expand, ql_book_of(product, repacked, &table),
               &(destination){row % panels->rows, 1, out, 0, sizeof(float), sizeof(float)});
}

QL_INTERNAL bool ql_panels_hold_all(const ql_product *product) {
    int stored = 0;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        stored += field != QLOOM_TABLE && product->format->field[field].placement != QL_ABSENT;
    return stored == product->codelets->panels->field_count;
}

__attribute__((noinline)) static void unpack_kept(const ql_product *product, const void *repacked,
                                                  const ql_stored *unpacked, int64_t row,
                                                  destination to) {
    const ql_panels *panels = product->codelets->panels;
    const qloom_weights *w = &unpacked->weights;
    ql_stored part = *unpacked;
    kept_tile tile;
    for (int64_t col = 0; col < w->k; col += QL_KEPT_TILE, to.start += QL_KEPT_TILE) {
        spread_kept(product, repacked, w->k, (int64_t[]){row, col}, to.rows, &tile);
        read_panel(product, &tile.map, tile.panel, panels->read_codes, NULL, &to);
        for (const ql_panel_field *f = panels->field; f < panels->field + panels->field_count; f++)
            part.weights.field[f->field] =
                (const char *)w->field[f->field] + col / f->columns * f->size;
        ql_unspread_fields(&(ql_panel_source){product, &part, &tile.map, row, to.rows, 0,
                                              QL_KEPT_TILE, tile.panel,
                                              tile.panel + tile.map.codes_size});
    }
}

QL_INTERNAL void ql_unpack_panels(const ql_product *product, const void *repacked,
                                  const ql_stored *unpacked) {
    const ql_panels *panels = product->codelets->panels;
    const qloom_weights *w = &unpacked->weights;
    const int64_t size = (int64_t)ql_type_size(product->format->code_type);
    ql_panel_map map;
    ql_map_panel(product, w->k, &map);
    if (product->format->table_size)
        memcpy((void *)w->field[QLOOM_TABLE], repacked,
               (size_t)product->format->table_size * sizeof(float));

    destination to = {.row_step = product->transposed ? size : w->k * size,
                      .column_step = product->transposed ? w->n * size : size,
                      .size = (size_t)size};
    for (int64_t row = 0; row < w->n; row += panels->rows) {
        to.rows = ql_min(panels->rows, w->n - row);
        to.start = (char *)w->data + row * to.row_step;
        if (ql_keeps_records(product)) {
            unpack_kept(product, repacked, unpacked, row, to);
            continue;
        }
        char *panel = (char *)ql_panel_at(product, &map, repacked, row / panels->rows);
        read_panel(product, &map, panel, panels->read_codes, NULL, &to);
        ql_unspread_fields(&(ql_panel_source){product, unpacked, &map, row, to.rows, 0,
                                              map.tiled_columns, panel, panel + map.codes_size});
    }
}
