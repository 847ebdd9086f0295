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

enum { ROWS_AT_ONCE = 4, COLUMNS_AT_ONCE = 1024 }; /* of the data */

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

/* Each line is a row of `bytes`. A few go together, and the last stands in for any that are
 * missing. */
static void sort_along(const item_lines *lines, size_t bytes, const int32_t *columns, int64_t k) {
    const uint64_t bits = (uint64_t)lines->bits, mask = UINT32_MAX >> (32 - bits);
    const uint64_t last_word = bytes > 4 ? bytes - 4 : 0;
    char padded[ROWS_AT_ONCE][4] = {{0}}, *to[ROWS_AT_ONCE];
    const char *from[ROWS_AT_ONCE];
    uint64_t pending[ROWS_AT_ONCE] = {0}, held = 0, done = 0;
    for (int i = 0; i < ROWS_AT_ONCE; i++) {
        from[i] = lines->from + ql_min(i, lines->count - 1) * lines->stride;
        to[i] = lines->to + ql_min(i, lines->count - 1) * lines->stride;
        if (bytes < 4) from[i] = memcpy(padded[i], from[i], bytes);
    }
    for (int64_t column = 0; column < k; column++) {
        const uint64_t bit = (uint64_t)column_at(columns, column) * bits;
        const uint64_t at = bit / 8 < last_word ? bit / 8 : last_word;
#pragma GCC unroll 4
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            uint32_t word = 0;
            memcpy(&word, from[i] + at, sizeof word);
            pending[i] |= (word >> (bit - 8 * at) & mask) << held;
        }
        if ((held += bits) < 32) continue;
#pragma GCC unroll 4
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            memcpy(to[i] + done, &(uint32_t){(uint32_t)pending[i]}, 4);
            pending[i] >>= 32;
        }
        held -= 32, done += 4;
    }
    for (int i = 0; i < ROWS_AT_ONCE; i++)
        memcpy(to[i] + done, &(uint64_t){pending[i]}, bytes - done);
}

static void sort_codes(const ql_product *product, const ql_stored *stored, const int32_t *columns,
                       char *data) {
    const ql_format *format = product->format;
    const qloom_weights *w = &stored->weights;
    const int k_axis = product->transposed ? 0 : 1, unit = format->unit_bytes;
    int64_t units[] = {stored->geometry.extent[0], stored->geometry.extent[1]};
    units[stored->geometry.pack_axis] = stored->geometry.line_units;
    const bool shares_units = stored->geometry.pack_axis == k_axis && !ql_code_is_unit(format);
    item_lines lines = {
        .stride = w->stride, .bits = shares_units ? format->bits : 8 * unit, .unit_bytes = unit};
    for (int64_t first = 0; first < units[1 - k_axis]; first += lines.count) {
        const int64_t offset = first * (k_axis ? w->stride : unit);
        lines.from = (const char *)w->data + offset;
        lines.to = data + offset;
        lines.count = ql_min(k_axis ? ROWS_AT_ONCE : COLUMNS_AT_ONCE, units[1 - k_axis] - first);
        if (k_axis)
            sort_along(&lines, (size_t)(units[1] * unit), columns, w->k);
        else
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
