/* Quantizes rows of A, a batch at a time, and lays them out for the product. */
#include <math.h>
#include <string.h>

#include "api/matmul/matmul.h"
#include "base/float_mode.h"
#include "interpreter/numbers.h"
#include "interpreter/product.h"
#include "interpreter/storage.h"

/* A row that needs more than this to be quantized in gets room behind its token. */
enum { STACK_BYTES = 8192, WIDEST_FIELD = 8 };

/* ---- Sizes ---- */

/* The bytes that a row needs on its way. They depend on the scheme, but not on A's type. */
typedef struct staging {
    int64_t blocks;
    int64_t data, codes, field, total;
} staging;

static staging staging_of(const ql_quantizing *quantizing, int64_t k) {
    staging row = {.blocks = quantizing->block ? ql_ceil_div(k, quantizing->block) : 1};
    row.data = ql_ceil_div(k, quantizing->record_codes) * quantizing->record_bytes;
    row.codes = quantizing->data_is_codes ? 0 : k;
    row.field = row.blocks * WIDEST_FIELD;
    row.total = row.data + row.codes + 3 * row.field; /* scales, zeros, and both as a token's */
    return row;
}

/* The interpreter's tokens are plain floats. */
static ql_token_map token_map(const ql_matmul *kernel, int64_t k) {
    ql_token_map map = {.size = (uint64_t)k * sizeof(float)};
    if (kernel->product.codelets && k > 0) ql_map_token(&kernel->product, k, &map);
    return map;
}

uint64_t ql_prepared_stride(const ql_matmul *kernel, int64_t k) {
    const uint64_t token = token_map(kernel, k).size;
    if (token > PTRDIFF_MAX) return UINT64_MAX;
    const int64_t room = ql_is_float_path(kernel) ? 0 : staging_of(&kernel->quantizing, k).total;
    /* An odd number of lines keeps the rows of a tile out of each other's cache sets. */
    return ql_whole_lines(token + (uint64_t)(room > STACK_BYTES ? room : 0)) | QL_CACHE_LINE;
}

size_t ql_prepared_size(const ql_matmul *kernel, int64_t m, int64_t k) {
    if (ql_check_matrix("A", m, k, NULL) != QLOOM_OK) return 0;
    return ql_tagged_size(m, ql_prepared_stride(kernel, k));
}

size_t qloom_prepared_size(const qloom_matmul_kernel *kernel, int64_t m, int64_t k) {
    ql_matmul opened;
    return ql_open_matmul(kernel, &opened, NULL) == QLOOM_OK ? ql_prepared_size(&opened, m, k) : 0;
}

/* ---- The quantizer ---- */

/* Whether a scheme's quantizer rounds A. If not, the arithmetic does. */
static bool has_scheme(const ql_matmul *kernel, const qloom_activations *a) {
    if (ql_is_float_path(kernel)) return false;
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (a->given[field].values) return true;
    return kernel->activations != NULL;
}

typedef struct quantizer {
    const ql_scheme *scheme; /* NULL for the generated default */
    const ql_codelets *codelets;
    ql_format format;
} quantizer;

static void open_quantizer(quantizer *self, const ql_matmul *kernel, qloom_type type) {
    self->scheme = kernel->activations;
    self->codelets = kernel->quantizer[type];
    if (!self->scheme && kernel->product.codelets) {
        const ql_format *format = NULL;
        self->codelets = ql_default_quantizer(&kernel->product, type, &format);
        self->format = *format;
        return;
    }
    if (!self->scheme) self->scheme = ql_default_activations();
    ql_bind(self->scheme, type, &self->format);
    if (!kernel->activations)
        self->format.block = ql_grouping_of(kernel->product.format).default_activation_block;
}

/* ---- Checks ---- */

static qloom_status check_given_zeros(const ql_scheme *scheme, const qloom_given *zeros,
                                      qloom_error *error) {
    for (size_t i = 0; zeros->values && i < zeros->count; i++) {
        const double zero = ql_item(zeros->type, zeros->values, (int64_t)i);
        if (!ql_zero_fits(scheme, zero))
            return ql_fail(error, QLOOM_BAD_ARGUMENT,
                           "the given zero point %g is too far from the activations' codes; keep "
                           "it from %d to %d",
                           zero, scheme->lo, scheme->hi);
    }
    return QLOOM_OK;
}

