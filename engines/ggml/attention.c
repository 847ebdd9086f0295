/* FLASH_ATTN_EXT, in f32, over a cache of f16 or of any quantized type.
 *
 * A row is one head of one token. The rows that share a head of the cache are taken together, so
 * that each key is decoded once for all of them, and only if the mask shows it to one. Many rows
 * lie across the lanes of vectors; with few, each row's channels do. */
#include <float.h>

#include "lanes.h"
#include "operations.h"
#include "types.h"

enum {
    KEYS = 32,                  /* at once */
    SPAN = LANES == 16 ? 4 : 3, /* vectors of rows, as many as the registers allow */
    ROWS = SPAN * LANES,
    STRIDE = 4,         /* keys or channels that meet those vectors at once */
    F16_HIDDEN = 0xFC00 /* minus infinity */
};

typedef struct attention {
    qg_step step;
    struct ggml_tensor *node;
    const struct ggml_tensor *q, *k, *v, *mask, *sinks, *cells;
    const qloom_kernel *decode_k, *decode_v; /* NULL for f16 */
    int64_t group;                           /* heads of Q for each of the cache */
    float scale, cap;
} attention;

/* Some rows, and the keys that they have reached. */
typedef struct tile {
    const attention *op;
    qg_worker *worker;
    int64_t stream, cache_head;
    int rows;
    int32_t token[ROWS], head[ROWS];

    int keys, padded_keys;
    bool is_plain; /* the mask is 0 for all of them */
    int32_t column[KEYS], cell[KEYS];
    float *k, *v; /* decoded */

    float *q, *sums;
    float peak[ROWS], total[ROWS]; /* of each row's scores, and of its weights */
} tile;

static char *row_of(const struct ggml_tensor *tensor, int64_t i1, int64_t i2, int64_t i3) {
    return (char *)tensor->data + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3];
}

static const uint16_t *mask_of(const tile *t, int token) {
    return (const uint16_t *)row_of(t->op->mask, token, 0, t->stream % t->op->mask->ne[3]);
}

/* ---- Keys ---- */

static void decode(tile *t, const struct ggml_tensor *cache, const qloom_kernel *kernel,
                   float *out) {
    const int64_t channels = cache->ne[0], stride = (int64_t)cache->nb[1];
    const char *rows =
        row_of(cache, 0, t->cache_head, t->stream / (t->op->q->ne[3] / cache->ne[3]));
    if (kernel) {
        const size_t size = (size_t)(cache->ne[1] * stride);
        const qloom_weights stored = {sizeof stored, cache->ne[1], channels,
                                      rows,          size,         .stride = stride};
        qloom_error error;
        if (qloom_gather_rows(kernel, &stored, t->cell, t->padded_keys, out, 0, &error))
            qg_fail(t->worker, error.message);
        return;
    }
    for (int key = 0; key < t->padded_keys; key++, out += channels)
        for (int64_t c = 0; c < channels; c += LANES)
            *(floats *)(out + c) = widen(rows + t->cell[key] * stride + 2 * c);
}

/* Decodes those of KEYS columns that a row sees, and repeats the last up to a multiple. */
static bool take_keys(tile *t, int64_t first, int64_t columns, int multiple) {
    const attention *op = t->op;
    const int count = (int)MIN(KEYS, columns - first);
    uint16_t seen[KEYS] = {0}, biased[KEYS] = {0}, any = !op->mask;
    for (int token = t->token[0]; op->mask && token <= t->token[t->rows - 1]; token++) {
        const uint16_t *mask = mask_of(t, token) + first;
        for (int i = 0; i < count; i++) {
            seen[i] |= mask[i] ^ F16_HIDDEN;
            biased[i] |= mask[i];
        }
    }
    for (int i = 0; i < KEYS; i++) any |= seen[i];
    if (!any) return false;

    const int32_t *cells = op->cells ? (const int32_t *)row_of(op->cells, t->stream, 0, 0) : NULL;
    int keys = 0, bias = 0;
    for (int i = 0; i < count; i++) {
        const int32_t column = (int32_t)first + i, cell = cells ? cells[column] : column;
        if ((op->mask && !seen[i]) || cell < 0) continue;
        bias |= biased[i];
        t->column[keys] = column;
        t->cell[keys++] = cell;
    }
    t->keys = keys;
    t->is_plain = !bias;
    for (; keys % multiple; keys++) t->cell[keys] = t->cell[keys - 1];
    t->padded_keys = keys;
    decode(t, op->k, op->decode_k, t->k);
    decode(t, op->v, op->decode_v, t->v);
    return keys > 0;
}

