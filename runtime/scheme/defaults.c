/* The default recipe: a range, a scale, a zero and the codes. Two idioms recur: max(0, v) is 0 when
 * v is NaN, and dividing by a NaN step sends an element to the code of 0.0. */
#include "scheme/defaults.h"

#include <stdlib.h>

#include "scheme/settings.h"

/* ---- The span to cover, and the steps to cover it in ---- */

static void define_ends(const ql_defaults *r) {
    if (r->point) {
        ql_define(r, "low = min(0, ranged(min, min(finite(x))))");
        ql_define(r, "high = max(0, ranged(max, max(finite(x))))");
        return;
    }
    ql_define(r, "high = ranged(max, max(finite(x)))");
    if (r->subtracted) {
        /* Level 0 cannot lie above 0. */
        ql_define(r, "ceiling = lowest == 0 || highest <= 0 ? 0 : high * (lowest / highest)");
        ql_define(r, "low = min(ceiling, ranged(min, min(finite(x))))");
    } else {
        ql_define(r, "low = ranged(min, min(finite(x)))");
    }
}

static void define_range(const ql_defaults *r) {
    if (r->point || r->bias) {
        define_ends(r);
        ql_define(r, "span = high - low");
        ql_define(r, r->point ? "steps = hi - lo" : "steps = highest - lowest");
    } else if (r->sign) {
        /* The mean magnitude, summed as integers so that it does not depend on the order. */
        ql_define(r, "unit = max(0x1p-126, binade(max(0, max(abs(finite(x))))))");
        ql_define(r, "span = total(abs(finite(x) * (1 / unit)) * 0x1p29) * unit / 0x1p29");
        ql_define(r, "steps = total(x - x + 1)");
    } else {
        ql_define(r, r->flips ? "span = ranged(amax, abs(edge))"
                              : "span = ranged(amax, max(abs(finite(x))))");
        ql_define(r, "steps = highest > 0 ? highest : abs(lowest)");
    }

    if (ql_stores_as(r, QLOOM_SCALE, QLOOM_F64))
        ql_define(r, "covering = max(0, f64(span) / steps)");
    else if (ql_stores_as(r, QLOOM_SCALE, QLOOM_E8M0))
        ql_define(r, "covering = min(max(0, span / steps), scale_cap)");
    else
        ql_define(r, "covering = max(0, span / steps)");
}

/* ---- The scale: from `ideal` to `s`, the step as stored ---- */

/* The block that needs the largest scale gets the outermost level. An f16 of fewer ticks than there
 * are levels goes up, since rounding it down could cost that block more than half a level. */
static void define_outer_scale(const ql_defaults *r) {
    if (r->flips) {
        ql_define(r, "outermost = -scale_lowest > scale_highest ? scale_lowest : scale_highest");
        ql_define(r, "outer = shared(f32(ideal)) / outermost");
    } else if (r->grid && ql_stores_as(r, QLOOM_SCALE_SCALE, QLOOM_F16)) {
        /* A grid has no level of 0, so blocks far below a tick are better off with no scale. */
        ql_define(r,
                  "outer = shared(f32(ideal)) < 0x1p-25 ? 0 : shared(f32(ideal)) / scale_highest");
    } else {
        ql_define(r, "outer = shared(f32(ideal)) / scale_highest");
    }
    ql_define(r, ql_stores_as(r, QLOOM_SCALE_SCALE, QLOOM_F16)
                     ? "scale_scale = clamp(lift(outer, 0x1p-24, 0x1p-24 * scale_highest), "
                       "-scale_cap, scale_cap)"
                     : "scale_scale = clamp(outer, -scale_cap, scale_cap)");
    ql_define(r, "d = stored(scale_scale)");
}

/* Rounding a small scale down would clip much of its block, or all. So these go up, but for a mean,
 * and for a block far fainter than a table's levels, among which there may be no 0. */
