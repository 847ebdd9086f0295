/* The parts of a worker's scratch in a product. */
#ifndef QL_WORKSPACE_H
#define QL_WORKSPACE_H

#include "product/panels.h"

enum { QL_TOKENS_AT_ONCE = 192 }; /* whole tiles and whole stacks, on every ISA */

/* The tokens that have a rest in one stretch of columns. */
typedef struct ql_gathering {
    uint8_t count, token[QL_TOKENS_AT_ONCE];
} ql_gathering;

typedef struct ql_workspace {
    float *totals, *rest_totals, *gathered;
    ql_gathering *gatherings;
    size_t panel_totals; /* how many of them a panel has */
    int64_t panels;      /* that have room for them */
    char *expanded, *stacks;
    int64_t expanded_columns; /* 0 if nothing is expanded */
    int64_t stacked_columns;  /* likewise */
    char *codes, *fields;     /* what is spread from stored weights */
    int64_t spread_columns;
} ql_workspace;

/* `scratch` has ql_product_scratch bytes. */
QL_INTERNAL ql_workspace ql_workspace_in(void *scratch, const ql_product *product,
                                         const ql_panel_map *map);

#endif
