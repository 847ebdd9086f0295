/* The results, as a table on standard output and as JSON. */
#include <math.h>
#include <string.h>

#include "bench.h"

typedef enum target_result { MET, MISSED, UNMEASURED, VERDICTS } target_result;

static const char *const VERDICT_NAMES[VERDICTS] = {"met", "MISSED", "not measured"};

static struct {
    json_t *root, *cases;
    json_t *targets; /* of the last case */
    size_t tally[VERDICTS];
} report;

static void find_cpu_name(char *name, size_t capacity) {
    char line[QL_MAX_NAME];
    snprintf(name, capacity, "unknown CPU");
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (!file) return;
    while (fgets(line, sizeof line, file)) {
        const char *colon = strstr(line, ": ");
        if (colon && strncmp(line, "model name", strlen("model name")) == 0)
            snprintf(name, capacity, "%.*s", (int)strcspn(colon + 2, "\n"), colon + 2);
    }
    fclose(file);
}

/* JSON has no NaN, and Jansson turns it into NULL, which "o*" leaves out. */
static json_t *contender_json(const ql_contender *c) {
    return json_pack("{ss sf ss so* so*}", "name", c->name, "rate", ql_rate(c), "unit", c->unit,
                     "gb_per_second",
                     json_real(c->bytes ? 1e-9 * c->bytes / c->timed.seconds : NAN), "error",
                     json_real(c->error));
}

static void print_contender(const ql_contender *c, const ql_contender *first) {
    printf("  %-34s %8.2f %-8s", c->name, ql_rate(c), c->unit);
    if (c != first && strcmp(c->unit, first->unit) == 0)
        printf(" %6.2fx", ql_rate(first) / ql_rate(c));
    else
        printf(" %7s", "");
    if (c->bytes) printf(" %6.1f GB/s", 1e-9 * c->bytes / c->timed.seconds);
    if (!isnan(c->error)) printf("  error %.3g", c->error);
    putchar('\n');
}

void ql_report_begin(const char *benchmark) {
    char cpu[QL_MAX_NAME];
    find_cpu_name(cpu, sizeof cpu);
    report.cases = json_array();
    report.root = json_pack("{ss ss ss so}", "benchmark", benchmark, "qloom", qloom_version(),
                            "cpu", cpu, "cases", report.cases);
    printf("%s on %s. A ratio is the first line's speed over that line's.\n", benchmark, cpu);
}

void ql_report_race(const ql_race *race, bool shown) {
    json_t *contenders = json_array();
    if (shown) printf("\n%s\n", race->name);
    for (size_t i = 0; i < race->count; i++) {
        json_array_append_new(contenders, contender_json(&race->contender[i]));
        if (shown) print_contender(&race->contender[i], race->contender);
    }
    report.targets = json_array();
    json_array_append_new(report.cases, json_pack("{ss so so}", "name", race->name, "contenders",
                                                  contenders, "targets", report.targets));
    fflush(stdout);
}

void ql_report_target(const char *text, double ratio, double needed, bool shown) {
    const target_result measured = ratio >= needed ? MET : MISSED;
    const target_result outcome = isnan(ratio) ? UNMEASURED : measured;
    report.tally[outcome]++;
    json_array_append_new(report.targets,
                          json_pack("{ss so* sf so*}", "name", text, "ratio", json_real(ratio),
                                    "needed", needed, "met",
                                    outcome == UNMEASURED ? NULL : json_boolean(outcome == MET)));
    if (shown && outcome != UNMEASURED)
        printf("  %-6s  %s: %.2f, target %.2f\n", VERDICT_NAMES[outcome], text, ratio, needed);
}

void ql_report_lead(const ql_race *race, const char *rival, double needed) {
    char text[QL_MAX_NAME];
    snprintf(text, sizeof text, "speed over %s", rival);
    ql_report_target(text, ql_rate(ql_fastest(race, "qloom")) / ql_rate(ql_fastest(race, rival)),
                     needed, true);
}

void ql_report_end(const char *json_path) {
    if (json_array_size(report.cases) == 0) ql_die("no case matches the filters; see --help");
    printf("\nTargets:");
    for (int v = 0; v < VERDICTS; v++)
        printf(" %zu %s%s", report.tally[v], VERDICT_NAMES[v], v + 1 < VERDICTS ? "," : ".\n");
    if (json_path &&
        json_dump_file(report.root, json_path, JSON_INDENT(1) | JSON_REAL_PRECISION(4)))
        ql_die("cannot write %s", json_path);
    json_decref(report.root);
}
