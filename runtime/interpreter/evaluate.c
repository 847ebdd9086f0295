/* Every value is held in a double. An f32 sum, product, quotient or root, worked out in f64 and
 * then narrowed, is correctly rounded, because f64 has more than twice the digits. */
#include "interpreter/evaluate.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "interpreter/grid.h"
#include "interpreter/numbers.h"
#include "scheme/graph.h"

#if defined(__FAST_MATH__) || FLT_EVAL_METHOD != 0
#error "the interpreter needs IEEE arithmetic: build without -ffast-math, and with SSE on x86"
#endif

void ql_start_evaluator(ql_evaluator *evaluator, const ql_storage *storage) {
    const ql_job *job = storage->job;
    evaluator->storage = storage;
    evaluator->block = NULL;
    evaluator->element = NULL;
    evaluator->trial = 0;
    evaluator->tried.node = evaluator->chosen.node = NULL;
    ql_compile_in(&evaluator->compiler, storage->scheme, job->type, &evaluator->program);
    ql_open_codebook(&evaluator->codebook, storage->scheme, job->call.field[QLOOM_TABLE]);
    memset(evaluator->time, 0, sizeof evaluator->time);
    for (int scope = 0; scope <= QL_SCOPE_ELEMENT; scope++) evaluator->clock[scope] = 1;
}

/* ---- Inputs ---- */

static double element_of(const ql_evaluator *evaluator, const void *tensor) {
    const ql_job *job = evaluator->storage->job;
    if (!evaluator->element) return 0;
    int64_t offset = ql_point_offset(job->geometry.rank, evaluator->element, job->in_stride);
    return ql_item(job->type, (const char *)tensor + offset, 0);
}

static double weight_of(const ql_evaluator *evaluator) {
    const ql_job *job = evaluator->storage->job;
    const void *importance = job->call.field[QLOOM_IMPORTANCE];
    if (!evaluator->element) return 0;
    if (!importance) return 1;
    return ql_item(QLOOM_F32, importance, evaluator->element->on[job->geometry.block_axis]);
}

/* A 64-bit integer would round twice on its way through a double. */
static double converted(const ql_node *node, qloom_type type, uint64_t bits) {
    if (type == QLOOM_I64 && node->type == QL_VALUE_F32) return (float)(int64_t)bits;
    return ql_number_value(type, bits);
}

static double given_value(const ql_evaluator *evaluator, const ql_node *node) {
    const ql_job *job = evaluator->storage->job;
    const qloom_given *given = &job->call.given[node->index];
    int64_t index =
        given->count == 1 ? 0 : ql_value_index(job, node->index, evaluator->block->index);
    return converted(node, given->type, ql_item_bits(given->type, given->values, index));
}

static double field_value(const ql_evaluator *evaluator, const ql_node *node) {
    const ql_job *job = evaluator->storage->job;
    qloom_field field = (qloom_field)node->index;
    const ql_field_format *format = &job->format->field[field];
    uint64_t bits = format->placement == QL_INLINE
                        ? ql_read_inline(evaluator->storage, field, evaluator->block)
                        : ql_read_field(job, field, evaluator->block->index);
    return converted(node, format->type, bits);
}

static double count_of(const ql_block *block) {
    int64_t count = 0;
    ql_point point;
    QL_EACH_ELEMENT(block, &point) count++;
    return (double)count;
}

QL_APART static double input(const ql_evaluator *evaluator, const ql_node *node) {
    const qloom_call *call = &evaluator->storage->job->call;
    switch (node->op) {
    case QL_OP_ELEMENT: return element_of(evaluator, call->in);
    case QL_OP_GRADIENT: return element_of(evaluator, call->grad);
    case QL_OP_WEIGHT: return weight_of(evaluator);
    case QL_OP_CODE: return (double)(int64_t)ql_read_code(evaluator->storage, evaluator->element);
    case QL_OP_FIELD: return field_value(evaluator, node);
    case QL_OP_COUNT: return count_of(evaluator->block);
    case QL_OP_GIVEN: return given_value(evaluator, node);
    case QL_OP_LOWEST: return evaluator->codebook.lowest;
    case QL_OP_HIGHEST: return evaluator->codebook.highest;
    default: return node->value;
    }
}

