/* The instruction sets that qloom knows, and which of them this CPU runs. */
#ifndef QL_CPU_H
#define QL_CPU_H

#include "base/fail.h"

typedef struct ql_isa {
    const char *name;
    const char *parent; /* whose instructions it includes; NULL for the portable one */
    unsigned features;  /* needed beyond the parent's */
} ql_isa;

/* Those of every architecture, best first, so that the better has the lower address. The last one
 * runs anywhere, and after it comes one whose name is NULL. */
extern const ql_isa ql_isas[];

/* NULL if there is none of that name. "native" is the best that this CPU runs. */
const ql_isa *ql_find_isa(const char *name);

/* Whether both the CPU and the operating system support it. */
bool ql_isa_runs(const ql_isa *isa);

/* Whether `isa` is no higher than `cap`. Across architectures only the portable one is. */
bool ql_isa_within(const ql_isa *isa, const ql_isa *cap);

#if !defined(QL_BUNDLE) || QL_ASKS_CPU
/* Whether this CPU reads memory fastest as a single stream, prefetched far ahead. */
bool ql_one_stream_is_fastest(void);

/* Whether it has vdpbf16ps, at twice the rate of FMA as a Zen has, and not at half as a Xeon. */
bool ql_has_fast_bf16_dots(void);
#else
#define ql_has_fast_bf16_dots() false
#define ql_one_stream_is_fastest() false
#endif

#endif
