/* A covering array, built greedily: start a scheme from a pair that none has yet, then set each
 * other factor to whichever value adds the most new pairs and still parses. */
#include <stdio.h>
#include <string.h>

#include "cells.h"
#include "measure/check/random.h"

enum { FACTORS = 11, MOST_VALUES = 32, TYPE = FACTORS - 1 };

/* The first value of each factor goes with nearly everything. */
static const char *const factors[FACTORS][MOST_VALUES] = {
    {"bits=8",
     "bits=1",
     "bits=2",
     "bits=3",
     "bits=4",
     "bits=5",
     "bits=6",
     "bits=7",
     "bits=9",
     "bits=10",
     "bits=11",
     "bits=12",
     "bits=13",
     "bits=14",
     "bits=15",
     "bits=16",
     "element=e4m3",
     "element=e5m2",
     "element=e2m1",
     "element=e2m3",
     "element=e3m2",
     "element=nf4",
     "element=table(3:-1:0.25:0.25:-2.5)",
     "element=table,bits=3",
     "element=table,bits=6",
     "element=apot(4:2)"},
    {"", "signed=true", "signed=false"},
    {"", "range=narrow", "range=full", "range=1:3"},
    {"", "zero=int", "zero=float", "zero=bias", "zero=int(u8)", "zero=int(i16)", "zero=int(i32)",
     "zero=int(i64)"},
    {"block=32", "block=tensor", "block=token", "block=channel", "block=5", "block=8", "block=16",
     "block=48", "block=128", "block=4x16", "block=map"},
    {"", "axis=0", "axis=1", "axis=-2", "axis=flat", "axis=1:2"},
    {"", "pack_axis=0", "pack_axis=-1", "pack_axis=flat"},
    {"", "store=u32", "store=native"},
    {"", "scale=f16", "scale=bf16", "scale=f64", "scale=e8m0", "scale=e4m3", "scale=input"},
    /* Between them, with the default one, these recipes use every operator. */
    {"", "recipe=(scale = ext / -3; r = scale == 0 ? 0 : 1 / scale; q = away(x * r))",
     "recipe=(scale = sqrt(amax) / highest; t = x / stored(scale);"
     " q = x < 0 && !(t <= -3) || t >= 5 ? floor(t) : ceil(t))",
     "recipe=(scale = (f64(max) - f64(min)) / 37; t = f64(x) * (1 / scale) + 0.25;"
     " q = t; y = f32(even(t) * scale))",
     "recipe=(scale = bf16(f16(amax) / highest); q = trunc(input(x / scale) + copysign(0.5, x));"
     " y = e4m3(x) * e8m0(amax))",
     "recipe=(unit = binade(amax); mean = f32(total(abs(x) / unit * 1024) / n) * unit / 1024;"
     " scale = max(abs(x - mean)) / highest; q = clamp(x, -mean, 3 * mean) / scale)",
     "recipe=(scale = amax / max(highest, -lowest); q = nearest(x, stored(scale)))",
     "recipe=(dx = x >= min && x <= max ? g * 0.5 : -g; dmin = x <= min ? g : 0;"
     " dmax = x >= max ? g : 0)",
     "recipe=(scale = highest / amax; q = x * scale),decode=(level / scale)"},
    [TYPE] = {"", "", ""}, /* in the order of qloom_type */
};

typedef struct choice {
    int value[FACTORS];
} choice;

typedef struct pair {
    int a, b; /* factors */
} pair;

typedef struct builder {
    ql_cells *list;
    ql_random random;
    bool covered[FACTORS][MOST_VALUES][FACTORS][MOST_VALUES];
} builder;

static int value_count(int factor) {
    int count = 0;
    while (factors[factor][count]) count++;
    return count;
}

static ql_cell cell_of(const choice *chosen) {
    ql_cell cell = {.type = (qloom_type)chosen->value[TYPE]};
    for (int factor = 0; factor < FACTORS; factor++) {
        const char *keys = factors[factor][chosen->value[factor]];
        size_t length = strlen(cell.scheme);
        if (*keys)
            snprintf(cell.scheme + length, sizeof cell.scheme - length, "%s%s", length ? "," : "",
                     keys);
    }
    return cell;
}

static bool parses(const choice *chosen) {
    return ql_is_scheme(cell_of(chosen).scheme);
}

/* Some pairs need a third value, as axis=1:2 needs block=token. */
static bool make_valid(choice *chosen, pair fixed) {
    if (parses(chosen)) return true;
    for (int factor = 0; factor < TYPE; factor++) {
        if (factor == fixed.a || factor == fixed.b) continue;
        for (int value = value_count(factor) - 1; value > 0; value--) {
            chosen->value[factor] = value;
            if (parses(chosen)) return true;
        }
        chosen->value[factor] = 0;
    }
    return false;
}

static int new_pairs(const builder *work, const choice *chosen, int factor) {
    int count = 0;
    for (int other = 0; other < FACTORS; other++)
        count += !work->covered[factor][chosen->value[factor]][other][chosen->value[other]];
    return count;
}

static void improve(builder *work, choice *chosen, int factor) {
    size_t order[MOST_VALUES], count = (size_t)value_count(factor);
    ql_shuffle(&work->random, order, count);
    choice candidate = *chosen;
    int best = -1;
    for (size_t i = 0; i < count; i++) {
        candidate.value[factor] = (int)order[i];
        int gain = new_pairs(work, &candidate, factor);
        if (gain <= best || !parses(&candidate)) continue;
        best = gain;
        *chosen = candidate;
    }
}

static void cover(builder *work, choice chosen, pair fixed) {
    if (!make_valid(&chosen, fixed)) return;
    size_t order[FACTORS];
    for (int round = 0; round < 2; round++) {
        ql_shuffle(&work->random, order, FACTORS);
        for (int i = 0; i < FACTORS; i++)
            if ((int)order[i] != fixed.a && (int)order[i] != fixed.b)
                improve(work, &chosen, (int)order[i]);
    }
    for (int a = 0; a < FACTORS; a++)
        for (int b = 0; b < FACTORS; b++)
            work->covered[a][chosen.value[a]][b][chosen.value[b]] = true;
    ql_cell cell = cell_of(&chosen);
    ql_add_cell(work->list, cell.scheme, cell.type);
}

static void cover_factors(builder *work, pair fixed) {
    for (int i = 0; factors[fixed.a][i]; i++) {
        for (int j = 0; factors[fixed.b][j]; j++) {
            choice chosen = {{0}};
            chosen.value[fixed.a] = i;
            chosen.value[fixed.b] = j;
            if (!work->covered[fixed.a][i][fixed.b][j]) cover(work, chosen, fixed);
        }
    }
}

const char *ql_add_pairs(ql_cells *list, uint64_t seed) {
    builder work = {.list = list, .random = {seed}};
    for (int a = 0; a < FACTORS; a++)
        for (int b = a + 1; b < FACTORS; b++) cover_factors(&work, (pair){a, b});

    for (int factor = 0; factor < FACTORS; factor++)
        for (int value = 0; factors[factor][value]; value++)
            if (!work.covered[factor][value][factor][value]) return factors[factor][value];
    return NULL;
}
