#include "types.h"

#include <pthread.h>

#include "base/cpu.h"
#include "generator/on_demand.h"
#include "scheme/scheme.h"

static const struct {
    int id, elements;
    size_t bytes;
    const char *preset;
} presets[] = {
#define GGML_TYPE(name, id, elements, bytes, preset, ...) {id, elements, bytes, preset},
#include "models/containers/ggml_types.def"
};

typedef enum type_search { UNTRIED, FOUND, MISSING } type_search;

static struct kernels {
    qloom_scheme scheme;
    qg_matmul matmul;
    qloom_kernel dequantizer;
    type_search searches[2];
} by_type[GGML_TYPE_COUNT];

static const char *preset_of(enum ggml_type type) {
    for (size_t i = 0; i < sizeof presets / sizeof *presets; i++)
        if (presets[i].id == (int)type && presets[i].elements == ggml_blck_size(type) &&
            presets[i].bytes == ggml_type_size(type))
            return presets[i].preset;
    return NULL;
}

/* Without AVX-512's permutes, ggml multiplies one token by a grid faster. */
static bool is_worth_taking(const qloom_scheme *scheme, qloom_error *error) {
    const ql_isa *best = ql_find_isa(ql_usable_isa(0)), *needed = ql_find_isa("avx512");
    if (!ql_scheme_of(scheme)->grid || (best && needed && ql_isa_within(needed, best))) return true;
    *error = (qloom_error){"one token would be slower without AVX-512"};
    return false;
}

/* Both ask for the CPU's best ISA by name: a lower one that is built in may be slower than ggml. */
static bool find_matmul(struct kernels *self, qloom_error *error) {
    const qloom_matmul_options options = {sizeof options, .no_interpreter = 1, .repacked = 1};
    qg_matmul *matmul = &self->matmul;
    matmul->info.size = sizeof matmul->info;
    return is_worth_taking(&self->scheme, error) &&
           ql_ensure_matmul(&self->scheme, NULL, ql_usable_isa(0), error) == QL_ENSURED &&
           !qloom_matmul_lookup(&matmul->kernel, &self->scheme, &options, error) &&
           !qloom_get_matmul_info(&matmul->kernel, &matmul->info, error) &&
           QG_GRANULE % matmul->info.n_granule == 0;
}

static bool find_dequantizer(struct kernels *self, qloom_error *error) {
    const qloom_lookup_options options = {sizeof options, .no_interpreter = 1};
    return ql_ensure_kernels(&self->scheme, 1, 1 << QLOOM_DEQUANTIZE, 1 << QLOOM_F32,
                             ql_usable_isa(0), error) == QL_ENSURED &&
           !qloom_lookup(&self->dequantizer, &self->scheme, QLOOM_DEQUANTIZE, QLOOM_F32, &options,
                         error);
}

static bool find(enum ggml_type type, bool is_matmul) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct kernels *self = &by_type[type];
    pthread_mutex_lock(&lock);
    if (self->searches[is_matmul] == UNTRIED) {
        const char *preset = preset_of(type);
        const bool is_parsed = self->searches[!is_matmul] == FOUND;
        qloom_error error = {"its panels are too high"};
        const bool found = preset &&
                           (is_parsed || !qloom_scheme_parse(&self->scheme, preset, &error)) &&
                           (is_matmul ? find_matmul : find_dequantizer)(self, &error);
        if (preset && !found) qg_say("left %s to ggml: %s", ggml_type_name(type), error.message);
        self->searches[is_matmul] = found ? FOUND : MISSING;
    }
    const bool found = self->searches[is_matmul] == FOUND;
    pthread_mutex_unlock(&lock);
    return found;
}

const qg_matmul *qg_matmul_of(enum ggml_type type) {
    return find(type, true) ? &by_type[type].matmul : NULL;
}

const qloom_scheme *qg_scheme_of(enum ggml_type type) {
    return &by_type[type].scheme;
}

const qloom_kernel *qg_dequantizer_of(enum ggml_type type) {
    return find(type, false) ? &by_type[type].dequantizer : NULL;
}
