/* Evaluates a scheme's formulas on one block and one element at a time. */
#ifndef QL_INTERPRETER_EVALUATE_H
#define QL_INTERPRETER_EVALUATE_H

#include "interpreter/codebook.h"
#include "interpreter/storage.h"
#include "scheme/formula.h"

/* A block's codes on a grid, which an ENCODE node gave at some time. */
typedef struct ql_encoding {
    const ql_node *node;
    uint64_t block_time, trial_time;
    uint8_t codes[QL_LONGEST_GRID_BLOCK];
} ql_encoding;

typedef struct ql_evaluator {
    const ql_storage *storage;
    ql_program program;
    const ql_block *block;
    const ql_point *element; /* NULL in the padding of a short block */
    int trial;

    /* Each scope has a clock that ticks on moving to another block or element. A node's value
     * holds for as long as its scope's clock shows the time at which it was worked out. */
    uint64_t clock[QL_SCOPE_ELEMENT + 1];
    ql_encoding tried, chosen; /* the second is q's, which must outlast its input */
    union {
        ql_compiler compiler; /* only until the program is there: the stack has no room for both */
        struct {
            uint64_t time[QL_MAX_NODES];
            double value[QL_MAX_NODES];
            ql_ranked_levels codebook;
        };
    };
} ql_evaluator;

void ql_start_evaluator(ql_evaluator *evaluator, const ql_storage *storage);

/* Works out what the group's blocks share, before a recipe is evaluated on any of them. */
void ql_enter_group(ql_evaluator *evaluator, const ql_group *group);

static inline void ql_enter_block(ql_evaluator *evaluator, const ql_block *block) {
    evaluator->block = block;
    evaluator->clock[QL_SCOPE_BLOCK]++;
}

static inline void ql_enter_element(ql_evaluator *evaluator, const ql_point *element) {
    evaluator->element = element;
    evaluator->clock[QL_SCOPE_ELEMENT]++;
}

/* Only IF_GIVEN skips an operand, and always the same one. So the first element of a block runs
 * every reduction that the node needs, and the input may be overwritten from then on. */
double ql_evaluate(ql_evaluator *evaluator, int node);

#endif
