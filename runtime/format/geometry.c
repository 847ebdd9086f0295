/* Lays a format on a shape, or says why it does not fit. */
#include "base/switches.h"
#include "format/format.h"

/* Leaves room to count a tensor in bits with int64_t, and in bytes with ptrdiff_t. */
static const int64_t ql_most_items = PTRDIFF_MAX / (PTRDIFF_MAX > INT32_MAX ? 64 : 4);

/* The product of the extents. Those of an empty array are bounded too: strides multiply them. */
static qloom_status ql_count_items(int rank, const int64_t *extent, const char *items,
                                   int64_t *count, qloom_error *error) {
    int64_t product = 1;
    bool empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (extent[axis] < 0)
            return ql_fail(error, QLOOM_BAD_SHAPE, "axis %d has a negative extent, %lld", axis,
                           (long long)extent[axis]);
        if (extent[axis] > ql_most_items / product)
            return ql_fail(error, QLOOM_BAD_SHAPE, "the tensor is too large: the limit is %lld %s",
                           (long long)ql_most_items, items);
        if (extent[axis] == 0)
            empty = true;
        else
            product *= extent[axis];
    }
    *count = empty ? 0 : product;
    return QLOOM_OK;
}

static qloom_status ql_lay_extents(const ql_format *format, const qloom_shape *shape,
                                   ql_geometry *geometry, qloom_error *error) {
    if (!shape) return ql_fail(error, QLOOM_BAD_ARGUMENT, "the shape is NULL");
    if (shape->rank < 0 || shape->rank > QLOOM_MAX_RANK)
        return ql_fail(error, QLOOM_BAD_SHAPE, "the rank is %d; it must be from 0 to %d",
                       shape->rank, QLOOM_MAX_RANK);
    const bool needs_matrix = format->blocking == QL_BLOCK_TILE && format->min_rank < 2;
    const int min_rank = needs_matrix ? 2 : format->min_rank;
    if (shape->rank < min_rank)
        return ql_fail(error, QLOOM_BAD_SHAPE,
                       "this scheme needs a rank of at least %d, and the tensor's is %d", min_rank,
                       shape->rank);
    QL_TRY(ql_count_items(shape->rank, shape->extent, "elements", &geometry->elements, error));
    if (format->refuse_empty && geometry->elements == 0)
        return ql_fail(error, QLOOM_BAD_SHAPE,
                       "the tensor cannot be empty with this scheme; empty=allow accepts it");

    const bool one_line = shape->rank == 0 || format->axis == QL_FLAT;
    geometry->rank = one_line ? 1 : shape->rank;
    for (int axis = 0; axis < geometry->rank; axis++)
        geometry->extent[axis] = one_line ? geometry->elements : shape->extent[axis];
    return QLOOM_OK;
}

/* Counts from 0 an axis that the scheme may have counted from the end. */
static qloom_status ql_find_axis(int written, int rank, const char *key, int *axis,
                                 qloom_error *error) {
    if (written < -rank || written >= rank)
        return ql_fail(error, QLOOM_BAD_SHAPE,
                       "%s=%d is out of range for a tensor of rank %d; use %d to %d", key, written,
                       rank, -rank, rank - 1);
    *axis = written < 0 ? written + rank : written;
    return QLOOM_OK;
}

/* The axes that the scheme's `block` speaks of. */
typedef struct ql_block_axes {
    int first, last;
} ql_block_axes;

static qloom_status ql_find_block_axes(const ql_format *format, int rank, ql_block_axes *axes,
                                       qloom_error *error) {
    const bool is_tile = format->blocking == QL_BLOCK_TILE;
    *axes = (ql_block_axes){is_tile && rank > 1 ? rank - 2 : 0, rank - 1};
    if (is_tile || format->blocking == QL_BLOCK_TENSOR || format->axis == QL_FLAT) return QLOOM_OK;

    QL_TRY(ql_find_axis(format->axis, rank, "axis", &axes->first, error));
    axes->last = axes->first;
    if (format->blocking != QL_BLOCK_TOKEN) return QLOOM_OK;
    QL_TRY(ql_find_axis(format->last_axis, rank, "axis", &axes->last, error));
    if (axes->first > axes->last)
        return ql_fail(error, QLOOM_BAD_SHAPE,
                       "axis=%d:%d runs backwards in a tensor of rank %d; put the outer axis first",
                       format->axis, format->last_axis, rank);
    return QLOOM_OK;
}

static int64_t ql_block_span(const ql_format *format, ql_block_axes axes, int axis,
                             int64_t extent) {
    const bool named = axis >= axes.first && axis <= axes.last;
    const int64_t whole = extent > 0 ? extent : 1;
    if (!named) return format->blocking == QL_BLOCK_CHANNEL ? whole : 1;
    switch (format->blocking) {
    case QL_BLOCK_TENSOR:
    case QL_BLOCK_TOKEN: return whole;
    case QL_BLOCK_RUN:
    case QL_BLOCK_TILE: return axis == axes.last ? format->block : format->block_rows;
    default: return 1;
    }
}

