/* Allocation for the file commands. Running out ends the process, with a message. */
#ifndef QL_MEMORY_H
#define QL_MEMORY_H

#include <stddef.h>

_Noreturn void ql_out_of_memory(void);

/* Returns the result of an allocation, unless it is NULL. */
void *ql_need(void *allocated) __attribute__((returns_nonnull));

void *ql_allocate(size_t bytes) __attribute__((returns_nonnull));

/* Makes room for one more in an array that has only ever grown this way. */
void *ql_grow(void *array, size_t count, size_t item_bytes) __attribute__((returns_nonnull));

/* Returns a string to free. */
char *ql_format_text(const char *format, ...)
    __attribute__((format(printf, 1, 2), returns_nonnull));

#endif
