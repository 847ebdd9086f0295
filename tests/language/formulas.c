/* The formula compiler: the graphs that it builds, and what it refuses. */
#include <stdio.h>

#include "language.h"

static const struct {
    const char *name;
    int operands;
} operators[] = {
#define DESCRIBE(NAME, name, operands) {#name, operands},
    QL_OPERATORS(DESCRIBE)};

static ql_program program;

/* As nested calls, with "64" after what is an f64. */
static void print_node(ql_writer *out, int index) {
    const ql_node *node = &program.node[index];
    const int operands[] = {node->a, node->b, node->c};
    if (node->op == QL_OP_CONSTANT)
        ql_print(out, "%.9g", node->value);
    else
        ql_print(out, "%s%s", node->op == QL_OP_ELEMENT ? "x" : operators[node->op].name,
                 node->type == QL_VALUE_F64 ? "64" : "");
    for (int i = 0; i < operators[node->op].operands; i++) {
        ql_print(out, i == 0 ? "(" : ",");
        print_node(out, operands[i]);
    }
    if (operators[node->op].operands > 0) ql_print(out, ")");
}

static void check_node(int index, const char *expected) {
    char text[1024];
    ql_writer out = ql_writer_on(text, sizeof text);
    print_node(&out, index);
    ck_assert_str_eq(text, expected);
}

static const example graphs[] = {
    /* Syntax */
    {"x - x * x / 3 + 2", "add(sub(x,div(mul(x,x),3)),2)"},
    {"x > 1 || x >= 2 && !(x == 3) ? x : 0",
     "select(either(less(1,x),both(less_equal(2,x),invert(equal(x,3)))),x,0)"},
    {"x < 0 ? 1 : x != 2 ? 3 : 4", "select(less(x,0),1,select(equal(x,2),4,3))"},
    {"clamp(x, lo, hi)", "min(max(x,-127),127)"},
    /* Types */
    {"x * (0.1 + 0.2)", "mul(x,0.300000012)"},
    {"f64(x) * 0.1", "narrow(mul64(widen64(x),0.1))"},
    {"x / n", "narrow(div64(widen64(x),count64))"},
    {"f32(f64(x))", "x"},
    {"16777217 - 16777216", "1"},
    {"f32(16777217) - 16777216", "0"},
    /* Folding */
    {"even(2.5) + away(2.5) * 10 + trunc(-1.5) * 100", "-68"},
    {"floor(-1.5) + ceil(1.5) * sqrt(16) + binade(-100)", "70"},
    {"binade(f32(1e-40))", "0"},
    {"f16(2049) + bf16(259)", "2308"},
    {"f16(65519)", "65504"},
    {"f16(65520)", "inf"},
    {"f16(0x1.8p-24) * 0x1p24", "2"},
    {"e4m3(-1e4)", "-448"},
    {"e8m0(0) * 0x1p127 + e8m0(7)", "5"},
    {"min(nan, 1)", "nan"},
    {"min(1, nan) + copysign(3, -0)", "-2"},
    {"lift(-1.25, 0.5, 2) + lift(2.25, 0.5, 2)", "0.75"},
    {"bits + block", "40"},
    {"on ? f64(x) : abs(x)", "abs(x)"},
    {"rule.up && eps < 1 ? ceil(x) : floor(x)", "ceil(x)"},
    {"rule.down && x < 1 ? 1 : 2", "2"},
    /* Shortcuts that keep every bit, and some that would not */
    {"1 * (x - 0) / 1", "x"},
    {"x + 0", "add(x,0)"},
    {"x * 0", "mul(x,0)"},
    {"x / -8", "mul(x,-0.125)"},
    {"x / 0x1p-140", "div(x,7.17464814e-43)"},
    {"abs(-abs(- -x))", "abs(x)"},
    {"even(trunc(x) + 1)", "add(trunc(x),1)"},
    {"even(trunc(x) + 0.5)", "even(add(trunc(x),0.5))"},
    {"f16(f16(x))", "round(x)"},
    {"ranged(min, max(x))", "if_given(given,greatest(x))"},
    {"level(encode(even(x) + 0))", "saturate(x,0)"},
};

START_TEST(graph) {
    char text[256];
    (void)snprintf(text, sizeof text,
                   "block=32,options=(on=false;eps=0.5;rule=down|up),rule=up,recipe=(y = %s)",
                   graphs[_i].given);
    ql_compile(parsed(text), QLOOM_F32, &program);
    check_node(program.result[QLOOM_FAKE_QUANT], graphs[_i].expected);
}
END_TEST

