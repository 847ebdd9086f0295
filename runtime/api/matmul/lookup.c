/* From a weights' scheme and options to a matmul kernel. */
#include <string.h>

#include "abi/codelet.h"
#include "api/matmul/matmul.h"
#include "base/hash.h"

#ifndef QL_BUNDLE
/* The interpreter could round the activations for any weights. It does where every ISA would. */
static void choose_operand(ql_matmul *kernel, ql_operand least, int64_t block) {
    const ql_scheme *weights = kernel->weights;
    const bool is_integer =
        weights->element == QL_ELEMENT_INT || weights->element == QL_ELEMENT_SIGN;
    kernel->product.operand = is_integer && weights->format.bits <= 8 ? least : QL_OPERAND_FLOATS;
    if (kernel->product.codelets) ql_choose_arithmetic(&kernel->product, least, block);
}

static qloom_status find_product(ql_matmul *kernel, const qloom_lookup_options *options,
                                 qloom_error *error) {
    ql_kernel found;
    QL_TRY(ql_find_kernel(&found, kernel->weights, QLOOM_MATMUL, QLOOM_F32, options, error));
    const bool is_generated = found.codelets && found.codelets->panels;
    if (!is_generated && options->no_interpreter)
        return ql_fail(error, QLOOM_NO_KERNEL,
                       "the generator makes no matmul for this scheme; allow the interpreter");
    kernel->product.codelets = is_generated ? found.codelets : NULL;
    kernel->isa = is_generated ? found.isa : QL_INTERPRETER;
    return QLOOM_OK;
}

/* A kernel counts as interpreted if any step of it is. */
static qloom_status find_step(ql_matmul *kernel, qloom_op op, const qloom_lookup_options *options,
                              const ql_codelets *by_type[QL_FLOAT_TYPES], qloom_error *error) {
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        ql_kernel found;
        QL_TRY(ql_find_kernel(&found, kernel->activations, op, type, options, error));
        by_type[type] = found.codelets;
        if (!found.codelets) kernel->isa = QL_INTERPRETER;
    }
    return QLOOM_OK;
}

static qloom_status find_quantizer(ql_matmul *kernel, const qloom_lookup_options *options,
                                   qloom_error *error) {
    QL_TRY(find_step(kernel, QLOOM_QUANTIZE, options, kernel->quantizer, error));
    if (kernel->quantizing.data_is_codes) return QLOOM_OK;
    return find_step(kernel, QLOOM_UNPACK, options, kernel->unpacker, error);
}
#endif

/* `arrangement` says where the bytes lie, and the scheme what they mean. */
static uint64_t layout_of(uint64_t arrangement, uint64_t scheme) {
    const uint64_t numbers[] = {QL_LAYOUT_VERSION, arrangement, scheme};
    return ql_hash(QL_HASH_START, numbers, sizeof numbers);
}

void ql_name_layouts(ql_matmul *kernel, uint64_t weights, uint64_t activations) {
    const ql_product *product = &kernel->product;
    const bool is_generated = product->codelets != NULL;
    const int interpreted = ql_is_float_path(kernel) ? 0 : kernel->quantizing.block + 1;
    kernel->weight_layout = layout_of(is_generated ? ql_panel_layout(product) : 0, weights);
    kernel->activation_layout =
        layout_of(is_generated ? ql_token_layout(product) : (uint64_t)interpreted,
                  ql_is_float_path(kernel) ? 0 : activations);
    kernel->n_granule = is_generated ? ql_panel_rows(product) : 1;
}

#ifndef QL_BUNDLE
/* It keeps its buffer out of the frame that searches for kernels. */
__attribute__((noinline)) static uint64_t hash_of(const qloom_scheme *scheme) {
    char text[QLOOM_MAX_SCHEME_TEXT];
    qloom_scheme_text(scheme, text, sizeof text);
    return ql_hash_text(QL_HASH_START, text);
}

