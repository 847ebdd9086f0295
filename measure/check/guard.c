#include "measure/check/guard.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void unmap(struct ql_mapping *mapping) {
    if (mapping->start) munmap(mapping->start, mapping->size + page_size());
    *mapping = (struct ql_mapping){0};
}

/* Untouched pages cost nothing and system calls do, so it maps far more than it needs. */
static bool make_room(struct ql_mapping *mapping, size_t needed) {
    enum { LEAST_PAGES = 128 };
    if (mapping->start && mapping->size >= needed) return true;
    unmap(mapping);
    size_t page = page_size(), size = (needed / page + LEAST_PAGES) * page;
    char *start =
        mmap(NULL, size + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return false;
    *mapping = (struct ql_mapping){start, size};
    return mprotect(start + size, page, PROT_NONE) == 0;
}

void *ql_pool_take(ql_pool *pool, size_t size) {
    if (pool->used == QL_POOL_BUFFERS || !make_room(&pool->mappings[pool->used], size)) {
        if (pool->out_of_memory) longjmp(*pool->out_of_memory, 1);
        abort();
    }
    const struct ql_mapping *mapping = &pool->mappings[pool->used++];
    return mapping->start + mapping->size - size;
}

void *ql_pool_copy(ql_pool *pool, const void *bytes, size_t size) {
    return memcpy(ql_pool_take(pool, size), bytes, size);
}

void ql_pool_close(ql_pool *pool) {
    for (size_t i = 0; i < QL_POOL_BUFFERS; i++) unmap(&pool->mappings[i]);
    pool->used = 0;
}

/* ---- Crashes ---- */

enum { CRASH_KINDS = 4 };
static const int crash_signals[CRASH_KINDS] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
static struct sigaction earlier_actions[CRASH_KINDS];
static _Thread_local sigjmp_buf *volatile trap;
static _Thread_local volatile sig_atomic_t trapped;

/* A crash anywhere else happens again on return, and then meets the earlier handler. */
static void on_crash(int signal_number) {
    trapped = signal_number;
    if (trap) siglongjmp(*trap, 1);
    for (int i = 0; i < CRASH_KINDS; i++) sigaction(crash_signals[i], &earlier_actions[i], NULL);
}

static void install_handlers(void) {
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_NODEFER};
    sigemptyset(&action.sa_mask);
    for (int i = 0; i < CRASH_KINDS; i++) sigaction(crash_signals[i], &action, &earlier_actions[i]);
}

int ql_trap_crash(void (*function)(void *), void *argument) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    sigjmp_buf here;
    trapped = 0;
    if (sigsetjmp(here, 0) == 0) {
        trap = &here;
        function(argument);
    }
    trap = NULL;
    return trapped;
}
