/* A format: what the bytes of a quantized tensor mean, and how it falls on a tensor's shape. */
#ifndef QL_FORMAT_H
#define QL_FORMAT_H

#include "base/fail.h"
#include "format/operations.h"

typedef enum ql_blocking {
    QL_BLOCK_TENSOR,
    QL_BLOCK_RUN,  /* `block` elements along the axis */
    QL_BLOCK_TILE, /* `block_rows` x `block` of the last two axes */
    QL_BLOCK_TOKEN,
    QL_BLOCK_CHANNEL,
    QL_BLOCK_MAP
} ql_blocking;

/* As `axis`: the tensor is one line. As `pack_axis`: its codes are, whatever its blocks. */
enum { QL_FLAT = 1000 };

typedef enum ql_placement {
    QL_ABSENT,
    QL_ARRAY,  /* an array of `type`, shaped like the grid of blocks */
    QL_PACKED, /* `bits` wide, a dense stream along the grid's last axis (all of it if the codes
                * are flat), each line padded to the store unit; unpacked it is of `type` */
    QL_INLINE  /* inside the records; taken out, it is an array of `type` */
} ql_placement;

enum { QL_MAX_UNIT_BITS = 32 };

typedef struct ql_field_format {
    ql_placement placement;
    qloom_type type;
    int bits;
    /* Neighbouring blocks along the axis that share a value, if more than one do; or all. */
    int shared_by;
    bool per_tensor;
    /* A packed value is stored plus `offset`, modulo 2^bits; if it `carries`, what overflows goes
     * into the next value of its store unit. If `reordered` instead, value i of each unit starts at
     * its bit place[i] * bits. */
    bool carries, reordered;
    int offset;
    int place[QL_MAX_UNIT_BITS];
} ql_field_format;

/* What of a recipe is at odds with the decode formula. Such a scheme can still decode. */
typedef enum ql_mismatch { QL_MISMATCH_NONE, QL_MISMATCH_SCALE, QL_MISMATCH_CODES } ql_mismatch;

/* With a grid, a code is a digit with a sign bit above it. Several elements' digits are stored as
 * the number of an entry, so only those that the grid has can go together. */
typedef struct ql_vectors {
    int length; /* elements of an entry; 0 without a grid */
    int entry_bits;
    /* Each `run` elements store `sign_bits`: one each; one fewer, so that an even number are set;
     * or one for all. */
    int run, sign_bits;
} ql_vectors;

enum { QL_SIGNS_A_BYTE = 8, QL_LONGEST_GRID_BLOCK = 64, QL_GRID_REACH = 4 };

typedef struct ql_format {
    qloom_type code_type; /* I8, U8, I16 or U16 */
    int bits;
    int table_size;  /* levels given at run time, or 0 */
    bool is_ternary; /* only the codes 0 to 2 can be stored */
    ql_vectors vectors;

    ql_blocking blocking;
    int block, block_rows;
    int axis, last_axis; /* as written, so maybe negative; they differ only for axis=A:B */
    int pack_axis;

    /* A line along pack_axis is a series of records. A short last record is padded with zero bits:
     * to a whole one if `whole_records`, else to a unit. */
    int record_codes, record_bytes;
    int unit_bytes; /* 1, 2 or 4: bytes that stay together when lines interleave */
    bool whole_records;

    bool refuse_tail, refuse_empty;
    bool whole_blocks; /* a grid has no short ones */
    int min_rank;
    bool weighs; /* the recipe reads the importance */
    ql_mismatch mismatch;
    ql_field_format field[QLOOM_MAX_FIELDS];
} ql_format;

/* For looking at a part of a tensor that has been accepted whole. */
static inline void ql_allow_tails(ql_format *format) {
    format->refuse_tail = format->whole_blocks = false;
}

/* Whether the packed values of `count` blocks end where others can be written without touching
 * them. */
static inline bool ql_packed_end_cleanly(const ql_format *format, int64_t count) {
    for (int f = QLOOM_SCALE; f <= QLOOM_ZERO; f++) {
        const ql_field_format *field = &format->field[f];
        const int step = field->carries || field->reordered ? 8 * format->unit_bytes : 8;
        if (field->placement == QL_PACKED && count * field->bits % step != 0) return false;
    }
    return true;
}

static inline bool ql_has_inline_field(const ql_format *format) {
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        if (format->field[f].placement == QL_INLINE) return true;
    return false;
}

/* Whether each code has a store unit to itself. Then the pack_axis makes no difference. */
static inline bool ql_code_is_unit(const ql_format *format) {
    return format->record_codes == 1 && format->record_bytes == format->unit_bytes &&
           !ql_has_inline_field(format);
}

