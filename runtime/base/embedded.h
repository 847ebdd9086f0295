/* Files compiled into the program by tools/embed.c. */
#ifndef QL_EMBEDDED_H
#define QL_EMBEDDED_H

#include <stddef.h>

/* A table of these ends with a NULL path. */
typedef struct ql_embedded {
    const char *path; /* from the root of the repository */
    const char *text; /* terminated */
    size_t size;
} ql_embedded;

/* Everything in presets/. */
extern const ql_embedded ql_preset_files[];

#endif
