#include "models/containers/aside.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "generator/disk.h"
#include "models/memory.h"

typedef struct claim {
    struct claim *earlier;
    char path[];
} claim;

/* Static, because a signal handler reads them. */
static ql_path temporary, destination;
static atomic_int pending = -1; /* the descriptor, while `temporary` is ours to remove */
static claim *_Atomic claims;

static void remove_pending(void) {
    if (pending >= 0) unlink(temporary.text);
    pending = -1;
    for (const claim *made = claims; made; made = made->earlier)
        if (unlink(made->path) != 0) rmdir(made->path);
}

static void die_cleanly(int number) {
    remove_pending();
    signal(number, SIG_DFL);
    raise(number);
}

/* Returns the signals that are now handled. */
static sigset_t watch_for_death(void) {
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU};
    static bool registered;
    if (!registered) registered = atexit(remove_pending) == 0;

    sigset_t handled;
    sigemptyset(&handled);
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
        struct sigaction action;
        sigaction(fatal[i], NULL, &action);
        if (action.sa_handler == SIG_IGN) continue; /* as under nohup */
        sigaction(fatal[i], &(struct sigaction){.sa_handler = die_cleanly}, NULL);
        sigaddset(&handled, fatal[i]);
    }
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file size is an error like a full disk */
    return handled;
}

void ql_aside_claim(const char *path) {
    watch_for_death();
    const size_t size = strlen(path) + 1;
    claim *made = ql_allocate(sizeof *made + size);
    made->earlier = claims;
    memcpy(made->path, path, size);
    claims = made;
}

static bool choose_paths(const char *path) {
    if (!ql_follow_links(path, &destination, NULL)) return false;
    const char *slash = strrchr(destination.text, '/');
    const int directory = slash ? (int)(slash + 1 - destination.text) : 0;
    errno = ENAMETOOLONG;
    return ql_format_path(&temporary, NULL, "%.*s.qloom-XXXXXX", directory, destination.text);
}

/* Those of the file being replaced, or else of any new file. */
static mode_t permissions(void) {
    struct stat status;
    if (stat(destination.text, &status) == 0) return status.st_mode & 0777;
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

int ql_aside_open(const char *path) {
    if (!choose_paths(path)) return -1;
    const sigset_t handled = watch_for_death();
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &handled, &before);
    const int descriptor = mkstemp(temporary.text);
    pending = descriptor;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (descriptor < 0) return -1;
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    fchmod(descriptor, permissions());
    return descriptor;
}

bool ql_aside_rename(void) {
    if (rename(temporary.text, destination.text) != 0) return false;
    pending = -1;
    for (claim *made = atomic_exchange(&claims, NULL), *earlier; made; made = earlier) {
        earlier = made->earlier;
        free(made);
    }
    return true;
}

void ql_aside_discard(int descriptor) {
    if (descriptor == pending) remove_pending();
}
