/* The driver: walks a tensor of any shape in tiles that fit the cache, calling codelets on each. */
#ifndef QL_DRIVER_H
#define QL_DRIVER_H

#include "abi/table.h"

QL_INTERNAL void ql_plan_job(const ql_codelets *codelets, const ql_job *job, qloom_plan *plan);

/* The job's scratch, the pass and the range must be as the plan says. */
QL_INTERNAL void ql_run_granules(const ql_codelets *codelets, const ql_job *job, size_t pass,
                                 size_t begin, size_t end);

/* Plans the job, checks its scratch and runs every pass. */
QL_INTERNAL qloom_status ql_run_job(const ql_codelets *codelets, ql_job *job,
                                    const qloom_parallel *parallel, qloom_error *error);

#endif