/* ---- Operators ---- */

/* Being an integer, the result is never -0. */
static int even_within(double a, int lo, int hi) {
    return a < lo ? lo : a > hi ? hi : (int)rint(a);
}

static double rounded_to(qloom_type type, double a) {
    return ql_number_value(type, ql_number_bits(type, a));
}

/* Each call does one operation, which leaves a compiler nothing to fuse. */
QL_APART static double apply(const ql_evaluator *evaluator, const ql_node *node, double a,
                             double b) {
    const ql_scheme *scheme = evaluator->storage->scheme;
    switch (node->op) {
    case QL_OP_WIDEN:
    case QL_OP_NARROW: return a; /* the node's type does the work */
    case QL_OP_BINADE:
        return node->type == QL_VALUE_F32 && fabs(a) < FLT_MIN ? 0 : ql_fold(QL_OP_BINADE, a, 0);
    case QL_OP_COPYSIGN: return copysign(a, isnan(b) ? 1 : b);
    case QL_OP_ROUND: return rounded_to((qloom_type)node->index, a);
    case QL_OP_SATURATE: return isnan(a) ? b : even_within(a, scheme->lo, scheme->hi);
    case QL_OP_ENCODE: return ql_codebook_encode(&evaluator->codebook, (float)a);
    case QL_OP_NEAREST: return ql_codebook_nearest(&evaluator->codebook, (float)a, (float)b);
    case QL_OP_LEVEL: return ql_codebook_level(&evaluator->codebook, (int)a);
    default: return ql_fold((ql_operator)node->op, a, b);
    }
}

/* ---- The graph ---- */

static inline double operand(ql_evaluator *evaluator, int node) {
    bool known = evaluator->time[node] == evaluator->clock[evaluator->program.node[node].scope];
    return known ? evaluator->value[node] : ql_evaluate(evaluator, node);
}

QL_APART static double reduce(ql_evaluator *evaluator, const ql_node *node) {
    enum { LARGEST_TERM = 1 << 30 };
    const ql_point *interrupted = evaluator->element;
    double least = INFINITY, greatest = -INFINITY, extreme = 0;
    int64_t total = 0;
    ql_point point;
    QL_EACH_ELEMENT(evaluator->block, &point) {
        ql_enter_element(evaluator, &point);
        double a = operand(evaluator, node->a);
        if (a < least) least = a;
        if (a > greatest) greatest = a;
        if (fabs(a) > fabs(extreme)) extreme = a;
        if (node->op == QL_OP_TOTAL && !isnan(a))
            total += even_within(a, -LARGEST_TERM, LARGEST_TERM);
    }
    ql_enter_element(evaluator, interrupted);
    switch (node->op) {
    case QL_OP_LEAST: return least;
    case QL_OP_GREATEST: return greatest;
    case QL_OP_EXTREME: return extreme;
    default: return (double)total;
    }
}

QL_APART static double sum(ql_evaluator *evaluator, const ql_node *node) {
    const ql_point *interrupted = evaluator->element;
    float so_far = 0;
    ql_point point;
    bool is_real = ql_first_element(evaluator->block, &point);
    for (int i = 0; i < evaluator->storage->job->format->block; i++) {
        ql_enter_element(evaluator, is_real ? &point : NULL);
        so_far += (float)operand(evaluator, node->a);
        is_real = is_real && ql_next_element(evaluator->block, &point);
    }
    ql_enter_element(evaluator, interrupted);
    return so_far;
}

QL_APART static void encode_block(ql_evaluator *evaluator, const ql_node *node, uint8_t *codes) {
    const ql_point *interrupted = evaluator->element;
    float values[QL_LONGEST_GRID_BLOCK], weights[QL_LONGEST_GRID_BLOCK];
    int count = 0;
    ql_point point;
    QL_EACH_ELEMENT(evaluator->block, &point) {
        ql_enter_element(evaluator, &point);
        values[count] = (float)operand(evaluator, node->a);
        weights[count++] = (float)weight_of(evaluator);
    }
    ql_enter_element(evaluator, interrupted);
    ql_grid_encode(evaluator->storage->scheme, values, weights, count, codes);
}

