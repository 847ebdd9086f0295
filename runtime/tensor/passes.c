/* Runs the granules of one pass. */
#include <string.h>

#include "tensor/map.h"
#include "tensor/passes.h"

static void derive_slots(ql_worker *worker) {
    worker->codelets->sweep[worker->job->op].derive(&worker->blocks, ql_slab_slots(&worker->slab));
}

static bool is_shared_in(const ql_stat *stat, int stage) {
    return stat->kind == QL_STAT_SHARED && stat->stage == stage;
}

static void share_stats(ql_worker *worker, int stage) {
    const ql_codelets *codelets = worker->codelets;
    const size_t slots = ql_slab_slots(&worker->slab);
    const bool per_tensor = worker->job->format->field[QLOOM_SCALE_SCALE].per_tensor;
    if (!per_tensor) codelets->share[stage](&worker->blocks, slots);
    for (int s = 0; s < codelets->stat_count; s++) {
        if (!is_shared_in(&codelets->stat[s], stage)) continue;
        uint32_t *slot = worker->blocks.stat[codelets->stat[s].slot];
        const uint32_t of_tensor = per_tensor ? worker->of_tensor[codelets->stat[s].slot] : 0;
        for (size_t i = 0; per_tensor && i < slots; i++) slot[i] = of_tensor;
        if (!per_tensor) ql_share_in_groups(worker, slot);
    }
}

/* Whether encode_records will write the slab, and the sums are wanted nowhere else. */
static bool records_find_sums(const ql_worker *worker) {
    const ql_nest *nest = worker->nest;
    const int64_t cols = worker->slab.box.end[nest->col] - worker->slab.box.begin[nest->col];
    return worker->job->op == QLOOM_QUANTIZE && nest->has_inline && !nest->across &&
           !worker->job->call.field[QLOOM_SUM] && cols % worker->codelets->width.along == 0;
}

static void run_stages(const ql_schedule *schedule, ql_worker *worker, int end) {
    const ql_codelets *codelets = worker->codelets;
    ql_load_given(worker);
    ql_reset_stats(worker);
    for (int stage = 0; stage < end; stage++) {
        if (!ql_stage_needed(schedule, stage)) continue;
        if (codelets->stage[stage].rows) ql_reduce_slab(worker, &codelets->stage[stage]);
        if (QL_WITH_SEARCH && codelets->search[stage])
            ql_search_slab(worker, codelets->search[stage]);
        if (QL_WITH_NESTED && codelets->share[stage]) share_stats(worker, stage);
    }
}

static void calibrate_slab(const ql_schedule *schedule, ql_worker *worker) {
    const int spared = worker->codelets->spared_stage;
    run_stages(schedule, worker, spared && records_find_sums(worker) ? spared : QL_STAGES);
    if (QL_WITH_GRIDS && worker->codelets->choose && worker->job->op != QLOOM_CALIBRATE)
        ql_search_slab(worker, worker->codelets->choose);
    derive_slots(worker);
    if (ql_op_stores_fields(worker->job->op)) ql_store_fields(worker);
    ql_inspect_input(worker);
}

static void reset_gradient_sums(ql_worker *worker) {
    for (int slot = QL_GRADIENT_SLOT; slot < QL_STAT_SLOTS; slot++)
        memset(worker->blocks.stat[slot], 0, ql_slab_slots(&worker->slab) * sizeof(float));
}

static void store_gradient_sums(const ql_worker *worker) {
    float *const sums[] = {worker->job->call.min_grad, worker->job->call.max_grad};
    for (int i = 0; i < 2; i++)
        if (sums[i])
            ql_store_array(worker, worker->blocks.stat[QL_GRADIENT_SLOT + i], sums[i],
                           sizeof(float));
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
    ql_inspect_fields(worker); /* last, since the sweep may find the sums */
}

/* ---- Indexed, the scratch holds an array for each statistic; mapped, for each coefficient. ----
 */

static char *stat_array(const ql_job *job, const ql_stat *stat) {
    char *arrays = ql_is_mapped(job) ? ql_map_scratch_of(job).rest : job->call.scratch;
    return arrays + (size_t)job->geometry.blocks * 4 * (size_t)stat->slot;
}

