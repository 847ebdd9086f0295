/* qloom quantize and dequantize, run as a user runs them. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"
#include "models/memory.h"

#define RUN_QUANTIZE(...) QL_QLOOM("quantize", "in", "-o", "q", "-s", __VA_ARGS__)
#define QUANTIZE(status, ...) messages_of(RUN_QUANTIZE(__VA_ARGS__), status)
#define RARE_SCHEME "bits=5,block=24,scale=bf16"

static void put_model(void) {
    put_samples("in", (sample[]){{"attn.weight", "F32", SHAPE(64, 96)},
                                 {"mlp.weight", "BF16", SHAPE(32, 64)},
                                 {"caf\xC3\xA9 [0]\x1B[2J", "F16", SHAPE(2, 3, 32)},
                                 {"bias", "F32", SHAPE(96)},
                                 {"scalar", "F32", {0}},
                                 {"none", "F32", SHAPE(0, 32)},
                                 {"ids", "I64", SHAPE(4, 32)},
                                 {0}});
}

/* Returns how many weights were not merely copied. */
static int compare_files(const char *before, const char *after) {
    const ql_model *in = open_model(before), *out = open_model(after);
    ck_assert_uint_eq(out->count, in->count);
    ck_assert(json_equal(in->file.metadata, out->file.metadata));
    int converted = 0;
    for (size_t i = 0; i < in->count; i++) {
        const ql_weight *from = &in->weights[i], *to = weight_named(out, from->name);
        converted += from->scheme || to->scheme;
        if (from->scheme || to->scheme)
            assert_converted(from, to);
        else
            assert_same_tensors(from->part[QL_DATA], to->part[QL_DATA]);
    }
    return converted;
}

static const char *scheme_of(const char *name) {
    const ql_weight *weight = weight_named(open_model("q"), name);
    return weight->scheme ? weight->scheme->text : "copied";
}

static const char *const schemes[] = {"ggml.q4_0", "bits=3,block=48,scale=f16",
                                      "bits=4,signed=false,zero=int,block=16,scale=input"};

START_TEST(a_model_goes_there_and_back) {
    put_model();
    const char *said = QUANTIZE(0, schemes[_i]);
    ql_assert_contains(said, "bias F32 [96]: copied, rank below 2");
    ql_assert_contains(said, "ids I64 [4, 32]: copied, not f32");
    ql_assert_contains(said, "none F32 [0, 32]: copied, empty");
    ql_assert_contains(said, "caf\xC3\xA9 [0]\\x1B[2J F16 [2, 3, 32]: quantized");
    ck_assert(!strchr(said, '\x1B'));
    ck_assert_int_eq(compare_files("in", "q"), 3);
    ck_assert_ptr_null(strstr(scheme_of("attn.weight"), "ggml"));

    ck_assert_str_eq(QLOOM(0, "dequantize", "q", "-o", "back", "-q", "--isa=interpreter"), "");
    ck_assert_int_eq(compare_files("q", "back"), 3);
    ck_assert(!open_model("back")->is_versioned);
    ck_assert_str_eq(weight_named(open_model("back"), "mlp.weight")->dtype->name, "BF16");

    QLOOM(0, "dequantize", "q", "-o", "back", "--type", "f16", "--threads", "3");
    ck_assert_int_eq(compare_files("q", "back"), 3);
    ck_assert_str_eq(weight_named(open_model("back"), "mlp.weight")->dtype->name, "F16");
    ck_assert_int_eq(count_files(), 3);
}

START_TEST(the_file_is_what_the_manual_says) {
    const double columns[] = {127, -254, 1, 4, -3, 100};
    put_npy("w.npy", 1, "{'descr': '<f8', 'fortran_order': True, 'shape': (2, 3)}", columns, 48);
    QLOOM(0, "quantize", "w.npy", "-s", "bits=8,block=token", "-o", "q");
    ql_tensor_file file;
    ck_assert(ql_file_open(&file, "q", NULL));
    assert_same_bytes(ql_file_find(&file, "w.data"), (int8_t[]){127, 1, -3, -127, 2, 50}, 6);
    assert_same_bytes(ql_file_find(&file, "w.scale"), (float[]){1, 2}, 8);
    ck_assert_str_eq(json_string_value(json_object_get(file.metadata, "qloom.version")), "1");
    ql_assert_contains(json_string_value(json_object_get(file.metadata, "qloom.tensors")),
                       "{\"w\":{\"shape\":[2,3],\"type\":\"f64\",\"scheme\":\"");
    ql_file_close(&file);

    QLOOM(0, "dequantize", "q", "-o", "back.npy");
    assert_same_bytes(open_model("back.npy")->file.tensors[0], (double[]){127, 1, -3, -254, 4, 100},
                      48);
}

