/* Arithmetic on counts. Dividends are not negative, and divisors are positive. */
#ifndef QL_COUNTS_H
#define QL_COUNTS_H

#include <stdint.h>

static inline int64_t ql_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t ql_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Most divisors are powers of two, and a slab takes enough divisions for that to show. */
static inline int64_t ql_div(int64_t a, int64_t b) {
    return b & (b - 1) ? a / b : a >> __builtin_ctzll((uint64_t)b);
}

static inline int64_t ql_mod(int64_t a, int64_t b) {
    return a - ql_div(a, b) * b;
}

static inline int64_t ql_ceil_div(int64_t a, int64_t b) {
    return ql_div(a + b - 1, b);
}

static inline int64_t ql_round_up(int64_t a, int64_t b) {
    return ql_ceil_div(a, b) * b;
}

#endif
