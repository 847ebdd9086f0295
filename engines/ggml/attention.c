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

/* The keys or the values. */
typedef struct cached {
    const struct ggml_tensor *tensor;
    const qloom_kernel *decoder; /* NULL for f16 */
    int64_t channels, row_bytes;
} cached;

typedef struct attention {
    qg_step step;
    struct ggml_tensor *node;
    const struct ggml_tensor *q, *mask, *sinks, *cells;
    cached k, v;
    int64_t group; /* heads of Q for each of the cache */
    float scale, cap;
} attention;

/* Some rows, and the keys that they have reached. */
typedef struct tile {
    const attention *op;
    qg_worker *worker;
    int64_t stream, cache_stream;
    const char *mask; /* the stream's */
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
    return (const uint16_t *)(t->mask + token * t->op->mask->nb[1]);
}

/* ---- Keys ---- */

static void decode(tile *t, const cached *side, int64_t head, float *out) {
    const struct ggml_tensor *cache = side->tensor;
    const qloom_kernel *kernel = side->decoder;
    const int64_t channels = side->channels, stride = (int64_t)cache->nb[1];
    const char *rows = row_of(cache, 0, head, t->cache_stream);
    const int64_t bytes = side->row_bytes;
    for (int key = 0, keys = t->padded_keys; key < keys; key++) {
        const char *row = rows + t->cell[key] * stride;
        /* The next keys most likely follow these, and are too far apart for the CPU to guess. */
        for (int64_t at = 0; at < bytes; at += 64)
            __builtin_prefetch(row + KEYS * stride + at, 0, 2);
        for (int64_t c = 0; c < channels && !kernel; c += LANES)
            *(floats *)(out + key * channels + c) = widen(row + 2 * c);
    }
    const qloom_weights stored = {
        sizeof stored,   cache->ne[1], channels, rows, (size_t)(cache->ne[1] * stride),
        .stride = stride};
    qloom_error error;
    if (kernel && qloom_gather_rows(kernel, &stored, t->cell, t->padded_keys, out, 0, &error))
        qg_fail(t->worker, error.message);
}

static void decode_head(tile *t, int64_t head) {
    decode(t, &t->op->k, head, t->k);
    decode(t, &t->op->v, head, t->v);
}

/* A bit for each of KEYS entries of a mask that is not `value`. */
static uint32_t differ(const uint16_t *mask, uint16_t value) {
    const __m256i_u *entries = (const __m256i_u *)mask;
    const __m256i wanted = _mm256_set1_epi16((short)value);
    const __m256i equal = _mm256_packs_epi16(_mm256_cmpeq_epi16(entries[0], wanted),
                                             _mm256_cmpeq_epi16(entries[1], wanted));
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_permute4x64_epi64(equal, 0xD8));
}

