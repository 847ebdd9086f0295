/* Checks on the buffers that a caller brings, and the tags on those that qloom fills. */
#include <string.h>

#include "api/matmul/matmul.h"

qloom_status ql_check_matrix(const char *name, int64_t rows, int64_t cols, qloom_error *error) {
    const int64_t longest = (INT64_C(1) << 40) - 1, most_elements = PTRDIFF_MAX / 8;
    int64_t elements = 0;
    if (rows < 0 || cols < 0)
        return ql_fail(error, QLOOM_BAD_SHAPE, "%s has a negative extent: it is %lld x %lld", name,
                       (long long)rows, (long long)cols);
    if (rows > longest || cols > longest || __builtin_mul_overflow(rows, cols, &elements) ||
        elements > most_elements)
        return ql_fail(error, QLOOM_BAD_SHAPE, "%s is too large: %lld x %lld", name,
                       (long long)rows, (long long)cols);
    return QLOOM_OK;
}

qloom_status ql_accept_stride(const char *name, int64_t rows, int64_t row_bytes, int64_t *stride,
                              qloom_error *error) {
    int64_t reach = 0;
    if (*stride == 0 || rows <= 1) *stride = row_bytes;
    if (*stride < row_bytes)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the stride of %s is %lld, less than a row's %lld bytes; 0 means dense",
                       name, (long long)*stride, (long long)row_bytes);
    if (__builtin_mul_overflow(rows, *stride, &reach) || reach > PTRDIFF_MAX)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the stride of %s is %lld, which reaches outside the address space", name,
                       (long long)*stride);
    return QLOOM_OK;
}

qloom_status ql_accept_matrix(const char *name, const void *data, qloom_type type, int64_t rows,
                              int64_t cols, int64_t *stride, qloom_error *error) {
    QL_TRY(ql_check_matrix(name, rows, cols, error));
    if (!data && rows > 0 && cols > 0)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "%s is NULL", name);
    return ql_accept_stride(name, rows, cols * (int64_t)ql_type_size(type), stride, error);
}

qloom_status ql_check_range(const char *name, int64_t begin, int64_t end, int64_t count,
                            int64_t granule, qloom_error *error) {
    if (begin < 0 || begin > end || end > count)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "[%lld, %lld) is not a range of the %lld rows of %s", (long long)begin,
                       (long long)end, (long long)count, name);
    if ((begin < count && begin % granule != 0) || (end < count && end % granule != 0))
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "[%lld, %lld) cuts the rows of %s elsewhere than at a multiple of the "
                       "kernel's granule, %lld",
                       (long long)begin, (long long)end, name, (long long)granule);
    return QLOOM_OK;
}

int64_t ql_row_at(const int32_t *rows, int64_t i) {
    if (!rows) return i;
    int32_t row;
    memcpy(&row, (const char *)rows + i * (int64_t)sizeof row, sizeof row);
    return row;
}

qloom_status ql_check_rows(const char *name, const int32_t *rows, int64_t begin, int64_t end,
                           int64_t height, qloom_error *error) {
    for (int64_t i = begin; i < end; i++) {
        const int64_t row = ql_row_at(rows, i);
        if (row < 0 || row >= height)
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "%s[%lld] is %lld, out of range: there are %lld rows", name,
                           (long long)i, (long long)row, (long long)height);
    }
    return QLOOM_OK;
}

qloom_status ql_check_room(const char *name, const void *buffer, size_t size, size_t needed,
                           qloom_error *error) {
    if ((buffer ? size : 0) >= needed) return QLOOM_OK;
    if (!buffer)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "%s is NULL, and needs %zu bytes", name, needed);
    return ql_fail(error, QLOOM_BAD_ARGUMENT, "%s has %zu bytes, and needs %zu", name, size,
                   needed);
}

/* ---- Tags ---- */

static const struct {
    char magic[sizeof((ql_tag *)NULL)->magic + 1];
    const char *name, *maker;
} kinds[] = {
    [QL_REPACKED] = {"qloom.W\n", "the repacked weights", "qloom_repack"},
    [QL_PREPARED] = {"qloom.A\n", "the prepared activations", "qloom_prepare"},
};

void ql_write_tag(void *buffer, ql_tagged kind, uint64_t layout, int64_t rows, int64_t k) {
    ql_tag tag = {.version = QL_LAYOUT_VERSION, .layout = layout, .rows = rows, .k = k};
    memcpy(tag.magic, kinds[kind].magic, sizeof tag.magic);
    memcpy(buffer, &tag, sizeof tag);
}

qloom_status ql_read_tag(const void *buffer, size_t size, ql_tagged kind, uint64_t layout,
                         ql_tag *tag, qloom_error *error) {
    const char *name = kinds[kind].name, *maker = kinds[kind].maker;
    *tag = (ql_tag){0};
    if (buffer && size >= sizeof *tag) memcpy(tag, buffer, sizeof *tag);
    if (memcmp(tag->magic, kinds[kind].magic, sizeof tag->magic) != 0)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "%s have no tag; pass the whole buffer that %s filled, from row 0 on", name,
                       maker);
    if (tag->version != QL_LAYOUT_VERSION)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "%s have layout version %llu, and this library reads %d; call %s again",
                       name, (unsigned long long)tag->version, QL_LAYOUT_VERSION, maker);
    if (tag->layout != layout)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "%s have layout %016llx, and this kernel reads %016llx; call %s with it",
                       name, (unsigned long long)tag->layout, (unsigned long long)layout, maker);
    return ql_check_matrix("the shape in the tag", tag->rows, tag->k, error);
}

size_t ql_tagged_size(int64_t rows, uint64_t row_bytes) {
    uint64_t bytes = 0;
    if (__builtin_mul_overflow((uint64_t)rows, row_bytes, &bytes) || bytes > PTRDIFF_MAX / 2)
        return 0;
    return sizeof(ql_tag) + (size_t)bytes;
}
