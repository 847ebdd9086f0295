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

/* ---- Up to eight values of a byte each, in one word ---- */

static const uint64_t EACH_BYTE = 0x0101010101010101;

/* The low `bits` of each of its lanes of `width`. */
static inline uint64_t low_bits(unsigned bits, unsigned width) {
    return ((UINT64_C(1) << bits) - 1) * (UINT64_MAX / ((UINT64_C(1) << width) - 1));
}

static inline uint64_t add_to_bytes(uint64_t bytes, unsigned addend, unsigned bits) {
    const uint64_t each = (addend & 0xFF) * EACH_BYTE, tops = 0x80 * EACH_BYTE;
    return (((bytes & ~tops) + (each & ~tops)) ^ ((bytes ^ each) & tops)) & low_bits(bits, 8);
}

/* Each step halves the values that lie side by side. */
static inline uint64_t items_of(packed_lines lines, uint64_t word) {
    const unsigned bits = lines.bits;
    const uint64_t fours = (UINT64_C(1) << 4 * bits) - 1, twos = low_bits(2 * bits, 32);
    const uint64_t ones = low_bits(bits, 16), signs = lines.is_signed * EACH_BYTE << (bits - 1);
    word = (word & fours) | (word >> 4 * bits & fours) << 32;
    word = (word & twos) | (word >> 2 * bits & twos) << 16;
    word = (word & ones) | (word >> bits & ones) << 8;
    if (lines.offset) word = add_to_bytes(word, -lines.offset, bits);
    return word | (word & signs) * ((512U >> bits) - 2);
}

static inline uint64_t word_of(packed_lines lines, uint64_t items) {
    const unsigned bits = lines.bits;
    items = add_to_bytes(items, lines.offset, bits);
    items = (items & low_bits(8, 16)) | (items >> 8 & low_bits(8, 16)) << bits;
    items = (items & low_bits(16, 32)) | (items >> 16 & low_bits(16, 32)) << 2 * bits;
    return (items & UINT32_MAX) | items >> 32 << 4 * bits;
}

/* ---- Streams ---- */

/* `room` is the bytes from the line's start that may be read. */
static void read_bits(packed_lines lines, const uint8_t *line, uint64_t room, int64_t at,
                      char *slot, int64_t count) {
    const int64_t step = lines.item_size == 1 ? 8 : 1;
    uint64_t bit = (uint64_t)at * lines.bits;
    for (int64_t i = 0; i < count; i += step, bit += (uint64_t)step * lines.bits) {
        uint64_t word = 0;
        if (bit / 8 + sizeof word <= room)
            memcpy(&word, line + bit / 8, sizeof word);
        else
            for (uint64_t byte = room; byte > bit / 8; byte--) word = word << 8 | line[byte - 1];
        if (step == 1) {
            put_item(lines, slot, i, (uint32_t)(word >> bit % 8));
        } else {
            word = items_of(lines, word >> bit % 8);
            memcpy(slot + i, &word, sizeof word);
        }
    }
}

static void write_bits(packed_lines lines, uint8_t *line, int64_t at, const char *slot,
                       int64_t count) {
    const unsigned bits = lines.bits;
    uint8_t *next = line + at * bits / 8;
    unsigned held = (unsigned)(at * bits % 8);
    uint64_t pending = held ? *next & ((1U << held) - 1) : 0;
    int64_t i = 0;
    /* A whole word is stored, so these stop short of the bytes that others may be writing. */
    for (; lines.item_size == 1 && (count - i) * bits >= 64; i += 8, next += bits) {
        uint64_t items = 0;
        memcpy(&items, slot + i, sizeof items);
        pending |= word_of(lines, items) << held;
        memcpy(next, &pending, sizeof pending);
        pending = pending >> 4 * bits >> 4 * bits;
    }
    for (; i < count; i++) {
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
    const int64_t last = first + count - 1;
    const uint8_t *end = (uint8_t *)array + last / lines.length * lines.bytes +
                         ql_ceil_div((last % lines.length + 1) * lines.bits, 8);
    for (int64_t at = first % lines.length; count; at = 0, line += lines.bytes) {
        const int64_t length = ql_min(count, lines.length - at);
        if (lines.place || lines.addend)
            move_units(lines, line, at, items, length, store);
        else if (store)
            write_bits(lines, line, at, items, length);
        else
            read_bits(lines, line, (uint64_t)(end - line), at, items, length);
        items += (size_t)length * lines.item_size;
        count -= length;
    }
}
