#include "measure/check/operands.h"

#include <math.h>
#include <string.h>

#include "interpreter/numbers.h"
#include "interpreter/product.h"
#include "measure/check/values.h"
#include "scheme/scheme.h"

static qloom_status interpret(const qloom_scheme *scheme, qloom_op op, qloom_type type,
                              const qloom_call *call, qloom_error *error) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = "interpreter"};
    qloom_kernel kernel;
    QL_TRY(qloom_lookup(&kernel, scheme, op, type, &options, error));
    return qloom_run(&kernel, call, NULL, error);
}

static float *take_floats(ql_draw *draw, int64_t count) {
    return ql_pool_take(draw->pool, (size_t)count * sizeof(float));
}

static void note_quantum(ql_values *values, float value) {
    while (isfinite(value) && value / values->quantum != floor(value / values->quantum))
        values->quantum /= 2;
}

double ql_draw_number(ql_draw *draw) {
    return draw->whole ? ql_random_between(&draw->random, -8, 8) : ql_plain_value(&draw->random, 8);
}

qloom_type ql_draw_float_type(ql_draw *draw) {
    static const qloom_type types[] = {QLOOM_F32, QLOOM_F32, QLOOM_F16, QLOOM_BF16};
    return QL_PICK(&draw->random, types);
}

ql_drawn_rows ql_draw_rows(ql_draw *draw, int64_t rows, int64_t row_bytes) {
    const int gap = ql_one_in(&draw->random, 2) ? ql_random_between(&draw->random, 1, 70) : 0;
    ql_drawn_rows drawn = {.stride = row_bytes + gap, .stated_stride = gap ? row_bytes + gap : 0};
    drawn.size = (size_t)((rows - 1) * drawn.stride + row_bytes);
    drawn.data = memset(ql_pool_take(draw->pool, drawn.size), 0xFF, drawn.size);
    return drawn;
}

static double draw_scale(ql_draw *draw) {
    if (draw->whole) return ldexp(1, ql_random_between(&draw->random, -2, -1));
    return ldexp(1 + ql_random_unit(&draw->random), ql_random_between(&draw->random, -5, -2));
}

static int draw_zero_point(ql_draw *draw, const ql_scheme *scheme) {
    if (ql_one_in(&draw->random, 2))
        return ql_random_between(&draw->random, scheme->lo, scheme->hi);
    return ql_one_in(&draw->random, 2) ? scheme->lo : scheme->hi;
}

/* ---- Weights ---- */

typedef struct weight_draft {
    const qloom_scheme *scheme;
    bool transposed;
    int64_t n, k;
    ql_draw *draw;
    qloom_sizes sizes;
    qloom_call call; /* the shape and the fields */
    float *levels;
    size_t level_count;
    size_t lowest, highest; /* codes */
} weight_draft;

static double draw_field_value(weight_draft *work, qloom_field field, qloom_type type) {
    const ql_scheme *scheme = ql_scheme_of(work->scheme);
    ql_draw *draw = work->draw;
    const bool is_integer = type >= QLOOM_I8;
    if (field == QLOOM_TABLE) return ql_draw_number(draw);
    if (field == QLOOM_ZERO && scheme->zero == QL_ZERO_BIAS && !is_integer)
        return ql_draw_number(draw) / 4;
    if (field == QLOOM_ZERO && scheme->zero != QL_ZERO_BIAS)
        return draw_zero_point(draw, scheme) + (is_integer ? 0 : ql_draw_number(draw) / 8);
    if (is_integer) return (double)ql_random_below(&draw->random, 128);
    return draw_scale(draw) * (type != QLOOM_E8M0 && ql_one_in(&draw->random, 3) ? -1 : 1);
}

