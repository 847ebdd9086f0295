#include "interpreter/codebook.h"

#include <math.h>

#include "interpreter/numbers.h"

/* Term i of n chooses from 0 and the `powers` values 2^-i, 2^-(i + n), ... in that order. With
 * signs, it chooses from those and their negatives in descending order. */
static float apot_term(int i, int n, int powers, bool has_signs, int choice) {
    if (!has_signs) return choice == 0 ? 0 : ldexpf(1, -(i + (choice - 1) * n));
    if (choice < powers) return ldexpf(1, -(i + choice * n));
    return choice == powers ? 0 : ldexpf(-1, -(i + (2 * powers - choice) * n));
}

/* The code's digits, most significant first, are the terms' choices. */
static float apot_level(const ql_scheme *scheme, int code) {
    int terms = scheme->apot_bits / scheme->apot_term_bits;
    int powers = (1 << scheme->apot_term_bits) - 1;
    int radix = scheme->is_signed ? 2 * powers + 1 : powers + 1;
    int place = scheme->level_count;
    float sum = 0;
    for (int i = 0; i < terms; i++) {
        place /= radix;
        sum += apot_term(i, terms, powers, scheme->is_signed, code / place % radix);
    }
    return sum;
}

static float entry(const ql_ranked_levels *book, int code) {
    return code < QL_LISTED_LEVELS ? book->listed[code] : apot_level(book->scheme, code);
}

void ql_open_codebook(ql_ranked_levels *book, const ql_scheme *scheme, const void *table) {
    int given = scheme->format.table_size;
    book->scheme = scheme;
    book->count = 0;
    book->lowest = INFINITY;
    book->highest = -INFINITY;
    if (scheme->element != QL_ELEMENT_TABLE && scheme->element != QL_ELEMENT_APOT) return;

    book->count = given ? given : scheme->level_count;
    for (int code = 0; code < book->count; code++) {
        float level = scheme->element == QL_ELEMENT_APOT ? apot_level(scheme, code)
                      : given                            ? (float)ql_item(QLOOM_F32, table, code)
                                                         : scheme->levels[code];
        if (code < QL_LISTED_LEVELS) book->listed[code] = level;
        if (level < book->lowest) book->lowest = level;
        if (level > book->highest) book->highest = level;
    }
}

static ql_small_float minifloat_of(const ql_scheme *scheme) {
    return (ql_small_float){scheme->exponent_bits, scheme->mantissa_bits};
}

float ql_codebook_level(const ql_ranked_levels *book, int code) {
    const ql_scheme *scheme = book->scheme;
    switch (scheme->element) {
    case QL_ELEMENT_INT: return (float)(code - scheme->offset);
    case QL_ELEMENT_SIGN: return (float)(2 * code - 1);
    case QL_ELEMENT_MINIFLOAT:
        return (float)ql_small_float_value(minifloat_of(scheme), (uint64_t)code);
    default: return code < book->count ? entry(book, code) : 0;
    }
}

/* In sorted order, only the midpoint between the last level below the value and the next one is in
 * doubt, so a scan for those two stands in for the sort. */
static int between_midpoints(const ql_ranked_levels *book, float value) {
    int left = -1, right = -1;
    float below = -INFINITY, above = INFINITY;
    for (int code = 0; code < book->count; code++) {
        float level = entry(book, code);
        if (level < value && level >= below) {
            left = code;
            below = level;
        } else if (level >= value && level < above) {
            right = code;
            above = level;
        }
    }
    if (left < 0) return right < 0 ? 0 : right;
    return right >= 0 && (below + above) / 2 < value ? right : left;
}

int ql_codebook_encode(const ql_ranked_levels *book, float value) {
    if (book->scheme->element == QL_ELEMENT_MINIFLOAT)
        return (int)ql_small_float_bits(minifloat_of(book->scheme), value);
    return between_midpoints(book, isnan(value) ? 0 : value);
}

int ql_codebook_nearest(const ql_ranked_levels *book, float value, float scale) {
    float least = book->lowest * scale, greatest = book->highest * scale;
    if (!(scale > 0 && isfinite(least) && isfinite(greatest))) return between_midpoints(book, 0);
    if (isnan(value)) value = 0;
    if (value < least) value = least;
    if (value > greatest) value = greatest;

    int best = 0;
    float best_distance = INFINITY, best_level = INFINITY;
    for (int code = 0; code < book->count; code++) {
        float level = entry(book, code);
        volatile float product = level * scale; /* so that no compiler fuses it */
        float distance = fabsf(product - value);
        if (distance < best_distance || (distance == best_distance && level < best_level)) {
            best = code;
            best_distance = distance;
            best_level = level;
        }
    }
    return best;
}
