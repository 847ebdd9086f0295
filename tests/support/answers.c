#include "answers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engines.h"
#include "interpreter/numbers.h"
#include "measure/check/guard.h"
#include "suite.h"

typedef struct run {
    const ql_answer *row;
    int engine;
    qloom_scheme scheme;
    qloom_sizes sizes;
    qloom_array floats;
    qloom_call base; /* the shape, the map and the table */
    ql_pool pool;
} run;

/* ---- Lists and arrays ---- */

/* Returns the list's length, and writes as much of it as there is room for. */
static size_t read_list(const char *text, bool hexadecimal, double *values, size_t room) {
    size_t count = 0;
    for (char *end; *text; text = end + strspn(end, " ")) {
        double value = hexadecimal ? (double)strtol(text, &end, 16) : strtod(text, &end);
        if (end == text) ck_abort_msg("not a number: %s", text);
        for (long copies = *end == '*' ? strtol(end + 1, &end, 10) : 1; copies > 0; copies--) {
            if (count < room) values[count] = value;
            count++;
        }
    }
    return count;
}

static size_t length_of(const char *list) {
    return read_list(list, false, NULL, 0);
}

static qloom_array vector_of(qloom_type type, size_t count) {
    return (qloom_array){.type = type, .bytes = count * ql_type_size(type)};
}

static size_t items_in(const qloom_array *array) {
    return array->bytes / ql_type_size(array->type);
}

static void *dirty(run *test, const qloom_array *array) {
    return memset(ql_pool_take(&test->pool, array->bytes), 0xA5, array->bytes);
}

static void *filled(run *test, const qloom_array *array, const char *list) {
    size_t count = items_in(array);
    double *values = ql_pool_take(&test->pool, count * sizeof *values);
    size_t length = read_list(list, array == &test->sizes.data, values, count);
    if (length == 0 || length > count)
        ck_abort_msg("%s: %zu numbers for %zu items: %s", test->row->title, length, count, list);
    void *items = dirty(test, array);
    for (size_t i = 0; i < count; i++)
        ql_set_item(array->type, items, (int64_t)i, values[i % length]);
    return items;
}

static void expect(run *test, const char *what, const qloom_array *array, const void *items,
                   const char *list) {
    if (!list) return;
    size_t mark = test->pool.used;
    const void *wanted = filled(test, array, list);
    for (int64_t i = 0; i < (int64_t)items_in(array); i++) {
        double actual = ql_item(array->type, items, i), right = ql_item(array->type, wanted, i);
        bool same = actual == right && !signbit(actual) == !signbit(right);
        if (!same && !(isnan(actual) && isnan(right)))
            ck_abort_msg("%s (%s on %s): %s[%lld] is %.9g, not %.9g", test->row->title,
                         test->row->scheme, ql_engine_name(test->engine), what, (long long)i,
                         actual, right);
    }
    test->pool.used = mark;
}

/* ---- Operations ---- */

static void *call(run *test, qloom_op op, qloom_call *arguments, const void *in,
                  const qloom_array *out) {
    arguments->in = in;
    arguments->out = out ? dirty(test, out) : NULL;
    ql_test_run(test->engine, &test->scheme, op, test->row->type, arguments);
    return arguments->out;
}

static const char *stored_list(const ql_answer *row, qloom_field field) {
    return field == QLOOM_SCALE ? row->scale : row->zero;
}

/* A call with the scale and zero fields: as the row lists them, or dirty. */
static qloom_call with_fields(run *test, bool as_listed) {
    qloom_call arguments = test->base;
    for (qloom_field field = QLOOM_SCALE; field <= QLOOM_ZERO; field++) {
        const qloom_array *array = &test->sizes.field[field];
        const char *list = as_listed ? stored_list(test->row, field) : NULL;
        if (array->present)
            arguments.field[field] = list ? filled(test, array, list) : dirty(test, array);
    }
    return arguments;
}

static void expect_fields(run *test, const qloom_call *arguments) {
    for (qloom_field field = QLOOM_SCALE; field <= QLOOM_ZERO; field++)
        expect(test, qloom_field_name(field), &test->sizes.field[field], arguments->field[field],
               stored_list(test->row, field));
}

static qloom_call with_given(run *test, qloom_call arguments) {
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) {
        const char *list = test->row->given[field];
        if (!list) continue;
        qloom_array array = vector_of(QLOOM_F64, length_of(list));
        arguments.given[field] =
            (qloom_given){filled(test, &array, list), QLOOM_F64, items_in(&array)};
    }
    return arguments;
}

/* Runs one of the operations that derive the fields. Those that it wrote are left in `stored`. */
static void *derive(run *test, qloom_op op, const void *x, const qloom_array *out,
                    qloom_call *stored) {
    *stored = with_fields(test, false);
    qloom_call arguments = with_given(test, *stored);
    void *result = call(test, op, &arguments, x, out);
    expect_fields(test, stored);
    return result;
}