static void draw_fields(weight_draft *work) {
    for (qloom_field field = 0; (int)field < QLOOM_MAX_FIELDS; field++) {
        const qloom_array *array = &work->sizes.field[field];
        if (!array->present) continue;
        void *values = work->call.field[field] = ql_pool_take(work->draw->pool, array->bytes);
        if (array->packed) ql_fill_bytes(&work->draw->random, values, array->bytes);
        for (size_t i = 0; !array->packed && i < array->bytes / ql_type_size(array->type); i++)
            ql_set_item(array->type, values, (int64_t)i,
                        draw_field_value(work, field, array->type));
        ql_fit_field(&ql_scheme_of(work->scheme)->format.field[field], values, array->bytes);
    }
}

/* Products of bf16's outer levels would overflow or underflow, which the error bound rules out. */
static void strike_outer_levels(weight_draft *work) {
    for (float *level = work->levels; level < work->levels + work->level_count; level++)
        if (*level != 0 && (fabsf(*level) < 0x1p-32F || fabsf(*level) > 0x1p32F)) *level = NAN;
}

static void list_levels(weight_draft *work) {
    work->levels = work->call.field[QLOOM_TABLE];
    work->level_count = (size_t)ql_scheme_of(work->scheme)->format.table_size;
    if (!work->levels) {
        work->level_count = qloom_scheme_levels(work->scheme, NULL, 0);
        work->levels = take_floats(work->draw, (int64_t)work->level_count);
        qloom_scheme_levels(work->scheme, work->levels, work->level_count);
    }
    if (ql_scheme_of(work->scheme)->element == QL_ELEMENT_MINIFLOAT) strike_outer_levels(work);
    if (ql_scheme_of(work->scheme)->format.is_ternary) work->level_count = 3;
    for (size_t code = 0; code < work->level_count; code++) {
        if (!isfinite(work->levels[code])) continue;
        if (work->levels[code] < work->levels[work->lowest]) work->lowest = code;
        if (work->levels[code] > work->levels[work->highest]) work->highest = code;
    }
}

typedef enum row_kind { ANY_CODES, ALL_LOWEST, ALL_HIGHEST, EXTREMES, MIXED_ROWS } row_kind;

static size_t draw_code(weight_draft *work, row_kind kind) {
    ql_random *random = &work->draw->random;
    if (kind == EXTREMES) kind = ql_one_in(random, 2) ? ALL_LOWEST : ALL_HIGHEST;
    if (kind != ANY_CODES) return kind == ALL_LOWEST ? work->lowest : work->highest;
    const size_t code = ql_random_below(random, work->level_count);
    return isfinite(work->levels[code]) ? code : work->highest;
}

static int64_t stored_index(const weight_draft *work, int64_t row, int64_t col) {
    return work->transposed ? col * work->n + row : row * work->k + col;
}

/* Packs codes of that kind into `data`, and dequantizes them into `floats`, as stored. */
static qloom_status store_codes(weight_draft *work, row_kind kind, void *data, float *floats) {
    static const row_kind turns[] = {ANY_CODES, ALL_LOWEST, ALL_HIGHEST, ANY_CODES, EXTREMES};
    void *codes = floats; /* it is large enough, and free until they are packed */
    for (int64_t row = 0; row < work->n; row++) {
        const row_kind own = kind == MIXED_ROWS ? turns[(size_t)row % QL_COUNT_OF(turns)] : kind;
        for (int64_t col = 0; col < work->k; col++)
            ql_set_item_bits(work->sizes.codes.type, codes, stored_index(work, row, col),
                             draw_code(work, own));
    }
    ql_fit_codes(ql_scheme_of(work->scheme), codes, work->n * work->k);
    qloom_call call = work->call;
    call.in = codes;
    call.out = data;
    QL_TRY(interpret(work->scheme, QLOOM_PACK, QLOOM_F32, &call, work->draw->error));
    call.in = data;
    call.out = floats;
    return interpret(work->scheme, QLOOM_DEQUANTIZE, QLOOM_F32, &call, work->draw->error);
}

