/* A bundle switches off what its scheme cannot reach (templates/emit/switches.lua). What is left
 * must still give the interpreter's bits, on the shapes that send the driver down its rarer paths.
 */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>

#include "../support/process.h"
#include "common.h"
#include "qloom_matmul.h"

/* For each switch, a scheme that turns it off and one that needs it. */
static const char *const schemes[] = {
    "ggml.q4_0",
    "bits=8,block=32,zero=int",
    "bits=4,block=4,axis=0",
    "bits=4,block=4,pack_axis=0",
    "bits=4,block=4,pack_axis=flat",
    "bits=4,block=4,axis=flat",
    "bits=4,block=map",
    "bits=4,block=tensor",
    "bits=4,block=40000",
    "bits=4,block=4x4",
    "bits=4,block=1",
    "bits=4,block=2,tail=refuse",
    "bits=2,block=4,element=table",
    "bits=4,block=4,zero=int,zero_order=1:0",
    "bits=4,block=4,search=2,scale=(bits=6,block=2)",
    "bits=4,block=4,scale=(element=e4m3,block=tensor)",
};

enum { MOST_ELEMENTS = 33000, ROOM = 8 * MOST_ELEMENTS };

static const qloom_shape shapes[] = {
    {2, {1, 1}},  {2, {70, 1}},    {3, {3, 5, 1}},          {2, {9, 2}},
    {2, {5, 77}}, {3, {3, 2, 64}}, {2, {1, MOST_ELEMENTS}},
};

typedef struct buffers {
    char out[ROOM], field[QLOOM_MAX_FIELDS][ROOM];
} buffers;

typedef qloom_status bundle_sizes(qloom_type, const qloom_shape *, int64_t, qloom_sizes *,
                                  qloom_error *);
typedef qloom_status bundle_matmul_lookup(qloom_matmul_kernel *, const qloom_matmul_options *,
                                          qloom_error *);
typedef qloom_status bundle_lookup(qloom_kernel *, qloom_op, qloom_type,
                                   const qloom_lookup_options *, qloom_error *);

static void *build_bundle(const char *scheme, const char *ops) {
    char catalog[128];
    snprintf(catalog, sizeof catalog, "w = %s\n", scheme);
    ql_write_text("w.catalog", catalog);
    ql_expect(
        QL_QLOOM("gen", "-c", "w.catalog", "--isa=portable", "--type=f32", "--op", ops, "-o", "."),
        0, "kernels.h");
    ql_expect(QL_RUN("clang", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "kernels.c", "-lm",
                     "-o", "kernels.so"),
              0, "");
    void *bundle = dlopen("./kernels.so", RTLD_NOW);
    ck_assert_msg(bundle, "%s", dlerror());
    return bundle;
}

static qloom_call call_on(buffers *into, const buffers *quantized, qloom_op op,
                          const qloom_sizes *sizes) {
    static float floats[MOST_ELEMENTS], squares[MOST_ELEMENTS];
    static char scratch[8 * ROOM];
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        floats[i] = sinf((float)(i % 1009));
        squares[i] = floats[i] * floats[i];
    }
    *into = *quantized;
    const bool reads_bytes = op == QLOOM_DEQUANTIZE || op == QLOOM_PACK || op == QLOOM_UNPACK;
    qloom_call call = {.size = sizeof call,
                       .shape = sizes->codes.shape,
                       .in = reads_bytes ? (const void *)quantized->out : floats,
                       .out = into->out,
                       .grad = floats,
                       .groups = 1,
                       .scratch = scratch,
                       .scratch_size = sizeof scratch};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (sizes->field[field].present) call.field[field] = into->field[field];
    if (sizes->field[QLOOM_TABLE].present) call.field[QLOOM_TABLE] = floats;
    if (sizes->field[QLOOM_IMPORTANCE].shape.rank && !reads_bytes)
        call.field[QLOOM_IMPORTANCE] = squares;
    return call;
}

