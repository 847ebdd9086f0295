/* What the parts of qloom tune share. */
#ifndef QL_CLI_TUNE_H
#define QL_CLI_TUNE_H

#include "cli/cli.h"
#include "measure/tune/tune.h"

/* The kernels that tuning runs. */
ql_request ql_kernels_to_tune(const ql_tune_request *request);

/* Writes the sources of a program that tunes as the request says. Returns an exit status. */
int ql_emit_tuner(const ql_tune_request *request, const char *directory);

#endif
