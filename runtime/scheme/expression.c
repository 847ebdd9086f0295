/* The syntax of formulas: C's operators and precedence. */
#include <string.h>

#include "scheme/formula.h"

typedef struct infix {
    const char *symbol;
    int precedence;
    ql_operator op;
    bool swapped, negated;
} infix;

enum { PRECEDENCES = 6 };

/* A symbol comes before those that it starts with. */
static const infix infixes[] = {
    {"||", 1, QL_OP_OR, false, false},         {"&&", 2, QL_OP_AND, false, false},
    {"==", 3, QL_OP_EQUAL, false, false},      {"!=", 3, QL_OP_EQUAL, false, true},
    {"<=", 4, QL_OP_LESS_EQUAL, false, false}, {">=", 4, QL_OP_LESS_EQUAL, true, false},
    {"<", 4, QL_OP_LESS, false, false},        {">", 4, QL_OP_LESS, true, false},
    {"+", 5, QL_OP_ADD, false, false},         {"-", 5, QL_OP_SUB, false, false},
    {"*", 6, QL_OP_MUL, false, false},         {"/", 6, QL_OP_DIV, false, false},
};

static const infix *take_infix(ql_span *text) {
    for (int i = 0; i < QL_COUNT(infixes); i++)
        if (ql_take(text, infixes[i].symbol)) return &infixes[i];
    return NULL;
}

bool ql_is_identifier(ql_span name) {
    const ql_span word = ql_take_word(&name);
    const size_t length = word.at ? (size_t)(word.end - word.at) : 0;
    return length > 0 && length <= QL_MAX_NAME && ql_is_blank(name) && !ql_is_digit(*word.at) &&
           !memchr(word.at, '.', length);
}

int ql_need_number(ql_compiler *compiler, int value) {
    if (compiler->graph.node[value].type != QL_VALUE_BOOL) return value;
    return ql_mistake(compiler, "a condition is used as a number; write (condition ? 1 : 0)");
}

int ql_need_truth(ql_compiler *compiler, int value) {
    if (compiler->graph.node[value].type == QL_VALUE_BOOL) return value;
    ql_mistake(compiler, "a number is used as a condition; compare it, as in v != 0");
    return ql_constant(&compiler->graph, QL_VALUE_BOOL, 0);
}

QL_APART int ql_expected(ql_compiler *compiler, const char *what) {
    const ql_span rest = compiler->source.rest;
    if (ql_is_blank(rest)) return ql_mistake(compiler, "expected %s at the end", what);
    return ql_mistake(compiler, "expected %s at '%s'", what, ql_quote(rest).text);
}

static bool take(ql_compiler *compiler, const char *symbol) {
    return !compiler->failed && ql_take(&compiler->source.rest, symbol);
}

static int read_call(ql_compiler *compiler, ql_span name) {
    int arguments[QL_MAX_ARGUMENTS] = {0}, count = 0;
    do {
        const int argument = ql_need_number(compiler, ql_read_expression(compiler));
        if (count < QL_MAX_ARGUMENTS) arguments[count] = argument;
        count++;
    } while (take(compiler, ","));
    if (!take(compiler, ")")) return ql_expected(compiler, "an operator, ',' or ')'");
    return ql_call(compiler, name, arguments, count);
}

static int read_primary(ql_compiler *compiler) {
    if (take(compiler, "(")) {
        const int value = ql_read_expression(compiler);
        return take(compiler, ")") ? value : ql_expected(compiler, "an operator or ')'");
    }
    double number = 0;
    ql_span rest = compiler->source.rest;
    if (ql_take_number(&compiler->source.rest, &number))
        return ql_literal(&compiler->graph, number);
    const ql_span name = ql_take_word(&rest);
    if (compiler->failed || ql_is_blank(name) || ql_is_digit(*name.at))
        return ql_expected(compiler, "a finite number, a name or '('");
    compiler->source.rest = rest;
    return take(compiler, "(") ? read_call(compiler, name) : ql_name_value(compiler, name);
}

