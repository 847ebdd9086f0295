#include "measure/check/sample.h"

#include <math.h>

#include "interpreter/block.h"
#include "interpreter/numbers.h"
#include "measure/check/values.h"
#include "scheme/program.h"

qloom_status ql_open_subject(ql_subject *subject, const qloom_scheme *scheme, qloom_type type,
                             qloom_error *error) {
    *subject = (ql_subject){.scheme = scheme, .type = type};
    const qloom_lookup_options options = {.size = sizeof options, .isa = "interpreter"};
    for (size_t op = 0; op < QL_COUNT_OF(subject->interpreter); op++)
        if (ql_is_tensor_op((qloom_op)op))
            QL_TRY(qloom_lookup(&subject->interpreter[op], scheme, (qloom_op)op, type, &options,
                                error));
    ql_bind(ql_scheme_of(scheme), type, &subject->format);

    ql_program program;
    ql_compile(ql_scheme_of(scheme), type, &program);
    for (int i = 0; i < program.count; i++)
        if (program.node[i].op == QL_OP_GIVEN) subject->accepts |= 1U << program.node[i].index;
    subject->has_min_grad = program.min_grad != QL_NO_NODE;
    subject->has_max_grad = program.max_grad != QL_NO_NODE;
    return QLOOM_OK;
}

/* A sample in the making. Its values are listed block by block. */
typedef struct draft {
    ql_sample *sample;
    ql_random random;
    ql_pool *pool;
    size_t *first;    /* for each block and one more, where it starts in the list */
    int64_t *indices; /* for each listed value, its place in the tensor */
    float *values;
    void *tensor;
} draft;

/* ---- Maps and tables ---- */

/* The interpreter's time grows with the groups, so only a long line gets very many. */
static int64_t draw_groups(ql_random *random, int64_t length) {
    static const int64_t few[] = {1, 2, 3, 7, 19, 35}, many[] = {70, 260};
    return length > 1000 && ql_one_in(random, 2) ? QL_PICK(random, many) : QL_PICK(random, few);
}

static void *draw_map(draft *work, int64_t length, int64_t groups) {
    void *map = ql_pool_take(work->pool, (size_t)length * sizeof(int32_t));
    bool in_order = ql_one_in(&work->random, 3);
    int64_t empty = (int64_t)ql_random_below(&work->random, 2 * (size_t)groups);
    for (int64_t i = 0; i < length; i++) {
        int64_t group = in_order ? i * groups / length
                                 : (int64_t)ql_random_below(&work->random, (size_t)groups);
        ql_set_item_bits(QLOOM_I32, map, i, (uint64_t)(group == empty ? 0 : group));
    }
    return map;
}

/* In no order; half of all tables are coarse enough to repeat levels and have exact midpoints. */
static void *draw_table(draft *work, int size) {
    void *table = ql_pool_take(work->pool, (size_t)size * sizeof(float));
    bool coarse = ql_one_in(&work->random, 2);
    for (int i = 0; i < size; i++) {
        double level = ql_plain_value(&work->random, 1);
        ql_set_item(QLOOM_F32, table, i, coarse ? floor(level * size) / size : level);
    }
    return table;
}

static void *draw_importance(draft *work, int64_t length) {
    void *weights = ql_pool_take(work->pool, (size_t)length * sizeof(float));
    for (int64_t i = 0; i < length; i++)
        ql_set_item(QLOOM_F32, weights, i,
                    ql_one_in(&work->random, 8) ? 0 : 4 * ql_random_unit(&work->random));
    return weights;
}

/* ---- Floats ---- */

static void list_blocks(draft *work, const ql_geometry *geometry) {
    const ql_job job = {.call = work->sample->call, .geometry = *geometry};
    int64_t stride[QLOOM_MAX_RANK], step = 1;
    for (int axis = geometry->rank - 1; axis >= 0; step *= geometry->extent[axis--])
        stride[axis] = step;

    size_t listed = 0;
    for (int64_t index = 0; index < geometry->blocks; index++) {
        ql_block block = ql_block_at(&job, index);
        work->first[index] = listed;
        ql_point point;
        QL_EACH_ELEMENT(&block, &point) {
            work->indices[listed++] = ql_point_offset(geometry->rank, &point, stride);
        }
    }
    work->first[geometry->blocks] = listed;
}

static void write_tensor(const draft *work) {
    for (size_t i = 0; i < work->sample->elements; i++)
        ql_set_item(work->sample->subject->type, work->tensor, work->indices[i], work->values[i]);
}