static const struct {
    const char *descr, *order, *bytes;
    size_t count;
} encodings[] = {
    {">f2", "False", "\x57\xF0\xC0\0\x3C\0\x44\0", 8},
    {">f4", "True", "\x42\xFE\0\0\x3F\x80\0\0\xC0\0\0\0\x40\x80\0\0", 16},
    {">f8", "True",
     "\x40\x5F\xC0\0\0\0\0\0\x3F\xF0\0\0\0\0\0\0\xC0\0\0\0\0\0\0\0\x40\x10\0\0\0\0\0\0", 32},
};

START_TEST(any_npy_under_any_name_gives_the_same_codes) {
    char *dict = ql_format_text("{'descr': '%s', 'fortran_order': %s, 'shape': (2, 2)}",
                                encodings[_i].descr, encodings[_i].order);
    put_npy("d\xC3\xA9j\xC3\xA0 vu.npy", 1, dict, encodings[_i].bytes, encodings[_i].count);
    free(dict);
    QLOOM(0, "quantize", "d\xC3\xA9j\xC3\xA0 vu.npy", "-s", "bits=8", "-o", "\xC3\xA0 8 bits",
          "--isa=interpreter");
    const ql_weight *weight = weight_named(open_model("\xC3\xA0 8 bits"), "d\xC3\xA9j\xC3\xA0 vu");
    assert_same_bytes(weight->part[QL_DATA], (int8_t[]){127, -2, 1, 4}, 4);
}

START_TEST(an_unaligned_tensor_is_quantized) {
    char bytes[1 + 8] = {7};
    memcpy(bytes + 1, (float[]){-127, 3}, 8);
    put_safetensors("in",
                    "{'b':{'dtype':'U8','shape':[1],'data_offsets':[0,1]},"
                    "'w':{'dtype':'F32','shape':[1,2],'data_offsets':[1,9]}}",
                    bytes, sizeof bytes);
    ck_assert_int_ne(weight_named(open_model("in"), "w")->part[QL_DATA]->offset % 4, 0);
    QUANTIZE(0, "bits=8");
    assert_same_bytes(weight_named(open_model("q"), "w")->part[QL_DATA], (int8_t[]){-127, 3}, 2);
}

START_TEST(globs_choose_tensors_and_schemes) {
    put_model();
    ql_write_text("mine.catalog", "mine = bits=6,block=16\n");
    const char *said =
        QUANTIZE(0, "mine", "-c", "mine.catalog", "--tensor", "*.weight=bits=2", "--tensor",
                 "attn.*=mine,bits=7", "--tensor", "nope=bits=3", "--isa", "interpreter");
    ql_assert_contains(said, "--tensor 'nope' matches no tensor");
    ql_assert_contains(scheme_of("attn.weight"), "bits=7");
    ql_assert_contains(scheme_of("mlp.weight"), "bits=2");
    ql_assert_contains(scheme_of("caf\xC3\xA9 [0]\x1B[2J"), "bits=6");

    said =
        QUANTIZE(0, "ggml.q8_0", "--include", "*.weight", "--exclude", "mlp*", "--exclude", "mlp");
    ql_assert_contains(said, "[32, 64]: copied, left out by --exclude");
    ql_assert_contains(said, "[2, 3, 32]: copied, left out by --include");
    ql_assert_contains(said, "--exclude 'mlp' matches no tensor");
    ck_assert_int_eq(compare_files("in", "q"), 1);
}

START_TEST(one_tensor_goes_to_npy) {
    put_model();
    QUANTIZE(0, "ggml.q8_0");
    ql_expect(QL_QLOOM("dequantize", "q", "-o", "w.npy"), 1, "--only");
    ql_expect(QL_QLOOM("dequantize", "q", "-o", "w.npy", "--only", "x"), 1, "nothing to write");
    ql_expect(QL_QLOOM("dequantize", "q", "-o", "w.npy", "--only", "mlp*", "--type", "bf16"), 1,
              "no type for BF16");
    ql_expect(QL_QLOOM("dequantize", "q", "-o", "w.npy", "--only", "mlp*"), 0, "to f32");
    assert_converted(weight_named(open_model("q"), "mlp.weight"), open_model("w.npy")->weights);
}

static void assert_served_by(ql_outcome outcome, const char *isa) {
    json_t *report = ql_expect_json(outcome);
    ck_assert_msg(json_integer_value(json_object_get(json_object_get(report, "kernels"), isa)) == 3,
                  "not served by %s: %.900s", isa, outcome.err);
    ck_assert_uint_eq(json_array_size(json_object_get(report, "tensors")), 7);
    json_decref(report);
    ql_assert_contains(outcome.err, isa);
}

