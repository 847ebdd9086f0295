/* What qloom_kernel holds. */
#ifndef QL_KERNEL_H
#define QL_KERNEL_H

#include "abi/table.h"
#include "scheme/scheme.h"

#define QL_INTERPRETER "interpreter"

typedef struct ql_kernel {
    const ql_scheme *scheme;
    const ql_codelets *codelets; /* NULL for the interpreter */
    const char *isa;
    qloom_op op;
    qloom_type type;
} ql_kernel;

_Static_assert(sizeof(ql_kernel) <= sizeof(qloom_kernel), "qloom_kernel must hold a ql_kernel");

/* Refuses a scheme that is NULL or was never parsed, and a type that tensors cannot have. */
qloom_status ql_check_scheme(const qloom_scheme *scheme, qloom_type type, qloom_error *error);

/* Clears the kernel, checks the operation, and reads the options, if any, into `chosen`. */
qloom_status ql_start_lookup(qloom_kernel *kernel, qloom_op op, const qloom_lookup_options *options,
                             qloom_lookup_options *chosen, qloom_error *error);

/* qloom_lookup for arguments that are checked already, and for any operation. */
qloom_status ql_find_kernel(ql_kernel *kernel, const ql_scheme *scheme, qloom_op op,
                            qloom_type type, const qloom_lookup_options *options,
                            qloom_error *error);

/* The codelets that one table has for a scheme's products, or NULL. */
const ql_codelets *ql_products_in(const ql_table *table, const ql_scheme *scheme);

/* NULL passes. */
qloom_status ql_check_parallel(const qloom_parallel *parallel, qloom_error *error);

/* Copies out the kernel and its format, unless it is NULL or its lookup failed. */
qloom_status ql_open_kernel(const qloom_kernel *opaque, ql_kernel *kernel, ql_format *format,
                            qloom_error *error);

/* Checks a call and runs it. The format is the scheme's, or differs only in what its key omits. */
qloom_status ql_run_call(const ql_kernel *kernel, const ql_format *format, const qloom_call *call,
                         const qloom_parallel *parallel, qloom_error *error);

/* The self-test's comparison: the kernel against `scheme` interpreted, on two small matrices. */
qloom_status ql_compare_to_interpreter(const ql_kernel *kernel, const ql_scheme *scheme,
                                       qloom_error *error);

#endif
