/* The contenders of the matmul benchmark. */
#ifndef QL_BENCH_MATMUL_H
#define QL_BENCH_MATMUL_H

#include "ggml.h"
#include "measure/timing/product.h"

typedef enum ql_product_path {
    QL_PATH_REPACKED,
    QL_PATH_STORED,
    QL_PATH_FLOAT,
    QL_PATH_BF16 /* the float path, with A in bf16 */
} ql_product_path;

/* A weight format, and the nearest that each peer has. */
typedef struct ql_matmul_format {
    const char *name, *scheme;
    const char *ggml_type;
    int onnx_bits, onnx_block; /* 0 if ONNX Runtime does not take part */
    bool is_floats;            /* plain ones, which always take the float path */
} ql_matmul_format;

typedef struct ql_problem {
    const ql_matmul_format *format;
    ql_product_path path;
    ql_product_shape shape;
    int threads;
    size_t cold_bytes; /* as in ql_timed_product */
    const char *isa;   /* qloom's, if not the best */
} ql_problem;

/* A race in the making, and what its contenders share. */
typedef struct ql_heat {
    ql_race race;
    ql_problem problem;
    const float *a, *w; /* all of A, and the distinct rows of W */
    float *decoded;     /* room for W, as the contender that is entering has quantized it */
    ql_buffers buffers;
    struct {
        void (*close)(void *context);
        void *context;
    } to_close[QL_MAX_CONTENDERS];
    size_t close_count;
} ql_heat;

/* What a contender is judged by. One run of `timed` multiplies by every copy of the weights. */
typedef struct ql_entrant {
    ql_timed timed;
    size_t copies, weight_bytes;
    const float *a, *decoded, *c; /* after a run */
    bool float_path;
} ql_entrant;

/* ---- heat.c ---- */

/* Peers' weights repeat after this many rows, since some of their quantizers are slow. */
enum { QL_DISTINCT_ROWS = 64 };

void ql_heat_open(ql_heat *heat);

/* Adds a contender that has just run, if its product is right. */
void ql_heat_enter(ql_heat *heat, const ql_problem *problem, ql_entrant entry, const char *name);

void ql_heat_close_later(ql_heat *heat, void (*close)(void *context), void *context);
void ql_heat_close(ql_heat *heat);

/* ---- One file for each. A peer that cannot do the problem stays out. ---- */

/* qloom may also race against itself on a variant of the problem; then `name` is not NULL. */
void ql_enter_qloom(ql_heat *heat, const ql_problem *problem, const char *name);
void ql_enter_qloom_repack(ql_heat *heat);

void ql_enter_ggml(ql_heat *heat, const ql_ggml *ggml, const char *family, const char *build);

typedef struct ql_onnx ql_onnx;
const ql_onnx *ql_onnx_open(const char *peers);
void ql_enter_onnx(ql_heat *heat, const ql_onnx *onnx);

bool ql_bench_has_amx(void);

/* The limit of reading for one token, and otherwise the arithmetic peaks. */
void ql_enter_limits(ql_heat *heat);

/* Runs the program now, and enters the figure that it prints under `key`. */
void ql_enter_program(ql_race *race, const char *name, const char *path, const char *key);

/* ---- onnx_model.c ---- */

typedef struct ql_onnx_weights {
    int bits, block, accuracy_level;
    int64_t n, k;
    const uint8_t *codes;
    const float *scales;
} ql_onnx_weights;

typedef struct ql_bytes {
    char *data;
    size_t size;
} ql_bytes;

/* A model of one MatMulNBits node from "A" to "C", to be freed with free. */
ql_bytes ql_onnx_model(const ql_onnx_weights *weights);

#endif
