/* Named mixes, through the real command. tests/llama holds them all to llama-quantize itself. */
#include <math.h>
#include <stdlib.h>

#include "fixture.h"
#include "models/containers/gguf.h"
#include "models/containers/span.h"
#include "models/memory.h"
#include "models/plan/plan.h"
#include "scheme/scheme.h"

enum { LAYERS = 8 };

static void put_number(ql_tensor_file *file, const char *key, char value) {
    const char bytes[8] = {QL_GGUF_U32, 0, 0, 0, value};
    json_object_set_new(file->gguf_keys, key, json_stringn_nocheck(bytes, sizeof bytes));
}

/* Its weights are zeros, and four heads share each key. */
static void put_llama(void) {
    static const char architecture[] = "\x08\0\0\0\5\0\0\0\0\0\0\0llama";
    static const char *const names[] = {"blk.%d.attn_v.weight", "blk.%d.ffn_down.weight"};
    interpret();
    ql_tensor_file file;
    ql_file_start(&file, "in.gguf");
    json_object_set_new(file.gguf_keys, "general.architecture",
                        json_stringn_nocheck(architecture, sizeof architecture - 1));
    put_number(&file, "llama.attention.head_count", 8);
    put_number(&file, "llama.attention.head_count_kv", 2);
    const ql_dtype *f32 = ql_dtype_of(QLOOM_F32);
    ck_assert(ql_file_add(&file, "token_embd.weight", f32, &SHAPE(2, 288), NULL));
    for (int i = 0; i < 2 * LAYERS; i++) {
        char *name = ql_format_text(names[i / LAYERS], i % LAYERS);
        ck_assert(ql_file_add(&file, name, f32, &SHAPE(2, 256), NULL));
        free(name);
    }
    ck_assert(ql_file_create(&file, NULL) && ql_file_commit(&file, NULL));
    ql_file_close(&file);
}

/* The bits of the head's type, of each layer's values, and of each layer's way down. */
static const struct {
    const char *mix, *file_type, *bits;
} expected[] = {
    {"q4_k_m", "15", "86446446664464466"},  {"Q4_K", "15", "86446446664464466"},
    {"q4_k_s", "14", "85555444454444444"},  {"q3_k_m", "12", "85544444444444444"},
    {"q2_k", "10", "84444444433333333"},    {"iq4_xs", "30", "85555555554444444"},
    {"iq1_m", "31", "84444444421111111"},   {"IQ2_M", "29", "84444444432222222"},
    {"iq3_xxs", "23", "84444444443333333"},
};

START_TEST(types_go_by_part_and_depth) {
    QLOOM(0, "quantize", "in.gguf", "-s", expected[_i].mix, "-o", "q.gguf");
    const ql_tensor_file *file = &open_model("q.gguf")->file;
    char bits[2 * LAYERS + 2] = "";
    for (size_t i = 0; i < file->count; i++)
        bits[i] = strchr(file->tensors[i]->dtype->name, 'Q')[1];
    ck_assert_str_eq(bits, expected[_i].bits);
    ck_assert_str_eq(ql_json_text(file->metadata, "general.file_type"), expected[_i].file_type);
}

START_TEST(a_mix_searches_and_yields_to_rules) {
    const char *plan =
        QL_QLOOM("plan", "in.gguf", "-s", "q4_0", "--tensor", "*.7.ffn*=ggml.q5_1").out;
    ql_assert_contains(plan, " ggml.q4_0,recipe=(),search=");
    ql_assert_contains(plan, " ggml.q8_0,recipe=(),search=");
    ql_assert_contains(plan, " ggml.q5_1 ");
}

START_TEST(hugging_face_s_names_are_known) {
    put_samples("in", (sample[]){{"layers.0.mlp.down_proj.weight", "F32", SHAPE(2, 256)}, {0}});
    ql_assert_contains(QL_QLOOM("plan", "in", "-s", "q3_k_l").out, " ggml.q5_k");
}

