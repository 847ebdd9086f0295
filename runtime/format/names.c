/* The version, and the names of the public enumerations. */
#include "format/format.h"

const char *qloom_version(void) {
    return QLOOM_VERSION;
}

const char *qloom_type_name(qloom_type type) {
    static const char *const names[] = {
        [QLOOM_F32] = "f32",   [QLOOM_F16] = "f16",   [QLOOM_BF16] = "bf16", [QLOOM_F64] = "f64",
        [QLOOM_E4M3] = "e4m3", [QLOOM_E8M0] = "e8m0", [QLOOM_I8] = "i8",     [QLOOM_U8] = "u8",
        [QLOOM_I16] = "i16",   [QLOOM_U16] = "u16",   [QLOOM_I32] = "i32",   [QLOOM_I64] = "i64",
    };
    return (size_t)type < sizeof names / sizeof *names ? names[type] : NULL;
}

const char *qloom_op_name(qloom_op op) {
    return (size_t)op < QL_OPERATION_COUNT ? ql_operations[op].name : NULL;
}

const char *qloom_field_name(qloom_field field) {
    return ql_field_name(field);
}

QL_INTERNAL const char *ql_field_name(qloom_field field) {
    static const char *const names[] = {
        [QLOOM_SCALE] = "scale",
        [QLOOM_ZERO] = "zero",
        [QLOOM_MIN] = "min",
        [QLOOM_MAX] = "max",
        [QLOOM_GROUP_INDEX] = "group_index",
        [QLOOM_TABLE] = "table",
        [QLOOM_SCALE_SCALE] = "scale_scale",
        [QLOOM_ZERO_SCALE] = "zero_scale",
        [QLOOM_SUM] = "sum",
        [QLOOM_IMPORTANCE] = "importance",
    };
    return (size_t)field < sizeof names / sizeof *names ? names[field] : NULL;
}
