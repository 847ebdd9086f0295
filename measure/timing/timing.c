#include "measure/timing/timing.h"

#include <math.h>
#include <time.h>

/* Below this a reading says more about the clock than about the run. */
static const double CLOCK_RESOLUTION = 1e-7;

static double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

double ql_now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double ql_thread_time(void) {
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

static void take_turn(ql_timed *timed, double batch_seconds) {
    const long runs = 1 + (long)(batch_seconds / fmax(timed->seconds, CLOCK_RESOLUTION));
    if (runs > 1) timed->run(timed->context); /* wins the cache back from the previous turn */
    const double start = ql_now();
    for (long i = 0; i < runs; i++) timed->run(timed->context);
    timed->seconds = fmin(timed->seconds, (ql_now() - start) / (double)runs);
}

void ql_time(ql_timed *timed, size_t count, ql_effort effort) {
    for (size_t i = 0; i < count; i++) timed[i].seconds = INFINITY;
    for (int round = 0; round < effort.rounds; round++)
        for (size_t i = 0; i < count; i++) take_turn(&timed[i], effort.batch_seconds);
}
