/* ONNX Runtime's MatMulNBits, through its C API. */
#include <math.h>
#include <stdlib.h>

#include "matmul/matmul.h"

/* The wheel has no header. The API is a table that only ever grows: X(position, result, name,
 * arguments). A `void *` result is a status, NULL on success. */
#define FUNCTIONS(X)                                                                               \
    X(2, const char *, error_message, void *)                                                      \
    X(3, void *, create_environment, int, const char *, void **)                                   \
    X(6, void *, disable_telemetry, void *)                                                        \
    X(8, void *, create_session, void *, const void *, size_t, void *, void **)                    \
    X(9, void *, run, void *, void *, const char **, void **, size_t, const char **, size_t,       \
      void **)                                                                                     \
    X(10, void *, create_options, void **)                                                         \
    X(24, void *, set_threads, void *, int)                                                        \
    X(49, void *, wrap_tensor, void *, const void *, size_t, const int64_t *, size_t, int,         \
      void **)                                                                                     \
    X(69, void *, describe_memory, int, int, void **)                                              \
    X(95, void, release_session, void *)                                                           \
    X(96, void, release_value, void *)                                                             \
    X(100, void, release_options, void *)                                                          \
    X(130, void *, configure, void *, const char *, const char *)

enum { API_VERSION = 17, LOG_ERRORS = 3, ELEMENT_F32 = 1, FLOAT_LEVEL = 0, INT8_LEVEL = 4 };

struct ql_onnx {
    void *environment, *memory;
#define MEMBER(position, result, name, ...) result (*name)(__VA_ARGS__);
    FUNCTIONS(MEMBER)
#undef MEMBER
};

/* A session for each copy of the weights. */
typedef struct onnx_state {
    const ql_onnx *onnx;
    void *a, *c;
    size_t copies;
    void *session[];
} onnx_state;

static void require(const ql_onnx *onnx, void *status) {
    if (status) ql_die("ONNX Runtime: %s", onnx->error_message(status));
}

const ql_onnx *ql_onnx_open(const char *peers) {
    typedef ql_function *const *get_table(uint32_t version);
    static ql_onnx onnx;
    ql_function *base = ql_need_function(ql_open_library(peers, "onnxruntime.so"), "OrtGetApiBase");
    ql_function *const *table = (*((get_table *const *(*)(void))base)())(API_VERSION);
#define LOAD(position, result, name, ...) onnx.name = (result(*)(__VA_ARGS__))table[position];
    FUNCTIONS(LOAD)
#undef LOAD
    require(&onnx, onnx.create_environment(LOG_ERRORS, "bench", &onnx.environment));
    require(&onnx, onnx.disable_telemetry(onnx.environment));
    require(&onnx, onnx.describe_memory(0, 0, &onnx.memory));
    return &onnx;
}

static void run(void *context) {
    onnx_state *s = context;
    const char *input = "A";
    const char *output = "C";
    for (size_t i = 0; i < s->copies; i++)
        require(s->onnx, s->onnx->run(s->session[i], NULL, &input, &s->a, 1, &output, 1, &s->c));
}

static void release(void *context) {
    const onnx_state *s = context;
    for (size_t i = 0; i < s->copies; i++) s->onnx->release_session(s->session[i]);
    s->onnx->release_value(s->a);
    s->onnx->release_value(s->c);
}

/* Symmetric, around the middle code, which is the operator's default zero point. */
static float quantize_block(const float *x, int64_t count, int bits, uint8_t *codes, float *y) {
    const float middle = (float)(1 << (bits - 1));
    float largest = 0;
    for (int64_t i = 0; i < count; i++) largest = fabsf(x[i]) > largest ? fabsf(x[i]) : largest;
    const float scale = largest / (middle - 1);
    for (int64_t i = 0; i < count; i++) {
        const int code = (int)(x[i] / scale + middle + 0.5F);
        codes[i * bits / 8] |= (uint8_t)(code << (i * bits % 8));
        y[i] = ((float)code - middle) * scale;
    }
    return scale;
}

