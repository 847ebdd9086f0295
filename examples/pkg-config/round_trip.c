/* Quantizes a row with the installed library, and dequantizes it again. */
#include <math.h>
#include <qloom.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 256 };

static const qloom_shape shape = {1, {COUNT}};
static qloom_scheme scheme;
static qloom_error error;

static void need(qloom_status status) {
    if (status == QLOOM_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(EXIT_FAILURE);
}

static void run(qloom_op op, const void *in, void *out) {
    qloom_kernel kernel;
    const qloom_call call = {.size = sizeof call, .shape = shape, .in = in, .out = out};
    need(qloom_lookup(&kernel, &scheme, op, QLOOM_F32, NULL, &error));
    need(qloom_run(&kernel, &call, NULL, &error));
    printf("%s ran on %s\n", qloom_op_name(op), qloom_kernel_isa(&kernel));
}

int main(void) {
    float x[COUNT], y[COUNT], worst = 0;
    for (int i = 0; i < COUNT; i++) x[i] = sinf((float)i);

    qloom_sizes sizes = {.size = sizeof sizes};
    need(qloom_scheme_parse(&scheme, "ggml.q8_0", &error));
    need(qloom_get_sizes(&scheme, QLOOM_F32, &shape, 0, &sizes, &error));
    void *data = malloc(sizes.data.bytes);
    run(QLOOM_QUANTIZE, x, data);
    run(QLOOM_DEQUANTIZE, data, y);
    free(data);

    for (int i = 0; i < COUNT; i++) worst = fmaxf(worst, fabsf(x[i] - y[i]));
    printf("%zu bytes became %zu; the largest error is %g\n", sizeof x, sizes.data.bytes, worst);
    return worst < 1.0F / 127 ? EXIT_SUCCESS : EXIT_FAILURE;
}
