/* The functions that a formula may call. */
#include "scheme/formula.h"

/* `detail` is the table's: an operator or a type. Every argument is a number. */
typedef int function(ql_compiler *compiler, int detail, const int *arguments);

static int unary(ql_compiler *compiler, int op, const int *arguments) {
    return ql_unary(&compiler->graph, (ql_operator)op, arguments[0]);
}

static int binary(ql_compiler *compiler, int op, const int *arguments) {
    return ql_binary(&compiler->graph, (ql_operator)op, arguments[0], arguments[1]);
}

static int cast(ql_compiler *compiler, int type, const int *arguments) {
    if (type < 0 && compiler->source.decoding) compiler->decode_uses_input = true;
    return ql_cast(&compiler->graph, arguments[0], type < 0 ? compiler->input : (qloom_type)type);
}

int ql_add_stage(ql_compiler *compiler, ql_operator op, int type, int a, int b) {
    ql_graph *graph = &compiler->graph;
    if (graph->node[a].type != QL_VALUE_F32)
        return ql_mistake(compiler, "a reduction takes an f32; wrap its argument in f32(...)");
    const int trials =
        b == QL_NO_NODE ? 0 : ql_common_trials(graph->facts[a].trials, graph->facts[b].trials);
    const int node = ql_add_node(graph, op, type, trials, a, b, QL_NO_NODE);
    if (graph->facts[node].stage <= QL_MAX_STAGES) return node;
    return ql_mistake(compiler, "reductions may depend on each other only %d deep", QL_MAX_STAGES);
}

int ql_reduce(ql_compiler *compiler, ql_operator op, int value) {
    ql_graph *graph = &compiler->graph;
    if (graph->node[value].scope != QL_SCOPE_ELEMENT || graph->facts[value].uses_gradient)
        return ql_mistake(compiler, "a reduction needs a value that depends on x, and not on g");
    if (!ql_is_settled(compiler, value)) return ql_literal(graph, 0);
    return ql_add_stage(compiler, op, op == QL_OP_TOTAL ? QL_VALUE_F64 : QL_VALUE_F32, value,
                        QL_NO_NODE);
}

static int shared(ql_compiler *compiler, int op, const int *arguments) {
    ql_graph *graph = &compiler->graph;
    const int value = arguments[0];
    if (!ql_is_nested(compiler->scheme, QLOOM_SCALE))
        return ql_mistake(compiler, "shared() needs a nested scale, as in scale=(bits=8,block=8)");
    if (!ql_is_settled(compiler, value)) return ql_literal(graph, 0);
    if (graph->node[value].scope != QL_SCOPE_BLOCK)
        return ql_mistake(compiler, "shared() takes a value of each block, such as amax");
    return ql_add_stage(compiler, (ql_operator)op, QL_VALUE_F32, value, QL_NO_NODE);
}

static int search(ql_compiler *compiler, int op, const int *arguments) {
    if (op == QL_OP_BEST) return ql_best(compiler, arguments[0], arguments[1]);
    return op == QL_OP_SUM ? ql_sum(compiler, arguments[0]) : ql_trial(compiler, arguments[0]);
}

static int reduce(ql_compiler *compiler, int op, const int *arguments) {
    return ql_reduce(compiler, (ql_operator)op, arguments[0]);
}

static int nearest(ql_compiler *compiler, const int *arguments) {
    ql_graph *graph = &compiler->graph;
    if (compiler->scheme->level_count == 0 || compiler->scheme->grid)
        return ql_mistake(compiler, "nearest() is for tables and APoT; use encode(v / scale)");
    if (graph->node[arguments[1]].scope == QL_SCOPE_ELEMENT)
        return ql_mistake(compiler, "the scale in nearest() must be the same for a whole block");
    const int value = ql_convert(graph, arguments[0], QL_VALUE_F32);
    const int scale = ql_convert(graph, arguments[1], QL_VALUE_F32);
    return ql_add_node(graph, QL_OP_NEAREST, QL_VALUE_F32, 0, value, scale, QL_NO_NODE);
}

static int stored(ql_compiler *compiler, int value) {
    for (ql_finishing output = 0; output < QL_OUT_Q; output++)
        if (value == compiler->output[output]) return ql_stored_value(compiler, output);
    return ql_mistake(compiler, "write stored(scale), stored(zero) or stored(bias)");
}

/* Each call reads the decode formula again, so without a limit time would be quadratic. */
static int decode(ql_compiler *compiler, int level) {
    if (!compiler->source.is_default && ++compiler->decode_calls > QL_MAX_DECODE_CALLS)
        return ql_mistake(compiler, "the limit is %d calls of decode(); keep one in a variable",
                          QL_MAX_DECODE_CALLS);
    ql_decoding decoding = {.level = level};
    for (ql_finishing output = 0; output < QL_OUT_SUM; output++)
        decoding.parameter[output] = output <= QL_OUT_ZERO || ql_has_parameter(compiler, output)
                                         ? ql_stored_value(compiler, output)
                                         : QL_NO_NODE;
    return ql_decode(compiler, decoding);
}

