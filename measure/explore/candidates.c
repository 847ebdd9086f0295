/* The schemes under trial, and their kernels. */
#include <stdlib.h>

#include "generator/on_demand.h"
#include "measure/explore/explore.h"
#include "measure/timing/product.h"
#include "models/memory.h"
#include "models/plan/plan.h"
#include "scheme/scheme.h"

static void fix_input(qloom_scheme *fixed, const ql_plan_scheme *open, qloom_type type) {
    char *text = ql_format_text("%s,input=%s", open->text, qloom_type_name(type));
    const bool is_open = type != QLOOM_F32 && ql_scheme_of(&open->scheme)->input < 0;
    if (!is_open || qloom_scheme_parse(fixed, text, NULL) != QLOOM_OK) *fixed = open->scheme;
    free(text);
}

void ql_enlist(ql_exploration *exploration, const ql_catalog *catalog, bool is_weighed) {
    exploration->candidate_count = catalog->count;
    exploration->candidates = ql_need(calloc(catalog->count, sizeof(ql_candidate)));
    for (size_t i = 0; i < catalog->count; i++) {
        const ql_catalog_entry *entry = &catalog->entries[i];
        ql_candidate *candidate = &exploration->candidates[i];
        candidate->name = entry->name;
        candidate->transposed = ql_lies_k_by_n(&entry->scheme);
        candidate->cells = ql_need(calloc(exploration->matrix_count, sizeof(ql_attempt)));
        ql_model_plan owner = {.has_importance = is_weighed};
        const ql_plan_scheme *scheme = ql_need((void *)ql_plan_parse(&owner, entry->text, NULL));
        if (is_weighed) scheme = ql_plan_searching(&owner, scheme);
        for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
            fix_input(&candidate->by_type[type].scheme, scheme, type);
            candidate->by_type[type].text = entry->text;
        }
        ql_free_plan(&owner);
    }
}

const ql_file_scheme *ql_scheme_for(const ql_candidate *candidate, const ql_matrix *matrix) {
    return &candidate->by_type[ql_working_type(matrix->weight->dtype)];
}

bool ql_compile_candidates(const ql_exploration *exploration, qloom_error *error) {
    unsigned types = 0;
    for (size_t i = 0; i < exploration->matrix_count; i++)
        types |= 1U << ql_working_type(exploration->matrices[i].weight->dtype);

    qloom_scheme *schemes = NULL;
    size_t count = 0;
    for (size_t i = 0; i < exploration->candidate_count; i++) {
        for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
            if (!(types >> type & 1)) continue;
            schemes = ql_grow(schemes, count, sizeof *schemes);
            schemes[count++] = exploration->candidates[i].by_type[type].scheme;
        }
    }
    const ql_ensured result =
        ql_ensure_kernels(schemes, count, QL_PRODUCT_OPS, 1U << QLOOM_F32, NULL, error);
    free(schemes);
    return result == QL_ENSURED;
}

void ql_exploration_free(ql_exploration *exploration) {
    for (size_t i = 0; i < exploration->candidate_count; i++) {
        ql_candidate *candidate = &exploration->candidates[i];
        for (size_t m = 0; m < exploration->matrix_count; m++) free(candidate->cells[m].misfit);
        free(candidate->cells);
        free(candidate->no_matmul);
    }
    for (size_t m = 0; m < exploration->matrix_count; m++)
        free(exploration->matrices[m].importance);
    free(exploration->candidates);
    free(exploration->matrices);
}
