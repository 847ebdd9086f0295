/* Rows of stored weights, dequantized through views: gathers, and weighted sums. */
#include <string.h>

#include "api/matmul/matmul.h"
#include "base/float_mode.h"
#include "interpreter/interpreter.h"
#include "interpreter/product.h"
#include "tensor/driver.h"
#include "tensor/worker.h"

enum { STACK_FLOATS = 4096 };

/* ---- Views ---- */

void ql_view_rows(ql_format *format) {
    if (format->axis == QL_FLAT) format->axis = format->last_axis = -1;
    format->pack_axis = -1;
    ql_allow_tails(format);
}

void ql_start_view(ql_job *job, const ql_format *format, qloom_op op, qloom_type type, int64_t rows,
                   int64_t cols) {
    *job = (ql_job){.format = format,
                    .op = op,
                    .type = type,
                    .call = {.size = sizeof job->call, .shape = {2, {rows, cols}}}};
    (void)ql_resolve(format, &job->call.shape, 0, &job->geometry, NULL);
    const int64_t item = (int64_t)ql_type_size(op == QLOOM_UNPACK ? format->code_type : type);
    job->in_stride[1] = op == QLOOM_QUANTIZE ? item : format->unit_bytes;
    job->out_stride[1] = op == QLOOM_QUANTIZE ? format->unit_bytes : item;
}

void ql_run_view(const ql_scheme *scheme, const ql_codelets *codelets, ql_job *job) {
    if (codelets)
        (void)ql_run_job(codelets, job, NULL, NULL); /* it needs no scratch, so it cannot fail */
    else
        ql_interpret(scheme, job);
}

/* ---- Stored rows ---- */

typedef struct stored_rows {
    ql_kernel kernel;
    ql_format format, view;
    ql_stored stored;
    ql_geometry grid; /* as views see the whole matrix */
} stored_rows;

/* The bytes of a field that the first `blocks` blocks of a row take. */
static int64_t field_bytes(const ql_format *format, int field, int64_t blocks) {
    const ql_field_format *stored = &format->field[field];
    if (stored->per_tensor) return 0;
    if (stored->shared_by) blocks = ql_ceil_div(blocks, stored->shared_by);
    if (stored->placement != QL_PACKED) return blocks * (int64_t)ql_type_size(stored->type);
    return ql_ceil_div(blocks * stored->bits, 8 * format->unit_bytes) * format->unit_bytes;
}

static bool rows_share_units(const stored_rows *self) {
    const ql_format *format = &self->format;
    const ql_geometry *geometry = &self->stored.geometry;
    const int shared_by = format->field[QLOOM_SCALE_SCALE].shared_by;
    if (geometry->rank == 2 && geometry->pack_axis != QL_FLAT)
        return geometry->pack_axis == 0 && (!ql_code_is_unit(format) || shared_by);
    bool fields_share = shared_by && self->grid.grid[1] % shared_by != 0;
    for (int f = QLOOM_SCALE; f <= QLOOM_ZERO; f++)
        fields_share |= format->field[f].placement == QL_PACKED &&
                        self->grid.grid[1] * format->field[f].bits % (8 * format->unit_bytes) != 0;
    return (fields_share && self->grid.grid[0] > 1) ||
           self->stored.weights.k % format->record_codes != 0;
}

static qloom_status open_rows(stored_rows *self, const qloom_kernel *kernel,
                              const qloom_weights *stored, qloom_error *error) {
    const qloom_weights *w = &self->stored.weights;
    QL_TRY(ql_open_kernel(kernel, &self->kernel, &self->format, error));
    if (self->kernel.op != QLOOM_DEQUANTIZE)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "this takes a dequantize kernel, not one for %s",
                       qloom_op_name(self->kernel.op));
    if (self->format.blocking == QL_BLOCK_MAP)
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "rows of block=map cannot be read apart; dequantize the whole tensor");
    QL_TRY(ql_accept_stored(&self->stored, &self->format, false, stored, error));
    self->view = self->format;
    ql_view_rows(&self->view);
    QL_TRY(ql_resolve(&self->view, &(qloom_shape){2, {w->n, w->k}}, 0, &self->grid, error));
    if (!rows_share_units(self)) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_SCHEME,
                   "rows of these weights share bytes, so they cannot be read apart; store them "
                   "with pack_axis=-1");
}

