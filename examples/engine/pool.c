#include "pool.h"

#include <pthread.h>
#include <stdbool.h>

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t threads[WORKERS];
    size_t workers;
    qloom_task *task;
    void *argument;
    size_t count, taken, finished;
    bool stopping;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* Called with the lock held. */
static void run_tasks(size_t worker) {
    while (pool.taken < pool.count) {
        const size_t index = pool.taken++;
        pthread_mutex_unlock(&pool.lock);
        pool.task(pool.argument, index, worker);
        pthread_mutex_lock(&pool.lock);
        if (++pool.finished == pool.count) pthread_cond_broadcast(&pool.changed);
    }
}

static void *serve(void *thread) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        run_tasks((size_t)((pthread_t *)thread - pool.threads));
        if (pool.stopping) break;
        pthread_cond_wait(&pool.changed, &pool.lock);
    }
    pthread_mutex_unlock(&pool.lock);
    return NULL;
}

static void parallel_for(void *context, qloom_task *task, void *argument, size_t count) {
    (void)context;
    pthread_mutex_lock(&pool.lock);
    pool.task = task;
    pool.argument = argument;
    pool.count = count;
    pool.taken = pool.finished = 0;
    pthread_cond_broadcast(&pool.changed);
    run_tasks(0);
    while (pool.finished < count) pthread_cond_wait(&pool.changed, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

qloom_parallel start_pool(void) {
    pool.stopping = false;
    for (pool.workers = 1; pool.workers < WORKERS; pool.workers++) {
        pthread_t *thread = &pool.threads[pool.workers];
        if (pthread_create(thread, NULL, serve, thread) != 0) break;
    }
    return (qloom_parallel){
        .size = sizeof(qloom_parallel), .run = parallel_for, .workers = pool.workers};
}

void stop_pool(void) {
    pthread_mutex_lock(&pool.lock);
    pool.stopping = true;
    pthread_cond_broadcast(&pool.changed);
    pthread_mutex_unlock(&pool.lock);
    for (size_t i = 1; i < pool.workers; i++) pthread_join(pool.threads[i], NULL);
}
