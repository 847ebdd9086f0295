#include "models/plan/damage.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/counts.h"
#include "base/cpu.h"
#include "scheme/scheme.h"

/* ---- Measuring ---- */

/* A chunk stays in the first cache, and sums in f32 lanes. */
enum { LANES = 16, CHUNK = 1024, PIECES = 64 };

/* So that each instruction set's version of the measuring has its own copy. */
#define INLINED static inline __attribute__((always_inline))

INLINED float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINED void widen(float *values, const void *stored, qloom_type type, int64_t first,
                   int64_t count) {
    const uint16_t *halves = (const uint16_t *)stored + first;
    if (type == QLOOM_F32)
        memcpy(values, (const float *)stored + first, (size_t)count * sizeof *values);
    else if (type == QLOOM_BF16)
        for (int64_t i = 0; i < count; i++) values[i] = from_bits((uint32_t)halves[i] << 16);
    else
        for (int64_t i = 0; i < count; i++)
            values[i] =
                from_bits((halves[i] & 0x8000U) << 16 | (halves[i] & 0x7FFFU) << 13) * 0x1p112F;
}

void ql_widen(float *values, const void *stored, qloom_type type, int64_t first, int64_t count) {
    widen(values, stored, type, first, count);
}

/* Magnitudes are in the order of their bits, with NaN on top. */
INLINED float largest_of(const float *values) {
    int32_t largest = 0;
    for (int i = 0; i < CHUNK; i++) {
        int32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits &= INT32_MAX;
        largest = bits > largest ? bits : largest;
    }
    return from_bits((uint32_t)largest);
}

/* Adds to `sums` the values and their squares, in units that keep those within f32. */
INLINED void add_moments(const float *values, float largest, double sums[2]) {
    const double unit = ldexp(1, ilogbf(fminf(fmaxf(largest, FLT_MIN), 0x1p126F)));
    const float inverse = (float)(1 / unit);
    float __attribute__((vector_size(LANES * sizeof(float)))) first = {0}, second = {0}, run;
    for (int i = 0; i < CHUNK; i += LANES) {
        memcpy(&run, values + i, sizeof run);
        run *= inverse;
        first += run;
        second += run * run;
    }
    for (int lane = 0; lane < LANES; lane++) {
        sums[0] += first[lane] * unit;
        sums[1] += second[lane] * unit * unit;
    }
}

/* How many weights lie in runs that decode to nothing. Runs of very small ones do not count: they
 * are dead units, which trained models have. */
INLINED int64_t count_wiped(const float *weights, const float *decoded) {
    enum { RUN = 64 };
    int64_t wiped = 0;
    for (int run = 0; run < CHUNK; run += RUN) {
        int lived = 0, survives = 0;
        for (int i = run; i < run + RUN; i++) {
            lived |= fabsf(weights[i]) > 1e-5F;
            survives |= decoded[i] != 0;
        }
        if (lived && !survives) wiped += RUN;
    }
    return wiped;
}

INLINED ql_damage measure_chunk(const float *weights, const float *decoded) {
    _Alignas(64) float errors[CHUNK];
    int32_t nonzero = 0, lost = 0;
    for (int i = 0; i < CHUNK; i++) {
        errors[i] = decoded[i] - weights[i];
        nonzero += weights[i] != 0;
        lost += (weights[i] != 0) & (fabsf(errors[i]) >= fabsf(weights[i]));
    }
    const float largest_weight = largest_of(weights), largest_error = largest_of(errors);
    double of_weights[2] = {0}, of_errors[2] = {0};
    add_moments(weights, largest_weight, of_weights);
    add_moments(errors, largest_error, of_errors);
    return (ql_damage){0,
                       nonzero,
                       lost,
                       count_wiped(weights, decoded),
                       of_weights[0],
                       of_weights[1],
                       of_errors[1],
                       largest_weight,
                       largest_error,
                       .largest_decoded = largest_of(decoded)};
}

static void join(ql_damage *total, const ql_damage *part) {
    total->nonzero += part->nonzero;
    total->lost += part->lost;
    total->wiped += part->wiped;
    total->sum += part->sum;
    total->signal += part->signal;
    total->noise += part->noise;
    total->largest_weight = fmax(total->largest_weight, part->largest_weight);
    total->largest_error = fmax(total->largest_error, part->largest_error);
    total->largest_decoded = fmax(total->largest_decoded, part->largest_decoded);
}

typedef struct comparison {
    const void *weights;
    qloom_type type;
    const float *decoded;
    int64_t count, piece;
    ql_damage pieces[PIECES];
} comparison;

INLINED void measure_range(comparison *job, size_t index) {
    const int64_t begin = (int64_t)index * job->piece, end = ql_min(begin + job->piece, job->count);
    ql_damage total = {0};
    for (int64_t first = begin; first < end; first += CHUNK) {
        const int count = (int)ql_min(CHUNK, end - first);
        _Alignas(64) float weights[CHUNK], padded[CHUNK];
        widen(weights, job->weights, job->type, first, count);
        if (count < CHUNK) widen(padded, job->decoded, QLOOM_F32, first, count);
        for (int i = count; i < CHUNK; i++) weights[i] = padded[i] = 0;
        const ql_damage chunk =
            measure_chunk(weights, count < CHUNK ? padded : job->decoded + first);
        join(&total, &chunk);
    }
    job->pieces[index] = total;
}

