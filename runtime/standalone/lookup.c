/* From a scheme that was compiled in to a kernel. */
#include <string.h>

#include "abi/codelet.h"
#include "base/cpu.h"
#include "base/hash.h"
#include "standalone/standalone.h"

/* What qloom_kernel holds here. With no parsed scheme to bind, it carries its format. */
typedef struct bound_kernel {
    ql_kernel kernel;
    const ql_format *format;
} bound_kernel;

/* The bundle defines QL_ASKS_CPU. */
static bool runs_here(const char *isa) {
#if QL_ASKS_CPU
    return ql_isa_runs(ql_find_isa(isa));
#else
    (void)isa;
    return true;
#endif
}

static qloom_status find_variant(const ql_variant **found, const ql_standalone *scheme, qloom_op op,
                                 qloom_type type, const char *isa, qloom_error *error) {
    QL_TRY(ql_check_float_type(type, error));
    const bool takes_best = !isa || strcmp(isa, "native") == 0;
    const char *too_new = NULL;
    for (*found = scheme->variants; (*found)->isa; ++*found) {
        const ql_variant *variant = *found;
        if (variant->type != type || !(variant->ops >> op & 1)) continue;
        if (!takes_best && strcmp(variant->isa, isa) != 0) continue;
        if (runs_here(variant->isa)) return QLOOM_OK;
        too_new = variant->isa;
    }
    if (too_new)
        return ql_fail(error, QLOOM_NO_KERNEL,
                       "this CPU does not run %s; `qloom gen --bundle --isa %s,portable` runs on "
                       "any",
                       too_new, too_new);
    return ql_fail(error, QLOOM_NO_KERNEL,
                   "no %s kernel for %s on %.64s was generated; see the --op, --type and --isa of "
                   "`qloom gen`",
                   qloom_op_name(op), qloom_type_name(type), takes_best ? "any ISA" : isa);
}

/* ---- Tensors ---- */

qloom_status ql_standalone_sizes(const ql_standalone *scheme, qloom_type type,
                                 const qloom_shape *shape, int64_t groups, qloom_sizes *sizes,
                                 qloom_error *error) {
    QL_TRY(ql_check_float_type(type, error));
    for (const ql_variant *variant = scheme->variants; variant->isa; variant++)
        if (variant->type == type)
            return ql_get_sizes(variant->format, shape, groups, sizes, error);
    return ql_fail(error, QLOOM_NO_KERNEL,
                   "nothing was generated for %s; see the --type of `qloom gen`",
                   qloom_type_name(type));
}

qloom_status ql_standalone_lookup(const ql_standalone *scheme, qloom_kernel *kernel, qloom_op op,
                                  qloom_type type, const qloom_lookup_options *options,
                                  qloom_error *error) {
    qloom_lookup_options chosen;
    const ql_variant *variant = NULL;
    QL_TRY(ql_start_lookup(kernel, op, options, &chosen, error));
    QL_TRY(find_variant(&variant, scheme, op, type, chosen.isa, error));
    const bound_kernel found = {
        {.codelets = variant->codelets, .isa = variant->isa, .op = op, .type = type},
        variant->format};
    memcpy(kernel, &found, sizeof found);
    return QLOOM_OK;
}

qloom_status ql_open_kernel(const qloom_kernel *opaque, ql_kernel *kernel, ql_format *format,
                            qloom_error *error) {
    bound_kernel bound = {0};
    if (opaque) memcpy(&bound, opaque, sizeof bound);
    *kernel = bound.kernel;
    if (!bound.format)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "the kernel is not set; fill it in with a scheme's lookup");
    *format = *bound.format;
    return QLOOM_OK;
}

qloom_status ql_standalone_run(const ql_standalone *scheme, qloom_op op, qloom_type type,
                               const qloom_call *call, const qloom_parallel *parallel,
                               qloom_error *error) {
    qloom_kernel kernel;
    QL_TRY(ql_standalone_lookup(scheme, &kernel, op, type, NULL, error));
    return qloom_run(&kernel, call, parallel, error);
}

/* ---- Products ---- */

qloom_status ql_standalone_matmul_lookup(const ql_standalone *scheme, qloom_matmul_kernel *kernel,
                                         const qloom_matmul_options *options, qloom_error *error) {
    qloom_matmul_options chosen;
    const ql_variant *variant = NULL;
    QL_TRY(ql_start_matmul_lookup(kernel, options, &chosen, error));
    if (chosen.activations)
        return ql_fail(error, QLOOM_BAD_ARGUMENT,
                       "generated files hold only the default activations; leave their scheme "
                       "NULL, or link the library");
    QL_TRY(find_variant(&variant, scheme, QLOOM_MATMUL, QLOOM_F32, chosen.isa, error));
    QL_TRY(ql_check_weight_format(variant->format, chosen.transposed, error));
    if (!variant->codelets->panels)
        return ql_fail(error, QLOOM_NO_KERNEL,
                       "the generator makes no matmul for this scheme; the library interprets it");

    const ql_operand least = chosen.float_path ? QL_OPERAND_FLOATS : QL_OPERAND_BYTES;
    ql_matmul found = {
        .isa = variant->isa,
        .product = {.codelets = variant->codelets,
                    .format = variant->format,
                    .repacked = chosen.repacked,
                    .transposed = chosen.transposed},
    };
    found.quantizing = ql_default_quantizing(&found.product);
    ql_choose_arithmetic(&found.product, least, found.quantizing.block);
    ql_name_layouts(&found, ql_hash_text(QL_HASH_START, scheme->text), 0);
    memcpy(kernel, &found, sizeof found);
    return QLOOM_OK;
}
