/* The language of schemes, as a grammar to draw from. Not all that it makes is valid. */
#include <stdlib.h>

#include "draw.h"

enum { MOST_CHOICES = 48, DEEPEST = 5 };

/* Deep in a formula, a rule keeps to its first `leaves` choices. Repeating one makes it likelier.
 */
typedef struct rule {
    const char *name;
    int leaves;
    const char *choices[MOST_CHOICES];
} rule;

/* The same operators serve values of blocks, of elements and of trials. */
#define OPERATIONS(v, condition)                                                                   \
    "(" v " $operator " v ")", "(" v " $operator $B)", "($B $operator " v ")",                     \
        "(" v " $operator $number)", "(" v " * $B + $B)", "$unary(" v ")", "$unary(" v ")",        \
        "$rounding(" v ")", "$cast(" v ")", "$binary(" v ", " v ")", "$binary($B, " v ")",         \
        "clamp(" v ", $B, $B)", "(" condition " ? " v " : " v ")", "(" condition " ? $B : " v ")"

static const rule rules[] = {
    /* ---- Keys ---- */
    {"element",
     0,
     {"bits=$width", "bits=$width", "bits=$width", "bits=$width", "bits=4", "bits=8", "bits=$wide",
      "bits=2,signed=false,range=0:2,offset=1", "element=$minifloat", "element=$table"}},
    {"width", 0, {"1", "2", "3", "4", "5", "6", "7", "8"}},
    {"wide", 0, {"9", "10", "11", "12", "13", "14", "15", "16"}},
    {"minifloat", 0, {"e4m3", "e5m2", "e2m1", "e2m3", "e3m2"}},
    {"table",
     0,
     {"nf4", "nf4,levels=int8", "table,bits=$width", "table($levels)", "table($levels:$levels)",
      "table($levels:$levels:$levels:$levels:$levels:$levels),levels=int8", "apot(4:2)",
      "apot(3:1)", "apot(2:2),signed=false", "apot(6:2),signed=false"}},
    {"levels", 0, {"$level:$level", "$level:$level:$level", "$level:$level:$level:$level:$level"}},
    {"level", 0, {"0", "$width", "-$width", "0.$width", "-0.$width", "$wide", "-$width$width"}},
    {"sign", 0, {"", ",signed=false"}},
    {"range",
     0,
     {"", "", "", ",range=full", ",range=narrow", ",range=$width:$wide", ",range=-$width:$width",
      ",range=0:$width", ",range=-$wide:-$width", ",offset=$width", ",offset=0", ",offset=-$width",
      ",offset=$width$width", ",offset=$width$wide$width"}},
    {"block",
     0,
     {",block=$length", ",block=$length", ",block=$length", ",block=$length", ",block=$length",
      ",block=$length", ",block=$width", "", ",block=token", ",block=channel", ",block=map",
      ",block=$width x $length"}},
    {"length",
     0,
     {"4", "8", "16", "16", "32", "32", "64", "128", "256", "$wide", "$width$width", "24", "48",
      "96", "$width$width$width"}},
    {"axis",
     0,
     {"", "", "", "", ",axis=0", ",axis=0", ",axis=1", ",axis=-2", ",axis=flat", ",axis=0:1"}},
    {"pack_axis", 0, {"", "", "", "", "", "", ",pack_axis=0", ",pack_axis=-1", ",pack_axis=flat"}},
    {"scale",
     0,
     {"", ",scale=f16", ",scale=f16", ",scale=bf16", ",scale=f64", ",scale=e4m3", ",scale=e8m0",
      ",scale=input", ",scale=($inner)", ",scale=($inner,block=$group)",
      ",scale=($inner,block=2),zero=bias($inner,block=2)",
      ",scale=($inner,block=8),zero=bias($inner,block=8)", ",scale=($inner),zero=bias($inner)"}},
    {"inner",
     0,
     {"element=e4m3,scale=$outer", "bits=$width,scale=$outer", "bits=$width,store=native",
      "bits=$width,signed=false,scale=$outer", "bits=$width,signed=false,offset=$width"}},
    {"group", 0, {"2", "4", "8", "$width", "$wide", "$length"}},
    {"outer", 0, {"f32", "f16", "bf16"}},
    {"zero",
     0,
     {"", "", "", "", ",zero=int", ",zero=int", ",zero=int($integer)", ",zero=float",
      ",zero=bias"}},
    {"integer", 0, {"i8", "u8", "i16", "u16", "i32", "i64"}},
    {"sum", 0, {"", "", "", "", "", ",sum=$outer"}},
    {"search", 0, {"", "", "", "", "", "", ",search=$width"}},
    {"rarity", 0, {"", "", "", "", "", "", ",input=$outer", ",tail=refuse", ",min_rank=3"}},
    {"store", 0, {"", "", ",store=u32", ",store=native", ",store=block"}},
    {"geometry",
     0,
     {",axis=$any_axis", ",axis=$any_axis,pack_axis=$any_axis", "$block,axis=$any_axis"}},
    {"any_axis", 0, {"0", "0", "-1", "-1", "1", "-2", "2", "flat"}},
    {"zero_layout",
     0,
     {"", ",zero_offset=$width", ",zero_order=1:0", ",zero_order=2:0:3:1",
      ",zero_offset=-1,zero_order=0:2:4:6:1:3:5:7"}},

    /* ---- Formulas: B is a value of a block, E of an element, and T of an element in a trial ----
     */
    {"recipe", 0, {",recipe=($outer_scale$own_scale$own_zero$own_q$own_rest)"}},
    {"outer_scale", 0, {"", "", "", "scale_scale = shared(f32($S)) / $wide; "}},
    {"own_scale",
     0,
     {"", "scale = $S; ", "scale = $S / highest; ", "scale = $S / $wide; ", "scale = $best; "}},
    {"own_zero", 0, {"", "", "zero = $B; "}},
    {"own_q",
     0,
     {"", "q = $E; ", "q = $rounding($E); ", "q = $code; ", "q = $rounding($E) + $B; "}},
    {"own_rest",
     0,
     {"", "", "y = $E", "y = $E; dx = $C ? g : $E", "dx = g * $E", "sum = $B",
      "y = $cast(decode(q) $operator $E); dx = in_range ? $unary(g) : $B",
      "dmin = $C ? g : 0; dmax = $C ? 0 : -g"}},
    {"S",
     4,
     {"amax", "ext", "(max - min)", "$statistic", "$statistic", "ranged($S, $S)",
      "($S $operator $number)", "$cast($S)", "$unary($S)", "$binary($S, $S)",
      "($S $comparison $S ? $S : $number)"}},
    {"statistic",
     5,
     {"min", "max", "$reduction($raw)", "(total($raw * $number) / n)", "(sum(w * $raw) / block)",
      "max(abs(x - f32($S)))", "shared(f32($S))"}},
    {"reduction", 0, {"min", "max", "ext"}},
    {"raw",
     2,
     {"x", "abs(x)", "$unary($raw)", "$rounding($raw)", "($raw $operator $number)",
      "($raw $operator $raw)", "$binary($raw, $number)", "f32($cast($raw))",
      "($raw $comparison $number ? $raw : $number)"}},
    {"best",
     0,
     {"best(sum(f32($T)), $tried)", "best(sum(w * abs(x - f32($tried * $rounding($T)))), $tried)",
      "best($unary($tried) - sum(f32($T)), $tried + sum(f32($T)))"}},
    {"tried", 0, {"(amax / ($wide + trial(3)))", "($S * (trial(3) + $number))"}},
    {"T",
     2,
     {"(x / $tried)", "(w * x)", "($T $operator $T)", "$unary($T)", "$rounding($T)", "$cast($T)",
      "($T $comparison $tried ? $T : $S)", "$binary($T, $number)", "level(encode($T))"}},
    {"B",
     8,
     {"scale", "stored(scale)", "amax", "min", "$number", "$number", "$number", "$constant", "n",
      "stored(zero)", "$S", OPERATIONS("$B", "$B $comparison $B")}},
    {"E",
     4,
     {"x", "(x / scale)", "(x / stored(scale))", "(x * (1 / scale))", "(x / scale)", "level($code)",
      "decode($code)", "$code", OPERATIONS("$E", "$C")}},
    {"code", 0, {"encode($E)", "encode($E)", "encode($rounding($E))", "nearest($E, $B)"}},
    {"C",
     2,
     {"($E $comparison $B)", "($B $comparison $B)", "($E $comparison $E)", "!$C", "($C && $C)",
      "($C || $C)"}},
    {"operator", 0, {"+", "-", "*", "/"}},
    {"comparison", 0, {"<", "<=", ">", ">=", "==", "!="}},
    {"unary", 0, {"-", "-", "abs", "sqrt", "binade", "finite"}},
    {"rounding", 0, {"even", "away", "trunc", "floor", "ceil"}},
    {"cast", 0, {"f32", "f64", "f64", "f16", "bf16", "e4m3", "e8m0", "input"}},
    {"binary", 0, {"min", "max", "copysign"}},
    {"number",
     0,
     {"0", "1", "-1", "0.5", "2", "$width", "-$width", "$width.5", "0.$width", "$wide",
      "$extreme"}},
    {"extreme",
     0,
     {"-0", "1e-7", "0x1p-126", "1e-40", "0x1p23", "3e9", "1e38", "inf", "-inf", "nan"}},
    {"constant", 0, {"lo", "hi", "lowest", "highest", "offset", "scale_cap", "value_cap"}},

    /* ---- Decoding. A product's error bound holds for the tame ones. ---- */
    {"decode", 0, {"", ",decode=($affine)", "$tame_decode"}},
    {"affine",
     2,
     {"level", "(level * scale)", "($affine $operator $P)", "($affine $operator $P)",
      "($P - $affine)", "($P * $affine)", "($affine + $affine)", "$cast($affine)", "-$affine",
      "($P $comparison $P ? $affine : $affine)"}},
    {"P",
     3,
     {"scale", "zero", "$number", "scale_scale", "($P $operator $P)", "$unary($P)", "$cast($P)"}},
    {"tame_decode",
     0,
     {"", "", "", ",decode=(level / scale)", ",decode=((level - $width) * scale)",
      ",decode=((level + 0.5) * scale * $width)", ",decode=(scale * level - zero)",
      ",decode=($outer((zero - level) * scale))", ",decode=(-level * scale * scale_scale)"}},
};

static const rule *find_rule(const char *name, size_t length) {
    for (const rule *each = rules; each < rules + QL_COUNT_OF(rules); each++)
        if (strlen(each->name) == length && memcmp(each->name, name, length) == 0) return each;
    abort();
}

static void expand(ql_writer *out, const char *text, int depth, ql_dice *dice) {
    for (const char *mark; (mark = strchr(text, '$'));) {
        ql_print(out, "%.*s", (int)(mark - text), text);
        const size_t length = strspn(++mark, "abcdefghijklmnopqrstuvwxyz_BCEPST");
        const rule *named = find_rule(mark, length);
        int count = named->leaves;
        if (count == 0 || depth <= ql_roll(dice, DEEPEST))
            while (named->choices[count]) count++;
        expand(out, named->choices[ql_roll(dice, count)], depth + (named->leaves > 0), dice);
        text = mark + length;
    }
    ql_print(out, "%s", text);
}

void ql_draw_sentence(ql_writer *out, const char *sentence, ql_dice *dice) {
    expand(out, sentence, 0, dice);
}
