/* The benchmarks' command line. bench/run builds this program and calls it. */
#include <getopt.h>
#include <regex.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "generator/on_demand.h"

enum { DEFAULT_ROUNDS = 7, MAX_ROUNDS = 1000 };

static const char HELP[] =
    "usage: bench/run [quantize|cliff|matmul] [OPTION...] [FILTER...]\n\n"
    "Runs one benchmark, or all three. A case runs if every filter, a regular expression,\n"
    "matches a whole word of its name: bench/run matmul 'q4_0|q8_0' m=512 k=4096 repacked\n\n"
    "  --no-peers           leave out ggml and ONNX Runtime\n"
    "  --library NAME=PATH  matmul: add a prebuilt ggml-style shared library\n"
    "  --program NAME=PATH  matmul: add a program that prints its own figures as JSON\n"
    "  --rounds N           keep the best of N rounds (default: 7)\n"
    "  --json FILE          write the results there (default: build/bench/BENCHMARK.json)\n";

void ql_die(const char *format, ...) {
    char message[2 * sizeof(qloom_error)];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    exit(ql_complain("%s", message));
}

void *ql_need(ql_buffers *buffers, size_t bytes) {
    void *buffer = ql_buffer(buffers, bytes);
    if (!buffer) ql_die("out of memory for %zu bytes", bytes);
    return buffer;
}

void ql_parse_or_die(qloom_scheme *scheme, const char *text) {
    qloom_error error;
    if (qloom_scheme_parse(scheme, text, &error)) ql_die("%s: %s", text, error.message);
}

void ql_compile_or_die(const qloom_scheme *schemes, size_t count, unsigned ops) {
    qloom_error error;
    const ql_ensured result = ql_ensure_kernels(schemes, count, ops, 1U << QLOOM_F32, NULL, &error);
    if (result == QL_NO_COMPILER) ql_warn("%s", error.message);
    if (result == QL_ENSURE_FAILED) ql_die("%s", error.message);
}

static bool has_word(const char *name, const char *filter) {
    char pattern[2 * QL_MAX_NAME];
    regex_t word;
    snprintf(pattern, sizeof pattern, "(^|[ ,])(%s)($|[ ,])", filter);
    if (regcomp(&word, pattern, REG_EXTENDED | REG_NOSUB | REG_ICASE) != 0)
        ql_die("the filter '%s' is not a regular expression such as 'q4_0|q8_.'", filter);
    const bool found = regexec(&word, name, 0, NULL, 0) == 0;
    regfree(&word);
    return found;
}

bool ql_selected(const ql_bench_options *options, const char *name) {
    for (char **filter = options->filters; *filter; filter++)
        if (!has_word(name, *filter)) return false;
    return true;
}

static void add_path(ql_named_paths *paths, char *text) {
    char *equals = strchr(text, '=');
    if (!equals) ql_die("'%s' is not NAME=PATH", text);
    if (paths->count == QL_MAX_PATHS) ql_die("give at most %d paths of a kind", QL_MAX_PATHS);
    *equals = '\0';
    paths->item[paths->count].name = text;
    paths->item[paths->count++].path = equals + 1;
}

static int parse_rounds(const char *text) {
    char *end = NULL;
    const long rounds = strtol(text, &end, 10);
    if (*end || rounds < 1 || rounds > MAX_ROUNDS)
        ql_die("--rounds takes a number from 1 to %d, not '%s'", MAX_ROUNDS, text);
    return (int)rounds;
}

_Noreturn static void show_help(FILE *stream, int status) {
    fputs(HELP, stream);
    exit(status);
}

static ql_bench_options parse_options(int argc, char **argv) {
    static const struct option known[] = {
        {"peers", required_argument, NULL, 'p'},   {"no-peers", no_argument, NULL, 'n'},
        {"library", required_argument, NULL, 'l'}, {"program", required_argument, NULL, 'x'},
        {"rounds", required_argument, NULL, 'r'},  {"json", required_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},          {NULL, 0, NULL, 0},
    };
    ql_bench_options options = {.rounds = DEFAULT_ROUNDS};
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (letter) {
        case 'p': options.peers = optarg; break;
        case 'n': options.peers = NULL; break;
        case 'l': add_path(&options.libraries, optarg); break;
        case 'x': add_path(&options.programs, optarg); break;
        case 'r': options.rounds = parse_rounds(optarg); break;
        case 'j': options.json = optarg; break;
        case 'h': show_help(stdout, QL_EXIT_OK);
        default: show_help(stderr, QL_EXIT_USAGE);
        }
    }
    if (optind == argc) show_help(stderr, QL_EXIT_USAGE);
    options.filters = argv + optind + 1;
    return options;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(const ql_bench_options *options);
    } benchmarks[] = {
        {"quantize", ql_bench_quantize}, {"cliff", ql_bench_cliff}, {"matmul", ql_bench_matmul}};

    const ql_bench_options options = parse_options(argc, argv);
    for (size_t i = 0; i < QL_COUNT(benchmarks); i++) {
        if (strcmp(argv[optind], benchmarks[i].name) != 0) continue;
        ql_report_begin(benchmarks[i].name);
        benchmarks[i].run(&options);
        ql_report_end(options.json);
        return QL_EXIT_OK;
    }
    show_help(stderr, QL_EXIT_USAGE);
}
