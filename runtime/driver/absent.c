/* TEMPORARY: lets the library link until product.h is implemented. No entry has panels before
 * then, so nothing calls the functions that trap. Delete this file and its line in meson.build. */
#include <string.h>

#include "driver/product.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

ql_grouping ql_grouping_of(const ql_format *format, bool transposed) {
    return (ql_grouping){.activation_step = 32, .default_activation_block = 32};
}

void ql_add_weighted_rows(const ql_codelets *codelets, const void *weights, const float *rows,
                          size_t count, size_t cols, void *sums) {
    for (size_t i = 0; i < count * cols; i++) {
        float weight, sum;
        memcpy(&weight, (const float *)weights + i / cols, sizeof weight);
        memcpy(&sum, (float *)sums + i % cols, sizeof sum);
        sum += weight * rows[i];
        memcpy((float *)sums + i % cols, &sum, sizeof sum);
    }
}

#define ABSENT { __builtin_trap(); }
ql_operand ql_choose_operand(const ql_codelets *codelets, ql_operand least) ABSENT
const ql_codelets *ql_default_quantizer(const ql_product *product, qloom_type type, const ql_format **format) ABSENT
uint64_t ql_panel_layout(const ql_product *product) ABSENT
uint64_t ql_token_layout(const ql_product *product) ABSENT
int64_t ql_panel_rows(const ql_product *product) ABSENT
uint64_t ql_panels_size(const ql_product *product, int64_t n, int64_t k) ABSENT
uint64_t ql_token_size(const ql_product *product, int64_t k) ABSENT
uint64_t ql_product_scratch(const ql_product *product, int64_t k) ABSENT
void ql_repack_rows(const ql_product *product, const ql_stored *stored, int64_t begin, int64_t end, void *panels) ABSENT
void ql_lay_out_codes(const ql_product *product, const ql_token *token, int64_t k, void *out) ABSENT
void ql_lay_out_floats(const ql_product *product, const void *floats, qloom_type type, int64_t k, void *out) ABSENT
void ql_multiply(const ql_multiplication *job, int64_t m_begin, int64_t m_end, int64_t n_begin, int64_t n_end, void *scratch) ABSENT
