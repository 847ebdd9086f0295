/* A command that cannot finish leaves its output as it found it, and nothing beside it. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for F_NOTIFY */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"
#include "generator/generate.h"

enum { MOST_WORDS = 12 };
#define COMMAND(...)                                                                               \
    { QL_COMMAND, __VA_ARGS__ }

/* Each writes out/kernels.c, which has more than 1 kB, and perhaps other files beside it. */
#define OUTPUT "out/kernels.c"
#define PRECIOUS QL_GENERATED_MARK ", and precious" /* so that gen would replace it */
static const char *const commands[][MOST_WORDS] = {
    COMMAND("quantize", "in", "-s", "ggml.q4_0", "-q", "-o", OUTPUT),
    COMMAND("dequantize", "quantized", "-q", "-o", OUTPUT),
    COMMAND("repack", "quantized", "-o", OUTPUT),
    COMMAND("explore", "in", "ggml.q4_0", "--plot", OUTPUT),
    COMMAND("gen", "ggml.q4_0", "--op=quantize", "--type=f32", "-o", "out"),
};

static void prepare(void) {
    put_samples("in", (sample[]){{"w", "F32", SHAPE(64, 64)}, {0}});
    QLOOM(0, "quantize", "in", "-s", "ggml.q4_0", "-o", "quantized");
    ck_assert_int_eq(mkdir("out", 0700), 0);
    ql_write_text(OUTPUT, PRECIOUS);
}

static void assert_untouched(void) {
    ck_assert_str_eq(QL_RUN("ls", "-A", "out").out, "kernels.c\n");
    ck_assert_str_eq(QL_RUN("cat", OUTPUT).out, PRECIOUS);
}

/* No file can grow past that many bytes, which the shell counts in blocks. */
static ql_outcome run_with_room(off_t bytes, const char *const *words) {
    char script[64];
    snprintf(script, sizeof script, "ulimit -f %ld && exec \"$@\"", (long)bytes / 512);
    const char *line[4 + MOST_WORDS] = {"sh", "-c", script, "sh"};
    for (int i = 0; words[i]; i++) line[4 + i] = words[i];
    return ql_run_program(line);
}

/* The first run fills the cache, and gives the size that the second has no room for. */
START_TEST(a_full_disk) {
    ql_expect(ql_run_program(commands[_i]), 0, "");
    struct stat whole;
    ck_assert_int_eq(stat(OUTPUT, &whole), 0);
    ql_expect(QL_RUN("sh", "-c", "rm out/*"), 0, "");
    ql_write_text(OUTPUT, PRECIOUS);
    ql_expect(run_with_room(whole.st_size * 3 / 4, commands[_i]), 1, "File too large");
    assert_untouched();
}

/* LLVM's OpenMP, which OpenBLAS starts as it loads, needs 1024 bytes in /dev/shm. */
enum { LITTLE_ROOM = 1024 };

START_TEST(a_full_disk_leaves_no_new_directory) {
    ql_expect(run_with_room(LITTLE_ROOM, (const char *[]){QL_COMMAND, "gen", "bits=4", "--op=pack",
                                                          "-o", "new", NULL}),
              1, "File too large");
    ql_expect(
        run_with_room(LITTLE_ROOM, (const char *[]){QL_COMMAND, "tune", "bits=4", "--op=quantize",
                                                    "--emit", "-o", "new", NULL}),
        1, "File too large");
    ck_assert_uint_eq(ql_count_paths("new"), 0);
}

START_TEST(a_source_is_not_replaced_without_its_header) {
    ck_assert_int_eq(mkdir("out/kernels.h", 0700), 0);
    ql_expect(ql_run_program(commands[COUNT(commands) - 1]), 1, "kernels.h is not a file");
    ck_assert_int_eq(rmdir("out/kernels.h"), 0);
    assert_untouched();
}

