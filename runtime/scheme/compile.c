/* A scheme's formulas, from text to program. */
#include <string.h>

#include "base/float_mode.h"
#include "scheme/formula.h"

static void start(ql_compiler *compiler, const ql_scheme *scheme, const ql_settings *settings,
                  qloom_type type) {
    memset(compiler, 0, sizeof *compiler);
    compiler->scheme = scheme;
    compiler->settings = settings;
    compiler->input = scheme->input < 0 ? type : (qloom_type)scheme->input;
    ql_bind(scheme, type, &compiler->format);
    for (int i = 0; i < QL_OUTPUT_COUNT; i++) compiler->output[i] = QL_NO_NODE;
    const int zero = ql_literal(&compiler->graph, 0);
    if (scheme->zero == QL_ZERO_NONE) compiler->output[QL_OUT_ZERO] = zero;
    if (!ql_has_scale(scheme))
        compiler->output[QL_OUT_SCALE] = ql_constant(&compiler->graph, QL_VALUE_F32, 1);
}

static int read_field(ql_compiler *compiler, ql_finishing output) {
    if (!ql_has_parameter(compiler, output)) return compiler->output[output];
    const qloom_field field = ql_field_of(output);
    const int code = ql_leaf(&compiler->graph, QL_OP_FIELD, ql_field_type(compiler, field), field);
    return ql_inner_level(compiler, field, code);
}

static int write_field(ql_compiler *compiler, ql_finishing output) {
    return ql_inner_code(compiler, ql_field_of(output), ql_stored_value(compiler, output));
}

static int read_decode(ql_compiler *compiler) {
    ql_decoding decoding = {
        .level = ql_level(compiler, ql_leaf(&compiler->graph, QL_OP_CODE, QL_VALUE_F32, 0))};
    for (ql_finishing output = 0; output < QL_OUT_SUM; output++)
        decoding.parameter[output] = read_field(compiler, output);
    return ql_decode(compiler, decoding);
}

static void read_recipe(ql_compiler *compiler) {
    ql_span rest = ql_formula_text(compiler->settings, QL_KEY_RECIPE);
    while (rest.at && !compiler->failed) {
        const ql_span statement = ql_split(&rest, ';');
        if (!ql_is_blank(statement)) ql_read_statement(compiler, statement, false);
    }
}

static void read_roots(ql_compiler *compiler) {
    compiler->decode = read_decode(compiler);
    read_recipe(compiler);
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) compiler->field[field] = QL_NO_NODE;
    for (ql_finishing output = 0; output < QL_OUT_Q; output++)
        if (ql_has_parameter(compiler, output))
            compiler->field[ql_field_of(output)] = write_field(compiler, output);
    ql_output_value(compiler, QL_OUT_Q);
    for (int op = 0; op < QL_OPERATION_COUNT; op++) {
        const char *formula = ql_operations[op].formula;
        compiler->result[op] = formula ? ql_read_result(compiler, formula) : QL_NO_NODE;
    }
}

static bool finish(const ql_compiler *compiler, ql_program *program) {
    memcpy(program->field, compiler->field, sizeof program->field);
    memcpy(program->cap, compiler->cap, sizeof program->cap);
    memcpy(program->result, compiler->result, sizeof program->result);
    program->decode = compiler->decode;
    program->code = compiler->output[QL_OUT_Q];
    program->min_grad = compiler->output[QL_OUT_DMIN];
    program->max_grad = compiler->output[QL_OUT_DMAX];

    const ql_graph *graph = &compiler->graph;
    if (compiler->failed && !graph->is_full) return false;
    if (!graph->is_full && ql_extract(graph, program)) return true;
    return ql_refuse(compiler->settings->error,
                     "the formulas are over the limit of %d operations; simplify them",
                     QL_MAX_NODES);
}

