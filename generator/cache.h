/* The cache of compiled kernel packs. An entry is a shared object followed by its checksum, so one
 * rename publishes both and processes need no lock. */
#ifndef QL_CACHE_H
#define QL_CACHE_H

#include "generator/disk.h"

typedef struct ql_cache_entry {
    ql_path directory, path;
    uint64_t key;
} ql_cache_entry;

/* Makes the cache if need be. Its contents get executed, so it refuses a directory that belongs to
 * someone else, or that someone else may write to. */
bool ql_cache_locate(ql_cache_entry *entry, uint64_t key, qloom_error *error);

/* Whether the entry is there, the user's own, and undamaged. */
bool ql_cache_is_sound(const ql_cache_entry *entry);

/* Makes a directory to build in, for the caller to remove. */
bool ql_cache_make_workshop(const ql_cache_entry *entry, ql_path *workshop, qloom_error *error);

bool ql_cache_store(const ql_cache_entry *entry, const char *pack, qloom_error *error);

#endif
