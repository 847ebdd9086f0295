#include "generator/expand.h"

enum { MAX_NESTING = 8 };

/* Counts stop here, well above any limit and well below overflow. */
static const uint64_t countless = UINT64_C(1) << 31;

static uint64_t bounded(uint64_t count) {
    return count < countless ? count : countless;
}

/* Takes the text before the next group, and the group's inside; false if there is no group. */
static bool take_group(ql_span *rest, ql_span *before, ql_span *inside) {
    before->at = rest->at;
    for (ql_skip_blanks(rest); rest->at != rest->end && *rest->at != '{'; ql_skip_blanks(rest))
        rest->at++;
    before->end = rest->at;
    if (!ql_take(rest, "{")) return false;
    *inside = ql_split(rest, '}');
    return true;
}

static uint64_t count_text(ql_span text);

static uint64_t count_group(ql_span inside) {
    uint64_t count = 0;
    while (inside.at) count = bounded(count + count_text(ql_split(&inside, ',')));
    return count;
}

static uint64_t count_text(ql_span text) {
    uint64_t count = 1;
    for (ql_span before, inside; take_group(&text, &before, &inside);)
        count = bounded(count * count_group(inside));
    return count;
}

/* Parentheses are the parser's to check, but those inside a group must close inside it. */
static bool check_braces(ql_span text, qloom_error *error) {
    int open = 0, depth = 0, depth_at[MAX_NESTING];
    for (ql_span rest = text; ql_skip_blanks(&rest), rest.at != rest.end; rest.at++) {
        if (*rest.at == '{' && open == MAX_NESTING)
            return ql_refuse(error, "braces nest over %d deep", MAX_NESTING);
        if (*rest.at == '{') depth_at[open++] = depth;
        depth += ql_nesting(*rest.at);
        const bool leaves_group = open > 0 && depth == depth_at[open - 1];
        if (leaves_group != (*rest.at == '}'))
            return ql_refuse(error, "'%c' does not match the bracket before it, at '%s'", *rest.at,
                             ql_quote(rest).text);
        open -= leaves_group;
    }
    return open == 0 || ql_refuse(error, "'%s': a '{' is never closed", ql_quote(text).text);
}

bool ql_count_expansions(ql_span text, size_t limit, size_t *count, qloom_error *error) {
    if (!check_braces(text, error)) return false;
    *count = (size_t)count_text(text);
    return *count <= limit ||
           ql_refuse(error, "'%s' expands to more than the limit of %zu schemes; list fewer values",
                     ql_quote(text).text, limit);
}

static void print_alternative(ql_writer *out, ql_span inside, size_t index) {
    ql_span alternative = ql_split(&inside, ',');
    while (index >= count_text(alternative)) {
        index -= count_text(alternative);
        alternative = ql_split(&inside, ',');
    }
    ql_print_expansion(out, alternative, index);
}

void ql_print_expansion(ql_writer *out, ql_span text, size_t index) {
    uint64_t later = count_text(text);
    ql_span before, inside;
    while (take_group(&text, &before, &inside)) {
        later /= count_group(inside);
        ql_print(out, "%.*s", (int)(before.end - before.at), before.at);
        print_alternative(out, inside, index / later);
        index %= later;
    }
    ql_print(out, "%.*s", (int)(before.end - before.at), before.at);
}
