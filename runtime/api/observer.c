/* Observers. Kernels read the tensors; only one value a block is handled here. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "api/kernel.h"
#include "base/float_mode.h"
#include "qloom_observer.h"

enum { PARTS = QLOOM_OBSERVED_HISTORY + 1 };

/* The state starts with the min and the max of the latest tensor, and the rule's parts follow. */
enum { MEASURES = 2 };

typedef struct observer_view {
    qloom_observer settings;
    float *part[PARTS];
} observer_view;

/* ---- The rules ---- */

static bool has_range(const observer_view *view, size_t block) {
    return !(view->part[QLOOM_OBSERVED_MIN][block] > view->part[QLOOM_OBSERVED_MAX][block]);
}

static void fold_running_range(const observer_view *view, size_t block, float low, float high) {
    float *min = &view->part[QLOOM_OBSERVED_MIN][block];
    float *max = &view->part[QLOOM_OBSERVED_MAX][block];
    if (low < *min) *min = low;
    if (high > *max) *max = high;
}

static void fold_moving_range(const observer_view *view, size_t block, float low, float high) {
    float *min = &view->part[QLOOM_OBSERVED_MIN][block];
    float *max = &view->part[QLOOM_OBSERVED_MAX][block];
    const bool is_first = !has_range(view, block);
    *min = is_first ? low : *min + view->settings.rate * (low - *min);
    *max = is_first ? high : *max + view->settings.rate * (high - *max);
}

static float magnitude(float low, float high) {
    return fmaxf(fabsf(low), fabsf(high));
}

static void fold_moving_amax(const observer_view *view, size_t block, float low, float high) {
    float *weight = &view->part[QLOOM_OBSERVED_WEIGHT][block];
    float *total = &view->part[QLOOM_OBSERVED_TOTAL][block];
    *weight = view->settings.rate * *weight + 1;
    *total = view->settings.rate * *total + magnitude(low, high);
    view->part[QLOOM_OBSERVED_MAX][block] = *total / *weight;
    view->part[QLOOM_OBSERVED_MIN][block] = -(*total / *weight);
}

static void fold_amax_history(const observer_view *view, size_t block, float low, float high) {
    const qloom_observer *settings = &view->settings;
    float *history = &view->part[QLOOM_OBSERVED_HISTORY][block * settings->depth];
    float *scale = &view->part[QLOOM_OBSERVED_SCALE][block];
    float amax = 0;
    for (size_t i = 0; i < settings->depth; i++) amax = fmaxf(amax, history[i]);
    const bool is_usable = amax > 0 && amax <= FLT_MAX;
    *scale = 1 / (is_usable ? settings->highest / amax / ldexpf(1, settings->margin) : 1 / *scale);

    /* The rotation takes the first place to the last, so it is the second that drops out. */
    const float first = history[0];
    memmove(history, history + 1, (settings->depth - 1) * sizeof *history);
    history[settings->depth - 1] = first;
    history[0] = magnitude(low, high);
}

static const struct rule_parts {
    void (*fold)(const observer_view *view, size_t block, float low, float high);
    qloom_observed first_part, last_part;
} rules[] = {
    [QLOOM_RUNNING_RANGE] = {fold_running_range, QLOOM_OBSERVED_MIN, QLOOM_OBSERVED_MAX},
    [QLOOM_MOVING_RANGE] = {fold_moving_range, QLOOM_OBSERVED_MIN, QLOOM_OBSERVED_MAX},
    [QLOOM_MOVING_AMAX] = {fold_moving_amax, QLOOM_OBSERVED_MIN, QLOOM_OBSERVED_TOTAL},
    [QLOOM_AMAX_HISTORY] = {fold_amax_history, QLOOM_OBSERVED_SCALE, QLOOM_OBSERVED_HISTORY},
};

/* ---- The state ---- */

static size_t part_width(const qloom_observer *settings, qloom_observed part) {
    const struct rule_parts *rule = &rules[settings->rule];
    if (part < rule->first_part || part > rule->last_part) return 0;
    return part == QLOOM_OBSERVED_HISTORY ? settings->depth : 1;
}