__attribute__((noinline)) static qloom_status
check_givens(const ql_matmul *kernel, const qloom_activations *a, qloom_error *error) {
    quantizer opened;
    open_quantizer(&opened, kernel, a->type);
    const ql_format *format = &opened.format;
    qloom_call call = {.size = sizeof call, .shape = {2, {a->m, a->k}}, .in = a->data};
    memcpy(call.given, a->given, sizeof call.given);
    ql_job job;
    QL_TRY(ql_accept(&job, format, QLOOM_CALIBRATE, a->type, &call, error));
    QL_TRY(ql_check_flat_rows(format, a->k, error));

    const bool lacks_zero =
        format->field[QLOOM_ZERO].placement != QL_ABSENT && !a->given[QLOOM_ZERO].values;
    const bool derives =
        !a->given[QLOOM_MIN].values && (!a->given[QLOOM_SCALE].values || lacks_zero);
    if (format->blocking == QL_BLOCK_TENSOR && derives)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "rows of A are prepared apart, so block=tensor needs its scale and any zero "
                       "point given, or min and max; block=token derives them");
    return opened.scheme ? check_given_zeros(opened.scheme, &a->given[QLOOM_ZERO], error)
                         : QLOOM_OK;
}

static qloom_status check_parameters(const ql_matmul *kernel, const qloom_activations *a,
                                     qloom_error *error) {
    const ql_format *unused = NULL;
    if (!kernel->activations && kernel->product.codelets &&
        !ql_default_quantizer(&kernel->product, a->type, &unused))
        return ql_fail(error, QLOOM_NO_KERNEL,
                       "nothing was generated for activations of %s; see the --type of `qloom gen`",
                       qloom_type_name(a->type));

    return has_scheme(kernel, a) ? check_givens(kernel, a, error) : QLOOM_OK;
}

static qloom_status check_columns(const ql_matmul *kernel, const qloom_activations *a,
                                  qloom_error *error) {
    if (!QL_WITH_GATHERING || has_scheme(kernel, a))
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "a.columns needs the library's own rounding; gather the columns yourself");
    return ql_check_indexes("columns", a->columns, a->k, "columns", a->k, error);
}

qloom_status ql_accept_activations(ql_preparation *preparation, const ql_matmul *kernel,
                                   const qloom_activations *a, qloom_error *error) {
    qloom_activations *ours = &preparation->a;
    preparation->kernel = kernel;
    QL_TRY(ql_read_sized(ours, sizeof *ours, a, "qloom_activations", error));
    QL_TRY(ql_check_float_type(ours->type, error));
    QL_TRY(ql_check_matrix("A", ours->m, ours->k, error));
    const int64_t row_bytes = ours->k * (int64_t)ql_type_size(ours->type);
    QL_TRY(ql_accept_stride("A", ours->m, row_bytes, &ours->stride, error));
    preparation->size = ql_prepared_size(kernel, ours->m, ours->k);
    if (preparation->size == 0) return ql_fail(error, QLOOM_BAD_SHAPE, "A is too large to prepare");
    if (ours->m == 0 || ours->k == 0) return QLOOM_OK;
    if (!ours->data) return ql_fail(error, QLOOM_BAD_ARGUMENT, "the data of A is NULL");
    if (ours->columns) QL_TRY(check_columns(kernel, ours, error));
    return ql_is_float_path(kernel) ? QLOOM_OK : check_parameters(kernel, ours, error);
}

/* ---- Batches of rows ---- */

typedef struct batch {
    const ql_preparation *preparation;
    quantizer quantizer;
    staging row;
    ql_job job; /* that quantized it */
    char *codes, *scales, *zeros;
    int64_t codes_stride;
} batch;

static void give_parameters(ql_job *job, const qloom_given *given, int64_t first_block) {
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        if (!given[field].values) continue;
        qloom_given *ours = &job->call.given[field];
        *ours = given[field];
        job->given |= 1U << field;
        if (ours->count == 1) continue;
        ours->values = (const char *)ours->values + (size_t)first_block * ql_type_size(ours->type);
        ours->count = (size_t)job->geometry.blocks;
    }
}

