#include "ggml.h"

#include <string.h>
#include <strings.h>

enum { LOG_ERROR = 4 };

const char *const ql_ggml_compilers[QL_GGML_BUILDS] = {"gcc", "clang"};

static void *find_buffer_type(void *library, const char *wanted) {
    void *(*registry)(void) = (void *(*)(void))ql_find_function(library, "ggml_backend_cpu_reg");
    if (!registry) return NULL;

    typedef void **list_function(void *device);
    list_function *(*find)(void *, const char *) = (list_function * (*)(void *, const char *))
        ql_need_function(library, "ggml_backend_reg_get_proc_address");
    void *(*device)(void *, size_t) =
        (void *(*)(void *, size_t))ql_need_function(library, "ggml_backend_reg_dev_get");
    const char *(*name)(void *) =
        (const char *(*)(void *))ql_need_function(library, "ggml_backend_buft_name");

    list_function *list = find(registry(), "ggml_backend_dev_get_extra_bufts");
    for (void **type = list ? list(device(registry(), 0)) : NULL; type && *type; type++)
        if (strcmp(name(*type), wanted) == 0) return *type;
    return NULL;
}

static void print_errors_only(int level, const char *text, void *context) {
    (void)context;
    if (level == LOG_ERROR) fputs(text, stderr);
}

/* Or ggml would announce each tensor that it repacks. */
static void quieten(void *library) {
    typedef void set_logger(void (*)(int, const char *, void *), void *);
    set_logger *set = (set_logger *)ql_find_function(library, "ggml_log_set");
    if (set) set(print_errors_only, NULL);
}

ql_ggml ql_ggml_open(const char *directory, const char *file) {
    ql_ggml ggml = {.library = ql_open_library(directory, file)};
#define LOAD(result, name, ...)                                                                    \
    ggml.name = (result(*)(__VA_ARGS__))ql_need_function(ggml.library, "ggml_" #name);
    QL_GGML_FUNCTIONS(LOAD)
#undef LOAD
    if (__builtin_cpu_supports("avx2") && !ggml.cpu_has_avx2())
        ql_die("%s was built without AVX2; build it with GGML_NATIVE=ON", file);

    quieten(ggml.library);
    ggml.free(ggml.init((ql_ggml_arena){0})); /* fills the f16 tables of older versions */
    ggml.backend = ggml.backend_cpu_init();
    ggml.repack_buffer_type = find_buffer_type(ggml.library, "CPU_REPACK");
    ggml.tile_buffer_type = find_buffer_type(ggml.library, "AMX");
    return ggml;
}

ql_ggml ql_ggml_open_pinned(const char *peers, const char *compiler) {
    char file[QL_MAX_NAME];
    snprintf(file, sizeof file, "ggml-%s.so", compiler);
    return ql_ggml_open(peers, file);
}

int ql_ggml_type(const ql_ggml *ggml, const char *name) {
    /* ggml aborts on a number past its last type, so make sure that the search will end. */
    if (!ql_ggml_row_function(ggml->library, "dequantize_row_", name, "")) return -1;
    for (int type = 0;; type++) {
        const char *candidate = ggml->type_name(type);
        if (candidate && strcasecmp(candidate, name) == 0) return type;
    }
}

/* 16-bit floats have conversions instead, and the CPU back end may have faster ones. */
static ql_function *find_conversion(void *library, const char *from, const char *to,
                                    bool is_plain) {
    ql_function *function =
        is_plain ? NULL : ql_find_function(library, "ggml_cpu_%s_to_%s", from, to);
    return function ? function : ql_find_function(library, "ggml_%s_to_%s_row", from, to);
}

ql_ggml_row *ql_ggml_row_function(void *library, const char *prefix, const char *type,
                                  const char *suffix) {
    const char *half = strcmp(type, "f16") == 0 ? "fp16" : strcmp(type, "bf16") == 0 ? type : NULL;
    if (half && strcmp(prefix, "dequantize_row_") == 0)
        return (ql_ggml_row *)find_conversion(library, half, "fp32", false);
    if (half) return (ql_ggml_row *)find_conversion(library, "fp32", half, *suffix);
    ql_function *function = ql_find_function(library, "%s%s%s", prefix, type, suffix);
    const int stem = (int)strlen(type) - 1;
    if (!function && type[stem] == 'k') /* spelled q4_K */
        function = ql_find_function(library, "%s%.*sK%s", prefix, stem, type, suffix);
    return (ql_ggml_row *)function;
}
