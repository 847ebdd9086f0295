/* qloom explore, run as a user runs it. */
#include <math.h>
#include <stdlib.h>

#include "fixture.h"
#include "interpreter/numbers.h"

#define EXPLORE(...) QL_QLOOM("explore", "in", "--batch=4", "--threads=1", __VA_ARGS__)
#define REPORT(...) ql_expect_json(EXPLORE("--json", "--per-tensor", __VA_ARGS__))

static const json_t *row(const json_t *report, const char *list, size_t index) {
    const json_t *found = json_array_get(json_object_get(report, list), index);
    ck_assert_msg(found, "%s has no row %zu", list, index);
    return found;
}

static double number(const json_t *record, const char *key) {
    const json_t *value = json_object_get(record, key);
    ck_assert_msg(json_is_number(value), "%s is not a number", key);
    return json_number_value(value);
}

static bool flag(const json_t *record, const char *key) {
    return json_is_true(json_object_get(record, key));
}

static const char *text(const json_t *record, const char *key) {
    return json_string_value(json_object_get(record, key));
}

START_TEST(the_figures_are_those_worked_out_by_hand) {
    /* The scale is 1, and 2.25 and -0.5 become 2 and 0. */
    const float values[] = {7, 2.25F, -0.5F, 1};
    interpret();
    put_safetensors("in", "{'w':{'dtype':'F32','shape':[1,4],'data_offsets':[0,16]}}", values, 16);
    const json_t *total = row(REPORT("bits=4,block=4"), "schemes", 0);
    ck_assert_double_eq(number(total, "bytes"), 2 + 4);
    ck_assert_double_eq(number(total, "bits_per_weight"), 12);
    ck_assert_double_eq(number(total, "largest_error"), 0.5);
    ck_assert_double_eq_tol(number(total, "rmse"), sqrt(0.3125 / 4), 1e-8);
    ck_assert_double_eq_tol(number(total, "sqnr_db"), 10 * log10(55.3125 / 0.3125), 1e-6);
    ck_assert(json_is_null(json_object_get(total, "matmul_1_gops")));
}
END_TEST

static const char *const dtypes[] = {"F32", "F16", "BF16", "F64"};

START_TEST(size_and_error_are_those_of_the_quantized_file) {
    const char *scheme = "bits=3,signed=false,zero=int,block=48,scale=input";
    interpret();
    put_samples("in", (sample[]){{"w", dtypes[_i], SHAPE(700, 100)}, {0}});
    const json_t *total = row(REPORT(scheme), "schemes", 0);
    QLOOM(0, "quantize", "in", "-s", scheme, "-o", "q");
    QLOOM(0, "dequantize", "q", "-o", "back", "--type=f32");
    ck_assert_double_eq(number(total, "bytes"), (double)ql_stored_bytes(open_model("q")->weights));

    const ql_tensor *tensor = open_model("in")->weights->part[QL_DATA];
    void *before = get_tensor(tensor);
    float *after = get_tensor(open_model("back")->weights->part[QL_DATA]);
    double noise = 0;
    for (int64_t i = 0; i < tensor->elements; i++)
        noise += pow(ql_item((qloom_type)tensor->dtype->type, before, i) - after[i], 2);
    ck_assert_double_eq_tol(number(total, "rmse") / sqrt(noise / 70000), 1, 1e-6);
    free(before);
    free(after);
}
END_TEST