static const example decodings[] = {
    {"bits=8", "mul(code,field)"},
    {"bits=8,signed=false", "mul(level(code),field)"},
    {"bits=8,zero=int,scale=f64", "narrow(mul64(widen64(sub(code,field)),field64))"},
    {"ggml.q4_1", "add(mul(code,field),field)"},
    {"decode=((level - zero) / scale)", "div(code,field)"},
    {"decode=(input(level) * scale),input=f16", "mul(round(code),field)"},
};

START_TEST(decoding) {
    ql_compile(parsed(decodings[_i].given), QLOOM_F32, &program);
    check_node(program.decode, decodings[_i].expected);
}
END_TEST

START_TEST(user_variables_leave_the_defaults_alone) {
    ql_compile(parsed("recipe=(s = 5; step = 7; step = step + s; scale = step)"), QLOOM_F32,
               &program);
    check_node(program.code, "saturate(div(x,select(equal(if_given(given,12),0),nan,"
                             "if_given(given,12))),0)");
}
END_TEST

/* What program.h promises: operands come first, scopes follow them, and nothing is dead or twice.
 */
static void check_program(void) {
    bool used[QL_MAX_NODES] = {false};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++)
        if (program.field[field] != QL_NO_NODE) used[program.field[field]] = true;
    for (int op = 0; op < QL_OPERATION_COUNT; op++)
        if (program.result[op] != QL_NO_NODE) used[program.result[op]] = true;
    const int roots[] = {program.code, program.decode, program.min_grad, program.max_grad};
    for (int i = 0; i < COUNT(roots); i++)
        if (roots[i] != QL_NO_NODE) used[roots[i]] = true;
    for (int i = program.count - 1; i >= 0; i--) {
        const ql_node *node = &program.node[i];
        const int operands[] = {node->a, node->b, node->c};
        bool ok = used[i] && node->type <= QL_VALUE_BOOL &&
                  (node->scope == QL_SCOPE_CONSTANT) == (node->op == QL_OP_CONSTANT);
        for (int j = 0; ok && j < operators[node->op].operands; j++) {
            ok = operands[j] >= 0 && operands[j] < i &&
                 (node->op >= QL_OP_LEAST || program.node[operands[j]].scope <= node->scope);
            if (ok) used[operands[j]] = true;
        }
        for (int j = 0; j < i; j++)
            ok &= memcmp((const char *)node, (const char *)&program.node[j], sizeof *node) != 0;
        ck_assert_msg(ok, "node %d, a %s, breaks a rule", i, operators[node->op].name);
    }
    if (program.field[QLOOM_SCALE] != QL_NO_NODE)
        ck_assert_int_le(program.node[program.field[QLOOM_SCALE]].scope, QL_SCOPE_BLOCK);
}

/* Parsing does not compile the default recipe, so this is what shows that it always compiles. */
START_TEST(default_recipes_compile) {
    static const char *const kinds[] = {"bits=1",
                                        "bits=1,zero=int",
                                        "bits=4",
                                        "bits=4,signed=false",
                                        "zero=int(i64)",
                                        "element=e4m3",
                                        "element=nf4",
                                        "element=table",
                                        "element=apot(4:2)",
                                        "zero=float",
                                        "zero=bias",
                                        "element=e2m1,zero=bias",
                                        "element=table,zero=bias",
                                        "element=apot(4:2),zero=bias"};
    static const char *const scales[] = {"f32", "f16", "bf16", "f64", "input", "e4m3", "e8m0"};
    for (int i = 0; i < COUNT(kinds); i++) {
        const bool shares_type = strstr(kinds[i], "float") || strstr(kinds[i], "bias");
        for (int j = 0; j < COUNT(scales) - 2 * shares_type; j++) {
            char text[128];
            (void)snprintf(text, sizeof text, "%s,scale=%s,recipe=()", kinds[i], scales[j]);
            ql_compile(parsed(text), QLOOM_F16, &program);
            check_program();
        }
    }
}
END_TEST

START_TEST(presets_compile) {
    for (size_t i = 0; qloom_preset_name(i); i++) {
        ql_compile(parsed(qloom_preset_name(i)), QLOOM_BF16, &program);
        check_program();
    }
}
END_TEST

START_TEST(listing_includes_the_defaults) {
    char text[2048];
    const size_t length = ql_scheme_formulas(parsed("recipe=(scale=amax/-hi)"), text, sizeof text);
    ck_assert_uint_eq(length, strlen(text));
    ck_assert_ptr_eq(strstr(text, "scale = amax / -hi;\n"), text);
    ck_assert_ptr_nonnull(strstr(text, "\nq = even(v / step) + offset;  # default\n"));
    ck_assert_ptr_nonnull(strstr(text, "\ndecode = level * scale\n"));
}
END_TEST

