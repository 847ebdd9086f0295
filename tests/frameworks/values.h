/* Arrays of numbers for the frameworks' cases. They last until the test ends. */
#ifndef QL_TEST_VALUES_H
#define QL_TEST_VALUES_H

#include "qloom.h"
#include "support/suite.h"

typedef struct ql_values {
    size_t count;
    double *at;
} ql_values;

#define QL_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define QL_VALUES(...) ((ql_values){QL_COUNT(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__}})
#define QL_SHAPE(...) ((qloom_shape){QL_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* Zeroed memory. */
void *ql_test_memory(size_t bytes);

/* printf to a new string. */
const char *ql_test_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

size_t ql_elements(qloom_shape shape);
ql_values ql_zeros(size_t count);
ql_values ql_counting(size_t count); /* 0, 1, 2, ... */

/* Seeded, and exact in f32. `high` is left out of uniform values, and included in whole ones. */
ql_values ql_uniform(size_t count, double low, double high);
ql_values ql_whole(size_t count, int low, int high);
ql_values ql_normal(size_t count);

ql_values ql_part(ql_values values, size_t first, size_t count);
double ql_amax(ql_values values);

#define ql_assert_near(actual, expected, tolerance)                                                \
    ql_assert_near_at(__FILE__, __LINE__, actual, expected, tolerance)
#define ql_assert_equal(actual, expected) ql_assert_near_at(__FILE__, __LINE__, actual, expected, 0)
void ql_assert_near_at(const char *file, int line, ql_values actual, ql_values expected,
                       double tolerance);

void ql_assert_shape(qloom_shape actual, qloom_shape expected);

#endif
