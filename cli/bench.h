/* What the two halves of `qloom bench` share. */
#ifndef QL_CLI_BENCH_H
#define QL_CLI_BENCH_H

#include "cli/cli.h"
#include "measure/timing/timing.h"

enum { QL_BENCH_MAX_ISAS = 8 };

#define QL_BENCH_EFFORT ((ql_effort){.rounds = 7, .batch_seconds = 5e-3})

typedef struct ql_bench {
    unsigned ops, types;
    qloom_shape shape;                   /* of the tensor, or M, N and K */
    const char *isas[QL_BENCH_MAX_ISAS]; /* NULL stands for the best */
    size_t isa_count;
    const qloom_parallel *parallel;
    json_t *results; /* NULL to print a table instead */
    int name_width;
    size_t reported;
} ql_bench;

typedef struct ql_measurement {
    const char *scheme, *op, *type, *isa;
    double seconds;
    double work; /* of one run, counted in what the unit has billions of */
    const char *unit;
} ql_measurement;

void ql_bench_report(ql_bench *bench, ql_measurement measurement);

/* Times the scheme's matmul paths on one ISA. */
qloom_status ql_bench_products(ql_bench *bench, const ql_catalog_entry *entry, const char *isa,
                               qloom_error *error);

#endif
