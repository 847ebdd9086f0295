/* Lays a row of activations out for the multipliers. */
#include <string.h>

#include "product/panels.h"
#include "tensor/nest.h"

enum { LONGEST_GROUP = 48, SCALE_AND_SUM = 2 * sizeof(float) };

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

QL_INTERNAL size_t ql_group_size(const ql_product *product, int group) {
    if (product->operand == QL_OPERAND_FLOATS) return (size_t)group * sizeof(float);
    const size_t codes = (size_t)group * (product->operand == QL_OPERAND_WORDS ? 2 : 1);
    return codes + SCALE_AND_SUM + 4 * (size_t)(group / ql_arithmetic_of(product)->chain);
}

QL_INTERNAL uint64_t ql_token_layout(const ql_product *product) {
    const ql_arithmetic *arithmetic = ql_arithmetic_of(product);
    const ql_grouping grouping = ql_grouping_of(product->format);
    const bool is_float = product->operand == QL_OPERAND_FLOATS;
    const int traits[] = {(int)product->operand,
                          (int)ql_max(product->codelets->panels->unit, 1),
                          is_float ? 0 : grouping.group,
                          grouping.block == grouping.padded_block ? 0 : grouping.block,
                          arithmetic->chain,
                          arithmetic->lane_bits,
                          arithmetic->centre};
    uint64_t layout = 0;
    for (size_t i = 0; i < sizeof traits / sizeof *traits; i++)
        layout = (layout ^ (uint32_t)traits[i]) * UINT64_C(0x100000001B3) + 1;
    return layout;
}

static int64_t groups_in(const ql_product *product, const ql_panel_map *map) {
    return map->units * product->codelets->panels->unit / map->grouping.group;
}

/* An odd number of cache lines, so that the rows of a strip do not compete for the same sets. */
QL_INTERNAL uint64_t ql_token_size(const ql_product *product, int64_t k) {
    ql_panel_map map;
    ql_map_panel(product, k, &map);
    const int64_t bytes =
        groups_in(product, &map) * (int64_t)ql_group_size(product, map.grouping.group);
    return (uint64_t)(ql_ceil_div(bytes, QL_CACHE_LINE) | 1) * QL_CACHE_LINE;
}

/* ---- Integers. Sums are taken on biased bytes, several to a word. ---- */

typedef struct group_codes {
    const char *bytes;
    uint32_t flip; /* makes each byte unsigned */
    int32_t zero;  /* of those */
} group_codes;

static uint32_t biased_step(const group_codes *codes, int column) {
    uint32_t four = 0;
    memcpy(&four, codes->bytes + column, sizeof four);
    return four ^ codes->flip;
}

static inline int32_t lay_out_group(const group_codes *codes, int group, int chain,
                                    const ql_arithmetic *arithmetic, bool as_words, char *out) {
    const uint32_t both = 0x00010001;
    char *start = out + (as_words ? 2 * group : group) + SCALE_AND_SUM;
    int32_t total = 0;
    for (int first = 0; first < group; first += chain, start += 4) {
        uint32_t pair_sums = 0; /* of the first two columns of each step, and of the last two */
        for (int column = first; column < first + chain; column += 4) {
            const uint32_t four = biased_step(codes, column);
            const uint32_t halves[] = {four & 0x00FF00FF, four >> 8 & 0x00FF00FF};
            pair_sums += halves[0] + halves[1];
            /* Subtracts the zero point from each half, with a bias that absorbs the borrows. */
            const uint32_t offset = (uint32_t)(0x8000 - codes->zero) * both;
            const uint32_t words[] = {(halves[0] + offset) ^ 0x80008000,
                                      (halves[1] + offset) ^ 0x80008000};
            const uint32_t bytes = (words[0] & 0x00FF00FF) | (words[1] & 0x00FF00FF) << 8;
            if (as_words)
                memcpy(out + 2 * (size_t)column, words, sizeof words);
            else
                memcpy(out + column, &bytes, sizeof bytes);
        }
        const int32_t low = (int32_t)(pair_sums & 0xFFFF) - codes->zero * chain / 2;
        const int32_t high = (int32_t)(pair_sums >> 16) - codes->zero * chain / 2;
        const uint32_t lanes = arithmetic->lane_bits == 32
                                   ? (uint32_t)(-arithmetic->centre * (low + high))
                                   : ((uint32_t)(-arithmetic->centre * low) & 0xFFFF) |
                                         (uint32_t)(-arithmetic->centre * high) << 16;
        memcpy(start, &lanes, sizeof lanes);
        total += low + high;
    }
    return total;
}

