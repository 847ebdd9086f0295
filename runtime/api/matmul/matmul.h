/* What qloom_matmul_kernel holds, and what the parts of qloom_matmul.h share. */
#ifndef QL_MATMUL_H
#define QL_MATMUL_H

#include "abi/product.h"
#include "api/kernel.h"
#include "base/counts.h"

/* ---- Kernels ---- */

/* How to get from what the activations' scheme stores to a ql_token. */
typedef struct ql_quantizing {
    int block; /* 0 if a row is within one block */
    int record_codes, record_bytes;
    int offset;
    float factor; /* a step is factor * scale, or factor / scale */
    bool scale_divides;
    bool data_is_codes;
    bool codes_are_signs;
} ql_quantizing;

typedef struct ql_matmul {
    const ql_scheme *weights;
    const ql_scheme *activations; /* NULL for the default, and on the float path */
    const char *isa;
    ql_product product; /* without codelets for the interpreter */
    ql_quantizing quantizing;
    /* For `activations`, by float type; NULL for the interpreter. */
    const ql_codelets *quantizer[QL_FLOAT_TYPES], *unpacker[QL_FLOAT_TYPES];
    uint64_t activation_layout, weight_layout;
    int64_t n_granule;
} ql_matmul;

_Static_assert(sizeof(ql_matmul) <= sizeof(qloom_matmul_kernel),
               "qloom_matmul_kernel must hold a ql_matmul");

/* Clears the kernel, and reads the options, which may be NULL, into `chosen`. */
qloom_status ql_start_matmul_lookup(qloom_matmul_kernel *kernel,
                                    const qloom_matmul_options *options,
                                    qloom_matmul_options *chosen, qloom_error *error);

/* Fills in the layouts and the granule, from the product and the hashes of the schemes' canonical
 * texts. That of the default activations is 0. */
void ql_name_layouts(ql_matmul *kernel, uint64_t weights, uint64_t activations);

/* Copies out the kernel, unless it is NULL or its lookup failed. */
qloom_status ql_open_matmul(const qloom_matmul_kernel *opaque, ql_matmul *kernel,
                            qloom_error *error);

static inline bool ql_is_float_path(const ql_matmul *kernel) {
    return kernel->product.operand == QL_OPERAND_FLOATS;
}

/* Refuses weights whose blocks do not run along K. */
qloom_status ql_check_weight_format(const ql_format *format, bool transposed, qloom_error *error);

/* Refuses blocks that run from one row into the next. */
qloom_status ql_check_flat_rows(const ql_format *format, int64_t cols, qloom_error *error);

/* ---- Buffers ---- */

/* Refuses extents that are negative, or so large that sizes could overflow. */
qloom_status ql_check_matrix(const char *name, int64_t rows, int64_t cols, qloom_error *error);

/* Fills in a stride of 0, and refuses rows that overlap or leave the address space. */
qloom_status ql_accept_stride(const char *name, int64_t rows, int64_t row_bytes, int64_t *stride,
                              qloom_error *error);

/* Both of those, for a matrix of floats that is not NULL unless it is empty. */
qloom_status ql_accept_matrix(const char *name, const void *data, qloom_type type, int64_t rows,
                              int64_t cols, int64_t *stride, qloom_error *error);

qloom_status ql_check_range(const char *name, int64_t begin, int64_t end, int64_t count,
                            int64_t granule, qloom_error *error);

/* Item `i` of an array that need not be aligned. NULL stands for 0, 1, 2... */
int64_t ql_row_at(const int32_t *rows, int64_t i);

/* Items [begin, end) must be below `height`. */
qloom_status ql_check_rows(const char *name, const int32_t *rows, int64_t begin, int64_t end,
                           int64_t height, qloom_error *error);

qloom_status ql_check_room(const char *name, const void *buffer, size_t size, size_t needed,
                           qloom_error *error);

/* The first bytes of repacked weights and of prepared activations. */
typedef struct ql_tag {
    char magic[8];
    uint64_t version, layout;
    int64_t rows, k;
    uint64_t reserved[3];
} ql_tag;

_Static_assert(sizeof(ql_tag) == QL_CACHE_LINE, "what follows a tag must stay aligned");

typedef enum ql_tagged { QL_REPACKED, QL_PREPARED } ql_tagged;

void ql_write_tag(void *buffer, ql_tagged kind, uint64_t layout, int64_t rows, int64_t k);

/* Refuses a buffer of another kind, version or layout. */
qloom_status ql_read_tag(const void *buffer, size_t size, ql_tagged kind, uint64_t layout,
                         ql_tag *tag, qloom_error *error);

/* A tag and `rows` times `row_bytes`; 0 if that is too large. */
size_t ql_tagged_size(int64_t rows, uint64_t row_bytes);

/* ---- Weights ---- */

qloom_status ql_accept_stored(ql_stored *stored, const ql_format *format, bool transposed,
                              const qloom_weights *weights, qloom_error *error);

/* Fills in the weights alone. */
qloom_status ql_accept_repacked(ql_stored *repacked, const ql_matmul *kernel,
                                const qloom_weights *weights, qloom_error *error);

/* ---- Activations ---- */

/* What the interpreter rounds by when scales are given and no scheme is, but for its block. It is
 * parsed once, since that takes most of the stack that a call may use. */
const ql_scheme *ql_default_activations(void);

static inline ql_quantizing ql_default_quantizing(const ql_product *product) {
    return (ql_quantizing){.block = ql_grouping_of(product->format).default_activation_block,
                           .record_codes = 1,
                           .record_bytes = 1,
                           .factor = 1,
                           .data_is_codes = true};
}

/* Refuses a scheme that cannot be written as tokens whose blocks are whole `step`s. */
qloom_status ql_accept_quantizing(ql_quantizing *quantizing, const ql_scheme *scheme, int step,
                                  qloom_error *error);

ql_operand ql_least_operand(const ql_scheme *activations);

/* In columns; 0 if a row is one block. */
int ql_activation_block(const ql_format *format);

/* Whether every code less this zero point fits QL_OPERAND_WORDS. */
bool ql_zero_fits(const ql_scheme *activations, double zero);

/* Activations that have passed every check, with their stride filled in. */
typedef struct ql_preparation {
    const ql_matmul *kernel;
    qloom_activations a;
    size_t size; /* when prepared */
} ql_preparation;

qloom_status ql_accept_activations(ql_preparation *preparation, const ql_matmul *kernel,
                                   const qloom_activations *a, qloom_error *error);

void ql_prepare_rows(const ql_preparation *preparation, int64_t begin, int64_t end, void *prepared);

size_t ql_prepared_size(const ql_matmul *kernel, int64_t m, int64_t k);
uint64_t ql_prepared_stride(const ql_matmul *kernel, int64_t k);

/* ---- Views: some rows of a matrix that has been checked as a whole ---- */

/* Drops the format's rules on shapes, and makes each row a line of codes. */
void ql_view_rows(ql_format *format);

/* Starts a job on rows x cols. The caller sets the buffers, and the strides between rows. */
void ql_start_view(ql_job *job, const ql_format *format, qloom_op op, qloom_type type, int64_t rows,
                   int64_t cols);

/* On the codelets, or else the interpreter. */
void ql_run_view(const ql_scheme *scheme, const ql_codelets *codelets, ql_job *job);

#endif