START_TEST(biases_tell_which_way_a_matrix_lies) {
    interpret();
    put_samples("in", (sample[]){{"a.weight", "F32", SHAPE(32, 96)},
                                 {"a.bias", "F32", SHAPE(96)},
                                 {"b.weight", "F32", SHAPE(32, 32)},
                                 {"b.bias", "F32", SHAPE(32)},
                                 {"c.weight", "F32", SHAPE(50, 32)},
                                 {"mask", "F32", SHAPE(1, 8, 8)},
                                 {0}});
    const json_t *report = REPORT("bits=4,block=token");
    ck_assert_double_eq(number(report, "tensors"), 3);
    for (size_t i = 0; i < 3; i++) {
        const json_t *cell = row(report, "per_tensor", i);
        ck_assert_int_eq(flag(cell, "transposed"), text(cell, "tensor")[0] != 'c');
        ck_assert_double_eq(number(cell, "k"), 32);
        ck_assert_double_eq(number(cell, "bits_per_weight"), 5);
    }
    report = REPORT("bits=4,block=token", "--as-stored", "--include=a.*");
    ck_assert_double_eq(number(row(report, "per_tensor", 0), "k"), 96);
    report = REPORT("bits=4,block=token", "--transposed=c.*", "--exclude=[ab].*");
    ck_assert_double_eq(number(row(report, "per_tensor", 0), "k"), 50);
    report = REPORT("bits=4,block=token", "--include=mask");
    ck_assert_double_eq(number(row(report, "per_tensor", 0), "n"), 8);
}
END_TEST

START_TEST(blocks_run_along_the_inputs_whichever_axis_the_scheme_names) {
    /* Each column has one magnitude, so one bit is exact only if blocks are columns. */
    const float values[] = {1, 8, -64, -1, 8, 64};
    interpret();
    put_safetensors("in", "{'w':{'dtype':'F32','shape':[2,3],'data_offsets':[0,24]}}", values, 24);
    const json_t *turned = REPORT("bits=1,block=2,axis={0,1}", "--transposed=w");
    const json_t *plain = REPORT("bits=1,block=2,axis={0,1}");
    for (size_t i = 0; i < 2; i++) {
        ck_assert_double_eq(number(row(turned, "schemes", i), "rmse"), 0);
        ck_assert_double_gt(number(row(plain, "schemes", i), "rmse"), 1);
    }
}
END_TEST

START_TEST(a_misfit_is_reported_and_the_rest_go_on) {
    interpret();
    put_samples("in", (sample[]){{"even", "F32", SHAPE(8, 64)}, {"odd", "F32", SHAPE(8, 40)}, {0}});
    const json_t *report = REPORT("bits=4,block=32,tail={refuse,short}", "bits=4,block=map");
    ck_assert_double_eq(number(row(report, "schemes", 0), "fits"), 1);
    ck_assert_double_eq(number(row(report, "schemes", 2), "fits"), 0);
    ck_assert(!flag(row(report, "schemes", 0), "size_front"));
    ck_assert(flag(row(report, "schemes", 1), "size_front"));
    ck_assert_str_eq(text(row(report, "misfits", 0), "tensor"), "odd");

    const ql_outcome table = EXPLORE("bits=4,block=32,tail={refuse,short}", "bits=4,block=map");
    ql_expect(table, 0, "tail=refuse does not fit 1 of 2 tensors, such as 'odd'");
    ql_assert_contains(table.out, "(fits 1 of 2 tensors)");
    ql_assert_contains(table.out, "fits no tensor");
    ql_expect(EXPLORE("bits=4,element=table"), 1, "no scheme fits any tensor");
}
END_TEST

START_TEST(a_tensor_with_nan_spoils_no_total) {
    const float values[] = {1, NAN, 7, 3};
    interpret();
    put_safetensors("in",
                    "{'bad':{'dtype':'F32','shape':[1,2],'data_offsets':[0,8]},"
                    "'good':{'dtype':'F32','shape':[1,2],'data_offsets':[8,16]}}",
                    values, 16);
    const json_t *report = REPORT("bits=4", "--plot=p.svg");
    ql_assert_contains(text(row(report, "misfits", 0), "misfit"), "NaN");
    ck_assert_double_eq(number(row(report, "schemes", 0), "rmse"), 0);
    ck_assert(flag(row(report, "schemes", 0), "size_front"));
    const char *svg = QL_RUN("cat", "p.svg").out;
    ck_assert_msg(!strstr(svg, "nan") && !strstr(svg, "'inf"), "%.1500s", svg);
}
END_TEST

