/* TEMPORARY: lets the library link until there is a driver. No table has kernels before then, so
 * nothing calls these. Delete this file, and its line in meson.build, along with adding one. */
#include "driver/driver.h"

void ql_plan_job(const ql_codelets *codelets, const ql_job *job, qloom_plan *plan) {
    (void)codelets, (void)job, (void)plan;
    __builtin_trap();
}

void ql_run_granules(const ql_codelets *codelets, const ql_job *job, size_t pass, size_t begin,
                     size_t end) {
    (void)codelets, (void)job, (void)pass, (void)begin, (void)end;
    __builtin_trap();
}

qloom_status ql_run_job(const ql_codelets *codelets, ql_job *job, const qloom_parallel *parallel,
                        qloom_error *error) {
    (void)codelets, (void)job, (void)parallel;
    return ql_fail(error, QLOOM_NO_KERNEL, "this library was built without the driver");
}
