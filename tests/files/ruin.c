/* The command reports each tensor's error, and refuses one that it has ruined. */
#include <math.h>
#include <stdlib.h>

#include "fixture.h"

enum { ROWS = 128, COLUMNS = 256, WEIGHTS = ROWS * COLUMNS };
static float weights[WEIGHTS];

/* Bell-shaped, with a deviation of `spread`; and every `period`th is `outlier`. */
typedef struct population {
    float mean, spread, outlier;
    int period;
    int large_rows; /* the first so many are a thousand times larger */
} population;

static void put_weights(population kind) {
    uint64_t state = 1;
    for (int i = 0; i < WEIGHTS; i++) {
        float sum = -6;
        for (int term = 0; term < 12; term++) {
            state = state * 6364136223846793005U + 1442695040888963407U;
            sum += (float)(state >> 40) * 0x1p-24F;
        }
        weights[i] =
            kind.period && i % kind.period == 0 ? kind.outlier : kind.mean + kind.spread * sum;
        if (i / COLUMNS < kind.large_rows) weights[i] *= 1000;
    }
    put_npy("w.npy", 1, "{'descr': '<f4', 'fortran_order': False, 'shape': (128, 256)}", weights,
            sizeof weights);
}

/* Returns the relative error that the report states, having held it to the file's. */
static double error_with(const char *scheme, const char *option) {
    json_t *report =
        ql_expect_json(QL_QLOOM("quantize", "w.npy", "-s", scheme, "-o", "q", "--json", option));
    QLOOM(0, "dequantize", "q", "-o", "back");
    float *decoded = get_tensor(open_model("back")->file.tensors[0]);
    double signal = 0, noise = 0, largest = 0;
    for (int i = 0; i < WEIGHTS; i++) {
        signal += pow(weights[i], 2);
        noise += pow(weights[i] - decoded[i], 2);
        largest = fmax(largest, fabsf(weights[i] - decoded[i]));
    }
    const json_t *tensor = json_array_get(json_object_get(report, "tensors"), 0);
    const double stated = json_real_value(json_object_get(tensor, "relative_error"));
    ck_assert_double_eq_tol(stated / sqrt(noise / signal), 1, 1e-4);
    ck_assert_double_eq_tol(json_real_value(json_object_get(tensor, "largest_error")) / largest, 1,
                            1e-4);
    free(decoded);
    json_decref(report);
    return stated;
}

static const struct {
    const char *scheme;
    population kind;
} ruins[] = {
    {"bits=4", {0, 0.02F, 10, COLUMNS, 0}},
    {"bits=4", {0, 1, 0, 0, 50}},
    {"ggml.q4_0", {0, 1e-9F, 0, 0, 0}},
    {"ggml.q8_0", {0, 1e-7F, 0, 0, 0}},
    {"bits=4,signed=false,block=32,zero=int,recipe=(scale=(max-min)/hi;zero=0;q=x/scale)",
     {1, 0.05F, 0, 0, 0}},
    {"ggml.q4_0", {0, 1, 6e5F, WEIGHTS, 0}},
    {"ggml.q4_1", {0, 1, -1e5F, WEIGHTS, 0}},
    {"bits=4,block=32,scale=f16", {0, 1, 1e6F, WEIGHTS, 0}},
};

START_TEST(a_ruined_tensor_is_refused_with_a_scheme_that_fits) {
    put_weights(ruins[_i].kind);
    const char *said = QLOOM(1, "quantize", "w.npy", "-s", ruins[_i].scheme, "-o", "q");
    ql_assert_contains(said, "w.npy: tensor 'w': ");
    ck_assert_int_eq(count_files(), 1);
    char rule[128] = "--tensor=w=";
    ck_assert_msg(sscanf(strchr(said, ';'), "; %100s fits it", rule + strlen(rule)) == 1, "%s",
                  said);
    ck_assert_double_lt(error_with(ruins[_i].scheme, rule), 0.15);
}

