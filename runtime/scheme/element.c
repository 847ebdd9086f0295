/* What a code stands for: the keys element, bits, signed, range and offset. */
#include <math.h>

#include "scheme/settings.h"

enum { DEFAULT_BITS = 8, MAX_BITS = 16, MAX_TABLE_BITS = 8, MAX_APOT_EXPONENT = 126 };

static const struct {
    const char *name;
    int exponent_bits, mantissa_bits;
} minifloats[] = {{"e4m3", 4, 3}, {"e5m2", 5, 2}, {"e2m1", 2, 1}, {"e2m3", 2, 3},
                  {"e3m2", 3, 2}, {"f16", 5, 10}, {"bf16", 8, 7}};

/* NormalFloat: quantiles of the normal distribution, scaled to [-1, 1], with an exact zero. */
static const char nf4_levels[] =
    "-1:-0.6961928:-0.52507305:-0.3949175:-0.28444138:-0.18477343:-0.091050036:0:"
    "0.0795803:0.1609302:0.2461123:0.33791524:0.44070983:0.562617:0.72295684:1";

/* ---- Integers ---- */

static int least_code(const ql_scheme *scheme) {
    return scheme->is_signed ? -(1 << (scheme->format.bits - 1)) : 0;
}

static int greatest_code(const ql_scheme *scheme) {
    return least_code(scheme) + (1 << scheme->format.bits) - 1;
}

static int default_lo(const ql_scheme *scheme) {
    return least_code(scheme) + (scheme->is_signed && scheme->zero == QL_ZERO_NONE);
}

static int default_offset(const ql_scheme *scheme) {
    const bool centred =
        scheme->element == QL_ELEMENT_INT && !scheme->is_signed && scheme->zero == QL_ZERO_NONE;
    return centred ? 1 << (scheme->format.bits - 1) : 0;
}

static bool read_range(const ql_settings *settings, ql_scheme *scheme) {
    static const char *const forms[] = {"full", "narrow", "LO:HI", NULL};
    const ql_span range = settings->value[QL_KEY_RANGE];
    const int least = least_code(scheme), greatest = greatest_code(scheme);
    scheme->hi = greatest;
    if (!range.at)
        scheme->lo = default_lo(scheme);
    else if (ql_is(range, "full") || ql_is(range, "narrow"))
        scheme->lo = least + ql_is(range, "narrow");
    else if (!ql_is_pair(range, ":", &scheme->lo, &scheme->hi))
        return ql_bad_form(settings, QL_KEY_RANGE, forms);

    if (least <= scheme->lo && scheme->lo < scheme->hi && scheme->hi <= greatest) return true;
    return ql_bad_value(settings, QL_KEY_RANGE,
                        "with bits=%d,signed=%s it must hold two or more of the codes %d:%d",
                        scheme->format.bits, scheme->is_signed ? "true" : "false", least, greatest);
}

static bool read_integer(const ql_settings *settings, ql_scheme *scheme) {
    scheme->format.bits = DEFAULT_BITS;
    if (!ql_read_int(settings, QL_KEY_BITS, 1, MAX_BITS, &scheme->format.bits)) return false;
    if (scheme->format.bits == 1 && scheme->zero == QL_ZERO_NONE) {
        scheme->element = QL_ELEMENT_SIGN;
        scheme->is_signed = false;
        if (ql_has(settings, QL_KEY_OFFSET))
            return ql_bad_value(settings, QL_KEY_OFFSET,
                                "one bit with no zero point stands for -1 or +1; for other levels "
                                "use element=table(A:B)");
    }
    scheme->offset = default_offset(scheme);
    return read_range(settings, scheme) &&
           ql_read_int(settings, QL_KEY_OFFSET, -(1 << MAX_BITS), 1 << MAX_BITS, &scheme->offset);
}

static void print_integer(ql_writer *out, const ql_scheme *scheme) {
    ql_print(out, "bits=%d", scheme->format.bits);
    if (scheme->element == QL_ELEMENT_SIGN) return;
    if (!scheme->is_signed) ql_print(out, ",signed=false");
    if (scheme->hi != greatest_code(scheme) || scheme->lo > least_code(scheme) + 1)
        ql_print(out, ",range=%d:%d", scheme->lo, scheme->hi);
    else if (scheme->lo != default_lo(scheme))
        ql_print(out, ",range=%s", scheme->lo == least_code(scheme) ? "full" : "narrow");
    if (scheme->offset != default_offset(scheme)) ql_print(out, ",offset=%d", scheme->offset);
}

/* ---- Other elements ---- */

