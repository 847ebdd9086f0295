/* Feeds a row of activations to the codelets that make a token of it, a piece at a time. */
#include <math.h>
#include <string.h>

#include "base/hash.h"
#include "product/panels.h"

enum { PIECE = 1536 }; /* columns: whole blocks and whole records of every token form */

QL_INTERNAL void ql_choose_arithmetic(ql_product *product, ql_operand least, int64_t block) {
    const ql_arithmetic *choice = product->codelets->panels->arithmetic;
    while (choice->operand < least || (choice->span && block % choice->span)) choice++;
    product->arithmetic = (int)(choice - product->codelets->panels->arithmetic);
    product->operand = choice->operand;
}

QL_INTERNAL const ql_codelets *ql_default_quantizer(const ql_product *product, qloom_type type,
                                                    const ql_format **format) {
    *format = product->codelets->panels->activation_format;
    return product->codelets->panels->quantizer[type];
}

QL_INTERNAL uint64_t ql_token_layout(const ql_product *product) {
    const ql_token_form *form = &ql_arithmetic_of(product)->tokens;
    const ql_grouping grouping = ql_grouping_of(product->format);
    const uint64_t traits[] = {form->layout, (uint64_t)form->multiple,
                               ql_is_spaced(&grouping) ? (uint64_t)grouping.block : 0};
    return ql_hash(QL_HASH_START, traits, sizeof traits);
}

QL_INTERNAL void ql_map_token(const ql_product *product, int64_t k, ql_token_map *map) {
    const ql_token_form *form = &ql_arithmetic_of(product)->tokens;
    *map = (ql_token_map){.product = product, .grouping = ql_grouping_of(product->format), .k = k};
    map->columns = ql_round_up(ql_spaced_column(&map->grouping, k), form->multiple);
    map->marks = ql_whole_lines(ql_token_bytes(form, map->columns));
    map->size = map->marks + 1;
    if (!form->round) return;
    map->rests = map->marks + ql_whole_lines(1 + (uint64_t)ql_div(map->columns, form->block));
    map->size = map->rests + map->marks;
}

/* ---- Floats ---- */

static void widen(const ql_panels *panels, const char *in, qloom_type type, size_t count,
                  char *out) {
    if (type == QLOOM_F32) {
        memcpy(out, in, count * sizeof(float));
        return;
    }
    const size_t rest = count % (size_t)panels->rows;
    panels->widen[type](in, out, count - rest);
    if (!rest) return;
    char halves[QL_MOST_PANEL_ROWS * 2] = {0};
    char floats[QL_MOST_PANEL_ROWS * 4];
    memcpy(halves, in + 2 * (count - rest), 2 * rest);
    panels->widen[type](halves, floats, (size_t)panels->rows);
    memcpy(out + 4 * (count - rest), floats, 4 * rest);
}

static inline void gather_floats(char *to, const char *floats, const int32_t *columns, size_t count,
                                 size_t size) {
    for (size_t i = 0; i < count; i++) {
        int32_t column = 0;
        memcpy(&column, (const char *)columns + 4 * i, 4);
        memcpy(to + i * size, floats + (size_t)column * size, size);
    }
}

/* Stored columns from `first`, as f32. Narrower floats gather at the end, and widen in place. */
static void take_columns(const ql_token_map *map, const char *floats, qloom_type type,
                         int64_t first, size_t count, char *out) {
    const ql_panels *panels = map->product->codelets->panels;
    if (!QL_WITH_GATHERING || !map->gathered) {
        widen(panels, floats + (size_t)first * ql_type_size(type), type, count, out);
    } else if (type == QLOOM_F32) {
        gather_floats(out, floats, map->gathered + first, count, 4);
    } else {
        gather_floats(out + 2 * count, floats, map->gathered + first, count, 2);
        widen(panels, out + 2 * count, type, count, out);
    }
}

/* Columns [begin, end) of the token, as f32. */
static void space_out(const ql_token_map *map, const char *floats, qloom_type type, int64_t begin,
                      int64_t end, char *out) {
    const ql_grouping *grouping = &map->grouping;
    const int64_t last = ql_min(ql_stored_column(grouping, end), map->k);
    int64_t written = 0;
    for (int64_t col = ql_stored_column(grouping, begin), count = 0; col < last; col += count) {
        const int64_t at = ql_spaced_column(grouping, col) - begin;
        count = ql_unspaced_run(grouping, col, last);
        memset(out + 4 * written, 0, 4 * (size_t)(at - written));
        take_columns(map, floats, type, col, (size_t)count, out + 4 * at);
        written = at + count;
    }
    memset(out + 4 * written, 0, 4 * (size_t)(end - begin - written));
}

