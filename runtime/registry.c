/* The loaded packs. Slots fill in order and never change, so that nobody needs a lock. */
#include "registry.h"

#include <stdatomic.h>

#include "cpu.h"

static _Atomic(const ql_table *) packs[QL_MAX_PACKS];

const ql_table *ql_pack_at(size_t index) {
    return index < QL_MAX_PACKS ? atomic_load(&packs[index]) : NULL;
}

qloom_status ql_add_pack(const ql_table *table, const char *path, qloom_error *error) {
    if (table->version != QL_TABLE_VERSION)
        return ql_fail(error, QLOOM_BAD_PACK,
                       "%s is a pack of version %d, and this library reads version %d; generate "
                       "it again",
                       path, table->version, QL_TABLE_VERSION);
    const ql_isa *isa = ql_find_isa(table->isa);
    if (!isa || !ql_isa_runs(isa))
        return ql_fail(error, QLOOM_BAD_PACK,
                       "%s is a pack for %s, which this CPU does not run; generate it for %s", path,
                       table->isa ? table->isa : "no ISA", qloom_cpu_isa(0));

    for (size_t slot = 0; slot < QL_MAX_PACKS; slot++) {
        const ql_table *held = atomic_load(&packs[slot]);
        if (!held && atomic_compare_exchange_strong(&packs[slot], &held, table)) return QLOOM_OK;
        if (held == table) return QLOOM_OK;
    }
    return ql_fail(error, QLOOM_BAD_PACK,
                   "no room for %s: %d packs are loaded; put more schemes in each", path,
                   QL_MAX_PACKS);
}
