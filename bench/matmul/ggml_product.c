/* ggml's mul_mat, and that of any library with its interface: on stored and on repacked weights. */
#include <string.h>

#include "matmul/matmul.h"

enum { TYPE_F32 = 0, ARENA_BYTES = 4 << 20 };

/* Weights have a context and a buffer to themselves, as only they may be repacked. */
enum { WEIGHTS, OTHERS, KINDS };

typedef struct ggml_state {
    const ql_ggml *ggml;
    void *context[KINDS], *buffer[KINDS];
    void *graph;
    int threads;
} ggml_state;

typedef struct mode {
    int type;
    void *buffer_type;
    const char *name;
} mode;

static void run(void *context) {
    const ggml_state *s = context;
    s->ggml->backend_cpu_set_n_threads(s->ggml->backend, s->threads);
    if (s->ggml->backend_graph_compute(s->ggml->backend, s->graph) != 0) ql_die("ggml failed");
}

static void release(void *context) {
    const ggml_state *s = context;
    for (int kind = 0; kind < KINDS; kind++) {
        s->ggml->backend_buffer_free(s->buffer[kind]);
        s->ggml->free(s->context[kind]);
    }
}

static const void *quantize(ql_heat *heat, const ql_ggml *ggml, int type) {
    const ql_product_shape shape = heat->problem.shape;
    const int64_t copies = shape.n / QL_DISTINCT_ROWS;
    const size_t bytes = ggml->row_size(type, shape.k) * (size_t)(shape.n / copies);
    char *data = ql_need(&heat->buffers, bytes * (size_t)copies);
    float *importance = NULL;
    if (strncmp(heat->problem.format->ggml_type, "iq", 2) == 0) { /* some insist on it */
        importance = ql_need(&heat->buffers, (size_t)shape.k * sizeof *importance);
        for (int64_t i = 0; i < shape.k; i++) importance[i] = 1;
    }
    ggml->quantize_chunk(type, heat->w, data, 0, shape.n / copies, shape.k, importance, NULL);
    for (size_t i = 1; i < (size_t)copies; i++) memcpy(data + i * bytes, data, bytes);
    return data;
}

static ggml_state *new_state(ql_heat *heat, const ql_ggml *ggml) {
    ggml_state *s = ql_need(&heat->buffers, sizeof *s);
    *s = (ggml_state){.ggml = ggml, .threads = heat->problem.threads};
    for (int kind = 0; kind < KINDS; kind++)
        s->context[kind] = ggml->init((ql_ggml_arena){ARENA_BYTES, NULL, true});
    s->graph = ggml->new_graph(s->context[OTHERS]);
    ql_heat_close_later(heat, release, s);
    return s;
}

static void allocate(ggml_state *s, int kind, void *buffer_type) {
    s->buffer[kind] = s->ggml->backend_alloc_ctx_tensors_from_buft(s->context[kind], buffer_type);
    if (!s->buffer[kind]) ql_die("ggml is out of memory");
}

static void enter(ql_heat *heat, const ql_ggml *ggml, mode mode, const char *name) {
    const ql_product_shape shape = heat->problem.shape;
    const size_t bytes = ggml->row_size(mode.type, shape.k) * (size_t)shape.n;
    const size_t copies = ql_product_copies(heat->problem.cold_bytes, bytes);
    ggml_state *s = new_state(heat, ggml);
    void **w = ql_need(&heat->buffers, copies * sizeof *w);
    void *a = ggml->new_tensor_2d(s->context[OTHERS], TYPE_F32, shape.k, shape.m);
    void *c = NULL;
    for (size_t i = 0; i < copies; i++) {
        w[i] = ggml->new_tensor_2d(s->context[WEIGHTS], mode.type, shape.k, shape.n);
        c = ggml->mul_mat(s->context[OTHERS], w[i], a);
        ggml->build_forward_expand(s->graph, c);
    }
    allocate(s, WEIGHTS, mode.buffer_type);
    allocate(s, OTHERS, ggml->backend_cpu_buffer_type());
    if (!ggml->backend_supports_op(ggml->backend, c)) return; /* only some types repack */

    const void *data = quantize(heat, ggml, mode.type);
    for (size_t i = 0; i < copies; i++) ggml->backend_tensor_set(w[i], data, 0, bytes);
    ggml->backend_tensor_set(a, heat->a, 0, (size_t)(shape.m * shape.k) * sizeof(float));
    run(s);
    const ql_entrant entry = {.timed = {.run = run, .context = s},
                              .copies = copies,
                              .weight_bytes = bytes,
                              .a = heat->a,
                              .decoded = heat->decoded,
                              .c = ggml->get_data(c)};
    ql_heat_enter(heat, &heat->problem, entry, name);
}

/* ggml repacks what is put in a special buffer; ik_llama.cpp has a row-interleaved twin of the
 * type instead. The type is -1 if the library has neither. */
static mode repacked_mode(const ql_ggml *ggml, const char *type_name, int type) {
    if (ggml->repack_buffer_type) return (mode){type, ggml->repack_buffer_type, "repacked"};
    mode interleaved = {-1, ggml->backend_cpu_buffer_type(), "repacked"};
    for (int rows = 8; rows >= 4 && interleaved.type < 0; rows /= 2) {
        char name[QL_MAX_NAME];
        snprintf(name, sizeof name, "%s_r%d", type_name, rows);
        interleaved.type = ql_ggml_type(ggml, name);
    }
    return interleaved;
}

void ql_enter_ggml(ql_heat *heat, const ql_ggml *ggml, const char *family, const char *build) {
    const ql_problem *problem = &heat->problem;
    const char *type_name = problem->format->ggml_type;
    const int type = ql_ggml_type(ggml, type_name);
    const bool has_path = problem->path <= QL_PATH_STORED || problem->format->is_floats;
    if (!has_path || type < 0 || problem->shape.k % ggml->blck_size(type)) return;

    ql_ggml_row *decode = ql_ggml_row_function(ggml->library, "dequantize_row_", type_name, "");
    decode(quantize(heat, ggml, type), heat->decoded, problem->shape.n * problem->shape.k);

    const mode modes[] = {{type, ggml->backend_cpu_buffer_type(), "stored"},
                          repacked_mode(ggml, type_name, type),
                          {ggml->tile_buffer_type ? type : -1, ggml->tile_buffer_type, "amx"}};
    const size_t count = problem->path == QL_PATH_STORED ? 1 : QL_COUNT(modes);
    for (size_t i = 0; i < count && modes[i].type >= 0; i++) {
        char name[QL_MAX_NAME];
        snprintf(name, sizeof name, "%s %s %s %s", family, build, type_name, modes[i].name);
        enter(heat, ggml, modes[i], name);
    }
}
