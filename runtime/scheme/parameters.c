/* The keys scale, zero, sum and input. */
#include "scheme/settings.h"

/* In the order of qloom_type, and of ql_zero. */
static const char *const input_words[] = {"f32", "f16", "bf16", NULL};
static const char *const scale_words[] = {"f32",  "f16",   "bf16", "f64", "e4m3",
                                          "e8m0", "input", "none", NULL};
static const char *const integer_words[] = {"i8", "u8", "i16", "u16", "i32", "i64", NULL};
static const char *const zero_words[] = {"none", "int", "float", "bias", NULL};
enum { SCALE_INPUT = QLOOM_E8M0 + 1, SCALE_NONE };

static bool zero_has_scale_type(const ql_scheme *scheme) {
    return scheme->zero >= QL_ZERO_FLOAT && !ql_is_nested(scheme, QLOOM_ZERO);
}

static void set_scale_type(const ql_scheme *scheme, qloom_type type, ql_format *format) {
    format->field[QLOOM_SCALE] = ql_array_of(type);
    if (zero_has_scale_type(scheme)) format->field[QLOOM_ZERO] = ql_array_of(type);
}

void ql_bind(const ql_scheme *scheme, qloom_type type, ql_format *format) {
    *format = scheme->format;
    if (scheme->scale_is_input && scheme->input < 0) set_scale_type(scheme, type, format);
}

/* Where a plain zero=int goes depends on the codes and the store, so it is placed with those. */
static bool read_zero(const ql_settings *settings, ql_scheme *scheme) {
    ql_span type_name, nested;
    if (ql_unwrap(settings->value[QL_KEY_ZERO], "bias", &nested)) {
        scheme->zero = QL_ZERO_BIAS;
        return ql_read_nested(settings, QL_KEY_ZERO, nested, scheme);
    }
    int zero = QL_ZERO_INT;
    scheme->zero_is_typed = ql_unwrap(settings->value[QL_KEY_ZERO], "int", &type_name);
    if (scheme->zero_is_typed) {
        const int type = ql_find_word(type_name, integer_words);
        if (type < 0)
            return ql_bad_value(settings, QL_KEY_ZERO, "the type is i8, u8, i16, u16, i32 or i64");
        scheme->format.field[QLOOM_ZERO] = ql_array_of((qloom_type)(QLOOM_I8 + type));
    } else {
        zero = QL_ZERO_NONE;
        if (!ql_read_word(settings, QL_KEY_ZERO, zero_words, &zero)) return false;
    }
    scheme->zero = (ql_zero)zero;
    return true;
}

/* With nothing stored for a block, there is nothing for blocks to share. */
static bool check_unscaled(const ql_settings *settings, const ql_scheme *scheme) {
    if (scheme->zero != QL_ZERO_NONE)
        return ql_bad_value(settings, QL_KEY_ZERO,
                            "it needs a scale; with scale=none leave it out");
    if (ql_has(settings, QL_KEY_BLOCK) && !ql_is(settings->value[QL_KEY_BLOCK], "tensor"))
        return ql_bad_value(settings, QL_KEY_BLOCK,
                            "a block is what shares a scale; with scale=none use block=tensor");
    return true;
}

static bool read_scale(const ql_settings *settings, ql_scheme *scheme) {
    ql_span nested;
    if (ql_unwrap(settings->value[QL_KEY_SCALE], "", &nested)) {
        if (!ql_read_nested(settings, QL_KEY_SCALE, nested, scheme)) return false;
        ql_field_format *fields = scheme->format.field;
        if (zero_has_scale_type(scheme))
            fields[QLOOM_ZERO] = ql_array_of(fields[QLOOM_SCALE_SCALE].type);
        return true;
    }
    int type = QLOOM_F32;
    if (!ql_read_word(settings, QL_KEY_SCALE, scale_words, &type)) return false;
    if (type == SCALE_NONE) return check_unscaled(settings, scheme);
    if (zero_has_scale_type(scheme) && (type == QLOOM_E4M3 || type == QLOOM_E8M0))
        return ql_bad_value(settings, QL_KEY_ZERO,
                            "it is stored in the scale's type, and %s is too coarse for that; "
                            "use zero=int, or a scale of 16 bits or more",
                            scale_words[type]);
    scheme->scale_is_input = type == SCALE_INPUT;
    if (scheme->scale_is_input) type = scheme->input < 0 ? QLOOM_F32 : scheme->input;
    set_scale_type(scheme, (qloom_type)type, &scheme->format);
    return true;
}

static bool read_sum(const ql_settings *settings, ql_scheme *scheme) {
    int type = -1;
    if (ql_is(settings->value[QL_KEY_SUM], "none")) return true;
    if (!ql_read_word(settings, QL_KEY_SUM, input_words, &type)) return false;
    if (type >= 0) scheme->format.field[QLOOM_SUM] = ql_array_of((qloom_type)type);
    return true;
}

bool ql_read_parameters(const ql_settings *settings, ql_scheme *scheme) {
    scheme->input = -1;
    return ql_read_word(settings, QL_KEY_INPUT, input_words, &scheme->input) &&
           read_zero(settings, scheme) && read_scale(settings, scheme) &&
           read_sum(settings, scheme);
}

void ql_print_parameters(ql_writer *out, const ql_scheme *scheme) {
    const ql_field_format *field = scheme->format.field;
    const int scale = !ql_has_scale(scheme)    ? SCALE_NONE
                      : scheme->scale_is_input ? SCALE_INPUT
                                               : (int)field[QLOOM_SCALE].type;
    if (ql_is_nested(scheme, QLOOM_SCALE)) {
        ql_print(out, ",scale=");
        ql_print_nested(out, scheme, QLOOM_SCALE);
    } else if (scale != QLOOM_F32) {
        ql_print(out, ",scale=%s", scale_words[scale]);
    }
    if (scheme->zero != QL_ZERO_NONE) ql_print(out, ",zero=%s", zero_words[scheme->zero]);
    if (scheme->zero_is_typed) ql_print(out, "(%s)", qloom_type_name(field[QLOOM_ZERO].type));
    if (ql_is_nested(scheme, QLOOM_ZERO)) ql_print_nested(out, scheme, QLOOM_ZERO);
    if (field[QLOOM_SUM].placement != QL_ABSENT)
        ql_print(out, ",sum=%s", qloom_type_name(field[QLOOM_SUM].type));
    if (scheme->search) ql_print(out, ",search=%d", scheme->search);
    if (scheme->is_unbiased) ql_print(out, ",search_fit=unbiased");
}
