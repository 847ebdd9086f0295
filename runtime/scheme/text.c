/* Spans and writers. */
#include "scheme/text.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

static char lower(char c) {
    if (c >= 'A' && c <= 'Z') return (char)(c - 'A' + 'a');
    return c;
}

bool ql_is_digit(char c) {
    return c >= '0' && c <= '9';
}

int ql_nesting(char c) {
    return (c == '(' || c == '{') - (c == ')' || c == '}');
}

static bool is_word_character(char c) {
    return (lower(c) >= 'a' && lower(c) <= 'z') || ql_is_digit(c) || c == '_' || c == '.';
}

static bool starts_with(ql_span text, const char *prefix) {
    for (; *prefix; prefix++, text.at++)
        if (text.at == text.end || lower(*text.at) != *prefix) return false;
    return true;
}

ql_span ql_span_of(const char *text) {
    return (ql_span){text, text + strlen(text)};
}

int ql_take_character(ql_span *text) {
    static const int least[] = {0, 0x80, 0x800, 0x10000};
    const int lead = (unsigned char)*text->at++;
    if (lead < 0x80) return lead;
    const int more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
    if (lead < 0xC0 || lead > 0xF4 || text->end - text->at < more) return QL_NOT_UTF8;
    int point = lead & 0x3F >> more;
    for (int i = 0; i < more; i++) {
        if ((text->at[i] & 0xC0) != 0x80) return QL_NOT_UTF8;
        point = point << 6 | (text->at[i] & 0x3F);
    }
    if (point < least[more] || point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF))
        return QL_NOT_UTF8;
    text->at += more;
    return point;
}

/* Beyond ASCII's: the spaces, and the invisible marks, that come along when text is pasted. */
static bool is_space(int point) {
    if (point < 0x80) return point == ' ' || (point >= '\t' && point <= '\r');
    return point == 0xA0 || (point >= 0x2000 && point <= 0x200F) || point == 0x202F ||
           point == 0x205F || point == 0x2060 || point == 0x3000 || point == 0xFEFF;
}

void ql_skip_blanks(ql_span *text) {
    for (ql_span rest = *text; rest.at != rest.end; *text = rest) {
        if (*rest.at == '#')
            while (rest.at != rest.end && *rest.at != '\n') rest.at++;
        else if (!is_space(ql_take_character(&rest)))
            return;
    }
}

bool ql_is_blank(ql_span text) {
    ql_skip_blanks(&text);
    return text.at == text.end;
}

bool ql_same(ql_span a, ql_span b) {
    for (; a.at != a.end && b.at != b.end; a.at++, b.at++)
        if (lower(*a.at) != lower(*b.at)) return false;
    return a.at == a.end && b.at == b.end;
}

bool ql_is(ql_span text, const char *word) {
    return ql_same(text, ql_span_of(word));
}

int ql_find_word(ql_span text, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (ql_is(text, words[i])) return i;
    return -1;
}

bool ql_take(ql_span *text, const char *symbol) {
    ql_skip_blanks(text);
    if (!starts_with(*text, symbol)) return false;
    text->at += strlen(symbol);
    return true;
}

ql_span ql_take_word(ql_span *text) {
    ql_skip_blanks(text);
    const char *start = text->at;
    while (text->at != text->end && is_word_character(*text->at)) text->at++;
    return (ql_span){start, text->at};
}

bool ql_take_int(ql_span *text, int *value) {
    ql_span rest = *text;
    const int sign = ql_take(&rest, "-") ? -1 : 1;
    ql_skip_blanks(&rest);
    const char *start = rest.at;
    int64_t magnitude = 0;
    for (; rest.at != rest.end && ql_is_digit(*rest.at); rest.at++) {
        magnitude = magnitude * 10 + (*rest.at - '0');
        if (magnitude > INT_MAX) return false;
    }
    if (rest.at == start) return false;
    *value = sign * (int)magnitude;
    *text = rest;
    return true;
}

ql_span ql_split(ql_span *rest, char separator) {
    ql_skip_blanks(rest);
    ql_span piece = {rest->at, rest->at};
    for (int depth = 0; rest->at != rest->end; ql_skip_blanks(rest)) {
        const char c = *rest->at++;
        if (c == separator && depth == 0) return piece;
        depth += ql_nesting(c);
        piece.end = rest->at;
    }
    *rest = (ql_span){NULL, NULL};
    return piece;
}

bool ql_unwrap(ql_span text, const char *word, ql_span *inside) {
    if (!ql_is(ql_take_word(&text), word) || !ql_take(&text, "(")) return false;
    *inside = ql_split(&text, ')');
    return text.at && ql_is_blank(text);
}

ql_writer ql_writer_on(char *text, size_t capacity) {
    if (capacity > 0) text[0] = '\0';
    return (ql_writer){text, capacity, 0};
}

void ql_vprint(ql_writer *out, const char *format, va_list arguments) {
    const size_t room = out->length < out->capacity ? out->capacity - out->length : 0;
    const int length = vsnprintf(room ? out->text + out->length : NULL, room, format, arguments);
    if (length > 0) out->length += (size_t)length;
}

void ql_print(ql_writer *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    ql_vprint(out, format, arguments);
    va_end(arguments);
}

void ql_print_lower(ql_writer *out, ql_span text) {
    for (; text.at != text.end; text.at++, out->length++) {
        if (out->length + 1 >= out->capacity) continue;
        out->text[out->length] = lower(*text.at);
        out->text[out->length + 1] = '\0';
    }
}
