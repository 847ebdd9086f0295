#include "cli/layout.h"

#include <stdlib.h>
#include <string.h>

/* ---- Cost ---- */

bool ql_is_block_field(const ql_format *format, qloom_field field) {
    return format->field[field].placement != QL_ABSENT && field != QLOOM_GROUP_INDEX &&
           field != QLOOM_TABLE && field != QLOOM_IMPORTANCE;
}

ql_cost ql_cost_of(const ql_scheme *scheme) {
    const ql_format *format = &scheme->format;
    double outside = 0; /* a block's bits that the records do not hold */
    for (qloom_field f = 0; qloom_field_name(f); f++) {
        const ql_field_format *field = &format->field[f];
        if (!ql_is_block_field(format, f) || field->placement == QL_INLINE || field->per_tensor)
            continue;
        const double bits =
            field->placement == QL_PACKED ? field->bits : 8 * (int)ql_type_size(field->type);
        outside += field->shared_by ? bits / field->shared_by : bits;
    }
    const double inside = 8.0 * format->record_bytes / format->record_codes;
    const double rows = format->blocking == QL_BLOCK_TILE ? format->block_rows : 1;
    if (format->blocking == QL_BLOCK_RUN || format->blocking == QL_BLOCK_TILE)
        return (ql_cost){.per_weight = inside + outside / (rows * format->block)};
    return (ql_cost){.per_weight = inside, .per_block = (int)outside};
}

/* ---- Who owns each bit ---- */

/* Bits [from, from + width) of one value. In the map, where each is one bit, width 0 is padding. */
typedef struct piece {
    int target, index, from, width;
} piece;

typedef struct bit_map {
    const ql_format *format;
    int codes, bytes;
    piece *bits;
    bool is_ternary; /* then a code has one place in its byte, the first code the highest */
} bit_map;

static void map_slice(bit_map *map, const ql_slice *slice) {
    int count = 1;
    for (int d = 0; d < slice->digits; d++) count *= slice->radix[d];
    for (int i = 0; i < count; i++) {
        int address = slice->base;
        for (int d = slice->digits - 1, rest = i; d >= 0; rest /= slice->radix[d--])
            address += rest % slice->radix[d] * slice->stride[d];
        if (map->is_ternary && slice->target == QL_CODES) {
            piece *digit = &map->bits[address + 7];
            while (digit->width) digit--;
            *digit = (piece){QL_CODES, slice->first + i, 0, 1};
            continue;
        }
        for (int bit = 0; bit < slice->width; bit++)
            map->bits[address + bit] =
                (piece){slice->target, slice->first + i, slice->from + bit, 1};
    }
}

static bool make_map(const ql_scheme *scheme, bit_map *map) {
    const ql_format *format = &scheme->format;
    const bool whole_block = !ql_has_slices(scheme) && format->blocking == QL_BLOCK_RUN &&
                             format->pack_axis == format->axis &&
                             format->block <= QL_MAX_RECORD_CODES &&
                             format->block % format->record_codes == 0;
    const int records = whole_block ? format->block / format->record_codes : 1;
    *map = (bit_map){format, records * format->record_codes, records * format->record_bytes, NULL,
                     scheme->store == QL_STORE_TERNARY};
    map->bits = calloc(8 * (size_t)map->bytes, sizeof *map->bits);
    if (!map->bits) return false;

    if (ql_has_slices(scheme)) {
        for (int i = 0; i < scheme->slice_count; i++) map_slice(map, &scheme->slices[i]);
    } else {
        map_slice(map, &(ql_slice){.target = QL_CODES,
                                   .width = format->bits,
                                   .digits = 1,
                                   .radix = {map->codes},
                                   .stride = {8 * map->bytes / map->codes}});
    }
    return true;
}

static bool continues(const piece *run, const piece *bit, int length) {
    if (!run->width || !bit->width) return run->width == bit->width;
    return bit->target == run->target && bit->index == run->index &&
           bit->from == run->from + length;
}

/* How many bits from `address` on, and before `end`, are one piece or all padding. */
static int run_length(const bit_map *map, int address, int end) {
    int length = 1;
    while (address + length < end &&
           continues(&map->bits[address], &map->bits[address + length], length))
        length++;
    return length;
}

json_t *ql_describe_layout(const ql_scheme *scheme) {
    bit_map map;
    if (!make_map(scheme, &map)) return NULL;
    json_t *pieces = json_array();
    for (int address = 0, width; address < 8 * map.bytes; address += width) {
        const piece *first = &map.bits[address];
        width = run_length(&map, address, 8 * map.bytes);
        if (!first->width) continue;
        const char *of = ql_target_name(first->target);
        json_array_append_new(
            pieces, map.is_ternary && first->target == QL_CODES
                        ? json_pack("{si si ss si}", "byte", address / 8, "digit", 7 - address % 8,
                                    "of", of, "index", first->index)
                        : json_pack("{si si ss si si}", "bit", address, "width", width, "of", of,
                                    "index", first->index, "from", first->from));
    }
    free(map.bits);
    return json_pack("{si si so}", "codes", map.codes, "bytes", map.bytes, "pieces", pieces);
}

