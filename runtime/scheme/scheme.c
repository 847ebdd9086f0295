/* Text to scheme, and back. */
#include <string.h>

#include "base/float_mode.h"
#include "scheme/settings.h"

_Static_assert(sizeof(ql_scheme) <= sizeof(qloom_scheme), "qloom_scheme must hold a ql_scheme");

/* Whoever stores a tensor may append the `input` key, so that much room is always kept. */
enum { MAX_CANONICAL_TEXT = QLOOM_MAX_SCHEME_TEXT - sizeof ",input=bf16" };

static size_t print_scheme(const ql_scheme *scheme, bool is_key, char *text, size_t capacity) {
    QL_DEFAULT_FLOAT_MODE();
    ql_writer out = ql_writer_on(text, capacity);
    ql_print_element(&out, scheme);
    ql_print_block(&out, &scheme->format);
    if (!is_key) ql_print_shape_rules(&out, &scheme->format);
    ql_print_store(&out, scheme);
    ql_print_parameters(&out, scheme);
    ql_print_zero_layout(&out, &scheme->format, is_key);
    if (!is_key && scheme->input >= 0)
        ql_print(&out, ",input=%s", qloom_type_name((qloom_type)scheme->input));
    ql_print(&out, "%s", scheme->formulas);
    return out.length;
}

size_t ql_scheme_text(const ql_scheme *scheme, char *text, size_t capacity) {
    return print_scheme(scheme, false, text, capacity);
}

size_t qloom_scheme_text(const qloom_scheme *scheme, char *text, size_t capacity) {
    return ql_scheme_text(ql_scheme_of(scheme), text, capacity);
}

size_t ql_scheme_key(const ql_scheme *scheme, char *text, size_t capacity) {
    return print_scheme(scheme, true, text, capacity);
}

static bool check_length(const ql_scheme *scheme, qloom_error *error) {
    size_t length = print_scheme(scheme, false, NULL, 0);
    if (scheme->input >= 0)
        length -= strlen(",input=") + strlen(qloom_type_name((qloom_type)scheme->input));
    if (length <= MAX_CANONICAL_TEXT) return true;
    return ql_refuse(error,
                     "the scheme's canonical text is over the limit of %d bytes; shorten "
                     "its formulas or its table",
                     MAX_CANONICAL_TEXT);
}

qloom_status ql_scheme_parse(qloom_scheme *scheme, const char *text, ql_preset_finder *find,
                             void *context, qloom_error *error) {
    QL_DEFAULT_FLOAT_MODE();
    if (!scheme || !text)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "the scheme and its text must not be NULL");
    ql_settings settings;
    ql_scheme parsed;
    memset(&parsed, 0, sizeof parsed);
    const bool ok = ql_read_settings(&settings, ql_span_of(text), find, context, error) &&
                    ql_read_parameters(&settings, &parsed) && ql_read_element(&settings, &parsed) &&
                    ql_read_blocking(&settings, &parsed) && ql_check_grid(&settings, &parsed) &&
                    ql_read_store(&settings, &parsed) && ql_check_nested(&settings, &parsed) &&
                    ql_read_search(&settings, &parsed) && ql_read_formulas(&settings, &parsed) &&
                    check_length(&parsed, error);
    if (!ok) return QLOOM_BAD_SCHEME;
    memset(scheme, 0, sizeof *scheme);
    memcpy(scheme, &parsed, sizeof parsed);
    return QLOOM_OK;
}

qloom_status qloom_scheme_parse(qloom_scheme *scheme, const char *text, qloom_error *error) {
    return ql_scheme_parse(scheme, text, NULL, NULL, error);
}
