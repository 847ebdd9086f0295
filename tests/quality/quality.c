/* Errors against the data itself. Engines that agree with each other can still all be wrong. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "../runtime/common.h"
#include "families.h"
#include "scheme/graph.h"
#include "scheme/settings.h"

/* Default recipes that no preset has. Each runs with and without a search. */
static const char *const kinds[] = {
    "bits=1,scale=f16",
    "bits=2",
    "bits=4,scale=f16,signed=false",
    "bits=8,scale=f16",
    "bits=4,scale=e4m3",
    "bits=3,zero=int,scale=e8m0",
    "bits=4,zero=int,scale=f16",
    "bits=3,zero=float",
    "bits=4,zero=bias,scale=f16",
    "element=e2m1,scale=e8m0",
    "element=e2m1,scale=(element=e4m3)",
    "element=nf4,zero=bias",
    "element=apot(4:2)",
    "bits=4,zero=int,scale=(bits=6,block=8,scale=f16)",
    "bits=4,zero=bias,scale=(bits=6,block=8,scale=f16)",
    "bits=4,range=full,scale=(bits=5,signed=false,offset=3,block=8)",
    "bits=4,scale=(bits=6,block=8),zero=bias(bits=6,block=8)",
    "bits=4,scale=(bits=6,block=8),zero=bias(bits=6,signed=false,block=8)",
    "bits=4,signed=false,scale=(bits=6,block=8),zero=bias(bits=6,signed=false,offset=9,block=8)",
    "element=nf4,scale=(bits=6,block=8),zero=bias(bits=6,signed=false,block=8)",
};

/* Where a preset has to follow its framework: to a least step, or into clipping some families. */
static const struct quirk {
    const char *prefix;
    double least_step;
    const char *clipped;
} quirks[] = {
    {"awq", 1e-5 / 15, ""},
    {"executorch.", 6.1e-5, ""},
    {"ggml.iq3_s", 0, "constant by block,"}, /* its flat entries leave the outer scale coarse */
    {"keras.abs_max", 1e-7 / 127, ""},
    {"keras.int4", 1e-7 / 7, ""},
    {"keras.fake_quant", 0, "ramp,near 1,around 1,around -1,constant,constant below 0,"},
    {"keras.gptq", 0, "constant,"},
    {"mlx.", 1e-7, "constant by block,"},
    {"torch.per_", 0x1p-23, ""},
    {"", 0, ""},
};

static void round_trip(const qloom_scheme *scheme, const float *x, float *y) {
    static uint64_t data[QL_SAMPLE], fields[QLOOM_MAX_FIELDS][QL_SAMPLE], scratch[1 << 15];
    const ql_format *format = &ql_scheme_of(scheme)->format;
    const bool runs_down = format->axis == 0 && format->blocking != QL_BLOCK_CHANNEL;
    qloom_call call = {.size = sizeof call, .scratch = scratch, .scratch_size = sizeof scratch};
    call.shape = (qloom_shape){2, {runs_down ? QL_SAMPLE : 1, runs_down ? 1 : QL_SAMPLE}};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (format->field[field].placement != QL_ABSENT &&
            format->field[field].placement != QL_INLINE)
            call.field[field] = fields[field];
    for (qloom_op op = QLOOM_QUANTIZE; op <= QLOOM_DEQUANTIZE; op++) {
        qloom_kernel kernel;
        call.in = op == QLOOM_QUANTIZE ? (const void *)x : data;
        call.out = op == QLOOM_QUANTIZE ? (void *)data : y;
        SUCCEEDS(qloom_lookup(&kernel, scheme, op, QLOOM_F32, NULL, &error));
        SUCCEEDS(qloom_run(&kernel, &call, NULL, &error));
    }
}

static double rms(const float *x, const float *y, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += pow((double)x[i] - (y ? y[i] : 0), 2);
    return sqrt(sum / count);
}

/* ---- What a format allows, from the data alone ---- */

typedef struct limits {
    const ql_scheme *scheme;
    double lowest, highest, widest_gap;
    int block, group;
    qloom_type scale, outer; /* the same unless nested */
    bool has_own_recipe;
} limits;

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static limits limits_of(const qloom_scheme *opaque) {
    const ql_scheme *scheme = ql_scheme_of(opaque);
    const ql_format *format = &scheme->format;
    const ql_field_format *outer = &format->field[QLOOM_SCALE_SCALE];
    limits l = {.scheme = scheme, .has_own_recipe = strstr(scheme->formulas, "recipe=")};
    l.block = format->block ? format->block : QL_SAMPLE;
    l.group = outer->per_tensor ? QL_SAMPLE : l.block * (outer->shared_by ? outer->shared_by : 1);
    l.scale = format->field[QLOOM_SCALE].type;
    l.outer = ql_is_nested(scheme, QLOOM_SCALE) ? outer->type : l.scale;
    ql_level_range(scheme, &l.lowest, &l.highest);

    float levels[QL_MAX_LEVELS];
    const size_t count = qloom_scheme_levels(opaque, levels, QL_MAX_LEVELS);
    for (size_t i = 0; i < count; i++) levels[i] = isfinite(levels[i]) ? levels[i] : 0;
    qsort(levels, count, sizeof *levels, ascending);
    for (size_t i = 1; i < count; i++) l.widest_gap = fmax(l.widest_gap, levels[i] - levels[i - 1]);
    /* A grid has only some of the vectors of its levels, and of flat ones perhaps the lowest. */
    if (format->vectors.length) l.widest_gap *= 3;
    return l;
}

