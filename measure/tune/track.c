/* The interpreter is too slow for whole cases. So it checks the original on a part, and every
 * variant must then write exactly the original's bytes on all of every case. */
#include "measure/tune/track.h"

#include <math.h>
#include <string.h>

#include "scheme/scheme.h"

enum {
    COLUMNS = 4096,
    CACHED_ROWS = 16,
    UNCACHED_ROWS = 4096,
    WEIGHT_ROWS = 1024,
    MANY_TOKENS = 96,
    COLD_WEIGHT_BYTES = 48 << 20,
    INTERPRETED_OUTPUTS = 16,
    POISON = 0xA5 /* as a workload fills its output with */
};

static const double SHORTEST_READING = 5e-4;
/* A kernel that takes longer than this for an element never waits for memory. */
static const double COMPUTE_BOUND = 3e-9;

static bool is_product(ql_case which) {
    return which >= QL_ONE_TOKEN;
}

static int64_t columns_of(const qloom_scheme *scheme) {
    const int block = ql_scheme_of(scheme)->format.block;
    return block > 0 && block < COLUMNS ? COLUMNS - COLUMNS % block : COLUMNS;
}

static void run(ql_track *track, ql_case which) {
    if (is_product(which))
        ql_product_run(&track->lane[which].product);
    else
        ql_workload_run(&track->lane[which].tensor);
}

static double time_runs(ql_track *track, ql_case which, long runs) {
    const double start = track->stopwatch();
    for (long i = 0; i < runs; i++) run(track, which);
    return fmax(track->stopwatch() - start, 1e-9) / (double)runs;
}

/* ---- The subject of a search. Every lane's kernel borrows track->variant. ---- */

static double seconds(void *context, const ql_tuning *tuning, ql_case which) {
    ql_track *track = context;
    const long runs = track->lane[which].runs;
    ql_make_variant(&track->original, tuning, &track->variant);
    if (runs > 1) run(track, which); /* wins the cache back */
    return time_runs(track, which, runs);
}

static bool make_room(ql_track *track, ql_product *product) {
    const size_t needed = qloom_matmul_scratch_size(&product->kernel, &product->call, 1);
    if (needed > product->call.scratch_size) {
        product->call.scratch = ql_buffer(&track->buffers, needed);
        product->call.scratch_size = needed;
    }
    return product->call.scratch != NULL;
}

static bool writes_the_same(ql_track *track, ql_case which) {
    const ql_written *written = track->lane[which].written;
    memset(written->bytes, POISON, written->size);
    run(track, which);
    for (int i = 0; i <= QLOOM_MAX_FIELDS; i++)
        if (written[i].size && memcmp(written[i].bytes, written[i].expected, written[i].size) != 0)
            return false;
    return true;
}

static qloom_status out_of_memory(qloom_error *error) {
    return ql_fail(error, QLOOM_BAD_SHAPE, "out of memory");
}

static qloom_status check(void *context, const ql_tuning *tuning, qloom_error *error) {
    ql_track *track = context;
    if (!ql_make_variant(&track->original, tuning, &track->variant)) return QLOOM_NO_KERNEL;
    for (ql_case which = 0; which < QL_CASES; which++) {
        if (!(track->subject.cases >> which & 1)) continue;
        if (is_product(which) && !make_room(track, &track->lane[which].product))
            return out_of_memory(error);
        if (!writes_the_same(track, which))
            return ql_fail(error, QLOOM_WRONG_RESULT, "a variant gives other bits %s",
                           ql_case_name(which));
    }
    return QLOOM_OK;
}

/* ---- Opening ---- */

static ql_written remember(ql_track *track, void *bytes, size_t size) {
    void *copy = bytes ? ql_buffer(&track->buffers, size) : NULL;
    return copy ? (ql_written){bytes, memcpy(copy, bytes, size), size} : (ql_written){0};
}

static qloom_status open_tensor(ql_track *track, ql_case which, int64_t rows, qloom_error *error) {
    const ql_original *original = &track->original;
    ql_lane *lane = &track->lane[which];
    ql_workload *w = &lane->tensor;
    *w = (ql_workload){.scheme = original->scheme,
                       .op = original->op,
                       .type = original->type,
                       .shape = {2, {rows, columns_of(original->scheme)}},
                       .isa = original->isa};
    QL_TRY(ql_workload_open(w, error));
    lane->written[0] = remember(track, w->call.out, w->out_bytes);
    for (int f = 0; f < QLOOM_MAX_FIELDS; f++)
        lane->written[1 + f] = remember(track, w->call.field[f], w->sizes.field[f].bytes);
    lane->runs = 1;
    ql_splice_kernel(&w->kernel, &track->variant);
    track->subject.cases |= 1U << which;
    return QLOOM_OK;
}