static void run_blocks(const ql_schedule *schedule, ql_worker *worker) {
    const ql_codelets *codelets = worker->codelets;
    const qloom_op op = worker->job->op;
    if (ql_op_calibrates(op))
        calibrate_slab(schedule, worker);
    else
        load_stored(worker);
    ql_inspect_fields(worker);
    if (schedule->strategy == QL_MAPPED && op != QLOOM_CALIBRATE) ql_store_coefs(worker);
    for (int s = 0; s < codelets->stat_count && schedule->keeps_stats; s++) {
        const ql_stat *stat = &codelets->stat[s];
        ql_store_array(worker, worker->blocks.stat[stat->slot], stat_array(worker->job, stat),
                       ql_stat_size(stat));
    }
    if (!schedule->sums_gradients) return;
    reset_gradient_sums(worker);
    ql_reduce_slab(worker, &codelets->grad_sums);
    store_gradient_sums(worker);
}

static void run_indexed(const ql_schedule *schedule, ql_worker *worker) {
    const ql_codelets *codelets = worker->codelets;
    ql_gather_flat(worker);
    if (ql_op_calibrates(worker->job->op)) {
        ql_load_given(worker);
        for (int s = 0; s < codelets->stat_count; s++) {
            const ql_stat *stat = &codelets->stat[s];
            void *slot = worker->blocks.stat[stat->slot];
            if (schedule->keeps_stats)
                ql_load_array(worker, slot, stat_array(worker->job, stat), ql_stat_size(stat));
            else
                memset(slot, 0, ql_slab_slots(&worker->slab) * ql_stat_size(stat));
        }
        derive_slots(worker);
    } else {
        load_stored(worker);
    }
    ql_sweep_slab(worker, false);
    ql_scatter_flat(worker);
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
        ql_inspect_fields(worker);
        return;
    }
    reset_gradient_sums(worker);
    for (int slot = QL_GRADIENT_SLOT; slot < QL_STAT_SLOTS; slot++)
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
        if (!reduces && part == 0 && ql_op_stores_fields(job->op)) {
            ql_store_fields(worker);
            ql_inspect_fields(worker);
        }
    } else {
        load_stored(worker);
    }
    if (schedule->sums_gradients) reset_gradient_sums(worker);

    for (int64_t slab = first; slab < ql_min(first + pass->nest->granule, pass->nest->slabs);
         slab++) {
        ql_nest_slab(pass->nest, slab, &worker->slab);
        if (reduces) ql_reduce_slab(worker, &codelets->stage[pass->stage]);
        if (pass == schedule->pass) ql_inspect_input(worker);
        if (!reduces) ql_sweep_slab(worker, schedule->sums_gradients);
    }

    for (int s = 0; s < codelets->stat_count && reduces; s++) {
        const ql_stat *stat = &codelets->stat[s];
        if (stat->stage == pass->stage)
            memcpy(part_result(job, part, stat->slot), worker->blocks.stat[stat->slot],
                   ql_stat_size(stat));
    }
    for (int slot = QL_GRADIENT_SLOT; slot < QL_STAT_SLOTS && !reduces && schedule->sums_gradients;
         slot++)
        memcpy(part_result(job, part, slot), worker->blocks.stat[slot], sizeof(float));
}

/* ---- An outer scale for the whole tensor: the scratch holds each part's share of it. ---- */

static void share_part(const ql_schedule *schedule, const ql_pass *pass, ql_worker *worker,
                       size_t part) {
    const ql_codelets *codelets = worker->codelets;
    const ql_slab *slab = &worker->slab;
    uint32_t found[QL_STAT_SLOTS] = {0};
    const int64_t first = (int64_t)part * pass->nest->granule;
    for (int64_t i = first; i < ql_min(first + pass->nest->granule, pass->nest->slabs); i++) {
        ql_nest_slab(pass->nest, i, &worker->slab);
        run_stages(schedule, worker, pass->stage);
        codelets->share[pass->stage](&worker->blocks, ql_slab_slots(slab));
        for (int s = 0; s < codelets->stat_count; s++)
            if (is_shared_in(&codelets->stat[s], pass->stage))
                found[s] = ql_fold_shared(found[s], worker->blocks.stat[codelets->stat[s].slot],
                                          ql_slab_slots(slab));
    }
    for (int s = 0; s < codelets->stat_count; s++)
        if (is_shared_in(&codelets->stat[s], pass->stage))
            memcpy(part_result(worker->job, part, codelets->stat[s].slot), &found[s], 4);
}

