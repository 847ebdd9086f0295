/* The generator as the build runs it: writes the runtime's own kernels for one ISA.
 *
 *     bootstrap CATALOG ISA SHARDS DIRECTORY TARGET DEPFILE */
#include <stdlib.h>

#include "catalog.h"
#include "depfile.h"
#include "disk.h"
#include "generate.h"

static bool write_depfile(const char *path, const char *target, const char *catalog,
                          qloom_error *error) {
    FILE *depfile = fopen(path, "w");
    if (!depfile) return ql_system_failed(error, "write", path);
    ql_depfile_path(depfile, target, ": ");
    ql_depfile_path(depfile, catalog, "\n");
    return fclose(depfile) == 0 || ql_system_failed(error, "write", path);
}

int main(int argc, char **argv) {
    if (argc != 7) {
        fputs("usage: bootstrap CATALOG ISA SHARDS DIRECTORY TARGET DEPFILE\n", stderr);
        return 2;
    }
    const ql_request request = {
        .isa = argv[2],
        .ops = QL_ALL_OPS,
        .types = QL_ALL_TYPES,
        .mode = QL_MODE_LIBRARY,
        .shards = (int)strtol(argv[3], NULL, 10),
    };
    ql_catalog catalog = {0};
    ql_output output = {0};
    qloom_error error;
    const bool done = ql_catalog_read(&catalog, argv[1], &error) == QLOOM_OK &&
                      ql_generate_catalog(&catalog, request, &output, &error) &&
                      ql_output_write(&output, argv[4], &error) &&
                      write_depfile(argv[6], argv[5], argv[1], &error);
    if (!done) fprintf(stderr, "qloom: %s\n", error.message);
    ql_output_free(&output);
    ql_catalog_free(&catalog);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
