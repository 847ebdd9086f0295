/* Draws valid schemes, a key at a time. */
#include "draw.h"

#include "batch.h"
#include "generator/on_demand.h"
#include "measure/check/shapes.h"

enum { TRIES = 8, UNTIL_VALID = INT32_MAX, THINNING = 5 };

/* A scheme is followed by others that lay it on other axes. They cost little to compile, and run
 * the codelets that it leaves idle. */
enum { FAMILY = 3 };

typedef struct draft {
    ql_writer out;
    qloom_scheme *scheme;
    ql_dice *dice;
} draft;

/* With tail=refuse, a scheme may parse and yet fit no tensor. */
static bool is_valid(qloom_scheme *scheme, const char *text) {
    qloom_shape shapes[QL_MAX_SHAPES];
    return qloom_scheme_parse(scheme, text, NULL) == QLOOM_OK &&
           ql_check_shapes(&ql_scheme_of(scheme)->format, (ql_random){0}, shapes) > 0;
}

/* Adds the sentence, or for NULL an explicit store, unless every try makes the scheme invalid. */
static void add(draft *self, const char *sentence, int tries) {
    ql_writer *out = &self->out;
    const size_t length = out->length;
    while (tries-- > 0) {
        if (sentence)
            ql_draw_sentence(out, sentence, self->dice);
        else
            ql_draw_store(out, ql_scheme_of(self->scheme), self->dice);
        qloom_scheme longer;
        if (out->length < out->capacity && is_valid(&longer, out->text)) {
            *self->scheme = longer;
            return;
        }
        out->text[out->length = length] = '\0';
    }
}

static void draw_scheme(draft *self, const char *formulas) {
    static const char *const keys[] = {"$sign",  "$range", "$block", "$axis",   "$pack_axis",
                                       "$scale", "$zero",  "$sum",   "$search", "$rarity"};
    add(self, "$element", UNTIL_VALID);
    for (size_t i = 0; i < QL_COUNT_OF(keys); i++) add(self, keys[i], 1);
    add(self, ql_rarely(self->dice, 2) ? NULL : "$store", TRIES);
    add(self, "$zero_layout", 1);
    add(self, ql_rarely(self->dice, 6) ? "" : formulas, TRIES);
}

void ql_draw_families(ql_batch *batch, size_t family, const char *formulas, const char *change,
                      ql_dice *dice) {
    for (size_t i = 0; i < QL_BATCH_SCHEMES; i++) {
        draft self = {ql_writer_on(batch->texts[i], sizeof batch->texts[i]), &batch->schemes[i],
                      dice};
        const size_t first = i - i % family;
        if (first == i) {
            draw_scheme(&self, formulas);
            continue;
        }
        ql_print(&self.out, "%s", batch->texts[first]);
        batch->schemes[i] = batch->schemes[first];
        add(&self, change, TRIES);
    }
}

static const struct theme {
    unsigned ops;
    const char *formulas;
} themes[] = {
    {1 << QLOOM_QUANTIZE, "$recipe"},
    {1 << QLOOM_QUANTIZE | 1 << QLOOM_DEQUANTIZE, "$decode"},
    {1 << QLOOM_CALIBRATE | 1 << QLOOM_FAKE_QUANT, "$decode$recipe"},
    {1 << QLOOM_FAKE_QUANT_GRAD, "$recipe"},
    {1 << QLOOM_PACK | 1 << QLOOM_UNPACK | 1 << QLOOM_DEQUANTIZE, "$decode"},
    {QL_MATMUL_OPS | 1 << QLOOM_DEQUANTIZE, "$tame_decode"},
};

void ql_draw_batch(ql_batch *batch, ql_dice dice) {
    const struct theme *theme = &QL_ROLL_FOR(&dice, themes);
    const qloom_type type = (qloom_type)ql_roll(&dice, QLOOM_BF16 + 1);
    batch->request = (ql_check_request){.type = theme->ops & QL_MATMUL_OPS ? QLOOM_F32 : type,
                                        .ops = theme->ops,
                                        .seed = ql_random_bits(&dice.random) >> 32,
                                        .thinning = THINNING};
    int isas = 1;
    while (ql_usable_isa((size_t)isas)) isas++;
    batch->isa = ql_usable_isa((size_t)ql_roll(&dice, isas));
    batch->optimization = ql_rarely(&dice, 16) ? "-O2" : "-O0";
    ql_draw_families(batch, FAMILY, theme->formulas, "$geometry", &dice);
}
