/* The runtime holds kernels for this project's catalog, and for nothing else. */
#include <qloom.h>
#include <stdio.h>
#include <stdlib.h>

static qloom_status find(const char *text) {
    const qloom_lookup_options options = {.size = sizeof options, .no_interpreter = 1};
    qloom_scheme scheme;
    qloom_kernel kernel;
    qloom_error error;
    qloom_status status = qloom_scheme_parse(&scheme, text, &error);
    if (status == QLOOM_OK)
        status = qloom_lookup(&kernel, &scheme, QLOOM_QUANTIZE, QLOOM_F32, &options, &error);
    if (status == QLOOM_OK) status = qloom_self_test(&kernel, &error);
    printf("%s: %s\n", text, status == QLOOM_OK ? qloom_kernel_isa(&kernel) : error.message);
    return status;
}

int main(void) {
    if (find("bits=2,block=64,scale=f16") != QLOOM_OK) return EXIT_FAILURE;
    return find("bits=4,block=32") == QLOOM_NO_KERNEL ? EXIT_SUCCESS : EXIT_FAILURE;
}
