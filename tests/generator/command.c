/* list, show, gen and check, through the real binary. */
#include <stdlib.h>

#include "../support/process.h"
#include "qloom.h"

#define UNBUILT "bits=3,block=48,scale=f16"
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- Usage ---- */

static const char *const commands[] = {"list", "show", "gen", "check", "bench"};

START_TEST(each_command_has_help) {
    ql_assert_contains(QL_QLOOM("--help").out, commands[_i]);
    const ql_outcome help = QL_QLOOM(commands[_i], "--help");
    ql_expect(help, 0, "");
    ql_assert_contains(help.out, "usage: qloom ");
    ql_assert_contains(help.out, "-h, --help");
}
END_TEST

static const struct {
    const char *words[9];
    int status;
    const char *message;
} mistakes[] = {
    {{QL_COMMAND}, 2, "usage: qloom"},
    {{QL_COMMAND, "weave"}, 2, "unknown command 'weave'"},
    {{QL_COMMAND, "list", "--colour"}, 2, "unknown option '--colour'"},
    {{QL_COMMAND, "list", "--json=yes"}, 2, "--json takes no value"},
    {{QL_COMMAND, "list", "extra"}, 2, "unexpected argument 'extra'"},
    {{QL_COMMAND, "show"}, 2, "missing"},
    {{QL_COMMAND, "show", "bits=17"}, 1, "bits"},
    {{QL_COMMAND, "show", "no.such_preset"}, 1, "no.such_preset"},
    {{QL_COMMAND, "gen", "bits=4"}, 2, "-o"},
    {{QL_COMMAND, "gen", "bits=4", "-o"}, 2, "--output needs a value"},
    {{QL_COMMAND, "gen", "-o", "out"}, 2, "name a scheme"},
    {{QL_COMMAND, "gen", "bits=4", "--op", "quantize,fold", "-o", "out"},
     2,
     "'fold'; use calibrate"},
    {{QL_COMMAND, "gen", "bits=4", "--type", "f64", "-o", "out"}, 2, "use f32, f16, bf16"},
    {{QL_COMMAND, "gen", "bits=4", "--isa", "mmx", "-o", "out"}, 1, "'mmx'"},
    {{QL_COMMAND, "gen", "bits=4", "--prefix", "../x", "-o", "out"}, 1, "prefix"},
    {{QL_COMMAND, "gen", "bits=4", "--prefix", "qloom", "-o", "out"}, 1, "clash"},
    {{QL_COMMAND, "gen", "bits=4", "--isa", "avx2,portable", "-o", "out"}, 2, "add --bundle"},
    {{QL_COMMAND, "gen", "bits=4", "--bundle", "--pack", "-o", "out"}, 2, "choose one"},
    {{QL_COMMAND, "gen", "--catalog", "absent.catalog", "-o", "out"}, 1, "absent.catalog"},
    {{QL_COMMAND, "gen", "bits=4", "-o", "/dev/null/out"}, 1, "/dev/null"},
    {{QL_COMMAND, "check", "bits=4", "--seed", "x"}, 2, "--seed takes a whole number"},
    {{QL_COMMAND, "check", "bits=4", "--isa", "mmx"}, 1, "'mmx'"},
    {{QL_COMMAND, "check", "bits=4", "--isa", "interpreter"}, 2, "name an ISA"},
};

START_TEST(mistakes_are_explained_and_write_nothing) {
    const ql_outcome outcome = ql_run_program(mistakes[_i].words);
    ql_expect(outcome, mistakes[_i].status, mistakes[_i].message);
    ck_assert_str_eq(outcome.out, "");
    ck_assert_uint_eq(ql_count_paths("*"), 0);
}
END_TEST

/* ---- list and show ---- */

/* The package's tests hold the default catalog to every preset. This build's may be lean. */
START_TEST(every_preset_is_listed_and_those_built) {
    const json_t *report = ql_expect_json(QL_QLOOM("list", "--json"));
    const char *text = QL_QLOOM("list").out;
    size_t count = 0;
    for (const char *name; (name = qloom_preset_name(count)); count++) {
        ql_assert_contains(text, name);
        qloom_scheme scheme;
        qloom_kernel kernel;
        const qloom_lookup_options generated = {sizeof generated, .no_interpreter = 1};
        ck_assert(!qloom_scheme_parse(&scheme, name, NULL));
        const bool is_built =
            !qloom_lookup(&kernel, &scheme, QLOOM_QUANTIZE, QLOOM_F32, &generated, NULL);
        ck_assert_msg(is_built == !!json_object_get(json_object_get(report, "kernels"), name), "%s",
                      name);
    }
    ck_assert_uint_gt(count, 0);
    ck_assert_uint_eq(json_array_size(json_object_get(report, "presets")), count);
    ql_assert_contains(text, "portable      yes        yes           yes");
}
END_TEST

