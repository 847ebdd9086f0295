/* A weight as another library stores it, told in qloom's terms: a scheme and its arrays. Each kind
 * of checkpoint has a reader that finds those; none decodes anything itself. */
#ifndef QL_ENCODED_H
#define QL_ENCODED_H

#include "models/model.h"

typedef struct ql_encoded {
    ql_decoder decoder;              /* first, so that the float tensor owns all of this */
    const ql_tensor *part[QL_PARTS]; /* with no scale, it is 1 */
    qloom_shape shape;               /* of the codes: a matrix, or a stack of them */
    int64_t block_rows;              /* neighbouring rows that share scales; 0 for all */
    int64_t groups;                  /* with block=map */
    bool transposed;                 /* the float model exchanges the last two axes */

    /* Zero points that are packed down the columns, which no scheme can say. The scheme has them
     * a byte each. With `zeros_in_word` 0, they run on from one word into the next. */
    int zero_bits, zeros_in_word;
} ql_encoded;

typedef struct ql_checkpoint {
    ql_model *model;
    json_t *settings; /* its quantization_config */
    json_t *claimed;
    qloom_error *error;
} ql_checkpoint;

/* Is shown each tensor that is not empty, and adds a weight if it holds codes. */
typedef bool ql_weight_reader(const ql_checkpoint *checkpoint, const ql_tensor *codes);
ql_weight_reader ql_read_gptq, ql_read_awq, ql_read_fp8, ql_read_compressed, ql_read_mlx,
    ql_read_mxfp4, ql_read_ggml_fp8;

#define QL_REFUSE(checkpoint, tensor, ...)                                                         \
    QL_TENSOR_FAULT((checkpoint)->error, (checkpoint)->model->file.path, (tensor)->name,           \
                    __VA_ARGS__)

/* ---- What readers share ---- */

bool ql_name_ends(const ql_tensor *tensor, const char *ending);
bool ql_has_dtype(const ql_tensor *tensor, const char *name);

/* Counted from the last, which is -1. An axis that the shape lacks has 1. */
int64_t ql_extent(const qloom_shape *shape, int axis);

/* The tensor whose name has `other` in place of `ending`; or NULL. */
const ql_tensor *ql_sibling(const ql_checkpoint *checkpoint, const ql_tensor *tensor,
                            const char *ending, const char *other);

/* The same, and leaves it out of the float model. */
const ql_tensor *ql_claim(const ql_checkpoint *checkpoint, const ql_tensor *tensor,
                          const char *ending, const char *other);

/* The same, for one that must be there. */
const ql_tensor *ql_claim_needed(const ql_checkpoint *checkpoint, const ql_tensor *tensor,
                                 const char *ending, const char *other);

/* The length of `count` blocks along `extent`: `stated` if that fits, else an even share, else 0.
 */
int64_t ql_block_length(int64_t extent, int64_t count, int64_t stated);

/* A scheme's name for a scale's type. Bytes are exponents. */
const char *ql_scale_type(const ql_tensor *scale);

/* Checks the arrays against the scheme, and adds the float tensor, whose name is the codes' with
 * `other` in place of `ending`. */
bool ql_add_encoded(const ql_checkpoint *checkpoint, const ql_encoded *weight, const char *ending,
                    const char *other, const char *scheme, ...)
    __attribute__((format(printf, 5, 6)));

/* The `read` of its decoder. */
bool ql_decode_span(const struct ql_tensor_span *span, void *memory, const qloom_parallel *parallel,
                    qloom_error *error);

#endif
