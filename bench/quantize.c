/* Quantize and dequantize: each ggml preset beside ggml's own routines, and memcpy. */
#include <math.h>
#include <string.h>

#include "ggml.h"
#include "measure/timing/workload.h"
#include "scheme/scheme.h"

enum { ROW = 4096, CACHE_ELEMENTS = 64 << 10, DRAM_ELEMENTS = 64 << 20 };

static const char PRESET_PREFIX[] = "ggml.";
static const char UNIT[] = "Gelem/s";

/* Builds with FMA round a few codes the other way, which moves the error by less than this. */
static const double ERROR_SLACK = 1.01;

/* Leads in cache, over ggml's default build and over its best; 0 for no target. */
typedef struct target {
    const char *type;
    double quantize, dequantize, over_best;
} target;

static const target TARGETS[] = {
    {"q4_0", 4, 4, 1.2},  {"q4_1", 4, 4, 1.2},    {"q5_0", 4, 4, 1.2},    {"q5_1", 4, 4, 1.2},
    {"q8_0", 0, 0, 1.2},  {"q1_0", 4, 1.2, 0},    {"q2_0", 4, 1.2, 0},    {"tq1_0", 4, 1.2, 0},
    {"tq2_0", 4, 1.2, 0}, {"mxfp4", 4, 1.2, 0},   {"nvfp4", 4, 1.2, 0},   {"q8_1", 1.2, 0, 0},
    {"q8_k", 4, 1.2, 0},  {"q2_k", 5, 1.2, 0},    {"q3_k", 5, 1.2, 0},    {"q4_k", 5, 1.2, 0},
    {"q5_k", 5, 1.2, 0},  {"q6_k", 5, 1.2, 0},    {"iq4_nl", 5, 1.2, 0},  {"iq4_xs", 5, 1.2, 0},
    {"iq1_s", 5, 1.2, 0}, {"iq1_m", 5, 1.2, 0},   {"iq2_xxs", 5, 1.2, 0}, {"iq2_xs", 5, 1.2, 0},
    {"iq2_s", 5, 1.2, 0}, {"iq3_xxs", 5, 1.2, 0}, {"iq3_s", 5, 1.2, 0},
};
static const double SHARE_OF_MEMCPY = 0.7, MX_SHARE_OF_MEMCPY = 0.9; /* from DRAM */

typedef struct peers {
    void *reference; /* NULL to go without peers */
    ql_ggml native[QL_GGML_BUILDS];
    void *rebuilt[QL_GGML_BUILDS];
} peers;

/* A peer's routine, on the same buffers as qloom. */
typedef struct routine {
    ql_ggml_row *function;
    const ql_workload *workload;
    const float *importance;
} routine;

typedef struct contest {
    const char *type;
    ql_workload workload;
    ql_race race;
    routine routines[QL_MAX_CONTENDERS];
} contest;

static peers load_peers(const char *directory) {
    peers loaded = {0};
    if (!directory) return loaded;
    loaded.reference = ql_open_library(directory, "reference.so");
    for (int i = 0; i < QL_GGML_BUILDS; i++) {
        char file[QL_MAX_NAME];
        snprintf(file, sizeof file, "rebuilt-%s.so", ql_ggml_compilers[i]);
        loaded.native[i] = ql_ggml_open_pinned(directory, ql_ggml_compilers[i]);
        loaded.rebuilt[i] = ql_open_library(directory, file);
    }
    return loaded;
}

static bool searches(const ql_workload *w) {
    return w->op == QLOOM_QUANTIZE && ql_scheme_of(w->scheme)->search;
}

/* A search is timed through the function that writes files, since a row function may skip it. */
static void run_routine(void *context) {
    typedef size_t quantize_rows(const void *, void *, int64_t, int64_t, const float *);
    const routine *r = context;
    const qloom_call *call = &r->workload->call;
    const int64_t elements = (int64_t)r->workload->elements;
    if (searches(r->workload))
        ((quantize_rows *)(ql_function *)r->function)(call->in, call->out, elements / ROW, ROW,
                                                      r->importance);
    else
        r->function(call->in, call->out, elements);
}

