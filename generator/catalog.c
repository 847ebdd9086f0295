#include "generator/catalog.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "generator/disk.h"
#include "generator/entry.h"
#include "generator/expand.h"
#include "scheme/settings.h"

enum { SLOTS = 2 * QL_MAX_CATALOG_ENTRIES };

static qloom_status out_of_memory(qloom_error *error) {
    return ql_fail(error, QLOOM_BAD_ARGUMENT, "out of memory for the catalog");
}

/* ---- The list ---- */

/* The slot that has the name, or else the empty one that would get it. */
static uint16_t *slot_for(const ql_catalog *catalog, const char *name) {
    for (uint64_t probe = ql_hash_text(QL_HASH_START, name);; probe++) {
        uint16_t *slot = &catalog->slots[probe % SLOTS];
        if (!*slot || strcmp(catalog->entries[*slot - 1].name, name) == 0) return slot;
    }
}

static ql_catalog_entry *find_entry(const ql_catalog *catalog, const char *name) {
    const size_t place = catalog->count ? *slot_for(catalog, name) : 0;
    return place ? &catalog->entries[place - 1] : NULL;
}

static const char *find_preset(void *catalog, const char *name) {
    const ql_catalog_entry *entry = find_entry(catalog, name);
    return entry && entry->is_preset ? entry->text : NULL;
}

qloom_status ql_catalog_parse(const ql_catalog *catalog, const char *text, qloom_scheme *scheme,
                              qloom_error *error) {
    return ql_scheme_parse(scheme, text, catalog ? find_preset : NULL, (void *)catalog, error);
}

static bool make_room(ql_catalog *catalog) {
    if (!catalog->slots) catalog->slots = calloc(SLOTS, sizeof *catalog->slots);
    if (!catalog->slots) return false;
    if (catalog->count < catalog->capacity) return true;
    const size_t capacity = catalog->capacity ? 2 * catalog->capacity : 8;
    ql_catalog_entry *entries = realloc(catalog->entries, capacity * sizeof *entries);
    if (!entries) return false;
    catalog->entries = entries;
    catalog->capacity = capacity;
    return true;
}

/* Copies the entry, strings and all. */
static qloom_status append(ql_catalog *catalog, const ql_catalog_entry *entry, qloom_error *error) {
    if (!make_room(catalog)) return out_of_memory(error);
    ql_catalog_entry *copy = &catalog->entries[catalog->count];
    *copy = *entry;
    copy->name = strdup(entry->name);
    copy->text = strdup(entry->text);
    if (!copy->name || !copy->text) {
        free(copy->name);
        free(copy->text);
        return out_of_memory(error);
    }
    *slot_for(catalog, copy->name) = (uint16_t)++catalog->count;
    return QLOOM_OK;
}

void ql_catalog_free(ql_catalog *catalog) {
    for (size_t i = 0; i < catalog->count; i++) {
        free(catalog->entries[i].name);
        free(catalog->entries[i].text);
    }
    free(catalog->entries);
    free(catalog->slots);
    *catalog = (ql_catalog){0};
}

/* ---- One scheme ---- */

/* Whether the name is a preset's already, for some other scheme than this canonical text. */
static bool is_taken(const ql_catalog *catalog, const char *name, const char *text) {
    qloom_scheme scheme;
    char other[QLOOM_MAX_SCHEME_TEXT];
    if (ql_catalog_parse(catalog, name, &scheme, NULL) != QLOOM_OK) return false;
    qloom_scheme_text(&scheme, other, sizeof other);
    return strcmp(other, text) != 0;
}

/* Adds `scheme` under `name`, or under its own text if the name is NULL. */
static qloom_status add_scheme(ql_catalog *catalog, const char *name, const char *scheme,
                               qloom_error *error) {
    if (++catalog->expansions > QL_MAX_CATALOG_ENTRIES)
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "the catalog is over the limit of %d schemes, counting repeats; split it",
                       QL_MAX_CATALOG_ENTRIES);
    char label[QL_MAX_SOURCE_TEXT + 1], text[QLOOM_MAX_SCHEME_TEXT];
    ql_catalog_entry entry = {.name = label, .text = text, .is_preset = name != NULL};
    const qloom_status status = ql_catalog_parse(catalog, scheme, &entry.scheme, error);
    if (status != QLOOM_OK) return status;
    qloom_scheme_text(&entry.scheme, text, sizeof text);

    ql_writer out = ql_writer_on(label, sizeof label);
    for (ql_span rest = ql_span_of(name ? name : scheme); ql_skip_blanks(&rest), *rest.at;
         rest.at++)
        ql_print_lower(&out, (ql_span){rest.at, rest.at + 1});
    if (name && is_taken(catalog, label, text))
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "preset '%s' is already another scheme; choose another name", label);
    return find_entry(catalog, label) ? QLOOM_OK : append(catalog, &entry, error);
}

