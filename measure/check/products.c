/* Chooses the products to check: shapes, orientations and paths. */
#include "measure/check/products.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "abi/codelet.h"
#include "api/matmul/matmul.h"
#include "measure/check/product_trial.h"
#include "scheme/program.h"

typedef struct extents {
    int64_t m, n, k;
} extents;

/* Each extent is drawn from its range. */
static const struct plan {
    int m[2], n[2], k[2];
    bool whole;    /* as in ql_draw */
    bool flipped;  /* stored the other way round from what the scheme says */
    bool in_bf16;  /* A is, on the float path, which some CPUs then multiply another way */
    bool is_large; /* too much to stack whole, and for the interpreter to quantize */
} plans[] = {
    {{1, 1}, {17, 40}, {128, 128}, .whole = true},
    {{2, 2}, {1, 9}, {1, 31}, .whole = false},
    {{3, 9}, {9, 35}, {33, 130}, .whole = true},
    {{17, 22}, {33, 40}, {257, 300}, .in_bf16 = true},
    {{197, 208}, {3, 7}, {33, 70}, .whole = false},
    {{1, 2}, {3, 4}, {2049, 2400}, .whole = false},
    {{3, 6}, {3, 9}, {2049, 2200}, .whole = false},
    {{9, 10}, {1, 3}, {900, 1100}, .whole = true, .in_bf16 = true},
    {{97, 99}, {1, 1}, {3600, 3700}, .in_bf16 = true, .is_large = true},
    {{1, 2}, {9, 35}, {129, 200}, .flipped = true},
    {{3, 9}, {32, 32}, {64, 64}, .whole = true, .flipped = true},
};

/* One scheme for the activations of each kind, and its block in steps; 0 for block=token. */
static const struct activation_kind {
    const char *keys;
    int steps;
} activation_kinds[] = {
    {"signed=false,zero=int", 0},
    {"range=full,scale=f16", 1},
    {"bits=8", 0},
    {"bits=8", 32},
    {"bits=7,signed=false,zero=int", 2},
    {"zero=int", 3},
    {"signed=false,range=1:255", 1},
};

typedef struct product_checker {
    const ql_check_request *request;
    ql_check_tally *tally;
    qloom_error failure;
    ql_draw draw;
    size_t turn;
    double decode_rounding;

    /* The product in hand. */
    qloom_scheme scheme, reference;
    const struct plan *plan;
    bool transposed;
    extents shape;
    ql_drawn_weights weights;
    const char *isa;
    char path[96];
} product_checker;

/* ---- Schemes and shapes ---- */

static bool can_multiply(const qloom_scheme *scheme, bool transposed) {
    return ql_check_weight_format(&ql_scheme_of(scheme)->format, transposed, NULL) == QLOOM_OK;
}

static int other_axis(int axis) {
    return axis == QL_FLAT ? axis : (axis + 1) & 1;
}

/* No kernel depends on the axes, so the same ones serve the transposed scheme. */
static void flip_axes(qloom_scheme *scheme) {
    ql_format *format = &((ql_scheme *)(void *)scheme)->format;
    if (format->blocking == QL_BLOCK_TILE) return;
    const int first = format->axis;
    format->axis = other_axis(format->last_axis);
    format->last_axis = other_axis(first);
    format->pack_axis = other_axis(format->pack_axis);
}

static void orient(product_checker *self, bool flipped) {
    const ql_check_request *request = self->request;
    self->scheme = *request->scheme;
    self->reference = *(request->reference ? request->reference : request->scheme);
    self->transposed = !can_multiply(&self->scheme, false);
    if (!flipped || ql_scheme_of(&self->scheme)->grid) return;
    flip_axes(&self->scheme);
    flip_axes(&self->reference);
    if (can_multiply(&self->scheme, !self->transposed)) self->transposed = !self->transposed;
}

static bool fits(const product_checker *self, int64_t n, int64_t k) {
    const ql_format *format = &ql_scheme_of(&self->scheme)->format;
    const qloom_shape shape = {2, {self->transposed ? k : n, self->transposed ? n : k}};
    ql_geometry geometry;
    return ql_resolve(format, &shape, 0, &geometry, NULL) == QLOOM_OK &&
           ql_check_flat_rows(format, shape.extent[1], NULL) == QLOOM_OK;
}

