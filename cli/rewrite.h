/* What quantize and dequantize share: each decides what becomes of every weight of a file, and
 * the rest happens here. */
#ifndef QL_REWRITE_H
#define QL_REWRITE_H

#include "cli/cli.h"
#include "models/convert.h"
#include "models/plan/plan.h"

#define QL_REWRITE_OPTIONS                                                                         \
    {"isa", 0, "ISA", "use this instruction set, or \"interpreter\" (default: the best)"},         \
        QL_OPTION_THREADS, {"quiet", 'q', NULL, "print only warnings and errors"}, QL_OPTION_JSON

/* How one weight of the output comes about. */
typedef struct ql_step {
    const ql_weight *source;
    const char *note; /* why it is copied, or how it departs from what was asked; or NULL */
    ql_conversion outcome;
} ql_step;

typedef struct ql_rewrite {
    const ql_arguments *arguments;
    qloom_op op;
    ql_model input, output;
    ql_tensor_file importance; /* has no path unless the planner opens it */
    ql_step *steps;            /* one for each weight of the output */
    json_t *unmatched;         /* globs that matched no tensor */
    qloom_error error;
} ql_rewrite;

/* Calls ql_rewrite_add for each weight that the output is to have, or fills in the error. */
typedef bool ql_planner(ql_rewrite *rewrite, void *context);

/* Turns the operand into the file that --output names. Returns the exit status. */
int ql_run_rewrite(const ql_arguments *arguments, qloom_op op, ql_planner *plan, void *context);

/* Gives the source's name and shape to a weight of that dtype and scheme, which may be NULL. */
bool ql_rewrite_add(ql_rewrite *rewrite, const ql_weight *source, const ql_dtype *dtype,
                    const ql_file_scheme *scheme, const char *note);

/* Whether any value of a repeated option matches. */
bool ql_option_matches(const ql_arguments *arguments, const char *option, const char *name);

/* Warns about a glob, or about each value of an option, that matches no weight of the input. */
bool ql_glob_finds_weight(const ql_model *input, const char *option, const char *glob);
void ql_check_glob(ql_rewrite *rewrite, const char *option, const char *glob);
void ql_check_globs(ql_rewrite *rewrite, const char *option);

/* ---- progress.c ---- */

/* Redraws one line on a terminal, or does nothing. */
void ql_show_progress(const ql_rewrite *rewrite, size_t index, double fraction);
void ql_clear_progress(void);

void ql_show_step(const ql_rewrite *rewrite, size_t index);
void ql_show_summary(const ql_rewrite *rewrite, double seconds);
json_t *ql_rewrite_report(const ql_rewrite *rewrite, double seconds);

#endif