/* The squared error in the head's columns that the last norm would have magnified. */
static double loud_error(const char *norm) {
    enum { WIDTH = 256 };
    float gains[WIDTH], head[2 * WIDTH];
    for (int i = 0; i < WIDTH; i++) gains[i] = i % 16 ? 1 : -20;
    for (int i = 0; i < COUNT(head); i++) head[i] = sinf((float)(i * i));
    ql_tensor_file file;
    ql_file_start(&file, "in.gguf");
    const ql_dtype *f32 = ql_dtype_of(QLOOM_F32);
    const ql_tensor *tensors[] = {ql_file_add(&file, "output.weight", f32, &SHAPE(2, WIDTH), NULL),
                                  ql_file_add(&file, norm, f32, &SHAPE(WIDTH), NULL)};
    ck_assert(ql_file_create(&file, NULL));
    for (int i = 0; i < 2; i++)
        ck_assert(ql_write_span(&(ql_tensor_span){tensors[i], 0, tensors[i]->bytes, false},
                                i ? gains : head, NULL, NULL));
    ck_assert(ql_file_commit(&file, NULL));
    ql_file_close(&file);

    QLOOM(0, "quantize", "in.gguf", "-s", "q4_k_m", "-o", "q.gguf");
    QLOOM(0, "dequantize", "q.gguf", "-o", "back.gguf");
    float *found = get_tensor(open_model("back.gguf")->file.tensors[0]);
    double error = 0;
    for (int i = 0; i < COUNT(head); i += 16) error += pow(found[i] - head[i], 2);
    free(found);
    return error;
}

START_TEST(the_last_norm_s_gains_weigh_the_head) {
    ck_assert_double_lt(loud_error("output_norm.weight"), loud_error("other_norm.weight") / 2);
}

static bool is_built_in(const ql_catalog *catalog, const qloom_scheme *scheme) {
    static char wanted[QLOOM_MAX_SCHEME_TEXT], held[QLOOM_MAX_SCHEME_TEXT];
    ql_scheme_key(ql_scheme_of(scheme), wanted, sizeof wanted);
    for (size_t i = 0; i < catalog->count; i++) {
        ql_scheme_key(ql_scheme_of(&catalog->entries[i].scheme), held, sizeof held);
        if (strcmp(wanted, held) == 0) return true;
    }
    return false;
}

/* Or a mix would need a compiler. The loop is without importance and with it. */
START_TEST(the_default_catalog_has_what_mixes_search_with) {
    static const char *const types[] = {"q2_k", "q3_k", "q4_k", "q5_k",   "q6_k",   "q4_0", "q4_1",
                                        "q5_0", "q5_1", "q8_0", "iq4_nl", "iq4_xs", "iq2_s"};
    ql_catalog catalog = {0}, none = {0};
    qloom_error error;
    ck_assert(!ql_catalog_read(&catalog, QL_SOURCE_ROOT "/generated/default.catalog", &error));
    ql_model_plan plan = {.catalog = &none, .has_importance = _i};
    for (int i = 0; i < COUNT(types); i++) {
        char *preset = ql_format_text("ggml.%s", types[i]);
        const ql_plan_scheme *own = ql_plan_searching(&plan, ql_plan_parse(&plan, preset, &error));
        ck_assert_msg(is_built_in(&catalog, &own->scheme), "add %s", own->text);
        free(preset);
    }
    ql_free_plan(&plan);
    ql_catalog_free(&catalog);
}

START_TEST(a_grid_without_importance_gets_a_warning) {
    ql_assert_contains(QL_QLOOM("plan", "in.gguf", "-s", "iq2_m").err, "needs --importance");
    ck_assert_ptr_null(strstr(QL_QLOOM("plan", "in.gguf", "-s", "q2_k").err, "--importance"));
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("mixes");
    TCase *tests = case_in_directory(suite, "mixes");
    tcase_add_checked_fixture(tests, put_llama, NULL);
    tcase_add_loop_test(tests, types_go_by_part_and_depth, 0, COUNT(expected));
    tcase_add_test(tests, a_mix_searches_and_yields_to_rules);
    tcase_add_test(tests, hugging_face_s_names_are_known);
    tcase_add_test(tests, the_last_norm_s_gains_weigh_the_head);
    tcase_add_loop_test(tests, the_default_catalog_has_what_mixes_search_with, 0, 2);
    tcase_add_test(tests, a_grid_without_importance_gets_a_warning);
    return suite;
}
