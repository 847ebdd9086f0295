/* What the product's driver and its codelets agree on.
 *
 * A panel is two vectors' worth of rows: units of columns, each with its codes and its own
 * fields, and then the other fields. A laid-out token is a record for each group of columns: the
 * codes as bytes or words, the scale, the scaled sum, and each chain's start value. */
#ifndef QL_PANEL_H
#define QL_PANEL_H

#include "driver/codelet.h"
#include "driver/nest.h"
#include "driver/product.h"

enum {
    QL_PANEL_FIELDS = 4,
    QL_MOST_PANEL_ROWS = 32,
    QL_MOST_TILE_COLUMNS = 512,
    QL_MOST_TOKENS = 8,  /* that a codelet takes at once */
    QL_MOST_STREAMS = 8, /* panels that one does */
    QL_ARITHMETICS = 4
};

/* Units [first, first + units) of some panels. `codes` and the tokens point at the first of them,
 * and the fields at the panel's first block. */
typedef struct ql_strip {
    const char *codes, *field[QL_PANEL_FIELDS];
    size_t first, units;
    size_t panels; /* more than one only for one or two tokens */
    ptrdiff_t panel_stride, panel_size;
    ptrdiff_t ahead; /* from `codes` to bytes worth prefetching */
    const char *token[QL_MOST_TOKENS];
    float *totals;  /* [panel][token][row], added to */
    char *expanded; /* where `expand` writes */
    const ql_codebook *book;
} ql_strip;

typedef void ql_multiplier(const ql_strip *strip);

/* Whole tiles of stored rows, to become part of a panel. */
typedef struct ql_spreading {
    const char *rows;
    ptrdiff_t stride, ahead;
    size_t tiles;
    char *codes, *field[QL_PANEL_FIELDS];
} ql_spreading;

typedef void ql_spreader(const ql_spreading *spreading);

/* A panel's totals, on their way to C. */
typedef struct ql_output {
    const float *totals;
    size_t tokens;
    char *const *rows;
    size_t offset; /* in bytes, into each row */
    const void *bias;
    bool accumulate, clamp;
    float low, high;
} ql_output;

typedef void ql_finisher(const ql_output *output);

/* Converts a multiple of a panel's rows of floats to f32. */
typedef void ql_widener(const char *in, char *out, size_t count);

/* For many tokens, a strip is expanded into operands that need no more work. */
typedef struct ql_expanded {
    ql_multiplier *expand; /* may be NULL */
    int tokens;            /* that it multiplies on the way; `by_tokens` take the others */
    ql_multiplier *by_tokens[QL_MOST_TOKENS + 1];
    int unit, unit_bytes;
} ql_expanded;

typedef struct ql_arithmetic {
    ql_operand operand;
    int span; /* if not 0, strips and the activations' blocks must be whole spans */
    ql_expanded expanded;
    ql_multiplier *by_tokens[QL_MOST_TOKENS + 1]; /* NULL where there is none for that many */
    /* One token times half a panel's stored rows, which `codes` and `panel_stride` describe, in
     * whole tiles. It writes the totals. May be NULL. */
    ql_multiplier *on_records;
    /* A chain of `chain` columns is summed in lanes of `lane_bits`. It starts at -centre times the
     * activations that the lane will meet, which is what makes the weights' codes signed. */
    int chain, lane_bits, centre;
} ql_arithmetic;

typedef struct ql_panel_field {
    qloom_field field;
    int size;
    int columns; /* of the panel that share a value; 0 if all do */
    int offset;  /* in each unit, if a unit has one value; else 0, and it follows the units */
} ql_panel_field;

/* How weights come from memory, unless the kernel is tuned. */
typedef struct ql_fetching {
    int streams;     /* far-apart panels that few tokens meet side by side */
    int ahead;       /* bytes between the codes in hand and those prefetched, in each stream */
    int ahead_alone; /* the same for more tokens, which meet one panel at a time */
} ql_fetching;

typedef struct ql_panels {
    uint64_t layout;
    int rows;
    int unit, unit_bytes; /* columns that a multiplier takes at once, and their size */
    int tile;             /* columns that a spreader does; a multiple of `unit` */
    ql_fetching fetching;
    int field_count;
    ql_panel_field field[QL_PANEL_FIELDS];

    ql_spreader *spread_records;              /* NULL if the records are too awkward */
    ql_spreader *spread_codes;                /* from unpacked codes */
    ql_arithmetic arithmetic[QL_ARITHMETICS]; /* the fastest first, and that of floats last */
    ql_finisher *finish[QL_FLOAT_TYPES];
    ql_widener *widen[QL_FLOAT_TYPES];

    const ql_format *activation_format;
    const ql_codelets *quantizer[QL_FLOAT_TYPES];
} ql_panels;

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
