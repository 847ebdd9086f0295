#include "models/containers/disk_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/containers/aside.h"
#include "models/memory.h"

static ql_disk_file *wrap(const char *path, int descriptor, const struct stat *status) {
    ql_disk_file *file = ql_allocate(sizeof *file);
    *file = (ql_disk_file){.path = ql_format_text("%s", path),
                           .descriptor = descriptor,
                           .size = status->st_size,
                           .device = status->st_dev,
                           .inode = status->st_ino};
    return file;
}

ql_disk_file *ql_disk_open(const char *path, qloom_error *error) {
    /* Without O_NONBLOCK, a pipe would hang here before it could be refused. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        ql_describe_fault(error, path, NULL, "cannot open it: %s", strerror(errno));
    else if (S_ISDIR(status.st_mode))
        ql_describe_fault(error, path, NULL,
                          "is a directory; name the .safetensors, .safetensors.index.json, .npy "
                          "or .gguf file in it");
    else if (!S_ISREG(status.st_mode))
        ql_describe_fault(error, path, NULL, "is a pipe or a device; save it to a file first");
    else
        return wrap(path, descriptor, &status);
    if (descriptor >= 0) close(descriptor);
    return NULL;
}

ql_disk_file *ql_disk_create(const char *path, int64_t size, qloom_error *error) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        ql_describe_fault(error, path, NULL, "is %s; the output must be a regular file",
                          S_ISDIR(status.st_mode) ? "a directory" : "a pipe or a device");
        return NULL;
    }
    const int descriptor = ql_aside_open(path);
    if (descriptor >= 0 && ftruncate(descriptor, size) == 0 && fstat(descriptor, &status) == 0)
        return wrap(path, descriptor, &status);
    ql_describe_fault(error, path, NULL, "cannot create it: %s", strerror(errno));
    if (descriptor >= 0) {
        ql_aside_discard(descriptor);
        close(descriptor);
    }
    return NULL;
}

bool ql_disk_commit(const ql_disk_file *file, qloom_error *error) {
    /* Some file systems report a full disk only when asked to flush. */
    if (fsync(file->descriptor) == 0 && ql_aside_rename()) return true;
    return QL_FILE_FAULT(error, file->path, "cannot write it: %s", strerror(errno));
}

bool ql_disk_save(const char *path, const void *bytes, size_t count, qloom_error *error) {
    ql_disk_file *file = ql_disk_create(path, (int64_t)count, error);
    const bool saved =
        file && ql_disk_write(file, 0, bytes, count, error) && ql_disk_commit(file, error);
    ql_disk_close(file);
    return saved;
}

void ql_disk_close(ql_disk_file *file) {
    while (file) {
        ql_disk_file *next = file->next;
        ql_aside_discard(file->descriptor);
        close(file->descriptor);
        free(file->path);
        free(file);
        file = next;
    }
}

bool ql_disk_is(const ql_disk_file *file, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) return false;
    for (; file; file = file->next)
        if (file->device == status.st_dev && file->inode == status.st_ino) return true;
    return false;
}

bool ql_disk_read(const ql_disk_file *file, int64_t offset, void *bytes, size_t count,
                  qloom_error *error) {
    for (size_t done = 0; done < count;) {
        const ssize_t step =
            pread(file->descriptor, (char *)bytes + done, count - done, offset + (int64_t)done);
        if (step == 0) return QL_FILE_FAULT(error, file->path, "truncated: it ends too early");
        if (step < 0 && errno != EINTR)
            return QL_FILE_FAULT(error, file->path, "cannot read it: %s", strerror(errno));
        if (step > 0) done += (size_t)step;
    }
    return true;
}

bool ql_disk_write(const ql_disk_file *file, int64_t offset, const void *bytes, size_t count,
                   qloom_error *error) {
    for (size_t done = 0; done < count;) {
        const ssize_t step = pwrite(file->descriptor, (const char *)bytes + done, count - done,
                                    offset + (int64_t)done);
        if (step < 0 && errno != EINTR)
            return QL_FILE_FAULT(error, file->path, "cannot write it: %s", strerror(errno));
        if (step > 0) done += (size_t)step;
    }
    return true;
}

char *ql_disk_read_header(const ql_disk_file *file, int64_t offset, uint64_t count,
                          qloom_error *error) {
    if (offset > file->size || count > (uint64_t)(file->size - offset)) {
        ql_describe_fault(error, file->path, NULL,
                          "truncated or damaged: a header of %" PRIu64
                          " bytes does not fit in a file of %" PRId64,
                          count, file->size);
        return NULL;
    }
    if (count > QL_MAX_HEADER_BYTES) {
        ql_describe_fault(error, file->path, NULL,
                          "its header has %" PRIu64 " bytes; the limit is %d", count,
                          QL_MAX_HEADER_BYTES);
        return NULL;
    }
    char *text = ql_allocate(count + 1);
    text[count] = '\0';
    if (ql_disk_read(file, offset, text, count, error)) return text;
    free(text);
    return NULL;
}
