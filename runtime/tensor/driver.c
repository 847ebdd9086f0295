/* Chooses a job's passes, and hands their granules to the host's threads. */
#include "tensor/driver.h"
#include "base/float_mode.h"
#include "tensor/map.h"
#include "tensor/passes.h"

/* Enough tasks to even out the threads, and few enough that starting one costs nothing. */
enum { RANGES_PER_WORKER = 8 };

static void add_pass(ql_schedule *schedule, ql_pass_kind kind, int stage, const ql_nest *nest) {
    schedule->pass[schedule->pass_count++] = (ql_pass){kind, stage, nest};
}

static void build_nest(const ql_schedule *schedule, ql_nest *nest, ql_cut cut, bool with_data) {
    ql_nest_loops(nest, schedule->job, cut, with_data);
    ql_nest_cut(nest, schedule->job, schedule->codelets, schedule->capacity);
}

static void limit_parts(ql_nest *nest) {
    nest->granule = ql_max(nest->granule, ql_ceil_div(nest->slabs, QL_MAX_PARTS));
}

static void schedule_in_parts(ql_schedule *schedule) {
    const qloom_op op = schedule->job->op;
    schedule->strategy = QL_IN_PARTS;
    build_nest(schedule, &schedule->elements, QL_CUT_ANYWHERE, true);
    limit_parts(&schedule->elements);
    /* Calibrating has no sweep, so its first stage always runs, to inspect the input. */
    for (int stage = 0; stage < QL_STAGES && ql_op_calibrates(op); stage++)
        if (ql_stage_needed(schedule, stage) || (op == QLOOM_CALIBRATE && stage == 0))
            add_pass(schedule, QL_PASS_REDUCE_PARTS, stage, &schedule->blocks);
    if (schedule->pass_count) {
        build_nest(schedule, &schedule->blocks, QL_CUT_ANYWHERE, false);
        limit_parts(&schedule->blocks);
    }
    if (schedule->pass_count || schedule->sums_gradients)
        schedule->scratch_size = (size_t)QL_MAX_PARTS * QL_PART_BYTES;
    if (op != QLOOM_CALIBRATE) add_pass(schedule, QL_PASS_SWEEP, QL_STAGES, &schedule->elements);
    if (op == QLOOM_CALIBRATE || schedule->sums_gradients)
        add_pass(schedule, QL_PASS_FINISH_PARTS, QL_STAGES, &schedule->elements);
}

static void schedule_sharing(ql_schedule *schedule) {
    for (int stage = 0; stage < QL_STAGES && ql_op_calibrates(schedule->job->op); stage++)
        if (ql_stage_shares_tensor(schedule, stage))
            add_pass(schedule, QL_PASS_SHARE, stage, &schedule->blocks);
    if (schedule->pass_count == 0) return;
    build_nest(schedule, &schedule->blocks, QL_CUT_BETWEEN_BLOCKS, false);
    limit_parts(&schedule->blocks);
    schedule->scratch_size = (size_t)QL_MAX_PARTS * QL_PART_BYTES;
}

static size_t indexed_scratch(const ql_schedule *schedule) {
    const ql_codelets *codelets = schedule->codelets;
    size_t bytes = 0;
    bool needed = false;
    for (int s = 0; s < codelets->stat_count; s++) {
        const ql_stat *stat = &codelets->stat[s];
        bytes += ql_stat_size(stat);
        needed |= stat->kind == QL_STAT_COUNT || ql_stage_needed(schedule, stat->stage);
    }
    return needed ? bytes * (size_t)schedule->job->geometry.blocks : 0;
}

static void schedule_blocks(ql_schedule *schedule) {
    const ql_job *job = schedule->job;
    build_nest(schedule, &schedule->blocks, QL_CUT_BETWEEN_BLOCKS, false);
    if (ql_is_mapped(job)) schedule->scratch_size = ql_sorted_map_size(job);
    if (ql_is_mapped(job) && ql_op_calibrates(job->op))
        add_pass(schedule, QL_PASS_SORT_MAP, 0, &schedule->blocks);
    add_pass(schedule, QL_PASS_BLOCKS, 0, &schedule->blocks);
}

static void schedule_indexed(ql_schedule *schedule) {
    schedule->strategy = QL_INDEXED;
    schedule->keeps_stats = ql_op_calibrates(schedule->job->op) && indexed_scratch(schedule);
    if (ql_op_calibrates(schedule->job->op)) schedule_blocks(schedule);
    if (schedule->keeps_stats) schedule->scratch_size += indexed_scratch(schedule);
    ql_nest_flat(&schedule->elements, schedule->job);
    ql_nest_cut(&schedule->elements, schedule->job, schedule->codelets, schedule->capacity);
    add_pass(schedule, QL_PASS_SWEEP, QL_STAGES, &schedule->elements);
}