/* How many rows from `row` on one view can hold: it must begin with a block, or stay in one. */
static int64_t rows_in_view(const stored_rows *self, int64_t row, int64_t wanted) {
    const int64_t span = self->grid.span[0], inside = row % span;
    return inside == 0 ? wanted : ql_min(wanted, span - inside);
}

typedef struct window {
    int64_t row, rows, col, cols; /* more than one row only if they are whole */
} window;

static void start_window(ql_job *job, const stored_rows *self, const ql_format *view, window at,
                         void *out, int64_t out_stride) {
    const qloom_weights *w = &self->stored.weights;
    ql_start_view(job, view, QLOOM_DEQUANTIZE, self->kernel.type, at.rows, at.cols);
    job->call.in = (const char *)w->data + at.row * w->stride +
                   at.col / view->record_codes * view->record_bytes;
    job->in_stride[0] = w->stride;
    job->call.out = out;
    job->out_stride[0] = out_stride;
    job->call.field[QLOOM_TABLE] = (void *)w->field[QLOOM_TABLE];
}

static bool is_apart(const ql_format *format, int field) {
    return format->field[field].placement == QL_ARRAY ||
           format->field[field].placement == QL_PACKED;
}

/* The values of a field, from those of a row's first `blocks` on. */
static char *field_at(const stored_rows *self, int field, int64_t row, int64_t blocks) {
    return (char *)self->stored.weights.field[field] +
           row / self->grid.span[0] * field_bytes(&self->view, field, self->grid.grid[1]) +
           field_bytes(&self->view, field, blocks);
}

/* The window begins where a record and a unit of every field do. */
static void dequantize(const stored_rows *self, window at, void *out, int64_t out_stride) {
    ql_job job;
    start_window(&job, self, &self->view, at, out, out_stride);
    for (int field = QLOOM_SCALE; field <= QLOOM_ZERO_SCALE; field++)
        if (is_apart(&self->view, field))
            job.call.field[field] = field_at(self, field, at.row, at.col / self->grid.span[1]);
    ql_run_view(self->kernel.scheme, self->kernel.codelets, &job);
}

/* Decodes a window of one row, which begins with a record, as if all of it were in that block. */
static void dequantize_in_block(const stored_rows *self, window at, int64_t block, float *out) {
    ql_format view = self->view;
    view.blocking = QL_BLOCK_TENSOR;
    ql_job job;
    char unpacked[QLOOM_MAX_FIELDS][sizeof(uint64_t)];
    start_window(&job, self, &view, at, out, at.cols * (int64_t)sizeof *out);
    for (int field = QLOOM_SCALE; field <= QLOOM_ZERO_SCALE; field++) {
        ql_field_format *stored = &view.field[field];
        if (stored->placement == QL_ARRAY) {
            const int64_t first = block - block % ql_max(stored->shared_by, 1);
            job.call.field[field] = field_at(self, field, at.row, first);
        } else if (QL_WITH_PACKED && stored->placement == QL_PACKED) {
            job.call.field[field] = unpacked[field];
            ql_move_packed(&self->view, &self->grid, field,
                           (void *)self->stored.weights.field[field],
                           at.row / self->grid.span[0] * self->grid.grid[1] + block, 1,
                           unpacked[field], false);
            stored->placement = QL_ARRAY;
        }
    }
    ql_run_view(self->kernel.scheme, self->kernel.codelets, &job);
}

/* ---- Gathers ---- */

qloom_status qloom_gather_rows(const qloom_kernel *kernel, const qloom_weights *stored,
                               const int32_t *rows, int64_t count, void *out, int64_t out_stride,
                               qloom_error *error) {
    stored_rows self;
    const qloom_weights *w = &self.stored.weights;
    QL_TRY(open_rows(&self, kernel, stored, error));
    QL_TRY(ql_accept_matrix("the output", out, self.kernel.type, count, w->k, &out_stride, error));
    QL_TRY(ql_check_rows("rows", rows, 0, count, w->n, error));

    QL_DEFAULT_FLOAT_MODE();
    for (int64_t i = 0, run = 0; i < count && w->k > 0; i += run) {
        const int64_t row = ql_row_at(rows, i), most = rows_in_view(&self, row, count - i);
        for (run = 1; run < most && ql_row_at(rows, i + run) == row + run;) run++;
        dequantize(&self, (window){row, run, 0, w->k}, (char *)out + i * out_stride, out_stride);
    }
    return QLOOM_OK;
}

