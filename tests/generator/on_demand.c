/* On-demand compilation and its cache. A loaded pack stays loaded, so each use is a process. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for unshare */
#include "generator/on_demand.h"

#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../support/process.h"
#include "generator/compiler.h"
#include "generator/disk.h"

#define UNBUILT "bits=5,block=24"

static qloom_error error;

/* Also asserts that lookups find generated kernels if, and only if, it says that they will. */
static ql_ensured ensure(const char *text) {
    qloom_scheme scheme;
    qloom_kernel kernel;
    ck_assert_int_eq(qloom_scheme_parse(&scheme, text, NULL), QLOOM_OK);
    const ql_ensured result =
        ql_ensure_kernels(&scheme, 1, 1 << QLOOM_DEQUANTIZE, 1 << QLOOM_F32, NULL, &error);
    ck_assert(qloom_lookup(&kernel, &scheme, QLOOM_DEQUANTIZE, QLOOM_F32, NULL, NULL) == QLOOM_OK);
    ck_assert_int_eq(strcmp(qloom_kernel_isa(&kernel), "interpreter") != 0, result == QL_ENSURED);
    return result;
}

static pid_t start_ensuring(const char *text) {
    const pid_t child = check_fork();
    if (child != 0) return child;
    ck_assert_msg(ensure(text) == QL_ENSURED, "%s", error.message);
    _exit(0);
}

