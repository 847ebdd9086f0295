/* What formulas know of the format: its codes, its levels and what its fields can hold. */
#include <math.h>

#include "scheme/formula.h"

static bool is_integer(const ql_scheme *scheme) {
    return scheme->element == QL_ELEMENT_INT || scheme->element == QL_ELEMENT_SIGN;
}

static int clamp_to(ql_graph *graph, int value, double low, double high) {
    const int least = ql_literal(graph, low);
    return ql_clamp(graph, value, least, ql_literal(graph, high));
}

/* ---- Levels ---- */

int ql_level(ql_compiler *compiler, int code) {
    const ql_scheme *scheme = compiler->scheme;
    if (scheme->element == QL_ELEMENT_INT && scheme->offset == 0) return code;
    return ql_add_node(&compiler->graph, QL_OP_LEVEL, QL_VALUE_F32, 0, code, QL_NO_NODE,
                       QL_NO_NODE);
}

static int extreme_level(ql_compiler *compiler, ql_operator which) {
    if (compiler->format.table_size > 0) return ql_leaf(&compiler->graph, which, QL_VALUE_F32, 0);
    double lowest = 0, highest = 0;
    ql_level_range(compiler->scheme, &lowest, &highest);
    return ql_literal(&compiler->graph, which == QL_OP_LOWEST ? lowest : highest);
}

int ql_lowest(ql_compiler *compiler) {
    return extreme_level(compiler, QL_OP_LOWEST);
}

int ql_highest(ql_compiler *compiler) {
    return extreme_level(compiler, QL_OP_HIGHEST);
}

/* ---- Fields ---- */

int ql_field_type(const ql_compiler *compiler, qloom_field field) {
    return compiler->format.field[field].type == QLOOM_F64 ? QL_VALUE_F64 : QL_VALUE_F32;
}

/* The nearest integer within [low, high] as an f32, with NaN and -0 as +0. */
static int to_integer(ql_graph *graph, int value, double low, double high) {
    const int zero = ql_literal(graph, 0), rounded = ql_unary(graph, QL_OP_EVEN, value);
    const int is_number = ql_binary(graph, QL_OP_EQUAL, rounded, rounded);
    const int number = ql_select(graph, is_number, rounded, zero);
    const int narrow = ql_convert(graph, clamp_to(graph, number, low, high), QL_VALUE_F32);
    return ql_binary(graph, QL_OP_ADD, narrow, zero);
}

/* Wider integers are cut to what an f32 holds exactly. */
static void integer_zero_range(const ql_compiler *compiler, double *low, double *high) {
    static const double ranges[][2] = {
        [QLOOM_I8] = {INT8_MIN, INT8_MAX},    [QLOOM_U8] = {0, UINT8_MAX},
        [QLOOM_I16] = {INT16_MIN, INT16_MAX}, [QLOOM_U16] = {0, UINT16_MAX},
        [QLOOM_I32] = {-0x1p24, 0x1p24},      [QLOOM_I64] = {-0x1p24, 0x1p24}};
    const ql_scheme *scheme = compiler->scheme;
    const double *range = ranges[compiler->format.field[QLOOM_ZERO].type];
    *low = scheme->zero_is_typed ? range[0] : scheme->lo;
    *high = scheme->zero_is_typed ? range[1] : scheme->hi;
}

int ql_inner_level(ql_compiler *compiler, qloom_field field, int code) {
    ql_graph *graph = &compiler->graph;
    if (!ql_is_nested(compiler->scheme, field)) return code;
    const ql_inner_codes *codes = &compiler->scheme->nested[field];
    if (codes->are_odd) {
        const int twice = ql_binary(graph, QL_OP_ADD, code, code);
        return ql_binary(graph, QL_OP_ADD, twice, ql_literal(graph, 1));
    }
    return codes->offset ? ql_binary(graph, QL_OP_SUB, code, ql_literal(graph, codes->offset))
                         : code;
}

int ql_inner_code(ql_compiler *compiler, qloom_field field, int level) {
    ql_graph *graph = &compiler->graph;
    if (!ql_is_nested(compiler->scheme, field)) return level;
    const ql_inner_codes *codes = &compiler->scheme->nested[field];
    if (codes->are_odd) {
        const int twice = ql_binary(graph, QL_OP_SUB, level, ql_literal(graph, 1));
        return ql_binary(graph, QL_OP_MUL, twice, ql_literal(graph, 0.5));
    }
    return codes->offset ? ql_binary(graph, QL_OP_ADD, level, ql_literal(graph, codes->offset))
                         : level;
}

