/* Generates and compiles kernels for many schemes, and diffs each against the interpreter.
 *
 * QLOOM_MATRIX_ISAS      the ISAs, between commas; by default all that this machine runs
 * QLOOM_MATRIX_SEED      chooses the sample and the data; by default 1
 * QLOOM_MATRIX_FRACTION  such as 0.1, runs a seeded share of every part
 * QLOOM_MATRIX_MATCH     runs only the schemes whose text holds this
 * CK_RUN_CASE            runs one part: presets, stores, product, pairs or matmul */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../support/engines.h"
#include "../support/suite.h"
#include "cells.h"
#include "generator/on_demand.h"
#include "measure/check/check.h"
#include "measure/check/random.h"
#include "scheme/program.h"

enum { MOST_ISAS = 8, SCHEMES_IN_A_PACK = 512, FLOAT_TYPES = 3 };

enum {
    STORAGE_OPS = 1 << QLOOM_CALIBRATE | 1 << QLOOM_QUANTIZE | 1 << QLOOM_DEQUANTIZE |
                  1 << QLOOM_PACK | 1 << QLOOM_UNPACK
};

static struct {
    const char *isas[MOST_ISAS];
    size_t isa_count;
    uint64_t seed;
    double fraction;
    const char *match;
} settings;

static const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static void read_settings(void) {
    settings.seed = strtoull(setting("QLOOM_MATRIX_SEED", "1"), NULL, 10);
    settings.fraction = strtod(setting("QLOOM_MATRIX_FRACTION", "1"), NULL);
    settings.match = setting("QLOOM_MATRIX_MATCH", "");

    static char names[256];
    snprintf(names, sizeof names, "%s", setting("QLOOM_MATRIX_ISAS", ""));
    for (size_t i = 0; i < MOST_ISAS; i++) {
        bool listed = *setting("QLOOM_MATRIX_ISAS", "");
        settings.isas[i] = listed ? strtok(i ? NULL : names, ",") : qloom_cpu_isa(i);
        if (settings.isas[i]) settings.isa_count++;
    }
}

/* ---- Packs of schemes ---- */

typedef struct batch {
    qloom_type type;
    unsigned ops;
    size_t count;
    const char *names[SCHEMES_IN_A_PACK];
    uint64_t seeds[SCHEMES_IN_A_PACK];
    qloom_scheme schemes[SCHEMES_IN_A_PACK];
} batch;

static void compile(const batch *pack) {
    qloom_error errors[MOST_ISAS];
    ql_ensured results[MOST_ISAS];
#pragma omp parallel for schedule(dynamic)
    for (size_t i = 0; i < settings.isa_count; i++)
        results[i] = ql_ensure_kernels(pack->schemes, pack->count, pack->ops, 1U << pack->type,
                                       settings.isas[i], &errors[i]);
    for (size_t i = 0; i < settings.isa_count; i++)
        ck_assert_msg(results[i] == QL_ENSURED, "%s: %s", settings.isas[i], errors[i].message);
}

/* Prints each scheme's first difference, and returns how many schemes have one. */
static size_t count_failures(const batch *pack) {
    compile(pack);
    size_t failures = 0, without_matmul = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : failures, without_matmul)
    for (size_t i = 0; i < pack->count; i++) {
        const ql_check_request request = {.scheme = &pack->schemes[i],
                                          .name = pack->names[i],
                                          .type = pack->type,
                                          .ops = pack->ops,
                                          .isas = settings.isas,
                                          .isa_count = settings.isa_count,
                                          .seed = pack->seeds[i]};
        qloom_error error;
        ql_check_tally tally = {0};
        if (ql_check(&request, &tally, &error) == QLOOM_OK) {
            without_matmul += (pack->ops & QL_MATMUL_OPS) && tally.products == 0;
            continue;
        }
        fprintf(stderr, "FAILED %s\n    %s\n", request.name, error.message);
        failures++;
    }
    if (without_matmul)
        fprintf(stderr, "SKIPPED matmul for %zu of %zu schemes, which have none\n", without_matmul,
                pack->count);
    return failures;
}

static bool is_selected(const ql_cell *cell, size_t index) {
    ql_random random = ql_random_fork((ql_random){settings.seed}, index);
    return ql_test_has_turn(index) && ql_random_unit(&random) < settings.fraction &&
           strstr(cell->scheme, settings.match);
}

/* Checks the list's cells of one float type, and frees it. */
static void check_cells(ql_cells *list, int type, unsigned ops) {
    ck_assert_msg(settings.isa_count > 0, "the generator knows no ISA that this machine runs");
    static batch pack;
    pack.type = (qloom_type)type;
    pack.ops = ops;
    size_t listed = 0, checked = 0, failures = 0;
    for (size_t i = 0; i < list->count; i++) {
        const ql_cell *cell = &list->cells[i];
        listed += cell->type == pack.type;
        if (cell->type == pack.type && is_selected(cell, i)) {
            pack.names[pack.count] = cell->scheme;
            pack.seeds[pack.count] = settings.seed * 100000 + i;
            ql_test_parse(&pack.schemes[pack.count++], cell->scheme);
        }
        if (pack.count == SCHEMES_IN_A_PACK || (pack.count > 0 && i == list->count - 1)) {
            failures += count_failures(&pack);
            checked += pack.count;
            pack.count = 0;
        }
    }
    free(list->cells);
    ck_assert_uint_gt(listed, 0);
    if (checked < listed)
        fprintf(stderr, "SKIPPED %zu of %zu schemes, as asked\n", listed - checked, listed);
    ck_assert_msg(failures == 0, "%zu of %zu schemes failed in %s", failures, checked,
                  qloom_type_name(pack.type));
}

