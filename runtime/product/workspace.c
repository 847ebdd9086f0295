#include "product/workspace.h"

/* What is made in the L1 cache at once, of a panel or of an expanded one. */
enum { STRIP_BYTES = 16384 };

/* What meets each part of many tokens. Stacking a part takes more rows to repay. */
enum { PANELS_AT_ONCE = 16, STACKED_ROWS_AT_ONCE = 512 };

typedef struct offsets {
    size_t rest_totals, gathered, gatherings, stacks, expanded, codes, fields, end;
} offsets;

/* A strip is whole tiles, whole stretches and whole `unit`s. */
static int64_t strip_columns(const ql_product *product, int64_t units, int unit) {
    const int tile = product->codelets->panels->tile;
    int64_t columns = ql_round_up(ql_max(units, 1) * unit, tile);
    while (ql_mod(columns, ql_stretch(product)) || ql_mod(columns, unit)) columns += tile;
    return columns;
}

/* Fills in all but the pointers. */
static offsets measure(ql_workspace *space, const ql_product *product, const ql_panel_map *map) {
    const ql_panels *panels = product->codelets->panels;
    const ql_expanded *expanded = &ql_arithmetic_of(product)->expanded;
    const ql_stacking *stacking = QL_WITH_STACKS ? ql_arithmetic_of(product)->stacking : NULL;
    space->panels = stacking           ? STACKED_ROWS_AT_ONCE / panels->rows
                    : expanded->expand ? PANELS_AT_ONCE
                                       : 1;
    const size_t at_once = (size_t)space->panels;
    const bool has_rests = product->operand != QL_OPERAND_FLOATS;
    space->panel_totals = (size_t)(QL_TOKENS_AT_ONCE + QL_MOST_TOKENS) * (size_t)panels->rows;
    const int spread = STRIP_BYTES / panels->unit_bytes * panels->unit;
    space->spread_columns =
        strip_columns(product, ql_tuned(product->codelets->tuning.matmul_spread, spread), 1);

    offsets at;
    const size_t totals = space->panel_totals * sizeof(float);
    const size_t stretches = (size_t)ql_ceil_div(map->tiled_columns, ql_stretch(product));
    at.rest_totals = at_once * totals;
    at.gathered = at.rest_totals + has_rests * at_once * totals;
    at.gatherings = at.gathered + has_rests * totals;
    at.stacks = at.codes = at.expanded =
        at.gatherings + has_rests * ql_whole_lines(stretches * sizeof(ql_gathering));
    if (expanded->expand) {
        space->expanded_columns =
            strip_columns(product, STRIP_BYTES / expanded->unit_bytes, expanded->unit);
        at.codes += (size_t)(space->expanded_columns / expanded->unit * expanded->unit_bytes);
    }
    if (stacking) {
        const int fitting = ql_tuned(stacking->strip_bytes, STRIP_BYTES) / stacking->unit_bytes;
        space->stacked_columns = strip_columns(product, fitting, stacking->unit);
        const int64_t units = space->stacked_columns / stacking->unit;
        const int64_t stacks = QL_TOKENS_AT_ONCE / stacking->tokens;
        at.stacks =
            (size_t)ql_max((int64_t)at.codes, (int64_t)at.expanded + units * stacking->unit_bytes);
        at.codes = at.stacks + ql_whole_lines((uint64_t)(stacks * units * stacking->stack_bytes));
    }
    at.end = at.fields = at.codes;
    if (ql_is_given_panels(product)) return at;
    const int64_t columns =
        ql_max(ql_max(space->expanded_columns, space->stacked_columns), space->spread_columns);
    at.fields += (size_t)(columns / panels->unit * panels->unit_bytes);
    at.end = at.fields + at_once * (size_t)(map->size - map->codes_size);
    return at;
}

QL_INTERNAL uint64_t ql_product_scratch(const ql_product *product, int64_t k) {
    ql_panel_map map;
    ql_map_panel(product, k, &map);
    return measure(&(ql_workspace){0}, product, &map).end + QL_CACHE_LINE;
}

QL_INTERNAL ql_workspace ql_workspace_in(void *scratch, const ql_product *product,
                                         const ql_panel_map *map) {
    ql_workspace space = {0};
    const offsets at = measure(&space, product, map);
    char *base =
        (char *)scratch + (QL_CACHE_LINE - (uintptr_t)scratch % QL_CACHE_LINE) % QL_CACHE_LINE;
    space.totals = (float *)(void *)base;
    space.rest_totals = (float *)(void *)(base + at.rest_totals);
    space.gathered = (float *)(void *)(base + at.gathered);
    space.gatherings = (ql_gathering *)(base + at.gatherings);
    space.expanded = base + at.expanded;
    space.stacks = base + at.stacks;
    space.codes = base + at.codes;
    space.fields = base + at.fields;
    return space;
}
