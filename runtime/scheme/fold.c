/* Arithmetic on constants. */
#include <float.h>
#include <math.h>

#include "scheme/graph.h"

static const struct {
    int mantissa_bits, least_exponent;
    double largest;
} float_types[] = {
    [QLOOM_F32] = {23, -126, FLT_MAX},    [QLOOM_F16] = {10, -14, 65504},
    [QLOOM_BF16] = {7, -126, 0x1.FEp127}, [QLOOM_F64] = {52, -1022, DBL_MAX},
    [QLOOM_E4M3] = {3, -6, 448},          [QLOOM_E8M0] = {0, -127, 0x1p127},
};

double ql_largest(qloom_type type) {
    return float_types[type].largest;
}

double ql_epsilon(qloom_type type) {
    return ldexp(1, -float_types[type].mantissa_bits);
}

/* The gap between the type's values around a finite one. */
static double spacing(qloom_type type, double value) {
    const int least = float_types[type].least_exponent;
    const int exponent = fabs(value) < ldexp(1, least) ? least : ilogb(value);
    return ldexp(ql_epsilon(type), exponent);
}

double ql_round_down(qloom_type type, double magnitude) {
    if (magnitude >= ql_largest(type)) return ql_largest(type);
    return floor(magnitude / spacing(type, magnitude)) * spacing(type, magnitude);
}

double ql_round_to(qloom_type type, double value) {
    if (type == QLOOM_E8M0)
        return isfinite(value) ? fmax(ql_round_down(type, fabs(value)), 0x1p-127) : NAN;
    if (isfinite(value)) value = nearbyint(value / spacing(type, value)) * spacing(type, value);
    if (isnan(value) || fabs(value) <= ql_largest(type)) return value;
    return copysign(type == QLOOM_E4M3 ? ql_largest(type) : INFINITY, value);
}

static double binade(double value) {
    if (!isfinite(value)) return INFINITY;
    return isnormal(value) ? ldexp(1, ilogb(value)) : 0;
}

double ql_fold(ql_operator op, double a, double b) {
    switch (op) {
    case QL_OP_NEG: return -a;
    case QL_OP_ABS: return fabs(a);
    case QL_OP_SQRT: return sqrt(a);
    case QL_OP_ADD: return a + b;
    case QL_OP_SUB: return a - b;
    case QL_OP_MUL: return a * b;
    case QL_OP_DIV: return a / b;
    case QL_OP_MIN: return b < a ? b : a;
    case QL_OP_MAX: return b > a ? b : a;
    case QL_OP_COPYSIGN: return copysign(a, b);
    case QL_OP_EVEN: return nearbyint(a);
    case QL_OP_AWAY: return round(a);
    case QL_OP_TRUNC: return trunc(a);
    case QL_OP_FLOOR: return floor(a);
    case QL_OP_CEIL: return ceil(a);
    case QL_OP_BINADE: return binade(a);
    case QL_OP_LESS: return a < b;
    case QL_OP_LESS_EQUAL: return a <= b;
    case QL_OP_EQUAL: return a == b;
    case QL_OP_AND: return a != 0 && b != 0;
    case QL_OP_OR: return a != 0 || b != 0;
    case QL_OP_NOT: return a == 0;
    default: return NAN;
    }
}
