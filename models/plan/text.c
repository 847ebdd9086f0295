/* A plan as text: a line for each tensor, with its name, role, axis and scheme. */
#include "scheme/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "models/message.h"
#include "models/plan/planner.h"

#define KEEP "keep"
#define BLANKS " \t"
#define NO_BREAK_SPACE "\xC2\xA0"

/* ---- Printing ---- */

/* Bytes that would end the word, or that a terminal might act on, become \xNN. With NULL as `out`
 * it only measures. The empty name is \x00. */
static int print_name(const char *name, FILE *out) {
    const bool is_harmless =
        strcmp(ql_printable(name).text, name) == 0 && !strstr(name, NO_BREAK_SPACE);
    int width = 0;
    do {
        const unsigned char byte = (unsigned char)*name;
        const bool is_plain = byte > 0x7F ? is_harmless : isgraph(byte) && !strchr("#\\", byte);
        if (out) fprintf(out, is_plain ? "%c" : "\\x%02X", byte);
        width += is_plain ? 1 : (int)strlen("\\x00");
    } while (*name && *++name);
    return width;
}

static const char *scheme_word(const ql_planned *tensor) {
    return tensor->scheme ? tensor->scheme->text : KEEP;
}

static int widen(int width, int wanted) {
    enum { WIDEST_COLUMN = 64 };
    return wanted > width && wanted <= WIDEST_COLUMN ? wanted : width;
}

void ql_print_plan(const ql_model_plan *plan, FILE *out) {
    const ql_planned *end = plan->tensors + plan->count;
    int names = (int)strlen("# tensor"), schemes = (int)strlen("scheme");
    int64_t before = 0, after = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < end; tensor++) {
        names = widen(names, print_name(tensor->name, NULL));
        schemes = widen(schemes, (int)strlen(scheme_word(tensor)));
        before += tensor->source_bytes;
        after += tensor->bytes;
    }
    fprintf(out, "%-*s  %-11s  axis  %-*s  # %9s  shape, reason\n", names, "# tensor", "role",
            schemes, "scheme", "size");
    for (const ql_planned *tensor = plan->tensors; tensor < end; tensor++) {
        const int width = print_name(tensor->name, out);
        fprintf(out, "%*s  %-11s  %-4c  %-*s  # %9s  %s, %s%s\n", width < names ? names - width : 0,
                "", ql_role_name(tensor->role),
                tensor->axis == QL_NO_AXIS ? '-' : '0' + tensor->axis, schemes, scheme_word(tensor),
                ql_size_label(tensor->bytes).text, ql_shape_label(&tensor->shape).text,
                tensor->reason ? tensor->reason : "as asked",
                tensor->transposed ? ", stored transposed" : "");
    }
    fprintf(out, "# %s in all, from %s\n", ql_size_label(after).text, ql_size_label(before).text);
}

/* ---- Reading ---- */

static char *take_word(char **rest) {
    char *word = *rest + strspn(*rest, BLANKS);
    *rest = word + strcspn(word, BLANKS);
    if (**rest) *(*rest)++ = '\0';
    return word;
}

static char *unescape(char *name) {
    char *out = name;
    for (const char *in = name; *in; in++) {
        const bool is_escape = in[0] == '\\' && in[1] == 'x' && isxdigit((unsigned char)in[2]) &&
                               isxdigit((unsigned char)in[3]);
        *out++ = (char)(is_escape ? strtol((char[]){in[2], in[3], '\0'}, NULL, 16) : *in);
        if (is_escape) in += strlen("x00");
    }
    *out = '\0';
    return name;
}

static bool read_role(ql_planned *tensor, const char *word, qloom_error *error) {
    for (tensor->role = 0; tensor->role < QL_ROLES; tensor->role++)
        if (ql_is(ql_span_of(word), ql_role_name(tensor->role))) return true;
    return QL_FAILED(error, "'%s' is not a role, such as linear; a line is NAME ROLE AXIS SCHEME",
                     ql_printable(word).text);
}

