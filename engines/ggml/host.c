#include "host.h"

#include <stdarg.h>
#include <stdio.h>

void qg_say(const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "qloom: %s\n", line);
}

bool qg_is_verbose(void) {
    const char *value = getenv("QLOOM_VERBOSE");
    return value && *value && strcmp(value, "0") != 0;
}

static bool has_imports(void) {
#define IS_THERE(name) name != NULL &&
    return QG_EACH_IMPORT(IS_THERE) true;
}

/* ggml abbreviates its commit, and may add "-dirty". */
static bool is_same_source(void) {
    const size_t digits = strcspn(ggml_commit(), "-");
    return strcmp(ggml_version(), QG_GGML_VERSION) == 0 && digits > 0 &&
           strncmp(ggml_commit(), QG_GGML_COMMIT, digits) == 0;
}

/* Trees without a history have no commit, and differ in their tensors or operations. */
static bool has_same_graphs(void) {
    enum { OBJECT_BYTES = 32 }; /* what ggml puts before a tensor */
    return ggml_tensor_overhead() == OBJECT_BYTES + sizeof(struct ggml_tensor) &&
           strcmp(ggml_op_name(GGML_OP_MUL_MAT), "MUL_MAT") == 0 &&
           strcmp(ggml_op_name(GGML_OP_FLASH_ATTN_EXT), "FLASH_ATTN_EXT") == 0 &&
           strcmp(ggml_op_name(GGML_OP_CUSTOM), "CUSTOM") == 0;
}

static ggml_backend_dev_t refuse(void) {
    qg_say("off: built for ggml %s (commit %.9s), and this program has another, %s (commit %s); "
           "build qloom with -Dllama=ITS_SOURCE",
           QG_GGML_VERSION, QG_GGML_COMMIT, ggml_version ? ggml_version() : "unknown",
           ggml_commit ? ggml_commit() : "unknown");
    return NULL;
}

ggml_backend_dev_t qg_find_cpu(void) {
    if (!ggml_nbytes) return NULL;
    if (!has_imports() || !is_same_source() || !has_same_graphs()) return refuse();

    /* With GGML_BACKEND_DL, the program has yet to load its CPU back end. */
    if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (!cpu) qg_say("off: ggml has no CPU back end yet; name this library in GGML_BACKEND_PATH");
    return cpu && cpu->reg->api_version != GGML_BACKEND_API_VERSION ? refuse() : cpu;
}
