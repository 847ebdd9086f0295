/* Explicit stores, such as (bytes=22;codes=4@6(2:4,16:8)+1@2(32:1);scale=16@0). */
#include <stdlib.h>

#include "scheme/settings.h"

enum { MAX_RECORD_BYTES = 2048, MAX_RECORD_BITS = 8 * MAX_RECORD_BYTES, MAX_WIDTH = 64 };

enum {
    BYTES,
    UNIT,
    BASE,
    CODES,
    SCALE,
    ZERO,
    SCALE_SCALE,
    ZERO_SCALE,
    SUM,
    CODE_SUMS,
    ENTRIES,
    SIGNS,
    PART_COUNT
};
static const char *const part_names[] = {
    "bytes",      "unit", "base",      "codes",   "scale", "zero", "scale_scale",
    "zero_scale", "sum",  "code_sums", "entries", "signs", NULL};

typedef struct layout {
    ql_scheme *scheme;
    qloom_error *error;
    ql_span part[PART_COUNT];
    uint8_t used[MAX_RECORD_BYTES];   /* a bit for each of the record's */
    uint8_t digits[MAX_RECORD_BYTES]; /* in base 3, the codes that each byte holds */
} layout;

QL_PRINTF(3, 4) static bool refuse(const layout *record, ql_span where, const char *format, ...) {
    ql_writer out = ql_message(record->error);
    ql_print(&out, "store: '%s': ", ql_quote(where).text);
    va_list arguments;
    va_start(arguments, format);
    ql_vprint(&out, format, arguments);
    va_end(arguments);
    return false;
}

static int count_values(const ql_slice *slice) {
    int count = 1;
    for (int digit = 0; digit < slice->digits; digit++) count *= slice->radix[digit];
    return count;
}

/* Drops a digit that is always 0 and joins two that count as one, so that one layout has one
 * spelling. False if there is no room. */
static bool add_digit(ql_slice *slice, int radix, int stride) {
    if (radix == 1) return true;
    if (slice->digits > 0 && slice->stride[slice->digits - 1] == radix * stride)
        radix *= slice->radix[--slice->digits];
    if (slice->digits == QL_MAX_DIGITS) return false;
    slice->radix[slice->digits] = radix;
    slice->stride[slice->digits++] = stride;
    return true;
}

static bool read_digits(const layout *record, ql_span piece, ql_span digits, ql_slice *slice) {
    while (digits.at) {
        int radix = 0, stride = 0;
        if (!ql_is_pair(ql_split(&digits, ','), ":", &radix, &stride) || radix < 1 ||
            abs(stride) > MAX_RECORD_BITS)
            return refuse(record, piece, "expected (COUNT:STRIDE,...), with strides in bits");
        if (radix > (QL_MAX_RECORD_CODES - slice->first) / count_values(slice))
            return refuse(record, piece, "a record holds at most %d values", QL_MAX_RECORD_CODES);
        if (!add_digit(slice, radix, stride))
            return refuse(record, piece, "the limit is %d COUNT:STRIDE pairs", QL_MAX_DIGITS);
    }
    return true;
}

static bool read_piece(const layout *record, ql_span piece, ql_slice *slice) {
    ql_span rest = piece, digits = {0};
    int byte = 0, bit = 0;
    const bool well_formed = ql_take_int(&rest, &slice->width) && ql_take(&rest, "@") &&
                             ql_take_int(&rest, &byte) &&
                             (!ql_take(&rest, ".") || ql_take_int(&rest, &bit)) &&
                             (ql_is_blank(rest) || ql_unwrap(rest, "", &digits));
    if (!well_formed || slice->width < 1 || slice->width > MAX_WIDTH || byte < 0 ||
        byte > MAX_RECORD_BYTES || bit < 0 || bit > 7)
        return refuse(record, piece,
                      "expected WIDTH@BYTE or WIDTH@BYTE.BIT, then (COUNT:STRIDE,...) for several "
                      "values, as in 4@2(2:4,16:8)");
    slice->base = 8 * byte + bit;
    return read_digits(record, piece, digits, slice);
}

static int bit_address(const ql_slice *slice, int index) {
    int address = slice->base;
    for (int digit = slice->digits - 1; digit >= 0; index /= slice->radix[digit--])
        address += index % slice->radix[digit] * slice->stride[digit];
    return address;
}

