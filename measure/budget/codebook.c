/* Fits a table's levels to a model. In turn, the scheme's search picks scales for the levels, and
 * Lloyd's method moves each level to the mean of the scaled weights that are nearest to it. */
#include <math.h>
#include <stdlib.h>

#include "measure/budget/budget.h"
#include "models/memory.h"
#include "scheme/scheme.h"

/* Each round has another table, which is not worth compiling: the interpreter takes a few rows. */
enum { MOST_TENSORS = 24, WEIGHTS_OF_EACH = 4096, FEWEST_ROWS = 2, ROUNDS = 8, LLOYD_STEPS = 32 };

/* The scaled weights are counted in bins from -REACH to REACH. */
enum { BINS = 8192, REACH = 2 };

/* Up to this width, levels lose next to nothing as 8-bit integers, which multiply faster. */
enum { WIDEST_ROUNDED = 5 };

typedef struct witness {
    ql_some_rows some;
    float *importance; /* or NULL */
} witness;

typedef struct codebook {
    const ql_plan_scheme *open;  /* it takes the levels at run time */
    float levels[QL_MAX_LEVELS]; /* ascending, with 1 as the largest magnitude */
    int count;
    double mass[BINS], moment[BINS];
} codebook;

/* ---- Levels ---- */

/* Denser near 0, and lopsided, which a search turns to account by the sign of the scale. */
static void start_levels(codebook *book) {
    book->count = ql_scheme_of(&book->open->scheme)->format.table_size;
    for (int i = 0; i < book->count; i++) {
        const double even = i / (book->count / 2.0 - 0.25) - 1;
        book->levels[i] = (float)(even * (0.7 + 0.3 * even * even));
    }
}

static void move_levels(codebook *book) {
    double mass[QL_MAX_LEVELS] = {0}, moment[QL_MAX_LEVELS] = {0};
    float *levels = book->levels;
    for (int bin = 0, i = 0; bin < BINS; bin++) {
        if (book->mass[bin] == 0) continue;
        const double place = book->moment[bin] / book->mass[bin];
        while (i + 1 < book->count && 2 * place > levels[i] + levels[i + 1]) i++;
        mass[i] += book->mass[bin];
        moment[i] += book->moment[bin];
    }
    for (int i = 0; i < book->count; i++)
        if (mass[i] > 0) levels[i] = (float)(moment[i] / mass[i]);
}

static void settle_levels(codebook *book) {
    for (int step = 0; step < LLOYD_STEPS; step++) move_levels(book);
    const float largest = fmaxf(-book->levels[0], book->levels[book->count - 1]);
    for (int i = 0; i < book->count; i++) book->levels[i] /= largest;
}

/* The scheme with those levels, in its canonical text. */
static const ql_plan_scheme *spell_out(const codebook *book, ql_model_plan *plan,
                                       qloom_error *error) {
    const bool is_rounded = book->count <= 1 << WIDEST_ROUNDED;
    char text[QLOOM_MAX_SCHEME_TEXT];
    int used = 0;
    for (int i = 0; i < book->count; i++)
        used += snprintf(text + used, sizeof text - (size_t)used, ":%.5f", book->levels[i]);
    char *whole = ql_format_text("%s,element=table(%s)%s", book->open->text, text + 1,
                                 is_rounded ? ",levels=int8" : "");
    qloom_scheme scheme;
    const bool parses = qloom_scheme_parse(&scheme, whole, error) == QLOOM_OK;
    free(whole);
    if (!parses) return NULL;
    qloom_scheme_text(&scheme, text, sizeof text);
    return ql_plan_parse(plan, text, error);
}

/* ---- Scaled weights ---- */

/* What the rows would decode to if every level were that one. */
static bool decode_at(const codebook *book, const witness *seen, ql_held held, float level,
                      float *decoded) {
    float levels[QL_MAX_LEVELS];
    for (int i = 0; i < book->count; i++) levels[i] = level;
    held.scheme = &book->open->scheme;
    held.part[QLOOM_TABLE] = levels;
    return ql_decode_rows(&seen->some, &held, decoded);
}

