#include "interpreter/product.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "interpreter/evaluate.h"
#include "interpreter/numbers.h"

/* Decoding is the slow part, so each weight serves this many rows of A. */
enum { ROWS_AT_ONCE = 64 };

static float float_at(const void *floats, int64_t index) {
    float value;
    memcpy(&value, (const char *)floats + index * (int64_t)sizeof value, sizeof value);
    return value;
}

static int64_t rows_at_once(int64_t first, int64_t end) {
    return end - first < ROWS_AT_ONCE ? end - first : ROWS_AT_ONCE;
}

/* ---- Weights ---- */

typedef struct decoder {
    const qloom_weights *weights;
    bool transposed;
    ql_job job;
    ql_storage storage;
    ql_evaluator evaluator;
    ql_block block;
    ql_point element;
} decoder;

static void open_decoder(decoder *self, const ql_scheme *scheme, const ql_stored *stored,
                         bool transposed) {
    const qloom_weights *w = &stored->weights;
    const int64_t unit = scheme->format.unit_bytes;
    self->weights = w;
    self->transposed = transposed;
    self->job = (ql_job){.format = &scheme->format,
                         .op = QLOOM_DEQUANTIZE,
                         .type = QLOOM_F32,
                         .call.in = w->data,
                         .geometry = stored->geometry,
                         .in_stride = {stored->geometry.rank == 1 ? unit : w->stride, unit}};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        self->job.call.field[field] = (void *)w->field[field];
    self->storage = ql_storage_of(scheme, &self->job);
    self->block.index = -1;
    if (stored->geometry.elements > 0) ql_start_evaluator(&self->evaluator, &self->storage);
}

static double decode(decoder *self, int64_t n, int64_t k) {
    const ql_geometry *geometry = &self->job.geometry;
    const int64_t row = self->transposed ? k : n, col = self->transposed ? n : k;
    const int64_t cols = self->transposed ? self->weights->n : self->weights->k;
    self->element = geometry->rank == 1 ? (ql_point){{row * cols + col}} : (ql_point){{row, col}};

    int64_t index = 0;
    for (int axis = 0; axis < geometry->rank; axis++)
        index = index * geometry->grid[axis] + self->element.on[axis] / geometry->span[axis];
    if (index != self->block.index) {
        self->block = ql_block_at(&self->job, index);
        ql_enter_block(&self->evaluator, &self->block);
    }
    ql_enter_element(&self->evaluator, &self->element);
    return ql_evaluate(&self->evaluator, self->evaluator.program.decode);
}

void ql_interpret_repack(const ql_scheme *scheme, const ql_product *product,
                         const ql_stored *stored, int64_t begin, int64_t end, void *panels) {
    decoder weights;
    open_decoder(&weights, scheme, stored, product->transposed);
    for (int64_t n = begin; n < end; n++)
        for (int64_t k = 0; k < stored->weights.k; k++)
            ql_set_item(QLOOM_F32, panels, n * stored->weights.k + k, decode(&weights, n, k));
}

/* ---- Activations ---- */

void ql_interpret_codes(const ql_token *token, int64_t k, void *out) {
    for (int64_t i = 0; i < k; i++) {
        const double code = ql_item(token->is_signed ? QLOOM_I8 : QLOOM_U8, token->codes, i);
        const double zero = token->zeros ? ql_item(QLOOM_I32, token->zeros, i / token->block) : 0;
        const double scale = token->is_finite ? float_at(token->scales, i / token->block) : NAN;
        ql_set_item(QLOOM_F32, out, i, (code - zero) * scale);
    }
}

static float scale_for(float largest) {
    return fmaxf(largest / 127, FLT_MIN);
}

static float rounded(float value, float scale) {
    return rintf(value / scale) * scale;
}

void ql_round_activations(void *floats, int64_t count) {
    float largest = 0, largest_rest = 0;
    for (int64_t i = 0; i < count && !isnan(largest); i++)
        largest = isfinite(float_at(floats, i)) ? fmaxf(largest, fabsf(float_at(floats, i))) : NAN;
    const float scale = scale_for(largest);
    int64_t small = 0, large = 0;
    for (int64_t i = 0; i < count; i++) {
        const float value = float_at(floats, i), first = rounded(value, scale);
        if (value != 0) ++*(fabsf(value) < largest / 32 ? &small : &large);
        largest_rest = fmaxf(largest_rest, fabsf(value - first));
    }
    for (int64_t i = 0; i < count; i++) {
        const float value = float_at(floats, i), first = rounded(value, scale);
        const float second =
            small > 3 * large ? rounded(value - first, scale_for(largest_rest)) : 0;
        ql_set_item(QLOOM_F32, floats, i, isnan(largest) ? NAN : (double)first + second);
    }
}

