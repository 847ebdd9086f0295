/* What the names in a formula stand for. */
#include <math.h>

#include "scheme/formula.h"

/* Those from X on are for recipes alone. */
typedef enum builtin {
    BITS,
    LO,
    HI,
    OFFSET,
    BLOCK,
    INF,
    NOT_A_NUMBER,
    YES,
    NO,
    LEVEL,
    LOWEST,
    HIGHEST,
    X,
    G,
    W,
    N,
    MIN,
    MAX,
    AMAX,
    EXT,
    SCALE_CAP,
    ZERO_CAP,
    VALUE_CAP,
    SCALE_LOWEST,
    SCALE_HIGHEST,
    ZERO_LOWEST,
    ZERO_HIGHEST,
    SEARCH,
    IN_RANGE
} builtin;

static const char *const builtin_names[] = {"bits",
                                            "lo",
                                            "hi",
                                            "offset",
                                            "block",
                                            "inf",
                                            "nan",
                                            "true",
                                            "false",
                                            "level",
                                            "lowest",
                                            "highest",
                                            "x",
                                            "g",
                                            "w",
                                            "n",
                                            "min",
                                            "max",
                                            "amax",
                                            "ext",
                                            "scale_cap",
                                            "zero_cap",
                                            "value_cap",
                                            "scale_lowest",
                                            "scale_highest",
                                            "zero_lowest",
                                            "zero_highest",
                                            "search",
                                            "in_range",
                                            NULL};

bool ql_is_reserved(ql_span name) {
    return ql_find_word(name, builtin_names) >= 0 || ql_find_output(name) >= 0;
}

/* From the caller's min and max. */
static int given_statistic(ql_graph *graph, builtin which) {
    const int min = ql_leaf(graph, QL_OP_GIVEN, QL_VALUE_F32, QLOOM_MIN);
    const int max = ql_leaf(graph, QL_OP_GIVEN, QL_VALUE_F32, QLOOM_MAX);
    if (which == MIN || which == MAX) return which == MIN ? min : max;
    const int below = ql_unary(graph, QL_OP_ABS, min), above = ql_unary(graph, QL_OP_ABS, max);
    if (which == AMAX) return ql_binary(graph, QL_OP_MAX, below, above);
    return ql_select(graph, ql_binary(graph, QL_OP_LESS, below, above), max, min);
}

static int measured_statistic(ql_compiler *compiler, builtin which) {
    ql_graph *graph = &compiler->graph;
    const int x = ql_leaf(graph, QL_OP_ELEMENT, QL_VALUE_F32, 0);
    if (which == MIN) return ql_reduce(compiler, QL_OP_LEAST, x);
    if (which == MAX) return ql_reduce(compiler, QL_OP_GREATEST, x);
    if (which == EXT) return ql_reduce(compiler, QL_OP_EXTREME, x);
    /* A block of NaNs has an amax of 0. */
    const int greatest = ql_reduce(compiler, QL_OP_GREATEST, ql_unary(graph, QL_OP_ABS, x));
    return ql_binary(graph, QL_OP_MAX, greatest, ql_literal(graph, 0));
}

static int statistic(ql_compiler *compiler, builtin which) {
    const int given = given_statistic(&compiler->graph, which);
    return ql_if_given(&compiler->graph, QLOOM_MIN, given, measured_statistic(compiler, which));
}

/* A recipe that names a cap clamps to it, so a parameter that reaches it did not fit. */
static int note_cap(ql_compiler *compiler, qloom_field field, int cap) {
    if (ql_is_constant(&compiler->graph, cap))
        compiler->cap[field] = compiler->graph.node[cap].value;
    return cap;
}

