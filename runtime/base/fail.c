/* Error messages. */
#include <stdarg.h>
#include <stdio.h>

#include "base/fail.h"

QL_INTERNAL qloom_status ql_fail(qloom_error *error, qloom_status status, const char *format, ...) {
    if (!error) return status;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return status;
}
