/* A tensor that is cut into slabs must come out as it would from one call. */
#include "files/convert.h"
#include "fixture.h"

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
static int convert_file(const char *in, const char *scheme, const char *out) {
    const ql_weight *from = open_model(in)->weights;
    ql_model output;
    ql_model_start(&output, out);
    output.is_versioned = scheme != NULL;
    qloom_error error;
    const ql_file_scheme *parsed = scheme ? ql_model_scheme(&output, scheme, from, &error) : NULL;
    int slabs = 0;
    const ql_converter converter = {.slab_bytes = 2000, .progress = count_slab, .context = &slabs};
    ql_conversion outcome;
    ck_assert_msg(!parsed == !scheme && ql_model_add(&output, from, from->dtype, parsed, &error) &&
                      ql_model_create(&output, &error) &&
                      ql_convert_weight(&converter, from, output.weights, &outcome, &error) &&
                      ql_file_commit(&output.file, &error),
                  "%s", error.message);
    ql_model_close(&output);
    assert_converted(from, open_model(out)->weights);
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

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("slabs");
    tcase_add_loop_test(case_in_directory(suite, "slabs"), slabs_equal_the_whole, 0, COUNT(cases));
    return suite;
}
