/* Which weights can be multiplied; repacking them, and reading them back. */
#include <string.h>

#include "api/matmul/matmul.h"
#include "base/float_mode.h"
#include "interpreter/product.h"

/* ---- Formats ---- */

/* Whether the blocks of a matrix are runs along `axis`, whole lines of it, or larger still. */
static bool runs_along(const ql_format *format, int axis) {
    const int first = (format->axis + 2) % 2, last = (format->last_axis + 2) % 2;
    switch (format->blocking) {
    case QL_BLOCK_RUN: return format->axis == QL_FLAT ? axis == 1 : first == axis;
    case QL_BLOCK_TOKEN: return first == axis || last == axis;
    case QL_BLOCK_CHANNEL: return first != axis;
    default: return true;
    }
}

qloom_status ql_check_weight_format(const ql_format *format, bool transposed, qloom_error *error) {
    if (format->blocking == QL_BLOCK_MAP)
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "matmul takes block=map once its columns are sorted: use block=N and "
                       "qloom_sort_columns, or in Python, repack()");
    ql_format any_size = *format;
    ql_allow_tails(&any_size);
    ql_geometry geometry;
    QL_TRY(ql_resolve(&any_size, &(qloom_shape){2, {1, 1}}, 0, &geometry, error));
    if (runs_along(format, transposed ? 0 : 1)) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_SCHEME,
                   "matmul needs blocks that run along K, and in a tensor of %s this scheme has "
                   "per-column scales; if the tensor is %s, %s the option 'transposed'",
                   transposed ? "[K, N]" : "[N, K]", transposed ? "[N, K]" : "[K, N]",
                   transposed ? "drop" : "set");
}

qloom_status ql_check_flat_rows(const ql_format *format, int64_t cols, qloom_error *error) {
    const int shared_by = format->field[QLOOM_SCALE_SCALE].shared_by;
    const int length = format->block * (shared_by ? shared_by : 1);
    if (format->axis == QL_FLAT && format->blocking == QL_BLOCK_RUN && cols % length != 0)
        return ql_fail(error, QLOOM_BAD_SHAPE,
                       "with axis=flat a row must be whole %s of %d, and it has %lld elements",
                       shared_by ? "groups" : "blocks", length, (long long)cols);
    return QLOOM_OK;
}

/* ---- Stored weights ---- */

static qloom_status read_weights(qloom_weights *ours, const qloom_weights *theirs,
                                 qloom_error *error) {
    QL_TRY(ql_read_sized(ours, sizeof *ours, theirs, "qloom_weights", error));
    return ql_check_matrix("W", ours->n, ours->k, error);
}

/* Flat data has a stride only if its rows are whole records. */
static qloom_status accept_flat_data(ql_stored *stored, const ql_format *format, int64_t cols,
                                     qloom_error *error) {
    qloom_weights *w = &stored->weights;
    const int64_t dense =
        cols % format->record_codes == 0 ? cols / format->record_codes * format->record_bytes : 0;
    QL_TRY(ql_check_flat_rows(format, cols, error));
    if (w->stride != 0 && w->stride != dense)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the stride of W is %lld, but flat data is always dense; set it to 0",
                       (long long)w->stride);
    w->stride = dense;
    return ql_check_room("the data of W", w->data, w->data_size,
                         (size_t)(stored->geometry.line_units * format->unit_bytes), error);
}

static qloom_status accept_data(ql_stored *stored, const ql_format *format, qloom_error *error) {
    qloom_weights *w = &stored->weights;
    const ql_geometry *geometry = &stored->geometry;
    int64_t units[] = {geometry->extent[0], geometry->extent[1]};
    units[geometry->pack_axis] = geometry->line_units;
    const int64_t row_bytes = units[1] * format->unit_bytes;
    QL_TRY(ql_accept_stride("W", units[0], row_bytes, &w->stride, error));
    const int64_t needed = geometry->elements ? (units[0] - 1) * w->stride + row_bytes : 0;
    return ql_check_room("the data of W", w->data, w->data_size, (size_t)needed, error);
}

static qloom_status check_fields(const qloom_weights *w, const ql_format *format, bool is_unpacked,
                                 qloom_error *error) {
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        const ql_placement placement = format->field[field].placement;
        const bool is_array = placement != QL_ABSENT && (is_unpacked || placement != QL_INLINE);
        if ((field == QLOOM_TABLE ? format->table_size > 0 : is_array) && !w->field[field])
            return ql_fail(error, QLOOM_BAD_ARGUMENT, "the field '%s' of W is missing",
                           ql_field_name((qloom_field)field));
    }
    return QLOOM_OK;
}

static qloom_shape stored_shape(const qloom_weights *w, bool transposed) {
    return (qloom_shape){2, {transposed ? w->k : w->n, transposed ? w->n : w->k}};
}

qloom_status ql_accept_stored(ql_stored *stored, const ql_format *format, bool transposed,
                              const qloom_weights *weights, qloom_error *error) {
    qloom_weights *w = &stored->weights;
    QL_TRY(read_weights(w, weights, error));
    const qloom_shape shape = stored_shape(w, transposed);
    QL_TRY(ql_resolve(format, &shape, 0, &stored->geometry, error));
    const bool is_flat = stored->geometry.rank == 1 || stored->geometry.pack_axis == QL_FLAT;
    QL_TRY(is_flat ? accept_flat_data(stored, format, shape.extent[1], error)
                   : accept_data(stored, format, error));
    if (stored->geometry.elements == 0) return QLOOM_OK;
    QL_TRY(check_fields(w, format, false, error));
    return ql_check_table(format, w->field[QLOOM_TABLE], error);
}

/* ---- Repacked weights ---- */

