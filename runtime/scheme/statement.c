/* Statements, and the variables and outputs that they assign. */
#include "scheme/defaults.h"
#include "scheme/formula.h"

const char *const ql_output_names[] = {"scale", "zero", "scale_scale", "zero_scale", "sum", "q",
                                       "y",     "dx",   "dmin",        "dmax",       NULL};

int ql_find_output(ql_span name) {
    if (ql_is(name, "bias_scale")) return QL_OUT_ZERO_SCALE;
    return ql_is(name, "bias") ? QL_OUT_ZERO : ql_find_word(name, ql_output_names);
}

/* ---- Mistakes ---- */

/* Only the first mistake gets a writer that goes anywhere. */
static ql_writer blame(ql_compiler *compiler) {
    ql_writer out = ql_message(compiler->failed ? NULL : compiler->settings->error);
    const ql_source *source = &compiler->source;
    ql_print(&out, "%s%s: '%s': ", source->is_default ? "default " : "",
             source->decoding ? "decode" : "recipe", ql_quote(source->whole).text);
    compiler->failed = true;
    return out;
}

int ql_mistake(ql_compiler *compiler, const char *format, ...) {
    /* Once the graph is full, what looks like a mistake may be its doing. */
    compiler->failed |= compiler->graph.is_full;
    ql_writer out = blame(compiler);
    va_list arguments;
    va_start(arguments, format);
    ql_vprint(&out, format, arguments);
    va_end(arguments);
    return ql_literal(&compiler->graph, 0);
}

int ql_unknown(ql_compiler *compiler, const char *kind, const ql_guess *guess, const char *advice) {
    ql_writer out = blame(compiler);
    ql_print(&out, "unknown %s '%s'", kind, ql_quote(guess->word).text);
    ql_print_guess(&out, guess);
    ql_print(&out, "; %s", advice);
    return ql_literal(&compiler->graph, 0);
}

/* ---- Assignment ---- */

static int find_variable(const ql_compiler *compiler, ql_span name) {
    for (int i = compiler->variable_count - 1; i >= 0; i--) {
        const ql_variable *variable = &compiler->variable[i];
        if (variable->is_default == compiler->source.is_default && ql_same(variable->name, name))
            return variable->value;
    }
    return QL_NO_NODE;
}

static void label(ql_compiler *compiler, int value, ql_span name) {
    ql_node *node = &compiler->graph.node[value];
    ql_node_names *names = compiler->names;
    if (!names || names->count == UINT8_MAX || node->a == QL_NO_NODE || node->name) return;
    node->name = ++names->count;
    ql_writer out = ql_writer_on(names->text[node->name], sizeof *names->text);
    ql_print_lower(&out, name);
}

static void assign_variable(ql_compiler *compiler, ql_span name, int value) {
    const bool is_default = compiler->source.is_default;
    if (!is_default && (ql_is_reserved(name) || ql_find_option(compiler->settings, name) >= 0))
        ql_mistake(compiler, "'%s' has a meaning already; choose another name",
                   ql_quote(name).text);
    else if (compiler->variable_count == QL_MAX_VARIABLES)
        ql_mistake(compiler, "the limit is %d statements", QL_MAX_VARIABLES);
    else
        compiler->variable[compiler->variable_count++] = (ql_variable){name, value, is_default};
    label(compiler, value, name);
}

static int no_such(ql_compiler *compiler, ql_finishing output) {
    return ql_mistake(compiler, "the scheme has no %s; that comes with %s", ql_output_names[output],
                      output == QL_OUT_SUM           ? "sum=TYPE"
                      : output == QL_OUT_SCALE       ? "scale=TYPE"
                      : output == QL_OUT_SCALE_SCALE ? "scale=(...)"
                                                     : "zero=bias(...)");
}

