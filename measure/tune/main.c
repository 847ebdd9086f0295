/* The timing program that `qloom tune --emit` writes. Build it and run it on the target:
 *
 *     cc -O2 -std=gnu11 -ffp-contract=off *.c -lm -o tune
 *     ./tune [SECONDS] > my.profile */
#include <stdlib.h>

#include "measure/timing/timing.h"
#include "measure/tune/tune.h"

static bool read_budget(int argc, char **argv, double *budget) {
    if (argc < 2) return true;
    char *end = NULL;
    *budget = strtod(argv[1], &end);
    return argc == 2 && !*end && *budget > 0;
}

static qloom_status tune(double budget, qloom_scheme *schemes, ql_named_scheme *named,
                         qloom_error *error) {
    const ql_tune_order *order = &ql_emitted_order;
    for (size_t i = 0; i < order->count; i++) {
        const qloom_status status = qloom_scheme_parse(&schemes[i], order->schemes[i][1], error);
        if (status) return status;
        named[i] = (ql_named_scheme){order->schemes[i][0], &schemes[i]};
    }
    const ql_tune_request request = {.schemes = named,
                                     .count = order->count,
                                     .isa = order->isa,
                                     .ops = order->ops,
                                     .types = order->types,
                                     .budget = budget,
                                     .now = ql_now,
                                     .stopwatch = ql_thread_time,
                                     .progress = stderr};
    ql_profile profile = {0};
    const qloom_status status = ql_tune(&request, &profile, error);
    if (!status) ql_profile_write(&profile, stdout);
    ql_profile_free(&profile);
    return status;
}

int main(int argc, char **argv) {
    double budget = ql_emitted_order.budget;
    if (!read_budget(argc, argv, &budget)) {
        fprintf(stderr, "usage: %s [SECONDS] > PROFILE\n", argv[0]);
        return 2;
    }
    qloom_scheme *schemes = calloc(ql_emitted_order.count, sizeof *schemes);
    ql_named_scheme *named = calloc(ql_emitted_order.count, sizeof *named);
    qloom_error error = {"out of memory"};
    const bool tuned = schemes && named && tune(budget, schemes, named, &error) == QLOOM_OK;
    free(schemes);
    free(named);
    if (tuned && fflush(stdout) == 0) return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n", argv[0], tuned ? "cannot write the profile" : error.message);
    return EXIT_FAILURE;
}
