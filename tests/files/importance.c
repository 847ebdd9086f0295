/* --importance with llama-imatrix's files, through the real command. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "fixture.h"
#include "models/containers/containers.h"
#include "models/containers/span.h"
#include "models/memory.h"

enum { EXPERTS = 3, ROWS = 4, INPUTS = 64, MATRIX = ROWS * INPUTS };

#define STACK "blk.0.ffn_up_exps.weight"
#define QUANTIZE(status, scheme, ...) QLOOM(status, "quantize", "in", "-s", scheme, __VA_ARGS__)

static float weights[EXPERTS * MATRIX], squares[EXPERTS * INPUTS];

static void put_floats(const char *path, const char *name, qloom_shape shape, const float *values) {
    ql_tensor_file file;
    ql_file_start(&file, path);
    const ql_tensor *tensor = ql_file_add(&file, name, ql_dtype_of(QLOOM_F32), &shape, NULL);
    ck_assert(tensor && ql_file_create(&file, NULL));
    ck_assert(
        ql_write_span(&(ql_tensor_span){tensor, 0, tensor->bytes, false}, values, NULL, NULL));
    ck_assert(ql_file_commit(&file, NULL));
    ql_file_close(&file);
}

static void put_legacy(const char *path) {
    FILE *file = ql_need(fopen(path, "wb"));
    ql_put_integer(file, 1, 4);
    ql_put_integer(file, strlen(STACK), 4);
    fputs(STACK, file);
    ql_put_integer(file, 7, 4);
    ql_put_integer(file, COUNT(squares), 4);
    fwrite(squares, sizeof squares, 1, file);
    ck_assert_int_eq(fclose(file), 0);
}

/* Each expert heeds other inputs, and no token has reached the last. */
static void put_experts(void) {
    interpret();
    for (int i = 0; i < COUNT(weights); i++) weights[i] = sinf((float)(i * i));
    for (int i = 0; i < 2 * INPUTS; i++) squares[i] = i % 7 ? 1 : 300;
    put_floats("in", STACK, SHAPE(EXPERTS, ROWS, INPUTS), weights);
    put_floats("imatrix.gguf", STACK ".in_sum2", SHAPE(EXPERTS, INPUTS), squares);
    put_legacy("imatrix.dat");
}

static float *decoded(const char *path) {
    QLOOM(0, "dequantize", path, "-o", "back");
    return get_tensor(open_model("back")->file.tensors[0]);
}

START_TEST(each_expert_has_its_own) {
    QUANTIZE(0, "ggml.q4_0", "--importance", _i ? "imatrix.dat" : "imatrix.gguf", "-o", "q");
    float *found = decoded("q"), expected[MATRIX];
    qloom_scheme scheme;
    qloom_kernel kernel;
    ck_assert(!qloom_scheme_parse(&scheme, "ggml.q4_0,recipe=(),search=16", NULL));
    ck_assert(!qloom_lookup(&kernel, &scheme, QLOOM_FAKE_QUANT, QLOOM_F32, NULL, NULL));
    for (ptrdiff_t expert = 0; expert < EXPERTS; expert++) {
        qloom_call call = {sizeof call, SHAPE(ROWS, INPUTS), weights + expert * MATRIX,
                           .out = expected};
        call.field[QLOOM_IMPORTANCE] = expert < 2 ? squares + expert * INPUTS : NULL;
        ck_assert(!qloom_run(&kernel, &call, NULL, NULL));
        for (int i = 0; i < MATRIX; i++) ck_assert(found[expert * MATRIX + i] == expected[i]);
    }
    free(found);
}

static double weighed_error(const char *path) {
    float *found = decoded(path);
    double error = 0;
    for (int i = 0; i < COUNT(weights); i++)
        error += squares[i / MATRIX * INPUTS + i % INPUTS] * pow(found[i] - weights[i], 2);
    free(found);
    return error;
}

static const char *const unsearched[] = {"ggml.q4_0", "ggml.q4_1", "ggml.q5_0",  "ggml.q5_1",
                                         "ggml.q8_0", "ggml.q2_0", "ggml.mxfp4", "bits=3,block=16"};

START_TEST(a_format_with_no_search_gets_one) {
    QUANTIZE(0, unsearched[_i], "-o", "plain");
    QUANTIZE(0, unsearched[_i], "--importance", "imatrix.gguf", "-o", "q");
    ck_assert_double_lt(weighed_error("q"), weighed_error("plain"));
}

/* Were it not capped, a search with a bias would lose the rest of its block in rounding. */
START_TEST(one_input_may_dwarf_the_rest) {
    for (int i = 0; i < COUNT(squares); i++) squares[i] = i % INPUTS == 5 ? 1e7F : 1;
    put_floats("imatrix.gguf", STACK ".in_sum2", SHAPE(EXPERTS, INPUTS), squares);
    QUANTIZE(0, "ggml.q4_1", "-o", "plain");
    QUANTIZE(0, "ggml.q4_1", "--importance", "imatrix.gguf", "-o", "q");
    ck_assert_double_lt(weighed_error("q"), weighed_error("plain") / 100);
    for (int i = 0; i < COUNT(squares); i++) squares[i] = squares[i] == 1;
    ck_assert_double_lt(weighed_error("q"), 1.1 * weighed_error("plain"));
}

