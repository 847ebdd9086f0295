/* qloom check: generates, compiles, and diffs against the interpreter. */
#include "measure/check/check.h"

#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "generator/on_demand.h"

enum { FLOAT_TYPES = QLOOM_BF16 + 1, MAX_ISAS = 16 };

/* What became of one scheme in one float type. */
typedef struct verdict {
    qloom_status status;
    ql_check_tally tally;
    qloom_error error;
} verdict;

typedef struct campaign {
    ql_catalog catalog;
    unsigned ops, types;
    int64_t seed;
    const char *isas[MAX_ISAS];
    size_t isa_count;
    qloom_parallel parallel;
    verdict *verdicts; /* FLOAT_TYPES for each scheme */
} campaign;

static void add_isa(campaign *campaign, const char *isa) {
    for (size_t i = 0; i < campaign->isa_count; i++)
        if (strcmp(campaign->isas[i], isa) == 0) return;
    if (campaign->isa_count < MAX_ISAS) campaign->isas[campaign->isa_count++] = isa;
}

static int select_isas(const ql_arguments *arguments, campaign *campaign) {
    const char *name = ql_flag(arguments, "isa") ? ql_nth_value(arguments, "isa", 0) : "native";
    for (int next = 1; name; name = ql_nth_value(arguments, "isa", next++)) {
        if (strcmp(name, "interpreter") == 0)
            return ql_bad_usage(arguments,
                                "the interpreter is the reference; name an ISA to check");
        const bool all = strcmp(name, "all") == 0;
        const char *meant = ql_meant_isa(all ? "native" : name);
        if (!meant) return QL_EXIT_FAILURE;
        add_isa(campaign, meant);
        for (size_t i = 1; all && ql_usable_isa(i); i++) add_isa(campaign, ql_usable_isa(i));
    }
    return QL_EXIT_OK;
}

static int ensure_kernels(const campaign *campaign) {
    qloom_error error;
    const ql_ensured result = ql_ensure_catalog(&campaign->catalog, campaign->ops, campaign->types,
                                                campaign->isas, campaign->isa_count, &error);
    return result == QL_ENSURED ? QL_EXIT_OK : ql_complain("%s", error.message);
}

static void check_one(void *argument, size_t index, size_t worker) {
    (void)worker;
    const campaign *campaign = argument;
    const ql_catalog_entry *entry = &campaign->catalog.entries[index / FLOAT_TYPES];
    const ql_check_request request = {
        .scheme = &entry->scheme,
        .name = entry->name,
        .type = (qloom_type)(index % FLOAT_TYPES),
        .ops = campaign->ops,
        .isas = campaign->isas,
        .isa_count = campaign->isa_count,
        .seed = (uint64_t)campaign->seed,
    };
    verdict *verdict = &campaign->verdicts[index];
    if (campaign->types >> request.type & 1)
        verdict->status = ql_check(&request, &verdict->tally, &verdict->error);
}

/* A scheme's verdicts as one: the sum of the tallies, and the first failure. */
static verdict sum_up(const verdict verdicts[FLOAT_TYPES]) {
    verdict sum = {0};
    for (const verdict *each = verdicts; each < verdicts + FLOAT_TYPES; each++) {
        sum.tally.calls += each->tally.calls;
        sum.tally.products += each->tally.products;
        sum.tally.elements += each->tally.elements;
        if (sum.status != QLOOM_OK) continue;
        sum.status = each->status;
        sum.error = each->error;
    }
    return sum;
}

static void print_verdict(const campaign *campaign, const char *name, const verdict *verdict) {
    if (verdict->status != QLOOM_OK) {
        printf("FAILED  %s\n", name);
        ql_complain("%s", verdict->error.message);
        return;
    }
    if (verdict->tally.calls == 0) {
        printf("skipped %s: it has no matmul\n", name);
        return;
    }
    printf("ok      %s: %zu calls, %zu elements, identical on", name, verdict->tally.calls,
           verdict->tally.elements);
    for (size_t i = 0; i < campaign->isa_count; i++)
        printf("%s %s", i ? "," : "", campaign->isas[i]);
    const char *matmul =
        verdict->tally.products ? "; matmul within its bound" : "; it has no matmul";
    printf(" and the interpreter%s\n", campaign->ops & QL_MATMUL_OPS ? matmul : "");
}

