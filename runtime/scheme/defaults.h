/* The default recipe, put together from what a scheme has. It defines each name at most once, in no
 * particular order: a statement is compiled when its name is first needed. */
#ifndef QL_DEFAULTS_H
#define QL_DEFAULTS_H

#include "scheme/scheme.h"

typedef void ql_statement_visitor(void *context, const char *statement);

/* `format` is the scheme's, bound to a type. */
void ql_visit_defaults(const ql_scheme *scheme, const ql_format *format,
                       ql_statement_visitor *visit, void *context);
const char *ql_default_decode(const ql_scheme *scheme);

/* ---- Between defaults.c and default_search.c ---- */

typedef struct ql_defaults {
    ql_statement_visitor *visit;
    void *context;
    const ql_field_format *field;
    bool sign, minifloat, table, apot, listed; /* the element; the last is any but sign */
    bool grid,
        shifted; /* a table whose codes are chosen as vectors, perhaps with shifts for signs */
    bool point, fraction, bias;           /* a fraction is a point that is not rounded */
    bool nested, nested_bias, subtracted; /* the last is a nested bias without a sign */
    bool odd;                             /* a nested scale's levels */
    bool searched, unbiased;
    bool flips;  /* the search may turn lopsided levels over, with a negative scale */
    bool coarse; /* its scale is then rounded enough to need a second search */
} ql_defaults;

static inline void ql_define(const ql_defaults *recipe, const char *statement) {
    recipe->visit(recipe->context, statement);
}

static inline bool ql_stores_as(const ql_defaults *recipe, qloom_field field, qloom_type type) {
    return recipe->field[field].type == type;
}

/* Defines `ideal`, with a zero point `point`, and with a bias `base` and `intercept`. If the scale
 * is coarse, also `chosen`, and for a nested bias `chosen_zero`. */
void ql_define_search(const ql_defaults *recipe);

#endif
