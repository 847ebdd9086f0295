#include "harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ggml-cpu.h"

enum { MOST = 64, NODES = 512 };

struct ggml_context *ctx;

static struct {
    bool is_reference;
    uint32_t seed;
    ggml_backend_buffer_t buffers[MOST];
    int buffer_count;
    struct ggml_cgraph *graph;
    int output_count;
    tensor *outputs[MOST];
} run;

static char said[1 << 14];

const char *what_qloom_said(void) {
    return said;
}

int random_below(int limit) {
    run.seed = run.seed * 1664525 + 1013904223;
    return (int)((run.seed >> 8) % (uint32_t)limit);
}

static void *proc(const char *name) {
    return ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("CPU"), name);
}

ggml_backend_buffer_type_t qloom_buffer_type(void) {
    ggml_backend_dev_get_extra_bufts_t list = proc("ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t first = list(ggml_backend_dev_by_name("CPU"))[0];
    ck_assert_str_eq(ggml_backend_buft_name(first), "CPU_QLOOM");
    return first;
}

static tensor *allocate(ggml_backend_buffer_type_t type, tensor *made) {
    const size_t size = ggml_backend_buft_get_alloc_size(type, made) + 64;
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(type, size);
    run.buffers[run.buffer_count++] = buffer;
    ck_assert(!ggml_backend_tensor_alloc(buffer, made, ggml_backend_buffer_get_base(buffer)));
    return made;
}

tensor *blank(enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    tensor *made = ggml_new_tensor_4d(ctx, type, ne0, ne1, ne2, ne3);
    allocate(ggml_backend_cpu_buffer_type(), made);
    memset(made->data, 0, ggml_nbytes(made));
    return made;
}

bool has_grid(enum ggml_type type) {
    const char *name = ggml_type_name(type);
    return strncmp(name, "iq", 2) == 0 && name[2] < '4';
}

/* ggml takes seconds to prepare a grid's quantizer, which may insist on an importance. So this
 * draws each block's bytes, again until they decode to numbers of about 1. */
static void draw_blocks(enum ggml_type type, float *values, uint8_t *stored, int64_t count) {
    const int64_t length = ggml_blck_size(type);
    for (int64_t done = 0; done < count;) {
        for (size_t i = 0; i < ggml_type_size(type); i++) stored[i] = (uint8_t)random_below(256);
        ggml_get_type_traits(type)->to_float(stored, values, length);
        float sum = 0;
        for (int64_t i = 0; i < length; i++) sum += fabsf(values[i]);
        if (sum > (float)length / 8 && sum < (float)length)
            done += length, stored += ggml_type_size(type);
    }
}

static tensor *randomized(enum ggml_type type, const int64_t ne[4], bool is_weights) {
    const int64_t count = ne[0] * ne[1] * ne[2] * ne[3];
    float *values = malloc((size_t)count * sizeof *values);
    void *stored = malloc(ggml_row_size(type, count));
    for (int64_t i = 0; i < count; i++) values[i] = (float)random_below(1 << 16) / (1 << 15) - 1;
    if (has_grid(type))
        draw_blocks(type, values, stored, count);
    else
        ggml_quantize_chunk(type, values, stored, 0, count / ne[0], ne[0], NULL);
    if (type != GGML_TYPE_F32) ggml_get_type_traits(type)->to_float(stored, values, count);

    tensor *made = ggml_new_tensor(ctx, run.is_reference ? GGML_TYPE_F32 : type, 4, ne);
    const bool is_ours = is_weights && !run.is_reference;
    allocate(is_ours ? qloom_buffer_type() : ggml_backend_cpu_buffer_type(), made);
    ggml_backend_tensor_set(made, run.is_reference ? values : stored, 0, ggml_nbytes(made));
    if (is_ours) {
        ggml_backend_tensor_get(made, values, 1, ggml_nbytes(made) - 1);
        ck_assert(memcmp(values, (char *)stored + 1, ggml_nbytes(made) - 1) == 0);
    }
    free(values);
    free(stored);
    return made;
}

tensor *weights(enum ggml_type type, int64_t k, int64_t n, int64_t ne2, int64_t ne3) {
    return randomized(type, (int64_t[]){k, n, ne2, ne3}, true);
}

tensor *cache(enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    return randomized(type, (int64_t[]){ne0, ne1, ne2, ne3}, false);
}

tensor *floats(int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    return cache(GGML_TYPE_F32, ne0, ne1, ne2, ne3);
}

void output(tensor *result) {
    if (result->type != GGML_TYPE_F32) result = ggml_cast(ctx, result, GGML_TYPE_F32);
    ggml_set_output(result);
    ggml_build_forward_expand(run.graph, result);
    run.outputs[run.output_count++] = result;
}

typedef struct results {
    int count;
    float *values[MOST];
    int64_t sizes[MOST];
} results;

/* With 0 threads it is the reference: no weights are qloom's, so it leaves the graph alone. */
static enum ggml_status compute(builder *build, int variant, int threads, results *out) {
    FILE *log = tmpfile();
    const int saved = dup(STDERR_FILENO);
    dup2(fileno(log), STDERR_FILENO);

    memset(&run, 0, sizeof run);
    run.is_reference = threads == 0;
    ctx = ggml_init((struct ggml_init_params){1 << 20, .no_alloc = true});
    run.graph = ggml_new_graph_custom(ctx, NODES, false);
    weights(GGML_TYPE_Q4_0, 32, 1, 1, 1);
    build(variant);

    ggml_backend_t cpu = ggml_backend_init_by_name("CPU", NULL);
    ((ggml_backend_set_n_threads_t)proc("ggml_backend_set_n_threads"))(cpu, threads ? threads : 1);
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(&cpu, NULL, 1, NODES, false, false);
    /* The second run finds the schedule of the first. */
    ggml_backend_sched_graph_compute(scheduler, run.graph);
    for (int i = 0; i < run.output_count; i++)
        if (!run.outputs[i]->view_src)
            memset(run.outputs[i]->data, 0xFF, ggml_nbytes(run.outputs[i]));
    const enum ggml_status status = ggml_backend_sched_graph_compute(scheduler, run.graph);

    out->count = run.output_count;
    for (int i = 0; i < out->count; i++) {
        const size_t size = ggml_nbytes(run.outputs[i]);
        out->sizes[i] = ggml_nelements(run.outputs[i]);
        out->values[i] = memcpy(malloc(size), run.outputs[i]->data, size);
    }
    ggml_backend_sched_free(scheduler);
    ggml_backend_free(cpu);
    while (run.buffer_count) ggml_backend_buffer_free(run.buffers[--run.buffer_count]);
    ggml_free(ctx);

    dup2(saved, STDERR_FILENO);
    close(saved);
    rewind(log);
    said[fread(said, 1, sizeof said - 1, log)] = '\0';
    fclose(log);
    return status;
}

static void release(results *self) {
    while (self->count) free(self->values[--self->count]);
}

enum ggml_status run_graph(builder *build, int variant) {
    results ignored;
    const enum ggml_status status = compute(build, variant, 2, &ignored);
    release(&ignored);
    return status;
}

/* The largest error, against the root mean square: one wrong value shows. */
static double error_of(const float *ours, const float *right, int64_t count) {
    double squares = 0, worst = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(ours[i]) || !isfinite(right[i])) return INFINITY;
        squares += (double)right[i] * right[i];
        worst = fmax(worst, fabs((double)ours[i] - right[i]));
    }
    return worst / sqrt(squares / (double)count);
}

void check_graph(builder *build, int variant, double tolerance, const char *report) {
    results right, ours;
    ck_assert(compute(build, variant, 0, &right) == GGML_STATUS_SUCCESS);
    ck_assert_str_eq(said, "");
    static const int counts[] = {1, 2, 7};
    for (int turn = 0; turn < 3; turn++) {
        const int threads = counts[turn];
        ck_assert_msg(compute(build, variant, threads, &ours) == GGML_STATUS_SUCCESS, "%s", said);
        ck_assert_msg(strstr(said, report), "no '%s' in: %s", report, said);
        for (int i = 0; i < right.count; i++) {
            const double error = error_of(ours.values[i], right.values[i], right.sizes[i]);
            ck_assert_msg(error <= tolerance, "output %d is off by %g on %d threads", i, error,
                          threads);
        }
        release(&ours);
    }
    release(&right);
}

Suite *ql_test_suite(void) {
    setenv("QLOOM_VERBOSE", "1", 1);
    Suite *suite = suite_create("ggml");
    add_product_tests(suite);
    add_float_tests(suite);
    return suite;
}