static void unpack_batch(batch *self, char *codes) {
    const ql_job *from = &self->job;
    ql_job job;
    ql_start_view(&job, from->format, QLOOM_UNPACK, from->type, from->geometry.extent[0],
                  from->geometry.extent[1]);
    job.call.in = self->codes;
    job.in_stride[0] = self->codes_stride;
    job.call.out = self->codes = codes;
    job.out_stride[0] = self->codes_stride = self->row.codes;
    ql_run_view(self->quantizer.scheme, self->preparation->kernel->unpacker[job.type], &job);
}

static void quantize_batch(batch *self, int64_t first, int64_t rows, char *room) {
    const qloom_activations *a = &self->preparation->a;
    const ql_format *format = &self->quantizer.format;
    const staging *row = &self->row;
    ql_job *job = &self->job;
    ql_start_view(job, format, QLOOM_QUANTIZE, a->type, rows, a->k);
    give_parameters(job, a->given, first * row->blocks);
    job->call.in = (const char *)a->data + first * a->stride;
    job->in_stride[0] = a->stride;
    job->call.out = self->codes = room;
    job->out_stride[0] = self->codes_stride = row->data;

    char *fields = room + rows * (row->data + row->codes);
    job->call.field[QLOOM_SCALE] = fields;
    if (format->field[QLOOM_ZERO].placement != QL_ABSENT)
        job->call.field[QLOOM_ZERO] = fields + rows * row->field;
    self->scales = fields + 2 * rows * row->field;
    self->zeros = self->scales + row->blocks * (int64_t)sizeof(float);

    ql_run_view(self->quantizer.scheme, self->quantizer.codelets, job);
    if (row->codes) unpack_batch(self, room + rows * row->data);
}

static double stored_field(const ql_job *job, qloom_field field, int64_t block) {
    if (!job->call.field[field]) return 0;
    return ql_number_value(job->format->field[field].type, ql_read_field(job, field, block));
}

/* A recipe may put a zero point of a wide type out of reach. Its block becomes NaN, not wrong. */
static void convert_fields(const batch *self, int64_t first_block) {
    const ql_quantizing *quantizing = &self->preparation->kernel->quantizing;
    for (int64_t i = 0; i < self->row.blocks; i++) {
        const double scale = stored_field(&self->job, QLOOM_SCALE, first_block + i);
        const double zero = stored_field(&self->job, QLOOM_ZERO, first_block + i);
        const double unit = quantizing->scale_divides ? 1 / scale : scale;
        const bool fits = ql_zero_fits(self->quantizer.scheme, zero);
        const float step = fits ? (float)(quantizing->factor * unit) : NAN;
        const int32_t origin =
            quantizing->offset + (fits ? (int32_t)zero : self->quantizer.scheme->lo);
        memcpy(self->scales + i * (int64_t)sizeof step, &step, sizeof step);
        memcpy(self->zeros + i * (int64_t)sizeof origin, &origin, sizeof origin);
    }
}

/* Schemes pass over what is not finite, and a product must not. */
static bool is_finite_row(const qloom_activations *a, int64_t row) {
    const uint16_t exponent = a->type == QLOOM_F16 ? 0x7C00 : 0x7F80;
    const size_t size = ql_type_size(a->type);
    const uint64_t lowest_bits = size == 2 ? 0x0001000100010001 : 0x0001000000010000;
    const uint64_t exponents = exponent * lowest_bits, ones = (exponent & -exponent) * lowest_bits;
    const char *floats = (const char *)a->data + row * a->stride;
    const size_t bytes = (size_t)a->k * size;
    uint64_t word = 0, carried = 0; /* only an exponent of all ones carries into the sign */
    for (size_t at = 0; at + sizeof word <= bytes; at += sizeof word) {
        memcpy(&word, floats + at, sizeof word);
        carried |= (word & exponents) + ones;
    }
    memcpy(&word, floats + bytes - bytes % sizeof word, bytes % sizeof word);
    return ((carried | ((word & exponents) + ones)) & 0x8000 * lowest_bits) == 0;
}