static qloom_status resolve(ql_matmul *kernel, const qloom_scheme *weights,
                            const qloom_matmul_options *options, qloom_error *error) {
    const qloom_lookup_options search = {sizeof search, options->isa, options->no_interpreter};
    ql_product *product = &kernel->product;
    QL_TRY(ql_check_weight_format(product->format, product->transposed, error));

    if (options->activations) QL_TRY(ql_check_scheme(options->activations, QLOOM_F32, error));
    QL_TRY(find_product(kernel, &search, error));

    const ql_scheme *named = options->activations ? ql_scheme_of(options->activations) : NULL;
    const ql_operand least = named ? ql_least_operand(named) : QL_OPERAND_BYTES;
    kernel->quantizing = ql_default_quantizing(product);
    choose_operand(kernel, options->float_path ? QL_OPERAND_FLOATS : least,
                   named ? ql_activation_block(&named->format) : kernel->quantizing.block);
    const int step = ql_is_float_path(kernel) ? 1 : ql_grouping_of(product->format).activation_step;
    if (named) QL_TRY(ql_accept_quantizing(&kernel->quantizing, named, step, error));
    ql_name_layouts(kernel, hash_of(weights), named ? hash_of(options->activations) : 0);
    if (!named && !product->codelets) ql_default_activations(); /* while the stack has room */
    if (!named || ql_is_float_path(kernel)) return QLOOM_OK;
    kernel->activations = named;
    return find_quantizer(kernel, &search, error);
}
#endif

qloom_status ql_start_matmul_lookup(qloom_matmul_kernel *kernel,
                                    const qloom_matmul_options *options,
                                    qloom_matmul_options *chosen, qloom_error *error) {
    *chosen = (qloom_matmul_options){0};
    if (!kernel) return ql_fail(error, QLOOM_BAD_ARGUMENT, "the kernel is NULL");
    *kernel = (qloom_matmul_kernel){{0}};
    if (options)
        QL_TRY(ql_read_sized(chosen, sizeof *chosen, options, "qloom_matmul_options", error));
    if (chosen->float_path && chosen->activations)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the float path does not quantize the activations; drop float_path or "
                       "their scheme");
    return QLOOM_OK;
}

#ifndef QL_BUNDLE
qloom_status qloom_matmul_lookup(qloom_matmul_kernel *kernel, const qloom_scheme *weights,
                                 const qloom_matmul_options *options, qloom_error *error) {
    qloom_matmul_options chosen;
    QL_TRY(ql_start_matmul_lookup(kernel, options, &chosen, error));
    QL_TRY(ql_check_scheme(weights, QLOOM_F32, error));
    ql_matmul found = {.weights = ql_scheme_of(weights),
                       .product = {.format = &ql_scheme_of(weights)->format,
                                   .repacked = chosen.repacked,
                                   .transposed = chosen.transposed}};
    QL_TRY(resolve(&found, weights, &chosen, error));
    memcpy(kernel, &found, sizeof found);
    return QLOOM_OK;
}
#endif

qloom_status ql_open_matmul(const qloom_matmul_kernel *opaque, ql_matmul *kernel,
                            qloom_error *error) {
    *kernel = (ql_matmul){0};
    if (opaque) memcpy(kernel, opaque, sizeof *kernel);
    if (kernel->product.format) return QLOOM_OK;
    return ql_fail(error, QLOOM_BAD_ARGUMENT,
                   "the kernel is not set; fill it in with qloom_matmul_lookup");
}

qloom_status qloom_get_matmul_info(const qloom_matmul_kernel *kernel, qloom_matmul_info *info,
                                   qloom_error *error) {
    ql_matmul opened;
    QL_TRY(ql_open_matmul(kernel, &opened, error));
    const qloom_matmul_info ours = {.size = sizeof ours,
                                    .isa = opened.isa,
                                    .float_path = ql_is_float_path(&opened),
                                    .activation_layout = opened.activation_layout,
                                    .weight_layout = opened.weight_layout,
                                    .m_granule = 1,
                                    .n_granule = opened.n_granule};
    return ql_write_sized(info, &ours, sizeof ours, "qloom_matmul_info", error);
}
