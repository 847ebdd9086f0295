/* Products whose results are known, on every engine. */
#include <math.h>
#include <sys/mman.h>

#include "../runtime/common.h"
#include "../support/engines.h"
#include "interpreter/numbers.h"
#include "measure/check/values.h"
#include "rig.h"

#define Q8 "bits=8,range=full,block=32"

static ql_rig rig, other;

static void multiply(ql_rig *which) {
    SUCCEEDS(qloom_matmul(&which->kernel, &which->call, NULL, &error));
}

static void expect_everywhere(float expected) {
    multiply(&rig);
    for (int64_t i = 0; i < rig.call.m * rig.w.n; i++) ck_assert_float_eq(rig.c[i], expected);
}

/* On both paths, stored and repacked. A's scale is 1, so that it loses nothing. */
static void expect_every_way(float expected) {
    static const float one = 1;
    rig.a.given[QLOOM_SCALE] = (qloom_given){&one, QLOOM_F32, 1};
    for (int way = 0; way < 4; way++) {
        if (way == 2) ql_rig_repack(&rig);
        rig.options.float_path = way % 2;
        ql_rig_look_up(&rig, NULL);
        expect_everywhere(expected);
    }
}

static void fill(float weight, float activation) {
    const int64_t count = rig.w.n * rig.w.k;
    ql_rig_quantize(&rig, ql_rig_floats(&rig, count, weight), ql_rig_floats(&rig, count, 1));
    rig.a.data = ql_rig_floats(&rig, rig.a.m * rig.a.k, activation);
}

static float *noise(ql_rig *owner, int64_t count) {
    static ql_random random;
    float *floats = ql_rig_floats(owner, count, 0);
    for (int64_t i = 0; i < count; i++) floats[i] = (float)ql_plain_value(&random, 1);
    return floats;
}

static qloom_matmul_info info_of(const ql_rig *which) {
    qloom_matmul_info info = {.size = sizeof info};
    ck_assert_int_eq(qloom_get_matmul_info(&which->kernel, &info, NULL), QLOOM_OK);
    return info;
}

START_TEST(blocks_of_zeros_give_zero) {
    ql_rig_open(&rig, _i, "ggml.q4_0", 2, 3, 32);
    expect_everywhere(0);
    ql_rig_quantize(&rig, ql_rig_floats(&rig, 3 * 32, -0.0F), NULL);
    expect_everywhere(0);
    fill(3, -0.0F);
    expect_everywhere(0);
}
END_TEST

START_TEST(extreme_codes_do_not_saturate) {
    ql_rig_open(&rig, _i, Q8, 1, 1, 32);
    fill(127, 127);
    expect_every_way(516128);
    ql_rig_open(&rig, _i, Q8, 5, 9, 32);
    fill(-128, -127);
    expect_every_way(520192);
}
END_TEST

START_TEST(a_row_of_extreme_codes_outgrows_32_bits) {
    enum { K = 1 << 18 };
    ql_rig_open(&rig, _i, "bits=8,range=full,block=token", 1, 1, K);
    fill(-128, -128);
    const float one = 1;
    rig.a.given[QLOOM_SCALE] = (qloom_given){&one, QLOOM_F32, 1};
    ql_rig_look_up(&rig, "bits=8,range=full,block=token");
    expect_everywhere(0x1p32F);
}
END_TEST

START_TEST(tails_in_m_and_n) {
    enum { N = 9, K = 160, BLOCK = 32 };
    static float weights[N * K], scales[N * K / BLOCK];
    for (int i = 0; i < N * K; i++)
        weights[i] = scales[i / BLOCK] = 1 + floorf((float)(i % K) / BLOCK);
    for (int m = 1; m <= 9; m++) {
        ql_rig_open(&rig, _i, "ggml.q4_0", m, N, K);
        ql_rig_quantize(&rig, weights, scales);
        expect_every_way(480);
    }
}
END_TEST

