#include "models/containers/aside.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Static, because a signal handler reads them. */
static char temporary[PATH_MAX], destination[PATH_MAX];
static atomic_int pending = -1; /* the descriptor, while `temporary` is ours to remove */

static void remove_pending(void) {
    if (pending >= 0) unlink(temporary);
    pending = -1;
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

/* A link is followed, as any write to it would. */
static bool choose_paths(const char *path) {
    if (!realpath(path, destination) && snprintf(destination, PATH_MAX, "%s", path) >= PATH_MAX)
        return false;
    const char *slash = strrchr(destination, '/');
    const int directory = slash ? (int)(slash + 1 - destination) : 0;
    return snprintf(temporary, PATH_MAX, "%.*s.qloom-XXXXXX", directory, destination) < PATH_MAX;
}

/* Those of the file being replaced, or else of any new file. */
static mode_t permissions(void) {
    struct stat status;
    if (stat(destination, &status) == 0) return status.st_mode & 0777;
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

int ql_aside_open(const char *path) {
    if (!choose_paths(path)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    const sigset_t handled = watch_for_death();
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &handled, &before);
    const int descriptor = mkstemp(temporary);
    pending = descriptor;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (descriptor < 0) return -1;
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    fchmod(descriptor, permissions());
    return descriptor;
}

bool ql_aside_rename(void) {
    if (rename(temporary, destination) != 0) return false;
    pending = -1;
    return true;
}

void ql_aside_discard(int descriptor) {
    if (descriptor == pending) remove_pending();
}
