/* A model's folder goes to a quantized folder, and back. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

#define LAYER                                                                                      \
    "h.0.attn.c_proj.weight" /* with no bias, so only the config orients it                        \
                              */
#define CONFIG                                                                                     \
    "{\n  \"model_type\": \"gpt2\",\n  \"limit\": Infinity,\n  \"dtype\": \"bfloat16\"\n}\n"
#define SHELL(line) QL_RUN("sh", "-c", line)

/* As in the hub's cache, the tokenizer is a link. */
static void put_folder(void) {
    ql_expect(SHELL("mkdir in in/templates in/onnx && cd in && echo words >../blob && "
                    "ln -s ../blob tokenizer.json && echo hi >templates/tool.jinja && "
                    "touch pytorch_model.bin onnx/model.onnx .gitattributes"),
              0, "");
    ql_write_text("in/config.json", CONFIG);
    put_samples("in/a.safetensors", (sample[]){{LAYER, "BF16", SHAPE(32, 64)}, {0}});
    put_samples("in/b.safetensors", (sample[]){{"ln_f.weight", "BF16", SHAPE(32)}, {0}});
    ql_write_text("in/model.safetensors.index.json",
                  "{\"weight_map\": {\"" LAYER "\": \"a.safetensors\", "
                  "\"ln_f.weight\": \"b.safetensors\"}}");
}

static const char *const outputs[] = {"q", "q/", "empty", "link", "in/q4.0"};

START_TEST(a_folder_goes_there_and_back) {
    const char *q = outputs[_i];
    ck_assert(mkdir("empty", 0700) == 0 && symlink("new", "link") == 0);
    ql_assert_contains(QLOOM(0, "quantize", "in", "-s", "ggml.q8_0", "-o", q),
                       "left out onnx\nleft out pytorch_model.bin\n");
    const ql_weight *layer = weight_named(open_model(q), LAYER);
    ck_assert(layer->transposed);
    assert_converted(weight_named(open_model("in"), LAYER), layer);
    ql_assert_contains(QL_RUN("grep", "-r", "quant_method", q, "--include=config.json", "-R").out,
                       "\"quant_method\": \"qloom\"");

    const ql_tensor *placeholder = ql_file_find(&open_model(q)->file, LAYER);
    ck_assert(placeholder->shape.extent[0] == 32 && placeholder->shape.extent[1] == 0);

    QLOOM(0, "dequantize", q, "-o", "back");
    assert_converted(weight_named(open_model(q), LAYER), weight_named(open_model("back"), LAYER));
    ck_assert_str_eq(
        SHELL("cd back && find . -type f | sort").out,
        "./config.json\n./model.safetensors\n./templates/tool.jinja\n./tokenizer.json\n");
    ck_assert_str_eq(SHELL("cd back && cat config.json tok* templates/*").out,
                     CONFIG "words\nhi\n");
}

START_TEST(the_config_follows_the_type_and_an_extension_gives_a_file) {
    QLOOM(0, "quantize", "in", "-s", "ggml.q8_0", "-o", "q");
    QLOOM(0, "dequantize", "q", "--type=f32", "-o", "back");
    ck_assert_str_eq(ql_json_text(open_model("back")->config, "dtype"), "float32");
    QLOOM(0, "quantize", "in", "-s", "ggml.q8_0", "-o", "q.safetensors");
    assert_same_tensors(weight_named(open_model("q.safetensors"), LAYER)->part[QL_DATA],
                        weight_named(open_model("q"), LAYER)->part[QL_DATA]);
    ck_assert_uint_eq(ql_count_paths("q.safetensors/*"), 0);
}

static const struct {
    const char *line, *cause;
} failures[] = {
    {"\"$0\" quantize in -s ggml.q8_0 -o in", "already holds"},
    {"\"$0\" quantize in -s ggml.q8_0 -o .", "already holds"},
    {"\"$0\" quantize in -s ggml.q8_0 -o blob", "File exists"},
    {"\"$0\" quantize in/a.safetensors -s ggml.q8_0 -o in/config.json", "is the input"},
    {"\"$0\" plan in -s ggml.q8_0 -o in/b.safetensors", "is the input"},
    {"\"$0\" quantize in -s 'recipe=(scale=100;q=x/scale)' --isa=interpreter -o q", "ruins it"},
    {"\"$0\" quantize in -s 'recipe=(scale=100;q=x/scale)' --isa=interpreter -o empty", "ruins it"},
    {"ulimit -f 2; \"$0\" quantize in -s ggml.q8_0 -o q", "File too large"},
};

START_TEST(a_failure_changes_nothing) {
    ck_assert_int_eq(mkdir("empty", 0700), 0);
    const char *survey = "find . -name cache -prune -o -print -type f -exec cksum {} + | sort";
    const char *before = SHELL(survey).out;
    ql_expect(QL_RUN("sh", "-c", failures[_i].line, QL_COMMAND), 1, failures[_i].cause);
    ck_assert_str_eq(SHELL(survey).out, before);
}

/* Its first message goes to a pipe that is closed, once the folder is furnished. */
START_TEST(a_signal_leaves_no_folder) {
    int ends[2], status;
    ck_assert(pipe(ends) == 0 && close(ends[0]) == 0);
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGPIPE, SIG_DFL);
        dup2(ends[1], STDERR_FILENO);
        execl(QL_COMMAND, "qloom", "quantize", "in", "-s", "ggml.q8_0", "-o", "q", NULL);
        _exit(EXIT_FAILURE);
    }
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE);
    ck_assert_uint_eq(ql_count_paths("q"), 0);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("folders");
    TCase *tests = case_in_directory(suite, "folders");
    tcase_add_checked_fixture(tests, put_folder, NULL);
    tcase_add_loop_test(tests, a_folder_goes_there_and_back, 0, COUNT(outputs));
    tcase_add_test(tests, the_config_follows_the_type_and_an_extension_gives_a_file);
    tcase_add_loop_test(tests, a_failure_changes_nothing, 0, COUNT(failures));
    tcase_add_test(tests, a_signal_leaves_no_folder);
    return suite;
}
