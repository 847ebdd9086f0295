/* The level of each code. */
#include <math.h>

#include "base/float_mode.h"
#include "scheme/settings.h"

/* Codes past this one, sign aside, are not finite. Types below 8 bits have none. */
static int last_finite_code(const ql_scheme *scheme) {
    const int last = (1 << (scheme->format.bits - 1)) - 1;
    if (scheme->format.bits < 8) return last;
    return scheme->exponent_bits >= 5 ? last - (1 << scheme->mantissa_bits) : last - 1;
}

static float minifloat_level(const ql_scheme *scheme, int code) {
    const int sign_bit = 1 << (scheme->format.bits - 1), magnitude = code & (sign_bit - 1);
    const int one = 1 << scheme->mantissa_bits, bias = (1 << (scheme->exponent_bits - 1)) - 1;
    const int exponent = magnitude / one, mantissa = magnitude % one;
    const float sign = code & sign_bit ? -1.0F : 1.0F;
    if (magnitude > last_finite_code(scheme)) return mantissa == 0 ? sign * INFINITY : NAN;
    if (exponent == 0) return sign * ldexpf((float)mantissa, 1 - bias - scheme->mantissa_bits);
    return sign * ldexpf((float)(one + mantissa), exponent - bias - scheme->mantissa_bits);
}

/* Unsigned, a term lists zero and then falling powers of two. Signed, it lists those powers, zero
 * and their negatives, in descending order. */
static float apot_term(const ql_scheme *scheme, int term, int terms, int position) {
    const int powers = (1 << scheme->apot_term_bits) - 1;
    if (position == (scheme->is_signed ? powers : 0)) return 0;
    if (!scheme->is_signed) return ldexpf(1, -(term + (position - 1) * terms));
    if (position < powers) return ldexpf(1, -(term + position * terms));
    return ldexpf(-1, -(term + (2 * powers - position) * terms));
}

/* A code has one digit for each term, the first term's most significant. */
static float apot_level(const ql_scheme *scheme, int code) {
    const int terms = scheme->apot_bits / scheme->apot_term_bits;
    const int radix = (1 << (scheme->apot_term_bits + scheme->is_signed)) - scheme->is_signed;
    float sum = 0;
    for (int term = 0, weight = scheme->level_count / radix; term < terms; term++, weight /= radix)
        sum += apot_term(scheme, term, terms, code / weight % radix);
    return sum;
}

static float level_of(const ql_scheme *scheme, int code) {
    switch (scheme->element) {
    case QL_ELEMENT_INT: return (float)(code - scheme->offset);
    case QL_ELEMENT_SIGN: return (float)(2 * code - 1);
    case QL_ELEMENT_MINIFLOAT: return minifloat_level(scheme, code);
    case QL_ELEMENT_TABLE: return scheme->levels[code];
    case QL_ELEMENT_APOT: return apot_level(scheme, code);
    }
    return 0;
}

void ql_level_range(const ql_scheme *scheme, double *lowest, double *highest) {
    *lowest = level_of(scheme, scheme->lo);
    *highest = level_of(scheme, scheme->hi);
    if (scheme->element == QL_ELEMENT_MINIFLOAT) {
        *highest = level_of(scheme, last_finite_code(scheme));
        *lowest = -*highest;
    } else if (scheme->element == QL_ELEMENT_APOT) {
        /* The greatest has each term's largest power: digits all 0 if signed, else all 1. */
        const int all_ones = scheme->hi / ((1 << scheme->apot_term_bits) - 1);
        *highest = level_of(scheme, scheme->is_signed ? 0 : all_ones);
        *lowest = scheme->is_signed ? -*highest : 0;
    } else if (scheme->element == QL_ELEMENT_TABLE) {
        for (int code = 0; code < scheme->level_count; code++) {
            *lowest = fmin(*lowest, scheme->levels[code]);
            *highest = fmax(*highest, scheme->levels[code]);
        }
    }
}

static bool has_few_fixed_levels(const ql_scheme *scheme) {
    return scheme->level_count > 0 && scheme->level_count <= QL_MAX_LEVELS &&
           scheme->format.table_size == 0 && !scheme->grid;
}

bool ql_round_levels(const ql_settings *settings, ql_scheme *scheme) {
    static const char *const words[] = {"exact", "int8", NULL};
    int rounds = 0;
    if (!ql_read_word(settings, QL_KEY_LEVELS, words, &rounds)) return false;
    if (!rounds) return true;
    if (!has_few_fixed_levels(scheme))
        return ql_bad_value(settings, QL_KEY_LEVELS,
                            "it rounds a fixed codebook of up to %d levels: element=nf4, "
                            "table(V0:V1:...) or apot(B:K); others take levels=exact",
                            QL_MAX_LEVELS);
    double lowest = 0, highest = 0;
    ql_level_range(scheme, &lowest, &highest);
    const float step = (float)fmax(-lowest, highest) / INT8_MAX;
    if (!isnormal(step) || isinf(step * INT8_MAX))
        return ql_bad_value(settings, QL_KEY_LEVELS,
                            "an f32 cannot hold these levels' step; bring them nearer to 1");
    bool varies = false;
    for (int code = 0; code < scheme->level_count; code++) {
        scheme->levels[code] = (float)lround((double)level_of(scheme, code) / step) * step;
        varies |= scheme->levels[code] != scheme->levels[0];
    }
    scheme->element = QL_ELEMENT_TABLE;
    scheme->is_signed = false;
    scheme->apot_bits = scheme->apot_term_bits = 0;
    return varies ||
           ql_bad_value(settings, QL_KEY_LEVELS, "all levels round to one; keep them exact");
}

size_t qloom_scheme_levels(const qloom_scheme *scheme, float *levels, size_t capacity) {
    QL_DEFAULT_FLOAT_MODE();
    const ql_scheme *parsed = ql_scheme_of(scheme);
    if (parsed->format.table_size > 0) return 0;
    const int count = parsed->level_count > 0 ? parsed->level_count : 1 << parsed->format.bits;
    const bool wraps = parsed->element == QL_ELEMENT_INT && parsed->is_signed;
    for (int code = 0; code < count && (size_t)code < capacity; code++)
        levels[code] = level_of(parsed, wraps && code >= count / 2 ? code - count : code);
    return (size_t)count;
}