static bool holds_digits(const layout *record, int target) {
    return target == QL_CODES && record->scheme->store == QL_STORE_TERNARY;
}

/* Codes may be cut up, a nested parameter's too; and so may the outer scale that lies among those.
 */
static bool is_whole_bytes(const layout *record, int target) {
    if (target < 0) return target == QL_CODE_SUMS;
    if (target == QLOOM_SCALE_SCALE) return false;
    return !ql_is_nested(record->scheme, (qloom_field)target) ||
           record->scheme->format.field[target].type == QLOOM_E4M3;
}

static bool claim_digit(layout *record, ql_span piece, const ql_slice *slice, int start) {
    if (start % 8 != 0 || slice->width != 8)
        return refuse(record, piece, "with base=3 a code names a whole byte, as in 8@0(5:0,32:8)");
    record->used[start / 8] = UINT8_MAX;
    if (++record->digits[start / 8] <= QL_TERNARY_DIGITS) return true;
    return refuse(record, piece, "byte %d can hold only %d digits", start / 8, QL_TERNARY_DIGITS);
}

static bool claim_bits(layout *record, ql_span piece, const ql_slice *slice) {
    const int bytes = record->scheme->format.record_bytes;
    for (int index = 0; index < count_values(slice); index++) {
        const int start = bit_address(slice, index);
        if (start < 0 || start + slice->width > 8 * bytes)
            return refuse(record, piece, "value %d, at bit %d, does not lie within bytes=%d",
                          slice->first + index, start, bytes);
        if (holds_digits(record, slice->target)) {
            if (!claim_digit(record, piece, slice, start)) return false;
            continue;
        }
        if (is_whole_bytes(record, slice->target) && (start % 8 != 0 || slice->from > 0))
            return refuse(record, piece, "a scale or zero is one piece, which starts on a byte");
        for (int bit = start; bit < start + slice->width; bit++) {
            if (record->used[bit / 8] >> bit % 8 & 1)
                return refuse(record, piece, "value %d overlaps another at byte %d, bit %d",
                              slice->first + index, bit / 8, bit % 8);
            record->used[bit / 8] |= (uint8_t)(1 << bit % 8);
        }
    }
    return true;
}

/* Reads pieces joined by '+', which give `width` bits to each value from *count on. */
static bool read_run(layout *record, ql_span run, int target, int width, int *count) {
    ql_scheme *scheme = record->scheme;
    int from = 0, values = 0;
    for (ql_span rest = run; rest.at;) {
        const ql_span piece = ql_split(&rest, '+');
        if (scheme->slice_count == QL_MAX_SLICES)
            return refuse(record, piece, "the limit is %d pieces", QL_MAX_SLICES);
        ql_slice *slice = &scheme->slices[scheme->slice_count++];
        *slice = (ql_slice){.target = target, .first = *count, .from = from};
        if (!read_piece(record, piece, slice) || !claim_bits(record, piece, slice)) return false;
        if (from > 0 && count_values(slice) != values)
            return refuse(record, piece, "it has %d values, but the piece before it has %d",
                          count_values(slice), values);
        values = count_values(slice);
        from += slice->width;
    }
    *count += values;
    if (*count > QL_MAX_RECORD_CODES)
        return refuse(record, run, "a record holds at most %d values", QL_MAX_RECORD_CODES);
    if (from == width) return true;
    return refuse(record, run, "it places %d bits, but each %s has %d; change it, or use store=u8",
                  from,
                  target == QL_CODES     ? "code"
                  : target == QL_ENTRIES ? "entry"
                  : target == QL_SIGNS   ? "run of signs"
                                         : ql_target_name(target),
                  width);
}

static bool read_runs(layout *record, ql_span runs, int target, int width, int *count) {
    while (runs.at)
        if (!read_run(record, ql_split(&runs, '|'), target, width, count)) return false;
    return true;
}

