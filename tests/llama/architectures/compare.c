/* usage: compare FLOAT.gguf QUANTIZED.gguf
 * Quantizes a model, and prints the relative error of its logits with qloom against those without.
 * The tools will not do, since the model need not have a tokenizer. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

enum { PROMPT = 40, TOKENS = PROMPT + 3 };

static size_t vocabulary;

static float *logits_of(const char *path, bool with_qloom) {
    struct llama_model_params loading = llama_model_default_params();
    loading.use_extra_bufts = with_qloom;
    struct llama_model *model = llama_model_load_from_file(path, loading);
    struct llama_context_params running = llama_context_default_params();
    running.n_ctx = 0;
    running.n_threads = running.n_threads_batch = with_qloom ? 2 : 1;
    struct llama_context *context = model ? llama_init_from_model(model, running) : NULL;
    if (!context) exit(1);

    vocabulary = (size_t)llama_vocab_n_tokens(llama_model_get_vocab(model));
    float *logits = calloc(TOKENS * vocabulary, sizeof *logits);
    llama_token tokens[TOKENS];
    int8_t wanted[TOKENS];
    memset(wanted, true, sizeof wanted);
    for (size_t i = 0; i < TOKENS; i++) tokens[i] = (llama_token)(i * 37 % vocabulary);
    for (size_t at = 0, count = PROMPT; at < TOKENS; at += count, count = 1) {
        struct llama_batch batch = llama_batch_get_one(tokens + at, (int32_t)count);
        batch.logits = wanted;
        if (llama_decode(context, batch)) exit(1);
        memcpy(logits + at * vocabulary, llama_get_logits(context),
               count * vocabulary * sizeof *logits);
    }
    llama_free(context);
    llama_model_free(model);
    return logits;
}

int main(int argc, char **argv) {
    llama_backend_init();
    llama_model_quantize_params mix = llama_model_quantize_default_params();
    mix.ftype = LLAMA_FTYPE_MOSTLY_Q8_0;
    mix.nthread = 1;
    if (argc != 3 || llama_model_quantize(argv[1], argv[2], &mix)) return 1;
    float *stock = logits_of(argv[2], false), *ours = logits_of(argv[2], true);
    double error = 0, size = 0;
    for (size_t i = 0; i < TOKENS * vocabulary; i++) {
        error += pow(ours[i] - stock[i], 2);
        size += pow(stock[i], 2);
    }
    printf("relative error: %f\n", sqrt(error / size));
    free(stock);
    free(ours);
    return 0;
}
