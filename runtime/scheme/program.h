/* A scheme's formulas as a typed graph, which the interpreter evaluates and the generator lowers.
 */
#ifndef QL_PROGRAM_H
#define QL_PROGRAM_H

#include "scheme/scheme.h"

typedef enum ql_value_type { QL_VALUE_F32, QL_VALUE_F64, QL_VALUE_BOOL } ql_value_type;

/* How often a value changes. A node's scope is the finest of its operands', except as noted. */
typedef enum ql_scope {
    QL_SCOPE_CONSTANT,
    QL_SCOPE_BLOCK,
    QL_SCOPE_TRIAL,
    QL_SCOPE_ELEMENT
} ql_scope;

/* X(NAME, name, operands). Operands are a, b, c; those of arithmetic have the node's own type, and
 * each operation rounds once. Codes are numbers like any other, of type f32. */
#define QL_OPERATORS(X)                                                                            \
    X(CONSTANT, constant, 0) /* `value`, exact in the node's type */                               \
    X(ELEMENT, element, 0)   /* the input element; f32, element scope */                           \
    X(GRADIENT, gradient, 0) /* its incoming gradient; likewise */                                 \
    X(WEIGHT, weight, 0)     /* its importance, or 1; likewise, but only under SUM */              \
    X(CODE, code, 0)         /* decoding only: the stored code; likewise */                        \
    X(FIELD, field, 0)       /* decoding only: stored field `index` as a number; block scope */    \
    X(COUNT, count, 0)       /* the elements in this block; f64, block scope */                    \
    X(GIVEN, given, 0)       /* given[index] in the node's type; block scope */                    \
    X(IF_GIVEN, if_given, 2) /* a if the call gives field `index`, else b; block scope at least */ \
    X(LOWEST, lowest, 0)     /* the least level of a run-time table; f32, block scope */           \
    X(HIGHEST, highest, 0)   /* the greatest */                                                    \
    X(NEG, neg, 1)                                                                                 \
    X(ABS, abs, 1)                                                                                 \
    X(SQRT, sqrt, 1)                                                                               \
    X(ADD, add, 2)                                                                                 \
    X(SUB, sub, 2)                                                                                 \
    X(MUL, mul, 2)                                                                                 \
    X(DIV, div, 2)                                                                                 \
    X(MIN, min, 2)           /* b < a ? b : a */                                                   \
    X(MAX, max, 2)           /* b > a ? b : a */                                                   \
    X(COPYSIGN, copysign, 2) /* NaN counts as positive */                                          \
    X(EVEN, even, 1)         /* these five keep the sign of zero, as C's do */                     \
    X(AWAY, away, 1)                                                                               \
    X(TRUNC, trunc, 1)                                                                             \
    X(FLOOR, floor, 1)                                                                             \
    X(CEIL, ceil, 1)                                                                               \
    X(BINADE, binade, 1) /* the exponent bits alone: 2^floor(log2|a|), 0 if subnormal, Inf */      \
    X(LESS, less, 2)                                                                               \
    X(LESS_EQUAL, less_equal, 2)                                                                   \
    X(EQUAL, equal, 2)                                                                             \
    X(AND, both, 2)                                                                                \
    X(OR, either, 2)                                                                               \
    X(NOT, invert, 1)                                                                              \
    X(SELECT, select, 3) /* a ? b : c */                                                           \
    X(WIDEN, widen, 1)   /* f32 to f64 */                                                          \
    X(NARROW, narrow, 1) /* f64 to f32 */                                                          \
    /* An f32 rounded to qloom_type `index`, and back. F16, BF16: to nearest even, overflowing to  \
     * Inf. E4M3: to nearest even, saturating, NaN kept. E8M0: the binade, at least 2^-127, and    \
     * NaN for NaN and Inf. */                                                                     \
    X(ROUND, round, 1)                                                                             \
    /* Integer and sign elements: even(a) within [lo, hi], or b (already a code) if a is NaN.      \
     * `a` may be f64. Never -0. */                                                                \
    X(SATURATE, saturate, 2)                                                                       \
    /* Minifloats: the code of a, to nearest even, saturating (Inf too), with a's sign; NaN gives  \
     * 0x7F for e4m3, 0x7E for e5m2, else 0. Those of 16 bits overflow to Inf instead, and NaN     \
     * gives the positive quiet one. Tables and APoT: with the levels in a stable                  \
     * ascending sort, the code of the one whose position is the number of midpoints below a; a    \
     * midpoint is (left + right) / 2 in f32, and NaN counts as 0. Grids: the codes of a whole     \
     * vector, by their weights too; interpreter/grid.h has the rule. */                           \
    X(ENCODE, encode, 1)                                                                           \
    /* Tables and APoT: the code of the first level in that order with the least                   \
     * |level * b - a| in f32. A NaN a counts as 0, and a is first brought within the lowest and   \
     * highest level * b. Unless b > 0 and both of those are finite, the code is ENCODE(0). */     \
    X(NEAREST, nearest, 2)                                                                         \
    X(LEVEL, level, 1) /* the level of code a: CODE, or one of the three above */                  \
    /* Reductions of an f32 over a block, in row-major order; block scope. The first three skip    \
     * NaN and keep the first of equals. */                                                        \
    X(LEAST, least, 1)       /* from +Inf */                                                       \
    X(GREATEST, greatest, 1) /* from -Inf */                                                       \
    X(EXTREME, extreme, 1)   /* the first of the largest magnitude, from +0 */                     \
    /* The exact sum of even(a), each within +-2^30 and NaN as 0, rounded once to f64. */          \
    X(TOTAL, total, 1)                                                                             \
    /* The a of largest magnitude among the blocks that share outer scales, from +0. It skips NaN, \
     * and of two that differ only in sign takes the positive. Block scope, as `a` is. */          \
    X(SHARED, shared, 1)                                                                           \
    /* In order, from +0, over a whole block: a short one is padded with elements and weights of   \
     * 0. Trial scope if `a` depends on a TRIAL, else block scope. */                              \
    X(SUM, sum, 1)                                                                                 \
    /* b at the first of `index` trials with the least a; NaN if no a is below Inf. Block scope.   \
     */                                                                                            \
    X(BEST, best, 2)                                                                               \
    X(TRIAL, trial, 1) /* 0, 1, ... below the constant a; trial scope, and only under BEST */