static void copy_floats(void *context) {
    const ql_workload *w = context;
    memcpy(w->result, w->floats, w->elements * sizeof(float));
}

/* ggml refuses most grids without one. */
static const float *even_importance(void) {
    static float ones[ROW];
    for (int i = 0; i < ROW; i++) ones[i] = 1;
    return ones;
}

static void enter_routine(contest *c, void *library, const char *suffix, const char *build,
                          const char *compiler) {
    const char *prefix = searches(&c->workload)             ? "quantize_"
                         : c->workload.op == QLOOM_QUANTIZE ? "quantize_row_"
                                                            : "dequantize_row_";
    routine *r = &c->routines[c->race.count];
    *r = (routine){ql_ggml_row_function(library, prefix, c->type, suffix), &c->workload,
                   ql_scheme_of(c->workload.scheme)->grid ? even_importance() : NULL};
    if (!r->function) return;
    ql_enter(&c->race, (ql_timed){.run = run_routine, .context = r}, (double)c->workload.elements,
             UNIT, "ggml %s %s%s", build, compiler, *suffix ? " reference" : "");
}

/* The CPU back end has quantizers of its own beside the reference ones, some of them in SIMD. */
static void enter_ggml(contest *c, const peers *p) {
    const char *reference =
        c->workload.op == QLOOM_QUANTIZE && !searches(&c->workload) ? "_ref" : "";
    /* Each build takes seconds to make a grid's tables, so one stands for all. */
    if (searches(&c->workload) && ql_scheme_of(c->workload.scheme)->grid) {
        p->native->quantize_init(ql_ggml_type(p->native, c->type));
        enter_routine(c, p->native->library, "", "default", *ql_ggml_compilers);
        return;
    }
    for (int i = 0; i < QL_GGML_BUILDS; i++) {
        const char *compiler = ql_ggml_compilers[i];
        enter_routine(c, p->native[i].library, "", "default", compiler);
        if (*reference) enter_routine(c, p->native[i].library, reference, "default", compiler);
        enter_routine(c, p->rebuilt[i], reference, "rebuilt", compiler);
    }
}

static double relative_error(const float *values, const float *exact, size_t count) {
    double noise = 0;
    double signal = 0;
    for (size_t i = 0; i < count; i++) {
        const double miss = (double)values[i] - exact[i];
        noise += miss * miss;
        signal += (double)exact[i] * exact[i];
    }
    return sqrt(noise / signal);
}

/* Runs a contender on a spoiled output, and holds what that decodes to against the input. */
static double round_trip_error(const ql_workload *w, ql_timed timed, ql_ggml_row *decode) {
    memset(w->call.out, 0xFF, w->out_bytes);
    timed.run(timed.context);
    if (w->op == QLOOM_QUANTIZE) decode(w->data, w->result, (int64_t)w->elements);
    return relative_error(w->result, w->floats, w->elements);
}

static void check_against_ggml(contest *c, void *reference) {
    const ql_workload *w = &c->workload;
    ql_ggml_row *encode = ql_ggml_row_function(reference, "quantize_row_", c->type, "_ref");
    ql_ggml_row *decode = ql_ggml_row_function(reference, "dequantize_row_", c->type, "");
    const bool is_grid = ql_scheme_of(w->scheme)->grid;
    if (!(is_grid ? decode : encode)) ql_die("the pinned ggml has no type %s", c->type);
    if (!decode) return; /* an activation format, which ggml only ever multiplies */

    if (!is_grid) encode(w->floats, w->data, (int64_t)w->elements);
    if (is_grid && searches(w)) run_routine(&c->routines[c->race.count - 1]);
    decode(w->data, w->result, (int64_t)w->elements);
    const double expected = relative_error(w->result, w->floats, w->elements);
    for (ql_contender *each = c->race.contender; each < c->race.contender + c->race.count; each++) {
        each->error = round_trip_error(w, each->timed, decode);
        if (!(each->error <= ERROR_SLACK * expected))
            ql_die("%s: %s has an error of %g, and ggml's reference %g", c->race.name, each->name,
                   each->error, expected);
    }
}