static void fill_blocks(draft *work) {
    const ql_sample *sample = work->sample;
    for (size_t block = 0; block < sample->blocks; block++)
        ql_fill_block(&work->random, sample->subject->type, sample->magnitude,
                      !ql_one_in(&work->random, 3), work->values + work->first[block],
                      work->first[block + 1] - work->first[block]);
    write_tensor(work);
}

static qloom_status plant_ties(draft *work, qloom_error *error) {
    const ql_sample *sample = work->sample;
    const ql_subject *subject = sample->subject;
    qloom_call call = sample->call;
    call.out = ql_pool_take(work->pool, sample->elements * ql_type_size(subject->type));
    QL_TRY(qloom_run(&subject->interpreter[QLOOM_FAKE_QUANT], &call, NULL, error));

    float *rounded = ql_pool_take(work->pool, sample->elements * sizeof *rounded);
    for (size_t i = 0; i < sample->elements; i++)
        rounded[i] = (float)ql_item(subject->type, call.out, work->indices[i]);
    for (size_t block = 0; block < sample->blocks; block++) {
        size_t first = work->first[block];
        ql_plant_ties(&work->random, subject->type, rounded + first, work->values + first,
                      work->first[block + 1] - first);
    }
    write_tensor(work);
    return QLOOM_OK;
}

/* ---- Given parameters ---- */

/* Near the scale that the recipe would choose, so that codes both spread out and saturate. */
static double draw_scale(ql_random *random, double derived) {
    if (ql_one_in(random, 2) && isnormal(derived)) return ldexp(1, ilogb(derived));
    return derived * (0.5 + ql_random_unit(random));
}

static double draw_zero(ql_random *random, const ql_sample *sample) {
    const ql_scheme *scheme = ql_scheme_of(sample->subject->scheme);
    if (scheme->zero == QL_ZERO_BIAS) return ql_plain_value(random, sample->magnitude);
    double code = ql_random_between(random, scheme->lo, scheme->hi);
    if (ql_one_in(random, 8)) return 3 * code - 2;
    if (ql_one_in(random, 8)) return code + 0.5;
    return ql_one_in(random, 8) ? code + ql_random_unit(random) : code;
}

/* Now and then both ends of a range have one sign. */
static double draw_bound(ql_random *random, double extreme) {
    return extreme * (1.25 * ql_random_unit(random) - 0.25);
}

static double or_special(ql_random *random, double value) {
    return ql_one_in(random, 12) ? ql_special_value(random) : value;
}

static qloom_given draw_layout(draft *work) {
    static const qloom_type types[] = {QLOOM_F32, QLOOM_F32, QLOOM_F32, QLOOM_F64,
                                       QLOOM_F64, QLOOM_F64, QLOOM_I32, QLOOM_I64};
    qloom_type type = QL_PICK(&work->random, types);
    return (qloom_given){NULL, type, ql_one_in(&work->random, 3) ? 1 : work->sample->blocks};
}

/* Gives the field, and returns where its values go. */
static void *give(draft *work, qloom_field field, qloom_given layout) {
    void *values = ql_pool_take(work->pool, layout.count * ql_type_size(layout.type));
    layout.values = values;
    work->sample->call.given[field] = layout;
    return values;
}

static void set_given(qloom_type type, void *values, size_t index, double value) {
    if (type == QLOOM_I32 || type == QLOOM_I64) {
        double limit = type == QLOOM_I32 ? INT32_MAX : 0x1p62;
        value = isnan(value) ? 0 : fmin(fmax(ceil(value), -limit), limit);
    }
    ql_set_item(type, values, (int64_t)index, value);
}

/* Of a nested scale or bias, a few of them beyond its levels or between two. */
static void give_levels(draft *work, qloom_field field) {
    const ql_inner_codes *codes = &ql_scheme_of(work->sample->subject->scheme)->nested[field];
    qloom_given layout = draw_layout(work);
    void *values = give(work, field, layout);
    for (size_t i = 0; i < layout.count; i++) {
        double level =
            ql_random_between(&work->random, 2 * codes->lowest - 3, 2 * codes->highest + 3);
        set_given(layout.type, values, i, or_special(&work->random, level / 2));
    }
}

