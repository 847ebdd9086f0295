#include "interpreter/storage.h"

#include <string.h>

#include "interpreter/numbers.h"

/* A stream of bits, lowest first, whose store units lie `step` bytes apart. */
typedef struct stream {
    uint8_t *start;
    int64_t step;
    int unit_bytes;
} stream;

static uint8_t *byte_holding(const stream *line, int64_t address) {
    int64_t byte = address / 8;
    if (line->step == line->unit_bytes) return line->start + byte;
    return line->start + byte / line->unit_bytes * line->step + byte % line->unit_bytes;
}

static uint64_t low_bits(uint64_t bits, int width) {
    return width < 64 ? bits & ((UINT64_C(1) << width) - 1) : bits;
}

static uint64_t read_bits(const stream *line, int64_t address, int width) {
    uint64_t bits = 0;
    for (int done = 0; done < width;) {
        int skip = (int)((address + done) % 8);
        bits |= (uint64_t)(*byte_holding(line, address + done) >> skip) << done;
        done += 8 - skip;
    }
    return low_bits(bits, width);
}

static void write_bits(const stream *line, int64_t address, int width, uint64_t bits) {
    bits = low_bits(bits, width);
    for (int done = 0; done < width;) {
        int skip = (int)((address + done) % 8);
        *byte_holding(line, address + done) |= (uint8_t)(bits >> done << skip);
        done += 8 - skip;
    }
}

/* ---- Data ---- */

ql_storage ql_storage_of(const ql_scheme *scheme, const ql_job *job) {
    if (job->op == QLOOM_DEQUANTIZE || job->op == QLOOM_UNPACK)
        return (ql_storage){scheme, job, (uint8_t *)job->call.in, job->in_stride};
    return (ql_storage){scheme, job, job->call.out, job->out_stride};
}

/* The line of data that holds an element's code, and how many codes come before it there. */
static stream line_of(const ql_storage *storage, const ql_point *point, int64_t *position) {
    const ql_geometry *geometry = &storage->job->geometry;
    int unit_bytes = storage->job->format->unit_bytes;
    stream line = {storage->data, unit_bytes, unit_bytes};
    *position = 0;
    for (int axis = 0; axis < geometry->rank; axis++) {
        if (geometry->pack_axis == QL_FLAT) {
            *position = *position * geometry->extent[axis] + point->on[axis];
        } else if (axis == geometry->pack_axis) {
            *position = point->on[axis];
            if (axis < geometry->rank - 1) line.step = storage->stride[axis];
        } else {
            line.start += point->on[axis] * storage->stride[axis];
        }
    }
    return line;
}

void ql_clear_data(const ql_storage *storage) {
    const ql_geometry *geometry = &storage->job->geometry;
    ql_region lines = {.rank = geometry->pack_axis == QL_FLAT ? 0 : geometry->rank};
    for (int axis = 0; axis < lines.rank; axis++)
        lines.end.on[axis] = axis == geometry->pack_axis ? 1 : geometry->extent[axis];

    ql_point first = lines.begin;
    do {
        int64_t position;
        stream line = line_of(storage, &first, &position);
        for (int64_t unit = 0; unit < geometry->line_units; unit++)
            memset(line.start + unit * line.step, 0, (size_t)line.unit_bytes);
    } while (ql_next_point(&lines, &first));
}

/* One value of an explicit store: the `index`th code or field of the record at bit `record`. */
typedef struct slot {
    stream line;
    int64_t record;
    int target, index;
} slot;

/* The codes that each of a target's values belongs to. */
static int codes_a_value(const ql_storage *storage, int target) {
    const ql_format *format = storage->job->format;
    switch (target) {
    case QL_CODES: return 1;
    case QL_CODE_SUMS: return storage->scheme->summed_codes;
    case QL_ENTRIES: return format->vectors.length;
    case QL_SIGNS: return format->vectors.run;
    default: break;
    }
    const int shared_by = format->field[target].shared_by;
    return format->block * (shared_by ? shared_by : 1);
}

