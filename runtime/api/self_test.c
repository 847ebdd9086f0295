/* Checks a kernel against the interpreter. */
#include <stdatomic.h>
#include <string.h>

#include "api/kernel.h"

enum { TRIAL_BYTES = 48 * 1024, TRIAL_GROUPS = 3 };

/* One call, and the memory for its buffers. What they leave over is scratch. */
typedef struct small_call {
    ql_format format;
    qloom_sizes sizes;
    qloom_call call;
    size_t out_bytes;
    uint32_t random;
    size_t used;
    unsigned char memory[TRIAL_BYTES];
} small_call;

static uint32_t next_random(small_call *test) {
    test->random = test->random * 1664525U + 1013904223U;
    return test->random >> 7;
}

/* NULL if there is no room, which the call then refuses. */
static unsigned char *take(small_call *test, size_t bytes) {
    if (bytes == 0 || bytes > TRIAL_BYTES - test->used) return NULL;
    test->used += bytes;
    return test->memory + test->used - bytes;
}

/* Either sign, and magnitudes from 1/8 to 2. */
static void *take_floats(small_call *test, qloom_type type, size_t count) {
    const size_t size = ql_type_size(type);
    unsigned char *floats = take(test, count * size);
    for (size_t i = 0; floats && i < count; i++) {
        const uint32_t draw = next_random(test);
        const uint32_t wide = (0x3E000000 + draw) | next_random(test) >> 24 << 31;
        const uint32_t half = (wide >> 16 & 0x8000) | (0x3000 + (draw >> 13));
        const uint16_t narrow = (uint16_t)(type == QLOOM_F16 ? half : wide >> 16);
        memcpy(floats + i * size, type == QLOOM_F32 ? (const void *)&wide : &narrow, size);
    }
    return floats;
}

static void *take_group_index(small_call *test, size_t count) {
    unsigned char *indexes = take(test, count * sizeof(int32_t));
    for (size_t i = 0; indexes && i < count; i++) {
        const int32_t group = (int32_t)(i % TRIAL_GROUPS);
        memcpy(indexes + i * sizeof group, &group, sizeof group);
    }
    return indexes;
}

static void take_fields(small_call *test) {
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        const size_t bytes = test->sizes.field[field].bytes;
        if (field == QLOOM_TABLE)
            test->call.field[field] = take_floats(test, QLOOM_F32, bytes / sizeof(float));
        else if (field == QLOOM_GROUP_INDEX)
            test->call.field[field] = take_group_index(test, bytes / sizeof(int32_t));
        else
            test->call.field[field] = take(test, bytes);
    }
}

/* Quantizes with the interpreter, which gives every other operation something to read. */
static qloom_status prepare(small_call *test, const ql_kernel *kernel, qloom_error *error) {
    qloom_call *call = &test->call;
    QL_TRY(ql_get_sizes(&test->format, &call->shape, call->groups, &test->sizes, error));
    const size_t count = (size_t)(call->shape.extent[0] * call->shape.extent[1]);
    take_fields(test);
    call->in = take_floats(test, kernel->type, count);
    call->grad = take_floats(test, kernel->type, count);
    call->out = take(test, test->sizes.data.bytes);
    const ql_kernel quantize = {kernel->scheme, NULL, QL_INTERPRETER, QLOOM_QUANTIZE, kernel->type};
    QL_TRY(ql_run_call(&quantize, &test->format, call, NULL, error));

    const ql_content input = ql_operations[kernel->op].in;
    if (input != QL_HOLDS_FLOATS) call->in = call->out;
    if (input == QL_HOLDS_CODES) {
        const ql_kernel unpack = {kernel->scheme, NULL, QL_INTERPRETER, QLOOM_UNPACK, kernel->type};
        call->out = take(test, test->sizes.codes.bytes);
        QL_TRY(ql_run_call(&unpack, &test->format, call, NULL, error));
        call->in = call->out;
    }
    const size_t float_bytes = count * ql_type_size(kernel->type);
    test->out_bytes = float_bytes > test->sizes.data.bytes ? float_bytes : test->sizes.data.bytes;
    call->out = take(test, test->out_bytes);
    call->scratch_size = TRIAL_BYTES - test->used;
    call->scratch = test->memory + test->used;
    return QLOOM_OK;
}

