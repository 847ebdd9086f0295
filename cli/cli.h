/* What the subcommands share. Each is one ql_command, listed in main.c. */
#ifndef QL_CLI_H
#define QL_CLI_H

#include <jansson.h>
#include <stdbool.h>

#include "generator/catalog.h"
#include "generator/on_demand.h"

enum { QL_EXIT_OK, QL_EXIT_FAILURE /* bad input, or a failed check */, QL_EXIT_USAGE };

/* ---- options.c ---- */

typedef struct ql_command_option {
    const char *name;  /* without dashes; NULL ends a list */
    char letter;       /* or 0 */
    const char *value; /* what --help calls its value, or NULL; one like "OP,..." is a list */
    const char *help;
} ql_command_option;

#define QL_OPTION_JSON                                                                             \
    { "json", 0, NULL, "print the report as JSON" }
#define QL_OPTION_THREADS                                                                          \
    { "threads", 't', "N", "use N threads (default: one for each core)" }
#define QL_OPTION_CATALOG                                                                          \
    { "catalog", 'c', "FILE", "read schemes and presets from FILE; may be repeated" }

#define QL_OPTION_ISA                                                                              \
    { "isa", 0, "ISA", "the instruction set (default: native); see `qloom list`" }
#define QL_OPTION_OP                                                                               \
    { "op", 0, "OP,...", "only these operations, such as quantize,dequantize" }
#define QL_OPTION_TYPE                                                                             \
    { "type", 0, "TYPE,...", "only these float types: f32, f16, bf16" }

typedef struct ql_arguments ql_arguments;

enum { QL_ANY_NUMBER = 1 << 30 };

typedef struct ql_command {
    const char *name;
    const char *synopsis;    /* what follows the name in the usage line */
    const char *summary;     /* one line, for `qloom --help` */
    const char *description; /* whole lines, examples included */
    const ql_command_option *options;
    bool is_program; /* it is qloom-NAME, not a part of qloom */
    int min_operands, max_operands;
    int (*run)(const ql_arguments *arguments); /* returns the exit status */
} ql_command;

typedef struct ql_setting {
    const ql_command_option *option;
    const char *value;
} ql_setting;

struct ql_arguments {
    const ql_command *command;
    char **operands;
    int operand_count;
    ql_setting *settings; /* in the order given */
    int setting_count;
};

/* Parses argv, whose first word is the command's name, answers --help, and runs the command. */
int ql_run_command(const ql_command *command, int argc, char **argv);

bool ql_flag(const ql_arguments *arguments, const char *name);

/* The last value given for an option, or `fallback`. */
const char *ql_value(const ql_arguments *arguments, const char *name, const char *fallback);

/* The values of a repeated option, or the items of its lists; NULL past the last. */
const char *ql_nth_value(const ql_arguments *arguments, const char *name, int index);

/* Leaves `value` alone if the option is absent. Returns false after reporting bad usage. */
bool ql_integer(const ql_arguments *arguments, const char *name, int64_t least, int64_t most,
                int64_t *value);

/* ---- report.c: messages go to standard error, and get a prefix and a newline ---- */

#define QL_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

void ql_warn(const char *format, ...) QL_PRINTF(1);

/* Returns QL_EXIT_FAILURE. */
int ql_complain(const char *format, ...) QL_PRINTF(1);

/* Points to --help, and returns QL_EXIT_USAGE. */
int ql_bad_usage(const ql_arguments *arguments, const char *format, ...) QL_PRINTF(2);

/* Prints the report to standard output and releases it. Returns an exit status. */
int ql_print_json(json_t *report);

/* ---- selection.c: what to work on. These return an exit status, having reported why. ---- */

/* Reads each --catalog. The caller frees the catalog whatever happens. */
int ql_read_catalogs(const ql_arguments *arguments, ql_catalog *catalog);

/* The same, and adds the operands. It is bad usage to end up with no scheme. */
int ql_select_schemes(const ql_arguments *arguments, ql_catalog *catalog);

/* --op and --type as sets of bits; everything if absent. */
int ql_select_kernels(const ql_arguments *arguments, unsigned *ops, unsigned *types);

/* The name itself, or for "native" the best usable ISA; NULL after reporting that there is none. */
const char *ql_meant_isa(const char *name);

/* ql_ensure_kernels for a whole catalog, on each of the ISAs. It reports nothing. */
ql_ensured ql_ensure_catalog(const ql_catalog *catalog, unsigned ops, unsigned types,
                             const char *const *isas, size_t isa_count, qloom_error *error);

/* ---- threads.c ---- */

/* A parallel-for on OpenMP. The count is the whole process's; 0 leaves it at one for each core. */
qloom_parallel ql_openmp(int threads);

/* The same, as --threads asks. Returns false after reporting bad usage. */
bool ql_threads(const ql_arguments *arguments, qloom_parallel *parallel);

#endif
