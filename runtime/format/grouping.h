/* How a product cuts the weights' blocks into groups. */
#ifndef QL_GROUPING_H
#define QL_GROUPING_H

#include "base/counts.h"
#include "base/switches.h"
#include "format/format.h"

enum { QL_COLUMNS_A_STEP = 4 }; /* of each row, in a vector of a panel */

/* The columns that an integer product sums before it scales. The weights' blocks are whole groups,
 * once padded to `padded_block`, and the activations' blocks must be whole `activation_step`s. */
typedef struct ql_grouping {
    int group;
    int block, padded_block; /* 0 if a row is one block */
    int span; /* columns whose scales are one number, or whole multiples of it; 0 if few are */
    int activation_step;
    int rounding_block;           /* spaced columns that are rounded together, unless a span is */
    int default_activation_block; /* stored columns that share a given scale */
} ql_grouping;

QL_INTERNAL ql_grouping ql_grouping_of(const ql_format *format);

/* Panels and tokens space blocks out with zeros, until each is whole steps. */
static inline bool ql_is_spaced(const ql_grouping *grouping) {
    return QL_WITH_SPACED && grouping->block != grouping->padded_block;
}

static inline int64_t ql_spaced_column(const ql_grouping *grouping, int64_t stored) {
    if (!ql_is_spaced(grouping)) return stored;
    return stored / grouping->block * grouping->padded_block + stored % grouping->block;
}

/* The first at or after a spaced one. */
static inline int64_t ql_stored_column(const ql_grouping *grouping, int64_t spaced) {
    if (!ql_is_spaced(grouping)) return spaced;
    return spaced / grouping->padded_block * grouping->block +
           ql_min(spaced % grouping->padded_block, grouping->block);
}

/* How many of stored columns [begin, end) stay beside the first. */
static inline int64_t ql_unspaced_run(const ql_grouping *grouping, int64_t begin, int64_t end) {
    if (!ql_is_spaced(grouping)) return end - begin;
    return ql_min(end - begin, grouping->block - begin % grouping->block);
}

#endif
