/* Flat codes whose rows do not begin on records. A slab is then a stretch of the flattened tensor,
 * whose elements are brought together, each with the number of its block. */
#include <string.h>

#include "tensor/worker.h"

static void move_elements(ql_worker *worker, bool scattering) {
    const ql_job *job = worker->job;
    const ql_geometry *geometry = &job->geometry;
    const bool reads = worker->nest->data_side == QL_OUT;
    const int64_t *stride = reads ? job->in_stride : job->out_stride;
    const size_t size = (size_t)worker->nest->loop[1].stride[reads ? QL_IN : QL_OUT];

    ql_box tensor = {{0}, {0}};
    int64_t at[QL_MAX_LOOPS];
    int64_t step[QL_MAX_LOOPS];
    int64_t rest = worker->slab.box.begin[1];
    for (int i = geometry->rank - 1; i >= 0; i--) {
        tensor.end[i] = geometry->extent[i];
        at[i] = rest % geometry->extent[i];
        step[i] = 1;
        rest /= geometry->extent[i];
    }
    const bool has_blocks = !ql_op_moves_codes(job->op);
    for (size_t element = 0; element < worker->slab.block_cols; element++) {
        int64_t offset = 0;
        int64_t block = 0;
        for (int i = 0; i < geometry->rank; i++) {
            offset += at[i] * stride[i];
            if (scattering || !has_blocks) continue;
            block = block * geometry->grid[i] +
                    (i == geometry->map_axis ? ql_group_of(job, at[i]) : at[i] / geometry->span[i]);
        }
        worker->index[element] = block;
        char *staged = worker->staged + element * size;
        if (reads) memcpy(staged, (const char *)job->call.in + offset, size);
        if (scattering) memcpy((char *)job->call.out + offset, staged, size);
        ql_box_next(&tensor, geometry->rank, step, at);
    }
}

QL_INTERNAL void ql_nest_flat(ql_nest *nest, const ql_job *job) {
    const bool only_codes = ql_op_moves_codes(job->op);
    ql_loop line = {.extent = job->geometry.elements, .span = 1, .packs = true};
    line.stride[nest->data_side] = job->format->unit_bytes;
    line.stride[nest->data_side == QL_IN ? QL_OUT : QL_IN] =
        (int64_t)ql_type_size(only_codes ? job->format->code_type : job->type);
    nest->cut = QL_CUT_INDEXED;
    nest->rank = 2;
    nest->row = 0;
    nest->col = 1;
    nest->loop[0] = (ql_loop){.extent = 1, .span = 1};
    nest->loop[1] = line;
}

QL_INTERNAL void ql_gather_flat(ql_worker *worker) {
    move_elements(worker, false);
}

QL_INTERNAL void ql_scatter_flat(ql_worker *worker) {
    if (worker->nest->data_side == QL_IN) move_elements(worker, true);
}
