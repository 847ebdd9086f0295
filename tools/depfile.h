/* Dependency files, in Make's syntax. */
#ifndef QL_DEPFILE_H
#define QL_DEPFILE_H

#include <stdio.h>

static inline void ql_depfile_path(FILE *depfile, const char *path, const char *separator) {
    for (; *path; path++) {
        if (*path == ' ' || *path == '#') fputc('\\', depfile);
        if (*path == '$') fputc('$', depfile);
        fputc(*path, depfile);
    }
    fputs(separator, depfile);
}

#endif
