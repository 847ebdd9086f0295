/* The matmul benchmark: its cases, and the targets of each. */
#include "matmul/matmul.h"

#include <math.h>
#include <string.h>

enum { SIDE = 4096, LARGE_M = 512, COLD_BYTES = 288 << 20 };

static const int64_t HEIGHTS[] = {1, 8, LARGE_M};
/* Those just past a tile of ours, and those that fill a peer's. */
static const int64_t SMALL_HEIGHTS[] = {2, 3, 4, 5, 9, 12, 16, 17, 32};
static const int64_t ODD_LENGTHS[] = {576, 2880, 4304};
static const int64_t HEAD_LENGTHS[] = {64, 128};
static const char *const PATH_NAMES[] = {"repacked", "stored", "float", "bf16"};

static const double TWO_THREAD_GAIN = 1.8, SHARE_OF_ALIGNED = 0.85, REPACK_GB_PER_SECOND = 2;
static const double OVER_STORED_GGML = 1.5, OVER_FLOAT_ONNX = 1.5, SHARE_OF_FMA = 0.75;
static const double FLOAT_SHARE_OF_DRAM = 0.6, OVER_GGML_TILES = 1.5;

/* The errors of two equally good roundings differ by about 1% from one sample to the next, and the
 * times of two equal products by more. */
static const double SAME_ERROR = 0.98, SAME_TIME = 0.97;

/* Least ratios for the repacked int8 path; 0 for no target. At every height, no peer with the same
 * format may be faster. */
typedef struct targets {
    double dram, cold_ggml;                     /* at M = 1 */
    double ggml, onnx, library, q8_0;           /* at M = 8 and 512 */
    double large_library, program, dots, tiles; /* at M = 512; the last is AMX over VNNI */
} targets;

/* The cases that a format has besides the three heights at K = 4096. */
enum { OTHER_PATHS = 1, TWO_THREADS = 2, ODD_ROWS = 4, HEAD_ROWS = 8, SMALL = 16 };

typedef struct subject {
    ql_matmul_format format;
    targets least;
    unsigned extras;
} subject;