/* Decoding is affine, so the extreme levels give the reach. The last pass leaves the weights. */
static qloom_status decode_weights(weight_draft *work, void *data, ql_drawn_weights *weights) {
    static const row_kind passes[] = {ALL_LOWEST, ALL_HIGHEST, MIXED_ROWS};
    const int64_t count = work->n * work->k;
    float *floats = take_floats(work->draw, count);
    weights->values = (ql_values){take_floats(work->draw, count), 1};
    weights->reach = memset(take_floats(work->draw, count), 0, (size_t)count * sizeof(float));
    for (size_t pass = 0; pass < QL_COUNT_OF(passes); pass++) {
        QL_TRY(store_codes(work, passes[pass], data, floats));
        for (int64_t i = 0; i < count; i++) {
            const float value = floats[stored_index(work, i / work->k, i % work->k)];
            weights->values.at[i] = value;
            weights->reach[i] = fmaxf(weights->reach[i], fabsf(value));
            note_quantum(&weights->values, value);
        }
    }
    return QLOOM_OK;
}

static void spread_rows(qloom_weights *stored, const qloom_shape *shape, ql_draw *draw) {
    const int64_t row_bytes = shape->extent[1];
    const ql_drawn_rows rows = ql_draw_rows(draw, shape->extent[0], row_bytes);
    for (int64_t row = 0; row < shape->extent[0]; row++)
        memcpy(rows.data + row * rows.stride, (const char *)stored->data + row * row_bytes,
               (size_t)row_bytes);
    stored->data = rows.data;
    stored->data_size = rows.size;
    stored->stride = rows.stated_stride;
}

qloom_status ql_draw_weights(ql_drawn_weights *weights, const qloom_scheme *scheme, bool transposed,
                             int64_t n, int64_t k, ql_draw *draw) {
    weight_draft work = {scheme, transposed, n, k, draw, .sizes.size = sizeof work.sizes};
    work.call = (qloom_call){.size = sizeof work.call,
                             .shape = {2, {transposed ? k : n, transposed ? n : k}}};
    QL_TRY(qloom_get_sizes(scheme, QLOOM_F32, &work.call.shape, 0, &work.sizes, draw->error));
    draw_fields(&work);
    list_levels(&work);
    void *data = ql_pool_take(draw->pool, work.sizes.data.bytes);
    QL_TRY(decode_weights(&work, data, weights));

    qloom_weights *stored = &weights->stored;
    *stored = (qloom_weights){sizeof *stored, n, k, data, .data_size = work.sizes.data.bytes};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (!work.sizes.field[field].is_inline) stored->field[field] = work.call.field[field];
    if (work.sizes.data.shape.rank == 2) spread_rows(stored, &work.sizes.data.shape, draw);
    return QLOOM_OK;
}

/* ---- Activations ---- */

/* Rows of one magnitude take the extreme codes throughout, which is what saturates short sums. */
static double draw_activation(ql_draw *draw, row_kind kind, double magnitude) {
    if (kind == EXTREMES) return ql_one_in(&draw->random, 2) ? -magnitude : magnitude;
    if (kind != ANY_CODES) return kind == ALL_LOWEST ? -magnitude : magnitude;
    const double value = ql_plain_value(&draw->random, magnitude);
    return draw->whole ? trunc(value) : value;
}