static qloom_status ql_lay_blocks(const ql_format *format, ql_block_axes axes, int64_t groups,
                                  ql_geometry *geometry, qloom_error *error) {
    for (int axis = 0; axis < geometry->rank; axis++) {
        const int64_t span = ql_block_span(format, axes, axis, geometry->extent[axis]);
        geometry->span[axis] = span;
        geometry->grid[axis] = (geometry->extent[axis] + span - 1) / span;
    }
    geometry->block_axis = axes.last;
    geometry->map_axis = format->blocking == QL_BLOCK_MAP ? axes.first : -1;
    if (QL_WITH_INDEXED && geometry->map_axis >= 0 && geometry->extent[axes.first] > 0) {
        if (groups < 1 || groups > INT32_MAX)
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "block=map needs the number of groups, from 1 to %d; it is %lld",
                           INT32_MAX, (long long)groups);
        if (geometry->extent[axes.first] > INT32_MAX)
            return ql_fail(error, QLOOM_BAD_SHAPE, "block=map takes an axis of at most %d",
                           INT32_MAX);
        geometry->grid[axes.first] = groups;
    }
    return ql_count_items(geometry->rank, geometry->grid, "blocks", &geometry->blocks, error);
}

static int64_t ql_line_codes(const ql_geometry *geometry) {
    return geometry->pack_axis == QL_FLAT ? geometry->elements
                                          : geometry->extent[geometry->pack_axis];
}

static qloom_status ql_lay_lines(const ql_format *format, ql_geometry *geometry,
                                 qloom_error *error) {
    if (format->axis == QL_FLAT || format->pack_axis == QL_FLAT)
        geometry->pack_axis = geometry->rank > 1 ? QL_FLAT : 0;
    else
        QL_TRY(ql_find_axis(format->pack_axis, geometry->rank,
                            format->pack_axis == format->axis ? "axis" : "pack_axis",
                            &geometry->pack_axis, error));

    const int64_t codes = ql_line_codes(geometry);
    const int64_t rest = codes % format->record_codes;
    const int64_t unit_bits = 8 * (int64_t)format->unit_bytes;
    const int64_t records = codes / format->record_codes + (format->whole_records && rest > 0);
    const int64_t records_by_units[] = {records, format->record_bytes / format->unit_bytes};
    QL_TRY(ql_count_items(2, records_by_units, "store units", &geometry->line_units, error));
    if (!format->whole_records)
        geometry->line_units += (rest * format->bits + unit_bits - 1) / unit_bits;
    return QLOOM_OK;
}

/* tail=refuse, for blocks of a fixed size. */
static qloom_status ql_check_whole_blocks(const ql_format *format, ql_block_axes axes,
                                          const ql_geometry *geometry, qloom_error *error) {
    if (format->blocking != QL_BLOCK_RUN && format->blocking != QL_BLOCK_TILE) return QLOOM_OK;
    const int line_axis = geometry->pack_axis == QL_FLAT ? geometry->rank - 1 : geometry->pack_axis;
    for (int axis = axes.first; axis <= axes.last; axis++) {
        const long long span = geometry->span[axis];
        /* An explicit record may hold several blocks, wherever its slices put them. */
        if (axis == line_axis && !format->whole_records && span % format->record_codes != 0)
            return ql_fail(error, QLOOM_BAD_SHAPE,
                           "block size must be divisible by %d for %d-bit codes to fill whole u%d "
                           "units, and it is %lld; tail=short allows any size",
                           format->record_codes, format->bits, 8 * format->unit_bytes, span);
        if (geometry->extent[axis] % span != 0)
            return ql_fail(error, QLOOM_BAD_SHAPE,
                           "axis %d has %lld elements, not a multiple of the block size, %lld; "
                           "tail=short allows a short last block",
                           axis, (long long)geometry->extent[axis], span);
    }
    return QLOOM_OK;
}

static qloom_status ql_check_whole_lines(const ql_format *format, const ql_geometry *geometry,
                                         qloom_error *error) {
    const long long codes = ql_line_codes(geometry);
    if (codes % format->record_codes == 0) return QLOOM_OK;
    const char *unit = format->unit_bytes == 4 ? "u32" : "u8";
    return ql_fail(error, QLOOM_BAD_SHAPE,
                   "can't store in %s: a line has %lld codes, not a multiple of %d; "
                   "tail=short pads it",
                   format->whole_records ? "whole records" : unit, codes, format->record_codes);
}

QL_INTERNAL qloom_status ql_resolve(const ql_format *format, const qloom_shape *shape,
                                    int64_t groups, ql_geometry *geometry, qloom_error *error) {
    *geometry = (ql_geometry){0};
    ql_block_axes axes;
    QL_TRY(ql_lay_extents(format, shape, geometry, error));
    QL_TRY(ql_find_block_axes(format, geometry->rank, &axes, error));
    QL_TRY(ql_lay_blocks(format, axes, groups, geometry, error));
    QL_TRY(ql_lay_lines(format, geometry, error));
    if (QL_WITH_GRIDS && format->whole_blocks && geometry->extent[axes.last] % format->block != 0)
        return ql_fail(error, QLOOM_BAD_SHAPE,
                       "a grid needs rows of whole blocks: %lld is not a multiple of %d",
                       (long long)geometry->extent[axes.last], format->block);
    if (!format->refuse_tail) return QLOOM_OK;
    QL_TRY(ql_check_whole_blocks(format, axes, geometry, error));
    return ql_check_whole_lines(format, geometry, error);
}
