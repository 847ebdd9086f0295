/* The schemes, operations and float types that a command line asks for. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "generator/generate.h"

int ql_read_catalogs(const ql_arguments *arguments, ql_catalog *catalog) {
    qloom_error error;
    const char *path;
    for (int i = 0; (path = ql_nth_value(arguments, "catalog", i)); i++)
        if (ql_catalog_read(catalog, path, &error)) return ql_complain("%s", error.message);
    return QL_EXIT_OK;
}

int ql_select_schemes(const ql_arguments *arguments, ql_catalog *catalog) {
    const int status = ql_read_catalogs(arguments, catalog);
    if (status != QL_EXIT_OK) return status;
    qloom_error error;
    for (int i = 0; i < arguments->operand_count; i++)
        if (ql_catalog_add(catalog, arguments->operands[i], &error))
            return ql_complain("%s", error.message);
    if (catalog->count > 0) return QL_EXIT_OK;
    if (ql_flag(arguments, "catalog")) return ql_complain("the catalog holds no schemes");
    return ql_bad_usage(arguments, "name a scheme, or a file of them with --catalog");
}

/* Names the members of a set; NULL past the last. */
typedef const char *namer(int member);

static const char *op_name(int op) {
    return qloom_op_name((qloom_op)op);
}

static const char *float_type_name(int type) {
    return QL_ALL_TYPES >> type & 1 ? qloom_type_name((qloom_type)type) : NULL;
}

static int find_member(namer *name, const char *word) {
    for (int member = 0; name(member); member++)
        if (strcmp(name(member), word) == 0) return member;
    return -1;
}

static int refuse_member(const ql_arguments *arguments, const char *option, namer *name,
                         const char *word) {
    char known[256] = "";
    for (int member = 0; name(member); member++) {
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", name(member));
    }
    return ql_bad_usage(arguments, "unknown --%s '%s'; use %s", option, word, known);
}

/* Leaves `set` alone if the option is absent. */
static int read_set(const ql_arguments *arguments, const char *option, namer *name, unsigned *set) {
    const char *word;
    for (int i = 0; (word = ql_nth_value(arguments, option, i)); i++) {
        if (i == 0) *set = 0;
        const int member = find_member(name, word);
        if (member < 0) return refuse_member(arguments, option, name, word);
        *set |= 1U << member;
    }
    return QL_EXIT_OK;
}

int ql_select_kernels(const ql_arguments *arguments, unsigned *ops, unsigned *types) {
    *ops = QL_ALL_OPS;
    *types = QL_ALL_TYPES;
    const int status = read_set(arguments, "op", op_name, ops);
    return status == QL_EXIT_OK ? read_set(arguments, "type", float_type_name, types) : status;
}

const char *ql_meant_isa(const char *name) {
    const char *meant = strcmp(name, "native") == 0 ? ql_usable_isa(0) : name;
    if (!meant) ql_complain("QLOOM_ISA allows no ISA; unset it, or give --isa");
    return meant;
}

ql_ensured ql_ensure_catalog(const ql_catalog *catalog, unsigned ops, unsigned types,
                             const char *const *isas, size_t isa_count, qloom_error *error) {
    qloom_scheme *schemes = calloc(catalog->count, sizeof *schemes);
    if (!schemes) {
        *error = (qloom_error){"out of memory"};
        return QL_ENSURE_FAILED;
    }
    for (size_t i = 0; i < catalog->count; i++) schemes[i] = catalog->entries[i].scheme;
    ql_ensured result = QL_ENSURED;
    for (size_t i = 0; i < isa_count && result == QL_ENSURED; i++)
        result = ql_ensure_kernels(schemes, catalog->count, ops, types, isas[i], error);
    free(schemes);
    return result;
}
