/* Checks a request and hands it to the embedded templates. */
#include <stdlib.h>
#include <string.h>

#include "disk.h"
#include "host.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool is_identifier(const char *text) {
    return strspn(text, LETTERS) > 0 && text[strspn(text, LETTERS "0123456789_")] == '\0';
}

bool ql_can_generate(const char *isa) {
    ql_path path;
    return ql_format_path(&path, NULL, "templates/isa/%s.lua", isa) &&
           ql_find_embedded(ql_generator_files, path.text);
}

bool ql_generate(const ql_request *request, ql_output *output, qloom_error *error) {
    *output = (ql_output){0};
    if (!ql_can_generate(request->isa)) {
        return QL_FAILED(error,
                         "there are no templates for the ISA '%s'; `qloom list` names those "
                         "there are",
                         request->isa);
    }
    if (request->prefix && !is_identifier(request->prefix)) {
        return QL_FAILED(error,
                         "the prefix '%s' must be a letter followed by letters, digits and "
                         "underscores",
                         request->prefix);
    }
    return ql_run_templates(ql_generator_files, request, output, error);
}

bool ql_generate_catalog(const ql_catalog *catalog, ql_request request, ql_output *output,
                         qloom_error *error) {
    ql_named_scheme *schemes = calloc(catalog->count + 1, sizeof *schemes);
    if (!schemes) return QL_FAILED(error, "out of memory");
    for (size_t i = 0; i < catalog->count; i++)
        schemes[i] = (ql_named_scheme){catalog->entries[i].name, &catalog->entries[i].scheme};
    request.schemes = schemes;
    request.count = catalog->count;
    const bool done = ql_generate(&request, output, error);
    free(schemes);
    return done;
}