START_TEST(a_ruined_tensor_is_written_on_request) {
    put_weights((population){0, 1e-9F, 0, 0, 0});
    ck_assert_double_eq_tol(error_with("ggml.q4_0", "--allow-ruined"), 1, 1e-6);
    ql_expect(QL_QLOOM("quantize", "w.npy", "-s", "ggml.q4_0", "-o", "q", "--allow-ruined"), 0,
              "error 1\n");
}

START_TEST(a_gguf_is_offered_only_its_own_types) {
    for (int fits = 0; fits < 2; fits++) {
        ql_tensor_file file;
        ql_file_start(&file, "in.gguf");
        const ql_tensor *tensor =
            ql_file_add(&file, "up.weight", ql_dtype_of(QLOOM_F32), &SHAPE(2, 32), NULL);
        ck_assert(ql_file_create(&file, NULL) &&
                  ql_disk_write(file.disk, tensor->offset, &(float){fits ? 6e5F : 1e9F}, 4, NULL) &&
                  ql_file_commit(&file, NULL));
        ql_file_close(&file);
        ql_expect(QL_QLOOM("quantize", "in.gguf", "-s", "ggml.q4_0", "-o", "q.gguf"), 1,
                  fits ? "ggml.q8_0 fits it" : "keep it with --exclude");
    }
}

START_TEST(no_preset_for_weights_is_said_to_ruin_ordinary_ones) {
    static const char *const families[] = {"ggml.", "mx.", "nvfp4", "gptq", "awq", "bnb.", "mlx."};
    put_weights((population){0, 0.02F, 0.15F, 1001, 0});
    const char *preset;
    int tried = 0;
    for (size_t i = 0; (preset = qloom_preset_name(i)); i++) {
        for (int family = 0; family < COUNT(families); family++) {
            if (strncmp(preset, families[family], strlen(families[family])) != 0) continue;
            QLOOM(0, "quantize", "w.npy", "-s", preset, "-o", "q");
            tried++;
        }
    }
    ck_assert_int_gt(tried, 25);
}

START_TEST(f16_must_hold_what_is_decoded) {
    put_weights(_i ? (population){0, 1e-8F, 0, 0, 0} : (population){0, 1, 7e4F, WEIGHTS - 1, 0});
    QLOOM(0, "quantize", "w.npy", "-s", "bits=8,block=32", "-o", "q");
    ql_expect(QL_QLOOM("dequantize", "q", "--type=f16", "-o", "back"), 1,
              _i ? "too small for f16; use --type f32"
                 : "'w': weights of up to 7e+04 are too large for f16");
    ck_assert_int_eq(count_files(), 2);
    QLOOM(0, "dequantize", "q", "--type=bf16", "-o", "back");
}

START_TEST(infinities_that_were_stored_still_decode) {
    put_weights((population){0, 1, 6e5F, WEIGHTS, 0});
    QLOOM(0, "quantize", "w.npy", "-s", "ggml.q4_0", "-o", "q", "--allow-ruined");
    QLOOM(0, "dequantize", "q", "--type=f16", "-o", "back");
    assert_converted(open_model("q")->weights, open_model("back")->weights);
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("ruin");
    TCase *tests = case_in_directory(suite, "ruin");
    tcase_add_checked_fixture(tests, interpret, NULL);
    tcase_add_loop_test(tests, a_ruined_tensor_is_refused_with_a_scheme_that_fits, 0, COUNT(ruins));
    tcase_add_test(tests, a_ruined_tensor_is_written_on_request);
    tcase_add_test(tests, a_gguf_is_offered_only_its_own_types);
    tcase_add_test(tests, no_preset_for_weights_is_said_to_ruin_ordinary_ones);
    tcase_add_loop_test(tests, f16_must_hold_what_is_decoded, 0, 2);
    tcase_add_test(tests, infinities_that_were_stored_still_decode);
    return suite;
}