static const char *obstacle_to_inline(const ql_scheme *scheme, qloom_field field) {
    const ql_format *format = &scheme->format;
    if (format->field[field].placement == QL_ABSENT)
        return field == QLOOM_ZERO
                   ? "the scheme has no zero point or bias to place; set zero=, or leave this out"
               : field == QLOOM_SCALE ? "with scale=none there is no scale to place; leave this out"
               : field == QLOOM_SUM ? "the scheme has no sum to place; set sum=, or leave this out"
                                    : "only a nested scale or bias has an outer scale to place";
    if (format->field[field].per_tensor) return "a scale for the whole tensor cannot be inline";
    if (scheme->scale_is_input &&
        (field == QLOOM_SCALE || (field == QLOOM_ZERO && scheme->zero != QL_ZERO_INT)))
        return "the width of scale=input varies; name the scale's type";
    if (format->field[field].bits % 8 != 0 && !ql_is_nested(scheme, field))
        return "an inline zero point takes whole bytes; name its type, as in zero=int(u8)";
    if (format->blocking != QL_BLOCK_RUN || format->record_codes % format->block != 0)
        return "inline parameters need block=N, with N dividing the codes of a record; for other "
               "blocks use store=u8";
    if (format->pack_axis != format->axis)
        return "inline parameters need pack_axis equal to axis; for another use store=u8";
    return NULL;
}

static bool read_field(layout *record, ql_span runs, qloom_field field) {
    if (!runs.at) return true;
    ql_format *format = &record->scheme->format;
    const char *obstacle = obstacle_to_inline(record->scheme, field);
    if (obstacle) return refuse(record, runs, "%s", obstacle);
    int count = 0;
    if (!read_runs(record, runs, field, format->field[field].bits, &count)) return false;
    format->field[field].placement = QL_INLINE;
    const int shared_by = format->field[field].shared_by;
    const int needed = format->record_codes / format->block / (shared_by ? shared_by : 1);
    if (count == needed) return true;
    return refuse(record, runs,
                  "with block=%d a record needs %d of these, not %d; change it, or use "
                  "store=u8",
                  format->block, needed, count);
}

static bool read_code_sums(layout *record, ql_span runs) {
    enum { SHORTEST_RUN = 4, LONGEST_RUN = 128 };
    ql_scheme *scheme = record->scheme;
    int count = 0;
    if (!runs.at) return true;
    if (!read_runs(record, runs, QL_CODE_SUMS, ql_target_bits(&scheme->format, QL_CODE_SUMS),
                   &count))
        return false;
    const int run = scheme->summed_codes = scheme->format.record_codes / count;
    if (scheme->format.bits == 8 && run * count == scheme->format.record_codes &&
        run >= SHORTEST_RUN && run <= LONGEST_RUN && (run & (run - 1)) == 0)
        return true;
    return refuse(record, runs, "sums need bits=8, and runs of a power of two codes from %d to %d",
                  SHORTEST_RUN, LONGEST_RUN);
}

static bool read_size(layout *record) {
    static const char *const units[] = {"u8", "u16", "u32", NULL};
    ql_format *format = &record->scheme->format;
    const int unit = record->part[UNIT].at ? ql_find_word(record->part[UNIT], units) : 0;
    if (unit < 0) return refuse(record, record->part[UNIT], "the unit is u8, u16 or u32");
    format->unit_bytes = 1 << unit;
    if (ql_is_int(record->part[BYTES], &format->record_bytes) && format->record_bytes > 0 &&
        format->record_bytes <= MAX_RECORD_BYTES && format->record_bytes % format->unit_bytes == 0)
        return true;
    return refuse(record, record->part[BYTES], "bytes must be whole %s units, and at most %d",
                  units[unit], MAX_RECORD_BYTES);
}

static bool read_codes(layout *record) {
    ql_scheme *scheme = record->scheme;
    const ql_span base = record->part[BASE];
    if (base.at && !ql_is(base, "2")) {
        if (!ql_is(base, "3")) return refuse(record, base, "the base is 2 or 3");
        if (scheme->format.bits != 2 || scheme->is_signed || scheme->hi > 2)
            return refuse(
                record, base,
                "this base holds codes 0 to 2; use bits=2,signed=false,range=0:2,offset=1");
        scheme->store = QL_STORE_TERNARY;
        scheme->format.is_ternary = true;
    }
    const int width = holds_digits(record, QL_CODES) ? 8 : scheme->format.bits;
    return read_runs(record, record->part[CODES], QL_CODES, width, &scheme->format.record_codes);
}

