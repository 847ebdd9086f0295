/* What the commands that read a model share: the options that choose its tensors and schemes. */
#ifndef QL_PLANNING_H
#define QL_PLANNING_H

#include "cli/cli.h"
#include "models/survey.h"

#define QL_MODEL_HELP "IN is a model's folder, a .safetensors or its index, a .gguf or a .npy.\n\n"

// clang-format off
#define QL_PLAN_OPTIONS \
    {"scheme", 's', "SCHEME", "the scheme for most weights, or a mix such as q4_k_m"}, \
    {"tensor", 0, "GLOB=SCHEME", "another scheme for these tensors; the last match wins"}, \
    {"include", 0, "GLOB", "quantize only these tensors; may be repeated"}, \
    {"exclude", 0, "GLOB", "keep these tensors as they are; may be repeated"}, \
    {"plan", 0, "FILE", "follow a plan from `qloom plan -o`, in place of those four"}, \
    {"catalog", 'c', "FILE", "read presets from FILE; may be repeated"}
#define QL_OPTION_IMPORTANCE \
    {"importance", 0, "FILE", "weigh errors by the statistics in FILE, such as an imatrix"}
// clang-format on

/* Opens --importance, if it is given. The file must be closed either way. */
bool ql_open_importance(const ql_arguments *arguments, ql_tensor_file *file, qloom_error *error);

/* Checks those options, and reads the catalogs. Returns an exit status, having reported why. */
int ql_read_plan_options(const ql_arguments *arguments, ql_catalog *catalog);

/* Decides a survey as they ask, and says once for each scheme which rows it did not fit. */
bool ql_plan_as_asked(const ql_arguments *arguments, const ql_catalog *catalog, ql_model_plan *plan,
                      qloom_error *error);

/* As ql_print_plan prints it, to free. */
char *ql_plan_text(const ql_model_plan *plan);

/* Whether any value of a repeated option matches. */
bool ql_option_matches(const ql_arguments *arguments, const char *option, const char *name);

/* Warns of each option's GLOB that matches no weight, and returns the list of them. */
json_t *ql_unmatched_globs(const ql_arguments *arguments, const ql_model *model);

/* As in "tensor 'w' and 180 more". */
ql_label ql_name_tensors(const char *first, size_t count);

#endif