/* Rounds K, N or both up to whole blocks and records, where the scheme refuses tails. */
static bool draw_shape(product_checker *self, const struct plan *plan) {
    enum { MOST_WEIGHTS = 1 << 17 };
    const ql_format *format = &ql_scheme_of(&self->scheme)->format;
    ql_random *random = &self->draw.random;
    const int64_t m = ql_random_between(random, plan->m[0], plan->m[1]);
    const int64_t n = ql_random_between(random, plan->n[0], plan->n[1]);
    const int64_t k = ql_random_between(random, plan->k[0], plan->k[1]);
    const int flat_group = format->axis == QL_FLAT ? format->field[QLOOM_SCALE_SCALE].shared_by : 0;
    const int64_t block =
        (int64_t)(format->block ? format->block : 1) * (flat_group ? flat_group : 1);
    int64_t whole = block;
    while (whole % format->record_codes != 0) whole += block;
    const int64_t units[] = {1, format->block_rows ? format->block_rows : 1, format->record_codes,
                             block, whole};
    for (size_t i = 0; i < QL_COUNT_OF(units) * QL_COUNT_OF(units); i++) {
        const int64_t n_unit = units[i / QL_COUNT_OF(units)],
                      k_unit = units[i % QL_COUNT_OF(units)];
        self->shape =
            (extents){m, ql_ceil_div(n, n_unit) * n_unit, ql_ceil_div(k, k_unit) * k_unit};
        if (self->shape.n * self->shape.k <= MOST_WEIGHTS &&
            fits(self, self->shape.n, self->shape.k))
            return true;
    }
    return false;
}

/* A product scales sums, not single weights, so it cannot round each weight as a cast does. */
static double rounding_of(const ql_program *program, int index) {
    const ql_node *node = index == QL_NO_NODE ? NULL : &program->node[index];
    if (!node || node->scope != QL_SCOPE_ELEMENT) return 0;
    const int digits = node->index == QLOOM_F16 ? 11 : node->index == QLOOM_BF16 ? 8 : 3;
    return (node->op == QL_OP_ROUND ? ldexp(2, -digits) : 0) + rounding_of(program, node->a) +
           rounding_of(program, node->b) + rounding_of(program, node->c);
}

/* ---- Paths ---- */

static qloom_status try_on_isa(product_checker *self, const ql_product_trial *trial,
                               qloom_matmul_options options) {
    qloom_matmul_kernel kernels[2];
    options.isa = self->isa;
    for (options.repacked = 0; options.repacked < 2; options.repacked++)
        QL_TRY(qloom_matmul_lookup(&kernels[options.repacked], &self->scheme, &options,
                                   &self->failure));
    size_t calls = 0;
    const qloom_status status =
        ql_try_product(trial, &kernels[0], &kernels[1], &self->draw, &calls);
    self->tally->calls += calls;
    self->tally->products += calls;
    self->tally->elements += calls * (size_t)(self->shape.m * self->shape.n);
    return status;
}

/* An ISA may round whole spans or not. The interpreter does not space blocks out. */
static void choose_rounding(ql_activation_rounding *rounding, const qloom_matmul_kernel *kernel) {
    ql_matmul opened;
    (void)ql_open_matmul(kernel, &opened, NULL);
    const ql_grouping grouping = ql_grouping_of(opened.product.format);
    rounding->block = grouping.default_activation_block;
    if (!opened.product.codelets) return;
    rounding->grouping = grouping;
    if (!opened.product.codelets->panels->arithmetic[opened.product.arithmetic].span)
        rounding->block = grouping.rounding_block;
}

/* Each ISA may choose another path, so each gets operands of its own. */
static qloom_status check_path(product_checker *self, qloom_matmul_options options,
                               const qloom_scheme *activations) {
    qloom_matmul_kernel kernel;
    qloom_matmul_info info = {.size = sizeof info};
    options.isa = self->isa;
    QL_TRY(qloom_matmul_lookup(&kernel, &self->scheme, &options, &self->failure));
    QL_TRY(qloom_get_matmul_info(&kernel, &info, &self->failure));
    if (info.float_path && !options.float_path && options.activations) return QLOOM_OK;

    const size_t mark = self->draw.pool->used;
    ql_drawn_activations a;
    ql_activation_rounding rounding = {.to_bf16 = info.float_path && self->plan->in_bf16};
    if (!info.float_path) rounding.scheme = activations;
    if (!info.float_path && !options.activations) choose_rounding(&rounding, &kernel);
    QL_TRY(ql_draw_activations(&a, &rounding, self->shape.m, self->shape.k, &self->draw));
    ql_product_trial trial = {&self->weights, &a, info.float_path,
                              .decode_rounding = self->decode_rounding};
    ql_set_up_product(&trial, &self->draw);
    QL_TRY(try_on_isa(self, &trial, options));
    self->draw.pool->used = mark;
    return QLOOM_OK;
}

/* The interpreter quantizes for it unless it happens to be compiled; the product is generated. */
static qloom_status name_other_activations(product_checker *self, qloom_scheme *scheme) {
    const struct activation_kind *kind =
        &activation_kinds[self->turn++ % QL_COUNT_OF(activation_kinds)];
    const int step = ql_grouping_of(&ql_scheme_of(&self->scheme)->format).activation_step;
    char block[16] = "token";
    if (kind->steps) snprintf(block, sizeof block, "%d", kind->steps * step);
    snprintf(self->path, sizeof self->path, "%s,block=%s", kind->keys, block);
    return qloom_scheme_parse(scheme, self->path, &self->failure);
}