static json_t *describe_verdict(const char *name, const verdict *verdict) {
    const bool passed = verdict->status == QLOOM_OK;
    return json_pack("{ss sb sI sI sI ss*}", "scheme", name, "passed", passed, "calls",
                     (json_int_t)verdict->tally.calls, "elements",
                     (json_int_t)verdict->tally.elements, "products",
                     (json_int_t)verdict->tally.products, "error",
                     passed ? NULL : verdict->error.message);
}

static int report(const campaign *campaign, bool as_json) {
    json_t *isas = json_array(), *results = json_array();
    for (size_t i = 0; i < campaign->isa_count; i++)
        json_array_append_new(isas, json_string(campaign->isas[i]));
    bool passed = true;
    for (size_t i = 0; i < campaign->catalog.count; i++) {
        const char *name = campaign->catalog.entries[i].name;
        const verdict sum = sum_up(&campaign->verdicts[i * FLOAT_TYPES]);
        passed = passed && sum.status == QLOOM_OK;
        json_array_append_new(results, describe_verdict(name, &sum));
        if (!as_json) print_verdict(campaign, name, &sum);
    }
    json_t *whole = json_pack("{sb sI so so}", "passed", passed, "seed", (json_int_t)campaign->seed,
                              "isas", isas, "results", results);
    if (as_json && ql_print_json(json_incref(whole)) != QL_EXIT_OK) passed = false;
    json_decref(whole);
    return passed ? QL_EXIT_OK : QL_EXIT_FAILURE;
}

static int check_all(campaign *campaign, bool as_json) {
    const size_t count = campaign->catalog.count * FLOAT_TYPES;
    campaign->verdicts = calloc(count, sizeof *campaign->verdicts);
    if (!campaign->verdicts) return ql_complain("out of memory");
    campaign->parallel.run(campaign->parallel.context, check_one, campaign, count);
    const int status = report(campaign, as_json);
    free(campaign->verdicts);
    return status;
}

static int run_check(const ql_arguments *arguments) {
    campaign campaign = {.seed = 1};
    if (!ql_integer(arguments, "seed", 0, INT64_MAX, &campaign.seed) ||
        !ql_threads(arguments, &campaign.parallel))
        return QL_EXIT_USAGE;
    int status = ql_select_kernels(arguments, &campaign.ops, &campaign.types);
    if (status == QL_EXIT_OK) status = ql_select_schemes(arguments, &campaign.catalog);
    if (status == QL_EXIT_OK) status = select_isas(arguments, &campaign);
    if (status == QL_EXIT_OK) status = ensure_kernels(&campaign);
    if (status == QL_EXIT_OK) status = check_all(&campaign, ql_flag(arguments, "json"));
    ql_catalog_free(&campaign.catalog);
    return status;
}

static const ql_command_option options[] = {
    QL_OPTION_CATALOG,
    {"isa", 0, "ISA,...", "the instruction sets (default: native); all: those this CPU runs"},
    QL_OPTION_OP,
    QL_OPTION_TYPE,
    {"seed", 0, "N", "draw other shapes and data (default: 1)"},
    QL_OPTION_THREADS,
    QL_OPTION_JSON,
    {0},
};

const ql_command ql_check_command = {
    .name = "check",
    .synopsis = "[OPTION...] SCHEME...",
    .summary = "compare generated kernels with the interpreter",
    .description =
        "Runs each scheme's kernels and the interpreter on awkward shapes and values, and\n"
        "compares the bits; matmul must keep its error bound. Kernels that are not built in are\n"
        "generated, compiled and cached. The exit status is 1 if any result differs.\n\n"
        "  qloom check bits=3,block=48,scale=f16\n"
        "  qloom check 'bits={2,4},block=64,zero=int' --isa all\n",
    .options = options,
    .max_operands = QL_ANY_NUMBER,
    .run = run_check,
};