static int as_stored(ql_compiler *compiler, qloom_field field, int value) {
    const qloom_type type = compiler->format.field[field].type;
    if (type < QLOOM_I8) return ql_cast(&compiler->graph, value, type);
    if (ql_is_nested(compiler->scheme, field)) {
        const ql_inner_codes *codes = &compiler->scheme->nested[field];
        if (!codes->are_odd)
            return to_integer(&compiler->graph, value, codes->lowest, codes->highest);
        const int code = ql_inner_code(compiler, field, value), last = codes->highest / 2;
        return ql_inner_level(compiler, field, to_integer(&compiler->graph, code, 0, last));
    }
    double low = 0, high = 0;
    integer_zero_range(compiler, &low, &high);
    return to_integer(&compiler->graph, value, low, high);
}

bool ql_has_parameter(const ql_compiler *compiler, ql_finishing output) {
    return compiler->format.field[ql_field_of(output)].placement != QL_ABSENT;
}

int ql_stored_value(ql_compiler *compiler, ql_finishing output) {
    const int value = ql_output_value(compiler, output);
    if (!ql_has_parameter(compiler, output)) return value;
    return as_stored(compiler, ql_field_of(output), value);
}

/* The float type that sets how large a scale or bias can be, and how finely it is rounded. */
static qloom_type outer_type(const ql_compiler *compiler, qloom_field field) {
    if (ql_is_nested(compiler->scheme, field)) field = ql_outer_field(field);
    return compiler->format.field[field].type;
}

/* What a nested parameter's outer scale is multiplied by, at most; 1 for any other. */
static double inner_reach(const ql_compiler *compiler, qloom_field field) {
    const ql_inner_codes *codes = &compiler->scheme->nested[field];
    return fmax(1, fmax(-codes->lowest, codes->highest));
}

double ql_zero_cap(const ql_compiler *compiler) {
    if (compiler->scheme->zero == QL_ZERO_NONE) return 0;
    if (ql_is_nested(compiler->scheme, QLOOM_ZERO))
        return ql_round_down(outer_type(compiler, QLOOM_ZERO),
                             ql_value_cap(compiler) / 2 / inner_reach(compiler, QLOOM_ZERO));
    if (compiler->scheme->zero != QL_ZERO_INT)
        return ql_largest(compiler->format.field[QLOOM_ZERO].type);
    double low = 0, high = 0;
    integer_zero_range(compiler, &low, &high);
    return fmax(-low, high);
}

/* The largest f32 that is still finite when rounded to the input type. */
static double largest_decoded(const ql_compiler *compiler) {
    const double largest = ql_largest(compiler->input);
    const double half_step = ql_fold(QL_OP_BINADE, largest, 0) * ql_epsilon(compiler->input) / 2;
    return ql_round_down(QLOOM_F32, nextafter(largest + half_step, 0));
}

/* Leaves room for storing one parameter, and for the roundings of decoding. */
double ql_value_cap(const ql_compiler *compiler) {
    const qloom_type type = outer_type(compiler, QLOOM_SCALE);
    const double storing = type == QLOOM_E8M0 ? 0 : ql_epsilon(type);
    const double margin = storing + 4 * ql_epsilon(QLOOM_F32);
    return ql_round_down(QLOOM_F32, largest_decoded(compiler) * (1 - margin));
}

/* The largest |level - zero|, for any zero point between the lowest and highest levels. */
static int reach(ql_compiler *compiler) {
    ql_graph *graph = &compiler->graph;
    const int lowest = ql_lowest(compiler), highest = ql_highest(compiler);
    int least_zero = ql_literal(graph, 0), greatest_zero = least_zero;
    if (compiler->scheme->zero == QL_ZERO_INT || compiler->scheme->zero == QL_ZERO_FLOAT) {
        const double cap = ql_zero_cap(compiler);
        least_zero = as_stored(compiler, QLOOM_ZERO, clamp_to(graph, lowest, -cap, cap));
        greatest_zero = as_stored(compiler, QLOOM_ZERO, clamp_to(graph, highest, -cap, cap));
    }
    const int above = ql_binary(graph, QL_OP_SUB, highest, least_zero);
    return ql_binary(graph, QL_OP_MAX, above, ql_binary(graph, QL_OP_SUB, greatest_zero, lowest));
}

