/* The runtime turns to the interpreter, and to parsed schemes, where a kernel has no codelets.
 * Here every kernel has them, so these let the compiler drop those branches. */
#include "interpreter/interpreter.h"
#include "interpreter/product.h"
#include "standalone/standalone.h"

void ql_interpret(const ql_scheme *scheme, const ql_job *job) {
    (void)scheme, (void)job;
    __builtin_unreachable();
}

void ql_interpret_repack(const ql_scheme *scheme, const ql_product *product,
                         const ql_stored *stored, int64_t begin, int64_t end, void *panels) {
    (void)scheme, (void)product, (void)stored, (void)begin, (void)end, (void)panels;
    __builtin_unreachable();
}

void ql_interpret_codes(const ql_token *token, int64_t k, void *out) {
    (void)token, (void)k, (void)out;
    __builtin_unreachable();
}

void ql_interpret_floats(const void *floats, qloom_type type, int64_t k, void *out) {
    (void)floats, (void)type, (void)k, (void)out;
    __builtin_unreachable();
}

void ql_bind(const ql_scheme *scheme, qloom_type type, ql_format *format) {
    (void)scheme, (void)type, (void)format;
    __builtin_unreachable();
}

void ql_default_activations(const ql_product *product, qloom_scheme *scheme) {
    (void)product, (void)scheme;
    __builtin_unreachable();
}

/* ---- What codelets leave to the interpreter ---- */

/* K is 0. */
void ql_interpret_tile(const ql_scheme *scheme, const ql_multiplication *job, int64_t m_begin,
                       int64_t m_end, int64_t n_begin, int64_t n_end) {
    (void)scheme;
    for (int64_t m = m_begin; m < m_end; m++)
        for (int64_t n = n_begin; n < n_end; n++) ql_write_result(job, m, n, 0);
}

/* No window of whole blocks fits the stack. */
qloom_status ql_interpret_weighting(const ql_scheme *scheme, const ql_stored *stored,
                                    const ql_weighting *sum, qloom_error *error) {
    (void)scheme, (void)sum;
    return ql_fail(error, QLOOM_NO_KERNEL,
                   "with blocks this long, rows of %lld elements need the library's interpreter",
                   (long long)stored->weights.k);
}
