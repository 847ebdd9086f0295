#include "measure/check/product_trial.h"

#include <math.h>
#include <string.h>

#include "api/matmul/matmul.h"
#include "interpreter/numbers.h"

/* ---- What to expect ---- */

static void expect_result(ql_product_trial *trial, int64_t i, int64_t j, bool whole) {
    const qloom_matmul_call *call = &trial->call;
    const int64_t n = call->w->n, k = call->w->k;
    const ql_values *a = &trial->activations->values, *w = &trial->weights->values;
    const float *token = a->at + ql_row_at(call->a_rows, i) * k;
    double sum = 0, magnitude = 0, reach = 0;
    for (int64_t at = 0; at < k; at++) {
        const double term = (double)token[at] * w->at[j * k + at];
        sum += term;
        magnitude += fabs(term);
        reach += fabs((double)token[at]) * trial->weights->reach[j * k + at];
    }
    const char *before = trial->c_before + ql_row_at(call->c_rows, i) * trial->c.stride;
    const double bias = call->bias ? call->bias[j] : 0;
    const double held = call->accumulate ? ql_item(call->c_type, before, j) : 0;
    const double added = fabs(bias) + fabs(held);

    double bound = ((double)k / 4 + 8) * 0x1p-23 * (trial->float_path ? magnitude : reach) +
                   0x1p-23 * added + trial->decode_rounding * reach;
    /* A kernel may sum levels and zero points apart, and either sum can be twice the reach. */
    const bool is_exact = whole && 2 * reach + added < 0x1p24 * a->quantum * w->quantum;
    if (is_exact && trial->decode_rounding == 0) bound = 0;

    double *ends[] = {&trial->least[i * n + j], &trial->greatest[i * n + j]};
    for (int end = 0; end < 2; end++) {
        double value = sum + bias + held + (end ? bound : -bound);
        if (call->clamp) value = fmin(fmax(value, call->clamp_min), call->clamp_max);
        *ends[end] = ql_number_value(call->c_type, ql_number_bits(call->c_type, (float)value));
    }
    if (!isfinite(reach)) *ends[0] = NAN;
}

static const int32_t *draw_indexes(ql_draw *draw, int64_t count, int64_t height, bool distinct) {
    size_t *order = ql_pool_take(draw->pool, (size_t)height * sizeof *order);
    int32_t *rows = ql_pool_take(draw->pool, (size_t)count * sizeof *rows);
    ql_shuffle(&draw->random, order, (size_t)height);
    for (int64_t i = 0; i < count; i++)
        rows[i] = (int32_t)(distinct ? order[i] : ql_random_below(&draw->random, (size_t)height));
    return rows;
}

static void draw_output(ql_product_trial *trial, ql_draw *draw) {
    qloom_matmul_call *call = &trial->call;
    const int64_t n = call->w->n;
    int64_t height = call->m;
    if (ql_one_in(&draw->random, 3)) {
        call->c_height = height += ql_random_between(&draw->random, 0, 3);
        call->c_rows = draw_indexes(draw, call->m, height, true);
    }
    call->c_type = ql_draw_float_type(draw);
    trial->c = ql_draw_rows(draw, height, n * (int64_t)ql_type_size(call->c_type));
    call->c = trial->c.data;
    call->c_stride = trial->c.stated_stride;
    call->accumulate = ql_one_in(&draw->random, 3);
    for (int64_t i = 0; call->accumulate && i < height * n; i++)
        ql_set_item(call->c_type, trial->c.data + i / n * trial->c.stride, i % n,
                    ql_draw_number(draw));
    trial->c_before = ql_pool_copy(draw->pool, trial->c.data, trial->c.size);
}

void ql_set_up_product(ql_product_trial *trial, ql_draw *draw) {
    const int64_t m = trial->activations->a.m, n = trial->weights->stored.n;
    qloom_matmul_call *call = &trial->call;
    *call = (qloom_matmul_call){.size = sizeof *call, .w = &trial->weights->stored, .m = m};
    if (ql_one_in(&draw->random, 3)) call->a_rows = draw_indexes(draw, m, m, false);
    draw_output(trial, draw);
    if (ql_one_in(&draw->random, 2)) {
        float *bias = ql_pool_take(draw->pool, (size_t)n * sizeof *bias);
        for (int64_t j = 0; j < n; j++) bias[j] = (float)ql_draw_number(draw);
        call->bias = bias;
    }
    call->clamp = ql_one_in(&draw->random, 5);
    call->clamp_min = -16;
    call->clamp_max = 256;

    trial->least = ql_pool_take(draw->pool, 2 * (size_t)(m * n) * sizeof(double));
    trial->greatest = trial->least + m * n;
    for (int64_t i = 0; i < m * n; i++) expect_result(trial, i / n, i % n, draw->whole);
}

