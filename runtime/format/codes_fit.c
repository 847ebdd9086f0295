/* Whether what is to be packed fits the bits that it gets. */
#include <string.h>

#include "base/switches.h"
#include "format/format.h"

typedef struct code_range {
    qloom_type type;
    int lowest, highest;
} code_range;

static code_range range_of_codes(qloom_type type, int bits) {
    const int lowest = type == QLOOM_I8 || type == QLOOM_I16 ? -(1 << (bits - 1)) : 0;
    return (code_range){type, lowest, lowest + (1 << bits) - 1};
}

typedef uint8_t code_bytes __attribute__((vector_size(32)));
typedef uint16_t code_words __attribute__((vector_size(32)));

/* Counted from the lowest, a code has no bits above its own, and a ternary one has none with 1
 * added either. Bytes can be added alone, since the lowest of a wider code ends in a byte of zeros.
 */
__attribute__((noinline)) static bool codes_fit(code_range range, const unsigned char *codes,
                                                int64_t count) {
    const size_t size = ql_type_size(range.type), bytes = (size_t)count * size;
    const int span = range.highest - range.lowest, each = size == 1 ? 0x101 : 1;
    code_bytes all = {0}, some = {0};
    memcpy(&some, codes + bytes - bytes % sizeof some, bytes % sizeof some);
    const code_bytes last = some;
    for (int more = span == 2; more >= 0; more--) {
        const code_bytes addend =
            (code_bytes)((code_words){0} + (uint16_t)((more - range.lowest) * each));
        all |= last + addend;
#pragma GCC unroll 2
        for (size_t at = 0; at + sizeof some <= bytes; at += sizeof some) {
            memcpy(&some, codes + at, sizeof some);
            all |= some + addend;
        }
    }
    uint16_t beyond = 0;
    for (size_t lane = 0; lane < sizeof all / 2; lane++) beyond |= ((code_words)all)[lane];
    return !(beyond & ~((span | 1) * each));
}

/* `first` is the run's place in its array, in row-major order. */
static qloom_status check_run(const char *name, code_range range, const unsigned char *codes,
                              int64_t first, int64_t count, qloom_error *error) {
    const size_t size = ql_type_size(range.type);
    if (range.highest - range.lowest + 1 == 1 << 8 * size || codes_fit(range, codes, count))
        return QLOOM_OK;
    for (; codes_fit(range, codes, 1); codes += size) first++;
    const int top = size == 1 ? codes[0] : codes[1], bits = size == 1 ? top : top << 8 | codes[0];
    return ql_fail(error, QLOOM_BAD_ARGUMENT,
                   "the %s at index %lld is %d, which does not fit: the scheme stores %d to %d",
                   name, (long long)first,
                   range.lowest < 0 && top >> 7 ? bits - (1 << 8 * size) : bits, range.lowest,
                   range.highest);
}

/* ---- Grids ---- */

/* A bit for each way that an entry's digits could be. */
typedef struct entry_set {
    uint8_t has[(UINT16_MAX + 1) / 8];
} entry_set;

static const char *fault_of_run(const ql_format *format, const entry_set *grid,
                                const unsigned char *codes) {
    const ql_vectors *vectors = &format->vectors;
    const int digit_bits = format->bits - 1;
    int signs = 0;
    for (int first = 0; first < vectors->run; first += vectors->length) {
        int digits = 0;
        for (int i = 0; i < vectors->length; i++) {
            digits |= (codes[first + i] & ((1 << digit_bits) - 1)) << digit_bits * i;
            signs += codes[first + i] >> digit_bits;
        }
        if (!(grid->has[digits / 8] >> digits % 8 & 1)) return "are not on the grid";
    }
    if (vectors->sign_bits == 1) return signs % vectors->run ? "must all have one shift" : NULL;
    return vectors->sign_bits < vectors->run && signs % 2 ? "have an odd number of signs" : NULL;
}

static qloom_status check_vectors(const ql_format *format, const entry_set *grid,
                                  const unsigned char *codes, int64_t first, int64_t count,
                                  qloom_error *error) {
    for (int64_t at = 0; at < count; at += format->vectors.run) {
        const char *fault = fault_of_run(format, grid, codes + at);
        if (fault)
            return ql_fail(error, QLOOM_BAD_ARGUMENT, "the %d codes from index %lld %s",
                           format->vectors.run, (long long)first + at, fault);
    }
    return QLOOM_OK;
}

/* ---- Tensors ---- */

static qloom_status check_tensor_codes(const ql_job *job, const uint16_t *entries,
                                       qloom_error *error) {
    entry_set grid;
    if (QL_WITH_GRIDS && entries) {
        memset(&grid, 0, sizeof grid);
        for (int i = 0; i < 1 << job->format->vectors.entry_bits; i++)
            grid.has[entries[i] / 8] |= (uint8_t)(1 << entries[i] % 8);
    }
    const ql_geometry *geometry = &job->geometry;
    code_range range = range_of_codes(job->format->code_type, job->format->bits);
    if (job->format->is_ternary) range.highest = 2;
    int strided = geometry->rank;
    int64_t run = 1;
    while (strided > 0 && job->in_stride[strided - 1] == run * (int64_t)ql_type_size(range.type))
        run *= geometry->extent[--strided];
    for (int64_t first = 0; first < geometry->elements; first += run) {
        const unsigned char *codes = job->call.in;
        int64_t rest = first / run;
        for (int axis = strided - 1; axis >= 0; rest /= geometry->extent[axis--])
            codes += rest % geometry->extent[axis] * job->in_stride[axis];
        QL_TRY(check_run("code", range, codes, first, run, error));
        if (QL_WITH_GRIDS && entries)
            QL_TRY(check_vectors(job->format, &grid, codes, first, run, error));
    }
    return QLOOM_OK;
}

QL_INTERNAL qloom_status ql_check_codes(const ql_job *job, const uint16_t *entries,
                                        qloom_error *error) {
    if (ql_operations[job->op].in != QL_HOLDS_CODES || job->geometry.elements == 0) return QLOOM_OK;
    for (qloom_field f = QLOOM_SCALE; QL_WITH_NESTED && f <= QLOOM_ZERO; f++) {
        const ql_field_format *field = &job->format->field[f];
        if (field->placement == QL_INLINE && field->bits < 8)
            QL_TRY(check_run(ql_field_name(f), range_of_codes(field->type, field->bits),
                             job->call.field[f], 0, job->geometry.blocks, error));
    }
    return check_tensor_codes(job, entries, error);
}
