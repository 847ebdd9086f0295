/* What a call notices, if it is asked to. Each look is at memory that is still in the cache. */
#include <string.h>

#include "tensor/worker.h"

/* ---- Floats ---- */

static inline uint64_t magnitude_bits(const char *items, size_t index, size_t size) {
    uint64_t bits = 0;
    memcpy(&bits, items + index * size, size);
    return bits & UINT64_MAX >> (65 - 8 * size);
}

/* QLOOM_READ_NAN and QLOOM_READ_INFINITY, as they apply. */
static inline uint32_t classify_floats(const ql_tile *tile, size_t size, uint32_t infinity) {
    uint32_t found = 0;
    for (size_t row = 0; row < tile->rows; row++)
        for (size_t col = 0; col < tile->cols; col++) {
            const char *floats = tile->in + (ptrdiff_t)row * tile->in_stride;
            const uint32_t bits = (uint32_t)magnitude_bits(floats, col, size);
            found |= (bits > infinity ? QLOOM_READ_NAN : 0) |
                     (bits == infinity ? QLOOM_READ_INFINITY : 0);
        }
    return found;
}

static uint32_t inspect_floats(ql_worker *worker, ql_tile tile) {
    const qloom_type type = worker->job->type;
    const size_t size = ql_type_size(type);
    if (tile.in_stride == (ptrdiff_t)(tile.cols * size)) {
        tile.cols *= tile.rows;
        tile.rows = 1;
    }
    worker->blocks.is_suspect = false;
    ql_run_padded(worker, worker->codelets->inspect, tile, (ql_items){size, 0},
                  (size_t)worker->codelets->width.elements, 0);
    if (!worker->blocks.is_suspect) return 0;
    if (type == QLOOM_F32) return classify_floats(&tile, 4, 0x7F800000);
    return classify_floats(&tile, 2, type == QLOOM_F16 ? 0x7C00 : 0x7F80);
}

QL_INTERNAL void ql_inspect_input(ql_worker *worker) {
    const ql_nest *nest = worker->nest;
    const ql_geometry *geometry = &worker->job->geometry;
    if (!worker->job->call.findings || !ql_op_calibrates(worker->job->op)) return;
    ql_box box = worker->slab.box;
    int64_t at[QL_MAX_LOOPS];
    int64_t step[QL_MAX_LOOPS];
    for (int i = 0; i < nest->rank; i++) {
        /* Groups lie all along a map's axis, so the first looks for them all. */
        if (QL_WITH_INDEXED && nest->loop[i].mapped && box.begin[i] > 0) return;
        if (QL_WITH_INDEXED && nest->loop[i].mapped)
            box.end[i] = geometry->extent[geometry->map_axis];
        at[i] = box.begin[i];
        step[i] = i == nest->row || i == nest->col ? box.end[i] - box.begin[i] : 1;
    }
    do {
        const char *in = (const char *)worker->job->call.in + ql_nest_offset(nest, QL_IN, at);
        worker->findings |=
            inspect_floats(worker, (ql_tile){.in = in,
                                             .in_stride = nest->loop[nest->row].stride[QL_IN],
                                             .rows = (size_t)step[nest->row],
                                             .cols = (size_t)step[nest->col]});
    } while (ql_box_next(&box, nest->rank, step, at));
}

QL_INTERNAL void ql_inspect_output(ql_worker *worker, const ql_tile *tile) {
    if (!worker->job->call.findings || ql_operations[worker->job->op].out != QL_HOLDS_FLOATS)
        return;
    const ql_tile written = {
        .in = tile->out, .in_stride = tile->out_stride, .rows = tile->rows, .cols = tile->cols};
    worker->findings |= inspect_floats(worker, written) * (QLOOM_WROTE_NAN / QLOOM_READ_NAN);
}

/* ---- Parameters. Floats without their signs are ordered as their bits are, with NaN last. ---- */

#define ANY_REACHES(Bits)                                                                          \
    for (size_t i = 0; i < count; i++) {                                                           \
        Bits bits;                                                                                 \
        memcpy(&bits, values + i * sizeof bits, sizeof bits);                                      \
        reached |= (Bits)(bits & magnitude) >= (Bits)cap;                                          \
    }

static bool any_reaches(const char *values, size_t count, qloom_type type, uint64_t cap) {
    const size_t size = ql_type_size(type);
    const uint64_t magnitude = UINT64_MAX >> (64 - 8 * size + (type != QLOOM_E8M0));
    uint8_t reached = 0;
    switch (size) {
    case 1: ANY_REACHES(uint8_t) break;
    case 2: ANY_REACHES(uint16_t) break;
    case 4: ANY_REACHES(uint32_t) break;
    default: ANY_REACHES(uint64_t) break;
    }
    return reached;
}

static void inspect_field(ql_worker *worker, qloom_field field, uint64_t cap, uint32_t finding) {
    static const uint64_t largest[] = {
        [QLOOM_F32] = 0x7F7FFFFF,         [QLOOM_F16] = 0x7BFF, [QLOOM_BF16] = 0x7F7F,
        [QLOOM_F64] = 0x7FEFFFFFFFFFFFFF, [QLOOM_E4M3] = 0x7E,  [QLOOM_E8M0] = 0xFE};
    const ql_field_format *format = &worker->job->format->field[field];
    const ql_slab *slab = &worker->slab;
    if (format->placement == QL_ABSENT || format->type >= QLOOM_I8) return;
    if (cap == 0 || worker->job->given >> field & 1) cap = largest[format->type];
    const bool has_gaps = slab->pitch > slab->block_cols;
    for (size_t row = 0; row < (has_gaps ? slab->block_rows : 1); row++)
        if (any_reaches(worker->blocks.field[field] +
                            row * slab->pitch * ql_type_size(format->type),
                        has_gaps ? slab->block_cols : ql_slab_slots(slab), format->type, cap))
            worker->findings |= finding;
}

QL_INTERNAL void ql_inspect_fields(ql_worker *worker) {
    if (!worker->job->call.findings || !ql_op_stores_fields(worker->job->op)) return;
    const ql_field_format *fields = worker->job->format->field;
    const uint64_t *cap = worker->codelets->cap;
    inspect_field(worker, fields[QLOOM_SCALE_SCALE].placement ? QLOOM_SCALE_SCALE : QLOOM_SCALE,
                  cap[QLOOM_SCALE], QLOOM_UNFIT_SCALE);
    inspect_field(worker, fields[QLOOM_ZERO_SCALE].placement ? QLOOM_ZERO_SCALE : QLOOM_ZERO,
                  cap[QLOOM_ZERO], QLOOM_UNFIT_ZERO);
    inspect_field(worker, QLOOM_SUM, 0, QLOOM_UNFIT_SUM);
}
