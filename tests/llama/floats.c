#include <math.h>

#include "harness.h"

static const double TOLERANCE = 1e-4;

typedef enum masking { CAUSAL, UNMASKED, SCATTERED, BIASED } masking;

static const struct attention_case {
    int tokens, group, keys, k_channels, v_channels, streams;
    enum ggml_type k, v;
    masking masking;
    bool has_sinks, has_cells;
    float cap;
} attentions[] = {
    {1, 3, 77, 64, 64, 1, GGML_TYPE_F16, GGML_TYPE_F16, .masking = CAUSAL},
    {1, 1, 1, 80, 48, 3, GGML_TYPE_F16, GGML_TYPE_F16, .masking = UNMASKED},
    {1, 70, 40, 96, 64, 1, GGML_TYPE_F16, GGML_TYPE_F16, .masking = BIASED, .has_sinks = true},
    {3, 4, 256, 64, 64, 2, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, .masking = SCATTERED, .cap = 2},
    {2, 2, 90, 32, 32, 2, GGML_TYPE_F16, GGML_TYPE_Q5_1, .masking = CAUSAL, .has_cells = true},
    {3, 2, 90, 64, 32, 1, GGML_TYPE_BF16, GGML_TYPE_BF16, .masking = CAUSAL},
    {100, 3, 131, 64, 64, 1, GGML_TYPE_F16, GGML_TYPE_F16, .masking = CAUSAL},
    {70, 1, 33, 80, 48, 2, GGML_TYPE_F16, GGML_TYPE_F16, .masking = UNMASKED, .cap = 2},
    {45, 8, 99, 128, 128, 1, GGML_TYPE_Q8_0, GGML_TYPE_Q8_0, .masking = BIASED, .has_sinks = true},
    {50, 4, 64, 64, 32, 2, GGML_TYPE_IQ4_NL, GGML_TYPE_Q4_1, .masking = SCATTERED,
     .has_cells = true},
};

/* With SCATTERED, the second token sees nothing. */
static tensor *mask_for(const struct attention_case *c) {
    if (c->masking == UNMASKED) return NULL;
    tensor *mask = blank(GGML_TYPE_F16, c->keys, c->tokens, 1, c->streams);
    for (int i = 0; i < ggml_nelements(mask); i++) {
        const int key = i % c->keys, token = i / c->keys % c->tokens;
        const bool is_seen = c->masking == CAUSAL ? key <= c->keys - 5 - c->tokens + token
                                                  : random_below(3) == 0 && token != 1;
        const float bias = c->masking == BIASED ? (float)random_below(9) - 4 : 0;
        ((ggml_fp16_t *)mask->data)[i] = ggml_fp32_to_fp16(is_seen ? bias : -INFINITY);
    }
    return mask;
}

static void attention(int variant) {
    const struct attention_case *c = &attentions[variant];
    const int heads = 2, caches = c->has_cells ? 1 : c->streams;
    tensor *in[] = {floats(c->k_channels, heads * c->group, c->tokens, c->streams),
                    cache(c->k, c->k_channels, heads, c->keys, caches),
                    cache(c->v, c->v_channels, heads, c->keys, caches)};
    for (int i = 0; i < 3; i++) in[i] = ggml_permute(ctx, in[i], 0, 2, 1, 3);
    tensor *mask = mask_for(c), *result = NULL;
    if (c->has_cells) {
        tensor *cells = blank(GGML_TYPE_I32, c->keys, c->streams, 1, 1);
        for (int i = 0; i < ggml_nelements(cells); i++)
            ((int32_t *)cells->data)[i] = i % c->keys == 7 ? -1 : random_below(c->keys);
        result = ggml_flash_attn_ext_rows(ctx, in[0], in[1], in[2], mask, cells, 0.7F, 0, c->cap);
    } else {
        result = ggml_flash_attn_ext(ctx, in[0], in[1], in[2], mask, 0.7F, 0, c->cap);
    }
    if (c->has_sinks) ggml_flash_attn_ext_add_sinks(result, floats(heads * c->group, 1, 1, 1));
    output(result);
}

START_TEST(attends_as_ggml_does) {
    check_graph(attention, _i, TOLERANCE, "serves FLASH_ATTN_EXT:1");
}

static void unusual_attention(int has_slopes) {
    const int channels = has_slopes ? 64 : 36;
    tensor *k = cache(GGML_TYPE_F16, channels, 9, 2, 1), *mask = blank(GGML_TYPE_F16, 9, 1, 1, 1);
    output(ggml_flash_attn_ext(ctx, floats(channels, 1, 2, 1), k, k, mask, 1, has_slopes * 8, 0));
}

