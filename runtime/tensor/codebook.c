/* Sorts a table of levels that is given at run time. */
#include <math.h>
#include <string.h>

#include "tensor/worker.h"

/* Lays `count` ascending keys out as a search tree of `size` - 1 nodes. */
static void plant_tree(float *tree, const float *keys, int count, int size) {
    for (int first = 1; first < size; first *= 2)
        for (int i = 0; i < first; i++) {
            const int key = (2 * i + 1) * (size / first / 2) - 1;
            tree[first + i] = key < count ? keys[key] : INFINITY;
        }
}

QL_INTERNAL void ql_build_codebook(ql_table_codebook *table, const void *levels, int count) {
    memset(table, 0, sizeof *table);
    memcpy(table->levels, levels, (size_t)count * sizeof(float));
    for (int code = 0; code < count; code++) {
        int at = code;
        for (; at > 0 && table->sorted[at - 1] > table->levels[code]; at--) {
            table->sorted[at] = table->sorted[at - 1];
            table->codes[at] = table->codes[at - 1];
        }
        table->sorted[at] = table->levels[code];
        table->codes[at] = code;
    }

    float midpoints[QL_MAX_TABLE];
    for (int i = 0; i + 1 < count; i++)
        midpoints[i] = (table->sorted[i] + table->sorted[i + 1]) / 2;
    plant_tree(table->level_tree, table->sorted, count, count);
    plant_tree(table->midpoint_tree, midpoints, count - 1, count);
    table->book = (ql_codebook){.levels = table->levels,
                                .sorted = table->sorted,
                                .codes = table->codes,
                                .level_tree = table->level_tree,
                                .midpoint_tree = table->midpoint_tree,
                                .lowest = table->sorted[0],
                                .highest = table->sorted[count - 1]};
}
