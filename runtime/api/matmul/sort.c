/* Weights in block=map become the same in block=N, once their columns are sorted by group. */
#include <string.h>

#include "api/matmul/matmul.h"

/* ---- The order ---- */

static int32_t column_at(const int32_t *columns, int64_t i) {
    int32_t column = 0;
    memcpy(&column, (const char *)columns + 4 * i, 4);
    return column;
}

static void set_column(int32_t *columns, int64_t i, int64_t value) {
    memcpy((char *)columns + 4 * i, &(int32_t){(int32_t)value}, 4);
}

/* Until a group is full, its last place holds the complement of its count. */
static qloom_status sort_map(const int32_t *map, int64_t k, int64_t block, int32_t *columns,
                             qloom_error *error) {
    QL_TRY(ql_check_indexes("group_index", map, k, "groups", ql_ceil_div(k, block), error));
    for (int64_t i = 0; i < k; i++) set_column(columns, i, ~0);
    for (int64_t i = 0; i < k; i++) {
        const int64_t first = column_at(map, i) * block, last = ql_min(first + block, k) - 1;
        const int64_t count = ~column_at(columns, last);
        if (count < 0)
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "group %d has more than the %lld columns of its block; with block=%lld "
                           "every group but the last must have that many",
                           (int)column_at(map, i), (long long)(last + 1 - first), (long long)block);
        set_column(columns, last, ~(count + 1));
        set_column(columns, first + count, i);
    }
    return QLOOM_OK;
}

/* ---- The codes ---- */

enum { ROWS_AT_ONCE = 160, COLUMNS_AT_ONCE = 1024, SQUARE = 4 }; /* of the data */

/* Lines of `bits`-wide items along K, in units. Where codes are packed along N, an item is a unit.
 */
typedef struct item_lines {
    const char *from;
    char *to;
    int64_t count, stride; /* between the rows of the data */
    int bits, unit_bytes;
} item_lines;

/* The same bits of one unit in each line. */
typedef struct unit_piece {
    int64_t from, to; /* bytes */
    unsigned from_bit, to_bit, mask;
} unit_piece;

#define MOVE_PIECE(Unit)                                                                           \
    for (size_t at = 0; at < bytes; at += sizeof(Unit)) {                                          \
        Unit source, target;                                                                       \
        memcpy(&source, from + at, sizeof source);                                                 \
        memcpy(&target, to + at, sizeof target);                                                   \
        target |= (Unit)((source >> piece.from_bit & piece.mask) << piece.to_bit);                 \
        memcpy(to + at, &target, sizeof target);                                                   \
    }

static void move_piece(const item_lines *lines, unit_piece piece) {
    const char *restrict from = lines->from + piece.from;
    char *restrict to = lines->to + piece.to;
    const size_t bytes = (size_t)(lines->count * lines->unit_bytes);
    if (piece.to_bit == 0) memset(to, 0, bytes);
    switch (lines->unit_bytes) {
    case 1: MOVE_PIECE(uint8_t) break;
    case 2: MOVE_PIECE(uint16_t) break;
    default: MOVE_PIECE(uint32_t) break;
    }
}

/* The lines run down the columns of the data, so neighbours move as vectors. */
static void sort_down(const item_lines *lines, const int32_t *columns, int64_t k) {
    const int unit_bits = 8 * lines->unit_bytes;
    for (int64_t column = 0; column < k; column++) {
        int64_t from = (int64_t)column_at(columns, column) * lines->bits, to = column * lines->bits;
        for (int64_t left = lines->bits, width = 0; left;
             left -= width, from += width, to += width) {
            const int64_t from_bit = ql_mod(from, unit_bits), to_bit = ql_mod(to, unit_bits);
            width = ql_min(left, unit_bits - ql_max(from_bit, to_bit));
            move_piece(lines,
                       (unit_piece){ql_div(from, unit_bits) * lines->stride,
                                    ql_div(to, unit_bits) * lines->stride, (unsigned)from_bit,
                                    (unsigned)to_bit, UINT32_MAX >> (32 - width)});
        }
    }
}

static void transpose_square(char *to, int64_t to_stride, const char *from, int64_t from_stride) {
    typedef uint32_t square_row __attribute__((vector_size(4 * SQUARE)));
    square_row in[SQUARE];
#pragma GCC unroll 4
    for (int i = 0; i < SQUARE; i++) memcpy(&in[i], from + i * from_stride, sizeof *in);
#pragma GCC unroll 4
    for (int i = 0; i < SQUARE; i++)
        memcpy(to + i * to_stride, &(square_row){in[0][i], in[1][i], in[2][i], in[3][i]},
               sizeof *in);
}

