#include "measure/check/values.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "interpreter/numbers.h"

static double either_sign(ql_random *random, double value) {
    return ql_one_in(random, 2) ? -value : value;
}

double ql_special_value(ql_random *random) {
    static const double specials[] = {0,       0,       INFINITY,     INFINITY,     NAN,
                                      NAN,     FLT_MAX, FLT_MIN,      FLT_TRUE_MIN, 1e-38,
                                      2.5e-39, 65504,   65520,        0x1p-14,      0x1p-24,
                                      0x1p-25, 0x1p23,  0x1p31,       3e9,          1e7,
                                      448,     464,     465,          57344,        61440,
                                      0.5,     1,       0x1.fffffep-2};
    return either_sign(random, QL_PICK(random, specials));
}

double ql_plain_value(ql_random *random, double magnitude) {
    return (2 * ql_random_unit(random) - 1) * magnitude;
}

static float rounded_to(qloom_type type, double value) {
    return (float)ql_number_value(type, ql_number_bits(type, value));
}

typedef enum kind {
    UNIFORM,
    BF16_VALUED,
    HALF_STEPS, /* with an extreme that gives many recipes a power of two as the scale */
    SPREAD,     /* few digits and many exponents, as minifloats have */
    ONE_SIGNED,
    FIRST_HOSTILE,
    OPPOSITE_EXTREMES = FIRST_HOSTILE,
    SPRINKLED,
    TINY,
    HUGE_VALUES,
    ZEROS,
    ZEROS_AND_ONE_SIGN,
    CONSTANT,
    SPECIALS,
    ANY_BITS,
    KINDS
} kind;

typedef struct pattern {
    kind kind;
    qloom_type type;
    double magnitude; /* of either sign */
    double step;
} pattern;

static pattern draw_pattern(ql_random *random, qloom_type type, double magnitude, bool ordinary) {
    static const double reaches[] = {1, 3, 7, 7.5, 8, 15, 16, 31, 63, 127, 127.5, 128, 255, 448};
    int choice = ordinary ? ql_random_between(random, 0, FIRST_HOSTILE - 1)
                          : ql_random_between(random, FIRST_HOSTILE, KINDS - 1);
    pattern block = {(kind)choice, type, magnitude * (0.5 + ql_random_unit(random)), 0};
    bool half = type == QLOOM_F16;
    if (block.kind == HALF_STEPS || block.kind == SPREAD) {
        double reach = QL_PICK(random, reaches);
        block.step = ldexp(0.5, ilogb(magnitude / reach));
        block.magnitude = 2 * reach * block.step;
    } else if (block.kind == TINY) {
        block.magnitude = ldexp(half ? 0x1p-24 : FLT_TRUE_MIN, ql_random_between(random, 0, 34));
    } else if (block.kind == HUGE_VALUES) {
        int below = ql_one_in(random, 2) ? 0 : ql_random_between(random, 1, half ? 4 : 110);
        block.magnitude = ldexp(half ? 65504 : 0x1.fep127, -below);
    } else if (block.kind == CONSTANT && ql_one_in(random, 2)) {
        block.magnitude = ql_special_value(random);
    }
    block.magnitude = either_sign(random, block.magnitude);
    return block;
}

static double draw_value(ql_random *random, const pattern *block) {
    double plain = ql_plain_value(random, block->magnitude);
    switch (block->kind) {
    case BF16_VALUED: return rounded_to(QLOOM_BF16, plain);
    case HALF_STEPS: return trunc(plain / block->step) * block->step;
    case SPREAD: {
        double digits = ql_random_between(random, -31, 31);
        return ldexp(digits, ilogb(block->magnitude) - ql_random_between(random, 5, 22));
    }
    case ONE_SIGNED: return block->magnitude + plain / 2;
    case OPPOSITE_EXTREMES: return ql_one_in(random, 4) ? copysign(block->magnitude, plain) : plain;
    case SPRINKLED: return ql_one_in(random, 12) ? ql_special_value(random) : plain;
    case ZEROS: return copysign(0, plain);
    case ZEROS_AND_ONE_SIGN:
        return ql_one_in(random, 2) ? copysign(0, plain) : copysign(plain, block->magnitude);
    case CONSTANT: return block->magnitude;
    case SPECIALS: return ql_special_value(random);
    case ANY_BITS: return ql_number_value(block->type, ql_random_bits(random));
    default: return plain;
    }
}

