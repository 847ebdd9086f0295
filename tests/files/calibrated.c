#include "calibrated.h"

#include <math.h>
#include <stdlib.h>

#include "models/containers/span.h"
#include "models/memory.h"
#include "models/statistics/statistics.h"

enum { K = LAYER_INPUTS, TOKENS = 512, CAUSES = 16, MOST_ROWS = 136 };

static float inputs[TOKENS][K], weights[MOST_ROWS * K];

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

static void add(ql_tensor_file *file, int layer, const char *suffix, qloom_shape shape) {
    char *name = ql_format_text("blk.%d.up.weight%s", layer, suffix);
    ck_assert(ql_file_add(file, name, ql_dtype_of(QLOOM_F32), &shape, NULL));
    free(name);
}

static void fill(const ql_tensor *tensor, const float *values) {
    ck_assert(
        ql_write_span(&(ql_tensor_span){tensor, 0, tensor->bytes, false}, values, NULL, NULL));
}

static void put_statistics(const char *path, int layers) {
    static float products[K * (K + 1) / 2], squares[K];
    for (int row = 0, at = 0; row < K; row++) {
        for (int column = 0; column <= row; column++, at++) {
            products[at] = 0;
            for (int token = 0; token < TOKENS; token++)
                products[at] += inputs[token][row] * inputs[token][column];
        }
        squares[row] = products[at - 1];
    }
    ql_tensor_file file;
    ql_file_start(&file, path);
    for (int layer = 0; layer < layers; layer++) {
        add(&file, layer, QL_SQUARES, SHAPE(1, K));
        add(&file, layer, QL_COUNTS, SHAPE(1, 1));
        add(&file, layer, QL_PRODUCTS, SHAPE(COUNT(products)));
        add(&file, layer, QL_SENSITIVITY, SHAPE(1));
    }
    ck_assert(ql_file_create(&file, NULL));
    for (size_t i = 0; i < file.count; i += 4) {
        fill(file.tensors[i], squares);
        fill(file.tensors[i + 1], &(float){TOKENS});
        fill(file.tensors[i + 2], products);
        fill(file.tensors[i + 3], &(float){ldexpf(1, (int)i / 4)});
    }
    ck_assert(ql_file_commit(&file, NULL));
    ql_file_close(&file);
}

void put_calibrated(const char *model, const char *statistics, int layers) {
    draw_all();
    ql_tensor_file file;
    ql_file_start(&file, model);
    for (int layer = 0; layer < layers; layer++)
        add(&file, layer, "", SHAPE(layers == 1 ? MOST_ROWS : 8, K));
    ck_assert(ql_file_create(&file, NULL));
    for (size_t i = 0; i < file.count; i++) fill(file.tensors[i], weights);
    ck_assert(ql_file_commit(&file, NULL));
    ql_file_close(&file);
    put_statistics(statistics, layers);
}

double output_error(const char *quantized, int layer) {
    QLOOM(0, "dequantize", quantized, "-o", "back");
    char *name = ql_format_text("blk.%d.up.weight", layer);
    const ql_tensor *tensor = ql_file_find(&open_model("back")->file, name);
    float *found = get_tensor(tensor);
    double total = 0;
    for (int64_t first = 0; first < tensor->elements; first += K) {
        for (int token = 0; token < TOKENS; token++) {
            double error = 0;
            for (int i = 0; i < K; i++)
                error += (found[first + i] - weights[first + i]) * inputs[token][i];
            total += error * error;
        }
    }
    free(found);
    free(name);
    return total / TOKENS / (double)tensor->shape.extent[0];
}
