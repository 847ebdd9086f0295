/* Checks a call before anything is written, so that what runs it cannot fail. */
#include <string.h>

#include "base/switches.h"
#include "format/format.h"

/* Item `index` of an unaligned array of F32, F64, I32 or I64. */
static double ql_callers_number(const void *values, qloom_type type, int64_t index) {
    union {
        float f32;
        double f64;
        int32_t i32;
        int64_t i64;
    } item;
    const size_t size = ql_type_size(type);
    memcpy(&item, (const char *)values + (size_t)index * size, size);
    if (type == QLOOM_F32) return item.f32;
    if (type == QLOOM_F64) return item.f64;
    return type == QLOOM_I32 ? item.i32 : (double)item.i64;
}

/* ---- Strides ---- */

/* A buffer as its caller sees it. An item is a float, a code or a store unit. */
typedef struct ql_view {
    const char *name;
    qloom_shape shape;
    int64_t item_bytes;
    int64_t stride[QLOOM_MAX_RANK];
} ql_view;

static ql_view ql_dense_view(const ql_job *job, const qloom_sizes *sizes, ql_content content,
                             const char *name) {
    ql_view view = {.name = name, .shape = job->call.shape};
    if (content == QL_HOLDS_DATA) {
        view.shape = sizes->data.shape;
        view.item_bytes = job->format->unit_bytes;
        view.shape.extent[view.shape.rank - 1] /= view.item_bytes;
    } else {
        const qloom_type type = content == QL_HOLDS_CODES ? job->format->code_type : job->type;
        view.item_bytes = (int64_t)ql_type_size(type);
    }
    int64_t bytes = view.item_bytes;
    for (int axis = view.shape.rank - 1; axis >= 0; axis--) {
        view.stride[axis] = bytes;
        bytes *= view.shape.extent[axis];
    }
    return view;
}

static int64_t ql_stride_length(int64_t stride) {
    return stride < 0 ? -stride : stride;
}

/* Replaces the view's dense strides with the caller's. */
static qloom_status ql_adopt_strides(ql_view *view, const int64_t *strides, bool is_flattened,
                                     qloom_error *error) {
    int64_t room = PTRDIFF_MAX - view->item_bytes;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        const int64_t steps = view->shape.extent[axis] - 1;
        const int64_t stride = strides[axis];
        if (steps == 0) continue; /* never taken, and array libraries leave anything there */
        const bool is_last = axis == view->shape.rank - 1;
        if (stride != view->stride[axis] && (is_last || is_flattened))
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "%s_strides[%d] is %lld, but %s must be dense: %lld bytes", view->name,
                           axis, (long long)stride,
                           is_last ? "the last axis" : "with axis=flat every axis",
                           (long long)view->stride[axis]);
        if (stride == INT64_MIN || ql_stride_length(stride) > room / steps)
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "%s_strides[%d] is %lld, which reaches outside the address space",
                           view->name, axis, (long long)stride);
        room -= ql_stride_length(stride) * steps;
        view->stride[axis] = stride;
    }
    return QLOOM_OK;
}

/* Each axis must step past all that the axes with shorter strides reach. */
static qloom_status ql_check_no_overlap(const ql_view *view, qloom_error *error) {
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->shape.extent[axis] == 1) continue;
        const int64_t step = ql_stride_length(view->stride[axis]);
        int64_t reach = view->item_bytes;
        for (int other = 0; other < view->shape.rank; other++) {
            const int64_t other_step = ql_stride_length(view->stride[other]);
            if (other_step < step || (other_step == step && other > axis))
                reach += other_step * (view->shape.extent[other] - 1);
        }
        if (step < reach)
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "the output overlaps itself: out_strides[%d] is %lld, and needs to be "
                           "at least %lld",
                           axis, (long long)view->stride[axis], (long long)reach);
    }
    return QLOOM_OK;
}

