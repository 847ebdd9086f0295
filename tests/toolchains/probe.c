/* What tests/toolchains/run builds with each toolchain. It needs only the C library.
 *
 *     probe presets                a digest of each preset's text and bytes, for comparing
 * platforms probe library SCHEME         its kernels on every ISA of this CPU, against the
 * interpreter probe pack SCHEME PACK       the same of a pack's portable ones probe bundle SCHEME
 * of a bundle's, if built WITH_BUNDLE probe on-demand SCHEME       generates and compiles them
 * first, if built WITH_GENERATOR */
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "qloom_matmul.h"
#ifdef WITH_BUNDLE
#include "bundle.h"
#endif
#ifdef WITH_GENERATOR
#include "generator/on_demand.h"
#endif

/* The rows and the tokens both end in a partial tile. */
enum { N = 40, K = 512, M = 11, ROOM = sizeof(float[N][K]) };

static float weights[N * K], tokens[M * K];
static qloom_scheme scheme;
static qloom_error error;

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "probe: %s\n", otherwise);
    exit(EXIT_FAILURE);
}

static void need(qloom_status status) {
    require(status == QLOOM_OK, error.message);
}

/* Exact arithmetic, so that every platform starts from the same bits. Rounding the tokens loses
 * nothing, whichever blocks a kernel rounds them in. */
static void draw_operands(void) {
    uint32_t state = 1;
    for (int i = 0; i < N * K; i++) {
        state = state * 1664525U + 1013904223U;
        weights[i] = ldexpf((float)(state >> 8) - 0x1p23F, -23 - i / 128 % 5);
        if (i < M * K) tokens[i] = (float)(i % 16 ? (int)(state % 255) - 127 : 127) / 128;
    }
}

/* ---- The library and a bundle have the same calls, under different names ---- */

typedef struct provider {
    qloom_status (*lookup)(qloom_kernel *, qloom_op, qloom_type, const qloom_lookup_options *,
                           qloom_error *);
    qloom_status (*matmul_lookup)(qloom_matmul_kernel *, const qloom_matmul_options *,
                                  qloom_error *);
    __typeof__(qloom_kernel_isa) *kernel_isa;
    __typeof__(qloom_run) *run;
    __typeof__(qloom_get_matmul_info) *get_matmul_info;
    __typeof__(qloom_matmul) *matmul;
} provider;

static qloom_status lookup(qloom_kernel *kernel, qloom_op op, qloom_type type,
                           const qloom_lookup_options *options, qloom_error *failure) {
    return qloom_lookup(kernel, &scheme, op, type, options, failure);
}

static qloom_status matmul_lookup(qloom_matmul_kernel *kernel, const qloom_matmul_options *options,
                                  qloom_error *failure) {
    return qloom_matmul_lookup(kernel, &scheme, options, failure);
}

static const provider library = {lookup,    matmul_lookup,         qloom_kernel_isa,
                                 qloom_run, qloom_get_matmul_info, qloom_matmul};

/* ---- What they compute ---- */

typedef struct round_trip {
    char data[ROOM], field[QLOOM_MAX_FIELDS][ROOM], decoded[ROOM];
} round_trip;

static char scratch[1 << 21];

static void run(const provider *from, const char *isa, qloom_op op, const qloom_call *call) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = isa};
    qloom_kernel kernel;
    need(from->lookup(&kernel, op, QLOOM_F32, &options, &error));
    require(strcmp(from->kernel_isa(&kernel), isa) == 0, "the lookup found another ISA");
    need(from->run(&kernel, call, NULL, &error));
}

static void quantize_and_back(const provider *from, const char *isa, round_trip *trip) {
    qloom_sizes sizes = {.size = sizeof sizes};
    qloom_call call = {.size = sizeof call,
                       .shape = {2, {N, K}},
                       .in = weights,
                       .out = trip->data,
                       .groups = 1,
                       .scratch = scratch,
                       .scratch_size = sizeof scratch};
    memset(trip, 0, sizeof *trip);
    need(qloom_get_sizes(&scheme, QLOOM_F32, &call.shape, call.groups, &sizes, &error));
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sizes.field[field].present) call.field[field] = trip->field[field];
    run(from, isa, QLOOM_QUANTIZE, &call);
    call.in = trip->data;
    call.out = trip->decoded;
    run(from, isa, QLOOM_DEQUANTIZE, &call);
}

