/* The operands that contenders share, and the test that each must pass to enter. */
#include <string.h>

#include "matmul/matmul.h"

void ql_heat_open(ql_heat *heat) {
    const ql_product_shape shape = heat->problem.shape;
    const size_t activations = (size_t)(shape.m * shape.k);
    const size_t weights = (size_t)(shape.n * shape.k);
    const size_t distinct = (size_t)(QL_DISTINCT_ROWS * shape.k);
    float *a = ql_need(&heat->buffers, activations * sizeof *a);
    float *w = ql_need(&heat->buffers, distinct * sizeof *w);
    ql_fill_bell(a, QLOOM_F32, activations, QL_ACTIVATION_SEED);
    ql_fill_bell(w, QLOOM_F32, distinct, QL_WEIGHT_SEED);
    heat->a = a;
    heat->w = w;
    heat->decoded = ql_need(&heat->buffers, weights * sizeof *w);
}

void ql_heat_enter(ql_heat *heat, const ql_problem *problem, ql_entrant entry, const char *name) {
    const ql_product_shape shape = problem->shape;
    const double operations = 2 * (double)(shape.m * shape.n * shape.k) * (double)entry.copies;
    ql_contender *contender = ql_enter(&heat->race, entry.timed, operations, "GOP/s", "%s", name);
    if (shape.m == 1) contender->bytes = (double)(entry.copies * entry.weight_bytes);
    contender->error = ql_product_error(shape, entry.a, entry.decoded, entry.c);
    if (contender->error <= ql_product_tolerance(entry.float_path)) return;
    /* A library given by path may trade accuracy for speed. It still races, with its error shown.
     */
    if (strncmp(name, "library ", strlen("library ")) != 0)
        ql_die("%s: the product of %s has an error of %g", heat->race.name, name, contender->error);
    fprintf(stderr, "warning: %s: %s has an error of %g\n", heat->race.name, name,
            contender->error);
}

void ql_heat_close_later(ql_heat *heat, void (*close)(void *context), void *context) {
    if (heat->close_count == QL_MAX_CONTENDERS) ql_die("too many contenders");
    heat->to_close[heat->close_count].close = close;
    heat->to_close[heat->close_count++].context = context;
}

void ql_heat_close(ql_heat *heat) {
    for (size_t i = 0; i < heat->close_count; i++)
        heat->to_close[i].close(heat->to_close[i].context);
    ql_buffers_free(&heat->buffers);
}
