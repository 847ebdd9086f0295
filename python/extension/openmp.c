/* After each of torch's operations its OpenMP threads spin, waiting for the next. Threads of our
 * own would have to wake, and then fight them for the cores; so torch's layers borrow them. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "pool.h"

/* GOMP_parallel, which GNU's, LLVM's and Intel's runtimes all export. */
typedef void team_function(void (*member)(void *), void *data, unsigned threads, unsigned flags);

static team_function *_Atomic run_team;

/* GNU's runtime hangs in a forked child. */
static void forget_team(void) {
    run_team = NULL;
}

bool ql_adopt_openmp(const char *library) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD); /* kept, and so is the runtime */
    const void *symbol = handle ? dlsym(handle, "GOMP_parallel") : NULL;
    if (!symbol || pthread_atfork(NULL, NULL, forget_team) != 0) return false;
    team_function *function;
    memcpy(&function, &symbol, sizeof function);
    run_team = function;
    return true;
}

typedef struct team_job {
    qloom_task *task;
    void *argument;
    size_t count;
    atomic_size_t next, joined;
} team_job;

static void take_part(void *data) {
    team_job *job = data;
    const size_t worker = job->joined++;
    for (size_t index; (index = job->next++) < job->count;) job->task(job->argument, index, worker);
}

/* Always the whole team, since a runtime ends the threads that a smaller one leaves out. */
static void run(void *context, qloom_task *task, void *argument, size_t count) {
    team_job job = {task, argument, .count = count};
    run_team(take_part, &job, (unsigned)((const qloom_parallel *)context)->workers, 0);
}

const qloom_parallel *ql_openmp_parallel(qloom_parallel *parallel, size_t workers) {
    if (!ql_pool_parallel(parallel, workers)) return NULL;
    if (run_team) parallel->run = run;
    return parallel;
}
