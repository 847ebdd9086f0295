/* What the driver and the generated codelets agree on.
 *
 * A codelet does one step of one operation on a tile of rows and columns. Per-block values pass
 * between steps in slots, a block to a lane, so that the formulas on blocks are vectors too. */
#ifndef QL_CODELET_H
#define QL_CODELET_H

#include "abi/table.h"
#include "abi/tuning.h"

enum {
    QL_SLAB_BLOCKS = 256,
    QL_OVERRUN = 80, /* codelets work in whole vectors, so they run this far over a slab's blocks */
    QL_STAT_SLOTS = 12,
    QL_GRADIENT_SLOT = QL_STAT_SLOTS - 2, /* the last two have the gradients of min and max */
    QL_COEF_SLOTS = 12,
    QL_STAGES = 4,
    QL_BAND_ROWS = 8,      /* that a mapped reduction takes at once */
    QL_EDGE_BYTES = 4096,  /* no codelet's smallest tile is larger */
    QL_LONGEST_RUN = 32768 /* that a reduction takes at once, so that its sums fit 32 bits */
};

/* A grid's codes for whole runs of values, in levels. All three are columns, as a search's are. */
typedef void ql_vector_encoder(const float *values, const float *weights, size_t count,
                               int32_t *codes);

/* A table of levels. Its arrays are padded to a power of two, and at least a vector. */
typedef struct ql_codebook {
    const float *levels;  /* by code */
    const float *sorted;  /* ascending, stable */
    const int32_t *codes; /* of `sorted` */
    /* Search trees: node i has children 2i and 2i + 1, and the root is node 1. */
    const float *level_tree, *midpoint_tree;
    /* By bucket, where the codelets have those: see templates/formula/buckets.lua. */
    const float *bucket_midpoints, *bucket_sorted;
    const int32_t *bucket_codes;
    float lowest, highest;

    /* A grid's, as far as the operations need them. */
    const uint16_t *entries; /* as in ql_grid */
    const uint16_t *numbers; /* of the entries, by their digits in the base of the levels */
    const uint64_t *digits;  /* of each entry, a byte for each element */
    const uint64_t *signs;   /* by the stored bits, what eight codes have above their digits */
    const uint16_t *words;   /* each entry's digits, as a spreader wants them */
    ql_vector_encoder *encode;
} ql_codebook;

/* Slots go by qloom_field. Each block has its own copy of an outer scale. */
enum { QL_STORED_FIELDS = QLOOM_SUM + 1, QL_GIVEN_FIELDS = QLOOM_ZERO_SCALE + 1 };

/* A slot has one value of each block. An eight-byte statistic or coefficient takes two. */
typedef struct ql_blocks {
    uint32_t *stat[QL_STAT_SLOTS]; /* the reductions' running results */
    uint32_t *coef[QL_COEF_SLOTS]; /* what the next step needs for each element */
    char *field[QL_STORED_FIELDS]; /* in their stored types */
    char *given[QL_GIVEN_FIELDS];
    char *chosen; /* a grid's codes, for all the elements of each block */
    unsigned given_mask;
    const ql_codebook *book;
    const char *group_of; /* block=map: an int32 for each column of the tile */
    size_t group_count;
    bool is_suspect;
} ql_blocks;

typedef struct ql_tile {
    const char *in, *grad;
    char *out;
    ptrdiff_t in_stride, out_stride; /* between rows; `grad` is laid out like `in` */
    size_t rows, cols;
    size_t first, pitch; /* where in the slots row 0's blocks begin, and each next row's */
    ptrdiff_t ahead;     /* from `in` to input worth prefetching */
} ql_tile;

typedef void ql_codelet(ql_blocks *blocks, const ql_tile *tile);
typedef void ql_derivation(ql_blocks *blocks, size_t count);

