/* Builds a program's graph: types, folds, simplifies and shares each node as it is made. */
#ifndef QL_GRAPH_H
#define QL_GRAPH_H

#include "scheme/program.h"

/* A fourth ql_value_type: a constant that will take the type of what it meets. */
enum { QL_UNTYPED = QL_VALUE_BOOL + 1 };

/* Twice a program's, because folding leaves dead nodes behind. */
enum { QL_MAX_GRAPH_NODES = 2 * QL_MAX_NODES };

typedef struct ql_facts {
    unsigned stage : 8;   /* how many reductions, one after another, it waits for */
    unsigned entry : 8;   /* the same inside a search, whose sums follow each other in one stage */
    signed trials : 12;   /* N of the trial(N) that it depends on, 0, or QL_MIXED_TRIALS */
    bool is_integral : 1; /* unless it is not finite */
    bool is_shared : 1;   /* the same for all the blocks that share outer scales */
    bool uses_gradient : 1, uses_weight : 1;
} ql_facts;

enum { QL_MIXED_TRIALS = -1 };

static inline int ql_common_trials(int a, int b) {
    return a == 0 || a == b ? b : b == 0 ? a : QL_MIXED_TRIALS;
}

/* Once `is_full` is set, the nodes handed out are valid but wrong. */
typedef struct ql_graph {
    int count;
    bool is_full;
    ql_node node[QL_MAX_GRAPH_NODES];
    ql_facts facts[QL_MAX_GRAPH_NODES];
} ql_graph;

static inline bool ql_is_constant(const ql_graph *graph, int node) {
    return graph->node[node].op == QL_OP_CONSTANT;
}

/* Whether two nodes are equal, their operands aside. */
bool ql_same_operation(const ql_node *a, const ql_node *b);

int ql_constant(ql_graph *graph, int type, double value);
int ql_literal(ql_graph *graph, double value); /* untyped */

/* Adds a node just as it is described, or finds its equal. */
int ql_add_node(ql_graph *graph, ql_operator op, int type, int index, int a, int b, int c);
int ql_leaf(ql_graph *graph, ql_operator op, int type, int index);

/* Fills in the program's nodes with those that its roots reach, and renumbers the roots. False if
 * there are too many. */
bool ql_extract(const ql_graph *graph, ql_program *program);

/* ---- simplify.c ---- */

/* These bring numbers to a common type. Truth values must be where they belong. */
int ql_unary(ql_graph *graph, ql_operator op, int a);
int ql_binary(ql_graph *graph, ql_operator op, int a, int b);
int ql_select(ql_graph *graph, int condition, int a, int b);
int ql_if_given(ql_graph *graph, qloom_field field, int a, int b);
int ql_clamp(ql_graph *graph, int value, int low, int high);

int ql_convert(ql_graph *graph, int value, int type);
int ql_cast(ql_graph *graph, int value, qloom_type type); /* to a float type of any width */

/* ---- fold.c: arithmetic on constants ---- */

/* In f64, which rounds f32 arithmetic correctly too. A truth value is 0 or 1. */
double ql_fold(ql_operator op, double a, double b);

/* For the float types among qloom_type. */
double ql_largest(qloom_type type);
double ql_epsilon(qloom_type type); /* the spacing above 1 */
double ql_round_to(qloom_type type, double value);
double ql_round_down(qloom_type type, double magnitude); /* never to infinity */

#endif
