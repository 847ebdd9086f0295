/* Repacked weights and prepared activations: their bytes, their sizes, and the way back. */
#include <inttypes.h>

#include "../runtime/common.h"
#include "../support/engines.h"
#include "base/hash.h"
#include "measure/check/random.h"
#include "rig.h"
#include "scheme/scheme.h"

static ql_rig rig;

static qloom_matmul_info info_of_rig(void) {
    qloom_matmul_info info = {.size = sizeof info};
    SUCCEEDS(qloom_get_matmul_info(&rig.kernel, &info, &error));
    return info;
}

/* Any bytes are weights, as far as repacking goes. */
static void open_with_any_bytes(int engine, const char *scheme, int64_t n, int64_t k) {
    ql_rig_open(&rig, engine, scheme, 1, n, k);
    ql_random random = {1};
    uint8_t *data = (uint8_t *)rig.w.data;
    for (size_t i = 0; i < rig.w.data_size; i++) data[i] = (uint8_t)ql_random_below(&random, 256);
}

/* A cache on disk is accepted if its layout is the kernel's, so each layout has these bytes for
 * good. One pin for each scheme and width of vector. */
static const struct {
    uint64_t layout, bytes;
} pins[] = {
    {0xB7C3E696ADABA1E4, 0x7366F85549301E24}, {0x8E2ACF9192CB8DF4, 0x6B1C2ACAC1335D3E},
    {0xD103FC070D0C56FA, 0x197070D0A4B08BBF}, {0xF3248A81DA096ECA, 0xECF8A019CC971980},
    {0x351C35FAD8CFC67B, 0xF18062FADF3323A0}, {0x95690BCE81CDEE9C, 0x976BE1CFB3F2C0A2},
    {0x4439688E145FC251, 0x738DB168D63A2506}, {0x551BFB20A811FD4A, 0x6D9E94C9E3751C51},
    {0xEFE03C2AB3A3569C, 0x4AF9CB3F93243690},
};

START_TEST(a_layout_keeps_its_bytes) {
    static const char *const schemes[] = {"ggml.q4_0", "ggml.q4_k", "bits=3,block=50,scale=f16"};
    for (int i = 0; i < COUNT(schemes); i++) {
        open_with_any_bytes(_i, schemes[i], 35, 2304);
        for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
            for (int byte = 0; rig.w.field[f] && byte < 256; byte++)
                ((uint8_t *)rig.w.field[f])[byte] = (uint8_t)byte;
        ql_rig_repack(&rig);
        const uint64_t layout = info_of_rig().weight_layout;
        const uint64_t bytes = ql_hash(QL_HASH_START, rig.w.data, rig.w.data_size);
        int pin = 0;
        while (pin < COUNT(pins) && pins[pin].layout != layout) pin++;
        ck_assert_msg(pin < COUNT(pins),
                      "%s has a new layout: pin {0x%016" PRIX64 ", 0x%016" PRIX64 "}", schemes[i],
                      layout, bytes);
        ck_assert_msg(pins[pin].bytes == bytes,
                      "%s has other bytes in the same layout: raise QL_LAYOUT_VERSION", schemes[i]);
    }
}
END_TEST

START_TEST(ggml_types_share_activations_and_stay_small) {
    static const char *const types[] = {
#define GGML_TYPE(name, id, block, bytes, preset, fallback, file_type) preset,
#include "models/containers/ggml_types.def"
    };
    uint64_t layouts[2][3]; /* the grids have theirs apart: IQ2's levels fill 16-bit sums sooner */
    int counts[2] = {0};
    for (int i = 0; i < COUNT(types); i++) {
        if (!types[i]) continue;
        ql_rig_open(&rig, _i, types[i], 1, 32, 2048);
        const qloom_matmul_info info = info_of_rig();
        const bool is_plain = !ql_has_scale(ql_scheme_of(&rig.scheme));
        ck_assert_msg(info.float_path == is_plain, "%s takes the wrong path", types[i]);
        ck_assert_msg((double)qloom_repacked_size(&rig.kernel, 4096, 2048) <
                          1.05 * 128 * (double)rig.w.data_size,
                      "%s grows when it is repacked", types[i]);
        if (is_plain) continue;
        const int kind = ql_scheme_of(&rig.scheme)->grid != 0;
        int at = 0;
        while (at < counts[kind] && layouts[kind][at] != info.activation_layout) at++;
        ck_assert_msg(at < COUNT(*layouts), "%s needs a fourth layout", types[i]);
        layouts[kind][at] = info.activation_layout;
        counts[kind] += at == counts[kind];
    }
}
END_TEST