static qloom_status ql_accept_buffer(ql_job *job, const qloom_sizes *sizes, bool is_out,
                                     qloom_error *error) {
    static const char *const content_names[] = {"nothing", "floats", "codes", "quantized data"};
    const ql_content content = is_out ? ql_operations[job->op].out : ql_operations[job->op].in;
    if (content == QL_HOLDS_NOTHING) return QLOOM_OK;

    ql_view view = ql_dense_view(job, sizes, content, is_out ? "out" : "in");
    const bool is_flattened = view.shape.rank > job->geometry.rank;
    const int64_t *strides = is_out ? job->call.out_strides : job->call.in_strides;
    if (job->geometry.elements > 0) {
        if (!(is_out ? job->call.out : job->call.in))
            return ql_fail(error, QLOOM_BAD_ARGUMENT, "call.%s is NULL; it must point to the %s",
                           view.name, content_names[content]);
        if (strides) QL_TRY(ql_adopt_strides(&view, strides, is_flattened, error));
        if (strides && is_out) QL_TRY(ql_check_no_overlap(&view, error));
    }

    int64_t *accepted = is_out ? job->out_stride : job->in_stride;
    if (job->geometry.rank == 1)
        accepted[0] = view.item_bytes;
    else if (view.shape.rank == job->geometry.rank)
        memcpy(accepted, view.stride, sizeof view.stride);
    return QLOOM_OK;
}

static qloom_status ql_check_in_place(const ql_job *job, qloom_error *error) {
    const qloom_call *call = &job->call;
    const bool has_grad = ql_operations[job->op].is_gradient;
    if (job->geometry.elements == 0 || job->op == QLOOM_CALIBRATE) return QLOOM_OK;
    if (has_grad && !call->grad)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "call.grad is NULL; it must point to the incoming gradient");
    if (call->out != call->in && !(has_grad && call->out == call->grad)) return QLOOM_OK;
    if (ql_operations[job->op].in != ql_operations[job->op].out)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "call.out is call.in, but only fake-quant and its gradient work in place");
    if (memcmp(job->in_stride, job->out_stride, sizeof job->in_stride) != 0)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "a call that works in place needs the same in_strides and out_strides");
    return QLOOM_OK;
}

/* ---- Stored parameters ---- */

static bool ql_is_never_derived(int field) {
    return field == QLOOM_GROUP_INDEX || field == QLOOM_TABLE || field == QLOOM_IMPORTANCE;
}

static bool ql_is_range_end(int field) {
    return field == QLOOM_MIN || field == QLOOM_MAX;
}

static bool ql_needs_field(const ql_job *job, int field, const qloom_array *array) {
    if (array->bytes == 0 || job->geometry.elements == 0) return false;
    if (field == QLOOM_SUM && job->op == QLOOM_DEQUANTIZE) return false;
    if (ql_is_never_derived(field)) return !ql_op_moves_codes(job->op);
    if (array->is_inline) return job->op == QLOOM_PACK;
    if (job->op == QLOOM_QUANTIZE) return !job->call.given[field].values;
    return job->op == QLOOM_DEQUANTIZE;
}

/* The importance is never present, but has a shape if the recipe reads it. */
static bool ql_has_use(const qloom_array *array) {
    return array->present || array->shape.rank > 0;
}

static qloom_status ql_refuse_unused(int field, qloom_error *error) {
    const char *name = ql_field_name((qloom_field)field);
    if (!name) return ql_fail(error, QLOOM_BAD_ARGUMENT, "there is no field %d", field);
    return ql_fail(error, QLOOM_BAD_ARGUMENT,
                   "this scheme has no use for the parameter '%s'; leave it out", name);
}

static qloom_status ql_check_field(const ql_job *job, int field, const qloom_array *array,
                                   qloom_error *error) {
    const char *name = ql_field_name((qloom_field)field);
    if (!job->call.field[field])
        return ql_needs_field(job, field, array)
                   ? ql_fail(error, QLOOM_BAD_ARGUMENT,
                             "the field '%s' is missing; this call needs it, of %llu bytes", name,
                             (unsigned long long)array->bytes)
                   : QLOOM_OK;
    if (ql_is_range_end(field))
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "'%s' is never stored; pass it in call.given, not call.field", name);
    return ql_has_use(array) ? QLOOM_OK : ql_refuse_unused(field, error);
}

