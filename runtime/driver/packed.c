/* Fields whose values share bytes. */
#include <string.h>

#include "driver/worker.h"

typedef struct packed_lines {
    int64_t length, bytes;
    unsigned bits;
    size_t item_size;
    bool is_signed;
} packed_lines;

static packed_lines lines_of(const ql_format *format, const ql_geometry *geometry,
                             const ql_field_format *field) {
    const int64_t unit_bits = 8 * (int64_t)format->unit_bytes;
    int64_t length = geometry->grid[geometry->rank - 1];
    if (geometry->pack_axis == QL_FLAT || length * field->bits % unit_bits == 0)
        length = geometry->blocks;
    return (packed_lines){length, ql_round_up(length * field->bits, unit_bits) / 8,
                          (unsigned)field->bits, ql_type_size(field->type),
                          field->type == QLOOM_I8 || field->type == QLOOM_I16};
}

static void read_bits(const packed_lines *lines, const uint8_t *line, int64_t at, char *slot,
                      int64_t count) {
    const unsigned bits = lines->bits;
    const uint32_t mask = (1U << bits) - 1;
    const uint32_t sign = lines->is_signed ? 1U << (bits - 1) : 0;
    const bool is_wide = lines->item_size == 2;
    uint64_t bit = (uint64_t)at * bits;
    /* Whole words while they stay inside this run's bytes. */
    const uint64_t end = (bit + (uint64_t)count * bits + 7) / 8;
    for (int64_t i = 0; i < count; i++, bit += bits) {
        uint32_t word = 0;
        if (bit / 8 + sizeof word <= end)
            memcpy(&word, line + bit / 8, sizeof word);
        else
            for (uint64_t byte = end; byte > bit / 8; byte--) word = word << 8 | line[byte - 1];
        const uint16_t value = (uint16_t)(((word >> bit % 8 & mask) ^ sign) - sign);
        if (is_wide)
            memcpy(slot + 2 * i, &value, 2);
        else
            slot[i] = (char)value;
    }
}

static void write_bits(const packed_lines *lines, uint8_t *line, int64_t at, const char *slot,
                       int64_t count) {
    const unsigned bits = lines->bits;
    const bool is_wide = lines->item_size == 2;
    uint8_t *next = line + at * bits / 8;
    unsigned held = (unsigned)(at * bits % 8);
    uint64_t pending = held ? *next & ((1U << held) - 1) : 0;
    for (int64_t i = 0; i < count; i++) {
        uint16_t value = (uint8_t)slot[i];
        if (is_wide) memcpy(&value, slot + 2 * i, 2);
        pending |= (uint64_t)(value & ((1U << bits) - 1)) << held;
        held += bits;
        if (held < 32) continue;
        memcpy(next, &pending, 4);
        next += 4;
        pending >>= 32;
        held -= 32;
    }
    for (; held >= 8; held -= 8, pending >>= 8) *next++ = (uint8_t)pending;
    if (at + count == lines->length)
        for (; next < line + lines->bytes; pending = 0) *next++ = (uint8_t)pending;
    else if (held)
        *next = (uint8_t)(*next >> held << held | pending);
}

QL_INTERNAL void ql_move_packed(const ql_format *format, const ql_geometry *geometry, int field,
                                void *array, int64_t first, int64_t count, char *items,
                                bool store) {
    const packed_lines lines = lines_of(format, geometry, &format->field[field]);
    uint8_t *line = (uint8_t *)array + first / lines.length * lines.bytes;
    for (int64_t at = first % lines.length; count; at = 0, line += lines.bytes) {
        const int64_t length = ql_min(count, lines.length - at);
        if (store)
            write_bits(&lines, line, at, items, length);
        else
            read_bits(&lines, line, at, items, length);
        items += (size_t)length * lines.item_size;
        count -= length;
    }
}
