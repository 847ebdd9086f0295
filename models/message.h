/* Messages about files. Names come from strangers, so none reaches a terminal unescaped. */
#ifndef QL_MESSAGE_H
#define QL_MESSAGE_H

#include <stdbool.h>

#include "qloom.h"

/* Returned by value, so that a call can be an argument of printf. */
typedef struct ql_label {
    char text[176];
} ql_label;

/* The text with control characters and stray bytes as \xNN, and its middle left out if long. */
ql_label ql_printable(const char *text);

/* The same with nothing left out, as a string to free. */
char *ql_escaped(const char *text);

/* As in "[768, 3072]". */
ql_label ql_shape_label(const qloom_shape *shape);

/* As in "352.8 MB". */
ql_label ql_size_label(int64_t bytes);

/* Writes "PATH: tensor 'NAME': cause", or "PATH: cause" if `name` is NULL. */
void ql_describe_fault(qloom_error *error, const char *path, const char *name, const char *format,
                       ...) __attribute__((format(printf, 4, 5)));

/* The same as an expression that is false, and that a static analyser can see is false. */
#define QL_TENSOR_FAULT(...) (ql_describe_fault(__VA_ARGS__), false)
#define QL_FILE_FAULT(error, path, ...) QL_TENSOR_FAULT(error, path, NULL, __VA_ARGS__)

#endif
