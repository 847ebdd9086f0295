/* The qloom command: finds the subcommand and runs it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "models/memory.h"

/* X(name) for each `const ql_command ql_name_command`, in the order that --help lists them. */
// clang-format off
#define COMMANDS(X) \
    /* schemes and kernels */ \
    X(list) X(show) X(gen) X(check) \
    \
    /* timing */ \
    X(bench) X(tune) \
    \
    /* files */ \
    X(plan) X(quantize) X(dequantize) X(repack) X(explore)

// clang-format on

#define DECLARE(name) extern const ql_command ql_##name##_command;
#define ADDRESS(name) &ql_##name##_command,
COMMANDS(DECLARE)
static const ql_command *const commands[] = {COMMANDS(ADDRESS) NULL};

static void print_help(FILE *stream) {
    fputs("usage: qloom COMMAND [ARGUMENT...]\n\n"
          "A compiler for quantization kernels.\n\ncommands:\n",
          stream);
    for (const ql_command *const *command = commands; *command; command++)
        fprintf(stream, "  %-12s%s\n", (*command)->name, (*command)->summary);
    fputs("\nA scheme is a preset such as ggml.q4_0, or keys such as bits=3,block=48,scale=f16.\n"
          "`qloom COMMAND --help` describes a command; `qloom --version` prints the version.\n",
          stream);
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return QL_EXIT_USAGE;
    }
    const char *name = argv[1];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_help(stdout);
        return QL_EXIT_OK;
    }
    if (strcmp(name, "--version") == 0) {
        puts("qloom " QLOOM_VERSION);
        return QL_EXIT_OK;
    }
    for (const ql_command *const *command = commands; *command; command++)
        if (strcmp(name, (*command)->name) == 0)
            return ql_run_command(*command, argc - 1, argv + 1);
    ql_complain("unknown command '%s'\n", name);
    print_help(stderr);
    return QL_EXIT_USAGE;
}

int main(int argc, char **argv) {
    json_set_alloc_funcs(ql_allocate, free); /* so that building JSON cannot fail unseen */
    const int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return ql_complain("cannot write to standard output: %s", strerror(errno));
    return status;
}