QL_INTERNAL qloom_status ql_check_indexes(const char *name, const void *indexes, int64_t count,
                                          const char *things, int64_t limit, qloom_error *error) {
    const uint32_t bound = limit > INT32_MAX ? 1U << 31 : (uint32_t)limit;
    uint32_t index = 0, any = 0;
    for (int64_t i = 0; i < count; i++) { /* with no exit, so that it runs in vectors */
        memcpy(&index, (const char *)indexes + 4 * i, 4);
        any |= index >= bound;
    }
    for (int64_t i = 0; any; i++) {
        const long long found = (long long)ql_callers_number(indexes, QLOOM_I32, i);
        if (found < 0 || found >= limit)
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "%s[%lld] is %lld, out of range: the %s are 0 to %lld", name,
                           (long long)i, found, things, (long long)limit - 1);
    }
    return QLOOM_OK;
}

static qloom_status ql_check_group_index(const ql_job *job, qloom_error *error) {
    const void *indexes = job->call.field[QLOOM_GROUP_INDEX];
    if (!QL_WITH_INDEXED || !indexes) return QLOOM_OK;
    const int axis = job->geometry.map_axis;
    return ql_check_indexes("group_index", indexes, job->geometry.extent[axis], "groups",
                            job->geometry.grid[axis], error);
}

QL_INTERNAL qloom_status ql_check_table(const ql_format *format, const void *levels,
                                        qloom_error *error) {
    for (int code = 0; QL_WITH_TABLES && levels && code < format->table_size; code++) {
        const double level = ql_callers_number(levels, QLOOM_F32, code);
        if (!__builtin_isfinite(level))
            return ql_fail(error, QLOOM_BAD_ARGUMENT, "table[%d] is %g; levels must be finite",
                           code, level);
    }
    return QLOOM_OK;
}

static qloom_status ql_check_importance(const ql_job *job, qloom_error *error) {
    const void *weights = job->call.field[QLOOM_IMPORTANCE];
    for (int64_t i = 0;
         QL_WITH_SEARCH && weights && i < job->geometry.extent[job->geometry.block_axis]; i++) {
        const double weight = ql_callers_number(weights, QLOOM_F32, i);
        if (!(weight >= 0 && __builtin_isfinite(weight)))
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "importance[%lld] is %g; it must be finite and not negative",
                           (long long)i, weight);
    }
    return QLOOM_OK;
}

/* ---- Given parameters ---- */

static qloom_status ql_check_given(const ql_job *job, int field, const qloom_array *array,
                                   qloom_error *error) {
    const qloom_given *given = &job->call.given[field];
    const char *name = ql_field_name((qloom_field)field);
    if (!ql_has_use(array) && !ql_is_range_end(field)) return ql_refuse_unused(field, error);
    if (ql_is_never_derived(field))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "pass '%s' in call.field, not call.given", name);
    if (field == QLOOM_SUM)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "'sum' follows from the codes; it cannot be given");
    if (!ql_op_calibrates(job->op))
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "'%s' is given, but this operation derives nothing; it reads stored "
                       "parameters from call.field",
                       name);
    if (given->type != QLOOM_F32 && given->type != QLOOM_F64 && given->type != QLOOM_I32 &&
        given->type != QLOOM_I64)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the given '%s' must be of type f32, f64, i32 or i64", name);
    const bool is_shared = ql_is_shared(&job->format->field[field]);
    const size_t count =
        is_shared ? array->bytes / ql_type_size(array->type) : (size_t)job->geometry.blocks;
    if (given->count != 1 && given->count != count)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the given '%s' has %llu values; give one for each of the %lld %s, or "
                       "one for all",
                       name, (unsigned long long)given->count, (long long)count,
                       is_shared ? "groups" : "blocks");
    return QLOOM_OK;
}

