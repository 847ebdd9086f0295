/* From a scheme, an operation and a float type to the best kernel for them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi/codelet.h"
#include "api/kernel.h"
#include "api/registry.h"
#include "base/cpu.h"

typedef struct kernel_search {
    ql_kernel kernel;   /* the best so far */
    const ql_isa *best; /* its ISA; NULL while that is the interpreter */
    const ql_isa *cap;
    char key[QLOOM_MAX_SCHEME_TEXT];
} kernel_search;

/* Whether the fields are of the same types for tensors of either type. */
static bool stores_alike(const ql_scheme *scheme, qloom_type one, qloom_type other) {
    ql_format formats[2];
    ql_bind(scheme, one, &formats[0]);
    ql_bind(scheme, other, &formats[1]);
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        if (formats[0].field[f].type != formats[1].field[f].type) return false;
    return true;
}

/* Operations that use less of an entry can share it between more types. */
static bool serves(const ql_entry *entry, const ql_kernel *wanted) {
    if (!(entry->ops >> wanted->op & 1)) return false;
    const ql_scheme *scheme = wanted->scheme;
    const bool fixes_input = scheme->input >= 0;
    const bool same_input =
        entry->input == (fixes_input ? (qloom_type)scheme->input : wanted->type);
    const bool decodes_alike = same_input || !scheme->decode_uses_input;
    switch (wanted->op) {
    case QLOOM_PACK:
    case QLOOM_UNPACK:
        return decodes_alike || (!fixes_input && stores_alike(scheme, entry->input, wanted->type));
    case QLOOM_DEQUANTIZE: return entry->type == wanted->type && decodes_alike;
    default: return entry->type == wanted->type && same_input;
    }
}

/* The first entry whose key is not below `key`. */
static size_t lower_bound(const ql_table *table, const char *key) {
    size_t low = 0;
    size_t high = table->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(table->entries[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const ql_entry *find_entry(const ql_table *table, const char *key, const ql_kernel *wanted) {
    for (size_t i = lower_bound(table, key);
         i < table->count && strcmp(table->entries[i].key, key) == 0; i++)
        if (serves(&table->entries[i], wanted)) return &table->entries[i];
    return NULL;
}

const ql_codelets *ql_products_in(const ql_table *table, const ql_scheme *scheme) {
    char key[QLOOM_MAX_SCHEME_TEXT];
    ql_scheme_key(scheme, key, sizeof key);
    const ql_kernel wanted = {.scheme = scheme, .op = QLOOM_MATMUL, .type = QLOOM_F32};
    const ql_entry *entry = find_entry(table, key, &wanted);
    return entry && entry->codelets->panels ? entry->codelets : NULL;
}

static void consider(kernel_search *found, const ql_table *table) {
    const ql_entry *entry = find_entry(table, found->key, &found->kernel);
    const ql_isa *isa = entry ? ql_find_isa(table->isa) : NULL;
    if (!isa || !ql_isa_within(isa, found->cap) || !ql_isa_runs(isa)) return;
    if (found->best && found->best <= isa) return;
    found->best = isa;
    found->kernel.isa = isa->name;
    found->kernel.codelets = entry->codelets;
}

static void search_tables(kernel_search *found) {
    ql_scheme_key(found->kernel.scheme, found->key, sizeof found->key);
    for (size_t i = 0; ql_builtin_tables[i]; i++) consider(found, ql_builtin_tables[i]);
    for (size_t i = 0; ql_pack_at(i); i++) consider(found, ql_pack_at(i));
}

/* The highest ISA that the caller or the environment allows; NULL for the interpreter alone. */
static qloom_status find_cap(const char *asked, const ql_isa **cap, qloom_error *error) {
    const char *name = asked ? asked : getenv("QLOOM_ISA");
    if (!asked && (!name || !*name)) name = "native";
    *cap = ql_find_isa(name);
    if (*cap || strcmp(name, QL_INTERPRETER) == 0) return QLOOM_OK;

    char known[256] = "";
    size_t length = 0;
    for (const ql_isa *isa = ql_isas; isa->name && length < sizeof known; isa++)
        length += (size_t)snprintf(known + length, sizeof known - length, "%s, ", isa->name);
    return ql_fail(error, QLOOM_BAD_ARGUMENT, "unknown ISA '%.64s'%s; use %snative or %s", name,
                   asked ? "" : " in QLOOM_ISA", known, QL_INTERPRETER);
}

static qloom_status refuse_interpreter(const kernel_search *found, qloom_error *error) {
    if (!found->cap)
        return ql_fail(error, QLOOM_NO_KERNEL,
                       "the interpreter is both chosen as the ISA and forbidden; drop one");
    return ql_fail(error, QLOOM_NO_KERNEL,
                   "no %s kernel for %s on %s or below; add the scheme to the catalog or load a "
                   "pack for it: %s",
                   qloom_op_name(found->kernel.op), qloom_type_name(found->kernel.type),
                   found->cap->name, found->key);
}

qloom_status ql_find_kernel(ql_kernel *kernel, const ql_scheme *scheme, qloom_op op,
                            qloom_type type, const qloom_lookup_options *options,
                            qloom_error *error) {
    kernel_search found = {.kernel = {scheme, NULL, QL_INTERPRETER, op, type}};
    QL_TRY(find_cap(options->isa, &found.cap, error));
    if (found.cap) search_tables(&found);
    *kernel = found.kernel;
    return !found.best && options->no_interpreter ? refuse_interpreter(&found, error) : QLOOM_OK;
}

qloom_status qloom_lookup(qloom_kernel *kernel, const qloom_scheme *scheme, qloom_op op,
                          qloom_type type, const qloom_lookup_options *options,
                          qloom_error *error) {
    qloom_lookup_options chosen;
    QL_TRY(ql_start_lookup(kernel, op, options, &chosen, error));
    QL_TRY(ql_check_scheme(scheme, type, error));

    ql_kernel found;
    QL_TRY(ql_find_kernel(&found, ql_scheme_of(scheme), op, type, &chosen, error));
    memcpy(kernel, &found, sizeof found);
    return QLOOM_OK;
}

qloom_status ql_open_kernel(const qloom_kernel *opaque, ql_kernel *kernel, ql_format *format,
                            qloom_error *error) {
    *kernel = (ql_kernel){0};
    if (opaque) memcpy(kernel, opaque, sizeof *kernel);
    if (!kernel->scheme)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the kernel is not set; fill it in with qloom_lookup");
    ql_bind(kernel->scheme, kernel->type, format);
    return QLOOM_OK;
}