START_TEST(without_a_compiler_a_rare_scheme_is_interpreted) {
    put_model();
    setenv("QLOOM_CC", "./no-such-compiler", 1);
    const ql_outcome outcome = RUN_QUANTIZE(RARE_SCHEME, "--json");
    ql_expect(outcome, 0, "warning: using the interpreter");
    assert_served_by(outcome, "interpreter");
    ck_assert_int_eq(compare_files("in", "q"), 3);
}

START_TEST(a_rare_scheme_is_compiled_on_demand) {
    put_model();
    assert_served_by(RUN_QUANTIZE(RARE_SCHEME, "--json", "--isa=portable"), "portable");
    ck_assert_int_eq(compare_files("in", "q"), 3);
    assert_served_by(QL_QLOOM("dequantize", "q", "-o", "back", "--json", "--isa=portable"),
                     "portable");
    ck_assert_int_eq(compare_files("q", "back"), 3);
}

START_TEST(nonfinite_values_stop_it_and_spare_the_old_output) {
    const float values[] = {1, 2, 3, 4, NAN, -INFINITY};
    put_npy("in", 1, "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}", values, 24);
    ql_write_text("q", "precious");
    ql_expect(RUN_QUANTIZE("bits=8"), 1, "in: tensor 'in': holds NaN or Inf at [1, 1]");
    size_t size;
    char *text = get_file("q", &size);
    ck_assert_str_eq(text, "precious");
    free(text);
    ck_assert_int_eq(count_files(), 2);
    ql_expect(RUN_QUANTIZE("bits=8", "--exclude", "*"), 0, "NaN or Inf, and was copied");
    QUANTIZE(0, "bits=8", "--allow-nonfinite");
    ck_assert_int_eq(compare_files("in", "q"), 1);
}

static const struct {
    int status;
    const char *cause, *words[10];
} refusals[] = {
    {2, "-s", {"quantize", "in", "-o", "q"}},
    {2, "-o", {"quantize", "in", "-s", "bits=8"}},
    {2, "GLOB=SCHEME", {"quantize", "in", "-s", "bits=8", "-o", "q", "--tensor", "x"}},
    {2, "portable", {"quantize", "in", "-s", "bits=8", "-o", "q", "--isa", "mmx"}},
    {2, "bf16", {"dequantize", "in", "-o", "q", "--type", "i8"}},
    {1, "bits", {"quantize", "in", "-s", "bits=99", "-o", "q"}},
    {1, "block=map", {"quantize", "in", "-s", "block=map", "-o", "q"}},
    {1,
     "in: tensor 'attn.weight': [64, 96] does not fit",
     {"quantize", "in", "-s", "block=64,tail=refuse", "-o", "q"}},
    {1, "is the input", {"quantize", "in", "-s", "bits=8", "-o", "./in"}},
    {1, "is the input", {"quantize", "in", "-s", "bits=8", "-o", "link"}},
    {1, "is a directory", {"quantize", "in", "-s", "bits=8", "-o", "."}},
    {1, "cannot create", {"quantize", "in", "-s", "bits=8", "-o", "absent/q"}},
    {1, "write .safetensors", {"quantize", "in", "-s", "bits=8", "-o", "q.npy"}},
    {1, "needs GGUF input", {"quantize", "in", "-s", "ggml.q8_0", "-o", "q.gguf"}},
    {1, "not a quantized file", {"dequantize", "in", "-o", "q"}},
};

START_TEST(a_refusal_writes_nothing) {
    put_model();
    ck_assert_int_eq(symlink("in", "link"), 0);
    const char *words[12] = {QL_COMMAND};
    memcpy(words + 1, refusals[_i].words, sizeof refusals[_i].words);
    ql_expect(ql_run_program(words), refusals[_i].status, refusals[_i].cause);
    ck_assert_int_eq(count_files(), 2);
}

START_TEST(names_never_collide) {
    put_samples("in", (sample[]){{"w", "F32", SHAPE(2, 8)}, {"w.scale", "F32", SHAPE(2)}, {0}});
    ql_expect(RUN_QUANTIZE("bits=8"), 1, "'w.scale': the input has a tensor of this name");
    put_samples("in", (sample[]){{"w", "F32", SHAPE(2, 8)}, {"w.scale", "F32", SHAPE(2, 2)}, {0}});
    QUANTIZE(0, "bits=8");
    QLOOM(0, "dequantize", "q", "-o", "back");
    ck_assert_int_eq(compare_files("q", "back"), 2);
    ql_expect(QL_QLOOM("quantize", "q", "-s", "bits=4", "-o", "again"), 1, "already quantized");
}

/* A file of zeros: `count` f32 tensors of rows x 1024. */
static void put_zeros(int count, int rows) {
    json_t *header = json_object();
    const json_int_t bytes = (json_int_t)rows * 4096;
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "w%d", i);
        json_object_set_new(header, name,
                            json_pack("{s:s, s:[ii], s:[II]}", "dtype", "F32", "shape", rows, 1024,
                                      "data_offsets", i * bytes, (i + 1) * bytes));
    }
    char *text = json_dumps(header, 0);
    put_safetensors("in", text, NULL, (size_t)(count * bytes));
    free(text);
    json_decref(header);
}

