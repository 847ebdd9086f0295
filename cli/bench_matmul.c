/* qloom bench --op matmul. */
#include "cli/bench.h"
#include "format/format.h"
#include "measure/timing/product.h"

static const struct {
    const char *name;
    bool repacked, float_path;
} PATHS[] = {
    {"matmul", true, false}, {"matmul stored", false, false}, {"matmul float", true, true}};

enum { PATH_COUNT = sizeof PATHS / sizeof *PATHS };

static qloom_status open_and_check(ql_timed_product *p, qloom_error *error) {
    const qloom_status status = ql_product_open(p, error);
    if (status) return status;
    const double miss = ql_product_error(p->shape, p->a.data, p->weights.result, p->call.c);
    if (miss <= ql_product_tolerance(p->info.float_path)) return QLOOM_OK;
    return ql_fail(error, QLOOM_WRONG_RESULT, "matmul on %s has a relative error of %g",
                   p->info.isa, miss);
}

qloom_status ql_bench_products(ql_bench *bench, const ql_catalog_entry *entry, const char *isa,
                               qloom_error *error) {
    const int64_t *extent = bench->shape.extent;
    ql_timed_product products[PATH_COUNT];
    ql_timed timed[PATH_COUNT];
    qloom_status status = QLOOM_OK;
    for (size_t i = 0; i < PATH_COUNT; i++) {
        products[i] = (ql_timed_product){
            .scheme = &entry->scheme,
            .shape = {extent[0], extent[1], extent[2]},
            .options = {.isa = isa,
                        .repacked = PATHS[i].repacked,
                        .float_path = PATHS[i].float_path},
            .parallel = bench->parallel,
        };
        timed[i] = (ql_timed){.run = ql_product_run, .context = &products[i]};
        if (!status) status = open_and_check(&products[i], error);
    }
    if (!status) ql_time(timed, PATH_COUNT, QL_BENCH_EFFORT);

    const double operations = 2 * (double)extent[0] * (double)extent[1] * (double)extent[2];
    for (size_t i = 0; i < PATH_COUNT; i++) {
        if (!status)
            ql_bench_report(bench, (ql_measurement){entry->name, PATHS[i].name, "f32",
                                                    products[i].info.isa, timed[i].seconds,
                                                    operations, "GOP/s"});
        ql_product_close(&products[i]);
    }
    return status;
}
