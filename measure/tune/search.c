/* A few rounds pick a knob's most promising value, which must then win a duel of fresh rounds.
 * The best of several noisy readings is biased, so it never decides anything by itself. */
#include "measure/tune/search.h"

#include <math.h>
#include <stdlib.h>

#include "format/format.h"

/* Of two equal variants, a given one wins ten rounds of eleven once in 170 duels. */
enum { SCREENING_ROUNDS = 3, DUEL_ROUNDS = 11, WINNING_ROUNDS = 10 };

static const double LEAST_GAIN = 1.02, GREATEST_LOSS = 0.99;

static int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The challenger's speedup in each round, ascending. They take turns at going first. */
static void duel_on(const ql_subject *subject, const ql_tuning *const pair[2], ql_case which,
                    double speedups[DUEL_ROUNDS]) {
    for (int round = 0; round < DUEL_ROUNDS; round++) {
        double seconds[2];
        for (int turn = round; turn < round + 2; turn++)
            seconds[turn % 2] = subject->seconds(subject->context, pair[turn % 2], which);
        speedups[round] = seconds[0] / seconds[1];
    }
    qsort(speedups, DUEL_ROUNDS, sizeof *speedups, compare_doubles);
}

/* Whether the challenger is surely faster on one of the `hoped` cases, and slower on no case. */
static bool wins(const ql_subject *subject, const ql_tuning *holder, const ql_tuning *challenger,
                 unsigned hoped, double median[QL_CASES]) {
    const ql_tuning *const pair[2] = {holder, challenger};
    bool gains = false;
    for (ql_case which = 0; which < QL_CASES; which++) {
        if (!(subject->cases >> which & 1)) continue;
        if (!gains && hoped >> which == 0) return false;
        double speedups[DUEL_ROUNDS];
        duel_on(subject, pair, which, speedups);
        median[which] = speedups[DUEL_ROUNDS / 2];
        if (median[which] < GREATEST_LOSS) return false;
        gains |= (hoped >> which & 1) && median[which] >= LEAST_GAIN &&
                 speedups[DUEL_ROUNDS - WINNING_ROUNDS] > 1;
    }
    return gains;
}

/* The first variant is the holder. */
typedef struct lineup {
    ql_tuning variant[QL_MOST_VALUES + 1];
    int count;
} lineup;

static qloom_status line_up(const ql_subject *subject, const ql_knob *knob, lineup *variants,
                            qloom_error *error) {
    for (const int *value = knob->values; *value; value++) {
        ql_tuning variant = variants->variant[0];
        ql_turn_knob(&variant, knob, *value);
        const qloom_status status = subject->check(subject->context, &variant, error);
        if (status == QLOOM_NO_KERNEL) continue;
        QL_TRY(status);
        variants->variant[variants->count++] = variant;
    }
    return QLOOM_OK;
}

/* Multiplies each variant's score by its best time. */
static void screen_on(const ql_subject *subject, const lineup *variants, ql_case which,
                      double *score) {
    double best[QL_MOST_VALUES + 1];
    for (int i = 0; i < variants->count; i++) best[i] = INFINITY;
    for (int round = 0; round < SCREENING_ROUNDS; round++)
        for (int i = 0; i < variants->count; i++)
            best[i] =
                fmin(best[i], subject->seconds(subject->context, &variants->variant[i], which));
    for (int i = 0; i < variants->count; i++) score[i] *= best[i];
}

/* The variant that deserves a duel, or else the holder. */
static int screen(const ql_subject *subject, const lineup *variants, unsigned cases) {
    double score[QL_MOST_VALUES + 1];
    for (int i = 0; i <= QL_MOST_VALUES; i++) score[i] = i == 0 ? 1 : LEAST_GAIN;
    for (ql_case which = 0; which < QL_CASES; which++)
        if (cases >> which & 1) screen_on(subject, variants, which, score);
    int best = 0;
    for (int i = 1; i < variants->count; i++)
        if (score[i] < score[best]) best = i;
    return best;
}

qloom_status ql_search_tuning(const ql_subject *subject, ql_finding *finding, qloom_error *error) {
    const ql_tuning defaults = {0};
    ql_finding found = {0};
    *finding = found;
    QL_TRY(subject->check(subject->context, &defaults, error));
    for (const ql_knob *knob = ql_knobs; knob->name; knob++) {
        const unsigned cases = knob->cases & subject->cases;
        if (knob->op != subject->op || !cases) continue;
        lineup variants = {{found.tuning}, 1};
        QL_TRY(line_up(subject, knob, &variants, error));
        const int best = variants.count > 1 ? screen(subject, &variants, cases) : 0;
        if (!best || !wins(subject, &found.tuning, &variants.variant[best], cases, found.speedup))
            continue;
        found.tuning = variants.variant[best];
        found.beats_default = true;
    }
    /* Small losses may have added up, and a gain that was chosen for being large is overstated. */
    if (found.beats_default &&
        wins(subject, &defaults, &found.tuning, subject->cases, found.speedup))
        *finding = found;
    return QLOOM_OK;
}
