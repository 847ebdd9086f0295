#include "measure/timing/product.h"

#include <string.h>

#include "format/format.h"
#include "interpreter/numbers.h"

static qloom_status out_of_memory(qloom_error *error) {
    return ql_fail(error, QLOOM_BAD_SHAPE, "out of memory for the product; try a smaller shape");
}

static qloom_status quantize_weights(ql_timed_product *p, qloom_error *error) {
    ql_workload *w = &p->weights;
    const qloom_shape n_by_k = {2, {p->shape.n, p->shape.k}},
                      k_by_n = {2, {p->shape.k, p->shape.n}};
    *w = (ql_workload){.scheme = p->scheme,
                       .op = QLOOM_DEQUANTIZE,
                       .type = QLOOM_F32,
                       .shape = p->options.transposed ? k_by_n : n_by_k};
    const qloom_status status = ql_workload_open(w, error);
    if (status) return status;

    p->stored = (qloom_weights){.size = sizeof p->stored,
                                .n = p->shape.n,
                                .k = p->shape.k,
                                .data = w->data,
                                .data_size = w->sizes.data.bytes};
    p->stored_bytes = w->sizes.data.bytes;
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++) {
        p->stored.field[f] = w->call.field[f];
        if (p->stored.field[f]) p->stored_bytes += w->sizes.field[f].bytes;
    }
    return QLOOM_OK;
}

static const void *duplicate(ql_timed_product *p, const void *bytes, size_t count) {
    void *copy = bytes ? ql_buffer(&p->buffers, count) : NULL;
    return copy ? memcpy(copy, bytes, count) : NULL;
}

static qloom_weights copy_stored(ql_timed_product *p) {
    qloom_weights copy = p->stored;
    copy.data = duplicate(p, copy.data, copy.data_size);
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        copy.field[f] = duplicate(p, copy.field[f], p->weights.sizes.field[f].bytes);
    return copy;
}

static qloom_weights room_to_repack(ql_timed_product *p) {
    const size_t bytes = qloom_repacked_size(&p->kernel, p->shape.n, p->shape.k);
    return (qloom_weights){.size = sizeof(qloom_weights),
                           .n = p->shape.n,
                           .k = p->shape.k,
                           .data = ql_buffer(&p->buffers, bytes),
                           .data_size = bytes};
}

static qloom_status allocate(ql_timed_product *p, qloom_error *error) {
    const ql_product_shape shape = p->shape;
    p->copies = ql_product_copies(p->cold_bytes, p->stored_bytes);
    p->copy = ql_buffer(&p->buffers, p->copies * sizeof *p->copy);
    for (size_t i = 0; p->copy && i < p->copies; i++)
        p->copy[i] = p->options.repacked ? room_to_repack(p) : copy_stored(p);
    float *a = ql_buffer(&p->buffers, (size_t)(shape.m * shape.k) * sizeof *a);
    float *c = ql_buffer(&p->buffers, (size_t)(shape.m * shape.n) * sizeof *c);
    const qloom_type type = p->in_bf16 ? QLOOM_BF16 : QLOOM_F32;
    void *data = p->in_bf16 ? ql_buffer(&p->buffers, (size_t)(shape.m * shape.k) * 2) : a;
    if (p->buffers.failed) return out_of_memory(error);

    ql_fill_bell(data, type, (size_t)(shape.m * shape.k), QL_ACTIVATION_SEED);
    for (int64_t i = 0; p->in_bf16 && i < shape.m * shape.k; i++)
        a[i] = (float)ql_item(type, data, i);
    p->floats = a;
    memset(c, 0xFF, (size_t)(shape.m * shape.n) * sizeof *c); /* NaN, so that gaps show */
    p->a = (qloom_activations){
        .size = sizeof p->a, .m = shape.m, .k = shape.k, .data = data, .type = type};
    p->call = (qloom_matmul_call){.size = sizeof p->call,
                                  .w = p->copy,
                                  .a = &p->a,
                                  .m = shape.m,
                                  .c = c,
                                  .c_type = QLOOM_F32};
    p->call.scratch_size =
        qloom_matmul_scratch_size(&p->kernel, &p->call, p->parallel ? p->parallel->workers : 1);
    p->call.scratch = ql_buffer(&p->buffers, p->call.scratch_size);
    return p->buffers.failed ? out_of_memory(error) : QLOOM_OK;
}

static qloom_status repack(const ql_timed_product *p, qloom_error *error) {
    qloom_status status = QLOOM_OK;
    for (size_t i = 0; !status && i < p->copies; i++)
        status = qloom_repack(&p->kernel, &p->stored, 0, p->shape.n, (void *)p->copy[i].data,
                              p->copy[i].data_size, error);
    return status;
}

static qloom_status multiply(ql_timed_product *p, qloom_error *error) {
    qloom_status status = QLOOM_OK;
    for (size_t i = 0; !status && i < p->copies; i++) {
        p->call.w = &p->copy[i];
        status = qloom_matmul(&p->kernel, &p->call, p->parallel, error);
    }
    return status;
}

qloom_status ql_product_open(ql_timed_product *p, qloom_error *error) {
    p->options.size = sizeof p->options;
    p->info.size = sizeof p->info;
    qloom_status status = qloom_matmul_lookup(&p->kernel, p->scheme, &p->options, error);
    if (!status) status = qloom_get_matmul_info(&p->kernel, &p->info, error);
    if (status) return status;
    status = quantize_weights(p, error);
    if (!status) status = allocate(p, error);
    if (!status && p->options.repacked) status = repack(p, error);
    return status ? status : multiply(p, error);
}

void ql_product_run(void *product) {
    multiply(product, NULL);
}

void ql_product_repack(void *product) {
    repack(product, NULL);
}

void ql_product_close(ql_timed_product *p) {
    ql_workload_close(&p->weights);
    ql_buffers_free(&p->buffers);
}
