#include "generator/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_TEXT_BYTES = 16 << 20, MAX_LINKS = 40 };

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

bool ql_is_same_file(const char *one, const char *other) {
    struct stat first, second;
    return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool ql_follow_links(const char *path, ql_path *target, qloom_error *error) {
    if (!ql_format_path(target, error, "%s", path)) return false;
    for (int links = 0; links < MAX_LINKS; links++) {
        const ql_path link = *target;
        ql_path next = {0};
        if (readlink(link.text, next.text, sizeof next.text - 1) < 0) return true;
        const char *slash = *next.text == '/' ? NULL : strrchr(link.text, '/');
        const int directory = slash ? (int)(slash + 1 - link.text) : 0;
        if (!ql_format_path(target, error, "%.*s%s", directory, link.text, next.text)) return false;
    }
    errno = ELOOP;
    return ql_system_failed(error, "write", path);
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

/* ---- Reading ---- */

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

/* Returns what is wrong, or NULL. */
static const char *load_text(FILE *file, char **text, size_t *size) {
    struct stat status;
    const bool is_known_to_fit = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) &&
                                 status.st_size <= MAX_TEXT_BYTES;
    const size_t room = is_known_to_fit ? (size_t)status.st_size : MAX_TEXT_BYTES + 1;
    if (!(*text = calloc(room + 1, 1))) return "out of memory";
    *size = fread(*text, 1, room, file);
    if (ferror(file)) return strerror(errno);
    if (strlen(*text) < *size) return "it is binary or UTF-16, not UTF-8 text";
    if (*size > MAX_TEXT_BYTES) return "it is over the limit of 16 MiB";
    for (char *cr = *text; (cr = strchr(cr, '\r')); cr++)
        if (cr[1] != '\n') *cr = '\n';
    return NULL;
}

char *ql_read_text(const char *path, const char *what, size_t *size, qloom_error *error) {
    char *text = NULL;
    FILE *file = fopen(path, "rb");
    const char *problem = file ? load_text(file, &text, size) : strerror(errno);
    if (file) fclose(file);
    if (!problem) return text;
    ql_fail(error, QLOOM_BAD_ARGUMENT, "%s: cannot read the %s: %s", path, what, problem);
    free(text);
    return NULL;
}

/* ---- Writing ---- */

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

static bool write_aside(const ql_replacement *file, mode_t mode, ql_path *aside,
                        qloom_error *error) {
    struct stat status;
    if (lstat(file->path.text, &status) == 0 && S_ISDIR(status.st_mode))
        return QL_FAILED(error, "cannot write %s: it is a directory", file->path.text);

    static atomic_uint serial;
    int descriptor;
    do { /* not mkstemp, whose files ignore the umask */
        if (!ql_format_path(aside, error, "%s.%ld-%u.tmp", file->path.text, (long)getpid(),
                            serial++))
            return false;
        descriptor = open(aside->text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    } while (descriptor < 0 && errno == EEXIST);
    if (descriptor >= 0 && write_and_close(descriptor, file->data, file->size)) return true;
    ql_system_failed(error, "write", file->path.text);
    if (descriptor >= 0) unlink(aside->text);
    return false;
}

/* Returns the mask to go back to. */
static sigset_t hold_signals(void) {
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGXFSZ};
    sigset_t held, before;
    sigemptyset(&held);
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) sigaddset(&held, fatal[i]);
    sigprocmask(SIG_BLOCK, &held, &before);
    return before;
}

/* SIGXFSZ is dropped: the write that raised it has failed, and the caller is about to say so. */
static void release_signals(const sigset_t *before) {
    sigset_t pending, too_large;
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    if (sigpending(&pending) == 0 && sigismember(&pending, SIGXFSZ)) sigwait(&too_large, &(int){0});
    sigprocmask(SIG_SETMASK, before, NULL);
}

bool ql_replace_files(const ql_replacement *files, size_t count, mode_t mode, qloom_error *error) {
    ql_path *asides = calloc(count + 1, sizeof *asides);
    if (!asides) return QL_FAILED(error, "out of memory");
    const sigset_t before = hold_signals();
    size_t written = 0;
    while (written < count && write_aside(&files[written], mode, &asides[written], error))
        written++;
    bool ok = written == count;
    for (size_t i = 0; i < written; i++) {
        if (ok && rename(asides[i].text, files[i].path.text) != 0)
            ok = ql_system_failed(error, "write", files[i].path.text);
        if (!ok) unlink(asides[i].text);
    }
    release_signals(&before);
    free(asides);
    return ok;
}

bool ql_replace_file(const char *path, const void *data, size_t size, mode_t mode,
                     qloom_error *error) {
    ql_replacement file = {.data = data, .size = size};
    return ql_format_path(&file.path, error, "%s", path) && ql_replace_files(&file, 1, mode, error);
}
