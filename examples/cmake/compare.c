/* Quantizes with kernels that the build generated, and again with the library. */
#include <qloom.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mine.h"

enum { BLOCK = 40, BLOCKS = 6, COUNT = BLOCKS * BLOCK };

typedef struct quantized {
    float scales[BLOCKS];
    unsigned char data[COUNT * 5 / 8];
} quantized;

static qloom_call quantizing(const float *x, quantized *into) {
    return (qloom_call){.size = sizeof(qloom_call),
                        .shape = {1, {COUNT}},
                        .in = x,
                        .out = into->data,
                        .field[QLOOM_SCALE] = into->scales};
}

int main(void) {
    static quantized generated, linked;
    float x[COUNT];
    for (int i = 0; i < COUNT; i++) x[i] = (float)(i * i % 101 - 50);

    const qloom_call first = quantizing(x, &generated), second = quantizing(x, &linked);
    qloom_scheme scheme;
    qloom_kernel kernel;
    qloom_error error;
    if (mine_weights_quantize(QLOOM_F32, &first, NULL, &error) ||
        qloom_scheme_parse(&scheme, "bits=5,block=40", &error) ||
        qloom_lookup(&kernel, &scheme, QLOOM_QUANTIZE, QLOOM_F32, NULL, &error) ||
        qloom_run(&kernel, &second, NULL, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    const int differs = memcmp(&generated, &linked, sizeof linked);
    printf("the generated kernel %s the library's (%s)\n", differs ? "differs from" : "matches",
           qloom_kernel_isa(&kernel));
    return differs ? EXIT_FAILURE : EXIT_SUCCESS;
}
