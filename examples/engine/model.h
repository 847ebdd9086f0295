/* A transformer layer whose attention and experts both read its input:
 *
 *     y = attention(x Q, x K, x V) O + the sum over x's experts of gate * silu(x UP) DOWN */
#ifndef MODEL_H
#define MODEL_H

#include <math.h>
#include <qloom.h>
#include <stdio.h>
#include <stdlib.h>

#define WEIGHT_SCHEME "ggml.q4_0"
#define CACHE_SCHEME "ggml.q8_0"

enum { WIDTH = 256, HEADS = 4, HEAD = WIDTH / HEADS, EXPERTS = 4, CHOSEN = 2, CONTEXT = 24 };

/* The weights, in the file's order. Each is WIDTH x WIDTH. */
enum { Q, K, V, O, UP, DOWN = UP + EXPERTS, MATRICES = DOWN + EXPERTS };

typedef float row[WIDTH];
typedef row matrix[WIDTH];

/* The router's answer for a token: 0 for the experts that it does not visit. */
typedef float gates[EXPERTS];

/* reference.c: every token at once, in floats. */
void run_reference(matrix *weights, row *x, gates *routes, row *y);

static inline float silu(float x) {
    return x / (1 + expf(-x));
}

/* Turns the first `count` products of a query and the keys into weights. */
static inline void softmax(float *scores, int count) {
    float most = -INFINITY, total = 0;
    for (int i = 0; i < count; i++) most = fmaxf(most, scores[i]);
    for (int i = 0; i < count; i++) total += scores[i] = expf((scores[i] - most) / sqrtf(HEAD));
    for (int i = 0; i < count; i++) scores[i] /= total;
}

static inline _Noreturn void fail(const char *message) {
    fprintf(stderr, "engine: %s\n", message);
    exit(EXIT_FAILURE);
}

/* Makes a call whose last argument is `&error`. */
#define NEED(call)                                                                                 \
    do {                                                                                           \
        qloom_error error;                                                                         \
        if ((call) != QLOOM_OK) fail(error.message);                                               \
    } while (0)

#endif
