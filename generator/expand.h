/* Expands {a,b} as a shell does, nested too. The last group varies fastest. */
#ifndef QL_EXPAND_H
#define QL_EXPAND_H

#include "scheme/text.h"

/* Counts the expansions, or refuses unbalanced braces and more than `limit` expansions. */
bool ql_count_expansions(ql_span text, size_t limit, size_t *count, qloom_error *error);

/* Writes one of them, which is never longer than the text. */
void ql_print_expansion(ql_writer *out, ql_span text, size_t index);

#endif