/* The floats of one block that come before `part`. */
static size_t width_before(const qloom_observer *settings, int part) {
    size_t width = MEASURES;
    for (int earlier = 0; earlier < part; earlier++)
        width += part_width(settings, (qloom_observed)earlier);
    return width;
}

static qloom_status check_rule(const qloom_observer *settings, qloom_error *error) {
    const qloom_observer_rule rule = settings->rule;
    if ((size_t)rule >= sizeof rules / sizeof *rules)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "there is no observer rule %d", (int)rule);
    if (!(settings->rate >= 0 && settings->rate <= 1))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "the observer's rate is %g; use 0 to 1",
                       settings->rate);
    if (!(settings->start >= 0 && settings->start <= FLT_MAX))
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the observer's start is %g; it must be finite and not negative",
                       settings->start);
    if (rule != QLOOM_AMAX_HISTORY) return QLOOM_OK;
    if (settings->depth == 0 || !(settings->highest > 0 && settings->highest <= FLT_MAX))
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "an amax history needs a depth of 1 or more, and the element's highest "
                       "level, such as 448");
    if (settings->margin < FLT_MIN_EXP - 1 || settings->margin >= FLT_MAX_EXP)
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "the observer's margin is %d; use %d to %d",
                       settings->margin, FLT_MIN_EXP - 1, FLT_MAX_EXP - 1);
    return QLOOM_OK;
}

static qloom_status read_settings(const qloom_observer *observer, qloom_observer *settings,
                                  qloom_error *error) {
    const size_t most_floats = PTRDIFF_MAX / sizeof(float);
    QL_TRY(ql_read_sized(settings, sizeof *settings, observer, "qloom_observer", error));
    QL_TRY(check_rule(settings, error));
    if (settings->blocks == 0)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the observer has no blocks; set 1 to observe whole tensors");
    if (settings->depth > most_floats ||
        settings->blocks > most_floats / width_before(settings, PARTS))
        return ql_fail(error, QLOOM_BAD_ARGUMENT, "the observer's state is too large");
    return QLOOM_OK;
}

static qloom_status open_observer(const qloom_observer *observer, observer_view *view,
                                  qloom_error *error) {
    *view = (observer_view){0};
    const qloom_observer *settings = &view->settings;
    QL_TRY(read_settings(observer, &view->settings, error));
    if (!settings->state)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the observer's state is NULL; point it at %zu floats",
                       qloom_observer_floats(observer));
    for (int part = 0; part < PARTS; part++)
        if (part_width(settings, (qloom_observed)part) > 0)
            view->part[part] = settings->state + width_before(settings, part) * settings->blocks;
    return QLOOM_OK;
}

size_t qloom_observer_floats(const qloom_observer *observer) {
    qloom_observer settings;
    if (read_settings(observer, &settings, NULL) != QLOOM_OK) return 0;
    return width_before(&settings, PARTS) * settings.blocks;
}

float *qloom_observer_part(const qloom_observer *observer, qloom_observed part) {
    observer_view view;
    if (open_observer(observer, &view, NULL) != QLOOM_OK) return NULL;
    return (size_t)part < PARTS ? view.part[part] : NULL;
}

qloom_status qloom_observer_reset(const qloom_observer *observer, qloom_error *error) {
    observer_view view;
    QL_TRY(open_observer(observer, &view, error));
    const qloom_observer *settings = &view.settings;
    const float initial[PARTS] = {[QLOOM_OBSERVED_MIN] = INFINITY,
                                  [QLOOM_OBSERVED_MAX] = -INFINITY,
                                  [QLOOM_OBSERVED_WEIGHT] = settings->start,
                                  [QLOOM_OBSERVED_TOTAL] = settings->start,
                                  [QLOOM_OBSERVED_SCALE] = 1};
    memset(settings->state, 0, MEASURES * settings->blocks * sizeof(float));
    for (int part = 0; part < PARTS; part++) {
        const size_t count = part_width(settings, (qloom_observed)part) * settings->blocks;
        for (size_t i = 0; i < count; i++) view.part[part][i] = initial[part];
    }
    return QLOOM_OK;
}

