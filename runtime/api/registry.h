/* The tables that a lookup searches: those built into the library, then the loaded packs. */
#ifndef QL_REGISTRY_H
#define QL_REGISTRY_H

#include "abi/table.h"

enum { QL_MAX_PACKS = 8192 };

/* One for each ISA that was built, whether or not this CPU runs it, then NULL. */
extern const ql_table *const ql_builtin_tables[];

/* What a pack's table must have as its `driver`. */
static inline uint64_t ql_own_driver(void) {
    return ql_builtin_tables[0]->driver;
}

/* The packs in the order of loading; NULL past the last. */
const ql_table *ql_pack_at(size_t index);

/* Checks a pack's table and adds it for good. Adding it again does nothing. */
qloom_status ql_add_pack(const ql_table *table, const char *path, qloom_error *error);

/* The same, without the checks. */
qloom_status ql_add_table(const ql_table *table, const char *path, qloom_error *error);

#endif