/* ---- Weighted sums ---- */

static bool can_begin_view(const stored_rows *self, int64_t col) {
    const ql_format *view = &self->view;
    const int64_t blocks = col / self->grid.span[1];
    bool can = col % view->record_codes == 0;
    for (int f = QLOOM_SCALE; f <= QLOOM_ZERO_SCALE; f++) {
        const ql_field_format *field = &view->field[f];
        if (field->shared_by) can &= blocks % field->shared_by == 0;
        if (field->placement == QL_PACKED)
            can &= blocks * field->bits % (8 * view->unit_bytes) == 0;
    }
    return can;
}

/* The most columns that fit the stack and end where a view can begin; 0 if there are none. */
static int64_t columns_at_once(const stored_rows *self) {
    const int64_t k = self->stored.weights.k;
    if (k <= STACK_FLOATS) return k;
    const int64_t block = self->grid.grid[1] == 1 ? 1 : self->grid.span[1];
    int64_t step = block;
    while (step <= STACK_FLOATS && !can_begin_view(self, step)) step += block;
    return STACK_FLOATS / step * step;
}

static void add_rows(const stored_rows *self, const ql_weighting *sum, window at,
                     const float *rows) {
    for (int64_t i = 0; i < sum->m; i++)
        ql_add_weighted_rows(self->kernel.codelets,
                             sum->a + i * sum->a_stride + at.row * (int64_t)sizeof *rows, rows,
                             (size_t)at.rows, (size_t)at.cols,
                             sum->c + i * sum->c_stride + at.col * (int64_t)sizeof *rows);
}

/* Where no run of whole blocks will do, takes what fits of one. Returns the columns that it took.
 */
static int64_t add_part_of_block(const stored_rows *self, const ql_weighting *sum, window at,
                                 float *floats) {
    const int64_t span = self->grid.span[1], before = at.col % self->view.record_codes;
    at.cols = ql_min(ql_min(STACK_FLOATS - before, span - at.col % span),
                     self->stored.weights.k - at.col);
    dequantize_in_block(self, (window){at.row, 1, at.col - before, before + at.cols}, at.col / span,
                        floats);
    add_rows(self, sum, at, floats + before);
    return at.cols;
}

static void sum_in_windows(const stored_rows *self, const ql_weighting *sum) {
    const int64_t n = self->stored.weights.n, k = self->stored.weights.k;
    const int64_t cols = columns_at_once(self);
    _Alignas(QL_CACHE_LINE) float floats[STACK_FLOATS];
    for (int64_t i = 0; i < sum->m; i++)
        memset(sum->c + i * sum->c_stride, 0, (size_t)k * sizeof(float));
    for (window at = {0}; at.row < n; at.row += at.rows) {
        at.rows = cols < k ? 1 : rows_in_view(self, at.row, ql_min(STACK_FLOATS / k, n - at.row));
        for (at.col = 0; at.col < k; at.col += at.cols) {
            at.cols = cols ? ql_min(cols, k - at.col) : add_part_of_block(self, sum, at, floats);
            if (!cols) continue;
            dequantize(self, at, floats, at.cols * (int64_t)sizeof *floats);
            add_rows(self, sum, at, floats);
        }
    }
}

qloom_status qloom_mix_rows(const qloom_kernel *kernel, const qloom_weights *stored, const float *a,
                            int64_t a_stride, int64_t m, float *c, int64_t c_stride,
                            qloom_error *error) {
    stored_rows self;
    const qloom_weights *w = &self.stored.weights;
    QL_TRY(open_rows(&self, kernel, stored, error));
    if (self.kernel.type != QLOOM_F32)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the transposed product takes a kernel that dequantizes to f32, not %s",
                       qloom_type_name(self.kernel.type));
    QL_TRY(ql_accept_matrix("A", a, QLOOM_F32, m, w->n, &a_stride, error));
    QL_TRY(ql_accept_matrix("C", c, QLOOM_F32, m, w->k, &c_stride, error));
    if (m == 0 || w->k == 0) return QLOOM_OK;

    const ql_weighting sum = {m, (const char *)a, a_stride, (char *)c, c_stride};
    QL_DEFAULT_FLOAT_MODE();
    if (self.kernel.codelets)
        sum_in_windows(&self, &sum);
    else
        ql_interpret_weighting(self.kernel.scheme, &self.stored, &sum);
    return QLOOM_OK;
}
