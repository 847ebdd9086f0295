/* The keys zero_offset and zero_order: how packed zero points depart from a dense stream. */
#include <stdlib.h>
#include <string.h>

#include "scheme/settings.h"

static bool read_order(const ql_settings *settings, ql_field_format *zero, int unit_bits) {
    const int count = unit_bits / zero->bits;
    if (unit_bits % zero->bits != 0)
        return ql_bad_value(
            settings, QL_KEY_ZERO_ORDER,
            "%d-bit zero points do not fill a u%d unit, so they have no order in it", zero->bits,
            unit_bits);
    uint32_t seen = 0;
    int place = 0, index = 0;
    ql_span rest = settings->value[QL_KEY_ZERO_ORDER];
    while (rest.at && place < count) {
        if (!ql_is_int(ql_split(&rest, ':'), &index) || index < 0 || index >= count ||
            seen >> index & 1)
            break;
        seen |= UINT32_C(1) << index;
        zero->reordered |= index != place;
        zero->place[index] = place++;
    }
    if (!zero->reordered) memset(zero->place, 0, sizeof zero->place);
    if (place == count && !rest.at) return true;
    return ql_bad_value(
        settings, QL_KEY_ZERO_ORDER,
        "a u%d unit holds %d zero points; name each of 0 to %d once, between colons", unit_bits,
        count, count - 1);
}

static bool read_offset(const ql_settings *settings, ql_format *format) {
    if (!ql_has(settings, QL_KEY_ZERO_OFFSET)) return true;
    ql_field_format *zero = &format->field[QLOOM_ZERO];
    const int most = (1 << format->bits) - 1;
    const ql_span text = settings->value[QL_KEY_ZERO_OFFSET];
    ql_span inside;
    const bool carries = ql_unwrap(text, "carry", &inside);
    if (!ql_is_int(carries ? inside : text, &zero->offset) || abs(zero->offset) > most)
        return ql_bad_value(settings, QL_KEY_ZERO_OFFSET,
                            "expected N or carry(N), with a whole number from %d to %d", -most,
                            most);
    /* Values that straddle units are offset one by one. */
    zero->carries = carries && zero->offset != 0 && 8 * format->unit_bytes % format->bits == 0;
    return true;
}

bool ql_read_zero_layout(const ql_settings *settings, ql_format *format) {
    ql_field_format *zero = &format->field[QLOOM_ZERO];
    const bool has_order =
        ql_has(settings, QL_KEY_ZERO_ORDER) && !ql_is(settings->value[QL_KEY_ZERO_ORDER], "plain");
    if (!read_offset(settings, format)) return false;
    if (zero->placement != QL_PACKED && (has_order || zero->offset != 0))
        return ql_bad_value(settings, has_order ? QL_KEY_ZERO_ORDER : QL_KEY_ZERO_OFFSET,
                            "only packed zero points have one; use zero=int and store=u32, or %s",
                            has_order ? "zero_order=plain" : "zero_offset=0");
    if (has_order && !read_order(settings, zero, 8 * format->unit_bytes)) return false;
    return !(zero->carries && zero->reordered) ||
           ql_bad_value(settings, QL_KEY_ZERO_ORDER,
                        "an offset that carries needs the plain order; add zero_offset=%d",
                        zero->offset);
}

void ql_print_zero_layout(ql_writer *out, const ql_format *format, bool is_key) {
    const ql_field_format *zero = &format->field[QLOOM_ZERO];
    if (zero->carries && !is_key)
        ql_print(out, ",zero_offset=carry(%d)", zero->offset);
    else if (zero->offset != 0)
        ql_print(out, ",zero_offset=%d", zero->offset);
    if (!zero->reordered) return;
    for (int place = 0; place < 8 * format->unit_bytes / zero->bits; place++) {
        int index = 0;
        while (zero->place[index] != place) index++;
        ql_print(out, "%s%d", place == 0 ? ",zero_order=" : ":", index);
    }
}
