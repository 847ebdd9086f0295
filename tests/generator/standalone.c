/* What `qloom gen` writes: that it builds cleanly, and gives the library's bits. */
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>

#include "../support/process.h"
#include "generator/disk.h"
#include "generator/on_demand.h"
#include "qloom_matmul.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define STRICT "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
#define OK(call) ck_assert_msg((call) == QLOOM_OK, "%s: %s", #call, error.message)

/* Its bias makes products feed additions, which contraction would fuse. */
#define SCHEME "bits=4,signed=false,block=32,zero=bias"
#define CATALOG "w = " SCHEME "\n"

static const char *const compilers[] = {"gcc", "clang"};
static qloom_error error;

/* ---- Text ---- */

static const char *read_text(const char *path) {
    size_t size;
    const char *text = ql_slurp(path, &size);
    ck_assert_ptr_nonnull(text);
    return text;
}

START_TEST(each_operation_builds_alone) {
    const char *op = qloom_op_name((qloom_op)_i);
    ql_expect(
        QL_QLOOM("gen", "bits=3,block=48", "--isa=portable", "--type=bf16", "--op", op, "-o", "."),
        0, "kernels.h");
    ql_expect(QL_RUN("clang", STRICT, "-c", "kernels.c"), 0, "");
    const char *symbols = QL_RUN("nm", "kernels.o").out;
    ck_assert_int_eq(strstr(symbols, " ql_multiply") != NULL, _i >= QLOOM_REPACK);
    ck_assert_ptr_null(strstr(symbols, "ql_isa_runs"));
    ck_assert_ptr_null(strstr(read_text("kernels.c"), "__builtin_unreachable"));
}
END_TEST

/* Without optimization gcc keeps every function, so all that any of them calls must be there. */
START_TEST(two_bundles_link_into_one_program) {
    static const char *const prefixes[] = {"one", "two"};
    for (size_t i = 0; i < COUNT(prefixes); i++)
        ql_expect(QL_QLOOM("gen", "bits=8", "--op=pack", "--prefix", prefixes[i], "-o", "."), 0,
                  "");
    ql_write_text("main.c", "#include \"one.h\"\n#include \"two.h\"\n"
                            "int main(void) { return !one_op_name(0) || !two_op_name(0); }\n");
    ql_expect(QL_RUN(compilers[_i], STRICT, "main.c", "one.c", "two.c", "-lm"), 0, "");
    ql_expect(QL_RUN("./a.out"), 0, "");
}
END_TEST

#ifdef __x86_64__
/* The test's own <cpuid.h> describes a CPU with no features. */
START_TEST(an_older_cpu_gets_an_error) {
    ql_expect(QL_QLOOM("gen", "ggml.q8_0", "--isa=avx2", "--type=f32", "-o", "."), 0, "");
    ql_write_text("cpuid.h", "#define __get_cpuid_count(leaf, ...) ((leaf) > 99)\n");
    ql_write_text("main.c",
                  "#include <stdio.h>\n#include \"kernels.h\"\n"
                  "int main(void) {\n"
                  "    qloom_error error;\n"
                  "    qloom_matmul_kernel kernel;\n"
                  "    if (kernels_ggml_q8_0_quantize(QLOOM_F32, NULL, NULL, &error) !=\n"
                  "        kernels_ggml_q8_0_matmul_lookup(&kernel, NULL, &error)) return 1;\n"
                  "    return fputs(error.message, stderr) < 0;\n"
                  "}\n");
    ql_expect(QL_RUN("clang", "-I.", "main.c", "kernels.c", "-lm"), 0, "");
    ql_expect(QL_RUN("./a.out"), 0, "this CPU does not run avx2");
}
END_TEST
#endif

START_TEST(unlike_schemes_build_together_and_the_same_each_time) {
    for (int run = 0; run < 2; run++) {
        ql_expect(QL_QLOOM("gen", "ggml.q4_k", "mx.fp4", "element=table,bits=3", "bits=4,block=map",
                           "--bundle", "--type=f16", "-o", run ? "again" : "."),
                  0, "kernels.h");
    }
    ck_assert_uint_eq(ql_count_paths("again/*"), 2);
    ql_expect(QL_RUN("cmp", "kernels.c", "again/kernels.c"), 0, "");
    ql_expect(QL_RUN("cmp", "kernels.h", "again/kernels.h"), 0, "");
    for (size_t i = 0; i < COUNT(compilers); i++)
        ql_expect(QL_RUN(compilers[i], STRICT, "-fsyntax-only", "kernels.c"), 0, "");
}
END_TEST

