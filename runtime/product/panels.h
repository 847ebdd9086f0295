/* Making panels from stored weights, and finding things in them. */
#ifndef QL_PANELS_H
#define QL_PANELS_H

#include "abi/product.h"
#include "tensor/nest.h"

static inline const ql_arithmetic *ql_arithmetic_of(const ql_product *product) {
    return &product->codelets->panels->arithmetic[product->arithmetic];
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

/* From an address to the stored bytes to prefetch while these columns are in hand: the next panel's
 * rows, in the order of memory, at the pace of this one. */
QL_INTERNAL ptrdiff_t ql_ahead_of(const ql_panel_source *source, const char *from);

QL_INTERNAL char *ql_panel_unit_at(const ql_panel_source *source, int64_t column);

/* NULL if that value is in a unit that is not being made. */
QL_INTERNAL char *ql_panel_field_at(const ql_panel_source *source, int f, int64_t value);

static inline int64_t ql_panel_values(const ql_panel_field *field, int64_t columns) {
    return field->columns ? ql_ceil_div(columns, field->columns) : 1;
}

/* The bytes of one group of a laid-out token. */
QL_INTERNAL size_t ql_group_size(const ql_product *product, int group);

#endif