/* v, or if its magnitude is below `small`, the next multiple of `tick` away from 0. */
static int lift(ql_compiler *compiler, int rounding, const int *arguments) {
    ql_graph *graph = &compiler->graph;
    const int value = arguments[0], tick = arguments[1], small = arguments[2];
    const int size = ql_unary(graph, QL_OP_ABS, value);
    const int exact = ql_binary(graph, QL_OP_DIV, size, tick);
    const int ticks = ql_unary(graph, (ql_operator)rounding, exact);
    const int lifted =
        ql_binary(graph, QL_OP_COPYSIGN, ql_binary(graph, QL_OP_MUL, ticks, tick), value);
    return ql_select(graph, ql_binary(graph, QL_OP_LESS, size, small), lifted, value);
}

enum { CLAMP, FINITE, RANGED, ENCODE, NEAREST, LEVEL, DECODE, STORED };

static int special(ql_compiler *compiler, int which, const int *arguments) {
    ql_graph *graph = &compiler->graph;
    const int first = arguments[0];
    switch (which) {
    case CLAMP: return ql_clamp(graph, first, arguments[1], arguments[2]);
    case FINITE:
        return ql_binary(graph, QL_OP_ADD, first, ql_binary(graph, QL_OP_SUB, first, first));
    case RANGED: return ql_if_given(graph, QLOOM_MIN, first, arguments[1]);
    case ENCODE:
        if (compiler->scheme->grid && graph->node[first].scope != QL_SCOPE_ELEMENT)
            return ql_mistake(compiler, "a grid encodes vectors, so the value must depend on x");
        return ql_encode(compiler, first);
    case NEAREST: return nearest(compiler, arguments);
    case STORED: return stored(compiler, first);
    default: break;
    }
    if (!ql_is_code(compiler, first))
        return ql_mistake(compiler, "only a code has a level: q, encode(...) or nearest(...)");
    const int level = ql_level(compiler, first);
    return which == LEVEL ? level : decode(compiler, level);
}

static const struct {
    const char *name;
    function *apply;
    int detail, arguments;
    bool recipe_only;
} functions[] = {
    {"abs", unary, QL_OP_ABS, 1, false},
    {"sqrt", unary, QL_OP_SQRT, 1, false},
    {"even", unary, QL_OP_EVEN, 1, false},
    {"away", unary, QL_OP_AWAY, 1, false},
    {"trunc", unary, QL_OP_TRUNC, 1, false},
    {"floor", unary, QL_OP_FLOOR, 1, false},
    {"ceil", unary, QL_OP_CEIL, 1, false},
    {"binade", unary, QL_OP_BINADE, 1, false},
    {"copysign", binary, QL_OP_COPYSIGN, 2, false},
    {"min", binary, QL_OP_MIN, 2, false},
    {"max", binary, QL_OP_MAX, 2, false},
    {"clamp", special, CLAMP, 3, false},
    {"lift", lift, QL_OP_CEIL, 3, false},
    {"finite", special, FINITE, 1, false},
    {"f32", cast, QLOOM_F32, 1, false},
    {"f64", cast, QLOOM_F64, 1, false},
    {"f16", cast, QLOOM_F16, 1, false},
    {"bf16", cast, QLOOM_BF16, 1, false},
    {"e4m3", cast, QLOOM_E4M3, 1, false},
    {"e8m0", cast, QLOOM_E8M0, 1, false},
    {"input", cast, -1, 1, false},
    {"min", reduce, QL_OP_LEAST, 1, true},
    {"max", reduce, QL_OP_GREATEST, 1, true},
    {"ext", reduce, QL_OP_EXTREME, 1, true},
    {"total", reduce, QL_OP_TOTAL, 1, true},
    {"shared", shared, QL_OP_SHARED, 1, true},
    {"sum", search, QL_OP_SUM, 1, true},
    {"trial", search, QL_OP_TRIAL, 1, true},
    {"best", search, QL_OP_BEST, 2, true},
    {"ranged", special, RANGED, 2, true},
    {"encode", special, ENCODE, 1, true},
    {"nearest", special, NEAREST, 2, true},
    {"level", special, LEVEL, 1, true},
    {"decode", special, DECODE, 1, true},
    {"stored", special, STORED, 1, true},
};

static int unknown_function(ql_compiler *compiler, ql_span name) {
    if (ql_is(name, "round") || ql_is(name, "rint"))
        return ql_mistake(compiler, "say where ties go: use even(...) or away(...)");
    if (ql_is(name, "search"))
        return ql_mistake(compiler, "use the key search=N, or trial(N) and best(error, value)");
    ql_guess guess = {.word = name};
    for (int i = 0; i < QL_COUNT(functions); i++) ql_offer(&guess, ql_span_of(functions[i].name));
    return ql_unknown(compiler, "function", &guess, "docs/schemes.md lists them all");
}

int ql_call(ql_compiler *compiler, ql_span name, const int *arguments, int count) {
    int expected = 0;
    for (int i = 0; i < QL_COUNT(functions); i++) {
        if (!ql_is(name, functions[i].name)) continue;
        if (functions[i].arguments != count) {
            if (expected == 0) expected = functions[i].arguments;
            continue;
        }
        if (functions[i].recipe_only && compiler->source.decoding)
            return ql_mistake(compiler, "this %s() belongs in a recipe", functions[i].name);
        return functions[i].apply(compiler, functions[i].detail, arguments);
    }
    if (expected == 0) return unknown_function(compiler, name);
    return ql_mistake(compiler, "%s() takes %d argument%s, not %d", ql_quote(name).text, expected,
                      expected == 1 ? "" : "s", count);
}
