/* The default recipe. A statement is compiled when its name is first needed. */
#include "scheme/formula.h"

enum {
    SIGN = 1 << 0,
    MINIFLOAT = 1 << 1,
    TABLE = 1 << 2,
    APOT = 1 << 3,
    POINT = 1 << 4, /* a zero point of either kind */
    FRACTION = 1 << 5,
    BIAS = 1 << 6,
    F64_SCALE = 1 << 7,
    E8M0_SCALE = 1 << 8,
    ANY = 0
};

/* The first statement for a name whose traits the scheme all has. Two idioms recur: max(0, v) is 0
 * when v is NaN, and dividing by a NaN step sends an element to the code of 0.0. */
static const struct {
    unsigned traits;
    const char *text;
} statements[] = {
    /* The range to cover, and the steps to cover it in. */
    {POINT, "low = min(0, ranged(min, min(finite(x))))"},
    {POINT, "high = max(0, ranged(max, max(finite(x))))"},
    {POINT, "span = high - low"},
    {POINT, "steps = hi - lo"},
    {BIAS, "low = ranged(min, min(finite(x)))"},
    {BIAS, "high = ranged(max, max(finite(x)))"},
    {BIAS, "span = high - low"},
    {BIAS, "steps = highest - lowest"},
    /* The mean magnitude, summed as integers so that it does not depend on the order. */
    {SIGN, "unit = max(0x1p-126, binade(max(0, max(abs(finite(x))))))"},
    {SIGN, "span = total(abs(finite(x)) * (1 / unit) * 0x1p29) * unit / 0x1p29"},
    {SIGN, "steps = total(x - x + 1)"},
    {ANY, "span = ranged(amax, max(abs(finite(x))))"},
    {ANY, "steps = highest > 0 ? highest : abs(lowest)"},

    {F64_SCALE, "ideal = max(0, f64(span) / steps)"},
    {E8M0_SCALE, "ideal = min(max(0, span / steps), scale_cap)"},
    {ANY, "ideal = max(0, span / steps)"},
    /* Storing would round a power of two down, and clip up to half the range. */
    {E8M0_SCALE, "scale = min(e8m0(ideal) < ideal ? 2 * e8m0(ideal) : ideal, scale_cap)"},
    {ANY, "scale = min(ideal, scale_cap)"},
    {ANY, "s = stored(scale)"},
    {ANY, "step = s == 0 ? nan : s"},

    {FRACTION,
     "zero = min(max(max(lowest, -zero_cap), lowest - low / step), min(highest, zero_cap))"},
    {POINT, "zero = min(max(lowest, lowest - low / step), highest)"},
    {BIAS, "base = clamp(low <= high ? low : 0, -value_cap, value_cap) - lowest * s"},
    {BIAS, "zero = clamp(min(base, value_cap - highest * s), -zero_cap, zero_cap)"},

    {BIAS, "v = x - stored(bias)"},
    {ANY, "v = x"},
    {SIGN, "q = x < (s == 0 ? -inf : 0) ? 0 : 1"},
    {MINIFLOAT, "q = encode(s == 0 ? 0 : v / s)"},
    {TABLE, "q = encode(v / step)"},
    {APOT, "q = nearest(v, s)"},
    {FRACTION, "q = x / step + (stored(zero) + offset)"},
    {POINT, "q = even(x / step) + (stored(zero) + offset)"},
    {ANY, "q = even(v / step) + offset"},

    {ANY, "y = decode(q)"},
    /* A block of zeros has no range, but must still be able to learn. */
    {ANY, "dx = in_range || v == (s == 0 ? 0 : nan) ? g : 0"},
};

static unsigned traits_of(const ql_scheme *scheme, qloom_type scale_type) {
    static const unsigned elements[] = {[QL_ELEMENT_SIGN] = SIGN,
                                        [QL_ELEMENT_MINIFLOAT] = MINIFLOAT,
                                        [QL_ELEMENT_TABLE] = TABLE,
                                        [QL_ELEMENT_APOT] = APOT};
    static const unsigned zeros[] = {
        [QL_ZERO_INT] = POINT, [QL_ZERO_FLOAT] = POINT | FRACTION, [QL_ZERO_BIAS] = BIAS};
    static const unsigned scales[] = {[QLOOM_F64] = F64_SCALE, [QLOOM_E8M0] = E8M0_SCALE};
    return elements[scheme->element] | zeros[scheme->zero] | scales[scale_type];
}

const char *ql_default_statement(const ql_scheme *scheme, qloom_type scale_type, ql_span name) {
    const unsigned traits = traits_of(scheme, scale_type);
    for (int i = 0; i < QL_COUNT(statements); i++) {
        if (statements[i].traits & ~traits) continue;
        ql_span text = ql_span_of(statements[i].text);
        if (ql_same(ql_take_word(&text), name)) return statements[i].text;
    }
    return NULL;
}

const char *ql_default_decode(const ql_scheme *scheme) {
    if (scheme->zero == QL_ZERO_NONE) return "level * scale";
    return scheme->zero == QL_ZERO_BIAS ? "level * scale + bias" : "(level - zero) * scale";
}