static floats capped(const attention *op, floats scores) {
    return op->cap != 0 ? op->cap * hyperbolic_tangent(scores) : scores;
}

/* ---- Many rows: `q` and `sums` are [channel][ROWS] ---- */

/* c[i] = c[i] * kept + the sum over j of a[i * across + j * along] * b[j] */
static inline void combine(floats (*c)[SPAN], const floats *kept, const float *a, int64_t across,
                           int64_t along, floats (*b)[SPAN], int64_t count, int64_t depth) {
    for (int64_t first = 0; first < count; first += STRIDE, a += STRIDE * across) {
        floats sum[STRIDE][SPAN];
        UNROLLED for (int i = 0; i < STRIDE * SPAN; i++) {
            sum[i / SPAN][i % SPAN] =
                kept ? c[first + i / SPAN][i % SPAN] * kept[i % SPAN] : splat(0);
        }
        for (int64_t j = 0; j < depth; j++) {
            UNROLLED for (int i = 0; i < STRIDE * SPAN; i++) {
                floats *s = &sum[i / SPAN][i % SPAN];
                *s = multiply_add(splat(a[i / SPAN * across + j * along]), b[j][i % SPAN], *s);
            }
        }
        UNROLLED for (int i = 0; i < STRIDE * SPAN; i++) {
            c[first + i / SPAN][i % SPAN] = sum[i / SPAN][i % SPAN];
        }
    }
}

static void attend_many(tile *t) {
    const int64_t k_channels = t->op->k->ne[0], v_channels = t->op->v->ne[0];
    _Alignas(64) floats scores[KEYS][SPAN], kept[SPAN];
    combine(scores, NULL, t->k, k_channels, 1, (floats(*)[SPAN])t->q, t->padded_keys, k_channels);
    for (int key = 0; key < t->keys && t->op->cap != 0; key++)
        for (int s = 0; s < SPAN; s++) scores[key][s] = capped(t->op, scores[key][s]);
    for (int row = 0; row < t->rows && !t->is_plain; row++) {
        const uint16_t *mask = mask_of(t, t->token[row]);
        for (int key = 0; key < t->keys; key++)
            if (mask[t->column[key]])
                ((float *)scores[key])[row] += _cvtsh_ss(mask[t->column[key]]);
    }

    floats *peaks = (floats *)t->peak, *totals = (floats *)t->total;
    for (int s = 0; s < SPAN; s++) {
        floats peak = peaks[s], total = splat(0);
        for (int key = 0; key < t->keys; key++) peak = larger(scores[key][s], peak);
        for (int key = 0; key < t->keys; key++)
            total += scores[key][s] = exponential(scores[key][s] - peak);
        kept[s] = exponential(peaks[s] - peak);
        totals[s] = multiply_add(totals[s], kept[s], total);
        peaks[s] = peak;
    }
    combine((floats(*)[SPAN])t->sums, kept, t->v, 1, v_channels, scores, v_channels, t->keys);
}

/* ---- Few rows, of one token: `q` and `sums` are [row][channel] ---- */

static floats score_keys(const float *q, const float *k, int64_t channels) {
    floats sum[LANES] = {0};
    for (int64_t c = 0; c < channels; c += LANES) {
        UNROLLED for (int key = 0; key < LANES; key++) {
            const floats channel = *(const floats *)(k + key * channels + c);
            sum[key] = multiply_add(*(const floats *)(q + c), channel, sum[key]);
        }
    }
    return sums_of(sum);
}