static void define_lifted(const ql_defaults *r) {
    const bool is_e4m3 = ql_stores_as(r, QLOOM_SCALE, QLOOM_E4M3);
    if (r->sign || !(r->nested || is_e4m3 || ql_stores_as(r, QLOOM_SCALE, QLOOM_F16))) {
        ql_define(r, "lifted = exact");
        return;
    }
    ql_define(r, is_e4m3 ? "tick = 0x1p-9" : r->nested ? "tick = 1" : "tick = 0x1p-24");
    ql_define(r, is_e4m3 ? "small = 0x1p-6" : r->nested ? "small = 1" : "small = 0x1p-14");
    ql_define(r, r->table ? "lifted = abs(exact) < tick / 16 ? 0 : lift(exact, tick, small)"
                          : "lifted = lift(exact, tick, small)");
}

static void define_scale(const ql_defaults *r) {
    if (r->nested) {
        define_outer_scale(r);
        ql_define(r, "exact = d == 0 ? 0 : ideal / d");
        ql_define(r, "s = stored(scale) * d");
    } else {
        ql_define(r, r->flips ? "exact = clamp(ideal, -scale_cap, scale_cap)"
                              : "exact = min(ideal, scale_cap)");
        ql_define(r, "s = stored(scale)");
    }
    if (ql_stores_as(r, QLOOM_SCALE, QLOOM_E8M0))
        ql_define(r, "lifted = min(e8m0(ideal) < ideal ? 2 * e8m0(ideal) : ideal, scale_cap)");
    else
        define_lifted(r);
    ql_define(r, r->coarse ? "scale = chosen == chosen ? chosen : lifted" : "scale = lifted");
    ql_define(r, "step = s == 0 ? nan : s");
}

/* ---- The zero, and `v`, what is left of an element for its code ---- */

static void define_nested_bias(const ql_defaults *r) {
    if (r->subtracted) {
        ql_define(r, "outer_zero = shared(max(0, -intercept)) / zero_highest");
        ql_define(r, "m = -stored(zero_scale)");
    } else {
        ql_define(r, "lopsided = max(1, zero_highest / -zero_lowest)");
        ql_define(r, "outer_zero = shared(max(intercept, -intercept * lopsided)) / zero_highest");
        ql_define(r, "m = stored(zero_scale)");
    }
    ql_define(r,
              ql_stores_as(r, QLOOM_ZERO_SCALE, QLOOM_F16)
                  ? "zero_scale = min(lift(outer_zero, 0x1p-24, 0x1p-24 * zero_highest), zero_cap)"
                  : "zero_scale = min(outer_zero, zero_cap)");
    ql_define(r, r->searched ? "zero = chosen == chosen ? chosen_zero : m == 0 ? 0 : base / m"
                             : "zero = m == 0 ? 0 : base / m");
    ql_define(r, "v = x - stored(zero) * m");
}

static void define_zero(const ql_defaults *r) {
    if (r->bias) ql_define(r, "bottom = clamp(low <= high ? low : 0, -value_cap, value_cap)");
    if (r->nested_bias) {
        define_nested_bias(r);
    } else if (r->bias) {
        ql_define(r, "zero = clamp(min(base, value_cap - highest * s), -zero_cap, zero_cap)");
        ql_define(r, "v = x - stored(bias)");
    } else {
        ql_define(r, "v = x");
    }
    if (r->fraction)
        ql_define(r, "zero = min(max(max(lowest, -zero_cap), point), min(highest, zero_cap))");
    else if (r->point)
        ql_define(r, "zero = min(max(lowest, point), highest)");
}

/* ---- Elements ---- */

static const char *code_statement(const ql_defaults *r) {
    if (r->sign) return "q = x < (s == 0 ? -inf : 0) ? 0 : 1";
    if (r->minifloat) return "q = encode(s == 0 ? 0 : v / s)";
    if (r->table) return "q = encode(v / step)";
    if (r->apot) return "q = nearest(v, s)";
    if (r->fraction) return "q = x / step + (stored(zero) + offset)";
    if (r->point) return "q = even(x / step) + (stored(zero) + offset)";
    return "q = even(v / step) + offset";
}

