/* The members of ql_tuning by name, with the values that a profile may give them. */
#ifndef QL_KNOBS_H
#define QL_KNOBS_H

#include <stdbool.h>

#include "abi/tuning.h"
#include "qloom.h"

enum {
    QL_TUNED_OPS = 1 << QLOOM_QUANTIZE | 1 << QLOOM_DEQUANTIZE | 1 << QLOOM_MATMUL,
    QL_MOST_VALUES = 5
};

/* What a kernel is timed on: tensors have the first two, and products the other three. */
typedef enum ql_case {
    QL_IN_CACHE,
    QL_IN_MEMORY,
    QL_ONE_TOKEN,
    QL_MANY_TOKENS,
    QL_NOT_REPACKED,
    QL_CASES
} ql_case;

const char *ql_case_name(ql_case which);

typedef struct ql_knob {
    const char *name;   /* in a profile */
    const char *member; /* of ql_tuning */
    size_t offset;
    qloom_op op;
    unsigned cases;                 /* bit n is set if it could speed up ql_case n */
    int values[QL_MOST_VALUES + 1]; /* up to a 0 */
    bool is_compiled;               /* the templates read it, so each value has its own codelets */
} ql_knob;

/* In the order of tuning. The last has no name. */
extern const ql_knob ql_knobs[];

int ql_knob_value(const ql_tuning *tuning, const ql_knob *knob);
void ql_turn_knob(ql_tuning *tuning, const ql_knob *knob, int value);

#endif
