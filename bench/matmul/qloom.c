/* qloom's contender. */
#include <string.h>

#include "generator/on_demand.h"
#include "matmul/matmul.h"

typedef struct own_state {
    qloom_scheme scheme;
    qloom_parallel parallel;
    ql_timed_product product;
} own_state;

bool ql_bench_has_amx(void) {
    const char *best = ql_usable_isa(0);
    return best && strcmp(best, "amx") == 0;
}

static void close_product(void *product) {
    ql_product_close(product);
}

static ql_timed_product *open_product(ql_heat *heat, const ql_problem *problem) {
    qloom_error error;
    own_state *s = ql_need(&heat->buffers, sizeof *s);
    ql_parse_or_die(&s->scheme, problem->format->scheme);
    ql_compile_or_die(&s->scheme, 1, QL_PRODUCT_OPS);
    if (problem->isa && ql_ensure_matmul(&s->scheme, NULL, problem->isa, &error) != QL_ENSURED)
        ql_die("%s", error.message);
    if (problem->threads > 1) s->parallel = ql_openmp(problem->threads);
    s->product = (ql_timed_product){
        .scheme = &s->scheme,
        .shape = problem->shape,
        .options = {.repacked = problem->path != QL_PATH_STORED,
                    .float_path = problem->path >= QL_PATH_FLOAT,
                    .isa = problem->isa},
        .in_bf16 = problem->path == QL_PATH_BF16,
        .cold_bytes = problem->cold_bytes,
        .parallel = problem->threads > 1 ? &s->parallel : NULL,
    };
    if (ql_product_open(&s->product, &error)) ql_die("%s: %s", heat->race.name, error.message);
    ql_heat_close_later(heat, close_product, &s->product);
    return &s->product;
}

void ql_enter_qloom(ql_heat *heat, const ql_problem *problem, const char *name) {
    ql_timed_product *p = open_product(heat, problem);
    char own_name[QL_MAX_NAME];
    snprintf(own_name, sizeof own_name, "qloom %s", p->info.isa);
    const ql_entrant entry = {.timed = {.run = ql_product_run, .context = p},
                              .copies = p->copies,
                              .weight_bytes = p->stored_bytes,
                              .a = p->floats,
                              .decoded = p->weights.result,
                              .c = p->call.c,
                              .float_path = p->info.float_path};
    ql_heat_enter(heat, problem, entry, name ? name : own_name);
}

/* The product that shows the repacked weights to be right is checked, and then makes way. */
void ql_enter_qloom_repack(ql_heat *heat) {
    ql_enter_qloom(heat, &heat->problem, NULL);
    ql_contender *contender = &heat->race.contender[heat->race.count - 1];
    const ql_timed_product *p = contender->timed.context;
    contender->timed.run = ql_product_repack;
    contender->work = (double)(p->copies * p->stored_bytes);
    contender->unit = "GB/s";
    contender->bytes = 0;
}
