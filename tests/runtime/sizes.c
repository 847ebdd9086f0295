/* How schemes fall on shapes: sizes, and refusals with their reasons. */
#include <stdio.h>

#include "common.h"

enum { GROUPS = 3 };

static qloom_status measure(const char *text, qloom_type type, qloom_shape shape,
                            qloom_sizes *sizes) {
    *sizes = (qloom_sizes){.size = sizeof *sizes};
    return qloom_get_sizes(scheme_of(text), type, &shape, GROUPS, sizes, &error);
}

/* As "2x3:24", the stored shape and the bytes; or "-". */
static void assert_array(const qloom_array *array, const char *expected) {
    char text[128] = "-";
    int length = 0;
    for (int axis = 0; axis < array->shape.rank; axis++)
        length += snprintf(text + length, sizeof text - length, "%s%lld", axis ? "x" : "",
                           (long long)array->shape.extent[axis]);
    if (array->present) (void)snprintf(text + length, sizeof text - length, ":%zu", array->bytes);
    ck_assert_str_eq(text, expected);
}

static const struct {
    const char *scheme;
    qloom_shape shape;
    const char *data, *scale, *zero;
} layouts[] = {
    {"bits=8", {0, {0}}, "1:1", ":4", "-"},
    {"bits=4,zero=int", {0, {0}}, "1:1", ":4", "1:1"},
    {"bits=4", {2, {3, 5}}, "3x3:9", "1x1:4", "-"},
    {"bits=4,block=32,zero=int", {2, {2, 96}}, "2x48:96", "2x3:24", "2x2:4"},
    {"bits=3,block=48,store=u32,scale=f16,zero=int", {2, {2, 50}}, "2x20:40", "2x2:8", "2x4:8"},
    {"bits=4,block=8,store=u32,axis=0", {2, {17, 5}}, "3x20:60", "3x5:60", "-"},
    {"bits=4,block=8,pack_axis=0", {2, {5, 17}}, "3x17:51", "5x3:60", "-"},
    {"bits=4,block=2,pack_axis=flat,zero=int", {2, {3, 5}}, "8:8", "3x3:36", "5:5"},
    {"bits=4,block=4,axis=flat", {2, {3, 5}}, "8:8", "4:16", "-"},
    {"bits=12,store=native,block=token", {2, {3, 5}}, "3x10:30", "3x1:12", "-"},
    {"block=token,axis=1:2", {4, {2, 3, 4, 5}}, "2x3x4x5:120", "2x1x1x5:40", "-"},
    {"block=channel,axis=-2,zero=int(i64)", {3, {2, 3, 4}}, "2x3x4:24", "1x3x1:12", "1x3x1:24"},
    {"block=4x8", {3, {2, 5, 17}}, "2x5x17:170", "2x2x3:48", "-"},
    {"block=map", {2, {2, 7}}, "2x7:14", "2x3:24", "-"},
    {"ggml.q4_0", {2, {3, 64}}, "3x36:108", "3x2:12", "-"},
    {"ggml.q4_0,tail=short", {1, {33}}, "36:36", "2:4", "-"},
    {"block=token", {2, {5, 0}}, "5x0:0", "5x0:0", "-"},
    {"bits=4,block=32",
     {1, {(1LL << 33) + 1}},
     "4294967297:4294967297",
     "268435457:1073741828",
     "-"},
};

START_TEST(arrays_have_the_documented_shapes) {
    qloom_sizes sizes;
    SUCCEEDS(measure(layouts[_i].scheme, QLOOM_F32, layouts[_i].shape, &sizes));
    assert_array(&sizes.data, layouts[_i].data);
    assert_array(&sizes.field[QLOOM_SCALE], layouts[_i].scale);
    assert_array(&sizes.field[QLOOM_ZERO], layouts[_i].zero);
}
END_TEST

START_TEST(arrays_say_what_they_hold) {
    const qloom_shape shape = {2, {2, 64}};
    qloom_sizes sizes;
    SUCCEEDS(measure("bits=12,block=8,zero=int,scale=input", QLOOM_BF16, shape, &sizes));
    assert_array(&sizes.codes, "2x64:256");
    ck_assert_int_eq(sizes.field[QLOOM_SCALE].type, QLOOM_BF16);
    ck_assert(sizes.field[QLOOM_ZERO].packed && !sizes.field[QLOOM_SCALE].is_inline);
    ck_assert_int_eq(sizes.field[QLOOM_ZERO].grid.extent[1], 8);

    SUCCEEDS(measure("ggml.q4_1", QLOOM_F32, shape, &sizes));
    ck_assert(sizes.field[QLOOM_SCALE].is_inline && sizes.field[QLOOM_ZERO].is_inline);

    SUCCEEDS(measure("element=table,bits=3,block=map", QLOOM_F32, shape, &sizes));
    assert_array(&sizes.field[QLOOM_TABLE], "8:32");
    assert_array(&sizes.field[QLOOM_GROUP_INDEX], "64:256");
}
END_TEST