static bool read_vectors(layout *record) {
    ql_format *format = &record->scheme->format;
    const ql_vectors *vectors = &format->vectors;
    const ql_span *part = record->part;
    int entries = 0, runs = 0;
    record->scheme->store = QL_STORE_GRID;
    if (!read_runs(record, part[ENTRIES], QL_ENTRIES, vectors->entry_bits, &entries) ||
        !read_runs(record, part[SIGNS], QL_SIGNS, vectors->sign_bits, &runs))
        return false;
    const int codes = format->record_codes = entries * vectors->length;
    if (codes > QL_MAX_RECORD_CODES || codes % format->block != 0)
        return refuse(record, part[ENTRIES],
                      "these are %d elements; a record holds whole blocks, and at most %d", codes,
                      QL_MAX_RECORD_CODES);
    return runs * vectors->run == codes ||
           refuse(record, part[SIGNS], "%d elements need %d of these, not %d", codes,
                  codes / vectors->run, runs);
}

static bool has_its_parts(const layout *record, ql_span text) {
    const ql_span *part = record->part;
    if (record->scheme->grid)
        return (part[BYTES].at && part[ENTRIES].at && part[SIGNS].at && !part[CODES].at &&
                !part[BASE].at) ||
               refuse(record, text, "a grid needs bytes=, entries= and signs=, and has no codes=");
    if (part[ENTRIES].at || part[SIGNS].at)
        return refuse(record, text, "only element=grid(...) has entries and signs; use store=u8");
    return (part[BYTES].at && part[CODES].at) ||
           refuse(record, text, "it needs bytes= and codes=, as in (bytes=16;codes=4@0(2:4,16:8))");
}

static bool split_parts(layout *record, ql_span text) {
    for (ql_span rest = text; rest.at;) {
        const ql_span whole = ql_split(&rest, ';');
        if (ql_is_blank(whole)) continue;
        ql_span value = whole;
        const ql_span name = ql_split(&value, '=');
        const int part = ql_is(name, "bias")         ? ZERO
                         : ql_is(name, "bias_scale") ? ZERO_SCALE
                                                     : ql_find_word(name, part_names);
        if (part < 0 || ql_is_blank(value))
            return refuse(
                record, whole,
                "expected bytes=, unit=, base=, codes=, code_sums=, entries=, signs=, or a "
                "field such as scale=, zero= or bias=");
        if (record->part[part].at) return refuse(record, whole, "it is given twice");
        ql_skip_blanks(&value);
        record->part[part] = value;
    }
    return has_its_parts(record, text);
}

bool ql_read_slices(ql_span text, ql_scheme *scheme, qloom_error *error) {
    layout record = {.scheme = scheme, .error = error};
    ql_format *format = &scheme->format;
    scheme->store = QL_STORE_SLICES;
    format->whole_records = true;
    return split_parts(&record, text) && read_size(&record) &&
           (scheme->grid ? read_vectors : read_codes)(&record) &&
           read_field(&record, record.part[SCALE], QLOOM_SCALE) &&
           read_field(&record, record.part[ZERO], QLOOM_ZERO) &&
           read_field(&record, record.part[SCALE_SCALE], QLOOM_SCALE_SCALE) &&
           read_field(&record, record.part[ZERO_SCALE], QLOOM_ZERO_SCALE) &&
           read_field(&record, record.part[SUM], QLOOM_SUM) &&
           read_code_sums(&record, record.part[CODE_SUMS]);
}

static void print_piece(ql_writer *out, const ql_slice *slice) {
    ql_print(out, "%d@%d", slice->width, slice->base / 8);
    if (slice->base % 8 != 0) ql_print(out, ".%d", slice->base % 8);
    for (int digit = 0; digit < slice->digits; digit++)
        ql_print(out, "%c%d:%d", digit == 0 ? '(' : ',', slice->radix[digit], slice->stride[digit]);
    if (slice->digits > 0) ql_print(out, ")");
}

void ql_print_slices(ql_writer *out, const ql_scheme *scheme) {
    ql_print(out, "bytes=%d", scheme->format.record_bytes);
    if (scheme->format.unit_bytes > 1) ql_print(out, ";unit=u%d", 8 * scheme->format.unit_bytes);
    if (scheme->store == QL_STORE_TERNARY) ql_print(out, ";base=3");
    for (int i = 0; i < scheme->slice_count; i++) {
        const ql_slice *slice = &scheme->slices[i];
        if (slice->from > 0 || slice->first > 0)
            ql_print(out, slice->from > 0 ? "+" : "|");
        else
            ql_print(out, ";%s=", ql_target_name(slice->target));
        print_piece(out, slice);
    }
}