START_TEST(generated_kernels_give_speeds_and_fronts) {
    put_samples("in", (sample[]){{"a", "F32", SHAPE(24, 64)}, {"b", "F32", SHAPE(24, 64)}, {0}});
    /* A byte for each 4-bit code is as large as 8 bits, and loses more. */
    const json_t *report = REPORT("bits=4,block=32,axis=0", "bits=4,block=32,store=native",
                                  "bits=8,block=32", "--plot=p.svg");
    for (size_t i = 0; i < 3; i++) {
        const json_t *total = row(report, "schemes", i);
        ck_assert_int_eq(flag(total, "size_front"), i != 1);
        ck_assert_str_eq(text(total, "path"), "int8");
        ck_assert_double_gt(number(total, "quantize_gelems"), 0);
        ck_assert_double_gt(number(total, "matmul_1_gops"), 0);
        ck_assert_double_gt(number(row(report, "per_tensor", 2 * i + 1), "matmul_batch_gops"), 0);
    }
    ck_assert(flag(row(report, "schemes", 2), "speed_front")); /* nothing is as accurate */
    const char *svg = QL_RUN("cat", "p.svg").out;
    ql_assert_contains(svg, ">bits=8,block=32</text>");
    ql_assert_contains(svg, "<circle class='beaten'");
}
END_TEST

START_TEST(names_stay_text) {
    const char *name = "=cmd(\"a,b\")</title><script>&\x1B[2J\n\xEF\xBF\xBF";
    interpret();
    put_samples("in", (sample[]){{name, "F32", SHAPE(4, 32)}, {0}});
    ck_assert_str_eq(text(row(REPORT("bits=4"), "per_tensor", 0), "tensor"), name);
    ql_assert_contains(EXPLORE("bits=4", "--per-tensor").out, "<script>&\\x1B[2J\\x0A\\xEF\\xBF");
    const char *csv = EXPLORE("bits=4,block=8", "--per-tensor", "--csv", "--plot=p.svg").out;
    ql_assert_contains(csv, "scheme,tensor,n,k,");
    ql_assert_contains(csv, "\n\"bits=4,block=8\",\"'=cmd(\"\"a,b\"\")</title><script>&\\x1B[2J"
                            "\\x0A\\xEF\\xBF\\xBF\",4,32,false,128,128,8.0,");
    const char *svg = QL_RUN("cat", "p.svg").out;
    ql_assert_contains(svg, "&#60;/title&#62;&#60;script&#62;&#38;\\x1B[2J\\x0A\\xEF");
}
END_TEST

START_TEST(mistakes_are_named) {
    interpret();
    ql_expect(EXPLORE("bits=4"), 1, "No such file");
    put_samples("in", (sample[]){{"w", "F32", SHAPE(4, 32)}, {0}});
    ql_expect(EXPLORE("-q"), 2, "name a scheme");
    ql_expect(EXPLORE("bits=99"), 1, "bits");
    ql_expect(EXPLORE("bits=4", "--json", "--csv"), 2, "not both");
    ql_expect(EXPLORE("bits=4", "--include=x"), 1, "--include 'x' matches no tensor");
    ql_expect(EXPLORE("bits=4", "--plot=./in"), 1, "names the input");
    ql_expect(EXPLORE("bits=4", "--plot=no/p.svg"), 1, "no/p.svg: cannot create it");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("explore");
    TCase *tests = case_in_directory(suite, "explore");
    tcase_add_test(tests, the_figures_are_those_worked_out_by_hand);
    tcase_add_loop_test(tests, size_and_error_are_those_of_the_quantized_file, 0, COUNT(dtypes));
    tcase_add_test(tests, biases_tell_which_way_a_matrix_lies);
    tcase_add_test(tests, blocks_run_along_the_inputs_whichever_axis_the_scheme_names);
    tcase_add_test(tests, a_misfit_is_reported_and_the_rest_go_on);
    tcase_add_test(tests, a_tensor_with_nan_spoils_no_total);
    tcase_add_test(tests, generated_kernels_give_speeds_and_fronts);
    tcase_add_test(tests, names_stay_text);
    tcase_add_test(tests, mistakes_are_named);
    return suite;
}
