/* A tensor that is cut into slabs must come out as it would from one call. */
#include "fixture.h"
#include "models/convert.h"

static const struct {
    const char *scheme;
    bool is_cut;
} cases[] = {
    {"ggml.q5_1", true},
    {"ggml.q4_0,axis=0", true},
    {"bits=3,block=48,scale=f16", true},
    {"bits=3,signed=false,block=5,zero=int,store=u32", true},
    {"bits=4,signed=false,block=3,zero=int,axis=0", true},
    {"bits=5,block=8,pack_axis=0,zero=bias", true},
    {"bits=2,block=4x16,scale=input", true},
    {"bits=12,store=native,block=token", true},
    {"bits=4,block=channel,axis=0", true},
    {"bits=4,block=channel,axis=-1", false},
    {"bits=8,block=tensor", false},
    {"bits=3,block=7,axis=flat", false},
    {"bits=3,block=8,pack_axis=flat", false},
};

static const char *const dtypes[] = {"F32", "F16", "BF16", "F64"};

static void count_slab(void *slabs, double fraction) {
    ck_assert(fraction >= 0 && fraction < 1);
    ++*(int *)slabs;
}

/* Converts the file's one weight, and returns the number of slabs that it took. */
static int convert_with(ql_converter converter, const char *in, const char *scheme,
                        const char *out) {
    const ql_weight *from = open_model(in)->weights;
    ql_model output;
    ql_model_start(&output, out);
    output.is_versioned = scheme != NULL;
    qloom_error error;
    const ql_file_scheme *parsed = scheme ? ql_model_scheme(&output, scheme, from, &error) : NULL;
    int slabs = 0;
    converter.progress = count_slab;
    converter.context = &slabs;
    ql_conversion outcome;
    ck_assert_msg(
        !parsed == !scheme &&
            ql_model_add(&output,
                         (ql_weight){from->name, from->shape, from->dtype, .scheme = parsed}, NULL,
                         &error) &&
            ql_model_create(&output, &error) &&
            ql_convert_weight(&converter, from, output.weights, &outcome, &error) &&
            ql_file_commit(&output.file, &error),
        "%s", error.message);
    ql_model_close(&output);
    return slabs;
}

/* The same in small slabs, and held to one call on the whole. */
static int convert_file(const char *in, const char *scheme, const char *out) {
    const int slabs = convert_with((ql_converter){.slab_bytes = 2000}, in, scheme, out);
    assert_converted(open_model(in)->weights, open_model(out)->weights);
    return slabs;
}

START_TEST(slabs_equal_the_whole) {
    const char *scheme = cases[_i].scheme;
    const bool has_rank_3 = _i % 2 && !strchr(scheme, 'x');
    const int64_t rows = strstr(scheme, "ggml") ? 96 : 101;
    for (int type = 0; type < COUNT(dtypes); type++) {
        put_samples(
            "in", (sample[]){{"w", dtypes[type], has_rank_3 ? SHAPE(rows, 3, 32) : SHAPE(rows, 64)},
                             {0}});
        ck_assert_int_eq(convert_file("in", scheme, "quantized") > 1, cases[_i].is_cut);
        ck_assert_int_eq(convert_file("quantized", NULL, "back") > 1, cases[_i].is_cut);
    }
}

START_TEST(a_fortran_order_matrix_is_cut_too) {
    enum { ROWS = 2501, COLUMNS = 96 };
    static double values[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) values[i] = i * 7 % 1013 - 500;
    put_npy("in", 1, "{'descr': '<f8', 'fortran_order': True, 'shape': (2501, 96)}", values,
            sizeof values);
    ck_assert_int_eq(convert_file("in", _i ? "bits=4,block=3,axis=0" : "ggml.q8_0", "quantized"),
                     3);
}

START_TEST(a_weighed_search_is_cut_unless_blocks_run_down) {
    put_samples("in", (sample[]){{"w", "F32", SHAPE(64, 64)}, {0}});
    float weights[64];
    for (int i = 0; i < COUNT(weights); i++) weights[i] = i % 5 ? 1 : 50;
    put_npy("importance", 1, "{'descr': '<f4', 'fortran_order': False, 'shape': (64,)}", weights,
            sizeof weights);
    const char *scheme = _i ? "bits=3,block=8,search=2,axis=0" : "bits=3,block=8,search=2";
    ql_tensor_file importance;
    ck_assert(ql_file_open(&importance, "importance", NULL));
    ql_converter converter = {.importance = &importance, .slab_bytes = 2000};
    ck_assert_int_eq(convert_with(converter, "in", scheme, "cut") > 1, !_i);
    converter.slab_bytes = 1 << 20;
    ck_assert_int_eq(convert_with(converter, "in", scheme, "whole"), 1);
    ql_file_close(&importance);
    ql_expect(QL_RUN("cmp", "cut", "whole"), 0, "");
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("slabs");
    TCase *tests = case_in_directory(suite, "slabs");
    tcase_add_loop_test(tests, slabs_equal_the_whole, 0, COUNT(cases));
    tcase_add_loop_test(tests, a_fortran_order_matrix_is_cut_too, 0, 2);
    tcase_add_loop_test(tests, a_weighed_search_is_cut_unless_blocks_run_down, 0, 2);
    return suite;
}
