/* What a scheme's bytes cost and hold, for people to read. */
#ifndef QL_LAYOUT_H
#define QL_LAYOUT_H

#include <jansson.h>

#include "scheme/scheme.h"

/* For f32 tensors, without padding. */
typedef struct ql_cost {
    double per_weight; /* bits, with the parameters of blocks whose size the scheme fixes */
    int per_block;     /* bits that come on top, for each block whose size the tensor decides */
} ql_cost;

ql_cost ql_cost_of(const ql_scheme *scheme);

/* Whether the field has a value for each block. */
bool ql_is_block_field(const ql_format *format, qloom_field field);

/* Draws a block, or a record if blocks are long or end inside one. False if out of memory. */
bool ql_draw_layout(const ql_scheme *scheme);

/* The same bytes as {codes, bytes, pieces}; NULL if out of memory. */
json_t *ql_describe_layout(const ql_scheme *scheme);

#endif
