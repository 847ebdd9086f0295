/* The formula compiler's parts. Values are nodes of the compiler's graph. The first mistake is
 * reported and ends the reading; until the callers have returned, they get valid but wrong nodes.
 */
#ifndef QL_FORMULA_H
#define QL_FORMULA_H

#include "scheme/graph.h"
#include "scheme/settings.h"

/* Keeps a function's locals out of the frames of a recursion, which the stack has to hold. */
#define QL_APART __attribute__((noinline))

/* What a recipe may assign. Those before QL_OUT_Q are fields. */
typedef enum ql_finishing {
    QL_OUT_SCALE,
    QL_OUT_ZERO,
    QL_OUT_SCALE_SCALE,
    QL_OUT_ZERO_SCALE,
    QL_OUT_SUM,
    QL_OUT_Q,
    QL_OUT_Y,
    QL_OUT_DX,
    QL_OUT_DMIN,
    QL_OUT_DMAX,
    QL_OUTPUT_COUNT
} ql_finishing;

static inline qloom_field ql_field_of(ql_finishing output) {
    return (qloom_field)(output <= QL_OUT_ZERO
                             ? (int)output
                             : (int)output - QL_OUT_SCALE_SCALE + QLOOM_SCALE_SCALE);
}

/* The default recipe's variables and the user's do not see each other. */
typedef struct ql_variable {
    ql_span name;
    int value;
    bool is_default;
} ql_variable;

/* What the names in a decode formula stand for. */
typedef struct ql_decoding {
    int level;
    int parameter[QL_OUT_SUM]; /* QL_NO_NODE if the scheme has none such */
} ql_decoding;

/* The formula being read. One may interrupt another, to supply a default or to decode. */
typedef struct ql_source {
    ql_span whole, rest;
    bool is_default;
    const ql_decoding *decoding; /* NULL in a recipe */
} ql_source;

enum { QL_MAX_VARIABLES = 128, QL_MAX_FORMULA_DEPTH = 64, QL_MAX_DECODE_CALLS = 16 };

typedef struct ql_compiler {
    const ql_scheme *scheme;
    const ql_settings *settings;
    qloom_type input;
    ql_format format;     /* bound to the input */
    ql_writer *listing;   /* gets each statement, if not NULL */
    ql_node_names *names; /* likewise */

    ql_source source;
    int depth, decode_calls;
    bool failed, decode_uses_input, scale_is_default, code_is_default;

    int output[QL_OUTPUT_COUNT];
    int in_range;                                                    /* set along with q */
    int decode, field[QLOOM_MAX_FIELDS], result[QL_OPERATION_COUNT]; /* as in ql_program */
    double cap[QLOOM_ZERO + 1];
    int variable_count;
    ql_variable variable[QL_MAX_VARIABLES];
    ql_graph graph;
} ql_compiler;

/* ql_compile, in memory that the caller has to spare. */
void ql_compile_in(ql_compiler *compiler, const ql_scheme *scheme, qloom_type type,
                   ql_program *program);

/* ---- statement.c ---- */

/* By ql_finishing, then NULL. */
extern const char *const ql_output_names[];
int ql_find_output(ql_span name); /* or -1 */

/* Reports a mistake in the formula being read. Returns a node, to carry on with. */
int ql_mistake(ql_compiler *compiler, const char *format, ...) QL_PRINTF(2, 3);
int ql_unknown(ql_compiler *compiler, const char *kind, const ql_guess *guess, const char *advice);

/* The value of an output or a variable, from the default recipe if need be; or QL_NO_NODE. */
int ql_recall(ql_compiler *compiler, ql_span name);
int ql_output_value(ql_compiler *compiler, ql_finishing output);

void ql_read_statement(ql_compiler *compiler, ql_span text, bool is_default);

/* An operation's formula, as an f32. It sees the outputs and the default recipe's variables. */
int ql_read_result(ql_compiler *compiler, const char *formula);

/* The inside of recipe=(...) or decode=(...), which is blank if there is none. */
ql_span ql_formula_text(const ql_settings *settings, ql_key key);
ql_span ql_decode_text(const ql_compiler *compiler);

/* Reads the decode formula with these meanings for its names. */
int ql_decode(ql_compiler *compiler, ql_decoding decoding);

/* ---- expression.c: syntax ---- */

int ql_read_expression(ql_compiler *compiler);
bool ql_is_identifier(ql_span name);
int ql_expected(ql_compiler *compiler, const char *what); /* a mistake at the place reached */

/* These report a value of the other kind. */
int ql_need_number(ql_compiler *compiler, int value);
int ql_need_truth(ql_compiler *compiler, int value);

/* Prints a formula that has been read without mistakes: canonically, or spaced for people. */
void ql_print_formula(ql_writer *out, ql_span formula, bool spaced);

/* ---- names.c and functions.c ---- */

bool ql_is_reserved(ql_span name);
int ql_name_value(ql_compiler *compiler, ql_span name);

enum { QL_MAX_ARGUMENTS = 3 };
int ql_call(ql_compiler *compiler, ql_span name, const int *arguments, int count);
int ql_reduce(ql_compiler *compiler, ql_operator op, int value);

/* Adds a node that has to wait for its f32 operands on a whole block or group. */
int ql_add_stage(ql_compiler *compiler, ql_operator op, int type, int a, int b);

/* ---- search.c ---- */

int ql_trial(ql_compiler *compiler, int count);
int ql_sum(ql_compiler *compiler, int term);
int ql_best(ql_compiler *compiler, int error, int value);

/* Whether a value means anything outside a search; if not, that is a mistake. */
bool ql_is_settled(ql_compiler *compiler, int value);

/* A grid's encode() is a search too. Refuses a program that has one where none can run. */
bool ql_check_encodings(const ql_compiler *compiler, const ql_program *program);

/* ---- codes.c: what formulas know of the format ---- */

int ql_level(ql_compiler *compiler, int code);
int ql_lowest(ql_compiler *compiler);
int ql_highest(ql_compiler *compiler);
int ql_encode(ql_compiler *compiler, int value);
int ql_in_range(ql_compiler *compiler, int code);
bool ql_is_code(const ql_compiler *compiler, int value);

int ql_field_type(const ql_compiler *compiler, qloom_field field); /* a ql_value_type */
bool ql_has_parameter(const ql_compiler *compiler, ql_finishing output);
int ql_stored_value(ql_compiler *compiler,
                    ql_finishing output); /* of a nested parameter, the level */
/* Between a nested parameter's stored code and its level. Any other parameter is both. */
int ql_inner_level(ql_compiler *compiler, qloom_field field, int code);
int ql_inner_code(ql_compiler *compiler, qloom_field field, int level);
int ql_scale_cap(ql_compiler *compiler);
double ql_zero_cap(const ql_compiler *compiler);
double ql_value_cap(const ql_compiler *compiler);

/* ---- agreement.c ---- */

ql_mismatch ql_find_mismatch(const ql_compiler *compiler, const ql_program *program);

#endif