static qloom_status check_rows(product_checker *self) {
    const qloom_lookup_options options = {.size = sizeof options, .isa = self->isa};
    qloom_kernel kernel;
    snprintf(self->path, sizeof self->path, "float");
    QL_TRY(qloom_lookup(&kernel, &self->scheme, QLOOM_DEQUANTIZE, QLOOM_F32, &options,
                        &self->failure));
    return ql_try_rows(&self->weights, &kernel, &self->draw, &self->tally->calls);
}

static qloom_status check_paths(product_checker *self) {
    qloom_matmul_options options = {.size = sizeof options, .transposed = self->transposed};
    qloom_scheme activations;
    char text[32];
    snprintf(text, sizeof text, "bits=8,block=%d",
             ql_grouping_of(&ql_scheme_of(&self->scheme)->format).default_activation_block);
    QL_TRY(qloom_scheme_parse(&activations, text, NULL));
    snprintf(self->path, sizeof self->path, "default");
    QL_TRY(check_path(self, options, &activations));

    if (!self->plan->is_large) {
        QL_TRY(name_other_activations(self, &activations));
        options.activations = &activations;
        QL_TRY(check_path(self, options, &activations));
    }

    snprintf(self->path, sizeof self->path, "float");
    options.activations = NULL;
    options.float_path = true;
    QL_TRY(check_path(self, options, NULL));
    const bool checks_rows = self->request->ops >> QLOOM_DEQUANTIZE & 1 && !self->transposed;
    return checks_rows ? check_rows(self) : QLOOM_OK;
}

static qloom_status check_plan(product_checker *self, const struct plan *plan) {
    orient(self, plan->flipped);
    if (!draw_shape(self, plan)) return QLOOM_OK;
    self->draw.pool->used = 0;
    self->draw.whole = plan->whole;
    self->plan = plan;
    QL_TRY(ql_draw_weights(&self->weights, &self->reference, self->transposed, self->shape.n,
                           self->shape.k, &self->draw));
    const size_t mark = self->draw.pool->used;
    for (size_t isa = 0; isa < self->request->isa_count; isa++) {
        self->isa = self->request->isas[isa];
        self->draw.pool->used = mark;
        QL_TRY(check_paths(self));
    }
    return QLOOM_OK;
}

/* As the manual has it, and not by asking the code that is being checked. */
static bool should_multiply(const ql_format *format) {
    const int axes[] = {format->axis, format->last_axis, format->pack_axis};
    for (size_t i = 0; i < QL_COUNT_OF(axes); i++)
        if (axes[i] != QL_FLAT && (axes[i] < -2 || axes[i] > 1)) return false;
    return format->blocking != QL_BLOCK_MAP && format->min_rank <= 2;
}

static qloom_status find_kernels(const ql_check_request *request, qloom_error *error) {
    for (size_t isa = 0; !request->reference && isa < request->isa_count; isa++) {
        const qloom_lookup_options options = {.size = sizeof options, .isa = request->isas[isa]};
        ql_kernel found;
        QL_TRY(ql_find_kernel(&found, ql_scheme_of(request->scheme), QLOOM_MATMUL, QLOOM_F32,
                              &options, error));
        if (!found.codelets || !found.codelets->panels || strcmp(found.isa, options.isa) != 0)
            return ql_fail(error, QLOOM_NO_KERNEL,
                           "%.160s on %s: matmul has no generated kernel to check; the lookup "
                           "gives %s",
                           request->name, options.isa, found.isa);
    }
    return QLOOM_OK;
}

qloom_status ql_check_products(const ql_check_request *request, ql_pool *pool,
                               ql_check_tally *tally, qloom_error *error) {
    if (!should_multiply(&ql_scheme_of(request->scheme)->format)) return QLOOM_OK;
    QL_TRY(find_kernels(request, error));

    product_checker self = {.request = request, .tally = tally, .isa = "interpreter", .path = "no"};
    self.draw = (ql_draw){ql_random_fork((ql_random){request->seed}, request->type), pool,
                          .error = &self.failure};
    self.turn = ql_random_below(&self.draw.random, QL_COUNT_OF(activation_kinds));
    ql_program program;
    ql_compile(ql_scheme_of(request->scheme), QLOOM_F32, &program);
    self.decode_rounding = rounding_of(&program, program.decode);

    for (const struct plan *plan = plans; plan < plans + QL_COUNT_OF(plans); plan++) {
        if (ql_check_skips(request, (size_t)(plan - plans))) continue;
        const qloom_status status = check_plan(&self, plan);
        if (status == QLOOM_OK) continue;
        return ql_fail(error, status,
                       "%.160s on %s: matmul of M=%" PRId64 " N=%" PRId64 " K=%" PRId64
                       "%s, seed %" PRIu64 ", %s activations, %s",
                       request->name, self.isa, self.shape.m, self.shape.n, self.shape.k,
                       self.transposed ? " transposed" : "", request->seed, self.path,
                       self.failure.message);
    }
    return QLOOM_OK;
}