static void schedule_mapped(ql_schedule *schedule) {
    const ql_job *job = schedule->job;
    ql_nest *elements = &schedule->elements;
    schedule->strategy = QL_MAPPED;
    schedule_blocks(schedule);
    if (job->op == QLOOM_CALIBRATE) return;
    schedule->scratch_size += ql_coef_table_size(schedule->codelets, job);
    /* The loops know the blocks, and the slabs need not. */
    ql_nest_loops(elements, job, QL_CUT_INDEXED, true);
    elements->cut = QL_CUT_ANYWHERE;
    elements->has_table = true;
    ql_nest_cut(elements, job, schedule->codelets, schedule->capacity);
    add_pass(schedule, QL_PASS_SWEEP, QL_STAGES, elements);
}

static void schedule_job(ql_schedule *schedule, const ql_codelets *codelets, const ql_job *job) {
    const ql_geometry *geometry = &job->geometry;
    schedule->codelets = codelets;
    schedule->job = job;
    schedule->strategy = QL_FUSED;
    schedule->sums_gradients =
        ql_operations[job->op].is_gradient && (job->call.min_grad || job->call.max_grad);
    schedule->keeps_stats = false;
    schedule->scratch_size = schedule->pass_count = 0;
    if (geometry->elements == 0) return;

    schedule->capacity = ql_slab_capacity(codelets, job);
    ql_nest *nest = &schedule->elements;
    ql_nest_loops(nest, job, QL_CUT_BETWEEN_BLOCKS, true);
    const bool direct = job->op == QLOOM_DEQUANTIZE && codelets->decode_records && !nest->across;
    const bool blockless = direct || (ql_op_moves_codes(job->op) && !nest->has_inline);
    if (blockless) ql_nest_loops(nest, job, QL_CUT_ANYWHERE, true);
    if (QL_WITH_INDEXED && nest->ragged_flat) {
        schedule_indexed(schedule);
    } else if (ql_is_mapped(job) && !blockless) {
        schedule_mapped(schedule);
    } else if (QL_WITH_LONG_BLOCKS && geometry->blocks == 1 &&
               geometry->elements > QL_LONGEST_RUN && !blockless) {
        schedule_in_parts(schedule);
    } else {
        ql_nest_cut(nest, job, codelets, schedule->capacity);
        if (QL_WITH_NESTED) schedule_sharing(schedule);
        add_pass(schedule, direct ? QL_PASS_DECODE_RECORDS : QL_PASS_FUSED, QL_STAGES, nest);
    }
}

static size_t granules_of(const ql_pass *pass) {
    const bool is_whole = pass->kind == QL_PASS_FINISH_PARTS || pass->kind == QL_PASS_SORT_MAP;
    return is_whole ? 1 : ql_nest_granules(pass->nest);
}

QL_INTERNAL void ql_plan_job(const ql_codelets *codelets, const ql_job *job, qloom_plan *plan) {
    ql_schedule schedule;
    schedule_job(&schedule, codelets, job);
    plan->scratch_size = schedule.scratch_size;
    plan->passes = schedule.pass_count;
    for (size_t i = 0; i < QLOOM_MAX_PASSES; i++)
        plan->granules[i] = i < schedule.pass_count ? granules_of(&schedule.pass[i]) : 0;
}

QL_INTERNAL void ql_run_granules(const ql_codelets *codelets, const ql_job *job, size_t pass,
                                 size_t begin, size_t end) {
    ql_schedule schedule;
    schedule_job(&schedule, codelets, job);
    ql_run_pass(&schedule, &schedule.pass[pass], begin, end);
}

typedef struct shared_pass {
    const ql_schedule *schedule;
    const ql_pass *pass;
    size_t granules, per_task;
} shared_pass;

static void run_task(void *argument, size_t index, size_t worker) {
    QL_DEFAULT_FLOAT_MODE();
    const shared_pass *shared = argument;
    const size_t begin = index * shared->per_task;
    const size_t end = begin + shared->per_task;
    (void)worker;
    ql_run_pass(shared->schedule, shared->pass, begin,
                end < shared->granules ? end : shared->granules);
}

QL_INTERNAL qloom_status ql_run_job(const ql_codelets *codelets, ql_job *job,
                                    const qloom_parallel *parallel, qloom_error *error) {
    ql_schedule schedule;
    schedule_job(&schedule, codelets, job);
    const bool fits_stack = schedule.scratch_size <= QLOOM_STACK_SCRATCH;
    char own_scratch[1 + (fits_stack ? schedule.scratch_size : 0)];
    void *const callers_scratch = job->call.scratch;
    if (fits_stack)
        job->call.scratch = own_scratch;
    else if (!callers_scratch || job->call.scratch_size < schedule.scratch_size)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "this call needs %zu bytes of scratch, and has %zu", schedule.scratch_size,
                       callers_scratch ? job->call.scratch_size : 0);

    for (size_t i = 0; i < schedule.pass_count; i++) {
        shared_pass shared = {&schedule, &schedule.pass[i], granules_of(&schedule.pass[i]), 0};
        if (!parallel || parallel->workers < 2 || shared.granules < 2) {
            ql_run_pass(&schedule, shared.pass, 0, shared.granules);
            continue;
        }
        shared.per_task = 1 + (shared.granules - 1) / RANGES_PER_WORKER / parallel->workers;
        parallel->run(parallel->context, run_task, &shared,
                      1 + (shared.granules - 1) / shared.per_task);
    }
    job->call.scratch = callers_scratch;
    return QLOOM_OK;
}
