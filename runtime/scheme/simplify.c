/* Typed operations on a graph. Every shortcut here gives the same bits for every input. */
#include <float.h>
#include <math.h>

#include "scheme/graph.h"

static int add_unary(ql_graph *graph, ql_operator op, int type, int index, int a) {
    return ql_add_node(graph, op, type, index, a, QL_NO_NODE, QL_NO_NODE);
}

int ql_convert(ql_graph *graph, int value, int type) {
    const ql_node *node = &graph->node[value];
    if (node->type == type) return value;
    if (node->op == QL_OP_CONSTANT) return ql_constant(graph, type, node->value);
    if (node->op == QL_OP_WIDEN) return node->a;
    return add_unary(graph, type == QL_VALUE_F64 ? QL_OP_WIDEN : QL_OP_NARROW, type, 0, value);
}

int ql_cast(ql_graph *graph, int value, qloom_type type) {
    if (type == QLOOM_F64) return ql_convert(graph, value, QL_VALUE_F64);
    value = ql_convert(graph, value, QL_VALUE_F32);
    const ql_node *node = &graph->node[value];
    if (type == QLOOM_F32 || (node->op == QL_OP_ROUND && node->index == type)) return value;
    if (node->op == QL_OP_CONSTANT)
        return ql_constant(graph, QL_VALUE_F32, ql_round_to(type, node->value));
    return add_unary(graph, QL_OP_ROUND, QL_VALUE_F32, type, value);
}

/* Converts both to the wider type, which is `otherwise` if neither has one, and returns it. */
static int unify(ql_graph *graph, int *a, int *b, int otherwise) {
    int type = graph->node[*a].type;
    if (type == QL_UNTYPED || graph->node[*b].type == QL_VALUE_F64) type = graph->node[*b].type;
    if (type == QL_UNTYPED) type = otherwise;
    *a = ql_convert(graph, *a, type);
    *b = ql_convert(graph, *b, type);
    return type;
}

int ql_unary(ql_graph *graph, ql_operator op, int a) {
    const ql_node *node = &graph->node[a];
    if (node->op == QL_OP_CONSTANT) {
        const bool is_subnormal = node->type == QL_VALUE_F32 && fabs(node->value) < FLT_MIN;
        const double value = op == QL_OP_BINADE && is_subnormal ? 0 : node->value;
        return ql_constant(graph, node->type, ql_fold(op, value, 0));
    }
    if ((op == QL_OP_NEG || op == QL_OP_NOT) && node->op == op) return node->a;
    if (op == QL_OP_ABS && (node->op == QL_OP_ABS || node->op == QL_OP_NEG))
        return ql_unary(graph, op, node->a);
    if (op >= QL_OP_EVEN && op <= QL_OP_CEIL && graph->facts[a].is_integral) return a;
    return add_unary(graph, op, node->type, 0, a);
}

/* Whether `a op constant` is a. Adding +0 is not such a case: it turns -0 into +0. */
static bool is_identity(ql_operator op, double constant) {
    switch (op) {
    case QL_OP_ADD: return constant == 0 && signbit(constant);
    case QL_OP_SUB: return constant == 0 && !signbit(constant);
    case QL_OP_MUL:
    case QL_OP_DIV:
    case QL_OP_AND: return constant == 1;
    case QL_OP_OR: return constant == 0;
    case QL_OP_MIN: return constant == INFINITY;
    case QL_OP_MAX: return constant == -INFINITY;
    default: return false;
    }
}

static bool has_exact_reciprocal(double value) {
    const double magnitude = fabs(value);
    return magnitude >= FLT_MIN && magnitude <= 1 / FLT_MIN &&
           magnitude == ql_fold(QL_OP_BINADE, value, 0);
}

static bool commutes(ql_operator op) {
    return op == QL_OP_ADD || op == QL_OP_MUL || op == QL_OP_EQUAL || op == QL_OP_AND ||
           op == QL_OP_OR;
}

int ql_binary(ql_graph *graph, ql_operator op, int a, int b) {
    const int operand_type = unify(graph, &a, &b, QL_UNTYPED);
    const int type = op >= QL_OP_LESS && op <= QL_OP_EQUAL ? QL_VALUE_BOOL : operand_type;
    if (ql_is_constant(graph, b)) {
        const double constant = graph->node[b].value;
        if (ql_is_constant(graph, a))
            return ql_constant(graph, type, ql_fold(op, graph->node[a].value, constant));
        if (is_identity(op, constant)) return a;
        if (op == QL_OP_AND || op == QL_OP_OR) return b;
        if (op == QL_OP_DIV && has_exact_reciprocal(constant))
            return ql_binary(graph, QL_OP_MUL, a, ql_constant(graph, type, 1 / constant));
    } else if (ql_is_constant(graph, a) && commutes(op)) {
        return ql_binary(graph, op, b, a);
    }
    return ql_add_node(graph, op, type, 0, a, b, QL_NO_NODE);
}

int ql_select(ql_graph *graph, int condition, int a, int b) {
    const ql_node *test = &graph->node[condition];
    if (test->op == QL_OP_CONSTANT) return test->value != 0 ? a : b;
    if (test->op == QL_OP_NOT) return ql_select(graph, test->a, b, a);
    const int type = unify(graph, &a, &b, QL_VALUE_F32);
    if (a == b) return a;
    if (type != QL_VALUE_BOOL) return ql_add_node(graph, QL_OP_SELECT, type, 0, condition, a, b);
    const int when_true = ql_binary(graph, QL_OP_AND, condition, a);
    const int when_false = ql_binary(graph, QL_OP_AND, ql_unary(graph, QL_OP_NOT, condition), b);
    return ql_binary(graph, QL_OP_OR, when_true, when_false);
}

static bool asks_about(const ql_node *node, qloom_field field) {
    return node->op == QL_OP_IF_GIVEN && node->index == field;
}

int ql_if_given(ql_graph *graph, qloom_field field, int a, int b) {
    if (asks_about(&graph->node[a], field)) a = graph->node[a].a;
    if (asks_about(&graph->node[b], field)) b = graph->node[b].b;
    const int type = unify(graph, &a, &b, QL_VALUE_F32);
    return a == b ? a : ql_add_node(graph, QL_OP_IF_GIVEN, type, field, a, b, QL_NO_NODE);
}

int ql_clamp(ql_graph *graph, int value, int low, int high) {
    return ql_binary(graph, QL_OP_MIN, ql_binary(graph, QL_OP_MAX, value, low), high);
}
