/* Which schemes can quantize activations, and what their stored values mean. */
#include <math.h>
#include <stdatomic.h>

#include "api/matmul/matmul.h"
#include "scheme/program.h"

const ql_scheme *ql_default_activations(void) {
    enum { UNPARSED, PARSING, PARSED };
    static qloom_scheme scheme;
    static atomic_int state;
    int expected = UNPARSED;
    if (atomic_compare_exchange_strong(&state, &expected, PARSING)) {
        (void)qloom_scheme_parse(&scheme, "bits=8,block=32", NULL);
        state = PARSED;
    }
    while (state != PARSED) continue;
    return ql_scheme_of(&scheme);
}

static bool is_within(const ql_scheme *scheme, double zero, int reach) {
    return scheme->lo - scheme->offset - zero >= -reach &&
           scheme->hi - scheme->offset - zero <= reach;
}

bool ql_zero_fits(const ql_scheme *activations, double zero) {
    return is_within(activations, zero, QL_WORD_REACH);
}

ql_operand ql_least_operand(const ql_scheme *activations) {
    const bool fits = activations->zero == QL_ZERO_NONE
                          ? is_within(activations, 0, QL_BYTE_REACH)
                          : !activations->zero_is_typed && activations->format.bits < 8 &&
                                is_within(activations, activations->lo, QL_BYTE_REACH) &&
                                is_within(activations, activations->hi, QL_BYTE_REACH);
    return fits ? QL_OPERAND_BYTES : QL_OPERAND_WORDS;
}

/* ---- Decoding ---- */

typedef struct sample_point {
    const ql_scheme *scheme;
    const ql_program *program;
    double level, zero, scale;
} sample_point;

/* The formula without its roundings of elements; NaN if it is more than arithmetic. */
static double unrounded(const sample_point *at, int index) {
    const ql_node *node = &at->program->node[index];
    switch (node->op) {
    case QL_OP_CONSTANT: return node->value;
    case QL_OP_LEVEL: return at->level;
    case QL_OP_CODE:
        return at->scheme->element == QL_ELEMENT_SIGN ? (at->level + 1) / 2
                                                      : at->level + at->scheme->offset;
    case QL_OP_FIELD:
        return node->index == QLOOM_SCALE ? at->scale : node->index == QLOOM_ZERO ? at->zero : NAN;
    case QL_OP_NEG: return -unrounded(at, node->a);
    case QL_OP_ADD: return unrounded(at, node->a) + unrounded(at, node->b);
    case QL_OP_SUB: return unrounded(at, node->a) - unrounded(at, node->b);
    case QL_OP_MUL: return unrounded(at, node->a) * unrounded(at, node->b);
    case QL_OP_DIV: return unrounded(at, node->a) / unrounded(at, node->b);
    case QL_OP_ROUND: return node->scope == QL_SCOPE_ELEMENT ? unrounded(at, node->a) : NAN;
    case QL_OP_WIDEN:
    case QL_OP_NARROW: return unrounded(at, node->a);
    default: return NAN;
    }
}

static bool is_close(double value, double expected) {
    return fabs(value - expected) <= 0x1p-40 * fabs(expected);
}

static qloom_status find_step(ql_quantizing *quantizing, const ql_scheme *scheme,
                              qloom_error *error) {
    ql_program program;
    ql_compile(scheme, QLOOM_F32, &program);
    const double factor = unrounded(&(sample_point){scheme, &program, 1, 0, 1}, program.decode);
    const sample_point other = {scheme, &program, 7, scheme->zero == QL_ZERO_INT ? 2 : 0, 11};
    const double value = unrounded(&other, program.decode);
    const double steps = (other.level - other.zero) * factor;
    quantizing->factor = (float)factor;
    quantizing->scale_divides = is_close(value, steps / other.scale);
    if (quantizing->scale_divides || is_close(value, steps * other.scale)) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_SCHEME,
                   "the activations' decode formula must be level - zero, times or over the scale, "
                   "times a constant");
}

/* ---- Formats ---- */

static qloom_status check_codes(const ql_scheme *scheme, qloom_error *error) {
    const bool is_integer = scheme->element == QL_ELEMENT_INT || scheme->element == QL_ELEMENT_SIGN;
    if (!is_integer || scheme->format.bits > 8)
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "activations must be integers of at most 8 bits; for more precision use "
                       "the float path");
    if (scheme->zero != QL_ZERO_NONE && scheme->zero != QL_ZERO_INT)
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "activations cannot have zero=float or zero=bias; use zero=int");
    if (ql_is_nested(scheme, QLOOM_SCALE) || scheme->format.field[QLOOM_SUM].placement != QL_ABSENT)
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "activations cannot have a nested scale or a sum; use a plain scheme such "
                       "as bits=8,block=32");
    const bool fits = scheme->zero == QL_ZERO_NONE
                          ? ql_zero_fits(scheme, 0)
                          : ql_zero_fits(scheme, scheme->lo) && ql_zero_fits(scheme, scheme->hi);
    if (fits) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_SCHEME,
                   "with offset=%d the activations' levels go beyond +-%d; drop the offset",
                   scheme->offset, QL_WORD_REACH);
}

int ql_activation_block(const ql_format *format) {
    return format->blocking == QL_BLOCK_TILE || format->blocking == QL_BLOCK_RUN ? format->block
                                                                                 : 0;
}

static qloom_status find_block(ql_quantizing *quantizing, const ql_format *format, int step,
                               qloom_error *error) {
    const bool is_tile = format->blocking == QL_BLOCK_TILE;
    if ((is_tile && format->block_rows > 1) || ql_check_weight_format(format, false, NULL) ||
        (format->blocking == QL_BLOCK_TOKEN && format->axis != format->last_axis))
        return ql_fail(error, QLOOM_BAD_SCHEME,
                       "the activations' blocks must lie within rows of [M, K]; use block=N, "
                       "block=token, or block=tensor with given parameters");
    quantizing->block = ql_activation_block(format);
    if (quantizing->block % step == 0) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_SCHEME,
                   "with these weights the activations' block must be a multiple of %d, or "
                   "block=token; it is %d",
                   step, quantizing->block);
}

qloom_status ql_accept_quantizing(ql_quantizing *quantizing, const ql_scheme *scheme, int step,
                                  qloom_error *error) {
    const ql_format *format = &scheme->format;
    const bool codes_are_signs = scheme->element == QL_ELEMENT_SIGN;
    *quantizing = (ql_quantizing){
        .record_codes = format->record_codes,
        .record_bytes = format->record_bytes,
        .offset = codes_are_signs ? 0 : scheme->offset,
        .data_is_codes = scheme->store == QL_STORE_NATIVE ||
                         (scheme->store == QL_STORE_DENSE && format->bits == 8),
        .codes_are_signs = codes_are_signs,
    };
    QL_TRY(check_codes(scheme, error));
    QL_TRY(find_block(quantizing, format, step, error));
    return find_step(quantizing, scheme, error);
}