START_TEST(leaves_slopes_and_odd_heads) {
    check_graph(unusual_attention, _i, 0.01, "leaves FLASH_ATTN_EXT:1");
}

static tensor *counting(enum ggml_type type, int count, int first, int step) {
    tensor *list = blank(type, count, 1, 1, 1);
    for (int i = 0; i < count; i++)
        if (type == GGML_TYPE_I64)
            ((int64_t *)list->data)[i] = first + i * step;
        else
            ((int32_t *)list->data)[i] = first + i * step;
    return list;
}

static void norm_and_gate(int tokens) {
    tensor *x = ggml_add(ctx, floats(576, tokens, 1, 1), floats(576, tokens, 1, 1));
    x = ggml_mul(ctx, ggml_rms_norm(ctx, x, 0.1F), floats(576, 1, 1, 1));
    tensor *steep = ggml_mul(ctx, x, ggml_scale(ctx, floats(1, tokens, 1, 1), 150));
    output(ggml_swiglu_split(ctx, x, floats(576, tokens, 1, 1)));
    output(ggml_swiglu_split(ctx, steep, x));
}

static void rotate_and_store(int tokens) {
    tensor *positions = counting(GGML_TYPE_I32, tokens, 3, 997), *x = NULL;
    tensor *divisors = ggml_exp(ctx, floats(32, 1, 1, 1));
    output(divisors);
    for (int i = 0; i < 4; i++) {
        x = ggml_rope_ext(
            ctx, floats(96, 4 - i % 2, tokens, 1), positions, i == 1 ? divisors : NULL, 64,
            i < 2 ? GGML_ROPE_TYPE_NORMAL : GGML_ROPE_TYPE_NEOX, 0, 1e4F, 0.5F, 0, 1.5F, 32, 1);
        output(x);
    }
    /* F16 would round the smallest difference up, so the stored rows are not rotated ones. */
    output(ggml_set_rows(ctx, blank(GGML_TYPE_F16, 96, 2 * tokens, 1, 1), floats(96, tokens, 1, 1),
                         counting(GGML_TYPE_I64, tokens, 2 * tokens - 1, -2)));
}

/* Rows that one node writes, the next reads in another order. */
static void across_rows(int tokens) {
    tensor *x = ggml_add(ctx, floats(256, 3, tokens, 1), floats(256, 3, 1, 1));
    tensor *last = ggml_view_1d(ctx, x, 256, ggml_nbytes(x) - x->nb[1]);
    tensor *y = ggml_mul(ctx, floats(256, 3, tokens, 1), last);
    output(ggml_add(ctx, floats(256, tokens, 3, 1), ggml_permute(ctx, y, 0, 2, 1, 3)));
}

START_TEST(chains_operations_on_rows) {
    const int tokens = (int[]){1, 5, 130}[_i];
    check_graph(norm_and_gate, tokens, TOLERANCE, "serves ADD:1 MUL:2 RMS_NORM:1 GLU:2");
    check_graph(rotate_and_store, tokens, TOLERANCE, "serves SET_ROWS:1 ROPE:4");
    check_graph(across_rows, tokens, TOLERANCE, tokens < 100 ? "in 1 steps" : "in 3 steps");
}

static void store_nothing(int variant) {
    (void)variant;
    tensor *none = ggml_view_2d(ctx, floats(64, 1, 1, 1), 64, 0, 64 * sizeof(float), 0);
    tensor *cells = ggml_view_1d(ctx, counting(GGML_TYPE_I64, 1, 0, 1), 0, 0);
    tensor *stored = ggml_set_rows(ctx, blank(GGML_TYPE_F16, 64, 4, 1, 1), none, cells);
    output(ggml_add(ctx, floats(64, 4, 1, 1), ggml_cast(ctx, stored, GGML_TYPE_F32)));
}

START_TEST(leaves_a_write_of_no_rows) {
    check_graph(store_nothing, 0, 0, "leaves CPY:1 SET_ROWS:1");
}

void add_float_tests(Suite *suite) {
    TCase *tests = ql_test_case(suite, "floats");
    tcase_add_loop_test(tests, attends_as_ggml_does, 0, sizeof attentions / sizeof *attentions);
    tcase_add_loop_test(tests, leaves_slopes_and_odd_heads, 0, 2);
    tcase_add_loop_test(tests, chains_operations_on_rows, 0, 3);
    tcase_add_test(tests, leaves_a_write_of_no_rows);
}
