#include "measure/check/trial.h"

#include <string.h>

#include "interpreter/block.h"
#include "interpreter/numbers.h"
#include "measure/check/values.h"

typedef struct builder {
    ql_trial *trial;
    const ql_sample *sample;
    ql_random random;
    ql_pool *pool;
} builder;

static uint8_t *items_of(const ql_buffer *buffer) {
    return buffer->live + QL_MARGIN;
}

/* ---- Buffers ---- */

static void set_strides(builder *work, ql_buffer *buffer, bool padded) {
    int64_t item = (int64_t)ql_type_size(buffer->type), step = item, size = item;
    bool empty = false;
    for (int axis = buffer->shape.rank - 1; axis >= 0; axis--) {
        int64_t extent = buffer->shape.extent[axis];
        buffer->stride[axis] = step;
        size += (extent - 1) * step;
        step = step * extent + (padded ? item * ql_random_between(&work->random, 0, 5) : 0);
        empty = empty || extent == 0;
    }
    buffer->size = empty ? 0 : (size_t)size;
}

/* Every byte starts as noise. */
static ql_buffer *add_buffer(builder *work, const char *name, qloom_type type, qloom_shape shape,
                             bool padded) {
    ql_buffer *buffer = &work->trial->buffers[work->trial->count++];
    *buffer = (ql_buffer){.name = name, .type = type, .shape = shape};
    set_strides(work, buffer, padded);
    bool misaligned = ql_type_size(type) > 1 && ql_one_in(&work->random, 2);
    buffer->span = QL_MARGIN + buffer->size + misaligned;
    buffer->live = ql_pool_take(work->pool, buffer->span);
    ql_fill_bytes(&work->random, buffer->live, buffer->span);
    return buffer;
}

static ql_buffer *add_vector(builder *work, const char *name, qloom_type type, size_t count) {
    return add_buffer(work, name, type, (qloom_shape){1, {(int64_t)count}}, false);
}

static void *add_copy(builder *work, const char *name, qloom_type type, size_t count,
                      const void *items) {
    const ql_buffer *buffer = add_vector(work, name, type, count);
    return memcpy(items_of(buffer), items, buffer->size);
}

/* ---- Tensors ---- */

/* Sets `strides` and points `slot` at them if the tensor comes out padded. */
static ql_buffer *add_tensor(builder *work, const char *name, ql_content kind, int64_t *strides,
                             const int64_t **slot) {
    const ql_sample *sample = work->sample;
    const ql_format *format = &sample->subject->format;
    qloom_shape shape = kind == QL_HOLDS_DATA ? sample->sizes.data.shape : sample->call.shape;
    qloom_type type = kind == QL_HOLDS_DATA    ? QLOOM_U8
                      : kind == QL_HOLDS_CODES ? format->code_type
                                               : sample->subject->type;
    bool flat = format->axis == QL_FLAT || (kind == QL_HOLDS_DATA && format->pack_axis == QL_FLAT);
    bool padded = !flat && shape.rank > 1 && ql_one_in(&work->random, 3);
    ql_buffer *buffer = add_buffer(work, name, type, shape, padded);
    if (padded) {
        memcpy(strides, buffer->stride, sizeof buffer->stride);
        if (kind == QL_HOLDS_DATA) strides[shape.rank - 1] = format->unit_bytes;
        *slot = strides;
    }
    return buffer;
}

static ql_region rows_of(const ql_buffer *buffer) {
    ql_region rows = {.rank = buffer->shape.rank > 0 ? buffer->shape.rank - 1 : 0};
    memcpy(rows.end.on, buffer->shape.extent, sizeof rows.end.on);
    return rows;
}

static void copy_rows(const ql_buffer *buffer, const char *dense) {
    if (buffer->size == 0) return;
    ql_region rows = rows_of(buffer);
    size_t length = buffer->shape.rank > 0 ? (size_t)buffer->shape.extent[rows.rank] : 1;
    size_t bytes = length * ql_type_size(buffer->type);
    ql_point row = rows.begin;
    do {
        memcpy(items_of(buffer) + ql_point_offset(rows.rank, &row, buffer->stride), dense, bytes);
        dense += bytes;
    } while (ql_next_point(&rows, &row));
}

static void fit_rows(const ql_buffer *buffer, const ql_scheme *scheme) {
    if (buffer->size == 0) return;
    ql_region rows = rows_of(buffer);
    ql_point row = rows.begin;
    do {
        ql_fit_codes(scheme, items_of(buffer) + ql_point_offset(rows.rank, &row, buffer->stride),
                     buffer->shape.rank > 0 ? buffer->shape.extent[rows.rank] : 1);
    } while (ql_next_point(&rows, &row));
}

static void add_tensors(builder *work) {
    ql_trial *trial = work->trial;
    qloom_call *call = &trial->call;
    ql_content in = ql_operations[trial->op].in, out = ql_operations[trial->op].out;
    trial->in = add_tensor(work, "input", in, trial->in_strides, &call->in_strides);
    call->in = items_of(trial->in);
    if (in == QL_HOLDS_FLOATS) copy_rows(trial->in, work->sample->call.in);
    if (in == QL_HOLDS_CODES) fit_rows(trial->in, ql_scheme_of(work->sample->subject->scheme));

    if (in == out && ql_one_in(&work->random, 3)) {
        trial->out = trial->in;
        call->out_strides = call->in_strides;
    } else if (out != QL_HOLDS_NOTHING) {
        trial->out = add_tensor(work, "output", out, trial->out_strides, &call->out_strides);
    }
    if (trial->out) call->out = items_of(trial->out);
}

/* ---- Parameters ---- */