START_TEST(fast_math_is_refused) {
    ql_expect(QL_QLOOM("gen", "bits=8", "--isa=portable", "--op=pack", "-o", "."), 0, "");
    ql_expect(QL_RUN(compilers[_i], "-ffast-math", "-E", "kernels.c", "-o", "text"), 1,
              "without -ffast-math");
}
END_TEST

/* ---- Results ---- */

enum { M = 7, N = 19, K = 160, ROOM = 1 << 18 };

static void *generated;
static qloom_scheme scheme;
static float floats[N * K];

static void *symbol(const char *name) {
    void *address = dlsym(generated, name);
    ck_assert_msg(address, "%s is not exported", name);
    return address;
}

/* The generated function that stands for the library's qloom_NAME. */
#define MY(name) ((__typeof__(qloom_##name) *)symbol("my_" #name))

typedef qloom_status lookup(qloom_kernel *, qloom_op, qloom_type, const qloom_lookup_options *,
                            qloom_error *);
typedef qloom_status matmul_lookup(qloom_matmul_kernel *, const qloom_matmul_options *,
                                   qloom_error *);

typedef struct result {
    char out[sizeof floats], field[2][sizeof floats];
} result;

static qloom_call call_into(result *into, qloom_op op, const result *from) {
    *into = *from;
    const bool reads_data = op == QLOOM_DEQUANTIZE || op == QLOOM_UNPACK || op == QLOOM_PACK;
    return (qloom_call){.size = sizeof(qloom_call),
                        .shape = {2, {N, K}},
                        .in = reads_data ? (const void *)from->out : floats,
                        .out = into->out,
                        .grad = floats,
                        .field = {into->field[0], into->field[1]}};
}

/* Leaves the quantized floats in `quantized`. */
static void compare_tensor_ops(const char *isa, result *quantized) {
    static result ours, theirs, unpacked;
    const qloom_lookup_options options = {sizeof options, isa, false};
    /* Pack reads what unpack wrote. */
    static const qloom_op ops[] = {QLOOM_CALIBRATE,      QLOOM_QUANTIZE, QLOOM_DEQUANTIZE,
                                   QLOOM_UNPACK,         QLOOM_PACK,     QLOOM_FAKE_QUANT,
                                   QLOOM_FAKE_QUANT_GRAD};
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        const qloom_op op = ops[i];
        qloom_kernel kernel;
        qloom_call call = call_into(&theirs, op, op == QLOOM_PACK ? &unpacked : quantized);
        OK(qloom_lookup(&kernel, &scheme, op, QLOOM_F32, NULL, &error));
        OK(qloom_run(&kernel, &call, NULL, &error));

        call = call_into(&ours, op, op == QLOOM_PACK ? &unpacked : quantized);
        OK(((lookup *)symbol("my_w_lookup"))(&kernel, op, QLOOM_F32, &options, &error));
        ck_assert_str_eq(MY(kernel_isa)(&kernel), isa);
        OK(MY(run)(&kernel, &call, NULL, &error));
        ck_assert_msg(!memcmp(ours.out, theirs.out, sizeof ours), "%s differs", qloom_op_name(op));
        if (op == QLOOM_QUANTIZE) *quantized = ours;
        if (op == QLOOM_UNPACK) unpacked = ours;
    }
}

static qloom_weights weights_of(const result *quantized, int64_t k) {
    return (qloom_weights){.size = sizeof(qloom_weights),
                           .n = N,
                           .k = k,
                           .data = quantized->out,
                           .data_size = sizeof quantized->out,
                           .field = {quantized->field[0], quantized->field[1]}};
}

/* The library reads what the generated code repacked, so their layouts must agree too. */
static void compare_product(const qloom_matmul_options *options, qloom_weights w) {
    static char repacked[ROOM], scratch[8 * ROOM];
    qloom_matmul_kernel ours, theirs;
    OK(((matmul_lookup *)symbol("my_w_matmul_lookup"))(&ours, options, &error));
    OK(qloom_matmul_lookup(&theirs, &scheme, options, &error));
    if (options->repacked) {
        OK(MY(repack)(&ours, &w, 0, N, repacked, ROOM, &error));
        w.data = repacked;
        w.data_size = ROOM;
    }
    uint32_t c[2][M * N] = {{0}, {1}};
    const qloom_activations a = {.size = sizeof a, .m = M, .k = w.k, .data = floats};
    qloom_matmul_call call = {.size = sizeof call, .w = &w, .a = &a, .m = M, .bias = floats};
    call.scratch = scratch;
    call.scratch_size = sizeof scratch;
    call.c = c[0];
    OK(MY(matmul)(&ours, &call, NULL, &error));
    call.c = c[1];
    OK(qloom_matmul(&theirs, &call, NULL, &error));
    ck_assert_mem_eq(c[0], c[1], sizeof c[0]);
}