#ifdef F_NOTIFY
/* The kernel sends the signal at the command's first write in the directory. */
START_TEST(an_interrupt) {
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGINT, SIG_DFL);
        const int directory = open("out", O_RDONLY);
        if (freopen("log", "w", stdout) && dup2(STDOUT_FILENO, STDERR_FILENO) >= 0 &&
            fcntl(directory, F_SETSIG, SIGINT) == 0 && fcntl(directory, F_NOTIFY, DN_MODIFY) == 0)
            execv(QL_COMMAND, (char *const *)commands[_i]);
        _exit(EXIT_FAILURE);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT, "wait status %d", status);
    if (strcmp(commands[_i][1], "gen") != 0) {
        assert_untouched();
        return;
    }
    /* With its files already in memory, it finishes them first. */
    QLOOM(0, "gen", "ggml.q4_0", "--op=quantize", "--type=f32", "-o", "whole");
    ql_expect(QL_RUN("diff", "-r", "out", "whole"), 0, "");
}
#endif

START_TEST(a_failing_compiler) {
    QLOOM(0, "quantize", "in", "-s", "bits=5,block=16", "--isa=interpreter", "-o", "rare");
    ql_write_text("broken-cc", "#!/bin/sh\necho out of order\nexit 3\n");
    setenv("QLOOM_CC", "./broken-cc", 1);
    ql_expect(QL_QLOOM("repack", "rare", "-o", OUTPUT), 1, "out of order");
    ql_expect(QL_QLOOM("tune", "bits=5,block=16", "--op=quantize", "-o", OUTPUT), 1,
              "out of order");
    assert_untouched();
    ql_expect(QL_QLOOM("dequantize", "rare", "-o", "back"), 0, "using the interpreter");
    assert_converted(open_model("rare")->weights, open_model("back")->weights);
    ck_assert_uint_eq(ql_count_paths("cache/*.so") + ql_count_paths("cache/*workshop*"), 0);
}

/* Renaming over either would destroy it. */
START_TEST(a_link_is_followed_and_a_pipe_refused) {
    ck_assert(symlink(OUTPUT, "link") == 0 && mkfifo("pipe", 0600) == 0);
    QLOOM(0, "explore", "in", "ggml.q4_0", "--plot", "link");
    ql_assert_contains(QL_RUN("cat", OUTPUT).out, "<svg");
    ql_assert_contains(QLOOM(1, "explore", "in", "ggml.q4_0", "--plot", "pipe"), "is a pipe");
}

START_TEST(a_dangling_link_is_followed) {
    ck_assert_int_eq(symlink("new", "out/link"), 0);
    QLOOM(0, "quantize", "in", "-s", "ggml.q4_0", "-o", "out/link");
    ql_expect(QL_RUN("cmp", "out/new", "quantized"), 0, "");
}

static const char *const overwriters[][MOST_WORDS] = {
    COMMAND("quantize", "in", "-s", "bits=8", "-c", "text", "-o", "link"),
    COMMAND("quantize", "in", "--plan", "link", "-o", "text"),
    COMMAND("plan", "in", "-s", "bits=8", "-c", "text", "-o", "./text"),
    COMMAND("explore", "in", "-c", "text", "--plot", "text"),
    COMMAND("tune", "-c", "text", "-o", "text"),
    COMMAND("gen", "bits=8", "--profile", "text", "-o", "text"),
};

START_TEST(a_file_that_is_read_is_not_written) {
    ql_write_text("text", "ggml.q4_0\n");
    ck_assert_int_eq(symlink("text", "link"), 0);
    ql_expect(ql_run_program(overwriters[_i]), 1, "would overwrite");
    ck_assert_str_eq(QL_RUN("cat", "text").out, "ggml.q4_0\n");
}

Suite *ql_test_suite(void) {
    Suite *suite = suite_create("unfinished");
    TCase *tests = case_in_directory(suite, "outputs");
    tcase_add_checked_fixture(tests, prepare, NULL);
    tcase_add_loop_test(tests, a_full_disk, 0, COUNT(commands));
    tcase_add_test(tests, a_full_disk_leaves_no_new_directory);
    tcase_add_test(tests, a_source_is_not_replaced_without_its_header);
#ifdef F_NOTIFY
    tcase_add_loop_test(tests, an_interrupt, 0, COUNT(commands));
#else
    fputs("SKIPPED: interrupts, which need Linux's F_NOTIFY\n", stderr);
#endif
    tcase_add_test(tests, a_failing_compiler);
    tcase_add_test(tests, a_link_is_followed_and_a_pipe_refused);
    tcase_add_test(tests, a_dangling_link_is_followed);
    tcase_add_loop_test(tests, a_file_that_is_read_is_not_written, 0, COUNT(overwriters));
    return suite;
}
