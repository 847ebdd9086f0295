/* Matrix products on generated codelets. Every argument here has been checked.
 *
 * Weights are multiplied from panels: a few rows, transposed so that a vector holds four columns
 * of each. Repacking makes the panels once; otherwise they are made in the cache, as needed. */
#ifndef QL_PRODUCT_H
#define QL_PRODUCT_H

#include "abi/panel.h"
#include "format/grouping.h"
#include "qloom_matmul.h"

/* Changes whenever panels or laid-out activations do, and their own `layout` does not. */
enum { QL_LAYOUT_VERSION = 2 };

typedef struct ql_product {
    const ql_codelets *codelets; /* of the weights' entry for f32, with QLOOM_MATMUL */
    const ql_format *format;
    int arithmetic; /* which of the codelets' */
    ql_operand operand;
    bool repacked;
    bool transposed; /* the stored tensor is [K, N] */
} ql_product;

/* Whether repacking only copies the stored rows, end to end. */
static inline bool ql_keeps_records(const ql_product *product) {
    return QL_WITH_GRIDS && product->codelets && product->codelets->panels->keeps_records;
}

static inline bool ql_is_given_panels(const ql_product *product) {
    return product->repacked && !ql_keeps_records(product);
}

/* Sets the fastest arithmetic and its operand, `least` or wider, for activations in blocks of
 * that many columns, or 0 if a row is one block. */
QL_INTERNAL void ql_choose_arithmetic(ql_product *product, ql_operand least, int64_t block);

/* The quantizer of "bits=8,block=" default_activation_block, for a float type, which serves given
 * scales. Only where an integer operand can be chosen. NULL if stand-alone output left the type
 * out. */
QL_INTERNAL const ql_codelets *ql_default_quantizer(const ql_product *product, qloom_type type,
                                                    const ql_format **format);

/* Equal where the bytes are interchangeable. They say nothing of either scheme's recipe. */
QL_INTERNAL uint64_t ql_panel_layout(const ql_product *product);
QL_INTERNAL uint64_t ql_token_layout(const ql_product *product);

QL_INTERNAL int64_t ql_panel_rows(const ql_product *product);

static inline uint64_t ql_whole_lines(uint64_t bytes) {
    return (bytes + QL_CACHE_LINE - 1) / QL_CACHE_LINE * QL_CACHE_LINE;
}

/* ---- Sizes, for n and k below 2^40; UINT64_MAX if too large ---- */

QL_INTERNAL uint64_t ql_panels_size(const ql_product *product, int64_t n, int64_t k);
QL_INTERNAL uint64_t ql_product_scratch(const ql_product *product, int64_t k); /* a worker's */

/* ---- Weights ---- */

/* Stored weights whose stride is filled in. `geometry` is that of the stored tensor. */
typedef struct ql_stored {
    qloom_weights weights;
    ql_geometry geometry;
} ql_stored;

/* `begin` is a multiple of ql_panel_rows, and so is `end` unless it is n. */
QL_INTERNAL void ql_repack_rows(const ql_product *product, const ql_stored *stored, int64_t begin,
                                int64_t end, void *panels);

/* The rows that repacking kept, as stored weights. */
QL_INTERNAL ql_stored ql_kept_records(const ql_product *product, const void *repacked, int64_t n,
                                      int64_t k);

/* One row, as f32. */
QL_INTERNAL void ql_decode_row(const ql_product *product, const void *repacked, int64_t k,
                               int64_t row, void *out);

/* Panels leave out the fields that decoding does not read. */
QL_INTERNAL bool ql_panels_hold_all(const ql_product *product);

/* Writes dense, unpacked codes to the data of `unpacked`, and an array to each of its fields. */
QL_INTERNAL void ql_unpack_panels(const ql_product *product, const void *repacked,
                                  const ql_stored *unpacked);

/* ---- Activations ---- */

/* Where things are in a token of k columns. Its cells come first. Floats go on with a byte that
 * says whether they were bf16. Integers have one that says whether there are rests, a mark for each
 * block that has one, and then the rests' cells. */
typedef struct ql_token_map {
    const ql_product *product;
    ql_grouping grouping;
    int64_t k, columns; /* stored, and with all padding */
    uint64_t marks, rests, size;
    const int32_t *gathered; /* the column of A's floats for each stored one; may be NULL */
} ql_token_map;

QL_INTERNAL void ql_map_token(const ql_product *product, int64_t k, ql_token_map *map);

/* One quantized row of A: element i is (codes[i] - zeros[i / block]) * scales[i / block]. */
typedef struct ql_token {
    const void *codes;
    bool is_signed;
    bool is_finite;     /* else it stands for NaN throughout */
    int64_t block;      /* at least k if the row is one block */
    const void *scales; /* floats */
    const void *zeros;  /* int32; NULL if all are 0 */
} ql_token;

QL_INTERNAL void ql_lay_out_codes(const ql_token_map *map, const ql_token *token, void *out);

/* Rounds them, if the product's operand is an integer. */
QL_INTERNAL void ql_lay_out_floats(const ql_token_map *map, const void *floats, qloom_type type,
                                   void *out);

/* ---- Products ---- */

typedef struct ql_multiplication {
    const ql_product *product;
    const qloom_matmul_call *call; /* for m, the row indexes, and all about C */
    const ql_stored *stored;       /* or, if it is given panels, */
    const void *panels;
    int64_t n, k;
    const void *tokens; /* row 0 of A, laid out */
    size_t token_stride;
    int64_t c_stride; /* filled in */
} ql_multiplication;

/* One tile of C. `n_begin` and `n_end` are as for ql_repack_rows. */
QL_INTERNAL void ql_multiply(const ql_multiplication *job, int64_t m_begin, int64_t m_end,
                             int64_t n_begin, int64_t n_end, void *scratch);

/* sums[j] += weights[i] * rows[i][j], for i below `count` in order; all are floats, and `rows` is
 * dense. The codelets are those of an entry for f32 with QLOOM_DEQUANTIZE. */
QL_INTERNAL void ql_add_weighted_rows(const ql_codelets *codelets, const void *weights,
                                      const float *rows, size_t count, size_t cols, void *sums);

#endif
