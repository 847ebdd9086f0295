/* Causal attention over a prompt, in f32 on AVX-512. Lanes are queries, so softmax needs no
 * shuffles and both products are one loop. */
#include "module.h"

#include "pool.h"

#ifdef __x86_64__
#include <float.h>
#include <immintrin.h>
#include <math.h>

#define AVX512 __attribute__((target("avx512f")))

enum { LANES = 16, VECTORS = 2, BLOCK = LANES * VECTORS, ROWS = 8, MAX_WIDTH = 128 };

typedef __m512 line[VECTORS]; /* a value for each of a block's queries */

/* q and out are [batch, length, heads, width]; k and v are [batch, groups, length, width]. */
typedef struct prompt_job {
    const float *q, *k, *v;
    float *out, scale;
    Py_ssize_t length, heads, groups, width, blocks;
} prompt_job;

/* c[r] += the sum over i of a[r][i * step] * b[i] */
AVX512 static inline void add_products(line *c, const float *const a[ROWS], Py_ssize_t step,
                                       line *b, Py_ssize_t depth) {
    line sums[ROWS];
    for (int r = 0; r < ROWS; r++)
        for (int j = 0; j < VECTORS; j++) sums[r][j] = c[r][j];
    for (Py_ssize_t i = 0; i < depth; i++)
#pragma GCC unroll 8
        for (int r = 0; r < ROWS; r++)
            for (int j = 0; j < VECTORS; j++)
                sums[r][j] = _mm512_fmadd_ps(_mm512_set1_ps(a[r][i * step]), b[i][j], sums[r][j]);
    for (int r = 0; r < ROWS; r++)
        for (int j = 0; j < VECTORS; j++) c[r][j] = sums[r][j];
}

/* For x <= 0, by the Taylor series. What would be slow as a subnormal is 0, and NaN stays. */
AVX512 static inline __m512 power_of_two(__m512 x) {
    static const float terms[] = {1.5403530e-4F,
                                  1.3333558e-3F,
                                  9.6181291e-3F,
                                  5.5504109e-2F,
                                  2.4022651e-1F,
                                  6.9314718e-1F,
                                  1};
    const __m512 whole = _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT), rest = x - whole;
    __m512 sum = _mm512_set1_ps(terms[0]);
    for (size_t i = 1; i < sizeof terms / sizeof *terms; i++)
        sum = _mm512_fmadd_ps(sum, rest, _mm512_set1_ps(terms[i]));
    const __mmask16 matters = _mm512_cmp_ps_mask(x, _mm512_set1_ps(-100), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_ps(matters, sum, whole);
}

/* Turns scores into weights relative to the highest yet, and rescales what was summed before. */
AVX512 static inline void weigh(line *scores, Py_ssize_t count, line highest, line total,
                                line *sums, Py_ssize_t width) {
    for (int j = 0; j < VECTORS; j++) {
        __m512 top = highest[j], added = _mm512_setzero_ps();
        for (Py_ssize_t i = 0; i < count; i++) top = _mm512_max_ps(top, scores[i][j]);
        for (Py_ssize_t i = 0; i < count; i++)
            added += scores[i][j] = power_of_two(scores[i][j] - top);
        const __m512 shrink = power_of_two(highest[j] - top);
        for (Py_ssize_t d = 0; d < width; d++) sums[d][j] *= shrink;
        total[j] = total[j] * shrink + added;
        highest[j] = top;
    }
}

static Py_ssize_t least(Py_ssize_t a, Py_ssize_t b) {
    return a < b ? a : b;
}

/* One head's block of queries. Late blocks take longest, so they go first. */
AVX512 static void attend_block(void *argument, size_t index, size_t worker) {
    (void)worker;
    const prompt_job *self = argument;
    const Py_ssize_t length = self->length, heads = self->heads, width = self->width;
    const Py_ssize_t head = (Py_ssize_t)index / self->blocks; /* counted over the batch */
    const Py_ssize_t first = (self->blocks - 1 - (Py_ssize_t)index % self->blocks) * BLOCK;
    const Py_ssize_t queries = least(BLOCK, length - first), stride = heads * width;
    const Py_ssize_t place = (head / heads * length + first) * stride + head % heads * width;
    const Py_ssize_t group = head / (heads / self->groups) * length * width;

    line q[MAX_WIDTH] = {0}, sums[MAX_WIDTH] = {0}, highest, total = {0};
    const float scale = self->scale * (float)M_LOG2E;
    for (Py_ssize_t d = 0; d < width; d++)
        for (Py_ssize_t i = 0; i < queries; i++)
            ((float *)q[d])[i] = self->q[place + i * stride + d] * scale;
    for (int j = 0; j < VECTORS; j++) highest[j] = _mm512_set1_ps(-FLT_MAX);

    for (Py_ssize_t key = 0; key <= first; key += BLOCK) {
        const Py_ssize_t keys = least(BLOCK, length - key);
        const float *k = self->k + group + key * width, *v = self->v + group + key * width;
        const float *rows[ROWS];
        line scores[BLOCK] = {0};
        for (Py_ssize_t i = 0; i < keys; i += ROWS) {
            for (int r = 0; r < ROWS; r++) rows[r] = k + least(i + r, keys - 1) * width;
            add_products(scores + i, rows, 1, q, width);
        }
        for (Py_ssize_t i = 0; key == first && i < keys; i++)
            for (Py_ssize_t earlier = 0; earlier < i; earlier++)
                ((float *)scores[i])[earlier] = -INFINITY;
        weigh(scores, keys, highest, total, sums, width);
        for (Py_ssize_t d = 0; d < width; d += ROWS) {
            for (int r = 0; r < ROWS; r++) rows[r] = v + d + r;
            add_products(sums + d, rows, width, scores, keys);
        }
    }

    for (Py_ssize_t d = 0; d < width; d++)
        for (int j = 0; j < VECTORS; j++) sums[d][j] /= total[j];
    for (Py_ssize_t i = 0; i < queries; i++)
        for (Py_ssize_t d = 0; d < width; d++)
            self->out[place + i * stride + d] = ((const float *)sums[d])[i];
}

/* On dense tensors, by their addresses. The caller checks the CPU, and that the width is a
 * multiple of ROWS up to MAX_WIDTH. */
static PyObject *attend(PyObject *module, PyObject *args) {
    (void)module;
    prompt_job self;
    Py_ssize_t batch, threads;
    if (!PyArg_ParseTuple(args, "O&O&O&O&(nnnn)nfn", ql_py_to_address, &self.q, ql_py_to_address,
                          &self.k, ql_py_to_address, &self.v, ql_py_to_address, &self.out, &batch,
                          &self.length, &self.heads, &self.width, &self.groups, &self.scale,
                          &threads))
        return NULL;
    self.blocks = (self.length + BLOCK - 1) / BLOCK;
    const size_t count = (size_t)(batch * self.heads * self.blocks);
    qloom_parallel team;
    const qloom_parallel *parallel = ql_openmp_parallel(&team, (size_t)threads);
    PyThreadState *thread = PyEval_SaveThread();
    if (parallel) parallel->run(parallel->context, attend_block, &self, count);
    for (size_t i = 0; !parallel && i < count; i++) attend_block(&self, i, 0);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}
#endif

PyMethodDef ql_py_attention_functions[] = {
#ifdef __x86_64__
    {"attend", attend, METH_VARARGS, NULL},
#endif
    {NULL, NULL, 0, NULL},
};
