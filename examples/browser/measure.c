/* What the page calls in the module. It holds one matrix, and that matrix in one scheme.
 * A function that can fail returns why, or NULL. */
#include <math.h>
#include <stdlib.h>

#include "kernels.h"

#define EXPORT(name) __attribute__((export_name(#name))) name

enum { MOST_TOKENS = 32, MOST_BUFFERS = QLOOM_MAX_FIELDS + 8 };

static const struct scheme {
    const char *text;
    qloom_status (*get_sizes)(qloom_type, const qloom_shape *, int64_t, qloom_sizes *,
                              qloom_error *);
    qloom_status (*lookup)(qloom_kernel *, qloom_op, qloom_type, const qloom_lookup_options *,
                           qloom_error *);
    qloom_status (*matmul_lookup)(qloom_matmul_kernel *, const qloom_matmul_options *,
                                  qloom_error *);
} schemes[] = {
#define SCHEME(name, text)                                                                         \
    {text, kernels_##name##_get_sizes, kernels_##name##_lookup, kernels_##name##_matmul_lookup},
#include "schemes.def"
    {0},
};

static size_t rows, columns;
static float *matrix, *tokens, *product;

static qloom_error error;
static size_t stored_bytes;
static float *decoded;
static qloom_matmul_kernel multiplier;
static qloom_weights repacked;
static qloom_activations activations;
static qloom_matmul_call multiplication;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if ((call) != QLOOM_OK) return error.message;                                              \
    } while (0)

/* ---- Memory. Running out of it traps, which the page reports. ---- */

static void *buffers[MOST_BUFFERS];
static int buffer_count;

static void *allocate(size_t bytes) {
    void *memory = aligned_alloc(64, bytes / 64 * 64 + 64);
    if (!memory) abort();
    return memory;
}

/* It lasts until the next scheme. */
static void *borrow(size_t bytes) {
    return buffers[buffer_count++] = allocate(bytes);
}

/* ---- The steps ---- */

const char *EXPORT(scheme_text)(int index) {
    return schemes[index].text;
}

/* Once for each instance. The page fills in what it returns. */
float *EXPORT(make_matrix)(size_t n, size_t k) {
    rows = n, columns = k;
    decoded = allocate(sizeof(float) * n * k);
    product = allocate(sizeof(float) * MOST_TOKENS * n);
    tokens = allocate(sizeof(float) * MOST_TOKENS * k);
    for (size_t i = 0; i < MOST_TOKENS * k; i++) tokens[i] = (float)(rand() % 2001 - 1000) / 1000;
    return matrix = allocate(sizeof(float) * n * k);
}

static const char *run(const struct scheme *scheme, qloom_op op, qloom_call call) {
    qloom_kernel kernel;
    qloom_plan plan = {.size = sizeof plan};
    TRY(scheme->lookup(&kernel, op, QLOOM_F32, NULL, &error));
    TRY(kernels_get_plan(&kernel, &call, &plan, &error));
    call.scratch = borrow(call.scratch_size = plan.scratch_size);
    TRY(kernels_run(&kernel, &call, NULL, &error));
    return NULL;
}

static const char *repack(const struct scheme *scheme, const qloom_weights *stored) {
    const qloom_matmul_options options = {.size = sizeof options, .repacked = 1};
    TRY(scheme->matmul_lookup(&multiplier, &options, &error));
    const size_t bytes = kernels_repacked_size(&multiplier, stored->n, stored->k);
    void *panels = borrow(bytes);
    TRY(kernels_repack(&multiplier, stored, 0, stored->n, panels, bytes, &error));

    repacked = (qloom_weights){
        .size = sizeof repacked, .n = rows, .k = columns, .data = panels, .data_size = bytes};
    activations = (qloom_activations){
        .size = sizeof activations, .m = MOST_TOKENS, .k = columns, .data = tokens};
    qloom_matmul_call *call = &multiplication;
    *call = (qloom_matmul_call){
        .size = sizeof *call, .w = &repacked, .a = &activations, .m = MOST_TOKENS, .c = product};
    call->scratch = borrow(call->scratch_size = kernels_matmul_scratch_size(&multiplier, call, 1));
    return NULL;
}

/* Quantizes the matrix, decodes it again, and lays it out for products. */
const char *EXPORT(quantize)(int index) {
    const struct scheme *scheme = &schemes[index];
    while (buffer_count) free(buffers[--buffer_count]);

    qloom_call call = {.size = sizeof call, .shape = {2, {rows, columns}}, .in = matrix};
    qloom_sizes sizes = {.size = sizeof sizes};
    TRY(scheme->get_sizes(QLOOM_F32, &call.shape, 0, &sizes, &error));
    call.out = borrow(stored_bytes = sizes.data.bytes);
    qloom_weights stored = {.size = sizeof stored,
                            .n = rows,
                            .k = columns,
                            .data = call.out,
                            .data_size = stored_bytes};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        if (!sizes.field[field].present || sizes.field[field].is_inline) continue;
        stored.field[field] = call.field[field] = borrow(sizes.field[field].bytes);
        stored_bytes += sizes.field[field].bytes;
    }

    uint32_t findings = 0;
    call.findings = &findings;
    const char *failure = run(scheme, QLOOM_QUANTIZE, call);
    if (failure) return failure;
    if (findings) return "the values are too large for this scheme's scales";
    call.in = stored.data, call.out = decoded;
    failure = run(scheme, QLOOM_DEQUANTIZE, call);
    return failure ? failure : repack(scheme, &stored);
}

/* Each call quantizes its tokens too, as a model's layer must. */
const char *EXPORT(multiply)(int count) {
    activations.m = multiplication.m = count;
    TRY(kernels_matmul(&multiplier, &multiplication, NULL, &error));
    return NULL;
}

/* ---- The figures. An error is the norm of the difference, over that of the original. ---- */

double EXPORT(size)(void) {
    return (double)stored_bytes;
}

static double relative(double noise, double signal) {
    return noise == 0 ? 0 : sqrt(noise / signal);
}

double EXPORT(weight_error)(void) {
    double noise = 0, signal = 0;
    for (size_t i = 0; i < rows * columns; i++) {
        const double exact = matrix[i];
        noise += (decoded[i] - exact) * (decoded[i] - exact);
        signal += exact * exact;
    }
    return relative(noise, signal);
}

/* Of the last token that was multiplied. */
double EXPORT(product_error)(void) {
    const size_t last = (size_t)multiplication.m - 1;
    const float *token = tokens + last * columns, *result = product + last * rows;
    double noise = 0, signal = 0;
    for (size_t n = 0; n < rows; n++) {
        double exact = 0;
        for (size_t k = 0; k < columns; k++) exact += (double)token[k] * matrix[n * columns + k];
        noise += (result[n] - exact) * (result[n] - exact);
        signal += exact * exact;
    }
    return relative(noise, signal);
}
