/* The entry points of stand-alone output, which has no lookup table. The library leaves this out.
 */
#include "driver/driver.h"

typedef struct ql_standalone {
    qloom_type type;
    const ql_format *format;
    const ql_codelets *codelets;
} ql_standalone;

static qloom_status find_variant(const ql_standalone **variant, size_t count, qloom_type type,
                                 qloom_error *error) {
    for (; count; count--, ++*variant)
        if ((*variant)->type == type) return QLOOM_OK;
    return ql_fail(error, QLOOM_NO_KERNEL, "no kernel was generated for this float type");
}

static qloom_status ql_standalone_sizes(const ql_standalone *variant, size_t count, qloom_type type,
                                        const qloom_shape *shape, int64_t groups,
                                        qloom_sizes *sizes, qloom_error *error) {
    QL_TRY(find_variant(&variant, count, type, error));
    return ql_get_sizes(variant->format, shape, groups, sizes, error);
}

static qloom_status ql_standalone_run(const ql_standalone *variant, size_t count, qloom_op op,
                                      qloom_type type, const qloom_call *call,
                                      const qloom_parallel *parallel, qloom_error *error) {
    ql_job job;
    QL_TRY(find_variant(&variant, count, type, error));
    QL_TRY(ql_accept(&job, variant->format, op, type, call, error));
    return ql_run_job(variant->codelets, &job, parallel, error);
}
