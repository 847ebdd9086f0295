/* What lies between a layer's products: norms, sums, gates, rotations and writes to the cache.
 *
 * Each works on one row at a time, so a chain of them needs no barriers inside it. A thread takes
 * a slice of the rows, usually a token, through the whole chain while that is in its cache. */
#include "lanes.h"
#include "operations.h"

enum {
    LONGEST_CHAIN = 12,
    MOST_ROTATED = 512,   /* channels of a head */
    LEAST_PIECE = 1 << 13 /* floats: fewer do not repay another thread */
};

/* The angles of the last rotation, which the other heads of Q and those of K share. */
typedef struct rotation {
    const struct ggml_tensor *node;
    int32_t position;
    float cos[MOST_ROTATED], sin[MOST_ROTATED];
} rotation;

typedef struct row {
    const struct ggml_tensor *node;
    int64_t at[GGML_MAX_DIMS], vectors;
    qg_worker *worker;
} row;

typedef void row_operation(const row *r);

typedef struct chain {
    qg_step step;
    int count;
    int64_t slices;
    const struct ggml_tensor *nodes[LONGEST_CHAIN];
    row_operation *operations[LONGEST_CHAIN];
} chain;

/* A tensor with fewer rows is repeated. */
static floats *row_in(const struct ggml_tensor *tensor, const int64_t *at) {
    char *data = tensor->data;
    for (int d = 1; d < GGML_MAX_DIMS; d++)
        if (tensor->ne[d] > 1)
            data += (at[d] < tensor->ne[d] ? at[d] : at[d] % tensor->ne[d]) * tensor->nb[d];
    return (floats *)data;
}

/* ---- Operations ---- */

static void add(const row *r) {
    const floats *a = row_in(r->node->src[0], r->at), *b = row_in(r->node->src[1], r->at);
    floats *out = row_in(r->node, r->at);
    for (int64_t i = 0, n = r->vectors; i < n; i++) out[i] = a[i] + b[i];
}

static void multiply(const row *r) {
    const floats *a = row_in(r->node->src[0], r->at), *b = row_in(r->node->src[1], r->at);
    floats *out = row_in(r->node, r->at);
    for (int64_t i = 0, n = r->vectors; i < n; i++) out[i] = a[i] * b[i];
}

static void scale_by(const row *r, float factor) {
    const floats *x = row_in(r->node->src[0], r->at);
    floats *out = row_in(r->node, r->at);
    for (int64_t i = 0, n = r->vectors; i < n; i++) out[i] = x[i] * factor;
}

static void scale(const row *r) {
    scale_by(r, *(const float *)row_in(r->node->src[1], r->at));
}

static void normalize(const row *r) {
    const floats *x = row_in(r->node->src[0], r->at);
    floats squares = splat(0);
    for (int64_t i = 0; i < r->vectors; i++) squares = multiply_add(x[i], x[i], squares);
    const float mean = sum_of(squares) / (float)r->node->ne[0];
    scale_by(r, 1 / sqrtf(mean + ggml_get_op_params_f32(r->node, 0)));
}

static void gate(const row *r) {
    const floats *x = row_in(r->node->src[0], r->at), *up = row_in(r->node->src[1], r->at);
    floats *out = row_in(r->node, r->at);
    for (int64_t i = 0, n = r->vectors; i < n; i++) out[i] = x[i] * sigmoid(x[i]) * up[i];
}

enum { ROTATED = 1, MODE = 2, BASE = 5, STRETCH = 6, YARN = 7, GAIN = 8, FIRST_ROTATED = 15 };

static bool rotates_alike(const struct ggml_tensor *a, const struct ggml_tensor *b) {
    return a == b || (a && a->src[2] == b->src[2] &&
                      !memcmp(a->op_params, b->op_params, sizeof a->op_params));
}

