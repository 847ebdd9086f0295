/* The two cases that the library leaves to the interpreter even where it has codelets. */
#include "interpreter/product.h"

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
