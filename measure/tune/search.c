/* A few rounds pick the most promising value, which must then win two duels of fresh rounds.
 * The best of several noisy readings is biased, so it never decides anything by itself. */
#include "measure/tune/search.h"

#include <math.h>
#include <stdlib.h>

/* Of two equal values, a given one wins ten rounds of eleven once in 170 duels. */
enum { SCREENING_ROUNDS = 3, DUELS = 2, DUEL_ROUNDS = 11, WINNING_ROUNDS = 10 };

static const double LEAST_GAIN = 1.02;

static int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The median speedup over the default, or 0 unless it is sure. They take turns at going first. */
static double duel(int value, ql_time_value *seconds, void *context) {
    double speedups[DUEL_ROUNDS];
    for (int round = 0; round < DUEL_ROUNDS; round++) {
        double taken[2];
        for (int turn = round; turn < round + 2; turn++)
            taken[turn % 2] = seconds(context, turn % 2 ? value : 0);
        speedups[round] = taken[0] / taken[1];
    }
    qsort(speedups, DUEL_ROUNDS, sizeof *speedups, compare_doubles);
    return speedups[DUEL_ROUNDS - WINNING_ROUNDS] > 1 ? speedups[DUEL_ROUNDS / 2] : 0;
}

int ql_best_value(const int *values, ql_time_value *seconds, void *context, double *speedup) {
    int best = 0;
    double least = INFINITY;
    for (int round = 0; round < SCREENING_ROUNDS; round++) {
        for (const int *value = values; *value; value++) {
            const double taken = seconds(context, *value);
            if (taken < least) best = *value;
            least = fmin(least, taken);
        }
    }
    for (int i = 0; i < DUELS; i++) {
        *speedup = duel(best, seconds, context);
        if (*speedup < LEAST_GAIN) return 0;
    }
    return best;
}
