/* The lookup table, the ISA cap and packs. The tables here are made up, and never run. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/kernel.h"
#include "api/registry.h"
#include "base/cpu.h"
#include "common.h"

/* No catalog has these. */
#define PLAIN "bits=7,block=77"
#define BY_INPUT PLAIN ",scale=input"

enum { ALL_OPS = 0x7F, THREADS = 4 };

typedef struct made_up {
    ql_table table;
    ql_entry entries[4];
    char key[QLOOM_MAX_SCHEME_TEXT];
} made_up;

/* The scheme for f16 alone, behind an entry for bf16 that only calibrates, between other keys. */
static void add_table(const char *isa, const char *text, unsigned ops) {
    static made_up tables[8];
    static int count;
    made_up *made = &tables[count++];
    const ql_codelets *codelets = (const void *)made;
    ql_scheme_key(ql_scheme_of(scheme_of(text)), made->key, sizeof made->key);
    made->entries[0] = (ql_entry){" ", "", QLOOM_F32, QLOOM_F32, ALL_OPS, codelets};
    made->entries[1] = (ql_entry){made->key, text, QLOOM_BF16, QLOOM_BF16, 1, codelets};
    made->entries[2] = (ql_entry){made->key, text, QLOOM_F16, QLOOM_F16, ops, codelets};
    made->entries[3] = (ql_entry){"~", "", QLOOM_F32, QLOOM_F32, ALL_OPS, codelets};
    made->table =
        (ql_table){.driver = ql_own_driver(), .isa = isa, .count = 4, .entries = made->entries};
    SUCCEEDS(ql_add_pack(&made->table, "made-up", &error));
}

static const char *found(const char *text, qloom_op op, qloom_type type, const char *cap) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = cap};
    qloom_kernel kernel;
    SUCCEEDS(qloom_lookup(&kernel, scheme_of(text), op, type, &options, &error));
    return qloom_kernel_isa(&kernel);
}

static const char *foreign_isa(void) {
    return ql_isa_runs(ql_find_isa("neon")) ? "avx2" : "neon";
}

static void clear_cap(void) {
    unsetenv("QLOOM_ISA");
}

static const struct {
    const char *built, *wanted;
    qloom_op op;
    qloom_type type;
    bool matches;
} matches[] = {
    {PLAIN, PLAIN, QLOOM_QUANTIZE, QLOOM_F16, true},
    {PLAIN, PLAIN ",axis=0,tail=refuse", QLOOM_QUANTIZE, QLOOM_F16, true},
    {PLAIN, PLAIN ",zero=int", QLOOM_QUANTIZE, QLOOM_F16, false},
    {PLAIN, PLAIN, QLOOM_QUANTIZE, QLOOM_F32, false},
    {PLAIN, PLAIN, QLOOM_QUANTIZE, QLOOM_BF16, false},
    {PLAIN, PLAIN, QLOOM_CALIBRATE, QLOOM_BF16, true},
    {PLAIN, PLAIN ",input=f32", QLOOM_QUANTIZE, QLOOM_F16, false},
    {PLAIN, PLAIN ",input=f32", QLOOM_DEQUANTIZE, QLOOM_F16, true},
    {PLAIN, PLAIN, QLOOM_DEQUANTIZE, QLOOM_F32, false},
    {PLAIN, PLAIN, QLOOM_PACK, QLOOM_F32, true},
    {BY_INPUT, BY_INPUT, QLOOM_DEQUANTIZE, QLOOM_F16, true},
    {BY_INPUT, BY_INPUT ",input=f32", QLOOM_DEQUANTIZE, QLOOM_F16, false},
    {BY_INPUT, BY_INPUT, QLOOM_UNPACK, QLOOM_F32, false},
    {BY_INPUT, BY_INPUT ",input=f16", QLOOM_UNPACK, QLOOM_F32, true},
    {PLAIN ",decode=(input(level * scale))", PLAIN ",decode=(input(level * scale))", QLOOM_PACK,
     QLOOM_F32, true},
};

