/* The default recipe's search. Each trial stretches the block over a little more or less than the
 * levels, rounds it, and fits a line to the result by least squares. Where a search gives NaN, as
 * it does for a block of zeros or one that is not finite, the plain recipe holds. */
#include "scheme/defaults.h"

/* ---- Trials: `r` takes an element to `u`, in levels, which rounds to `l` ---- */

/* How far the trials spread, and the share of them that stretch less than the plain recipe: the
 * finer the levels, the more it costs to clip. These were fitted on GPT-2's weights. */
static void define_spread(const ql_defaults *r) {
    if (r->table) {
        ql_define(r, "spread = 0.2");
        ql_define(r, "less = 0.3");
    } else if (r->listed) {
        ql_define(r, r->apot ? "spread = 0.5" : "spread = 0.6");
        ql_define(r, "less = 0.7");
    } else if (r->bias || r->point) {
        ql_define(r, r->subtracted ? "spread = low < ceiling ? wide : min(wide, 2.25 / steps)"
                                   : "spread = wide");
        ql_define(r, "wide = min(2 / 3, 3 / steps)");
        ql_define(r, "less = min(0.3 + steps / 75, 0.85)");
    } else {
        /* A block that huddles at its edge gains only from where the last two levels fall. */
        ql_define(r, "width = clamp(abs(reach) / 6, 2, 5)");
        ql_define(r, "huddles = width > 2 && abs(sum(x)) > 0.8 * block * span");
        ql_define(r, "spread = huddles ? 2 / abs(reach) : min(0.5, width / abs(reach))");
        ql_define(r, "less = huddles ? 0.7 : min(0.45 + abs(reach) / 80, 0.85)");
    }
}

/* A grid has few entries with many large levels, so a block's size is partly its mean square. Its
 * trials lie about the share of the highest level that suited GPT-2's weights. */
static void define_grid_stretch(const ql_defaults *r) {
    ql_define(r, "edge = span");
    ql_define(r, "share = x * (1 / edge)");
    ql_define(r, "usual = sqrt(sum(share * share) / block) + "
                 "sqrt(sum(w * share * share) / max(0x1p-126, sum(w)))");
    ql_define(r, r->shifted ? "fill = 0.72" : "fill = bits > 3 ? 0.45 : 0.53");
    ql_define(r, "t = trial(search) - (search - 1) / 2");
    ql_define(r, "width = (usual / 4 + 0.225) * (1 + t * min(0.18, 0.8 / search))");
    /* A block whose elements are alike needs an entry whose levels are, which may be the lowest. */
    ql_define(r, r->shifted ? "alike = highest * (1 + trial(search) / search / 2)"
                            : "alike = 1 + (highest - 1) * trial(search) / max(1, search - 1)");
    ql_define(r, "aim = sum(share * share) > 0.7 * block ? alike : fill * highest / width");
    ql_define(r, "r = aim / edge");
}

static void define_stretch(const ql_defaults *r) {
    if (r->grid) {
        define_grid_stretch(r);
        return;
    }
    if (r->sign) {
        ql_define(r, "aim = 1");
        ql_define(r, "r = 1 / unit");
        return;
    }
    if (r->flips) {
        ql_define(r, "edge = ext(finite(x))");
        ql_define(r, "longer = -lowest > highest ? lowest : highest");
        /* Trials take a table's two ends in turn, unless the block lies all to one side. */
        ql_define(r, "leans = abs(sum(x)) > 0.5 * block * span");
        ql_define(r, r->table ? "reach = leans || t == 2 * floor(t / 2) ? longer : "
                                "lowest + highest - longer"
                              : "reach = longer");
    } else {
        ql_define(r, "edge = span");
        ql_define(r, "reach = steps");
    }
    define_spread(r);
    ql_define(r, "t = trial(search) - floor(search * less)");
    ql_define(r, "aim = reach * (1 + t * (spread * (1 / search)))");
    ql_define(r, "r = aim / edge");
}

/* The middle of the block goes to `shifted`, about the centre of the levels. If the range had to be
 * widened, it is 0 that stays near its level. */
static void define_shift(const ql_defaults *r) {
    ql_define(r, "middle = low / 2 + high / 2");
    ql_define(r, "centre = (lowest + highest) / 2");
    ql_define(r, r->listed ? "nudge = 0" : "nudge = min(0.3, steps / 20)");
    ql_define(r, "about = centre + nudge * (t - 3 * even(t * (1 / 3)))");
    ql_define(r, r->subtracted ? "shifted = low < ceiling ? about : middle * r + nudge / 2"
                               : "shifted = about");
    /* A nested bias is too coarse to gain from the precision of the longer form. */
    ql_define(r, r->nested_bias ? "u = x * r + (shifted - middle * r)"
                                : "u = (x - middle) * r + shifted");
}

