/* The table that the generator emits for one ISA, in the library or in a kernel pack. */
#ifndef QL_TABLE_H
#define QL_TABLE_H

#include "format/format.h"

typedef struct ql_codelets ql_codelets;

typedef struct ql_entry {
    const char *key;  /* ql_scheme_key */
    const char *name; /* as the catalog has it */
    qloom_type type;  /* of the call's floats */
    qloom_type input; /* that the formulas were compiled for */
    unsigned ops;     /* bit n is set if qloom_op n was generated */
    const ql_codelets *codelets;
} ql_entry;

/* The library's are named ql_table_ISA, with '_' for '-'. A pack exports one as qloom_pack. */
typedef struct ql_table {
    uint64_t driver; /* a hash of the sources of the driver that it was generated for */
    const char *isa;
    size_t count;
    const ql_entry *entries; /* in strcmp order of key */
} ql_table;

#endif