static void await(pid_t child) {
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

/* A compiler that leaves a file for each pack that it links. */
static void use_counting_compiler(void) {
    ql_write_text("counting-cc", "#!/bin/sh\n"
                                 "case \"$*\" in *-shared*) : > linked.$$ ;; esac\n"
                                 "exec cc \"$@\"\n");
    setenv("QLOOM_CC", "./counting-cc", true);
    unsetenv("QLOOM_CFLAGS"); /* they are for another compiler */
}

static size_t packs_linked(void) {
    return ql_count_paths("linked.*");
}

static const char *only_entry(void) {
    glob_t entries;
    ck_assert(glob("cache/*.so", 0, NULL, &entries) == 0 && entries.gl_pathc == 1);
    return entries.gl_pathv[0];
}

static mode_t mode_of(const char *path) {
    struct stat status;
    ck_assert_int_eq(stat(path, &status), 0);
    return status.st_mode & 0777;
}

START_TEST(a_second_process_uses_the_private_cache) {
    umask(0);
    use_counting_compiler();
    await(start_ensuring(UNBUILT));
    await(start_ensuring(UNBUILT ",axis=0"));
    ck_assert_uint_eq(packs_linked(), 1);
    ck_assert_uint_eq(ql_count_paths("cache/*"), 1);
    ck_assert_int_eq(mode_of("cache"), 0700);
    ck_assert_int_eq(mode_of(only_entry()), 0700);
}
END_TEST

START_TEST(another_scheme_or_flag_is_another_entry) {
    await(start_ensuring(UNBUILT));
    await(start_ensuring(UNBUILT ",scale=f16"));
    setenv("QLOOM_CFLAGS", " -O1\t-DUNUSED ", true);
    await(start_ensuring(UNBUILT));
    ck_assert_uint_eq(ql_count_paths("cache/*.so"), 3);
}
END_TEST

START_TEST(built_kernels_need_no_compiler) {
    setenv("QLOOM_CC", "no-such-compiler", true);
    ck_assert_int_eq(ensure("ggml.q4_0"), QL_ENSURED);
    ck_assert_uint_eq(ql_count_paths("cache"), 0);
}
END_TEST

enum { EMPTIED, TRUNCATED, ONE_BIT_FLIPPED, WRITABLE_BY_OTHERS, A_LINK, ANOTHER_ENTRY, DAMAGES };

static void damage(const char *path, int kind) {
    size_t size;
    char *bytes = ql_slurp(path, &size);
    if (kind == EMPTIED) size = 0;
    if (kind == TRUNCATED) size /= 2;
    if (kind == ONE_BIT_FLIPPED) bytes[size / 2] ^= 1;
    ck_assert(ql_replace_file(path, bytes, size, 0700, NULL));
    if (kind == WRITABLE_BY_OTHERS) ck_assert_int_eq(chmod(path, 0777), 0);
    if (kind == A_LINK) ck_assert(rename(path, "moved") == 0 && symlink("../moved", path) == 0);
    if (kind != ANOTHER_ENTRY) return;
    ck_assert_int_eq(unlink(path), 0);
    await(start_ensuring(UNBUILT ",scale=f16"));
    ck_assert_int_eq(rename(only_entry(), path), 0);
}

START_TEST(a_damaged_entry_is_rebuilt) {
    use_counting_compiler();
    await(start_ensuring(UNBUILT));
    damage(only_entry(), _i);
    const size_t before = packs_linked();
    ck_assert_int_eq(ensure(UNBUILT), QL_ENSURED);
    ck_assert_uint_eq(packs_linked(), before + 1);
}
END_TEST

START_TEST(processes_fill_one_cache_at_once) {
    enum { PROCESSES = 4 };
    pid_t children[PROCESSES];
    use_counting_compiler();
    for (int i = 0; i < PROCESSES; i++) children[i] = start_ensuring(UNBUILT);
    for (int i = 0; i < PROCESSES; i++) await(children[i]);
    ck_assert_uint_eq(ql_count_paths("cache/*"), 1);

    const size_t before = packs_linked();
    ck_assert_int_eq(ensure(UNBUILT), QL_ENSURED);
    ck_assert_uint_eq(packs_linked(), before);
}
END_TEST

START_TEST(no_compiler_is_told_apart) {
    setenv("QLOOM_CC", "no-such-compiler", true);
    ck_assert_int_eq(ensure(UNBUILT), QL_NO_COMPILER);
    ql_assert_contains(error.message, "no-such-compiler");
    unsetenv("QLOOM_CC");
    unsetenv("CC");
    setenv("PATH", "/no/such/directory", true);
    ck_assert_int_eq(ensure(UNBUILT), QL_NO_COMPILER);
    ql_assert_contains(error.message, "install clang");
}
END_TEST

static const struct {
    const char *script, *message;
} bad_compilers[] = {
    {"#!/bin/sh\necho out of ideas >&2; exit 3\n", "status 3:\nout of ideas"},
    {"#!/bin/sh\nkill -TERM $$\n", "killed by signal"},
    {"#!/bin/sh\n", "wrote nothing"},
    {"#!/bin/sh\nwhile [ $1 != -o ]; do shift; done; echo junk > \"$2\"\n", "cannot load"},
};

START_TEST(a_failing_compiler_leaves_nothing) {
    ql_write_text("bad-cc", bad_compilers[_i].script);
    setenv("QLOOM_CC", "./bad-cc", true);
    ck_assert_int_eq(ensure(UNBUILT), QL_ENSURE_FAILED);
    ql_assert_contains(error.message, bad_compilers[_i].message);
    ck_assert_uint_eq(ql_count_paths("cache/*"), 0);
}
END_TEST

START_TEST(a_cache_that_others_can_write_is_refused) {
    ck_assert(mkdir("cache", 0700) == 0 && chmod("cache", 0777) == 0);
    ck_assert_int_eq(ensure(UNBUILT), QL_ENSURE_FAILED);
    ql_assert_contains(error.message, "chmod 700");
}
END_TEST

START_TEST(an_odd_path_reaches_no_shell) {
    setenv("QLOOM_CACHE", "-a b;$(touch oops)", true);
    ck_assert_msg(ensure(UNBUILT) == QL_ENSURED, "%s", error.message);
    ck_assert_uint_eq(ql_count_paths("-a b*/*.so"), 1);
    ck_assert_uint_eq(ql_count_paths("oops"), 0);
}
END_TEST

START_TEST(only_abandoned_workshops_are_swept) {
    ck_assert(ql_make_directories("cache/qloom-workshop-old", 0700, NULL));
    ck_assert(ql_make_directories("cache/qloom-workshop-busy", 0700, NULL));
    ql_write_text("cache/qloom-workshop-old/log", "");
    ck_assert_int_eq(utimes("cache/qloom-workshop-old", (struct timeval[2]){{0}}), 0);
    ck_assert_int_eq(ensure(UNBUILT), QL_ENSURED);
    ck_assert_uint_eq(ql_count_paths("cache/*-old"), 0);
    ck_assert_uint_eq(ql_count_paths("cache/*-busy"), 1);
}
END_TEST

/* ---- The cache's bounds and keys ---- */

static void add_old_file(const char *name, off_t size, time_t age) {
    ql_write_text(name, "");
    const struct timeval then = {time(NULL) - age, 0};
    ck_assert(truncate(name, size) == 0 && utimes(name, (struct timeval[2]){then, then}) == 0);
}

START_TEST(the_entries_used_longest_ago_go) {
    await(start_ensuring(UNBUILT));
    const char *used_again = only_entry();
    ck_assert_int_eq(utimes(used_again, (struct timeval[2]){{0}}), 0);
    add_old_file("cache/000000000000000a-0000000000000000.so", 6000000, 1000);
    add_old_file("cache/000000000000000b.so", 6000000, 2000);
    add_old_file("cache/mine.so", 6000000, 3000);
    await(start_ensuring(UNBUILT));
    setenv("QLOOM_CACHE_MB", "10", true);
    await(start_ensuring(UNBUILT ",scale=f16"));
    ck_assert_uint_eq(ql_count_paths("cache/000000000000000b*"), 0);
    ck_assert_uint_eq(ql_count_paths(used_again), 1);
    ck_assert_uint_eq(ql_count_paths("cache/*.so"), 4);

    setenv("QLOOM_CACHE_MB", "2G", true);
    ck_assert_int_eq(ensure(UNBUILT ",scale=bf16"), QL_ENSURE_FAILED);
    ql_assert_contains(error.message, "QLOOM_CACHE_MB is '2G'");
}
END_TEST

START_TEST(the_cache_serves_without_a_compiler) {
    setenv("QLOOM_CC", "env cc", true);
    unsetenv("QLOOM_CFLAGS");
    await(start_ensuring(UNBUILT));
    unsetenv("QLOOM_CC");
    unsetenv("CC");
    setenv("PATH", "/no/such/directory", true);
    ck_assert_int_eq(ensure(UNBUILT), QL_ENSURED);
    ck_assert_int_eq(ensure(UNBUILT ",scale=f16"), QL_NO_COMPILER);
}
END_TEST

/* The emulator stands for another machine that shares the cache. */
START_TEST(native_code_is_not_shared_between_cpus) {
#ifdef __x86_64__
    const bool can_emulate = QL_RUN("sh", "-c", "command -v qemu-x86_64").status == 0;
#else
    const bool can_emulate = false;
#endif
    if (!can_emulate || getenv("QLOOM_CFLAGS")) {
        fputs("SKIPPED another CPU: it takes x86-64, qemu-x86_64, and no QLOOM_CFLAGS\n", stderr);
        return;
    }
#define CHECK QL_COMMAND, "check", UNBUILT, "--isa=portable", "--op=unpack", "--type=f32"
    setenv("QLOOM_CFLAGS", _i ? "-mtune=native" : "", true);
    ql_expect(QL_RUN(CHECK), 0, "");
    ql_expect(QL_RUN(CHECK), 0, "");
    ql_expect(QL_RUN("qemu-x86_64", "-cpu", "Nehalem", CHECK), 0, "");
    ck_assert_uint_eq(ql_count_paths("cache/*.so"), _i ? 2 : 1);
}
END_TEST

/* ---- The host's habits ---- */

static const char *const commands[][2] = {
    {"CC", "./my cc"},
    {"QLOOM_CC", "./my cc"},
    {"QLOOM_CC", " ./my cc  -DGIVEN\r"},
    {"CC", "sh cc.sh -DGIVEN"},
};

START_TEST(the_compiler_is_a_command) {
    static const char script[] = "#!/bin/sh\necho \"$1\" > first\nexec cc \"$@\"\n";
    ql_write_text("my cc", script);
    ql_write_text("cc.sh", script);
    unsetenv("QLOOM_CFLAGS");
    setenv("QLOOM_CC", "", true);
    setenv("CC", "no-such-compiler", true);
    setenv(commands[_i][0], commands[_i][1], true);
    ck_assert_msg(ensure(UNBUILT) == QL_ENSURED, "%s", error.message);
    const bool is_given = strstr(commands[_i][1], "-DGIVEN");
    ck_assert_str_eq(QL_RUN("cat", "first").out, is_given ? "-DGIVEN\n" : "-O2\n");
}
END_TEST

static void reap_all(int signal_number) {
    (void)signal_number;
    while (waitpid(-1, NULL, WNOHANG) > 0) continue;
}

START_TEST(the_host_may_ignore_or_reap_its_children) {
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = _i ? reap_all : SIG_IGN}, NULL);
    unsetenv("QLOOM_CFLAGS");
    setenv("QLOOM_CC", "gcc", true);
    ck_assert_msg(ensure(UNBUILT) == QL_ENSURED, "%s", error.message);
    setenv("QLOOM_CC", "gcc -fno-such-flag", true);
    ck_assert_int_eq(ensure(UNBUILT ",scale=f16"), QL_ENSURE_FAILED);
    ql_assert_contains(error.message, "-fno-such-flag");
}
END_TEST