/* ---- Ways to run it ---- */

typedef enum way { WHOLE, ON_THREADS, IN_TILES, WAYS } way;

typedef struct product_attempt {
    const ql_product_trial *trial;
    const qloom_matmul_kernel *kernel;
    bool repacks;
    way way;
    ql_draw *draw;
    qloom_matmul_info info;
    qloom_weights repacked;
    qloom_matmul_call call;
    qloom_status status;
} product_attempt;

static void *take_dirty(ql_draw *draw, size_t size) {
    const size_t unaligned = size + ql_one_in(&draw->random, 4);
    return memset(ql_pool_take(draw->pool, unaligned), 0xFF, unaligned);
}

/* Where the range that ends at `end` begins. Going backwards shows up writes past a range. */
static int64_t draw_begin(ql_draw *draw, int64_t end, int64_t granule) {
    return (int64_t)ql_random_below(&draw->random, (size_t)ql_ceil_div(end, granule)) * granule;
}

static qloom_status read_back(const product_attempt *run) {
    const qloom_weights *w = &run->repacked;
    const int32_t row = (int32_t)ql_random_below(&run->draw->random, (size_t)w->n);
    float *floats = take_dirty(run->draw, (size_t)w->k * sizeof *floats);
    QL_TRY(qloom_gather_repacked_rows(run->kernel, w, &row, 1, floats, 0, run->draw->error));
    if (memcmp(floats, run->trial->weights->values.at + row * w->k,
               (size_t)w->k * sizeof *floats) == 0)
        return QLOOM_OK;
    return ql_fail(run->draw->error, QLOOM_WRONG_RESULT, "row %d differs once repacked", row);
}

static qloom_status repack(product_attempt *run) {
    const qloom_weights *stored = run->call.w;
    const size_t size = qloom_repacked_size(run->kernel, stored->n, stored->k);
    void *buffer = take_dirty(run->draw, size);
    for (int64_t end = stored->n, begin = 0; end > 0; end = begin) {
        if (run->way == IN_TILES) begin = draw_begin(run->draw, end, run->info.n_granule);
        QL_TRY(qloom_repack(run->kernel, stored, begin, end, buffer, size, run->draw->error));
    }
    run->repacked =
        (qloom_weights){sizeof *stored, stored->n, stored->k, buffer, .data_size = size};
    run->call.w = &run->repacked;
    return run->way == WHOLE ? read_back(run) : QLOOM_OK;
}

static qloom_status prepare(product_attempt *run) {
    const qloom_activations *a = &run->trial->activations->a;
    const size_t size = qloom_prepared_size(run->kernel, a->m, a->k);
    void *buffer = take_dirty(run->draw, size);
    for (int64_t end = a->m, begin = 0; end > 0; end = begin) {
        begin = draw_begin(run->draw, end, run->info.m_granule);
        QL_TRY(qloom_prepare(run->kernel, a, begin, end, buffer, size, run->draw->error));
    }
    run->call.prepared = buffer;
    run->call.prepared_size = size;
    return QLOOM_OK;
}

static qloom_status run_tiles(product_attempt *run) {
    for (int64_t m_end = run->call.m, m_begin = 0; m_end > 0; m_end = m_begin) {
        m_begin = draw_begin(run->draw, m_end, run->info.m_granule);
        for (int64_t n_end = run->call.w->n, n_begin = 0; n_end > 0; n_end = n_begin) {
            n_begin = draw_begin(run->draw, n_end, run->info.n_granule);
            QL_TRY(qloom_matmul_tile(run->kernel, &run->call, m_begin, m_end, n_begin, n_end,
                                     run->draw->error));
        }
    }
    return QLOOM_OK;
}

enum { WORKERS = 3 };

static void run_backwards(void *context, qloom_task *task, void *argument, size_t count) {
    (void)context;
    while (count-- > 0) task(argument, count, count % WORKERS);
}

static qloom_status multiply(product_attempt *run) {
    static const qloom_parallel threads = {sizeof threads, run_backwards, NULL, WORKERS};
    qloom_matmul_call *call = &run->call;
    QL_TRY(qloom_get_matmul_info(run->kernel, &run->info, run->draw->error));
    if (run->repacks) QL_TRY(repack(run));
    if (run->way == IN_TILES)
        QL_TRY(prepare(run));
    else
        call->a = &run->trial->activations->a;
    const bool shared = run->way == ON_THREADS;
    call->scratch_size = qloom_matmul_scratch_size(run->kernel, call, shared ? WORKERS : 1);
    call->scratch = take_dirty(run->draw, call->scratch_size);
    if (run->way == IN_TILES) return run_tiles(run);
    return qloom_matmul(run->kernel, call, shared ? &threads : NULL, run->draw->error);
}

