// ggml's kernels, called as its mul_mat calls them on one thread, but with no graph and no checks.
#include <math.h>
#include <stdlib.h>

#ifndef __wasm__      // which has no repacked kernels
#include "repack.cpp" // for its templates
#endif
#include "quants.h"

extern "C" {
#include "match.h"
}
#include "ggml-quants.h"

// ---- What the kernels need of the rest of ggml ----

extern "C" {
float ggml_table_f32_f16[1 << 16];

void ggml_abort(const char *, int, const char *, ...) {
    abort();
}

int64_t ggml_nrows(const ggml_tensor *tensor) {
    return tensor->ne[1];
}

int ggml_cpu_get_sve_cnt(void) {
    return 32;
}
}

// ---- Formats ----

namespace {

struct format {
    ggml_type type;
    int block, block_bytes, scales, activation_bytes;
    void (*quantize_activations)(const float *, void *, int64_t);
    void (*dot)(int, float *, size_t, const void *, size_t, const void *, size_t, int);
    ggml_to_float_t decode;
};

const format formats[] = {
    {GGML_TYPE_Q4_0, QK4_0, sizeof(block_q4_0), 1, sizeof(block_q8_0), quantize_row_q8_0,
     ggml_vec_dot_q4_0_q8_0, (ggml_to_float_t)dequantize_row_q4_0},
    {GGML_TYPE_Q8_0, QK8_0, sizeof(block_q8_0), 1, sizeof(block_q8_0), quantize_row_q8_0,
     ggml_vec_dot_q8_0_q8_0, (ggml_to_float_t)dequantize_row_q8_0},
    {GGML_TYPE_Q4_K, QK_K, sizeof(block_q4_K), 2, sizeof(block_q8_K), quantize_row_q8_K,
     ggml_vec_dot_q4_K_q8_K, (ggml_to_float_t)dequantize_row_q4_K},
};

char *token(const ql_match *match, int row) {
    const format &f = formats[match->format];
    return (char *)match->scratch + row * (match->k / f.block * f.activation_bytes);
}

// ---- Stored weights ----

// Only WebAssembly reads the table.
bool enter_stored(ql_match *) {
#ifdef __wasm__
    for (int half = 0; half < 0x7C00; half++) {
        const int exponent = half >> 10, fraction = half & 0x3FF;
        const float size =
            exponent ? ldexpf(0x400 + fraction, exponent - 25) : ldexpf(fraction, -24);
        ggml_table_f32_f16[half] = size;
        ggml_table_f32_f16[half | 0x8000] = -size;
    }
#endif
    return true;
}

void multiply_stored(const ql_match *match) {
    enum { TILE = 16 };
    const format &f = formats[match->format];
    const int m = match->m, n = match->n, k = match->k;
    for (int i = 0; i < m; i++) f.quantize_activations(match->a + i * k, token(match, i), k);
#ifdef __ARM_FEATURE_MATMUL_INT8
    const int together = m % 2 ? 1 : 2; // rows and tokens, as in ggml's mul_mat
#else
    const int together = 1;
#endif
    const size_t token_bytes = token(match, 1) - token(match, 0);
    for (int first = 0; first < n; first += TILE) {
        for (int i = 0; i < m; i += together) {
            const char *own = token(match, i);
            for (int j = first; j < first + TILE; j += together)
                f.dot(k, match->c + i * n + j, n, match->w + j * match->row_bytes, match->row_bytes,
                      own, token_bytes, together);
        }
    }
}

// ---- Repacked weights, as ggml_repack_get_optimal_repack_type chooses ----

struct repacked_kernels {
    int (*repack)(ggml_tensor *, const void *, size_t);
    void (*quantize_four)(const float *, void *, int64_t, int64_t);
    void (*gemv)(int, float *, size_t, const void *, const void *, int, int);
    void (*gemm)(int, float *, size_t, const void *, const void *, int, int);
};

#define REPACKING(Block, depth, rows, activations)                                                 \
    {                                                                                              \
        ggml::cpu::repack::repack<Block, depth, rows>, ggml_quantize_mat_t<depth, activations>,    \
            ggml::cpu::repack::gemv<Block, depth, rows, activations>,                              \
            ggml::cpu::repack::gemm<Block, depth, rows, activations>                               \
    }

const repacked_kernels repacked[3] = {
#if defined(__ARM_FEATURE_SVE)
    REPACKING(block_q4_0, 8, 8, GGML_TYPE_Q8_0),
    REPACKING(block_q8_0, 8, 4, GGML_TYPE_Q8_0),
    REPACKING(block_q4_K, 8, 8, GGML_TYPE_Q8_K),
#elif defined(__riscv_v)
    REPACKING(block_q4_0, 1, 16, GGML_TYPE_Q8_0),
    REPACKING(block_q8_0, 1, 16, GGML_TYPE_Q8_0),
    REPACKING(block_q4_K, 1, 16, GGML_TYPE_Q8_K),
#endif
};

bool enter_repacked(ql_match *match) {
#ifdef __riscv_v
    if (__riscv_vlenb() != 32) return false;
#endif
    ggml_tensor tensor = {};
    tensor.type = formats[match->format].type;
    tensor.ne[0] = match->k;
    tensor.ne[1] = match->n;
    tensor.data = match->repacked;
    const repacked_kernels &r = repacked[match->format];
    return r.repack && r.repack(&tensor, match->w, match->n * match->row_bytes) == 0;
}

// M is 1, or a multiple of 4.
void multiply_repacked(const ql_match *match) {
    const repacked_kernels &r = repacked[match->format];
    const int m = match->m, n = match->n, k = match->k;
    if (m == 1) formats[match->format].quantize_activations(match->a, match->scratch, k);
    for (int i = 0; i + 4 <= m; i += 4) r.quantize_four(match->a + i * k, token(match, i), 4, k);
    (m == 1 ? r.gemv : r.gemm)(k, match->c, n, match->repacked, match->scratch, m, n);
}

} // namespace

const ql_player ql_ggml_stored = {"ggml stored", enter_stored, multiply_stored};
const ql_player ql_ggml_repacked = {"ggml repacked", enter_repacked, multiply_repacked};

size_t ql_ggml_row_bytes(int format, int k) {
    return k / formats[format].block * formats[format].block_bytes;
}

// ggml never writes a Q8_0 code of -128, and its kernel for relaxed SIMD counts on that.
void ql_ggml_mend(const ql_match *match) {
    const format &f = formats[match->format];
    uint8_t *const begin = (uint8_t *)match->w, *const end = begin + match->n * match->row_bytes;
    if (f.type == GGML_TYPE_Q8_0)
        for (uint8_t *byte = begin; byte < end; byte++) *byte += *byte == 0x80;
    for (uint8_t *block = begin; block < end; block += f.block_bytes)
        for (int scale = 0; scale < f.scales; scale++) block[2 * scale + 1] = 0x20;
}

void ql_ggml_decode_row(const ql_match *match, int row, float *floats) {
    formats[match->format].decode(match->w + row * match->row_bytes, floats, match->k);
}
