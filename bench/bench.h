/* What the benchmarks share: their options, races between contenders, and the report. */
#ifndef QL_BENCH_H
#define QL_BENCH_H

#include "cli/cli.h"
#include "measure/timing/buffers.h"
#include "measure/timing/timing.h"

#define QL_COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- main.c ---- */

enum { QL_MAX_PATHS = 4, QL_MAX_NAME = 192 };

typedef struct ql_named_paths {
    struct {
        const char *name, *path;
    } item[QL_MAX_PATHS];
    size_t count;
} ql_named_paths;

typedef struct ql_bench_options {
    char **filters;    /* ends with NULL */
    const char *peers; /* what bench/peers printed; NULL to go without */
    const char *json;
    ql_named_paths libraries, programs;
    int rounds;
} ql_bench_options;

/* Whether each filter, a regular expression, matches a whole word of the case's name. */
bool ql_selected(const ql_bench_options *options, const char *name);

_Noreturn void ql_die(const char *format, ...) QL_PRINTF(1);

/* Like ql_buffer, but does not return without the memory. */
void *ql_need(ql_buffers *buffers, size_t bytes);

void ql_parse_or_die(qloom_scheme *scheme, const char *text);

/* Compiles the f32 kernels that the build lacks. */
void ql_compile_or_die(const qloom_scheme *schemes, size_t count, unsigned ops);

void ql_bench_quantize(const ql_bench_options *options);
void ql_bench_cliff(const ql_bench_options *options);
void ql_bench_maps(const ql_bench_options *options); /* a part of that */
void ql_bench_matmul(const ql_bench_options *options);

/* ---- library.c ---- */

/* Opens `file` in `directory`, or by itself if that is NULL. */
void *ql_open_library(const char *directory, const char *file);

typedef void ql_function(void);

/* NULL if the library has no such function. */
ql_function *ql_find_function(void *library, const char *format, ...) QL_PRINTF(2);

ql_function *ql_need_function(void *library, const char *name);

/* ---- race.c ---- */

enum { QL_MAX_CONTENDERS = 32 };

typedef struct ql_contender {
    char name[QL_MAX_NAME]; /* general words first, as in "ggml repacked gcc" */
    ql_timed timed;
    const char *unit;
    double work;  /* of one run, counted in what the unit has billions of */
    double bytes; /* that one run reads, if that is what bounds it; else 0 */
    double error; /* of its output; NaN if that is not a matter of degree */
} ql_contender;

/* One case. Its first contender is the one that the ratios are about. */
typedef struct ql_race {
    char name[QL_MAX_NAME];
    ql_contender contender[QL_MAX_CONTENDERS];
    size_t count;
} ql_race;

ql_contender *ql_enter(ql_race *race, ql_timed timed, double work, const char *unit,
                       const char *format, ...) QL_PRINTF(5);

void ql_run_race(ql_race *race, ql_effort effort);

double ql_rate(const ql_contender *contender);

/* The fastest whose name begins with `prefix`, or NULL. */
const ql_contender *ql_fastest(const ql_race *race, const char *prefix);

/* ---- report.c: prints as it goes, and keeps the same as JSON ---- */

void ql_report_begin(const char *benchmark);

/* `shown` is false to keep a case out of the table. */
void ql_report_race(const ql_race *race, bool shown);

/* A target of the race reported last. A ratio of NaN was not measured. */
void ql_report_target(const char *text, double ratio, double needed, bool shown);

/* The target that qloom be `needed` times as fast as the fastest named `rival`. */
void ql_report_lead(const ql_race *race, const char *rival, double needed);

void ql_report_end(const char *json_path);

#endif