static void run_attempt(void *argument) {
    product_attempt *run = argument;
    run->status = multiply(run);
}

static qloom_status survive(void (*function)(void *), void *argument, qloom_error *error) {
    const int crash = ql_trap_crash(function, argument);
    if (!crash) return QLOOM_OK;
    return ql_fail(error, QLOOM_WRONG_RESULT,
                   "crashed with signal %d, as it would past a buffer's end", crash);
}

/* ---- Verdicts ---- */

/* Puts back what each result replaced, after which C must be as it was. */
static qloom_status check_bound(const ql_product_trial *trial, qloom_error *error) {
    const qloom_matmul_call *call = &trial->call;
    const int64_t n = call->w->n;
    for (int64_t i = 0; i < call->m; i++) {
        const int64_t row = ql_row_at(call->c_rows, i) * trial->c.stride;
        const bool is_spoilt = ql_row_at(call->a_rows, i) == trial->activations->spoilt_row;
        for (int64_t j = 0; j < n; j++) {
            const double value = ql_item(call->c_type, trial->c.data + row, j);
            const double least = trial->least[i * n + j], greatest = trial->greatest[i * n + j];
            if (is_spoilt && isfinite(value) && !call->clamp)
                return ql_fail(error, QLOOM_WRONG_RESULT,
                               "result [%lld, %lld] is %.9g, of activations that are not finite",
                               (long long)i, (long long)j, value);
            /* A decode formula may divide by a stored zero, and the bound is for finite weights. */
            if (!is_spoilt && !isnan(least) && !(value >= least && value <= greatest))
                return ql_fail(error, QLOOM_WRONG_RESULT,
                               "result [%lld, %lld] is %.9g, and should be from %.9g to %.9g",
                               (long long)i, (long long)j, value, least, greatest);
        }
        memcpy(trial->c.data + row, trial->c_before + row, (size_t)n * ql_type_size(call->c_type));
    }
    if (memcmp(trial->c.data, trial->c_before, trial->c.size) == 0) return QLOOM_OK;
    return ql_fail(error, QLOOM_WRONG_RESULT, "it wrote to C outside the results");
}

/* Which NaN comes out depends on the order of an instruction's operands. */
static void make_nan_plain(const ql_product_trial *trial) {
    const qloom_matmul_call *call = &trial->call;
    for (int64_t i = 0; i < call->m; i++) {
        char *row = trial->c.data + ql_row_at(call->c_rows, i) * trial->c.stride;
        for (int64_t j = 0; j < call->w->n; j++)
            if (isnan(ql_item(call->c_type, row, j))) ql_set_item(call->c_type, row, j, NAN);
    }
}

static qloom_status judge(product_attempt *run, char *first_result) {
    const ql_product_trial *trial = run->trial;
    qloom_error *error = run->draw->error;
    memcpy(trial->c.data, trial->c_before, trial->c.size);
    QL_TRY(survive(run_attempt, run, error));
    QL_TRY(run->status);
    make_nan_plain(trial);
    if (!run->repacks && run->way == WHOLE) {
        memcpy(first_result, trial->c.data, trial->c.size);
        return check_bound(trial, error);
    }
    if (memcmp(first_result, trial->c.data, trial->c.size) == 0) return QLOOM_OK;
    QL_TRY(check_bound(trial, error));
    return ql_fail(error, QLOOM_WRONG_RESULT,
                   "the bits differ from those of stored weights, whole");
}

static qloom_status describe_failure(const product_attempt *run, qloom_status status) {
    static const char *const ways[] = {"whole", "on threads", "in tiles"};
    const qloom_matmul_call *call = &run->trial->call;
    const qloom_error cause = *run->draw->error;
    return ql_fail(run->draw->error, status, "%s to %s, %s, %s%s%s%s%s%s: %s",
                   qloom_type_name(run->trial->activations->a.type), qloom_type_name(call->c_type),
                   run->repacks ? "repacked" : "stored", ways[run->way],
                   call->a_rows ? ", a_rows" : "", call->c_rows ? ", c_rows" : "",
                   call->bias ? ", bias" : "", call->accumulate ? ", accumulate" : "",
                   call->clamp ? ", clamp" : "", cause.message);
}

