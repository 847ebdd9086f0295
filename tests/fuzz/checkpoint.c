/* A line for config.json, a line for a safetensors header, and the tensors' data. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "models/containers/containers.h"
#include "models/containers/span.h"
#include "models/model.h"

/* A weight may fail to decode, but in halves it must be what it is whole. */
static void try_decoding(const ql_tensor *tensor) {
    qloom_error error = {""};
    const int64_t half = tensor->elements / 2 * tensor->dtype->item_bytes;
    char *whole = ql_read_bytes(tensor, 0, tensor->bytes, NULL, &error);
    char *rest = ql_read_bytes(tensor, half, tensor->bytes - half, NULL, NULL);
    if (whole)
        REQUIRE(rest && memcmp(whole + half, rest, (size_t)(tensor->bytes - half)) == 0);
    else
        require_message(&error);
    free(whole);
    free(rest);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *end = data + size, *header = memchr(data, '\n', size);
    const uint8_t *body = header ? memchr(header + 1, '\n', (size_t)(end - header - 1)) : NULL;
    if (!body) return 0;
    save_file("config.json", data, (size_t)(header - data));
    FILE *file = start_file("model.safetensors");
    ql_put_integer(file, (uint64_t)(body - header), 8);
    REQUIRE(fwrite(header + 1, (size_t)(end - header - 1), 1, file) == 1 && fclose(file) == 0);

    ql_model model;
    qloom_error error = {""};
    if (ql_model_open(&model, ".", &error))
        for (size_t i = 0; i < model.decoded.count; i++) try_decoding(model.decoded.tensors[i]);
    else
        require_message(&error);
    ql_model_close(&model);
    return 0;
}
