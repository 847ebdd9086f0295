/* A tensor as a nest of loops, cut into slabs.
 *
 * A slab is a box of whole blocks and whole records, few enough for the slots. It is cut from two
 * of the loops, `row` and the last; on each of the others it is one block deep. */
#ifndef QL_NEST_H
#define QL_NEST_H

#include "abi/codelet.h"
#include "base/counts.h"
#include "base/switches.h"

enum { QL_IN, QL_OUT, QL_NO_SIDE };
enum { QL_MAX_LOOPS = QLOOM_MAX_RANK + 2, QL_TILE_BYTES = 8192 };

typedef struct ql_loop {
    int64_t extent;       /* if it is mapped and cut between blocks, in groups */
    int64_t span;         /* of a block */
    int64_t block_stride; /* in the grid of blocks */
    int64_t stride[2];    /* in bytes, of the input and the output */
    int64_t slab, slabs;  /* a slab's extent, and their number */
    int shared_by;        /* its blocks that share an outer scale, or 0 */
    bool packs, mapped;
} ql_loop;

/* What a slab must not cut through. */
typedef enum ql_cut {
    QL_CUT_ANYWHERE,
    QL_CUT_BETWEEN_BLOCKS,
    QL_CUT_INDEXED /* anywhere, each element taking a slot of its own */
} ql_cut;

typedef struct ql_nest {
    const ql_format *format;
    ql_cut cut;
    int data_side; /* QL_IN, QL_OUT, or QL_NO_SIDE if no records are touched */
    int rank, row, col;
    ql_loop loop[QL_MAX_LOOPS];
    bool across, has_inline;
    bool ragged_flat; /* flat codes, whose rows do not begin on records */
    bool has_table;   /* a map's coefficients are in the scratch, and there are no slots */
    bool unrolled;    /* the `blocks` codelets fit */
    int64_t tile_rows, tile_cols;
    int64_t slot_align; /* of a slab's rows of blocks in the slots */
    int64_t slabs, granule;
} ql_nest;

typedef struct ql_box {
    int64_t begin[QL_MAX_LOOPS], end[QL_MAX_LOOPS];
} ql_box;

typedef struct ql_slab {
    ql_box box;
    int64_t first_block;
    size_t block_rows, block_cols, pitch;
} ql_slab;

/* A short last record has room for rows of blocks that do not exist. */
static inline size_t ql_rows_of_slots(const ql_nest *nest, const ql_slab *slab) {
    if (!nest->across || !nest->has_inline) return slab->block_rows;
    const int64_t per_record = nest->format->record_codes / nest->format->block;
    return (size_t)ql_round_up((int64_t)slab->block_rows, per_record);
}

/* Builds the fewest loops that visit the job's elements, and its records if `with_data`. */
QL_INTERNAL void ql_nest_loops(ql_nest *nest, const ql_job *job, ql_cut cut, bool with_data);

/* Makes a ragged_flat nest one line of indexed elements. */
QL_INTERNAL void ql_nest_flat(ql_nest *nest, const ql_job *job);

/* Chooses the slabs, their tiles, and how many slabs make a granule. A slab has at most `capacity`
 * blocks, unless one group or record has more. */
QL_INTERNAL void ql_nest_cut(ql_nest *nest, const ql_job *job, const ql_codelets *codelets,
                             int64_t capacity);

/* The slots that the largest slab takes. */
QL_INTERNAL size_t ql_nest_slots(const ql_nest *nest);

QL_INTERNAL void ql_nest_slab(const ql_nest *nest, int64_t index, ql_slab *slab);

/* The byte offset of `at` on one side. */
QL_INTERNAL int64_t ql_nest_offset(const ql_nest *nest, int side, const int64_t *at);

/* Moves `at` through the box in row-major order, `step` at a time; false when it is done. */
QL_INTERNAL bool ql_box_next(const ql_box *box, int rank, const int64_t *step, int64_t *at);

#endif
