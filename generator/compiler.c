#include "generator/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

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

/* NULL if the variable holds no word. */
static const char *words_of(const char *variable) {
    const char *text = getenv(variable);
    return text && text[strspn(text, BLANKS)] ? text + strspn(text, BLANKS) : NULL;
}

/* Returns the arguments that follow the program's name. */
static const char *choose_program(ql_path *program, qloom_error *error) {
    const char *variable = words_of("QLOOM_CC") ? "QLOOM_CC" : "CC", *command = words_of(variable);
    if (!command) {
        if (find_program("clang", program) || find_program("cc", program)) return "";
        ql_fail(error, QLOOM_BAD_ARGUMENT, "no C compiler: install clang, or name one in QLOOM_CC");
        *program->text = '\0';
        return "";
    }
    /* The program's path may hold blanks, so each run of words from the first is tried. */
    const int first = (int)strcspn(command, BLANKS);
    for (int length = first;; length += 1 + (int)strcspn(command + length + 1, BLANKS)) {
        ql_path name;
        if (ql_format_path(&name, NULL, "%.*s", length, command) &&
            find_program(name.text, program))
            return command + length;
        if (!command[length]) break;
    }
    ql_fail(error, QLOOM_BAD_ARGUMENT, "no C compiler: %s is '%s', which is not a program",
            variable, command);
    *program->text = '\0';
    return command + first;
}

bool ql_choose_compiler(ql_c_compiler *compiler, const char *isa, qloom_error *error) {
    const char *arguments = choose_program(&compiler->program, error);
    const char *extra = words_of("QLOOM_CFLAGS"), *own;
    const int length = ql_isa_flags(isa, &own);
    char *text = compiler->text, *rest;
    const int capacity = sizeof compiler->text;
    if (snprintf(text, capacity, "%s " USUAL_FLAGS " %.*s %s", arguments, length, own,
                 extra ? extra : "") >= capacity)
        return QL_FAILED(error, "the compiler's command and QLOOM_CFLAGS are too long");
    compiler->word_count = 0;
    for (char *word = strtok_r(text, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest)) {
        if (compiler->word_count == QL_MAX_WORDS)
            return QL_FAILED(error, "the compiler's command and QLOOM_CFLAGS have too many words");
        compiler->words[compiler->word_count++] = word;
    }
    return true;
}

/* ---- What tells its output apart ---- */

