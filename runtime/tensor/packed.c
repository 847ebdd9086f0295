/* Fields whose values share bytes. */
#include <string.h>

#include "tensor/worker.h"

typedef struct packed_lines {
    int64_t length, bytes;
    unsigned bits, offset;
    size_t item_size;
    bool is_signed;
    size_t unit_bytes;
    const int *place; /* NULL unless the values of a unit are reordered */
    uint32_t addend;  /* an offset that carries: it is in every value of a whole unit */
} packed_lines;

static packed_lines lines_of(const ql_format *format, const ql_geometry *geometry,
                             const ql_field_format *field) {
    const int64_t unit_bits = 8 * (int64_t)format->unit_bytes;
    int64_t length = geometry->grid[geometry->rank - 1];
    if (geometry->pack_axis == QL_FLAT || length * field->bits % unit_bits == 0)
        length = geometry->blocks;
    uint32_t addend = 0;
    for (int bit = 0; field->carries && bit < unit_bits; bit += field->bits)
        addend += (uint32_t)field->offset << bit;
    return (packed_lines){
        .length = length,
        .bytes = ql_round_up(length * field->bits, unit_bits) / 8,
        .bits = (unsigned)field->bits,
        .offset = field->carries ? 0 : (unsigned)field->offset,
        .item_size = ql_type_size(field->type),
        .is_signed = field->type == QLOOM_I8 || field->type == QLOOM_I16,
        .unit_bytes = (size_t)format->unit_bytes,
        .place = field->reordered ? field->place : NULL,
        .addend = addend,
    };
}

/* The bits to store for item i of a slot. */
static inline uint32_t take_item(packed_lines lines, const char *slot, int64_t i) {
    uint16_t value = (uint8_t)slot[i];
    if (lines.item_size == 2) memcpy(&value, slot + 2 * i, 2);
    return (value + lines.offset) & ((1U << lines.bits) - 1);
}

/* The reverse, from the low bits of a word. */
static inline void put_item(packed_lines lines, char *slot, int64_t i, uint32_t word) {
    const uint32_t sign = lines.is_signed ? 1U << (lines.bits - 1) : 0;
    const uint32_t bits = (word - lines.offset) & ((1U << lines.bits) - 1);
    const uint16_t value = (uint16_t)((bits ^ sign) - sign);
    if (lines.item_size == 2)
        memcpy(slot + 2 * i, &value, 2);
    else
        slot[i] = (char)value;
}

/* `after` is bytes that are known to follow the line. */
static void read_bits(packed_lines lines, const uint8_t *line, int64_t after, int64_t at,
                      char *slot, int64_t count) {
    const unsigned bits = lines.bits;
    uint64_t bit = (uint64_t)at * bits;
    /* Whole words while they stay inside the array. */
    const uint64_t last = (bit + (uint64_t)count * bits + 7) / 8;
    const uint64_t end = after ? (uint64_t)(lines.bytes + after) : last;
    for (int64_t i = 0; i < count; i++, bit += bits) {
        uint32_t word = 0;
        if (bit / 8 + sizeof word <= end)
            memcpy(&word, line + bit / 8, sizeof word);
        else
            for (uint64_t byte = last; byte > bit / 8; byte--) word = word << 8 | line[byte - 1];
        put_item(lines, slot, i, word >> bit % 8);
    }
}

static void write_bits(packed_lines lines, uint8_t *line, int64_t at, const char *slot,
                       int64_t count) {
    const unsigned bits = lines.bits;
    uint8_t *next = line + at * bits / 8;
    unsigned held = (unsigned)(at * bits % 8);
    uint64_t pending = held ? *next & ((1U << held) - 1) : 0;
    for (int64_t i = 0; i < count; i++) {
        pending |= (uint64_t)take_item(lines, slot, i) << held;
        held += bits;
        if (held < 32) continue;
        memcpy(next, &pending, 4);
        next += 4;
        pending >>= 32;
        held -= 32;
    }
    for (; held >= 8; held -= 8, pending >>= 8) *next++ = (uint8_t)pending;
    if (at + count == lines.length)
        for (; next < line + lines.bytes; pending = 0) *next++ = (uint8_t)pending;
    else if (held)
        *next = (uint8_t)(*next >> held << held | pending);
}

static unsigned shift_of(packed_lines lines, int64_t i) {
    return (unsigned)(lines.place ? lines.place[i] : i) * lines.bits;
}

/* A unit at a time. Writing keeps the unit's other values, and clears the line's padding. */
static void move_units(packed_lines lines, uint8_t *line, int64_t at, char *slot, int64_t count,
                       bool store) {
    const int64_t per_unit = 8 * (int64_t)lines.unit_bytes / lines.bits, end = at + count;
    const uint32_t mask = (1U << lines.bits) - 1;
    uint8_t *unit = line + (size_t)(at / per_unit) * lines.unit_bytes;
    for (int64_t first = at - at % per_unit; first < end; first += per_unit) {
        uint32_t word = 0;
        for (size_t byte = 0; byte < lines.unit_bytes; byte++)
            word |= (uint32_t)unit[byte] << 8 * byte;
        word -= lines.addend;
        for (int64_t i = ql_max(at, first); i < ql_min(first + per_unit, end); i++) {
            const unsigned shift = shift_of(lines, i - first);
            if (store)
                word = (word & ~(mask << shift)) | take_item(lines, slot, i - at) << shift;
            else
                put_item(lines, slot, i - at, word >> shift);
        }
        word += lines.addend;
        for (int64_t i = lines.length - first; i < per_unit; i++)
            word &= ~(mask << shift_of(lines, i));
        if (store) memcpy(unit, &word, lines.unit_bytes);
        unit += lines.unit_bytes;
    }
}

QL_INTERNAL void ql_move_packed(const ql_format *format, const ql_geometry *geometry, int field,
                                void *array, int64_t first, int64_t count, char *items,
                                bool store) {
    const packed_lines lines = lines_of(format, geometry, &format->field[field]);
    uint8_t *line = (uint8_t *)array + first / lines.length * lines.bytes;
    for (int64_t at = first % lines.length; count; at = 0, line += lines.bytes) {
        const int64_t length = ql_min(count, lines.length - at);
        if (lines.place || lines.addend)
            move_units(lines, line, at, items, length, store);
        else if (store)
            write_bits(lines, line, at, items, length);
        else
            read_bits(lines, line, count - length >= lines.length ? lines.bytes : 0, at, items,
                      length);
        items += (size_t)length * lines.item_size;
        count -= length;
    }
}
