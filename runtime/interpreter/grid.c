#include "interpreter/grid.h"

#include <math.h>
#include <string.h>

typedef struct grid_run {
    const ql_scheme *scheme;
    const ql_grid *grid;
    int digit_bits;
    float value[QL_LONGEST_GRID_BLOCK], weight[QL_LONGEST_GRID_BLOCK];
} grid_run;

/* So that no compiler fuses it. */
static float times(float a, float b) {
    volatile float product = a * b;
    return product;
}

/* What a vector's errors are multiplied by, so that the worst sum fits above the digits. */
static float unit_of(const grid_run *run, int first, const float *levels) {
    float worst = 0;
    for (int i = first; i < first + run->grid->length; i++) {
        const float value = run->value[i];
        const float far = fmaxf(value - levels[0], levels[run->grid->level_count - 1] - value);
        worst += times(times(run->weight[i], far), far);
    }
    return ldexpf(0.9375F, 31 - run->grid->length * run->digit_bits) / worst;
}

/* The cost of every way that half of a vector's digits could be. */
static void price_half(const grid_run *run, int first, const float *levels, float unit,
                       int32_t *costs) {
    costs[0] = 0;
    for (int i = 0, ways = 1; i < run->grid->length / 2; i++, ways <<= run->digit_bits) {
        for (int digit = run->grid->level_count - 1; digit >= 0; digit--) {
            const float miss = run->value[first + i] - levels[digit];
            const int32_t cost = (int32_t)(run->weight[first + i] * unit * (miss * miss));
            for (int way = 0; way < ways; way++) costs[digit * ways + way] = costs[way] + cost;
        }
    }
}

static void find_entry(const grid_run *run, int first, const float *levels, uint8_t *digits) {
    const int half = run->grid->length / 2, half_bits = half * run->digit_bits;
    const float unit = unit_of(run, first, levels);
    int32_t low[UINT8_MAX + 1] = {0}, high[UINT8_MAX + 1] = {0}, best = INT32_MAX;
    price_half(run, first, levels, unit, low);
    price_half(run, first + half, levels, unit, high);
    for (int i = 0; i < run->grid->entry_count; i++) {
        const int entry = run->grid->entries[i];
        const int32_t cost = low[entry & ((1 << half_bits) - 1)] + high[entry >> half_bits];
        const int32_t ranked = cost << 2 * half_bits | entry;
        if (ranked < best) best = ranked;
    }
    for (int i = 0; i < run->grid->length; i++, best >>= run->digit_bits)
        digits[i] = (uint8_t)(best & ((1 << run->digit_bits) - 1));
}

/* The best codes with that sign bit. Returns their error. */
static float encode_as(const grid_run *run, int sign, uint8_t *codes) {
    const int count = run->scheme->format.vectors.run, least = sign << run->digit_bits;
    const float *levels = run->scheme->levels + least;
    for (int first = 0; first < count; first += run->grid->length)
        find_entry(run, first, levels, codes + first);
    float error = 0;
    for (int i = 0; i < count; i++) {
        const float miss = run->value[i] - levels[codes[i]];
        error += times(times(run->weight[i], miss), miss);
        codes[i] |= (uint8_t)least;
    }
    return error;
}

static void encode_shifted(const grid_run *run, uint8_t *codes) {
    uint8_t others[QL_LONGEST_GRID_BLOCK] = {0};
    if (encode_as(run, 1, others) < encode_as(run, 0, codes))
        memcpy(codes, others, (size_t)run->scheme->format.vectors.run);
}

static void encode_signed(grid_run *run, uint8_t *codes) {
    unsigned signs = 0;
    int cheapest = 0;
    for (int i = 0; i < QL_SIGNS_A_BYTE; i++) {
        signs |= (unsigned)(run->value[i] < 0) << i;
        run->value[i] = fabsf(run->value[i]);
        if (run->weight[i] * run->value[i] < run->weight[cheapest] * run->value[cheapest])
            cheapest = i;
    }
    if (run->scheme->format.vectors.sign_bits < QL_SIGNS_A_BYTE && __builtin_parity(signs)) {
        signs ^= 1U << cheapest;
        run->value[cheapest] = -run->value[cheapest];
    }
    encode_as(run, 0, codes);
    for (int i = 0; i < QL_SIGNS_A_BYTE; i++)
        codes[i] |= (uint8_t)((signs >> i & 1) << run->digit_bits);
}

void ql_grid_encode(const ql_scheme *scheme, const float *values, const float *weights, int count,
                    uint8_t *codes) {
    const int length = scheme->format.vectors.run;
    grid_run run = {scheme, ql_grid_of(scheme), .digit_bits = scheme->format.bits - 1};
    const float reach = QL_GRID_REACH * scheme->levels[run.grid->level_count - 1];
    for (int first = 0; first < count; first += length) {
        for (int i = 0; i < length; i++) {
            const float value = values[first + i];
            run.value[i] = isnan(value) ? 0 : fminf(fmaxf(value, -reach), reach);
            run.weight[i] = fminf(fmaxf(weights[first + i], 0x1p-60F), 0x1p60F);
        }
        if (scheme->shift > 0)
            encode_shifted(&run, codes + first);
        else
            encode_signed(&run, codes + first);
    }
}
