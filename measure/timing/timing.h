/* The stopwatch behind `qloom bench` and the benchmarks. */
#ifndef QL_TIMING_H
#define QL_TIMING_H

#include <stddef.h>

typedef struct ql_timed {
    void (*run)(void *context);
    void *context;
    double seconds; /* of one run, in the best round */
} ql_timed;

typedef struct ql_effort {
    int rounds;
    double batch_seconds; /* runs shorter than this are timed in batches that fill it */
} ql_effort;

/* Seconds on a clock that never goes back. */
double ql_now(void);

/* Seconds for which the calling thread has run, which leaves out other processes' turns. */
double ql_thread_time(void);

/* In each round they all take a turn, so that a machine whose speed drifts treats them alike. */
void ql_time(ql_timed *timed, size_t count, ql_effort effort);

#endif