typedef enum ql_operator {
#define QL_ENUMERATE(NAME, name, operands) QL_OP_##NAME,
    QL_OPERATORS(QL_ENUMERATE)
#undef QL_ENUMERATE
} ql_operator;

/* Small, since programs are compiled on the stack. */
typedef struct ql_node {
    double value;
    signed a : 12, b : 12; /* earlier nodes, or QL_NO_NODE */
    unsigned op : 8;
    signed c : 12;
    unsigned type : 2, scope : 2, index : 8;
    unsigned name : 8; /* in ql_node_names, of the first variable bound to it */
} ql_node;

/* Cut to fit. The first is empty. */
typedef struct ql_node_names {
    unsigned count;
    char text[UINT8_MAX + 1][16];
} ql_node_names;

enum { QL_MAX_NODES = 512, QL_NO_NODE = -1 };

/* Reductions may read the results of others, this many deep. */
enum { QL_MAX_STAGES = 4 };

/* Equal nodes are shared, constants are folded, and every node is reachable from a root. */
typedef struct ql_program {
    int count;
    ql_node node[QL_MAX_NODES];

    /* What to store in each field, as FIELD would read it back: already rounded and saturated, so
     * that storing is exact. A NaN is stored as the type's positive quiet NaN. */
    int field[QLOOM_MAX_FIELDS];
    /* Of the scale and the zero, or their outer scales: the magnitude at which the recipe clamps
     * them, or 0 if it does not. */
    double cap[QLOOM_ZERO + 1];
    int code;   /* SATURATE, ENCODE or NEAREST */
    int decode; /* f32, rounded to the tensor's type when written, as are the results */
    int result[QL_OPERATION_COUNT]; /* of each operation that has a formula */
    int min_grad, max_grad; /* f32 terms, summed over the block in no stated order; or none */
} ql_program;

/* Compiles the formulas for tensors of `type`, or of the scheme's own `input` if it has one.
 * Parsing has already done so once, so this cannot fail. */
void ql_compile(const ql_scheme *scheme, qloom_type type, ql_program *program);

/* The same for people to read: it names the nodes. */
void ql_compile_named(const ql_scheme *scheme, qloom_type type, ql_program *program,
                      ql_node_names *names);

#endif