static void add_values(const tile *t, float *sums, float kept, const float *weights) {
    const int64_t channels = t->op->v->ne[0];
    for (int64_t c = 0; c < channels; c += LANES) {
        floats sum[8] = {*(floats *)(sums + c) * kept};
        for (int first = 0; first < t->padded_keys; first += 8) {
            UNROLLED for (int i = 0; i < 8; i++) {
                const floats value = *(const floats *)(t->v + (first + i) * channels + c);
                sum[i] = multiply_add(splat(weights[first + i]), value, sum[i]);
            }
        }
        *(floats *)(sums + c) =
            (sum[0] + sum[1]) + (sum[2] + sum[3]) + ((sum[4] + sum[5]) + (sum[6] + sum[7]));
    }
}

static void attend_few(tile *t) {
    const int64_t channels = t->op->k->ne[0];
    const int vectors = t->padded_keys / LANES;
    _Alignas(64) floats bias[KEYS / LANES] = {0}, scores[KEYS / LANES];
    for (int key = 0; key < t->keys && !t->is_plain; key++)
        ((float *)bias)[key] = _cvtsh_ss(mask_of(t, t->token[0])[t->column[key]]);
    for (int key = t->keys; key < t->padded_keys; key++) ((float *)bias)[key] = -INFINITY;

    for (int row = 0; row < t->rows; row++) {
        const float *q = t->q + row * channels;
        floats peaks = splat(t->peak[row]), total = splat(0);
        for (int i = 0; i < vectors; i++) {
            scores[i] =
                capped(t->op, score_keys(q, t->k + i * LANES * channels, channels)) + bias[i];
            peaks = larger(scores[i], peaks);
        }
        const float peak = largest_of(peaks), kept = exponential(splat(t->peak[row] - peak))[0];
        for (int i = 0; i < vectors; i++) total += scores[i] = exponential(scores[i] - peak);
        t->total[row] = t->total[row] * kept + sum_of(total);
        t->peak[row] = peak;
        add_values(t, t->sums + row * t->op->v->ne[0], kept, (const float *)scores);
    }
}

/* ---- Tiles ---- */

static inline void copy_scaled(float *out, int64_t out_step, const float *in, int64_t in_step,
                               int64_t count, float scale) {
    for (int64_t i = 0; i < count; i++) out[i * out_step] = in[i * in_step] * scale;
}

static void attend(tile *t, bool is_many) {
    const attention *op = t->op;
    const int64_t k_channels = op->k->ne[0], v_channels = op->v->ne[0];
    const int height = is_many ? ROWS : t->rows;
    memset(t->sums, 0, (size_t)(height * v_channels) * sizeof(float));
    if (t->rows < height) memset(t->q, 0, (size_t)(height * k_channels) * sizeof(float));
    for (int row = 0; row < height; row++) {
        /* A sink is a key with a given score and no value. */
        const bool has_sink = op->sinks && row < t->rows;
        t->peak[row] = has_sink ? ((const float *)op->sinks->data)[t->head[row]] : -FLT_MAX;
        t->total[row] = has_sink;
    }
    for (int row = 0; row < t->rows; row++) {
        const float *q = (const float *)row_of(op->q, t->token[row], t->head[row], t->stream);
        if (is_many)
            copy_scaled(t->q + row, ROWS, q, 1, k_channels, op->scale);
        else
            copy_scaled(t->q + row * k_channels, 1, q, 1, k_channels, op->scale);
    }

    const int64_t columns = op->cells ? op->cells->ne[0] : op->k->ne[1];
    for (int64_t first = 0; first < columns; first += KEYS)
        if (take_keys(t, first, columns, is_many ? STRIDE : LANES))
            (is_many ? attend_many : attend_few)(t);

    for (int row = 0; row < t->rows; row++) {
        float *out = (float *)row_of(op->node, t->head[row], t->token[row], t->stream);
        const float scale = t->total[row] == 0 ? 0 : 1 / t->total[row];
        if (is_many)
            copy_scaled(out, 1, t->sums + row, ROWS, v_channels, scale);
        else
            copy_scaled(out, 1, t->sums + row * v_channels, 1, v_channels, scale);
    }
}

