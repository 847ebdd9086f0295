/* Included before generated C, this makes its AVX-512 and VNNI intrinsics run on AVX2. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE /* compiles much faster */
#include <simde/x86/avx512.h>

/* Codelets must not be compiled for the real thing, nor count on its registers. */
#define target(features) target("avx2")
#define IN_REGISTER "+m"

/* ---- What SIMDe 0.7.4 lacks: other names for what it has, or AVX2 on each half ---- */

#undef _mm512_madd_epi16 /* is there, with the wrong parameters */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#undef _mm256_dpwssd_avx_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

#define BY_HALVES(Out, OutHalf, In, InHalf, operand, of_half)                                      \
    __extension__({                                                                                \
        const union {                                                                              \
            In whole;                                                                              \
            InHalf half[2];                                                                        \
        } from_ = {operand};                                                                       \
        union {                                                                                    \
            Out whole;                                                                             \
            OutHalf half[2];                                                                       \
        } to_;                                                                                     \
        InHalf half = from_.half[0];                                                               \
        to_.half[0] = of_half;                                                                     \
        half = from_.half[1];                                                                      \
        to_.half[1] = of_half;                                                                     \
        to_.whole;                                                                                 \
    })

#define FROM_FLOATS(v, name) BY_HALVES(__m512i, __m256i, __m512, __m256, v, name(half))
#define FROM_WORDS(v, name) BY_HALVES(__m512i, __m256i, __m256i, __m128i, v, name(half))
#define FROM_BYTES(v, name)                                                                        \
    BY_HALVES(__m512i, __m256i, __m128i, long long, v, name(_mm_cvtsi64_si128(half)))

#undef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32(v) FROM_FLOATS((v), _mm256_cvtps_epi32)
#undef _mm512_cvttps_epi32
#define _mm512_cvttps_epi32(v) FROM_FLOATS((v), _mm256_cvttps_epi32)
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(v) FROM_BYTES((v), _mm256_cvtepi8_epi32)
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32(v) FROM_BYTES((v), _mm256_cvtepu8_epi32)
#undef _mm512_cvtepi16_epi32
#define _mm512_cvtepi16_epi32(v) FROM_WORDS((v), _mm256_cvtepi16_epi32)
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(v) FROM_WORDS((v), _mm256_cvtepu16_epi32)
#undef _mm512_cvtepi32_epi64
#define _mm512_cvtepi32_epi64(v) FROM_WORDS((v), _mm256_cvtepi32_epi64)
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps(v) BY_HALVES(__m512, __m256, __m256i, __m128i, (v), _mm256_cvtph_ps(half))
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(v, mode)                                                                   \
    BY_HALVES(__m256i, __m128i, __m512, __m256, (v), _mm256_cvtps_ph(half, mode))
#undef _mm512_i32gather_ps
#define _mm512_i32gather_ps(index, array, scale)                                                   \
    BY_HALVES(__m512, __m256, __m512i, __m256i, (index),                                           \
              _mm256_i32gather_ps((const float *)(array), half, scale))

/* A CPU that needs SIMDe never asks for this. */
#undef _mm512_dpbf16_ps
#define _mm512_dpbf16_ps(sum, a, b) (__builtin_trap(), (sum))
