/* The layer in plain floats, to check the quantized one against. */
#include "model.h"

static float dot(const float *a, const float *b, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static void add_product(matrix w, const row x, row y) {
    for (int n = 0; n < WIDTH; n++) y[n] += dot(w[n], x, WIDTH);
}

static void attend(const row query, row *keys, row *values, int count, row mixed) {
    for (int head = 0; head < WIDTH; head += HEAD) {
        float scores[CONTEXT];
        for (int t = 0; t < count; t++) scores[t] = dot(query + head, keys[t] + head, HEAD);
        softmax(scores, count);
        for (int t = 0; t < count; t++)
            for (int i = head; i < head + HEAD; i++) mixed[i] += scores[t] * values[t][i];
    }
}

void run_reference(matrix *weights, row *x, gates *routes, row *y) {
    row keys[CONTEXT] = {{0}}, values[CONTEXT] = {{0}};
    for (int t = 0; t < CONTEXT; t++) {
        row query = {0}, mixed = {0};
        add_product(weights[Q], x[t], query);
        add_product(weights[K], x[t], keys[t]);
        add_product(weights[V], x[t], values[t]);
        attend(query, keys, values, t + 1, mixed);
        for (int i = 0; i < WIDTH; i++) y[t][i] = 0;
        add_product(weights[O], mixed, y[t]);

        for (int expert = 0; expert < EXPERTS; expert++) {
            row hidden = {0};
            add_product(weights[UP + expert], x[t], hidden);
            for (int i = 0; i < WIDTH; i++) hidden[i] = routes[t][expert] * silu(hidden[i]);
            add_product(weights[DOWN + expert], hidden, y[t]);
        }
    }
}