static void run_attention(qg_worker *worker) {
    const attention *op = (const attention *)worker->step;
    const int64_t tokens = op->q->ne[1], cache_heads = op->k->ne[2], group = op->group;
    const int64_t caches = cache_heads * op->q->ne[3];
    const bool is_many =
        tokens * group >= ROWS / 2 && caches * qg_ceil_div(tokens * group, ROWS) >= worker->threads;
    /* A run of rows is cut into tiles. With few rows, that is done only to occupy the threads. */
    const int64_t run = is_many ? tokens * group : group, runs = is_many ? 1 : tokens;
    const int64_t cuts = qg_ceil_div(worker->threads, caches * runs);
    const int64_t height = is_many ? ROWS : MIN(ROWS, qg_ceil_div(run, cuts));
    const int64_t tiles = qg_ceil_div(run, height);

    _Alignas(64) tile t = {op, worker, .k = (float *)worker->scratch};
    t.v = t.k + KEYS * op->k->ne[0];
    t.q = t.v + KEYS * op->v->ne[0];
    t.sums = t.q + ROWS * op->k->ne[0];
    while (qg_claim(worker, caches * runs * tiles, 1))
        for (int64_t unit = worker->begin; unit < worker->end; unit++) {
            /* Later tokens see more keys, so they go first. */
            const int64_t begin = (tiles - 1 - unit % tiles) * height, cache = unit / tiles / runs;
            t.stream = cache / cache_heads;
            t.cache_head = cache % cache_heads;
            t.rows = (int)MIN(height, run - begin);
            for (int row = 0; row < t.rows; row++) {
                t.token[row] = unit / tiles % runs + (begin + row) / group;
                t.head[row] = t.cache_head * group + (begin + row) % group;
            }
            attend(&t, is_many);
        }
}

static bool can_decode(const struct ggml_tensor *cache, const qloom_kernel **kernel) {
    if (cache->ne[0] % LANES != 0 || cache->ne[1] >= INT32_MAX) return false;
    if (cache->type == GGML_TYPE_F16) return true;
    *kernel = qg_dequantizer_of(cache->type);
    return *kernel != NULL;
}

int FOR_THIS_ISA(qg_plan_attention)(qg_schedule *schedule, struct ggml_tensor *const *nodes,
                                    int count) {
    (void)count;
    struct ggml_tensor *node = nodes[0], *const *in = node->src;
    if (node->op != GGML_OP_FLASH_ATTN_EXT) return 0;
    attention op = {{.run = run_attention},
                    node,
                    in[0],
                    in[1],
                    in[2],
                    in[3],
                    in[4],
                    in[5],
                    .group = in[0]->ne[2] / in[1]->ne[2],
                    .scale = ggml_get_op_params_f32(node, 0),
                    .cap = ggml_get_op_params_f32(node, 2)};
    const bool has_slopes = ggml_get_op_params_f32(node, 1) != 0;
    if (op.q->type != GGML_TYPE_F32 || has_slopes || in[6] || op.k->ne[2] != op.v->ne[2] ||
        (op.mask && (op.mask->type != GGML_TYPE_F16 || op.mask->ne[2] != 1)) ||
        !can_decode(op.k, &op.decode_k) || !can_decode(op.v, &op.decode_v))
        return 0;
    if (op.cap != 0) op.scale /= op.cap;
    op.step.scratch = (size_t)((KEYS + ROWS) * (op.k->ne[0] + op.v->ne[0])) * sizeof(float);
    qg_add_step(schedule, &op.step, sizeof op);
    return 1;
}