static slot slot_of(const ql_storage *storage, int target, const ql_point *point) {
    const ql_format *format = storage->job->format;
    int64_t position;
    stream line = line_of(storage, point, &position);
    int index = (int)(position % format->record_codes) / codes_a_value(storage, target);
    return (slot){line, position / format->record_codes * format->record_bytes * 8, target, index};
}

/* The bit address of the slice's part of a value, or -1 if it has none. */
static int64_t address_in(const ql_slice *slice, const slot *value) {
    int rest = value->index - slice->first;
    if (slice->target != value->target || rest < 0) return -1;
    int address = slice->base;
    for (int digit = slice->digits - 1; digit >= 0; digit--) {
        address += rest % slice->radix[digit] * slice->stride[digit];
        rest /= slice->radix[digit];
    }
    return rest == 0 ? value->record + address : -1;
}

static uint64_t read_slot(const ql_storage *storage, slot value) {
    uint64_t bits = 0;
    for (int i = 0; i < storage->scheme->slice_count; i++) {
        const ql_slice *slice = &storage->scheme->slices[i];
        int64_t address = address_in(slice, &value);
        if (address >= 0) bits |= read_bits(&value.line, address, slice->width) << slice->from;
    }
    return bits;
}

static uint64_t read_slices(const ql_storage *storage, int target, const ql_point *point) {
    return read_slot(storage, slot_of(storage, target, point));
}

static void write_slices(const ql_storage *storage, int target, const ql_point *point,
                         uint64_t bits) {
    slot value = slot_of(storage, target, point);
    for (int i = 0; i < storage->scheme->slice_count; i++) {
        const ql_slice *slice = &storage->scheme->slices[i];
        int64_t address = address_in(slice, &value);
        if (address >= 0) write_bits(&value.line, address, slice->width, bits >> slice->from);
    }
}

/* The address of the byte that holds a code in base 3. */
static int64_t ternary_address(const ql_scheme *scheme, const slot *code) {
    int64_t address = -1;
    for (int i = 0; address < 0; i++) address = address_in(&scheme->slices[i], code);
    return address;
}

/* 3 to the power of how many earlier codes share its byte. */
static unsigned ternary_power(const ql_scheme *scheme, slot code) {
    int64_t address = ternary_address(scheme, &code);
    unsigned power = 1;
    while (code.index-- > 0)
        if (ternary_address(scheme, &code) == address) power *= 3;
    return power;
}

static uint64_t read_ternary(const ql_storage *storage, const ql_point *point) {
    slot code = slot_of(storage, QL_CODES, point);
    unsigned byte = *byte_holding(&code.line, ternary_address(storage->scheme, &code));
    return byte * ternary_power(storage->scheme, code) % 256 * 3 / 256;
}

static void write_ternary(const ql_storage *storage, const ql_point *point, uint64_t bits) {
    slot code = slot_of(storage, QL_CODES, point);
    uint8_t *byte = byte_holding(&code.line, ternary_address(storage->scheme, &code));
    unsigned digit = bits > 2 ? 2 : (unsigned)bits;
    unsigned number = *byte * 243U / 256 + digit * 81 / ternary_power(storage->scheme, code);
    *byte = (uint8_t)((number * 256 + 242) / 243);
}

/* Grids lie along the last axis. */
static int place_in(const ql_storage *storage, const ql_point *point, int length) {
    return (int)(point->on[storage->job->geometry.rank - 1] % length);
}

static uint64_t read_from_grid(const ql_storage *storage, const ql_point *point) {
    const ql_vectors *vectors = &storage->job->format->vectors;
    int digit_bits = storage->job->format->bits - 1;
    uint64_t entry = ql_grid_of(storage->scheme)->entries[read_slices(storage, QL_ENTRIES, point)];
    uint64_t digit = entry >> digit_bits * place_in(storage, point, vectors->length);
    uint64_t signs = read_slices(storage, QL_SIGNS, point);
    int place = vectors->sign_bits == 1 ? 0 : place_in(storage, point, vectors->run);
    uint64_t sign =
        place < vectors->sign_bits ? signs >> place & 1 : (uint64_t)__builtin_parityll(signs);
    return sign << digit_bits | low_bits(digit, digit_bits);
}