/* Rounds as ggml does: at late positions, an angle's last bit shows. */
static void find_angles(rotation *angles, const struct ggml_tensor *node, int32_t position) {
    const int count = node->op_params[ROTATED];
    const bool in_halves = node->op_params[MODE] == GGML_ROPE_TYPE_NEOX;
    const float *divisors = node->src[2] ? node->src[2]->data : NULL;
    const float ratio = powf(ggml_get_op_params_f32(node, BASE), -2.0F / (float)count);
    const float gain = ggml_get_op_params_f32(node, GAIN);
    float theta = (float)position;
    for (int pair = 0; pair < count / 2; pair++) {
        const float angle =
            ggml_get_op_params_f32(node, STRETCH) * (divisors ? theta / divisors[pair] : theta);
        const int first = in_halves ? pair : 2 * pair, second = first + (in_halves ? count / 2 : 1);
        float sine = 0, cosine = 0;
        sincosf(angle, &sine, &cosine);
        angles->cos[first] = angles->cos[second] = cosine * gain;
        angles->sin[first] = -sine * gain;
        angles->sin[second] = sine * gain;
        theta *= ratio;
    }
}

static void rotate(const row *r) {
    const struct ggml_tensor *node = r->node;
    rotation *angles = (rotation *)r->worker->scratch;
    const int32_t position = ((const int32_t *)node->src[1]->data)[r->at[2]];
    if (!rotates_alike(angles->node, node) || angles->position != position)
        find_angles(angles, node, position);
    angles->node = node;
    angles->position = position;

    const floats *x = row_in(node->src[0], r->at);
    const floats *cos = (const floats *)angles->cos, *sin = (const floats *)angles->sin;
    floats *out = row_in(node, r->at);
    const int64_t half = node->op_params[ROTATED] / LANES / 2;
    const bool in_halves = node->op_params[MODE] == GGML_ROPE_TYPE_NEOX;
    for (int64_t i = 0, j = half; i < half; i++, j++) {
        const floats low = x[i], high = x[j];
        out[i] = multiply_add(low, cos[i], (in_halves ? high : neighbours(low)) * sin[i]);
        out[j] = multiply_add(high, cos[j], (in_halves ? low : neighbours(high)) * sin[j]);
    }
    for (int64_t i = 2 * half; i < r->vectors; i++) out[i] = x[i];
}

static void store(const row *r) {
    const int64_t cell = ((const int64_t *)r->node->src[1]->data)[r->at[1]];
    if (cell < 0 || cell >= r->node->ne[1]) {
        qg_fail(r->worker, "a row is written outside the cache");
        return;
    }
    const floats *x = row_in(r->node->src[0], r->at);
    halves *out = (halves *)row_in(r->node, (int64_t[]){0, cell, r->at[2], r->at[3]});
    for (int64_t i = 0, n = r->vectors; i < n; i++) out[i] = narrow(x[i]);
}

static bool has_float_rows(const struct ggml_tensor *tensor, int64_t length) {
    return tensor && tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float) &&
           tensor->ne[0] == length;
}

static bool is_plain_rotation(const struct ggml_tensor *node) {
    const int32_t *params = node->op_params;
    return (params[MODE] == GGML_ROPE_TYPE_NORMAL || params[MODE] == GGML_ROPE_TYPE_NEOX) &&
           params[ROTATED] % (2 * LANES) == 0 && params[ROTATED] <= MOST_ROTATED &&
           params[FIRST_ROTATED] == 0 && ggml_get_op_params_f32(node, YARN) == 0;
}

static row_operation *operation_of(const struct ggml_tensor *node) {
    const struct ggml_tensor *b = node->src[1];
    const int64_t length = node->ne[0];
    if (length % LANES != 0 || !has_float_rows(node->src[0], length)) return NULL;
    if (ggml_is_empty(node->src[0])) return NULL;
    if (node->op == GGML_OP_SET_ROWS) {
        const bool is_list =
            b->type == GGML_TYPE_I64 && ggml_is_contiguous(b) && ggml_nrows(b) == 1;
        return node->type == GGML_TYPE_F16 && is_list ? store : NULL;
    }
    if (!has_float_rows(node, length)) return NULL;
    switch (node->op) {
    case GGML_OP_ADD: return has_float_rows(b, length) ? add : NULL;
    case GGML_OP_MUL:
        return has_float_rows(b, length) ? multiply : has_float_rows(b, 1) ? scale : NULL;
    case GGML_OP_RMS_NORM: return normalize;
    case GGML_OP_GLU:
        return node->op_params[0] == GGML_GLU_OP_SWIGLU && has_float_rows(b, length) ? gate : NULL;
    case GGML_OP_ROPE: return is_plain_rotation(node) ? rotate : NULL;
    default: return NULL;
    }
}

