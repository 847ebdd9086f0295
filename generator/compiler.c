#include "generator/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.h"

extern char **environ;

#define USUAL_FLAGS "-O2 -std=c11 -fPIC"
#define BLANKS " \t\r\n"

enum { MAX_JOBS = 32, MAX_OTHER_WORDS = 8 };

/* ---- Which compiler ---- */

static bool is_program(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static bool find_program(const char *name, ql_path *path) {
    if (strchr(name, '/')) return ql_format_path(path, NULL, "%s", name) && is_program(path->text);
    const char *rest = getenv("PATH");
    if (!rest) rest = "/usr/bin:/bin";
    while (*(rest += strspn(rest, ":"))) {
        const int length = (int)strcspn(rest, ":");
        if (ql_format_path(path, NULL, "%.*s/%s", length, rest, name) && is_program(path->text))
            return true;
        rest += length;
    }
    return false;
}

bool ql_find_compiler(ql_compiler *compiler, qloom_error *error) {
    const char *chosen = getenv("QLOOM_CC");
    if (chosen && *chosen) {
        return find_program(chosen, &compiler->program) ||
               QL_FAILED(error, "no C compiler: QLOOM_CC is '%s', which is not a program", chosen);
    }
    return find_program("clang", &compiler->program) || find_program("cc", &compiler->program) ||
           QL_FAILED(error, "no C compiler: install clang, or name one in QLOOM_CC");
}

bool ql_set_flags(ql_compiler *compiler, qloom_error *error) {
    const char *extra = getenv("QLOOM_CFLAGS");
    char *text = compiler->flag_text, *rest;
    const int capacity = sizeof compiler->flag_text;
    if (snprintf(text, capacity, USUAL_FLAGS " %s", extra ? extra : "") >= capacity)
        return QL_FAILED(error, "QLOOM_CFLAGS is too long");
    compiler->flag_count = 0;
    for (char *word = strtok_r(text, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest)) {
        if (compiler->flag_count == QL_MAX_FLAGS)
            return QL_FAILED(error, "QLOOM_CFLAGS has too many words");
        compiler->flags[compiler->flag_count++] = word;
    }
    return true;
}

uint64_t ql_hash_compiler(uint64_t hash, const ql_compiler *compiler) {
    struct stat status;
    if (stat(compiler->program.text, &status) == 0) {
        const int64_t version[] = {status.st_size, status.st_mtime};
        hash = ql_hash(hash, version, sizeof version);
    }
    for (int i = 0; i < compiler->flag_count; i++) hash = ql_hash_text(hash, compiler->flags[i]);
    return ql_hash_text(hash, compiler->program.text);
}

int ql_compiler_jobs(void) {
    const long cores = sysconf(_SC_NPROCESSORS_ONLN);
    if (cores < 1) return 1;
    return cores < MAX_JOBS ? (int)cores : MAX_JOBS;
}

/* ---- Running it ---- */

typedef struct build {
    const char *directory;
    ql_path log;        /* all that the compiler says */
    ql_path *objects;   /* one for each source */
    const char **words; /* the command line: the program, its flags, then `operands` */
    const char **operands;
    qloom_error *error;
} build;

static bool start(const build *build, pid_t *child) {
    const char *program = build->words[0];
    posix_spawn_file_actions_t streams;
    if ((errno = posix_spawn_file_actions_init(&streams)))
        return ql_system_failed(build->error, "run", program);
    posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, build->log.text,
                                     O_WRONLY | O_CREAT | O_APPEND, 0600);
    posix_spawn_file_actions_adddup2(&streams, STDOUT_FILENO, STDERR_FILENO);
    const int failure =
        posix_spawn(child, program, &streams, NULL, (char *const *)build->words, environ);
    posix_spawn_file_actions_destroy(&streams);
    errno = failure;
    return !failure || ql_system_failed(build->error, "run", program);
}

/* Waits for that child only: the others may be the host program's. */
static bool finish(const build *build, pid_t child) {
    const char *program = build->words[0];
    int status;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR) return ql_system_failed(build->error, "wait for", program);
    if (WIFSIGNALED(status))
        return QL_FAILED(build->error, "%s was killed by signal %d", program, WTERMSIG(status));
    if (WEXITSTATUS(status) == 0) return true;

    size_t size = 0;
    char *log = ql_slurp(build->log.text, &size);
    while (size > 0 && log[size - 1] == '\n') size--;
    ql_fail(build->error, QLOOM_BAD_PACK, "%s failed with status %d%s%.*s", program,
            WEXITSTATUS(status), size ? ":\n" : "", (int)size, log ? log : "");
    free(log);
    return false;
}

static bool start_compiling(const build *build, const char *name, ql_path *object, pid_t *child) {
    ql_path source;
    if (!ql_format_path(&source, build->error, "%s/%s", build->directory, name) ||
        !ql_format_path(object, build->error, "%s.o", source.text))
        return false;
    const char *operands[] = {"-c", source.text, "-o", object->text, NULL};
    memcpy(build->operands, operands, sizeof operands);
    return start(build, child);
}

/* After a failure nothing more is started, but everything started is waited for. */
static bool compile_all(const build *build, const ql_output *sources) {
    const size_t jobs = (size_t)ql_compiler_jobs();
    pid_t children[MAX_JOBS];
    size_t started = 0, finished = 0;
    bool ok = true;
    while (finished < started || (ok && started < sources->count)) {
        if (ok && started < sources->count && started - finished < jobs) {
            ok = start_compiling(build, sources->files[started].name, &build->objects[started],
                                 &children[started % MAX_JOBS]);
            started += ok;
        } else if (!finish(build, children[finished++ % MAX_JOBS])) {
            ok = false;
        }
    }
    return ok;
}

static bool link_all(const build *build, size_t count, const char *pack) {
    const char *rest[] = {"-shared", "-o", pack, "-lm", NULL};
    for (size_t i = 0; i < count; i++) build->operands[i] = build->objects[i].text;
    memcpy(build->operands + count, rest, sizeof rest);
    pid_t child;
    return start(build, &child) && finish(build, child);
}

bool ql_build_pack(const ql_compiler *compiler, const ql_output *sources, const char *directory,
                   ql_path *pack, qloom_error *error) {
    build build = {.directory = directory, .error = error};
    if (!ql_format_path(&build.log, error, "%s/log", directory) ||
        !ql_format_path(pack, error, "%s/pack.so", directory) ||
        !ql_output_write(sources, directory, error))
        return false;

    build.objects = calloc(sources->count + 1, sizeof *build.objects);
    build.words = calloc(QL_MAX_FLAGS + sources->count + MAX_OTHER_WORDS, sizeof *build.words);
    bool done = (build.objects && build.words) || QL_FAILED(error, "out of memory");
    if (done) {
        build.words[0] = compiler->program.text;
        memcpy(build.words + 1, compiler->flags, (size_t)compiler->flag_count * sizeof(char *));
        build.operands = build.words + 1 + compiler->flag_count;
        done = compile_all(&build, sources) && link_all(&build, sources->count, pack->text);
    }
    free(build.objects);
    free(build.words);
    return done;
}
