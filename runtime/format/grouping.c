#include "format/grouping.h"

enum { USUAL_GROUP = 32, SHORTEST_SPAN = 64, PLAIN_SPAN = 128, LONGEST_SPAN = 256 };

/* A tile's sides have this in common, so the same codelets serve it either way round. */
static int common_side(int rows, int cols) {
    while (rows) {
        const int rest = cols % rows;
        cols = rows;
        rows = rest;
    }
    return cols;
}

static int nested_span(const ql_format *format, int group) {
    const qloom_type type = format->field[QLOOM_SCALE].type;
    const int sharing = format->field[QLOOM_SCALE_SCALE].shared_by * format->block;
    if (!sharing || (type != QLOOM_U8 && type != QLOOM_I8)) return 0;
    /* Wider codes would overflow a span's sum. */
    if (format->bits > 8 || format->block % QL_COLUMNS_A_STEP) return 0;
    for (int span = LONGEST_SPAN; span >= SHORTEST_SPAN; span /= 2)
        if (sharing % span == 0 && span % group == 0) return span;
    return 0;
}

/* Activations share a scale for as long as the weights do, as in other libraries. ggml rounds in
 * groups for its one-bit type, and no product may be less exact than the one that it replaces. */
static int span_of_block(const ql_format *format, int block) {
    if (format->bits < 2 || format->bits > 8 || block % PLAIN_SPAN) return 0;
    return block && block % LONGEST_SPAN == 0 ? LONGEST_SPAN : PLAIN_SPAN;
}

static ql_grouping with_span(ql_grouping grouping, const ql_format *format) {
    if (!QL_WITH_SPANS) return grouping;
    grouping.span = nested_span(format, grouping.group);
    if (!grouping.span) grouping.span = span_of_block(format, grouping.block);
    if (grouping.span) grouping.default_activation_block = grouping.span;
    return grouping;
}

QL_INTERNAL ql_grouping ql_grouping_of(const ql_format *format) {
    static const int groups[] = {USUAL_GROUP, 48, 16, 24, 8, QL_COLUMNS_A_STEP};
    ql_grouping grouping = {.group = USUAL_GROUP,
                            .activation_step = USUAL_GROUP,
                            .rounding_block = USUAL_GROUP,
                            .default_activation_block = USUAL_GROUP};
    if (format->blocking == QL_BLOCK_RUN) grouping.block = format->block;
    if (format->blocking == QL_BLOCK_TILE)
        grouping.block = common_side(format->block_rows, format->block);
    if (!grouping.block) return with_span(grouping, format);

    grouping.padded_block = (int)ql_round_up(grouping.block, QL_COLUMNS_A_STEP);
    const int *group = groups;
    while (grouping.padded_block % *group) group++;
    grouping.group = *group;
    if (USUAL_GROUP % *group) grouping.rounding_block = *group;
    grouping.activation_step = ql_is_spaced(&grouping) ? grouping.block : *group;
    if (USUAL_GROUP % grouping.activation_step)
        grouping.default_activation_block = grouping.activation_step;
    return with_span(grouping, format);
}
