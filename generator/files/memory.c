#include "files/memory.h"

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
    char *text = NULL;
    size_t length;
    FILE *stream = ql_need(open_memstream(&text, &length));
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stream, format, arguments);
    va_end(arguments);
    fclose(stream);
    return ql_need(text);
}
