#include "measure/check/compare.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "interpreter/numbers.h"

ql_index_text ql_index_text_of(int rank, const int64_t *index) {
    ql_index_text out = {"["};
    size_t length = 1;
    for (int axis = 0; axis < rank; axis++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                                   axis ? ", " : "", index[axis]);
    out.text[length] = ']';
    return out;
}

/* Two arrays that should be equal. */
typedef struct pair {
    const char *name;
    qloom_type type;
    const qloom_shape *shape;
    const int64_t *stride; /* NULL if dense */
    size_t size;
    const uint8_t *actual, *expected;
    bool any_nan;       /* stored NaNs have stated bits, and other results' do not */
    double tolerance;   /* for sums; otherwise 0 */
    const void *floats; /* the dense tensor that they were worked out from, item for item */
} pair;

static bool alike(const pair *both, uint64_t actual_bits, uint64_t expected_bits) {
    if (actual_bits == expected_bits) return true;
    double actual = ql_number_value(both->type, actual_bits);
    double expected = ql_number_value(both->type, expected_bits);
    if (isnan(actual) && isnan(expected)) return both->any_nan;
    return both->tolerance > 0 && isfinite(expected) &&
           fabs(actual - expected) <= both->tolerance + 1e-5 * fabs(expected);
}

/* Gives the row-major place of the item at that byte, or -1 if it lies between rows. */
static int64_t locate(const pair *both, int64_t offset, int64_t *index) {
    int64_t step = (int64_t)both->size, place = 0;
    for (int axis = 0; axis < both->shape->rank; axis++) {
        int64_t extent = both->shape->extent[axis];
        step = both->stride ? both->stride[axis] : step / extent;
        index[axis] = offset / step;
        if (index[axis] >= extent) return -1;
        offset %= step;
        place = place * extent + index[axis];
    }
    return place;
}

static qloom_status report(const ql_trial *trial, const pair *both, size_t offset,
                           qloom_error *difference) {
    int64_t index[QLOOM_MAX_RANK];
    int64_t place = locate(both, (int64_t)offset, index);
    if (place < 0)
        return ql_fail(difference, QLOOM_WRONG_RESULT, "wrote between the rows of %s, at byte %zu",
                       both->name, offset);
    char source[48] = "";
    if (both->floats)
        snprintf(source, sizeof source, ", from x = %.9g",
                 ql_item(trial->sample->subject->type, both->floats, place));
    uint64_t actual = ql_item_bits(both->type, both->actual + offset, 0);
    uint64_t expected = ql_item_bits(both->type, both->expected + offset, 0);
    return ql_fail(difference, QLOOM_WRONG_RESULT,
                   "%s%s is %.9g (0x%" PRIx64 ") but the interpreter gives %.9g (0x%" PRIx64 ")%s",
                   both->name, ql_index_text_of(both->shape->rank, index).text,
                   ql_number_value(both->type, actual), actual,
                   ql_number_value(both->type, expected), expected, source);
}

static qloom_status compare_items(const ql_trial *trial, const pair *both,
                                  qloom_error *difference) {
    size_t item = ql_type_size(both->type);
    for (size_t at = 0; at < both->size; at += item) {
        if (!alike(both, ql_item_bits(both->type, both->actual + at, 0),
                   ql_item_bits(both->type, both->expected + at, 0)))
            return report(trial, both, at, difference);
    }
    return QLOOM_OK;
}

/* ---- Data, where a wrong code or field says more than a wrong byte ---- */

/* Unpacks data laid out as the trial's output. The call has the codes and the inline fields. */
static qloom_call take_apart(const ql_trial *trial, const uint8_t *data, ql_pool *pool) {
    const ql_sample *sample = trial->sample;
    qloom_call call = sample->call;
    memset(call.given, 0, sizeof call.given);
    call.in = data;
    call.in_strides = trial->call.out_strides;
    call.out = ql_pool_take(pool, sample->sizes.codes.bytes);
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sample->sizes.field[field].is_inline)
            call.field[field] = ql_pool_take(pool, sample->sizes.field[field].bytes);
    qloom_run(&sample->subject->interpreter[QLOOM_UNPACK], &call, NULL, NULL);
    return call;
}

static pair pair_of(const char *name, const qloom_array *array, const void *actual,
                    const void *expected) {
    return (pair){name,         array->type, &array->shape,       NULL,
                  array->bytes, actual,      .expected = expected};
}

static qloom_status compare_contents(const ql_trial *trial, const pair *data, ql_pool *pool,
                                     qloom_error *difference) {
    const ql_sample *sample = trial->sample;
    qloom_call actual = take_apart(trial, data->actual, pool);
    qloom_call expected = take_apart(trial, data->expected, pool);
    for (qloom_field field = 0; (int)field < QLOOM_MAX_FIELDS; field++) {
        const qloom_array *array = &sample->sizes.field[field];
        if (!array->is_inline) continue;
        pair fields =
            pair_of(qloom_field_name(field), array, actual.field[field], expected.field[field]);
        QL_TRY(compare_items(trial, &fields, difference));
    }
    pair codes = pair_of("code", &sample->sizes.codes, actual.out, expected.out);
    if (trial->op == QLOOM_QUANTIZE) codes.floats = sample->call.in;
    return compare_items(trial, &codes, difference);
}

/* ---- Buffers ---- */

static double sum_tolerance(const ql_sample *sample) {
    return 1e-6 * QL_LARGEST_GRADIENT * (double)sample->elements;
}

static qloom_status compare_buffer(const ql_trial *trial, const ql_buffer *buffer, ql_pool *pool,
                                   qloom_error *difference) {
    if (memcmp(buffer->live, buffer->expected, buffer->span) == 0) return QLOOM_OK;
    size_t end = QL_MARGIN + buffer->size;
    if (memcmp(buffer->live, buffer->expected, QL_MARGIN) != 0)
        return ql_fail(difference, QLOOM_WRONG_RESULT, "wrote in front of %s", buffer->name);
    if (memcmp(buffer->live + end, buffer->expected + end, buffer->span - end) != 0)
        return ql_fail(difference, QLOOM_WRONG_RESULT, "wrote past the end of %s", buffer->name);

    pair both = {.name = buffer == trial->out ? "output" : buffer->name,
                 .type = buffer->type,
                 .shape = &buffer->shape,
                 .stride = buffer->stride,
                 .size = buffer->size,
                 .actual = buffer->live + QL_MARGIN,
                 .expected = buffer->expected + QL_MARGIN,
                 .any_nan = buffer == trial->out || buffer->is_sum,
                 .tolerance = buffer->is_sum ? sum_tolerance(trial->sample) : 0};
    if (buffer == trial->out && ql_operations[trial->op].formula)
        both.floats = trial->sample->call.in;
    if (buffer == trial->out && ql_operations[trial->op].out == QL_HOLDS_DATA)
        QL_TRY(compare_contents(trial, &both, pool, difference));
    return compare_items(trial, &both, difference);
}

/* Fields come after the tensors, and a wrong one explains more than the codes that it spoils. */
qloom_status ql_compare_trial(const ql_trial *trial, ql_pool *pool, qloom_error *difference) {
    for (size_t i = trial->count; i-- > 0;)
        QL_TRY(compare_buffer(trial, &trial->buffers[i], pool, difference));
    return QLOOM_OK;
}
