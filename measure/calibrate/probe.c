/* How much the model's predictions change when one layer's outputs are a little off. */
#include <math.h>

#include "generator/disk.h"
#include "measure/calibrate/calibrate.h"
#include "models/memory.h"

/* Above the first, divergence no longer grows as the variance does, and we aim for the second. */
#define TOO_DIVERGENT 0.03
#define DIVERGENT_ENOUGH 0.003

enum { MOST_TRIES = 4 };

static double log_sum_exp(const float *logits, int count) {
    float largest = logits[0];
    for (int i = 1; i < count; i++) largest = logits[i] > largest ? logits[i] : largest;
    double sum = 0;
    for (int i = 0; i < count; i++) sum += expf(logits[i] - largest);
    return largest + log(sum);
}

static double cross_entropy(const ql_baseline *baseline, const float *logits) {
    const float *probabilities = baseline->probabilities;
    double total = 0;
    for (int token = 0; token < baseline->tokens; token++) {
        const double shift = log_sum_exp(logits, baseline->vocabulary);
        for (int i = 0; i < baseline->vocabulary; i++, logits++, probabilities++)
            if (*probabilities > 0) total += *probabilities * (shift - *logits);
    }
    return total / baseline->tokens;
}

bool ql_take_baseline(ql_calibration *run, int tokens, ql_baseline *baseline, qloom_error *error) {
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(run->model));
    const size_t count = (size_t)tokens * (size_t)vocabulary;
    *baseline = (ql_baseline){tokens, vocabulary, ql_allocate(count * sizeof(float)), 0};
    const float *logits = ql_run_window(run, 0, tokens, error);
    if (!logits) return false;
    for (size_t first = 0; first < count; first += (size_t)vocabulary) {
        const double shift = log_sum_exp(logits + first, vocabulary);
        for (size_t i = first; i < first + (size_t)vocabulary; i++)
            baseline->probabilities[i] = expf((float)(logits[i] - shift));
    }
    baseline->entropy = cross_entropy(baseline, logits);
    return isfinite(baseline->entropy) || QL_FAILED(error, "the model predicts NaN or Inf");
}

bool ql_probe(ql_calibration *run, const ql_baseline *baseline, const ql_watched *layer, ql_use use,
              float *sensitivity, qloom_error *error) {
    run->noise = (ql_noise){layer, use, .state = (uint64_t)(layer - run->layers)};
    double divergence = INFINITY;
    for (int tries = 0; tries < MOST_TRIES && divergence > TOO_DIVERGENT; tries++) {
        if (tries) run->noise.size *= (float)fmax(sqrt(DIVERGENT_ENOUGH / divergence), 0.01);
        const float *logits = ql_run_window(run, 0, baseline->tokens, error);
        if (!logits) return false;
        divergence = fabs(cross_entropy(baseline, logits) - baseline->entropy);
        if (isnan(divergence)) divergence = INFINITY;
    }
    *sensitivity = (float)(divergence / run->noise.size / run->noise.size);
    run->noise.target = NULL;
    return isfinite(*sensitivity) ||
           QL_FAILED(error, "with a little noise in '%s', the model predicts NaN or Inf",
                     ql_printable(layer->layer.name).text);
}