/* NaNs may differ in sign and payload, so they are all made the same. */
static void level_nans(unsigned char *floats, size_t bytes, qloom_type type) {
    const size_t size = ql_type_size(type);
    const uint32_t infinity = type == QLOOM_F16 ? 0x7C000000 : 0x7F800000;
    for (size_t at = 0; at + size <= bytes; at += size) {
        uint32_t wide = 0;
        uint16_t narrow = 0;
        memcpy(type == QLOOM_F32 ? (void *)&wide : &narrow, floats + at, size);
        if (((wide | (uint32_t)narrow << 16) & INT32_MAX) > infinity)
            memset(floats + at, 0xFF, size);
    }
}

/* Runs the call, and hashes all of its buffers (FNV-1a), which spares a second set. */
static qloom_status digest(small_call *test, const ql_kernel *kernel, uint64_t *hash,
                           qloom_error *error) {
    const qloom_op op = kernel->op;
    const bool derives = ql_op_stores_fields(op);
    for (int field = QLOOM_SCALE; field <= QLOOM_SUM; field++) {
        if (test->format.field[field].placement == QL_ABSENT) continue;
        const qloom_array *array = &test->sizes.field[field];
        if (test->call.field[field] && (derives || (op == QLOOM_UNPACK && array->is_inline)))
            memset(test->call.field[field], 0xA5, array->bytes);
    }
    if (test->call.out) memset(test->call.out, 0xA5, test->out_bytes);
    QL_TRY(ql_run_call(kernel, &test->format, &test->call, NULL, error));

    if (ql_operations[op].out == QL_HOLDS_FLOATS)
        level_nans(test->call.out, test->out_bytes, kernel->type);
    *hash = 0xCBF29CE484222325U;
    for (size_t i = 0; i < test->used; i++) *hash = (*hash ^ test->memory[i]) * 0x100000001B3U;
    return QLOOM_OK;
}

/* No kernel depends on axes or refusals, so a trial picks its own to suit a small matrix. */
static qloom_status compare(small_call *test, const ql_kernel *kernel, const ql_kernel *reference,
                            int axis, qloom_shape shape, qloom_error *error) {
    memset(test, 0, sizeof *test);
    test->sizes.size = sizeof test->sizes;
    test->call = (qloom_call){.size = sizeof test->call, .shape = shape, .groups = TRIAL_GROUPS};
    ql_bind(kernel->scheme, kernel->type, &test->format);
    test->format.axis = test->format.last_axis = test->format.pack_axis = axis;
    ql_allow_tails(&test->format);
    test->format.min_rank = 0;
    test->format.mismatch = QL_MISMATCH_NONE;
    QL_TRY(prepare(test, reference, error));

    uint64_t expected = 0;
    uint64_t actual = 0;
    QL_TRY(digest(test, reference, &expected, error));
    QL_TRY(digest(test, kernel, &actual, error));
    if (actual == expected) return QLOOM_OK;
    return ql_fail(error, QLOOM_WRONG_RESULT,
                   "the %s %s kernel for %s differs from the interpreter along axis %d; run "
                   "`qloom check` on the scheme, and cap the ISA meanwhile",
                   kernel->isa, qloom_op_name(kernel->op), qloom_type_name(kernel->type), axis);
}

qloom_status ql_compare_to_interpreter(const ql_kernel *kernel, const ql_scheme *scheme,
                                       qloom_error *error) {
    const ql_kernel reference = {scheme, NULL, QL_INTERPRETER, kernel->op, kernel->type};
    /* The stack has no room for a trial beside the calls that it makes, so threads take turns. */
    static small_call test;
    static atomic_flag is_taken = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_taken)) continue;
    /* Contiguous, then strided; both end in a partial vector. A grid has only whole blocks. */
    const qloom_shape along = {2, {2, scheme->grid ? 320 : 291}}, down = {2, {67, 9}};
    qloom_status status = compare(&test, kernel, &reference, 1, along, error);
    if (!status && !scheme->grid) status = compare(&test, kernel, &reference, 0, down, error);
    atomic_flag_clear(&is_taken);
    return status;
}

qloom_status qloom_self_test(const qloom_kernel *kernel, qloom_error *error) {
    ql_kernel opened;
    ql_format format;
    QL_TRY(ql_open_kernel(kernel, &opened, &format, error));
    return opened.codelets ? ql_compare_to_interpreter(&opened, opened.scheme, error) : QLOOM_OK;
}
