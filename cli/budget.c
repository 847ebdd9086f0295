/* --bits, --size and --curve: a plan that is chosen by measuring. */
#include "cli/budget.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cli/rewrite.h"
#include "generator/disk.h"
#include "measure/budget/budget.h"
#include "models/feedback.h"
#include "models/memory.h"

/* ---- Options ---- */

static int count_budgets(const ql_arguments *arguments) {
    return ql_flag(arguments, "bits") + ql_flag(arguments, "size") + ql_flag(arguments, "curve");
}

bool ql_has_budget(const ql_arguments *arguments) {
    return count_budgets(arguments) > 0;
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

static double bits_in(const char *text) {
    char *end;
    const double bits = strtod(text, &end);
    return *end ? NAN : bits;
}

int ql_check_budget_options(const ql_arguments *arguments) {
    const double bytes = bytes_in(ql_value(arguments, "size", "1"));
    const double bits = bits_in(ql_value(arguments, "bits", "1"));
    if (count_budgets(arguments) > 1)
        return ql_bad_usage(arguments, "give only one of --bits, --size and --curve");
    if (!(bytes >= 1 && bytes < 1e18))
        return ql_bad_usage(arguments, "--size takes bytes, as in 700M, 2.1G or 4GiB");
    if (!(bits > 0 && bits <= 64))
        return ql_bad_usage(arguments, "--bits takes a number up to 64, as in 3.5");
    if (!ql_flag(arguments, "importance"))
        return ql_bad_usage(arguments, "a budget needs --importance, from qloom-calibrate or "
                                       "python -m qloom.calibration");
    return QL_EXIT_OK;
}

/* ---- Measuring ---- */

/* Each -s, with its braces expanded; or ggml's types. */
static bool list_candidates(const ql_arguments *arguments, ql_catalog *listed, qloom_error *error) {
    const char *text;
    for (int i = 0; (text = ql_nth_value(arguments, "catalog", i)); i++)
        if (ql_catalog_read(listed, text, error)) return false;
    for (int i = 0; (text = ql_nth_value(arguments, "scheme", i)); i++)
        if (ql_catalog_add(listed, text, error)) return false;
    return listed->count > 0 || ql_catalog_add(listed, QL_BUDGET_TYPES, error) == QLOOM_OK;
}

static bool make_menus(const ql_arguments *arguments, const ql_model *model, ql_model_plan *plan,
                       ql_budget *budget, qloom_error *error) {
    ql_catalog listed = {0};
    bool ok = list_candidates(arguments, &listed, error);
    const ql_plan_scheme **schemes = ql_allocate(listed.count * sizeof(ql_plan_scheme *));
    for (size_t i = 0; ok && i < listed.count; i++) {
        const ql_catalog_entry *entry = &listed.entries[i];
        schemes[i] = ql_plan_parse(plan, entry->name, error);
        ok = schemes[i] && (!plan->to_gguf || schemes[i]->ggml_type >= 0 ||
                            QL_FAILED(error, "GGUF holds only ggml's own types, and %s is none",
                                      ql_printable(entry->name).text));
    }
    if (ok) ql_list_offers(budget, model, plan, schemes, listed.count);
    free((void *)schemes);
    ql_catalog_free(&listed);
    return ok && (budget->count || QL_FILE_FAULT(error, arguments->operands[0],
                                                 "no tensor is left for a budget to decide"));
}

static bool check_coverage(const ql_tensor_file *statistics, const ql_budget *budget,
                           qloom_error *error) {
    const char *first = NULL;
    size_t missing = 0;
    for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++) {
        const ql_planned *tensor = &menu->offers->planned;
        const bool is_multiplied = ql_find_statistic(statistics, tensor->name, QL_SQUARES) != NULL;
        const char *suffix = is_multiplied ? QL_SENSITIVITY : QL_LOOKUP_SENSITIVITY;
        if ((tensor->axis == QL_NO_AXIS || !ql_find_statistic(statistics, tensor->name, suffix)) &&
            missing++ == 0)
            first = tensor->name;
    }
    return !first ||
           QL_FILE_FAULT(
               error, statistics->path, "has no sensitivity for %s; %s",
               ql_name_tensors(first, missing).text,
               missing == budget->count
                   ? "a budget needs a file from qloom-calibrate or python -m qloom.calibration"
                   : "decide those with --tensor or --exclude");
}

static void compile_offers(const ql_model_plan *plan, const ql_budget *budget, const char *isa) {
    qloom_scheme *schemes = NULL;
    size_t count = 0;
    for (const ql_plan_scheme *scheme = plan->schemes; scheme; scheme = scheme->next) {
        bool is_offered = false;
        for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++)
            for (size_t i = 0; i < menu->count; i++)
                is_offered |= menu->offers[i].planned.scheme == scheme;
        if (!is_offered) continue;
        schemes = ql_grow(schemes, count, sizeof *schemes);
        schemes[count++] = scheme->scheme;
    }
    qloom_error cause;
    if (count && ql_ensure_kernels(schemes, count, 1U << QLOOM_QUANTIZE | QL_FEEDBACK_OPS,
                                   1U << QLOOM_F32, isa, &cause) != QL_ENSURED)
        ql_warn_of_interpreter(&cause);
    free(schemes);
}

