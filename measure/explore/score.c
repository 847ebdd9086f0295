/* The figures that follow from a score, and which candidates nothing beats. */
#include <math.h>

#include "measure/explore/explore.h"

ql_score ql_total_of(const ql_attempt *cells, size_t count) {
    ql_score total = {0};
    for (size_t i = 0; i < count; i++) {
        const ql_score *score = &cells[i].score;
        total.matrices += score->matrices;
        total.elements += score->elements;
        total.bytes += score->bytes;
        total.signal += score->signal;
        total.noise += score->noise;
        total.largest = fmax(total.largest, score->largest);
        for (ql_speed speed = 0; speed < QL_SPEEDS; speed++)
            total.seconds[speed] += score->seconds[speed];
    }
    return total;
}

double ql_bits_per_weight(const ql_score *score) {
    return 8 * (double)score->bytes / (double)score->elements;
}

double ql_rmse(const ql_score *score) {
    return sqrt(score->noise / (double)score->elements);
}

double ql_sqnr(const ql_score *score) {
    return score->noise > 0 ? 10 * log10(score->signal / score->noise) : INFINITY;
}

double ql_rate(const ql_exploration *exploration, const ql_score *score, ql_speed speed) {
    const double per_weight[] = {
        [QL_QUANTIZING] = 1, [QL_ONE_ROW] = 2, [QL_BATCH] = 2 * (double)exploration->batch};
    return 1e-9 * per_weight[speed] * (double)score->elements / score->seconds[speed];
}

/* ---- Pareto fronts ---- */

bool ql_is_comparable(const ql_exploration *exploration, const ql_candidate *candidate) {
    for (size_t m = 0; m < exploration->matrix_count; m++)
        for (size_t i = 0; candidate->cells[m].misfit && i < exploration->candidate_count; i++)
            if (!exploration->candidates[i].cells[m].misfit) return false;
    return candidate->total.matrices > 0;
}

double ql_trade_off(const ql_exploration *exploration, const ql_score *score, ql_front front) {
    return front == QL_SIZE_FRONT ? ql_bits_per_weight(score)
                                  : ql_rate(exploration, score, QL_ONE_ROW);
}

/* Lower is better; NaN if it is unknown. */
static double cost_of(const ql_score *score, ql_front front) {
    return front == QL_SIZE_FRONT ? (double)score->bytes : score->seconds[QL_ONE_ROW];
}

static bool beats(const ql_score *one, const ql_score *other, ql_front front) {
    const double cost = cost_of(one, front), other_cost = cost_of(other, front);
    return cost <= other_cost && one->noise <= other->noise &&
           (cost < other_cost || one->noise < other->noise);
}

void ql_mark_fronts(ql_exploration *exploration) {
    ql_candidate *first = exploration->candidates, *end = first + exploration->candidate_count;
    for (ql_front front = 0; front < QL_FRONTS; front++) {
        for (ql_candidate *c = first; c < end; c++)
            c->on_front[front] =
                ql_is_comparable(exploration, c) && !isnan(cost_of(&c->total, front));
        /* Whatever a beaten candidate beats, the one that beat it beats too. */
        for (ql_candidate *c = first; c < end; c++)
            for (const ql_candidate *rival = first; rival < end; rival++)
                if (rival->on_front[front] && beats(&rival->total, &c->total, front))
                    c->on_front[front] = false;
    }
}
