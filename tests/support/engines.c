#include "engines.h"

#include <check.h>
#include <stdlib.h>
#include <string.h>

#include "generator/on_demand.h"
#include "scheme/scheme.h"

const char *ql_engine_name(int engine) {
    if (engine == 0) return "interpreter";
    const char *turn = getenv("QLOOM_TURN");
    size_t isas = 0;
    while (qloom_cpu_isa(isas)) isas++;
    if (!turn || engine == 1 || isas == 1) return qloom_cpu_isa((size_t)engine - 1);
    return engine == 2 ? qloom_cpu_isa(1 + strtoul(turn, NULL, 10) % (isas - 1)) : NULL;
}

int ql_engine_count(void) {
    int count = 0;
    while (ql_engine_name(count)) count++;
    return count;
}

void ql_test_parse(qloom_scheme *scheme, const char *text) {
    qloom_error error;
    ck_assert_msg(qloom_scheme_parse(scheme, text, &error) == QLOOM_OK, "%s: %s", text,
                  error.message);
    ql_trust_recipe(scheme);
}

/* Whatever goes wrong here is met again, and reported, by the tests that it concerns. */
void ql_test_compile(const char *const *texts, size_t count, unsigned types) {
    qloom_scheme *schemes = calloc(count + 1, sizeof *schemes);
    if (!schemes) return;
    size_t parsed = 0;
    for (size_t i = 0; i < count; i++)
        parsed += qloom_scheme_parse(&schemes[parsed], texts[i], NULL) == QLOOM_OK;
    for (int engine = 1; parsed > 0 && ql_engine_name(engine); engine++)
        ql_ensure_kernels(schemes, parsed, QL_TENSOR_OPS, types, ql_engine_name(engine), NULL);
    free(schemes);
}

qloom_kernel ql_test_kernel(int engine, const qloom_scheme *scheme, qloom_op op, qloom_type type) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = ql_engine_name(engine)};
    qloom_error error;
    if (engine > 0)
        ck_assert_msg(ql_ensure_kernels(scheme, 1, QL_TENSOR_OPS, 1U << type, options.isa,
                                        &error) == QL_ENSURED,
                      "%s: %s", options.isa, error.message);
    qloom_kernel kernel;
    ck_assert_msg(qloom_lookup(&kernel, scheme, op, type, &options, &error) == QLOOM_OK, "%s: %s",
                  options.isa, error.message);
    ck_assert_str_eq(qloom_kernel_isa(&kernel), options.isa);
    return kernel;
}

void ql_test_run(int engine, const qloom_scheme *scheme, qloom_op op, qloom_type type,
                 const qloom_call *call) {
    qloom_kernel kernel = ql_test_kernel(engine, scheme, op, type);
    qloom_plan plan = {.size = sizeof plan};
    qloom_error error;
    qloom_call with_scratch = *call;
    qloom_status status = qloom_get_plan(&kernel, call, &plan, &error);
    if (status == QLOOM_OK) {
        with_scratch.scratch = malloc(plan.scratch_size + 1);
        with_scratch.scratch_size = plan.scratch_size;
        status = qloom_run(&kernel, &with_scratch, NULL, &error);
        free(with_scratch.scratch);
    }
    ck_assert_msg(status == QLOOM_OK, "%s on %s: %s", qloom_op_name(op), ql_engine_name(engine),
                  error.message);
}
