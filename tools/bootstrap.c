/* The generator as the build runs it: writes the runtime's own kernels for one ISA.
 *
 *     bootstrap CATALOG ISA SHARDS DIRECTORY TARGET DEPFILE [PROFILE ISA...]
 *
 * The ISAs after the profile are all those of the build. It must be for one of them. */
#include <stdlib.h>
#include <string.h>

#include "depfile.h"
#include "generator/catalog.h"
#include "generator/disk.h"
#include "generator/generate.h"
#include "generator/profile.h"

static bool write_depfile(const char *path, const char *target, const char *catalog,
                          const char *profile, qloom_error *error) {
    FILE *depfile = fopen(path, "w");
    if (!depfile) return ql_system_failed(error, "write", path);
    ql_depfile_path(depfile, target, ": ");
    if (profile) ql_depfile_path(depfile, profile, " ");
    ql_depfile_path(depfile, catalog, "\n");
    return fclose(depfile) == 0 || ql_system_failed(error, "write", path);
}

static bool use_profile(char **words, ql_profile *profile, ql_request *request,
                        qloom_error *error) {
    if (!words[0]) return true;
    if (!ql_profile_read(profile, words[0], error)) return false;
    if (ql_profile_suits(profile, request->isa)) request->profile = profile;
    for (char **isa = words + 1; *isa; isa++)
        if (ql_profile_suits(profile, *isa)) return true;
    return QL_FAILED(error,
                     "%s is a profile for %s, which this build has no kernels for; add it to "
                     "-Disas, or tune with --isa %s",
                     words[0], profile->isa, request->isa);
}

int main(int argc, char **argv) {
    if (argc < 7) {
        fputs("usage: bootstrap CATALOG ISA SHARDS DIRECTORY TARGET DEPFILE [PROFILE ISA...]\n",
              stderr);
        return 2;
    }
    ql_request request = {
        .isa = argv[2],
        .ops = QL_ALL_OPS,
        .types = QL_ALL_TYPES,
        .mode = QL_MODE_LIBRARY,
        .shards = (int)strtol(argv[3], NULL, 10),
    };
    ql_catalog catalog = {0};
    ql_profile profile = {0};
    ql_output output = {0};
    qloom_error error;
    const bool done = use_profile(argv + 7, &profile, &request, &error) &&
                      ql_catalog_read(&catalog, argv[1], &error) == QLOOM_OK &&
                      ql_generate_catalog(&catalog, request, &output, &error) &&
                      ql_output_write(&output, argv[4], &error) &&
                      write_depfile(argv[6], argv[5], argv[1], argv[7], &error);
    if (!done) fprintf(stderr, "qloom: %s\n", error.message);
    ql_output_free(&output);
    ql_profile_free(&profile);
    ql_catalog_free(&catalog);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
