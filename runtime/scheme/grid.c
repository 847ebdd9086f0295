/* Codebooks of vectors: element=grid(NAME), with signs=even or shift=D:N inside. */
#include "scheme/settings.h"

#define ITEMS(...) __VA_ARGS__

#define GRID(name, length, levels, ...)                                                            \
    static const float name##_levels[] = {ITEMS levels};                                           \
    static const uint16_t name##_entries[] = {__VA_ARGS__};
#include "scheme/grids.def"
#undef GRID

static const ql_grid grids[] = {
#define GRID(name, length, ...)                                                                    \
    {#name,         length,        QL_COUNT(name##_levels), QL_COUNT(name##_entries),              \
     name##_levels, name##_entries},
#include "scheme/grids.def"
#undef GRID
};

static const char *const grid_names[] = {
#define GRID(name, ...) #name,
#include "scheme/grids.def"
#undef GRID
    NULL};

const ql_grid *ql_grid_of(const ql_scheme *scheme) {
    return scheme->grid ? &grids[scheme->grid - 1] : NULL;
}

static bool is_block_length(int length) {
    return length >= QL_SIGNS_A_BYTE && length <= QL_LONGEST_GRID_BLOCK && !(length & (length - 1));
}

static bool read_name(const ql_settings *settings, ql_span name, ql_scheme *scheme) {
    scheme->grid = 1 + ql_find_word(name, grid_names);
    if (scheme->grid) return true;
    char names[sizeof(qloom_error)];
    ql_writer out = ql_writer_on(names, sizeof names);
    ql_print_words(&out, grid_names);
    return ql_bad_value(settings, QL_KEY_ELEMENT, "the grid is %s", names);
}

static bool read_shift(ql_span text, ql_scheme *scheme) {
    ql_vectors *vectors = &scheme->format.vectors;
    double shift = 0;
    if (!ql_take_number(&text, &shift) || !ql_take(&text, ":") || !ql_is_int(text, &vectors->run))
        return false;
    scheme->shift = shift <= 1 ? (float)shift : 0;
    vectors->sign_bits = 1;
    return scheme->shift > 0 && is_block_length(vectors->run);
}

static bool read_signs(const ql_settings *settings, ql_span setting, ql_scheme *scheme) {
    ql_vectors *vectors = &scheme->format.vectors;
    vectors->run = vectors->sign_bits = QL_SIGNS_A_BYTE;
    if (!setting.at) return true;
    const ql_span key = ql_split(&setting, '=');
    if (setting.at) ql_skip_blanks(&setting);
    if (ql_is(key, "signs") && (ql_is(setting, "each") || ql_is(setting, "even"))) {
        vectors->sign_bits -= ql_is(setting, "even");
        return true;
    }
    return (ql_is(key, "shift") && setting.at && read_shift(setting, scheme)) ||
           ql_bad_value(settings, QL_KEY_ELEMENT,
                        "after the name comes signs=each, signs=even or shift=D:N, where D is "
                        "above 0 and at most 1, and N is 8, 16, 32 or 64");
}

bool ql_read_grid(const ql_settings *settings, ql_span inside, ql_scheme *scheme) {
    const ql_span name = ql_split(&inside, ',');
    if (!read_name(settings, name, scheme) || !read_signs(settings, inside, scheme)) return false;
    const ql_grid *grid = ql_grid_of(scheme);
    const int sign = 1 << ql_bits_for(grid->level_count);
    const float shift = scheme->shift;
    for (int digit = 0; digit < grid->level_count; digit++) {
        const float level = grid->levels[digit];
        scheme->levels[digit] = level + shift;
        scheme->levels[sign + digit] = shift > 0 ? level - shift : -level;
    }
    scheme->level_count = 2 * sign;
    scheme->format.vectors.length = grid->length;
    scheme->format.vectors.entry_bits = ql_bits_for(grid->entry_count);
    scheme->format.whole_blocks = true;
    return true;
}

bool ql_check_grid(const ql_settings *settings, const ql_scheme *scheme) {
    const ql_format *format = &scheme->format;
    const char *needs = NULL;
    if (!scheme->grid) return true;
    if (format->blocking != QL_BLOCK_RUN || !is_block_length(format->block))
        needs = "block=8, 16, 32 or 64";
    else if (format->block < format->vectors.run)
        needs = "blocks that are no shorter than what shares a shift";
    else if (format->axis != -1 || format->pack_axis != -1)
        needs = "the last axis, as axis and as pack_axis; transpose the tensor for another";
    else if (scheme->zero != QL_ZERO_NONE || format->field[QLOOM_SUM].placement != QL_ABSENT)
        needs = "zero=none and sum=none";
    return !needs || ql_bad_value(settings, QL_KEY_ELEMENT, "a grid needs %s", needs);
}

void ql_print_grid(ql_writer *out, const ql_scheme *scheme) {
    const ql_vectors *vectors = &scheme->format.vectors;
    ql_print(out, "element=grid(%s", ql_grid_of(scheme)->name);
    if (scheme->shift > 0) {
        ql_print(out, ",shift=");
        ql_print_number(out, scheme->shift, QLOOM_F32);
        ql_print(out, ":%d", vectors->run);
    } else if (vectors->sign_bits < vectors->run) {
        ql_print(out, ",signs=even");
    }
    ql_print(out, ")");
}
