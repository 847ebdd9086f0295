/* Checks a product, and divides it between the host's threads. */
#include "api/matmul/matmul.h"
#include "base/float_mode.h"
#include "interpreter/product.h"

enum {
    TASKS_PER_WORKER = 4,
    LEAST_TASK_ROWS = 16,            /* of A: fewer do not repay reading the weights again */
    LEAST_SHARED_PRODUCTS = 1 << 17, /* less work than this does not repay waking a thread */
    LEAST_SHARED_ACTIVATIONS = 1 << 15
};

typedef struct checked_call {
    ql_matmul kernel;
    qloom_matmul_call call;
    ql_stored weights;
    ql_preparation preparation; /* its size is 0 if A is prepared already */
    int64_t a_height;
    ql_multiplication job;
} checked_call;

/* ---- Scratch ---- */

static uint64_t worker_scratch(const ql_matmul *kernel, int64_t k) {
    if (!kernel->product.codelets || k == 0) return 0;
    const uint64_t bytes = ql_product_scratch(&kernel->product, k);
    return bytes > PTRDIFF_MAX ? bytes : ql_whole_lines(bytes);
}

/* Each worker's part begins on a cache line. SIZE_MAX if that is too much. */
static size_t scratch_size(const ql_matmul *kernel, int64_t k, size_t prepared, size_t workers) {
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(worker_scratch(kernel, k), workers, &bytes) ||
        bytes > PTRDIFF_MAX / 2)
        return SIZE_MAX;
    return prepared + (size_t)(bytes ? bytes + QL_CACHE_LINE - 1 : 0);
}

static void *scratch_of(const checked_call *self, size_t worker) {
    const size_t each = (size_t)worker_scratch(&self->kernel, self->job.k);
    if (each == 0) return NULL;
    char *start = (char *)self->call.scratch + self->preparation.size;
    return start + (-(uintptr_t)start % QL_CACHE_LINE) + worker * each;
}

size_t qloom_matmul_scratch_size(const qloom_matmul_kernel *kernel, const qloom_matmul_call *call,
                                 size_t workers) {
    ql_matmul opened;
    qloom_matmul_call ours;
    qloom_weights w;
    qloom_activations a;
    if (ql_open_matmul(kernel, &opened, NULL) ||
        ql_read_sized(&ours, sizeof ours, call, "", NULL) ||
        ql_read_sized(&w, sizeof w, ours.w, "", NULL) || ql_check_matrix("", w.n, w.k, NULL) ||
        (ours.a && ql_read_sized(&a, sizeof a, ours.a, "", NULL)))
        return 0;
    const size_t prepared = ours.a ? ql_prepared_size(&opened, a.m, a.k) : 0;
    const size_t bytes = scratch_size(&opened, w.k, prepared, workers ? workers : 1);
    return bytes == SIZE_MAX ? 0 : bytes;
}

/* ---- Checks ---- */

static qloom_status accept_weights(checked_call *self, qloom_error *error) {
    const ql_product *product = &self->kernel.product;
    const qloom_weights *w = &self->weights.weights;
    if (product->repacked) {
        QL_TRY(ql_accept_repacked(&self->weights, &self->kernel, self->call.w, error));
        self->job.panels = (const char *)w->data + sizeof(ql_tag);
        if (ql_keeps_records(product)) {
            self->weights = ql_kept_records(product, self->job.panels, w->n, w->k);
            self->job.stored = &self->weights;
        }
    } else {
        QL_TRY(ql_accept_stored(&self->weights, product->format, product->transposed, self->call.w,
                                error));
        self->job.stored = &self->weights;
    }
    self->job.n = w->n;
    self->job.k = w->k;
    return QLOOM_OK;
}

static qloom_status accept_prepared(const checked_call *self, ql_tag *tag, qloom_error *error) {
    const qloom_matmul_call *call = &self->call;
    QL_TRY(ql_read_tag(call->prepared, call->prepared_size, QL_PREPARED,
                       self->kernel.activation_layout, tag, error));
    const size_t needed = ql_prepared_size(&self->kernel, tag->rows, tag->k);
    return ql_check_room("the buffer of prepared activations", call->prepared, call->prepared_size,
                         needed ? needed : SIZE_MAX, error);
}