/* Reads what the passes before this one found. */
static void gather_shares(const ql_schedule *schedule, const ql_pass *pass, ql_worker *worker) {
    for (int s = 0; s < worker->codelets->stat_count; s++) {
        const ql_stat *stat = &worker->codelets->stat[s];
        if (stat->kind != QL_STAT_SHARED || stat->stage >= pass->stage ||
            !ql_stage_shares_tensor(schedule, stat->stage))
            continue;
        uint32_t shares[QL_MAX_PARTS];
        const size_t parts = ql_nest_granules(&schedule->blocks);
        for (size_t part = 0; part < parts; part++)
            memcpy(&shares[part], part_result(worker->job, part, stat->slot), 4);
        worker->of_tensor[stat->slot] = ql_fold_shared(0, shares, parts);
    }
}

static void run_range_of(const ql_schedule *schedule, const ql_pass *pass, ql_worker *worker,
                         size_t begin, size_t end) {
    const ql_nest *nest = pass->nest;
    if (QL_WITH_LONG_BLOCKS && schedule->strategy == QL_IN_PARTS) {
        for (size_t part = begin; part < end; part++) run_part(schedule, pass, worker, part);
        return;
    }
    if (QL_WITH_NESTED && schedule->pass[0].kind == QL_PASS_SHARE)
        gather_shares(schedule, pass, worker);
    if (QL_WITH_NESTED && pass->kind == QL_PASS_SHARE) {
        for (size_t part = begin; part < end; part++) share_part(schedule, pass, worker, part);
        return;
    }
    if (QL_WITH_INDEXED && pass->kind == QL_PASS_SORT_MAP) {
        if (begin < end) ql_sort_map(worker->job);
        return;
    }
    if (QL_WITH_INDEXED && nest->has_table) ql_use_coef_table(worker);
    const int64_t last = ql_min((int64_t)end * nest->granule, nest->slabs);
    for (int64_t slab = (int64_t)begin * nest->granule; slab < last; slab++) {
        ql_nest_slab(nest, slab, &worker->slab);
        if (pass->kind == QL_PASS_FUSED)
            run_fused(schedule, worker);
        else if (pass->kind == QL_PASS_DECODE_RECORDS)
            ql_decode_records(worker);
        else if (QL_WITH_INDEXED && pass->kind == QL_PASS_BLOCKS)
            run_blocks(schedule, worker);
        else if (QL_WITH_INDEXED && nest->has_table)
            ql_sweep_slab(worker, false);
        else if (QL_WITH_INDEXED)
            run_indexed(schedule, worker);
    }
}

QL_INTERNAL void ql_run_pass(const ql_schedule *schedule, const ql_pass *pass, size_t begin,
                             size_t end) {
    const ql_job *job = schedule->job;
    ql_worker worker = {.codelets = schedule->codelets,
                        .job = job,
                        .nest = pass->nest,
                        .blocks = {.given_mask = job->given, .book = schedule->codelets->book}};
    const size_t slots = ql_nest_slots(pass->nest);
    char memory[ql_lay_out_worker(&worker, slots, NULL) + QL_SLOT_ALIGNMENT];
    ql_lay_out_worker(&worker, slots, memory + -(uintptr_t)memory % QL_SLOT_ALIGNMENT);
    if (QL_WITH_TABLES && worker.table) {
        ql_build_codebook(worker.table, job->call.field[QLOOM_TABLE], job->format->table_size);
        worker.blocks.book = &worker.table->book;
    }
    run_range_of(schedule, pass, &worker, begin, end);
    worker.findings |= job->findings;
    if (worker.findings) ql_report_findings(job, worker.findings);
}
