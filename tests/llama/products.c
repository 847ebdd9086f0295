#include <string.h>

#include "harness.h"

/* Activations are rounded to 8 bits. */
static const double TOLERANCE = 0.03;

static const struct {
    enum ggml_type type;
    const char *preset;
} types[] = {
#define GGML_TYPE(name, id, elements, bytes, preset, ...) {id, preset},
#include "models/containers/ggml_types.def"
};

static tensor *routes(int experts, int used, int tokens) {
    tensor *all = blank(GGML_TYPE_I32, experts, tokens, 1, 1);
    for (int token = 0; token < tokens; token++) {
        const int first = random_below(experts);
        for (int slot = 0; slot < used; slot++)
            ((int32_t *)all->data)[token * experts + slot] = (first + slot) % experts;
    }
    return ggml_view_2d(ctx, all, used, tokens, all->nb[1], 0);
}

static void every_shape(int type) {
    const int64_t block = ggml_blck_size(type), k = block * (block < 128 ? 9 : 3);
    tensor *odd = weights(type, k, 77, 1, 1), *stack = weights(type, k, 35, 5, 1);
    static const int heights[] = {1, 2, 3, 8, 17, 101};
    for (int i = 0; i < 6; i++) output(ggml_mul_mat(ctx, odd, floats(k, heights[i], 1, 1)));
    output(ggml_mul_mat(ctx, weights(type, block, 1, 1, 1), floats(block, 40, 1, 1)));
    output(ggml_mul_mat_id(ctx, stack, floats(k, 1, 1, 1), routes(5, 2, 1)));
    output(ggml_mul_mat_id(ctx, stack, floats(k, 3, 41, 1), routes(5, 3, 41)));
}

static void embedding(int type) {
    tensor *table = ggml_set_name(weights(type, 512, 77, 1, 1), "token_embd.weight");
    tensor *tokens = blank(GGML_TYPE_I32, 9, 1, 1, 1);
    for (int i = 0; i < 9; i++) ((int32_t *)tokens->data)[i] = i ? random_below(77) : 76;
    output(ggml_get_rows(ctx, table, tokens));
}

/* As a model's loader asks. */
static bool is_offered(enum ggml_type type) {
    ctx = ggml_init((struct ggml_init_params){1 << 16, .no_alloc = true});
    tensor *w = ggml_new_tensor_2d(ctx, type, 256, 64);
    w->buffer = ggml_backend_buft_alloc_buffer(qloom_buffer_type(), 0);
    tensor *product = ggml_mul_mat(ctx, w, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 256, 512));
    const bool offered = ggml_backend_dev_supports_op(ggml_backend_dev_by_name("CPU"), product);
    ggml_backend_buffer_free(w->buffer);
    ggml_free(ctx);
    return offered;
}

