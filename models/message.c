#include "models/message.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "models/memory.h"

/* The length of the UTF-8 character at `text` if a terminal would only draw it, else 0. */
static size_t harmless_length(const unsigned char *text) {
    if (*text < 0x80) return *text >= ' ' && *text != 0x7F;
    if (*text < 0xC2 || *text > 0xF4) return 0;
    const size_t length = 2U + (*text >= 0xE0) + (*text >= 0xF0);
    uint32_t point = *text & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) return 0;
        point = point << 6 | (text[i] & 0x3FU);
    }
    const bool reorders =
        (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
    static const uint32_t least[] = {[2] = 0xA0, [3] = 0x800, [4] = 0x10000};
    const bool is_character = point >= least[length] && point <= 0x10FFFF &&
                              (point < 0xD800 || point > 0xDFFF) && (point & 0xFFFE) != 0xFFFE;
    return is_character && !reorders ? length : 0;
}

/* Escapes as many whole characters as fit, and returns the first that did not. */
static const char *escape(const char *text, char *out, size_t capacity) {
    size_t used = 0;
    while (*text) {
        const size_t length = harmless_length((const unsigned char *)text);
        const size_t width = length ? length : strlen("\\x00");
        if (used + width >= capacity) break;
        if (length)
            memcpy(out + used, text, length);
        else
            snprintf(out + used, capacity - used, "\\x%02X", (unsigned char)*text);
        used += width;
        text += length ? length : 1;
    }
    out[used] = '\0';
    return text;
}

ql_label ql_printable(const char *text) {
    enum { WHOLE = 128, HEAD = 48, TAIL = 64 };
    ql_label label;
    if (*escape(text, label.text, WHOLE) == '\0') return label;

    const char *tail = escape(text, label.text, HEAD);
    if (strlen(tail) > TAIL) tail += strlen(tail) - TAIL;
    while ((*tail & 0xC0) == 0x80) tail++;
    char *end = stpcpy(strchr(label.text, '\0'), "...");
    escape(tail, end, TAIL + 1);
    return label;
}

char *ql_escaped(const char *text) {
    const size_t capacity = strlen(text) * strlen("\\x00") + 1;
    char *escaped = ql_allocate(capacity);
    escape(text, escaped, capacity);
    return escaped;
}

ql_label ql_shape_label(const qloom_shape *shape) {
    ql_label label = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape->rank && used < sizeof label.text; axis++)
        used += (size_t)snprintf(label.text + used, sizeof label.text - used, "%s%" PRId64,
                                 axis ? ", " : "", shape->extent[axis]);
    if (used < sizeof label.text) snprintf(label.text + used, sizeof label.text - used, "]");
    return label;
}

ql_label ql_size_label(int64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1000 && unit + 1 < sizeof units / sizeof *units; unit++) size /= 1000;
    ql_label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", unit > 0, size, units[unit]);
    return label;
}

void ql_describe_fault(qloom_error *error, const char *path, const char *name, const char *format,
                       ...) {
    if (!error) return;
    char cause[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    char *message = error->message;
    const size_t capacity = sizeof error->message;
    int used = snprintf(message, capacity, "%s: ", ql_printable(path).text);
    if (name)
        used += snprintf(message + used, capacity - (size_t)used,
                         "tensor '%s': ", ql_printable(name).text);
    escape(cause, message + used, capacity - (size_t)used);
}
