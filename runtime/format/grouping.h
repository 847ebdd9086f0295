/* How a product cuts the weights' blocks into groups. */
#ifndef QL_GROUPING_H
#define QL_GROUPING_H

#include "format/format.h"

/* The columns that an integer product sums before it scales. The weights' blocks are whole groups,
 * once padded to `padded_block`, and the activations' blocks must be whole `activation_step`s. */
typedef struct ql_grouping {
    int group;
    int block, padded_block; /* 0 if a row is one block */
    int span; /* columns whose scales are whole multiples of one number; 0 unless they are nested */
    int activation_step, default_activation_block;
} ql_grouping;

QL_INTERNAL ql_grouping ql_grouping_of(const ql_format *format);

#endif
