/* The language of schemes, as a grammar to draw from. Not all that it makes is valid. */
#include <stdlib.h>

#include "draw.h"

/* " | " parts the choices, "_" is nothing, and repeating a choice makes it likelier. Deep in a
 * formula, a rule keeps to the choices before its " ~ ". */
typedef struct rule {
    const char *name, *choices;
} rule;

// clang-format off
#define OPERATIONS(v, condition) \
    "(" v " $operator " v ") | (" v " $operator $B) | ($B $operator " v ") | " \
    "(" v " $operator $number) | (" v " * $B + $B) | $unary(" v ") | $unary(" v ") | " \
    "$rounding(" v ") | $cast(" v ") | $binary(" v ", " v ") | $binary($B, " v ") | " \
    "clamp(" v ", $B, $B) | (" condition " ? " v " : " v ") | (" condition " ? $B : " v ")"

static const rule rules[] = {
    /* ---- Keys ---- */
    {"element", "bits=$width | bits=$width | bits=$width | bits=$width | bits=4 | bits=8 | "
                "bits=$wide | bits=2,signed=false,range=0:2,offset=1 | element=$minifloat | "
                "element=$table"},
    {"width", "1 | 2 | 3 | 4 | 5 | 6 | 7 | 8"},
    {"wide", "9 | 10 | 11 | 12 | 13 | 14 | 15 | 16"},
    {"minifloat", "e4m3 | e5m2 | e2m1 | e2m3 | e3m2"},
    {"table", "nf4 | nf4,levels=int8 | table,bits=$width | table($levels) | "
              "table($levels:$levels) | "
              "table($levels:$levels:$levels:$levels:$levels:$levels),levels=int8 | apot(4:2) | "
              "apot(3:1) | apot(2:2),signed=false | apot(6:2),signed=false"},
    {"levels", "$level:$level | $level:$level:$level | $level:$level:$level:$level:$level"},
    {"level", "0 | $width | -$width | 0.$width | -0.$width | $wide | -$width$width"},
    {"sign", "_ | ,signed=false"},
    {"range", "_ | _ | _ | ,range=full | ,range=narrow | ,range=$width:$wide | "
              ",range=-$width:$width | ,range=0:$width | ,range=-$wide:-$width | "
              ",offset=$width | ,offset=0 | ,offset=-$width | ,offset=$width$width | "
              ",offset=$width$wide$width"},
    {"block", ",block=$length | ,block=$length | ,block=$length | ,block=$length | "
              ",block=$length | ,block=$length | ,block=$width | _ | ,block=token | "
              ",block=channel | ,block=map | ,block=$width x $length"},
    {"length", "4 | 8 | 16 | 16 | 32 | 32 | 64 | 128 | 256 | $wide | $width$width | 24 | 48 | "
               "96 | $width$width$width"},
    {"axis", "_ | _ | _ | _ | ,axis=0 | ,axis=0 | ,axis=1 | ,axis=-2 | ,axis=flat | ,axis=0:1"},
    {"pack_axis", "_ | _ | _ | _ | _ | _ | ,pack_axis=0 | ,pack_axis=-1 | ,pack_axis=flat"},
    {"scale", "_ | ,scale=f16 | ,scale=f16 | ,scale=bf16 | ,scale=f64 | ,scale=e4m3 | "
              ",scale=e8m0 | ,scale=input | ,scale=($inner) | ,scale=($inner,block=$group) | "
              ",scale=($inner,block=2),zero=bias($inner,block=2) | "
              ",scale=($inner,block=8),zero=bias($inner,block=8) | "
              ",scale=($inner),zero=bias($inner)"},
    {"inner", "element=e4m3,scale=$outer | bits=$width,scale=$outer | bits=$width,store=native | "
              "bits=$width,signed=false,scale=$outer | bits=$width,signed=false,offset=$width"},
    {"group", "2 | 4 | 8 | $width | $wide | $length"},
    {"outer", "f32 | f16 | bf16"},
    {"zero", "_ | _ | _ | _ | ,zero=int | ,zero=int | ,zero=int($integer) | ,zero=float | "
             ",zero=bias"},
    {"integer", "i8 | u8 | i16 | u16 | i32 | i64"},
    {"sum", "_ | _ | _ | _ | _ | ,sum=$outer"},
    {"search", "_ | _ | _ | _ | _ | _ | ,search=$width"},
    {"rarity", "_ | _ | _ | _ | _ | _ | ,input=$outer | ,tail=refuse | ,min_rank=3"},
    {"store", "_ | _ | ,store=u32 | ,store=native | ,store=block"},
    {"geometry", ",axis=$any_axis | ,axis=$any_axis,pack_axis=$any_axis | $block,axis=$any_axis"},
    {"any_axis", "0 | 0 | -1 | -1 | 1 | -2 | 2 | flat"},
    {"change", ",$element | ,signed=true | $sign | $range | $range | $block | $scale | $scale | "
               "$zero | $sum | $search | $store | $tame_decode"},
    {"zero_layout", "_ | ,zero_offset=$width | ,zero_order=1:0 | ,zero_order=2:0:3:1 | "
                    ",zero_offset=-1,zero_order=0:2:4:6:1:3:5:7 | ,zero_offset=carry(-1)"},

    /* ---- Formulas. S and B are of blocks, E of elements, and T of those in a trial. ---- */
    {"recipe", ",recipe=($outer_scale$own_scale$own_zero$own_q$own_rest)"},
    {"outer_scale", "_ | _ | _ | scale_scale = shared(f32($S)) / $wide; "},
    {"own_scale", "_ | scale = $S;  | scale = $S / highest;  | scale = $S / $wide;  | "
                  "scale = $best; "},
    {"own_zero", "_ | _ | zero = $B; "},
    {"own_q", "_ | q = $E;  | q = $rounding($E);  | q = $code;  | q = $rounding($E) + $B; "},
    {"own_rest", "_ | _ | y = $E | y = $E; dx = $C ? g : $E | dx = g * $E | sum = $B | "
                 "y = $cast(decode(q) $operator $E); dx = in_range ? $unary(g) : $B | "
                 "dmin = $C ? g : 0; dmax = $C ? 0 : -g"},
    {"S", "amax | ext | (max - min) | $statistic ~ $statistic | ranged($S, $S) | "
          "($S $operator $number) | $cast($S) | $unary($S) | $binary($S, $S) | "
          "($S $comparison $S ? $S : $number)"},
    {"statistic", "min | max | $reduction($raw) | (total($raw * $number) / n) | "
                  "(sum(w * $raw) / block) ~ max(abs(x - f32($S))) | shared(f32($S))"},
    {"reduction", "min | max | ext"},
    {"raw", "x | abs(x) ~ $unary($raw) | $rounding($raw) | ($raw $operator $number) | "
            "($raw $operator $raw) | $binary($raw, $number) | f32($cast($raw)) | "
            "($raw $comparison $number ? $raw : $number)"},
    {"best", "best(sum(f32($T)), $tried) | "
             "best(sum(w * abs(x - f32($tried * $rounding($T)))), $tried) | "
             "best($unary($tried) - sum(f32($T)), $tried + sum(f32($T)))"},
    {"tried", "(amax / ($wide + trial(3))) | ($S * (trial(3) + $number))"},
    {"T", "(x / $tried) | (w * x) ~ ($T $operator $T) | $unary($T) | $rounding($T) | $cast($T) | "
          "($T $comparison $tried ? $T : $S) | $binary($T, $number) | level(encode($T))"},
    {"B", "scale | stored(scale) | amax | min | $number | $number | $number | $constant ~ n | "
          "stored(zero) | $S | "
          OPERATIONS("$B", "$B $comparison $B")},
    {"E", "x | (x / scale) | (x / stored(scale)) | (x * (1 / scale)) ~ (x / scale) | "
          "level($code) | decode($code) | $code | "
          OPERATIONS("$E", "$C")},
    {"code", "encode($E) | encode($E) | encode($rounding($E)) | nearest($E, $B)"},
    {"C", "($E $comparison $B) | ($B $comparison $B) ~ ($E $comparison $E) | !$C | ($C && $C) | "
          "($C || $C)"},
    {"operator", "+ | - | * | /"},
    {"comparison", "< | <= | > | >= | == | !="},
    {"unary", "- | - | abs | sqrt | binade | finite"},
    {"rounding", "even | away | trunc | floor | ceil"},
    {"cast", "f32 | f64 | f64 | f16 | bf16 | e4m3 | e8m0 | input"},
    {"binary", "min | max | copysign"},
    {"number", "0 | 1 | -1 | 0.5 | 2 | $width | -$width | $width.5 | 0.$width | $wide | $extreme"},
    {"extreme", "-0 | 1e-7 | 0x1p-126 | 1e-40 | 0x1p23 | 3e9 | 1e38 | inf | -inf | nan"},
    {"constant", "lo | hi | lowest | highest | offset | scale_cap | value_cap"},

    /* ---- Decoding. A product's error bound holds for the tame ones. ---- */
    {"decode", "_ | ,decode=($affine) | $tame_decode"},
    {"affine", "level | (level * scale) ~ ($affine $operator $P) | ($affine $operator $P) | "
               "($P - $affine) | ($P * $affine) | ($affine + $affine) | $cast($affine) | "
               "-$affine | ($P $comparison $P ? $affine : $affine)"},
    {"P", "scale | zero | $number ~ scale_scale | ($P $operator $P) | $unary($P) | $cast($P)"},
    {"tame_decode", "_ | _ | _ | ,decode=(level / (scale == 0 ? 1 : scale)) | "
                    ",decode=((level - $width) * scale) | "
                    ",decode=((level + 0.5) * scale * $width) | ,decode=(scale * level - zero) | "
                    ",decode=($outer((zero - level) * scale)) | "
                    ",decode=(-level * scale * scale_scale)"},
};
// clang-format on

