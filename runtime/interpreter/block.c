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

/* The grid as lines along the blocks' axis, `width` of them side by side. */
typedef struct lines {
    int64_t length, width, shared_by, groups;
} lines;

static lines lines_of(const ql_job *job, qloom_field field) {
    const ql_geometry *geometry = &job->geometry;
    const ql_field_format *format = &job->format->field[field];
    if (format->per_tensor) return (lines){geometry->blocks, 1, geometry->blocks, 1};
    if (format->shared_by == 0) return (lines){1, 1, 1, 1};
    lines grid = {geometry->grid[geometry->block_axis], 1, format->shared_by, 0};
    for (int axis = geometry->block_axis + 1; axis < geometry->rank; axis++)
        grid.width *= geometry->grid[axis];
    grid.groups = (grid.length + grid.shared_by - 1) / grid.shared_by;
    return grid;
}

int64_t ql_group_count(const ql_job *job) {
    lines grid = lines_of(job, QLOOM_SCALE_SCALE);
    return job->geometry.blocks / grid.length * grid.groups;
}

ql_group ql_group_at(const ql_job *job, int64_t index) {
    lines grid = lines_of(job, QLOOM_SCALE_SCALE);
    int64_t line = index / grid.width / grid.groups;
    int64_t at = index / grid.width % grid.groups * grid.shared_by;
    return (ql_group){(line * grid.length + at) * grid.width + index % grid.width, grid.width,
                      grid.length - at < grid.shared_by ? grid.length - at : grid.shared_by};
}

int64_t ql_value_index(const ql_job *job, qloom_field field, int64_t block) {
    lines grid = lines_of(job, field);
    int64_t line = block / grid.width / grid.length, at = block / grid.width % grid.length;
    return (line * grid.groups + at / grid.shared_by) * grid.width + block % grid.width;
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