static void define_elements(const ql_defaults *r) {
    ql_define(r, code_statement(r));
    ql_define(r, "sum = f32(total(level(q))) * s");
    /* A training run that has diverged must show it. */
    ql_define(r, "y = abs(x) < inf ? decode(q) : x");
    /* A block of zeros has no range, but must still be able to learn. */
    ql_define(r, "dx = in_range || v == (s == 0 ? 0 : nan) ? g : 0");
}

/* ---- The whole ---- */

/* What ql_define_search defines, without a search. */
static void define_plain_fit(const ql_defaults *r) {
    ql_define(r, "ideal = covering");
    if (r->point) ql_define(r, "point = lowest - low / step");
    if (r->bias) ql_define(r, "base = bottom - lowest * s");
    if (r->nested_bias) ql_define(r, "intercept = bottom - lowest * ideal");
}

static bool may_flip(const ql_scheme *scheme, const ql_defaults *r) {
    if (r->sign || r->minifloat || r->apot || r->grid || r->point || r->bias) return false;
    if (ql_stores_as(r, QLOOM_SCALE, QLOOM_E8M0) || ql_stores_as(r, QLOOM_SCALE, QLOOM_E4M3))
        return false;
    const ql_inner_codes *inner = &scheme->nested[QLOOM_SCALE];
    if (abs(inner->lowest + inner->highest) > 1) return false; /* one sign has too few scales */
    double lowest = 0, highest = 0;
    if (!scheme->format.table_size) ql_level_range(scheme, &lowest, &highest);
    return lowest != -highest;
}

static ql_defaults defaults_of(const ql_scheme *scheme, const ql_format *format) {
    ql_defaults r = {
        .field = format->field,
        .sign = scheme->element == QL_ELEMENT_SIGN,
        .minifloat = scheme->element == QL_ELEMENT_MINIFLOAT,
        .table = scheme->element == QL_ELEMENT_TABLE,
        .apot = scheme->element == QL_ELEMENT_APOT,
        .grid = scheme->grid != 0,
        .shifted = scheme->shift > 0,
        .point = scheme->zero == QL_ZERO_INT || scheme->zero == QL_ZERO_FLOAT,
        .fraction = scheme->zero == QL_ZERO_FLOAT,
        .bias = scheme->zero == QL_ZERO_BIAS,
        .nested = ql_is_nested(scheme, QLOOM_SCALE),
        .nested_bias = ql_is_nested(scheme, QLOOM_ZERO),
        .odd = scheme->nested[QLOOM_SCALE].are_odd,
        .searched = scheme->search > 0,
        .unbiased = scheme->is_unbiased,
    };
    r.listed = r.minifloat || r.table || r.apot;
    r.subtracted = r.nested_bias && scheme->nested[QLOOM_ZERO].lowest == 0;
    r.flips = r.searched && may_flip(scheme, &r);
    r.coarse = r.searched && ((r.nested && !r.grid) || ql_stores_as(&r, QLOOM_SCALE, QLOOM_E4M3) ||
                              ql_stores_as(&r, QLOOM_SCALE, QLOOM_E8M0));
    return r;
}

void ql_visit_defaults(const ql_scheme *scheme, const ql_format *format,
                       ql_statement_visitor *visit, void *context) {
    ql_defaults recipe = defaults_of(scheme, format);
    recipe.visit = visit;
    recipe.context = context;
    define_range(&recipe);
    (recipe.searched ? ql_define_search : define_plain_fit)(&recipe);
    define_scale(&recipe);
    define_zero(&recipe);
    define_elements(&recipe);
}

const char *ql_default_decode(const ql_scheme *scheme) {
    const ql_defaults r = defaults_of(scheme, &scheme->format);
    if (!ql_has_scale(scheme)) return "level";
    if (r.subtracted) return "level * (scale * scale_scale) - bias * bias_scale";
    if (r.nested_bias) return "level * (scale * scale_scale) + bias * bias_scale";
    if (r.bias) return r.nested ? "level * (scale * scale_scale) + bias" : "level * scale + bias";
    if (r.point)
        return r.nested ? "(level - zero) * (scale * scale_scale)" : "(level - zero) * scale";
    return r.nested ? "level * (scale * scale_scale)" : "level * scale";
}
