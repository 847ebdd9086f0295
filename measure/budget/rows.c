/* Some rows of a weight, to try schemes on. */
#include <stdlib.h>

#include "base/counts.h"
#include "measure/budget/budget.h"
#include "models/containers/span.h"
#include "models/memory.h"
#include "models/plan/damage.h"
#include "scheme/scheme.h"

enum { READ_BYTES = 8 << 20 };

/* ---- Reading ---- */

/* A run of a tensor's rows, or of its elements. */
typedef struct index_run {
    int64_t first, count;
} index_run;

/* Takes what it wants of `all` from `stored`, which holds `elements`. */
static void take_rows(ql_some_rows *some, const ql_planned *tensor, index_run all,
                      const void *stored, qloom_type type, index_run elements) {
    const int64_t k = some->inputs, last = tensor->shape.extent[tensor->shape.rank - 1];
    const bool runs_down = tensor->axis < tensor->shape.rank - 1;
    const int64_t pitch = runs_down ? last : 1;
    for (int64_t i = 0; i < some->rows; i++) {
        const int64_t row = all.first + (2 * i + 1) * all.count / (2 * some->rows);
        const int64_t start =
            (runs_down ? row / last * last * k + row % last : row * k) - elements.first;
        for (int64_t input = ql_ceil_div(ql_max(-start, 0), pitch);
             input < k && start + input * pitch < elements.count; input++)
            ql_widen(&some->weights[i * k + input], stored, type, start + input * pitch, 1);
    }
}

bool ql_read_rows(ql_some_rows *some, const ql_planned *tensor, const ql_tensor *source,
                  int64_t expert, int64_t most, const qloom_parallel *parallel,
                  qloom_error *error) {
    const ql_layer layer = ql_planned_layer(tensor);
    const int64_t k = layer.inputs, item = source->dtype->item_bytes;
    const int64_t count = source->elements / k / (expert == QL_ALL_EXPERTS ? 1 : layer.experts);
    const index_run all = {ql_max(expert, 0) * count, count};
    const int64_t step = ql_min(ql_round_up(READ_BYTES, ql_least_span(source)), source->bytes);
    const qloom_type type = ql_working_type(source->dtype);
    *some = (ql_some_rows){.rows = ql_min(count, most), .inputs = k};
    some->weights = ql_allocate(2 * (size_t)(some->rows * k) * sizeof(float));
    some->turned = some->weights + some->rows * k;

    void *stored = ql_allocate((size_t)step);
    bool ok = true;
    const int64_t begin = all.first * k * item, end = begin + count * k * item;
    for (int64_t first = begin - begin % step; ok && first < end; first += step) {
        const ql_tensor_span span = {source, first, ql_min(step, source->bytes - first),
                                     source->dtype->type == QLOOM_F64};
        const index_run elements = {first / item, span.bytes / item};
        ok = ql_read_span(&span, stored, parallel, error) &&
             (ql_find_nonfinite(stored, type, elements.count, parallel) < 0 ||
              QL_TENSOR_FAULT(error, source->home->path, source->name,
                              "holds NaN or Inf; leave it out with --exclude"));
        if (ok) take_rows(some, tensor, all, stored, type, elements);
    }
    free(stored);
    if (ok)
        ql_exchange_axes(some->turned, some->weights, &(qloom_shape){2, {some->rows, k}},
                         sizeof(float));
    return ok;
}

/* ---- There and back ---- */

bool ql_quantize_rows(const ql_some_rows *some, const float *importance, ql_held *held) {
    const bool runs_down = ql_lies_k_by_n(held->scheme);
    held->shape = ql_turned_shape((qloom_shape){2, {some->rows, some->inputs}}, runs_down);
    qloom_sizes sizes = {.size = sizeof sizes};
    if (qloom_get_sizes(held->scheme, QLOOM_F32, &held->shape, 0, &sizes, NULL)) return false;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sizes.field[field].present && !sizes.field[field].is_inline)
            held->part[field] = ql_allocate(sizes.field[field].bytes);
    held->part[QL_DATA] = ql_allocate(sizes.data.bytes);

    ql_held weighed = *held;
    if (ql_scheme_of(held->scheme)->format.weighs)
        weighed.part[QLOOM_IMPORTANCE] = (void *)importance;
    return ql_run_held(&weighed, QLOOM_QUANTIZE, runs_down ? some->turned : some->weights,
                       held->part[QL_DATA], NULL);
}

bool ql_decode_rows(const ql_some_rows *some, const ql_held *held, float *decoded) {
    if (!ql_lies_k_by_n(held->scheme))
        return ql_run_held(held, QLOOM_DEQUANTIZE, held->part[QL_DATA], decoded, NULL);
    float *turned = ql_allocate((size_t)(some->rows * some->inputs) * sizeof *turned);
    const bool ok = ql_run_held(held, QLOOM_DEQUANTIZE, held->part[QL_DATA], turned, NULL);
    if (ok) ql_exchange_axes(decoded, turned, &held->shape, sizeof *turned);
    free(turned);
    return ok;
}

void ql_release_held(ql_held *held) {
    for (int part = 0; part < QL_PARTS; part++) free(held->part[part]);
}