START_TEST(an_entry_serves_only_what_it_was_built_for) {
    add_table("portable", matches[_i].built, ALL_OPS);
    ck_assert_str_eq(found(matches[_i].wanted, matches[_i].op, matches[_i].type, NULL),
                     matches[_i].matches ? "portable" : "interpreter");
}
END_TEST

START_TEST(the_best_isa_under_the_cap_wins) {
    const char *best = qloom_cpu_isa(0);
    add_table(_i ? best : "portable", PLAIN, ALL_OPS);
    add_table(_i ? "portable" : best, PLAIN, ALL_OPS);
    ck_assert_str_eq(found(PLAIN, QLOOM_QUANTIZE, QLOOM_F16, NULL), best);
    ck_assert_str_eq(found(PLAIN, QLOOM_QUANTIZE, QLOOM_F16, "portable"), "portable");
    ck_assert_str_eq(found(PLAIN, QLOOM_QUANTIZE, QLOOM_F16, foreign_isa()), "portable");
    ck_assert_str_eq(found(PLAIN, QLOOM_QUANTIZE, QLOOM_F16, "interpreter"), "interpreter");
    setenv("QLOOM_ISA", "portable", 1);
    ck_assert_str_eq(found(PLAIN, QLOOM_QUANTIZE, QLOOM_F16, NULL), "portable");
    ck_assert_str_eq(found(PLAIN, QLOOM_QUANTIZE, QLOOM_F16, "native"), best);
    setenv("QLOOM_ISA", "", 1);
    ck_assert_str_eq(found(PLAIN, QLOOM_QUANTIZE, QLOOM_F16, NULL), best);
}
END_TEST

static qloom_status look_up(const char *isa, int no_interpreter) {
    const qloom_lookup_options options = {sizeof options, isa, no_interpreter};
    qloom_kernel kernel;
    return qloom_lookup(&kernel, scheme_of(PLAIN), QLOOM_QUANTIZE, QLOOM_F16, &options, &error);
}

START_TEST(the_interpreter_can_be_forbidden) {
    REFUSES(look_up(NULL, 1), QLOOM_NO_KERNEL, "no quantize kernel for f16");
    add_table("portable", PLAIN, 1U << QLOOM_QUANTIZE);
    SUCCEEDS(look_up(NULL, 1));
    REFUSES(look_up("interpreter", 1), QLOOM_NO_KERNEL, "forbidden");
}
END_TEST

START_TEST(an_unknown_isa_is_an_error) {
    REFUSES(look_up("avx3", 0), QLOOM_BAD_ARGUMENT, "unknown ISA 'avx3'; use amx, avx512, ");
    setenv("QLOOM_ISA", "fast", 1);
    REFUSES(look_up(NULL, 0), QLOOM_BAD_ARGUMENT, "'fast' in QLOOM_ISA");
}
END_TEST

START_TEST(caps_stay_within_an_architecture) {
    ck_assert(ql_isa_within(ql_find_isa("avxvnni"), ql_find_isa("avx512")));
    ck_assert(ql_isa_within(ql_find_isa("neon"), ql_find_isa("neon-i8mm")));
    ck_assert(ql_isa_within(ql_find_isa("portable"), ql_find_isa("neon")));
    ck_assert(!ql_isa_within(ql_find_isa("avx512"), ql_find_isa("avx2")));
    ck_assert(!ql_isa_within(ql_find_isa("neon"), ql_find_isa("avx512")));
}
END_TEST