/* "a = b" defines a preset if b starts as a scheme does. Otherwise a is a key, maybe misspelt. */
static bool is_definition(const ql_catalog *catalog, ql_span name, ql_span body) {
    if (ql_find_word(name, ql_key_names) >= 0) return false;
    ql_span first = ql_split(&body, ',');
    const ql_span word = ql_split(&first, '=');
    if (first.at || strchr(ql_lowered(name).text, '.')) return true;
    if (ql_find_preset(word) || find_entry(catalog, ql_lowered(word).text)) return true;
    ql_guess key = {.word = name};
    ql_offer_words(&key, ql_key_names);
    return !key.best.at && strpbrk(ql_lowered(word).text, "._") && ql_guess_preset(word).best.at;
}

static bool is_preset_name(ql_span name) {
    if (name.at == name.end || name.end - name.at > QL_MAX_NAME) return false;
    while (!ql_is_blank(ql_take_word(&name)) && name.at != name.end && *name.at == '-') name.at++;
    return name.at == name.end;
}

/* "PREFIX*" stands for each built-in preset that starts so. */
static qloom_status add_presets(ql_catalog *catalog, ql_span prefix, const char *overrides,
                                qloom_error *error) {
    const ql_quotation start = ql_lowered(prefix);
    bool any = false;
    for (const ql_preset *preset = ql_presets; preset->name; preset++) {
        if (strncmp(preset->name, start.text, strlen(start.text)) != 0) continue;
        char text[QL_MAX_NAME + QL_MAX_SOURCE_TEXT + 1];
        (void)snprintf(text, sizeof text, "%s%s", preset->name, overrides);
        const qloom_status status = add_scheme(catalog, NULL, text, error);
        if (status != QLOOM_OK) return status;
        any = true;
    }
    if (any) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_SCHEME,
                   "no preset starts with '%s'; `qloom list` names them all", start.text);
}

static qloom_status add_expanded(ql_catalog *catalog, const char *text, qloom_error *error) {
    ql_span rest = ql_span_of(text);
    const ql_span prefix = ql_take_word(&rest);
    if (ql_take(&rest, "*")) return add_presets(catalog, prefix, rest.at, error);

    ql_span items = ql_span_of(text), first = ql_split(&items, ',');
    const ql_span name = ql_split(&first, '=');
    if (!first.at || !is_definition(catalog, name, ql_span_of(first.at)))
        return add_scheme(catalog, NULL, text, error);
    if (!is_preset_name(name))
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "'%s' cannot name a preset; use up to %d letters, digits, '_', '.' and '-'",
                       ql_quote(name).text, QL_MAX_NAME);
    return add_scheme(catalog, ql_lowered(name).text, first.at, error);
}

/* ---- Entries and files ---- */

static qloom_status add_entry(ql_catalog *catalog, ql_span entry, qloom_error *error) {
    if (entry.end - entry.at > QL_MAX_SOURCE_TEXT)
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "the entry is longer than the limit of %d bytes; is a '(' never closed?",
                       QL_MAX_SOURCE_TEXT);
    size_t count = 0;
    if (!ql_count_expansions(entry, QL_MAX_CATALOG_ENTRIES, &count, error)) return QLOOM_BAD_SCHEME;
    qloom_status status = QLOOM_OK;
    for (size_t i = 0; i < count && status == QLOOM_OK; i++) {
        char text[QL_MAX_SOURCE_TEXT + 1];
        ql_writer out = ql_writer_on(text, sizeof text);
        ql_print_expansion(&out, entry, i);
        status = add_expanded(catalog, text, error);
        if (status != QLOOM_OK && count > 1 && error) {
            const qloom_error cause = *error;
            ql_fail(error, status, "%s (in '%s')", cause.message, ql_quote(ql_span_of(text)).text);
        }
    }
    return status;
}

qloom_status ql_catalog_add(ql_catalog *catalog, const char *text, qloom_error *error) {
    return add_entry(catalog, ql_span_of(text), error);
}

static qloom_status add_entries(ql_catalog *catalog, const char *path, const char *text,
                                qloom_error *error) {
    ql_span rest = ql_span_of(text), entry;
    while (ql_take_entry(&rest, &entry)) {
        qloom_error cause;
        const qloom_status status = add_entry(catalog, entry, &cause);
        if (status != QLOOM_OK)
            return ql_fail(error, status, "%s:%d: %s", path, ql_line_of(text, entry.at),
                           cause.message);
    }
    return QLOOM_OK;
}

qloom_status ql_catalog_read(ql_catalog *catalog, const char *path, qloom_error *error) {
    size_t size;
    char *text = ql_read_text(path, "catalog", &size, error);
    if (!text) return QLOOM_BAD_ARGUMENT;
    const qloom_status status = add_entries(catalog, path, text, error);
    free(text);
    return status;
}
