/* Splits scheme text into keys and values, expanding presets on the way. */
#include "scheme/settings.h"

#include <string.h>

enum { MAX_PRESET_DEPTH = 8 };

const char *const ql_key_names[] = {"element",  "levels",     "bits",        "signed",     "range",
                                    "offset",   "block",      "axis",        "pack_axis",  "store",
                                    "scale",    "zero",       "zero_offset", "zero_order", "sum",
                                    "search",   "search_fit", "input",       "tail",       "empty",
                                    "min_rank", "options",    "recipe",      "decode",     NULL};

typedef struct reader {
    ql_settings *settings;
    ql_preset_finder *find;
    void *context;
    int depth;
    ptrdiff_t length; /* of the text, and of each preset so far */
} reader;

static bool read_items(reader *from, ql_span text);

/* A curly quote or a dash looks much like its ASCII twin, so its number is given too. */
static bool refuse_character(ql_span text, ql_span place, qloom_error *error) {
    ql_span rest = place;
    const int point = ql_take_character(&rest);
    place.end = rest.at;
    if (point == QL_NOT_UTF8)
        return ql_refuse(error, "'%s': byte %s is not UTF-8; write the scheme in plain ASCII",
                         ql_quote(text).text, ql_quote(place).text);
    return ql_refuse(error,
                     "'%s': a scheme cannot hold '%s' (U+%04X); write it in plain ASCII, "
                     "with no quotes inside it",
                     ql_quote(text).text, ql_quote(place).text, (unsigned)point);
}

static bool check_characters(ql_span text, qloom_error *error) {
    int depth = 0;
    for (ql_span rest = text; ql_skip_blanks(&rest), rest.at != rest.end; rest.at++) {
        if ((unsigned char)*rest.at > '~') return refuse_character(text, rest, error);
        if (*rest.at == '{' || *rest.at == '}')
            return ql_refuse(error, "'%s': one scheme is needed here, so {a,b} cannot be used",
                             ql_quote(text).text);
        depth += ql_nesting(*rest.at);
        if (depth < 0) return ql_refuse(error, "')' closes nothing, at '%s'", ql_quote(rest).text);
    }
    return depth == 0 || ql_refuse(error, "'%s': a '(' is never closed", ql_quote(text).text);
}

static bool refuse_key(const ql_settings *settings, ql_span name) {
    ql_guess guess = {.word = name};
    ql_offer_words(&guess, ql_key_names);
    for (int i = 0; i < settings->option_count; i++) ql_offer(&guess, settings->option[i].name);

    ql_writer out = ql_message(settings->error);
    ql_print(&out, "unknown key '%s'", ql_quote(name).text);
    ql_print_guess(&out, &guess);
    ql_print(&out, "; use ");
    for (int i = 0; i < settings->option_count; i++)
        ql_print(&out, "%s, ", ql_quote(settings->option[i].name).text);
    ql_print_words(&out, ql_key_names);
    return false;
}

static bool refuse_preset(const ql_settings *settings, ql_span name) {
    const ql_guess guess = ql_guess_preset(name);
    ql_writer out = ql_message(settings->error);
    ql_print(&out, "unknown preset '%s'", ql_quote(name).text);
    ql_print_guess(&out, &guess);
    ql_print(&out, "; `qloom list` names them all, or write keys such as bits=4,block=32");
    return false;
}

static const char *find_preset(const reader *from, ql_span name) {
    if (name.end - name.at > QL_MAX_NAME) return NULL;
    const char *text = from->find ? from->find(from->context, ql_lowered(name).text) : NULL;
    return text ? text : ql_find_preset(name);
}

static bool read_preset(reader *from, ql_span name) {
    const char *text = find_preset(from, name);
    if (!text) return refuse_preset(from->settings, name);
    if (from->depth == MAX_PRESET_DEPTH)
        return ql_refuse(from->settings->error,
                         "preset '%s' refers to itself, or nests over %d deep", ql_quote(name).text,
                         MAX_PRESET_DEPTH);
    from->depth++;
    const bool ok = read_items(from, ql_span_of(text));
    from->depth--;
    return ok;
}