static void define_trial(const ql_defaults *r) {
    define_stretch(r);
    if (r->bias)
        define_shift(r);
    else
        ql_define(r, "u = x * r");

    if (r->point) {
        ql_define(r, "origin = lowest - low * r + (r * span - steps) / -2");
        ql_define(r, r->fraction ? "z = clamp(origin, lowest, highest)"
                                 : "z = clamp(even(origin), lowest, highest)");
        ql_define(r, "l = even(clamp(u + z, lowest, highest)) - z");
    } else if (r->sign) {
        ql_define(r, "l = u < 0 ? -1 : 1");
    } else {
        ql_define(r, r->listed ? "l = level(encode(u))" : "l = even(clamp(u, lowest, highest))");
    }
}

/* ---- The line: its `slope`, and its squared `error` less what is the same in every trial ---- */

/* A line that would need a bias above 0 goes through 0 instead, and misses the mean by `gap`. */
static void define_line_below_zero(const ql_defaults *r) {
    ql_define(r, "rise = mean_u - shifted + middle * r");
    ql_define(r, "is_free = square > sum(wl * l) * 0x1p-16 && cross * mean_l >= rise * square");
    ql_define(r, "slope = (is_free ? cross : cross + sum(wl) * rise) / "
                 "(is_free ? square : sum(wl * l))");
    ql_define(r, "gap = is_free ? 0 : slope * mean_l - rise");
    ql_define(r, "error = is_free ? -cross * slope : "
                 "slope * (slope * square - 2 * cross) + sum(w) * gap * gap");
    ql_define(r, "height = mean_u + gap");
}

static void define_line(const ql_defaults *r) {
    ql_define(r, "wl = w * l");
    if (r->bias) {
        ql_define(r, "mean_l = sum(wl) * (1 / sum(w))");
        ql_define(r, "mean_u = sum(w * (x - middle)) / sum(w) * r + shifted");
        ql_define(r, "cross = sum(wl * u) - sum(wl) * mean_u");
        ql_define(r, "square = sum(wl * l) - sum(wl) * mean_l");
    } else {
        ql_define(r, "cross = sum(wl * u)");
        ql_define(r, "square = sum(wl * l)");
    }
    if (r->subtracted) {
        define_line_below_zero(r);
    } else {
        ql_define(r, "slope = cross / square");
        ql_define(r, "error = -cross * slope");
        if (r->bias) ql_define(r, "height = mean_u");
    }
}

/* ---- The best trial ---- */

static void define_loss(const ql_defaults *r) {
    const bool is_lifted = ql_stores_as(r, QLOOM_SCALE, QLOOM_F16) && !r->sign;
    ql_define(r, is_lifted ? "least = tick" : "least = 0");
    if (is_lifted) {
        /* A subnormal scale will be lifted off its fit, which costs some trials more. */
        ql_define(r, "off = (lift(slope / r, tick, small) - slope / r) * r");
        ql_define(r, "loss = (error + square * off * off) / (aim * aim)");
    } else if (r->coarse && !r->sign) {
        /* Of fits that are equal but for rounding, the finest is hurt least by being stored. */
        ql_define(r, "loss = (error - sum(wl * l) * t * (0x1p-19 / search)) / (aim * aim)");
    } else if (r->grid) {
        /* Flat blocks fit several entries alike, and share an outer scale best if they agree. */
        ql_define(r, "loss = error * (1 + t * 0x1p-16) / (aim * aim)");
    } else {
        ql_define(r, "loss = error / (aim * aim)");
    }
}

static void define_choice(const ql_defaults *r) {
    define_loss(r);
    if (r->unbiased) {
        /* Least squares shrinks a block by the share of it that is lost. This slope does not. */
        if (!r->grid) ql_define(r, "share = x * (1 / edge)");
        ql_define(r, "fit = ranged(nan, best(loss, sum(w * share * share) * aim / cross * edge))");
    } else {
        ql_define(r, "fit = ranged(nan, best(loss, slope / r))");
    }
    ql_define(r, r->flips ? "found = abs(fit) > least && abs(fit) < inf"
                          : "found = fit > least && fit < inf");
    if (r->nested_bias) {
        /* Far from 0 a bias is stored in steps of many levels, and the range needs room for one. */
        ql_define(r, r->subtracted ? "leeway = pivot * (-1 / zero_highest)"
                                   : "leeway = abs(pivot) * (1 / zero_highest)");
        ql_define(r, "ideal = found ? fit + max(0, leeway - 2 * fit) * (1 / steps) : covering");
    } else {
        ql_define(r, r->sign ? "ideal = found ? fit : f32(covering)"
                             : "ideal = found ? fit : covering");
    }
    if (r->point) ql_define(r, "point = found ? best(loss, z) : lowest - low / step");
    if (!r->bias) return;

    /* The value that the middle level should have, however the scale is then rounded. */
    ql_define(r, "pivot = best(loss, (height - shifted + slope * (centre - mean_l)) / r + middle)");
    ql_define(r, "anchor = found ? clamp(pivot, -value_cap, value_cap) : "
                 "bottom + (centre - lowest) * ideal");
    ql_define(r, "base = found ? max(anchor - centre * s, -value_cap - lowest * s) : "
                 "bottom - lowest * s");
    ql_define(r, "intercept = anchor - centre * ideal");
}

