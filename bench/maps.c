/* block=map beside plain blocks. A timed map has groups of 128, shuffled. */
#include <string.h>

#include "bench.h"
#include "measure/timing/product.h"

enum { INPUTS = 4096, CACHED_OUTPUTS = 256, OUTPUTS = 4096, MAPPED = 0, PLAIN = 1 };

static const char *const KEYS[] = {"gptq", "bits=4,scale=f16", "bits=8,zero=int"};
static const double SHARE_OF_PLAIN_BLOCKS = 0.4, SORT_GB_PER_SECOND = 2;

typedef struct map_case {
    const ql_bench_options *options;
    const char *keys;
    bool strided;
    ql_race race;
    qloom_scheme schemes[2];
    qloom_error error;
} map_case;

static bool open_case(map_case *c, const char *what, unsigned plain_ops) {
    c->race = (ql_race){0};
    snprintf(c->race.name, sizeof c->race.name, "%s %s %s,block=map", what,
             c->strided ? "strided" : "contiguous", c->keys);
    if (!ql_selected(c->options, c->race.name)) return false;
    for (int i = MAPPED; i <= PLAIN; i++) {
        char text[QL_MAX_NAME];
        snprintf(text, sizeof text, "%s,axis=%d,block=%s", c->keys, c->strided ? 0 : -1,
                 i == PLAIN ? "128" : "map");
        ql_parse_or_die(&c->schemes[i], text);
        ql_compile_or_die(&c->schemes[i], 1,
                          1U << QLOOM_QUANTIZE | 1U << QLOOM_DEQUANTIZE |
                              (i == PLAIN ? plain_ops : 0));
    }
    return true;
}

static void need(const map_case *c, qloom_status status) {
    if (status) ql_die("%s: %s", c->race.name, c->error.message);
}

static void open_workload(map_case *c, ql_workload *w, int which, qloom_op op, int64_t outputs) {
    *w =
        (ql_workload){&c->schemes[which], op, QLOOM_F32,
                      .shape = {2, {c->strided ? INPUTS : outputs, c->strided ? outputs : INPUTS}}};
    need(c, ql_workload_open(w, &c->error));
}

static void finish_race(map_case *c) {
    ql_run_race(&c->race, (ql_effort){c->options->rounds, 2e-3});
    ql_report_race(&c->race, true);
    if (c->race.count > PLAIN) ql_report_lead(&c->race, "own block=128", SHARE_OF_PLAIN_BLOCKS);
}

static void run_operation(map_case *c, qloom_op op) {
    ql_workload w[2];
    if (!open_case(c, qloom_op_name(op), 0)) return;
    for (int i = MAPPED; i <= PLAIN; i++) {
        open_workload(c, &w[i], i, op, CACHED_OUTPUTS);
        need(c, ql_workload_check(&w[i], &c->error));
        ql_enter(&c->race, (ql_timed){.run = ql_workload_run, .context = &w[i]},
                 (double)w[i].elements, "Gelem/s", i == PLAIN ? "own block=128" : "qloom");
    }
    finish_race(c);
    for (int i = MAPPED; i <= PLAIN; i++) ql_workload_close(&w[i]);
}

/* ---- Products ---- */

typedef struct sorting {
    const ql_timed_product *product;
    qloom_weights mapped;
    int32_t columns[INPUTS];
} sorting;

static void sort_columns(void *context) {
    sorting *s = context;
    qloom_error error;
    if (qloom_sort_columns(&s->product->kernel, &s->mapped, s->columns,
                           (void *)s->product->stored.data, &error))
        ql_die("%s", error.message);
}

/* Puts the mapped weights in the place of the product's own, and checks what that gives. */
static void adopt_weights(map_case *c, ql_timed_product *p, sorting *s, ql_workload *mapped) {
    memcpy((void *)p->stored.field, (void *)mapped->field, sizeof mapped->field);
    *s = (sorting){p, p->stored, {0}};
    s->mapped.data = mapped->data;
    sort_columns(s);
    p->a.columns = s->columns;
    ql_product_repack(p);
    ql_product_run(p);

    const float *decoded = mapped->result;
    float *rows = mapped->floats;
    for (size_t i = 0; i < mapped->elements; i++)
        rows[c->strided ? i % OUTPUTS * INPUTS + i / OUTPUTS : i] = decoded[i];
    const double error = ql_product_error(p->shape, p->a.data, rows, p->call.c);
    if (!(error <= ql_product_tolerance(false)))
        ql_die("%s: the product has an error of %g", c->race.name, error);
}

/* With no rows of A, it times the sorting instead. */
static void run_product(map_case *c, const char *what, int64_t m) {
    ql_timed_product p[2];
    ql_workload mapped;
    sorting s;
    if (!open_case(c, what, QL_MATMUL_OPS)) return;
    open_workload(c, &mapped, MAPPED, QLOOM_DEQUANTIZE, OUTPUTS);
    for (int i = MAPPED; i <= PLAIN; i++) {
        p[i] = (ql_timed_product){&c->schemes[PLAIN],
                                  {m ? m : 1, OUTPUTS, INPUTS},
                                  .options = {.repacked = 1, .transposed = c->strided}};
        need(c, ql_product_open(&p[i], &c->error));
        if (m)
            ql_enter(&c->race, (ql_timed){.run = ql_product_run, .context = &p[i]},
                     2.0 * (double)m * OUTPUTS * INPUTS, "GOP/s",
                     i == PLAIN ? "own block=128" : "qloom");
    }
    adopt_weights(c, &p[MAPPED], &s, &mapped);
    if (!m)
        ql_enter(&c->race, (ql_timed){.run = sort_columns, .context = &s},
                 (double)p->stored.data_size, "GB/s", "qloom");
    finish_race(c);
    if (!m) ql_report_target("GB/s", ql_rate(c->race.contender), SORT_GB_PER_SECOND, true);
    for (int i = MAPPED; i <= PLAIN; i++) ql_product_close(&p[i]);
    ql_workload_close(&mapped);
}

void ql_bench_maps(const ql_bench_options *options) {
    for (size_t i = 0; i < 2 * QL_COUNT(KEYS); i++) {
        map_case c = {options, KEYS[i / 2], .strided = i % 2};
        run_operation(&c, QLOOM_QUANTIZE);
        run_operation(&c, QLOOM_DEQUANTIZE);
        if (i / 2 > 0) continue;
        run_product(&c, "sort", 0);
        run_product(&c, "matmul m=1", 1);
        run_product(&c, "matmul m=512", 512);
    }
}
