/* Runs the granules of one pass. */
#include <string.h>

#include "driver/passes.h"

enum { MIN_GRAD_SLOT = QL_STAT_SLOTS - 2 };

static void derive_slots(ql_worker *worker) {
    ql_sweep_of(worker->codelets, worker->job->op)
        ->derive(&worker->blocks, ql_slab_slots(&worker->slab));
}

static void calibrate_slab(const ql_schedule *schedule, ql_worker *worker) {
    ql_load_given(worker);
    ql_reset_stats(worker);
    for (int stage = 0; stage < QL_STAGES; stage++)
        if (ql_stage_needed(schedule, stage))
            ql_reduce_slab(worker, &worker->codelets->stage[stage]);
    derive_slots(worker);
    if (worker->job->op != QLOOM_FAKE_QUANT_GRAD) ql_store_fields(worker);
}

static void reset_gradient_sums(ql_worker *worker) {
    memset(worker->blocks.stat[MIN_GRAD_SLOT], 0, 2 * sizeof(ql_slot));
}

static void store_gradient_sums(const ql_worker *worker) {
    float *const sums[] = {worker->job->call.min_grad, worker->job->call.max_grad};
    for (int i = 0; i < 2; i++)
        if (sums[i])
            ql_store_array(worker, worker->blocks.stat[MIN_GRAD_SLOT + i], sums[i], sizeof(float));
}

/* Readies the slots of an operation that reads stored fields. */
static void load_stored(ql_worker *worker) {
    const bool has_inline = worker->nest->has_inline;
    if (worker->job->op == QLOOM_PACK && has_inline) ql_load_fields(worker, true);
    if (worker->job->op != QLOOM_DEQUANTIZE) return;
    ql_load_fields(worker, false);
    if (!has_inline) derive_slots(worker);
}

static void run_fused(const ql_schedule *schedule, ql_worker *worker) {
    const qloom_op op = worker->job->op;
    if (ql_op_calibrates(op))
        calibrate_slab(schedule, worker);
    else
        load_stored(worker);
    if (schedule->sums_gradients) reset_gradient_sums(worker);
    if (op != QLOOM_CALIBRATE) ql_sweep_slab(worker, schedule->sums_gradients);
    if (schedule->sums_gradients) store_gradient_sums(worker);
    if (op == QLOOM_UNPACK && worker->nest->has_inline) ql_store_fields(worker);
}

/* ---- Indexed: the scratch holds an array for each statistic. ---- */

static char *stat_array(const ql_job *job, const ql_stat *stat) {
    return (char *)job->call.scratch + (size_t)job->geometry.blocks * 4 * (size_t)stat->slot;
}

static void run_calibration(const ql_schedule *schedule, ql_worker *worker) {
    const ql_codelets *codelets = worker->codelets;
    calibrate_slab(schedule, worker);
    for (int s = 0; s < codelets->stat_count && schedule->scratch_size; s++) {
        const ql_stat *stat = &codelets->stat[s];
        ql_store_array(worker, worker->blocks.stat[stat->slot], stat_array(worker->job, stat),
                       ql_stat_size(stat));
    }
    if (!schedule->sums_gradients) return;
    reset_gradient_sums(worker);
    ql_reduce_slab(worker, &codelets->grad_sums);
    store_gradient_sums(worker);
}

static void index_by_map(ql_worker *worker) {
    const ql_nest *nest = worker->nest;
    const ql_box *box = &worker->slab.box;
    int64_t *index = worker->index;
    for (int64_t row = box->begin[nest->row]; row < box->end[nest->row]; row++) {
        int64_t first = 0;
        for (int i = 0; i < nest->col; i++) {
            const int64_t at = i == nest->row ? row : box->begin[i];
            first += (nest->loop[i].mapped ? ql_group_of(worker->job, at) : at) *
                     nest->loop[i].block_stride;
        }
        const bool mapped = nest->loop[nest->col].mapped;
        for (int64_t col = box->begin[nest->col]; col < box->end[nest->col]; col++)
            *index++ = first + (mapped ? ql_group_of(worker->job, col) : col);
    }
}

static void run_indexed(const ql_schedule *schedule, ql_worker *worker) {
    const ql_codelets *codelets = worker->codelets;
    if (worker->nest->ragged_flat)
        ql_gather_flat(worker);
    else
        index_by_map(worker);
    if (ql_op_calibrates(worker->job->op)) {
        ql_load_given(worker);
        for (int s = 0; s < codelets->stat_count; s++) {
            const ql_stat *stat = &codelets->stat[s];
            void *slot = worker->blocks.stat[stat->slot];
            if (schedule->scratch_size)
                ql_load_array(worker, slot, stat_array(worker->job, stat), ql_stat_size(stat));
            else
                memset(slot, 0, ql_slab_slots(&worker->slab) * ql_stat_size(stat));
        }
        derive_slots(worker);
    } else {
        load_stored(worker);
    }
    ql_sweep_slab(worker, false);
    if (worker->nest->ragged_flat) ql_scatter_flat(worker);
}

