#include "calibrated.h"

#include <math.h>
#include <stdlib.h>

#include "models/containers/span.h"
#include "models/memory.h"
#include "models/statistics/statistics.h"

enum { K = LAYER_INPUTS, TOKENS = 512, CAUSES = 16, MOST_ROWS = 136, EXPERT_ROWS = 32 };

/* The text says its few tokens over and over, so that they are all there is to meet. */
enum { REPEATS = 128 };

static float inputs[TOKENS][K], weights[MOST_ROWS * K];

static int experts = 1, covariances = 1;

/* An expert with its own covariance has the inputs in another order. */
static float input_of(int expert, int token, int i) {
    return inputs[token][expert % covariances ? (i * (2 * expert + 1)) % K : i];
}

static float draw(void) {
    static uint64_t state;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (float)(state >> 48) / 32768 - 1;
}

/* A few causes explain most of each token, and one input is never used. */
static void draw_all(void) {
    for (int i = 0; i < COUNT(weights); i++) weights[i] = draw() + draw();
    for (int token = 0; token < TOKENS; token++) {
        float causes[CAUSES];
        for (int i = 0; i < CAUSES; i++) causes[i] = draw();
        for (int i = 1; i < K; i++)
            inputs[token][i] = (float)(1 + i % 3) * causes[i % CAUSES] + draw() / 8;
    }
}

static char *name_of(int layer, const char *suffix) {
    return ql_format_text("blk.%d.up%s.weight%s", layer, experts > 1 ? "_exps" : "", suffix);
}

static void add(ql_tensor_file *file, int layer, const char *suffix, qloom_shape shape) {
    char *name = name_of(layer, suffix);
    ck_assert(ql_file_add(file, name, ql_dtype_of(QLOOM_F32), &shape, NULL));
    free(name);
}

static void fill(const ql_tensor *tensor, const float *values) {
    ck_assert(
        ql_write_span(&(ql_tensor_span){tensor, 0, tensor->bytes, false}, values, NULL, NULL));
}

static void sum_products(int expert, float *products, float *squares) {
    for (int row = 0; row < K; row++) {
        for (int column = 0; column <= row; column++, products++) {
            *products = 0;
            for (int token = 0; token < TOKENS; token++)
                *products +=
                    REPEATS * input_of(expert, token, row) * input_of(expert, token, column);
        }
        squares[row] = products[-1];
    }
}

static void put_statistics(const char *path, int layers) {
    enum { HALF = K * (K + 1) / 2 };
    static float products[LAYER_EXPERTS][HALF], squares[LAYER_EXPERTS][K], counts[LAYER_EXPERTS];
    for (int expert = 0; expert < experts; expert++) {
        sum_products(expert, products[expert], squares[expert]);
        counts[expert] = REPEATS * TOKENS;
        for (int i = 0; expert >= covariances && i < HALF; i++)
            products[0][i] += products[expert][i];
    }
    ql_tensor_file file;
    ql_file_start(&file, path);
    for (int layer = 0; layer < layers; layer++) {
        add(&file, layer, QL_SQUARES, SHAPE(experts, K));
        add(&file, layer, QL_COUNTS, SHAPE(experts, 1));
        add(&file, layer, QL_PRODUCTS, SHAPE(covariances, HALF));
        add(&file, layer, QL_SENSITIVITY, SHAPE(1));
    }
    ck_assert(ql_file_create(&file, NULL));
    for (size_t i = 0; i < file.count; i += 4) {
        fill(file.tensors[i], squares[0]);
        fill(file.tensors[i + 1], counts);
        fill(file.tensors[i + 2], products[0]);
        fill(file.tensors[i + 3], &(float){ldexpf(1, (int)i / 4)});
    }
    ck_assert(ql_file_commit(&file, NULL));
    ql_file_close(&file);
}

static void put_both(const char *model, const char *statistics, int layers, qloom_shape shape) {
    draw_all();
    ql_tensor_file file;
    ql_file_start(&file, model);
    for (int layer = 0; layer < layers; layer++) add(&file, layer, "", shape);
    ck_assert(ql_file_create(&file, NULL));
    for (size_t i = 0; i < file.count; i++) fill(file.tensors[i], weights);
    ck_assert(ql_file_commit(&file, NULL));
    ql_file_close(&file);
    put_statistics(statistics, layers);
}

void put_calibrated(const char *model, const char *statistics, int layers) {
    experts = covariances = 1;
    put_both(model, statistics, layers, SHAPE(layers == 1 ? MOST_ROWS : 8, K));
}

void put_calibrated_experts(const char *model, const char *statistics, bool are_pooled) {
    experts = LAYER_EXPERTS;
    covariances = are_pooled ? 1 : experts;
    put_both(model, statistics, 1, SHAPE(experts, EXPERT_ROWS, K));
}

double output_error(const char *quantized, int layer) {
    QLOOM(0, "dequantize", quantized, "-o", "back");
    char *name = name_of(layer, "");
    const ql_tensor *tensor = ql_file_find(&open_model("back")->file, name);
    float *found = get_tensor(tensor);
    double total = 0;
    for (int64_t first = 0; first < tensor->elements; first += K) {
        for (int token = 0; token < TOKENS; token++) {
            double error = 0;
            for (int i = 0; i < K; i++)
                error += (found[first + i] - weights[first + i]) *
                         input_of((int)(first / K / EXPERT_ROWS), token, i);
            total += error * error;
        }
    }
    free(found);
    free(name);
    return total / TOKENS / (double)tensor->elements * K;
}
