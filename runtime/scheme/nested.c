/* Scales and biases that are themselves quantized: scale=(...) and zero=bias(...). */
#include "scheme/settings.h"

/* A group must fit the driver's slots, and a block one of its runs. */
enum { MOST_SHARING = 256, LONGEST_BLOCK = 32768, LARGEST_E4M3 = 448 };

static bool read_integers(const ql_settings *inner, ql_inner_codes *codes, ql_field_format *field) {
    static const char *const flags[] = {"true", "false", NULL};
    static const char *const stores[] = {"u8", "native", NULL};
    static const char *const levels[] = {"exact", "odd", NULL};
    int is_unsigned = 0, is_native = 0, are_odd = 0;
    if (!ql_read_int(inner, QL_KEY_BITS, 2, 8, &field->bits) ||
        !ql_read_word(inner, QL_KEY_SIGNED, flags, &is_unsigned) ||
        !ql_read_word(inner, QL_KEY_LEVELS, levels, &are_odd) ||
        !ql_read_word(inner, QL_KEY_STORE, stores, &is_native))
        return false;
    const int count = 1 << field->bits;
    if (!ql_read_int(inner, QL_KEY_OFFSET, 0, is_unsigned ? count - 2 : 0, &codes->offset))
        return false;
    codes->lowest = is_unsigned ? -codes->offset : -count / 2;
    codes->highest = codes->lowest + count - 1;
    if (are_odd && codes->lowest < 0)
        return ql_bad_value(inner, QL_KEY_LEVELS, "it needs signed=false, and no offset");
    if (are_odd) *codes = (ql_inner_codes){1, 2 * count - 1, .are_odd = true};
    field->type = is_unsigned ? QLOOM_U8 : QLOOM_I8;
    if (field->bits < 8 && !is_native) field->placement = QL_PACKED;
    return true;
}

static bool read_outer(const ql_settings *inner, ql_field_format *outer) {
    static const char *const types[] = {"f32", "f16", "bf16", NULL};
    int type = QLOOM_F32;
    if (!ql_read_word(inner, QL_KEY_SCALE, types, &type)) return false;
    *outer = ql_array_of((qloom_type)type);
    outer->per_tensor = !ql_has(inner, QL_KEY_BLOCK) || ql_is(inner->value[QL_KEY_BLOCK], "tensor");
    return outer->per_tensor ||
           ql_read_int(inner, QL_KEY_BLOCK, 2, MOST_SHARING, &outer->shared_by);
}

static bool has_only(const ql_settings *inner, unsigned keys) {
    for (ql_key key = 0; key < QL_KEY_COUNT; key++)
        if (ql_has(inner, key) && !(keys >> key & 1)) return false;
    return true;
}

bool ql_read_nested(const ql_settings *settings, ql_key key, ql_span inside, ql_scheme *scheme) {
    static const char *const elements[] = {"int", "e4m3", NULL};
    enum {
        COMMON_KEYS = 1 << QL_KEY_ELEMENT | 1 << QL_KEY_BLOCK | 1 << QL_KEY_SCALE,
        INTEGER_KEYS = 1 << QL_KEY_BITS | 1 << QL_KEY_SIGNED | 1 << QL_KEY_OFFSET |
                       1 << QL_KEY_STORE | 1 << QL_KEY_LEVELS
    };
    ql_settings inner;
    int is_e4m3 = 0;
    if (!ql_read_settings(&inner, inside, NULL, NULL, settings->error) ||
        !ql_read_word(&inner, QL_KEY_ELEMENT, elements, &is_e4m3))
        return false;
    if (!has_only(&inner, COMMON_KEYS | (is_e4m3 ? 0 : INTEGER_KEYS)))
        return ql_bad_value(settings, key,
                            "its keys are element, block and scale, and for integers bits, signed, "
                            "offset, levels and store");

    const qloom_field field = key == QL_KEY_SCALE ? QLOOM_SCALE : QLOOM_ZERO;
    ql_field_format *fields = scheme->format.field;
    scheme->nested[field] = (ql_inner_codes){-LARGEST_E4M3, LARGEST_E4M3, 0, false};
    fields[field] = ql_array_of(QLOOM_E4M3);
    return (is_e4m3 || read_integers(&inner, &scheme->nested[field], &fields[field])) &&
           read_outer(&inner, &fields[ql_outer_field(field)]);
}

/* The blocks of the shortest stretch of a line that is whole groups and whole records. */
static int blocks_in_step(const ql_format *format, int shared_by) {
    int blocks = shared_by;
    while ((int64_t)blocks * format->block % format->record_codes != 0) blocks += shared_by;
    return blocks;
}

bool ql_check_nested(const ql_settings *settings, const ql_scheme *scheme) {
    const ql_format *format = &scheme->format;
    const ql_field_format *outer = &format->field[QLOOM_SCALE_SCALE];
    const ql_field_format *other = &format->field[QLOOM_ZERO_SCALE];
    if (ql_is_nested(scheme, QLOOM_ZERO) &&
        (other->shared_by != outer->shared_by || other->per_tensor != outer->per_tensor))
        return ql_bad_value(settings, QL_KEY_ZERO, "it needs a nested scale with the same block");
    if (scheme->nested[QLOOM_ZERO].are_odd)
        return ql_bad_value(settings, QL_KEY_ZERO, "only a scale can have odd levels");
    if (!ql_is_nested(scheme, QLOOM_SCALE)) return true;
    if (format->blocking != QL_BLOCK_RUN || format->block > LONGEST_BLOCK ||
        format->pack_axis != format->axis)
        return ql_bad_value(settings, QL_KEY_SCALE,
                            "a nested scale needs block=N, with N at most %d, and pack_axis equal "
                            "to axis",
                            LONGEST_BLOCK);
    if (outer->per_tensor) return true;

    bool has_inline = false;
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        has_inline |= format->field[f].placement == QL_INLINE;
    const int most = has_inline ? format->record_codes / format->block : MOST_SHARING;
    return blocks_in_step(format, outer->shared_by) <= most ||
           ql_bad_value(settings, QL_KEY_SCALE,
                        "groups of %d codes do not line up with records of %d; make %s",
                        outer->shared_by * format->block, format->record_codes,
                        has_inline ? "a record whole groups" : "one a multiple of the other");
}

void ql_print_nested(ql_writer *out, const ql_scheme *scheme, qloom_field field) {
    const ql_field_format *codes = &scheme->format.field[field];
    const ql_field_format *outer = &scheme->format.field[ql_outer_field(field)];
    if (codes->type == QLOOM_E4M3)
        ql_print(out, "(element=e4m3");
    else
        ql_print(out, "(bits=%d%s", codes->bits, codes->type == QLOOM_U8 ? ",signed=false" : "");
    if (scheme->nested[field].offset) ql_print(out, ",offset=%d", scheme->nested[field].offset);
    if (scheme->nested[field].are_odd) ql_print(out, ",levels=odd");
    if (outer->shared_by) ql_print(out, ",block=%d", outer->shared_by);
    if (codes->placement == QL_ARRAY && codes->bits < 8) ql_print(out, ",store=native");
    if (outer->type != QLOOM_F32) ql_print(out, ",scale=%s", qloom_type_name(outer->type));
    ql_print(out, ")");
}
