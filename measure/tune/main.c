/* The timing program that `qloom tune --emit` writes. Build it and run it on the target:
 *
 *     cc -O2 -std=gnu11 -ffp-contract=off *.c -lm -o tune
 *     ./tune [SECONDS] > my.profile */
#include <stdlib.h>

#include "measure/timing/timing.h"
#include "measure/tune/tune.h"

int ql_tune_main(int argc, char **argv, ql_tune_request request, const char *const (*texts)[2]) {
    char *end = "";
    if (argc > 1) request.budget = strtod(argv[1], &end);
    if (argc > 2 || *end || !(request.budget > 0)) {
        fprintf(stderr, "usage: %s [SECONDS] > PROFILE\n", argv[0]);
        return 2;
    }
    qloom_scheme *schemes = calloc(request.count, sizeof *schemes);
    ql_named_scheme *named = calloc(request.count, sizeof *named);
    qloom_error error = {"out of memory"};
    bool ok = schemes && named;
    for (size_t i = 0; ok && i < request.count; i++) {
        named[i] = (ql_named_scheme){texts[i][0], &schemes[i]};
        ok = qloom_scheme_parse(&schemes[i], texts[i][1], &error) == QLOOM_OK;
    }
    request.schemes = named;
    request.now = ql_now;
    request.stopwatch = ql_thread_time;
    request.progress = stderr;
    ql_profile profile = {0};
    ok = ok && ql_tune(&request, &profile, &error) == QLOOM_OK;
    if (ok) ql_profile_write(&profile, stdout);
    ql_profile_free(&profile);
    free(schemes);
    free(named);
    if (ok && fflush(stdout) == 0) return EXIT_SUCCESS;
    fprintf(stderr, "%s: %s\n", argv[0], ok ? "cannot write the profile" : error.message);
    return EXIT_FAILURE;
}
