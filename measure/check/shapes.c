#include "measure/check/shapes.h"

#include "base/counts.h"

int64_t ql_element_count(const qloom_shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) count *= shape->extent[axis];
    return count;
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

static int rank_holding(int axis) {
    if (axis == QL_FLAT) return 0;
    return axis < 0 ? -axis : axis + 1;
}

static int least_rank(const ql_format *format) {
    int rank = larger(format->min_rank, format->blocking == QL_BLOCK_TILE ? 2 : 0);
    rank = larger(rank, larger(rank_holding(format->axis), rank_holding(format->last_axis)));
    return larger(rank, rank_holding(format->pack_axis));
}

/* A flat format's line grows with the last axis as well as with any other. */
static int axis_in(const qloom_shape *shape, int axis) {
    if (axis == QL_FLAT) return shape->rank - 1;
    return axis < 0 ? axis + shape->rank : axis;
}

static bool has_block_length(const ql_format *format) {
    return format->blocking == QL_BLOCK_RUN || format->blocking == QL_BLOCK_TILE;
}

static int block_axis(const ql_format *format, const qloom_shape *shape) {
    return axis_in(shape, format->blocking == QL_BLOCK_TILE ? -1 : format->axis);
}

static int64_t least_common_multiple(int64_t a, int64_t b) {
    int64_t multiple = a;
    while (multiple % b != 0) multiple += a;
    return multiple;
}

/* Grows the shape to whole blocks and records. */
static void remove_tails(const ql_format *format, qloom_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t step = 1;
        if (has_block_length(format) && axis == block_axis(format, shape)) step = format->block;
        if (format->blocking == QL_BLOCK_TILE && axis == shape->rank - 2) step = format->block_rows;
        if (axis == axis_in(shape, format->pack_axis))
            step = least_common_multiple(step, format->record_codes);
        shape->extent[axis] = (shape->extent[axis] + step - 1) / step * step;
    }
}

/* `along` on the blocks' axis and `across` on the innermost other axis, where there is one. Any
 * further axis has `rest`, until the shape is no longer small. */
typedef struct outline {
    int rank;
    int64_t along, across, rest;
} outline;

static qloom_shape shape_of(const ql_format *format, outline plan) {
    qloom_shape shape = {.rank = larger(plan.rank, least_rank(format))};
    int64_t next = plan.across, count = plan.along;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (axis == block_axis(format, &shape)) {
            shape.extent[axis] = plan.along;
            continue;
        }
        shape.extent[axis] = next;
        count *= next;
        next = count * plan.rest <= QL_SMALL_SHAPE / 2 ? plan.rest : 1;
    }
    return shape;
}

typedef struct list {
    const ql_format *format;
    qloom_shape *shapes;
    size_t count;
} list;

static void add(list *all, qloom_shape shape) {
    if (shape.rank < least_rank(all->format)) return;
    if (all->format->refuse_tail) remove_tails(all->format, &shape);
    if (all->format->whole_blocks)
        shape.extent[shape.rank - 1] =
            ql_round_up(shape.extent[shape.rank - 1], all->format->block);
    ql_geometry geometry;
    if (ql_resolve(all->format, &shape, 1, &geometry, NULL) == QLOOM_OK)
        all->shapes[all->count++] = shape;
}

static void add_outlines(list *all, ql_random *random) {
    const ql_format *format = all->format;
    int64_t block = has_block_length(format) ? format->block : 32;
    int64_t rows = format->blocking == QL_BLOCK_TILE ? format->block_rows : 1;
    int64_t group = block * larger(1, format->field[QLOOM_SCALE_SCALE].shared_by);
    int64_t tail = 1 + (int64_t)ql_random_below(random, (size_t)block);
    int64_t length = ql_random_between(random, 2, 200);
    int64_t width = ql_random_between(random, 2, 20);
    const outline outlines[] = {
        {0, 1, 1, 1},
        {2, 3, 5, 1},
        {2, 0, 3, 1},
        {2, block, 0, 1},
        {1, 3 * block + tail, 1, 1},
        {2, 2 * block, 8, 1},
        {2, block + 1, rows + 16, 1},
        {2, 2 * block - 1, 2 * rows + 1, 1},
        {2, 1, 67, 1},
        {2, 67, 1, 1},
        {2, length, width, 1},
        {3, block + tail, 9, 3},
        {3, 5, 1, 7},
        {5, 7, 3, 2},
        /* Beyond a tile in length, in width, and in both blocks and elements. */
        {2, 9000 + tail, 2, 1},
        {2, (block < 64 ? block : 24) + 5, 300, 1},
        {2, 300, 35, 1},
    };
    for (size_t i = 0; i < QL_COUNT_OF(outlines); i++) add(all, shape_of(format, outlines[i]));
    /* Enough for the statistics of a whole tensor to be gathered in parts. */
    if (format->blocking == QL_BLOCK_TENSOR || format->field[QLOOM_SCALE_SCALE].per_tensor)
        add(all, shape_of(format, (outline){2, 1100 + tail, 33, 1}));
    if (group == block && !format->weighs) return;
    add(all, shape_of(format, (outline){2, 2 * group, 9, 1}));
    add(all, shape_of(format, (outline){3, group + block + tail, 10, 2}));
}

size_t ql_check_shapes(const ql_format *format, ql_random random, qloom_shape *shapes) {
    /* Between them, an odd and an even length on the first, an inner and the last axis. */
    static const qloom_shape parities[] = {
        {2, {5, 8}},       {2, {4, 8}},       {2, {8, 7}},       {2, {8, 6}},
        {4, {2, 5, 4, 6}}, {4, {2, 4, 8, 6}}, {4, {2, 4, 6, 7}},
    };
    list all = {format, shapes, 0};
    add_outlines(&all, &random);
    for (size_t i = 0; i < QL_COUNT_OF(parities); i++) add(&all, parities[i]);
    return all.count;
}