/* ---- Drawing ---- */

enum { COLUMNS_PER_BIT = 8, LABEL_SIZE = 48 };

/* Whether the map holds one value of the target, which then needs no number. */
static bool is_alone(const bit_map *map, int target) {
    if (target < 0) return false;
    const int shared_by = map->format->field[target].shared_by;
    return map->codes <= map->format->block * (shared_by ? shared_by : 1);
}

/* "q5" for all of code 5, "q5[4]" or "q5[3:0]" for some of its bits. */
static void label_piece(const bit_map *map, const piece *first, int width, char label[LABEL_SIZE]) {
    const ql_format *format = map->format;
    const bool is_code = first->target == QL_CODES;
    int length;
    if (!first->width) {
        snprintf(label, LABEL_SIZE, "-");
        return;
    }
    if (!is_alone(map, first->target)) {
        length = snprintf(label, LABEL_SIZE, "%s%d", is_code ? "q" : ql_target_name(first->target),
                          first->index);
    } else {
        length = snprintf(label, LABEL_SIZE, "%s", ql_target_name(first->target));
    }
    if (is_code && map->is_ternary) return;
    if (width == ql_target_bits(format, first->target)) return;
    const size_t room = LABEL_SIZE - (size_t)length;
    if (width == 1)
        snprintf(label + length, room, "[%d]", first->from);
    else
        snprintf(label + length, room, "[%d:%d]", first->from + width - 1, first->from);
}

static void draw_cell(const bit_map *map, const piece *first, int width, int columns) {
    char label[LABEL_SIZE];
    label_piece(map, first, width, label);
    const int spare = columns - 1 - (int)strlen(label);
    const int indent = spare > 0 ? spare / 2 : 0;
    printf("%*s%-*s|", indent, "", columns - 1 - indent, label);
}

/* Base-3 digits have no bits of their own, so they share the byte evenly. */
static void draw_digits(const bit_map *map, int byte) {
    enum { COLUMNS = 8 * COLUMNS_PER_BIT };
    const piece *first = &map->bits[8 * byte + 7];
    int digits = 1;
    while (first[-digits].width) digits++;
    for (int i = 0; i < digits; i++)
        draw_cell(map, first - i, 1, COLUMNS * (i + 1) / digits - COLUMNS * i / digits);
}

static void draw_bits(const bit_map *map, int byte) {
    int starts[8], count = 0;
    int end = 8 * byte + 8;
    for (int address = 8 * byte; address < end; address += run_length(map, address, end))
        starts[count++] = address;

    while (count-- > 0) {
        const int width = end - starts[count];
        draw_cell(map, &map->bits[starts[count]], width, width * COLUMNS_PER_BIT);
        end = starts[count];
    }
}

static void draw_byte(const bit_map *map, int byte) {
    const piece *top = &map->bits[8 * byte + 7];
    printf("  %4d |", byte);
    (map->is_ternary && top->width && top->target == QL_CODES ? draw_digits : draw_bits)(map, byte);
    putchar('\n');
}

/* Whether the byte lies midway between those `period` before and after it: the same bits of
 * values whose indices go up in step. */
static bool is_midway(const bit_map *map, int byte, int period) {
    if (byte < period || byte + period >= map->bytes) return false;
    for (int address = 8 * byte; address < 8 * byte + 8; address++) {
        const piece *before = &map->bits[address - 8 * period];
        const piece *here = &map->bits[address];
        const piece *after = &map->bits[address + 8 * period];
        if (before->target != here->target || after->target != here->target ||
            before->from != here->from || after->from != here->from ||
            before->index + after->index != 2 * here->index)
            return false;
    }
    return true;
}

/* Whether a reader can fill the byte in from the two before it and from those after. */
static bool goes_without_saying(const bit_map *map, int byte, int period) {
    if (period > 1) return is_midway(map, byte, period);
    if (is_midway(map, byte, 1)) return is_midway(map, byte - 1, 1);
    return is_midway(map, byte, 2); /* a run of 16-bit values */
}

bool ql_draw_layout(const ql_scheme *scheme) {
    bit_map map;
    if (!make_map(scheme, &map)) return false;
    const int period = ql_has_slices(scheme) ? 1 : map.format->record_bytes;
    printf("layout: %d code%s in %d byte%s%s\n  byte", map.codes, map.codes == 1 ? "" : "s",
           map.bytes, map.bytes == 1 ? "" : "s",
           map.is_ternary ? "; codes are base-3 digits, the most significant on the left" : "");
    for (int bit = 7; bit >= 0; bit--) printf("%*d", bit == 7 ? 6 : COLUMNS_PER_BIT, bit);
    putchar('\n');
    bool was_drawn = true;
    for (int byte = 0; byte < map.bytes; byte++) {
        const bool drawn = !goes_without_saying(&map, byte, period);
        if (drawn) draw_byte(&map, byte);
        if (!drawn && was_drawn) puts("   ...");
        was_drawn = drawn;
    }
    free(map.bits);
    return true;
}