static double importance_at(const witness *seen, int64_t index) {
    return seen->importance ? seen->importance[index % seen->some.inputs] : 1;
}

/* A weight counts by its importance and its scale squared, and every tensor as much as another. */
static void count_weights(codebook *book, const witness *seen, const float *at_zero,
                          const float *at_one) {
    const int64_t count = seen->some.rows * seen->some.inputs;
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += importance_at(seen, i) * pow(at_one[i] - at_zero[i], 2);
    for (int64_t i = 0; isnormal(total) && i < count; i++) {
        const double scale = at_one[i] - at_zero[i];
        const double place = (seen->some.weights[i] - at_zero[i]) / scale;
        if (!(fabs(place) < REACH)) continue;
        const double mass = importance_at(seen, i) * scale * scale / total;
        const int bin = (int)((place + REACH) * ((BINS - 1) / (2.0 * REACH)));
        book->mass[bin] += mass;
        book->moment[bin] += mass * place;
    }
}

/* Rows that the scheme cannot take say nothing. */
static void hear(codebook *book, const witness *seen, ql_held held) {
    const int64_t count = seen->some.rows * seen->some.inputs;
    float *at_zero = ql_allocate(2 * (size_t)count * sizeof *at_zero), *at_one = at_zero + count;
    if (ql_quantize_rows(&seen->some, seen->importance, &held) &&
        decode_at(book, seen, held, 0, at_zero) && decode_at(book, seen, held, 1, at_one))
        count_weights(book, seen, at_zero, at_one);
    ql_release_held(&held);
    free(at_zero);
}

static bool fit_once(codebook *book, const witness *seen, size_t count,
                     const qloom_parallel *parallel, qloom_error *error) {
    ql_model_plan owner = {0};
    const ql_plan_scheme *scheme = spell_out(book, &owner, error);
    if (scheme) {
        const ql_held held = {&ql_plan_searching(&owner, scheme)->scheme, .parallel = parallel,
                              .isa = "interpreter"};
        for (int bin = 0; bin < BINS; bin++) book->mass[bin] = book->moment[bin] = 0;
        for (size_t i = 0; i < count; i++) hear(book, &seen[i], held);
        settle_levels(book);
    }
    ql_free_plan(&owner);
    return scheme != NULL;
}

/* ---- The model ---- */

static bool read_witness(const ql_trials *trials, const ql_planned *tensor, const ql_weight *weight,
                         witness *seen, qloom_error *error) {
    const ql_layer layer = ql_planned_layer(tensor);
    const ql_tensor *squares = ql_find_statistic(trials->statistics, layer.name, QL_SQUARES);
    if (squares && !(seen->importance = ql_read_importance(squares, &layer, QL_ALL_EXPERTS, error)))
        return false;
    return ql_read_rows(&seen->some, tensor, weight->part[QL_DATA], QL_ALL_EXPERTS,
                        FEWEST_ROWS + WEIGHTS_OF_EACH / layer.inputs, trials->parallel, error);
}

const ql_plan_scheme *ql_fit_codebook(const ql_trials *trials, const ql_model *model,
                                      ql_model_plan *plan, const ql_plan_scheme *scheme,
                                      qloom_error *error) {
    size_t open = 0, passed = 0, count = 0;
    for (size_t i = 0; i < plan->count; i++) open += plan->tensors[i].is_open;
    witness seen[MOST_TENSORS] = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < plan->count; i++)
        if (plan->tensors[i].is_open && passed++ * MOST_TENSORS >= count * open)
            ok = read_witness(trials, &plan->tensors[i], &model->weights[i], &seen[count++], error);

    codebook *book = ql_allocate(sizeof *book);
    book->open = scheme;
    start_levels(book);
    for (int round = 0; ok && round < ROUNDS; round++)
        ok = fit_once(book, seen, count, trials->parallel, error);
    const ql_plan_scheme *fitted = ok ? spell_out(book, plan, error) : NULL;
    free(book);
    for (size_t i = 0; i < count; i++) {
        free(seen[i].importance);
        free(seen[i].some.weights);
    }
    return fitted;
}
