/* Messages and JSON reports. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/cli.h"

static void say(const char *prefix, const char *format, va_list values) {
    fflush(stdout); /* keeps the order when both streams go to one place */
    fputs(prefix, stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
}

void ql_warn(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("qloom: warning: ", format, values);
    va_end(values);
}

int ql_complain(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("qloom: ", format, values);
    va_end(values);
    return QL_EXIT_FAILURE;
}

int ql_bad_usage(const ql_arguments *arguments, const char *format, ...) {
    const ql_command *command = arguments->command;
    va_list values;
    va_start(values, format);
    say("qloom: ", format, values);
    va_end(values);
    const char joint = command->is_program ? '-' : ' ';
    fprintf(stderr, "usage: qloom%c%s %s\nSee `qloom%c%s --help`.\n", joint, command->name,
            command->synopsis, joint, command->name);
    return QL_EXIT_USAGE;
}

int ql_print_json(json_t *report) {
    if (!report) return ql_complain("cannot make the JSON report: a name is not valid UTF-8");
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(report);
    return QL_EXIT_OK;
}
