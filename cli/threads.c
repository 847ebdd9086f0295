/* The command's parallel-for. */
#include <omp.h>

#include "cli/cli.h"

enum { MAX_THREADS = 1024 };

static void run_tasks(void *context, qloom_task *task, void *argument, size_t count) {
    (void)context;
#pragma omp parallel for schedule(dynamic) if (count > 1)
    for (size_t i = 0; i < count; i++) task(argument, i, (size_t)omp_get_thread_num());
}

qloom_parallel ql_openmp(int threads) {
    if (threads > 0) omp_set_num_threads(threads);
    return (qloom_parallel){
        .size = sizeof(qloom_parallel), .run = run_tasks, .workers = (size_t)omp_get_max_threads()};
}

bool ql_threads(const ql_arguments *arguments, qloom_parallel *parallel) {
    int64_t threads = 0;
    if (!ql_integer(arguments, "threads", 1, MAX_THREADS, &threads)) return false;
    *parallel = ql_openmp((int)threads);
    return true;
}
