/* Numbers as text. The decimal point is the one thing that the locale changes in strtod and
 * printf, so it never goes in to the first and is skipped as it comes out of the second. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scheme/text.h"

enum { MAX_DIGITS = 160, MAX_EXPONENT = 9999, DOUBLE_DIGITS = 17 };

static int take_digits(ql_span *text, bool is_hex, ql_writer *out) {
    const char *start = text->at;
    while (text->at != text->end && *text->at &&
           strchr(is_hex ? "0123456789abcdefABCDEF" : "0123456789", *text->at))
        text->at++;
    ql_print_lower(out, (ql_span){start, text->at});
    return (int)(text->at - start);
}

static bool take_adjacent(ql_span *text, const char *characters) {
    if (text->at == text->end || !*text->at || !strchr(characters, *text->at)) return false;
    text->at++;
    return true;
}

static bool take_exponent(ql_span *text, bool is_hex, int *exponent) {
    *exponent = 0;
    if (!take_adjacent(text, is_hex ? "pP" : "eE")) return true;
    take_adjacent(text, "+");
    return ql_take_int(text, exponent) && abs(*exponent) <= MAX_EXPONENT;
}

bool ql_take_number(ql_span *text, double *value) {
    char plain[MAX_DIGITS + 16];
    ql_writer out = ql_writer_on(plain, sizeof plain);
    ql_span rest = *text;
    const bool is_hex = ql_take(&rest, "0x");
    if (is_hex) ql_print(&out, "0x");
    const int whole = take_digits(&rest, is_hex, &out);
    const int fraction = take_adjacent(&rest, ".") ? take_digits(&rest, is_hex, &out) : 0;
    int exponent = 0;
    if (whole + fraction == 0 || out.length > MAX_DIGITS) return false;
    if (!take_exponent(&rest, is_hex, &exponent)) return false;
    ql_print(&out, "%c%d", is_hex ? 'p' : 'e', exponent - fraction * (is_hex ? 4 : 1));
    *value = strtod(plain, NULL);
    if (isinf(*value)) return false;
    *text = rest;
    return true;
}

bool ql_take_signed_number(ql_span *text, double *value) {
    ql_span rest = *text;
    const bool is_negative = !ql_take(&rest, "+") && ql_take(&rest, "-");
    if (!ql_take_number(&rest, value)) return false;
    if (is_negative) *value = -*value;
    *text = rest;
    return true;
}

/* digits[0] . digits[1...] times ten to the exponent. */
typedef struct decimal {
    char digits[DOUBLE_DIGITS + 1];
    int count, exponent;
} decimal;

static decimal to_decimal(double magnitude, int count) {
    char text[64];
    (void)snprintf(text, sizeof text, "%.*e", count - 1, magnitude);
    decimal result = {0};
    const char *at = text;
    for (; *at != 'e'; at++)
        if (ql_is_digit(*at)) result.digits[result.count++] = *at;
    result.exponent = (int)strtol(at + 1, NULL, 10);
    return result;
}

static bool reads_back(const decimal *number, double magnitude, qloom_type type) {
    char text[64];
    (void)snprintf(text, sizeof text, "%se%d", number->digits,
                   number->exponent - number->count + 1);
    const double value = strtod(text, NULL);
    return (type == QLOOM_F32 ? (float)value : value) == magnitude;
}

void ql_print_number(ql_writer *out, double value, qloom_type type) {
    static const char zeros[] = "000000000";
    decimal number = to_decimal(fabs(value), 1);
    while (number.count < DOUBLE_DIGITS && !reads_back(&number, fabs(value), type))
        number = to_decimal(fabs(value), number.count + 1);

    const char *digits = number.digits;
    const int whole = number.exponent + 1;
    if (signbit(value)) ql_print(out, "-");
    if (whole < -3 || whole > 9)
        ql_print(out, "%c%s%se%d", *digits, digits[1] ? "." : "", digits + 1, number.exponent);
    else if (whole <= 0)
        ql_print(out, "0.%.*s%s", -whole, zeros, digits);
    else if (whole >= number.count)
        ql_print(out, "%s%.*s", digits, whole - number.count, zeros);
    else
        ql_print(out, "%.*s.%s", whole, digits, digits + whole);
}