/* ---- In parts: the scratch holds each part's statistics. ---- */

static char *part_result(const ql_job *job, size_t part, int slot) {
    return (char *)job->call.scratch + part * QL_PART_BYTES + 4 * (size_t)slot;
}

/* Brings the slots to where they would be after the stages before `stage`. */
static void gather_parts(const ql_schedule *schedule, ql_worker *worker, int stage) {
    const ql_codelets *codelets = worker->codelets;
    ql_load_given(worker);
    ql_reset_stats(worker);
    for (int s = 0; s < codelets->stat_count; s++) {
        const ql_stat *stat = &codelets->stat[s];
        if (stat->stage >= stage || !ql_stage_needed(schedule, stat->stage)) continue;
        for (size_t part = 0; part < ql_nest_granules(&schedule->blocks); part++)
            ql_fold_stat(stat, worker->blocks.stat[stat->slot],
                         part_result(worker->job, part, stat->slot));
    }
}

static void finish_parts(const ql_schedule *schedule, ql_worker *worker) {
    const ql_job *job = worker->job;
    if (job->op == QLOOM_CALIBRATE) {
        gather_parts(schedule, worker, QL_STAGES);
        derive_slots(worker);
        ql_store_fields(worker);
        return;
    }
    reset_gradient_sums(worker);
    for (int slot = MIN_GRAD_SLOT; slot < QL_STAT_SLOTS; slot++)
        for (size_t part = 0; part < ql_nest_granules(&schedule->elements); part++)
            ql_fold_stat(&(ql_stat){.kind = QL_STAT_SUM}, worker->blocks.stat[slot],
                         part_result(job, part, slot));
    store_gradient_sums(worker);
}

static void run_part(const ql_schedule *schedule, const ql_pass *pass, ql_worker *worker,
                     size_t part) {
    const ql_codelets *codelets = worker->codelets;
    const ql_job *job = worker->job;
    const bool reduces = pass->kind == QL_PASS_REDUCE_PARTS;
    const int64_t first = (int64_t)part * pass->nest->granule;
    ql_nest_slab(pass->nest, first, &worker->slab);
    if (pass->kind == QL_PASS_FINISH_PARTS) {
        finish_parts(schedule, worker);
        return;
    }
    if (ql_op_calibrates(job->op)) {
        gather_parts(schedule, worker, pass->stage);
        if (!reduces) derive_slots(worker);
        if (!reduces && part == 0 && job->op != QLOOM_FAKE_QUANT_GRAD) ql_store_fields(worker);
    } else {
        load_stored(worker);
    }
    if (schedule->sums_gradients) reset_gradient_sums(worker);

    for (int64_t slab = first; slab < ql_min(first + pass->nest->granule, pass->nest->slabs);
         slab++) {
        ql_nest_slab(pass->nest, slab, &worker->slab);
        if (reduces)
            ql_reduce_slab(worker, &codelets->stage[pass->stage]);
        else
            ql_sweep_slab(worker, schedule->sums_gradients);
    }

    for (int s = 0; s < codelets->stat_count && reduces; s++) {
        const ql_stat *stat = &codelets->stat[s];
        if (stat->stage == pass->stage)
            memcpy(part_result(job, part, stat->slot), worker->blocks.stat[stat->slot],
                   ql_stat_size(stat));
    }
    for (int slot = MIN_GRAD_SLOT; slot < QL_STAT_SLOTS && !reduces && schedule->sums_gradients;
         slot++)
        memcpy(part_result(job, part, slot), worker->blocks.stat[slot], sizeof(float));
}

QL_INTERNAL void ql_run_pass(const ql_schedule *schedule, const ql_pass *pass, size_t begin,
                             size_t end) {
    const ql_job *job = schedule->job;
    const ql_nest *nest = pass->nest;
    ql_worker worker;
    worker.codelets = schedule->codelets;
    worker.job = job;
    worker.nest = nest;
    worker.blocks.given_mask = job->given;
    worker.blocks.book = schedule->codelets->book;
    if (job->format->table_size && job->op != QLOOM_PACK && job->op != QLOOM_UNPACK) {
        ql_build_codebook(&worker.table, job->call.field[QLOOM_TABLE], job->format->table_size);
        worker.blocks.book = &worker.table.book;
    }

    if (schedule->strategy == QL_IN_PARTS) {
        for (size_t part = begin; part < end; part++) run_part(schedule, pass, &worker, part);
        return;
    }
    const int64_t last = ql_min((int64_t)end * nest->granule, nest->slabs);
    for (int64_t slab = (int64_t)begin * nest->granule; slab < last; slab++) {
        ql_nest_slab(nest, slab, &worker.slab);
        if (pass->kind == QL_PASS_FUSED)
            run_fused(schedule, &worker);
        else if (pass->kind == QL_PASS_CALIBRATE)
            run_calibration(schedule, &worker);
        else
            run_indexed(schedule, &worker);
    }
}
