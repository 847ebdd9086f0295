#include "models/convert.h"

#include <math.h>
#include <stdlib.h>

#include "base/counts.h"
#include "models/containers/span.h"
#include "models/feedback.h"
#include "models/memory.h"
#include "models/plan/plan.h"
#include "scheme/scheme.h"

/* Below this, f16 has fewer than four bits left. */
#define FAINTEST_F16 0x1p-20

/* Feedback shares out only whole tiles of rows among threads, so it takes several slabs at once. */
enum { FEEDBACK_SLABS = 4 };

static void announce(const ql_converter *converter, int64_t done, int64_t total) {
    if (converter->progress) converter->progress(converter->context, (double)done / (double)total);
}

/* ---- Copying ---- */

static bool copy_tensor(const ql_converter *converter, const ql_tensor *from, const ql_tensor *to,
                        bool *nonfinite, qloom_error *error) {
    const ql_dtype *dtype = from->dtype;
    const int64_t step =
        ql_min(ql_round_up(converter->slab_bytes, ql_least_span(from)), from->bytes);
    void *memory = ql_allocate((size_t)step);
    bool ok = true;
    for (int64_t first = 0; ok && first < from->bytes; first += step) {
        const int64_t bytes = ql_min(step, from->bytes - first);
        announce(converter, first, from->bytes);
        ok = ql_read_span(&(ql_tensor_span){from, first, bytes, false}, memory, converter->parallel,
                          error) &&
             ql_write_span(&(ql_tensor_span){to, first, bytes, false}, memory, converter->parallel,
                           error);
        if (ok && (converter->check_finite || from->decoder) && ql_is_float(dtype))
            *nonfinite |= ql_find_nonfinite(memory, (qloom_type)dtype->type,
                                            bytes / dtype->item_bytes, converter->parallel) >= 0;
    }
    free(memory);
    if (ok && *nonfinite && from->decoder && dtype->type == QLOOM_F16)
        return QL_TENSOR_FAULT(error, from->home->path, from->name,
                               "decodes to NaN or Inf in f16; use dequantize --type f32");
    return ok;
}

/* ---- Quantizing and dequantizing, in slabs: runs of indices on the first axis ---- */

typedef struct slab {
    const ql_converter *converter;
    const ql_weight *quantized;
    const ql_tensor *plain;
    const ql_disk_file *input;
    qloom_type type; /* of the plain tensor, in memory */
    qloom_kernel kernel, to_f32;
    ql_conversion *outcome;

    qloom_shape shape; /* as it is quantized */
    int64_t count;
    ql_tensor_span plain_span, part_span[QL_PARTS];
    void *floats, *part[QL_PARTS];
    void *turned; /* the floats as the plain tensor has them; the same unless it is transposed */
    float *exact;

    ql_layer layer;
    const ql_tensor *stored_importance; /* or NULL */
    float *importance;                  /* for this slab */
    ql_metric metric;                   /* if errors are fed back */
} slab;

static int64_t least_common_multiple(int64_t a, int64_t b) {
    int64_t multiple = a;
    while (multiple % b != 0) multiple += a;
    return multiple;
}

/* The fewest rows that share no block and no byte with the next; 0 if only the whole will do. */
static int64_t independent_rows(const ql_weight *weight, bool has_importance) {
    const ql_format *format = &ql_scheme_of(&weight->scheme->scheme)->format;
    ql_geometry geometry;
    if (ql_resolve(format, &weight->shape, 0, &geometry, NULL) != QLOOM_OK) return 0;
    if (geometry.rank < 2 || geometry.pack_axis == QL_FLAT || geometry.elements == 0) return 0;
    if ((has_importance && geometry.block_axis == 0) || (weight->transposed && geometry.rank == 2))
        return 0;
    const int shared_by = geometry.block_axis == 0 ? format->field[QLOOM_SCALE_SCALE].shared_by : 0;
    const int64_t rows = least_common_multiple(geometry.span[0] * (shared_by ? shared_by : 1),
                                               geometry.pack_axis == 0 ? format->record_codes : 1);
    if (rows >= weight->shape.extent[0]) return 0;

    /* A parameter that the whole tensor shares, as a nested scale may be, does not grow. */
    qloom_shape shape = weight->shape;
    qloom_array once[QL_PARTS], twice[QL_PARTS];
    shape.extent[0] = rows;
    if (!ql_weight_arrays(weight, &shape, once, NULL)) return 0;
    shape.extent[0] = 2 * rows;
    if (!ql_weight_arrays(weight, &shape, twice, NULL)) return 0;
    for (int part = 0; part < QL_PARTS; part++)
        if (twice[part].bytes != 2 * once[part].bytes) return 0;
    return rows;
}

