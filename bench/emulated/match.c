/* qloom beside ggml, in one program for another CPU. bench/emulated/run builds and drives it.
 *
 *     match check|time|trace N K
 *
 * Each line has a format, M and a player. `check` compares some rows of each product with doubles,
 * and `time` also adds its best seconds. `trace` only runs it once, between two calls of
 * ql_mark_trace.
 */
#include "match.h"

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "api/registry.h"
#include "qloom_matmul.h"

enum { MOST_TOKENS = 32, ROUNDS = 5, CHECKED_ROWS = 37, LINE = 64 };

static const char *const formats[] = {"ggml.q4_0", "ggml.q8_0", "ggml.q4_k"};

extern const ql_table qloom_pack;
const ql_table *const ql_builtin_tables[] = {&qloom_pack, NULL};

static void die(const char *message) {
    fprintf(stderr, "match: %s\n", message);
    exit(EXIT_FAILURE);
}

static void *allocate(size_t size) {
    void *memory = aligned_alloc(LINE, (size / LINE + 1) * LINE);
    if (!memory) die("out of memory");
    return memory;
}

/* ---- qloom's side ---- */

static qloom_scheme scheme;
static qloom_matmul_kernel kernel;
static qloom_weights weights;
static qloom_error error;

static bool enter_qloom(ql_match *match, bool repacked) {
    const qloom_matmul_options options = {
        .size = sizeof options, .no_interpreter = true, .repacked = repacked};
    weights = (qloom_weights){.size = sizeof weights,
                              .n = match->n,
                              .k = match->k,
                              .data = match->w,
                              .data_size = (size_t)match->n * match->row_bytes};
    if (qloom_scheme_parse(&scheme, formats[match->format], &error) ||
        qloom_matmul_lookup(&kernel, &scheme, &options, &error))
        die(error.message);
    if (!repacked) return true;
    if (qloom_repack(&kernel, &weights, 0, match->n, match->repacked, match->repacked_size, &error))
        die(error.message);
    weights.data = match->repacked;
    weights.data_size = qloom_repacked_size(&kernel, match->n, match->k);
    return true;
}

static bool enter_qloom_stored(ql_match *match) {
    return enter_qloom(match, false);
}

static bool enter_qloom_repacked(ql_match *match) {
    return enter_qloom(match, true);
}

static void multiply_by_qloom(const ql_match *match) {
    const qloom_activations a = {
        .size = sizeof a, .m = match->m, .k = match->k, .data = match->a, .type = QLOOM_F32};
    const qloom_matmul_call call = {.size = sizeof call,
                                    .w = &weights,
                                    .a = &a,
                                    .m = match->m,
                                    .c = match->c,
                                    .c_type = QLOOM_F32,
                                    .scratch = match->scratch,
                                    .scratch_size = match->scratch_size};
    if (qloom_matmul(&kernel, &call, NULL, &error)) die(error.message);
}

static const ql_player qloom_stored = {"qloom stored", enter_qloom_stored, multiply_by_qloom};
static const ql_player qloom_repacked = {"qloom repacked", enter_qloom_repacked, multiply_by_qloom};

/* ---- Measuring ---- */

static uint64_t draw(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state ^ state >> 32;
}

/* Rounding the activations to 8 bits errs by about 1/200 of the terms' root sum of squares. */
static void check(const ql_match *match, const ql_player *player) {
    const size_t n = (size_t)match->n, k = (size_t)match->k;
    float *row = allocate(k * sizeof *row);
    memset(match->c, 0xFF, (size_t)match->m * n * sizeof *match->c);
    player->multiply(match);
    for (size_t j = 0; j < n; j += n / CHECKED_ROWS | 1) {
        ql_ggml_decode_row(match, (int)j, row);
        for (size_t i = 0; i < (size_t)match->m; i++) {
            double sum = 0, squares = 0;
            for (size_t l = 0; l < k; l++) {
                const double term = (double)row[l] * match->a[i * k + l];
                sum += term;
                squares += term * term;
            }
            if (!(fabs(match->c[i * n + j] - sum) < sqrt(squares) / 25)) die("a wrong product");
        }
    }
    free(row);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double best_seconds(const ql_match *match, const ql_player *player) {
    double best = INFINITY;
    for (int round = 0; round < ROUNDS * MOST_TOKENS / match->m; round++) {
        const double start = now();
        player->multiply(match);
        best = fmin(best, now() - start);
    }
    return best;
}

__attribute__((noinline)) static void ql_mark_trace(void) {
    __asm__ volatile("" ::: "memory");
}

static void play(ql_match *match, const ql_player *player, const char *mode) {
    if (!player->enter(match)) return;
    for (match->m = 1; match->m <= MOST_TOKENS; match->m *= MOST_TOKENS) {
        printf("%s %d %s", formats[match->format], match->m, player->name);
        if (strcmp(mode, "trace") == 0) {
            ql_mark_trace();
            player->multiply(match);
            ql_mark_trace();
        } else {
            check(match, player);
        }
        if (strcmp(mode, "time") == 0) printf(" %g", best_seconds(match, player));
        putchar('\n');
    }
}

int main(int argc, char **argv) {
    if (argc != 4) die("usage: match check|time|trace N K");
    const size_t n = strtoul(argv[2], NULL, 10), k = strtoul(argv[3], NULL, 10);
    const size_t room = 2 * n * k + ((size_t)4 << 20);
    ql_match match = {.n = (int)n,
                      .k = (int)k,
                      .w = allocate(room),
                      .a = allocate(MOST_TOKENS * k * sizeof(float)),
                      .c = allocate(MOST_TOKENS * n * sizeof(float)),
                      .repacked = allocate(room),
                      .scratch = allocate(room),
                      .repacked_size = room,
                      .scratch_size = room};
    for (size_t i = 0; i < MOST_TOKENS * k; i++) match.a[i] = (float)(int16_t)draw() / 0x8000;

    for (; match.format < (int)(sizeof formats / sizeof *formats); match.format++) {
        match.row_bytes = ql_ggml_row_bytes(match.format, match.k);
        for (size_t at = 0; at < n * match.row_bytes; at += sizeof(uint64_t))
            memcpy(match.w + at, &(uint64_t){draw()}, sizeof(uint64_t));
        ql_ggml_mend(&match);
        play(&match, &qloom_repacked, argv[1]);
        play(&match, &qloom_stored, argv[1]);
        play(&match, &ql_ggml_repacked, argv[1]);
        play(&match, &ql_ggml_stored, argv[1]);
    }
    return EXIT_SUCCESS;
}