static double code_on_grid(ql_evaluator *evaluator, const ql_node *node) {
    const uint64_t *clock = evaluator->clock;
    const bool is_q = node == &evaluator->program.node[evaluator->program.code];
    ql_encoding *known = is_q ? &evaluator->chosen : &evaluator->tried;
    if (known->node != node || known->block_time != clock[QL_SCOPE_BLOCK] ||
        (!is_q && known->trial_time != clock[QL_SCOPE_TRIAL])) {
        encode_block(evaluator, node, known->codes);
        known->node = node;
        known->block_time = clock[QL_SCOPE_BLOCK];
        known->trial_time = clock[QL_SCOPE_TRIAL];
    }
    const int axis = evaluator->block->box.rank - 1;
    return known->codes[evaluator->element->on[axis] - evaluator->block->box.begin.on[axis]];
}

static void enter_trial(ql_evaluator *evaluator, int trial) {
    evaluator->trial = trial;
    evaluator->clock[QL_SCOPE_TRIAL]++;
}

QL_APART static double best(ql_evaluator *evaluator, const ql_node *node) {
    int interrupted = evaluator->trial;
    double least = INFINITY, chosen = NAN;
    for (int trial = 0; trial < node->index; trial++) {
        enter_trial(evaluator, trial);
        double error = operand(evaluator, node->a), value = operand(evaluator, node->b);
        if (!(error < least)) continue;
        least = error;
        chosen = value;
    }
    enter_trial(evaluator, interrupted);
    return chosen;
}

void ql_enter_group(ql_evaluator *evaluator, const ql_group *group) {
    for (int node = 0; node < evaluator->program.count; node++) {
        if (evaluator->program.node[node].op != QL_OP_SHARED) continue;
        double top = 0;
        for (int64_t i = 0; i < group->count; i++) {
            ql_block block = ql_block_at(evaluator->storage->job, group->first + i * group->step);
            ql_enter_block(evaluator, &block);
            double a = ql_evaluate(evaluator, evaluator->program.node[node].a);
            if (fabs(a) > fabs(top) || (a > 0 && a == -top)) top = a;
        }
        evaluator->value[node] = (float)top;
    }
    evaluator->block = NULL;
}

static double work_out(ql_evaluator *evaluator, const ql_node *node) {
    switch (node->op) {
    case QL_OP_IF_GIVEN:
        return operand(evaluator,
                       evaluator->storage->job->given >> node->index & 1 ? node->a : node->b);
    case QL_OP_LEAST:
    case QL_OP_GREATEST:
    case QL_OP_EXTREME:
    case QL_OP_TOTAL: return reduce(evaluator, node);
    case QL_OP_SHARED: return evaluator->value[node - evaluator->program.node]; /* as entered */
    case QL_OP_SUM: return sum(evaluator, node);
    case QL_OP_BEST: return best(evaluator, node);
    case QL_OP_TRIAL: return evaluator->trial;
    default: break;
    }
    if (node->op == QL_OP_ENCODE && evaluator->storage->scheme->grid)
        return code_on_grid(evaluator, node);
    if (node->a == QL_NO_NODE) return input(evaluator, node);
    double a = operand(evaluator, node->a);
    if (node->op != QL_OP_SELECT)
        return apply(evaluator, node, a, node->b == QL_NO_NODE ? 0 : operand(evaluator, node->b));
    operand(evaluator, a != 0 ? node->c : node->b); /* for its reductions' sake */
    return operand(evaluator, a != 0 ? node->b : node->c);
}

QL_APART static double remember(ql_evaluator *evaluator, const ql_node *node, double value) {
    const ptrdiff_t index = node - evaluator->program.node;
    evaluator->time[index] = evaluator->clock[node->scope];
    return evaluator->value[index] = node->type == QL_VALUE_F32 ? (float)value : value;
}

double ql_evaluate(ql_evaluator *evaluator, int node) {
    const ql_node *self = &evaluator->program.node[node];
    if (evaluator->time[node] == evaluator->clock[self->scope]) return evaluator->value[node];
    return remember(evaluator, self, work_out(evaluator, self));
}
