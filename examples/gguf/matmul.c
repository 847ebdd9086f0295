/* usage: matmul FILE TENSOR
 *
 * Multiplies a few tokens by a quantized matrix of a GGUF file, on every core, and compares the
 * result with a product in floats. */
#include <math.h>
#include <omp.h>
#include <qloom_file.h>
#include <qloom_matmul.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 24 };

static qloom_error error;

static void require(int holds, const char *message) {
    if (holds) return;
    fprintf(stderr, "matmul: %s\n", message);
    exit(EXIT_FAILURE);
}

static void check(qloom_status status) {
    require(status == QLOOM_OK, error.message);
}

static void *allocate(size_t bytes) {
    void *memory = aligned_alloc(64, bytes / 64 * 64 + 64);
    require(memory != NULL, "out of memory");
    return memory;
}

static void parallel_for(void *context, qloom_task *task, void *argument, size_t count) {
    (void)context;
#pragma omp parallel for schedule(dynamic)
    for (size_t i = 0; i < count; i++) task(argument, i, (size_t)omp_get_thread_num());
}

/* Once for each matrix. The result needs nothing of what was stored. */
static qloom_weights repack(const qloom_matmul_kernel *kernel, const qloom_weights *stored) {
    const size_t size = qloom_repacked_size(kernel, stored->n, stored->k);
    void *data = allocate(size);
    check(qloom_repack(kernel, stored, 0, stored->n, data, size, &error));
    return (qloom_weights){
        .size = sizeof *stored, .n = stored->n, .k = stored->k, .data = data, .data_size = size};
}

static void multiply(const qloom_matmul_kernel *kernel, const qloom_weights *w, const float *x,
                     float *y) {
    const qloom_parallel threads = {
        .size = sizeof threads, .run = parallel_for, .workers = (size_t)omp_get_max_threads()};
    const qloom_activations a = {
        .size = sizeof a, .m = TOKENS, .k = w->k, .data = x, .type = QLOOM_F32};
    qloom_matmul_call call = {
        .size = sizeof call, .w = w, .a = &a, .m = TOKENS, .c = y, .c_type = QLOOM_F32};
    call.scratch_size = qloom_matmul_scratch_size(kernel, &call, threads.workers);
    call.scratch = allocate(call.scratch_size);
    check(qloom_matmul(kernel, &call, &threads, &error));
    free(call.scratch);
}

/* What quantizing the activations costs, relative to the product's size. */
static double error_of(const qloom_scheme *scheme, const qloom_weights *stored, const float *x,
                       const float *y) {
    qloom_kernel decode;
    check(qloom_lookup(&decode, scheme, QLOOM_DEQUANTIZE, QLOOM_F32, NULL, &error));
    float *row = allocate((size_t)stored->k * sizeof *row);
    double wrong = 0, total = 0;
    for (int32_t n = 0; n < stored->n; n++) {
        check(qloom_gather_rows(&decode, stored, &n, 1, row, 0, &error));
        for (int m = 0; m < TOKENS; m++) {
            double sum = 0;
            for (int64_t k = 0; k < stored->k; k++) sum += (double)x[m * stored->k + k] * row[k];
            wrong += pow(y[m * stored->n + n] - sum, 2);
            total += sum * sum;
        }
    }
    free(row);
    return sqrt(wrong / total);
}

int main(int argc, char **argv) {
    require(argc == 3, "name a GGUF file, and a tensor such as blk.0.ffn_up.weight");
    qloom_file *file;
    qloom_file_tensor tensor = {.size = sizeof tensor};
    check(qloom_file_open(&file, argv[1], &error));
    check(qloom_file_read(file, argv[2], &tensor, &error));
    require(tensor.scheme && tensor.shape.rank == 2, "that is not a quantized matrix");
    const int64_t n = tensor.shape.extent[0], k = tensor.shape.extent[1];
    qloom_weights stored = {
        .size = sizeof stored, .n = n, .k = k, .data = tensor.data, .data_size = tensor.data_size};
    memcpy((void *)stored.field, (void *)tensor.field, sizeof stored.field);

    qloom_matmul_kernel kernel;
    const qloom_matmul_options options = {.size = sizeof options, .repacked = 1};
    check(qloom_matmul_lookup(&kernel, tensor.scheme, &options, &error));
    const qloom_weights w = repack(&kernel, &stored);

    float *x = allocate((size_t)(TOKENS * k) * sizeof *x);
    float *y = allocate((size_t)(TOKENS * n) * sizeof *y);
    for (int64_t i = 0; i < TOKENS * k; i++) x[i] = sinf((float)i);
    multiply(&kernel, &w, x, y);

    qloom_matmul_info info = {.size = sizeof info};
    check(qloom_get_matmul_info(&kernel, &info, &error));
    const double relative = error_of(tensor.scheme, &stored, x, y);
    printf("%d tokens by [%lld, %lld] on %s and %d threads: relative error %.4f\n", TOKENS,
           (long long)n, (long long)k, info.isa, omp_get_max_threads(), relative);

    free(x);
    free(y);
    free((void *)w.data);
    qloom_file_release(&tensor);
    qloom_file_close(file);
    return relative < 0.02 ? EXIT_SUCCESS : EXIT_FAILURE;
}
