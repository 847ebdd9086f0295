/* qloom bench: times kernels, and checks what they wrote. */
#include "cli/bench.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "generator/on_demand.h"
#include "measure/timing/product.h"

enum { DEFAULT_OPS = 1 << QLOOM_QUANTIZE | 1 << QLOOM_DEQUANTIZE, PRODUCT_RANK = 3 };

static bool wants_matmul(const ql_arguments *arguments) {
    return strcmp(ql_value(arguments, "op", ""), "matmul") == 0 &&
           !ql_nth_value(arguments, "op", 1);
}

/* ---- The command line ---- */

static bool parse_shape(const char *text, qloom_shape *shape) {
    for (shape->rank = 0; shape->rank < QLOOM_MAX_RANK && isdigit((unsigned char)*text);) {
        char *end = NULL;
        const long long extent = strtoll(text, &end, 10);
        if (extent < 1 || extent > INT32_MAX) return false;
        shape->extent[shape->rank++] = extent;
        if (*end != 'x') return *end == '\0';
        text = end + 1;
    }
    return false;
}

static int select_work(const ql_arguments *arguments, ql_bench *bench) {
    const bool matmul = wants_matmul(arguments);
    const char *shape = ql_value(arguments, "shape", matmul ? "8x4096x4096" : "256x256");
    if (!parse_shape(shape, &bench->shape))
        return ql_bad_usage(arguments, "--shape takes 1 to %d extents, such as 64x1024, not '%s'",
                            QLOOM_MAX_RANK, shape);
    if (matmul) {
        bench->ops = QL_PRODUCT_OPS;
        bench->types = 1U << QLOOM_F32;
        if (bench->shape.rank == PRODUCT_RANK && !ql_flag(arguments, "type")) return QL_EXIT_OK;
        return ql_bad_usage(arguments, "--op matmul takes --shape MxNxK, and no --type");
    }
    const int status = ql_select_kernels(arguments, &bench->ops, &bench->types);
    if (!ql_flag(arguments, "op")) bench->ops = DEFAULT_OPS;
    if (!ql_flag(arguments, "type")) bench->types = 1U << QLOOM_F32;
    if (status != QL_EXIT_OK || !(bench->ops & QL_MATMUL_OPS)) return status;
    return ql_bad_usage(arguments, "give --op matmul by itself; its time includes prepare");
}

static int select_isas(const ql_arguments *arguments, ql_bench *bench) {
    for (const char *isa; (isa = ql_nth_value(arguments, "isa", (int)bench->isa_count));) {
        if (bench->isa_count == QL_BENCH_MAX_ISAS)
            return ql_bad_usage(arguments, "give --isa at most %d times", QL_BENCH_MAX_ISAS);
        bench->isas[bench->isa_count++] = strcmp(isa, "native") == 0 ? NULL : isa;
    }
    if (bench->isa_count == 0) bench->isa_count = 1;
    return QL_EXIT_OK;
}

/* ---- Timing ---- */

void ql_bench_report(ql_bench *bench, ql_measurement m) {
    const double rate = 1e-9 * m.work / m.seconds;
    if (bench->results) {
        json_array_append_new(bench->results,
                              json_pack("{ss ss ss ss sf sf ss}", "scheme", m.scheme, "op", m.op,
                                        "type", m.type, "isa", m.isa, "seconds", m.seconds, "rate",
                                        rate, "unit", m.unit));
        return;
    }
    if (bench->reported++ == 0)
        printf("%-*s  %-15s  %-4s  %-12s  %12s  %9s\n", bench->name_width, "scheme", "operation",
               "type", "kernel", "time", "speed");
    printf("%-*s  %-15s  %-4s  %-12s  %9.1f us  %9.3f %s\n", bench->name_width, m.scheme, m.op,
           m.type, m.isa, 1e6 * m.seconds, rate, m.unit);
    fflush(stdout);
}

static qloom_status time_workloads(ql_bench *bench, const char *name, ql_workload *workloads,
                                   size_t count, qloom_error *error) {
    ql_timed timed[QL_BENCH_MAX_ISAS];
    for (size_t i = 0; i < count; i++) {
        const qloom_status status = ql_workload_open(&workloads[i], error);
        if (status) return status;
        timed[i] = (ql_timed){.run = ql_workload_run, .context = &workloads[i]};
    }
    ql_time(timed, count, QL_BENCH_EFFORT);
    for (size_t i = 0; i < count; i++) {
        ql_workload *w = &workloads[i];
        const qloom_status status = ql_workload_check(w, error);
        if (status) return status;
        ql_bench_report(bench,
                        (ql_measurement){name, qloom_op_name(w->op), qloom_type_name(w->type),
                                         qloom_kernel_isa(&w->kernel), timed[i].seconds,
                                         (double)w->elements, "Gelem/s"});
    }
    return QLOOM_OK;
}