/* The caller may give a parameter in the formula's place. */
static int as_parameter(ql_compiler *compiler, ql_finishing output, int value) {
    ql_graph *graph = &compiler->graph;
    const qloom_field field = ql_field_of(output);
    if (graph->node[value].scope == QL_SCOPE_ELEMENT)
        return ql_mistake(compiler,
                          "a block has one %s, so it cannot depend on x or g, except "
                          "through a statistic such as amax or max(x)",
                          ql_output_names[output]);
    if (ql_is_shared(&compiler->format.field[field]) && !graph->facts[value].is_shared)
        return ql_mistake(compiler, "several blocks have one %s; take it from shared(...)",
                          ql_output_names[output]);
    if (output == QL_OUT_SUM) return value;
    const bool is_wide = graph->node[value].type == QL_VALUE_F64;
    const int type = is_wide ? QL_VALUE_F64 : ql_field_type(compiler, field);
    return ql_if_given(graph, field, ql_leaf(graph, QL_OP_GIVEN, type, field), value);
}

static int as_code(ql_compiler *compiler, int value) {
    if (compiler->graph.node[value].scope != QL_SCOPE_ELEMENT)
        return ql_mistake(compiler, "q must depend on x");
    const int code = ql_is_code(compiler, value) ? value : ql_encode(compiler, value);
    if (ql_is_code(compiler, code)) compiler->in_range = ql_in_range(compiler, code);
    return code;
}

static int as_output(ql_compiler *compiler, ql_finishing output, int value) {
    if (output == QL_OUT_ZERO && compiler->scheme->zero == QL_ZERO_NONE)
        return ql_mistake(compiler, "the scheme has zero=none; use zero=int, float or bias");
    if (output < QL_OUT_Q && !ql_has_parameter(compiler, output)) return no_such(compiler, output);
    if (!ql_is_settled(compiler, value)) return ql_literal(&compiler->graph, 0);
    if (compiler->output[output] != QL_NO_NODE)
        return ql_mistake(compiler,
                          "%s has a value already; assign it once, before any use "
                          "(q uses the zero point)",
                          ql_output_names[output]);
    if (output < QL_OUT_DX && compiler->graph.facts[value].uses_gradient)
        return ql_mistake(compiler, "only dx, dmin and dmax may depend on g");
    if (output < QL_OUT_Q) return as_parameter(compiler, output, value);
    if (output == QL_OUT_Q) return as_code(compiler, value);
    return ql_convert(&compiler->graph, value, QL_VALUE_F32);
}

QL_APART static void assign(ql_compiler *compiler, ql_span name, int value) {
    const int output = ql_find_output(name);
    if (output < 0) {
        assign_variable(compiler, name, value);
        return;
    }
    value = as_output(compiler, (ql_finishing)output, ql_need_number(compiler, value));
    compiler->output[output] = value;
    if (output == QL_OUT_SCALE) compiler->scale_is_default = compiler->source.is_default;
    if (output == QL_OUT_Q) compiler->code_is_default = compiler->source.is_default;
    label(compiler, value, name);
}

/* ---- Reading ---- */

static int read_to_end(ql_compiler *compiler, const char *ending) {
    const int value = ql_read_expression(compiler);
    return ql_is_blank(compiler->source.rest) ? value : ql_expected(compiler, ending);
}

void ql_read_statement(ql_compiler *compiler, ql_span text, bool is_default) {
    const ql_source outer = compiler->source;
    compiler->source = (ql_source){text, text, is_default, NULL};
    const ql_span name = ql_take_word(&compiler->source.rest);
    if (ql_is_identifier(name) && ql_take(&compiler->source.rest, "="))
        assign(compiler, name, read_to_end(compiler, "an operator or ';'"));
    else
        ql_mistake(compiler, "expected NAME = FORMULA");
    compiler->source = outer;

    if (!compiler->listing) return;
    ql_print_formula(compiler->listing, text, true);
    ql_print(compiler->listing, is_default ? ";  # default\n" : ";\n");
}

int ql_read_result(ql_compiler *compiler, const char *formula) {
    compiler->source = (ql_source){ql_span_of(formula), ql_span_of(formula), true, NULL};
    return ql_convert(&compiler->graph, read_to_end(compiler, "an operator"), QL_VALUE_F32);
}

