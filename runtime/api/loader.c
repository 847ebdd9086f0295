/* Loads kernel packs. Without QL_PACK_LOADER the library uses no dynamic linker. */
#include <stdio.h>
#include <string.h>

#include "api/registry.h"

#if !defined(QL_PACK_LOADER)

qloom_status qloom_load_pack(const char *path, qloom_error *error) {
    (void)path;
    return ql_fail(error, QLOOM_BAD_PACK,
                   "this qloom was built without the pack loader; build it with -Dpacks=true");
}

#else

#if defined(_WIN32)
#include <windows.h>

static void *open_library(const char *path, qloom_error *error) {
    HMODULE library = LoadLibraryA(path);
    if (!library)
        ql_fail(error, QLOOM_BAD_PACK, "cannot load the pack %s: Windows error %lu", path,
                GetLastError());
    return library;
}

static const ql_table *find_table(void *library) {
    return (const void *)GetProcAddress(library, "qloom_pack");
}

static void close_library(void *library) {
    FreeLibrary(library);
}

#else
#include <dlfcn.h>

static void *open_library(const char *path, qloom_error *error) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) ql_fail(error, QLOOM_BAD_PACK, "cannot load the pack %s: %s", path, dlerror());
    return library;
}

static const ql_table *find_table(void *library) {
    return dlsym(library, "qloom_pack");
}

static void close_library(void *library) {
    dlclose(library);
}
#endif

qloom_status qloom_load_pack(const char *path, qloom_error *error) {
    if (!path || !*path) return ql_fail(error, QLOOM_BAD_ARGUMENT, "the pack's path is empty");

    /* A bare name means a file here, not one on the system's library path. */
    char here[FILENAME_MAX];
    const bool is_bare = !strpbrk(path, "/\\");
    if (is_bare && (size_t)snprintf(here, sizeof here, "./%s", path) >= sizeof here)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "the pack's name is too long");

    void *library = open_library(is_bare ? here : path, error);
    if (!library) return QLOOM_BAD_PACK;
    const ql_table *table = find_table(library);
    const qloom_status status =
        table ? ql_add_pack(table, path, error)
              : ql_fail(error, QLOOM_BAD_PACK,
                        "%s is not a kernel pack; build one from `qloom gen --pack`", path);
    /* Kernels point into an accepted pack, so it stays loaded. */
    if (status != QLOOM_OK) close_library(library);
    return status;
}

#endif