void ql_fill_block(ql_random *random, qloom_type type, double magnitude, bool ordinary,
                   float *values, size_t count) {
    if (count == 0) return;
    pattern block = draw_pattern(random, type, magnitude, ordinary);
    for (size_t i = 0; i < count; i++) values[i] = rounded_to(type, draw_value(random, &block));
    if (block.step != 0 || block.kind == HUGE_VALUES)
        values[ql_random_below(random, count)] = rounded_to(type, block.magnitude);
}

/* ---- Ties ---- */

static float near(ql_random *random, qloom_type type, double value) {
    static const int64_t nudges[] = {0, 0, 0, 0, 1, -1, 1, -1, 2, -2};
    uint64_t bits = ql_number_bits(type, value) + (uint64_t)QL_PICK(random, nudges);
    return (float)ql_number_value(type, bits);
}

/* Halfway between two decoded values lies a boundary, if they are neighbours or an odd number of
 * equal steps apart. That holds whatever the recipe and its scale may be. */
static void plant_in_window(ql_random *random, qloom_type type, const float *rounded, float *values,
                            size_t count) {
    float least = INFINITY, greatest = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i]) && values[i] < least) least = values[i];
        if (isfinite(values[i]) && values[i] > greatest) greatest = values[i];
    }
    for (size_t i = 0; i < count; i++) {
        bool inside = values[i] > least && values[i] < greatest;
        if (!inside || values[i] == 0 || !ql_one_in(random, 3)) continue;
        float next = INFINITY;
        for (size_t j = 0; j < count; j++) {
            float candidate = rounded[j] > rounded[i] ? rounded[j] : INFINITY;
            next = candidate < next ? candidate : next;
        }
        float tie = near(random, type, ((double)rounded[i] + next) / 2);
        if (tie > least && tie < greatest) values[i] = tie;
    }
}

void ql_plant_ties(ql_random *random, qloom_type type, const float *rounded, float *values,
                   size_t count) {
    enum { WINDOW = 32 };
    for (size_t at = 0; at < count; at += WINDOW)
        plant_in_window(random, type, rounded + at, values + at,
                        count - at < WINDOW ? count - at : WINDOW);
}

void ql_fill_bytes(ql_random *random, uint8_t *bytes, size_t count) {
    static const uint8_t extremes[] = {0x00, 0xFF, 0x80, 0x7F, 0x88, 0x77, 0xAA, 0x55};
    for (size_t at = 0; at < count;) {
        size_t run = 1 + ql_random_below(random, 96);
        if (run > count - at) run = count - at;
        if (ql_one_in(random, 6))
            memset(bytes + at, QL_PICK(random, extremes), run);
        else
            for (size_t i = 0; i < run; i++) bytes[at + i] = (uint8_t)ql_random_bits(random);
        at += run;
    }
}

static void wrap_into(unsigned count, qloom_type type, void *items, size_t bytes) {
    const unsigned negative = type == QLOOM_I8 || type == QLOOM_I16 ? count / 2 : 0;
    for (int64_t i = 0; i < (int64_t)(bytes / ql_type_size(type)); i++)
        ql_set_item_bits(type, items, i,
                         (ql_item_bits(type, items, i) + negative) % count - negative);
}

/* Each vector's digits pick an entry, so equal ones stay equal. */
static void fit_run(const ql_scheme *scheme, uint8_t *codes) {
    const ql_vectors *vectors = &scheme->format.vectors;
    const ql_grid *grid = ql_grid_of(scheme);
    const int digit_bits = scheme->format.bits - 1, sign_bit = 1 << digit_bits;
    for (int first = 0, parity = 0; first < vectors->run; first += vectors->length) {
        int number = 0;
        for (int i = first; i < first + vectors->length; i++) number = 3 * number + codes[i];
        int digits = grid->entries[number % grid->entry_count];
        for (int i = first; i < first + vectors->length; i++, digits >>= digit_bits) {
            const int sign = i < vectors->sign_bits    ? codes[i] & sign_bit
                             : vectors->sign_bits == 1 ? codes[0] & sign_bit
                                                       : parity;
            codes[i] = (uint8_t)(sign | digits % sign_bit);
            parity ^= sign;
        }
    }
}

void ql_fit_codes(const ql_scheme *scheme, void *codes, int64_t count) {
    const ql_format *format = &scheme->format;
    wrap_into(format->is_ternary ? 3 : 1U << format->bits, format->code_type, codes,
              (size_t)count * ql_type_size(format->code_type));
    for (int64_t first = 0; scheme->grid && first < count; first += format->vectors.run)
        fit_run(scheme, (uint8_t *)codes + first);
}

void ql_fit_field(const ql_field_format *field, void *values, size_t bytes) {
    if (field->placement == QL_INLINE && field->bits < 8)
        wrap_into(1U << field->bits, field->type, values, bytes);
}