static const struct {
    const char *scheme;
    qloom_shape shape;
    const char *reason;
} refusals[] = {
    {"bits=2,block=8,store=u32,tail=refuse", {2, {2, 16}}, "block size must be divisible by 16"},
    {"store=u32,tail=refuse", {2, {3, 2}}, "can't store in u32"},
    {"bits=4,tail=refuse", {1, {3}}, "can't store in u8"},
    {"block=32,tail=refuse", {1, {33}}, "not a multiple of the block size"},
    {"block=4x8,tail=refuse", {2, {5, 8}}, "axis 0 has 5 elements"},
    {"min_rank=2", {1, {8}}, "rank of at least 2"},
    {"block=4x8", {1, {8}}, "rank of at least 2"},
    {"empty=refuse", {2, {3, 0}}, "cannot be empty"},
    {"block=8,axis=2", {2, {8, 8}}, "axis=2 is out of range"},
    {"block=channel,axis=-3", {2, {8, 8}}, "axis=-3 is out of range"},
    {"block=8,pack_axis=3", {2, {8, 8}}, "pack_axis=3 is out of range"},
    {"block=token,axis=2:-2", {3, {2, 2, 2}}, "runs backwards"},
    {"bits=8", {QLOOM_MAX_RANK + 1, {1}}, "from 0 to 8"},
    {"bits=8", {-1, {1}}, "from 0 to 8"},
    {"bits=8", {2, {4, -1}}, "negative extent"},
    {"bits=8", {2, {1LL << 32, 1LL << 32}}, "too large"},
    {"bits=8", {3, {0, INT64_MAX, INT64_MAX}}, "too large"},
    {"block=map", {2, {1LL << 56, 1}}, "too large"},
};

START_TEST(a_shape_that_does_not_fit_is_refused_with_the_reason) {
    qloom_sizes sizes;
    REFUSES(measure(refusals[_i].scheme, QLOOM_F32, refusals[_i].shape, &sizes), QLOOM_BAD_SHAPE,
            refusals[_i].reason);
    ck_assert(!sizes.data.present);
}
END_TEST

START_TEST(bad_arguments_are_refused) {
    static const qloom_scheme unparsed;
    const qloom_scheme *scheme = scheme_of("block=map");
    const qloom_shape shape = {1, {8}};
    qloom_sizes sizes = {.size = sizeof sizes};
    const qloom_status bad = QLOOM_BAD_ARGUMENT;
    REFUSES(qloom_get_sizes(scheme, QLOOM_F32, &shape, 0, &sizes, &error), bad, "number of groups");
    REFUSES(qloom_get_sizes(scheme, QLOOM_I8, &shape, 1, &sizes, &error), bad, "f32, f16 or bf16");
    REFUSES(qloom_get_sizes(scheme, QLOOM_F32, NULL, 1, &sizes, &error), bad, "shape is NULL");
    REFUSES(qloom_get_sizes(scheme, QLOOM_F32, &shape, 1, NULL, &error), bad, "is NULL");
    REFUSES(qloom_get_sizes(&unparsed, QLOOM_F32, &shape, 1, &sizes, &error), bad, "not set");
    ck_assert_int_eq(qloom_get_sizes(NULL, QLOOM_F32, &shape, 1, &sizes, NULL), bad);
}
END_TEST

START_TEST(older_and_newer_callers_get_what_they_have_room_for) {
    const qloom_shape shape = {1, {8}};
    struct {
        qloom_sizes sizes;
        size_t addition;
    } newer = {{.size = sizeof newer}, 7};
    SUCCEEDS(qloom_get_sizes(scheme_of("bits=4"), QLOOM_F32, &shape, 0, &newer.sizes, &error));
    ck_assert(newer.sizes.size == sizeof newer && newer.sizes.data.bytes == 4 && !newer.addition);

    qloom_sizes older = {.size = offsetof(qloom_sizes, codes), .codes.bytes = 77};
    SUCCEEDS(qloom_get_sizes(scheme_of("bits=4"), QLOOM_F32, &shape, 0, &older, &error));
    ck_assert(older.data.bytes == 4 && older.codes.bytes == 77);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("sizes");
    TCase *tests = ql_test_case(suite, "sizes");
    tcase_add_loop_test(tests, arrays_have_the_documented_shapes, 0, COUNT(layouts));
    tcase_add_test(tests, arrays_say_what_they_hold);
    tcase_add_loop_test(tests, a_shape_that_does_not_fit_is_refused_with_the_reason, 0,
                        COUNT(refusals));
    tcase_add_test(tests, bad_arguments_are_refused);
    tcase_add_test(tests, older_and_newer_callers_get_what_they_have_room_for);
    return suite;
}
