/* A profile: the tuning of each kernel for one ISA. docs/tuning.md describes its text. */
#ifndef QL_PROFILE_H
#define QL_PROFILE_H

#include <stdbool.h>
#include <stdio.h>

#include "generator/knobs.h"

/* A kernel, as a profile names it. */
typedef struct ql_kernel_id {
    qloom_op op;
    qloom_type type;
    uint64_t scheme; /* ql_scheme_id */
} ql_kernel_id;

typedef struct ql_profile_line {
    ql_kernel_id kernel;
    int value[QL_KNOBS]; /* of each of ql_knobs; 0 for its default */
    char note[200];      /* written as a comment, and not read back */
} ql_profile_line;

/* Start from zero. */
typedef struct ql_profile {
    char isa[32];
    ql_profile_line *lines;
    size_t count;
    uint32_t *slots; /* a hash table of kernels: 1 + a line's index, or 0 */
} ql_profile;

/* Equal for schemes that a lookup does not tell apart. */
uint64_t ql_scheme_id(const qloom_scheme *scheme);

/* Whether its timings hold for that ISA's kernels. */
bool ql_profile_suits(const ql_profile *profile, const char *isa);

/* NULL if there is none. */
const ql_profile_line *ql_profile_find(const ql_profile *profile, ql_kernel_id kernel);

qloom_status ql_profile_add(ql_profile *profile, const ql_profile_line *line, qloom_error *error);

/* Messages begin with "path:line: ". Free the profile even if this fails. */
qloom_status ql_profile_parse(ql_profile *profile, const char *text, size_t size, const char *path,
                              qloom_error *error);

void ql_profile_write(const ql_profile *profile, FILE *stream);

void ql_profile_free(ql_profile *profile);

#endif
