/* The table of operations. The driver, the interpreter, the templates and the checker all go by it,
 * so an operation from floats to floats is a name in qloom_op and a row here. */
#ifndef QL_OPERATIONS_H
#define QL_OPERATIONS_H

#include <stdbool.h>

#include "qloom.h"

typedef enum ql_content {
    QL_HOLDS_NOTHING,
    QL_HOLDS_FLOATS,
    QL_HOLDS_CODES,
    QL_HOLDS_DATA
} ql_content;

typedef struct ql_operation {
    const char *name;
    ql_content in, out;  /* of a qloom_call; a product's operations take none */
    const char *formula; /* where floats become floats: each result, in the terms of a recipe */
    bool is_gradient;    /* it also reads call.grad, and stores no fields */
} ql_operation;

static const ql_operation ql_operations[] = {
    [QLOOM_CALIBRATE] = {"calibrate", QL_HOLDS_FLOATS, QL_HOLDS_NOTHING, NULL, false},
    [QLOOM_QUANTIZE] = {"quantize", QL_HOLDS_FLOATS, QL_HOLDS_DATA, NULL, false},
    [QLOOM_DEQUANTIZE] = {"dequantize", QL_HOLDS_DATA, QL_HOLDS_FLOATS, NULL, false},
    [QLOOM_PACK] = {"pack", QL_HOLDS_CODES, QL_HOLDS_DATA, NULL, false},
    [QLOOM_UNPACK] = {"unpack", QL_HOLDS_DATA, QL_HOLDS_CODES, NULL, false},
    [QLOOM_FAKE_QUANT] = {"fake-quant", QL_HOLDS_FLOATS, QL_HOLDS_FLOATS, "y", false},
    [QLOOM_FAKE_QUANT_GRAD] = {"fake-quant-grad", QL_HOLDS_FLOATS, QL_HOLDS_FLOATS, "dx", true},
    [QLOOM_REPACK] = {.name = "repack"},
    [QLOOM_PREPARE] = {.name = "prepare"},
    [QLOOM_MATMUL] = {.name = "matmul"},
};

enum { QL_OPERATION_COUNT = sizeof ql_operations / sizeof *ql_operations };

/* Whether qloom_run runs it. */
static inline bool ql_is_tensor_op(qloom_op op) {
    return (size_t)op < QL_OPERATION_COUNT && ql_operations[op].in != QL_HOLDS_NOTHING;
}

/* Whether it runs the recipe, and so takes given parameters. */
static inline bool ql_op_calibrates(qloom_op op) {
    return ql_operations[op].in == QL_HOLDS_FLOATS;
}

static inline bool ql_op_stores_fields(qloom_op op) {
    return ql_op_calibrates(op) && !ql_operations[op].is_gradient;
}

/* Whether it needs no formula, nor the map or table that one would read. */
static inline bool ql_op_moves_codes(qloom_op op) {
    return ql_operations[op].in == QL_HOLDS_CODES || ql_operations[op].out == QL_HOLDS_CODES;
}

#endif
