#include "layer.h"

/* ---- Views ---- */

static qloom_weights weights_of(const layer *self, int which) {
    const size_t bytes = self->file.size / MATRICES;
    return (qloom_weights){.size = sizeof(qloom_weights),
                           .n = WIDTH,
                           .k = WIDTH,
                           .data = self->file.data + (size_t)which * bytes,
                           .data_size = bytes};
}

/* One head's part of each cached row. A head is whole blocks. */
static qloom_weights head_of(buffer cache, int tokens, int head) {
    const size_t stride = cache.size / CONTEXT, start = (size_t)head * stride / HEADS;
    return (qloom_weights){.size = sizeof(qloom_weights),
                           .n = tokens,
                           .k = HEAD,
                           .data = cache.data + start,
                           .data_size = cache.size - start,
                           .stride = (int64_t)stride};
}

static qloom_activations activations_of(const float *x, int count, int width) {
    return (qloom_activations){.size = sizeof(qloom_activations),
                               .m = count,
                               .k = width,
                               .data = x,
                               .stride = sizeof(row)};
}

/* ---- Opening ---- */

size_t quantized_size(const qloom_scheme *scheme, int64_t rows) {
    qloom_sizes sizes = {.size = sizeof sizes};
    NEED(qloom_get_sizes(scheme, QLOOM_F32, &(qloom_shape){2, {rows, WIDTH}}, 0, &sizes, &error));
    return sizes.data.bytes;
}

static buffer allocate(size_t size) {
    const buffer made = {malloc(size), size};
    if (!made.data) fail("out of memory");
    return made;
}

static size_t scratch_for(const layer *self, const qloom_matmul_kernel *kernel, qloom_weights w) {
    const qloom_activations a = activations_of(NULL, CONTEXT, (int)w.k);
    const qloom_matmul_call call = {.size = sizeof call, .w = &w, .a = &a, .m = CONTEXT};
    return qloom_matmul_scratch_size(kernel, &call, self->threads.workers);
}

/* With no_interpreter, a scheme that the library lacks is an error now, not slowness later. */
static void find_kernels(layer *self) {
    const qloom_lookup_options tensors = {.size = sizeof tensors, .no_interpreter = 1};
    const qloom_matmul_options products = {.size = sizeof products, .no_interpreter = 1};
    const qloom_scheme *cache = &self->cache_scheme;
    NEED(qloom_scheme_parse(&self->weight_scheme, WEIGHT_SCHEME, &error));
    NEED(qloom_scheme_parse(&self->cache_scheme, CACHE_SCHEME, &error));
    NEED(qloom_matmul_lookup(&self->project, &self->weight_scheme, &products, &error));
    NEED(qloom_matmul_lookup(&self->score, cache, &products, &error));
    NEED(qloom_lookup(&self->append, cache, QLOOM_QUANTIZE, QLOOM_F32, &tensors, &error));
    NEED(qloom_lookup(&self->mix, cache, QLOOM_DEQUANTIZE, QLOOM_F32, &tensors, &error));
}

void open_layer(layer *self, buffer file, qloom_parallel threads) {
    *self = (layer){.threads = threads, .file = file};
    find_kernels(self);
    self->keys = allocate(quantized_size(&self->cache_scheme, CONTEXT));
    self->values = allocate(self->keys.size);
    self->prepared = allocate(qloom_prepared_size(&self->project, CONTEXT, WIDTH));
    const size_t projecting = scratch_for(self, &self->project, weights_of(self, Q));
    const size_t scoring = scratch_for(self, &self->score, head_of(self->keys, CONTEXT, 0));
    self->scratch = allocate(projecting > scoring ? projecting : scoring);
}

void close_layer(layer *self) {
    free(self->keys.data);
    free(self->values.data);
    free(self->prepared.data);
    free(self->scratch.data);
}

/* ---- Running ---- */

