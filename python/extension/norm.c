/* transformers' RMSNorm in one pass, rounding where its eight torch operations do. */
#include "module.h"

#include <math.h>
#include <string.h>

enum { LANES = 16 }; /* partial sums, so that the compiler may use vectors */

static inline float load(const void *array, Py_ssize_t i, bool is_bf16) {
    if (!is_bf16) return ((const float *)array)[i];
    const uint32_t bits = (uint32_t)((const uint16_t *)array)[i] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A NaN made from bf16 operands has no low bits to carry. */
static inline uint16_t to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline void normalize(const void *x, const void *weight, void *restrict out, Py_ssize_t k,
                             float epsilon, bool is_bf16) {
    float sums[LANES] = {0}, sum = 0;
    Py_ssize_t i = 0;
    for (; i + LANES <= k; i += LANES)
        for (int j = 0; j < LANES; j++)
            sums[j] += load(x, i + j, is_bf16) * load(x, i + j, is_bf16);
    for (; i < k; i++) sum += load(x, i, is_bf16) * load(x, i, is_bf16);
    for (int j = 0; j < LANES; j++) sum += sums[j];
    const float scale = 1 / sqrtf(sum / (float)k + epsilon);
    for (i = 0; i < k; i++) {
        const float scaled = load(x, i, is_bf16) * scale, gain = load(weight, i, is_bf16);
        const uint16_t rounded = to_bf16(scaled);
        if (is_bf16)
            ((uint16_t *)out)[i] = to_bf16(gain * load(&rounded, 0, true));
        else
            ((float *)out)[i] = gain * scaled;
    }
}

/* On dense tensors, all f32 or all bf16, by their addresses. */
static PyObject *rms_norm(PyObject *module, PyObject *args) {
    (void)module;
    void *x, *weight, *out;
    Py_ssize_t count, k;
    float epsilon;
    int is_bf16;
    if (!PyArg_ParseTuple(args, "O&O&O&nnfp", ql_py_to_address, &x, ql_py_to_address, &weight,
                          ql_py_to_address, &out, &count, &k, &epsilon, &is_bf16))
        return NULL;
    for (Py_ssize_t at = 0; at < count; at += k)
        if (is_bf16)
            normalize((uint16_t *)x + at, weight, (uint16_t *)out + at, k, epsilon, true);
        else
            normalize((float *)x + at, weight, (float *)out + at, k, epsilon, false);
    Py_RETURN_NONE;
}

PyMethodDef ql_py_norm_functions[] = {{"rms_norm", rms_norm, METH_VARARGS, NULL}, {0}};
