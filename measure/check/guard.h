/* Memory that ends at an unmapped page, and a way to survive touching that page. */
#ifndef QL_CHECK_GUARD_H
#define QL_CHECK_GUARD_H

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>

enum { QL_POOL_BUFFERS = 128 };

/* A stack of buffers. Start from zero; lowering `used` frees the latest for reuse. */
typedef struct ql_pool {
    jmp_buf *out_of_memory; /* where to go when there is none; NULL aborts */
    size_t used;
    struct ql_mapping {
        char *start;
        size_t size; /* up to the guard page */
    } mappings[QL_POOL_BUFFERS];
} ql_pool;

/* `size` bytes with any contents, the last of them next to a guard page. */
void *ql_pool_take(ql_pool *pool, size_t size);
void *ql_pool_copy(ql_pool *pool, const void *bytes, size_t size);

void ql_pool_close(ql_pool *pool);

/* Calls the function. Returns the signal by which it crashed, or 0. */
int ql_trap_crash(void (*function)(void *), void *argument);

#endif