static int64_t named_row(const int32_t *rows, int64_t i) {
    return rows ? (int64_t)ql_item(QLOOM_I32, rows, i) : i;
}

void ql_interpret_floats(const ql_product *product, const qloom_activations *a, const void *floats,
                         void *out) {
    const int64_t k = a->k;
    const int64_t block = ql_grouping_of(product->format).default_activation_block;
    for (int64_t i = 0; i < k; i++)
        ql_set_item(QLOOM_F32, out, i, ql_item(a->type, floats, named_row(a->columns, i)));
    for (int64_t i = 0; i < k && product->operand != QL_OPERAND_FLOATS; i += block)
        ql_round_activations((char *)out + i * (int64_t)sizeof(float), ql_min(block, k - i));
}

/* ---- Products ---- */

void ql_write_result(const ql_multiplication *job, int64_t m, int64_t n, double sum) {
    const qloom_matmul_call *call = job->call;
    char *row = (char *)call->c + named_row(call->c_rows, m) * job->c_stride;
    if (call->bias) sum += float_at(call->bias, n);
    if (call->accumulate) sum += ql_item(call->c_type, row, n);
    if (call->clamp && sum < call->clamp_min) sum = call->clamp_min;
    if (call->clamp && sum > call->clamp_max) sum = call->clamp_max;
    ql_set_item(call->c_type, row, n, (float)sum);
}

static void multiply_column(const ql_multiplication *job, decoder *weights, int64_t first,
                            int64_t rows, int64_t n) {
    const char *tokens[ROWS_AT_ONCE];
    double sums[ROWS_AT_ONCE] = {0};
    for (int64_t i = 0; i < rows; i++)
        tokens[i] = (const char *)job->tokens +
                    (size_t)named_row(job->call->a_rows, first + i) * job->token_stride;
    for (int64_t k = 0; k < job->k; k++) {
        const double weight =
            job->stored ? decode(weights, n, k) : float_at(job->panels, n * job->k + k);
        for (int64_t i = 0; i < rows; i++) sums[i] += weight * float_at(tokens[i], k);
    }
    for (int64_t i = 0; i < rows; i++) ql_write_result(job, first + i, n, sums[i]);
}

void ql_interpret_tile(const ql_scheme *scheme, const ql_multiplication *job, int64_t m_begin,
                       int64_t m_end, int64_t n_begin, int64_t n_end) {
    decoder weights;
    if (job->stored) open_decoder(&weights, scheme, job->stored, job->product->transposed);
    for (int64_t first = m_begin; first < m_end; first += ROWS_AT_ONCE)
        for (int64_t n = n_begin; n < n_end; n++)
            multiply_column(job, &weights, first, rows_at_once(first, m_end), n);
}

static void weigh_column(const ql_weighting *sum, decoder *weights, int64_t first, int64_t rows,
                         int64_t k) {
    double sums[ROWS_AT_ONCE] = {0};
    for (int64_t n = 0; n < weights->weights->n; n++) {
        const double weight = decode(weights, n, k);
        for (int64_t i = 0; i < rows; i++)
            sums[i] += weight * float_at(sum->a + (first + i) * sum->a_stride, n);
    }
    for (int64_t i = 0; i < rows; i++)
        ql_set_item(QLOOM_F32, sum->c + (first + i) * sum->c_stride, k, sums[i]);
}

void ql_interpret_weighting(const ql_scheme *scheme, const ql_stored *stored,
                            const ql_weighting *sum) {
    decoder weights;
    open_decoder(&weights, scheme, stored, false);
    for (int64_t first = 0; first < sum->m; first += ROWS_AT_ONCE)
        for (int64_t k = 0; k < stored->weights.k; k++)
            weigh_column(sum, &weights, first, rows_at_once(first, sum->m), k);
}
