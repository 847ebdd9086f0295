/* How a scheme falls on a tensor: the keys block, axis, pack_axis, tail, empty and min_rank. */
#include "scheme/settings.h"

enum { MAX_BLOCK = 1 << 30 };

/* In the order of ql_blocking. */
static const char *const block_forms[] = {"tensor", "N", "RxC", "token", "channel", "map", NULL};

static bool read_block(const ql_settings *settings, ql_format *format) {
    const ql_span block = settings->value[QL_KEY_BLOCK];
    if (!block.at) return true;
    int rows = 1, columns = 0;
    if (ql_is_int(block, &columns)) {
        format->blocking = QL_BLOCK_RUN;
    } else if (ql_is_pair(block, "x", &rows, &columns)) {
        format->blocking = QL_BLOCK_TILE;
    } else {
        const int form = ql_find_word(block, block_forms);
        if (form < 0 || form == QL_BLOCK_RUN || form == QL_BLOCK_TILE)
            return ql_bad_form(settings, QL_KEY_BLOCK, block_forms);
        format->blocking = (ql_blocking)form;
        return true;
    }
    if (rows < 1 || columns < 1 || columns > MAX_BLOCK / rows)
        return ql_bad_value(settings, QL_KEY_BLOCK,
                            "a block has 1 to %d elements; for a whole line use block=token",
                            MAX_BLOCK);
    format->block = columns;
    format->block_rows = rows;
    return true;
}

static bool is_axis(int axis) {
    return axis >= -QLOOM_MAX_RANK && axis < QLOOM_MAX_RANK;
}

static bool read_one_axis(const ql_settings *settings, ql_key key, int *axis) {
    if (!ql_has(settings, key)) return true;
    *axis = QL_FLAT;
    if (ql_is(settings->value[key], "flat")) return true;
    if (ql_is_int(settings->value[key], axis) && is_axis(*axis)) return true;
    return ql_bad_value(settings, key, "expected %san axis from %d to %d, or flat",
                        key == QL_KEY_AXIS ? "A:B, " : "", -QLOOM_MAX_RANK, QLOOM_MAX_RANK - 1);
}

static bool check_axis_range(const ql_settings *settings, const ql_format *format) {
    const int first = format->axis, last = format->last_axis;
    if (format->blocking != QL_BLOCK_TOKEN)
        return ql_bad_value(settings, QL_KEY_AXIS, "a range of axes needs block=token");
    if (is_axis(first) && is_axis(last) && (first <= last || (first < 0) != (last < 0)))
        return true;
    return ql_bad_value(settings, QL_KEY_AXIS,
                        "expected the first axis, then the last, from %d to %d", -QLOOM_MAX_RANK,
                        QLOOM_MAX_RANK - 1);
}

static bool read_axis(const ql_settings *settings, ql_format *format) {
    const bool is_range =
        ql_is_pair(settings->value[QL_KEY_AXIS], ":", &format->axis, &format->last_axis);
    if (is_range) return check_axis_range(settings, format);

    format->axis = -1;
    if (!read_one_axis(settings, QL_KEY_AXIS, &format->axis)) return false;
    format->last_axis = format->axis;
    if (format->blocking == QL_BLOCK_TILE && format->axis != -1)
        return ql_bad_value(settings, QL_KEY_AXIS,
                            "block=RxC always tiles the last two axes; leave axis out");
    if (format->axis == QL_FLAT && format->blocking > QL_BLOCK_RUN)
        return ql_bad_value(settings, QL_KEY_AXIS, "it needs block=N or block=tensor, not block=%s",
                            block_forms[format->blocking]);
    return true;
}

static int default_pack_axis(const ql_format *format) {
    const bool spans_axes =
        format->blocking == QL_BLOCK_CHANNEL || format->axis != format->last_axis;
    return spans_axes ? -1 : format->axis;
}

static bool read_pack_axis(const ql_settings *settings, ql_format *format) {
    const ql_span axis = settings->value[QL_KEY_AXIS];
    int first = 0, last = 0;
    format->pack_axis = ql_is_pair(axis, ":", &first, &last) ? -1 : default_pack_axis(format);
    if (ql_is(settings->value[QL_KEY_PACK_AXIS], "axis") && format->axis == format->last_axis)
        format->pack_axis = format->axis;
    else if (!read_one_axis(settings, QL_KEY_PACK_AXIS, &format->pack_axis))
        return false;
    if (format->axis != QL_FLAT || format->pack_axis == QL_FLAT) return true;
    return ql_bad_value(settings, QL_KEY_PACK_AXIS,
                        "with axis=flat the tensor is one line; use pack_axis=flat");
}

bool ql_read_blocking(const ql_settings *settings, ql_scheme *scheme) {
    static const char *const tail_words[] = {"short", "refuse", NULL};
    static const char *const empty_words[] = {"allow", "refuse", NULL};
    ql_format *format = &scheme->format;
    int refuse_tail = 0, refuse_empty = 0;
    const bool ok = read_block(settings, format) && read_axis(settings, format) &&
                    read_pack_axis(settings, format) &&
                    ql_read_word(settings, QL_KEY_TAIL, tail_words, &refuse_tail) &&
                    ql_read_word(settings, QL_KEY_EMPTY, empty_words, &refuse_empty) &&
                    ql_read_int(settings, QL_KEY_MIN_RANK, 0, QLOOM_MAX_RANK, &format->min_rank);
    format->refuse_tail = refuse_tail;
    format->refuse_empty = refuse_empty;
    return ok;
}

void ql_print_block(ql_writer *out, const ql_format *format) {
    if (format->blocking == QL_BLOCK_RUN)
        ql_print(out, ",block=%d", format->block);
    else if (format->blocking == QL_BLOCK_TILE)
        ql_print(out, ",block=%dx%d", format->block_rows, format->block);
    else
        ql_print(out, ",block=%s", block_forms[format->blocking]);
}

static void print_axis(ql_writer *out, ql_key key, int axis) {
    if (axis == QL_FLAT)
        ql_print(out, ",%s=flat", ql_key_names[key]);
    else
        ql_print(out, ",%s=%d", ql_key_names[key], axis);
}

void ql_print_shape_rules(ql_writer *out, const ql_format *format) {
    if (format->axis != format->last_axis)
        ql_print(out, ",axis=%d:%d", format->axis, format->last_axis);
    else if (format->axis != -1)
        print_axis(out, QL_KEY_AXIS, format->axis);
    if (format->pack_axis != default_pack_axis(format))
        print_axis(out, QL_KEY_PACK_AXIS, format->pack_axis);
    if (format->refuse_tail) ql_print(out, ",tail=refuse");
    if (format->refuse_empty) ql_print(out, ",empty=refuse");
    if (format->min_rank > 0) ql_print(out, ",min_rank=%d", format->min_rank);
}