/* The ISAs of one operation take turns, so that their ratio can be trusted. */
static qloom_status time_operation(ql_bench *bench, const ql_catalog_entry *entry, qloom_op op,
                                   qloom_type type, qloom_error *error) {
    ql_workload workloads[QL_BENCH_MAX_ISAS];
    for (size_t i = 0; i < bench->isa_count; i++)
        workloads[i] = (ql_workload){
            &entry->scheme, op, type, bench->shape, bench->isas[i], .parallel = bench->parallel};
    const qloom_status status =
        time_workloads(bench, entry->name, workloads, bench->isa_count, error);
    for (size_t i = 0; i < bench->isa_count; i++) ql_workload_close(&workloads[i]);
    return status;
}

static qloom_status time_scheme(ql_bench *bench, const ql_catalog_entry *entry, bool matmul,
                                qloom_error *error) {
    qloom_status status = QLOOM_OK;
    for (size_t i = 0; matmul && !status && i < bench->isa_count; i++)
        status = ql_bench_products(bench, entry, bench->isas[i], error);
    if (matmul) return status;
    for (qloom_op op = 0; qloom_op_name(op); op++)
        for (qloom_type type = QLOOM_F32; !status && type <= QLOOM_BF16; type++)
            if (bench->ops >> op & bench->types >> type & 1)
                status = time_operation(bench, entry, op, type, error);
    return status;
}

static int compile_kernels(const ql_bench *bench, const ql_catalog *catalog) {
    qloom_error error;
    const ql_ensured result =
        ql_ensure_catalog(catalog, bench->ops, bench->types, bench->isas, bench->isa_count, &error);
    if (result == QL_NO_COMPILER) ql_warn("%s", error.message);
    return result == QL_ENSURE_FAILED ? ql_complain("%s", error.message) : QL_EXIT_OK;
}

/* A scheme that fails is reported, and the rest go on. */
static int time_catalog(const ql_arguments *arguments, ql_bench *bench, const ql_catalog *catalog) {
    int status = QL_EXIT_OK;
    bench->results = ql_flag(arguments, "json") ? json_array() : NULL;
    bench->name_width = (int)strlen("scheme");
    for (size_t i = 0; i < catalog->count; i++) {
        const int width = (int)strlen(catalog->entries[i].name);
        if (width > bench->name_width) bench->name_width = width;
    }
    for (size_t i = 0; i < catalog->count; i++) {
        qloom_error error;
        if (time_scheme(bench, &catalog->entries[i], wants_matmul(arguments), &error))
            status = ql_complain("%s: %s", catalog->entries[i].name, error.message);
    }
    if (!bench->results) return status;

    json_t *shape = json_array();
    for (int axis = 0; axis < bench->shape.rank; axis++)
        json_array_append_new(shape, json_integer(bench->shape.extent[axis]));
    const int threads = bench->parallel ? (int)bench->parallel->workers : 1;
    const int printed = ql_print_json(
        json_pack("{so si so}", "shape", shape, "threads", threads, "results", bench->results));
    return status == QL_EXIT_OK ? printed : status;
}

static int run_bench(const ql_arguments *arguments) {
    ql_bench bench = {0};
    ql_catalog catalog = {0};
    qloom_parallel parallel;
    if (!ql_threads(arguments, &parallel)) return QL_EXIT_USAGE;
    if (ql_flag(arguments, "threads") && parallel.workers > 1) bench.parallel = &parallel;

    int status = select_work(arguments, &bench);
    if (status == QL_EXIT_OK) status = select_isas(arguments, &bench);
    if (status == QL_EXIT_OK) status = ql_select_schemes(arguments, &catalog);
    if (status == QL_EXIT_OK) status = compile_kernels(&bench, &catalog);
    if (status == QL_EXIT_OK) status = time_catalog(arguments, &bench, &catalog);
    ql_catalog_free(&catalog);
    return status;
}

static const ql_command_option options[] = {
    QL_OPTION_CATALOG,
    {"isa", 0, "ISA,...", "the instruction sets (default: native), or interpreter"},
    {"op", 0, "OP,...", "the operations (default: quantize,dequantize), or matmul by itself"},
    {"type", 0, "TYPE,...", "the float types: f32 (default), f16, bf16"},
    {"shape", 0, "AxB...", "the tensor (default: 256x256); for matmul MxNxK (8x4096x4096)"},
    {"threads", 't', "N", "use N threads (default: 1)"},
    QL_OPTION_JSON,
    {0},
};

const ql_command ql_bench_command = {
    .name = "bench",
    .synopsis = "[OPTION...] SCHEME...",
    .summary = "time kernels",
    .description =
        "Times each scheme's kernels on random values, keeps the best of several rounds, and\n"
        "checks the output. Kernels that are not built in are generated, compiled and cached.\n"
        "The default shape stays in cache; a large one measures the way to memory too.\n\n"
        "  qloom bench ggml.q4_0 'bits={2,3,4},block=48,scale=f16'\n"
        "  qloom bench ggml.q8_0 --isa portable,native --shape 4096x4096 --threads 2\n",
    .options = options,
    .max_operands = QL_ANY_NUMBER,
    .run = run_bench,
};
