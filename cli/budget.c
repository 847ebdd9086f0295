/* --bits, --size and --speed: a plan that is chosen by measuring. */
#include "cli/budget.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cli/rewrite.h"
#include "generator/disk.h"
#include "measure/timing/product.h"
#include "models/memory.h"
#include "scheme/scheme.h"

enum { MOST_BATCH = 4096 };

/* ---- Options ---- */

static int count_budgets(const ql_arguments *arguments) {
    return ql_flag(arguments, "bits") + ql_flag(arguments, "size") + ql_flag(arguments, "curve");
}

bool ql_has_budget(const ql_arguments *arguments) {
    return count_budgets(arguments) > 0 || ql_flag(arguments, "speed");
}

/* As in 2.1G, 700MB or 4GiB; NaN if it is no such thing. */
static double bytes_in(const char *text) {
    enum { SPELLINGS = 3 };
    static const char *const units[][SPELLINGS] = {{"", "B", ""},
                                                   {"k", "kB", "KiB"},
                                                   {"M", "MB", "MiB"},
                                                   {"G", "GB", "GiB"},
                                                   {"T", "TB", "TiB"}};
    char *unit;
    const double number = strtod(text, &unit);
    for (size_t power = 0; power < sizeof units / sizeof *units; power++)
        for (int i = 0; i < SPELLINGS; i++)
            if (strcasecmp(unit + (*unit == ' '), units[power][i]) == 0)
                return number * pow(i < 2 ? 1000 : 1024, (double)power);
    return NAN;
}

/* NaN if the option's value is no number. */
static double number_of(const ql_arguments *arguments, const char *name, const char *fallback) {
    char *end;
    const double number = strtod(ql_value(arguments, name, fallback), &end);
    return *end ? NAN : number;
}

int ql_check_budget_options(const ql_arguments *arguments) {
    const double bytes = bytes_in(ql_value(arguments, "size", "1"));
    const double bits = number_of(arguments, "bits", "1"),
                 speed = number_of(arguments, "speed", "1");
    if (ql_flag(arguments, "batch") && !ql_flag(arguments, "speed"))
        return ql_bad_usage(arguments, "--batch goes with --speed");
    if (!ql_has_budget(arguments)) return QL_EXIT_OK;
    if (count_budgets(arguments) > 1)
        return ql_bad_usage(arguments, "give only one of --bits, --size and --curve");
    if (!(bytes >= 1 && bytes < 1e18))
        return ql_bad_usage(arguments, "--size takes bytes, as in 700M, 2.1G or 4GiB");
    if (!(bits > 0 && bits <= 64))
        return ql_bad_usage(arguments, "--bits takes a number up to 64, as in 3.5");
    if (!(speed > 0 && speed < INFINITY))
        return ql_bad_usage(arguments, "--speed takes tokens a second, as in 40");
    if (!ql_integer(arguments, "batch", 1, MOST_BATCH, &(int64_t){0})) return QL_EXIT_USAGE;
    if (!ql_flag(arguments, "importance"))
        return ql_bad_usage(arguments, "a budget needs --importance, from qloom-calibrate or "
                                       "python -m qloom.calibration");
    return QL_EXIT_OK;
}

/* ---- Measuring ---- */

static void announce(const ql_budgeting *job, const char *stage, size_t done, size_t total) {
    if (!ql_flag(job->arguments, "quiet") && isatty(STDERR_FILENO))
        fprintf(stderr, "\r\033[K%s %zu of %zu", stage, done + 1, total);
}

/* Each -s, with its braces expanded; or ggml's types. */
static bool list_candidates(const ql_arguments *arguments, ql_catalog *listed, qloom_error *error) {
    const char *text;
    for (int i = 0; (text = ql_nth_value(arguments, "catalog", i)); i++)
        if (ql_catalog_read(listed, text, error)) return false;
    for (int i = 0; (text = ql_nth_value(arguments, "scheme", i)); i++) {
        const ql_mix *mix;
        if (ql_check_model_scheme(listed, text, &mix, error) && mix)
            return QL_FAILED(error,
                             "a budget makes its own mix; drop -s %s, or list types, as in "
                             "-s 'ggml.q{4,5,6}_k'",
                             text);
        if (ql_catalog_add(listed, text, error)) return false;
    }
    return listed->count > 0 || ql_catalog_add(listed, QL_BUDGET_TYPES, error) == QLOOM_OK;
}