static void check_gradient(run *test, const void *x) {
    const ql_answer *row = test->row;
    const qloom_array *scales = &test->sizes.field[QLOOM_SCALE];
    qloom_array sums = vector_of(QLOOM_F32, items_in(scales));
    qloom_call arguments = with_given(test, test->base);
    arguments.grad = filled(test, &test->floats, row->grad);
    if (row->min_grad) arguments.min_grad = dirty(test, &sums);
    if (row->max_grad) arguments.max_grad = dirty(test, &sums);
    const void *dx = call(test, QLOOM_FAKE_QUANT_GRAD, &arguments, x, &test->floats);
    expect(test, "input_grad", &test->floats, dx, row->input_grad);
    expect(test, "min_grad", &sums, arguments.min_grad, row->min_grad);
    expect(test, "max_grad", &sums, arguments.max_grad, row->max_grad);
}

static const void *data_from_floats(run *test, qloom_call *stored) {
    const ql_answer *row = test->row;
    const void *x = filled(test, &test->floats, row->x);
    if (row->grad) check_gradient(test, x);
    derive(test, QLOOM_CALIBRATE, x, NULL, stored);
    const void *y = derive(test, QLOOM_FAKE_QUANT, x, &test->floats, stored);
    expect(test, "fake_quant", &test->floats, y, row->fake_quant ? row->fake_quant : row->decoded);
    return derive(test, QLOOM_QUANTIZE, x, &test->sizes.data, stored);
}

static const void *data_as_listed(run *test, qloom_call *stored) {
    const ql_answer *row = test->row;
    *stored = with_fields(test, true);
    if (!row->codes) return filled(test, &test->sizes.data, row->data);
    const void *codes = filled(test, &test->sizes.codes, row->codes);
    return call(test, QLOOM_PACK, stored, codes, &test->sizes.data);
}

static void check_data(run *test, const void *data, qloom_call *stored) {
    const ql_answer *row = test->row;
    qloom_call unpacked = with_fields(test, false);
    const void *codes = call(test, QLOOM_UNPACK, &unpacked, data, &test->sizes.codes);
    expect(test, "codes", &test->sizes.codes, codes, row->codes);
    expect(test, "data", &test->sizes.data, data, row->data);
    if (test->sizes.field[QLOOM_SCALE].is_inline) expect_fields(test, &unpacked);
    const void *decoded = call(test, QLOOM_DEQUANTIZE, stored, data, &test->floats);
    expect(test, "decoded", &test->floats, decoded, row->decoded);
}

static void set_up(run *test) {
    const ql_answer *row = test->row;
    ql_test_parse(&test->scheme, row->scheme);
    qloom_call *base = &test->base;
    *base = (qloom_call){.size = sizeof *base, .shape = row->shape, .groups = row->groups};
    if (row->shape.rank == 0) {
        const char *list = row->x ? row->x : row->codes ? row->codes : row->decoded;
        base->shape = (qloom_shape){1, {(int64_t)length_of(list)}};
    }
    qloom_error error;
    test->sizes.size = sizeof test->sizes;
    ck_assert_msg(qloom_get_sizes(&test->scheme, row->type, &base->shape, row->groups, &test->sizes,
                                  &error) == QLOOM_OK,
                  "%s: %s", row->title, error.message);
    test->floats = vector_of(row->type, items_in(&test->sizes.codes));
    const qloom_array *fields = test->sizes.field;
    if (row->group_index)
        base->field[QLOOM_GROUP_INDEX] = filled(test, &fields[QLOOM_GROUP_INDEX], row->group_index);
    if (row->table) base->field[QLOOM_TABLE] = filled(test, &fields[QLOOM_TABLE], row->table);
}

void ql_assert_answer(int engine, const ql_answer *row) {
    run test = {.row = row, .engine = engine};
    set_up(&test);
    qloom_call stored;
    const void *data = row->x ? data_from_floats(&test, &stored) : data_as_listed(&test, &stored);
    check_data(&test, data, &stored);
    ql_pool_close(&test.pool);
}

/* ---- Tables ---- */

enum { MOST_ROWS = 1024 };
static const ql_answer *all_rows[MOST_ROWS];
static int row_count;

static void compile_all_rows(void) {
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        const char *texts[MOST_ROWS];
        size_t count = 0;
        for (int i = 0; i < row_count; i++)
            if (all_rows[i]->type == type) texts[count++] = all_rows[i]->scheme;
        ql_test_compile(texts, count, 1U << type);
    }
}

START_TEST(known_answer) {
    ql_assert_answer(_i % ql_engine_count(), all_rows[_i / ql_engine_count()]);
}
END_TEST

void ql_add_answers(Suite *suite, const char *name, const ql_answer *rows, size_t count) {
    if (count > (size_t)(MOST_ROWS - row_count)) abort();
    int first = row_count, engines = ql_engine_count();
    for (size_t i = 0; i < count; i++) all_rows[row_count++] = &rows[i];
    TCase *test_case = ql_test_case(suite, name);
    tcase_add_unchecked_fixture(test_case, compile_all_rows, NULL);
    tcase_add_loop_test(test_case, known_answer, first * engines, row_count * engines);
}
