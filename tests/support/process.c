#include "process.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "generator/disk.h"

extern char **environ;

static ql_path sandbox;

static void enter_sandbox(void) {
    const char *parent = getenv("TMPDIR");
    ck_assert(ql_format_path(&sandbox, NULL, "%s/qloom-test-XXXXXX", parent ? parent : "/tmp"));
    ck_assert(mkdtemp(sandbox.text) && chdir(sandbox.text) == 0);
    setenv("QLOOM_CACHE", "cache", true);
    unsetenv("QLOOM_ISA");
}

static int remove_path(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void leave_sandbox(void) {
    enum { OPEN_DIRECTORIES = 16 };
    ck_assert_int_eq(nftw(sandbox.text, remove_path, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS), 0);
}

void ql_add_sandbox(TCase *test_case) {
    tcase_add_checked_fixture(test_case, enter_sandbox, leave_sandbox);
}

static const char *take_text(const char *path) {
    size_t size;
    const char *text = ql_slurp(path, &size);
    ck_assert(text && unlink(path) == 0);
    return text;
}

ql_outcome ql_run_program(const char *const *words) {
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, ".out", O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, ".err", O_WRONLY | O_CREAT, 0600);
    pid_t child;
    const int failure =
        posix_spawnp(&child, words[0], &streams, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&streams);
    ck_assert_msg(!failure, "cannot run %s: %s", words[0], strerror(failure));
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_msg(WIFEXITED(status), "%s died of signal %d", words[0], WTERMSIG(status));
    return (ql_outcome){WEXITSTATUS(status), take_text(".out"), take_text(".err")};
}

void ql_expect(ql_outcome outcome, int status, const char *words) {
    ck_assert_msg(outcome.status == status, "exit status %d, not %d: %.1500s", outcome.status,
                  status, outcome.err);
    ql_assert_contains(outcome.err, words);
}

json_t *ql_expect_json(ql_outcome outcome) {
    ql_expect(outcome, 0, "");
    json_error_t error;
    json_t *report = json_loads(outcome.out, 0, &error);
    ck_assert_msg(report, "not JSON: %s", error.text);
    return report;
}

void ql_write_text(const char *path, const char *text) {
    ck_assert(ql_replace_file(path, text, strlen(text), 0700, NULL));
}

size_t ql_count_paths(const char *pattern) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) return 0;
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}
