/* Checks a request and hands it to the embedded templates. */
#include <stdlib.h>
#include <string.h>

#include "generator/disk.h"
#include "generator/host.h"
#include "generator/profile.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool is_identifier(const char *text) {
    return strspn(text, LETTERS) > 0 && text[strspn(text, LETTERS "0123456789_")] == '\0';
}

static const ql_embedded *table_of(const char *isa) {
    ql_path path;
    if (!ql_format_path(&path, NULL, "templates/isa/%s.lua", isa)) return NULL;
    return ql_find_embedded(ql_generator_files, path.text);
}

bool ql_can_generate(const char *isa) {
    return table_of(isa) != NULL;
}

int ql_isa_flags(const char *isa, const char **flags) {
    static const char key[] = "\n    flags = \"";
    const ql_embedded *table = table_of(isa);
    const char *line = table ? strstr(table->text, key) : NULL;
    *flags = line ? line + strlen(key) : "";
    return (int)strcspn(*flags, "\"");
}

bool ql_check_isa(const char *isa, qloom_error *error) {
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

static bool check_profile(const ql_request *request, qloom_error *error) {
    const char *tuned = request->profile->isa;
    for (const char *const *isa = request->fallbacks; isa && *isa; isa++)
        if (ql_profile_suits(request->profile, *isa)) return true;
    return ql_profile_suits(request->profile, request->isa) ||
           QL_FAILED(error,
                     "the profile is for %s, and these kernels are for %s; tune with --isa %s",
                     tuned, request->isa, request->isa);
}

bool ql_profile_read(ql_profile *profile, const char *path, qloom_error *error) {
    size_t size = 0;
    char *text = ql_read_text(path, "profile", &size, error);
    if (!text) return false;
    const bool is_sound = !ql_profile_parse(profile, text, size, path, error);
    free(text);
    return is_sound;
}

bool ql_generate(const ql_request *request, ql_output *output, qloom_error *error) {
    *output = (ql_output){0};
    if (!ql_check_isa(request->isa, error)) return false;
    for (const char *const *isa = request->fallbacks; isa && *isa; isa++)
        if (!ql_check_isa(*isa, error)) return false;
    if (request->prefix && !check_prefix(request->prefix, error)) return false;
    if (request->profile && !check_profile(request, error)) return false;
    return ql_run_templates(ql_generator_files, request, output, error);
}

ql_named_scheme *ql_name_schemes(const ql_catalog *catalog) {
    ql_named_scheme *schemes = calloc(catalog->count + 1, sizeof *schemes);
    for (size_t i = 0; schemes && i < catalog->count; i++)
        schemes[i] = (ql_named_scheme){catalog->entries[i].name, &catalog->entries[i].scheme};
    return schemes;
}

bool ql_generate_catalog(const ql_catalog *catalog, ql_request request, ql_output *output,
                         qloom_error *error) {
    ql_named_scheme *schemes = ql_name_schemes(catalog);
    if (!schemes) return QL_FAILED(error, "out of memory");
    request.schemes = schemes;
    request.count = catalog->count;
    const bool done = ql_generate(&request, output, error);
    free(schemes);
    return done;
}
