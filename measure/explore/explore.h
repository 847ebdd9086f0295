/* qloom explore: what each of many schemes costs, and loses, on the matrices of a model. */
#ifndef QL_EXPLORE_H
#define QL_EXPLORE_H

#include <stdio.h>

#include "generator/catalog.h"
#include "models/model.h"

/* ---- matrix.c ---- */

/* A tensor seen as the weights of a layer with K inputs and N outputs. */
typedef struct ql_matrix {
    const ql_weight *weight;
    int64_t n, k;
    bool transposed;   /* stored as [K, N] */
    float *importance; /* of each of the K; or NULL */
} ql_matrix;

/* Axes before the last two fold into the rows. */
ql_matrix ql_matrix_of(const ql_weight *weight, bool transposed);

/* Floats to free, in their stored order; or NULL. */
float *ql_load_matrix(const ql_matrix *matrix, const qloom_parallel *parallel, qloom_error *error);

/* ---- Results ---- */

typedef enum ql_speed { QL_QUANTIZING, QL_ONE_ROW, QL_BATCH, QL_SPEEDS } ql_speed;

/* Of one scheme on some matrices. Scores add up. */
typedef struct ql_score {
    int64_t matrices, elements, bytes;
    double signal, noise; /* sums of squares of the weights and their errors, by importance */
    double largest;
    double seconds[QL_SPEEDS]; /* NaN without a generated kernel */
} ql_score;

typedef struct ql_attempt {
    ql_score score;
    char *misfit; /* why there is no score, or NULL */
} ql_attempt;

typedef enum ql_front { QL_SIZE_FRONT, QL_SPEED_FRONT, QL_FRONTS } ql_front;

typedef struct ql_candidate {
    const char *name;
    /* Everything runs in f32, so the scheme is told which float type a matrix came from. */
    ql_file_scheme by_type[QLOOM_BF16 + 1];
    bool transposed;   /* its blocks run down the columns, so it is given [K, N] */
    ql_attempt *cells; /* one for each matrix */
    ql_score total;
    const char *isa, *path; /* of its matmul; NULL if it has none */
    char *no_matmul;        /* why, or NULL */
    bool on_front[QL_FRONTS];
} ql_candidate;

typedef struct ql_exploration {
    const char *source; /* the model's path */
    const qloom_parallel *parallel;
    int64_t batch; /* M, for QL_BATCH */
    ql_matrix *matrices;
    size_t matrix_count;
    ql_candidate *candidates;
    size_t candidate_count;
} ql_exploration;

/* ---- candidates.c ---- */

/* Makes a candidate of each entry, once the matrices are chosen. The names are borrowed. */
void ql_enlist(ql_exploration *exploration, const ql_catalog *catalog, bool is_weighed);

/* Compiles, in one batch, whatever the measurements will run. */
bool ql_compile_candidates(const ql_exploration *exploration, qloom_error *error);

const ql_file_scheme *ql_scheme_for(const ql_candidate *candidate, const ql_matrix *matrix);

void ql_exploration_free(ql_exploration *exploration);

/* ---- accuracy.c, speed.c ---- */

/* Fills in each candidate's cell for one matrix, all but the times of matmul. Fails only if the
 * file cannot be read. */
bool ql_try_matrix(ql_exploration *exploration, size_t index, qloom_error *error);

/* Fills in those times, and the total. */
void ql_time_products(const ql_exploration *exploration, ql_candidate *candidate);

/* ---- score.c ---- */

ql_score ql_total_of(const ql_attempt *cells, size_t count);

double ql_bits_per_weight(const ql_score *score);
double ql_rmse(const ql_score *score);
double ql_sqnr(const ql_score *score); /* in dB; infinite if nothing is lost */

/* Billions a second: of weights when quantizing, and of operations in a product. */
double ql_rate(const ql_exploration *exploration, const ql_score *score, ql_speed speed);

/* Whether it fits every matrix that any candidate fits. Only such totals compare. */
bool ql_is_comparable(const ql_exploration *exploration, const ql_candidate *candidate);

/* What a front weighs against the error: bits per weight, or the rate at M=1. */
double ql_trade_off(const ql_exploration *exploration, const ql_score *score, ql_front front);

void ql_mark_fronts(ql_exploration *exploration);

/* ---- table.c, records.c, plot.c ---- */

void ql_print_table(const ql_exploration *exploration, bool per_tensor);
void ql_print_csv(const ql_exploration *exploration, bool per_tensor);
json_t *ql_exploration_json(const ql_exploration *exploration, bool per_tensor);
void ql_draw_plot(const ql_exploration *exploration, FILE *svg);

#endif
