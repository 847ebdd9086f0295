#include "generator/on_demand.h"

#include <stdlib.h>

#include "api/matmul/matmul.h"
#include "api/registry.h"
#include "base/cpu.h"
#include "base/hash.h"
#include "generator/cache.h"
#include "generator/compiler.h"
#include "generator/host.h"

/* A shard repays the cost of its headers from two schemes on; past a few dozen it only grows. */
enum { LEAST_PER_SHARD = 2, MOST_PER_SHARD = 48, MAX_SHARDS = 128 };

/* ---- Which ISA ---- */

static bool same(const char *left, const char *right) {
    return left && strcmp(left, right) == 0;
}

/* A compiler may be too old for a fixed vector length. If the build's was not, it has that ISA. */
static bool is_proven(const char *isa) {
    const char *flags;
    for (size_t i = 0; ql_builtin_tables[i]; i++)
        if (same(ql_builtin_tables[i]->isa, isa)) return true;
    return !ql_isa_flags(isa, &flags);
}

const char *ql_usable_isa(size_t index) {
    const char *chosen = getenv("QLOOM_ISA");
    const ql_isa *cap = ql_find_isa(chosen && *chosen ? chosen : "native");
    for (const ql_isa *isa = ql_isas; cap && isa->name; isa++) {
        if (ql_isa_within(isa, cap) && ql_isa_runs(isa) && ql_can_generate(isa->name) &&
            (is_proven(isa->name) || same(chosen, isa->name)) && index-- == 0)
            return isa->name;
    }
    return NULL;
}

static bool can_run(const char *name, qloom_error *error) {
    if (!name) return QL_FAILED(error, "QLOOM_ISA allows no ISA; unset it");
    const ql_isa *isa = ql_find_isa(name);
    return (isa && ql_isa_runs(isa)) ||
           QL_FAILED(error, "this CPU does not run %s; its best ISA is %s", name, qloom_cpu_isa(0));
}

/* ---- What is missing ---- */

typedef struct wish {
    unsigned ops, types;
    const char *isa; /* that the kernels must be for; NULL if any will do */
} wish;

static bool is_wanted(const wish *wanted, qloom_op op, qloom_type type) {
    if (!(wanted->ops >> op & 1)) return false;
    return QL_MATMUL_OPS >> op & 1 ? type == QLOOM_F32 : wanted->types >> type & 1;
}

/* Adds the operations and types that the scheme lacks to `lacking`. */
static bool find_gaps(const qloom_scheme *scheme, const wish *wanted, wish *lacking,
                      qloom_error *error) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = wanted->isa};
    for (qloom_type type = QLOOM_F32; type <= QLOOM_BF16; type++) {
        for (qloom_op op = 0; qloom_op_name(op); op++) {
            if (!is_wanted(wanted, op, type)) continue;
            ql_kernel kernel;
            if (ql_find_kernel(&kernel, ql_scheme_of(scheme), op, type, &options, error))
                return false;
            if (wanted->isa ? same(wanted->isa, kernel.isa) : kernel.codelets != NULL) continue;
            lacking->ops |= 1U << op;
            lacking->types |= 1U << type;
        }
    }
    return true;
}

/* Equal for schemes that share their kernels. */
static uint64_t identity_of(const qloom_scheme *scheme) {
    const ql_scheme *parsed = ql_scheme_of(scheme);
    char key[QLOOM_MAX_SCHEME_TEXT];
    ql_scheme_key(parsed, key, sizeof key);
    return ql_hash(ql_hash_text(QL_HASH_START, key), &parsed->input, sizeof parsed->input);
}

typedef struct order {
    ql_request request;
    ql_named_scheme *schemes; /* the request's */
    uint64_t *identities;
} order;

static order start_order(size_t room, const char *isa) {
    order order = {.schemes = calloc(room, sizeof *order.schemes),
                   .identities = calloc(room, sizeof *order.identities)};
    order.request = (ql_request){.schemes = order.schemes, .isa = isa, .mode = QL_MODE_PACK};
    return order;
}

static bool has_memory(const order *order, qloom_error *error) {
    return (order->schemes && order->identities) || QL_FAILED(error, "out of memory");
}

static void free_order(const order *order) {
    free(order->schemes);
    free(order->identities);
}

static void add_to_order(order *order, const qloom_scheme *scheme) {
    const uint64_t identity = identity_of(scheme);
    for (size_t i = 0; i < order->request.count; i++)
        if (order->identities[i] == identity) return;
    order->identities[order->request.count] = identity;
    /* The text as written may come from a stranger's file, so none of it goes into the C. */
    order->schemes[order->request.count++] = (ql_named_scheme){"on_demand", scheme};
}

static bool fill_order(order *order, const qloom_scheme *schemes, size_t count, const wish *wanted,
                       qloom_error *error) {
    if (!has_memory(order, error)) return false;
    for (size_t i = 0; i < count; i++) {
        wish lacking = {0};
        if (!find_gaps(&schemes[i], wanted, &lacking, error)) return false;
        if (lacking.ops) add_to_order(order, &schemes[i]);
        order->request.ops |= lacking.ops;
        order->request.types |= lacking.types;
    }
    return true;
}

/* ---- Getting it ---- */