/* Constant sizes let the compiler turn the usual group into vectors. */
static int32_t lay_out_any_group(const group_codes *codes, int group,
                                 const ql_arithmetic *arithmetic, bool as_words, char *out) {
    if (group != 32 || arithmetic->chain != 32)
        return lay_out_group(codes, group, arithmetic->chain, arithmetic, as_words, out);
    return as_words ? lay_out_group(codes, 32, 32, arithmetic, true, out)
                    : lay_out_group(codes, 32, 32, arithmetic, false, out);
}

/* Walks the groups of a row, knowing which of its columns each holds. */
typedef struct group_walk {
    int64_t k, first;
    int group, block, in_block;
    int count;
} group_walk;

static group_walk start_walk(const ql_panel_map *map) {
    const ql_grouping *grouping = &map->grouping;
    const bool padded = grouping->block != grouping->padded_block;
    return (group_walk){
        .k = map->k, .group = grouping->group, .block = padded ? grouping->block : grouping->group};
}

static void next_group(group_walk *walk) {
    walk->first += walk->count;
    walk->in_block += walk->count;
    if (walk->in_block == walk->block) walk->in_block = 0;
    walk->count =
        (int)ql_min(ql_min(walk->group, walk->block - walk->in_block), walk->k - walk->first);
}

QL_INTERNAL void ql_lay_out_codes(const ql_product *product, const ql_token *token, int64_t k,
                                  void *out) {
    ql_panel_map map;
    ql_map_panel(product, k, &map);
    const int group = map.grouping.group;
    const bool as_words = product->operand == QL_OPERAND_WORDS;
    const size_t size = ql_group_size(product, group);
    const int64_t groups = groups_in(product, &map);
    group_walk walk = start_walk(&map);
    char *record = out;
    int64_t block = 0;
    for (int64_t g = 0; g < groups; g++, record += size) {
        next_group(&walk);
        if (walk.count == 0) {
            memset(record, 0, size);
            continue;
        }
        if (walk.first - block * token->block >= token->block) block++;
        float scaled[2];
        int32_t zero = 0;
        memcpy(scaled, (const char *)token->scales + block * 4, sizeof *scaled);
        if (token->zeros) memcpy(&zero, (const char *)token->zeros + block * 4, sizeof zero);
        group_codes codes = {(const char *)token->codes + walk.first,
                             token->is_signed ? 0x80808080 : 0,
                             token->is_signed ? zero + 128 : zero};
        char padded[LONGEST_GROUP] = {0};
        if (walk.count < group) {
            memset(padded, zero, sizeof padded);
            codes.bytes = memcpy(padded, codes.bytes, (size_t)walk.count);
        }
        scaled[1] = scaled[0] * (float)lay_out_any_group(&codes, group, ql_arithmetic_of(product),
                                                         as_words, record);
        memcpy(record + (as_words ? 2 * group : group), scaled, sizeof scaled);
    }
    memset(record, 0, (size_t)((char *)out + ql_token_size(product, k) - record));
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

QL_INTERNAL void ql_lay_out_floats(const ql_product *product, const void *floats, qloom_type type,
                                   int64_t k, void *out) {
    const ql_grouping grouping = ql_grouping_of(product->format);
    const bool padded = grouping.block != grouping.padded_block;
    const int64_t run = padded ? grouping.block : k;
    const size_t written = padded ? 0 : (size_t)k * sizeof(float);
    memset((char *)out + written, 0, (size_t)ql_token_size(product, k) - written);
    for (int64_t first = 0; first < k; first += run)
        widen(product->codelets->panels, (const char *)floats + (size_t)first * ql_type_size(type),
              type, (size_t)ql_min(run, k - first),
              (char *)out + first / run * grouping.padded_block * 4);
}
