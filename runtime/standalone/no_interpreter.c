/* What a bundle has in place of the interpreter and of parsed schemes. */
#include "interpreter/interpreter.h"
#include "interpreter/numbers.h"
#include "interpreter/product.h"
#include "interpreter/storage.h"
#include "standalone/standalone.h"

/* The library interprets this even where it has codelets. K is 0, so every sum is. */
void ql_interpret_tile(const ql_scheme *scheme, const ql_multiplication *job, int64_t m_begin,
                       int64_t m_end, int64_t n_begin, int64_t n_end) {
    const qloom_matmul_call *call = job->call;
    (void)scheme;
    for (int64_t m = m_begin; m < m_end; m++) {
        char *row = (char *)call->c + ql_row_at(call->c_rows, m) * job->c_stride;
        for (int64_t n = n_begin; n < n_end; n++) {
            double sum = 0;
            if (call->bias) sum += ql_item(QLOOM_F32, call->bias, n);
            if (call->accumulate) sum += ql_item(call->c_type, row, n);
            if (call->clamp && sum < call->clamp_min) sum = call->clamp_min;
            if (call->clamp && sum > call->clamp_max) sum = call->clamp_max;
            ql_set_item(call->c_type, row, n, (float)sum);
        }
    }
}

/* ---- For kernels with a parsed scheme, or without codelets: lookup.c makes neither ---- */

// NOLINTBEGIN(misc-unused-parameters)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
void ql_bind(const ql_scheme *scheme, qloom_type type, ql_format *format) {
    *format = (ql_format){0};
}
const ql_grid *ql_grid_of(const ql_scheme *scheme) {
    return NULL;
}
const ql_scheme *ql_default_activations(void) {
    return NULL;
}
bool ql_zero_fits(const ql_scheme *activations, double zero) {
    return false;
}
uint64_t ql_read_field(const ql_job *job, qloom_field field, int64_t block) {
    return 0;
}
void ql_interpret(const ql_scheme *scheme, const ql_job *job) {
}
void ql_interpret_codes(const ql_token *token, int64_t k, void *out) {
}
void ql_interpret_weighting(const ql_scheme *scheme, const ql_stored *stored,
                            const ql_weighting *sum) {
}
void ql_interpret_floats(const ql_product *product, const qloom_activations *a, const void *floats,
                         void *out) {
}
void ql_interpret_repack(const ql_scheme *scheme, const ql_product *product,
                         const ql_stored *stored, int64_t begin, int64_t end, void *panels) {
}
#pragma GCC diagnostic pop
// NOLINTEND(misc-unused-parameters)
