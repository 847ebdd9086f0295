/* What the planner decides, as qloom plan shows it and qloom quantize follows it. */
#include <stdlib.h>

#include "fixture.h"
#include "models/memory.h"

/* With no config, so that only names and biases tell what these are. */
static void put_gpt2(void) {
    put_samples("in", (sample[]){{"wte.weight", "F32", SHAPE(8, 256)},
                                 {"wpe.weight", "F32", SHAPE(8, 256)},
                                 {"h.0.attn.bias", "F32", SHAPE(1, 1, 32, 32)},
                                 {"h.0.attn.c_attn.weight", "F32", SHAPE(32, 96)},
                                 {"h.0.attn.c_attn.bias", "F32", SHAPE(96)},
                                 {"h.0.attn.c_proj.weight", "BF16", SHAPE(32, 32)},
                                 {"h.0.attn.c_proj.bias", "F32", SHAPE(32)},
                                 {"a #1\\", "F32", SHAPE(2, 32)},
                                 {0}});
}

static void assert_followed(const char *name, bool transposed) {
    const ql_weight *from = weight_named(open_model("in"), name);
    const ql_weight *to = weight_named(open_model("q"), name);
    ck_assert_int_eq(to->transposed, transposed);
    assert_converted(from, to);
    QLOOM(0, "dequantize", "q", "-o", "back");
    const ql_label shape = ql_shape_label(&from->shape);
    const ql_weight *back = weight_named(open_model("back"), name);
    ck_assert(strcmp(ql_shape_label(&back->shape).text, shape.text) == 0);
    assert_converted(to, back);
}

static const char *version_of(const char *path) {
    return ql_json_text(json_array_get(open_model(path)->file.shard_metadata, 0), "qloom.version");
}

START_TEST(masks_are_kept_and_conv1d_is_blocked_along_its_inputs) {
    put_gpt2();
    QLOOM(0, "quantize", "in", "-s", "ggml.q4_0", "-o", "q");
    ck_assert(!weight_named(open_model("q"), "h.0.attn.bias")->scheme);
    ck_assert(!weight_named(open_model("q"), "wpe.weight")->scheme);
    ck_assert_int_eq(ql_stored_bytes(weight_named(open_model("q"), "wte.weight")), 8 * 210);
    assert_followed("h.0.attn.c_attn.weight", true);
    assert_followed("h.0.attn.c_proj.weight", true);
    ck_assert_str_eq(version_of("q"), "2");
}

START_TEST(a_scheme_that_names_its_axis_is_taken_at_its_word) {
    put_gpt2();
    QLOOM(0, "quantize", "in", "-s", "ggml.q4_0", "--tensor=*.c_*.weight=ggml.q4_0,axis=0", "-o",
          "q");
    assert_followed("h.0.attn.c_attn.weight", false);
    ck_assert_str_eq(version_of("q"), "1");
}

START_TEST(gptq_groups_a_layer_s_inputs) {
    const char *name = _i ? "mlp.experts.up_proj" : "mlp.up_proj.weight";
    put_samples("in", (sample[]){{name, "F16", _i ? SHAPE(3, 8, 256) : SHAPE(8, 256)}, {0}});
    QLOOM(0, "quantize", "in", "-s", "gptq", "-o", "q");
    const ql_label grid = ql_shape_label(&open_model("q")->weights->part[QLOOM_SCALE]->shape);
    ck_assert_str_eq(grid.text, _i ? "[3, 2, 8]" : "[2, 8]");
    assert_followed(name, true);
}

static int64_t bytes_with(const char *scheme) {
    json_t *report = ql_expect_json(QL_QLOOM("plan", "in", "-s", scheme, "--json"));
    const int64_t planned = json_integer_value(json_object_get(report, "bytes"));
    json_decref(report);
    const char *said = QLOOM(0, "quantize", "in", "-s", scheme, "-qo", "q");
    if (*said) {
        ql_assert_contains(said, "'q.weight' and 2 more: the rows of [8, 576] are not whole Q4_K");
        ck_assert_str_eq(strchr(said, '\n'), "\n");
    }
    const ql_model *model = open_model("q");
    int64_t bytes = 0;
    for (size_t i = 0; i < model->count; i++) bytes += ql_stored_bytes(&model->weights[i]);
    ck_assert_int_eq(bytes, planned);
    return bytes;
}

