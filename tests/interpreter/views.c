/* Tensors that a table of known answers cannot describe: views, and very large ones. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "../support/engines.h"
#include "../support/suite.h"
#include "measure/check/random.h"

static const char INT8[] = "bits=8,block=32";

/* Zeros, which take no memory until they are written. */
static void *sparse(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert_ptr_ne(pages, MAP_FAILED);
    return pages;
}

static void run(int engine, const char *text, qloom_op op, qloom_type type, qloom_call call) {
    qloom_scheme scheme;
    ql_test_parse(&scheme, text);
    call.size = sizeof call;
    ql_test_run(engine, &scheme, op, type, &call);
}

START_TEST(row_stride_above_2_to_the_31) {
    const int64_t strides[] = {(INT64_C(1) << 31) + 64, sizeof(float)};
    float *first = sparse((size_t)strides[0] + 8), *second = first + strides[0] / 4;
    first[0] = 127, first[1] = 1, second[0] = 6, second[1] = -254;
    int8_t codes[4];
    float scales[2];
    qloom_call call = {.shape = {2, {2, 2}}, .field[QLOOM_SCALE] = scales};
    call.in = first, call.in_strides = strides, call.out = codes;
    run(_i, INT8, QLOOM_QUANTIZE, QLOOM_F32, call);
    ck_assert_mem_eq(codes, ((int8_t[]){127, 1, 3, -127}), sizeof codes);

    second[0] = second[1] = 0;
    call.in = codes, call.in_strides = NULL, call.out = first, call.out_strides = strides;
    run(_i, INT8, QLOOM_DEQUANTIZE, QLOOM_F32, call);
    ck_assert(second[0] == 6 && second[1] == -254);
}
END_TEST

START_TEST(rows_reversed_or_repeated) {
    const float x[] = {127, 1, 6, -254};
    int8_t codes[4];
    float scales[2];
    qloom_call call = {
        .shape = {2, {2, 2}}, .in = x + 2, .out = codes, .field[QLOOM_SCALE] = scales};
    call.in_strides = (const int64_t[]){-8, 4};
    run(_i, INT8, QLOOM_QUANTIZE, QLOOM_F32, call);
    ck_assert_mem_eq(codes, ((int8_t[]){3, -127, 127, 1}), sizeof codes);
    call.in_strides = (const int64_t[]){0, 4};
    run(_i, INT8, QLOOM_QUANTIZE, QLOOM_F32, call);
    ck_assert_mem_eq(codes, ((int8_t[]){3, -127, 3, -127}), sizeof codes);
}
END_TEST

/* The largest value comes first, so overwriting it early would change the scale. */
START_TEST(fake_quant_in_place) {
    float x[] = {8, 3, -5};
    run(_i, "bits=8,recipe=(y = x > 4 ? 0 : x / amax)", QLOOM_FAKE_QUANT, QLOOM_F32,
        (qloom_call){.shape = {1, {3}}, .in = x, .out = x});
    ck_assert_mem_eq(x, ((float[]){0, 0.375F, -0.625F}), sizeof x);
}
END_TEST

START_TEST(a_scalar_and_an_empty_tensor) {
    const float x = -254;
    int8_t code = 0;
    float scale = 0;
    qloom_call call = {.in = &x, .out = &code, .field[QLOOM_SCALE] = &scale};
    call.shape = (qloom_shape){2, {3, 0}};
    run(_i, INT8, QLOOM_QUANTIZE, QLOOM_F32, call);
    ck_assert(code == 0 && scale == 0);
    call.shape.rank = 0;
    run(_i, INT8, QLOOM_QUANTIZE, QLOOM_F32, call);
    ck_assert(code == -127 && scale == 2);
}
END_TEST

START_TEST(a_group_index_out_of_range) {
    qloom_scheme scheme;
    ql_test_parse(&scheme, "bits=8,block=map");
    qloom_kernel kernel = ql_test_kernel(_i, &scheme, QLOOM_DEQUANTIZE, QLOOM_F32);
    int32_t maps[][2] = {{0, 2}, {-1, 0}};
    for (size_t i = 0; i < QL_COUNT_OF(maps); i++) {
        float scales[] = {1, 1}, out[] = {9, 9};
        const qloom_call call = {.size = sizeof call,
                                 .shape = {1, {2}},
                                 .in = (const int8_t[]){1, 1},
                                 .out = out,
                                 .field = {[QLOOM_SCALE] = scales, [QLOOM_GROUP_INDEX] = maps[i]},
                                 .groups = 2};
        ck_assert_int_eq(qloom_run(&kernel, &call, NULL, NULL), QLOOM_BAD_ARGUMENT);
        ck_assert(out[0] == 9 && out[1] == 9);
    }
}
END_TEST

START_TEST(more_than_2_to_the_31_elements) {
    enum { BF16_TWO = 0x4000, BLOCK = 128 };
    const size_t count = ((size_t)1 << 31) + BLOCK;
    uint16_t *x = sparse(count * sizeof *x);
    uint8_t *data = sparse(count / 4);
    float *scales = sparse(count / BLOCK * sizeof *scales);
    x[count - 1] = BF16_TWO;
    run(_i, "bits=2,block=128", QLOOM_QUANTIZE, QLOOM_BF16,
        (qloom_call){
            .shape = {1, {(int64_t)count}}, .in = x, .out = data, .field[QLOOM_SCALE] = scales});
    ck_assert(data[count / 4 - 1] == 0x40 && scales[count / BLOCK - 1] == 2);
    ck_assert(data[BLOCK / 4 - 1] == 0 && scales[0] == 0);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("views");
    TCase *tests = ql_test_case(suite, "views");
    int engines = ql_engine_count();
    tcase_add_loop_test(tests, row_stride_above_2_to_the_31, 0, engines);
    tcase_add_loop_test(tests, rows_reversed_or_repeated, 0, engines);
    tcase_add_loop_test(tests, fake_quant_in_place, 0, engines);
    tcase_add_loop_test(tests, a_scalar_and_an_empty_tensor, 0, engines);
    tcase_add_loop_test(tests, a_group_index_out_of_range, 0, engines);
    if (ql_test_is_full())
        tcase_add_loop_test(tests, more_than_2_to_the_31_elements, 0, engines);
    else
        fputs("SKIPPED the tensor of over 2^31 elements; ./dev test --full runs it\n", stderr);
    return suite;
}