static bool read_axis(ql_planned *tensor, const char *word, qloom_error *error) {
    const int last = tensor->shape.rank - 1;
    tensor->axis = QL_NO_AXIS;
    if (strcmp(word, "-") == 0) return true;
    tensor->axis = word[0] - '0';
    if (strlen(word) == 1 && last > 0 && (tensor->axis == last || tensor->axis == last - 1))
        return true;
    return QL_FAILED(error, "the axis is '%s'; give one of the last two of %s, from 0, or -",
                     ql_printable(word).text, ql_shape_label(&tensor->shape).text);
}

static bool read_scheme(ql_model_plan *plan, ql_planned *tensor, const char *text,
                        qloom_error *error) {
    const char *obstacle = ql_obstacle(plan, tensor);
    const bool is_kept = ql_is(ql_span_of(text), KEEP);
    tensor->reason = obstacle ? obstacle : "as planned";
    if (is_kept) return ql_assign(plan, tensor, NULL, error);
    if (!*text) return QL_FAILED(error, "the scheme is missing; give one, or " KEEP);
    if (obstacle)
        return QL_FAILED(error, "tensor '%s' takes no scheme: %s", ql_printable(tensor->name).text,
                         obstacle);
    const ql_plan_scheme *scheme = ql_plan_parse(plan, text, error);
    return scheme && ql_assign(plan, tensor, scheme, error);
}

static bool read_line(ql_model_plan *plan, ql_planned *const *sorted, char *line,
                      qloom_error *error) {
    for (char *space = line; (space = strstr(space, NO_BREAK_SPACE));) space[0] = space[1] = ' ';
    size_t length = strcspn(line, "#");
    while (length > 0 && strchr(BLANKS, line[length - 1])) length--;
    line[length] = '\0';
    if (length == 0) return true;

    const char *name = unescape(take_word(&line));
    ql_planned *tensor = ql_find_planned(sorted, plan->count, name);
    if (!tensor) return QL_FAILED(error, "the model has no tensor '%s'", ql_printable(name).text);
    if (tensor->reason)
        return QL_FAILED(error, "tensor '%s' has a line already", ql_printable(name).text);
    return read_role(tensor, take_word(&line), error) &&
           read_axis(tensor, take_word(&line), error) &&
           read_scheme(plan, tensor, line + strspn(line, BLANKS), error);
}

static bool read_lines(ql_model_plan *plan, ql_planned *const *sorted, char *text, const char *path,
                       qloom_error *error) {
    for (size_t number = 1; *text; number++) {
        char *line = text;
        if (strncmp(line, QL_BYTE_ORDER_MARK, strlen(QL_BYTE_ORDER_MARK)) == 0)
            line += strlen(QL_BYTE_ORDER_MARK);
        char *end = line + strcspn(line, "\r\n");
        text = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        qloom_error cause;
        if (!read_line(plan, sorted, line, &cause))
            return QL_FAILED(error, "%s:%zu: %s", ql_printable(path).text, number, cause.message);
    }
    /* A plan that was cut short, or made for a smaller model, must not pass for a choice. */
    for (ql_planned *tensor = plan->tensors; tensor < plan->tensors + plan->count; tensor++) {
        if (tensor->reason) continue;
        if (!ql_obstacle(plan, tensor))
            return QL_FAILED(error, "%s: tensor '%s' has no line; give it a scheme, or " KEEP,
                             ql_printable(path).text, ql_printable(tensor->name).text);
        read_scheme(plan, tensor, KEEP, error);
    }
    return true;
}

bool ql_read_plan(ql_model_plan *plan, const char *text, const char *path, qloom_error *error) {
    if (!ql_find_roles(plan, error)) return false;
    for (size_t i = 0; i < plan->count; i++) {
        plan->tensors[i].reason = NULL;
        plan->tensors[i].misfit = NULL;
    }
    ql_planned **sorted = ql_sort_by_name(plan, error);
    char *copy = strdup(text);
    const bool ok = sorted && copy ? read_lines(plan, sorted, copy, path, error)
                                   : QL_FAILED(error, "out of memory");
    free(copy);
    free((void *)sorted);
    return ok;
}