START_TEST(detection_agrees_with_the_compiler) {
    size_t count = 0;
    while (qloom_cpu_isa(count)) count++;
    ck_assert_str_eq(qloom_cpu_isa(count - 1), "portable");
#if defined(__x86_64__)
    ck_assert(ql_isa_runs(ql_find_isa("avx2")) ==
              (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")));
    ck_assert(ql_isa_runs(ql_find_isa("avx512")) ==
              (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw")));
#elif defined(__aarch64__)
    ck_assert(ql_isa_runs(ql_find_isa("neon")));
#endif
}
END_TEST

START_TEST(a_pack_loads_once) {
    ql_table *table = dlsym(dlopen(QL_PACK_DIRECTORY "/good.pack", RTLD_NOW), "qloom_pack");
    table->driver = ql_own_driver();
    SUCCEEDS(qloom_load_pack(QL_PACK_DIRECTORY "/good.pack", &error));
    ck_assert_int_eq(chdir(QL_PACK_DIRECTORY), 0);
    SUCCEEDS(qloom_load_pack("good.pack", &error));
    ck_assert_str_eq(ql_pack_at(0)->isa, "portable");
    ck_assert_ptr_null(ql_pack_at(1));
}
END_TEST

START_TEST(a_bad_pack_is_refused) {
    const qloom_status bad = QLOOM_BAD_PACK;
    REFUSES(qloom_load_pack(QL_PACK_DIRECTORY "/stale.pack", &error), bad, "generate it again");
    REFUSES(qloom_load_pack(QL_PACK_DIRECTORY "/other.pack", &error), bad, "not a kernel pack");
    REFUSES(qloom_load_pack(QL_PACK_DIRECTORY "/absent.pack", &error), bad, "cannot load");
    REFUSES(qloom_load_pack(QL_SOURCE_ROOT "/meson.build", &error), bad, "cannot load");
    REFUSES(qloom_load_pack(NULL, &error), QLOOM_BAD_ARGUMENT, "empty");
    const ql_table foreign = {.driver = ql_own_driver(), .isa = foreign_isa()};
    REFUSES(ql_add_pack(&foreign, "foreign", &error), bad, "this CPU does not run");
    ck_assert_ptr_null(ql_pack_at(0));
}
END_TEST

static ql_table empty_tables[QL_MAX_PACKS + 1];

/* Every thread adds every table, and looks up in between. Returns NULL if all went well. */
static void *add_and_look_up(void *scheme) {
    for (size_t i = 0; i < QL_MAX_PACKS; i++) {
        qloom_kernel kernel;
        if (ql_add_pack(&empty_tables[i], "empty", NULL) != QLOOM_OK) return scheme;
        if (i % 64 == 0 && qloom_lookup(&kernel, scheme, QLOOM_PACK, QLOOM_F32, NULL, NULL))
            return scheme;
    }
    return NULL;
}

START_TEST(threads_fill_the_registry_without_loss_or_repeats) {
    for (int i = 0; i < COUNT(empty_tables); i++)
        empty_tables[i] = (ql_table){.driver = ql_own_driver(), .isa = "portable"};
    void *scheme = (void *)scheme_of(PLAIN);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, add_and_look_up, scheme), 0);
    for (int i = 0; i < THREADS; i++) {
        void *failure = NULL;
        pthread_join(threads[i], &failure);
        ck_assert_ptr_null(failure);
    }
    for (size_t i = 0; i < QL_MAX_PACKS; i++) ck_assert(ql_pack_at(i) == &empty_tables[i]);
    REFUSES(ql_add_pack(&empty_tables[QL_MAX_PACKS], "last", &error), QLOOM_BAD_PACK, "no room");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("lookup");
    TCase *tests = ql_test_case(suite, "lookup");
    tcase_add_checked_fixture(tests, clear_cap, NULL);
    tcase_add_loop_test(tests, an_entry_serves_only_what_it_was_built_for, 0, COUNT(matches));
    tcase_add_loop_test(tests, the_best_isa_under_the_cap_wins, 0, 2);
    tcase_add_test(tests, the_interpreter_can_be_forbidden);
    tcase_add_test(tests, an_unknown_isa_is_an_error);
    tcase_add_test(tests, caps_stay_within_an_architecture);
    tcase_add_test(tests, detection_agrees_with_the_compiler);
    tcase_add_test(tests, a_pack_loads_once);
    tcase_add_test(tests, a_bad_pack_is_refused);
    tcase_add_test(tests, threads_fill_the_registry_without_loss_or_repeats);
    return suite;
}
