#include "pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { MAX_WORKERS = 256 };

typedef struct job {
    qloom_task *task;
    void *argument;
    size_t count, workers;
    atomic_size_t next;
    size_t joined, busy; /* pool threads that ever took part, and that still do; under the lock */
} job;

typedef struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t posted, left;
    size_t threads;
    job *open_job;
} thread_pool;

static thread_pool pool;

static void drain(job *job, size_t worker) {
    for (size_t index; (index = atomic_fetch_add(&job->next, 1)) < job->count;)
        job->task(job->argument, index, worker);
}

static bool wants_help(const job *job) {
    return job && job->joined + 1 < job->workers;
}

static void *serve(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (!wants_help(pool.open_job)) pthread_cond_wait(&pool.posted, &pool.lock);
        job *job = pool.open_job;
        size_t worker = ++job->joined;
        job->busy++;
        pthread_mutex_unlock(&pool.lock);
        drain(job, worker);
        pthread_mutex_lock(&pool.lock);
        if (--job->busy == 0) pthread_cond_broadcast(&pool.left);
    }
    return unused;
}

/* If the system refuses a thread, the others do its share. */
static void grow(size_t threads) {
    pthread_attr_t attributes;
    if (pool.threads >= threads || pthread_attr_init(&attributes) != 0) return;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    while (pool.threads < threads && pthread_create(&thread, &attributes, serve, NULL) == 0)
        pool.threads++;
    pthread_attr_destroy(&attributes);
}

static void post(job *job) {
    pthread_mutex_lock(&pool.lock);
    if (!pool.open_job) {
        grow(job->workers - 1);
        pool.open_job = job;
        for (size_t i = 1; i < job->workers; i++) pthread_cond_signal(&pool.posted);
    }
    pthread_mutex_unlock(&pool.lock);
}

/* Waits only for threads that joined, so one that is slow to wake delays nobody. */
static void finish(const job *job) {
    pthread_mutex_lock(&pool.lock);
    if (pool.open_job == job) pool.open_job = NULL;
    while (job->busy > 0) pthread_cond_wait(&pool.left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

static void run(void *context, qloom_task *task, void *argument, size_t count) {
    size_t workers = ((const qloom_parallel *)context)->workers;
    job job = {task, argument, count, .workers = workers < count ? workers : count};
    if (count > 1) post(&job);
    drain(&job, 0);
    if (count > 1) finish(&job);
}

/* A forked child has none of its parent's threads, and may have been given a held lock. */
static void reset(void) {
    pool = (thread_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                         .posted = PTHREAD_COND_INITIALIZER,
                         .left = PTHREAD_COND_INITIALIZER};
}

static void initialize(void) {
    reset();
    pthread_atfork(NULL, NULL, reset);
}

const qloom_parallel *ql_pool_parallel(qloom_parallel *parallel, size_t workers) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (workers <= 1) return NULL;
    pthread_once(&once, initialize);
    *parallel = (qloom_parallel){sizeof *parallel, run, parallel,
                                 workers < MAX_WORKERS ? workers : MAX_WORKERS};
    return parallel;
}