/* Gives the element codes 0 to count - 1. `bits` may ask for a width up to `most_bits`. */
static bool number_codes(const ql_settings *settings, ql_scheme *scheme, int count, int most_bits) {
    const ql_quotation element = ql_quote(settings->value[QL_KEY_ELEMENT]);
    const int needed = ql_bits_for(count);
    int bits = needed;
    if (!ql_read_int(settings, QL_KEY_BITS, 1, MAX_BITS, &bits)) return false;
    if (bits < needed || (bits > needed && bits > most_bits))
        return ql_bad_value(settings, QL_KEY_BITS, "element=%s has %d-bit codes; leave bits out",
                            element.text, needed);
    const bool has_range =
        ql_has(settings, QL_KEY_RANGE) && !ql_is(settings->value[QL_KEY_RANGE], "full");
    if (has_range || ql_has(settings, QL_KEY_OFFSET))
        return ql_bad_value(settings, has_range ? QL_KEY_RANGE : QL_KEY_OFFSET,
                            "only integers have one; leave it out with element=%s", element.text);
    if (scheme->zero == QL_ZERO_INT || scheme->zero == QL_ZERO_FLOAT)
        return ql_bad_value(settings, QL_KEY_ZERO,
                            "only integers have a zero point; element=%s takes zero=none or "
                            "zero=bias",
                            element.text);
    scheme->format.bits = bits;
    scheme->hi = count - 1;
    if (scheme->element != QL_ELEMENT_MINIFLOAT) scheme->level_count = count;
    if (scheme->element != QL_ELEMENT_APOT) scheme->is_signed = false;
    return true;
}

static bool read_minifloat(const ql_settings *settings, ql_scheme *scheme, int index) {
    if (!scheme->is_signed)
        return ql_bad_value(settings, QL_KEY_SIGNED, "element=%s has a sign bit; use signed=true",
                            minifloats[index].name);
    if (minifloats[index].exponent_bits + minifloats[index].mantissa_bits == MAX_BITS - 1 &&
        ql_has_scale(scheme))
        return ql_bad_value(settings, QL_KEY_ELEMENT,
                            "16-bit floats take no scale; add scale=none");
    scheme->element = QL_ELEMENT_MINIFLOAT;
    scheme->exponent_bits = minifloats[index].exponent_bits;
    scheme->mantissa_bits = minifloats[index].mantissa_bits;
    return number_codes(settings, scheme, 2 << (scheme->exponent_bits + scheme->mantissa_bits), 0);
}

static bool read_table(const ql_settings *settings, ql_scheme *scheme, ql_span levels) {
    int count = 0;
    bool varies = false;
    for (; levels.at; count++) {
        const ql_span level = ql_split(&levels, ':');
        ql_span rest = level;
        double value = 0;
        if (count == QL_MAX_LEVELS)
            return ql_bad_value(settings, QL_KEY_ELEMENT, "the limit is %d levels", QL_MAX_LEVELS);
        if (!ql_take_signed_number(&rest, &value) || !ql_is_blank(rest) || isinf((float)value))
            return ql_bad_value(settings, QL_KEY_ELEMENT,
                                "'%s' is not a finite f32; write levels as in table(-1:0:0.5:1)",
                                ql_quote(level).text);
        scheme->levels[count] = (float)value;
        varies |= scheme->levels[count] != scheme->levels[0];
    }
    if (!varies)
        return ql_bad_value(settings, QL_KEY_ELEMENT, "a table needs two different levels or more");
    scheme->element = QL_ELEMENT_TABLE;
    return number_codes(settings, scheme, count, MAX_TABLE_BITS);
}

static bool read_given_table(const ql_settings *settings, ql_scheme *scheme) {
    int bits = DEFAULT_BITS;
    if (!ql_read_int(settings, QL_KEY_BITS, 1, MAX_TABLE_BITS, &bits)) return false;
    scheme->element = QL_ELEMENT_TABLE;
    scheme->format.table_size = 1 << bits;
    return number_codes(settings, scheme, 1 << bits, 0);
}

static bool read_grid(const ql_settings *settings, ql_scheme *scheme, ql_span inside) {
    scheme->element = QL_ELEMENT_TABLE;
    return ql_read_grid(settings, inside, scheme) &&
           number_codes(settings, scheme, scheme->level_count, 0);
}

static bool read_apot(const ql_settings *settings, ql_scheme *scheme, ql_span arguments) {
    int bits = 0, term_bits = 0;
    if (!ql_is_pair(arguments, ":", &bits, &term_bits) || bits < 1 || bits > MAX_BITS ||
        term_bits < 1 || bits % term_bits != 0)
        return ql_bad_value(settings, QL_KEY_ELEMENT,
                            "expected apot(B:K), with B from 1 to %d and K dividing it", MAX_BITS);
    const int terms = bits / term_bits, powers = (1 << term_bits) - 1;
    if (terms * powers - 1 > MAX_APOT_EXPONENT)
        return ql_bad_value(settings, QL_KEY_ELEMENT,
                            "its least term is too small for an f32; use a smaller K");
    int count = 1;
    for (int term = 0; term < terms; term++) count *= 1 + powers * (scheme->is_signed ? 2 : 1);
    if (count > 1 << MAX_BITS)
        return ql_bad_value(settings, QL_KEY_ELEMENT,
                            "signed, it has %d codes, more than %d bits hold; use signed=false, a "
                            "smaller B or a larger K",
                            count, MAX_BITS);
    scheme->element = QL_ELEMENT_APOT;
    scheme->apot_bits = bits;
    scheme->apot_term_bits = term_bits;
    return number_codes(settings, scheme, count, 0);
}