static bool is_given(const char *isa, const char *flag) {
    static ql_c_compiler compiler;
    ck_assert(ql_choose_compiler(&compiler, isa, &error));
    for (int i = 0; i < compiler.word_count; i++)
        if (strcmp(compiler.words[i], flag) == 0) return true;
    return false;
}

START_TEST(the_compiler_gets_the_flags_of_the_isa) {
    ck_assert(is_given("sve", "-msve-vector-bits=256"));
    ck_assert(is_given("rvv-256", "-march=rv64gcv_zvl256b"));
    ck_assert(!is_given("neon-i8mm", "-msve-vector-bits=256"));
}
END_TEST

/* The mount is this process's own, and ends with it. */
START_TEST(a_noexec_cache_works) {
    ck_assert_int_eq(mkdir("cache", 0700), 0);
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("none", "cache", "tmpfs", MS_NOEXEC, "mode=700")) {
        fputs("SKIPPED a noexec cache: this process may not mount one\n", stderr);
        return;
    }
    ck_assert_msg(ensure(UNBUILT) == QL_ENSURED, "%s", error.message);
    ck_assert_msg(ensure(UNBUILT ",scale=f16") == QL_ENSURED, "%s", error.message);
    ck_assert_uint_eq(ql_count_paths("cache/*.so"), 2);
    ck_assert_int_eq(umount2("cache", MNT_DETACH), 0);
}
END_TEST

