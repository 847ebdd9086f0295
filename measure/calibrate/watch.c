/* Looks on as llama.cpp computes its graph: sums a layer's inputs, or disturbs its outputs. */
#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "generator/disk.h"
#include "measure/calibrate/calibrate.h"
#include "models/memory.h"

/* The noise is about what three bits would cause. */
#define NOISE_OVER_OUTPUT 0.2

typedef struct row_index {
    int64_t along[3];
} row_index;

static row_index index_of(const struct ggml_tensor *tensor, int64_t row) {
    const int64_t *extent = tensor->ne;
    return (row_index){{row % extent[1], row / extent[1] % extent[2], row / extent[1] / extent[2]}};
}

/* An axis that is shorter than the index is broadcast. */
static float *row_at(const struct ggml_tensor *tensor, row_index index) {
    char *row = tensor->data;
    for (int axis = 1; axis < GGML_MAX_DIMS; axis++)
        row += (size_t)(index.along[axis - 1] % tensor->ne[axis]) * tensor->nb[axis];
    return (float *)row;
}

/* Which matrix of a stack makes that row of a product. */
static int64_t expert_at(const struct ggml_tensor *product, row_index index) {
    if (product->op == GGML_OP_MUL_MAT)
        return index.along[1] / (product->ne[2] / product->src[0]->ne[2]);
    const struct ggml_tensor *routes = product->src[2];
    return ((const int32_t *)row_at(routes, (row_index){{index.along[1]}}))[index.along[0]];
}

/* Adds the inputs that belong to one covariance. `inputs` has room for all. */
static void gather_into(ql_watched *watched, int64_t covariance, const struct ggml_tensor *product,
                        float *inputs) {
    const int64_t k = watched->layer.inputs;
    int64_t taken = 0;
    for (int64_t row = 0; row < ggml_nrows(product); row++) {
        const row_index index = index_of(product, row);
        const int64_t expert = expert_at(product, index);
        if (expert % watched->covariances != covariance) continue;
        const float *x =
            memcpy(inputs + taken++ * k, row_at(product->src[1], index), (size_t)k * sizeof *x);
        for (int64_t i = 0; i < k; i++) watched->squares[expert * k + i] += x[i] * x[i];
        watched->counts[expert]++;
    }
    cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, (int)k, (int)taken, 1, inputs, (int)k, 1,
                watched->products + covariance * k * k, (int)k);
}

static void gather(ql_watched *watched, const struct ggml_tensor *product) {
    float *inputs =
        ql_allocate((size_t)(ggml_nrows(product) * watched->layer.inputs) * sizeof *inputs);
    for (int64_t i = 0; i < watched->covariances; i++) gather_into(watched, i, product, inputs);
    free(inputs);
}

static void disturb(ql_noise *noise, const struct ggml_tensor *node) {
    float *outputs = node->data;
    const int64_t count = ggml_nelements(node);
    if (noise->size == 0) {
        double total = 0;
        for (int64_t i = 0; i < count; i++) total += fabsf(outputs[i]);
        noise->size = (float)(NOISE_OVER_OUTPUT * (total > 0 ? total / (double)count : 1));
    }
    for (int64_t i = 0; i < count; i++) {
        noise->state = noise->state * 6364136223846793005U + 1442695040888963407U;
        outputs[i] += noise->size * (float)((int)(noise->state >> 63) * 2 - 1);
    }
}

/* The layer whose weights a node reads, if its inputs and outputs are plain floats; or NULL. */
static ql_watched *layer_of(const ql_calibration *run, const struct ggml_tensor *node) {
    const bool is_product = (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) &&
                            node->src[1]->type == GGML_TYPE_F32 &&
                            node->src[1]->nb[0] == sizeof(float);
    if ((!is_product && node->op != GGML_OP_GET_ROWS) || node->type != GGML_TYPE_F32 ||
        !ggml_is_contiguous(node) || ggml_is_empty(node))
        return NULL;
    const json_t *position = json_object_get(run->positions, node->src[0]->name);
    return position ? &run->layers[json_integer_value(position)] : NULL;
}

bool ql_watch_node(struct ggml_tensor *node, bool is_asking, void *data) {
    ql_calibration *run = data;
    ql_watched *watched = layer_of(run, node);
    if (!watched) return !is_asking;
    const ql_use use = node->op == GGML_OP_GET_ROWS ? QL_LOOKED_UP : QL_MULTIPLIED;
    const bool gathers = use == QL_MULTIPLIED && watched->squares;
    const bool disturbs = run->noise.target == watched && run->noise.use == use;
    watched->is_used[use] = true;
    if (is_asking) return gathers || disturbs;
    if (gathers) gather(watched, node);
    if (disturbs) disturb(&run->noise, node);
    return true;
}

const float *ql_run_window(ql_calibration *run, int first, int count, qloom_error *error) {
    const struct llama_vocab *vocabulary = llama_model_get_vocab(run->model);
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    for (int i = 0; i < count; i++) {
        batch.token[i] = run->tokens[first + i];
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    if (llama_vocab_get_add_bos(vocabulary)) batch.token[0] = llama_vocab_bos(vocabulary);
    batch.n_tokens = count;
    llama_memory_clear(llama_get_memory(run->context), true);
    const float *logits = llama_decode(run->context, batch) ? NULL : llama_get_logits(run->context);
    llama_batch_free(batch);
    if (!logits) ql_fail(error, QLOOM_BAD_FILE, "llama.cpp cannot predict text with this model");
    return logits;
}