static void fill_activations(ql_drawn_activations *activations, ql_draw *draw) {
    qloom_activations *a = &activations->a;
    const ql_drawn_rows rows = ql_draw_rows(draw, a->m, a->k * (int64_t)ql_type_size(a->type));
    a->data = rows.data;
    a->stride = rows.stated_stride;
    const size_t turn = ql_random_below(&draw->random, MIXED_ROWS);
    const int64_t spoilt = a->m > 2 && ql_one_in(&draw->random, 2)
                               ? ql_random_between(&draw->random, 0, a->m * a->k - 1)
                               : -1;
    const double not_finite = spoilt % 3 ? (spoilt % 2 ? INFINITY : -INFINITY) : NAN;
    activations->spoilt_row = spoilt < 0 ? -1 : spoilt / a->k;
    for (int64_t row = 0; row < a->m; row++) {
        const row_kind kind = row % 2 ? ANY_CODES : (turn + (size_t)row / 2) % MIXED_ROWS;
        const double magnitude = draw->whole ? 64 : 16 * draw_scale(draw);
        const bool has_outliers = !draw->whole && ql_one_in(&draw->random, 2);
        char *line = rows.data + row * rows.stride;
        for (int64_t col = 0; col < a->k; col++) {
            const bool is_dwarfed =
                has_outliers && col / 300 % 2 == row / 2 % 2 && !ql_one_in(&draw->random, 16);
            const double value = draw_activation(draw, kind, magnitude) / (is_dwarfed ? 64 : 1);
            ql_set_item(a->type, line, col, row * a->k + col == spoilt ? not_finite : value);
            activations->values.at[row * a->k + col] = (float)ql_item(a->type, line, col);
        }
    }
}

/* A scale for each block, and one zero point for all. */
static void give_parameters(qloom_activations *a, const ql_scheme *scheme, const qloom_sizes *sizes,
                            ql_draw *draw) {
    const qloom_array *stored = &sizes->field[QLOOM_SCALE];
    const size_t blocks = stored->bytes / ql_type_size(stored->type);
    float *values = take_floats(draw, (int64_t)blocks + 1);
    for (size_t i = 0; i < blocks; i++) values[i] = (float)draw_scale(draw);
    a->given[QLOOM_SCALE] = (qloom_given){values, QLOOM_F32, blocks};
    if (scheme->zero == QL_ZERO_NONE) return;
    values[blocks] = (float)draw_zero_point(draw, scheme);
    a->given[QLOOM_ZERO] = (qloom_given){values + blocks, QLOOM_F32, 1};
}

/* Every value of A is an f32 too, so quantizing those gives the same codes. */
static qloom_status quantize_values(ql_drawn_activations *activations, const qloom_scheme *scheme,
                                    ql_draw *draw) {
    qloom_activations *a = &activations->a;
    qloom_call call = {.size = sizeof call, .shape = {2, {a->m, a->k}}};
    qloom_sizes sizes = {.size = sizeof sizes};
    QL_TRY(qloom_get_sizes(scheme, QLOOM_F32, &call.shape, 0, &sizes, draw->error));
    if (draw->whole) give_parameters(a, ql_scheme_of(scheme), &sizes, draw);
    memcpy(call.given, a->given, sizeof call.given);
    call.in = call.out = activations->values.at;
    return interpret(scheme, QLOOM_FAKE_QUANT, QLOOM_F32, &call, draw->error);
}

static void round_values(ql_drawn_activations *activations,
                         const ql_activation_rounding *rounding) {
    const int64_t k = activations->a.k;
    for (int64_t row = 0; row < activations->a.m; row++)
        for (int64_t spaced = rounding->block, begin = 0; begin < k; spaced += rounding->block) {
            const int64_t end = ql_min(ql_stored_column(&rounding->grouping, spaced), k);
            ql_round_activations(activations->values.at + row * k + begin, end - begin);
            begin = end;
        }
}

qloom_status ql_draw_activations(ql_drawn_activations *activations,
                                 const ql_activation_rounding *rounding, int64_t m, int64_t k,
                                 ql_draw *draw) {
    *activations = (ql_drawn_activations){
        .a = {.size = sizeof activations->a, .m = m, .k = k, .type = ql_draw_float_type(draw)},
        .values = {take_floats(draw, m * k), 1}};
    if (rounding->to_bf16) activations->a.type = QLOOM_BF16;
    fill_activations(activations, draw);
    if (rounding->block && !draw->whole)
        round_values(activations, rounding);
    else if (rounding->scheme)
        QL_TRY(quantize_values(activations, rounding->scheme, draw));
    for (int64_t i = 0; i < m * k; i++)
        note_quantum(&activations->values, activations->values.at[i]);
    return QLOOM_OK;
}
