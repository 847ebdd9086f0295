/* Quantized matrix products: C[M,N] = A[M,K] * W[N,K]^T + bias.
 *
 * Look up a kernel for the weights' scheme, repack the weights once if you can, and for each A
 * prepare it and multiply. A result does not depend on how the work is split. */
#ifndef QLOOM_MATMUL_H
#define QLOOM_MATMUL_H

#include "qloom.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Kernels ---- */

/* It borrows the schemes that it was looked up with. */
typedef struct qloom_matmul_kernel {
    uint64_t opaque[48];
} qloom_matmul_kernel;

typedef struct qloom_matmul_options {
    size_t size;        /* set to sizeof(qloom_matmul_options) */
    const char *isa;    /* as in qloom_lookup_options */
    int no_interpreter; /* likewise */
    int repacked;       /* the weights come from qloom_repack, not as they are stored */
    int transposed;     /* the stored tensor is [K, N], not [N, K] */
    int float_path;     /* do not quantize the activations */
    /* How the int8 path quantizes them: integers of up to 8 bits, in blocks along K or per token.
     * NULL chooses symmetric blocks that suit the weights, and keeps outliers from crushing them.
     */
    const qloom_scheme *activations;
} qloom_matmul_options;

/* `options` may be NULL. The blocks must run along K, or be whole rows or the whole tensor. */
QLOOM_API qloom_status qloom_matmul_lookup(qloom_matmul_kernel *kernel, const qloom_scheme *weights,
                                           const qloom_matmul_options *options, qloom_error *error);

typedef struct qloom_matmul_info {
    size_t size;     /* set to sizeof(qloom_matmul_info) */
    const char *isa; /* an ISA's name, or "interpreter" */
    int float_path;  /* asked for, or the format has no exact int8 form */
    /* Kernels that report the same activation layout can share prepared activations, and those
     * with the same weight layout repacked weights. */
    uint64_t activation_layout, weight_layout;
    /* Ranges of A's rows and of W's rows begin at multiples of these. */
    int64_t m_granule, n_granule;
} qloom_matmul_info;

QLOOM_API qloom_status qloom_get_matmul_info(const qloom_matmul_kernel *kernel,
                                             qloom_matmul_info *info, qloom_error *error);

/* ---- Weights ---- */

/* A borrowed view of W: its stored data and fields, or what qloom_repack wrote. */
typedef struct qloom_weights {
    size_t size; /* set to sizeof(qloom_weights) */
    int64_t n, k;
    const void *data;
    size_t data_size;
    int64_t stride; /* bytes between stored rows; 0 if dense */
    const void *field[QLOOM_MAX_FIELDS];
} qloom_weights;

/* The bytes that qloom_repack writes; 0 if the shape is negative or too large. */
QLOOM_API size_t qloom_repacked_size(const qloom_matmul_kernel *kernel, int64_t n, int64_t k);

/* Lays out stored rows [begin, end) for the kernel, losing nothing. The range that begins at 0
 * also writes a tag. The result is a cache: another release or ISA may have another weight_layout,
 * and then refuses it. `repacked` is the whole buffer, and runs fastest aligned to 64 bytes. */
QLOOM_API qloom_status qloom_repack(const qloom_matmul_kernel *kernel, const qloom_weights *stored,
                                    int64_t begin, int64_t end, void *repacked,
                                    size_t repacked_size, qloom_error *error);

/* Dequantizes row rows[i] of W into row i of `out`, as an embedding table needs. */
QLOOM_API qloom_status qloom_gather_repacked_rows(const qloom_matmul_kernel *kernel,
                                                  const qloom_weights *repacked,
                                                  const int32_t *rows, int64_t count, float *out,
                                                  int64_t out_stride, qloom_error *error);

/* Writes what QLOOM_UNPACK gives of the stored tensor, and its other fields as they were stored, so
 * that QLOOM_PACK can make its data again. If `codes` is NULL, only says whether the kernel can. */
QLOOM_API qloom_status qloom_unpack_repacked(const qloom_matmul_kernel *kernel,
                                             const qloom_weights *repacked, void *codes,
                                             void *const field[QLOOM_MAX_FIELDS],
                                             qloom_error *error);