static void write_to_grid(const ql_storage *storage, const ql_point *point, uint64_t bits,
                          unsigned *digits) {
    const ql_vectors *vectors = &storage->job->format->vectors;
    const ql_grid *grid = ql_grid_of(storage->scheme);
    int digit_bits = storage->job->format->bits - 1;
    int place = place_in(storage, point, vectors->run);
    if (place < vectors->sign_bits)
        write_slices(storage, QL_SIGNS, point, bits >> digit_bits << place);

    place %= vectors->length;
    *digits = (place ? *digits : 0) | (unsigned)low_bits(bits, digit_bits) << digit_bits * place;
    for (int entry = 0; place == vectors->length - 1 && entry < grid->entry_count; entry++)
        if (grid->entries[entry] == *digits)
            write_slices(storage, QL_ENTRIES, point, (uint64_t)entry);
}

/* Dense and native stores are both streams, of codes this wide. */
static int stream_width(const ql_storage *storage) {
    int bits = storage->job->format->bits;
    if (storage->scheme->store == QL_STORE_DENSE) return bits;
    return bits > 8 ? 16 : 8;
}

uint64_t ql_read_code(const ql_storage *storage, const ql_point *point) {
    const ql_format *format = storage->job->format;
    if (storage->scheme->store == QL_STORE_TERNARY) return read_ternary(storage, point);
    if (storage->scheme->store == QL_STORE_GRID) return read_from_grid(storage, point);
    if (storage->scheme->store == QL_STORE_SLICES)
        return ql_extend_bits(format->code_type, read_slices(storage, QL_CODES, point),
                              format->bits);
    int64_t position;
    stream line = line_of(storage, point, &position);
    uint64_t bits = read_bits(&line, position * stream_width(storage), format->bits);
    return ql_extend_bits(format->code_type, bits, format->bits);
}

void ql_write_code(const ql_storage *storage, const ql_point *point, uint64_t bits,
                   unsigned *pending) {
    const ql_format *format = storage->job->format;
    bits = ql_extend_bits(format->code_type, bits, format->bits);
    if (storage->scheme->store == QL_STORE_TERNARY) {
        write_ternary(storage, point, bits);
        return;
    }
    if (storage->scheme->store == QL_STORE_GRID) {
        write_to_grid(storage, point, bits, pending);
        return;
    }
    if (storage->scheme->store == QL_STORE_SLICES) {
        write_slices(storage, QL_CODES, point, bits);
        return;
    }
    int64_t position;
    stream line = line_of(storage, point, &position);
    write_bits(&line, position * stream_width(storage), stream_width(storage), bits);
}

void ql_write_code_sums(const ql_storage *storage) {
    const ql_geometry *geometry = &storage->job->geometry;
    int run = storage->scheme->summed_codes;
    if (run == 0) return;
    ql_region tensor = {.rank = geometry->rank};
    memcpy(tensor.end.on, geometry->extent, sizeof tensor.end.on);
    ql_point point = tensor.begin;
    do {
        slot code = slot_of(storage, QL_CODES, &point);
        if (code.index % run != 0) continue;
        uint64_t sum = 0;
        for (int i = 0; i < run; i++, code.index++)
            sum += ql_extend_bits(storage->job->format->code_type, read_slot(storage, code), 8);
        write_slices(storage, QL_CODE_SUMS, &point, sum);
    } while (ql_next_point(&tensor, &point));
}

uint64_t ql_read_inline(const ql_storage *storage, qloom_field field, const ql_block *block) {
    const ql_field_format *format = &storage->job->format->field[field];
    uint64_t bits = read_slices(storage, (int)field, &block->box.begin);
    return ql_extend_bits(format->type, bits, format->bits);
}

void ql_write_inline(const ql_storage *storage, qloom_field field, const ql_block *block,
                     uint64_t bits) {
    write_slices(storage, (int)field, &block->box.begin, bits);
}

