/* Reading and writing scheme text, whatever the locale. */
#ifndef QL_TEXT_H
#define QL_TEXT_H

#include <stdarg.h>
#include <stdbool.h>

#include "qloom.h"

#define QL_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define QL_PRINTF(string, first) __attribute__((format(printf, string, first)))

#define QL_BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* ---- Reading: letter case, spaces, comments and byte order marks count for nothing ---- */

typedef struct ql_span {
    const char *at, *end;
} ql_span;

ql_span ql_span_of(const char *text);
void ql_skip_blanks(ql_span *text);
bool ql_is_blank(ql_span text);
bool ql_same(ql_span a, ql_span b);
bool ql_is(ql_span text, const char *word);
bool ql_is_digit(char c);
int ql_nesting(char c); /* 1 if it opens a bracket, -1 if it closes one */

/* The code point that text, which is not empty, starts with. A wrong byte is taken alone. */
enum { QL_NOT_UTF8 = -1 };
int ql_take_character(ql_span *text);

/* The index of `text` in a list that ends with NULL, or -1. */
int ql_find_word(ql_span text, const char *const *words);

/* Each of these moves past what it reads, and reads nothing if the text starts otherwise. */
bool ql_take(ql_span *text, const char *symbol);
ql_span ql_take_word(ql_span *text); /* letters, digits, '_' and '.' */
bool ql_take_int(ql_span *text, int *value);
bool ql_take_number(ql_span *text, double *value); /* finite; decimal or hexadecimal; no sign */
bool ql_take_signed_number(ql_span *text, double *value);

/* Takes the text up to a separator that is outside all brackets, and trims it. The separator is
 * dropped; if there is none, rest->at becomes NULL. */
ql_span ql_split(ql_span *rest, char separator);

/* Whether the text is `word(...)`, and if so what is inside. */
bool ql_unwrap(ql_span text, const char *word, ql_span *inside);

/* ---- Writing: as with snprintf, `length` also counts what did not fit ---- */

typedef struct ql_writer {
    char *text;
    size_t capacity, length;
} ql_writer;

ql_writer ql_writer_on(char *text, size_t capacity);
void ql_print(ql_writer *out, const char *format, ...) QL_PRINTF(2, 3);
void ql_vprint(ql_writer *out, const char *format, va_list arguments) QL_PRINTF(2, 0);
void ql_print_lower(ql_writer *out, ql_span text);

/* The fewest digits that read back as the same QLOOM_F32 or QLOOM_F64. */
void ql_print_number(ql_writer *out, double value, qloom_type type);

/* ---- Messages ---- */

/* Starts a message. It goes nowhere if `error` is NULL. */
ql_writer ql_message(qloom_error *error);

/* Writes a whole message, and returns false. */
bool ql_refuse(qloom_error *error, const char *format, ...) QL_PRINTF(2, 3);

/* Text made fit for a message: short, on one line, and printable. */
typedef struct ql_quotation {
    char text[72];
} ql_quotation;
ql_quotation ql_quote(ql_span text);

/* A name in lower case, cut to fit. */
ql_quotation ql_lowered(ql_span text);

/* Finds what a misspelt word may have meant. Set `word`, then offer each candidate. */
typedef struct ql_guess {
    ql_span word, best;
    int distance;
} ql_guess;
void ql_offer(ql_guess *guess, ql_span candidate);
void ql_offer_words(ql_guess *guess, const char *const *words);

/* Prints " (did you mean ...?)" if any candidate was close. */
void ql_print_guess(ql_writer *out, const ql_guess *guess);

/* Prints "a, b or c". */
void ql_print_words(ql_writer *out, const char *const *words);

#endif