/* Copies rows of `units` into the band, as its columns, or else back. */
static inline void turn(char *to, const char *from, const item_lines *band, int64_t units,
                        int64_t stride, bool back) {
    const int64_t size = band->unit_bytes, rows = band->count, strides[] = {stride, band->stride};
    const int64_t squared = size == 4 && rows % SQUARE == 0 ? units - units % SQUARE : 0;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t unit = 0; row % SQUARE == 0 && unit < squared; unit += SQUARE) {
            const int64_t at[] = {row * stride + unit * 4, unit * strides[1] + row * 4};
            transpose_square(to + at[!back], strides[!back], from + at[back], strides[back]);
        }
        for (int64_t unit = squared; unit < units; unit++) {
            const int64_t at[] = {row * stride + unit * size, unit * strides[1] + row * size};
            for (int64_t i = 0; i < size; i++) to[at[!back] + i] = from[at[back] + i];
        }
    }
}

/* Each line is a row of `bytes`. A band of them is turned on its side in its own place, sorted into
 * the place of the next, and turned back. So the bands shrink at the end, to a row that needs no
 * turning. */
static void sort_along(const item_lines *rows, int64_t bytes, const int32_t *columns, int64_t k) {
    const int unit = bytes % 4 == 0 ? 4 : bytes % 2 == 0 ? 2 : 1; /* bits run on through units */
    const int64_t stride = rows->stride;
    for (int64_t first = 0, count = ROWS_AT_ONCE; first < rows->count; first += count) {
        while (count > 1 && first + 2 * count > rows->count) count /= 2;
        const char *from = rows->from + first * stride;
        char *to = rows->to + first * stride;
        item_lines band = {from, to, count, count * unit, rows->bits, unit};
        if (count > 1) {
            turn(to, from, &band, bytes / unit, stride, false);
            band.from = to, band.to = to + count * stride;
        }
        sort_down(&band, columns, k);
        if (count > 1) turn(to, band.to, &band, bytes / unit, stride, true);
    }
}

static void sort_codes(const ql_product *product, const ql_stored *stored, const int32_t *columns,
                       char *data) {
    const ql_format *format = product->format;
    const qloom_weights *w = &stored->weights;
    const int k_axis = product->transposed ? 0 : 1, unit = format->unit_bytes;
    int64_t units[] = {stored->geometry.extent[0], stored->geometry.extent[1]};
    units[stored->geometry.pack_axis] = stored->geometry.line_units;
    const bool shares_units = stored->geometry.pack_axis == k_axis && !ql_code_is_unit(format);
    const int bits = shares_units ? format->bits : 8 * unit;
    item_lines lines = {w->data, data, units[0], w->stride, bits, unit};
    if (k_axis) sort_along(&lines, units[1] * unit, columns, w->k);
    for (int64_t first = 0; !k_axis && first < units[1]; first += lines.count) {
        lines.from = (const char *)w->data + first * unit;
        lines.to = data + first * unit;
        lines.count = ql_min(COLUMNS_AT_ONCE, units[1] - first);
        sort_down(&lines, columns, w->k);
    }
}

/* ---- The call ---- */

static qloom_status check_sortable(const ql_matmul *kernel, const ql_stored *stored,
                                   qloom_error *error) {
    const ql_format *format = kernel->product.format;
    const bool packs_k = stored->geometry.pack_axis == (kernel->product.transposed ? 0 : 1);
    if (format->blocking != QL_BLOCK_RUN || ql_is_nested(kernel->weights, QLOOM_SCALE))
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "look the kernel up with block=N in place of block=map, where N is the "
                       "columns of a group");
    if (format->pack_axis == QL_FLAT || (ql_has_slices(kernel->weights) && packs_k))
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "columns can be sorted in store=u8, u32 or native, with a pack_axis that is "
                       "not flat; unpack the codes, and pack them so");
    if (stored->weights.k > INT32_MAX)
        return ql_fail(error, QLOOM_BAD_SHAPE, "block=map takes an axis of at most %d", INT32_MAX);
    return QLOOM_OK;
}

qloom_status qloom_sort_columns(const qloom_matmul_kernel *kernel, const qloom_weights *mapped,
                                int32_t *columns, void *data, qloom_error *error) {
    ql_matmul opened;
    ql_stored stored;
    const ql_product *product = &opened.product;
    const qloom_weights *w = &stored.weights;
    QL_TRY(ql_open_matmul(kernel, &opened, error));
    QL_TRY(ql_accept_stored(&stored, product->format, product->transposed, mapped, error));
    QL_TRY(check_sortable(&opened, &stored, error));
    if (w->k == 0) return QLOOM_OK;
    const int32_t *map = w->field[QLOOM_GROUP_INDEX];
    if (!map) return ql_fail(error, QLOOM_BAD_ARGUMENT, "the field 'group_index' of W is missing");
    if (!columns || columns == map || (w->n > 0 && (!data || data == w->data)))
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the columns and the sorted data each need a buffer of their own");
    QL_TRY(sort_map(map, w->k, product->format->block, columns, error));
    if (w->n > 0) sort_codes(product, &stored, columns, data);
    return QLOOM_OK;
}
