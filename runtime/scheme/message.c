/* The parts of a helpful refusal. */
#include <string.h>

#include "scheme/text.h"

ql_writer ql_message(qloom_error *error) {
    return error ? ql_writer_on(error->message, sizeof error->message) : (ql_writer){0};
}

bool ql_refuse(qloom_error *error, const char *format, ...) {
    ql_writer out = ql_message(error);
    va_list arguments;
    va_start(arguments, format);
    ql_vprint(&out, format, arguments);
    va_end(arguments);
    return false;
}

/* Controls, and the marks that break a line or turn it round, would garble a message. */
static bool is_printable(int point) {
    return (point > ' ' && point <= '~') || (point > 0xA0 && !(point >= 0x2028 && point <= 0x206F));
}

ql_quotation ql_quote(ql_span text) {
    ql_quotation quotation;
    ql_writer out = ql_writer_on(quotation.text, sizeof quotation.text);
    ql_skip_blanks(&text);
    while (text.at != text.end && out.length + sizeof "<U+0000> ..." <= out.capacity) {
        const char *first = text.at;
        const int point = ql_take_character(&text);
        const char *next = text.at;
        if (is_printable(point))
            ql_print(&out, "%.*s", (int)(next - first), first);
        else if (point == QL_NOT_UTF8)
            ql_print(&out, "\\x%02X", (unsigned char)*first);
        else
            ql_print(&out, "<U+%04X>", (unsigned)point);
        ql_skip_blanks(&text);
        if (text.at != next && text.at != text.end) ql_print(&out, " ");
    }
    if (text.at != text.end) ql_print(&out, "...");
    return quotation;
}

static int least(int a, int b) {
    return a < b ? a : b;
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(const char *a, const char *b) {
    int rows[3][sizeof(ql_quotation)] = {{0}};
    const int height = (int)strlen(a), width = (int)strlen(b);
    for (int i = 0; i <= height; i++) {
        int *row = rows[i % 3];
        const int *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (int j = 0; j <= width; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] = least(least(above[j], row[j - 1]) + 1, above[j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = least(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[height % 3][width];
}

ql_quotation ql_lowered(ql_span text) {
    ql_quotation result;
    ql_writer out = ql_writer_on(result.text, sizeof result.text);
    ql_print_lower(&out, text);
    return result;
}

void ql_offer(ql_guess *guess, ql_span candidate) {
    const ql_quotation word = ql_lowered(guess->word), other = ql_lowered(candidate);
    const int length = (int)strlen(word.text), other_length = (int)strlen(other.text);
    const int tolerance = (length + 1) / 3;
    int distance = edit_distance(word.text, other.text);
    /* "q4_0" for "ggml.q4_0", or "block_size" for "block". */
    if (least(length, other_length) >= 4 &&
        (strstr(other.text, word.text) || strstr(word.text, other.text)))
        distance = least(distance, tolerance);
    if (distance > tolerance || (guess->best.at && distance >= guess->distance)) return;
    guess->best = candidate;
    guess->distance = distance;
}

void ql_offer_words(ql_guess *guess, const char *const *words) {
    for (; *words; words++) ql_offer(guess, ql_span_of(*words));
}

void ql_print_guess(ql_writer *out, const ql_guess *guess) {
    if (guess->best.at) ql_print(out, " (did you mean '%s'?)", ql_quote(guess->best).text);
}

void ql_print_words(ql_writer *out, const char *const *words) {
    for (int i = 0; words[i]; i++) {
        if (i > 0) ql_print(out, words[i + 1] ? ", " : " or ");
        ql_print(out, "%s", words[i]);
    }
}
