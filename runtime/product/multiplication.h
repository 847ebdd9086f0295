/* What the parts of a tile's product share. */
#ifndef QL_MULTIPLICATION_H
#define QL_MULTIPLICATION_H

#include "product/workspace.h"

typedef struct ql_tile_product {
    const ql_multiplication *job;
    const ql_panels *panels;
    const ql_tuning *tuning;
    ql_fetching fetching;
    const ql_arithmetic *arithmetic;
    bool decodes; /* floats, into an expanded strip */
    ql_panel_map map;
    ql_token_map token_map;
    size_t token_unit; /* the bytes of a token for one unit of columns */
    int64_t fitting;   /* tokens that fit the cache whole */
    int64_t chunk;     /* the units that are multiplied at once */
    const ql_codebook *book;
    ql_workspace space;

    /* The tokens in the cache. */
    size_t tokens;
    const ql_stacking *stacking; /* NULL unless they are stacked */
    bool expands;
    bool in_parts; /* they do not fit whole, so each part meets several panels */
    const char *token[QL_TOKENS_AT_ONCE + QL_MOST_TOKENS];
    char *c_row[QL_TOKENS_AT_ONCE];
    size_t rests; /* how many of them have any, and which */
    uint8_t with_rests[QL_TOKENS_AT_ONCE];
} ql_tile_product;

/* A codelet for more tokens than are left multiplies the last one again. */
static inline void ql_pad_tokens(const char **token, size_t count) {
    for (size_t t = count; t < count + QL_MOST_TOKENS; t++) token[t] = token[count - 1];
}

/* Multiplies a strip by some padded tokens, as many at once as those codelets can. */
QL_INTERNAL void ql_multiply_tokens(const ql_tile_product *m, ql_multiplier *const *by_tokens,
                                    ql_strip *strip, const char *const *token, size_t count);

/* Memory is slower than expanding, so products of an expanded strip fetch ahead for the next one.
 * Returns their `ahead`. */
static inline ptrdiff_t ql_next_strip(const ql_tile_product *m, const ql_strip *strip) {
    const int64_t next =
        m->in_parts ? strip->panel_size : (int64_t)strip->units * m->panels->unit_bytes;
    return strip->ahead + next +
           (ptrdiff_t)((uintptr_t)strip->codes - (uintptr_t)m->space.expanded);
}

/* ---- Stacks ---- */

/* NULL if the tokens in the cache are better left as they are. */
QL_INTERNAL const ql_stacking *ql_choose_stacking(const ql_tile_product *m);

/* Whether there is room to stack the tokens whole, and not a part at a time. */
QL_INTERNAL bool ql_stacks_fit(const ql_tile_product *m);

/* Stacks the tokens' part for some units of a panel. A strip of those can then be multiplied. */
QL_INTERNAL void ql_stack_tokens(const ql_tile_product *m, int64_t first, int64_t units);
QL_INTERNAL void ql_multiply_stacks(const ql_tile_product *m, ql_strip strip);

/* ---- Rests. They have totals of their own, so that the order of sums is always the same. ---- */

/* Notes which of the tokens in the cache have rests, and where. */
QL_INTERNAL void ql_find_rests(ql_tile_product *m);

/* `place` is the panel's among those that are multiplied together. Its strips come in order, and
 * the last adds the rests' totals to the strip's. */
QL_INTERNAL void ql_multiply_rests(const ql_tile_product *m, const ql_strip *strip, int64_t place);

#endif
