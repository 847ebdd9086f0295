/* Makes up a model, runs a prompt and then single tokens through it, and checks the results. */
#include <sys/mman.h>

#include "layer.h"
#include "pool.h"

enum { PROMPT = 17 };

/* Both versions use the same weights, so this is the cost of 8-bit activations and cache. */
static const double TOLERANCE = 0.02;

static void fill_randomly(row *rows, int count, float reach) {
    static uint32_t state = 1;
    for (int i = 0; i < count * WIDTH; i++) {
        state = state * 1664525 + 1013904223;
        rows[i / WIDTH][i % WIDTH] = reach * ((float)state / 0x1p31F - 1);
    }
}

static void convert(const qloom_scheme *scheme, qloom_op op, const void *in, void *out) {
    qloom_kernel kernel;
    const qloom_call call = {
        .size = sizeof call, .shape = {3, {MATRICES, WIDTH, WIDTH}}, .in = in, .out = out};
    NEED(qloom_lookup(&kernel, scheme, op, QLOOM_F32, NULL, &error));
    NEED(qloom_run(&kernel, &call, NULL, &error));
}

/* Writes quantized weights to a file and maps it. Leaves their decoded values in `weights`. */
static buffer map_model(matrix *weights) {
    static qloom_scheme scheme;
    NEED(qloom_scheme_parse(&scheme, WEIGHT_SCHEME, &error));
    const size_t size = quantized_size(&scheme, MATRICES * WIDTH);
    void *data = malloc(size);
    convert(&scheme, QLOOM_QUANTIZE, weights, data);
    convert(&scheme, QLOOM_DEQUANTIZE, data, weights);

    FILE *file = tmpfile();
    if (!file || fwrite(data, 1, size, file) != size || fflush(file))
        fail("cannot write the model");
    void *mapped = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    if (mapped == MAP_FAILED) fail("cannot map the model");
    fclose(file);
    free(data);
    return (buffer){mapped, size};
}

/* The router is a token's first few features: it visits the experts with the largest. */
static void route(const row x, gates chosen) {
    for (int expert = 0; expert < EXPERTS; expert++) {
        int ahead = 0;
        for (int other = 0; other < EXPERTS; other++) ahead += x[other] > x[expert];
        chosen[expert] = ahead < CHOSEN ? 1 / (1 + expf(-x[expert])) : 0;
    }
}

static double relative_error(const row actual, const row expected) {
    double noise = 0, signal = 0;
    for (int i = 0; i < WIDTH; i++) {
        noise += pow(actual[i] - expected[i], 2);
        signal += pow(expected[i], 2);
    }
    return sqrt(noise / signal);
}

int main(void) {
    static matrix weights[MATRICES];
    static row x[CONTEXT], y[CONTEXT], expected[CONTEXT];
    static gates routes[CONTEXT];
    static layer engine;
    for (int i = 0; i < MATRICES; i++) fill_randomly(weights[i], WIDTH, sqrtf(3.0F / WIDTH));
    fill_randomly(x, CONTEXT, 2);
    for (int t = 0; t < CONTEXT; t++) route(x[t], routes[t]);

    const buffer file = map_model(weights);
    open_layer(&engine, file, start_pool());
    run_layer(&engine, x, routes, PROMPT, y);
    for (int t = PROMPT; t < CONTEXT; t++) run_layer(&engine, x + t, routes + t, 1, y + t);
    close_layer(&engine);
    stop_pool();
    munmap(file.data, file.size);

    run_reference(weights, x, routes, expected);
    double worst = 0;
    for (int t = 0; t < CONTEXT; t++) {
        const double error = relative_error(y[t], expected[t]);
        if (!(error < TOLERANCE)) fail("a token's output is far from the float version's");
        worst = fmax(worst, error);
    }
    printf("%d tokens, each within %.2f%% of the float version\n", CONTEXT, 100 * worst);
    return EXIT_SUCCESS;
}
