/* The nodes of a graph: what is known of each, sharing equal ones, and dropping dead ones. */
#include "scheme/graph.h"

#include <math.h>

bool ql_same_operation(const ql_node *a, const ql_node *b) {
    if (a->op != b->op || a->type != b->type || a->index != b->index) return false;
    if (isnan(a->value)) return isnan(b->value);
    return a->value == b->value && !signbit(a->value) == !signbit(b->value);
}

static bool same_node(const ql_node *a, const ql_node *b) {
    return a->a == b->a && a->b == b->b && a->c == b->c && ql_same_operation(a, b);
}

static ql_scope least_scope(int op) {
    if (op == QL_OP_CONSTANT) return QL_SCOPE_CONSTANT;
    const bool each =
        op == QL_OP_ELEMENT || op == QL_OP_GRADIENT || op == QL_OP_WEIGHT || op == QL_OP_CODE;
    return each ? QL_SCOPE_ELEMENT : QL_SCOPE_BLOCK;
}

static bool is_integral(const ql_graph *graph, const ql_node *node) {
    const ql_facts *facts = graph->facts;
    switch (node->op) {
    case QL_OP_CONSTANT: return node->value == floor(node->value);
    case QL_OP_EVEN:
    case QL_OP_AWAY:
    case QL_OP_TRUNC:
    case QL_OP_FLOOR:
    case QL_OP_CEIL:
    case QL_OP_SATURATE: return true;
    case QL_OP_NEG:
    case QL_OP_ABS:
    case QL_OP_WIDEN:
    case QL_OP_NARROW: return facts[node->a].is_integral;
    case QL_OP_ADD:
    case QL_OP_SUB:
    case QL_OP_MIN:
    case QL_OP_MAX: return facts[node->a].is_integral && facts[node->b].is_integral;
    case QL_OP_SELECT: return facts[node->b].is_integral && facts[node->c].is_integral;
    default: return false;
    }
}

static bool differs_by_block(const ql_node *node) {
    if (node->op == QL_OP_GIVEN || node->op == QL_OP_FIELD)
        return node->index != QLOOM_SCALE_SCALE && node->index != QLOOM_ZERO_SCALE;
    return node->op == QL_OP_COUNT || least_scope(node->op) == QL_SCOPE_ELEMENT;
}

/* The scope and the facts that follow from a node's operands. */
static ql_facts inherit(const ql_graph *graph, ql_node *node) {
    ql_facts facts = {.is_integral = is_integral(graph, node),
                      .is_shared = !differs_by_block(node),
                      .uses_gradient = node->op == QL_OP_GRADIENT,
                      .uses_weight = node->op == QL_OP_WEIGHT};
    node->scope = (uint8_t)least_scope(node->op);
    const int operands[] = {node->a, node->b, node->c};
    for (int i = 0; i < 3 && operands[i] != QL_NO_NODE; i++) {
        const ql_facts *known = &graph->facts[operands[i]];
        const uint8_t scope = graph->node[operands[i]].scope;
        if (scope > node->scope) node->scope = scope;
        if (known->stage > facts.stage) facts.stage = known->stage;
        if (known->entry > facts.entry) facts.entry = known->entry;
        facts.trials = (int16_t)ql_common_trials(facts.trials, known->trials);
        facts.is_shared &= known->is_shared;
        facts.uses_gradient |= known->uses_gradient;
        facts.uses_weight |= known->uses_weight;
    }
    return facts;
}

/* Corrects them for an operator that ranges over elements, blocks or trials. */
static void gather(const ql_graph *graph, ql_node *node, ql_facts *facts) {
    if (node->op == QL_OP_TRIAL)
        facts->trials = (int16_t)graph->node[node->a].value;
    else if (node->op == QL_OP_SUM || node->op == QL_OP_BEST)
        facts->stage = facts->entry + 1;
    else
        facts->entry = ++facts->stage;
    if (node->op == QL_OP_BEST) facts->trials = 0;
    facts->is_shared |= node->op == QL_OP_SHARED;
    facts->uses_weight = false;
    node->scope = facts->trials ? QL_SCOPE_TRIAL : QL_SCOPE_BLOCK;
}

static int intern(ql_graph *graph, ql_node node) {
    for (int i = 0; i < graph->count; i++)
        if (same_node(&graph->node[i], &node)) return i;
    if (graph->count == QL_MAX_GRAPH_NODES) {
        graph->is_full = true;
        return 0;
    }

    ql_facts facts = inherit(graph, &node);
    if (node.op >= QL_OP_LEAST) gather(graph, &node, &facts);
    graph->node[graph->count] = node;
    graph->facts[graph->count] = facts;
    return graph->count++;
}

int ql_add_node(ql_graph *graph, ql_operator op, int type, int index, int a, int b, int c) {
    return intern(graph, (ql_node){.a = (int16_t)a,
                                   .b = (int16_t)b,
                                   .c = (int16_t)c,
                                   .op = (uint8_t)op,
                                   .type = (uint8_t)type,
                                   .index = (uint8_t)index});
}

int ql_leaf(ql_graph *graph, ql_operator op, int type, int index) {
    return ql_add_node(graph, op, type, index, QL_NO_NODE, QL_NO_NODE, QL_NO_NODE);
}

int ql_constant(ql_graph *graph, int type, double value) {
    ql_node node = {.a = QL_NO_NODE,
                    .b = QL_NO_NODE,
                    .c = QL_NO_NODE,
                    .op = QL_OP_CONSTANT,
                    .type = (uint8_t)type};
    node.value = type == QL_VALUE_F32 ? ql_round_to(QLOOM_F32, value) : value;
    /* The sign of a computed NaN differs between processors. */
    if (isnan(value)) node.value = NAN;
    return intern(graph, node);
}

int ql_literal(ql_graph *graph, double value) {
    return ql_constant(graph, QL_UNTYPED, value);
}

enum { ROOT_COUNT = 4 + QLOOM_MAX_FIELDS + QL_OPERATION_COUNT };

bool ql_extract(const ql_graph *graph, ql_program *program) {
    int *roots[ROOT_COUNT] = {&program->code, &program->decode, &program->min_grad,
                              &program->max_grad};
    int **more = roots + ROOT_COUNT;
    for (int i = 0; i < QLOOM_MAX_FIELDS; i++) *--more = &program->field[i];
    for (int i = 0; i < QL_OPERATION_COUNT; i++) *--more = &program->result[i];

    /* Both are offset by one, to give QL_NO_NODE a place. */
    bool live[1 + QL_MAX_GRAPH_NODES] = {false};
    int16_t renumbered[1 + QL_MAX_GRAPH_NODES] = {QL_NO_NODE};
    for (int i = 0; i < ROOT_COUNT; i++) live[1 + *roots[i]] = true;
    for (int i = graph->count - 1; i >= 0; i--) {
        const ql_node *node = &graph->node[i];
        if (live[1 + i]) live[1 + node->a] = live[1 + node->b] = live[1 + node->c] = true;
    }

    program->count = 0;
    for (int i = 0; i < graph->count; i++) {
        if (!live[1 + i]) continue;
        if (program->count == QL_MAX_NODES) return false;
        ql_node *node = &program->node[program->count];
        *node = graph->node[i];
        node->a = renumbered[1 + node->a];
        node->b = renumbered[1 + node->b];
        node->c = renumbered[1 + node->c];
        renumbered[1 + i] = (int16_t)program->count++;
    }
    for (int i = 0; i < ROOT_COUNT; i++) *roots[i] = renumbered[1 + *roots[i]];
    return true;
}
