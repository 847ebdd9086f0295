/* Which of a grid's codes stand for some values, in levels, that have weights.
 *
 * A value is first brought within QL_GRID_REACH times the highest level, with NaN as 0, and a
 * weight within 2^-60 and 2^60. Then:
 *
 * - Each element takes its own sign. If their number must be even and is not, the first element
 *   with the least weight × magnitude takes the other.
 * - Every entry is tried, and the least weighted squared error wins. Errors are summed as integers,
 *   which have no order, above the entry's digits, which break ties.
 * - Both shifts are tried so, and the second wins if its error over the run is less. */
#ifndef QL_INTERPRETER_GRID_H
#define QL_INTERPRETER_GRID_H

#include "scheme/scheme.h"

/* `count` is whole runs. */
void ql_grid_encode(const ql_scheme *scheme, const float *values, const float *weights, int count,
                    uint8_t *codes);

#endif