static void compare_on(const char *isa) {
    static result quantized;
    compare_tensor_ops(isa, &quantized);
    ck_assert_msg(ql_ensure_matmul(&scheme, NULL, isa, &error) == QL_ENSURED, "%s", error.message);
    for (int mode = 0; mode < 4; mode++) {
        const qloom_matmul_options options = {.size = sizeof options,
                                              .isa = isa,
                                              .no_interpreter = true,
                                              .repacked = mode & 1,
                                              .float_path = mode & 2};
        compare_product(&options, weights_of(&quantized, K));
        compare_product(&options, weights_of(&quantized, 0));
    }
}

static void check_refusals(void) {
    qloom_kernel kernel;
    qloom_matmul_kernel product;
    lookup *find = (lookup *)symbol("my_w_lookup");
    ck_assert_int_eq(find(&kernel, QLOOM_PACK, QLOOM_F16, NULL, &error), QLOOM_NO_KERNEL);
    ql_assert_contains(error.message, "--type");
    ck_assert_int_eq(MY(run)(&kernel, NULL, NULL, &error), QLOOM_BAD_ARGUMENT);
    ql_assert_contains(error.message, "kernel is not set");
    const qloom_matmul_options options = {.size = sizeof options, .activations = &scheme};
    ck_assert(((matmul_lookup *)symbol("my_w_matmul_lookup"))(&product, &options, &error));
    ql_assert_contains(error.message, "default activations");

    static char prepared[ROOM];
    const qloom_activations halves = {
        .size = sizeof halves, .m = 1, .k = K, .data = floats, .type = QLOOM_F16};
    OK(((matmul_lookup *)symbol("my_w_matmul_lookup"))(&product, NULL, &error));
    ck_assert_int_eq(MY(prepare)(&product, &halves, 0, 1, prepared, ROOM, &error), QLOOM_NO_KERNEL);
    ql_assert_contains(error.message, "activations of f16");
}

/* gcc builds the best ISA alone, and clang a bundle of it and the portable one. */
START_TEST(results_are_the_librarys) {
    const char *best = ql_usable_isa(0), *other = _i ? "portable" : best;
    ql_write_text("my.catalog", CATALOG);
    ql_expect(QL_QLOOM("gen", "-c", "my.catalog", "--bundle", "--isa", other, "--isa", best,
                       "--type=f32", "--prefix=my", "-o", "."),
              0, "my.h");
    ql_expect(QL_RUN(compilers[_i], STRICT, "-O2", "-ffp-contract=fast", "-fPIC", "-shared",
                     "-Wl,--no-undefined", "my.c", "-lm", "-o", "my.so"),
              0, "");
    generated = dlopen("./my.so", RTLD_NOW);
    ck_assert_msg(generated, "%s", dlerror());
    OK(qloom_scheme_parse(&scheme, SCHEME, &error));
    for (size_t i = 0; i < COUNT(floats); i++) floats[i] = sinf((float)(i * i % 1009));

    qloom_kernel kernel;
    OK(((lookup *)symbol("my_w_lookup"))(&kernel, QLOOM_PACK, QLOOM_F32, NULL, &error));
    ck_assert_str_eq(MY(kernel_isa)(&kernel), best);
    compare_on(best);
    compare_on(other);
    check_refusals();
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("standalone");
    TCase *text = ql_test_case(suite, "text"), *results = ql_test_case(suite, "results");
    ql_add_sandbox(text);
    ql_add_sandbox(results);
    tcase_add_loop_test(text, each_operation_builds_alone, 0, QLOOM_MATMUL + 1);
    tcase_add_loop_test(text, two_bundles_link_into_one_program, 0, COUNT(compilers));
#ifdef __x86_64__
    tcase_add_test(text, an_older_cpu_gets_an_error);
#endif
    tcase_add_test(text, unlike_schemes_build_together_and_the_same_each_time);
    tcase_add_loop_test(text, fast_math_is_refused, 0, COUNT(compilers));
    tcase_add_loop_test(results, results_are_the_librarys, 0, COUNT(compilers));
    return suite;
}