static ql_token token_of(const batch *self, int64_t row) {
    const ql_quantizing *quantizing = &self->preparation->kernel->quantizing;
    const ql_format *format = &self->quantizer.format;
    const int64_t k = self->preparation->a.k;
    const int64_t first_block = format->blocking == QL_BLOCK_TENSOR ? 0 : row * self->row.blocks;
    int8_t *codes = (int8_t *)self->codes + row * self->codes_stride;
    for (int64_t i = 0; quantizing->codes_are_signs && i < k; i++) codes[i] = codes[i] ? 1 : -1;

    ql_token token = {.codes = codes,
                      .is_signed = format->code_type == QLOOM_I8 || quantizing->codes_are_signs,
                      .block = quantizing->block ? quantizing->block : k};
    const bool has_zeros = self->job.call.field[QLOOM_ZERO] || quantizing->offset != 0;
    if (!has_zeros && format->field[QLOOM_SCALE].type == QLOOM_F32 && quantizing->factor == 1 &&
        !quantizing->scale_divides) {
        token.scales =
            (const char *)self->job.call.field[QLOOM_SCALE] + first_block * (int64_t)sizeof(float);
        return token;
    }
    convert_fields(self, first_block);
    token.scales = self->scales;
    token.zeros = has_zeros ? self->zeros : NULL;
    return token;
}

__attribute__((noinline)) static void prepare_codes(const ql_preparation *preparation,
                                                    int64_t begin, int64_t end, char *tokens,
                                                    int64_t stride) {
    const ql_matmul *kernel = preparation->kernel;
    const int64_t k = preparation->a.k;
    _Alignas(QL_CACHE_LINE) char stack[STACK_BYTES];
    batch self;
    self.preparation = preparation;
    self.row = staging_of(&kernel->quantizing, k);
    open_quantizer(&self.quantizer, kernel, preparation->a.type);
    ql_view_rows(&self.quantizer.format);

    const ql_token_map map = token_map(kernel, k);
    const int64_t fitting = STACK_BYTES / self.row.total;
    for (int64_t first = begin, rows = 0; first < end; first += rows) {
        char *out = tokens + first * stride;
        rows = fitting ? ql_min(fitting, end - first) : 1;
        quantize_batch(&self, first, rows, fitting ? stack : out + map.size);
        for (int64_t row = 0; row < rows; row++, out += stride) {
            ql_token token = token_of(&self, row);
            token.is_finite = is_finite_row(&preparation->a, first + row);
            if (kernel->product.codelets)
                ql_lay_out_codes(&map, &token, out);
            else
                ql_interpret_codes(&token, k, out);
        }
    }
}

static void prepare_floats(const ql_preparation *preparation, int64_t begin, int64_t end,
                           char *tokens, int64_t stride) {
    const ql_product *product = &preparation->kernel->product;
    const qloom_activations *a = &preparation->a;
    ql_token_map map = token_map(preparation->kernel, a->k);
    map.gathered = a->columns;
    for (int64_t row = begin; row < end; row++) {
        const char *floats = (const char *)a->data + row * a->stride;
        if (product->codelets)
            ql_lay_out_floats(&map, floats, a->type, tokens + row * stride);
        else
            ql_interpret_floats(product, a, floats, tokens + row * stride);
    }
}

void ql_prepare_rows(const ql_preparation *preparation, int64_t begin, int64_t end,
                     void *prepared) {
    const ql_matmul *kernel = preparation->kernel;
    const qloom_activations *a = &preparation->a;
    if (begin == 0) ql_write_tag(prepared, QL_PREPARED, kernel->activation_layout, a->m, a->k);
    if (begin == end || a->k == 0) return;
    QL_DEFAULT_FLOAT_MODE();
    (has_scheme(kernel, a) ? prepare_codes : prepare_floats)(
        preparation, begin, end, (char *)prepared + sizeof(ql_tag),
        (int64_t)ql_prepared_stride(kernel, a->k));
}

qloom_status qloom_prepare(const qloom_matmul_kernel *kernel, const qloom_activations *a,
                           int64_t begin, int64_t end, void *prepared, size_t prepared_size,
                           qloom_error *error) {
    ql_matmul opened;
    ql_preparation preparation;
    QL_TRY(ql_open_matmul(kernel, &opened, error));
    QL_TRY(ql_accept_activations(&preparation, &opened, a, error));
    QL_TRY(ql_check_range("A", begin, end, preparation.a.m, 1, error));
    QL_TRY(ql_check_room("the buffer of prepared activations", prepared, prepared_size,
                         preparation.size, error));
    ql_prepare_rows(&preparation, begin, end, prepared);
    return QLOOM_OK;
}