/* One step over the elements, for each way that blocks can lie in a row. */
typedef struct ql_sweep {
    ql_derivation *derive; /* fills the slots that it reads; may be NULL */
    ql_codelet *blocks;    /* the format's own: of its length, unrolled, or mapped; may be NULL */
    ql_codelet *rows;      /* the row is in one block */
    ql_codelet *lanes;     /* each column is in another block */
} ql_sweep;

typedef enum ql_stat_kind {
    QL_STAT_LEAST,
    QL_STAT_GREATEST,
    QL_STAT_EXTREME,
    QL_STAT_SUM,
    QL_STAT_SHARED,
    QL_STAT_SEARCHED,
    QL_STAT_TOTAL, /* int64 */
    QL_STAT_COUNT  /* double; the driver's to fill */
} ql_stat_kind;

typedef struct ql_stat {
    ql_stat_kind kind;
    int slot, stage;
} ql_stat;

/* Fills the slots of a register's worth of blocks, from columns: lane i of each is block i's. */
typedef void ql_search(ql_blocks *blocks, size_t block, const float *elements,
                       const float *weights);

/* Makes such columns of whole blocks. */
typedef void ql_gatherer(const char *start, ptrdiff_t stride, float *columns);

typedef struct ql_gatherers {
    int lanes;
    ql_gatherer *along, *weights; /* blocks are rows, `stride` apart */
    ql_gatherer *across;          /* blocks are neighbouring columns of such rows */
} ql_gatherers;

/* Moves codes and inline fields in or out of records. */
typedef struct ql_packer {
    ql_codelet *along;  /* a row is a line */
    ql_codelet *across; /* a column is a line; takes the rows of whole records */
} ql_packer;

/* Transforms and packers take only whole multiples of these widths; the driver pads the edges. */
typedef struct ql_widths {
    int blocks, elements, along, across;
} ql_widths;

/* The slots that a sweep reads, and a mask of those where an eight-byte coefficient begins. */
typedef struct ql_coefs {
    uint16_t slots, wide;
} ql_coefs;

struct ql_codelets {
    ql_widths width;
    ql_tuning tuning;

    /* Reductions, in order. Their `blocks` and `rows` take a block to a row, of any length. A
     * mapped one takes whole rows, and room at `out` for a band's statistics of every group. */
    ql_sweep stage[QL_STAGES];
    ql_search *search[QL_STAGES];
    ql_search *choose;               /* after all stages, a grid's codes; sweeps then read those */
    ql_derivation *share[QL_STAGES]; /* leaves each block's own term in the QL_STAT_SHARED slots */
    ql_gatherers gather;
    /* Bit m: still needed when the bits of m say that scale, zero, min and the two outer scales
     * are given. */
    uint32_t stage_needed[QL_STAGES];
    ql_sweep grad_sums; /* into QL_GRADIENT_SLOT and the next */
    int stat_count, stat_slots, coef_slots;
    ql_stat stat[QL_STAT_SLOTS];
    unsigned given_read, given_f64; /* masks of fields */

    /* By operation. Its `derive` works out the fields too, if the operation stores them. */
    ql_sweep sweep[QL_OPERATION_COUNT];
    ql_coefs coefs[QL_OPERATION_COUNT]; /* only for block=map */
    ql_codelet *inspect;          /* sets is_suspect unless the floats of `in` are surely finite */
    uint64_t cap[QLOOM_ZERO + 1]; /* ql_program's, as the bits that would be stored */

    ql_packer pack, unpack;
    /* A transform and a packer in one, along a row; may be NULL. Decoding so needs no slots. */
    ql_codelet *encode_records, *decode_records;
    int spared_stage;  /* if not 0, it only finds the sum, which encode_records does itself */
    bool encodes_data; /* along a line, codes as encode writes them are already packed */
    bool data_is_codes;

    const ql_codebook *book;

    const struct ql_panels *panels; /* products; see panel.h */
    ql_codelet *add_weighted_rows;
};

#endif
