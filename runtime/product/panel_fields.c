/* Puts the weights' fields into a panel, and takes them out again. */
#include <string.h>

#include "product/panels.h"

QL_INTERNAL char *ql_panel_unit_at(const ql_panel_source *source, int64_t column) {
    const ql_panels *panels = source->product->codelets->panels;
    return source->units + ql_div(column - source->begin, panels->unit) * panels->unit_bytes;
}

QL_INTERNAL char *ql_panel_field_at(const ql_panel_source *source, int f, int64_t value) {
    const ql_panels *panels = source->product->codelets->panels;
    const ql_panel_field *field = &panels->field[f];
    const int64_t column = value * field->columns;
    if (!field->offset)
        return source->fields + (source->map->field_offset[f] - source->map->codes_size) +
               value * panels->rows * field->size;
    if (column < source->begin || column >= source->end) return NULL;
    return ql_panel_unit_at(source, column) + field->offset +
           ql_mod(value, panels->unit / field->columns) * panels->rows * field->size;
}

/* Where the stored array has the value for a row and column of W. */
static int64_t stored_index(const ql_panel_source *source, const ql_field_format *field,
                            int64_t row, int64_t col) {
    const ql_geometry *geometry = &source->stored->geometry;
    const int64_t sharing = ql_max(field->shared_by, 1);
    if (field->per_tensor) return 0;
    if (geometry->rank == 1) return (row * source->map->k + col) / (geometry->span[0] * sharing);
    if (source->product->transposed)
        return col / (geometry->span[0] * sharing) * geometry->grid[1] + row / geometry->span[1];
    return row / geometry->span[0] * ql_ceil_div(geometry->grid[1], sharing) +
           col / (geometry->span[1] * sharing);
}

static inline void scatter(char *to, size_t stride, const char *from, int64_t count, size_t size) {
    for (size_t i = 0; i < (size_t)count; i++) memcpy(to + i * stride, from + i * size, size);
}

/* Copies consecutive stored values to every `stride` bytes. */
static void copy_values(const ql_panel_source *source, int f, int64_t first, int64_t count,
                        char *to, size_t stride) {
    const ql_format *format = source->product->format;
    const qloom_field field = source->product->codelets->panels->field[f].field;
    const size_t size = ql_type_size(format->field[field].type);
    const char *array = source->stored->weights.field[field];
    char unpacked[2 * QL_SLAB_BLOCKS];
    for (int64_t done = 0; done < count; done += QL_SLAB_BLOCKS, to += QL_SLAB_BLOCKS * stride) {
        const int64_t batch = ql_min(QL_SLAB_BLOCKS, count - done);
        const char *from = unpacked;
        if (QL_WITH_PACKED && format->field[field].placement == QL_PACKED)
            ql_move_packed(format, &source->stored->geometry, field, (void *)array, first + done,
                           batch, unpacked, false);
        else
            from = array + (size_t)(first + done) * size;
        switch (size) {
        case 1: scatter(to, stride, from, batch, 1); break;
        case 2: scatter(to, stride, from, batch, 2); break;
        case 4: scatter(to, stride, from, batch, 4); break;
        default: scatter(to, stride, from, batch, size); break;
        }
    }
}

/* Values [begin, end), which are `step` stored columns apart. */
static void spread_field(const ql_panel_source *source, int f, int64_t begin, int64_t end,
                         int64_t step) {
    const ql_product *product = source->product;
    const ql_panels *panels = product->codelets->panels;
    const ql_field_format *field = &product->format->field[panels->field[f].field];
    const size_t size = (size_t)panels->field[f].size;
    const size_t stride =
        panels->field[f].offset ? (size_t)panels->unit_bytes : (size_t)panels->rows * size;
    const int64_t rows = source->rows;
    for (int64_t value = begin; value < end && rows < panels->rows; value++)
        memset(ql_panel_field_at(source, f, value), 0, (size_t)panels->rows * size);

    const int64_t first = stored_index(source, field, source->row, begin * step);
    const int64_t across =
        stored_index(source, field, source->row + rows - 1, begin * step) - first;
    const int64_t along = stored_index(source, field, source->row, (end - 1) * step) - first;
    if (across == rows - 1 && (end - begin == 1 || product->transposed)) {
        for (int64_t value = begin; value < end; value++)
            copy_values(source, f, stored_index(source, field, source->row, value * step), rows,
                        ql_panel_field_at(source, f, value), size);
        return;
    }
    const int64_t run = !product->transposed && along == end - begin - 1 ? end - begin : 1;
    for (int64_t value = begin; value < end; value += run) {
        char *to = ql_panel_field_at(source, f, value);
        for (int64_t row = 0; row < rows; row++)
            copy_values(source, f, stored_index(source, field, source->row + row, value * step),
                        run, to + (size_t)row * size, stride);
    }
}

/* The stored columns that share a value; 0 if all do. */
static int64_t stored_step(const ql_panel_source *source, const ql_panel_field *field) {
    return ql_stored_column(&source->map->grouping, field->columns);
}

QL_INTERNAL void ql_spread_fields(const ql_panel_source *source) {
    const ql_panels *panels = source->product->codelets->panels;
    const bool is_last = source->end == source->map->tiled_columns;
    for (int f = 0; f < panels->field_count; f++) {
        const ql_panel_field *field = &panels->field[f];
        const bool is_inline = source->product->format->field[field->field].placement == QL_INLINE;
        if (is_inline && !is_last) continue;
        const int64_t step = stored_step(source, field);
        const int64_t real = step ? ql_ceil_div(source->map->k, step) : 1;
        if (!is_inline && field->offset)
            spread_field(source, f, source->begin / field->columns,
                         ql_min(real, source->end / field->columns), step);
        else if (!is_inline && source->begin == 0)
            spread_field(source, f, 0, real, step);

        /* Padding meets activations of zero, so it must only decode to something finite. */
        for (int64_t value = real; is_last && value < ql_panel_values(field, source->end); value++)
            memcpy(ql_panel_field_at(source, f, value), ql_panel_field_at(source, f, value - 1),
                   (size_t)panels->rows * (size_t)field->size);
    }
}

static void unspread_value(const ql_panel_source *source, int f, int64_t value, int64_t row) {
    const ql_format *format = source->product->format;
    const ql_panel_field *field = &source->product->codelets->panels->field[f];
    const ql_field_format *stored = &format->field[field->field];
    const int64_t index =
        stored_index(source, stored, source->row + row, value * stored_step(source, field));
    char *array = (char *)source->stored->weights.field[field->field], item[sizeof(double)];
    memcpy(item, ql_panel_field_at(source, f, value) + row * field->size, (size_t)field->size);
    if (field->bits) item[0] = (char)((uint8_t)item[0] >> field->shift & ((1 << field->bits) - 1));
    if (QL_WITH_PACKED && stored->placement == QL_PACKED)
        ql_move_packed(format, &source->stored->geometry, field->field, array, index, 1, item,
                       true);
    else
        memcpy(array + index * field->size, item, (size_t)field->size);
}

QL_INTERNAL void ql_unspread_fields(const ql_panel_source *source) {
    const ql_panels *panels = source->product->codelets->panels;
    for (int f = 0; f < panels->field_count; f++) {
        const int64_t step = stored_step(source, &panels->field[f]);
        for (int64_t value = 0; value < (step ? ql_ceil_div(source->map->k, step) : 1); value++)
            for (int64_t row = 0; row < source->rows; row++) unspread_value(source, f, value, row);
    }
}