static int builtin_value(ql_compiler *compiler, builtin which) {
    ql_graph *graph = &compiler->graph;
    const ql_scheme *scheme = compiler->scheme;
    switch (which) {
    case BITS: return ql_literal(graph, scheme->format.bits);
    case LO: return ql_literal(graph, scheme->lo);
    case HI: return ql_literal(graph, scheme->hi);
    case OFFSET: return ql_literal(graph, scheme->offset);
    case BLOCK: return ql_literal(graph, scheme->format.block * scheme->format.block_rows);
    case INF: return ql_literal(graph, INFINITY);
    case NOT_A_NUMBER: return ql_literal(graph, NAN);
    case YES:
    case NO: return ql_constant(graph, QL_VALUE_BOOL, which == YES);
    case LEVEL: return ql_mistake(compiler, "in a recipe, write level(q)");
    case LOWEST: return ql_lowest(compiler);
    case HIGHEST: return ql_highest(compiler);
    case X: return ql_leaf(graph, QL_OP_ELEMENT, QL_VALUE_F32, 0);
    case G: return ql_leaf(graph, QL_OP_GRADIENT, QL_VALUE_F32, 0);
    case W: return ql_leaf(graph, QL_OP_WEIGHT, QL_VALUE_F32, 0);
    case SCALE_LOWEST: return ql_literal(graph, scheme->nested[QLOOM_SCALE].lowest);
    case SCALE_HIGHEST: return ql_literal(graph, scheme->nested[QLOOM_SCALE].highest);
    case ZERO_LOWEST: return ql_literal(graph, scheme->nested[QLOOM_ZERO].lowest);
    case ZERO_HIGHEST: return ql_literal(graph, scheme->nested[QLOOM_ZERO].highest);
    case SEARCH: return ql_literal(graph, scheme->search);
    case N: return ql_leaf(graph, QL_OP_COUNT, QL_VALUE_F64, 0);
    case SCALE_CAP: return note_cap(compiler, QLOOM_SCALE, ql_scale_cap(compiler));
    case ZERO_CAP: return note_cap(compiler, QLOOM_ZERO, ql_literal(graph, ql_zero_cap(compiler)));
    case VALUE_CAP: return ql_literal(graph, ql_value_cap(compiler));
    case IN_RANGE: ql_output_value(compiler, QL_OUT_Q); return compiler->in_range;
    default: return statistic(compiler, which);
    }
}

/* An option, or one of its choices as in rule.ceil; QL_NO_NODE if the name is neither. */
QL_APART static int option_value(ql_compiler *compiler, ql_span name) {
    ql_span choice = name;
    const int index = ql_find_option(compiler->settings, ql_split(&choice, '.'));
    if (index < 0) return QL_NO_NODE;
    const ql_option *option = &compiler->settings->option[index];
    if (option->kind != QL_OPTION_CHOICE) {
        const int type = option->kind == QL_OPTION_FLAG ? QL_VALUE_BOOL : QL_UNTYPED;
        return choice.at ? QL_NO_NODE : ql_constant(&compiler->graph, type, option->number);
    }
    if (!ql_has_choice(option, choice))
        return ql_mistake(compiler, "write %s.CHOICE, with one of %s", ql_quote(option->name).text,
                          ql_quote(option->choices).text);
    return ql_constant(&compiler->graph, QL_VALUE_BOOL, ql_same(choice, option->chosen));
}

QL_APART static int decoding_value(ql_compiler *compiler, ql_span name) {
    const ql_decoding *decoding = compiler->source.decoding;
    const int which = ql_find_word(name, builtin_names), output = ql_find_output(name);
    if (which == LEVEL) return decoding->level;
    if (output >= 0 && output < QL_OUT_SUM && decoding->parameter[output] != QL_NO_NODE)
        return decoding->parameter[output];
    if (which >= 0 && which < (compiler->format.table_size > 0 ? LOWEST : X))
        return builtin_value(compiler, (builtin)which);
    return ql_mistake(compiler,
                      "'%s' is not known here; decoding sees only level, scale, zero or "
                      "bias, options and constants",
                      ql_quote(name).text);
}

QL_APART static int unknown_name(ql_compiler *compiler, ql_span name) {
    ql_guess guess = {.word = name};
    for (int i = 0; i < compiler->variable_count; i++)
        if (!compiler->variable[i].is_default) ql_offer(&guess, compiler->variable[i].name);
    for (int i = 0; i < compiler->settings->option_count; i++)
        ql_offer(&guess, compiler->settings->option[i].name);
    ql_offer_words(&guess, ql_output_names);
    ql_offer_words(&guess, builtin_names);
    return ql_unknown(compiler, "name", &guess, "assign it first, or declare it in options=(...)");
}

int ql_name_value(ql_compiler *compiler, ql_span name) {
    int value = compiler->source.is_default ? QL_NO_NODE : option_value(compiler, name);
    if (value != QL_NO_NODE) return value;
    if (compiler->source.decoding) return decoding_value(compiler, name);
    const int which = ql_find_word(name, builtin_names);
    if (which >= 0) return builtin_value(compiler, (builtin)which);
    value = ql_recall(compiler, name);
    return value != QL_NO_NODE ? value : unknown_name(compiler, name);
}