/* ---- A second search, among the parameters that can be stored on either side of the fit ---- */

static void define_near_biases(const ql_defaults *r) {
    /* Two scales with two biases each; or four scales, where there is little to choose. */
    ql_define(r, "k = trial(4)");
    ql_define(r, "has_bias = abs(intercept) > ideal / 64");
    ql_define(r, "pairs = has_bias && abs(m) > ideal / 16");
    ql_define(r, "up = pairs ? floor(k / 2) : k - 1");
    ql_define(r, "side = pairs ? k - 2 * up : 0.5");
    ql_define(r, "exact_zero = m == 0 ? 0 : (anchor - centre * (near * d)) * (1 / m)");
    if (ql_stores_as(r, QLOOM_ZERO, QLOOM_E4M3)) {
        ql_define(r, "zero_ulp = max(binade(exact_zero), 0x1p-6) / 8");
        ql_define(r, "beside = e4m3(floor(exact_zero / zero_ulp + side) * zero_ulp)");
    } else {
        ql_define(r, "beside = clamp(floor(exact_zero + side), zero_lowest, zero_highest)");
    }
    ql_define(r, "near_zero = has_bias ? beside : 0");
    ql_define(r, "chosen_zero = best(miss, near_zero)");
}

static void define_near_scales(const ql_defaults *r) {
    if (ql_stores_as(r, QLOOM_SCALE, QLOOM_E8M0)) {
        ql_define(r, "near = min(e8m0(exact) * (1 + up), scale_cap)");
    } else if (ql_stores_as(r, QLOOM_SCALE, QLOOM_E4M3)) {
        ql_define(r, "ulp = max(binade(exact), 0x1p-6) / 8");
        ql_define(r, r->nested ? "near = e4m3(max(floor(exact / ulp) + up, 0) * ulp)"
                               : "near = min((floor(exact / ulp) + up) * ulp, scale_cap)");
    } else if (r->odd) {
        ql_define(r, "near = clamp(2 * (floor((exact - 1) / 2) + up) + 1, 1, scale_highest)");
    } else {
        ql_define(r, r->flips ? "near = clamp(floor(exact) + up, scale_lowest, scale_highest)"
                              : "near = clamp(floor(exact) + up, 0, scale_highest)");
    }
}

static void define_second_search(const ql_defaults *r) {
    if (r->nested_bias)
        define_near_biases(r);
    else
        ql_define(r, "up = trial(2)");
    define_near_scales(r);
    /* A scale of 0 is measured as a very small one. */
    ql_define(r,
              ql_stores_as(r, QLOOM_SCALE, QLOOM_E8M0) ? "size = near" : "size = near + 0x1p-26");
    ql_define(r, r->nested ? "r2 = 1 / (size * d)" : "r2 = 1 / size");
    if (r->nested_bias)
        ql_define(r, "u2 = (x - near_zero * m) * r2");
    else if (r->bias)
        ql_define(r, "u2 = (x - anchor) * r2 + centre");
    else
        ql_define(r, r->point ? "u2 = x * r2 + best(loss, z)" : "u2 = x * r2");

    if (r->sign)
        ql_define(r, "e = abs(u2) - 1");
    else
        ql_define(r, r->listed ? "e = u2 - level(encode(u2))"
                               : "e = u2 - even(clamp(u2, lowest, highest))");
    ql_define(r, ql_stores_as(r, QLOOM_SCALE, QLOOM_E8M0)
                     ? "miss = sum(w * e * e) * ((1 + up) * (1 + up))"
                     : "miss = sum(w * e * e) * (size * size)");
    ql_define(r, "chosen = ranged(nan, best(miss, near))");
}

void ql_define_search(const ql_defaults *recipe) {
    define_trial(recipe);
    define_line(recipe);
    define_choice(recipe);
    if (recipe->coarse) define_second_search(recipe);
}
