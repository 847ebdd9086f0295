/* Reduces a tensor of any rank to the fewest loops. */
#include "tensor/nest.h"

static int64_t loop_offset(const ql_nest *nest, const ql_loop *loop, int side, int64_t at) {
    const ql_format *format = nest->format;
    if (side == nest->data_side && loop->packs)
        at = ql_div(at, format->record_codes) * ql_div(format->record_bytes, format->unit_bytes);
    return at * loop->stride[side];
}

QL_INTERNAL int64_t ql_nest_offset(const ql_nest *nest, int side, const int64_t *at) {
    int64_t offset = 0;
    for (int i = 0; i < nest->rank; i++)
        if (at[i]) offset += loop_offset(nest, &nest->loop[i], side, at[i]);
    return offset;
}

QL_INTERNAL bool ql_box_next(const ql_box *box, int rank, const int64_t *step, int64_t *at) {
    for (int i = rank - 1; i >= 0; i--) {
        at[i] += step[i];
        if (at[i] < box->end[i]) return true;
        at[i] = box->begin[i];
    }
    return false;
}

static int data_side_of(qloom_op op) {
    if (ql_operations[op].out == QL_HOLDS_DATA) return QL_OUT;
    return ql_operations[op].in == QL_HOLDS_DATA ? QL_IN : QL_NO_SIDE;
}

/* Whether packed fields leave gaps in the grid, which a merged loop would not know of. */
static bool grid_is_padded(const ql_job *job) {
    const int64_t line = job->geometry.grid[job->geometry.rank - 1];
    return line > 1 && !ql_packed_end_cleanly(job->format, line);
}

static bool blocks_merge(const ql_loop *outer, const ql_loop *inner) {
    if (outer->mapped || inner->mapped) return false;
    if (outer->span >= outer->extent && inner->span >= inner->extent) return true;
    if (outer->span != 1 || inner->extent % inner->span != 0) return false;
    /* Rows that are each one block stay rows: their codelets take many at once. */
    return inner->span == 1 || inner->span < inner->extent;
}

static bool strides_merge(const ql_nest *nest, const ql_loop *outer, const ql_loop *inner) {
    if (outer->packs || (inner->packs && inner->extent % nest->format->record_codes)) return false;
    for (int side = QL_IN; side <= QL_OUT; side++)
        if (outer->stride[side] != loop_offset(nest, inner, side, inner->extent)) return false;
    return true;
}

/* Folds `outer` into `inner` if one loop can do the work of both. */
static bool merge(const ql_nest *nest, const ql_job *job, const ql_loop *outer, ql_loop *inner,
                  bool innermost) {
    if (outer->extent == 1 && !outer->packs && !outer->mapped) return true;
    /* Blocks along the last axis stay there, so that a bundle can do without the lanes codelets. */
    if (inner->extent == 1 && !inner->packs && !inner->mapped && (inner->span == 1 || !innermost)) {
        const bool dense = outer->stride[QL_IN] == inner->stride[QL_IN] &&
                           outer->stride[QL_OUT] == inner->stride[QL_OUT];
        if (dense || !innermost) *inner = *outer;
        return dense || !innermost;
    }
    if (!strides_merge(nest, outer, inner) || outer->shared_by) return false;
    if (inner->shared_by && inner->extent % (inner->span * inner->shared_by) != 0) return false;
    const bool blockless = nest->cut == QL_CUT_ANYWHERE;
    const bool is_run = job->format->blocking == QL_BLOCK_RUN && outer->span == 1 && innermost &&
                        inner->span == job->format->block && inner->extent % inner->span == 0;
    if (!blockless && !is_run && !blocks_merge(outer, inner)) return false;
    if (!blockless && innermost && grid_is_padded(job)) return false;

    inner->extent *= outer->extent;
    if (blockless || outer->span > 1) inner->span = inner->extent;
    return true;
}

/* The last loop packs when a code is a unit of its own, or the codes are one line. */
static void pack_along_last_loop(ql_nest *nest, bool flat) {
    ql_loop *last = &nest->loop[nest->rank - 1];
    last->packs = true;
    if (!flat) return;
    nest->ragged_flat = nest->rank > 1 && last->extent % nest->format->record_codes != 0;
    int64_t stride = nest->format->unit_bytes;
    for (int i = nest->rank - 1; i >= 0; i--) {
        nest->loop[i].stride[nest->data_side] = stride;
        stride = loop_offset(nest, &nest->loop[i], nest->data_side, nest->loop[i].extent);
    }
}

static void choose_rows(ql_nest *nest) {
    if (nest->rank == 1) {
        nest->loop[nest->rank++] = nest->loop[0];
        nest->loop[0] = (ql_loop){.extent = 1, .span = 1};
    }
    nest->col = nest->rank - 1;
    nest->row = nest->rank - 2;
    for (int i = 0; i < nest->col; i++)
        if (nest->loop[i].packs || nest->loop[i].shared_by) nest->row = i;
    nest->across = nest->loop[nest->row].packs;
}

QL_INTERNAL void ql_nest_loops(ql_nest *nest, const ql_job *job, ql_cut cut, bool with_data) {
    const ql_format *format = job->format;
    const ql_geometry *geometry = &job->geometry;
    nest->format = format;
    nest->cut = cut;
    nest->data_side = with_data ? data_side_of(job->op) : QL_NO_SIDE;
    nest->ragged_flat = nest->has_table = false;

    const bool has_data = nest->data_side != QL_NO_SIDE;
    const bool flat = has_data && geometry->pack_axis == QL_FLAT;
    const bool writes_elements = with_data && job->op != QLOOM_CALIBRATE;
    nest->has_inline = has_data && ql_has_inline_field(format);
    const bool shares_units = !ql_code_is_unit(format);

    ql_loop inward[QL_MAX_LOOPS];
    int count = 0;
    int64_t block_stride = 1;
    for (int axis = geometry->rank - 1; axis >= 0; axis--) {
        ql_loop loop = {
            .extent = geometry->extent[axis],
            .span = cut == QL_CUT_ANYWHERE ? geometry->extent[axis] : geometry->span[axis],
            .block_stride = block_stride,
            .stride = {job->in_stride[axis], writes_elements ? job->out_stride[axis] : 0},
            .packs = has_data && shares_units && axis == geometry->pack_axis,
            .mapped = cut != QL_CUT_ANYWHERE && axis == geometry->map_axis,
        };
        if (QL_WITH_INDEXED && cut == QL_CUT_BETWEEN_BLOCKS && loop.mapped)
            loop.extent = geometry->grid[axis];
        if (cut == QL_CUT_BETWEEN_BLOCKS && axis == geometry->block_axis)
            loop.shared_by = format->field[QLOOM_SCALE_SCALE].shared_by;
        if (flat) loop.stride[nest->data_side] = 0;
        block_stride *= geometry->grid[axis];
        if (count == 0 || !merge(nest, job, &loop, &inward[count - 1], count == 1))
            inward[count++] = loop;
    }
    nest->rank = count;
    for (int i = 0; i < count; i++) nest->loop[i] = inward[count - 1 - i];
    if (flat || (has_data && !shares_units)) pack_along_last_loop(nest, flat);
    choose_rows(nest);
}
