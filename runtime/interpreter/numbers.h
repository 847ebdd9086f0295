/* Numbers of every stored type, to and from their bits. A double holds any of them exactly, except
 * the largest 64-bit integers. */
#ifndef QL_INTERPRETER_NUMBERS_H
#define QL_INTERPRETER_NUMBERS_H

#include "format/format.h"

/* A float of at most 16 bits: sign, exponent, mantissa. */
typedef struct ql_small_float {
    int exponent_bits, mantissa_bits;
} ql_small_float;

double ql_small_float_value(ql_small_float kind, uint64_t bits);

/* Rounds to nearest even. Kinds of 16 bits overflow to Inf, and narrower ones saturate. */
uint64_t ql_small_float_bits(ql_small_float kind, double value);

double ql_number_value(qloom_type type, uint64_t bits);

/* Rounds a float, and gives every NaN the same bits. An integer must fit its type. */
uint64_t ql_number_bits(qloom_type type, double value);

/* The low `width` bits, sign-extended if `type` is a signed integer. */
uint64_t ql_extend_bits(qloom_type type, uint64_t bits, int width);

/* Item `index` of a little-endian array, which need not be aligned. */
uint64_t ql_item_bits(qloom_type type, const void *array, int64_t index);
void ql_set_item_bits(qloom_type type, void *array, int64_t index, uint64_t bits);

static inline double ql_item(qloom_type type, const void *array, int64_t index) {
    return ql_number_value(type, ql_item_bits(type, array, index));
}

static inline void ql_set_item(qloom_type type, void *array, int64_t index, double value) {
    ql_set_item_bits(type, array, index, ql_number_bits(type, value));
}

#endif
