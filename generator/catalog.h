/* Catalogs: lists of schemes, from files and from the command line. */
#ifndef QL_CATALOG_H
#define QL_CATALOG_H

#include <stdbool.h>

#include "qloom.h"

/* The most schemes that a catalog expands to, counting repeats. */
enum { QL_MAX_CATALOG_ENTRIES = 10000 };

typedef struct ql_catalog_entry {
    char *name; /* the preset that it defines, or else the scheme as written, after expansion */
    char *text; /* canonical */
    qloom_scheme scheme;
    bool is_preset; /* from `name = scheme`: later entries may use the name */
} ql_catalog_entry;

/* Start from zero. Entries keep their order, no two have the same name, and adding moves them. */
typedef struct ql_catalog {
    ql_catalog_entry *entries;
    size_t count, capacity;
    size_t expansions; /* repeats included */
    uint16_t *slots;   /* a hash table of names: 1 + an entry's index, or 0 */
} ql_catalog;

/* Adds every scheme that one entry, such as "bits={2,4},block=32" or "name = scheme", stands
 * for. After a failure the catalog may hold some of them. */
qloom_status ql_catalog_add(ql_catalog *catalog, const char *text, qloom_error *error);

/* Adds the entries of a catalog file. Messages begin with "path:line: ". */
qloom_status ql_catalog_read(ql_catalog *catalog, const char *path, qloom_error *error);

/* Parses one scheme, which may name the catalog's presets, without adding it. */
qloom_status ql_catalog_parse(const ql_catalog *catalog, const char *text, qloom_scheme *scheme,
                              qloom_error *error);

void ql_catalog_free(ql_catalog *catalog);

#endif