/* The least scale that covers a block, and the bias that goes with it. */
static double covering(const limits *l, const float *x, double *bias) {
    double low = INFINITY, high = -INFINITY;
    for (int i = 0; i < l->block; i++) low = fmin(low, x[i]), high = fmax(high, x[i]);
    *bias = 0;
    if (l->scheme->zero == QL_ZERO_NONE)
        return fmax(-low, high) / (l->lowest < 0 ? fmin(-l->lowest, l->highest) : l->highest);
    if (strstr(l->scheme->formulas, "symmetric=true")) low = -(high = fmax(-low, high));
    if (l->scheme->zero != QL_ZERO_BIAS)
        return (fmax(high, 0) - fmin(low, 0)) / (l->highest - l->lowest);
    double scale = (high - low) / (l->highest - l->lowest);
    if (ql_is_nested(l->scheme, QLOOM_ZERO) && l->scheme->nested[QLOOM_ZERO].lowest == 0)
        scale = fmax(scale, high / l->highest);
    *bias = fabs(low - l->lowest * scale);
    return scale;
}

static double tick_of(qloom_type type) {
    return type == QLOOM_F16 ? 0x1p-24 : type == QLOOM_E4M3 ? 0x1p-9 : 0;
}

/* A quarter for e8m0, since Microscaling clips that much. */
static double precision_of(qloom_type type) {
    if (type >= QLOOM_I8) return 0;
    return type == QLOOM_E8M0 ? 0.25 : fmax(ql_epsilon(type) / 2, 0x1p-21);
}

/* Half a step, and what rounding the parameters adds. Infinite if they do not fit their types. */
static double allowance(const limits *l, const float *x, int first, double least_step) {
    double bias = 0, top_scale = 0, top_bias = 0;
    for (int i = 0; i < l->group; i += l->block) {
        top_scale = fmax(top_scale, covering(l, x + first / l->group * l->group + i, &bias));
        top_bias = fmax(top_bias, bias);
    }
    const ql_inner_codes *scales = &l->scheme->nested[QLOOM_SCALE];
    const ql_inner_codes *biases = &l->scheme->nested[QLOOM_ZERO];
    const double outer = top_scale / fmax(1, scales->highest), tick = tick_of(l->outer);
    const double outer_bias =
        top_bias /
        fmax(1, biases->lowest ? fmin(-biases->lowest, biases->highest) : biases->highest);
    if (fmax(outer, outer_bias) > ql_largest(l->outer)) return INFINITY;

    const double scale = fmax(covering(l, x + first, &bias), least_step);
    double down = scale * (precision_of(l->scale) + (scales->highest ? precision_of(l->outer) : 0));
    double up = l->scale == QLOOM_E8M0 ? scale : down + tick;
    if (scales->highest) {
        const double inner_tick = (outer + tick) * (l->scale == QLOOM_E4M3 ? 0x1p-6 : 1);
        down += fmin(scale, inner_tick / 2);
        up += inner_tick;
    }
    /* Frameworks round a subnormal scale to the nearest; the default recipe must not lose by it. */
    if (l->has_own_recipe || l->scheme->element == QL_ELEMENT_SIGN) down += tick;
    double shift = top_bias * precision_of(l->outer) + (l->scheme->zero == QL_ZERO_BIAS) * tick;
    if (biases->highest) shift += outer_bias / 2;
    const double reach = l->scheme->zero ? l->highest - l->lowest : fmax(-l->lowest, l->highest);
    return l->widest_gap / 2 * (scale + up) + reach * down + shift;
}

/* The worst block's error, as a share of its allowance. */
static double worst_share(const limits *l, float *x, const float *y, double least_step) {
    double worst = 0;
    for (int first = 0; first < QL_SAMPLE; first += l->block) {
        const double allowed = allowance(l, x, first, least_step);
        for (int i = first; l->lowest >= 0 && !l->scheme->zero && i < first + l->block; i++)
            x[i] = fmaxf(x[i], 0); /* no level is below 0 */
        const double missed = rms(x + first, y + first, l->block);
        if (missed != 0 && allowed < INFINITY)
            worst = fmax(worst, isnan(missed) ? INFINITY : missed / allowed);
    }
    return worst;
}

