/* qloom gen: writes stand-alone C, or the sources of a kernel pack. */
#include "base/cpu.h"
#include "cli/cli.h"
#include "generator/on_demand.h"
#include "generator/profile.h"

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

enum { MOST_ISAS = 16 };

/* Marks a member of ql_isas. */
static int mark_isa(const char *name, unsigned *marked) {
    const char *meant = ql_meant_isa(name);
    if (!meant) return QL_EXIT_FAILURE;
    const ql_isa *isa = ql_find_isa(meant);
    if (!isa)
        return ql_complain("there are no templates for the ISA '%s'; `qloom list` names those "
                           "there are",
                           name);
    /* Output that nobody chose an ISA for compiles with no flags. */
    const char *flags;
    while (meant != name && ql_isa_flags(isa->name, &flags)) isa = ql_find_isa(isa->parent);
    *marked |= 1U << (isa - ql_isas);
    return QL_EXIT_OK;
}

/* Best first, whatever the order on the command line. */
static int select_isas(const ql_arguments *arguments, const char *isas[MOST_ISAS]) {
    const bool bundles = ql_flag(arguments, "bundle");
    unsigned marked = 0;
    int status = bundles || ql_flag(arguments, "isa") ? QL_EXIT_OK : mark_isa("native", &marked);
    const char *name;
    for (int i = 0; status == QL_EXIT_OK && (name = ql_nth_value(arguments, "isa", i)); i++)
        status = mark_isa(name, &marked);
    if (status != QL_EXIT_OK) return status;

    size_t count = 0;
    for (int i = 0; ql_isas[i].name; i++)
        if (marked ? marked >> i & 1 : ql_can_generate(ql_isas[i].name))
            isas[count++] = ql_isas[i].name;
    if (count == 1 || bundles) return QL_EXIT_OK;
    return ql_bad_usage(arguments, "only a bundle holds several ISAs; add --bundle, or name one");
}

static bool mentions(const ql_profile *profile, const qloom_scheme *scheme) {
    const uint64_t id = ql_scheme_id(scheme);
    for (size_t i = 0; i < profile->count; i++)
        if (profile->lines[i].kernel.scheme == id) return true;
    return false;
}

static int use_profile(const ql_arguments *arguments, const ql_catalog *catalog,
                       ql_profile *profile, ql_request *request) {
    const char *path = ql_value(arguments, "profile", NULL);
    qloom_error error;
    if (!path) return QL_EXIT_OK;
    if (!ql_profile_read(profile, path, &error)) return ql_complain("%s", error.message);
    request->profile = profile;
    size_t missing = 0;
    for (size_t i = 0; i < catalog->count; i++)
        missing += !mentions(profile, &catalog->entries[i].scheme);
    if (missing)
        ql_warn("%s does not cover %zu of the %zu schemes; they get the defaults", path, missing,
                catalog->count);
    return QL_EXIT_OK;
}

static int run_gen(const ql_arguments *arguments) {
    const char *directory = ql_value(arguments, "output", "");
    if (!*directory) return ql_bad_usage(arguments, "name the output directory with -o");
    ql_request request = {
        .mode = ql_flag(arguments, "pack") ? QL_MODE_PACK : QL_MODE_STANDALONE,
        .shards = 1,
        .prefix = ql_value(arguments, "prefix", NULL),
    };
    if (request.prefix && request.mode == QL_MODE_PACK)
        return ql_bad_usage(arguments, "a pack's names are fixed, so --prefix does not apply");
    if (ql_flag(arguments, "bundle") && request.mode == QL_MODE_PACK)
        return ql_bad_usage(arguments, "choose one of --bundle and --pack");

    const char *isas[MOST_ISAS] = {0};
    ql_catalog catalog = {0};
    ql_profile profile = {0};
    int status = select_isas(arguments, isas);
    request.isa = isas[0];
    request.fallbacks = isas + 1;
    if (status == QL_EXIT_OK) status = ql_select_kernels(arguments, &request.ops, &request.types);
    if (status == QL_EXIT_OK) status = ql_select_schemes(arguments, &catalog);
    if (status == QL_EXIT_OK) status = use_profile(arguments, &catalog, &profile, &request);
    if (status == QL_EXIT_OK) status = write_kernels(&catalog, &request, directory);
    ql_profile_free(&profile);
    ql_catalog_free(&catalog);
    return status;
}

static const ql_command_option options[] = {
    {"output", 'o', "DIR", "write into DIR, making it if need be"},
    QL_OPTION_CATALOG,
    {"isa", 0, "ISA,...", "the instruction set (default: native), or with --bundle several"},
    QL_OPTION_OP,
    QL_OPTION_TYPE,
    {"prefix", 0, "NAME", "name the files and their symbols NAME (default: kernels)"},
    {"bundle", 0, NULL, "take several --isa (default: all), and choose one at run time"},
    {"profile", 0, "FILE", "tune the kernels as FILE, from `qloom tune`, says"},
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
                   "  qloom gen ggml.q4_0 --bundle --isa avx2,portable --op matmul -o out\n"
                   "  qloom gen --catalog my.catalog --pack -o pack\n"
                   "  cc -O2 -fPIC -shared pack/*.c -lm -o pack.so\n",
    .options = options,
    .max_operands = QL_ANY_NUMBER,
    .run = run_gen,
};