/* Returns the bytes of codes and scales. */
static size_t quantize(ql_heat *heat, ql_onnx_weights *w) {
    const size_t blocks = (size_t)(w->n * ((w->k + w->block - 1) / w->block));
    const size_t block_bytes = (size_t)(w->block * w->bits / 8);
    uint8_t *codes = ql_need(&heat->buffers, blocks * block_bytes);
    float *scales = ql_need(&heat->buffers, blocks * sizeof *scales);
    w->codes = codes;
    w->scales = scales;
    for (int64_t row = 0; row < w->n; row++)
        for (int64_t column = 0; column < w->k; column += w->block, codes += block_bytes) {
            const int64_t at = row * w->k + column;
            const int64_t count = w->k - column < w->block ? w->k - column : w->block;
            *scales++ = quantize_block(heat->w + at % (QL_DISTINCT_ROWS * w->k), count, w->bits,
                                       codes, heat->decoded + at);
        }
    return blocks * (block_bytes + sizeof *scales);
}

static void *wrap(const ql_onnx *onnx, const float *values, int64_t rows, int64_t columns) {
    const int64_t shape[] = {rows, columns};
    void *tensor = NULL;
    require(onnx, onnx->wrap_tensor(onnx->memory, values, (size_t)(rows * columns) * sizeof *values,
                                    shape, QL_COUNT(shape), ELEMENT_F32, &tensor));
    return tensor;
}

static void create_sessions(onnx_state *s, const ql_onnx_weights *weights, int threads) {
    const ql_onnx *onnx = s->onnx;
    const ql_bytes model = ql_onnx_model(weights);
    void *options = NULL;
    require(onnx, onnx->create_options(&options));
    require(onnx, onnx->set_threads(options, threads));
    /* Or its idle threads would spin through the next contender's turn. */
    require(onnx, onnx->configure(options, "session.force_spinning_stop", "1"));
    require(onnx, onnx->configure(options, "mlas.use_lut_gemm", weights->bits == 2 ? "1" : "0"));
    for (size_t i = 0; i < s->copies; i++)
        require(onnx, onnx->create_session(onnx->environment, model.data, model.size, options,
                                           &s->session[i]));
    onnx->release_options(options);
    free(model.data);
}

void ql_enter_onnx(ql_heat *heat, const ql_onnx *onnx) {
    const ql_problem *problem = &heat->problem;
    const ql_product_shape shape = problem->shape;
    const bool float_path = problem->path == QL_PATH_FLOAT;
    ql_onnx_weights weights = {problem->format->onnx_bits, problem->format->onnx_block,
                               float_path ? FLOAT_LEVEL : INT8_LEVEL, .n = shape.n, .k = shape.k};
    if (!weights.bits || problem->path == QL_PATH_STORED || problem->path == QL_PATH_BF16) return;

    const size_t bytes = quantize(heat, &weights);
    const size_t copies = ql_product_copies(problem->cold_bytes, bytes);
    float *c = ql_need(&heat->buffers, (size_t)(shape.m * shape.n) * sizeof *c);
    onnx_state *s = ql_need(&heat->buffers, sizeof *s + copies * sizeof *s->session);
    *s = (onnx_state){onnx, wrap(onnx, heat->a, shape.m, shape.k), wrap(onnx, c, shape.m, shape.n),
                      copies};
    create_sessions(s, &weights, problem->threads);
    ql_heat_close_later(heat, release, s);
    run(s);

    char name[QL_MAX_NAME];
    snprintf(name, sizeof name, "onnxruntime %d bits level %d", weights.bits,
             weights.accuracy_level);
    const ql_entrant entry = {
        {.run = run, .context = s}, copies, bytes, heat->a, heat->decoded, c, float_path};
    ql_heat_enter(heat, problem, entry, name);
}