static const ql_plan_scheme *enlist(const ql_budgeting *job, const ql_trials *trials,
                                    const char *text, qloom_error *error) {
    const ql_plan_scheme *scheme = ql_plan_parse(job->plan, text, error);
    if (!scheme) return NULL;
    const ql_format *format = &ql_scheme_of(&scheme->scheme)->format;
    if (job->plan->to_gguf && scheme->ggml_type < 0)
        ql_fail(error, QLOOM_BAD_SCHEME, "GGUF holds only ggml's own types, and %s is none",
                ql_printable(text).text);
    else if (format->blocking == QL_BLOCK_MAP)
        ql_fail(error, QLOOM_BAD_SCHEME, "%s needs a group index; give it block=N",
                ql_printable(text).text);
    else if (format->table_size)
        return ql_fit_codebook(trials, job->model, job->plan, scheme, error);
    else
        return scheme;
    return NULL;
}

static bool make_menus(const ql_budgeting *job, const ql_trials *trials, ql_budget *budget,
                       qloom_error *error) {
    ql_catalog listed = {0};
    bool ok = list_candidates(job->arguments, &listed, error);
    const ql_plan_scheme **schemes = ql_allocate(listed.count * sizeof(ql_plan_scheme *));
    for (size_t i = 0; ok && i < listed.count; i++) {
        announce(job, "preparing scheme", i, listed.count);
        ok = (schemes[i] = enlist(job, trials, listed.entries[i].name, error)) != NULL;
    }
    if (ok) ql_list_offers(budget, job->model, job->plan, schemes, listed.count);
    free((void *)schemes);
    ql_catalog_free(&listed);
    return ok;
}

static bool check_coverage(const ql_budgeting *job, qloom_error *error) {
    const ql_tensor_file *statistics = job->statistics;
    const ql_model_plan *plan = job->plan;
    const char *first = NULL;
    size_t open = 0, missing = 0;
    for (const ql_planned *tensor = plan->tensors; tensor < plan->tensors + plan->count; tensor++) {
        if (!tensor->is_open) continue;
        open++;
        const bool is_multiplied = ql_find_statistic(statistics, tensor->name, QL_SQUARES) != NULL;
        const char *suffix = is_multiplied ? QL_SENSITIVITY : QL_LOOKUP_SENSITIVITY;
        if (!ql_find_statistic(statistics, tensor->name, suffix)) {
            if (missing++ == 0) first = tensor->name;
        } else if (tensor->axis == QL_NO_AXIS) {
            return QL_FILE_FAULT(
                error, job->arguments->operands[0],
                "%s has no known axis of inputs; decide it with --tensor or --exclude",
                ql_name_tensors(tensor->name, 1).text);
        }
    }
    if (!open)
        return QL_FILE_FAULT(error, job->arguments->operands[0],
                             "no tensor is left for a budget to decide; it takes those in float");
    return !first ||
           QL_FILE_FAULT(
               error, statistics->path, "has no sensitivity for %s; %s",
               ql_name_tensors(first, missing).text,
               missing == open
                   ? "a budget needs a file from qloom-calibrate or python -m qloom.calibration"
                   : "decide those with --tensor or --exclude");
}

static bool is_in_play(const ql_model_plan *plan, const ql_budget *budget,
                       const ql_plan_scheme *scheme) {
    for (const ql_planned *tensor = plan->tensors; tensor < plan->tensors + plan->count; tensor++)
        if (!tensor->is_open && tensor->scheme == scheme) return true;
    for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++)
        for (size_t i = 0; i < menu->count; i++)
            if (menu->offers[i].planned.scheme == scheme) return true;
    return false;
}

/* Only a speed cannot do without compiled kernels. */
static bool compile_offers(const ql_budgeting *job, const ql_budget *budget, qloom_error *error) {
    qloom_scheme *schemes = NULL;
    size_t count = 0;
    for (const ql_plan_scheme *scheme = job->plan->schemes; scheme; scheme = scheme->next) {
        if (!is_in_play(job->plan, budget, scheme)) continue;
        schemes = ql_grow(schemes, count, sizeof *schemes);
        schemes[count++] = scheme->scheme;
    }
    const bool is_timed = ql_flag(job->arguments, "speed");
    const unsigned ops = 1U << QLOOM_QUANTIZE | QL_FEEDBACK_OPS | (is_timed ? QL_PRODUCT_OPS : 0);
    qloom_error cause;
    const bool compiled = !count || ql_ensure_kernels(schemes, count, ops, 1U << QLOOM_F32,
                                                      job->isa, &cause) == QL_ENSURED;
    free(schemes);
    if (!compiled && !is_timed) ql_warn_of_interpreter(&cause);
    return compiled || !is_timed || QL_FAILED(error, "--speed needs kernels: %s", cause.message);
}

