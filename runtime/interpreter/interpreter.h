/* The reference: every scheme and operation, one element at a time. It shares no layout or
 * arithmetic with the generator or the driver, so that their agreement is evidence. */
#ifndef QL_INTERPRETER_H
#define QL_INTERPRETER_H

#include "scheme/scheme.h"

/* Needs no scratch, and runs as one granule. */
void ql_interpret(const ql_scheme *scheme, const ql_job *job);

#endif