static const example refusals[] = {
    {"recipe=x", "one pair of parentheses"},
    {"recipe=(x * 2)", "expected NAME = FORMULA"},
    {"recipe=(a = 1; q = x *)",
     "recipe: 'q = x *': expected a finite number, a name or '(' at the end"},
    {"recipe=(a = 1 q = x)", "expected an operator or ';' at 'q = x'"},
    {"recipe=(q = x ^ 2)", "at '^ 2'"},
    {"recipe=(q = x * 1e999)", "finite number"},
    {"recipe=(q = x < 0 ? 1)", "':'"},
    {"recipe=(q = x / amx)", "unknown name 'amx' (did you mean"},
    {"recipe=(q = x / step)", "unknown name 'step'"},
    {"recipe=(q = flor(x))", "did you mean 'floor'?"},
    {"recipe=(q = round(x))", "even(...) or away(...)"},
    {"recipe=(scale = search(x))", "use the key search=N"},
    {"recipe=(q = clamp(x, 1))", "takes 3 arguments, not 2"},
    {"recipe=(q = abs(x, 1, 2, 3, 4))", "takes 1 argument, not 5"},
    {"recipe=(q = x > 0)", "a condition is used as a number"},
    {"recipe=(q = x ? 1 : 0)", "a number is used as a condition"},
    {"recipe=(min = 0)", "'min' has a meaning already"},
    {"recipe=(scale = x)", "a block has one scale"},
    {"recipe=(q = 1)", "q must depend on x"},
    {"recipe=(q = x * g)", "only dx, dmin and dmax"},
    {"recipe=(scale = max(g))", "not on g"},
    {"recipe=(scale = max(f64(x)))", "takes an f32"},
    {"recipe=(zero = 0)", "the scheme has zero=none"},
    {"recipe=(q = x / scale; scale = 1)", "scale has a value already"},
    {"zero=int,recipe=(q = x; zero = 1)", "q uses the zero point"},
    {"recipe=(q = x / stored(amax))", "write stored(scale)"},
    {"recipe=(y = level(x))", "only a code has a level"},
    {"recipe=(q = nearest(x, 1))", "for tables and APoT"},
    {"element=nf4,recipe=(q = nearest(x, x))", "the same for a whole block"},
    {"recipe=(scale = max(x - max(x - max(x - max(x - amax)))))", "only 4 deep"},
    {"options=(rule=a|b),recipe=(q = rule.c ? x : -x)", "one of a|b"},
    {"decode=(level * level)", "affine"},
    {"decode=(scale / level)", "affine"},
    {"decode=(abs(level) * scale)", "affine"},
    {"decode=(level < 0 ? level : 0)", "affine"},
    {"decode=(scale)", "affine"},
    {"decode=(level * amax)", "decoding sees only"},
    {"decode=(level * max(level))", "belongs in a recipe"},
};

START_TEST(refusal) {
    check_refusal(refusals[_i].given, refusals[_i].expected);
}
END_TEST

START_TEST(limits) {
    check_refusal(repeated("recipe=(q = ", "-", 5000, "x)"), "nests over 64 deep");
    check_refusal(repeated("recipe=(q = ", "x < 0 ? 1 : ", 100, "x)"), "nests over 64 deep");
    check_refusal(repeated("recipe=(q = x", "+x", 600, ")"), "limit of 512 operations");
    check_refusal(repeated("recipe=(q = x", "+x", 3000, " < 0 ? 1 : 0)"),
                  "limit of 512 operations");
    check_refusal(repeated("recipe=(", "a = 1;", 200, ")"), "the limit is 128 statements");
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("formulas");
    TCase *compiled = ql_test_case(suite, "compiled"), *refused = ql_test_case(suite, "refused");
    tcase_add_loop_test(compiled, graph, 0, COUNT(graphs));
    tcase_add_loop_test(compiled, decoding, 0, COUNT(decodings));
    tcase_add_test(compiled, user_variables_leave_the_defaults_alone);
    tcase_add_test(compiled, default_recipes_compile);
    tcase_add_test(compiled, presets_compile);
    tcase_add_test(compiled, listing_includes_the_defaults);
    tcase_add_loop_test(refused, refusal, 0, COUNT(refusals));
    tcase_add_test(refused, limits);
    return suite;
}
