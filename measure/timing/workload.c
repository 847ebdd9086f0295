#include "measure/timing/workload.h"

#include <string.h>

#include "format/format.h"

enum { MAP_GROUP = 128 }; /* indexes, as is usual in GPTQ */

static size_t float_bytes(const ql_workload *w) {
    return w->elements * ql_type_size(w->type);
}

static size_t map_length(const ql_workload *w) {
    return w->sizes.field[QLOOM_GROUP_INDEX].bytes / sizeof(int32_t);
}

static int64_t map_groups(const ql_workload *w) {
    return (int64_t)(map_length(w) + MAP_GROUP - 1) / MAP_GROUP;
}

static qloom_status allocate(ql_workload *w, qloom_error *error) {
    w->sizes.size = sizeof w->sizes;
    QL_TRY(qloom_get_sizes(w->scheme, w->type, &w->shape, 1, &w->sizes, error));
    QL_TRY(qloom_get_sizes(w->scheme, w->type, &w->shape, map_groups(w), &w->sizes, error));
    w->elements = w->sizes.codes.bytes / ql_type_size(w->sizes.codes.type);
    w->floats = ql_buffer(&w->buffers, float_bytes(w));
    w->result = ql_buffer(&w->buffers, float_bytes(w));
    w->data = ql_buffer(&w->buffers, w->sizes.data.bytes);
    w->codes = ql_buffer(&w->buffers, w->sizes.codes.bytes);
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        if (w->sizes.field[f].present)
            w->field[f] = ql_buffer(&w->buffers, w->sizes.field[f].bytes);
    if (!w->buffers.failed) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_SHAPE, "out of memory for %zu elements; try a smaller shape",
                   w->elements);
}

/* The floats, and the fields that no recipe derives. A map is shuffled, as by act-order. */
static void fill(ql_workload *w) {
    ql_fill_bell(w->floats, w->type, w->elements, QL_WEIGHT_SEED);

    int32_t *group = w->field[QLOOM_GROUP_INDEX];
    for (size_t i = 0; i < map_length(w); i++) {
        const size_t other = (size_t)((i + 1) * UINT64_C(0x9E3779B97F4A7C15) >> 32) % (i + 1);
        group[i] = group[other];
        group[other] = (int32_t)(i / MAP_GROUP);
    }

    float *table = w->field[QLOOM_TABLE];
    const size_t levels = w->sizes.field[QLOOM_TABLE].bytes / sizeof *table;
    for (size_t i = 0; i < levels; i++) table[i] = (float)(2 * i + 1) / (float)levels - 1;
}

static void aim(ql_workload *w, qloom_op op) {
    const ql_operation *operation = &ql_operations[op];
    const struct {
        void *in, *out;
        size_t bytes;
    } buffers[] = {
        [QL_HOLDS_FLOATS] = {w->floats, w->result, float_bytes(w)},
        [QL_HOLDS_CODES] = {w->codes, w->codes, w->sizes.codes.bytes},
        [QL_HOLDS_DATA] = {w->data, w->data, w->sizes.data.bytes},
    };
    w->out_bytes = buffers[operation->out].bytes;
    w->call = (qloom_call){.size = sizeof w->call,
                           .shape = w->shape,
                           .in = buffers[operation->in].in,
                           .out = buffers[operation->out].out,
                           .groups = map_groups(w),
                           .grad = operation->is_gradient ? w->floats : NULL};
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        if (!w->sizes.field[f].is_inline || op == QLOOM_CALIBRATE || ql_op_moves_codes(op))
            w->call.field[f] = w->field[f];
}

/* Leaves the kernel and the call ready to run again. */
static qloom_status run_once(ql_workload *w, qloom_op op, const char *isa, qloom_error *error) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = isa};
    qloom_plan plan = {.size = sizeof plan};
    aim(w, op);
    qloom_status status = qloom_lookup(&w->kernel, w->scheme, op, w->type, &options, error);
    if (!status) status = qloom_get_plan(&w->kernel, &w->call, &plan, error);
    if (status) return status;

    w->call.scratch = ql_buffer(&w->buffers, plan.scratch_size);
    w->call.scratch_size = plan.scratch_size;
    if (!w->call.scratch) return ql_fail(error, QLOOM_BAD_SHAPE, "out of memory for scratch");
    if (w->out_bytes) memset(w->call.out, 0xA5, w->out_bytes); /* so that gaps show */
    return qloom_run(&w->kernel, &w->call, w->parallel, error);
}

qloom_status ql_workload_open(ql_workload *w, qloom_error *error) {
    qloom_status status = allocate(w, error);
    if (status) return status;
    fill(w);
    if (!ql_op_calibrates(w->op)) status = run_once(w, QLOOM_QUANTIZE, w->isa, error);
    if (!status && w->op == QLOOM_PACK) status = run_once(w, QLOOM_UNPACK, w->isa, error);
    return status ? status : run_once(w, w->op, w->isa, error);
}

void ql_workload_run(void *workload) {
    const ql_workload *w = workload;
    qloom_run(&w->kernel, &w->call, w->parallel, NULL);
}

static uint64_t digest_bytes(uint64_t digest, const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) digest = (digest ^ bytes[i]) * 0x100000001B3U;
    return digest;
}

static uint64_t digest_output(const ql_workload *w) {
    uint64_t digest = digest_bytes(1, w->call.out, w->out_bytes);
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        if (w->field[f]) digest = digest_bytes(digest, w->field[f], w->sizes.field[f].bytes);
    return digest;
}

qloom_status ql_workload_check(ql_workload *w, qloom_error *error) {
    const uint64_t written = digest_output(w);
    ql_workload twin = *w;
    const qloom_status status = run_once(&twin, w->op, "interpreter", error);
    w->buffers = twin.buffers;
    if (status || digest_output(w) == written) return status;
    return ql_fail(error, QLOOM_WRONG_RESULT,
                   "%s on %s differs from the interpreter; `qloom check` shows where",
                   qloom_op_name(w->op), qloom_kernel_isa(&w->kernel));
}

void ql_workload_close(ql_workload *w) {
    ql_buffers_free(&w->buffers);
}
