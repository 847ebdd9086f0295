/* What Burn's own tests demand. The checksums were derived from its formulas, not by running it. */
#include <string.h>

#include "trial.h"

/* zlib's CRC-32, continuing from `crc`. */
static uint32_t crc32(uint32_t crc, const void *bytes, size_t count) {
    crc = ~crc;
    for (size_t i = 0; i < count; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return ~crc;
}

/* Two rows of 16: eight large values, then eight small ones; and the same negated. */
static ql_values mixed(void) {
    static const double fours[2][4] = {{-1.8, -1, 0, 0.5}, {0.01, 0.025, 0.03, 0.04}};
    ql_values x = ql_zeros(32);
    for (size_t i = 0; i < 32; i++) x.at[i] = fours[i / 8 % 2][i % 4] * (i < 16 ? 1 : -1);
    return x;
}

/* Inputs count up from 0, but for those of two rows, which are mixed(). */
static const struct {
    const char *scheme;
    int64_t rows, columns;
    size_t bytes;
    uint32_t crc;
    float first_scale;
} serialized[] = {
    {"burn.q8s", 8, 16, 132, 0xd62ab511, 1},
    {"burn.q8f", 8, 16, 132, 0x3d4a2109, 0.99607843F},
    {"burn.q4s", 8, 16, 68, 0x367fa9ac, 18.142857F},
    {"burn.q4f", 8, 16, 68, 0x429869bc, 16.933332F},
    {"burn.q2s", 8, 16, 36, 0x9a031b2f, 127},
    {"burn.q2f", 8, 16, 36, 0xb49e2e83, 84.666664F},
    {"burn.q8s,block=8", 2, 16, 48, 0xb3043313, 0.014173228F},
    {"burn.q8s,block=8,store=native", 2, 16, 48, 0xb3043313, 0.014173228F},
    {"burn.q4s,block=8", 2, 16, 32, 0xa6292cfc, 0.25714284F},
    {"burn.q2s,block=16", 2, 16, 16, 0x2ef65591, 1.8F},
    {"burn.q8s,store=native", 32, 32, 1028, 0x8eae122c, 8.055119F},
    {"burn.q8s,block=32", 32, 32, 1152, 0x49c67979, 0.24409449F},
    {"burn.q8s,block=32,store=native", 32, 32, 1152, 0x49c67979, 0.24409449F},
    {"burn.q8s,block=32", 128, 256, 36864, 0xc72aa8ed, 0.24409449F},
    {"burn.q8s,block=32,store=native", 128, 256, 36864, 0xc72aa8ed, 0.24409449F},
};

START_TEST(serializes) {
    ql_trial trial = {serialized[_i].scheme,
                      .shape = QL_SHAPE(serialized[_i].rows, serialized[_i].columns)};
    trial.x = serialized[_i].rows == 2 ? mixed() : ql_counting(ql_elements(trial.shape));
    ql_outcome q = ql_try_quantize(trial);
    size_t data_bytes = q.sizes.data.bytes, scale_bytes = q.sizes.field[QLOOM_SCALE].bytes;
    ck_assert_double_eq(q.scale.at[0], serialized[_i].first_scale);
    ck_assert_uint_eq(data_bytes + scale_bytes, serialized[_i].bytes);
    uint32_t crc = crc32(crc32(0, q.data, data_bytes), q.stored_scale, scale_bytes);
    ck_assert_uint_eq(crc, serialized[_i].crc);

    trial.scheme = ql_test_text("%s,store=native", trial.scheme);
    ql_outcome native = ql_try_quantize(trial);
    ql_assert_equal(q.codes, native.codes);
    ql_assert_equal(q.decoded, native.decoded);
}
END_TEST

static const struct {
    const char *scheme;
    int codes[2][4];
} mixed_codes[] = {{"burn.q8s,block=8", {{-127, -71, 0, 35}, {32, 79, 95, 127}}},
                   {"burn.q4s,block=8", {{-7, -4, 0, 2}, {2, 4, 5, 7}}},
                   {"burn.q2s,block=16", {{-1, -1, 0, 0}, {0, 0, 0, 0}}}};

START_TEST(codes_per_block) {
    ql_trial trial = {mixed_codes[_i].scheme, .shape = QL_SHAPE(2, 16), .x = mixed()};
    ql_values codes = ql_try_quantize(trial).codes;
    for (size_t i = 0; i < 16; i++) {
        int code = mixed_codes[_i].codes[i / 8][i % 4];
        ck_assert_double_eq(codes.at[i], code);
        ck_assert_double_eq(codes.at[16 + i], -code);
    }
}
END_TEST

START_TEST(refuses_a_block_of_half_a_word) {
    ql_trial trial = {"burn.q2s,block=8", .shape = QL_SHAPE(2, 16), .x = mixed()};
    ql_assert_refused(trial, QLOOM_BAD_SHAPE, "block size must be divisible by 16");
}
END_TEST

START_TEST(refuses_a_row_of_half_a_word) {
    ql_trial trial = {"burn.q8f", .shape = QL_SHAPE(3, 2), .x = QL_VALUES(1, 6.35, 2, 3, 1, 3)};
    ql_assert_refused(trial, QLOOM_BAD_SHAPE, "can't store in u32");
}
END_TEST

static ql_outcome q8s(ql_values x) {
    return ql_try_quantize((ql_trial){"burn.q8s,store=native", .x = x});
}

START_TEST(known_codes) {
    ql_outcome q = q8s(QL_VALUES(-1.8, -1, 0, 0.5));
    ql_assert_equal(q.codes, QL_VALUES(-127, -71, 0, 35));
    ql_assert_equal(q.scale, QL_VALUES(0.014173228F));
    ql_assert_equal(q.decoded, QL_VALUES(-1.8F, -1.0062993F, 0, 0.496063F));

    q = q8s(QL_VALUES(5, 0, 4, -12.7));
    ql_assert_equal(q.codes, QL_VALUES(50, 0, 40, -127));
    ql_assert_equal(q.scale, QL_VALUES(0.1F));

    q = q8s(ql_counting(6));
    ql_assert_equal(q.codes, QL_VALUES(0, 25, 51, 76, 102, 127));
    ql_assert_equal(q.scale, QL_VALUES(0.03937008F));
    ck_assert_uint_eq(q.sizes.data.bytes + q.sizes.field[QLOOM_SCALE].bytes, 10);

    ql_assert_near(q8s(QL_VALUES(0.01, 0.04)).scale, QL_VALUES(0.00031496), 1e-9);
}
END_TEST

START_TEST(halves_go_away_from_zero) {
    ql_assert_equal(q8s(QL_VALUES(127, 0.5, 1.5, 2.5, -0.5)).codes, QL_VALUES(127, 1, 2, 3, -1));
}
END_TEST

START_TEST(a_zero_scale_divides_by_a_tenth) {
    ql_outcome q =
        ql_try_quantize((ql_trial){"burn.q8s", .x = QL_VALUES(0, 1, -2, 3), .scale = QL_VALUES(0)});
    ql_assert_equal(q.codes, QL_VALUES(0, 10, -20, 30));
    ql_assert_equal(q.scale, QL_VALUES(0));
}
END_TEST

START_TEST(known_words) {
    static const uint32_t five_bytes[] = {2147287680, 55};
    ql_trial trial = {"burn.q8f,tail=short", .x = QL_VALUES(-128, 2, -3, 127, 55)};
    ql_outcome q = ql_try_codes(trial);
    ck_assert_uint_eq(q.sizes.data.bytes, sizeof five_bytes);
    ck_assert_mem_eq(q.data, five_bytes, sizeof five_bytes);

    static const uint32_t ramp[] = {0x00000000, 0x11111100, 0x11111111, 0x22221111,
                                    0x22222222, 0x33222222, 0x33333333, 0x33333333,
                                    0x44444444, 0x44444444, 0x55555544, 0x55555555,
                                    0x66665555, 0x66666666, 0x77666666, 0x77777777};
    q = ql_try_quantize((ql_trial){"burn.q4s", .x = ql_counting(128)});
    ck_assert_mem_eq(q.data, ramp, sizeof ramp);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("burn");
    TCase *cases = ql_test_case(suite, "burn");
    tcase_add_loop_test(cases, serializes, 0, QL_COUNT(serialized));
    tcase_add_loop_test(cases, codes_per_block, 0, QL_COUNT(mixed_codes));
    tcase_add_test(cases, refuses_a_block_of_half_a_word);
    tcase_add_test(cases, refuses_a_row_of_half_a_word);
    tcase_add_test(cases, known_codes);
    tcase_add_test(cases, halves_go_away_from_zero);
    tcase_add_test(cases, a_zero_scale_divides_by_a_tenth);
    tcase_add_test(cases, known_words);
    return suite;
}