/* Where ggml lacks the format, its Q4_0 stands in. */
#define GGML(type, onnx_bits)                                                                      \
    { #type, "ggml." #type, #type, onnx_bits, 32, false }
#define PLAIN(bits, block, onnx_bits)                                                              \
    {                                                                                              \
        "int" #bits "_b" #block, "bits=" #bits ",block=" #block ",scale=f16", "q4_0", onnx_bits,   \
            block, false                                                                           \
    }

static const ql_matmul_format Q8_0 = GGML(q8_0, 8);

/* The rest of ggml's types: from 4 bits up, below, and with nested scales. */
#define WIDE(type)                                                                                 \
    { GGML(type, 0), {.dram = 0.9, .ggml = 1.4}, 0 }
#define NARROW(type, share)                                                                        \
    { GGML(type, 0), {.dram = (share), .cold_ggml = 1.25, .ggml = 1.4}, 0 }
#define NESTED(type, share, over_vnni)                                                             \
    { GGML(type, 0), {.dram = (share), .ggml = 1.3, .library = 1.3, .tiles = (over_vnni)}, SMALL }

#define GRID(type)                                                                                 \
    { GGML(type, 0), {.cold_ggml = 1.5, .ggml = 1.5}, 0 }

#define FLOATS(type)                                                                               \
    { {#type, "ggml." #type, #type, .is_floats = true}, {.dram = 0.9, .ggml = 1}, 0 }

static const subject SUBJECTS[] = {
    {GGML(q4_0, 4),
     {.dram = 0.9, .ggml = 2.3, .onnx = 2, .library = 1.3, .large_library = 1.6, .program = 0.9},
     OTHER_PATHS | TWO_THREADS | HEAD_ROWS | SMALL},
    {PLAIN(4, 128, 4),
     {.dram = 0.9, .ggml = 2.3, .onnx = 2, .library = 1.3, .program = 0.9, .dots = 0.8},
     ODD_ROWS | SMALL},
    {PLAIN(4, 32, 4), {.dram = 0.9}, ODD_ROWS},
    {GGML(q4_1, 0), {.dram = 0.9, .ggml = 1.5}, 0},
    {GGML(q5_0, 0), {.dram = 0.9, .ggml = 1.5}, SMALL},
    {GGML(q5_1, 0), {.dram = 0.9, .ggml = 1.5}, 0},
    {GGML(q8_0, 8), {.dram = 0.9, .ggml = 1.5, .large_library = 1.6}, HEAD_ROWS | SMALL},
    {{"int8_channel", "bits=8,block=channel,axis=0", .ggml_type = "q8_0"},
     {.dram = 0.9, .dots = 0.8, .tiles = 2.5},
     0},
    {PLAIN(2, 32, 2), {.dram = 0.8, .q8_0 = 1}, 0},
    {PLAIN(2, 128, 2), {.dram = 0.8, .q8_0 = 1, .dots = 0.8}, 0},
    {PLAIN(3, 32, 0), {.dram = 0.8, .q8_0 = 1}, 0},
    {PLAIN(3, 128, 0), {.dram = 0.8, .q8_0 = 1, .dots = 0.8}, 0},
    {PLAIN(6, 32, 0), {.dram = 0.9, .q8_0 = 1}, 0},
    {PLAIN(6, 128, 0), {.dram = 0.9, .q8_0 = 1, .dots = 0.8}, 0},
    {PLAIN(7, 32, 0), {.dram = 0.9, .q8_0 = 1}, 0},
    {PLAIN(7, 128, 0), {.dram = 0.9, .q8_0 = 1, .dots = 0.8}, 0},
    {GGML(mxfp4, 0), {.dram = 0.9, .ggml = 2.3, .library = 1.3}, SMALL},
    WIDE(nvfp4),
    WIDE(iq4_nl),
    NESTED(iq4_xs, 0.9, 0),
    NESTED(q4_k, 0.9, 2.5),
    NESTED(q5_k, 0.9, 0),
    NESTED(q6_k, 0.9, 0),
    NESTED(q2_k, 0.8, 0),
    NESTED(q3_k, 0.8, 0),
    NARROW(q1_0, 0),
    NARROW(q2_0, 0.8),
    NARROW(tq1_0, 0),
    NARROW(tq2_0, 0.8),
    GRID(iq1_s),
    GRID(iq1_m),
    GRID(iq2_xxs),
    GRID(iq2_xs),
    GRID(iq2_s),
    GRID(iq3_xxs),
    GRID(iq3_s),
    FLOATS(f16),
    FLOATS(bf16),
    FLOATS(f8_e4m3),
};

typedef struct rivals {
    const ql_bench_options *options;
    ql_ggml pinned[QL_GGML_BUILDS], given[QL_MAX_PATHS];
    const ql_onnx *onnx; /* NULL to go without the pinned peers */
} rivals;

static bool is_small(const ql_problem *p) {
    return p->shape.m > 1 && p->shape.m != HEIGHTS[1] && p->shape.m != LARGE_M;
}

static bool is_cached(const ql_problem *p) {
    return p->shape.m == 1 && p->shape.k == SIDE && !p->cold_bytes;
}

/* Whether the problem is one that `targets` speaks of. */
static bool is_headline(const ql_problem *p) {
    return p->path == QL_PATH_REPACKED && p->shape.k == SIDE && p->threads == 1 && !is_cached(p);
}

static bool has_tiles(const ql_problem *p) {
    return is_headline(p) && p->shape.m == LARGE_M && ql_bench_has_amx();
}

static bool has_odd_rows(const ql_problem *p) {
    return p->path == QL_PATH_REPACKED && p->shape.k != SIDE;
}

/* qloom, and qloom again on whatever problem its target is measured against. */
static void enter_own(ql_heat *heat, const targets *least) {
    const ql_problem *p = &heat->problem;
    ql_problem baseline = *p;
    ql_enter_qloom(heat, p, NULL);
    if (p->threads > 1) {
        baseline.threads = 1;
        ql_enter_qloom(heat, &baseline, "own on one thread");
    } else if (has_odd_rows(p)) {
        baseline.shape.k = SIDE;
        ql_enter_qloom(heat, &baseline, "own at k=4096");
    } else if (is_small(p)) {
        baseline.shape.m++;
        ql_enter_qloom(heat, &baseline, "own with one more token");
    } else if (p->path == QL_PATH_BF16) {
        baseline.path = QL_PATH_FLOAT;
        ql_enter_qloom(heat, &baseline, "own on f32");
    } else if (least->tiles && has_tiles(p)) {
        baseline.isa = "avx512";
        ql_enter_qloom(heat, &baseline, "own without tiles");
    } else if (least->q8_0 && p->shape.m > 1) {
        baseline.format = &Q8_0;
        ql_enter_qloom(heat, &baseline, "own q8_0");
    }
}

static void enter_peers(ql_heat *heat, const rivals *s) {
    const ql_named_paths *libraries = &s->options->libraries;
    for (int i = 0; s->onnx && i < QL_GGML_BUILDS; i++)
        ql_enter_ggml(heat, &s->pinned[i], "ggml", ql_ggml_compilers[i]);
    if (s->onnx) ql_enter_onnx(heat, s->onnx);
    for (size_t i = 0; i < libraries->count; i++)
        ql_enter_ggml(heat, &s->given[i], "library", libraries->item[i].name);
}

static void enter_programs(ql_heat *heat, const ql_named_paths *programs) {
    char key[QL_MAX_NAME];
    snprintf(key, sizeof key, "m%d%s_gops", (int)heat->problem.shape.m,
             heat->problem.cold_bytes ? "_cold" : "");
    for (size_t i = 0; i < programs->count; i++)
        ql_enter_program(&heat->race, programs->item[i].name, programs->item[i].path, key);
}

static void report_error(const ql_race *race, const char *rival) {
    char text[QL_MAX_NAME];
    const ql_contender *own = ql_fastest(race, "qloom");
    const ql_contender *peer = ql_fastest(race, rival);
    snprintf(text, sizeof text, "error of %s over ours", rival);
    ql_report_target(text, own && peer ? peer->error / own->error : NAN, SAME_ERROR, true);
}

static void report_bandwidth(const ql_race *race, double least) {
    const ql_contender *own = ql_fastest(race, "qloom");
    const double rate = own ? 1e-9 * own->bytes / own->timed.seconds : NAN;
    ql_report_target("share of the DRAM limit", rate / ql_rate(ql_fastest(race, "limit dram")),
                     least, true);
}

static void report_lead(const ql_race *race, const char *rival, double least) {
    if (least) ql_report_lead(race, rival, least);
}

static void report_next_height(const ql_race *race) {
    const ql_contender *own = ql_fastest(race, "qloom"), *next = ql_fastest(race, "own with one");
    ql_report_target("time of one more token", next->timed.seconds / own->timed.seconds, SAME_TIME,
                     true);
}

static void report_large(const ql_heat *heat, const targets *least) {
    const ql_race *race = &heat->race;
    report_lead(race, "library", least->large_library);
    report_lead(race, "program", least->program);
    report_lead(race, "limit dpbusd", least->dots);
    if (!has_tiles(&heat->problem)) return;
    report_lead(race, "own without tiles", least->tiles);
    report_lead(race, "ggml", OVER_GGML_TILES);
}

static void report_headline(const ql_heat *heat, const targets *least) {
    const ql_race *race = &heat->race;
    const ql_matmul_format *format = heat->problem.format;
    const int64_t m = heat->problem.shape.m;
    const bool ggml_has_it = strcmp(format->name, format->ggml_type) == 0;
    const targets own = m == 1                     ? (targets){.ggml = least->cold_ggml}
                        : is_small(&heat->problem) ? (targets){0}
                                                   : *least;
    report_lead(race, "ggml", fmax(own.ggml, ggml_has_it));
    report_lead(race, "library", fmax(own.library, ggml_has_it));
    report_lead(race, "onnxruntime", fmax(own.onnx, format->onnx_bits > 0));
    report_lead(race, "own q8_0", own.q8_0);
    if (m == 1 && least->dram) report_bandwidth(race, least->dram);
    if (is_small(&heat->problem)) report_next_height(race);
    if (m == LARGE_M) report_large(heat, least);

    /* Errors compare only with a peer that has the same format, over enough tokens. */
    if (is_small(&heat->problem)) return;
    if (ggml_has_it)
        report_error(race, "ggml");
    else if (format->onnx_bits)
        report_error(race, "onnxruntime");
}

/* Nothing is rounded, so errors are those of f32 sums, which entering has checked. */
static void report_plain_floats(const ql_heat *heat, const targets *least) {
    const int64_t m = heat->problem.shape.m;
    if (heat->problem.cold_bytes) report_bandwidth(&heat->race, least->dram);
    if (m > 1) ql_report_lead(&heat->race, "ggml", least->ggml);
    if (m == LARGE_M && heat->problem.path != QL_PATH_BF16)
        ql_report_lead(&heat->race, "limit fma", SHARE_OF_FMA);
}

static void report_targets(const ql_heat *heat, const targets *least) {
    const ql_race *race = &heat->race;
    const ql_problem *p = &heat->problem;
    if (is_headline(p)) report_headline(heat, least);
    if (p->threads > 1) ql_report_lead(race, "own on one thread", TWO_THREAD_GAIN);
    if (has_odd_rows(p)) ql_report_lead(race, "own at k=4096", SHARE_OF_ALIGNED);
    if (p->path == QL_PATH_STORED && p->shape.k == SIDE) {
        ql_report_lead(race, "ggml", OVER_STORED_GGML);
        report_error(race, "ggml");
    }
    if (p->path == QL_PATH_FLOAT) {
        if (p->shape.m == 1) ql_report_lead(race, "onnxruntime", OVER_FLOAT_ONNX);
        if (p->shape.m == 1) report_bandwidth(race, FLOAT_SHARE_OF_DRAM);
        if (p->shape.m == LARGE_M) ql_report_lead(race, "limit fma", SHARE_OF_FMA);
        report_error(race, "onnxruntime");
    }
}

static void run_case(const rivals *s, const subject *subject, ql_problem problem) {
    ql_heat heat = {.problem = problem};
    snprintf(heat.race.name, sizeof heat.race.name, "%s %s m=%d k=%d threads=%d%s",
             problem.format->name, PATH_NAMES[problem.path], (int)problem.shape.m,
             (int)problem.shape.k, problem.threads,
             problem.cold_bytes    ? " cold"
             : is_cached(&problem) ? " cached"
             : is_small(&problem)  ? " small"
                                   : "");
    if (!ql_selected(s->options, heat.race.name)) return;

    ql_heat_open(&heat);
    enter_own(&heat, &subject->least);
    enter_peers(&heat, s);
    if (!is_small(&problem)) ql_enter_limits(&heat);
    const bool is_brief = is_small(&problem) || is_cached(&problem);
    ql_run_race(&heat.race, (ql_effort){s->options->rounds, is_brief ? 5e-3 : 20e-3});
    if (is_headline(&problem) && !is_brief && subject->least.program)
        enter_programs(&heat, &s->options->programs);
    ql_report_race(&heat.race, true);
    (problem.format->is_floats ? report_plain_floats : report_targets)(&heat, &subject->least);
    ql_heat_close(&heat);
}

static ql_problem square(const subject *subject, ql_product_path path, int64_t m) {
    return (ql_problem){&subject->format, path, {m, SIDE, SIDE}, .threads = 1};
}

/* At M = 1 a model's weights come from DRAM. Rows as short as a head's are a KV cache's. */
static void run_heights(const rivals *s, const subject *subject, ql_product_path path, int64_t k) {
    const bool is_cache = k <= HEAD_LENGTHS[QL_COUNT(HEAD_LENGTHS) - 1];
    for (size_t i = 0; i < QL_COUNT(HEIGHTS); i++) {
        const size_t cold_bytes = HEIGHTS[i] == 1 && !is_cache ? COLD_BYTES : 0;
        run_case(s, subject,
                 (ql_problem){
                     &subject->format, path, {HEIGHTS[i], SIDE, k}, 1, .cold_bytes = cold_bytes});
    }
}

static void run_repack(const rivals *s, const subject *subject) {
    ql_heat heat = {
        .problem = {
            &subject->format, QL_PATH_REPACKED, {1, SIDE, SIDE}, 1, .cold_bytes = COLD_BYTES}};
    snprintf(heat.race.name, sizeof heat.race.name, "%s repack", subject->format.name);
    if (!ql_selected(s->options, heat.race.name)) return;

    ql_enter_qloom_repack(&heat);
    ql_run_race(&heat.race, (ql_effort){s->options->rounds, 0});
    ql_report_race(&heat.race, true);
    ql_report_target("GB/s", ql_rate(ql_fastest(&heat.race, "qloom")), REPACK_GB_PER_SECOND, true);
    ql_heat_close(&heat);
}

static void run_subject(const rivals *s, const subject *subject) {
    run_heights(s, subject, QL_PATH_REPACKED, SIDE);
    run_case(s, subject, square(subject, QL_PATH_REPACKED, 1));
    for (size_t i = 0; subject->extras & SMALL && i < QL_COUNT(SMALL_HEIGHTS); i++)
        run_case(s, subject, square(subject, QL_PATH_REPACKED, SMALL_HEIGHTS[i]));
    if (subject->extras & OTHER_PATHS || subject->format.is_floats)
        run_case(s, subject, square(subject, QL_PATH_BF16, LARGE_M));
    if (subject->extras & OTHER_PATHS || subject->format.is_floats)
        run_heights(s, subject, QL_PATH_STORED, SIDE);
    if (subject->extras & OTHER_PATHS) run_heights(s, subject, QL_PATH_FLOAT, SIDE);
    if (subject->extras & TWO_THREADS)
        run_case(
            s, subject,
            (ql_problem){&subject->format, QL_PATH_REPACKED, {LARGE_M, SIDE, SIDE}, .threads = 2});
    for (size_t i = 0; subject->extras & ODD_ROWS && i < QL_COUNT(ODD_LENGTHS); i++)
        run_heights(s, subject, QL_PATH_REPACKED, ODD_LENGTHS[i]);
    for (size_t i = 0; subject->extras & HEAD_ROWS && i < QL_COUNT(HEAD_LENGTHS); i++)
        run_heights(s, subject, QL_PATH_STORED, HEAD_LENGTHS[i]);
    run_repack(s, subject);
}

void ql_bench_matmul(const ql_bench_options *options) {
    rivals s = {.options = options};
    if (options->peers) {
        for (int i = 0; i < QL_GGML_BUILDS; i++)
            s.pinned[i] = ql_ggml_open_pinned(options->peers, ql_ggml_compilers[i]);
        s.onnx = ql_onnx_open(options->peers);
    }
    for (size_t i = 0; i < options->libraries.count; i++)
        s.given[i] = ql_ggml_open(NULL, options->libraries.item[i].path);
    for (size_t i = 0; i < QL_COUNT(SUBJECTS); i++) run_subject(&s, &SUBJECTS[i]);
}