START_TEST(rows_of_576_are_not_padded_to_768) {
    put_samples("in", (sample[]){{"q.weight", "BF16", SHAPE(8, 576)},
                                 {"k.weight", "BF16", SHAPE(8, 576)},
                                 {"v.weight", "BF16", SHAPE(8, 576)},
                                 {"down.weight", "BF16", SHAPE(8, 1536)},
                                 {0}});
    ck_assert_int_eq(bytes_with("ggml.q4_k"), 8 * (3 * 576 + 1536) * 9 / 16);
    ck_assert_int_eq(bytes_with("ggml.q5_0"), 8 * (3 * 576 + 1536) * 11 / 16);
    ql_expect(QL_QLOOM("plan", "in", "-s", "ggml.q4_k"), 0, "using IQ4_NL");
}

/* ---- Plans as files ---- */

static void edit_plan(const char *command) {
    put_gpt2();
    QLOOM(0, "plan", "in", "-s", "ggml.q4_0", "-o", "saved");
    char *line = ql_format_text("(%s) <saved >plan", command);
    ql_expect(QL_RUN("sh", "-c", line), 0, "");
    free(line);
}

static const char *const savings[] = {
    "cat",
    "printf '\\357\\273\\277'; sed 's/$/ \\r/'",
    "tr '\\n' '\\r'",
    "sed 's/  */\\t/g; s/^/  /; G'",
    "sed 's/  #.*//' | sort -r",
    "sed 's/ keep / KEEP /; s/ linear / Linear /'",
    "sed 's/  /\\xC2\\xA0 /g'",
    "grep -v 'c_attn.bias'",
};

START_TEST(a_saved_plan_gives_the_same_file) {
    edit_plan(savings[_i]);
    QLOOM(0, "quantize", "in", "-s", "ggml.q4_0", "-o", "direct");
    QLOOM(0, "quantize", "in", "--plan", "plan", "-o", "q");
    ql_expect(QL_RUN("cmp", "direct", "q"), 0, "");
}

START_TEST(edits_are_followed) {
    edit_plan("sed '/^wte/s/ggml.q6_k/keep/; /^wpe/s/keep/ggml.q8_0/; /c_attn.weight/s/ 0 / 1 /'");
    ql_assert_contains(QL_RUN("cat", "saved").out, "16.8 kB in all");
    QLOOM(0, "quantize", "in", "--plan", "plan", "-o", "q");
    ck_assert(!weight_named(open_model("q"), "wte.weight")->scheme);
    ck_assert_int_eq(ql_stored_bytes(weight_named(open_model("q"), "wpe.weight")), 8 * 8 * 34);
    assert_followed("h.0.attn.c_attn.weight", false);
    ql_expect(QL_QLOOM("quantize", "in", "--plan", "plan", "-s", "bits=8", "-o", "q"), 2,
              "--scheme");
}

static const struct {
    const char *edit, *cause;
} mistakes[] = {
    {"head -3", "plan: tensor 'h.0.attn.bias' has no line"},
    {"sed 's/^wte/wet/'", "plan:2: the model has no tensor 'wet.weight'"},
    {"sed 2p", "plan:3: tensor 'wte.weight' has a line already"},
    {"sed 's/ head / /'", "'1' is not a role"},
    {"sed '2s/ 1 / 2 /'", "the axis is '2'"},
    {"sed 's/ggml.q6_k//'", "the scheme is missing"},
    {"sed 's/q6_k/q6k/'", "ggml.q6k"},
    {"sed '/c_attn.bias/s/keep/bits=8/'", "takes no scheme: rank below 2"},
};

START_TEST(a_mistake_in_a_plan_is_named) {
    edit_plan(mistakes[_i].edit);
    ql_expect(QL_QLOOM("quantize", "in", "--plan", "plan", "-o", "q"), 1, mistakes[_i].cause);
    ck_assert_uint_eq(ql_count_paths("q"), 0);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("plans");
    TCase *tests = case_in_directory(suite, "plans");
    tcase_add_checked_fixture(tests, interpret, NULL);
    tcase_add_test(tests, masks_are_kept_and_conv1d_is_blocked_along_its_inputs);
    tcase_add_test(tests, a_scheme_that_names_its_axis_is_taken_at_its_word);
    tcase_add_loop_test(tests, gptq_groups_a_layer_s_inputs, 0, 2);
    tcase_add_test(tests, rows_of_576_are_not_padded_to_768);
    tcase_add_loop_test(tests, a_saved_plan_gives_the_same_file, 0, COUNT(savings));
    tcase_add_test(tests, edits_are_followed);
    tcase_add_loop_test(tests, a_mistake_in_a_plan_is_named, 0, COUNT(mistakes));
    return suite;
}
