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
    E4M3_SCALE = 1 << 9, /* nested or not */
    NESTED = 1 << 10,
    NESTED_BIAS = 1 << 11,
    SUBTRACTED = 1 << 12, /* a nested bias without a sign */
    FLIPS = 1 << 14,      /* a search may turn lopsided levels over, with a negative scale */
    COARSE = 1 << 15,     /* a search whose scale is then rounded enough to matter */
    LISTED = 1 << 16,     /* levels that are not evenly spaced */
    E4M3_BIAS = 1 << 13,
    ANY = 0
};

/* The first statement for a name whose traits the scheme all has. Two idioms recur: max(0, v) is 0
 * when v is NaN, and dividing by a NaN step sends an element to the code of 0.0. */
typedef struct statement {
    unsigned traits;
    const char *text;
} statement;

static const statement plain[] = {
    /* The range to cover, and the steps to cover it in. */
    {POINT, "low = min(0, ranged(min, min(finite(x))))"},
    {POINT, "high = max(0, ranged(max, max(finite(x))))"},
    {POINT, "span = high - low"},
    {POINT, "steps = hi - lo"},
    {SUBTRACTED, "low = min(0, ranged(min, min(finite(x))))"},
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

    {F64_SCALE, "covering = max(0, f64(span) / steps)"},
    {E8M0_SCALE, "covering = min(max(0, span / steps), scale_cap)"},
    {ANY, "covering = max(0, span / steps)"},
    {ANY, "ideal = covering"},
    /* Storing would round a power of two down, and clip up to half the range. */
    {E8M0_SCALE, "scale = min(e8m0(ideal) < ideal ? 2 * e8m0(ideal) : ideal, scale_cap)"},
    {ANY, "scale = min(ideal, scale_cap)"},
    {ANY, "s = stored(scale)"},
    {ANY, "step = s == 0 ? nan : s"},

    {FRACTION,
     "zero = min(max(max(lowest, -zero_cap), lowest - low / step), min(highest, zero_cap))"},
    {POINT, "zero = min(max(lowest, lowest - low / step), highest)"},
    {BIAS, "bottom = clamp(low <= high ? low : 0, -value_cap, value_cap)"},
    {BIAS, "base = bottom - lowest * s"},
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
    {ANY, "sum = f32(total(level(q))) * s"},
};

/* The block that needs the largest scale gets the outermost level. A bias goes likewise. */
static const statement nested[] = {
    {NESTED | FLIPS, "outermost = -scale_lowest > scale_highest ? scale_lowest : scale_highest"},
    {NESTED | FLIPS, "scale_scale = clamp(shared(f32(ideal)) / outermost, -scale_cap, scale_cap)"},
    {NESTED, "scale_scale = min(shared(f32(ideal)) / scale_highest, scale_cap)"},
    {NESTED, "d = stored(scale_scale)"},
    {ANY, "d = 1"},
    {NESTED, "exact = d == 0 ? 0 : ideal / d"},
    {ANY, "exact = clamp(ideal, -scale_cap, scale_cap)"},
    {NESTED, "scale = exact"},
    {NESTED, "s = stored(scale) * d"},

    {NESTED_BIAS, "intercept = bottom - lowest * ideal"},
    {SUBTRACTED, "zero_scale = min(shared(max(0, -intercept)) / zero_highest, zero_cap)"},
    {NESTED_BIAS, "zero_scale = min(shared(abs(intercept)) / zero_highest, zero_cap)"},
    {SUBTRACTED, "m = -stored(zero_scale)"},
    {NESTED_BIAS, "m = stored(zero_scale)"},
    {NESTED_BIAS, "zero = m == 0 ? 0 : base / m"},
    {NESTED_BIAS, "v = x - stored(zero) * m"},
};

/* Each trial stretches the block over a little more or less than the levels, rounds it, and fits a
 * line to the result by least squares. Where a search gives NaN, as it does for a block of zeros or
 * one that is not finite, the plain recipe holds. */
