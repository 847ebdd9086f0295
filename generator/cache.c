#include "generator/cache.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/hash.h"

#define WORKSHOP_PREFIX "qloom-workshop-"

enum { ABANDONED_AFTER_SECONDS = 24 * 3600 };

static bool choose_directory(ql_path *directory, qloom_error *error) {
    const char *chosen = getenv("QLOOM_CACHE");
    const char *caches = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    if (chosen && *chosen) return ql_format_path(directory, error, "%s", chosen);
    if (caches && *caches == '/') return ql_format_path(directory, error, "%s/qloom", caches);
    if (home && *home) return ql_format_path(directory, error, "%s/.cache/qloom", home);
    return QL_FAILED(error, "HOME is not set");
}

static bool is_private(const struct stat *status) {
    return status->st_uid == geteuid() && !(status->st_mode & (S_IWGRP | S_IWOTH));
}

/* The path comes back absolute, so that no compiler takes it for an option. */
static bool open_directory(ql_path *directory, qloom_error *error) {
    ql_path chosen;
    struct stat status;
    if (!choose_directory(&chosen, error) || !ql_make_directories(chosen.text, 0700, error))
        return false;
    if (!realpath(chosen.text, directory->text) || stat(directory->text, &status) != 0)
        return ql_system_failed(error, "open", chosen.text);
    return is_private(&status) ||
           QL_FAILED(error, "%s must be yours, and writable by you alone (chmod 700)", chosen.text);
}

bool ql_cache_locate(ql_cache_entry *entry, uint64_t key, qloom_error *error) {
    qloom_error reason;
    if (!open_directory(&entry->directory, &reason))
        return QL_FAILED(error, "no kernel cache: %s; QLOOM_CACHE names another", reason.message);
    entry->key = key;
    return ql_format_path(&entry->path, error, "%s/%016" PRIx64 ".so", entry->directory.text, key);
}

bool ql_cache_is_sound(const ql_cache_entry *entry) {
    struct stat status;
    if (lstat(entry->path.text, &status) != 0 || !is_private(&status)) return false;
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

/* A process that is killed while compiling leaves its workshop behind. */
static void sweep_workshops(const char *cache) {
    DIR *directory = opendir(cache);
    if (!directory) return;
    for (const struct dirent *item; (item = readdir(directory));) {
        ql_path path;
        struct stat status;
        if (strncmp(item->d_name, WORKSHOP_PREFIX, strlen(WORKSHOP_PREFIX)) == 0 &&
            ql_format_path(&path, NULL, "%s/%s", cache, item->d_name) &&
            lstat(path.text, &status) == 0 && S_ISDIR(status.st_mode) &&
            time(NULL) - status.st_mtime > ABANDONED_AFTER_SECONDS)
            ql_remove_directory(path.text);
    }
    closedir(directory);
}

bool ql_cache_make_workshop(const ql_cache_entry *entry, ql_path *workshop, qloom_error *error) {
    const char *cache = entry->directory.text;
    sweep_workshops(cache);
    if (!ql_format_path(workshop, error, "%s/" WORKSHOP_PREFIX "XXXXXX", cache)) return false;
    return mkdtemp(workshop->text) || ql_system_failed(error, "write to the kernel cache", cache);
}

bool ql_cache_store(const ql_cache_entry *entry, const char *pack, qloom_error *error) {
    size_t size;
    char *bytes = ql_slurp(pack, &size);
    if (!bytes) return QL_FAILED(error, "the compiler reported success but wrote nothing");
    const uint64_t checksum = ql_hash(entry->key, bytes, size);
    char *sealed = realloc(bytes, size + sizeof checksum);
    if (!sealed) {
        free(bytes);
        return QL_FAILED(error, "out of memory");
    }
    memcpy(sealed + size, &checksum, sizeof checksum);
    const bool stored =
        ql_replace_file(entry->path.text, sealed, size + sizeof checksum, 0700, error);
    free(sealed);
    return stored;
}
