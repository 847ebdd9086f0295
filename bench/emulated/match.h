/* One product, C = A * W^T, for qloom and ggml to compute on another CPU's instructions. */
#ifndef QL_BENCH_MATCH_H
#define QL_BENCH_MATCH_H

#include <stdbool.h>
#include <stddef.h>

typedef struct ql_match {
    int format; /* of Q4_0, Q8_0 and Q4_K */
    int m, n, k;
    size_t row_bytes;
    char *w;
    float *a, *c;
    void *repacked, *scratch; /* the current player's, with room to spare */
    size_t repacked_size, scratch_size;
} ql_match;

typedef struct ql_player {
    const char *name;
    bool (*enter)(ql_match *match); /* false if it has no kernel for this */
    void (*multiply)(const ql_match *match);
} ql_player;

/* ---- ggml's side ---- */

extern const ql_player ql_ggml_stored, ql_ggml_repacked;

size_t ql_ggml_row_bytes(int format, int k);

/* Makes weights of random bytes: each block gets sound scales. */
void ql_ggml_mend(const ql_match *match);

void ql_ggml_decode_row(const ql_match *match, int row, float *floats);

#endif