static bool read_item(reader *from, ql_span item) {
    ql_settings *settings = from->settings;
    const ql_span name = ql_split(&item, '=');
    const int key = ql_find_word(name, ql_key_names), option = ql_find_option(settings, name);
    if (key < 0 && option < 0)
        return item.at ? refuse_key(settings, name) : read_preset(from, name);
    if (ql_is_blank(item))
        return ql_refuse(settings->error, "'%s' needs a value: write %s=VALUE", ql_quote(name).text,
                         ql_quote(name).text);

    ql_span beyond = item;
    ql_split(&beyond, '=');
    if (beyond.at)
        return ql_refuse(settings->error,
                         "%s=%s: put commas between keys, and parentheses around formulas",
                         ql_quote(name).text, ql_quote(item).text);

    ql_skip_blanks(&item);
    if (key < 0) return ql_set_option(&settings->option[option], item, settings->error);
    settings->value[key] = item;
    return key != QL_KEY_OPTIONS || ql_declare_options(settings);
}

static bool read_items(reader *from, ql_span text) {
    from->length += text.end - text.at;
    if (from->length > QL_MAX_SOURCE_TEXT)
        return ql_refuse(from->settings->error,
                         "the scheme, with its presets, is longer than the limit of %d bytes",
                         QL_MAX_SOURCE_TEXT);
    if (!check_characters(text, from->settings->error)) return false;
    bool any = false;
    while (text.at) {
        const ql_span item = ql_split(&text, ',');
        if (ql_is_blank(item)) continue;
        if (!read_item(from, item)) return false;
        any = true;
    }
    return any || ql_refuse(from->settings->error,
                            "the scheme is empty; name a preset, or keys such as bits=4,block=32");
}

bool ql_read_settings(ql_settings *settings, ql_span text, ql_preset_finder *find, void *context,
                      qloom_error *error) {
    *settings = (ql_settings){.error = error};
    reader from = {.settings = settings, .find = find, .context = context};
    return read_items(&from, text);
}

static ql_writer blame(const ql_settings *settings, ql_key key) {
    ql_writer out = ql_message(settings->error);
    ql_print(&out, "%s=%s", ql_key_names[key], ql_quote(settings->value[key]).text);
    return out;
}

bool ql_bad_value(const ql_settings *settings, ql_key key, const char *format, ...) {
    ql_writer out = blame(settings, key);
    ql_print(&out, ": ");
    va_list arguments;
    va_start(arguments, format);
    ql_vprint(&out, format, arguments);
    va_end(arguments);
    return false;
}

bool ql_bad_form(const ql_settings *settings, ql_key key, const char *const *forms) {
    ql_guess guess = {.word = settings->value[key]};
    ql_offer_words(&guess, forms);
    ql_writer out = blame(settings, key);
    ql_print(&out, ": expected ");
    ql_print_words(&out, forms);
    if (guess.distance > 0) ql_print_guess(&out, &guess);
    return false;
}

bool ql_read_word(const ql_settings *settings, ql_key key, const char *const *words, int *index) {
    if (!ql_has(settings, key)) return true;
    *index = ql_find_word(settings->value[key], words);
    return *index >= 0 || ql_bad_form(settings, key, words);
}

bool ql_read_int(const ql_settings *settings, ql_key key, int least, int most, int *value) {
    if (!ql_has(settings, key)) return true;
    if (ql_is_int(settings->value[key], value) && *value >= least && *value <= most) return true;
    return ql_bad_value(settings, key, "expected a whole number from %d to %d", least, most);
}

bool ql_is_int(ql_span text, int *value) {
    return ql_take_int(&text, value) && ql_is_blank(text);
}

bool ql_is_pair(ql_span text, const char *separator, int *first, int *second) {
    return ql_take_int(&text, first) && ql_take(&text, separator) && ql_is_int(text, second);
}