/* In the baseline's vectors, measuring takes longer than quantizing. The sums are the same. */
#ifdef __x86_64__
__attribute__((target("avx2"))) static void measure_range_avx2(comparison *job, size_t index) {
    measure_range(job, index);
}

__attribute__((target("avx512bw"))) static void measure_range_avx512(comparison *job,
                                                                     size_t index) {
    measure_range(job, index);
}
#endif

static void measure_piece(void *argument, size_t index, size_t worker) {
    (void)worker;
#ifdef __x86_64__
    if (ql_isa_runs(ql_find_isa("avx2"))) {
        (ql_isa_runs(ql_find_isa("avx512")) ? measure_range_avx512 : measure_range_avx2)(argument,
                                                                                         index);
        return;
    }
#endif
    measure_range(argument, index);
}

void ql_add_damage(ql_damage *damage, const void *weights, qloom_type type, const float *decoded,
                   int64_t count, const qloom_parallel *parallel) {
    if (count == 0) return;
    const int64_t piece = ql_round_up(ql_ceil_div(count, PIECES), CHUNK);
    comparison job = {weights, type, decoded, count, .piece = piece};
    const size_t pieces = (size_t)ql_ceil_div(count, piece);
    if (parallel)
        parallel->run(parallel->context, measure_piece, &job, pieces);
    else
        for (size_t i = 0; i < pieces; i++) measure_piece(&job, i, 0);
    for (size_t i = 0; i < pieces; i++) join(damage, &job.pieces[i]);
    damage->count += count;
}

double ql_relative_error(const ql_damage *damage) {
    return damage->noise == 0 ? 0 : sqrt(damage->noise / damage->signal);
}

/* ---- Judging ---- */

double ql_overflow_of(qloom_type type) {
    return type == QLOOM_F16 ? 65520 : type == QLOOM_BF16 ? 0x1.FFp127 : INFINITY;
}

bool ql_overflowed(const ql_damage *damage, uint32_t findings, qloom_error *how) {
    if (!(findings & (QLOOM_UNFIT_SCALE | QLOOM_UNFIT_ZERO | QLOOM_UNFIT_SUM))) return false;
    ql_fail(how, QLOOM_WRONG_RESULT, "weights of up to %.3g overflow the type of its %s",
            damage->largest_weight,
            findings & QLOOM_UNFIT_SCALE  ? "scales"
            : findings & QLOOM_UNFIT_ZERO ? "zero points or biases"
                                          : "sums");
    return true;
}

/* Levels that are not evenly spaced may lie as far apart as sixteen that are. */
static int even_levels(const ql_scheme *scheme) {
    if (scheme->grid) return 3; /* one element may be given up for the rest of its vector */
    if (scheme->element == QL_ELEMENT_INT) return scheme->hi - scheme->lo + 1;
    return 1 << ql_min(scheme->format.bits, 4);
}

bool ql_is_ruined(const ql_damage *damage, const qloom_scheme *scheme, qloom_type type,
                  qloom_error *how) {
    const int levels = even_levels(ql_scheme_of(scheme));
    /* Three steps, or what a search or a coarse scale may shave off the largest weight. */
    const double worst_error = fmax(6.0 / levels, 0.15) * damage->largest_weight;
    /* Ternary codes honestly round all but a few weights of a block to 0. */
    const double most_lost = levels >= 15 ? 0.8 : levels >= 7 ? 0.9 : 0.995;
    const double lost = (double)damage->lost / fmax((double)damage->nonzero, 1);
    const double wiped = (double)damage->wiped / (double)damage->count;
    const double spread = damage->signal - damage->sum * damage->sum / (double)damage->count;

    if (!isfinite(damage->noise) || damage->largest_decoded >= ql_overflow_of(type))
        ql_fail(how, QLOOM_WRONG_RESULT, "weights of up to %.3g decode to NaN or Inf",
                damage->largest_weight);
    else if (lost > most_lost)
        ql_fail(how, QLOOM_WRONG_RESULT, "%.3g%% of its weights are lost, and the largest is %.3g",
                100 * lost, damage->largest_weight);
    else if (levels >= 7 && wiped > 0.2)
        ql_fail(how, QLOOM_WRONG_RESULT,
                "%.3g%% of it becomes runs of zeros, and the largest weight is %.3g", 100 * wiped,
                damage->largest_weight);
    else if (damage->largest_error > worst_error && !damage->is_weighed)
        ql_fail(how, QLOOM_WRONG_RESULT, "weights of up to %.3g are off by up to %.3g",
                damage->largest_weight, damage->largest_error);
    else if (damage->noise > spread && ql_relative_error(damage) > 0.3)
        ql_fail(how, QLOOM_WRONG_RESULT,
                "its relative error is %.2g, more than its mean's would be",
                ql_relative_error(damage));
    else
        return false;
    return true;
}
