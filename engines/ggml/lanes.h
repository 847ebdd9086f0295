/* Vectors of floats, as wide as the flags that this file is compiled with allow. */
#ifndef QG_LANES_H
#define QG_LANES_H

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX512F__
#define LANES 16
#define FOR_THIS_ISA(name) name##_avx512
#define INTRINSIC(name) _mm512_##name
#define EVERY_OTHER(i)                                                                             \
    (i), (i) + 2, (i) + 4, (i) + 6, (i) + 8, (i) + 10, (i) + 12, (i) + 14, (i) + 16, (i) + 18,     \
        (i) + 20, (i) + 22, (i) + 24, (i) + 26, (i) + 28, (i) + 30
typedef __m256i_u halves;
#else
#define LANES 8
#define FOR_THIS_ISA(name) name##_avx2
#define INTRINSIC(name) _mm256_##name
#define EVERY_OTHER(i) (i), (i) + 2, (i) + 4, (i) + 6, (i) + 8, (i) + 10, (i) + 12, (i) + 14
typedef __m128i_u halves;
#endif

#define UNROLLED _Pragma("GCC unroll 16")

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

static inline floats splat(float x) {
    return INTRINSIC(set1_ps)(x);
}

static inline floats multiply_add(floats a, floats b, floats c) {
    return INTRINSIC(fmadd_ps)(a, b, c);
}

/* `b` if either is NaN. */
static inline floats larger(floats a, floats b) {
    return INTRINSIC(max_ps)(a, b);
}

static inline floats widen(const void *f16) {
    return INTRINSIC(cvtph_ps)(*(const halves *)f16);
}

static inline halves narrow(floats x) {
    return INTRINSIC(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
}

/* Exchanges lanes 0 and 1, 2 and 3... */
static inline floats neighbours(floats x) {
    return INTRINSIC(permute_ps)(x, 0xB1);
}

static inline floats evens(floats a, floats b) {
    return __builtin_shufflevector(a, b, EVERY_OTHER(0));
}

static inline floats odds(floats a, floats b) {
    return __builtin_shufflevector(a, b, EVERY_OTHER(1));
}

static inline float sum_of(floats x) {
    UNROLLED for (int n = LANES; n > 1; n /= 2) x = evens(x, x) + odds(x, x);
    return x[0];
}

static inline float largest_of(floats x) {
    UNROLLED for (int n = LANES; n > 1; n /= 2) x = larger(evens(x, x), odds(x, x));
    return x[0];
}

/* Lane i of the result is the sum of x[i], which is overwritten. */
static inline floats sums_of(floats x[LANES]) {
    UNROLLED for (int n = LANES / 2; n > 0; n /= 2) {
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            if (i < n) x[i] = evens(x[2 * i], x[2 * i + 1]) + odds(x[2 * i], x[2 * i + 1]);
        }
    }
    return x[0];
}

static inline void transpose(floats x[LANES]) {
    UNROLLED for (int n = LANES; n > 1; n /= 2) {
        floats next[LANES];
        UNROLLED for (int i = 0; i < LANES; i += 2) {
            next[i / 2] = evens(x[i], x[i + 1]);
            next[(LANES + i) / 2] = odds(x[i], x[i + 1]);
        }
        memcpy(x, next, sizeof next);
    }
}

/* e^x for x <= 0, as 2^n times the series of what is left. Results below e^-87 are 0. */
static inline floats exponential(floats x) {
    const float rounder = 0x1.8p23F;
    const floats shifted = multiply_add(x, splat(0x1.715476p0F), splat(rounder));
    const floats n = shifted - rounder;
    const floats r =
        multiply_add(n, splat(-0x1.7f7d1cp-20F), multiply_add(n, splat(-0x1.62e4p-1F), x));
    static const float terms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    floats series = splat(1.0F / 720);
    UNROLLED for (int i = 0; i < 6; i++) series = multiply_add(series, r, splat(terms[i]));
    const floats power = (floats)(((words)shifted + 127) << 23);
    return (floats)((ints)(series * power) & ~(x < -87.0F));
}

static inline floats magnitude(floats x) {
    return (floats)((ints)x & INT32_MAX);
}

static inline floats sigmoid(floats x) {
    const floats e = exponential(-magnitude(x));
    return larger((floats)((ints)splat(1) & (x > 0.0F)), e) / (1.0F + e);
}

static inline floats hyperbolic_tangent(floats x) {
    const floats e = exponential(magnitude(x) * -2.0F);
    return (floats)((ints)((1.0F - e) / (1.0F + e)) | ((ints)x & INT32_MIN));
}

#endif