START_TEST(without_a_home_the_cache_is_temporary) {
    unsetenv("QLOOM_CACHE");
    unsetenv("XDG_CACHE_HOME");
    setenv("HOME", "/dev/null", true);
    setenv("TMPDIR", ".", true);
    setenv("QLOOM_CC", "/usr/bin/cc", true);
    unsetenv("QLOOM_CFLAGS");
    ck_assert_msg(ensure(UNBUILT) == QL_ENSURED, "%s", error.message);
    ck_assert_uint_eq(ql_count_paths("qloom-cache-*/*.so"), 1);
}
END_TEST

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("on_demand");
    TCase *tests = ql_test_case(suite, "on_demand");
    ql_add_sandbox(tests);
    tcase_add_test(tests, a_second_process_uses_the_private_cache);
    tcase_add_test(tests, another_scheme_or_flag_is_another_entry);
    tcase_add_test(tests, built_kernels_need_no_compiler);
    tcase_add_loop_test(tests, a_damaged_entry_is_rebuilt, 0, DAMAGES);
    tcase_add_test(tests, processes_fill_one_cache_at_once);
    tcase_add_test(tests, no_compiler_is_told_apart);
    tcase_add_loop_test(tests, a_failing_compiler_leaves_nothing, 0,
                        sizeof bad_compilers / sizeof *bad_compilers);
    tcase_add_test(tests, a_cache_that_others_can_write_is_refused);
    tcase_add_test(tests, an_odd_path_reaches_no_shell);
    tcase_add_test(tests, only_abandoned_workshops_are_swept);
    tcase_add_test(tests, the_entries_used_longest_ago_go);
    tcase_add_test(tests, the_cache_serves_without_a_compiler);
    tcase_add_loop_test(tests, native_code_is_not_shared_between_cpus, 0, 2);
    tcase_add_loop_test(tests, the_compiler_is_a_command, 0, sizeof commands / sizeof *commands);
    tcase_add_loop_test(tests, the_host_may_ignore_or_reap_its_children, 0, 2);
    tcase_add_test(tests, a_noexec_cache_works);
    tcase_add_test(tests, the_compiler_gets_the_flags_of_the_isa);
    tcase_add_test(tests, without_a_home_the_cache_is_temporary);
    return suite;
}
