/* Cuts the text of a catalog into entries. */
#ifndef QL_ENTRY_H
#define QL_ENTRY_H

#include "scheme/text.h"

/* Takes the next entry, without the blanks around it; false if there is none. An entry ends with
 * its line, unless a bracket is open or the line ends in ',' or '='. */
bool ql_take_entry(ql_span *rest, ql_span *entry);

/* The line of `text`, from 1, that `place` is on. */
int ql_line_of(const char *text, const char *place);

#endif