/* Lists those of KEYS columns that a row sees, and repeats the last up to a multiple. */
static bool take_keys(tile *t, int64_t first, int64_t columns, int multiple) {
    const attention *op = t->op;
    const size_t count = (size_t)MIN(KEYS, columns - first);
    uint32_t seen = op->mask ? 0 : UINT32_MAX, biased = 0;
    for (int token = t->token[0]; op->mask && token <= t->token[t->rows - 1]; token++) {
        uint16_t tail[KEYS];
        const uint16_t *mask = mask_of(t, token) + first;
        if (count < KEYS) mask = memcpy(memset(tail, 0, sizeof tail), mask, count * sizeof *mask);
        seen |= differ(mask, F16_HIDDEN);
        biased |= differ(mask, 0);
    }
    seen &= UINT32_MAX >> (KEYS - count);
    t->is_plain = !(seen & biased);

    const int32_t *cells = op->cells ? (const int32_t *)row_of(op->cells, t->stream, 0, 0) : NULL;
    int keys = 0;
    for (; seen; seen &= seen - 1) {
        const int32_t column = (int32_t)first + __builtin_ctz(seen);
        const int32_t cell = cells ? cells[column] : column;
        t->column[keys] = column;
        t->cell[keys] = cell;
        keys += cell >= 0;
    }
    if (keys == 0) return false;
    t->keys = keys;
    for (; keys & (multiple - 1); keys++) t->cell[keys] = t->cell[keys - 1];
    t->padded_keys = keys;
    return true;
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
    const int64_t k_channels = t->op->k.channels, v_channels = t->op->v.channels;
    _Alignas(64) floats scores[KEYS][SPAN], kept[SPAN];
    decode_head(t, t->head[0] / t->op->group);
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
    const int64_t channels = t->op->v.channels;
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
    const int64_t channels = t->op->k.channels;
    const int vectors = t->padded_keys / LANES;
    _Alignas(64) floats bias[KEYS / LANES] = {0}, scores[KEYS / LANES];
    for (int key = 0; key < t->keys && !t->is_plain; key++)
        ((float *)bias)[key] = _cvtsh_ss(mask_of(t, t->token[0])[t->column[key]]);
    for (int key = t->keys; key < t->padded_keys; key++) ((float *)bias)[key] = -INFINITY;

    for (int row = 0; row < t->rows; row++) {
        if (row == 0 || t->head[row] % t->op->group == 0)
            decode_head(t, t->head[row] / t->op->group);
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
        add_values(t, t->sums + row * t->op->v.channels, kept, (const float *)scores);
    }
}

/* ---- Tiles ---- */

static void load_queries(tile *t, bool is_many) {
    const int64_t vectors = t->op->k.channels / LANES;
    const floats *q[ROWS];
    floats *out = (floats *)t->q;
    for (int row = 0; row < (is_many ? ROWS : t->rows); row++)
        q[row] = row < t->rows ? (floats *)row_of(t->op->q, t->token[row], t->head[row], t->stream)
                               : q[0];
    for (int row = 0; row < t->rows && !is_many; row++)
        for (int64_t c = 0; c < vectors; c++) *out++ = q[row][c] * t->op->scale;
    for (int s = 0; s < SPAN && is_many; s++)
        for (int64_t c = 0; c < vectors; c++) {
            floats square[LANES];
            for (int i = 0; i < LANES; i++) square[i] = q[s * LANES + i][c] * t->op->scale;
            transpose(square);
            for (int i = 0; i < LANES; i++) out[(c * LANES + i) * SPAN + s] = square[i];
        }
}

static void store_results(const tile *t, bool is_many) {
    const int64_t vectors = t->op->v.channels / LANES;
    const floats *sums = (const floats *)t->sums;
    for (int first = 0; first < t->rows; first += LANES)
        for (int64_t c = 0; c < vectors; c++) {
            floats square[LANES];
            for (int i = 0; i < LANES && is_many; i++)
                square[i] = sums[(c * LANES + i) * SPAN + first / LANES];
            if (is_many) transpose(square);
            for (int row = first; row < MIN(first + LANES, t->rows); row++) {
                floats *out = (floats *)row_of(t->op->node, t->head[row], t->token[row], t->stream);
                const float scale = t->total[row] == 0 ? 0 : 1 / t->total[row];
                out[c] = (is_many ? square[row - first] : sums[row * vectors + c]) * scale;
            }
        }
}

static void attend(tile *t, bool is_many) {
    const attention *op = t->op;
    const int height = is_many ? ROWS : t->rows;
    memset(t->sums, 0, (size_t)(height * op->v.channels) * sizeof(float));
    for (int row = 0; row < height; row++) {
        /* A sink is a key with a given score and no value. */
        const bool has_sink = op->sinks && row < t->rows;
        t->peak[row] = has_sink ? ((const float *)op->sinks->data)[t->head[row]] : -FLT_MAX;
        t->total[row] = has_sink;
    }
    load_queries(t, is_many);
    const int64_t columns = op->cells ? op->cells->ne[0] : op->k.tensor->ne[1];
    for (int64_t first = 0; first < columns; first += KEYS)
        if (take_keys(t, first, columns, is_many ? STRIDE : LANES))
            (is_many ? attend_many : attend_few)(t);
    store_results(t, is_many);
}