static qloom_status ql_check_given_range(ql_job *job, qloom_error *error) {
    const qloom_given *min = &job->call.given[QLOOM_MIN];
    const qloom_given *max = &job->call.given[QLOOM_MAX];
    if (!min->values && !max->values) return QLOOM_OK;
    if (!min->values || !max->values)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "%s; give both or neither",
                       min->values ? "min is given without max" : "max is given without min");
    const size_t count = min->count == 1 ? max->count : min->count;
    for (int64_t block = 0; block < (int64_t)count; block++) {
        const double low = ql_callers_number(min->values, min->type, min->count > 1 ? block : 0);
        const double high = ql_callers_number(max->values, max->type, max->count > 1 ? block : 0);
        if (low > high)
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "the given min, %g, is above the given max, %g, in block %lld", low,
                           high, (long long)block);
        /* The default recipe would make a scale of 0 of a NaN, which looks sound. */
        if (!(low <= high) && job->call.findings) job->findings = QLOOM_UNFIT_SCALE;
    }
    return QLOOM_OK;
}

static qloom_status ql_check_recipe(const ql_job *job, qloom_error *error) {
    if (!ql_op_calibrates(job->op)) return QLOOM_OK;
    if (job->format->mismatch == QL_MISMATCH_CODES)
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "the recipe's q is not the inverse of the decode formula, so values would "
                       "not come back; assign scale and q to suit it, as in recipe=(scale = "
                       "highest / amax; q = x * stored(scale)),decode=(level / scale)");
    if (job->format->mismatch == QL_MISMATCH_SCALE && !(job->given >> QLOOM_SCALE & 1))
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "the default scale is the step between levels, which the decode formula "
                       "takes otherwise; assign scale in the recipe, or give it");
    return QLOOM_OK;
}

static qloom_status ql_accept_parameters(ql_job *job, const qloom_sizes *sizes,
                                         qloom_error *error) {
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        if (job->call.given[field].values) {
            QL_TRY(ql_check_given(job, field, &sizes->field[field], error));
            job->given |= 1U << field;
        }
        QL_TRY(ql_check_field(job, field, &sizes->field[field], error));
    }
    QL_TRY(ql_check_recipe(job, error));
    QL_TRY(ql_check_given_range(job, error));
    QL_TRY(ql_check_group_index(job, error));
    QL_TRY(ql_check_importance(job, error));
    return ql_check_table(job->format, job->call.field[QLOOM_TABLE], error);
}

/* ---- The call ---- */

QL_INTERNAL qloom_status ql_check_float_type(qloom_type type, qloom_error *error) {
    if (type == QLOOM_F32 || type == QLOOM_F16 || type == QLOOM_BF16) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_ARGUMENT, "a tensor's type must be f32, f16 or bf16");
}

QL_INTERNAL qloom_status ql_accept(ql_job *job, const ql_format *format, qloom_op op,
                                   qloom_type type, const qloom_call *call, qloom_error *error) {
    *job = (ql_job){.format = format, .op = op, .type = type};
    if (!ql_is_tensor_op(op))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "there is no operation %d", (int)op);
    QL_TRY(ql_check_float_type(type, error));
    QL_TRY(ql_read_sized(&job->call, sizeof job->call, call, "qloom_call", error));

    /* Where codes lie does not depend on the groups, so pack and unpack do without them. */
    if (ql_op_moves_codes(op) && job->call.groups == 0) job->call.groups = 1;
    qloom_sizes sizes;
    QL_TRY(ql_resolve(format, &job->call.shape, job->call.groups, &job->geometry, error));
    QL_TRY(ql_measure(format, &job->call.shape, &job->geometry, &sizes, error));
    QL_TRY(ql_accept_buffer(job, &sizes, false, error));
    QL_TRY(ql_accept_buffer(job, &sizes, true, error));
    QL_TRY(ql_check_in_place(job, error));
    return ql_accept_parameters(job, &sizes, error);
}
