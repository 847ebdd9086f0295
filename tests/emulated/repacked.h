#ifndef QL_EMULATED_REPACKED_H
#define QL_EMULATED_REPACKED_H

#include <stdbool.h>

/* Whether the ISA gives the same product from the file that `qloom quantize` wrote as from the one
 * that `qloom repack` made of it. Each holds one tensor, 40 by 256. Prints a line of results. */
bool ql_multiplies_alike(const char *scheme, const char *stored, const char *repacked,
                         const char *isa);

#endif
