#include "disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool ql_system_failed(qloom_error *error, const char *action, const char *path) {
    return QL_FAILED(error, "cannot %s %s: %s", action, path, strerror(errno));
}

bool ql_format_path(ql_path *path, qloom_error *error, const char *format, ...) {
    va_list values;
    va_start(values, format);
    const int length = vsnprintf(path->text, sizeof path->text, format, values);
    va_end(values);
    if (length >= 0 && (size_t)length < sizeof path->text) return true;
    return QL_FAILED(error, "the path that begins %.80s is too long", path->text);
}

static bool make_directory(const char *path, mode_t mode) {
    if (mkdir(path, mode) == 0) return true;
    const int reason = errno;
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) return true;
    errno = reason == EEXIST ? ENOTDIR : reason;
    return false;
}

bool ql_make_directories(const char *path, mode_t mode, qloom_error *error) {
    ql_path parent;
    if (!ql_format_path(&parent, error, "%s/", path)) return false;
    for (char *slash = strchr(parent.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!make_directory(parent.text, mode))
            return ql_system_failed(error, "make the directory", parent.text);
        *slash = '/';
    }
    return true;
}

void ql_remove_directory(const char *path) {
    DIR *directory = opendir(path);
    if (!directory) return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        unlinkat(dirfd(directory), entry->d_name, 0);
    closedir(directory);
    rmdir(path);
}

char *ql_slurp(const char *path, size_t *size) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return NULL;
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    char *text = malloc((size_t)status.st_size + 1);
    if (text) {
        *size = fread(text, 1, (size_t)status.st_size, file);
        text[*size] = '\0';
    }
    fclose(file);
    return text;
}

static bool write_and_close(int descriptor, const char *data, size_t size) {
    while (size > 0) {
        const ssize_t written = write(descriptor, data, size);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) break;
        data += written;
        size -= (size_t)written;
    }
    return close(descriptor) == 0 && size == 0;
}

bool ql_replace_file(const char *path, const void *data, size_t size, mode_t mode,
                     qloom_error *error) {
    static atomic_uint serial;
    ql_path aside;
    int descriptor;
    do { /* not mkstemp, whose files ignore the umask */
        if (!ql_format_path(&aside, error, "%s.%ld-%u.tmp", path, (long)getpid(), serial++))
            return false;
        descriptor = open(aside.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    } while (descriptor < 0 && errno == EEXIST);
    if (descriptor < 0) return ql_system_failed(error, "write", path);

    if (write_and_close(descriptor, data, size) && rename(aside.text, path) == 0) return true;
    ql_system_failed(error, "write", path);
    unlink(aside.text);
    return false;
}