/* Makes weights in block=map, whose groups have N columns each but for the last, into the same in
 * block=N, which is the kernel's scheme. It sorts the codes by group into `data`, which is laid out
 * as theirs is, and writes the k columns in that order, for qloom_activations.columns. Any gaps
 * between the rows of `data` are overwritten too. The other fields serve as they are. */
QLOOM_API qloom_status qloom_sort_columns(const qloom_matmul_kernel *kernel,
                                          const qloom_weights *mapped, int32_t *columns, void *data,
                                          qloom_error *error);

/* ---- Activations ---- */

typedef struct qloom_activations {
    size_t size; /* set to sizeof(qloom_activations) */
    int64_t m, k;
    const void *data;
    qloom_type type;
    int64_t stride;                      /* bytes between rows; 0 if dense */
    qloom_given given[QLOOM_MAX_FIELDS]; /* for the activations' scheme */
    const int32_t *columns;              /* column i of W meets this one of A; NULL for i */
} qloom_activations;

/* The bytes that qloom_prepare writes; 0 if the shape is negative or too large. */
QLOOM_API size_t qloom_prepared_size(const qloom_matmul_kernel *kernel, int64_t m, int64_t k);

/* Quantizes and lays out rows [begin, end) of A. As with qloom_repack, `prepared` is the whole
 * buffer and the first range tags it. */
QLOOM_API qloom_status qloom_prepare(const qloom_matmul_kernel *kernel, const qloom_activations *a,
                                     int64_t begin, int64_t end, void *prepared,
                                     size_t prepared_size, qloom_error *error);

/* ---- Products ---- */

typedef struct qloom_matmul_call {
    size_t size; /* set to sizeof(qloom_matmul_call) */
    const qloom_weights *w;

    /* Either A as qloom_prepare left it, or A itself, which qloom_matmul then prepares in the
     * first qloom_prepared_size bytes of the scratch. */
    const void *prepared;
    size_t prepared_size;
    const qloom_activations *a;

    /* Row i of the product, for i below m, is row a_rows[i] of A and goes to row c_rows[i] of C.
     * NULL stands for 0, 1, 2... No row of C may be named twice. */
    int64_t m;
    const int32_t *a_rows, *c_rows;

    void *c;
    qloom_type c_type;
    int64_t c_stride; /* bytes between rows; 0 if dense */
    int64_t c_height; /* the rows that C has; needed only with c_rows */

    /* Applied in this order. */
    const float *bias; /* one for each row of W, or NULL */
    int accumulate;    /* add what C holds */
    int clamp;
    float clamp_min, clamp_max;

    void *scratch;
    size_t scratch_size;
} qloom_matmul_call;

/* The scratch that qloom_matmul needs with that many workers. A tile needs one worker's. */
QLOOM_API size_t qloom_matmul_scratch_size(const qloom_matmul_kernel *kernel,
                                           const qloom_matmul_call *call, size_t workers);

/* The whole product, on the calling thread if `parallel` is NULL. On failure nothing is written. */
QLOOM_API qloom_status qloom_matmul(const qloom_matmul_kernel *kernel,
                                    const qloom_matmul_call *call, const qloom_parallel *parallel,
                                    qloom_error *error);

/* Rows [m_begin, m_end) and columns [n_begin, n_end) of the product, from prepared activations. */
QLOOM_API qloom_status qloom_matmul_tile(const qloom_matmul_kernel *kernel,
                                         const qloom_matmul_call *call, int64_t m_begin,
                                         int64_t m_end, int64_t n_begin, int64_t n_end,
                                         qloom_error *error);

/* ---- Rows of stored weights. Both take a QLOOM_DEQUANTIZE kernel; a stride of 0 is dense. ---- */

/* Dequantizes row rows[i] of W into row i of `out`, as an embedding table needs. */
QLOOM_API qloom_status qloom_gather_rows(const qloom_kernel *kernel, const qloom_weights *stored,
                                         const int32_t *rows, int64_t count, void *out,
                                         int64_t out_stride, qloom_error *error);

/* C[M,K] = A[M,N] * W[N,K] in f32: weighted sums of W's rows, as attention takes of its values. */
QLOOM_API qloom_status qloom_mix_rows(const qloom_kernel *kernel, const qloom_weights *stored,
                                      const float *a, int64_t a_stride, int64_t m, float *c,
                                      int64_t c_stride, qloom_error *error);

#ifdef __cplusplus
}
#endif
#endif
