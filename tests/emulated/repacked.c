#include "repacked.h"

#include <stdio.h>
#include <string.h>

#include "format/format.h"
#include "qloom_matmul.h"

enum { M = 8, N = 40, K = 256, MOST_BYTES = 4 << 20, ALIGNMENT = 64 };

static qloom_status read_weights(const char *path, bool repacked, qloom_weights *w,
                                 qloom_error *error) {
    static char bytes[MOST_BYTES];
    FILE *file = fopen(path, "rb");
    if (!file) return ql_fail(error, QLOOM_BAD_ARGUMENT, "cannot open %s", path);
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    uint64_t start = 0;
    memcpy(&start, bytes, sizeof start);
    start += sizeof start;
    if (start > size || (repacked && start % ALIGNMENT != 0))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "the tensor of %s is misplaced", path);
    *w = (qloom_weights){
        .size = sizeof *w, .n = N, .k = K, .data = bytes + start, .data_size = size - start};
    return QLOOM_OK;
}

static qloom_status multiply(const qloom_scheme *scheme, const char *path, bool repacked,
                             const char *isa, void *c, qloom_error *error) {
    static float floats[M * K];
    static char scratch[MOST_BYTES];
    for (int i = 0; i < M * K; i++) floats[i] = (float)(i * 7 % 23 + 1);
    const qloom_activations a = {
        .size = sizeof a, .m = M, .k = K, .data = floats, .type = QLOOM_F32};
    const qloom_matmul_options options = {
        .size = sizeof options, .isa = isa, .no_interpreter = true, .repacked = repacked};
    qloom_matmul_kernel kernel;
    qloom_weights w;
    QL_TRY(read_weights(path, repacked, &w, error));
    QL_TRY(qloom_matmul_lookup(&kernel, scheme, &options, error));
    qloom_matmul_info info = {.size = sizeof info};
    QL_TRY(qloom_get_matmul_info(&kernel, &info, error));
    if (strcmp(info.isa, isa) != 0)
        return ql_fail(error, QLOOM_NO_KERNEL, "the lookup gives %s", info.isa);
    const qloom_matmul_call call = {.size = sizeof call,
                                    .w = &w,
                                    .a = &a,
                                    .m = M,
                                    .c = c,
                                    .c_type = QLOOM_F32,
                                    .scratch = scratch,
                                    .scratch_size = sizeof scratch};
    return qloom_matmul(&kernel, &call, NULL, error);
}

bool ql_multiplies_alike(const char *scheme, const char *stored, const char *repacked,
                         const char *isa) {
    uint32_t expected[M * N], actual[M * N];
    qloom_scheme parsed;
    qloom_error error = {.message = "the products differ"};
    const bool alike = qloom_scheme_parse(&parsed, scheme, &error) == QLOOM_OK &&
                       multiply(&parsed, stored, false, isa, expected, &error) == QLOOM_OK &&
                       multiply(&parsed, repacked, true, isa, actual, &error) == QLOOM_OK &&
                       expected[0] != 0 && memcmp(actual, expected, sizeof actual) == 0;
    if (alike)
        printf("ok repack 0 for %s\n", isa);
    else
        printf("%s\n", error.message);
    return alike;
}
