/* The schemes of the matrix test. Benchmarks time the same ones, so this needs only the runtime. */
#ifndef QL_MATRIX_CELLS_H
#define QL_MATRIX_CELLS_H

#include <stdbool.h>

#include "qloom.h"

typedef struct ql_cell {
    char scheme[512];
    qloom_type type;

    /* Only in the products. A strided scheme has the key of the contiguous one before it. */
    const char *block; /* the value of that key */
    bool strided;      /* in a matrix, blocks run down the columns */
} ql_cell;

/* Start from zero, and free `cells` afterwards. Running out of memory aborts. */
typedef struct ql_cells {
    ql_cell *cells;
    size_t count;
} ql_cells;

/* Bits 1 to 8 x block x store x contiguous/strided, with float and scale types rotated through it.
 * The whole product also multiplies by signed/unsigned x narrow/full x zero point or none; the
 * other rotates those too. Both leave out what the language refuses. */
void ql_add_product(ql_cells *list, bool whole, uint64_t seed);

/* Every preset, and explicit stores that no preset has, each in every float type. */
void ql_add_presets(ql_cells *list);
void ql_add_stores(ql_cells *list);

/* A sample with every pair of values of two keys that the language accepts. Returns a value that
 * it accepts in no scheme at all, or NULL. */
const char *ql_add_pairs(ql_cells *list, uint64_t seed);

/* Adds a cell and returns it. */
ql_cell *ql_add_cell(ql_cells *list, const char *scheme, qloom_type type);

bool ql_is_scheme(const char *text);

#endif
