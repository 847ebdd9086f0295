/* qloom gen: writes stand-alone C, or the sources of a kernel pack. */
#include <string.h>

#include "cli/cli.h"
#include "on_demand.h"

static int write_kernels(const ql_catalog *catalog, const ql_request *request,
                         const char *directory) {
    ql_output output;
    qloom_error error;
    const bool written = ql_generate_catalog(catalog, *request, &output, &error) &&
                         ql_output_write(&output, directory, &error);
    for (size_t i = 0; written && i < output.count; i++)
        fprintf(stderr, "wrote %s/%s\n", directory, output.files[i].name);
    ql_output_free(&output);
    return written ? QL_EXIT_OK : ql_complain("%s", error.message);
}

/* Matmul is called through the runtime, so only a pack can hold it. */
static int leave_out_matmul(const ql_arguments *arguments, ql_request *request) {
    if (request->mode == QL_MODE_PACK || !(request->ops & QL_MATMUL_OPS)) return QL_EXIT_OK;
    request->ops &= QL_TENSOR_OPS;
    if (!ql_flag(arguments, "op")) return QL_EXIT_OK;
    return ql_bad_usage(arguments, "repack, prepare and matmul need the runtime; add --pack");
}

static int run_gen(const ql_arguments *arguments) {
    const char *directory = ql_value(arguments, "output", "");
    if (!*directory) return ql_bad_usage(arguments, "name the output directory with -o");
    ql_request request = {
        .isa = ql_value(arguments, "isa", "native"),
        .mode = ql_flag(arguments, "pack") ? QL_MODE_PACK : QL_MODE_STANDALONE,
        .shards = 1,
        .prefix = ql_value(arguments, "prefix", NULL),
    };
    if (request.prefix && request.mode == QL_MODE_PACK)
        return ql_bad_usage(arguments, "a pack's names are fixed, so --prefix does not apply");
    if (strcmp(request.isa, "native") == 0) request.isa = ql_usable_isa(0);
    if (!request.isa) return ql_complain("QLOOM_ISA allows no ISA; unset it, or give --isa");

    ql_catalog catalog = {0};
    int status = ql_select_kernels(arguments, &request.ops, &request.types);
    if (status == QL_EXIT_OK) status = leave_out_matmul(arguments, &request);
    if (status == QL_EXIT_OK) status = ql_select_schemes(arguments, &catalog);
    if (status == QL_EXIT_OK) status = write_kernels(&catalog, &request, directory);
    ql_catalog_free(&catalog);
    return status;
}

static const ql_option options[] = {
    {"output", 'o', "DIR", "write into DIR, making it if need be"},
    QL_OPTION_CATALOG,
    {"isa", 0, "ISA", "the instruction set (default: native); see `qloom list`"},
    QL_OPTION_OP,
    QL_OPTION_TYPE,
    {"prefix", 0, "NAME", "name the files and their symbols NAME (default: qloom)"},
    {"pack", 0, NULL, "write the sources of a kernel pack for qloom_load_pack"},
    {0},
};

const ql_command ql_gen_command = {
    .name = "gen",
    .synopsis = "[OPTION...] SCHEME... -o DIR",
    .summary = "write kernels as stand-alone C",
    .description = "Writes one .c and one .h that need only a C11 compiler and libm.\n"
                   "A file whose contents would not change is left alone.\n\n"
                   "  qloom gen ggml.q4_0 'bits={3,5},block=48' --isa avx2 --prefix mine -o out\n"
                   "  qloom gen --catalog my.catalog --pack -o pack\n"
                   "  cc -O2 -fPIC -shared pack/*.c -lm -o pack.so\n",
    .options = options,
    .max_operands = QL_ANY_NUMBER,
    .run = run_gen,
};