static void expect_the_way_back(int engine, const char *scheme, bool transposed) {
    enum { ROWS = 40, COLS = 768 };
    ql_rig_open(&rig, engine, "ggml.q4_0", 1, ROWS, COLS);
    ql_test_parse(&rig.scheme, scheme);
    float *floats = ql_rig_floats(&rig, (int64_t)ROWS * COLS, 0);
    for (int i = 0; i < ROWS * COLS; i++)
        floats[i] = (float)(i * 7919 % 201 - 90) / (float)(1 + i / 13 % 5);
    ql_rig_quantize(&rig, floats, NULL);
    const qloom_weights stored = rig.w;
    if ((rig.options.transposed = transposed)) rig.w.n = COLS, rig.w.k = rig.a.k = ROWS;
    ql_rig_repack(&rig);

    qloom_call call = {.size = sizeof call, .shape = {2, {ROWS, COLS}}, .in = floats};
    qloom_sizes sizes = {.size = sizeof sizes};
    SUCCEEDS(qloom_get_sizes(&rig.scheme, QLOOM_F32, &call.shape, 0, &sizes, &error));
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        if (sizes.field[f].present) call.field[f] = ql_pool_take(&rig.pool, sizes.field[f].bytes);
    SUCCEEDS(qloom_unpack_repacked(&rig.kernel, &rig.w, floats, call.field, &error));
    call.out = ql_pool_take(&rig.pool, sizes.data.bytes);
    ql_test_run(0, &rig.scheme, QLOOM_PACK, QLOOM_F32, &call);
    ck_assert_msg(memcmp(call.out, stored.data, stored.data_size) == 0, "%s", scheme);
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        if (stored.field[f])
            ck_assert_msg(memcmp(call.field[f], stored.field[f], sizes.field[f].bytes) == 0,
                          "%s, field %d", scheme, f);
}

START_TEST(repacking_can_be_undone) {
    static const char *const schemes[] = {"ggml.q4_0",
                                          "ggml.q2_k",
                                          "ggml.tq1_0",
                                          "ggml.iq1_m",
                                          "nvfp4",
                                          "ggml.bf16",
                                          "bits=3,signed=false,zero=int,block=50"};
    for (int i = 0; i < COUNT(schemes); i++) expect_the_way_back(_i, schemes[i], false);
    expect_the_way_back(_i, "gptq,block=16", true);

    ql_rig_open(&rig, _i, "ggml.q8_1", 1, 1, 32);
    ck_assert_int_eq(qloom_unpack_repacked(&rig.kernel, NULL, NULL, NULL, &error),
                     QLOOM_BAD_SCHEME);
}
END_TEST

/* Engine 0 is the interpreter, which has only floats. */
Suite *ql_test_suite(void) {
    Suite *suite = suite_create("matmul layouts");
    TCase *all = ql_test_case(suite, "all");
    tcase_add_loop_test(all, a_layout_keeps_its_bytes, 1, ql_engine_count());
    tcase_add_loop_test(all, repacking_can_be_undone, 1, 2);
    /* The best ISA, and the one that needs the most layouts. */
    for (int i = 1; i < ql_engine_count(); i++)
        if (i == 1 || strcmp(ql_engine_name(i), "avx2") == 0)
            tcase_add_loop_test(all, ggml_types_share_activations_and_stay_small, i, i + 1);
    return suite;
}