START_TEST(rows_shorter_than_a_block) {
    for (int k = 32; k <= 224; k += 64) {
        ql_rig_open(&rig, _i, "bits=4,block=256", 2, 3, k);
        fill(1, 1);
        expect_every_way((float)k);
    }
}
END_TEST

/* Row i has one weight, whose bytes are all i. NaN must stay in its own row. */
static void expect_each_weight(int engine, const char *scheme, qloom_type type) {
    enum { N = 256, K = 37 };
    const size_t size = ql_type_size(type);
    ql_rig_open(&rig, engine, scheme, 1, N, K);
    const char *data = rig.w.data;
    for (int i = 0; i < N; i++) memset((char *)data + (size_t)(i * K + i % K) * size, i, size);
    for (int k = 0; k < K; k++) rig.floats[k] = (float)(k + 1);
    ql_rig_repack(&rig);
    multiply(&rig);
    for (int i = 0; i < N; i++) {
        const double expected = ql_item(type, data, i * K + i % K) * (i % K + 1);
        ck_assert_msg(isnan(expected) ? isnan(rig.c[i]) : rig.c[i] == expected, "row %d", i);
    }
}

START_TEST(narrow_floats_keep_subnormals_and_nan) {
    expect_each_weight(_i, "ggml.f8_e4m3", QLOOM_E4M3);
    expect_each_weight(_i, "ggml.f16", QLOOM_F16);
}
END_TEST

START_TEST(empty_products) {
    const float bias[] = {5, 5};
    ql_rig_open(&rig, _i, Q8, 3, 2, 0);
    rig.call.bias = bias;
    expect_every_way(5);
    ql_rig_open(&rig, _i, Q8, 0, 2, 32);
    expect_every_way(NAN);
    ql_rig_open(&rig, _i, Q8, 3, 0, 32);
    expect_every_way(NAN);
}
END_TEST

START_TEST(bias_then_accumulate_then_clamp) {
    const float bias[] = {1, 100, 200};
    ql_rig_open(&rig, _i, Q8, 1, 3, 32);
    fill(1, 127.0F / 128);
    rig.call.bias = bias;
    rig.call.accumulate = rig.call.clamp = 1;
    rig.call.clamp_min = 0;
    rig.call.clamp_max = 100;
    multiply(&rig);
    ck_assert_float_eq(rig.c[0], 0);
    ck_assert_float_eq(rig.c[1], 31.75F + 100 + QL_UNTOUCHED);
    ck_assert_float_eq(rig.c[2], 100);
}
END_TEST