static const char *find_choices(const char *name, size_t length) {
    for (const rule *each = rules; each < rules + QL_COUNT_OF(rules); each++)
        if (strlen(each->name) == length && memcmp(each->name, name, length) == 0)
            return each->choices;
    abort();
}

static ql_span choose(const char *text, bool is_deep, ql_dice *dice) {
    enum { MOST_CHOICES = 32 };
    ql_span choices[MOST_CHOICES];
    int count = 0;
    for (const char *at = text;; at++) {
        const bool ends_leaves = strncmp(at, " ~ ", 3) == 0;
        if (*at && !ends_leaves && strncmp(at, " | ", 3) != 0) continue;
        choices[count++] = (ql_span){text + (*text == '_'), at};
        if (!*at || (ends_leaves && is_deep)) return choices[ql_roll(dice, count)];
        text = at + 3;
    }
}

static void expand(ql_writer *out, ql_span text, int depth, ql_dice *dice) {
    enum { DEEPEST = 5 };
    for (const char *mark; (mark = memchr(text.at, '$', (size_t)(text.end - text.at)));) {
        ql_print(out, "%.*s", (int)(mark - text.at), text.at);
        const size_t length = strspn(++mark, "abcdefghijklmnopqrstuvwxyz_BCEPST");
        const char *choices = find_choices(mark, length);
        const bool nests = strchr(choices, '~');
        const bool is_deep = nests && depth > ql_roll(dice, DEEPEST);
        expand(out, choose(choices, is_deep, dice), depth + nests, dice);
        text.at = mark + length;
    }
    ql_print(out, "%.*s", (int)(text.end - text.at), text.at);
}

void ql_draw_sentence(ql_writer *out, const char *sentence, ql_dice *dice) {
    expand(out, ql_span_of(sentence), 0, dice);
}
