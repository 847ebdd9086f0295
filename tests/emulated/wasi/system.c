/* What the runner needs and WASI lacks. With no guard pages, a read past a buffer goes unseen here;
 * with no dynamic linker, the pack takes the place of the library's own kernels. */
#include <stdlib.h>
#include <string.h>

#include "api/registry.h"
#include "measure/check/guard.h"

extern const ql_table qloom_pack;
const ql_table *const ql_builtin_tables[] = {&qloom_pack, NULL};

/* Each buffer ends where its memory does, and so is aligned as it would be before a guard page. */
void *ql_pool_take(ql_pool *pool, size_t size) {
    enum { PAGE = 4096 };
    if (pool->used == QL_POOL_BUFFERS) abort();
    struct ql_mapping *mapping = &pool->mappings[pool->used++];
    if (mapping->size <= size) {
        free(mapping->start);
        mapping->size = (size / PAGE + 1) * PAGE;
        mapping->start = aligned_alloc(PAGE, mapping->size);
        if (!mapping->start) abort();
    }
    return mapping->start + mapping->size - size;
}

void *ql_pool_copy(ql_pool *pool, const void *bytes, size_t size) {
    return memcpy(ql_pool_take(pool, size), bytes, size);
}

void ql_pool_close(ql_pool *pool) {
    for (size_t i = 0; i < QL_POOL_BUFFERS; i++) free(pool->mappings[i].start);
    *pool = (ql_pool){0};
}

/* A trap ends the program, and the engine says where. */
int ql_trap_crash(void (*function)(void *), void *argument) {
    function(argument);
    return 0;
}