static qloom_status accept_activations(checked_call *self, qloom_error *error) {
    const qloom_matmul_call *call = &self->call;
    if (!call->a == !call->prepared)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "set either call.a or call.prepared; %s set",
                       call->a ? "both are" : "neither is");
    ql_tag shape;
    self->preparation.size = 0;
    if (call->prepared) {
        QL_TRY(accept_prepared(self, &shape, error));
    } else {
        QL_TRY(ql_accept_activations(&self->preparation, &self->kernel, call->a, error));
        shape = (ql_tag){.rows = self->preparation.a.m, .k = self->preparation.a.k};
    }
    self->a_height = shape.rows;
    if (shape.k != self->job.k)
        return ql_fail(error, QLOOM_BAD_SHAPE, "K differs: it is %lld in A and %lld in W",
                       (long long)shape.k, (long long)self->job.k);
    if (!call->a_rows && call->m > shape.rows)
        return ql_fail(error, QLOOM_BAD_SHAPE, "call.m is %lld, but A has only %lld rows",
                       (long long)call->m, (long long)shape.rows);
    return QLOOM_OK;
}

static qloom_status accept_output(checked_call *self, qloom_error *error) {
    const qloom_matmul_call *call = &self->call;
    const int64_t n = self->job.n, height = call->c_rows ? call->c_height : call->m;
    QL_TRY(ql_check_float_type(call->c_type, error));
    QL_TRY(ql_check_matrix("the product", call->m, n, error));
    QL_TRY(ql_check_matrix("C", height, n, error));
    self->job.c_stride = call->c_stride;
    QL_TRY(ql_accept_stride("C", height, n * (int64_t)ql_type_size(call->c_type),
                            &self->job.c_stride, error));
    if (!call->c && call->m > 0 && n > 0)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "call.c is NULL; it must point to the output");
    if (call->clamp && !(call->clamp_min <= call->clamp_max))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "clamp_min, %g, must be at most clamp_max, %g",
                       call->clamp_min, call->clamp_max);
    return QLOOM_OK;
}

static qloom_status accept_call(checked_call *self, const qloom_matmul_kernel *kernel,
                                const qloom_matmul_call *theirs, size_t workers,
                                qloom_error *error) {
    const qloom_matmul_call *call = &self->call;
    self->job = (ql_multiplication){.product = &self->kernel.product, .call = call};
    QL_TRY(ql_open_matmul(kernel, &self->kernel, error));
    QL_TRY(ql_read_sized(&self->call, sizeof self->call, theirs, "qloom_matmul_call", error));
    QL_TRY(accept_weights(self, error));
    QL_TRY(accept_activations(self, error));
    QL_TRY(accept_output(self, error));
    QL_TRY(ql_check_room("the scratch", call->scratch, call->scratch_size,
                         scratch_size(&self->kernel, self->job.k, self->preparation.size, workers),
                         error));
    self->job.tokens = (const char *)(call->a ? call->scratch : call->prepared) + sizeof(ql_tag);
    self->job.token_stride = (size_t)ql_prepared_stride(&self->kernel, self->job.k);
    return QLOOM_OK;
}

/* Marks rows in a bitmap, a window of them at a time. */
static qloom_status check_distinct(const int32_t *rows, int64_t begin, int64_t end,
                                   qloom_error *error) {
    enum { WINDOW = 8192 };
    for (int64_t low = 0, next = 0; low < INT64_MAX; low = next) {
        uint8_t seen[WINDOW / 8] = {0};
        next = INT64_MAX;
        for (int64_t i = begin; i < end; i++) {
            const int64_t row = ql_row_at(rows, i), bit = row - low;
            if (bit >= WINDOW) next = ql_min(next, row);
            if (bit < 0 || bit >= WINDOW) continue;
            if (seen[bit / 8] >> bit % 8 & 1)
                return ql_fail(error, QLOOM_BAD_ARGUMENT,
                               "c_rows names row %lld twice; use two calls, and accumulate",
                               (long long)row);
            seen[bit / 8] |= (uint8_t)(1 << bit % 8);
        }
    }
    return QLOOM_OK;
}

static qloom_status check_indexes(const checked_call *self, int64_t begin, int64_t end,
                                  qloom_error *error) {
    const qloom_matmul_call *call = &self->call;
    if (call->a_rows)
        QL_TRY(ql_check_rows("a_rows", call->a_rows, begin, end, self->a_height, error));
    if (!call->c_rows) return QLOOM_OK;
    QL_TRY(ql_check_rows("c_rows", call->c_rows, begin, end, call->c_height, error));
    return check_distinct(call->c_rows, begin, end, error);
}

/* ---- Tiles ---- */

static void multiply_tile(const checked_call *self, int64_t m_begin, int64_t m_end, int64_t n_begin,
                          int64_t n_end, size_t worker) {
    if (m_begin == m_end || n_begin == n_end) return;
    QL_DEFAULT_FLOAT_MODE();
    if (self->kernel.product.codelets && self->job.k > 0)
        ql_multiply(&self->job, m_begin, m_end, n_begin, n_end, scratch_of(self, worker));
    else
        ql_interpret_tile(self->kernel.weights, &self->job, m_begin, m_end, n_begin, n_end);
}

