/* The C compiler that builds kernel packs. It is started directly, never through a shell. */
#ifndef QL_COMPILER_H
#define QL_COMPILER_H

#include "generator/disk.h"
#include "generator/generate.h"

enum { QL_MAX_FLAGS = 64 };

typedef struct ql_compiler {
    ql_path program;
    char flag_text[4096]; /* what `flags` point into */
    const char *flags[QL_MAX_FLAGS];
    int flag_count;
} ql_compiler;

/* Finds QLOOM_CC, or else clang, or else cc. */
bool ql_find_compiler(ql_compiler *compiler, qloom_error *error);

/* Sets the usual flags, then the words of QLOOM_CFLAGS. */
bool ql_set_flags(ql_compiler *compiler, qloom_error *error);

/* Mixes in the flags, and enough about the program to notice an upgrade. */
uint64_t ql_hash_compiler(uint64_t hash, const ql_compiler *compiler);

/* How many compilers run at once. */
int ql_compiler_jobs(void);

/* Compiles the sources in `directory`, which is left for the caller to remove, and links them. */
bool ql_build_pack(const ql_compiler *compiler, const ql_output *sources, const char *directory,
                   ql_path *pack, qloom_error *error);

#endif