static const struct {
    const char *scheme;
    double per_weight;
    int per_block;
} costs[] = {
    {"ggml.q4_0", 4.5, 0},
    {"ggml.q5_1", 6, 0},
    {UNBUILT, 3 + 16 / 48.0, 0},
    {"bits=4,block=128,scale=f16,zero=int", 4 + 20 / 128.0, 0},
    {"bits=4,block=32,store=native", 9, 0},
    {"bits=8,block=16x16", 8.125, 0},
    {"bits=8,block=token", 8, 32},
};

START_TEST(show_counts_the_bits) {
    const json_t *report = ql_expect_json(QL_QLOOM("show", costs[_i].scheme, "--json"));
    ck_assert_double_eq_tol(json_number_value(json_object_get(report, "bits_per_weight")),
                            costs[_i].per_weight, 1e-7);
    ck_assert_int_eq(json_integer_value(json_object_get(report, "extra_bits_per_block")),
                     costs[_i].per_block);
}
END_TEST

static const struct {
    const char *scheme, *row; /* without spaces */
} drawings[] = {
    {"ggml.q4_0", "0|scale[7:0]|\n1|scale[15:8]|\n2|q16|q0|\n3|q17|q1|\n...\n17|q31|q15|\n"},
    {"ggml.q5_0", "2|q7[4]|q6[4]|q5[4]|q4[4]|q3[4]|q2[4]|q1[4]|q0[4]|\n"},
    {"ggml.q5_0", "6|q16[3:0]|q0[3:0]|\n"},
    {UNBUILT, "0|q2[1:0]|q1|q0|\n1|q5[0]|q4|q3|q2[2]|\n2|q7|q6|q5[2:1]|\n"},
    {"bits=5,store=native", "0|-|q0|\n"},
};

START_TEST(show_draws_the_bytes) {
    char squeezed[16384], *end = squeezed;
    for (const char *at = QL_QLOOM("show", drawings[_i].scheme).out; *at; at++)
        if (*at != ' ') *end++ = *at;
    *end = '\0';
    ql_assert_contains(squeezed, drawings[_i].row);
}
END_TEST

START_TEST(show_expands_and_takes_presets_from_a_catalog) {
    const json_t *list = ql_expect_json(QL_QLOOM("show", "bits={2,4,8}", "--json"));
    ck_assert_uint_eq(json_array_size(list), 3);
    ql_write_text("my.catalog", "mine = bits=6,block=16\n");
    const char *text = QL_QLOOM("show", "mine,scale=f16", "-c", "my.catalog").out;
    ql_assert_contains(text, "bits per weight  7\n");
    ql_assert_contains(text, "formulas:\n  ");
}
END_TEST

/* ---- gen and check ---- */

START_TEST(gen_writes_a_pack_that_the_runtime_loads) {
    ql_expect(QL_QLOOM("gen", UNBUILT, "--pack", "--isa=portable", "--op=pack", "-o", "out"), 0,
              "");
    ql_expect(QL_RUN("sh", "-c", "cc -O2 -fPIC -shared out/*.c -lm -o pack.so"), 0, "");
    qloom_scheme scheme;
    qloom_kernel kernel;
    ck_assert_int_eq(qloom_scheme_parse(&scheme, UNBUILT, NULL), QLOOM_OK);
    ck_assert_int_eq(qloom_load_pack("pack.so", NULL), QLOOM_OK);
    ck_assert_int_eq(qloom_lookup(&kernel, &scheme, QLOOM_PACK, QLOOM_F32, NULL, NULL), QLOOM_OK);
    ck_assert_str_eq(qloom_kernel_isa(&kernel), "portable");
    ck_assert_int_eq(qloom_lookup(&kernel, &scheme, QLOOM_QUANTIZE, QLOOM_F32, NULL, NULL),
                     QLOOM_OK);
    ck_assert_str_eq(qloom_kernel_isa(&kernel), "interpreter");
}
END_TEST

#define GEN_INTO(directory, ...)                                                                   \
    QL_QLOOM("gen", __VA_ARGS__, "--isa=portable", "--op=pack", "--type=f32", "-o", directory)

static const struct {
    const char *path, *option;
} own_files[] = {{"kernels.c", "--bundle"},
                 {"kernels.h", "--bundle"},
                 {"portable_table.c", "--pack"},
                 {"kernels.c", "--catalog=kernels.c"}};

START_TEST(gen_spares_a_file_that_it_did_not_write) {
    ql_write_text(own_files[_i].path, "mine = bits=3\n");
    ql_expect(GEN_INTO(".", "bits=4", own_files[_i].option), 1, "not a file that qloom wrote");
    ck_assert_str_eq(QL_RUN("cat", own_files[_i].path).out, "mine = bits=3\n");
    ck_assert_uint_eq(ql_count_paths("*.[ch]*"), 1);
}
END_TEST