/* Every recursion passes through here, which bounds the stack. */
static int nested(ql_compiler *compiler, int (*read)(ql_compiler *)) {
    if (compiler->depth == QL_MAX_FORMULA_DEPTH)
        return ql_mistake(compiler, "it nests over %d deep; name some of its parts",
                          QL_MAX_FORMULA_DEPTH);
    compiler->depth++;
    const int value = read(compiler);
    compiler->depth--;
    return value;
}

static int read_prefixed(ql_compiler *compiler) {
    ql_graph *graph = &compiler->graph;
    if (take(compiler, "!"))
        return ql_unary(graph, QL_OP_NOT, ql_need_truth(compiler, nested(compiler, read_prefixed)));
    if (take(compiler, "-"))
        return ql_unary(graph, QL_OP_NEG,
                        ql_need_number(compiler, nested(compiler, read_prefixed)));
    if (take(compiler, "+")) return ql_need_number(compiler, nested(compiler, read_prefixed));
    return read_primary(compiler);
}

static int apply(ql_compiler *compiler, const infix *how, int left, int right) {
    const bool is_logical = how->op == QL_OP_AND || how->op == QL_OP_OR;
    const int a = (is_logical ? ql_need_truth : ql_need_number)(compiler, left);
    const int b = (is_logical ? ql_need_truth : ql_need_number)(compiler, right);
    const int value =
        ql_binary(&compiler->graph, how->op, how->swapped ? b : a, how->swapped ? a : b);
    return how->negated ? ql_unary(&compiler->graph, QL_OP_NOT, value) : value;
}

/* Operators wait, each with its left operand, until one that binds no tighter comes. */
static int read_infixes(ql_compiler *compiler) {
    struct {
        int16_t infix, left;
    } waiting[PRECEDENCES];
    for (int count = 0;; count++) {
        int value = read_prefixed(compiler);
        const infix *next = compiler->failed ? NULL : take_infix(&compiler->source.rest);
        for (; count > 0; count--) {
            const infix *last = &infixes[waiting[count - 1].infix];
            if (next && next->precedence > last->precedence) break;
            value = apply(compiler, last, waiting[count - 1].left, value);
        }
        if (!next) return value;
        waiting[count].infix = (int16_t)(next - infixes);
        waiting[count].left = (int16_t)value;
    }
}

static int read_conditional(ql_compiler *compiler) {
    const int first = read_infixes(compiler);
    if (!take(compiler, "?")) return first;
    const int condition = ql_need_truth(compiler, first), a = ql_read_expression(compiler);
    if (!take(compiler, ":")) return ql_expected(compiler, "an operator or ':'");
    const bool is_truth = compiler->graph.node[a].type == QL_VALUE_BOOL;
    const int b =
        (is_truth ? ql_need_truth : ql_need_number)(compiler, ql_read_expression(compiler));
    return ql_select(&compiler->graph, condition, a, b);
}

int ql_read_expression(ql_compiler *compiler) {
    return nested(compiler, read_conditional);
}

/* Prints a number or a name, if one is next. */
static bool print_operand(ql_writer *out, ql_span *text, bool spaced) {
    double number = 0;
    ql_skip_blanks(text);
    const char *start = text->at;
    const bool is_number = ql_take_number(text, &number);
    if (!is_number) ql_take_word(text);
    if (is_number && !spaced)
        ql_print_number(out, number, QLOOM_F64);
    else
        ql_print_lower(out, (ql_span){start, text->at});
    return text->at != start;
}

void ql_print_formula(ql_writer *out, ql_span formula, bool spaced) {
    const char *space = spaced ? " " : "";
    bool after_operand = false;
    while (!ql_is_blank(formula)) {
        if (print_operand(out, &formula, spaced)) {
            after_operand = true;
            continue;
        }
        const infix *next = after_operand ? take_infix(&formula) : NULL;
        after_operand = !next && *formula.at == ')';
        if (next)
            ql_print(out, "%s%s%s", space, next->symbol, space);
        else if (strchr("=?:", *formula.at))
            ql_print(out, "%s%c%s", space, *formula.at, space);
        else
            ql_print(out, "%c%s", *formula.at, *formula.at == ',' ? space : "");
        if (!next) formula.at++;
    }
}
