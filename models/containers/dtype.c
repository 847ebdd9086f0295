#include "models/containers/dtype.h"

#include <string.h>
#include <strings.h>

#define PLAIN(name, elements, bytes, type, npy_kind, ggml_id)                                      \
    { name, elements, bytes, type, npy_kind, ggml_id, NULL, QL_NO_ID }

static const ql_dtype plain[] = {
    PLAIN("F32", 1, 4, QLOOM_F32, 'f', 0),
    PLAIN("F16", 1, 2, QLOOM_F16, 'f', 1),
    PLAIN("BF16", 1, 2, QLOOM_BF16, 0, 30),
    PLAIN("F64", 1, 8, QLOOM_F64, 'f', 28),
    PLAIN("BOOL", 1, 1, QL_NO_ID, 'b', QL_NO_ID),
    PLAIN("I8", 1, 1, QLOOM_I8, 'i', 24),
    PLAIN("I16", 1, 2, QLOOM_I16, 'i', 25),
    PLAIN("I32", 1, 4, QLOOM_I32, 'i', 26),
    PLAIN("I64", 1, 8, QLOOM_I64, 'i', 27),
    PLAIN("U8", 1, 1, QLOOM_U8, 'u', QL_NO_ID),
    PLAIN("U16", 1, 2, QLOOM_U16, 'u', QL_NO_ID),
    PLAIN("U32", 1, 4, QL_NO_ID, 'u', QL_NO_ID),
    PLAIN("U64", 1, 8, QL_NO_ID, 'u', QL_NO_ID),
    PLAIN("C64", 1, 8, QL_NO_ID, 'c', QL_NO_ID),
    PLAIN("F8_E4M3", 1, 1, QLOOM_E4M3, 0, 43),
    PLAIN("F8_E5M2", 1, 1, QL_NO_ID, 0, QL_NO_ID),
    PLAIN("F8_E4M3FNUZ", 1, 1, QL_NO_ID, 0, QL_NO_ID),
    PLAIN("F8_E5M2FNUZ", 1, 1, QL_NO_ID, 0, QL_NO_ID),
    PLAIN("F8_E8M0", 1, 1, QLOOM_E8M0, 0, QL_NO_ID),
    PLAIN("F6_E2M3", 4, 3, QL_NO_ID, 0, QL_NO_ID),
    PLAIN("F6_E3M2", 4, 3, QL_NO_ID, 0, QL_NO_ID),
    PLAIN("F4", 2, 1, QL_NO_ID, 0, QL_NO_ID),
    {0},
};

static const ql_dtype quantized[] = {
#define GGML_TYPE(name, id, elements, bytes, preset, fallback, file_type)                          \
    {name, elements, bytes, QL_NO_ID, 0, id, preset, file_type},
#include "models/containers/ggml_types.def"
#undef GGML_TYPE
    {0},
};

static const ql_dtype *find_named(const ql_dtype *table, const char *name) {
    for (const ql_dtype *dtype = table; dtype->name; dtype++)
        if (strcmp(dtype->name, name) == 0) return dtype;
    return NULL;
}

static const ql_dtype *find_id(const ql_dtype *table, int64_t id) {
    for (const ql_dtype *dtype = table; dtype->name; dtype++)
        if (dtype->ggml_id == id) return dtype;
    return NULL;
}

const ql_dtype *ql_dtype_named(const char *name) {
    return find_named(plain, name);
}

const ql_dtype *ql_dtype_of(qloom_type type) {
    for (const ql_dtype *dtype = plain; dtype->name; dtype++)
        if (dtype->type == (int)type) return dtype;
    return NULL;
}

const ql_dtype *ql_dtype_of_npy(char kind, int64_t bytes) {
    for (const ql_dtype *dtype = plain; kind && dtype->name; dtype++)
        if (dtype->npy_kind == kind && dtype->item_bytes == bytes) return dtype;
    return NULL;
}

const ql_dtype *ql_dtype_of_ggml(int64_t id) {
    if (id == QL_NO_ID) return NULL;
    const ql_dtype *dtype = find_id(plain, id);
    return dtype ? dtype : find_id(quantized, id);
}

const ql_dtype *ql_float_dtype(const char *name) {
    for (const ql_dtype *dtype = plain; dtype->name; dtype++)
        if (ql_is_float(dtype) && strcasecmp(dtype->name, name) == 0) return dtype;
    return NULL;
}

const ql_dtype *ql_ggml_quantized(size_t index) {
    return index + 1 < sizeof quantized / sizeof *quantized ? &quantized[index] : NULL;
}

bool ql_is_float(const ql_dtype *dtype) {
    return dtype->type == QLOOM_F32 || dtype->type == QLOOM_F16 || dtype->type == QLOOM_BF16 ||
           dtype->type == QLOOM_F64;
}

bool ql_is_opaque(const ql_dtype *dtype) {
    return !dtype->preset && ql_dtype_named(dtype->name) != dtype;
}

qloom_type ql_working_type(const ql_dtype *dtype) {
    return dtype->type == QLOOM_F64 ? QLOOM_F32 : (qloom_type)dtype->type;
}

bool ql_count_elements(const qloom_shape *shape, int64_t *elements) {
    /* Low enough that no size in bytes overflows. It binds empty tensors too, so that any partial
     * product of their extents is safe. */
    const int64_t limit = INT64_C(1) << 52;
    int64_t product = 1;
    bool empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t extent = shape->extent[axis];
        if (extent < 0 || extent > limit / product) return false;
        if (extent == 0) empty = true;
        if (extent > 0) product *= extent;
    }
    *elements = empty ? 0 : product;
    return true;
}
