/* Files and directories, with failures put into words. */
#ifndef QL_DISK_H
#define QL_DISK_H

#include <sys/types.h>

#include "base/fail.h"

/* Writes the message, and is false. */
#define QL_FAILED(error, ...) (ql_fail(error, QLOOM_BAD_ARGUMENT, __VA_ARGS__), false)

/* Writes "cannot ACTION PATH: " and what errno means, and returns false. */
bool ql_system_failed(qloom_error *error, const char *action, const char *path);

typedef struct ql_path {
    char text[4096];
} ql_path;

bool ql_format_path(ql_path *path, qloom_error *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Whether both paths exist and lead to one file, by whatever links. */
bool ql_is_same_file(const char *one, const char *other);

/* Where a write to `path` would land: at the end of its links, whether or not a file is there. */
bool ql_follow_links(const char *path, ql_path *target, qloom_error *error);

/* Like mkdir -p. */
bool ql_make_directories(const char *path, mode_t mode, qloom_error *error);

/* Removes a directory and the files in it, as far as it can. */
void ql_remove_directory(const char *path);

/* The contents of a regular file, terminated, for the caller to free; NULL if it is unreadable. */
char *ql_slurp(const char *path, size_t *size);

/* The same for a catalog or a profile, which may be a pipe. A lone CR becomes a newline. On
 * failure, the message says that `what` cannot be read, and why. */
char *ql_read_text(const char *path, const char *what, size_t *size, qloom_error *error);

typedef struct ql_replacement {
    ql_path path;
    const void *data;
    size_t size;
} ql_replacement;

/* Writes all the files aside, and only then renames them, so that a reader sees whole files and a
 * failure leaves the old ones. Meanwhile this thread holds back the signals that would end it. */
bool ql_replace_files(const ql_replacement *files, size_t count, mode_t mode, qloom_error *error);
bool ql_replace_file(const char *path, const void *data, size_t size, mode_t mode,
                     qloom_error *error);

#endif