/* Whether each expert has an importance of its own, and can be quantized by itself. */
static bool goes_by_expert(const slab *job) {
    const ql_tensor *stored = job->stored_importance;
    return (job->metric.is_by_expert || (stored && stored->elements > job->layer.inputs)) &&
           independent_rows(job->quantized, true) == 1;
}

/* Out of `total`. */
static int64_t rows_in_a_slab(const slab *job, int64_t total) {
    const int64_t unit = independent_rows(job->quantized, job->outcome->damage.is_weighed);
    const bool feeds_back = job->converter->feeds_back;
    const bool would_cut_rows =
        job->shape.rank == 2 && ql_lies_k_by_n(&job->quantized->scheme->scheme);
    if (unit == 0 || (feeds_back && would_cut_rows)) return total;
    if (goes_by_expert(job)) return 1;
    const int64_t unit_bytes = job->plain->bytes / total * unit;
    const int64_t fitting =
        job->converter->slab_bytes * (feeds_back ? FEEDBACK_SLABS : 1) / unit_bytes;
    const int64_t fewest = ql_ceil_div(ql_least_span(job->plain), unit_bytes);
    return ql_max(fitting, fewest) * unit;
}

static bool blame(const slab *job, const qloom_error *cause, qloom_error *error) {
    return QL_TENSOR_FAULT(error, job->input->path, job->plain->name, "%s", cause->message);
}

/* Moves the spans on to the next slab. The first is the largest, and sizes the buffers. */
static bool advance(slab *job, int64_t rows, int64_t total, qloom_error *error) {
    job->shape.extent[0] = rows;
    qloom_array arrays[QL_PARTS];
    qloom_error cause;
    if (!ql_weight_arrays(job->quantized, &job->shape, arrays, &cause))
        return blame(job, &cause, error);

    ql_tensor_span *span = &job->plain_span;
    span->first += span->bytes;
    span->bytes = job->plain->bytes / total * rows;
    job->count = span->bytes / job->plain->dtype->item_bytes;
    if (!job->floats) {
        const size_t bytes = (size_t)job->count * ql_type_size(job->type);
        job->floats = ql_allocate(bytes);
        job->turned = job->quantized->transposed ? ql_allocate(bytes) : job->floats;
    }
    for (int part = 0; part < QL_PARTS; part++) {
        if (!arrays[part].present) continue;
        span = &job->part_span[part];
        *span = (ql_tensor_span){job->quantized->part[part], span->first + span->bytes,
                                 (int64_t)arrays[part].bytes, false};
        if (!job->part[part]) job->part[part] = ql_allocate(arrays[part].bytes);
    }
    return true;
}

static bool run_kernel(const slab *job, const qloom_kernel *kernel, const void *in, void *out,
                       qloom_error *error) {
    qloom_call call = {.size = sizeof call, .shape = job->shape, .in = in, .out = out};
    if (in == job->floats) call.findings = &job->outcome->findings;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) call.field[field] = job->part[field];
    if (job->layer.inputs)
        call.field[QLOOM_IMPORTANCE] =
            job->converter->feeds_back ? job->metric.importance : job->importance;
    qloom_plan plan = {.size = sizeof plan};
    qloom_error cause;
    if (qloom_get_plan(kernel, &call, &plan, &cause) != QLOOM_OK) return blame(job, &cause, error);
    call.scratch = ql_allocate(plan.scratch_size);
    call.scratch_size = plan.scratch_size;
    const qloom_status status = qloom_run(kernel, &call, job->converter->parallel, &cause);
    free(call.scratch);
    return status == QLOOM_OK || blame(job, &cause, error);
}

static bool decode_exactly(slab *job, qloom_error *error) {
    if (!job->exact) job->exact = ql_allocate((size_t)job->count * sizeof *job->exact);
    return run_kernel(job, &job->to_f32, job->part[QL_DATA], job->exact, error);
}

static bool check_finite(const slab *job, qloom_error *error) {
    const ql_tensor *tensor = job->plain;
    const ql_tensor_span *span = &job->plain_span;
    int64_t index = ql_find_nonfinite(job->turned, job->type, job->count, job->converter->parallel);
    job->outcome->read_nonfinite |= index >= 0;
    if (index < 0 || !job->converter->check_finite) return true;
    index += span->first / tensor->dtype->item_bytes;
    qloom_shape position = tensor->shape;
    for (int axis = position.rank - 1; axis >= 0; axis--) {
        position.extent[axis] = index % tensor->shape.extent[axis];
        index /= tensor->shape.extent[axis];
    }
    return QL_TENSOR_FAULT(error, job->input->path, tensor->name,
                           "holds NaN or Inf%s at %s; leave it out with --exclude, or quantize it "
                           "anyway with --allow-nonfinite",
                           span->f64_as_f32 ? ", or a value too large for f32," : "",
                           ql_shape_label(&position).text);
}