static const statement searched[] = {
    {FLIPS, "edge = ext(finite(x))"},
    {FLIPS, "span = ranged(amax, abs(edge))"},
    {ANY, "edge = span"},
    {ANY, "longer = -lowest > highest ? lowest : highest"},
    {FLIPS | TABLE, "reach = t == 2 * floor(t / 2) ? longer : lowest + highest - longer"},
    {FLIPS, "reach = longer"},
    {ANY, "reach = steps"},
    /* How far the trials spread, and the share of them that stretch less than the plain recipe:
     * the finer the levels, the more it costs to clip. These were fitted on GPT-2's weights. */
    {MINIFLOAT, "spread = 0.6"},
    {TABLE, "spread = 0.2"},
    {APOT, "spread = 0.5"},
    {BIAS, "spread = min(2 / 3, 3 / steps)"},
    {POINT, "spread = min(2 / 3, 3 / steps)"},
    {ANY, "spread = min(0.5, clamp(abs(reach) / 6, 2, 5) / abs(reach))"},
    {TABLE, "less = 0.3"},
    {LISTED, "less = 0.7"},
    {BIAS, "less = min(0.3 + steps / 75, 0.85)"},
    {POINT, "less = min(0.3 + steps / 75, 0.85)"},
    {ANY, "less = min(0.45 + abs(reach) / 80, 0.85)"},
    {ANY, "t = trial(search) - floor(search * less)"},
    {SIGN, "aim = 1"},
    {ANY, "aim = reach * (1 + t * (spread / search))"},
    {SIGN, "r = 1 / unit"},
    {ANY, "r = aim / edge"},
    {BIAS, "middle = low / 2 + high / 2"},
    {BIAS, "centre = (lowest + highest) / 2"},
    {BIAS | LISTED, "shifted = centre"},
    {BIAS, "shifted = centre + min(0.3, steps / 20) * (t - 3 * even(t / 3))"},
    {BIAS, "u = (x - middle) * r + shifted"},
    {ANY, "u = x * r"},
    {FRACTION, "z = lowest - low * r + (r * span - steps) / -2"},
    {POINT, "z = clamp(even(lowest - low * r + (r * span - steps) / -2), lowest, highest)"},
    {SIGN, "l = u < 0 ? -1 : 1"},
    {LISTED, "l = level(encode(u))"},
    {POINT, "l = even(clamp(u + z, lowest, highest)) - z"},
    {ANY, "l = even(clamp(u, lowest, highest))"},
    {ANY, "wl = w * l"},
    {BIAS, "mean_l = sum(wl) / sum(w)"},
    {BIAS, "mean_u = sum(w * (x - middle)) / sum(w) * r + shifted"},
    {BIAS, "cross = sum(wl * u) - sum(wl) * mean_u"},
    {BIAS, "slope = cross / (sum(wl * l) - sum(wl) * mean_l)"},
    {ANY, "cross = sum(wl * u)"},
    {ANY, "slope = cross / sum(wl * l)"},
    /* The squared error, less what is the same in every trial. */
    {ANY, "loss = -cross * slope / (aim * aim)"},
    {ANY, "fit = ranged(nan, best(loss, slope / r))"},
    {FLIPS, "found = abs(fit) > 0 && abs(fit) < inf"},
    {ANY, "found = fit > 0 && fit < inf"},
    {SIGN, "ideal = found ? fit : f32(covering)"},
    {ANY, "ideal = found ? fit : covering"},
    {POINT, "point = found ? best(loss, z) : lowest - low / step"},
    /* The value that the middle level should have, however the scale is then rounded. */
    {BIAS, "pivot = best(loss, (mean_u - shifted + slope * (centre - mean_l)) / r + middle)"},
    {BIAS,
     "anchor = found ? clamp(pivot, -value_cap, value_cap) : bottom + (centre - lowest) * ideal"},
    {BIAS,
     "base = found ? max(anchor - centre * s, -value_cap - lowest * s) : bottom - lowest * s"},
    {NESTED_BIAS, "intercept = anchor - centre * ideal"},

    /* A second search, among the parameters that can be stored, on either side of the fit. */
    {NESTED_BIAS, "k = trial(4)"},
    {NESTED_BIAS, "up = floor(k / 2)"},
    {ANY, "up = trial(2)"},
    {E8M0_SCALE, "near = min(e8m0(exact) * (1 + up), scale_cap)"},
    {E4M3_SCALE | NESTED, "near = e4m3(exact * (0.96 + 0.08 * up))"},
    {E4M3_SCALE, "near = e4m3(min(exact * (0.96 + 0.08 * up), scale_cap))"},
    {ANY, "near = clamp(floor(exact) + up, scale_lowest, scale_highest)"},
    {NESTED_BIAS, "exact_zero = m == 0 ? 0 : (anchor - centre * (near * d)) / m"},
    {E4M3_BIAS, "near_zero = e4m3(exact_zero * (0.96 + 0.08 * (k - 2 * up)))"},
    {NESTED_BIAS, "near_zero = clamp(floor(exact_zero) + (k - 2 * up), zero_lowest, zero_highest)"},
    {NESTED_BIAS, "u2 = (x - near_zero * m) * (1 / (near * d))"},
    {BIAS, "u2 = (x - anchor) * (1 / (near * d)) + centre"},
    {POINT, "u2 = x * (1 / (near * d)) + best(loss, z)"},
    {ANY, "u2 = x * (1 / (near * d))"},
    {SIGN, "e = abs(u2) - 1"},
    {LISTED, "e = u2 - level(encode(u2))"},
    {ANY, "e = u2 - even(clamp(u2, lowest, highest))"},
    {E8M0_SCALE, "miss = sum(w * e * e) * ((1 + up) * (1 + up))"},
    {ANY, "miss = sum(w * e * e) * (near * near)"},
    {ANY, "chosen = ranged(nan, best(miss, near))"},
    {COARSE, "scale = chosen == chosen ? chosen : exact"},
    {FLIPS, "scale = exact"},
    {NESTED_BIAS, "zero = chosen == chosen ? best(miss, near_zero) : m == 0 ? 0 : base / m"},
    {FRACTION, "zero = min(max(max(lowest, -zero_cap), point), min(highest, zero_cap))"},
    {POINT, "zero = min(max(lowest, point), highest)"},
};

