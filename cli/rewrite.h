/* What quantize and dequantize share: each decides what becomes of every weight of a model, and
 * the rest happens here. */
#ifndef QL_REWRITE_H
#define QL_REWRITE_H

#include "cli/planning.h"
#include "models/folder_write.h"

#define QL_REWRITE_OPTIONS                                                                         \
    {"isa", 0, "ISA", "use this instruction set, or \"interpreter\" (default: the best)"},         \
        QL_OPTION_THREADS, {"quiet", 'q', NULL, "print only warnings and errors"}, QL_OPTION_JSON

/* How one weight of the output comes about. */
typedef struct ql_step {
    const ql_weight *source;
    const ql_tensor *gains; /* as in ql_converter */
    const char *note;       /* why it is copied, or how it departs from what was asked; or NULL */
    bool is_weighed, is_fed_back; /* by --importance, and by its covariances */
    ql_conversion outcome;
} ql_step;

typedef struct ql_rewrite {
    /* The command fills in these. */
    const ql_arguments *arguments;
    qloom_op op;
    const ql_dtype *dtype;     /* to decode to; NULL for each weight's own */
    const ql_catalog *catalog; /* for quantizing, as are the next two */
    ql_model_plan plan;
    char *chosen_plan;         /* its text, if a budget chose it; the command frees it */
    ql_tensor_file importance; /* has no path unless it is opened */

    const char *path; /* of the output: its file, or its folder */
    ql_model input, output;
    ql_step *steps;    /* one for each weight of the output */
    json_t *unmatched; /* globs that matched no tensor */
    qloom_error error;
} ql_rewrite;

/* Turns the operand into what --output names, and returns the exit status. `decide` calls
 * ql_rewrite_add for each weight that the output is to have, or fills in the error. */
int ql_run_rewrite(ql_rewrite *rewrite, bool (*decide)(ql_rewrite *rewrite));

bool ql_rewrite_add(ql_rewrite *rewrite, const ql_weight *source, ql_weight weight,
                    const char *note);

void ql_warn_of_interpreter(const qloom_error *cause);

/* ---- progress.c ---- */

/* Redraws one line on a terminal, or does nothing. */
void ql_show_progress(const ql_rewrite *rewrite, size_t index, double fraction);
void ql_clear_progress(void);

void ql_show_step(const ql_rewrite *rewrite, size_t index);
void ql_show_summary(const ql_rewrite *rewrite, double seconds);
json_t *ql_rewrite_report(const ql_rewrite *rewrite, double seconds);

#endif