static bool takes_grids(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

START_TEST(serves_every_type_that_has_a_preset) {
    const enum ggml_type type = types[_i].type;
    const bool is_served = types[_i].preset && (!has_grid(type) || takes_grids());
    ck_assert_int_eq(is_offered(type), is_served);
    /* ggml keeps these two for activations, and cannot decode them. */
    if (!is_served || type == GGML_TYPE_Q8_1 || type == GGML_TYPE_Q8_K) return;
    check_graph(every_shape, type, TOLERANCE, "serves MUL_MAT:7 MUL_MAT_ID:2; leaves,");
    check_graph(embedding, type, 0, "serves GET_ROWS:1; leaves,");
}

START_TEST(leaves_f32) {
    ck_assert(!is_offered(GGML_TYPE_F32));
}

static void views_of_activations(int tokens) {
    tensor *w = weights(GGML_TYPE_Q4_0, 96, 40, 1, 1),
           *stack = weights(GGML_TYPE_Q8_0, 96, 33, 2, 3);
    tensor *wide = floats(200, tokens, 1, 1);
    output(ggml_mul_mat(ctx, w, ggml_view_2d(ctx, wide, 96, tokens, wide->nb[1], 12)));
    output(ggml_mul_mat(ctx, w, ggml_permute(ctx, floats(96, 3, tokens, 2), 0, 2, 1, 3)));
    output(ggml_mul_mat(ctx, stack, floats(96, tokens, 4, 6)));
    output(ggml_mul_mat(ctx, stack, ggml_permute(ctx, floats(96, 2, tokens, 3), 0, 2, 1, 3)));
}

START_TEST(takes_views_and_broadcasts) {
    check_graph(views_of_activations, _i ? 99 : 1, TOLERANCE, "serves MUL_MAT:4; leaves,");
}

/* Other nodes come between Q, K and V, as in llama.cpp. */
static void query_key_value(int tokens) {
    static const enum ggml_type kinds[] = {GGML_TYPE_Q4_K, GGML_TYPE_Q8_0, GGML_TYPE_Q6_K};
    tensor *x = ggml_neg(ctx, floats(256, tokens, 1, 1));
    for (int i = 0; i < 3; i++)
        output(ggml_neg(ctx, ggml_mul_mat(ctx, weights(kinds[i], 256, 70 - i * 19, 1, 1), x)));
}

START_TEST(shares_one_preparation) {
    check_graph(query_key_value, 1, TOLERANCE, "MUL_MAT:3; leaves UNARY:4, in 5 steps");
    check_graph(query_key_value, 100, TOLERANCE, "MUL_MAT:3; leaves UNARY:4, in 6 steps");
}

static void changed_between(int tokens) {
    tensor *x = ggml_neg(ctx, floats(64, tokens, 1, 1)), *w = weights(GGML_TYPE_Q4_0, 64, 32, 1, 1);
    output(ggml_mul_mat(ctx, w, x));
    output(ggml_neg(ctx, ggml_scale_inplace(ctx, x, 3)));
    output(ggml_mul_mat(ctx, w, x));
}

START_TEST(prepares_again_what_changed_in_place) {
    check_graph(changed_between, 5, TOLERANCE, "MUL_MAT:2");
}

static void routed_to(int expert) {
    tensor *ids = routes(3, 2, 200);
    ((int32_t *)ids->view_src->data)[3] = expert;
    tensor *x = floats(64, 1, 200, 1);
    for (int i = 0; i < 2; i++)
        output(ggml_mul_mat_id(ctx, weights(GGML_TYPE_Q4_0, 64, 48, 3, 1), x, ids));
}

START_TEST(zeroes_a_skipped_expert_and_fails_on_a_missing_one) {
    check_graph(routed_to, -1, TOLERANCE, "MUL_MAT_ID:2; leaves, in 2 steps");
    ck_assert_int_eq(run_graph(routed_to, 3), GGML_STATUS_FAILED);
    ck_assert(strstr(what_qloom_said(), "an expert that the model lacks"));
}

/* Some architectures use a weight in ways that they did not name when it was loaded. */
static void other_uses(int is_direct) {
    tensor *w = weights(GGML_TYPE_Q8_0, 64, 48, 1, 1), *tokens = blank(GGML_TYPE_I32, 2, 1, 1, 1);
    ((int32_t *)tokens->data)[1] = 37;
    output(ggml_mul_mat(ctx, w, floats(64, 5, 1, 1)));
    if (is_direct) {
        output(ggml_get_rows(ctx, w, tokens));
        output(ggml_cast(ctx, w, GGML_TYPE_F32));
        return;
    }
    tensor *some_rows = ggml_view_2d(ctx, w, 64, 40, w->nb[1], 8 * w->nb[1]);
    output(ggml_mul_mat(ctx, ggml_reshape_3d(ctx, w, 64, 16, 3), floats(64, 5, 3, 1)));
    output(ggml_get_rows(ctx, some_rows, tokens));
}

START_TEST(gives_ggml_the_stored_bytes_for_other_uses) {
    check_graph(other_uses, _i, TOLERANCE,
                _i ? "serves MUL_MAT:1 GET_ROWS:1; leaves CPY:1" : "leaves MUL_MAT:1 GET_ROWS:1");
}

void add_product_tests(Suite *suite) {
    TCase *tests = ql_test_case(suite, "products");
    tcase_add_loop_test(tests, serves_every_type_that_has_a_preset, 0,
                        sizeof types / sizeof *types);
    tcase_add_test(tests, leaves_f32);
    tcase_add_loop_test(tests, takes_views_and_broadcasts, 0, 2);
    tcase_add_test(tests, shares_one_preparation);
    tcase_add_test(tests, prepares_again_what_changed_in_place);
    tcase_add_test(tests, zeroes_a_skipped_expert_and_fails_on_a_missing_one);
    tcase_add_loop_test(tests, gives_ggml_the_stored_bytes_for_other_uses, 0, 2);
}
