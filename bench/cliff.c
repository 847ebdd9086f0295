/* No cliff: every scheme of the test matrix beside contiguous int8 in the same blocks. */
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "matrix/cells.h"
#include "measure/timing/workload.h"

/* Blocks run along the long side, which all of them divide. The floats fit the second cache. */
enum { LONG_SIDE = 384, SHORT_SIDE = 160 };
enum { OPS = 1 << QLOOM_QUANTIZE | 1 << QLOOM_DEQUANTIZE, MATRIX_SEED = 1, SLOWEST_SHOWN = 10 };

static const char *const BLOCKS[] = {"32", "48", "128", "token", "channel", "tensor"};
static const double SHARE_OF_INT8 = 0.4;

typedef struct trial {
    const ql_cell *cell;
    qloom_op op;
    char name[QL_MAX_NAME];
    double rate, share;
} trial;

static void open_checked(ql_workload *w, const qloom_scheme *scheme, qloom_op op, bool strided,
                         const char *name) {
    const qloom_shape rows = {2, {SHORT_SIDE, LONG_SIDE}};
    const qloom_shape columns = {2, {LONG_SIDE, SHORT_SIDE}};
    qloom_error error;
    *w = (ql_workload){scheme, op, QLOOM_F32, .shape = strided ? columns : rows};
    if (ql_workload_open(w, &error) || ql_workload_check(w, &error))
        ql_die("%s: %s", name, error.message);
}

static void enter(ql_race *race, ql_workload *w, const char *name) {
    ql_enter(race, (ql_timed){.run = ql_workload_run, .context = w}, (double)w->elements, "Gelem/s",
             "%s %s", name, qloom_kernel_isa(&w->kernel));
}

static void run_trial(trial *t, const qloom_scheme *scheme, ql_workload *int8, int rounds) {
    ql_race race = {0};
    ql_workload workload;
    memcpy(race.name, t->name, sizeof race.name);
    open_checked(&workload, scheme, t->op, t->cell->strided, t->name);
    enter(&race, &workload, "qloom");
    enter(&race, int8, "own int8");
    ql_run_race(&race, (ql_effort){rounds, 2e-4});
    ql_workload_close(&workload);

    t->rate = ql_rate(&race.contender[0]);
    t->share = t->rate / ql_rate(&race.contender[1]);
    ql_report_race(&race, false);
    ql_report_target("speed over contiguous int8", t->share, SHARE_OF_INT8, false);
}

/* The trials share their blocks, and so what they are measured against. */
static void run_trials(trial *trials, size_t count, const char *block, int rounds) {
    ql_buffers buffers = {0};
    qloom_scheme *schemes = ql_need(&buffers, (count + 1) * sizeof *schemes);
    char text[QL_MAX_NAME];
    snprintf(text, sizeof text, "bits=8,block=%s,axis=%d", block,
             strcmp(block, "channel") == 0 ? 0 : -1);
    for (size_t i = 0; i < count; i++) ql_parse_or_die(&schemes[i], trials[i].cell->scheme);
    ql_parse_or_die(&schemes[count], text);
    fprintf(stderr, "block=%s: compiling and timing %zu cases\n", block, count);
    ql_compile_or_die(schemes, count + 1, OPS);

    for (qloom_op op = QLOOM_QUANTIZE; op <= QLOOM_DEQUANTIZE; op++) {
        ql_workload int8;
        open_checked(&int8, &schemes[count], op, false, text);
        for (size_t i = 0; i < count; i++)
            if (trials[i].op == op) run_trial(&trials[i], &schemes[i], &int8, rounds);
        ql_workload_close(&int8);
    }
    ql_buffers_free(&buffers);
}

static size_t select_trials(const ql_bench_options *options, const ql_cells *matrix,
                            const char *block, trial *trials) {
    size_t count = 0;
    for (const ql_cell *cell = matrix->cells; cell < matrix->cells + matrix->count; cell++) {
        if (strcmp(cell->block, block) != 0) continue;
        for (qloom_op op = QLOOM_QUANTIZE; op <= QLOOM_DEQUANTIZE; op++) {
            trial t = {.cell = cell, .op = op};
            snprintf(t.name, sizeof t.name, "%s %s %.128s", qloom_op_name(op),
                     cell->strided ? "strided" : "contiguous", cell->scheme);
            if (ql_selected(options, t.name)) trials[count++] = t;
        }
    }
    return count;
}

static int slowest_first(const void *a, const void *b) {
    const double difference = ((const trial *)a)->share - ((const trial *)b)->share;
    return (difference > 0) - (difference < 0);
}

static void print_slowest(trial *trials, size_t count) {
    qsort(trials, count, sizeof *trials, slowest_first);
    printf("\nThe slowest of %zu, as a share of contiguous int8 (target %.2f):\n", count,
           SHARE_OF_INT8);
    for (const trial *t = trials; t < trials + count && t < trials + SLOWEST_SHOWN; t++)
        printf("  %-6s  %.2f  %6.2f Gelem/s  %s\n", t->share >= SHARE_OF_INT8 ? "met" : "MISSED",
               t->share, t->rate, t->name);
}

void ql_bench_cliff(const ql_bench_options *options) {
    ql_buffers buffers = {0};
    ql_cells matrix = {0};
    ql_add_product(&matrix, true, MATRIX_SEED);
    trial *trials = ql_need(&buffers, 2 * matrix.count * sizeof *trials);
    size_t total = 0;
    for (size_t i = 0; i < QL_COUNT(BLOCKS); i++) {
        const size_t count = select_trials(options, &matrix, BLOCKS[i], trials + total);
        if (count) run_trials(trials + total, count, BLOCKS[i], options->rounds);
        total += count;
    }
    ql_bench_maps(options);
    if (total) print_slowest(trials, total);
    ql_buffers_free(&buffers);
    free(matrix.cells);
}