/* Its progress fills a pipe that is not read, so the command is certain to be mid-way. */
START_TEST(a_signal_leaves_nothing) {
    const int number = (int[]){SIGINT, SIGTERM, SIGHUP}[_i];
    signal(number, SIG_DFL);
    put_zeros(30000, 0);
    int ends[2], status;
    ck_assert_int_eq(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        execl(QL_COMMAND, "qloom", "quantize", "in", "-s", "bits=8", "-o", "q", NULL);
        _exit(EXIT_FAILURE);
    }
    ck_assert_int_gt(child, 0);
    close(ends[1]);
    for (char byte = 0; byte != '[';) ck_assert_int_eq(read(ends[0], &byte, 1), 1);
    ck_assert_int_eq(count_files(), 2);
    kill(child, number);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == number);
    ck_assert_int_eq(count_files(), 1);
}

START_TEST(memory_follows_the_largest_tensor_not_the_file) {
    const int64_t bound = 2 * (4 << 20) + 64000000;
    setenv("ASAN_OPTIONS", "quarantine_size_mb=0", 1); /* or freed memory would count */
    put_zeros(24, 1024);
    QUANTIZE(0, "ggml.q8_0");
    QLOOM(0, "dequantize", "q", "-o", "back");
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
#ifndef __APPLE__
    usage.ru_maxrss *= 1024;
#endif
    ck_assert_int_lt(usage.ru_maxrss, bound);
}

START_TEST(importance_steers_a_search) {
    float weights[96];
    for (int i = 0; i < COUNT(weights); i++) weights[i] = i % 5 ? 1 : 50;
    put_model();
    put_safetensors("w", "{'attn.weight':{'dtype':'F32','shape':[96],'data_offsets':[0,384]}}",
                    weights, sizeof weights);
    const char *said =
        QUANTIZE(0, "bits=4,block=32,search=4", "--importance", "w", "--isa", "interpreter");
    ql_assert_contains(said, "without importance");
    const ql_weight *from = weight_named(open_model("in"), "attn.weight");
    const ql_weight *to = weight_named(open_model("q"), "attn.weight");

    float scales[64 * 3];
    qloom_kernel kernel;
    qloom_call call = {
        .size = sizeof call, .shape = from->shape, .in = get_tensor(from->part[QL_DATA])};
    call.field[QLOOM_SCALE] = scales;
    call.field[QLOOM_IMPORTANCE] = weights;
    ck_assert(!qloom_lookup(&kernel, &to->scheme->scheme, QLOOM_CALIBRATE, QLOOM_F32, NULL, NULL));
    ck_assert(!qloom_run(&kernel, &call, NULL, NULL));
    assert_same_bytes(to->part[QLOOM_SCALE], scales, sizeof scales);
    free((void *)call.in);

    ql_assert_contains(QUANTIZE(1, "bits=4,block=token", "--importance", "w"), "weighs no tensor");
    ql_assert_contains(QUANTIZE(1, "block=32,search=4", "--importance", "q"), "would overwrite");
    ql_assert_contains(QUANTIZE(1, "block=32,axis=0,search=4", "--importance", "w"),
                       "must be F32 [64]");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("file commands");
    TCase *tests = case_in_directory(suite, "results");
    tcase_add_loop_test(tests, a_model_goes_there_and_back, 0, COUNT(schemes));
    tcase_add_test(tests, the_file_is_what_the_manual_says);
    tcase_add_loop_test(tests, any_npy_under_any_name_gives_the_same_codes, 0, COUNT(encodings));
    tcase_add_test(tests, an_unaligned_tensor_is_quantized);
    tcase_add_test(tests, globs_choose_tensors_and_schemes);
    tcase_add_test(tests, one_tensor_goes_to_npy);
    tcase_add_test(tests, importance_steers_a_search);

    tests = case_in_directory(suite, "failures");
    tcase_add_test(tests, nonfinite_values_stop_it_and_spare_the_old_output);
    tcase_add_loop_test(tests, a_refusal_writes_nothing, 0, COUNT(refusals));
    tcase_add_test(tests, names_never_collide);
    tcase_add_loop_test(tests, a_signal_leaves_nothing, 0, 3);

    tests = case_in_directory(suite, "kernels");
    tcase_add_test(tests, without_a_compiler_a_rare_scheme_is_interpreted);
    tcase_add_test(tests, a_rare_scheme_is_compiled_on_demand);
    tcase_add_test(tests, memory_follows_the_largest_tensor_not_the_file);
    return suite;
}
