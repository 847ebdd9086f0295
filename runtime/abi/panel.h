/* What the product's driver and its codelets agree on.
 *
 * A panel is two vectors' worth of rows: units of columns, each with its codes and its own
 * fields, and then the other fields. A token is a row of A, in cells that only codelets can read.
 */
#ifndef QL_PANEL_H
#define QL_PANEL_H

#include "abi/codelet.h"

enum { QL_FLOAT_TYPES = QLOOM_BF16 + 1, QL_CACHE_LINE = 64 };

/* What activations are when they meet the weights, and how far code - offset - zero may reach. */
typedef enum ql_operand { QL_OPERAND_BYTES, QL_OPERAND_WORDS, QL_OPERAND_FLOATS } ql_operand;
enum { QL_BYTE_REACH = 127, QL_WORD_REACH = 255 };

enum {
    QL_PANEL_FIELDS = 4,
    QL_MOST_PANEL_ROWS = 32,
    QL_MOST_TILE_BYTES = 512, /* of a stored row */
    QL_MOST_TOKENS = 8,       /* that a codelet takes at once */
    QL_MOST_STREAMS = 8,      /* panels that one does, */
    QL_FEW_TOKENS = 2, /* if it has no more tokens than these, for which memory is the limit */
    QL_ARITHMETICS = 4
};

/* The columns of a record that repacking may keep. */
enum { QL_KEPT_TILE = 256 };

/* The pace at which products of an expanded strip prefetch. */
enum { QL_CODES_A_BYTE_FETCHED = 8 };

/* Units [first, first + units) of some panels. `codes` and the tokens point at the first of them,
 * and the fields at the panel's first block. */
typedef struct ql_strip {
    const char *codes, *field[QL_PANEL_FIELDS];
    size_t first, units;
    size_t panels;  /* more than one only for few tokens */
    size_t stacks;  /* of tokens, which lie end to end at token[0] */
    size_t stacked; /* the tokens in them whose totals are wanted */
    ptrdiff_t panel_stride, panel_size;
    ptrdiff_t ahead; /* from `codes` to bytes worth prefetching */
    bool into_l1;    /* even where the ISA's prefetches usually stop at the L2 cache */
    const char *token[QL_MOST_TOKENS];
    float *totals;  /* [panel][token][row], added to */
    char *expanded; /* where `expand` writes */
    const ql_codebook *book;
} ql_strip;

typedef void ql_multiplier(const ql_strip *strip);

/* Whole tiles of stored rows, to become part of a panel. */
typedef struct ql_spreading {
    const char *rows;
    ptrdiff_t stride, ahead;
    size_t tiles;
    char *codes, *field[QL_PANEL_FIELDS];
    const ql_codebook *book;
} ql_spreading;

typedef void ql_spreader(const ql_spreading *spreading);

/* The totals of some panels in a row, on their way to C. */
typedef struct ql_panel_totals {
    const float *totals;
    size_t tokens, panels, apart; /* floats from one panel's to the next's */
    char *const *rows;
    size_t offset; /* in bytes, into each row */
    const void *bias;
    bool accumulate, clamp;
    float low, high;
} ql_panel_totals;

typedef void ql_finisher(const ql_panel_totals *output);

/* Converts a multiple of a panel's rows of floats to f32. */
typedef void ql_widener(const char *in, char *out, size_t count);

/* Rounds whole blocks of f32 into cells. Where outliers crush a block it sets the block's mark to
 * 1, and leaves in `rests` what the rounding lost. `rests` may be `in`. */
typedef void ql_rounder(const char *in, size_t blocks, char *out, float *rests, char *marks);

/* Makes cells of levels, with a scale for each cell. */
typedef void ql_layer_out(const int16_t *levels, const float *scales, size_t records, char *out);

/* An arithmetic's tokens. Cells of zero bytes stand for zeros. Floats need no codelets. */
typedef struct ql_token_form {
    uint64_t layout;
    int cell, cell_bytes; /* columns, and their size */
    int record, block;    /* columns that `lay_out` and `round` take at once */
    int multiple;         /* a token has whole ones of these columns */
    ql_rounder *round;
    ql_layer_out *lay_out;
} ql_token_form;

/* For many tokens, a strip is expanded into operands that need no more work. */
typedef struct ql_expanded {
    ql_multiplier *expand; /* may be NULL */
    int tokens;            /* that it multiplies on the way; `by_tokens` take the others */
    ql_multiplier *by_tokens[QL_MOST_TOKENS + 1];
    int unit, unit_bytes;
} ql_expanded;

/* Copies some units of a token to its place in a stack. */
typedef void ql_stacker(const char *token, size_t units, size_t place, char *stack);

/* Takes a unit of the CPU, or gives it back. `saved` is a cache line for the host's state. */
typedef void ql_hook(char *saved);

/* For instructions that multiply whole matrices, tokens are also interleaved, into stacks. */
typedef struct ql_stacking {
    int least, tokens; /* that repay it, and that a stack has */
    int unit, unit_bytes, stack_bytes;
    int strip_bytes;      /* of weights to expand at once; 0 for the usual */
    bool needs_bf16_dots; /* which only some CPUs of the ISA have */
    ql_stacker *stack;
    ql_multiplier *expand, *multiply;
    ql_hook *enter, *leave; /* both or neither */
} ql_stacking;

typedef struct ql_arithmetic {
    ql_operand operand;
    int span; /* if not 0, strips and the activations' blocks must be whole spans */
    ql_token_form tokens;
    ql_expanded expanded;
    const ql_stacking *stacking;                  /* may be NULL */
    ql_multiplier *by_tokens[QL_MOST_TOKENS + 1]; /* NULL where there is none for that many */
    /* One token times half a panel's stored rows, which `codes` and `panel_stride` describe, in
     * whole tiles. It writes the totals. May be NULL. */
    ql_multiplier *on_records;
} ql_arithmetic;

typedef struct ql_panel_field {
    qloom_field field;
    int size;
    int columns;     /* of the panel that share a value; 0 if all do */
    int offset;      /* in each unit, of its own values; 0 if the field follows the units */
    int bits, shift; /* where it is in a byte that it shares with another; else 0 */
} ql_panel_field;

/* How weights come from memory, unless the kernel is tuned. */
typedef struct ql_fetching {
    int streams;     /* far-apart panels that few tokens meet side by side */
    int ahead;       /* bytes between the codes in hand and those prefetched, in each stream */
    int ahead_alone; /* the same for more tokens, which meet one panel at a time */
    bool into_l1;
} ql_fetching;

typedef struct ql_panels {
    uint64_t layout;
    int rows;
    int unit, unit_bytes; /* columns that a multiplier takes at once, and their size */
    int codes_tile, tile; /* columns that each spreader does; each is a multiple of the last */
    ql_fetching fetching;
    int field_count;
    ql_panel_field field[QL_PANEL_FIELDS];

    bool keeps_records;          /* when repacked, as a grid's are far smaller than their panels */
    ql_spreader *spread_records; /* NULL if the records are too awkward */
    ql_spreader *spread_codes;   /* from unpacked codes */
    ql_arithmetic arithmetic[QL_ARITHMETICS]; /* the fastest first, and that of floats last */
    ql_multiplier *read_codes;                /* expands to i32 codes, as floats do to weights */
    ql_finisher *finish[QL_FLOAT_TYPES];
    ql_widener *widen[QL_FLOAT_TYPES];

    /* For the default activations, when their scales are given. */
    const ql_format *activation_format;
    const ql_codelets *quantizer[QL_FLOAT_TYPES];
} ql_panels;

#endif
