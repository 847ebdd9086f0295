/* Multiplies what rounding left of the blocks that outliers crushed. The tokens that have a rest in
 * one stretch of columns are gathered, and go through the usual codelets together. */
#include <string.h>

#include "product/multiplication.h"

enum { FLOATS_AT_ONCE = 8 }; /* a panel has a multiple of these rows */

QL_INTERNAL void ql_find_rests(ql_tile_product *m) {
    const ql_token_map *map = &m->token_map;
    m->rests = 0;
    for (size_t t = 0; map->rests && t < m->tokens; t++)
        if (m->token[t][map->marks]) m->with_rests[m->rests++] = (uint8_t)t;
    if (!m->rests) return;

    const int64_t block = m->arithmetic->tokens.block, stretch = ql_stretch(m->job->product);
    const int64_t stretches = ql_ceil_div(m->map.units * m->panels->unit, stretch);
    const int64_t blocks = stretch / block;
    for (int64_t at = 0; at < stretches; at++) m->space.gatherings[at].count = 0;
    for (size_t i = 0; i < m->rests; i++) {
        const char *marks = m->token[m->with_rests[i]] + map->marks + 1;
        const char *end = marks + stretches * blocks;
        for (const char *mark = marks; (mark = memchr(mark, 1, (size_t)(end - mark)));) {
            const int64_t at = ql_div(mark - marks, blocks);
            ql_gathering *gathering = &m->space.gatherings[at];
            gathering->token[gathering->count++] = m->with_rests[i];
            mark = marks + (at + 1) * blocks;
        }
    }
}

static void copy_totals(float *to, const float *from, size_t rows) {
    for (size_t row = 0; row < rows; row += FLOATS_AT_ONCE)
        memcpy(to + row, from + row, FLOATS_AT_ONCE * sizeof *to);
}

static void multiply_gathering(const ql_tile_product *m, const ql_gathering *gathering,
                               ql_strip *strip, float *totals) {
    const size_t rows = (size_t)m->panels->rows;
    const char *token[QL_TOKENS_AT_ONCE + QL_MOST_TOKENS];
    float *gathered = strip->totals = m->space.gathered;
    for (size_t i = 0; i < gathering->count; i++) {
        token[i] = m->token[gathering->token[i]] + m->token_map.rests;
        copy_totals(gathered + i * rows, totals + gathering->token[i] * rows, rows);
    }
    ql_pad_tokens(token, gathering->count);
    ql_multiply_tokens(m, m->arithmetic->by_tokens, strip, token, gathering->count);
    for (size_t i = 0; i < gathering->count; i++)
        copy_totals(totals + gathering->token[i] * rows, gathered + i * rows, rows);
}

static void add_totals(float *restrict to, const float *restrict from, size_t rows) {
    for (size_t row = 0; row < rows; row += FLOATS_AT_ONCE)
        for (size_t i = row; i < row + FLOATS_AT_ONCE; i++) to[i] += from[i];
}

QL_INTERNAL void ql_multiply_rests(const ql_tile_product *m, const ql_strip *strip, int64_t place) {
    const size_t rows = (size_t)m->panels->rows, end = strip->first + strip->units;
    const size_t units = (size_t)ql_div(ql_stretch(m->job->product), m->panels->unit);
    float *totals = m->space.rest_totals + (size_t)place * m->space.panel_totals;
    for (size_t i = 0; strip->first == 0 && i < m->rests; i++)
        memset(totals + m->with_rests[i] * rows, 0, rows * sizeof *totals);

    const ql_gathering *gathering = m->space.gatherings + strip->first / units;
    ql_strip part = *strip;
    for (; part.first < end; part.first += units, gathering++) {
        if (!gathering->count) continue;
        part.codes = strip->codes + (part.first - strip->first) * (size_t)m->panels->unit_bytes;
        part.units = end - part.first < units ? end - part.first : units;
        multiply_gathering(m, gathering, &part, totals);
    }
    for (size_t i = 0; end == (size_t)m->map.units && i < m->rests; i++)
        add_totals(strip->totals + m->with_rests[i] * rows, totals + m->with_rests[i] * rows, rows);
}
