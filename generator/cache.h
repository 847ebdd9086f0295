/* The cache of compiled kernel packs. An entry is a shared object followed by its checksum, so one
 * rename publishes both and processes need no lock. */
#ifndef QL_CACHE_H
#define QL_CACHE_H

#include "abi/table.h"
#include "generator/disk.h"

/* The file is KEY-COMPILER.so. Entries with one key hold the same kernels. */
typedef struct ql_cache_entry {
    ql_path directory, path;
    uint64_t key;
} ql_cache_entry;

/* Makes the cache if need be. Its contents get executed, so it refuses a directory that belongs to
 * someone else, or that someone else may write to. */
bool ql_cache_locate(ql_cache_entry *entry, uint64_t key, uint64_t compiler, qloom_error *error);

/* Whether the entry is there, the user's own, and undamaged. That counts as a use. */
bool ql_cache_find(const ql_cache_entry *entry);

/* The same for the work of any compiler, which `entry` then names. */
bool ql_cache_find_any(ql_cache_entry *entry);

/* Makes a directory to build in, for the caller to remove. */
bool ql_cache_make_workshop(const ql_cache_entry *entry, ql_path *workshop, qloom_error *error);

/* Then removes the entries used longest ago, until the rest fit in QLOOM_CACHE_MB. */
bool ql_cache_store(const ql_cache_entry *entry, const char *pack, qloom_error *error);

/* Loads the entry for good. One that does not load is removed. */
const ql_table *ql_cache_load(const ql_cache_entry *entry, qloom_error *error);

#endif