qloom_status qloom_matmul_tile(const qloom_matmul_kernel *kernel, const qloom_matmul_call *call,
                               int64_t m_begin, int64_t m_end, int64_t n_begin, int64_t n_end,
                               qloom_error *error) {
    checked_call self;
    QL_TRY(accept_call(&self, kernel, call, 1, error));
    if (self.call.a)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "a tile needs call.prepared, not call.a; call qloom_prepare first");
    QL_TRY(ql_check_range("the product", m_begin, m_end, self.call.m, 1, error));
    QL_TRY(ql_check_range("W", n_begin, n_end, self.job.n, self.kernel.n_granule, error));
    QL_TRY(check_indexes(&self, m_begin, m_end, error));
    multiply_tile(&self, m_begin, m_end, n_begin, n_end, 0);
    return QLOOM_OK;
}

/* ---- The whole product ---- */

/* `count` rows in `parts` ranges of nearly equal numbers of granules. */
typedef struct split {
    int64_t count, granule, parts;
} split;

static split split_of(int64_t count, int64_t granule, int64_t most_parts) {
    return (split){count, granule, ql_min(ql_ceil_div(count, granule), most_parts)};
}

static int64_t part_begin(split rows, int64_t part) {
    const int64_t granules = ql_ceil_div(rows.count, rows.granule);
    return ql_min(granules * part / rows.parts * rows.granule, rows.count);
}

typedef struct shared_work {
    const checked_call *call;
    split m, n;
} shared_work;

static void prepare_part(void *argument, size_t index, size_t worker) {
    const shared_work *work = argument;
    (void)worker;
    ql_prepare_rows(&work->call->preparation, part_begin(work->m, (int64_t)index),
                    part_begin(work->m, (int64_t)index + 1), work->call->call.scratch);
}

static void multiply_part(void *argument, size_t index, size_t worker) {
    const shared_work *work = argument;
    const int64_t m = (int64_t)index / work->n.parts, n = (int64_t)index % work->n.parts;
    multiply_tile(work->call, part_begin(work->m, m), part_begin(work->m, m + 1),
                  part_begin(work->n, n), part_begin(work->n, n + 1), worker);
}

static int64_t tasks_for(const qloom_parallel *parallel, double work, int least_work) {
    enum { MOST_WORKERS = 4096 };
    if (!parallel || parallel->workers < 2 || work < least_work) return 1;
    return TASKS_PER_WORKER *
           (int64_t)(parallel->workers < MOST_WORKERS ? parallel->workers : MOST_WORKERS);
}

static void run_parts(const qloom_parallel *parallel, qloom_task *task, shared_work *work) {
    const size_t count = (size_t)(work->m.parts * work->n.parts);
    if (count > 1)
        parallel->run(parallel->context, task, work, count);
    else
        task(work, 0, 0);
}

static void prepare_all(const checked_call *self, const qloom_parallel *parallel) {
    const qloom_activations *a = &self->preparation.a;
    const int64_t tasks = tasks_for(parallel, (double)(a->m * a->k), LEAST_SHARED_ACTIVATIONS);
    shared_work work = {self, split_of(a->m, 1, tasks), .n.parts = 1};
    run_parts(parallel, prepare_part, &work);
}

static void multiply_all(const checked_call *self, const qloom_parallel *parallel) {
    const int64_t m = self->call.m, n = self->job.n;
    const int64_t tasks =
        tasks_for(parallel, (double)(m * n) * (double)self->job.k, LEAST_SHARED_PRODUCTS);
    shared_work work = {self, .n = split_of(n, self->kernel.n_granule, tasks)};
    work.m = split_of(m, LEAST_TASK_ROWS, ql_ceil_div(tasks, work.n.parts));
    run_parts(parallel, multiply_part, &work);
}

qloom_status qloom_matmul(const qloom_matmul_kernel *kernel, const qloom_matmul_call *call,
                          const qloom_parallel *parallel, qloom_error *error) {
    checked_call self;
    QL_TRY(ql_check_parallel(parallel, error));
    QL_TRY(accept_call(&self, kernel, call, parallel ? parallel->workers : 1, error));
    QL_TRY(check_indexes(&self, 0, self.call.m, error));
    if (self.call.a && self.a_height > 0) prepare_all(&self, parallel);
    if (self.call.m > 0 && self.job.n > 0) multiply_all(&self, parallel);
    return QLOOM_OK;
}