qloom_status ql_try_product(const ql_product_trial *trial, const qloom_matmul_kernel *stored,
                            const qloom_matmul_kernel *repacked, ql_draw *draw, size_t *calls) {
    char *first_result = ql_pool_take(draw->pool, trial->c.size);
    const size_t mark = draw->pool->used;
    for (int turn = 0; turn < 2 * WAYS; turn++, ++*calls) {
        const bool repacks = turn % 2;
        product_attempt run = {trial,
                               repacks ? repacked : stored,
                               repacks,
                               (way)(turn / 2),
                               draw,
                               .info.size = sizeof run.info,
                               .call = trial->call};
        const qloom_status status = judge(&run, first_result);
        if (status != QLOOM_OK) return describe_failure(&run, status);
        draw->pool->used = mark;
    }
    return QLOOM_OK;
}

/* ---- Rows ---- */

typedef struct rows_attempt {
    const ql_drawn_weights *weights;
    const qloom_kernel *kernel;
    ql_draw *draw;
    qloom_status status;
} rows_attempt;

static qloom_status try_gather(const rows_attempt *run) {
    enum { COUNT = 9 };
    const qloom_weights *w = &run->weights->stored;
    const size_t row_bytes = (size_t)w->k * sizeof(float);
    int32_t rows[COUNT];
    for (int i = 0; i < COUNT; i++) {
        const bool follows = i > 0 && rows[i - 1] + 1 < w->n && !ql_one_in(&run->draw->random, 3);
        rows[i] =
            follows ? rows[i - 1] + 1 : (int32_t)ql_random_below(&run->draw->random, (size_t)w->n);
    }
    const ql_drawn_rows out = ql_draw_rows(run->draw, COUNT, (int64_t)row_bytes);
    QL_TRY(qloom_gather_rows(run->kernel, w, rows, COUNT, out.data, out.stated_stride,
                             run->draw->error));
    for (int i = 0; i < COUNT; i++)
        if (memcmp(out.data + i * out.stride, run->weights->values.at + rows[i] * w->k,
                   row_bytes) != 0)
            return ql_fail(run->draw->error, QLOOM_WRONG_RESULT, "gathered row %d differs",
                           rows[i]);
    return QLOOM_OK;
}

static qloom_status try_weighted_sums(const rows_attempt *run) {
    const qloom_weights *w = &run->weights->stored;
    const int64_t m = ql_random_between(&run->draw->random, 1, 3);
    const ql_drawn_rows a = ql_draw_rows(run->draw, m, w->n * (int64_t)sizeof(float));
    const ql_drawn_rows c = ql_draw_rows(run->draw, m, w->k * (int64_t)sizeof(float));
    for (int64_t i = 0; i < m * w->n; i++)
        ql_set_item(QLOOM_F32, a.data + i / w->n * a.stride, i % w->n, ql_draw_number(run->draw));
    QL_TRY(qloom_mix_rows(run->kernel, w, (const void *)a.data, a.stated_stride, m, (void *)c.data,
                          c.stated_stride, run->draw->error));

    for (int64_t at = 0; at < m * w->k; at++) {
        const int64_t i = at / w->k, j = at % w->k;
        double sum = 0, magnitude = 0;
        for (int64_t row = 0; row < w->n; row++) {
            const double term = ql_item(QLOOM_F32, a.data + i * a.stride, row) *
                                run->weights->values.at[row * w->k + j];
            sum += term;
            magnitude += fabs(term);
        }
        const double value = ql_item(QLOOM_F32, c.data + i * c.stride, j);
        if (!(fabs(value - sum) <= (double)w->n * 0x1p-23 * magnitude))
            return ql_fail(run->draw->error, QLOOM_WRONG_RESULT,
                           "[%lld, %lld] of the transposed product is %.9g, not %.9g", (long long)i,
                           (long long)j, value, sum);
    }
    return QLOOM_OK;
}

static void run_rows(void *argument) {
    rows_attempt *run = argument;
    run->status = try_gather(run);
    if (run->status == QLOOM_OK) run->status = try_weighted_sums(run);
}

qloom_status ql_try_rows(const ql_drawn_weights *weights, const qloom_kernel *kernel, ql_draw *draw,
                         size_t *calls) {
    rows_attempt run = {weights, kernel, draw, QLOOM_OK};
    QL_TRY(survive(run_rows, &run, draw->error));
    if (run.status == QLOOM_BAD_SCHEME) return QLOOM_OK;
    *calls += 2;
    return run.status;
}