/* A norm's outputs are about as large as its gains. */
static bool guess_importance(slab *job, const ql_tensor *gains, qloom_error *error) {
    if (job->importance) return true;
    if (!(job->importance = ql_read_bytes(gains, 0, gains->bytes, NULL, error))) return false;
    for (float *gain = job->importance; gain < job->importance + gains->elements; gain++)
        *gain = isfinite(*gain * *gain) ? *gain * *gain : 0;
    ql_normalize_importance(job->importance, gains->elements);
    job->outcome->damage.is_weighed = true;
    return true;
}

static int64_t first_expert(const slab *job) {
    return job->plain_span.first / (job->plain->bytes / ql_experts_in(&job->quantized->shape));
}

static bool read_importance(slab *job, qloom_error *error) {
    const int64_t expert = goes_by_expert(job) ? first_expert(job) : QL_ALL_EXPERTS;
    if (job->converter->gains) return guess_importance(job, job->converter->gains, error);
    if (!job->stored_importance)
        return expert == QL_ALL_EXPERTS || ql_choose_expert(&job->metric, expert, error);
    free(job->importance);
    job->importance = ql_read_importance(job->stored_importance, &job->layer, expert, error);
    return job->importance != NULL;
}

static bool feed_back(slab *job, qloom_error *error) {
    if (!job->converter->feeds_back || job->outcome->read_nonfinite) return true;
    ql_held held = {&job->quantized->scheme->scheme, job->shape,
                    .parallel = job->converter->parallel, .isa = job->converter->isa};
    for (int part = 0; part < QL_PARTS; part++) held.part[part] = job->part[part];
    if (!job->exact) job->exact = ql_allocate((size_t)job->count * sizeof *job->exact);
    ql_widen(job->exact, job->floats, job->type, 0, job->count);
    qloom_error cause;
    return ql_feed_back(&held, job->exact, &job->metric, first_expert(job), &cause) ||
           blame(job, &cause, error);
}

static bool quantize_slab(slab *job, qloom_error *error) {
    const qloom_parallel *parallel = job->converter->parallel;
    if (!ql_read_span(&job->plain_span, job->turned, parallel, error) || !check_finite(job, error))
        return false;
    if (job->quantized->transposed) {
        const qloom_shape shape = ql_turned_shape(job->shape, true);
        ql_exchange_axes(job->floats, job->turned, &shape, ql_type_size(job->type));
    }
    if (!read_importance(job, error) ||
        !run_kernel(job, &job->kernel, job->floats, job->part[QL_DATA], error) ||
        !feed_back(job, error))
        return false;
    for (int part = 0; part < QL_PARTS; part++)
        if (job->quantized->part[part] &&
            !ql_write_span(&job->part_span[part], job->part[part], parallel, error))
            return false;
    if (job->outcome->read_nonfinite) return true;
    if (!decode_exactly(job, error)) return false;
    ql_add_damage(&job->outcome->damage, job->floats, job->type, job->exact, job->count, parallel);
    return true;
}

static bool narrows_to_f16(const slab *job) {
    return job->type == QLOOM_F16 && job->quantized->dtype->type != QLOOM_F16;
}

/* Notes the largest finite weight, if the output's type may be too narrow for the slab. */
static bool watch_range(slab *job, qloom_error *error) {
    double *largest = &job->outcome->damage.largest_weight;
    const bool may_vanish = narrows_to_f16(job) && *largest < FAINTEST_F16;
    if (job->type == QLOOM_F32 ||
        (!may_vanish &&
         ql_find_nonfinite(job->floats, job->type, job->count, job->converter->parallel) < 0))
        return true;
    if (!decode_exactly(job, error)) return false;
    for (const float *value = job->exact; value < job->exact + job->count; value++)
        if (fabsf(*value) > *largest && isfinite(*value)) *largest = fabsf(*value);
    return true;
}

static bool check_range(const slab *job, qloom_error *error) {
    const double largest = job->outcome->damage.largest_weight;
    const bool overflows = largest >= ql_overflow_of(job->type);
    if (!overflows && (!narrows_to_f16(job) || largest == 0 || largest >= FAINTEST_F16))
        return true;
    return QL_TENSOR_FAULT(error, job->input->path, job->plain->name,
                           "weights of up to %.3g are too %s for %s; use --type f32", largest,
                           overflows ? "large" : "small", qloom_type_name(job->type));
}

static bool dequantize_slab(slab *job, qloom_error *error) {
    const qloom_parallel *parallel = job->converter->parallel;
    for (int part = 0; part < QL_PARTS; part++)
        if (job->part[part] &&
            !ql_read_span(&job->part_span[part], job->part[part], parallel, error))
            return false;
    if (!run_kernel(job, &job->kernel, job->part[QL_DATA], job->floats, error)) return false;
    if (job->quantized->transposed)
        ql_exchange_axes(job->turned, job->floats, &job->shape, ql_type_size(job->type));
    return watch_range(job, error) && ql_write_span(&job->plain_span, job->turned, parallel, error);
}