START_TEST(strides_above_2_to_the_31) {
    const int64_t stride = (INT64_C(1) << 31) + 64;
    char *memory = mmap(NULL, (size_t)stride + 4096, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert(memory != MAP_FAILED);
    ql_rig_open(&rig, _i, Q8, 2, 2, 32);
    fill(1, 1);
    float *a = (void *)(memory + 1024), *c = (void *)(memory + 2048);
    const int64_t step = stride / (int64_t)sizeof *a;
    memory[0] = 2, memory[stride] = 3;
    a[0] = 127, a[step] = -127;
    rig.w.data = memory;
    rig.w.data_size = (size_t)stride + 32;
    rig.a.data = a;
    rig.call.c = c;
    rig.w.stride = rig.a.stride = rig.call.c_stride = stride;
    multiply(&rig);
    ck_assert(c[0] == 254 && c[1] == 381 && c[step] == -254 && c[step + 1] == -381);
}
END_TEST

/* ---- Activations ---- */

static void expect_activations(const char *text, int64_t m, int64_t k) {
    ql_rig_open(&rig, rig.engine, Q8, m, 1, k);
    float *weights = noise(&rig, k), *a = noise(&rig, m * k), *rounded = noise(&rig, m * k);
    for (int64_t i = 0; i < k; i++) weights[i] = roundf(100 * weights[i]);
    ql_rig_quantize(&rig, weights, ql_rig_floats(&rig, k, 1));
    rig.a.data = a;
    ql_rig_look_up(&rig, text);
    multiply(&rig);

    const qloom_call call = {.size = sizeof call, .shape = {2, {m, k}}, .in = a, .out = rounded};
    ql_test_run(0, scheme_of(text ? text : "bits=8,block=32"), QLOOM_FAKE_QUANT, QLOOM_F32, &call);
    for (int64_t i = 0; i < m; i++) {
        double sum = 0, magnitude = 0;
        for (int64_t j = 0; j < k; j++) {
            sum += (double)rounded[i * k + j] * weights[j];
            magnitude += fabs((double)rounded[i * k + j] * weights[j]);
        }
        ck_assert_msg(fabs(rig.c[i] - sum) < 0x1p-20 * magnitude, "%s, K=%d, row %d: %g, not %g",
                      text, (int)k, (int)i, rig.c[i], sum);
    }
}

START_TEST(activation_schemes) {
    static const char *const schemes[] = {
        NULL,
        "ggml.q8_0",
        "bits=4,signed=false,zero=int,block=64,store=u32",
        "bits=1,block=channel,axis=0",
        "bits=8,zero=int(i32),block=32,axis=flat",
        "bits=8,block=token,recipe=(scale = hi / amax; q = x * scale),decode=(level / scale)",
    };
    rig.engine = _i;
    for (int i = 0; i < COUNT(schemes); i++) {
        expect_activations(schemes[i], 40, 1056); /* several batches */
        expect_activations(schemes[i], 3, 40000); /* too long for the stack */
    }
}
END_TEST

START_TEST(one_given_range_for_all_of_a) {
    const float min = -64, max = 63.5F;
    ql_rig_open(&rig, _i, Q8, 3, 2, 64);
    fill(2, 1.6F);
    rig.a.given[QLOOM_MIN] = (qloom_given){&min, QLOOM_F32, 1};
    rig.a.given[QLOOM_MAX] = (qloom_given){&max, QLOOM_F32, 1};
    ql_rig_look_up(&rig, "signed=false,zero=int");
    expect_everywhere(64 * 2 * 1.5F);
}
END_TEST

START_TEST(a_derived_zero_point_out_of_reach_gives_nan) {
    ql_rig_open(&rig, _i, Q8, 1, 1, 32);
    fill(1, 1);
    ql_rig_look_up(&rig, "zero=int(i32),block=token,recipe=(zero = 1000)");
    multiply(&rig);
    ck_assert_float_nan(rig.c[0]);
}
END_TEST

START_TEST(prepared_activations_serve_other_weights) {
    enum { M = 3, N = 5, K = 256 };
    ql_rig_open(&rig, _i, "ggml.q4_0", M, N, K);
    ql_rig_open(&other, _i, "ggml.q4_1", M, N, K);
    ck_assert_uint_eq(info_of(&rig).activation_layout, info_of(&other).activation_layout);
    ck_assert_uint_ne(info_of(&rig).weight_layout, info_of(&other).weight_layout);
    ql_rig_quantize(&rig, noise(&rig, N * K), NULL);
    rig.a.data = other.a.data = noise(&rig, M * K);
    multiply(&rig);

    ql_rig_prepare(&other);
    other.call.w = &rig.w;
    other.call.scratch = rig.call.scratch;
    other.call.scratch_size = rig.call.scratch_size;
    SUCCEEDS(qloom_matmul(&rig.kernel, &other.call, NULL, &error));
    ck_assert_mem_eq(other.c, rig.c, (size_t)M * N * sizeof(float));
}
END_TEST

/* Weights whose records repeat, since the interpreter is slow to quantize many. */
static void repeat_rows(int64_t n) {
    const size_t row = rig.w.data_size / (size_t)rig.w.n;
    char *rows = ql_pool_take(&rig.pool, (size_t)n * row);
    for (int64_t i = 0; i < n; i++)
        memcpy(rows + (size_t)i * row, (const char *)rig.w.data + (size_t)(i % rig.w.n) * row, row);
    rig.w = (qloom_weights){sizeof rig.w, n, rig.w.k, rows, .data_size = (size_t)n * row};
    rig.call.c = rig.c = ql_rig_floats(&rig, rig.call.m * n, QL_UNTOUCHED);
}

static void expect_the_bits_of_a_few_at_a_time(int64_t few) {
    const int64_t m = rig.call.m, n = rig.w.n;
    float *c = ql_rig_floats(&rig, m * n, 0);
    qloom_activations some = rig.a;
    qloom_matmul_call call = rig.call;
    call.a = &some;
    call.m = some.m = few;
    for (int64_t first = 0; first < m; first += few) {
        some.data = (const char *)rig.a.data + (size_t)(first * rig.a.k) * ql_type_size(rig.a.type);
        call.c = c + first * n;
        SUCCEEDS(qloom_matmul(&rig.kernel, &call, NULL, &error));
    }
    multiply(&rig);
    ck_assert_mem_eq(c, rig.c, (size_t)(m * n) * sizeof *c);
}

/* So many overflow the cache, and meet batches of panels in parts. The interpreter has no panels.
 */
START_TEST(many_long_tokens_give_the_bits_of_few) {
    enum { M = 204, ROWS = 3, N = 17 * 32 + 1, K = 4608 };
    static const char *const schemes[] = {"ggml.q4_1", "ggml.q2_k", "ggml.q4_0"};
    for (int i = 0; i < COUNT(schemes); i++) {
        ql_rig_open(&rig, _i, schemes[i], M, ROWS, K);
        ql_rig_quantize(&rig, noise(&rig, (int64_t)ROWS * K), NULL);
        if (_i > 0) repeat_rows(N);
        rig.a.data = noise(&rig, (int64_t)M * K);
        for (int way = 0; way < 4; way++) {
            if (way == 2) ql_rig_repack(&rig);
            rig.options.float_path = way % 2;
            ql_rig_look_up(&rig, NULL);
            expect_the_bits_of_a_few_at_a_time(way % 2 ? 6 : 2);
        }
        for (int64_t at = 0; at < (int64_t)M * K; at++)
            ql_set_item(QLOOM_BF16, rig.floats, at, ql_item(QLOOM_F32, rig.a.data, at));
        rig.a = (qloom_activations){sizeof rig.a, M, K, rig.floats, .type = QLOOM_BF16};
        expect_the_bits_of_a_few_at_a_time(12);
    }
}
END_TEST

START_TEST(the_lookup_reports_the_path) {
    ql_rig_open(&rig, _i, "element=nf4,block=64", 1, 1, 64);
    ck_assert(info_of(&rig).float_path);
    ql_rig_open(&rig, _i, "ggml.q4_0", 1, 1, 64);
    ck_assert(!info_of(&rig).float_path);
    rig.options.float_path = 1;
    ql_rig_look_up(&rig, NULL);
    ck_assert(info_of(&rig).float_path);
}
END_TEST

/* ---- Rows ---- */

static void expect_rows(const char *scheme, int64_t n, int64_t k) {
    ql_rig_open(&rig, 0, "bits=8", 1, n, k);
    ql_test_parse(&rig.scheme, scheme);
    rig.w = (qloom_weights){.size = sizeof rig.w, .n = n, .k = k};
    ql_rig_quantize(&rig, noise(&rig, n * k), NULL);
    float *all = noise(&rig, n * k), *gathered = noise(&rig, n * k), *sums = noise(&rig, k);
    qloom_call call = {.size = sizeof call, .shape = {2, {n, k}}, .in = rig.w.data, .out = all};
    memcpy(call.field, rig.w.field, sizeof call.field);
    ql_test_run(0, &rig.scheme, QLOOM_DEQUANTIZE, QLOOM_F32, &call);

    const qloom_kernel kernel =
        ql_test_kernel(other.engine, &rig.scheme, QLOOM_DEQUANTIZE, QLOOM_F32);
    SUCCEEDS(qloom_gather_rows(&kernel, &rig.w, NULL, n, gathered, 0, &error));
    ck_assert_mem_eq(gathered, all, (size_t)(n * k) * sizeof *all);
    float *a = ql_rig_floats(&rig, n, 0);
    a[n - 2] = 2;
    SUCCEEDS(qloom_mix_rows(&kernel, &rig.w, a, 0, 1, sums, 0, &error));
    int64_t right = 0;
    while (right < k && sums[right] == 2 * all[(n - 2) * k + right]) right++;
    ck_assert_msg(right == k, "%s, K=%d: column %d", scheme, (int)k, (int)right);
}

START_TEST(rows_of_any_length) {
    static const char *const schemes[] = {
        "ggml.q4_0",
        "bits=3,signed=false,zero=int,block=20",
        "bits=3,signed=false,zero=int,block=token",
        "bits=3,signed=false,zero=int,block=9001",
        "bits=3,signed=false,zero=int,block=1001,store=u32",
        "bits=3,block=129,scale=(bits=6,signed=false,block=64,scale=f16)",
        "bits=4,block=7x16",
        "bits=4,block=channel,axis=1",
    };
    other.engine = _i;
    for (int i = 0; i < COUNT(schemes); i++) {
        expect_rows(schemes[i], 300, 64);
        expect_rows(schemes[i], 3, 20000);
    }
}
END_TEST

/* Only the interpreter sums in double, so only there does the middle row survive the others. */
START_TEST(a_generated_kernel_mixes_long_blocks_itself) {
    enum { N = 3, K = 20000 };
    static const float a[N] = {0x1p30F, 1, -0x1p30F};
    ql_rig_open(&rig, 0, "bits=8", 1, N, K);
    ql_test_parse(&rig.scheme, "bits=3,signed=false,zero=int,block=9001");
    rig.w = (qloom_weights){.size = sizeof rig.w, .n = N, .k = K};
    ql_rig_quantize(&rig, ql_rig_floats(&rig, (int64_t)N * K, 7), NULL);
    const qloom_kernel kernel = ql_test_kernel(_i, &rig.scheme, QLOOM_DEQUANTIZE, QLOOM_F32);
    float *sums = ql_rig_floats(&rig, K, 1);
    SUCCEEDS(qloom_mix_rows(&kernel, &rig.w, a, 0, 1, sums, 0, &error));
    ck_assert_float_eq(sums[K - 1], strcmp(qloom_kernel_isa(&kernel), "interpreter") ? 0 : 7);
}
END_TEST

Suite *ql_test_suite(void) {
    const TTest *const tests[] = {
        blocks_of_zeros_give_zero,
        extreme_codes_do_not_saturate,
        a_row_of_extreme_codes_outgrows_32_bits,
        tails_in_m_and_n,
        rows_shorter_than_a_block,
        narrow_floats_keep_subnormals_and_nan,
        empty_products,
        bias_then_accumulate_then_clamp,
        strides_above_2_to_the_31,
        activation_schemes,
        one_given_range_for_all_of_a,
        a_derived_zero_point_out_of_reach_gives_nan,
        prepared_activations_serve_other_weights,
        many_long_tokens_give_the_bits_of_few,
        the_lookup_reports_the_path,
        rows_of_any_length,
        a_generated_kernel_mixes_long_blocks_itself,
        NULL,
    };
    Suite *suite = suite_create("matmul answers");
    TCase *all = ql_test_case(suite, "all");
    for (int i = 0; tests[i]; i++) tcase_add_loop_test(all, tests[i], 0, ql_engine_count());
    return suite;
}
