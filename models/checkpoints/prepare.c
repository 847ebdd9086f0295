/* Apart from the rest, which the library for reading files links without the generator. */
#include <stdlib.h>

#include "generator/on_demand.h"
#include "models/checkpoints/checkpoint.h"
#include "models/memory.h"

bool ql_prepare_decoders(ql_model *model, const ql_dtype *dtype, const char *isa,
                         qloom_error *error) {
    json_t *seen = json_object();
    qloom_scheme *schemes = NULL;
    size_t count = 0;
    unsigned types = 0;
    for (size_t i = 0; i < model->count; i++) {
        ql_weight *weight = &model->weights[i];
        if (!weight->part[QL_DATA]->decoder) continue;
        ql_tensor *tensor = (ql_tensor *)weight->part[QL_DATA];
        if (dtype) weight->dtype = tensor->dtype = dtype;
        tensor->bytes = tensor->elements * tensor->dtype->item_bytes;
        tensor->decoder->isa = isa;
        types |= 1U << ql_working_type(tensor->dtype);

        const char *text = tensor->decoder->scheme;
        if (json_object_get(seen, text)) continue;
        json_object_set_new(seen, text, json_true());
        schemes = ql_grow(schemes, count, sizeof *schemes);
        count += qloom_scheme_parse(&schemes[count], text, NULL) == QLOOM_OK;
    }
    const bool ok = count == 0 || ql_ensure_kernels(schemes, count, 1U << QLOOM_DEQUANTIZE, types,
                                                    isa, error) == QL_ENSURED;
    free(schemes);
    json_decref(seen);
    return ok;
}
