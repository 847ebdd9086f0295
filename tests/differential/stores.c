/* Random explicit stores: pieces in any order of digits, forwards or backwards, with gaps. */
#include "draw.h"

typedef struct record {
    ql_writer *out;
    ql_dice *dice;
    int bits; /* placed so far */
} record;

static int draw_divisor(ql_dice *dice, int number) {
    int divisor = 1 + ql_roll(dice, number);
    while (number % divisor != 0) divisor--;
    return divisor;
}

static int draw_gap(ql_dice *dice, int grain) {
    return ql_rarely(dice, 6) ? grain * (1 + ql_roll(dice, 5)) : 0;
}

static void skip_to(record *self, int grain) {
    self->bits = (self->bits + grain - 1) / grain * grain + draw_gap(self->dice, grain);
}

/* `count` values of `width` bits, each starting on a multiple of `grain` bits. */
static void draw_piece(record *self, int count, int width, int grain) {
    enum { DIGITS = 3 };
    ql_dice *dice = self->dice;
    int radix[DIGITS], stride[DIGITS];
    for (int digit = 0; digit < DIGITS; digit++)
        count /= radix[digit] = digit == DIGITS - 1 ? count : draw_divisor(dice, count);

    skip_to(self, ql_rarely(dice, 4) ? grain : 8);
    int start = self->bits, extent = width + draw_gap(dice, grain);
    const int innermost = ql_roll(dice, DIGITS), turn = 1 + ql_roll(dice, DIGITS - 1);
    for (int i = 0; i < DIGITS; i++) {
        const int digit = (innermost + i * turn) % DIGITS;
        const bool backwards = ql_rarely(dice, 6);
        stride[digit] = backwards ? -extent : extent;
        if (backwards) start += (radix[digit] - 1) * extent;
        extent = extent * radix[digit] + draw_gap(dice, grain) * ql_rarely(dice, 3);
    }
    self->bits += extent;
    ql_print(self->out, "%d@%d.%d(%d:%d,%d:%d,%d:%d)", width, start / 8, start % 8, radix[0],
             stride[0], radix[1], stride[1], radix[2], stride[2]);
}

static void draw_whole(record *self, int count, int width) {
    draw_piece(self, count, width, 8);
}

static void draw_slices(record *self, int count, int width) {
    while (width > 0) {
        const int part = ql_rarely(self->dice, 2) ? 1 + ql_roll(self->dice, width) : width;
        draw_piece(self, count, part, 1);
        if ((width -= part) > 0) ql_print(self->out, "+");
    }
}

static void draw_digits(record *self, int count, int width) {
    int digits = 1 + ql_roll(self->dice, QL_TERNARY_DIGITS);
    while (count % digits != 0) digits--;
    skip_to(self, 8);
    if (ql_rarely(self->dice, 2))
        ql_print(self->out, "8@%d(%d:0,%d:8)", self->bits / 8, digits, count / digits);
    else
        ql_print(self->out, "8@%d(%d:8,%d:0)", self->bits / 8, count / digits, digits);
    self->bits += count / digits * width;
}

typedef void run_drawer(record *self, int count, int width);

static void draw_part(record *self, const char *name, run_drawer *draw, int count, int width) {
    ql_print(self->out, "%s=", name);
    if (count > 1 && ql_rarely(self->dice, 4)) {
        const int first = ql_rarely(self->dice, 2) ? count / 2 : 1 + ql_roll(self->dice, count - 1);
        draw(self, first, width);
        ql_print(self->out, "|");
        count -= first;
    }
    draw(self, count, width);
    ql_print(self->out, ";");
}

static void draw_codes(record *self, const ql_scheme *scheme, int codes) {
    if (scheme->hi == 2 && scheme->format.bits == 2 && !ql_rarely(self->dice, 4)) {
        ql_print(self->out, "base=3;");
        draw_part(self, "codes", draw_digits, codes, 8);
        return;
    }
    draw_part(self, "codes", draw_slices, codes, scheme->format.bits);
    const int run = 4 << ql_roll(self->dice, 4);
    if (scheme->format.bits == 8 && codes % run == 0 && ql_rarely(self->dice, 2))
        draw_part(self, "code_sums", draw_whole, codes / run, 16);
}

static void draw_field(record *self, const ql_scheme *scheme, qloom_field field, int codes) {
    const ql_field_format *stored = &scheme->format.field[field];
    const bool is_cut = ql_is_nested(scheme, field) && stored->type != QLOOM_E4M3;
    if (stored->placement == QL_ABSENT || stored->per_tensor || ql_rarely(self->dice, 5)) return;
    if (!is_cut && stored->bits % 8 != 0) return;
    draw_part(self, qloom_field_name(field), is_cut ? draw_slices : draw_whole,
              codes / scheme->format.block / (stored->shared_by ? stored->shared_by : 1),
              stored->bits);
}

void ql_draw_store(ql_writer *out, const ql_scheme *scheme, ql_dice *dice) {
    static const int lengths[] = {1, 2, 3, 4, 5, 8, 10, 12, 16, 21, 32, 32, 48, 64, 100, 128, 256};
    static const qloom_field fields[] = {QLOOM_SCALE, QLOOM_ZERO, QLOOM_SCALE_SCALE,
                                         QLOOM_ZERO_SCALE, QLOOM_SUM};
    const ql_format *format = &scheme->format;
    const int shared_by = format->field[QLOOM_SCALE_SCALE].shared_by;
    const int group = format->block * (shared_by ? shared_by : 1);
    const bool has_inline =
        format->blocking == QL_BLOCK_RUN && group <= QL_MAX_RECORD_CODES && !ql_rarely(dice, 4);
    int codes = has_inline ? group : QL_ROLL_FOR(dice, lengths);
    if (has_inline && ql_rarely(dice, 2)) codes *= 1 + ql_roll(dice, 4);
    if (codes > QL_MAX_RECORD_CODES) codes = group;

    record self = {out, dice, 0};
    ql_print(out, ",store=(");
    const int before_codes = ql_roll(dice, QL_COUNT_OF(fields));
    for (int i = 0; i < (int)QL_COUNT_OF(fields); i++) {
        if (i == before_codes) draw_codes(&self, scheme, codes);
        if (has_inline) draw_field(&self, scheme, fields[i], codes);
    }
    const int unit = ql_rarely(dice, 3) ? 16 << ql_roll(dice, 2) : 8;
    skip_to(&self, unit);
    ql_print(out, "unit=u%d;bytes=%d)", unit, self.bits / 8);
}