enum { QL_LONGEST_SEARCHED = 256 }; /* elements of a block */

static inline bool ql_is_shared(const ql_field_format *field) {
    return field->shared_by > 1 || field->per_tensor;
}

/* A format laid on a shape. A scalar, and any tensor with axis=flat, has rank 1 here. */
typedef struct ql_geometry {
    int rank;
    int64_t extent[QLOOM_MAX_RANK];
    int64_t span[QLOOM_MAX_RANK]; /* of a block; at least 1. On the map's axis, 1. */
    int64_t grid[QLOOM_MAX_RANK]; /* blocks on each axis. On the map's axis, the groups. */
    int pack_axis;                /* from 0; QL_FLAT only if the rank is above 1 */
    int block_axis;               /* that block=N runs along */
    int map_axis;                 /* -1 if there is no map */
    int64_t elements, blocks;
    int64_t line_units; /* store units in one line of codes */
} ql_geometry;

QL_INTERNAL qloom_status ql_resolve(const ql_format *format, const qloom_shape *shape,
                                    int64_t groups, ql_geometry *geometry, qloom_error *error);

/* The values of a field on the grid's `block_axis`; for one that the whole tensor shares, 1. */
static inline int64_t ql_values_along(const ql_geometry *geometry, const ql_field_format *field) {
    const int64_t blocks = geometry->grid[geometry->block_axis];
    if (field->per_tensor) return blocks > 0;
    return field->shared_by > 1 ? (blocks + field->shared_by - 1) / field->shared_by : blocks;
}

QL_INTERNAL qloom_status ql_get_sizes(const ql_format *format, const qloom_shape *shape,
                                      int64_t groups, qloom_sizes *sizes, qloom_error *error);

/* ql_get_sizes, for a shape that is already resolved. */
QL_INTERNAL qloom_status ql_measure(const ql_format *format, const qloom_shape *shape,
                                    const ql_geometry *geometry, qloom_sizes *sizes,
                                    qloom_error *error);

/* A call that has passed every check. */
typedef struct ql_job {
    const ql_format *format;
    qloom_op op;
    qloom_type type;
    qloom_call call; /* the caller's, with members that it was built without as zero */
    ql_geometry geometry;
    unsigned given; /* bit f is set if call.given[f] is */
    /* In bytes, for each axis of the geometry, filled in if the caller's were NULL. On the data's
     * pack_axis a step is one store unit. Flat data has none. */
    int64_t in_stride[QLOOM_MAX_RANK], out_stride[QLOOM_MAX_RANK];
    uint32_t findings; /* what the given parameters show, if the call asks */
} ql_job;

/* Other threads may be reporting too. A CPU with no atomic operations has only one. */
static inline void ql_report_findings(const ql_job *job, uint32_t findings) {
#if __GCC_ATOMIC_INT_LOCK_FREE == 2
    __atomic_fetch_or(job->call.findings, findings, __ATOMIC_RELAXED);
#else
    *job->call.findings |= findings;
#endif
}

/* Checks all of a call but its scratch. */
QL_INTERNAL qloom_status ql_accept(ql_job *job, const ql_format *format, qloom_op op,
                                   qloom_type type, const qloom_call *call, qloom_error *error);

/* Refuses a pack whose codes, or inline parameters, would lose bits. It reads them all, so it is
 * apart from ql_accept, which runs for every range. `entries` are the grid's, if there is one. */
QL_INTERNAL qloom_status ql_check_codes(const ql_job *job, const uint16_t *entries,
                                        qloom_error *error);

/* Refuses levels, given at run time, that are not finite. NULL passes. */
QL_INTERNAL qloom_status ql_check_table(const ql_format *format, const void *levels,
                                        qloom_error *error);

/* Refuses an array of int32, which need not be aligned, unless all are below `limit` and not
 * negative. */
QL_INTERNAL qloom_status ql_check_indexes(const char *name, const void *indexes, int64_t count,
                                          const char *things, int64_t limit, qloom_error *error);

QL_INTERNAL size_t ql_type_size(qloom_type type);

/* NULL past the last field. */
QL_INTERNAL const char *ql_field_name(qloom_field field);

/* Refuses a type that tensors cannot have. */
QL_INTERNAL qloom_status ql_check_float_type(qloom_type type, qloom_error *error);

/* Copy from and to a caller's struct that starts with its size, and may be older or newer than
 * ours. Members that the source lacks become zero; reading refuses unknown members that are set. */
QL_INTERNAL qloom_status ql_read_sized(void *ours, size_t our_size, const void *theirs,
                                       const char *name, qloom_error *error);
QL_INTERNAL qloom_status ql_write_sized(void *theirs, const void *ours, size_t our_size,
                                        const char *name, qloom_error *error);

#endif
