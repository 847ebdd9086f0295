/* How a product cuts the weights' blocks into groups. */
#include "driver/product.h"

enum { USUAL_GROUP = 32, COLUMNS_A_STEP = 4 };

/* A tile's sides have this in common, so the same codelets serve it either way round. */
static int common_side(int rows, int cols) {
    while (rows) {
        const int rest = cols % rows;
        cols = rows;
        rows = rest;
    }
    return cols;
}

QL_INTERNAL ql_grouping ql_grouping_of(const ql_format *format) {
    static const int groups[] = {USUAL_GROUP, 48, 16, 24, 8, COLUMNS_A_STEP};
    ql_grouping grouping = {USUAL_GROUP, 0, 0, USUAL_GROUP, USUAL_GROUP};
    if (format->blocking == QL_BLOCK_RUN) grouping.block = format->block;
    if (format->blocking == QL_BLOCK_TILE)
        grouping.block = common_side(format->block_rows, format->block);
    if (!grouping.block) return grouping;

    grouping.padded_block = (grouping.block + COLUMNS_A_STEP - 1) / COLUMNS_A_STEP * COLUMNS_A_STEP;
    const int *group = groups;
    while (grouping.padded_block % *group) group++;
    grouping.group = *group;
    grouping.activation_step = grouping.padded_block == grouping.block ? *group : grouping.block;
    if (USUAL_GROUP % grouping.activation_step)
        grouping.default_activation_block = grouping.activation_step;
    return grouping;
}
