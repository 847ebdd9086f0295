/* From parsed schemes to C, through the Lua templates. Nothing here prints or exits. */
#ifndef QL_GENERATE_H
#define QL_GENERATE_H

#include <stdbool.h>

#include "generator/catalog.h"

/* Sets of operations and of float types: bit n stands for qloom_op n, or qloom_type n. */
enum {
    QL_TENSOR_OPS = (1 << (QLOOM_FAKE_QUANT_GRAD + 1)) - 1,
    /* Any one of these brings all three, for every float type. */
    QL_MATMUL_OPS = 1 << QLOOM_REPACK | 1 << QLOOM_PREPARE | 1 << QLOOM_MATMUL,
    QL_ALL_OPS = QL_TENSOR_OPS | QL_MATMUL_OPS,
    QL_ALL_TYPES = 1 << QLOOM_F32 | 1 << QLOOM_F16 | 1 << QLOOM_BF16
};

typedef enum ql_mode {
    QL_MODE_LIBRARY,   /* ISA_table.c and ISA_0.c, ISA_1.c, ...: a table of the runtime's own */
    QL_MODE_PACK,      /* shards + 1 self-contained files, to link into a kernel pack */
    QL_MODE_STANDALONE /* PREFIX.c and PREFIX.h */
} ql_mode;

typedef struct ql_named_scheme {
    const char *name;
    const qloom_scheme *scheme;
} ql_named_scheme;

struct ql_profile;

typedef struct ql_request {
    const ql_named_scheme *schemes;
    size_t count;
    const char *isa;
    unsigned ops, types;
    ql_mode mode;
    int shards;
    const char *prefix; /* of stand-alone symbols and files */
    /* Stand-alone output may dispatch to these where `isa` does not run: best first, then NULL. */
    const char *const *fallbacks;
    const struct ql_profile *profile; /* for one of the ISAs; or NULL */
    unsigned variant_ops; /* whose compiled variants the table also holds, for a tuner */
    /* Portable code that runs anywhere, but has the vector width and so the layouts of `isa`. */
    bool stands_in;
} ql_request;

typedef struct ql_output_file {
    char *name, *text;
    size_t size;
} ql_output_file;

typedef struct ql_output {
    ql_output_file *files;
    size_t count;
} ql_output;

/* On failure there is nothing to free. */
bool ql_generate(const ql_request *request, ql_output *output, qloom_error *error);

/* The same for every scheme of a catalog, in place of the request's own. */
bool ql_generate_catalog(const ql_catalog *catalog, ql_request request, ql_output *output,
                         qloom_error *error);

/* An array that borrows from the catalog, for the caller to free; NULL without the memory. */
ql_named_scheme *ql_name_schemes(const ql_catalog *catalog);

/* Free the profile even if this fails. */
bool ql_profile_read(struct ql_profile *profile, const char *path, qloom_error *error);

/* Makes the directory if need be. Each file is written aside and renamed, and only if it changed,
 * so that a build recompiles no more than it must. */
bool ql_output_write(const ql_output *output, const char *directory, qloom_error *error);

void ql_output_free(ql_output *output);

/* Whether there are templates for that instruction set. */
bool ql_can_generate(const char *isa);

/* The same, with the reason if there are none. */
bool ql_check_isa(const char *isa, qloom_error *error);

#endif
