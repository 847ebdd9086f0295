#include "on_demand.h"

#include <stdio.h>

ql_ensured ql_ensure_kernels(const qloom_scheme *schemes, size_t count, unsigned ops,
                             unsigned types, const char *isa, qloom_error *error) {
    (void)schemes, (void)count, (void)ops, (void)types, (void)isa;
    if (error) snprintf(error->message, sizeof error->message, "this build has no templates");
    return QL_NO_COMPILER;
}
