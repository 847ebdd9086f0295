#include "values.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct allocation {
    struct allocation *previous;
    max_align_t bytes[];
} allocation;

static allocation *latest;

static void free_all(void) {
    while (latest) {
        allocation *previous = latest->previous;
        free(latest);
        latest = previous;
    }
}

void *ql_test_memory(size_t bytes) {
    if (!latest) ck_assert_int_eq(atexit(free_all), 0);
    allocation *next = calloc(1, sizeof *next + bytes);
    ck_assert_ptr_nonnull(next);
    next->previous = latest;
    latest = next;
    return next->bytes;
}

const char *ql_test_text(const char *format, ...) {
    char *text = ql_test_memory(QLOOM_MAX_SCHEME_TEXT);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, QLOOM_MAX_SCHEME_TEXT, format, arguments);
    va_end(arguments);
    return text;
}

size_t ql_elements(qloom_shape shape) {
    size_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= (size_t)shape.extent[axis];
    return count;
}

ql_values ql_zeros(size_t count) {
    return (ql_values){count, ql_test_memory(count * sizeof(double))};
}

ql_values ql_counting(size_t count) {
    ql_values values = ql_zeros(count);
    for (size_t i = 0; i < count; i++) values.at[i] = (double)i;
    return values;
}

/* In [0, 1), from Knuth's 64-bit linear congruence. */
static double next_fraction(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (double)(state >> 40) * 0x1p-24;
}

ql_values ql_uniform(size_t count, double low, double high) {
    ql_values values = ql_zeros(count);
    for (size_t i = 0; i < count; i++) values.at[i] = (float)(low + (high - low) * next_fraction());
    return values;
}

ql_values ql_whole(size_t count, int low, int high) {
    ql_values values = ql_zeros(count);
    for (size_t i = 0; i < count; i++)
        values.at[i] = low + floor((high - low + 1) * next_fraction());
    return values;
}

ql_values ql_normal(size_t count) {
    ql_values values = ql_uniform(count, 0, 2 * acos(-1));
    for (size_t i = 0; i < count; i++)
        values.at[i] = (float)(cos(values.at[i]) * sqrt(-2 * log(1 - next_fraction())));
    return values;
}

ql_values ql_part(ql_values values, size_t first, size_t count) {
    ck_assert_uint_le(first + count, values.count);
    return (ql_values){count, values.at + first};
}

double ql_amax(ql_values values) {
    double amax = 0;
    for (size_t i = 0; i < values.count; i++) amax = fmax(amax, fabs(values.at[i]));
    return amax;
}

void ql_assert_near_at(const char *file, int line, ql_values actual, ql_values expected,
                       double tolerance) {
    ck_assert_msg(actual.count == expected.count, "%s:%d: %zu values, not %zu", file, line,
                  actual.count, expected.count);
    for (size_t i = 0; i < actual.count; i++)
        if (!(fabs(actual.at[i] - expected.at[i]) <= tolerance))
            ck_abort_msg("%s:%d: value %zu is %.17g, not %.17g", file, line, i, actual.at[i],
                         expected.at[i]);
}

void ql_assert_shape(qloom_shape actual, qloom_shape expected) {
    ck_assert_int_eq(actual.rank, expected.rank);
    for (int axis = 0; axis < actual.rank; axis++)
        ck_assert_int_eq(actual.extent[axis], expected.extent[axis]);
}