static uint64_t cache_key(const order *order, const ql_c_compiler *compiler) {
    const ql_request *request = &order->request;
    const uint64_t numbers[] = {ql_generator_files_digest, request->ops, request->types,
                                request->stands_in};
    uint64_t key = ql_hash(QL_HASH_START, numbers, sizeof numbers);
    key = ql_hash(key, order->identities, request->count * sizeof *order->identities);
    return ql_hash_flags(ql_hash_text(key, request->isa), compiler);
}

static int count_shards(size_t schemes) {
    const size_t jobs = (size_t)ql_compiler_jobs();
    size_t shards = (schemes + MOST_PER_SHARD - 1) / MOST_PER_SHARD;
    while (shards < jobs && (shards + 1) * LEAST_PER_SHARD <= schemes) shards++;
    return shards < MAX_SHARDS ? (int)shards : MAX_SHARDS;
}

static bool build_entry(const ql_cache_entry *entry, ql_request request,
                        const ql_c_compiler *compiler, qloom_error *error) {
    ql_output sources;
    ql_path workshop, pack;
    request.shards = count_shards(request.count);
    if (!ql_generate(&request, &sources, error)) return false;
    bool built = ql_cache_make_workshop(entry, &workshop, error);
    if (built) {
        built = ql_build_pack(compiler, &sources, workshop.text, &pack, error) &&
                ql_cache_store(entry, pack.text, error);
        ql_remove_directory(workshop.text);
    }
    ql_output_free(&sources);
    return built;
}

static ql_ensured load_pack(const order *order, const ql_table **table, qloom_error *error) {
    ql_c_compiler compiler;
    ql_cache_entry entry;
    const char *isa = order->request.stands_in ? "portable" : order->request.isa;
    if (!ql_choose_compiler(&compiler, isa, error)) return QL_ENSURE_FAILED;
    const uint64_t key = cache_key(order, &compiler);
    if (!*compiler.program.text) {
        if (!ql_cache_locate(&entry, key, 0, NULL) || !ql_cache_find_any(&entry))
            return QL_NO_COMPILER;
    } else if (!ql_cache_locate(&entry, key, ql_hash_programs(&compiler), error) ||
               !(ql_cache_find(&entry) || build_entry(&entry, order->request, &compiler, error))) {
        return QL_ENSURE_FAILED;
    }
    *table = ql_cache_load(&entry, error);
    return *table ? QL_ENSURED : QL_ENSURE_FAILED;
}

/* The key vouches that these are the codelets that this build would generate, so a pack outlives
 * changes to the driver, which qloom_load_pack would refuse it for. */
static ql_ensured fulfil(const order *order, qloom_error *error) {
    const ql_table *table = NULL;
    if (!can_run(order->request.isa, error)) return QL_ENSURE_FAILED;
    const ql_ensured loaded = load_pack(order, &table, error);
    if (loaded != QL_ENSURED) return loaded;
    return ql_add_table(table, "the new kernels", error) ? QL_ENSURE_FAILED : QL_ENSURED;
}

ql_ensured ql_ensure_kernels(const qloom_scheme *schemes, size_t count, unsigned ops,
                             unsigned types, const char *isa, qloom_error *error) {
    if (count == 0 || same(isa ? isa : getenv("QLOOM_ISA"), "interpreter")) return QL_ENSURED;
    const char *target = !isa || same(isa, "native") ? ql_usable_isa(0) : isa;
    order order = start_order(count, target);
    const wish wanted = {ops, types, isa ? target : NULL};
    ql_ensured result = QL_ENSURE_FAILED;
    if (fill_order(&order, schemes, count, &wanted, error))
        result = order.request.count ? fulfil(&order, error) : QL_ENSURED;
    free_order(&order);
    return result;
}

ql_ensured ql_ensure_matmul(const qloom_scheme *weights, const qloom_scheme *activations,
                            const char *isa, qloom_error *error) {
    const ql_ensured result = ql_ensure_kernels(weights, 1, QL_MATMUL_OPS, 0, isa, error);
    if (result != QL_ENSURED || !activations) return result;
    return ql_ensure_kernels(activations, 1, QL_ACTIVATION_OPS, QL_ALL_TYPES, isa, error);
}

/* ---- Another CPU's layout ---- */

/* The pack stays out of the lookup table, where it would pass for the real thing. */
static const ql_table *load_stand_in(const qloom_scheme *scheme, const char *isa,
                                     qloom_error *error) {
    ql_named_scheme named;
    uint64_t identity;
    order order = {.schemes = &named, .identities = &identity};
    order.request = (ql_request){.schemes = &named,
                                 .isa = isa,
                                 .ops = QL_MATMUL_OPS,
                                 .types = 1U << QLOOM_F32,
                                 .mode = QL_MODE_PACK,
                                 .stands_in = true};
    add_to_order(&order, scheme);
    const ql_table *table = NULL;
    load_pack(&order, &table, error);
    return table;
}

bool ql_repack_as(qloom_matmul_kernel *kernel, const qloom_scheme *weights, const char *isa,
                  qloom_error *error) {
    ql_matmul opened;
    const ql_table *table = load_stand_in(weights, isa, error);
    if (!table || ql_open_matmul(kernel, &opened, error) != QLOOM_OK) return false;
    opened.product.codelets = ql_products_in(table, opened.weights);
    ql_choose_arithmetic(&opened.product, opened.product.operand, 0);
    char text[QLOOM_MAX_SCHEME_TEXT];
    qloom_scheme_text(weights, text, sizeof text);
    ql_name_layouts(&opened, ql_hash_text(QL_HASH_START, text), 0);
    memcpy(kernel, &opened, sizeof opened);
    return true;
}
