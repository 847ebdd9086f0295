/* What one x86 core can do at most: read from DRAM, and multiply and add. */
#include <immintrin.h>
#include <string.h>

#include "matmul/matmul.h"

#define AVX2 "avx2,fma"
#define AVX512 "avx512f,avx512vnni"

enum { CACHE_LINE = 64 };
enum { CHAINS = 12, STEPS = 1 << 16 }; /* enough chains to hide every latency */

/* X for each chain, unrolled in the text, so that the sums are sure to stay in registers. */
#define EACH_CHAIN(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)

/* Hides a value from the optimizer, which then can neither drop nor hoist what makes or uses it. */
#define OPAQUE(vector) __asm__ volatile("" : "+x"(vector))

typedef struct reading {
    size_t streams, ahead;
    bool into_l2;
    const char *bytes;
    size_t size;
} reading;

/* CPUs differ in which of these is the fastest. */
static const reading READINGS[] = {
    {.streams = 1, .ahead = 8192},
    {.streams = 2, .ahead = 2048, .into_l2 = true},
    {.streams = 4, .ahead = 1024},
    {.streams = 8, .ahead = 1024, .into_l2 = true},
};

/* One word of each line is enough to bring it in, and no kernel can do less. */
static void read_memory(void *context) {
    const reading r = *(const reading *)context;
    const size_t stream_bytes = (r.size - r.ahead) / r.streams / CACHE_LINE * CACHE_LINE;
    for (size_t at = 0; at < stream_bytes; at += CACHE_LINE)
        for (size_t stream = 0; stream < r.streams; stream++) {
            const char *line = r.bytes + stream * stream_bytes + at;
            if (r.into_l2)
                __builtin_prefetch(line + r.ahead, 0, 2);
            else
                __builtin_prefetch(line + r.ahead);
            (void)*(const volatile char *)line;
        }
}

static void enter_readings(ql_heat *heat, size_t size, const char *source) {
    const char *bytes = ql_need(&heat->buffers, size);
    for (size_t i = 0; i < QL_COUNT(READINGS); i++) {
        reading *r = memcpy(ql_need(&heat->buffers, sizeof *r), &READINGS[i], sizeof *r);
        r->bytes = bytes;
        r->size = size;
        ql_enter(&heat->race, (ql_timed){.run = read_memory, .context = r}, (double)size, "GB/s",
                 "limit %s, %zu streams", source, r->streams);
    }
}

#define START_CHAIN(i) sums[i] = x;
#define STEP_CHAIN(i)                                                                              \
    OPAQUE(x);                                                                                     \
    sums[i] = step(sums[i], x);                                                                    \
    OPAQUE(sums[i]);

/* Defines peak_NAME, which gives every chain's `sum` its next value, over and over. */
#define PEAK(name, isa, vector, next)                                                              \
    __attribute__((target(isa))) static inline vector step_##name(vector sum, vector x) {          \
        return next;                                                                               \
    }                                                                                              \
    __attribute__((target(isa))) static void peak_##name(void *context) {                          \
        vector (*const step)(vector, vector) = step_##name;                                        \
        vector x = {0};                                                                            \
        vector sums[CHAINS];                                                                       \
        (void)context;                                                                             \
        EACH_CHAIN(START_CHAIN)                                                                    \
        for (int i = 0; i < STEPS; i++) {                                                          \
            EACH_CHAIN(STEP_CHAIN)                                                                 \
        }                                                                                          \
    }

PEAK(f32, AVX2, __m256, _mm256_fmadd_ps(x, x, sum))
PEAK(int32, AVX2, __m256i, _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(x, x), x)))
PEAK(int16, AVX2, __m256i, _mm256_add_epi16(sum, _mm256_maddubs_epi16(x, x)))
PEAK(wide_f32, AVX512, __m512, _mm512_fmadd_ps(x, x, sum))
PEAK(wide_dot, AVX512, __m512i, _mm512_dpbusd_epi32(sum, x, x))

static void enter_peak(ql_heat *heat, void (*run)(void *), int lanes, const char *name) {
    ql_enter(&heat->race, (ql_timed){.run = run}, 2.0 * lanes * CHAINS * STEPS, "GOP/s", "limit %s",
             name);
}

void ql_enter_limits(ql_heat *heat) {
    const ql_problem *problem = &heat->problem;
    if (problem->threads > 1 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    const bool is_wide = __builtin_cpu_supports("avx512vnni");
    if (problem->cold_bytes) {
        enter_readings(heat, problem->cold_bytes, "dram");
    } else if (problem->shape.m == 1 && problem->path == QL_PATH_REPACKED) {
        enter_readings(heat, (size_t)heat->race.contender[0].bytes, "cache");
    } else if (problem->path >= QL_PATH_FLOAT || problem->format->is_floats) {
        enter_peak(heat, peak_f32, 8, "fma");
        if (is_wide) enter_peak(heat, peak_wide_f32, 16, "fma, 512 bits");
    } else {
        enter_peak(heat, peak_int32, 32, "maddubs, int32 sums");
        enter_peak(heat, peak_int16, 32, "maddubs, int16 sums");
        if (is_wide) enter_peak(heat, peak_wide_dot, 64, "dpbusd, 512 bits");
    }
}
