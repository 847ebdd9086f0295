#include "interpreter/block.h"

#include <string.h>

ql_block ql_block_at(const ql_job *job, int64_t index) {
    const ql_geometry *geometry = &job->geometry;
    ql_block block = {.index = index,
                      .box.rank = geometry->rank,
                      .map_axis = geometry->map_axis,
                      .map = job->call.field[QLOOM_GROUP_INDEX]};
    for (int axis = geometry->rank - 1; axis >= 0; axis--) {
        int64_t cell = index % geometry->grid[axis];
        index /= geometry->grid[axis];
        block.box.end.on[axis] = geometry->extent[axis];
        if (axis == geometry->map_axis) {
            block.group = cell;
            continue;
        }
        int64_t span = geometry->span[axis], begin = cell * span;
        block.box.begin.on[axis] = begin;
        if (span < geometry->extent[axis] - begin) block.box.end.on[axis] = begin + span;
    }
    return block;
}

static bool belongs(const ql_block *block, const ql_point *point) {
    if (block->map_axis < 0) return true;
    int32_t group;
    memcpy(&group, (const char *)block->map + point->on[block->map_axis] * 4, sizeof group);
    return group == block->group;
}

bool ql_first_element(const ql_block *block, ql_point *point) {
    *point = block->box.begin;
    return belongs(block, point) || ql_next_element(block, point);
}

bool ql_next_element(const ql_block *block, ql_point *point) {
    while (ql_next_point(&block->box, point))
        if (belongs(block, point)) return true;
    return false;
}