typedef struct wanted {
    ql_span name, statement;
} wanted;

static void keep_if_wanted(void *context, const char *statement) {
    wanted *self = context;
    ql_span text = ql_span_of(statement);
    if (ql_same(ql_take_word(&text), self->name)) self->statement = ql_span_of(statement);
}

QL_APART static ql_span find_default(const ql_compiler *compiler, ql_span name) {
    wanted found = {.name = name};
    ql_visit_defaults(compiler->scheme, &compiler->format, keep_if_wanted, &found);
    return found.statement;
}

static void read_default(ql_compiler *compiler, ql_span name) {
    const ql_span statement = find_default(compiler, name);
    if (statement.at) ql_read_statement(compiler, statement, true);
}

int ql_output_value(ql_compiler *compiler, ql_finishing output) {
    if (compiler->output[output] != QL_NO_NODE) return compiler->output[output];
    if (output < QL_OUT_Q && !ql_has_parameter(compiler, output)) return no_such(compiler, output);
    read_default(compiler, ql_span_of(ql_output_names[output]));
    return compiler->output[output];
}

int ql_recall(ql_compiler *compiler, ql_span name) {
    const int output = ql_find_output(name);
    if (output >= 0) return ql_output_value(compiler, (ql_finishing)output);
    if (compiler->source.is_default && find_variable(compiler, name) == QL_NO_NODE)
        read_default(compiler, name);
    return find_variable(compiler, name);
}

/* ---- Decoding ---- */

ql_span ql_formula_text(const ql_settings *settings, ql_key key) {
    ql_span inside = {0};
    ql_unwrap(settings->value[key], "", &inside);
    return inside;
}

ql_span ql_decode_text(const ql_compiler *compiler) {
    const ql_span text = ql_formula_text(compiler->settings, QL_KEY_DECODE);
    return ql_is_blank(text) ? ql_span_of(ql_default_decode(compiler->scheme)) : text;
}

enum { FIXED, AFFINE, CURVED };

static int degree_of(const ql_node *node, int a, int b, int c) {
    switch (node->op) {
    case QL_OP_CODE: return AFFINE;
    case QL_OP_LEVEL:
    case QL_OP_NEG:
    case QL_OP_WIDEN:
    case QL_OP_NARROW:
    case QL_OP_ROUND: return a;
    case QL_OP_ADD:
    case QL_OP_SUB: return a > b ? a : b;
    case QL_OP_MUL: return a + b > AFFINE ? CURVED : a + b;
    case QL_OP_DIV: return b == FIXED ? a : CURVED;
    case QL_OP_SELECT: return a == FIXED ? (b > c ? b : c) : CURVED;
    default: return a == FIXED && b == FIXED ? FIXED : CURVED;
    }
}

static bool is_affine_in_code(const ql_graph *graph, int value) {
    uint8_t degree[1 + QL_MAX_GRAPH_NODES] = {FIXED}; /* offset by one, for QL_NO_NODE */
    for (int i = 0; i <= value; i++) {
        const ql_node *node = &graph->node[i];
        degree[1 + i] =
            (uint8_t)degree_of(node, degree[1 + node->a], degree[1 + node->b], degree[1 + node->c]);
    }
    return degree[1 + value] == AFFINE;
}

int ql_decode(ql_compiler *compiler, ql_decoding decoding) {
    const ql_source outer = compiler->source;
    const ql_span text = ql_decode_text(compiler);
    compiler->source = (ql_source){text, text, false, &decoding};
    const int value = ql_need_number(compiler, read_to_end(compiler, "an operator"));
    const ql_graph *graph = &compiler->graph;
    if (is_affine_in_code(graph, decoding.level) && !is_affine_in_code(graph, value))
        ql_mistake(compiler, "it must be affine in level: level times a factor, plus a term");
    compiler->source = outer;
    return ql_convert(&compiler->graph, value, QL_VALUE_F32);
}