static bool has_useful_offer(const ql_menu *menu) {
    for (size_t i = 0; i < menu->count; i++)
        if (menu->offers[i].bill.divergence < INFINITY) return true;
    return false;
}

static bool time_offers(const ql_budgeting *job, const ql_trials *trials, ql_budget *budget,
                        qloom_error *error) {
    const char *first = NULL;
    const int64_t batch = (int64_t)number_of(job->arguments, "batch", "1");
    const size_t untimed = ql_time_offers(trials, job->plan, batch, budget, &first);
    for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++)
        if (!has_useful_offer(menu))
            return QL_TENSOR_FAULT(error, job->arguments->operands[0], menu->offers->planned.name,
                                   "none of the schemes both fits it and has a generated product, "
                                   "which --speed needs; list another, or use --exclude");
    if (untimed)
        ql_warn("--speed leaves out %s, for want of a generated product",
                ql_name_tensors(first, untimed).text);
    return true;
}

bool ql_measure_offers(const ql_budgeting *job, ql_budget *budget, qloom_error *error) {
    const qloom_parallel parallel = ql_openmp(0);
    const ql_trials trials = {job->statistics, &parallel, job->isa,
                              !ql_flag(job->arguments, "no-feedback"), job->plan->to_gguf};
    bool ok = check_coverage(job, error) && make_menus(job, &trials, budget, error) &&
              compile_offers(job, budget, error);
    for (size_t i = 0; ok && i < budget->count; i++) {
        announce(job, "trying schemes on tensor", i, budget->count);
        ok = ql_try_offers(&trials, &job->model->weights[budget->menus[i].tensor],
                           &budget->menus[i], error);
    }
    if (!ql_flag(job->arguments, "quiet")) ql_clear_progress();
    return ok && (!ql_flag(job->arguments, "speed") || time_offers(job, &trials, budget, error));
}

/* ---- Spending ---- */

double ql_bits_chosen(const ql_budget *budget) {
    int64_t bytes = 0;
    for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++)
        bytes += menu->offers[menu->chosen].planned.bytes;
    return 8 * (double)bytes / (double)budget->weights;
}

double ql_seconds_allowed(const ql_arguments *arguments) {
    return 1 / number_of(arguments, "speed", "0");
}

/* With only a speed, any size will do. */
static double bytes_allowed(const ql_arguments *arguments, const ql_budget *budget) {
    return budget->counts_file ? bytes_in(ql_value(arguments, "size", ""))
                               : number_of(arguments, "bits", "1e3") * (double)budget->weights / 8;
}

static ql_label describe(const ql_budget *budget, ql_bill bill) {
    char speed[48] = "";
    if (bill.seconds > 0)
        snprintf(speed, sizeof speed, " and %.1f tokens a second", 1 / bill.seconds);
    ql_label label;
    snprintf(label.text, sizeof label.text, "%.32s%s%.2f bits a weight%s",
             budget->counts_file ? ql_size_label(bill.bytes).text : "",
             budget->counts_file ? ", at " : "", ql_bits_chosen(budget), speed);
    return label;
}

static bool spend(const ql_budgeting *job, ql_budget *budget, qloom_error *error) {
    const ql_arguments *arguments = job->arguments;
    const double bytes = bytes_allowed(arguments, budget), seconds = ql_seconds_allowed(arguments);
    const ql_bill bill = ql_spend(budget, (int64_t)bytes, seconds);
    const ql_label amount = describe(budget, bill);
    if (bill.bytes > (int64_t)bytes)
        return QL_FILE_FAULT(error, arguments->operands[0],
                             "the budget is too small: with these schemes, the least is %s",
                             amount.text);
    if (bill.seconds > seconds)
        return QL_FILE_FAULT(error, arguments->operands[0],
                             "the speed is too high: with these schemes, the fastest is %s",
                             amount.text);
    if (count_budgets(arguments) && (double)bill.bytes < 0.99 * bytes)
        ql_warn("%.0f%% of the budget is left, and no better choice fits it%s",
                100 * (1 - (double)bill.bytes / bytes), bill.seconds > 0 ? " at that speed" : "");
    if (!ql_flag(arguments, "quiet"))
        fprintf(stderr, "planned %s; expect a KL divergence of about %.2g\n", amount.text,
                bill.divergence);
    for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++)
        job->plan->tensors[menu->tensor] = menu->offers[menu->chosen].planned;
    return true;
}

bool ql_spend_budget(const ql_budgeting *job, qloom_error *error) {
    ql_budget budget = {.counts_file = ql_flag(job->arguments, "size")};
    const bool ok = ql_measure_offers(job, &budget, error) && spend(job, &budget, error);
    ql_free_budget(&budget);
    return ok;
}
