/* Error messages. */
#include <stdarg.h>
#include <stdio.h>

#include "driver/format.h"

QL_INTERNAL qloom_status ql_fail(qloom_error *error, qloom_status status, const char *format, ...) {
    if (!error) return status;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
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