static uint64_t hash_cpu(uint64_t hash) {
#if defined(__x86_64__) || defined(__i386__)
    /* The leaves that hold the model and its features. */
    static const unsigned leaves[][2] = {{1, 0}, {7, 0}, {7, 1}, {13, 0}, {0x80000001, 0}};
    unsigned cpu[sizeof leaves / sizeof *leaves][4] = {{0}};
    for (size_t i = 0; i < sizeof leaves / sizeof *leaves; i++)
        __get_cpuid_count(leaves[i][0], leaves[i][1], cpu[i], cpu[i] + 1, cpu[i] + 2, cpu[i] + 3);
    cpu[0][1] = cpu[3][1] = 0; /* which core answered, and the state that it saves just now */
#elif defined(__APPLE__)
    char cpu[128] = "";
    sysctlbyname("machdep.cpu.brand_string", cpu, &(size_t){sizeof cpu}, NULL, 0);
#elif defined(__linux__)
    const unsigned long cpu[] = {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
#else
    char cpu[256] = "";
    gethostname(cpu, sizeof cpu);
#endif
    return ql_hash(hash, cpu, sizeof cpu);
}

/* Those before the first flag name programs, as in "ccache clang". */
static int count_programs(const ql_c_compiler *compiler) {
    int count = 0;
    while (*compiler->words[count] != '-') count++;
    return count;
}

uint64_t ql_hash_flags(uint64_t hash, const ql_c_compiler *compiler) {
    for (int i = count_programs(compiler); i < compiler->word_count; i++) {
        hash = ql_hash_text(hash, compiler->words[i]);
        if (strstr(compiler->words[i], "=native")) hash = hash_cpu(hash);
    }
    return hash;
}

static uint64_t hash_program(uint64_t hash, const char *name) {
    ql_path path;
    struct stat status;
    if (!find_program(name, &path) || stat(path.text, &status) != 0)
        return ql_hash_text(hash, name);
    const int64_t version[] = {status.st_size, status.st_mtime};
    return ql_hash(ql_hash_text(hash, path.text), version, sizeof version);
}

uint64_t ql_hash_programs(const ql_c_compiler *compiler) {
    uint64_t hash = hash_program(QL_HASH_START, compiler->program.text);
    for (int i = 0; i < count_programs(compiler); i++)
        hash = hash_program(hash, compiler->words[i]);
    return hash;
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

/* A compiler waits for children of its own, so it must not inherit an ignored SIGCHLD. */
static void reset_signals(posix_spawnattr_t *attributes) {
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
}

static bool start(const build *build, pid_t *child) {
    const char *program = build->words[0];
    posix_spawn_file_actions_t streams;
    posix_spawnattr_t attributes;
    if ((errno = posix_spawnattr_init(&attributes)))
        return ql_system_failed(build->error, "run", program);
    reset_signals(&attributes);
    int failure = posix_spawn_file_actions_init(&streams);
    if (!failure) {
        posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, build->log.text,
                                         O_WRONLY | O_CREAT | O_APPEND, 0600);
        posix_spawn_file_actions_adddup2(&streams, STDOUT_FILENO, STDERR_FILENO);
        failure = posix_spawn(child, program, &streams, &attributes, (char *const *)build->words,
                              environ);
        posix_spawn_file_actions_destroy(&streams);
    }
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return !failure || ql_system_failed(build->error, "run", program);
}

/* Waits for that child only: the others may be the host program's. If the host ignores SIGCHLD, or
 * reaps every child itself, the status is lost, and only the file `made` tells how it went. */
static bool finish(const build *build, pid_t child, const char *made) {
    const char *program = build->words[0];
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    if (WIFSIGNALED(status))
        return QL_FAILED(build->error, "%s was killed by signal %d", program, WTERMSIG(status));
    if (status == 0 && access(made, F_OK) == 0) return true;

    char outcome[32] = "wrote nothing";
    if (status) snprintf(outcome, sizeof outcome, "failed with status %d", WEXITSTATUS(status));
    size_t size = 0;
    char *log = ql_slurp(build->log.text, &size);
    while (size > 0 && log[size - 1] == '\n') size--;
    ql_fail(build->error, QLOOM_BAD_PACK, "%s %s%s%.*s", program, outcome, size ? ":\n" : "",
            (int)size, log ? log : "");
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
        } else {
            ok &= finish(build, children[finished % MAX_JOBS], build->objects[finished].text);
            finished++;
        }
    }
    return ok;
}

static bool link_all(const build *build, size_t count, const char *pack) {
    const char *rest[] = {"-shared", "-o", pack, "-lm", NULL};
    for (size_t i = 0; i < count; i++) build->operands[i] = build->objects[i].text;
    memcpy(build->operands + count, rest, sizeof rest);
    pid_t child;
    return start(build, &child) && finish(build, child, pack);
}

bool ql_build_pack(const ql_c_compiler *compiler, const ql_output *sources, const char *directory,
                   ql_path *pack, qloom_error *error) {
    build build = {.directory = directory, .error = error};
    if (!ql_format_path(&build.log, error, "%s/log", directory) ||
        !ql_format_path(pack, error, "%s/pack.so", directory) ||
        !ql_output_write(sources, directory, error))
        return false;

    build.objects = calloc(sources->count + 1, sizeof *build.objects);
    build.words = calloc(QL_MAX_WORDS + sources->count + MAX_OTHER_WORDS, sizeof *build.words);
    bool done = (build.objects && build.words) || QL_FAILED(error, "out of memory");
    if (done) {
        build.words[0] = compiler->program.text;
        memcpy(build.words + 1, compiler->words, (size_t)compiler->word_count * sizeof(char *));
        build.operands = build.words + 1 + compiler->word_count;
        done = compile_all(&build, sources) && link_all(&build, sources->count, pack->text);
    }
    free(build.objects);
    free(build.words);
    return done;
}
