/* Stand-alone output has no parser, interpreter or registry: its schemes are constants.
 *
 * The library leaves this directory out, and templates/emit/join.lua joins it to the layers that
 * the two share. */
#ifndef QL_STANDALONE_H
#define QL_STANDALONE_H

#include "api/matmul/matmul.h"

/* A scheme's kernels for one ISA and float type. */
typedef struct ql_variant {
    const char *isa;
    qloom_type type;
    unsigned ops; /* bit n is set if qloom_op n was generated */
    const ql_format *format;
    const ql_codelets *codelets;
} ql_variant;

typedef struct ql_standalone {
    /* Canonical, so that layouts are named as the library names them. NULL without matmul. */
    const char *text;
    const ql_variant *variants; /* the best ISA first; a NULL `isa` ends them */
} ql_standalone;

qloom_status ql_standalone_sizes(const ql_standalone *scheme, qloom_type type,
                                 const qloom_shape *shape, int64_t groups, qloom_sizes *sizes,
                                 qloom_error *error);

qloom_status ql_standalone_lookup(const ql_standalone *scheme, qloom_kernel *kernel, qloom_op op,
                                  qloom_type type, const qloom_lookup_options *options,
                                  qloom_error *error);

qloom_status ql_standalone_run(const ql_standalone *scheme, qloom_op op, qloom_type type,
                               const qloom_call *call, const qloom_parallel *parallel,
                               qloom_error *error);

qloom_status ql_standalone_matmul_lookup(const ql_standalone *scheme, qloom_matmul_kernel *kernel,
                                         const qloom_matmul_options *options, qloom_error *error);

#endif
