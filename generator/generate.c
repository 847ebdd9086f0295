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

static bool check_isa(const char *isa, qloom_error *error) {
    return ql_can_generate(isa) ||
           QL_FAILED(error,
                     "there are no templates for the ISA '%s'; `qloom list` names those there are",
                     isa);
}

static bool check_prefix(const char *prefix, qloom_error *error) {
    if (!is_identifier(prefix)) {
        return QL_FAILED(error,
                         "the prefix '%s' must be a letter followed by letters, digits and "
                         "underscores",
                         prefix);
    }
    if (strcmp(prefix, "qloom") != 0 && strcmp(prefix, "ql") != 0) return true;
    return QL_FAILED(error, "the prefix '%s' would clash with the library's names; choose another",
                     prefix);
}

bool ql_generate(const ql_request *request, ql_output *output, qloom_error *error) {
    *output = (ql_output){0};
    if (!check_isa(request->isa, error)) return false;
    for (const char *const *isa = request->fallbacks; isa && *isa; isa++)
        if (!check_isa(*isa, error)) return false;
    if (request->prefix && !check_prefix(request->prefix, error)) return false;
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
