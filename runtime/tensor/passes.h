/* The passes that a job takes over its tensor. */
#ifndef QL_PASSES_H
#define QL_PASSES_H

#include "tensor/worker.h"

typedef enum ql_strategy {
    /* One pass: each slab is calibrated and swept while it is in the cache. */
    QL_FUSED,
    /* The tensor is one large block. Each stage of reductions is a pass over its parts, whose
     * results meet in the scratch; then comes the sweep. */
    QL_IN_PARTS,
    /* Flat codes share bytes across rows. One pass leaves the blocks' statistics in the scratch,
     * and the sweep looks them up element by element. */
    QL_INDEXED,
    QL_MAPPED /* see map.h */
} ql_strategy;

typedef enum ql_pass_kind {
    QL_PASS_FUSED,
    QL_PASS_SHARE, /* before a fused pass: what an outer scale needs of the whole tensor */
    QL_PASS_DECODE_RECORDS,
    QL_PASS_SORT_MAP,
    QL_PASS_BLOCKS, /* their parameters, for a later sweep */
    QL_PASS_REDUCE_PARTS,
    QL_PASS_SWEEP,
    QL_PASS_FINISH_PARTS
} ql_pass_kind;

typedef struct ql_pass {
    ql_pass_kind kind;
    int stage; /* the reductions before this one are done */
    const ql_nest *nest;
} ql_pass;

enum { QL_MAX_PARTS = 64, QL_PART_BYTES = 4 * QL_STAT_SLOTS };

typedef struct ql_schedule {
    const ql_codelets *codelets;
    const ql_job *job;
    ql_strategy strategy;
    ql_nest blocks, elements; /* without the records, and with them */
    int64_t capacity;         /* of a slab, in blocks */
    bool sums_gradients;
    bool keeps_stats; /* in the scratch, if it is QL_INDEXED */
    size_t scratch_size;
    size_t pass_count;
    ql_pass pass[QLOOM_MAX_PASSES];
} ql_schedule;

static inline bool ql_stage_needed(const ql_schedule *schedule, int stage) {
    const unsigned given = schedule->job->given;
    const unsigned way = (given & 7) | (given >> QLOOM_SCALE_SCALE & 3) << 3;
    return schedule->codelets->stage_needed[stage] >> way & 1;
}

static inline bool ql_stage_shares_tensor(const ql_schedule *schedule, int stage) {
    return schedule->job->format->field[QLOOM_SCALE_SCALE].per_tensor &&
           schedule->codelets->share[stage] && ql_stage_needed(schedule, stage);
}

static inline size_t ql_nest_granules(const ql_nest *nest) {
    return (size_t)ql_ceil_div(nest->slabs, nest->granule);
}

QL_INTERNAL void ql_run_pass(const ql_schedule *schedule, const ql_pass *pass, size_t begin,
                             size_t end);

#endif