static unsigned nested_traits(const ql_scheme *scheme) {
    unsigned traits = ql_is_nested(scheme, QLOOM_SCALE) ? NESTED : 0;
    if (!ql_is_nested(scheme, QLOOM_ZERO)) return traits;
    if (scheme->format.field[QLOOM_ZERO].type == QLOOM_E4M3) traits |= E4M3_BIAS;
    return traits | NESTED_BIAS | (scheme->nested[QLOOM_ZERO].lowest == 0 ? SUBTRACTED : 0);
}

static bool may_flip(const ql_scheme *scheme, unsigned traits) {
    if (traits & (SIGN | MINIFLOAT | APOT | POINT | BIAS | E8M0_SCALE | E4M3_SCALE)) return false;
    if (traits & NESTED && scheme->nested[QLOOM_SCALE].lowest == 0) return false;
    double lowest = 0, highest = 0;
    if (!scheme->format.table_size) ql_level_range(scheme, &lowest, &highest);
    return lowest != -highest;
}

static unsigned traits_of(const ql_scheme *scheme, qloom_type scale_type) {
    static const unsigned elements[] = {[QL_ELEMENT_SIGN] = SIGN,
                                        [QL_ELEMENT_MINIFLOAT] = MINIFLOAT | LISTED,
                                        [QL_ELEMENT_TABLE] = TABLE | LISTED,
                                        [QL_ELEMENT_APOT] = APOT | LISTED};
    static const unsigned zeros[] = {
        [QL_ZERO_INT] = POINT, [QL_ZERO_FLOAT] = POINT | FRACTION, [QL_ZERO_BIAS] = BIAS};
    static const unsigned scales[QLOOM_U8 + 1] = {
        [QLOOM_F64] = F64_SCALE, [QLOOM_E4M3] = E4M3_SCALE, [QLOOM_E8M0] = E8M0_SCALE};
    const unsigned traits = elements[scheme->element] | zeros[scheme->zero] | scales[scale_type] |
                            nested_traits(scheme);
    if (!scheme->search) return traits;
    return traits | (may_flip(scheme, traits) ? FLIPS : 0) |
           (traits & (NESTED | E4M3_SCALE | E8M0_SCALE) ? COARSE : 0);
}

static const char *find(const statement *list, int count, unsigned traits, ql_span name) {
    for (int i = 0; i < count; i++) {
        if (list[i].traits & ~traits) continue;
        ql_span text = ql_span_of(list[i].text);
        if (ql_same(ql_take_word(&text), name)) return list[i].text;
    }
    return NULL;
}

const char *ql_default_statement(const ql_scheme *scheme, qloom_type scale_type, ql_span name) {
    const unsigned traits = traits_of(scheme, scale_type);
    const char *text = scheme->search ? find(searched, QL_COUNT(searched), traits, name) : NULL;
    if (!text) text = find(nested, QL_COUNT(nested), traits, name);
    return text ? text : find(plain, QL_COUNT(plain), traits, name);
}

const char *ql_default_decode(const ql_scheme *scheme) {
    static const statement decodings[] = {
        {SUBTRACTED, "level * (scale * scale_scale) - bias * bias_scale"},
        {NESTED_BIAS, "level * (scale * scale_scale) + bias * bias_scale"},
        {NESTED | BIAS, "level * (scale * scale_scale) + bias"},
        {NESTED | POINT, "(level - zero) * (scale * scale_scale)"},
        {NESTED, "level * (scale * scale_scale)"},
        {BIAS, "level * scale + bias"},
        {POINT, "(level - zero) * scale"},
        {ANY, "level * scale"}};
    const statement *decoding = decodings;
    while (decoding->traits & ~traits_of(scheme, QLOOM_F32)) decoding++;
    return decoding->text;
}
