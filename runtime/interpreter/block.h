/* Walks over the blocks of a tensor, and over the elements of a block, in row-major order. */
#ifndef QL_INTERPRETER_BLOCK_H
#define QL_INTERPRETER_BLOCK_H

#include "format/format.h"

typedef struct ql_point {
    int64_t on[QLOOM_MAX_RANK];
} ql_point;

/* The points from `begin` up to `end` on every axis. */
typedef struct ql_region {
    int rank;
    ql_point begin, end;
} ql_region;

/* Steps to the next point; false after the last. */
static inline bool ql_next_point(const ql_region *box, ql_point *point) {
    for (int axis = box->rank - 1; axis >= 0; axis--) {
        if (++point->on[axis] < box->end.on[axis]) return true;
        point->on[axis] = box->begin.on[axis];
    }
    return false;
}

static inline int64_t ql_point_offset(int rank, const ql_point *point, const int64_t *stride) {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++) offset += point->on[axis] * stride[axis];
    return offset;
}

typedef struct ql_block {
    int64_t index; /* in the fields */
    ql_region box;
    /* With block=map, only the points of the box that the map sends to this group belong. */
    int map_axis;
    const void *map;
    int64_t group;
} ql_block;

ql_block ql_block_at(const ql_job *job, int64_t index);

/* The blocks that share outer scales. Without those, each block is a group. */
typedef struct ql_group {
    int64_t first, step, count;
} ql_group;

int64_t ql_group_count(const ql_job *job);
ql_group ql_group_at(const ql_job *job, int64_t index);

/* Where a block's value is in a field. */
int64_t ql_value_index(const ql_job *job, qloom_field field, int64_t block);

/* Both give false when there is no such element. A group of a map may have none at all. */
bool ql_first_element(const ql_block *block, ql_point *point);
bool ql_next_element(const ql_block *block, ql_point *point);

#define QL_EACH_ELEMENT(block, point)                                                              \
    for (bool more = ql_first_element(block, point); more; more = ql_next_element(block, point))

#endif
