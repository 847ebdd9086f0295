/* What codes stand for, and which code stands for a value. */
#ifndef QL_INTERPRETER_CODEBOOK_H
#define QL_INTERPRETER_CODEBOOK_H

#include "scheme/scheme.h"

enum { QL_LISTED_LEVELS = 4096 };

/* Only tables and APoT use more than `scheme`. */
typedef struct ql_ranked_levels {
    const ql_scheme *scheme;
    int count;
    float lowest, highest;
    float listed[QL_LISTED_LEVELS]; /* later APoT levels are worked out at each use */
} ql_ranked_levels;

/* `table` holds the levels if the scheme takes them at run time. */
void ql_open_codebook(ql_ranked_levels *book, const ql_scheme *scheme, const void *table);

/* LEVEL, ENCODE and NEAREST, as program.h defines them. */
float ql_codebook_level(const ql_ranked_levels *book, int code);
int ql_codebook_encode(const ql_ranked_levels *book, float value);
int ql_codebook_nearest(const ql_ranked_levels *book, float value, float scale);

#endif
