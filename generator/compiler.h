/* The C compiler that builds kernel packs. It is started directly, never through a shell. */
#ifndef QL_COMPILER_H
#define QL_COMPILER_H

#include "generator/disk.h"
#include "generator/generate.h"

enum { QL_MAX_WORDS = 96 };

typedef struct ql_c_compiler {
    ql_path program;                 /* empty if there is none */
    char text[8192];                 /* what `words` point into */
    const char *words[QL_MAX_WORDS]; /* the program's arguments */
    int word_count;
} ql_c_compiler;

/* Takes the words of QLOOM_CC, or else of CC, or else clang or cc; then the usual flags, the ISA's,
 * and QLOOM_CFLAGS. If there is no such program, it succeeds but explains that in `error`. */
bool ql_choose_compiler(ql_c_compiler *compiler, const char *isa, qloom_error *error);

/* Mixes in what decides where the code runs: the flags and, under -march=native, the CPU. */
uint64_t ql_hash_flags(uint64_t hash, const ql_c_compiler *compiler);

/* Enough about the program, and any that it wraps, to notice an upgrade. */
uint64_t ql_hash_programs(const ql_c_compiler *compiler);

/* How many compilers run at once. */
int ql_compiler_jobs(void);

/* Compiles the sources in `directory`, which is left for the caller to remove, and links them. */
bool ql_build_pack(const ql_c_compiler *compiler, const ql_output *sources, const char *directory,
                   ql_path *pack, qloom_error *error);

#endif