static bool run_slabs(slab *job, bool (*convert)(slab *, qloom_error *), qloom_error *error) {
    if (job->plain->elements == 0) return true;
    const int64_t total = job->shape.rank > 0 ? job->shape.extent[0] : 1;
    const int64_t step = rows_in_a_slab(job, total);
    bool ok = true;
    for (int64_t row = 0; ok && row < total; row += step) {
        announce(job->converter, row, total);
        ok = advance(job, ql_min(step, total - row), total, error) && convert(job, error);
    }
    if (job->turned != job->floats) free(job->turned);
    free(job->floats);
    free(job->exact);
    free(job->importance);
    for (int part = 0; part < QL_PARTS; part++) free(job->part[part]);
    return ok;
}

ql_layer ql_layer_of(const ql_weight *weight) {
    qloom_array arrays[QL_PARTS];
    const bool fits = ql_weight_arrays(weight, &weight->shape, arrays, NULL);
    const qloom_shape *along = &arrays[QLOOM_IMPORTANCE].shape;
    return (ql_layer){weight->name, fits && along->rank > 0 ? along->extent[0] : 0,
                      ql_experts_in(&weight->shape)};
}

static bool quantize_weight(slab *job, qloom_error *error) {
    const ql_converter *converter = job->converter;
    const ql_weight *weight = job->quantized;
    bool ok = true;
    job->layer = ql_layer_of(weight);
    if (converter->feeds_back) {
        const int axis = weight->shape.rank - (ql_lies_k_by_n(&weight->scheme->scheme) ? 2 : 1);
        const ql_layer layer = {weight->name, weight->shape.extent[axis],
                                ql_experts_in(&weight->shape)};
        ok = ql_read_metric(converter->importance, &layer, ql_feedback_run(&weight->scheme->scheme),
                            &job->metric, error);
    } else if (converter->importance && job->layer.inputs) {
        job->stored_importance = ql_find_importance(converter->importance, weight->name);
    }
    job->outcome->damage.is_weighed = job->stored_importance || converter->feeds_back;
    ok = ok && run_slabs(job, quantize_slab, error);
    ql_free_metric(&job->metric);
    return ok;
}

static bool transform(const ql_converter *converter, const ql_weight *from, const ql_weight *to,
                      ql_conversion *outcome, qloom_error *error) {
    const ql_weight *quantized = to->scheme ? to : from;
    const ql_tensor *plain = (to->scheme ? from : to)->part[QL_DATA];
    slab job = {.converter = converter,
                .quantized = quantized,
                .plain = plain,
                .input = from->part[QL_DATA]->home,
                .type = ql_working_type(plain->dtype),
                .outcome = outcome,
                .shape = quantized->shape,
                .plain_span = {.tensor = plain, .f64_as_f32 = plain->dtype->type == QLOOM_F64}};
    const qloom_scheme *scheme = &quantized->scheme->scheme;
    const qloom_lookup_options options = {.size = sizeof options, .isa = converter->isa};
    qloom_error cause;
    if (qloom_lookup(&job.kernel, scheme, to->scheme ? QLOOM_QUANTIZE : QLOOM_DEQUANTIZE, job.type,
                     &options, &cause) ||
        qloom_lookup(&job.to_f32, scheme, QLOOM_DEQUANTIZE, QLOOM_F32, &options, &cause))
        return blame(&job, &cause, error);
    outcome->isa = qloom_kernel_isa(&job.kernel);
    return to->scheme ? quantize_weight(&job, error)
                      : run_slabs(&job, dequantize_slab, error) && check_range(&job, error);
}

bool ql_ruined(const ql_conversion *outcome, const ql_weight *weight, qloom_error *how) {
    if (!outcome->isa || !weight->scheme || outcome->read_nonfinite) return false;
    return ql_overflowed(&outcome->damage, outcome->findings, how) ||
           ql_is_ruined(&outcome->damage, &weight->scheme->scheme, ql_working_type(weight->dtype),
                        how);
}

bool ql_convert_weight(const ql_converter *converter, const ql_weight *from, const ql_weight *to,
                       ql_conversion *outcome, qloom_error *error) {
    *outcome = (ql_conversion){0};
    if (!from->scheme != !to->scheme) return transform(converter, from, to, outcome, error);
    for (int part = 0; part < QL_PARTS; part++)
        if (from->part[part] && !copy_tensor(converter, from->part[part], to->part[part],
                                             &outcome->read_nonfinite, error))
            return false;
    return true;
}