static bool read_kind(const ql_settings *settings, ql_scheme *scheme) {
    static const char *const forms[] = {"int",        "e4m3",      "e5m2",  "e2m1",
                                        "e2m3",       "e3m2",      "f16",   "bf16",
                                        "nf4",        "apot(B:K)", "table", "table(V0:V1:...)",
                                        "grid(NAME)", NULL};
    const ql_span element = settings->value[QL_KEY_ELEMENT];
    ql_span inside;
    if (!element.at || ql_is(element, "int")) return read_integer(settings, scheme);
    for (int i = 0; i < QL_COUNT(minifloats); i++)
        if (ql_is(element, minifloats[i].name)) return read_minifloat(settings, scheme, i);
    if (ql_is(element, "nf4"))
        return read_table(settings, scheme, ql_span_of(nf4_levels)) &&
               number_codes(settings, scheme, scheme->level_count, 0);
    if (ql_is(element, "table")) return read_given_table(settings, scheme);
    if (ql_unwrap(element, "table", &inside)) return read_table(settings, scheme, inside);
    if (ql_unwrap(element, "grid", &inside)) return read_grid(settings, scheme, inside);
    if (ql_unwrap(element, "apot", &inside)) return read_apot(settings, scheme, inside);
    return ql_bad_form(settings, QL_KEY_ELEMENT, forms);
}

bool ql_read_element(const ql_settings *settings, ql_scheme *scheme) {
    static const char *const flags[] = {"true", "false", NULL};
    int is_unsigned = 0;
    if (!ql_read_word(settings, QL_KEY_SIGNED, flags, &is_unsigned)) return false;
    scheme->is_signed = !is_unsigned;
    if (!read_kind(settings, scheme) || !ql_round_levels(settings, scheme)) return false;

    const bool twos_complement = scheme->element == QL_ELEMENT_INT && scheme->is_signed;
    if (scheme->format.bits <= 8)
        scheme->format.code_type = twos_complement ? QLOOM_I8 : QLOOM_U8;
    else
        scheme->format.code_type = twos_complement ? QLOOM_I16 : QLOOM_U16;
    return true;
}

static void print_levels(ql_writer *out, const ql_scheme *scheme) {
    for (int code = 0; code < scheme->level_count; code++) {
        if (code > 0) ql_print(out, ":");
        ql_print_number(out, scheme->levels[code], QLOOM_F32);
    }
}

static bool is_nf4(const ql_scheme *scheme) {
    if (scheme->format.bits != 4) return false;
    char levels[sizeof nf4_levels + 1];
    ql_writer out = ql_writer_on(levels, sizeof levels);
    print_levels(&out, scheme);
    return ql_is(ql_span_of(levels), nf4_levels);
}

static void print_table(ql_writer *out, const ql_scheme *scheme) {
    const int bits = scheme->format.bits;
    if (scheme->format.table_size > 0) {
        ql_print(out, "element=table,bits=%d", bits);
    } else if (scheme->grid) {
        ql_print_grid(out, scheme);
    } else if (is_nf4(scheme)) {
        ql_print(out, "element=nf4");
    } else {
        ql_print(out, "element=table(");
        print_levels(out, scheme);
        ql_print(out, ")");
        if (bits != ql_bits_for(scheme->level_count)) ql_print(out, ",bits=%d", bits);
    }
}

void ql_print_element(ql_writer *out, const ql_scheme *scheme) {
    switch (scheme->element) {
    case QL_ELEMENT_INT:
    case QL_ELEMENT_SIGN: print_integer(out, scheme); break;
    case QL_ELEMENT_MINIFLOAT:
        for (int i = 0; i < QL_COUNT(minifloats); i++)
            if (minifloats[i].exponent_bits == scheme->exponent_bits &&
                minifloats[i].mantissa_bits == scheme->mantissa_bits)
                ql_print(out, "element=%s", minifloats[i].name);
        break;
    case QL_ELEMENT_TABLE: print_table(out, scheme); break;
    case QL_ELEMENT_APOT:
        ql_print(out, "element=apot(%d:%d)%s", scheme->apot_bits, scheme->apot_term_bits,
                 scheme->is_signed ? "" : ",signed=false");
        break;
    }
}
