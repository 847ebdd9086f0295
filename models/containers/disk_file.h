/* Files on disk, read and written at offsets, from any thread. */
#ifndef QL_DISK_FILE_H
#define QL_DISK_FILE_H

#include <sys/types.h>

#include "models/message.h"

typedef struct ql_disk_file {
    char *path;
    int descriptor;
    int64_t size;
    dev_t device;
    ino_t inode;
    struct ql_disk_file *next; /* the following shard */
} ql_disk_file;

/* Opens a regular file for reading. Returns NULL on failure, as does the next. */
ql_disk_file *ql_disk_open(const char *path, qloom_error *error);

/* Creates `size` zero bytes beside `path`, which ql_disk_commit renames to it. Until then they
 * are removed on closing, at exit and on a fatal signal. One such file may exist at a time. */
ql_disk_file *ql_disk_create(const char *path, int64_t size, qloom_error *error);
bool ql_disk_commit(const ql_disk_file *file, qloom_error *error);

/* All of that at once, for an output that is in memory. */
bool ql_disk_save(const char *path, const void *bytes, size_t count, qloom_error *error);

/* Closes the file and those that follow it. */
void ql_disk_close(ql_disk_file *file);

/* Whether `path` leads, by any name, to the file or to one that follows it. */
bool ql_disk_is(const ql_disk_file *file, const char *path);

bool ql_disk_read(const ql_disk_file *file, int64_t offset, void *bytes, size_t count,
                  qloom_error *error);
bool ql_disk_write(const ql_disk_file *file, int64_t offset, const void *bytes, size_t count,
                   qloom_error *error);

/* Reads part of a header, once the file is known to hold it, into a string to free; or NULL. */
char *ql_disk_read_header(const ql_disk_file *file, int64_t offset, uint64_t count,
                          qloom_error *error);

enum { QL_MAX_HEADER_BYTES = 100000000 };

#endif