/* Most become numbers that a file would hold, and the rest stay noise. */
static void fill_field(builder *work, const ql_buffer *buffer) {
    ql_random *random = &work->random;
    size_t size = ql_type_size(buffer->type);
    if (size == 1) return;
    for (size_t at = 0; at < buffer->size; at += size) {
        double value = ql_plain_value(random, 2);
        if (buffer->type >= QLOOM_I8)
            value = ql_random_between(random, 0, 300);
        else if (ql_one_in(random, 8))
            value = ql_special_value(random);
        if (!ql_one_in(random, 8)) ql_set_item(buffer->type, items_of(buffer) + at, 0, value);
    }
}

static void add_stored_field(builder *work, qloom_field field) {
    const qloom_array *array = &work->sample->sizes.field[field];
    qloom_op op = work->trial->op;
    bool moves_bits = ql_op_moves_codes(op);
    if (ql_operations[op].is_gradient || (moves_bits && !array->is_inline)) return;
    if (op == QLOOM_DEQUANTIZE && array->is_inline) return;

    bool read = op == QLOOM_DEQUANTIZE || op == QLOOM_PACK;
    bool needed = read || (op == QLOOM_QUANTIZE && !array->is_inline);
    if (!needed && ql_one_in(&work->random, op == QLOOM_CALIBRATE ? 8 : 2)) return;
    ql_buffer *buffer = add_buffer(work, qloom_field_name(field), array->type, array->shape, false);
    if (read) fill_field(work, buffer);
    if (op == QLOOM_PACK)
        ql_fit_field(&work->sample->subject->format.field[field], items_of(buffer), buffer->size);
    work->trial->call.field[field] = items_of(buffer);
}

static void add_parameters(builder *work) {
    const ql_sample *sample = work->sample;
    qloom_call *call = &work->trial->call;
    for (qloom_field field = 0; (int)field < QLOOM_MAX_FIELDS; field++) {
        const qloom_array *array = &sample->sizes.field[field];
        if (sample->call.field[field])
            call->field[field] =
                add_copy(work, qloom_field_name(field), array->type, (size_t)array->shape.extent[0],
                         sample->call.field[field]);
        else if (array->present)
            add_stored_field(work, field);

        qloom_given given = sample->call.given[field];
        if (!given.values || ql_operations[work->trial->op].in != QL_HOLDS_FLOATS) continue;
        given.values = add_copy(work, "given parameter", given.type, given.count, given.values);
        call->given[field] = given;
    }
}

/* ---- Gradients ---- */

static float *add_sums(builder *work, const char *name) {
    ql_buffer *buffer = add_vector(work, name, QLOOM_F32, work->sample->blocks);
    buffer->is_sum = true;
    return (float *)(void *)items_of(buffer);
}

/* Gradients that are summed are whole numbers, so that one missed term stands out from the
 * rounding. Others stay noise. */
static void add_gradients(builder *work) {
    const ql_subject *subject = work->sample->subject;
    qloom_call *call = &work->trial->call;
    if (subject->has_min_grad && !ql_one_in(&work->random, 4))
        call->min_grad = add_sums(work, "gradient of min");
    if (subject->has_max_grad && !ql_one_in(&work->random, 4))
        call->max_grad = add_sums(work, "gradient of max");

    const ql_buffer *in = work->trial->in;
    size_t item = ql_type_size(in->type);
    ql_buffer *grad = add_vector(work, "incoming gradient", in->type, in->size / item);
    call->grad = items_of(grad);
    if (!call->min_grad && !call->max_grad) return;
    for (size_t at = 0; at < grad->size; at += item)
        ql_set_item(in->type, items_of(grad) + at, 0,
                    ql_random_between(&work->random, -QL_LARGEST_GRADIENT, QL_LARGEST_GRADIENT));
}

/* ---- The whole ---- */

/* Some calls ask for none. The top bit is no finding's, and must stay. */
static void add_findings(builder *work) {
    const uint32_t start = 1U << 31;
    if (ql_one_in(&work->random, 4)) return;
    ql_buffer *buffer = &work->trial->buffers[work->trial->count++];
    *buffer = (ql_buffer){.name = "findings",
                          .type = QLOOM_I32,
                          .size = sizeof start,
                          .span = QL_MARGIN + sizeof start};
    buffer->live = memset(ql_pool_take(work->pool, buffer->span), 0, buffer->span);
    work->trial->call.findings = memcpy(items_of(buffer), &start, sizeof start);
}

void ql_set_up_trial(ql_trial *trial, const ql_sample *sample, qloom_op op, ql_random random,
                     ql_pool *pool) {
    *trial = (ql_trial){.sample = sample, .op = op};
    trial->call = (qloom_call){
        .size = sizeof trial->call, .shape = sample->call.shape, .groups = sample->call.groups};
    builder work = {trial, sample, random, pool};
    add_findings(&work);
    add_tensors(&work);
    add_parameters(&work);
    if (ql_operations[op].is_gradient) add_gradients(&work);
    for (ql_buffer *buffer = trial->buffers; buffer < trial->buffers + trial->count; buffer++)
        buffer->initial = ql_pool_copy(pool, buffer->live, buffer->span);
}

void ql_expect_result(ql_trial *trial, ql_pool *pool) {
    for (ql_buffer *buffer = trial->buffers; buffer < trial->buffers + trial->count; buffer++)
        buffer->expected = ql_pool_copy(pool, buffer->live, buffer->span);
}

void ql_rewind_trial(const ql_trial *trial) {
    for (size_t i = 0; i < trial->count; i++)
        memcpy(trial->buffers[i].live, trial->buffers[i].initial, trial->buffers[i].span);
}