static qloom_status give_scale(draft *work, qloom_field field, qloom_error *error) {
    const ql_sample *sample = work->sample;
    const qloom_array *stored = &sample->sizes.field[field];
    qloom_call call = sample->call;
    call.field[field] = ql_pool_take(work->pool, stored->bytes);
    QL_TRY(qloom_run(&sample->subject->interpreter[QLOOM_CALIBRATE], &call, NULL, error));

    qloom_given layout = draw_layout(work);
    if (layout.count > 1) layout.count = stored->bytes / ql_type_size(stored->type);
    void *values = give(work, field, layout);
    for (size_t i = 0; i < layout.count; i++) {
        double derived = ql_item(stored->type, call.field[field], (int64_t)i);
        set_given(layout.type, values, i,
                  or_special(&work->random, draw_scale(&work->random, derived)));
    }
    return QLOOM_OK;
}

static void give_zero(draft *work) {
    qloom_given layout = draw_layout(work);
    void *values = give(work, QLOOM_ZERO, layout);
    for (size_t i = 0; i < layout.count; i++)
        set_given(layout.type, values, i,
                  or_special(&work->random, draw_zero(&work->random, work->sample)));
}

/* The runtime refuses a range that is upside down, and takes any other. */
static void give_range(draft *work) {
    ql_random *random = &work->random;
    qloom_given layout = draw_layout(work);
    void *mins = give(work, QLOOM_MIN, layout), *maxes = give(work, QLOOM_MAX, layout);
    bool integers = layout.type == QLOOM_I32 || layout.type == QLOOM_I64;
    for (size_t i = 0; i < layout.count; i++) {
        double low = or_special(random, draw_bound(random, -work->sample->magnitude));
        double high = or_special(random, draw_bound(random, work->sample->magnitude));
        if (ql_one_in(random, 8)) high = -low;
        if (low > high || (integers && isnan(low - high))) high = low;
        set_given(layout.type, mins, i, low);
        set_given(layout.type, maxes, i, high);
    }
}

/* ---- The whole ---- */

static qloom_status lay_out(draft *work, ql_geometry *geometry, qloom_error *error) {
    ql_sample *sample = work->sample;
    const ql_subject *subject = sample->subject;
    qloom_call *call = &sample->call;
    QL_TRY(ql_resolve(&subject->format, &call->shape, 1, geometry, error));
    if (geometry->map_axis >= 0) {
        int64_t length = geometry->extent[geometry->map_axis];
        call->groups = draw_groups(&work->random, length);
        call->field[QLOOM_GROUP_INDEX] = draw_map(work, length, call->groups);
        QL_TRY(ql_resolve(&subject->format, &call->shape, call->groups, geometry, error));
    }
    if (subject->format.table_size)
        call->field[QLOOM_TABLE] = draw_table(work, subject->format.table_size);
    if (subject->format.weighs && ql_one_in(&work->random, 2))
        call->field[QLOOM_IMPORTANCE] =
            draw_importance(work, geometry->extent[geometry->block_axis]);
    sample->elements = (size_t)geometry->elements;
    sample->blocks = (size_t)geometry->blocks;
    return qloom_get_sizes(subject->scheme, subject->type, &call->shape, call->groups,
                           &sample->sizes, error);
}

qloom_status ql_draw_sample(ql_sample *sample, const ql_subject *subject, const qloom_shape *shape,
                            unsigned given, ql_random random, ql_pool *pool, qloom_error *error) {
    static const double magnitudes[] = {0.002, 0.05, 1, 1, 6, 100, 3000};
    *sample = (ql_sample){.subject = subject,
                          .sizes.size = sizeof sample->sizes,
                          .magnitude = QL_PICK(&random, magnitudes),
                          .call = {.size = sizeof sample->call, .shape = *shape}};
    draft work = {.sample = sample, .random = random, .pool = pool};
    ql_geometry geometry;
    QL_TRY(lay_out(&work, &geometry, error));

    sample->call.in = work.tensor =
        ql_pool_take(pool, sample->elements * ql_type_size(subject->type));
    if (sample->elements == 0) return QLOOM_OK;
    work.first = ql_pool_take(pool, (sample->blocks + 1) * sizeof *work.first);
    work.indices = ql_pool_take(pool, sample->elements * sizeof *work.indices);
    work.values = ql_pool_take(pool, sample->elements * sizeof *work.values);
    list_blocks(&work, &geometry);
    fill_blocks(&work);
    for (qloom_field field = 0; field <= QLOOM_ZERO_SCALE; field++) {
        if (!(given >> field & 1) || field == QLOOM_MIN || field == QLOOM_MAX) continue;
        if (ql_is_nested(ql_scheme_of(subject->scheme), field))
            give_levels(&work, field);
        else if (field == QLOOM_ZERO)
            give_zero(&work);
        else
            QL_TRY(give_scale(&work, field, error));
    }
    if (given >> QLOOM_MIN & 1) give_range(&work);
    return plant_ties(&work, error);
}