static void multiply(const provider *from, const char *isa, const round_trip *trip, float *c) {
    const qloom_matmul_options options = {.size = sizeof options, .isa = isa};
    qloom_matmul_kernel kernel;
    qloom_matmul_info info = {.size = sizeof info};
    need(from->matmul_lookup(&kernel, &options, &error));
    need(from->get_matmul_info(&kernel, &info, &error));
    require(strcmp(info.isa, isa) == 0, "the product's lookup found another ISA");

    qloom_weights w = {.size = sizeof w, .n = N, .k = K, .data = trip->data, .data_size = ROOM};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) w.field[field] = trip->field[field];
    const qloom_activations a = {.size = sizeof a, .m = M, .k = K, .data = tokens};
    const qloom_matmul_call call = {.size = sizeof call,
                                    .w = &w,
                                    .a = &a,
                                    .m = M,
                                    .c = c,
                                    .scratch = scratch,
                                    .scratch_size = sizeof scratch};
    need(from->matmul(&kernel, &call, NULL, &error));
}

/* ---- The checks ---- */

static void digest_presets(void) {
    static round_trip trip;
    for (size_t i = 0; qloom_preset_name(i); i++) {
        char text[QLOOM_MAX_SCHEME_TEXT];
        need(qloom_scheme_parse(&scheme, qloom_preset_name(i), &error));
        qloom_scheme_text(&scheme, text, sizeof text);
        quantize_and_back(&library, "interpreter", &trip);
        printf("%s %016" PRIx64 "\n", qloom_preset_name(i),
               ql_hash(ql_hash_text(QL_HASH_START, text), &trip, sizeof trip));
    }
}

static void compare(const provider *from, const char *isa) {
    static round_trip expected, actual;
    quantize_and_back(&library, "interpreter", &expected);
    quantize_and_back(from, isa, &actual);
    require(memcmp(&expected, &actual, sizeof actual) == 0, "the bytes are not the interpreter's");

    /* The integer sums are exact. Adding their scaled floats rounds, in an order of the ISA's. */
    float exact[M * N] = {0}, product[M * N] = {0};
    multiply(&library, "interpreter", &expected, exact);
    multiply(from, isa, &actual, product);
    for (int i = 0; i < M * N; i++)
        require(fabsf(product[i] - exact[i]) < 1e-4F, "the product is not the interpreter's");
    printf("%s ", isa);
}

static void self_test(const char *isa) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = isa};
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        for (qloom_op op = QLOOM_CALIBRATE; op <= QLOOM_FAKE_QUANT_GRAD; op++) {
            qloom_kernel kernel;
            need(lookup(&kernel, op, type, &options, &error));
            need(qloom_self_test(&kernel, &error));
        }
    }
}

static bool check(const char *part, const char *pack) {
    if (strcmp(part, "pack") == 0) {
        need(qloom_load_pack(pack, &error));
        compare(&library, "portable");
        return true;
    }
    if (strcmp(part, "library") == 0) {
        for (size_t i = 0; qloom_cpu_isa(i); i++) {
            self_test(qloom_cpu_isa(i));
            compare(&library, qloom_cpu_isa(i));
        }
        return true;
    }
#ifdef WITH_BUNDLE
    static const provider bundle = {bundle_w_lookup, bundle_w_matmul_lookup, bundle_kernel_isa,
                                    bundle_run,      bundle_get_matmul_info, bundle_matmul};
    if (strcmp(part, "bundle") == 0) {
        for (size_t i = 0; qloom_cpu_isa(i); i++) compare(&bundle, qloom_cpu_isa(i));
        return true;
    }
#endif
#ifdef WITH_GENERATOR
    if (strcmp(part, "on-demand") == 0) {
        const char *best = qloom_cpu_isa(0);
        const unsigned ops = 1U << QLOOM_QUANTIZE | 1U << QLOOM_DEQUANTIZE | QL_MATMUL_OPS;
        require(ql_ensure_kernels(&scheme, 1, ops, 1U << QLOOM_F32, best, &error) == QL_ENSURED,
                error.message);
        compare(&library, best);
        return true;
    }
#endif
    return false;
}

int main(int argc, char **argv) {
    draw_operands();
    if (argc == 2 && strcmp(argv[1], "presets") == 0) {
        digest_presets();
        return EXIT_SUCCESS;
    }
    require(argc >= 3, "name a part and a scheme");
    need(qloom_scheme_parse(&scheme, argv[2], &error));
    require(check(argv[1], argv[3]), "this build has no such part");
    puts("agree with the interpreter");
    return EXIT_SUCCESS;
}
