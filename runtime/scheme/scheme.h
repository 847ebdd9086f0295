/* A parsed scheme: what qloom_scheme holds. */
#ifndef QL_SCHEME_H
#define QL_SCHEME_H

#include "format/format.h"

typedef enum ql_element {
    QL_ELEMENT_INT,       /* level = code - offset */
    QL_ELEMENT_SIGN,      /* one bit: level = 2 * code - 1 */
    QL_ELEMENT_MINIFLOAT, /* sign, exponent_bits, mantissa_bits */
    QL_ELEMENT_TABLE,     /* `levels`, or the table field if format.table_size is set */
    QL_ELEMENT_APOT
} ql_element;

typedef enum ql_store {
    QL_STORE_DENSE,  /* a stream, lowest bits first */
    QL_STORE_NATIVE, /* code_type: written sign-extended, read from its low `bits` bits */
    QL_STORE_SLICES,
    QL_STORE_GRID,   /* slices of entries and of signs, in place of codes */
    QL_STORE_TERNARY /* slices, but those of codes name bytes, which codes share as base-3 digits */
} ql_store;

typedef enum ql_zero { QL_ZERO_NONE, QL_ZERO_INT, QL_ZERO_FLOAT, QL_ZERO_BIAS } ql_zero;

enum { QL_MAX_LEVELS = 256, QL_MAX_SLICES = 16, QL_MAX_DIGITS = 4, QL_MAX_RECORD_CODES = 256 };
enum { QL_CODES = -1, QL_CODE_SUMS = -2, QL_ENTRIES = -3, QL_SIGNS = -4 };

/* The codes of a ternary byte, in order, are the leading digits of a five-digit number t; the byte
 * is ceil(256 t / 243). Digit n of any byte is 3 * (byte * 3^n mod 256) / 256, rounded down. */
enum { QL_TERNARY_DIGITS = 5 };

/* Bits [from, from + width) of values first, first + 1, ... of a record. Value first + i, with i
 * written in the mixed radix `radix` (most significant first), has them at bit address
 * base + sum(digit * stride). No two slices overlap, and bits that none names are zero. */
typedef struct ql_slice {
    int target; /* one of the four above, or a qloom_field */
    int first, from, width, base;
    int digits;
    int radix[QL_MAX_DIGITS], stride[QL_MAX_DIGITS];
} ql_slice;

static inline const char *ql_target_name(int target) {
    static const char *const names[] = {"codes", "code_sums", "entries", "signs"};
    return target >= 0 ? ql_field_name((qloom_field)target) : names[QL_CODES - target];
}

/* The bits of each of a target's values. */
static inline int ql_target_bits(const ql_format *format, int target) {
    switch (target) {
    case QL_CODES: return format->bits;
    case QL_CODE_SUMS: return 16;
    case QL_ENTRIES: return format->vectors.entry_bits;
    case QL_SIGNS: return format->vectors.sign_bits;
    default: return format->field[target].bits;
    }
}

/* A codebook of vectors, which scheme text refers to by name. */
typedef struct ql_grid {
    const char *name;
    int length, level_count, entry_count;
    const float *levels;     /* ascending */
    const uint16_t *entries; /* each element's level, as a digit; lowest bits first */
} ql_grid;

/* The levels of a nested scale or bias: level = code - offset, or 2 * code + 1 if they are odd.
 * All 0 if it is not nested. */
typedef struct ql_inner_codes {
    int lowest, highest, offset;
    bool are_odd;
} ql_inner_codes;

typedef struct ql_scheme {
    ql_format format; /* as for f32 tensors; ql_bind gives it for another type */

    ql_element element;
    bool is_signed;     /* INT: two's complement. APOT: terms have signs. */
    int lo, hi, offset; /* the codes that a recipe may give */
    int exponent_bits, mantissa_bits;
    int apot_bits, apot_term_bits;
    int level_count; /* TABLE and APOT. Stored codes beyond it have level 0. */
    float levels[QL_MAX_LEVELS];
    int grid;    /* TABLE: the number, from 1, of the grid that its codes keep to; or 0 */
    float shift; /* what a sign bit then adds or subtracts; 0 if it negates */

    ql_zero zero;
    bool zero_is_typed;  /* zero=int(TYPE), which is not confined to [lo, hi] */
    bool scale_is_input; /* scale=input */
    ql_inner_codes nested[QLOOM_ZERO + 1];
    int search;       /* the default recipe's trials, or 0 */
    bool is_unbiased; /* search_fit=unbiased */

    ql_store store;
    int summed_codes; /* a record has the sum of each run of this many codes; or 0 */
    int slice_count;
    ql_slice slices[QL_MAX_SLICES];

    /* Whether decoding depends on the type that was quantized, through scale=input or input() in
     * the decode formula; and that type if the `input` key fixes it, else -1. */
    bool decode_uses_input;
    int input;

    char formulas[QLOOM_MAX_SCHEME_TEXT]; /* the end of the canonical text: ",options=..." on */
} ql_scheme;

static inline const ql_scheme *ql_scheme_of(const qloom_scheme *scheme) {
    return (const ql_scheme *)(const void *)scheme;
}

/* Lets a scheme quantize whatever its recipe does, for those who only compare engines. */
static inline void ql_trust_recipe(qloom_scheme *scheme) {
    ((ql_scheme *)(void *)scheme)->format.mismatch = QL_MISMATCH_NONE;
}

static inline bool ql_has_slices(const ql_scheme *scheme) {
    return scheme->slice_count > 0;
}

/* Without one, formulas see a scale of 1. */
static inline bool ql_has_scale(const ql_scheme *scheme) {
    return scheme->format.field[QLOOM_SCALE].placement != QL_ABSENT;
}

static inline bool ql_is_nested(const ql_scheme *scheme, qloom_field field) {
    return field <= QLOOM_ZERO && scheme->nested[field].highest > 0;
}

/* The field that scales a nested one. */
static inline qloom_field ql_outer_field(qloom_field field) {
    return field == QLOOM_SCALE ? QLOOM_SCALE_SCALE : QLOOM_ZERO_SCALE;
}

/* NULL if the scheme has none. */
const ql_grid *ql_grid_of(const ql_scheme *scheme);

/* The format when the call's floats are of `type`: resolves scale=input. */
void ql_bind(const ql_scheme *scheme, qloom_type type, ql_format *format);

size_t ql_scheme_text(const ql_scheme *scheme, char *text, size_t capacity);

/* What the lookup table is keyed by: the canonical text without the keys that no generated code
 * depends on (axis, pack_axis, tail, empty, min_rank, whether zero_offset carries), and without
 * `input`. Like snprintf. */
size_t ql_scheme_key(const ql_scheme *scheme, char *text, size_t capacity);

/* Whether two schemes store the same arrays and decode them alike. Their recipes, searches, ranges
 * of codes and the shapes that they refuse may differ: ggml.q4_k,search=16 is Q4_K. */
bool ql_same_format(const qloom_scheme *a, const qloom_scheme *b);

/* The recipe and decode formula in force, defaults included, as lines of text. Like snprintf. */
size_t ql_scheme_formulas(const ql_scheme *scheme, char *text, size_t capacity);

/* Presets beyond the built-in ones: returns the text that `name` stands for, or NULL. */
typedef const char *ql_preset_finder(void *context, const char *name);
qloom_status ql_scheme_parse(qloom_scheme *scheme, const char *text, ql_preset_finder *find,
                             void *context, qloom_error *error);

#endif