/* A run of rows is cut into tiles. It holds every token's heads that share one of the cache, or,
 * with few tokens, all the heads of one, whose keys lie side by side. */
static void run_attention(qg_worker *worker) {
    const attention *op = (const attention *)worker->step;
    const int64_t tokens = op->q->ne[1], heads = op->q->ne[2], streams = op->q->ne[3];
    const int64_t group = op->group, cache_heads = heads / group;
    const bool is_many =
        tokens * group >= ROWS / 2 &&
        streams * cache_heads * qg_ceil_div(tokens * group, ROWS) >= worker->threads;
    const int64_t run = is_many ? tokens * group : heads, runs = is_many ? cache_heads : tokens;
    const int64_t cuts = is_many ? 1 : qg_ceil_div(worker->threads, streams * runs);
    const int64_t height = MIN(ROWS, qg_ceil_div(run, cuts)), tiles = qg_ceil_div(run, height);

    tile t = {op, worker, .k = (float *)worker->scratch};
    t.v = t.k + KEYS * op->k.channels;
    t.q = t.v + KEYS * op->v.channels;
    t.sums = t.q + ROWS * op->k.channels;
    while (qg_claim(worker, streams * runs * tiles, 1))
        for (int64_t unit = worker->begin; unit < worker->end; unit++) {
            /* Later tokens see more keys, so they go first. */
            const int64_t begin = (tiles - 1 - unit % tiles) * height, which = unit / tiles % runs;
            t.stream = unit / tiles / runs;
            t.cache_stream = t.stream / (streams / op->k.tensor->ne[3]);
            if (op->mask) t.mask = row_of(op->mask, 0, 0, t.stream % op->mask->ne[3]);
            t.rows = (int)MIN(height, run - begin);
            for (int row = 0; row < t.rows; row++) {
                t.token[row] = is_many ? (begin + row) / group : which;
                t.head[row] = is_many ? which * group + (begin + row) % group : begin + row;
            }
            attend(&t, is_many);
        }
}

static bool open_cache(cached *side, const struct ggml_tensor *tensor) {
    const int64_t blocks = tensor->ne[0] / ggml_blck_size(tensor->type);
    const bool is_f16 = tensor->type == GGML_TYPE_F16;
    *side = (cached){tensor, is_f16 ? NULL : qg_dequantizer_of(tensor->type), tensor->ne[0],
                     blocks * (int64_t)tensor->nb[0]};
    return side->channels % LANES == 0 && (side->decoder || is_f16);
}

int FOR_THIS_ISA(qg_plan_attention)(qg_schedule *schedule, struct ggml_tensor *const *nodes,
                                    int count) {
    (void)count;
    struct ggml_tensor *node = nodes[0], *const *in = node->src;
    if (node->op != GGML_OP_FLASH_ATTN_EXT) return 0;
    const struct ggml_tensor *k = in[1], *v = in[2];
    attention op = {.node = node,
                    .q = in[0],
                    .mask = in[3],
                    .sinks = in[4],
                    .cells = in[5],
                    .group = in[0]->ne[2] / k->ne[2],
                    .scale = ggml_get_op_params_f32(node, 0),
                    .cap = ggml_get_op_params_f32(node, 2)};
    const bool has_slopes = ggml_get_op_params_f32(node, 1) != 0;
    const bool has_one_mask = !op.mask || (op.mask->type == GGML_TYPE_F16 && op.mask->ne[2] == 1);
    if (has_slopes || !has_one_mask || in[6] || op.q->type != GGML_TYPE_F32 ||
        node->type != GGML_TYPE_F32 || k->ne[2] != v->ne[2] || k->ne[3] != v->ne[3] ||
        !open_cache(&op.k, k) || !open_cache(&op.v, v))
        return 0;
    if (op.cap != 0) op.scale /= op.cap;
    op.step.run = run_attention;
    op.step.scratch = (size_t)((KEYS + ROWS) * (k->ne[0] + v->ne[0])) * sizeof(float);
    qg_add_step(schedule, &op.step, sizeof op);
    return 1;
}