/* Reads back the formulas that parsing kept. */
static void recompile(ql_compiler *compiler, const ql_scheme *scheme, qloom_type type,
                      ql_writer *listing, ql_node_names *names, ql_program *program) {
    QL_DEFAULT_FLOAT_MODE();
    ql_settings settings = {0};
    if (*scheme->formulas)
        ql_read_settings(&settings, ql_span_of(scheme->formulas), NULL, NULL, NULL);
    start(compiler, scheme, &settings, type);
    compiler->listing = listing;
    compiler->names = names;
    read_roots(compiler);
    if (program) finish(compiler, program);
    if (!listing) return;
    ql_print(listing, "decode = ");
    ql_print_formula(listing, ql_decode_text(compiler), true);
    ql_print(listing, "\n");
}

void ql_compile_in(ql_compiler *compiler, const ql_scheme *scheme, qloom_type type,
                   ql_program *program) {
    recompile(compiler, scheme, type, NULL, NULL, program);
}

void ql_compile_named(const ql_scheme *scheme, qloom_type type, ql_program *program,
                      ql_node_names *names) {
    ql_compiler compiler;
    recompile(&compiler, scheme, type, NULL, names, program);
}

void ql_compile(const ql_scheme *scheme, qloom_type type, ql_program *program) {
    ql_compile_named(scheme, type, program, NULL);
}

size_t ql_scheme_formulas(const ql_scheme *scheme, char *text, size_t capacity) {
    ql_writer listing = ql_writer_on(text, capacity);
    ql_compiler compiler;
    recompile(&compiler, scheme, QLOOM_F32, &listing, NULL, NULL);
    return listing.length;
}

static void print_statements(ql_writer *out, const ql_settings *settings, ql_key key) {
    bool any = false;
    for (ql_span rest = ql_formula_text(settings, key); rest.at;) {
        const ql_span statement = ql_split(&rest, ';');
        if (ql_is_blank(statement)) continue;
        if (any)
            ql_print(out, ";");
        else
            ql_print(out, ",%s=(", ql_key_names[key]);
        ql_print_formula(out, statement, false);
        any = true;
    }
    if (any) ql_print(out, ")");
}

QL_APART static bool check_program(const ql_compiler *compiler, qloom_type type,
                                   ql_scheme *scheme) {
    ql_program program;
    if (!finish(compiler, &program) || !ql_check_encodings(compiler, &program)) return false;
    scheme->format.weighs |= scheme->grid != 0;
    for (int i = 0; i < program.count; i++)
        scheme->format.weighs |= program.node[i].op == QL_OP_WEIGHT;
    if (type == QLOOM_F32) scheme->format.mismatch = ql_find_mismatch(compiler, &program);
    return true;
}

/* Folding depends on the input type, so a formula may fit the limits for one and not another. */
static bool check_formulas(const ql_settings *settings, ql_scheme *scheme) {
    ql_compiler compiler;
    for (int type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        start(&compiler, scheme, settings, (qloom_type)type);
        read_roots(&compiler);
        if (!check_program(&compiler, (qloom_type)type, scheme)) return false;
    }
    scheme->decode_uses_input |= compiler.decode_uses_input;
    return true;
}

bool ql_read_formulas(const ql_settings *settings, ql_scheme *scheme) {
    ql_span inside;
    for (ql_key key = QL_KEY_RECIPE; key <= QL_KEY_DECODE; key++)
        if (ql_has(settings, key) && !ql_unwrap(settings->value[key], "", &inside))
            return ql_bad_value(settings, key, "put all of it in one pair of parentheses");
    scheme->decode_uses_input = scheme->scale_is_input;
    const bool has_formulas = ql_has(settings, QL_KEY_RECIPE) || ql_has(settings, QL_KEY_DECODE) ||
                              scheme->search || scheme->grid || ql_is_nested(scheme, QLOOM_SCALE) ||
                              scheme->format.field[QLOOM_SUM].placement != QL_ABSENT;
    if (has_formulas && !check_formulas(settings, scheme)) return false;

    /* Text that is cut short here is also over the limit on the whole, and is refused for that. */
    ql_writer out = ql_writer_on(scheme->formulas, sizeof scheme->formulas);
    ql_print_options(&out, settings);
    print_statements(&out, settings, QL_KEY_RECIPE);
    print_statements(&out, settings, QL_KEY_DECODE);
    return true;
}