static void check_steps(const char *text) {
    static float x[QL_SAMPLE], y[QL_SAMPLE];
    const qloom_scheme *scheme = scheme_of(text);
    const limits l = limits_of(scheme);
    const struct quirk *quirk = quirks;
    while (strncmp(text, quirk->prefix, strlen(quirk->prefix)) != 0) quirk++;
    char faults[1024], listed[32];
    ql_writer out = ql_writer_on(faults, sizeof faults);
    const char *family;
    for (int i = 0; (family = ql_draw_family(i, x)); i++) {
        round_trip(scheme, x, y);
        const double share = worst_share(&l, x, y, quirk->least_step);
        (void)snprintf(listed, sizeof listed, "%s,", family);
        if ((share > 1) != (strstr(quirk->clipped, listed) != NULL))
            ql_print(&out, " %s: %.3g;", family, share);
    }
    ck_assert_msg(out.length == 0, "%s: error over allowance:%s", text, faults);
}

/* Beyond the error of rounding the parameters, where luck decides. */
static void check_search(const char *text) {
    static float x[QL_SAMPLE], y[QL_SAMPLE], plain_y[QL_SAMPLE];
    char plain_text[256], faults[1024];
    (void)snprintf(plain_text, sizeof plain_text, "%s,search=0", text);
    const qloom_scheme *scheme = scheme_of(text), *plain = scheme_of(plain_text);
    const limits l = limits_of(scheme);
    const qloom_type fine = l.outer > QLOOM_F64 ? QLOOM_F32 : l.outer;
    const double ticks = l.scheme->format.vectors.length ? 2 : 0.25; /* between odd scales */
    ql_writer out = ql_writer_on(faults, sizeof faults);
    const char *family;
    for (int i = 0; (family = ql_draw_family(i, x)); i++) {
        round_trip(scheme, x, y);
        round_trip(plain, x, plain_y);
        const double size = rms(x, NULL, QL_SAMPLE);
        const double luck = size * precision_of(fine) + tick_of(fine) * ticks;
        const double searched = rms(x, y, QL_SAMPLE), unsearched = rms(x, plain_y, QL_SAMPLE);
        if (!(searched <= hypot(unsearched, luck) + size * FLT_EPSILON))
            ql_print(&out, " %s: %.4g for %.4g;", family, searched, unsearched);
    }
    ck_assert_msg(out.length == 0, "%s loses to search=0:%s", text, faults);
}

/* With no scale there are no steps, and each element within range goes to its nearest float. */
static void check_floats(const char *text) {
    static float x[QL_SAMPLE], y[QL_SAMPLE];
    const ql_scheme *scheme = ql_scheme_of(scheme_of(text));
    const int least_binade = 2 - (1 << (scheme->exponent_bits - 1));
    double lowest = 0, highest = 0;
    ql_level_range(scheme, &lowest, &highest);
    const char *family;
    for (int f = 0; (family = ql_draw_family(f, x)); f++) {
        round_trip(scheme_of(text), x, y);
        int far = 0;
        for (int i = 0; i < QL_SAMPLE; i++) {
            const int binade = x[i] == 0 ? least_binade : (int)fmax(ilogbf(x[i]), least_binade);
            far += fabsf(x[i]) <= highest &&
                   !(fabs((double)x[i] - y[i]) <= ldexp(0.5, binade - scheme->mantissa_bits));
        }
        ck_assert_msg(far == 0, "%s: %d of %s are not the nearest", text, far, family);
    }
}

START_TEST(presets) {
    const char *name = qloom_preset_name((size_t)_i);
    if (strcmp(name, "observer.range") == 0) return; /* it measures, and has no codes to speak of */
    (ql_has_scale(ql_scheme_of(scheme_of(name))) ? check_steps : check_floats)(name);
    if (ql_scheme_of(scheme_of(name))->search) check_search(name);
}
END_TEST

START_TEST(default_recipes) {
    static const int trials[] = {0, 1, 6};
    char text[192];
    (void)snprintf(text, sizeof text, "%s,block=32,search=%d", kinds[_i / COUNT(trials)],
                   trials[_i % COUNT(trials)]);
    check_steps(text);
    if (trials[_i % COUNT(trials)]) check_search(text);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("quality");
    int count = 0;
    while (qloom_preset_name((size_t)count)) count++;
    tcase_add_loop_test(ql_test_case(suite, "presets"), presets, 0, count);
    tcase_add_loop_test(ql_test_case(suite, "defaults"), default_recipes, 0, 3 * COUNT(kinds));
    return suite;
}