static const char *const overwriters[][9] = {
    {QL_COMMAND, "tune", "-c", "mine", "-o", "mine"},
    {QL_COMMAND, "tune", "-c", "link", "-o", "./mine"},
    {QL_COMMAND, "gen", "bits=4", "--profile", "mine", "-o", "link"},
    {QL_COMMAND, "quantize", "in.npy", "-sw", "-c", "mine", "-o", "link"},
    {QL_COMMAND, "explore", "in.npy", "-c", "mine", "--plot", "mine"},
};

START_TEST(no_output_replaces_an_input) {
    ql_write_text("mine", "w = bits=3\n");
    ql_expect(QL_RUN("ln", "-s", "mine", "link"), 0, "");
    ql_expect(ql_run_program(overwriters[_i]), 1, "would overwrite");
    ck_assert_str_eq(QL_RUN("cat", "mine").out, "w = bits=3\n");
}
END_TEST

START_TEST(gen_writes_through_links) {
    ql_expect(QL_RUN("sh", "-c",
                     "mkdir out real && ln -s ../real/a.c out/next && ln -s next out/kernels.c && "
                     "ln -s real/new new && mkdir loop && ln -s kernels.c loop/kernels.c"),
              0, "");
    ql_expect(GEN_INTO("out", "bits=4"), 0, ""); /* while the link dangles, and once it does not */
    ql_expect(GEN_INTO("out", "bits=5"), 0, "");
    ql_expect(QL_RUN("test", "-L", "out/kernels.c"), 0, "");
    ql_assert_contains(QL_RUN("head", "real/a.c").out, "bits=5");
    ql_expect(GEN_INTO("new", "bits=4"), 0, "");
    ck_assert_uint_eq(ql_count_paths("real/new/kernels.?"), 2);
    ql_expect(GEN_INTO("loop", "bits=4"), 1, "symbolic links");
}
END_TEST

START_TEST(check_compiles_a_new_scheme_and_passes_it) {
    const json_t *report = ql_expect_json(QL_QLOOM("check", UNBUILT, "ggml.q4_0", "--json"));
    const json_t *results = json_object_get(report, "results");
    ck_assert(json_is_true(json_object_get(report, "passed")));
    ck_assert_uint_eq(json_array_size(results), 2);
    ck_assert_int_gt(json_integer_value(json_object_get(json_array_get(results, 0), "calls")), 0);
    ck_assert_uint_eq(ql_count_paths("cache/*.so"), 1);
}
END_TEST

/* A compiler that builds the kernels of another recipe under the right key. */
START_TEST(check_fails_a_wrong_kernel) {
    ql_write_text("wrong-cc",
                  "#!/bin/sh\n"
                  "for word; do case $word in *.c)\n"
                  "  sed '/recipe=/s/trunc(x/floor(x/g' wrong/${word##*/} > \"$word\" ;;\n"
                  "esac; done\n"
                  "exec cc \"$@\"\n");
    setenv("QLOOM_CC", "./wrong-cc", true);
    ql_expect(QL_QLOOM("gen", "bits=3,recipe=(q=trunc(x))", "--pack", "-o", "wrong"), 0, "");
    const ql_outcome outcome = QL_QLOOM("check", "bits=3,recipe=(q=floor(x))", "--op", "quantize");
    ql_expect(outcome, 1, "floor");
    ql_assert_contains(outcome.out, "FAILED");
}
END_TEST

START_TEST(check_does_not_pass_without_a_compiler) {
    setenv("QLOOM_CC", "no-such-compiler", true);
    ql_expect(QL_QLOOM("check", UNBUILT), 1, "no C compiler");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("command");
    TCase *tests = ql_test_case(suite, "command");
    ql_add_sandbox(tests);
    tcase_add_loop_test(tests, each_command_has_help, 0, COUNT(commands));
    tcase_add_loop_test(tests, mistakes_are_explained_and_write_nothing, 0, COUNT(mistakes));
    tcase_add_test(tests, every_preset_is_listed_and_those_built);
    tcase_add_loop_test(tests, show_counts_the_bits, 0, COUNT(costs));
    tcase_add_loop_test(tests, show_draws_the_bytes, 0, COUNT(drawings));
    tcase_add_test(tests, show_expands_and_takes_presets_from_a_catalog);
    tcase_add_test(tests, gen_writes_a_pack_that_the_runtime_loads);
    tcase_add_loop_test(tests, gen_spares_a_file_that_it_did_not_write, 0, COUNT(own_files));
    tcase_add_loop_test(tests, no_output_replaces_an_input, 0, COUNT(overwriters));
    tcase_add_test(tests, gen_writes_through_links);
    tcase_add_test(tests, check_compiles_a_new_scheme_and_passes_it);
    tcase_add_test(tests, check_fails_a_wrong_kernel);
    tcase_add_test(tests, check_does_not_pass_without_a_compiler);
    return suite;
}
