/* Tensor-level calls, handed to the driver or to the interpreter. */
#include <string.h>

#include "abi/codelet.h"
#include "api/kernel.h"
#include "base/float_mode.h"
#include "base/switches.h"
#include "interpreter/interpreter.h"
#include "tensor/driver.h"

qloom_status ql_check_scheme(const qloom_scheme *scheme, qloom_type type, qloom_error *error) {
    if (!scheme || ql_scheme_of(scheme)->format.record_codes <= 0)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the scheme is not set; fill it in with qloom_scheme_parse");
    return ql_check_float_type(type, error);
}

qloom_status qloom_get_sizes(const qloom_scheme *scheme, qloom_type type, const qloom_shape *shape,
                             int64_t groups, qloom_sizes *sizes, qloom_error *error) {
    QL_TRY(ql_check_scheme(scheme, type, error));
    ql_format format;
    ql_bind(ql_scheme_of(scheme), type, &format);
    return ql_get_sizes(&format, shape, groups, sizes, error);
}

qloom_status ql_start_lookup(qloom_kernel *kernel, qloom_op op, const qloom_lookup_options *options,
                             qloom_lookup_options *chosen, qloom_error *error) {
    *chosen = (qloom_lookup_options){0};
    if (!kernel) return ql_fail(error, QLOOM_BAD_ARGUMENT, "the kernel is NULL");
    /* Whoever ignores a failure gets another from the kernel, not a crash. */
    *kernel = (qloom_kernel){{0}};
    if (!qloom_op_name(op))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "there is no operation %d", (int)op);
    if (!ql_is_tensor_op(op))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "look up %s with qloom_matmul_lookup",
                       qloom_op_name(op));
    if (!options) return QLOOM_OK;
    return ql_read_sized(chosen, sizeof *chosen, options, "qloom_lookup_options", error);
}

const char *qloom_kernel_isa(const qloom_kernel *kernel) {
    ql_kernel opened = {0};
    if (kernel) memcpy(&opened, kernel, sizeof opened);
    return opened.isa;
}

qloom_status ql_check_parallel(const qloom_parallel *parallel, qloom_error *error) {
    qloom_parallel ours;
    if (!parallel) return QLOOM_OK;
    QL_TRY(ql_read_sized(&ours, sizeof ours, parallel, "qloom_parallel", error));
    if (!ours.run || ours.workers == 0)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "a qloom_parallel needs a run function and at least one worker; pass NULL "
                       "to use the calling thread");
    return QLOOM_OK;
}

static const uint16_t *entries_of(const ql_kernel *kernel, const ql_format *format) {
    if (!QL_WITH_GRIDS || !format->vectors.length) return NULL;
    return kernel->codelets ? kernel->codelets->book->entries : ql_grid_of(kernel->scheme)->entries;
}

qloom_status ql_run_call(const ql_kernel *kernel, const ql_format *format, const qloom_call *call,
                         const qloom_parallel *parallel, qloom_error *error) {
    QL_DEFAULT_FLOAT_MODE();
    QL_TRY(ql_check_parallel(parallel, error));
    ql_job job;
    QL_TRY(ql_accept(&job, format, kernel->op, kernel->type, call, error));
    QL_TRY(ql_check_codes(&job, entries_of(kernel, format), error));
    if (kernel->codelets) return ql_run_job(kernel->codelets, &job, parallel, error);
    ql_interpret(kernel->scheme, &job);
    return QLOOM_OK;
}

qloom_status qloom_run(const qloom_kernel *kernel, const qloom_call *call,
                       const qloom_parallel *parallel, qloom_error *error) {
    ql_kernel opened;
    ql_format format;
    QL_TRY(ql_open_kernel(kernel, &opened, &format, error));
    return ql_run_call(&opened, &format, call, parallel, error);
}

typedef struct planned_call {
    ql_kernel kernel;
    ql_format format;
    ql_job job;
    qloom_plan plan;
} planned_call;

static qloom_status plan_call(planned_call *planned, const qloom_kernel *opaque,
                              const qloom_call *call, qloom_error *error) {
    ql_kernel *kernel = &planned->kernel;
    QL_TRY(ql_open_kernel(opaque, kernel, &planned->format, error));
    QL_TRY(ql_accept(&planned->job, &planned->format, kernel->op, kernel->type, call, error));
    planned->plan = (qloom_plan){.size = sizeof planned->plan};
    if (kernel->codelets)
        ql_plan_job(kernel->codelets, &planned->job, &planned->plan);
    else
        planned->plan.passes = planned->plan.granules[0] = 1;
    return QLOOM_OK;
}

qloom_status qloom_get_plan(const qloom_kernel *kernel, const qloom_call *call, qloom_plan *plan,
                            qloom_error *error) {
    QL_DEFAULT_FLOAT_MODE();
    planned_call planned;
    QL_TRY(plan_call(&planned, kernel, call, error));
    QL_TRY(ql_check_codes(&planned.job, entries_of(&planned.kernel, &planned.format), error));
    return ql_write_sized(plan, &planned.plan, sizeof planned.plan, "qloom_plan", error);
}

static qloom_status check_range(const planned_call *planned, size_t pass, size_t begin, size_t end,
                                qloom_error *error) {
    const qloom_plan *plan = &planned->plan;
    const qloom_call *call = &planned->job.call;
    if (pass >= plan->passes)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "there is no pass %zu: the plan has %zu", pass,
                       plan->passes);
    if (begin > end || end > plan->granules[pass])
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "[%zu, %zu) is not a range of the %zu granules of pass %zu", begin, end,
                       plan->granules[pass], pass);
    const size_t scratch_size = call->scratch ? call->scratch_size : 0;
    if (scratch_size < plan->scratch_size)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the call has %zu bytes of scratch, and its plan needs %zu", scratch_size,
                       plan->scratch_size);
    return QLOOM_OK;
}

qloom_status qloom_run_range(const qloom_kernel *kernel, const qloom_call *call, size_t pass,
                             size_t begin, size_t end, qloom_error *error) {
    QL_DEFAULT_FLOAT_MODE();
    planned_call planned;
    QL_TRY(plan_call(&planned, kernel, call, error));
    QL_TRY(check_range(&planned, pass, begin, end, error));
    if (begin == end) return QLOOM_OK;
    if (planned.kernel.codelets)
        ql_run_granules(planned.kernel.codelets, &planned.job, pass, begin, end);
    else
        ql_interpret(planned.kernel.scheme, &planned.job);
    return QLOOM_OK;
}
