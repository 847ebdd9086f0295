/* Decodes an encoded weight as it is read, in bands: runs of whole blocks of one matrix's rows. */
#include <stdlib.h>
#include <string.h>

#include "base/counts.h"
#include "models/checkpoints/encoded.h"
#include "models/containers/span.h"
#include "models/memory.h"

typedef struct band {
    const ql_tensor *tensor;
    const ql_encoded *weight;
    const qloom_parallel *parallel;
    qloom_scheme scheme;
    qloom_type type;
    int64_t rows, columns; /* of a matrix */
    int64_t matrix, top, height;
} band;

static qloom_sizes sizes_of(const band *job, int64_t rows) {
    qloom_sizes sizes = {.size = sizeof sizes};
    qloom_get_sizes(&job->scheme, job->type, &(qloom_shape){2, {rows, job->columns}},
                    job->weight->groups, &sizes, NULL);
    return sizes;
}

static int64_t bytes_of(const qloom_sizes *sizes, int part) {
    return (int64_t)(part == QL_DATA ? sizes->data : sizes->field[part]).bytes;
}

/* Returns memory to free, or NULL. */
static void *unpack_zeros(const band *job, qloom_error *error) {
    const ql_tensor *packed = job->weight->part[QLOOM_ZERO];
    const int64_t groups = ql_extent(&packed->shape, -1), depth = ql_extent(&packed->shape, -2);
    const int64_t bytes = 4 * depth * groups;
    uint32_t *words = ql_read_bytes(packed, job->matrix * bytes, bytes, NULL, error);
    if (!words) return NULL;
    const int bits = job->weight->zero_bits, in_word = job->weight->zeros_in_word;
    uint8_t *zeros = ql_allocate((size_t)(job->height * groups)), *zero = zeros;
    for (int64_t row = job->top; row < job->top + job->height; row++) {
        const int64_t at = in_word ? row / in_word * 32 + row % in_word * bits : row * bits;
        for (const uint32_t *word = words + at / 32 * groups, *end = word + groups; word < end;
             word++) {
            const uint64_t next = at % 32 + bits > 32 ? word[groups] : 0;
            *zero++ = (uint8_t)((next << 32 | *word) >> at % 32 & ((1U << bits) - 1));
        }
    }
    free(words);
    return zeros;
}

static bool read_parts(const band *job, void *parts[QL_PARTS], qloom_error *error) {
    const qloom_sizes whole = sizes_of(job, job->rows), rest = sizes_of(job, job->rows - job->top),
                      own = sizes_of(job, job->height);
    for (int part = 0; part < QL_PARTS; part++) {
        const ql_tensor *tensor = job->weight->part[part];
        if (!tensor) continue;
        /* What every band shares does not shrink with the rest, and so starts at 0. */
        const int64_t each = bytes_of(&whole, part), above = each - bytes_of(&rest, part);
        const int64_t first = (tensor->bytes > each ? job->matrix * each : 0) + above;
        parts[part] =
            part == QLOOM_ZERO && job->weight->zero_bits
                ? unpack_zeros(job, error)
                : ql_read_bytes(tensor, first, bytes_of(&own, part), job->parallel, error);
        if (!parts[part]) return false;
    }
    return true;
}

static bool run_kernel(const band *job, void *parts[QL_PARTS], void *out, qloom_error *error) {
    float one = 1;
    qloom_call call = {.size = sizeof call,
                       .shape = {2, {job->height, job->columns}},
                       .in = parts[QL_DATA],
                       .out = out,
                       .groups = job->weight->groups};
    memcpy((void *)call.field, (void *)parts, sizeof call.field);
    if (!call.field[QLOOM_SCALE]) call.field[QLOOM_SCALE] = &one;

    const qloom_lookup_options options = {.size = sizeof options, .isa = job->weight->decoder.isa};
    qloom_kernel kernel;
    qloom_plan plan = {.size = sizeof plan};
    qloom_error cause;
    qloom_status status =
        qloom_lookup(&kernel, &job->scheme, QLOOM_DEQUANTIZE, job->type, &options, &cause);
    if (status == QLOOM_OK) status = qloom_get_plan(&kernel, &call, &plan, &cause);
    call.scratch = ql_allocate(call.scratch_size = plan.scratch_size);
    if (status == QLOOM_OK) status = qloom_run(&kernel, &call, job->parallel, &cause);
    free(call.scratch);
    return status == QLOOM_OK ||
           QL_TENSOR_FAULT(error, job->tensor->home->path, job->tensor->name, "%s", cause.message);
}

static bool decode_band(const band *job, void *out, qloom_error *error) {
    const size_t item = (size_t)ql_dtype_of(job->type)->item_bytes;
    void *parts[QL_PARTS] = {0};
    void *stored =
        job->weight->transposed ? ql_allocate((size_t)(job->rows * job->columns) * item) : out;
    const bool ok = read_parts(job, parts, error) && run_kernel(job, parts, stored, error);
    for (int part = 0; part < QL_PARTS; part++) free(parts[part]);
    if (stored == out) return ok;
    if (ok) ql_exchange_axes(out, stored, &(qloom_shape){2, {job->rows, job->columns}}, item);
    free(stored);
    return ok;
}

/* Elements [first, first + count) of a matrix, as the float model orders them. */
static bool decode_elements(band *job, int64_t first, int64_t count, bool as_f64, void *out,
                            qloom_error *error) {
    const int64_t unit = job->weight->decoder.least_elements;
    const int64_t item = ql_dtype_of(job->type)->item_bytes, skipped = first % unit;
    job->top = (first - skipped) / job->columns;
    job->height = ql_min(ql_round_up(first + count, unit) / job->columns, job->rows) - job->top;
    if (count == job->height * job->columns && !as_f64) return decode_band(job, out, error);

    void *floats = ql_allocate((size_t)(job->height * job->columns * item));
    const bool ok = decode_band(job, floats, error);
    if (ok && !as_f64) memcpy(out, (char *)floats + skipped * item, (size_t)(count * item));
    for (int64_t i = 0; ok && as_f64 && i < count; i++)
        ((double *)out)[i] = ((float *)floats)[skipped + i];
    free(floats);
    return ok;
}

bool ql_decode_span(const ql_tensor_span *span, void *memory, const qloom_parallel *parallel,
                    qloom_error *error) {
    const ql_tensor *tensor = span->tensor;
    const ql_encoded *weight = (const ql_encoded *)tensor->decoder;
    band job = {.tensor = tensor,
                .weight = weight,
                .parallel = parallel,
                .type = ql_working_type(tensor->dtype),
                .rows = ql_extent(&weight->shape, -2),
                .columns = ql_extent(&weight->shape, -1)};
    if (qloom_scheme_parse(&job.scheme, weight->decoder.scheme, error) != QLOOM_OK) return false;

    const int64_t item = tensor->dtype->item_bytes, in_matrix = job.rows * job.columns;
    const int64_t start = span->first / item, end = start + span->bytes / item;
    const bool as_f64 = tensor->dtype->type == QLOOM_F64 && !span->f64_as_f32;
    for (int64_t at = start, count; at < end; at += count) {
        count = ql_min(end - at, in_matrix - at % in_matrix);
        job.matrix = at / in_matrix;
        char *out = (char *)memory + (at - start) * (span->f64_as_f32 ? item / 2 : item);
        if (!decode_elements(&job, at % in_matrix, count, as_f64, out, error)) return false;
    }
    return true;
}
