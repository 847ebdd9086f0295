/* Contenders that take turns at the same work. */
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "bench.h"

ql_contender *ql_enter(ql_race *race, ql_timed timed, double work, const char *unit,
                       const char *format, ...) {
    if (race->count == QL_MAX_CONTENDERS) ql_die("%s has too many contenders", race->name);
    ql_contender *contender = &race->contender[race->count++];
    *contender = (ql_contender){.timed = timed, .unit = unit, .work = work, .error = NAN};
    va_list values;
    va_start(values, format);
    vsnprintf(contender->name, sizeof contender->name, format, values);
    va_end(values);
    return contender;
}

void ql_run_race(ql_race *race, ql_effort effort) {
    ql_timed timed[QL_MAX_CONTENDERS];
    for (size_t i = 0; i < race->count; i++) timed[i] = race->contender[i].timed;
    ql_time(timed, race->count, effort);
    for (size_t i = 0; i < race->count; i++) race->contender[i].timed = timed[i];
}

double ql_rate(const ql_contender *contender) {
    return contender ? 1e-9 * contender->work / contender->timed.seconds : NAN;
}

const ql_contender *ql_fastest(const ql_race *race, const char *prefix) {
    const ql_contender *fastest = NULL;
    for (const ql_contender *c = race->contender; c < race->contender + race->count; c++)
        if (strncmp(c->name, prefix, strlen(prefix)) == 0 &&
            (!fastest || ql_rate(c) > ql_rate(fastest)))
            fastest = c;
    return fastest;
}
