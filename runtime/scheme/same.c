/* Whether two schemes are one format. */
#include <string.h>

#include "scheme/graph.h"

/* The canonical text without what only quantizing heeds, and without the decode formula. */
static void print_layout(const qloom_scheme *scheme, char text[QLOOM_MAX_SCHEME_TEXT]) {
    ql_scheme bare = *ql_scheme_of(scheme);
    bare.lo = bare.hi = bare.search = bare.format.min_rank = 0;
    bare.is_unbiased = bare.format.refuse_tail = bare.format.refuse_empty = false;
    if (!bare.decode_uses_input) bare.input = -1;
    bare.formulas[0] = '\0';
    ql_scheme_text(&bare, text, QLOOM_MAX_SCHEME_TEXT);
}

static bool same_formula(const ql_program *left, int i, const ql_program *right, int j) {
    if (i == QL_NO_NODE || j == QL_NO_NODE) return i == j;
    const ql_node *a = &left->node[i], *b = &right->node[j];
    return ql_same_operation(a, b) && same_formula(left, a->a, right, b->a) &&
           same_formula(left, a->b, right, b->b) && same_formula(left, a->c, right, b->c);
}

bool ql_same_format(const qloom_scheme *a, const qloom_scheme *b) {
    char layouts[2][QLOOM_MAX_SCHEME_TEXT];
    print_layout(a, layouts[0]);
    print_layout(b, layouts[1]);
    if (strcmp(layouts[0], layouts[1]) != 0) return false;
    ql_program left, right;
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        ql_compile(ql_scheme_of(a), type, &left);
        ql_compile(ql_scheme_of(b), type, &right);
        if (!same_formula(&left, left.decode, &right, right.decode)) return false;
    }
    return true;
}
