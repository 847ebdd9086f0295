/* Kernels for schemes outside the built catalog: generated, compiled, cached and loaded.
 * Nothing here prints or exits, and threads and processes may call it at once.
 *
 * QLOOM_CACHE names the cache and QLOOM_CACHE_MB bounds it; QLOOM_CC or CC is the compiler, and
 * QLOOM_CFLAGS adds flags. */
#ifndef QL_ON_DEMAND_H
#define QL_ON_DEMAND_H

#include "generator/generate.h"
#include "qloom_matmul.h"

typedef enum ql_ensured {
    QL_ENSURED,      /* lookups now find generated kernels */
    QL_NO_COMPILER,  /* lookups will interpret; the error says how to get a compiler */
    QL_ENSURE_FAILED /* the error says why; lookups will interpret */
} ql_ensured;

/* Loads one pack with whatever, of `count` schemes and those operations and types, a lookup would
 * otherwise interpret. With an `isa`, that is whatever the lookup would not find on exactly that
 * ISA. With NULL, the pack is for the best ISA that the CPU and QLOOM_ISA allow. When the ISA is
 * "interpreter" there is nothing to do. */
ql_ensured ql_ensure_kernels(const qloom_scheme *schemes, size_t count, unsigned ops,
                             unsigned types, const char *isa, qloom_error *error);

/* What matmul runs of a scheme that quantizes its activations. */
enum { QL_ACTIVATION_OPS = 1 << QLOOM_QUANTIZE | 1 << QLOOM_UNPACK };

/* The same for all that qloom_matmul_lookup needs. `activations` may be NULL. */
ql_ensured ql_ensure_matmul(const qloom_scheme *weights, const qloom_scheme *activations,
                            const char *isa, qloom_error *error);

/* A matmul kernel that runs here and repacks as `isa` would, whichever CPU that is for. `kernel` is
 * the interpreter's for the same weights, and becomes fit only for qloom_repack. */
bool ql_repack_as(qloom_matmul_kernel *kernel, const qloom_scheme *weights, const char *isa,
                  qloom_error *error);

/* Lists the ISAs that this CPU runs, that QLOOM_ISA allows and that there are templates for, best
 * first; NULL past the last. */
const char *ql_usable_isa(size_t index);

#endif