static qloom_status open_tensors(ql_track *track, qloom_error *error) {
    ql_lane *cached = &track->lane[QL_IN_CACHE];
    QL_TRY(open_tensor(track, QL_IN_CACHE, CACHED_ROWS, error));
    QL_TRY(ql_workload_check(&cached->tensor, error));
    double once = INFINITY;
    for (int i = 0; i < 3; i++) once = fmin(once, time_runs(track, QL_IN_CACHE, 1));
    cached->runs = 1 + (long)(SHORTEST_READING / fmax(once, 1e-6));
    if (once > COMPUTE_BOUND * (double)cached->tensor.elements) return QLOOM_OK;
    return open_tensor(track, QL_IN_MEMORY, UNCACHED_ROWS, error);
}

/* The first few results of the product's first row, and whether they took the float path. */
static qloom_status interpret_corner(ql_product *p, float **corner, bool *float_path,
                                     qloom_error *error) {
    const qloom_matmul_options options = {
        .size = sizeof options, .isa = "interpreter", .transposed = p->options.transposed};
    qloom_matmul_kernel kernel;
    qloom_matmul_info info = {.size = sizeof info};
    QL_TRY(qloom_matmul_lookup(&kernel, p->scheme, &options, error));
    QL_TRY(qloom_get_matmul_info(&kernel, &info, error));
    *float_path = info.float_path;

    qloom_activations a = p->a;
    qloom_matmul_call call = {.size = sizeof call, .w = &p->stored, .m = a.m = 1};
    call.prepared_size = qloom_prepared_size(&kernel, 1, a.k);
    void *prepared = ql_buffer(&p->buffers, call.prepared_size);
    call.prepared = prepared;
    call.c = *corner = ql_buffer(&p->buffers, WEIGHT_ROWS * sizeof(float));
    call.scratch_size = qloom_matmul_scratch_size(&kernel, &call, 1);
    call.scratch = ql_buffer(&p->buffers, call.scratch_size);
    if (p->buffers.failed) return out_of_memory(error);
    QL_TRY(qloom_prepare(&kernel, &a, 0, 1, prepared, call.prepared_size, error));
    return qloom_matmul_tile(&kernel, &call, 0, 1, 0, INTERPRETED_OUTPUTS, error);
}

/* The two sum in different orders, and only one of them may have rounded the activations. */
static qloom_status check_product(ql_product *p, qloom_error *error) {
    const float *c = p->call.c;
    float *corner = NULL;
    bool float_path = false;
    QL_TRY(interpret_corner(p, &corner, &float_path, error));
    double noise = 0;
    double signal = 0;
    for (int i = 0; i < INTERPRETED_OUTPUTS; i++) {
        noise = hypot(noise, (double)c[i] - corner[i]);
        signal = hypot(signal, corner[i]);
    }
    const bool round_alike = float_path == (p->info.float_path != 0);
    if (noise <= signal * ql_product_tolerance(round_alike)) return QLOOM_OK;
    return ql_fail(error, QLOOM_WRONG_RESULT,
                   "the product differs from the interpreter's; `qloom check` shows where");
}

/* Blocks must run along K, and some schemes' run down the stored tensor. */
static bool is_stored_transposed(const qloom_scheme *scheme) {
    qloom_matmul_kernel kernel;
    return qloom_matmul_lookup(&kernel, scheme, NULL, NULL) != QLOOM_OK;
}

static qloom_status open_product(ql_track *track, ql_case which, qloom_error *error) {
    const ql_original *original = &track->original;
    const int64_t tokens = which == QL_MANY_TOKENS ? MANY_TOKENS : 1;
    ql_lane *lane = &track->lane[which];
    ql_product *p = &lane->product;
    *p = (ql_product){.scheme = original->scheme,
                      .shape = {tokens, WEIGHT_ROWS, columns_of(original->scheme)},
                      .options = {.isa = original->isa, .repacked = which != QL_NOT_REPACKED},
                      .cold_bytes = which == QL_ONE_TOKEN ? COLD_WEIGHT_BYTES : 0};
    p->options.transposed = is_stored_transposed(p->scheme);
    QL_TRY(ql_product_open(p, error));
    QL_TRY(check_product(p, error));
    lane->written[0] = remember(track, p->call.c, (size_t)tokens * WEIGHT_ROWS * sizeof(float));
    lane->runs = which == QL_NOT_REPACKED ? 2 : 1;
    ql_splice_matmul(&p->kernel, &track->variant);
    track->subject.cases |= 1U << which;
    return QLOOM_OK;
}

qloom_status ql_track_open(ql_track *track, qloom_error *error) {
    track->subject = (ql_subject){track->original.op, 0, check, seconds, track};
    track->variant = *track->original.codelets;
    if (track->original.op != QLOOM_MATMUL) {
        QL_TRY(open_tensors(track, error));
    } else {
        for (ql_case which = QL_ONE_TOKEN; which < QL_CASES; which++)
            QL_TRY(open_product(track, which, error));
    }
    return track->buffers.failed ? out_of_memory(error) : QLOOM_OK;
}

void ql_track_close(ql_track *track) {
    for (ql_case which = 0; which < QL_CASES; which++) {
        ql_workload_close(&track->lane[which].tensor);
        ql_product_close(&track->lane[which].product);
    }
    ql_buffers_free(&track->buffers);
}