int ql_scale_cap(ql_compiler *compiler) {
    ql_graph *graph = &compiler->graph;
    qloom_type type = outer_type(compiler, QLOOM_SCALE);
    if (type == QLOOM_F64) type = QLOOM_F32;
    /* A nested bias has the other half of the room. */
    const double factor =
        inner_reach(compiler, QLOOM_SCALE) * (ql_is_nested(compiler->scheme, QLOOM_ZERO) ? 2 : 1);
    const int levels = ql_binary(graph, QL_OP_MUL, reach(compiler), ql_literal(graph, factor));
    if (!ql_is_constant(graph, levels)) {
        const int cap =
            ql_binary(graph, QL_OP_DIV, ql_literal(graph, ql_value_cap(compiler)), levels);
        return ql_binary(graph, QL_OP_MIN, cap, ql_literal(graph, ql_largest(type)));
    }
    const bool rounds_again = compiler->scheme->zero == QL_ZERO_BIAS || factor > 1;
    const double limit = rounds_again ? ql_value_cap(compiler) : largest_decoded(compiler);
    return ql_literal(graph, ql_round_down(type, limit / fabs(graph->node[levels].value)));
}

/* ---- Codes ---- */

static int code_of_zero(ql_compiler *compiler) {
    ql_graph *graph = &compiler->graph;
    const ql_scheme *scheme = compiler->scheme;
    if (scheme->element == QL_ELEMENT_SIGN) return ql_constant(graph, QL_VALUE_F32, 1);
    int code = ql_literal(graph, scheme->offset);
    if (scheme->zero == QL_ZERO_INT || scheme->zero == QL_ZERO_FLOAT) {
        const int zero = ql_stored_value(compiler, QL_OUT_ZERO);
        if (scheme->zero == QL_ZERO_INT && !scheme->zero_is_typed && scheme->offset == 0)
            return zero;
        code = ql_binary(graph, QL_OP_ADD, zero, code);
    }
    return to_integer(graph, code, scheme->lo, scheme->hi);
}

/* Saturation rounds anyway, and a code has no sign of zero. */
static int strip_rounding(const ql_graph *graph, int value) {
    const ql_node *node = &graph->node[value];
    const bool adds_zero =
        node->op == QL_OP_ADD && ql_is_constant(graph, node->b) && graph->node[node->b].value == 0;
    return adds_zero || node->op == QL_OP_EVEN ? strip_rounding(graph, node->a) : value;
}

int ql_encode(ql_compiler *compiler, int value) {
    ql_graph *graph = &compiler->graph;
    if (!is_integer(compiler->scheme) || ql_is_constant(graph, value))
        value = ql_convert(graph, value, QL_VALUE_F32);
    if (!is_integer(compiler->scheme))
        return ql_add_node(graph, QL_OP_ENCODE, QL_VALUE_F32, 0, value, QL_NO_NODE, QL_NO_NODE);
    return ql_add_node(graph, QL_OP_SATURATE, QL_VALUE_F32, 0, strip_rounding(graph, value),
                       code_of_zero(compiler), QL_NO_NODE);
}

bool ql_is_code(const ql_compiler *compiler, int value) {
    const int op = compiler->graph.node[value].op;
    return op == QL_OP_SATURATE || op == QL_OP_ENCODE || op == QL_OP_NEAREST;
}

int ql_in_range(ql_compiler *compiler, int code) {
    ql_graph *graph = &compiler->graph;
    const ql_node *node = &graph->node[code];
    int value = node->a, low = ql_lowest(compiler), high = ql_highest(compiler);
    if (node->op == QL_OP_SATURATE) {
        value = ql_unary(graph, QL_OP_EVEN, value);
        low = ql_literal(graph, compiler->scheme->lo);
        high = ql_literal(graph, compiler->scheme->hi);
    } else if (node->op == QL_OP_NEAREST) {
        low = ql_binary(graph, QL_OP_MUL, low, node->b);
        high = ql_binary(graph, QL_OP_MUL, high, node->b);
    }
    const int above = ql_binary(graph, QL_OP_LESS_EQUAL, low, value);
    return ql_binary(graph, QL_OP_AND, above, ql_binary(graph, QL_OP_LESS_EQUAL, value, high));
}
