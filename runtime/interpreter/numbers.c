#include "interpreter/numbers.h"

#include <math.h>

typedef union pun32 {
    float value;
    uint32_t bits;
} pun32;

typedef union pun64 {
    double value;
    uint64_t bits;
} pun64;

static const ql_small_float F16 = {5, 10}, BF16 = {8, 7}, E4M3 = {4, 3};

enum { E8M0_BIAS = 127, E8M0_NAN = 255, F64_BIAS = 1023, F64_MANTISSA_BITS = 52 };

/* ldexp and ilogb for normal doubles, at a fraction of their cost. */
static double power_of_two(int exponent) {
    return (pun64){.bits = (uint64_t)(exponent + F64_BIAS) << F64_MANTISSA_BITS}.value;
}

static int exponent_of(double value) {
    return (int)((pun64){.value = fabs(value)}.bits >> F64_MANTISSA_BITS) - F64_BIAS;
}

static int width_of(ql_small_float kind) {
    return 1 + kind.exponent_bits + kind.mantissa_bits;
}

static int least_exponent(ql_small_float kind) {
    return 2 - (1 << (kind.exponent_bits - 1));
}

static uint64_t sign_bit(ql_small_float kind) {
    return UINT64_C(1) << (width_of(kind) - 1);
}

/* From e5m2 up, the top exponent holds Inf and NaN as in IEEE 754. Below that, e4m3 gives its last
 * code to NaN, and the narrower kinds are all finite. */
static bool has_infinity(ql_small_float kind) {
    return kind.exponent_bits >= 5;
}

static uint64_t largest_finite(ql_small_float kind) {
    uint64_t last = sign_bit(kind) - 1;
    if (has_infinity(kind)) return last - (UINT64_C(1) << kind.mantissa_bits);
    return width_of(kind) == 8 ? last - 1 : last;
}

static uint64_t nan_bits(ql_small_float kind) {
    uint64_t beyond = largest_finite(kind) + 1;
    if (has_infinity(kind)) return beyond + (UINT64_C(1) << (kind.mantissa_bits - 1));
    return width_of(kind) == 8 ? beyond : 0;
}

double ql_small_float_value(ql_small_float kind, uint64_t bits) {
    double sign = bits & sign_bit(kind) ? -1 : 1;
    uint64_t magnitude = bits & (sign_bit(kind) - 1);
    if (magnitude > largest_finite(kind)) {
        bool infinite = has_infinity(kind) && magnitude == largest_finite(kind) + 1;
        return copysign(infinite ? INFINITY : NAN, sign);
    }
    /* Subnormals and the first binade are spaced alike; each later binade doubles the spacing. */
    int binade = (int)(magnitude >> kind.mantissa_bits);
    int doublings = binade > 0 ? binade - 1 : 0;
    int steps = (int)magnitude - (doublings << kind.mantissa_bits);
    return sign * steps * power_of_two(least_exponent(kind) + doublings - kind.mantissa_bits);
}

uint64_t ql_small_float_bits(ql_small_float kind, double value) {
    if (isnan(value)) return nan_bits(kind);
    uint64_t magnitude = largest_finite(kind) + (width_of(kind) == 16);
    if (isfinite(value)) {
        int exponent = exponent_of(value);
        if (exponent < least_exponent(kind)) exponent = least_exponent(kind);
        double steps = rint(fabs(value) * power_of_two(kind.mantissa_bits - exponent));
        int doublings = exponent - least_exponent(kind);
        int rounded = (doublings << kind.mantissa_bits) + (int)steps;
        if ((uint64_t)rounded < magnitude) magnitude = (uint64_t)rounded;
    }
    return signbit(value) ? sign_bit(kind) | magnitude : magnitude;
}

static int bytes_of(qloom_type type) {
    static const uint8_t bytes[] = {
        [QLOOM_F32] = 4,  [QLOOM_F16] = 2,  [QLOOM_BF16] = 2, [QLOOM_F64] = 8,
        [QLOOM_E4M3] = 1, [QLOOM_E8M0] = 1, [QLOOM_I8] = 1,   [QLOOM_U8] = 1,
        [QLOOM_I16] = 2,  [QLOOM_U16] = 2,  [QLOOM_I32] = 4,  [QLOOM_I64] = 8};
    return bytes[type];
}

uint64_t ql_extend_bits(qloom_type type, uint64_t bits, int width) {
    bool is_signed =
        type == QLOOM_I8 || type == QLOOM_I16 || type == QLOOM_I32 || type == QLOOM_I64;
    uint64_t top = UINT64_C(1) << (width - 1);
    uint64_t low = bits & (top | (top - 1));
    return is_signed ? (low ^ top) - top : low;
}

double ql_number_value(qloom_type type, uint64_t bits) {
    switch (type) {
    case QLOOM_F32: return (pun32){.bits = (uint32_t)bits}.value;
    case QLOOM_F64: return (pun64){.bits = bits}.value;
    case QLOOM_F16: return ql_small_float_value(F16, bits);
    case QLOOM_BF16: return ql_small_float_value(BF16, bits);
    case QLOOM_E4M3: return ql_small_float_value(E4M3, bits);
    case QLOOM_E8M0: return bits == E8M0_NAN ? NAN : power_of_two((int)bits - E8M0_BIAS);
    default: return (double)(int64_t)ql_extend_bits(type, bits, 8 * bytes_of(type));
    }
}

static uint64_t e8m0_bits(double value) {
    int biased = exponent_of(value) + E8M0_BIAS;
    if (biased < 0) return 0;
    return biased < E8M0_NAN ? (uint64_t)biased : E8M0_NAN;
}

uint64_t ql_number_bits(qloom_type type, double value) {
    if (isnan(value)) value = NAN;
    switch (type) {
    case QLOOM_F32: return (pun32){.value = (float)value}.bits;
    case QLOOM_F64: return (pun64){.value = value}.bits;
    case QLOOM_F16: return ql_small_float_bits(F16, value);
    case QLOOM_BF16: return ql_small_float_bits(BF16, value);
    case QLOOM_E4M3: return ql_small_float_bits(E4M3, value);
    case QLOOM_E8M0: return e8m0_bits(value);
    default: return (uint64_t)(int64_t)value;
    }
}

uint64_t ql_item_bits(qloom_type type, const void *array, int64_t index) {
    int size = bytes_of(type);
    const uint8_t *item = (const uint8_t *)array + index * size;
    uint64_t bits = 0;
    for (int i = size - 1; i >= 0; i--) bits = bits << 8 | item[i];
    return bits;
}

void ql_set_item_bits(qloom_type type, void *array, int64_t index, uint64_t bits) {
    int size = bytes_of(type);
    uint8_t *item = (uint8_t *)array + index * size;
    for (int i = 0; i < size; i++, bits >>= 8) item[i] = (uint8_t)bits;
}
