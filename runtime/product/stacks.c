/* Products of many tokens that are stacked first, for instructions that multiply whole matrices. */
#include <string.h>

#include "base/cpu.h"
#include "product/multiplication.h"

static bool are_bf16(const ql_tile_product *m) {
    for (size_t t = 0; t < m->tokens; t++)
        if (!m->token[t][m->token_map.marks]) return false;
    return true;
}

/* Stacked floats sum in another order, so for them the whole call's height decides. */
QL_INTERNAL const ql_stacking *ql_choose_stacking(const ql_tile_product *m) {
    const ql_stacking *stacking = m->arithmetic->stacking;
    if (!stacking || (stacking->needs_bf16_dots && !ql_has_fast_bf16_dots())) return NULL;
    if (m->arithmetic->operand != QL_OPERAND_FLOATS)
        return m->tokens >= (size_t)stacking->least ? stacking : NULL;
    return m->job->call->m >= stacking->least && are_bf16(m) ? stacking : NULL;
}

/* Tokens are padded with zeros to whole ones. */
static size_t stacked_units(const ql_tile_product *m, int64_t units) {
    return (size_t)ql_ceil_div(units * m->panels->unit, m->stacking->unit);
}

static size_t stacks_of(const ql_tile_product *m) {
    return (size_t)ql_ceil_div((int64_t)m->tokens, m->stacking->tokens);
}

/* Of all the stacks, for some units of a panel. */
static size_t stacks_size(const ql_tile_product *m, int64_t units) {
    return stacks_of(m) * stacked_units(m, units) * (size_t)m->stacking->stack_bytes;
}

/* Whole tokens meet one panel at a time, so the other panels' totals make room for them. */
QL_INTERNAL bool ql_stacks_fit(const ql_tile_product *m) {
    const size_t room = (size_t)(m->space.panels - 1) * m->space.panel_totals * sizeof(float);
    return stacks_size(m, m->map.units) <= room;
}

static char *stacks_at(const ql_tile_product *m, int64_t first) {
    if (m->in_parts) return m->space.stacks;
    return (char *)(m->space.totals + m->space.panel_totals) + stacks_size(m, first);
}

/* The last token also fills the places that are left. */
QL_INTERNAL void ql_stack_tokens(const ql_tile_product *m, int64_t first, int64_t units) {
    const ql_stacking *stacking = m->stacking;
    const size_t count = stacked_units(m, units);
    char *stack = stacks_at(m, first);
    for (size_t t = 0; t < m->tokens; stack += count * (size_t)stacking->stack_bytes)
        for (size_t place = 0; place < (size_t)stacking->tokens; place++, t++) {
            const char *token = m->token[t < m->tokens ? t : m->tokens - 1];
            stacking->stack(token + (size_t)first * m->token_unit, count, place, stack);
        }
}

QL_INTERNAL void ql_multiply_stacks(const ql_tile_product *m, ql_strip strip) {
    const ql_stacking *stacking = m->stacking;
    const size_t units = stacked_units(m, (int64_t)strip.units);
    const size_t unit_bytes = (size_t)stacking->unit_bytes;
    strip.expanded = m->space.expanded;
    if (units * (size_t)stacking->unit > strip.units * (size_t)m->panels->unit)
        memset(strip.expanded + (units - 1) * unit_bytes, 0, unit_bytes);
    stacking->expand(&strip);
    stacking->multiply(&(ql_strip){.codes = strip.expanded,
                                   .units = units,
                                   .stacks = stacks_of(m),
                                   .stacked = m->tokens,
                                   .ahead = ql_next_strip(m, &strip),
                                   .token = {stacks_at(m, (int64_t)strip.first)},
                                   .totals = strip.totals,
                                   .book = strip.book});
}