static bool measure_offers(const ql_budgeting *job, ql_budget *budget, qloom_error *error) {
    const ql_arguments *arguments = job->arguments;
    if (!make_menus(arguments, job->model, job->plan, budget, error) ||
        !check_coverage(job->statistics, budget, error))
        return false;
    const qloom_parallel parallel = ql_openmp(0);
    const ql_trials trials = {job->statistics, &parallel, job->isa,
                              !ql_flag(arguments, "no-feedback"), job->plan->to_gguf};
    compile_offers(job->plan, budget, job->isa);
    const bool shows = !ql_flag(arguments, "quiet") && isatty(STDERR_FILENO);
    bool ok = true;
    for (size_t i = 0; ok && i < budget->count; i++) {
        if (shows) fprintf(stderr, "\rtrying schemes: tensor %zu of %zu", i + 1, budget->count);
        ok = ql_try_offers(&trials, &job->model->weights[budget->menus[i].tensor],
                           &budget->menus[i], error);
    }
    if (shows) ql_clear_progress();
    return ok;
}

/* ---- Spending ---- */

static double bits_of(const ql_budget *budget) {
    int64_t bytes = 0;
    for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++)
        bytes += menu->offers[menu->chosen].planned.bytes;
    return 8 * (double)bytes / (double)budget->weights;
}

static bool spend(const ql_budgeting *job, ql_budget *budget, qloom_error *error) {
    const ql_arguments *arguments = job->arguments;
    const double limit = budget->counts_file ? bytes_in(ql_value(arguments, "size", ""))
                                             : bits_in(ql_value(arguments, "bits", "")) *
                                                   (double)budget->weights / 8;
    const ql_bill bill =
        ql_choose_offers(budget->menus, budget->count, (int64_t)limit - budget->other_bytes);
    const int64_t spent = bill.bytes + budget->other_bytes;
    char amount[sizeof(ql_label)];
    snprintf(amount, sizeof amount, "%.32s%s%.2f bits a weight",
             budget->counts_file ? ql_size_label(spent).text : "",
             budget->counts_file ? ", at " : "", bits_of(budget));
    if (spent > (int64_t)limit)
        return QL_FILE_FAULT(error, arguments->operands[0],
                             "the budget is too small: with these schemes, the least is %s",
                             amount);
    if ((double)spent < 0.99 * limit)
        ql_warn("%.0f%% of the budget is left, and no better choice fits it",
                100 * (1 - (double)spent / limit));
    if (!ql_flag(arguments, "quiet"))
        fprintf(stderr, "planned %s; expect a KL divergence of about %.2g\n", amount,
                bill.divergence);
    for (const ql_menu *menu = budget->menus; menu < budget->menus + budget->count; menu++)
        job->plan->tensors[menu->tensor] = menu->offers[menu->chosen].planned;
    return true;
}

bool ql_spend_budget(const ql_budgeting *job, qloom_error *error) {
    ql_budget budget = {.counts_file = ql_flag(job->arguments, "size")};
    const bool ok = measure_offers(job, &budget, error) && spend(job, &budget, error);
    ql_free_budget(&budget);
    return ok;
}

/* ---- The curve ---- */

/* From the smallest choice, in steps of a quarter of a bit, to where little is left to gain. */
static json_t *trace(ql_budget *budget) {
    enum { MOST_BITS = 9 };
    json_t *points = json_array();
    int64_t bytes = ql_choose_offers(budget->menus, budget->count, 0).bytes, last = 0;
    for (; !last || bytes < MOST_BITS * budget->weights / 8; bytes += budget->weights / 32 + 1) {
        const ql_bill bill = ql_choose_offers(budget->menus, budget->count, bytes);
        if (bill.bytes == last) continue;
        last = bill.bytes;
        json_array_append_new(points, json_pack("{s:I, s:f, s:f}", "bytes",
                                                (json_int_t)last + budget->other_bytes, "bits",
                                                bits_of(budget), "divergence", bill.divergence));
    }
    return points;
}

static double number_in(const json_t *point, const char *key) {
    return json_number_value(json_object_get(point, key));
}

/* A bar grows by one # for each 2^(1/4) of divergence. */
static void draw(const json_t *points) {
    static const char bar[] = "############################################################";
    const double top = number_in(json_array_get(points, 0), "divergence");
    printf("%9s %6s %11s\n", "size", "bits", "expected KL");
    for (size_t i = 0; i < json_array_size(points); i++) {
        const json_t *point = json_array_get(points, i);
        const double divergence = number_in(point, "divergence");
        const double length = fmax((double)strlen(bar) + 4 * log2(divergence / top), 0);
        printf("%9s %6.2f %11.3g  %.*s\n", ql_size_label((int64_t)number_in(point, "bytes")).text,
               number_in(point, "bits"), divergence, (int)length, bar);
    }
}

int ql_print_curve(const ql_budgeting *job) {
    ql_budget budget = {.counts_file = true};
    qloom_error error;
    json_t *points = measure_offers(job, &budget, &error) ? trace(&budget) : NULL;
    ql_free_budget(&budget);
    if (!points) return ql_complain("%s", error.message);
    if (ql_flag(job->arguments, "json")) return ql_print_json(json_pack("{s:o}", "curve", points));
    draw(points);
    json_decref(points);
    return QL_EXIT_OK;
}
