/* qloom tune: times the knobs of kernels, and writes a profile. */
#include "cli/tune.h"

#include <stdlib.h>
#include <string.h>

#include "generator/disk.h"
#include "measure/timing/timing.h"
#include "models/containers/disk_file.h"
#include "models/memory.h"

enum { DEFAULT_BUDGET = 540, LONGEST_BUDGET = 1000000 };

ql_request ql_kernels_to_tune(const ql_tune_request *request) {
    const bool multiplies = request->ops >> QLOOM_MATMUL & 1;
    const unsigned making_inputs = 1 << QLOOM_QUANTIZE | (multiplies ? 1 << QLOOM_DEQUANTIZE : 0);
    return (ql_request){.schemes = request->schemes,
                        .count = request->count,
                        .isa = request->isa,
                        .ops = request->ops | making_inputs,
                        .types = request->types | (multiplies ? 1U << QLOOM_F32 : 0),
                        .mode = QL_MODE_LIBRARY,
                        .shards = 1};
}

static bool save(const ql_profile *profile, const char *path, qloom_error *error) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = ql_need(open_memstream(&text, &size));
    ql_profile_write(profile, stream);
    if (fclose(stream) != 0) ql_out_of_memory();
    const bool saved = ql_disk_save(path, text, size, error);
    free(text);
    return saved;
}

/* Minutes of timing should not end in a path that was mistyped. */
static bool can_write(const char *path, qloom_error *error) {
    ql_disk_file *probe = ql_disk_create(path, 0, error);
    const bool can = probe != NULL;
    ql_disk_close(probe);
    return can;
}

static int tune_here(const ql_catalog *catalog, ql_tune_request request, const char *path) {
    const double start = ql_now();
    qloom_error error;
    if (!ql_check_isa(request.isa, &error) || !can_write(path, &error))
        return ql_complain("%s", error.message);
    const ql_request kernels = ql_kernels_to_tune(&request);
    const ql_ensured result =
        ql_ensure_catalog(catalog, kernels.ops, kernels.types, &request.isa, 1, &error);
    if (result == QL_ENSURE_FAILED) return ql_complain("%s", error.message);
    if (result == QL_NO_COMPILER) ql_warn("tuning only what is built in: %s", error.message);
    request.budget -= ql_now() - start;

    ql_profile profile = {0};
    const bool done =
        ql_tune(&request, &profile, &error) == QLOOM_OK && save(&profile, path, &error);
    ql_profile_free(&profile);
    if (!done) return ql_complain("%s", error.message);
    fprintf(stderr, "wrote %s\n", path);
    return QL_EXIT_OK;
}

static int read_request(const ql_arguments *arguments, ql_tune_request *request) {
    int64_t budget = DEFAULT_BUDGET;
    if (!*ql_value(arguments, "output", ""))
        return ql_bad_usage(arguments, "name the profile, or the directory for --emit, with -o");
    if (!ql_integer(arguments, "budget", 1, LONGEST_BUDGET, &budget)) return QL_EXIT_USAGE;
    request->budget = (double)budget;

    const int status = ql_select_kernels(arguments, &request->ops, &request->types);
    if (status != QL_EXIT_OK) return status;
    if (ql_flag(arguments, "op") && request->ops & ~(unsigned)QL_TUNED_OPS)
        return ql_bad_usage(arguments, "only quantize, dequantize and matmul can be tuned");
    request->ops &= QL_TUNED_OPS;
    if (!ql_flag(arguments, "type")) request->types = 1 << QLOOM_F32;
    request->isa = ql_meant_isa(ql_value(arguments, "isa", "native"));
    return request->isa ? QL_EXIT_OK : QL_EXIT_FAILURE;
}

static int run_tune(const ql_arguments *arguments) {
    ql_tune_request request = {.now = ql_now, .stopwatch = ql_thread_time, .progress = stderr};
    ql_catalog catalog = {0};
    int status = read_request(arguments, &request);
    if (status == QL_EXIT_OK) status = ql_select_schemes(arguments, &catalog);
    ql_named_scheme *schemes = NULL;
    if (status == QL_EXIT_OK) {
        const char *output = ql_value(arguments, "output", "");
        request.schemes = schemes = ql_need(ql_name_schemes(&catalog));
        request.count = catalog.count;
        status = ql_flag(arguments, "emit") ? ql_emit_tuner(&request, output)
                                            : tune_here(&catalog, request, output);
    }
    free(schemes);
    ql_catalog_free(&catalog);
    return status;
}

static const ql_command_option options[] = {
    {"output", 'o', "PATH", "write the profile, or with --emit a directory, there"},
    QL_OPTION_CATALOG,
    QL_OPTION_ISA,
    {"op", 0, "OP,...", "only some of matmul, quantize and dequantize"},
    {"type", 0, "TYPE,...", "the float types of tensors: f32 (the default), f16, bf16"},
    {"budget", 0, "SECONDS", "begin no kernel after this long (default: 540)"},
    {"emit", 0, NULL, "write a C program that tunes on another machine"},
    {0},
};

const ql_command ql_tune_command = {
    .name = "tune",
    .synopsis = "[OPTION...] SCHEME... -o PROFILE",
    .summary = "find the prefetch distances and streams that suit this CPU",
    .description =
        "Times each kernel's knobs, and writes a profile of the settings that\n"
        "beat the default beyond the noise. Run it on a machine that is otherwise idle.\n"
        "`qloom gen --profile` and Meson's -Dprofile= build from the profile.\n\n"
        "  qloom tune ggml.q4_0 ggml.q8_0 -o my.profile\n"
        "  qloom tune --catalog my.catalog --isa neon --emit -o tuner\n",
    .options = options,
    .max_operands = QL_ANY_NUMBER,
    .run = run_tune,
};