static size_t repacked_size(const ql_matmul *kernel, int64_t n, int64_t k) {
    if (ql_check_matrix("W", n, k, NULL) != QLOOM_OK) return 0;
    if (!kernel->product.codelets || n == 0 || k == 0)
        return ql_tagged_size(n, (uint64_t)k * sizeof(float));
    return ql_tagged_size(1, ql_panels_size(&kernel->product, n, k));
}

static qloom_status check_repacked_room(const ql_matmul *kernel, const qloom_weights *w,
                                        const void *buffer, size_t size, qloom_error *error) {
    const size_t needed = repacked_size(kernel, w->n, w->k);
    if (needed == 0) return ql_fail(error, QLOOM_BAD_SHAPE, "W is too large to repack");
    return ql_check_room("the buffer of repacked weights", buffer, size, needed, error);
}

qloom_status ql_accept_repacked(ql_stored *repacked, const ql_matmul *kernel,
                                const qloom_weights *weights, qloom_error *error) {
    qloom_weights *w = &repacked->weights;
    ql_tag tag;
    QL_TRY(read_weights(w, weights, error));
    QL_TRY(ql_read_tag(w->data, w->data_size, QL_REPACKED, kernel->weight_layout, &tag, error));
    if (tag.rows != w->n || tag.k != w->k)
        return ql_fail(error, QLOOM_BAD_SHAPE, "W is %lld x %lld, but was repacked as %lld x %lld",
                       (long long)w->n, (long long)w->k, (long long)tag.rows, (long long)tag.k);
    return check_repacked_room(kernel, w, w->data, w->data_size, error);
}

size_t qloom_repacked_size(const qloom_matmul_kernel *kernel, int64_t n, int64_t k) {
    ql_matmul opened;
    return ql_open_matmul(kernel, &opened, NULL) == QLOOM_OK ? repacked_size(&opened, n, k) : 0;
}

qloom_status qloom_repack(const qloom_matmul_kernel *kernel, const qloom_weights *stored,
                          int64_t begin, int64_t end, void *repacked, size_t repacked_size,
                          qloom_error *error) {
    ql_matmul opened;
    ql_stored source;
    const ql_product *product = &opened.product;
    const qloom_weights *w = &source.weights;
    QL_TRY(ql_open_matmul(kernel, &opened, error));
    QL_TRY(ql_accept_stored(&source, product->format, product->transposed, stored, error));
    QL_TRY(ql_check_range("W", begin, end, w->n, opened.n_granule, error));
    QL_TRY(check_repacked_room(&opened, w, repacked, repacked_size, error));

    if (begin == 0) ql_write_tag(repacked, QL_REPACKED, opened.weight_layout, w->n, w->k);
    if (begin == end || w->k == 0) return QLOOM_OK;
    QL_DEFAULT_FLOAT_MODE();
    void *panels = (char *)repacked + sizeof(ql_tag);
    if (product->codelets)
        ql_repack_rows(product, &source, begin, end, panels);
    else
        ql_interpret_repack(opened.weights, product, &source, begin, end, panels);
    return QLOOM_OK;
}

/* ---- Reading them back ---- */

qloom_status qloom_gather_repacked_rows(const qloom_matmul_kernel *kernel,
                                        const qloom_weights *repacked, const int32_t *rows,
                                        int64_t count, float *out, int64_t out_stride,
                                        qloom_error *error) {
    ql_matmul opened;
    ql_stored source;
    const qloom_weights *w = &source.weights;
    QL_TRY(ql_open_matmul(kernel, &opened, error));
    QL_TRY(ql_accept_repacked(&source, &opened, repacked, error));
    QL_TRY(ql_accept_matrix("the output", out, QLOOM_F32, count, w->k, &out_stride, error));
    QL_TRY(ql_check_rows("rows", rows, 0, count, w->n, error));

    QL_DEFAULT_FLOAT_MODE();
    const char *panels = (const char *)w->data + sizeof(ql_tag);
    const size_t row_bytes = (size_t)w->k * sizeof *out;
    for (int64_t i = 0; i < count && w->k > 0; i++) {
        char *to = (char *)out + i * out_stride;
        if (opened.product.codelets)
            ql_decode_row(&opened.product, panels, w->k, ql_row_at(rows, i), to);
        else
            memcpy(to, panels + (size_t)ql_row_at(rows, i) * row_bytes, row_bytes);
    }
    return QLOOM_OK;
}

qloom_status qloom_unpack_repacked(const qloom_matmul_kernel *kernel, const qloom_weights *repacked,
                                   void *codes, void *const field[QLOOM_MAX_FIELDS],
                                   qloom_error *error) {
    ql_matmul opened;
    ql_stored unpacked;
    const ql_product *product = &opened.product;
    qloom_weights *w = &unpacked.weights;
    QL_TRY(ql_open_matmul(kernel, &opened, error));
    if (!QL_WITH_UNPACKING || !product->codelets)
        return ql_fail(error, QLOOM_NO_KERNEL,
                       "the interpreter repacks to floats, and keeps no codes");
    if (!ql_panels_hold_all(product))
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "repacking drops a field that this scheme stores and does not decode by");
    if (!codes) return QLOOM_OK;
    QL_TRY(ql_accept_repacked(&unpacked, &opened, repacked, error));
    const qloom_shape shape = stored_shape(w, product->transposed);
    QL_TRY(ql_resolve(product->format, &shape, 0, &unpacked.geometry, error));
    if (unpacked.geometry.elements == 0) return QLOOM_OK;

    const char *panels = (const char *)w->data + sizeof(ql_tag);
    w->data = codes;
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++) w->field[f] = field ? field[f] : NULL;
    QL_TRY(check_fields(w, product->format, true, error));
    ql_unpack_panels(product, panels, &unpacked);
    return QLOOM_OK;
}