/* A call that names no activations multiplies the layer's input, which is prepared already. */
static void multiply(const layer *self, const qloom_matmul_kernel *kernel, qloom_weights w,
                     qloom_matmul_call call) {
    call.size = sizeof call;
    call.w = &w;
    call.prepared = call.a ? NULL : self->prepared.data;
    call.prepared_size = self->prepared.size;
    call.scratch = self->scratch.data;
    call.scratch_size = self->scratch.size;
    NEED(qloom_matmul(kernel, &call, &self->threads, &error));
}

static void project(const layer *self, int which, qloom_matmul_call call) {
    multiply(self, &self->project, weights_of(self, which), call);
}

static void append(const layer *self, int which, buffer cache, int count) {
    row fresh[CONTEXT];
    project(self, which, (qloom_matmul_call){.m = count, .c = fresh});
    const qloom_call call = {.size = sizeof call,
                             .shape = {2, {count, WIDTH}},
                             .in = fresh,
                             .out = cache.data + (size_t)self->tokens * cache.size / CONTEXT};
    NEED(qloom_run(&self->append, &call, &self->threads, &error));
}

static void attend(const layer *self, int head, row *queries, int count, row *mixed) {
    const int seen = self->tokens + count;
    float scores[CONTEXT][CONTEXT];
    const qloom_activations a = activations_of(&queries[0][head * HEAD], count, HEAD);
    multiply(self, &self->score, head_of(self->keys, seen, head),
             (qloom_matmul_call){.a = &a, .m = count, .c = scores, .c_stride = sizeof *scores});

    for (int t = 0; t < count; t++) {
        const int visible = self->tokens + t + 1;
        softmax(scores[t], visible);
        for (int later = visible; later < seen; later++) scores[t][later] = 0;
    }
    const qloom_weights values = head_of(self->values, seen, head);
    NEED(qloom_mix_rows(&self->mix, &values, scores[0], sizeof *scores, count,
                        &mixed[0][head * HEAD], sizeof(row), &error));
}

/* Row indexes take the expert's tokens out of the prepared input, and put their results back. */
static void add_expert(const layer *self, int expert, gates *routes, int count, row *y) {
    int32_t visitors[CONTEXT];
    int m = 0;
    for (int t = 0; t < count; t++)
        if (routes[t][expert] > 0) visitors[m++] = t;
    if (m == 0) return;

    row hidden[CONTEXT];
    project(self, UP + expert, (qloom_matmul_call){.m = m, .a_rows = visitors, .c = hidden});
    for (int t = 0; t < m; t++)
        for (int i = 0; i < WIDTH; i++)
            hidden[t][i] = routes[visitors[t]][expert] * silu(hidden[t][i]);
    const qloom_activations a = activations_of(hidden[0], m, WIDTH);
    project(self, DOWN + expert,
            (qloom_matmul_call){
                .a = &a, .m = m, .c = y, .c_rows = visitors, .c_height = count, .accumulate = 1});
}

void run_layer(layer *self, row *x, gates *routes, int count, row *y) {
    if (count > CONTEXT - self->tokens) fail("the context is full");
    const qloom_activations input = activations_of(x[0], count, WIDTH);
    NEED(qloom_prepare(&self->project, &input, 0, count, self->prepared.data, self->prepared.size,
                       &error));

    row queries[CONTEXT], mixed[CONTEXT];
    project(self, Q, (qloom_matmul_call){.m = count, .c = queries});
    append(self, K, self->keys, count);
    append(self, V, self->values, count);
    for (int head = 0; head < HEADS; head++) attend(self, head, queries, count, mixed);

    const qloom_activations attended = activations_of(mixed[0], count, WIDTH);
    project(self, O, (qloom_matmul_call){.a = &attended, .m = count, .c = y});
    for (int expert = 0; expert < EXPERTS; expert++) add_expert(self, expert, routes, count, y);
    self->tokens += count;
}