/* ---- Observing ---- */

static bool is_float_array(const ql_field_format *field) {
    return field->placement == QL_ARRAY && field->type == QLOOM_F32;
}

qloom_status qloom_observe(const qloom_observer *observer, const qloom_kernel *kernel,
                           const qloom_call *call, const qloom_parallel *parallel,
                           qloom_error *error) {
    QL_DEFAULT_FLOAT_MODE();
    observer_view view;
    ql_kernel opened;
    ql_format format;
    QL_TRY(open_observer(observer, &view, error));
    QL_TRY(ql_open_kernel(kernel, &opened, &format, error));
    if (opened.op != QLOOM_CALIBRATE || !is_float_array(&format.field[QLOOM_SCALE]) ||
        !is_float_array(&format.field[QLOOM_ZERO]))
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "an observer needs a calibrate kernel that stores each block's max as an "
                       "f32 scale, and its min as an f32 zero");

    qloom_call measure;
    ql_geometry geometry;
    const size_t blocks = view.settings.blocks;
    QL_TRY(ql_read_sized(&measure, sizeof measure, call, "qloom_call", error));
    QL_TRY(ql_resolve(&format, &measure.shape, measure.groups, &geometry, error));
    if (geometry.elements == 0) return QLOOM_OK;
    if ((size_t)geometry.blocks != blocks)
        return ql_fail(error, QLOOM_BAD_SHAPE, "the tensor has %lld blocks, and the observer %zu",
                       (long long)geometry.blocks, blocks);

    /* One call may serve for observing and for quantizing: what it gives is for the latter. */
    float *lows = view.settings.state;
    float *highs = lows + blocks;
    memset(measure.given, 0, sizeof measure.given);
    measure.field[QLOOM_TABLE] = NULL;
    measure.field[QLOOM_ZERO] = lows;
    measure.field[QLOOM_SCALE] = highs;
    uint32_t findings = 0;
    uint32_t *const callers_findings = measure.findings;
    measure.findings = &findings;
    QL_TRY(ql_run_call(&opened, &format, &measure, parallel, error));
    if (callers_findings) *callers_findings |= findings & (QLOOM_READ_NAN | QLOOM_READ_INFINITY);
    if (findings & QLOOM_READ_NAN)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the tensor holds NaN, so it has no range; the observer is as it was");

    for (size_t block = 0; block < blocks; block++)
        if (lows[block] <= highs[block]) /* a group of a map may be empty */
            rules[view.settings.rule].fold(&view, block, lows[block], highs[block]);
    return QLOOM_OK;
}

qloom_status qloom_observer_give(const qloom_observer *observer, qloom_call *call,
                                 qloom_error *error) {
    QL_DEFAULT_FLOAT_MODE();
    observer_view view;
    qloom_call edited;
    QL_TRY(open_observer(observer, &view, error));
    QL_TRY(ql_read_sized(&edited, sizeof edited, call, "qloom_call", error));
    const size_t blocks = view.settings.blocks;
    if (view.part[QLOOM_OBSERVED_SCALE]) {
        edited.given[QLOOM_SCALE] =
            (qloom_given){view.part[QLOOM_OBSERVED_SCALE], QLOOM_F32, blocks};
    } else {
        for (size_t block = 0; block < blocks; block++)
            if (!has_range(&view, block))
                return ql_fail(
                    error, QLOOM_BAD_ARGUMENT,
                    "the observer has no range for block %zu yet; observe a tensor first", block);
        edited.given[QLOOM_MIN] = (qloom_given){view.part[QLOOM_OBSERVED_MIN], QLOOM_F32, blocks};
        edited.given[QLOOM_MAX] = (qloom_given){view.part[QLOOM_OBSERVED_MAX], QLOOM_F32, blocks};
    }
    return ql_write_sized(call, &edited, sizeof edited, "qloom_call", error);
}
