#include "generator/entry.h"

#include <string.h>

bool ql_take_entry(ql_span *rest, ql_span *entry) {
    ql_skip_blanks(rest);
    *entry = (ql_span){rest->at, rest->at};
    for (int depth = 0; rest->at != rest->end;) {
        const char last = *rest->at++;
        depth += ql_nesting(last);
        entry->end = rest->at;
        ql_skip_blanks(rest);
        const bool ends_line = memchr(entry->end, '\n', (size_t)(rest->at - entry->end));
        if (ends_line && depth <= 0 && last != ',' && last != '=') break;
    }
    return entry->at != entry->end;
}

int ql_line_of(const char *text, const char *place) {
    int line = 1;
    for (; text != place; text++) line += *text == '\n';
    return line;
}
