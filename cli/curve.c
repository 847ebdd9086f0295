/* qloom plan --curve: the divergence that a budget expects at each size. */
#include <math.h>
#include <string.h>

#include "cli/budget.h"

static json_t *point_of(const ql_budget *budget, ql_bill bill) {
    return json_pack("{s:I, s:f, s:f, s:o*}", "bytes", (json_int_t)bill.bytes, "bits",
                     ql_bits_chosen(budget), "divergence", bill.divergence, "tokens_per_second",
                     bill.seconds > 0 ? json_real(1 / bill.seconds) : NULL);
}

/* From the smallest choice, in steps of a quarter of a bit, to where little is left to gain. */
static json_t *trace(ql_budget *budget, double seconds) {
    enum { MOST_BITS = 9 };
    json_t *points = json_array();
    int64_t bytes = ql_spend(budget, 0, INFINITY).bytes;
    const int64_t most = budget->rest.bytes + MOST_BITS * budget->weights / 8;
    double least = INFINITY;
    do {
        const ql_bill bill = ql_spend(budget, bytes, seconds);
        if (bill.seconds > seconds || bill.divergence >= least) continue;
        least = bill.divergence;
        json_array_append_new(points, point_of(budget, bill));
    } while ((bytes += budget->weights / 32 + 1) < most);
    return points;
}

static double number_in(const json_t *point, const char *key) {
    return json_number_value(json_object_get(point, key));
}

/* A bar grows by one # for each 2^(1/4) of divergence. */
static void draw(const json_t *points) {
    static const char bar[] = "############################################################";
    const double top = number_in(json_array_get(points, 0), "divergence");
    printf("%9s %6s %11s\n", "size", "bits", "expected KL");
    for (size_t i = 0; i < json_array_size(points); i++) {
        const json_t *point = json_array_get(points, i);
        const double divergence = number_in(point, "divergence");
        const double length = fmax((double)strlen(bar) + 4 * log2(divergence / top), 0);
        printf("%9s %6.2f %11.3g  %.*s\n", ql_size_label((int64_t)number_in(point, "bytes")).text,
               number_in(point, "bits"), divergence, (int)length, bar);
    }
}

int ql_print_curve(const ql_budgeting *job) {
    ql_budget budget = {.counts_file = true};
    qloom_error error;
    json_t *points = ql_measure_offers(job, &budget, &error)
                         ? trace(&budget, ql_seconds_allowed(job->arguments))
                         : NULL;
    ql_free_budget(&budget);
    if (!points) return ql_complain("%s", error.message);
    if (json_array_size(points) == 0) {
        json_decref(points);
        return ql_complain("the speed is too high: with these schemes, no size reaches it");
    }
    if (ql_flag(job->arguments, "json")) return ql_print_json(json_pack("{s:o}", "curve", points));
    draw(points);
    json_decref(points);
    return QL_EXIT_OK;
}
