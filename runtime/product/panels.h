/* Making panels from stored weights, and finding things in them. */
#ifndef QL_PANELS_H
#define QL_PANELS_H

#include "abi/product.h"
#include "tensor/worker.h"

static inline const ql_arithmetic *ql_arithmetic_of(const ql_product *product) {
    return &product->codelets->panels->arithmetic[product->arithmetic];
}

/* Of whole cells. */
static inline uint64_t ql_token_bytes(const ql_token_form *form, int64_t columns) {
    return (uint64_t)(ql_div(columns, form->cell) * form->cell_bytes);
}

/* The columns that are multiplied again where a token has a rest: whole blocks and whole units. */
static inline int ql_stretch(const ql_product *product) {
    return (int)ql_max(ql_arithmetic_of(product)->tokens.block, product->codelets->panels->unit);
}

/* Where things are in a panel of k columns. */
typedef struct ql_panel_map {
    ql_grouping grouping;
    int64_t k, units;
    int64_t tiled_columns; /* with all padding */
    uint64_t field_offset[QL_PANEL_FIELDS], codes_size, size;
} ql_panel_map;

QL_INTERNAL void ql_map_panel(const ql_product *product, int64_t k, ql_panel_map *map);

/* The bytes before the first panel: the table of levels, if that is given at run time. */
QL_INTERNAL size_t ql_panels_offset(const ql_product *product);

static inline const char *ql_panel_at(const ql_product *product, const ql_panel_map *map,
                                      const void *repacked, int64_t panel) {
    return (const char *)repacked + ql_panels_offset(product) + (uint64_t)panel * map->size;
}

/* Of one panel, whose unit `first` is at `codes` and whose other fields are at `fields`. */
QL_INTERNAL ql_strip ql_strip_of(const ql_product *product, const ql_panel_map *map,
                                 const char *codes, const char *fields, int64_t first,
                                 int64_t units);

/* The codelets' own, or one that it builds in `table` from levels that are given at run time. */
QL_INTERNAL const ql_codebook *ql_book_of(const ql_product *product, const void *levels,
                                          ql_table_codebook *table);

/* Columns [begin, end), whole tiles, of the panel that begins at a stored row. A panel's columns
 * are made in order. */
typedef struct ql_panel_source {
    const ql_product *product;
    const ql_stored *stored;
    const ql_panel_map *map;
    int64_t row, rows; /* that exist */
    int64_t begin, end;
    char *units;  /* where the unit at `begin` goes */
    char *fields; /* where the fields after the units go */
} ql_panel_source;

/* Whether each stored row is a line of records that a spreader can read. */
QL_INTERNAL bool ql_rows_are_records(const ql_product *product, const ql_stored *stored);

QL_INTERNAL void ql_spread(const ql_panel_source *source);

/* Its steps: the codes and inline fields of any layout, and then the other fields. */
QL_INTERNAL void ql_spread_unpacked(const ql_panel_source *source);
QL_INTERNAL void ql_spread_fields(const ql_panel_source *source);

/* The reverse, for all the fields of a whole panel, into arrays. */
QL_INTERNAL void ql_unspread_fields(const ql_panel_source *source);

/* From an address to the stored bytes to prefetch while these columns are in hand: the next panel's
 * rows, in the order of memory, at the pace of this one. */
QL_INTERNAL ptrdiff_t ql_ahead_of(const ql_panel_source *source, const char *from);

QL_INTERNAL char *ql_panel_unit_at(const ql_panel_source *source, int64_t column);

/* NULL if that value is in a unit that is not being made. */
QL_INTERNAL char *ql_panel_field_at(const ql_panel_source *source, int f, int64_t value);

static inline int64_t ql_panel_values(const ql_panel_field *field, int64_t columns) {
    return field->columns ? ql_ceil_div(columns, field->columns) : 1;
}

#endif
