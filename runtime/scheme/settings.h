/* The steps from text to a ql_scheme. First the text becomes settings: the last value written for
 * each key, with presets expanded. Then each part of the scheme is read from those. */
#ifndef QL_SETTINGS_H
#define QL_SETTINGS_H

#include "scheme/scheme.h"
#include "scheme/text.h"

typedef enum ql_key {
    QL_KEY_ELEMENT,
    QL_KEY_LEVELS,
    QL_KEY_BITS,
    QL_KEY_SIGNED,
    QL_KEY_RANGE,
    QL_KEY_OFFSET,
    QL_KEY_BLOCK,
    QL_KEY_AXIS,
    QL_KEY_PACK_AXIS,
    QL_KEY_STORE,
    QL_KEY_SCALE,
    QL_KEY_ZERO,
    QL_KEY_ZERO_OFFSET,
    QL_KEY_ZERO_ORDER,
    QL_KEY_SUM,
    QL_KEY_SEARCH,
    QL_KEY_SEARCH_FIT,
    QL_KEY_INPUT,
    QL_KEY_TAIL,
    QL_KEY_EMPTY,
    QL_KEY_MIN_RANK,
    QL_KEY_OPTIONS,
    QL_KEY_RECIPE,
    QL_KEY_DECODE,
    QL_KEY_COUNT
} ql_key;

/* By ql_key, then NULL. */
extern const char *const ql_key_names[];

typedef enum ql_option_kind { QL_OPTION_FLAG, QL_OPTION_NUMBER, QL_OPTION_CHOICE } ql_option_kind;

typedef struct ql_option {
    ql_span name;
    ql_option_kind kind;
    double number;           /* 0 or 1 for a flag */
    ql_span choices, chosen; /* "a|b|c", and one of them */
} ql_option;

enum { QL_MAX_OPTIONS = 16, QL_MAX_NAME = 63, QL_MAX_SOURCE_TEXT = 4 * QLOOM_MAX_SCHEME_TEXT };

/* Borrows the text. A key that was never written has a NULL span. */
typedef struct ql_settings {
    ql_span value[QL_KEY_COUNT];
    int option_count;
    ql_option option[QL_MAX_OPTIONS];
    qloom_error *error; /* for every step to report to */
} ql_settings;

/* ---- settings.c ---- */

bool ql_read_settings(ql_settings *settings, ql_span text, ql_preset_finder *find, void *context,
                      qloom_error *error);

static inline bool ql_has(const ql_settings *settings, ql_key key) {
    return settings->value[key].at != NULL;
}

/* Reports "key=value: ...", and returns false. */
bool ql_bad_value(const ql_settings *settings, ql_key key, const char *format, ...) QL_PRINTF(3, 4);

/* Reports that the value is none of `forms`, and returns false. */
bool ql_bad_form(const ql_settings *settings, ql_key key, const char *const *forms);

/* These leave the result alone if the key was not written. */
bool ql_read_word(const ql_settings *settings, ql_key key, const char *const *words, int *index);
bool ql_read_int(const ql_settings *settings, ql_key key, int least, int most, int *value);

/* Whether the text is one integer, or two around a separator. */
bool ql_is_int(ql_span text, int *value);
bool ql_is_pair(ql_span text, const char *separator, int *first, int *second);

/* ---- options.c ---- */

bool ql_declare_options(ql_settings *settings);
int ql_find_option(const ql_settings *settings, ql_span name); /* or -1 */
bool ql_set_option(ql_option *option, ql_span value, qloom_error *error);
bool ql_has_choice(const ql_option *option, ql_span choice);
void ql_print_options(ql_writer *out, const ql_settings *settings);

/* ---- presets.c ---- */

typedef struct ql_preset {
    const char *name, *text;
} ql_preset;

/* Generated from the catalogs in presets/. The last has no name. */
extern const ql_preset ql_presets[];

/* The text of a built-in preset, or NULL. */
const char *ql_find_preset(ql_span name);
ql_guess ql_guess_preset(ql_span name);

/* ---- The parts, each of which may look at those before it, and prints its canonical keys ---- */

bool ql_read_parameters(const ql_settings *settings, ql_scheme *scheme);
bool ql_read_element(const ql_settings *settings, ql_scheme *scheme);
bool ql_read_blocking(const ql_settings *settings, ql_scheme *scheme);
bool ql_read_store(const ql_settings *settings, ql_scheme *scheme);
bool ql_check_nested(const ql_settings *settings, const ql_scheme *scheme);
bool ql_read_search(const ql_settings *settings, ql_scheme *scheme);
bool ql_read_formulas(const ql_settings *settings, ql_scheme *scheme);

void ql_print_element(ql_writer *out, const ql_scheme *scheme);
void ql_print_block(ql_writer *out, const ql_format *format);
void ql_print_shape_rules(ql_writer *out, const ql_format *format);
void ql_print_store(ql_writer *out, const ql_scheme *scheme);
void ql_print_parameters(ql_writer *out, const ql_scheme *scheme);

static inline ql_field_format ql_array_of(qloom_type type) {
    return (ql_field_format){
        .placement = QL_ARRAY, .type = type, .bits = 8 * (int)ql_type_size(type)};
}

/* That number so many codes. */
static inline int ql_bits_for(int codes) {
    int bits = 1;
    while (1 << bits < codes) bits++;
    return bits;
}

/* ---- grid.c: the inside of element=grid(...), and what it asks of the other keys ---- */

bool ql_read_grid(const ql_settings *settings, ql_span inside, ql_scheme *scheme);
bool ql_check_grid(const ql_settings *settings, const ql_scheme *scheme);
void ql_print_grid(ql_writer *out, const ql_scheme *scheme);

/* ---- nested.c: the inside of scale=(...) and zero=bias(...) ---- */

bool ql_read_nested(const ql_settings *settings, ql_key key, ql_span inside, ql_scheme *scheme);
void ql_print_nested(ql_writer *out, const ql_scheme *scheme, qloom_field field);

/* ---- slices.c: the inside of store=(...) ---- */

bool ql_read_slices(ql_span text, ql_scheme *scheme, qloom_error *error);
void ql_print_slices(ql_writer *out, const ql_scheme *scheme);

/* ---- zero_layout.c ---- */

bool ql_read_zero_layout(const ql_settings *settings, ql_format *format);
void ql_print_zero_layout(ql_writer *out, const ql_format *format, bool is_key);

/* ---- levels.c ---- */

/* The key `levels`, which may turn the element into another table. */
bool ql_round_levels(const ql_settings *settings, ql_scheme *scheme);

/* The least and greatest level of the codes lo to hi. Not for tables given at run time. */
void ql_level_range(const ql_scheme *scheme, double *lowest, double *highest);

#endif
