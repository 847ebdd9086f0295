#include "models/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void ql_out_of_memory(void) {
    fputs("qloom: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

void *ql_need(void *allocated) {
    if (!allocated) ql_out_of_memory();
    return allocated;
}

void *ql_allocate(size_t bytes) {
    return ql_need(malloc(bytes ? bytes : 1));
}

void *ql_grow(void *array, size_t count, size_t item_bytes) {
    /* The capacity is implied: the least power of two that holds the count. */
    if (count & (count - 1)) return array;
    return ql_need(realloc(array, (count ? 2 * count : 1) * item_bytes));
}

char *ql_format_text(const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = ql_allocate(size);
    vsnprintf(text, size, format, again);
    va_end(again);
    va_end(arguments);
    return text;
}
