/* Peers are loaded at run time, so that several builds of one library can race in one process. */
#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>

#include "bench.h"

void *ql_open_library(const char *directory, const char *file) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s%s", directory ? directory : "", directory ? "/" : "", file);
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library) ql_die("cannot load a peer: %s", dlerror());
    return library;
}

ql_function *ql_find_function(void *library, const char *format, ...) {
    char name[QL_MAX_NAME];
    va_list values;
    va_start(values, format);
    vsnprintf(name, sizeof name, format, values);
    va_end(values);

    const void *symbol = dlsym(library, name);
    ql_function *function = NULL;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

ql_function *ql_need_function(void *library, const char *name) {
    ql_function *function = ql_find_function(library, "%s", name);
    if (!function) ql_die("a peer's library has no function %s", name);
    return function;
}