/* ---- Fields ---- */

static int64_t blocks_in_line(const ql_geometry *geometry) {
    return geometry->pack_axis == QL_FLAT ? geometry->blocks : geometry->grid[geometry->rank - 1];
}

/* Where a block's value starts in a packed field. One past the last block, where the field ends. */
static int64_t packed_address(const ql_job *job, qloom_field field, int64_t block) {
    int64_t width = job->format->field[field].bits;
    int64_t unit = 8 * (int64_t)job->format->unit_bytes;
    int64_t line = blocks_in_line(&job->geometry);
    int64_t padded_line = (line * width + unit - 1) / unit * unit;
    return block / line * padded_line + block % line * width;
}

/* The same, once the values of each store unit are in the field's own order. */
static int64_t ordered_address(const ql_job *job, qloom_field field, int64_t block) {
    const ql_field_format *format = &job->format->field[field];
    int64_t address = packed_address(job, field, block);
    int64_t within = address % (8 * (int64_t)job->format->unit_bytes);
    if (!format->reordered) return address;
    return address - within + (int64_t)format->place[within / format->bits] * format->bits;
}

/* With an offset that carries, a unit is one number: the sum of its values, each plus the offset
 * and shifted to its place. */
static uint64_t read_carried(const ql_job *job, qloom_field field, int64_t block) {
    const ql_field_format *format = &job->format->field[field];
    stream all = {job->call.field[field], 1, 1};
    int64_t address = packed_address(job, field, block);
    int place = (int)(address % (8 * (int64_t)job->format->unit_bytes));
    uint64_t sum = read_bits(&all, address - place, place + format->bits);
    for (int below = 0; below <= place; below += format->bits)
        sum -= (uint64_t)format->offset << below;
    return sum >> place;
}

static void write_carried(const ql_job *job, qloom_field field, int64_t block, uint64_t bits) {
    const ql_field_format *format = &job->format->field[field];
    stream all = {job->call.field[field], 1, 1};
    int64_t address = packed_address(job, field, block), line = blocks_in_line(&job->geometry);
    int unit = 8 * job->format->unit_bytes, place = (int)(address % unit);
    int64_t line_end = place + (line - block % line) * format->bits;
    uint64_t sum = read_bits(&all, address - place, unit);
    sum += (low_bits(bits, format->bits) + (uint64_t)format->offset) << place;
    memset(byte_holding(&all, address - place), 0, (size_t)unit / 8);
    write_bits(&all, address - place, line_end < unit ? (int)line_end : unit, sum);
}

void ql_clear_field(const ql_job *job, qloom_field field) {
    if (job->format->field[field].placement != QL_PACKED) return;
    int64_t end = packed_address(job, field, job->geometry.blocks);
    memset(job->call.field[field], 0, (size_t)(end / 8));
}

uint64_t ql_read_field(const ql_job *job, qloom_field field, int64_t block) {
    const ql_field_format *format = &job->format->field[field];
    if (format->placement != QL_PACKED)
        return ql_item_bits(format->type, job->call.field[field],
                            ql_value_index(job, field, block));
    if (format->carries)
        return ql_extend_bits(format->type, read_carried(job, field, block), format->bits);
    stream all = {job->call.field[field], 1, 1};
    uint64_t bits = read_bits(&all, ordered_address(job, field, block), format->bits);
    return ql_extend_bits(format->type, bits - (uint64_t)format->offset, format->bits);
}

void ql_write_field(const ql_job *job, qloom_field field, int64_t block, uint64_t bits) {
    const ql_field_format *format = &job->format->field[field];
    if (format->placement != QL_PACKED) {
        ql_set_item_bits(format->type, job->call.field[field], ql_value_index(job, field, block),
                         bits);
        return;
    }
    if (format->carries) {
        write_carried(job, field, block, bits);
        return;
    }
    stream all = {job->call.field[field], 1, 1};
    write_bits(&all, ordered_address(job, field, block), format->bits,
               bits + (uint64_t)format->offset);
}
