/* The libFuzzer target: an input draws a batch. It is run by tests/differential/run. */
#include <stdio.h>
#include <stdlib.h>

#include "batch.h"

/* Mutated inputs draw some schemes again. A bit for each hash may count too few, never too many. */
static size_t count_new(const ql_batch *batch) {
    static uint8_t seen[1 << 24];
    size_t count = 0;
    for (size_t i = 0; i < QL_BATCH_SCHEMES; i++) {
        char text[QLOOM_MAX_SCHEME_TEXT];
        qloom_scheme_text(&batch->schemes[i], text, sizeof text);
        const uint64_t bit = ql_hash_text(QL_HASH_START, text) % (8 * sizeof seen);
        count += !(seen[bit / 8] >> bit % 8 & 1);
        seen[bit / 8] |= (uint8_t)(1 << bit % 8);
    }
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static ql_batch batch;
    static size_t distinct, failed;
    ql_draw_batch(&batch, ql_dice_of(bytes, size));
    distinct += count_new(&batch);
    failed += ql_run_batch(&batch);
    fprintf(stderr, "ops %#x, %s, %s %s; so far %zu distinct schemes, %zu failed\n",
            batch.request.ops, qloom_type_name(batch.request.type), batch.isa, batch.optimization,
            distinct, failed);
    if (failed && !getenv("QLOOM_FUZZ_KEEP_GOING")) abort();
    return 0;
}
