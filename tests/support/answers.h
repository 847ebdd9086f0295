/* Known answers, written as tables and run on every engine.
 *
 * A list is numbers between spaces, as strtod reads them; `data` is in hexadecimal. "0*28" stands
 * for 28 zeros, and a list shorter than its array starts over. NULL is not given, or not checked.
 * Numbers are compared bit for bit after rounding to the array's type, all NaNs being alike. */
#ifndef QL_TEST_ANSWERS_H
#define QL_TEST_ANSWERS_H

#include <check.h>

#include "qloom.h"

typedef struct ql_answer {
    const char *title, *scheme;
    qloom_type type;
    qloom_shape shape; /* if left out, a vector as long as x, or else as codes or decoded */

    /* With x, the row is quantized and calibrated, and all that follows is expected. Without it,
     * codes are packed, or else data is taken as it is, and the fields are inputs. */
    const char *x;
    const char *given[QLOOM_MAX_FIELDS]; /* as f64: one value, or one for each block */
    const char *group_index, *table;
    int64_t groups;

    const char *codes, *data;
    const char *scale, *zero; /* as stored: packed ones are bytes */
    const char *decoded;      /* by dequantize; with x, by fake-quant too unless that is listed */
    const char *fake_quant;

    const char *grad;
    const char *input_grad, *min_grad, *max_grad;
} ql_answer;

/* Adds a test for each row and engine. The rows must outlive the suite. */
void ql_add_answers(Suite *suite, const char *name, const ql_answer *rows, size_t count);

#define QL_ADD_ANSWERS(suite, rows)                                                                \
    ql_add_answers(suite, #rows, rows, sizeof(rows) / sizeof *(rows))

/* Runs one row, for tests that compute theirs. */
void ql_assert_answer(int engine, const ql_answer *row);

#endif
