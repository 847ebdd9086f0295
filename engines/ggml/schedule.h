/* A schedule is a ggml graph in which the nodes that qloom serves have given way to steps. A step
 * is a custom operation, so ggml runs it on its own threads, with a barrier after it. */
#ifndef QG_SCHEDULE_H
#define QG_SCHEDULE_H

#include <stdatomic.h>

#include "host.h"
#include "qloom.h"

typedef struct qg_schedule qg_schedule;
typedef struct qg_step qg_step;

/* One thread, during one step. */
typedef struct qg_worker {
    qg_step *step;
    int index, threads;
    char *scratch;      /* its own */
    char *shared;       /* by all threads, and kept from one step to the next */
    int64_t begin, end; /* the piece that it claimed last */
} qg_worker;

/* An operation's state begins with this. */
struct qg_step {
    _Alignas(64) _Atomic int64_t claimed;
    _Alignas(64) void (*run)(qg_worker *worker);
    size_t scratch, shared; /* the bytes that it needs */
    qg_schedule *schedule;
    qg_step *previous;
    struct ggml_tensor node;
};

/* Adds steps for as many of the first nodes as it serves together, and returns that number. */
typedef int qg_planner(qg_schedule *schedule, struct ggml_tensor *const *nodes, int count);

/* Appends a copy of the `size` bytes of an operation's state. */
void qg_add_step(qg_schedule *self, const qg_step *state, size_t size);

/* Claims the next piece of `units`. Pieces shrink towards `least` as the work runs out, so that
 * there are few of them, and yet a slow thread holds the others up only briefly. */
bool qg_claim(qg_worker *worker, int64_t units, int64_t least);

/* Fails the whole graph. */
void qg_fail(qg_worker *worker, const char *message);

qg_schedule *qg_new_schedule(void);
void qg_free_schedule(qg_schedule *self);

/* Computes the graph on ggml's CPU back end. The schedule is kept while the graph is. */
enum ggml_status qg_compute(qg_schedule *self, ggml_backend_t cpu, struct ggml_cgraph *graph);

#endif