START_TEST(ternary_weights_stay_exact) {
    for (int i = 0; i < COUNT(weights); i++) weights[i] = roundf(weights[i]) / 4;
    put_floats("in", STACK, SHAPE(EXPERTS, ROWS, INPUTS), weights);
    QUANTIZE(0, "ggml.q2_0", "--importance", "imatrix.gguf", "-o", "q");
    ck_assert_double_eq(weighed_error("q"), 0);
}

START_TEST(clipping_what_does_not_matter_is_no_ruin) {
    for (int i = 0; i < MATRIX; i++) weights[i] = i % 32 ? roundf(7 * weights[i]) : 10;
    for (int i = 0; i < INPUTS; i++) squares[i] = i % 32 != 0;
    put_floats("in", STACK, SHAPE(ROWS, INPUTS), weights);
    put_floats("imatrix.gguf", STACK ".in_sum2", SHAPE(INPUTS), squares);
    QUANTIZE(0, "bits=6,block=32,recipe=(scale=max(0,best(sum(w*abs(x))*trial(2),1/4)))",
             "--importance", "imatrix.gguf", "-o", "q");
    float *found = decoded("q");
    ck_assert_float_lt(found[0], 8);
    free(found);
}

START_TEST(what_is_known_of_inputs_does_not_weigh_outputs) {
    put_floats("in", "w.weight", SHAPE(16, 16), weights);
    put_floats("imatrix.gguf", "w.weight.in_sum2", SHAPE(16), squares);
    QUANTIZE(0, "block=8,axis=1", "--importance", "imatrix.gguf", "-o", "q");
    ql_assert_contains(
        QUANTIZE(1, "block=8,axis=0,search=2", "--importance", "imatrix.gguf", "-o", "q"),
        "weighs no tensor");
}

static void assert_refuses(const char *path, const char *cause) {
    ql_assert_contains(QUANTIZE(1, "ggml.q4_0", "--importance", path, "-o", "q"), cause);
    ql_assert_contains(QLOOM(1, "explore", "in", "ggml.q4_0", "--include=*", "--importance", path),
                       cause);
    ck_assert_uint_eq(ql_count_paths("q"), 0);
}

START_TEST(a_wrong_file_is_refused) {
    ck_assert_int_eq(truncate("imatrix.dat", 100), 0);
    assert_refuses("imatrix.dat", "truncated");
    ck_assert_int_eq(truncate("imatrix.dat", 20), 0);
    assert_refuses("imatrix.dat", "truncated");
    put_floats("wrong", STACK ".in_sum2", SHAPE(2, INPUTS), squares);
    assert_refuses("wrong", "must be F32 [64]");
    put_floats("wrong", "other.in_sum2", SHAPE(INPUTS), squares);
    assert_refuses("wrong", "weighs no tensor");
    squares[70] = NAN;
    put_legacy("wrong");
    assert_refuses("wrong", "holds nan");
}

START_TEST(explore_reports_the_weighed_error_of_what_quantize_writes) {
    put_floats("in", STACK, SHAPE(ROWS, INPUTS), weights);
    put_floats("imatrix.gguf", STACK ".in_sum2", SHAPE(INPUTS), squares);
    QUANTIZE(0, "ggml.q4_0", "--importance", "imatrix.gguf", "-o", "q");
    float *found = decoded("q");
    double error = 0, total = 0;
    for (int i = 0; i < MATRIX; i++) {
        error += squares[i % INPUTS] * pow(found[i] - weights[i], 2);
        total += squares[i % INPUTS];
    }
    json_t *report = ql_expect_json(
        QL_QLOOM("explore", "in", "ggml.q4_0", "--importance", "imatrix.gguf", "--json"));
    const json_t *row = json_array_get(json_object_get(report, "schemes"), 0);
    ck_assert_double_eq_tol(json_number_value(json_object_get(row, "rmse")), sqrt(error / total),
                            1e-6);
    json_decref(report);
    free(found);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("importance");
    TCase *tests = case_in_directory(suite, "importance");
    tcase_add_checked_fixture(tests, put_experts, NULL);
    tcase_add_loop_test(tests, each_expert_has_its_own, 0, 2);
    tcase_add_loop_test(tests, a_format_with_no_search_gets_one, 0, COUNT(unsearched));
    tcase_add_test(tests, one_input_may_dwarf_the_rest);
    tcase_add_test(tests, ternary_weights_stay_exact);
    tcase_add_test(tests, clipping_what_does_not_matter_is_no_ruin);
    tcase_add_test(tests, what_is_known_of_inputs_does_not_weigh_outputs);
    tcase_add_test(tests, a_wrong_file_is_refused);
    tcase_add_test(tests, explore_reports_the_weighed_error_of_what_quantize_writes);
    return suite;
}