/* ---- Chains ---- */

static void run_slice(qg_worker *worker, const chain *self, int link, int64_t slice) {
    const struct ggml_tensor *node = self->nodes[link];
    const int64_t *ne = node->src[0]->ne, rows = ne[1] * ne[2] * ne[3] / self->slices;
    const int64_t first = slice * rows;
    row r = {node,
             {0, first % ne[1], first / ne[1] % ne[2], first / ne[1] / ne[2]},
             ne[0] / LANES,
             worker};
    for (int64_t i = 0; i < rows; i++) {
        self->operations[link](&r);
        for (int d = 1; d < GGML_MAX_DIMS && ++r.at[d] == ne[d]; d++) r.at[d] = 0;
    }
}

static int64_t floats_in(const struct ggml_tensor *node) {
    return node->ne[0] * ggml_nrows(node->src[0]);
}

static void run_chain(qg_worker *worker) {
    const chain *self = (const chain *)worker->step;
    const int64_t least = qg_ceil_div(LEAST_PIECE * self->slices, floats_in(self->nodes[0]));
    ((rotation *)worker->scratch)->node = NULL;
    while (qg_claim(worker, self->slices, least))
        for (int64_t slice = worker->begin; slice < worker->end; slice++)
            for (int link = 0; link < self->count; link++) run_slice(worker, self, link, slice);
}

/* Whether the node meets that many equal parts of the tensor's bytes in order, as it does its rows.
 */
static bool goes_in_step(const struct ggml_tensor *node, const struct ggml_tensor *tensor) {
    if (node->op == GGML_OP_SET_ROWS && tensor != node->src[0]) return false;
    return ggml_is_contiguous(tensor) && ggml_are_same_shape(tensor, node->src[0]);
}

/* Memory is reused, so it is bytes that must not pass from one slice to another, not tensors. */
static bool crosses_slices(const struct ggml_tensor *writer, const struct ggml_tensor *user) {
    const char *begin = writer->data, *end = begin + ggml_nbytes(writer);
    for (int i = -1; i < 3; i++) {
        const struct ggml_tensor *used = i < 0 ? user : user->src[i];
        if (!used) continue;
        const char *used_begin = used->data, *used_end = used_begin + ggml_nbytes(used);
        if (used_begin < end && begin < used_end &&
            !(used_begin == begin && used_end == end && goes_in_step(writer, writer) &&
              goes_in_step(user, used)))
            return true;
    }
    return false;
}

static int64_t slices_of(const struct ggml_tensor *node) {
    const int64_t *ne = node->src[0]->ne;
    /* A rotation's rows are heads, and those of a token stay together. */
    return node->op == GGML_OP_ROPE || ne[2] * ne[3] > 1 ? ne[2] * ne[3] : ne[1];
}

static bool can_join(const chain *self, const struct ggml_tensor *node) {
    if (self->slices == 1) return floats_in(node) <= 4 * LEAST_PIECE || slices_of(node) == 1;
    for (int link = 0; link < self->count; link++)
        if (crosses_slices(self->nodes[link], node) || crosses_slices(node, self->nodes[link]))
            return false;
    return ggml_nrows(node->src[0]) % self->slices == 0;
}

int FOR_THIS_ISA(qg_plan_rows)(qg_schedule *schedule, struct ggml_tensor *const *nodes, int count) {
    if (!operation_of(nodes[0])) return 0;
    chain self = {{.run = run_chain, .scratch = sizeof(rotation)},
                  .slices = floats_in(nodes[0]) <= LEAST_PIECE / 2 ? 1 : slices_of(nodes[0])};
    for (; self.count < MIN(count, LONGEST_CHAIN); self.count++) {
        const struct ggml_tensor *node = self.nodes[self.count] = nodes[self.count];
        self.operations[self.count] = operation_of(node);
        if (!self.operations[self.count] || (self.count && !can_join(&self, node))) break;
    }
    qg_add_step(schedule, &self.step, sizeof self);
    return self.count;
}