/* Rounds once more what is left of the blocks that outliers have crushed. */
static void round_rests(const ql_token_map *map, int64_t first, int64_t blocks, float *rests,
                        char *token) {
    const ql_token_form *form = &ql_arithmetic_of(map->product)->tokens;
    char *has_rests = token + map->marks, unused = 0;
    for (int64_t block = first; block < first + blocks; block++, rests += form->block) {
        if (!has_rests[1 + block]) continue;
        if (!*has_rests) memset(token + map->rests, 0, map->marks);
        *has_rests = 1;
        form->round((const char *)rests, 1,
                    token + map->rests + ql_token_bytes(form, block * form->block), rests, &unused);
    }
}

static void round_floats(const ql_token_map *map, const char *floats, qloom_type type, char *out) {
    const ql_token_form *form = &ql_arithmetic_of(map->product)->tokens;
    const int64_t end = ql_round_up(ql_spaced_column(&map->grouping, map->k), form->block);
    const bool is_plain =
        type == QLOOM_F32 && !ql_is_spaced(&map->grouping) && !(QL_WITH_GATHERING && map->gathered);
    const int64_t plain_end = is_plain ? map->k - ql_mod(map->k, form->block) : 0;
    const size_t used = (size_t)ql_token_bytes(form, end);
    _Alignas(QL_CACHE_LINE) float piece[PIECE];
    memset(out + used, 0, map->rests - used);
    for (int64_t column = 0, count = 0; column < end; column += count) {
        count = ql_min(PIECE, (column < plain_end ? plain_end : end) - column);
        const char *in = column < plain_end ? floats + 4 * column : (const char *)piece;
        if (column >= plain_end)
            space_out(map, floats, type, column, column + count, (char *)piece);
        const int64_t first = ql_div(column, form->block), blocks = ql_div(count, form->block);
        char *marks = out + map->marks + 1 + first;
        form->round(in, (size_t)blocks, out + ql_token_bytes(form, column), piece, marks);
        if (memchr(marks, 1, (size_t)blocks)) round_rests(map, first, blocks, piece, out);
    }
}

QL_INTERNAL void ql_lay_out_floats(const ql_token_map *map, const void *floats, qloom_type type,
                                   void *out) {
    if (map->product->operand != QL_OPERAND_FLOATS) {
        round_floats(map, floats, type, out);
        return;
    }
    space_out(map, floats, type, 0, map->columns, out);
    ((char *)out)[map->marks] = (char)(type == QLOOM_BF16);
}

/* ---- Codes that a scheme has chosen ---- */

/* Returns the cell's scale. No cell crosses a block of the activations. */
static float take_cell(const ql_token_map *map, const ql_token *token, int64_t column, int cell,
                       int16_t *levels) {
    const int64_t col = ql_stored_column(&map->grouping, column);
    const int64_t end = ql_min(ql_stored_column(&map->grouping, column + cell), map->k);
    if (col >= end) return 0;
    const size_t block = (size_t)ql_div(col, token->block);
    const int flip = token->is_signed ? 0x80 : 0;
    int32_t zero = 0;
    float scale = 0;
    if (token->zeros) memcpy(&zero, (const char *)token->zeros + 4 * block, 4);
    memcpy(&scale, (const char *)token->scales + 4 * block, 4);
    const uint8_t *restrict codes = (const uint8_t *)token->codes + col;
    for (int64_t i = 0; i < end - col; i++) levels[i] = (int16_t)((codes[i] ^ flip) - flip - zero);
    return token->is_finite ? scale : NAN;
}

QL_INTERNAL void ql_lay_out_codes(const ql_token_map *map, const ql_token *token, void *out) {
    const ql_token_form *form = &ql_arithmetic_of(map->product)->tokens;
    int16_t levels[PIECE];
    float scales[PIECE / QL_COLUMNS_A_STEP];
    for (int64_t column = 0; column < map->columns; column += PIECE) {
        const int64_t count = ql_min(PIECE, map->columns - column);
        memset(levels, 0, (size_t)count * sizeof *levels);
        for (int64_t at = 0, cell = 0; at < count; at += form->cell)
            scales[cell++] = take_cell(map, token, column + at, form->cell, levels + at);
        form->lay_out(levels, scales, (size_t)ql_div(count, form->record),
                      (char *)out + ql_token_bytes(form, column));
    }
    ((char *)out)[map->marks] = 0;
}
