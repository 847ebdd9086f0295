#include "measure/tune/track.h"

#include <math.h>
#include <string.h>

#include "api/matmul/matmul.h"

enum { COLUMNS = 4096, FEW_ROWS = 16, TENSOR_ROWS = 4096, WEIGHT_ROWS = 1024 };
enum { COLD_WEIGHT_BYTES = 48 << 20, POISON = 0xA5 /* as a workload fills its output with */ };

/* A kernel that takes more seconds than this for an element never waits for memory. */
static const double COMPUTE_BOUND = 3e-9;

static void turn(const ql_track *track, int value) {
    memcpy((char *)&track->codelets->tuning + track->knob->offset, &value, sizeof value);
}

double ql_track_seconds(void *context, int value) {
    ql_track *track = context;
    turn(track, value);
    const double start = track->stopwatch();
    if (track->knob->op == QLOOM_MATMUL)
        ql_product_run(&track->product);
    else
        ql_workload_run(&track->tensor);
    return fmax(track->stopwatch() - start, 1e-9);
}

bool ql_track_agrees(ql_track *track, int value) {
    memset(track->output, POISON, track->size);
    ql_track_seconds(track, value);
    return memcmp(track->output, track->expected, track->size) == 0;
}

static qloom_status open_tensor(ql_track *track, int64_t rows, int64_t columns,
                                qloom_error *error) {
    ql_workload *w = &track->tensor;
    ql_workload_close(w);
    *w = (ql_workload){.scheme = track->scheme,
                       .op = track->knob->op,
                       .type = track->type,
                       .shape = {2, {rows, columns}},
                       .isa = track->isa};
    QL_TRY(ql_workload_open(w, error));
    memcpy((char *)&w->kernel + offsetof(ql_kernel, codelets), &track->codelets, sizeof(void *));
    track->output = w->call.out;
    track->size = w->out_bytes;
    return QLOOM_OK;
}

static qloom_status open_product(ql_track *track, int64_t columns, qloom_error *error) {
    ql_timed_product *p = &track->product;
    *p = (ql_timed_product){
        .scheme = track->scheme,
        .shape = {1, WEIGHT_ROWS, columns},
        .options = {.isa = track->isa, .repacked = track->knob->course == QL_ON_REPACKED},
        .cold_bytes = COLD_WEIGHT_BYTES};
    /* Blocks must run along K, and some schemes' run down the stored tensor. */
    p->options.transposed = qloom_matmul_lookup(&p->kernel, p->scheme, NULL, NULL) != QLOOM_OK;
    QL_TRY(ql_product_open(p, error));
    memcpy((char *)&p->kernel + offsetof(ql_matmul, product.codelets), &track->codelets,
           sizeof(void *));
    for (const int *value = track->knob->values; *value; value++) {
        turn(track, *value);
        const size_t needed = qloom_matmul_scratch_size(&p->kernel, &p->call, 1);
        if (needed > p->call.scratch_size) p->call.scratch_size = needed;
    }
    p->call.scratch = ql_buffer(&p->buffers, p->call.scratch_size);
    track->output = p->call.c;
    track->size = WEIGHT_ROWS * sizeof(float);
    return QLOOM_OK;
}

qloom_status ql_track_open(ql_track *track, qloom_error *error) {
    const int block = ql_scheme_of(track->scheme)->format.block;
    const int64_t columns = block > 0 && block < COLUMNS ? COLUMNS - COLUMNS % block : COLUMNS;
    if (track->knob->op == QLOOM_MATMUL) {
        QL_TRY(open_product(track, columns, error));
    } else {
        QL_TRY(open_tensor(track, FEW_ROWS, columns, error));
        if (ql_track_seconds(track, 0) < COMPUTE_BOUND * (double)track->tensor.elements)
            QL_TRY(open_tensor(track, TENSOR_ROWS, columns, error));
    }
    track->expected = ql_buffer(&track->product.buffers, track->size);
    if (track->product.buffers.failed) return ql_fail(error, QLOOM_BAD_SHAPE, "out of memory");
    memcpy(track->expected, track->output, track->size);
    return QLOOM_OK;
}

void ql_track_close(ql_track *track) {
    ql_workload_close(&track->tensor);
    ql_product_close(&track->product);
}
