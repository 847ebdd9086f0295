/* Schemes that are compiled together, and each diffed against the interpreter. */
#ifndef QL_BATCH_H
#define QL_BATCH_H

#include "dice.h"
#include "measure/check/check.h"

enum { QL_BATCH_SCHEMES = 96 };

typedef struct ql_batch {
    ql_check_request request; /* but for the scheme, its name and the ISA */
    const char *isa;
    const char *optimization;
    char texts[QL_BATCH_SCHEMES][4096];
    qloom_scheme schemes[QL_BATCH_SCHEMES];
} ql_batch;

/* One float type, one ISA and a few operations, which keeps a scheme cheap. */
void ql_draw_batch(ql_batch *batch, ql_dice dice);

/* Only the schemes. Each family is a scheme with `formulas`, then copies with `change` added to
 * each. Both are sentences of the grammar. */
void ql_draw_families(ql_batch *batch, size_t family, const char *formulas, const char *change,
                      ql_dice *dice);

/* Returns how many schemes fail, and prints each with the command that checks it alone. */
size_t ql_run_batch(const ql_batch *batch);

#endif