static void compare_on(void *bundle, const qloom_scheme *scheme, qloom_shape shape) {
    static buffers quantized, ours, theirs;
    const qloom_lookup_options interpreter = {.size = sizeof interpreter, .isa = "interpreter"};
    bundle_lookup *lookup = (bundle_lookup *)dlsym(bundle, "kernels_w_lookup");
    __typeof__(qloom_run) *run = (__typeof__(qloom_run) *)dlsym(bundle, "kernels_run");
    qloom_sizes sizes = {.size = sizeof sizes};
    if (qloom_get_sizes(scheme, QLOOM_F32, &shape, 1, &sizes, &error)) {
        bundle_sizes *get_sizes = (bundle_sizes *)dlsym(bundle, "kernels_w_get_sizes");
        REFUSES(get_sizes(QLOOM_F32, &shape, 1, &sizes, &error), QLOOM_BAD_SHAPE, "tail=short");
        return;
    }
    /* Pack reads what unpack wrote. */
    static const qloom_op ops[] = {QLOOM_CALIBRATE,      QLOOM_QUANTIZE, QLOOM_DEQUANTIZE,
                                   QLOOM_UNPACK,         QLOOM_PACK,     QLOOM_FAKE_QUANT,
                                   QLOOM_FAKE_QUANT_GRAD};
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        const qloom_op op = ops[i];
        qloom_kernel kernel;
        qloom_call call = call_on(&theirs, &quantized, op, &sizes);
        SUCCEEDS(qloom_lookup(&kernel, scheme, op, QLOOM_F32, &interpreter, &error));
        SUCCEEDS(qloom_run(&kernel, &call, NULL, &error));
        call = call_on(&ours, &quantized, op, &sizes);
        SUCCEEDS(lookup(&kernel, op, QLOOM_F32, NULL, &error));
        SUCCEEDS(run(&kernel, &call, NULL, &error));
        ck_assert_msg(memcmp(&ours, &theirs, sizeof ours) == 0, "%s differs on a last axis of %d",
                      qloom_op_name(op), (int)shape.extent[shape.rank - 1]);
        if (op == QLOOM_QUANTIZE || op == QLOOM_UNPACK) quantized = ours;
    }
}

START_TEST(gives_the_interpreters_bits) {
    void *bundle = build_bundle(
        schemes[_i], "calibrate,quantize,dequantize,pack,unpack,fake-quant,fake-quant-grad");
    for (int s = 0; s < COUNT(shapes); s++) compare_on(bundle, scheme_of(schemes[_i]), shapes[s]);
}
END_TEST

/* The switches hold for the activations' quantizer too. Every weight is 1. */
START_TEST(multiplies_short_rows) {
    enum { M = 3, LONGEST = 32 };
    static const char record[] =
        "\x00\x3C\x99\x99\x99\x99\x99\x99\x99\x99\x99\x99\x99\x99\x99\x99\x99\x99";
    static char scratch[8 * ROOM];
    float x[M * LONGEST], y[M];
    for (int i = 0; i < M * LONGEST; i++) x[i] = 127;
    void *bundle = build_bundle("ggml.q4_0", "matmul");
    __typeof__(qloom_matmul) *matmul = (__typeof__(qloom_matmul) *)dlsym(bundle, "kernels_matmul");
    qloom_matmul_kernel kernel;
    SUCCEEDS(
        ((bundle_matmul_lookup *)dlsym(bundle, "kernels_w_matmul_lookup"))(&kernel, NULL, &error));
    for (int k = 1; k <= LONGEST; k++) {
        const qloom_weights w = {
            .size = sizeof w, .n = 1, .k = k, .data = record, .data_size = sizeof record};
        const qloom_activations a = {.size = sizeof a, .m = M, .k = k, .data = x};
        qloom_matmul_call call = {.size = sizeof call, .w = &w, .a = &a, .m = M, .c = y};
        call.scratch = scratch;
        call.scratch_size = sizeof scratch;
        SUCCEEDS(matmul(&kernel, &call, NULL, &error));
        for (int i = 0; i < M; i++) ck_assert_float_eq(y[i], (float)(127 * k));
    }
}
END_TEST

START_TEST(alike_names_build_cleanly) {
    ql_write_text("w.catalog", "a = bits=4,block=32\na_matmul = bits=4,block=32,axis=0\n");
    ql_expect(QL_QLOOM("gen", "-c", "w.catalog", "--type=f32", "--op=quantize,matmul", "-o", "."),
              0, "kernels.h");
    ql_expect(
        QL_RUN("gcc", "-O1", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-c", "kernels.c"), 0,
        "");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("bundles");
    TCase *bundles = ql_test_case(suite, "bundles");
    ql_add_sandbox(bundles);
    tcase_add_loop_test(bundles, gives_the_interpreters_bits, 0, COUNT(schemes));
    tcase_add_test(bundles, multiplies_short_rows);
    tcase_add_test(bundles, alike_names_build_cleanly);
    return suite;
}