static void report_targets(const contest *c) {
    for (const target *aim = TARGETS; aim < TARGETS + QL_COUNT(TARGETS); aim++) {
        if (strcmp(aim->type, c->type) != 0) continue;
        if (c->workload.elements == DRAM_ELEMENTS) {
            if (aim->over_best) ql_report_lead(&c->race, "memcpy", SHARE_OF_MEMCPY);
            if (strstr(c->type, "fp4")) ql_report_lead(&c->race, "memcpy", MX_SHARE_OF_MEMCPY);
            continue;
        }
        const double lead = c->workload.op == QLOOM_QUANTIZE ? aim->quantize : aim->dequantize;
        if (lead) ql_report_lead(&c->race, "ggml default gcc", lead);
        if (aim->over_best) ql_report_lead(&c->race, "ggml", aim->over_best);
    }
}

static void run_case(const ql_bench_options *options, const peers *p, const char *preset,
                     qloom_op op, int64_t elements) {
    qloom_scheme scheme;
    qloom_error error;
    contest c = {
        .type = preset + strlen(PRESET_PREFIX),
        .workload = {&scheme, op, QLOOM_F32, .shape = {2, {elements / ROW, ROW}}},
    };
    ql_workload *w = &c.workload;
    snprintf(c.race.name, sizeof c.race.name, "%s %s %s", c.type, qloom_op_name(op),
             elements == DRAM_ELEMENTS ? "dram" : "cache");
    if (!ql_selected(options, c.race.name)) return;

    ql_parse_or_die(&scheme, preset);
    /* A search is bound by arithmetic, and ggml's would take minutes over that much. */
    if (searches(w) && elements == DRAM_ELEMENTS) return;
    ql_compile_or_die(&scheme, 1, 1U << QLOOM_QUANTIZE | 1U << QLOOM_DEQUANTIZE);
    /* The interpreter is too slow for the DRAM cases, unless there is nobody else to ask. */
    const bool interpret = elements != DRAM_ELEMENTS || !p->reference;
    if (ql_workload_open(w, &error) || (interpret && ql_workload_check(w, &error)))
        ql_die("%s: %s", c.race.name, error.message);

    ql_enter(&c.race, (ql_timed){.run = ql_workload_run, .context = w}, (double)elements, UNIT,
             "qloom %s", qloom_kernel_isa(&w->kernel));
    if (p->reference) {
        enter_ggml(&c, p);
        check_against_ggml(&c, p->reference);
    }
    ql_enter(&c.race, (ql_timed){.run = copy_floats, .context = w}, (double)elements, UNIT,
             "memcpy");
    ql_run_race(&c.race, (ql_effort){options->rounds, 5e-3});
    ql_report_race(&c.race, true);
    report_targets(&c);
    ql_workload_close(w);
}

void ql_bench_quantize(const ql_bench_options *options) {
    const peers p = load_peers(options->peers);
    for (size_t i = 0; qloom_preset_name(i); i++) {
        const char *preset = qloom_preset_name(i);
        if (strncmp(preset, PRESET_PREFIX, strlen(PRESET_PREFIX)) != 0) continue;
        for (qloom_op op = QLOOM_QUANTIZE; op <= QLOOM_DEQUANTIZE; op++) {
            run_case(options, &p, preset, op, CACHE_ELEMENTS);
            run_case(options, &p, preset, op, DRAM_ELEMENTS);
        }
    }
}
