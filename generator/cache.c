#include "generator/cache.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/syscall.h>
#endif

#include "base/hash.h"

#define WORKSHOP_PREFIX "qloom-workshop-"

enum { KEY_DIGITS = 16, USUAL_MEGABYTES = 512, ABANDONED_AFTER_SECONDS = 24 * 3600 };

/* ---- Where it is ---- */

static const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static bool make_cache(ql_path *path, const char *parent, const char *name, qloom_error *error) {
    return ql_format_path(path, error, "%s%s", parent, name) &&
           ql_make_directories(path->text, 0700, error);
}

/* Services and containers often have no home to write to. */
static bool choose_directory(ql_path *path, qloom_error *error) {
    const char *chosen = setting("QLOOM_CACHE", NULL), *home = setting("HOME", NULL);
    const char *caches = setting("XDG_CACHE_HOME", "");
    if (chosen) return make_cache(path, chosen, "", error);
    if (*caches == '/' && make_cache(path, caches, "/qloom", error)) return true;
    if (home && make_cache(path, home, "/.cache/qloom", error)) return true;
    char name[48];
    snprintf(name, sizeof name, "/qloom-cache-%ld", (long)geteuid());
    return make_cache(path, setting("TMPDIR", "/tmp"), name, error);
}

static bool is_private(const struct stat *status) {
    return status->st_uid == geteuid() && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

/* The path comes back absolute, so that no compiler takes it for an option. */
static bool open_directory(ql_path *directory, qloom_error *error) {
    ql_path chosen;
    struct stat status;
    if (!choose_directory(&chosen, error)) return false;
    if (!realpath(chosen.text, directory->text) || stat(directory->text, &status) != 0)
        return ql_system_failed(error, "open", chosen.text);
    return is_private(&status) ||
           QL_FAILED(error, "%s must be yours, and writable by you alone (chmod 700)", chosen.text);
}

bool ql_cache_locate(ql_cache_entry *entry, uint64_t key, uint64_t compiler, qloom_error *error) {
    qloom_error reason;
    if (!open_directory(&entry->directory, &reason))
        return QL_FAILED(error, "no kernel cache: %s; QLOOM_CACHE names another", reason.message);
    entry->key = key;
    return ql_format_path(&entry->path, error, "%s/%016" PRIx64 "-%016" PRIx64 ".so",
                          entry->directory.text, key, compiler);
}

/* ---- Finding ---- */

bool ql_cache_find(const ql_cache_entry *entry) {
    struct stat status;
    if (lstat(entry->path.text, &status) != 0 || !is_private(&status)) return false;
    utimensat(AT_FDCWD, entry->path.text, NULL, AT_SYMLINK_NOFOLLOW);
    size_t size;
    char *bytes = ql_slurp(entry->path.text, &size);
    bool sound = bytes && size > sizeof(uint64_t);
    if (sound) {
        size -= sizeof(uint64_t);
        const uint64_t checksum = ql_hash(entry->key, bytes, size);
        sound = memcmp(bytes + size, &checksum, sizeof checksum) == 0;
    }
    free(bytes);
    return sound;
}

/* The directory may hold the user's own files too. A half-written entry counts. */
static bool names_an_entry(const char *name) {
    return strspn(name, "0123456789abcdef") == KEY_DIGITS && strstr(name, ".so");
}

bool ql_cache_find_any(ql_cache_entry *entry) {
    DIR *directory = opendir(entry->directory.text);
    if (!directory) return false;
    bool found = false;
    for (const struct dirent *item; !found && (item = readdir(directory));) {
        found = names_an_entry(item->d_name) && strtoull(item->d_name, NULL, 16) == entry->key &&
                ql_format_path(&entry->path, NULL, "%s/%s", entry->directory.text, item->d_name) &&
                ql_cache_find(entry);
    }
    closedir(directory);
    return found;
}

/* ---- Keeping it small ---- */

typedef struct cached_file {
    char name[NAME_MAX + 1];
    time_t used;
    off_t size;
} cached_file;

static int latest_first(const void *left, const void *right) {
    const cached_file *one = left, *other = right;
    return (one->used < other->used) - (one->used > other->used);
}

/* Lists the entries, for the caller to free, and removes the workshops of killed processes. */
static cached_file *take_stock(const char *cache, size_t *count) {
    struct dirent **items = NULL;
    const int total = scandir(cache, &items, NULL, NULL);
    cached_file *files = total > 0 ? calloc((size_t)total, sizeof *files) : NULL;
    for (int i = 0; i < total; free(items[i++])) {
        const char *name = items[i]->d_name;
        ql_path path;
        struct stat status;
        if (!ql_format_path(&path, NULL, "%s/%s", cache, name) || lstat(path.text, &status) != 0)
            continue;
        if (files && names_an_entry(name)) {
            cached_file *file = &files[(*count)++];
            *file = (cached_file){.used = status.st_mtime, .size = status.st_size};
            snprintf(file->name, sizeof file->name, "%s", name);
        } else if (strstr(name, WORKSHOP_PREFIX) == name && S_ISDIR(status.st_mode) &&
                   time(NULL) - status.st_mtime > ABANDONED_AFTER_SECONDS) {
            ql_remove_directory(path.text);
        }
    }
    free(items);
    return files;
}

/* What was used in the last minute stays: another process may be about to load it. */
static void shrink(const char *cache, double room) {
    size_t count = 0;
    cached_file *files = take_stock(cache, &count);
    if (files) qsort(files, count, sizeof *files, latest_first);
    for (size_t i = 0; i < count; i++) {
        ql_path path;
        room -= (double)files[i].size;
        if (room < 0 && fabs(difftime(time(NULL), files[i].used)) > 60 &&
            ql_format_path(&path, NULL, "%s/%s", cache, files[i].name))
            unlink(path.text);
    }
    free(files);
}

static bool read_limit(double *bytes, qloom_error *error) {
    const char *text = setting("QLOOM_CACHE_MB", NULL);
    char *end = NULL;
    *bytes = 1e6 * (double)(text ? strtoll(text, &end, 10) : USUAL_MEGABYTES);
    return !text || (end > text && !end[strspn(end, " \t\r")] && *bytes >= 0) ||
           QL_FAILED(error, "QLOOM_CACHE_MB is '%s', not a whole number of megabytes", text);
}

/* ---- Storing ---- */

bool ql_cache_make_workshop(const ql_cache_entry *entry, ql_path *workshop, qloom_error *error) {
    const char *cache = entry->directory.text;
    if (!ql_format_path(workshop, error, "%s/" WORKSHOP_PREFIX "XXXXXX", cache)) return false;
    return mkdtemp(workshop->text) || ql_system_failed(error, "write to the kernel cache", cache);
}

bool ql_cache_store(const ql_cache_entry *entry, const char *pack, qloom_error *error) {
    double limit;
    size_t size = 0;
    if (!read_limit(&limit, error)) return false;
    char *bytes = ql_slurp(pack, &size);
    const uint64_t checksum = ql_hash(entry->key, bytes, size);
    char *sealed = bytes ? realloc(bytes, size + sizeof checksum) : NULL;
    if (!sealed) {
        free(bytes);
        return ql_system_failed(error, "read", pack);
    }
    memcpy(sealed + size, &checksum, sizeof checksum);
    const bool stored =
        ql_replace_file(entry->path.text, sealed, size + sizeof checksum, 0700, error);
    free(sealed);
    shrink(entry->directory.text, limit);
    return stored;
}

/* ---- Loading ---- */

/* For a cache on a file system mounted noexec. dlopen knows a library by its path, and descriptors
 * get reused, so the path spells out the key in steps that lead nowhere. */
static void *open_from_memory(const ql_cache_entry *entry) {
    void *library = NULL;
#ifdef SYS_memfd_create
    enum { CLOSE_ON_EXEC = 1 }; /* the glibc of portable wheels has only the bare system call */
    char steps[2 * 64 + 1] = "", path[sizeof steps + 32];
    for (int i = 0; i < 2 * 64; i++) steps[i] = i % 2 == 0 && entry->key >> i / 2 & 1 ? '.' : '/';
    size_t size = 0;
    char *bytes = ql_slurp(entry->path.text, &size);
    const int memory = bytes ? (int)syscall(SYS_memfd_create, "qloom-pack", CLOSE_ON_EXEC) : -1;
    snprintf(path, sizeof path, "/proc/self/fd/%s%d", steps, memory);
    if (memory >= 0 && write(memory, bytes, size) == (ssize_t)size)
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (memory >= 0) close(memory);
    free(bytes);
#endif
    (void)entry;
    return library;
}

const ql_table *ql_cache_load(const ql_cache_entry *entry, qloom_error *error) {
    const char *path = entry->path.text;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        ql_fail(error, QLOOM_BAD_PACK, "cannot load the pack %s: %s", path, dlerror());
        library = open_from_memory(entry);
    }
    const ql_table *table = library ? dlsym(library, "qloom_pack") : NULL;
    if (library && !table) ql_fail(error, QLOOM_BAD_PACK, "%s is not a kernel pack", path);
    if (!table) unlink(path); /* it would fail the same way next time */
    return table;
}
