/* What a profile may set, and to which values. */
#ifndef QL_KNOBS_H
#define QL_KNOBS_H

#include "abi/tuning.h"
#include "qloom.h"

enum {
    QL_TUNED_OPS = 1 << QLOOM_QUANTIZE | 1 << QLOOM_DEQUANTIZE | 1 << QLOOM_MATMUL,
    QL_KNOBS = 10,
    QL_MOST_VALUES = 5
};

/* Where `qloom tune` times a knob. */
typedef enum ql_course { QL_UNTIMED, QL_ON_TENSOR, QL_ON_REPACKED, QL_ON_STORED } ql_course;

typedef struct ql_knob {
    qloom_op op;
    const char *name;
    int values[QL_MOST_VALUES + 1]; /* up to a 0 */
    const char *member;             /* of ql_tuning; NULL if the knob has no effect */
    size_t offset;
    ql_course course;
} ql_knob;

extern const ql_knob ql_knobs[QL_KNOBS];

#endif