START_TEST(presets) {
    ql_cells list = {0};
    ql_add_presets(&list);
    check_cells(&list, _i, QL_TENSOR_OPS);
}
END_TEST

START_TEST(stores) {
    ql_cells list = {0};
    ql_add_stores(&list);
    check_cells(&list, _i, QL_TENSOR_OPS);
}
END_TEST

START_TEST(product) {
    ql_cells list = {0};
    ql_add_product(&list, ql_test_is_full(), settings.seed);
    check_cells(&list, _i, STORAGE_OPS);
}
END_TEST

START_TEST(pairs) {
    ql_cells list = {0};
    ql_add_pairs(&list, settings.seed);
    check_cells(&list, _i, QL_TENSOR_OPS);
}
END_TEST

/* One kernel multiplies every float type, so each scheme counts once, as f32. */
static void merge_types(ql_cells *list) {
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        size_t earlier = 0;
        while (earlier < kept && strcmp(list->cells[earlier].scheme, list->cells[i].scheme) != 0)
            earlier++;
        if (earlier < kept) continue;
        list->cells[kept] = list->cells[i];
        list->cells[kept++].type = QLOOM_F32;
    }
    list->count = kept;
}

/* The last list takes minutes even in part, so only the full run has it. */
enum { PRESETS, STORES, PAIRS, PRODUCT, LISTS };

START_TEST(matmul) {
    ql_cells list = {0};
    if (_i == PRESETS) ql_add_presets(&list);
    if (_i == STORES) ql_add_stores(&list);
    if (_i == PAIRS) ql_add_pairs(&list, settings.seed);
    if (_i == PRODUCT) ql_add_product(&list, true, settings.seed);
    merge_types(&list);
    check_cells(&list, QLOOM_F32, QL_MATMUL_OPS | 1 << QLOOM_DEQUANTIZE);
}
END_TEST

/* ---- The lists skip what does not parse, so see that they skip no more than they should ---- */

START_TEST(the_products_have_no_holes) {
    enum { PER_VARIANT = 8 * 3 * 2 }; /* blocks, stores, contiguous and strided */
    ql_cells some = {0}, all = {0};
    ql_add_product(&some, false, settings.seed);
    ql_add_product(&all, true, settings.seed);
    ck_assert_uint_eq(some.count, (size_t)8 * PER_VARIANT);
    /* Every variant of 2 to 8 bits, and some of one bit. */
    ck_assert_uint_gt(all.count, (size_t)7 * 8 * PER_VARIANT);
    free(some.cells);
    free(all.cells);
}
END_TEST

START_TEST(the_sample_has_every_value_and_operator) {
    static const char *const names[] = {
#define NAME_OF(NAME, name, operands) #name,
        QL_OPERATORS(NAME_OF)
#undef NAME_OF
    };
    ql_cells list = {0};
    const char *unused = ql_add_pairs(&list, settings.seed);
    ck_assert_msg(!unused, "no scheme with %s parses", unused);
    ql_add_stores(&list); /* the searching recipes, which need blocks of a fixed length */

    bool used[QL_COUNT_OF(names)] = {false};
    for (size_t i = 0; i < list.count; i++) {
        qloom_scheme scheme;
        ql_program program;
        ql_test_parse(&scheme, list.cells[i].scheme);
        ql_compile(ql_scheme_of(&scheme), list.cells[i].type, &program);
        for (int node = 0; node < program.count; node++) used[program.node[node].op] = true;
    }
    free(list.cells);
    for (size_t op = 0; op < QL_COUNT_OF(names); op++)
        ck_assert_msg(used[op], "no scheme of the sample uses %s", names[op]);
}
END_TEST

static void add_part(Suite *suite, const TTest *part, int runs) {
    TCase *test_case = ql_test_case(suite, part->name);
    tcase_add_loop_test(test_case, part, 0, runs);
}

Suite *ql_test_suite(void) {
    read_settings();
    Suite *suite = suite_create("matrix");
    TCase *lists = ql_test_case(suite, "lists");
    tcase_add_test(lists, the_products_have_no_holes);
    tcase_add_test(lists, the_sample_has_every_value_and_operator);
    add_part(suite, presets, FLOAT_TYPES);
    add_part(suite, stores, FLOAT_TYPES);
    add_part(suite, product, FLOAT_TYPES);
    add_part(suite, pairs, FLOAT_TYPES);
    add_part(suite, matmul, ql_test_is_full() ? LISTS : PRODUCT);
    return suite;
}
