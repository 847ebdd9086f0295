/* The built-in presets. */
#include "scheme/settings.h"

const char *ql_find_preset(ql_span name) {
    const ql_preset *preset = ql_presets;
    while (preset->name && !ql_is(name, preset->name)) preset++;
    return preset->text;
}

ql_guess ql_guess_preset(ql_span name) {
    ql_guess guess = {.word = name};
    for (const ql_preset *preset = ql_presets; preset->name; preset++)
        ql_offer(&guess, ql_span_of(preset->name));
    return guess;
}

const char *qloom_preset_name(size_t index) {
    const ql_preset *preset = ql_presets;
    for (; preset->name && index > 0; index--) preset++;
    return preset->name;
}
