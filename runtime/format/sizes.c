/* The sizes of types, of callers' structs, and of the arrays that make up a quantized tensor. */
#include <string.h>

#include "format/format.h"

QL_INTERNAL size_t ql_type_size(qloom_type type) {
    switch (type) {
    case QLOOM_F64:
    case QLOOM_I64: return 8;
    case QLOOM_F32:
    case QLOOM_I32: return 4;
    case QLOOM_F16:
    case QLOOM_BF16:
    case QLOOM_I16:
    case QLOOM_U16: return 2;
    default: return 1;
    }
}

/* ---- Structs that carry their size ---- */

/* A size beyond this much growth was never set. */
enum { QL_MOST_GROWTH = 4096 };

static qloom_status ql_their_size(const void *theirs, size_t our_size, const char *name,
                                  size_t *size, qloom_error *error) {
    if (!theirs) return ql_fail(error, QLOOM_BAD_ARGUMENT, "the %s is NULL", name);
    memcpy(size, theirs, sizeof *size);
    if (*size <= sizeof *size || *size % sizeof *size != 0 || *size > our_size + QL_MOST_GROWTH)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "%s.size is %llu; set it to sizeof(%s)", name,
                       (unsigned long long)*size, name);
    return QLOOM_OK;
}

QL_INTERNAL qloom_status ql_read_sized(void *ours, size_t our_size, const void *theirs,
                                       const char *name, qloom_error *error) {
    size_t size = 0;
    memset(ours, 0, our_size);
    QL_TRY(ql_their_size(theirs, our_size, name, &size, error));
    for (size_t at = our_size; at < size; at++)
        if (((const unsigned char *)theirs)[at] != 0)
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "the %s sets a member that needs a newer qloom", name);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    memcpy(ours, &our_size, sizeof our_size);
    return QLOOM_OK;
}

QL_INTERNAL qloom_status ql_write_sized(void *theirs, const void *ours, size_t our_size,
                                        const char *name, qloom_error *error) {
    size_t size = 0;
    QL_TRY(ql_their_size(theirs, our_size, name, &size, error));
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof size);
    return QLOOM_OK;
}

/* ---- Arrays ---- */

static qloom_shape ql_shape_of(int rank, const int64_t *extent) {
    qloom_shape shape = {.rank = rank};
    for (int axis = 0; axis < QLOOM_MAX_RANK; axis++)
        shape.extent[axis] = axis < rank ? extent[axis] : 0;
    return shape;
}

static qloom_array ql_plain_array(qloom_type type, qloom_shape shape) {
    return (qloom_array){.type = type, .shape = shape, .grid = shape, .present = 1};
}

static qloom_array ql_data_array(const ql_format *format, const ql_geometry *geometry,
                                 const qloom_shape *shape) {
    qloom_array data = ql_plain_array(QLOOM_U8, *shape);
    if (geometry->pack_axis == QL_FLAT) {
        data.shape = ql_shape_of(1, &geometry->line_units);
    } else {
        data.shape = ql_shape_of(geometry->rank, geometry->extent);
        data.shape.extent[geometry->pack_axis] = geometry->line_units;
    }
    data.shape.extent[data.shape.rank - 1] *= format->unit_bytes;
    data.packed = format->record_codes > 1;
    return data;
}

static qloom_array ql_packed_array(const ql_format *format, const ql_geometry *geometry, int bits,
                                   qloom_shape grid) {
    qloom_array array = ql_plain_array(QLOOM_U8, grid);
    if (geometry->pack_axis == QL_FLAT || grid.rank == 0)
        array.shape = ql_shape_of(1, &geometry->blocks);
    int64_t *line = &array.shape.extent[array.shape.rank - 1];
    const int64_t unit_bits = 8 * (int64_t)format->unit_bytes;
    *line = (*line * bits + unit_bits - 1) / unit_bits * format->unit_bytes;
    array.packed = 1;
    return array;
}

static qloom_array ql_field_array(const ql_format *format, const ql_geometry *geometry, int field,
                                  qloom_shape grid) {
    const int64_t levels = format->table_size;
    if (field == QLOOM_TABLE && levels > 0)
        return ql_plain_array(QLOOM_F32, ql_shape_of(1, &levels));
    if (field == QLOOM_GROUP_INDEX && geometry->map_axis >= 0)
        return ql_plain_array(QLOOM_I32, ql_shape_of(1, &geometry->extent[geometry->map_axis]));
    if (field == QLOOM_IMPORTANCE && format->weighs)
        return (qloom_array){.type = QLOOM_F32,
                             .shape = ql_shape_of(1, &geometry->extent[geometry->block_axis])};

    const ql_field_format *stored = &format->field[field];
    if (stored->placement == QL_ABSENT) return (qloom_array){0};
    for (int axis = 0; axis < grid.rank && ql_is_shared(stored); axis++)
        if (axis == geometry->block_axis)
            grid.extent[axis] = ql_values_along(geometry, stored);
        else if (stored->per_tensor && grid.extent[axis] > 0)
            grid.extent[axis] = 1;
    if (stored->placement == QL_PACKED)
        return ql_packed_array(format, geometry, stored->bits, grid);
    qloom_array array = ql_plain_array(stored->type, grid);
    array.is_inline = stored->placement == QL_INLINE;
    return array;
}

static qloom_status ql_count_bytes(qloom_array *array, qloom_error *error) {
    if (!array->present) return QLOOM_OK;
    int64_t bytes = (int64_t)ql_type_size(array->type);
    bool empty = false;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        const int64_t extent = array->shape.extent[axis];
        if (__builtin_mul_overflow(bytes, extent > 0 ? extent : 1, &bytes) || bytes > PTRDIFF_MAX)
            return ql_fail(error, QLOOM_BAD_SHAPE,
                           "the tensor is too large: quantized, it does not fit the address space");
        empty |= extent == 0;
    }
    array->bytes = empty ? 0 : (size_t)bytes;
    return QLOOM_OK;
}

QL_INTERNAL qloom_status ql_measure(const ql_format *format, const qloom_shape *shape,
                                    const ql_geometry *geometry, qloom_sizes *sizes,
                                    qloom_error *error) {
    const qloom_shape tensor = ql_shape_of(shape->rank, shape->extent);
    const qloom_shape grid = ql_shape_of(shape->rank > 0 ? geometry->rank : 0, geometry->grid);
    sizes->size = sizeof *sizes;
    sizes->data = ql_data_array(format, geometry, &tensor);
    sizes->codes = ql_plain_array(format->code_type, tensor);
    QL_TRY(ql_count_bytes(&sizes->data, error));
    QL_TRY(ql_count_bytes(&sizes->codes, error));
    memset(sizes->field, 0, sizeof sizes->field);
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        const bool is_given =
            field == QLOOM_TABLE || field == QLOOM_GROUP_INDEX || field == QLOOM_IMPORTANCE;
        if (format->field[field].placement == QL_ABSENT && !is_given) continue;
        sizes->field[field] = ql_field_array(format, geometry, field, grid);
        QL_TRY(ql_count_bytes(&sizes->field[field], error));
    }
    return QLOOM_OK;
}

QL_INTERNAL qloom_status ql_get_sizes(const ql_format *format, const qloom_shape *shape,
                                      int64_t groups, qloom_sizes *sizes, qloom_error *error) {
    ql_geometry geometry;
    qloom_sizes measured;
    QL_TRY(ql_resolve(format, shape, groups, &geometry, error));
    QL_TRY(ql_measure(format, shape, &geometry, &measured, error));
    return ql_write_sized(sizes, &measured, sizeof measured, "qloom_sizes", error);
}
