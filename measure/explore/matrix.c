/* A tensor's matrix, and its values. */
#include <stdlib.h>

#include "interpreter/numbers.h"
#include "measure/explore/explore.h"
#include "models/containers/span.h"
#include "models/memory.h"

ql_matrix ql_matrix_of(const ql_weight *weight, bool transposed) {
    const int64_t columns = weight->shape.extent[weight->shape.rank - 1];
    const int64_t rows = weight->part[QL_DATA]->elements / columns;
    return transposed ? (ql_matrix){weight, columns, rows, true, NULL}
                      : (ql_matrix){weight, rows, columns, false, NULL};
}

/* Frees the halves. Looking each one up is far quicker than taking it apart. */
static float *widen(uint16_t *halves, qloom_type type, size_t count) {
    float *value_of = ql_allocate((UINT16_MAX + 1) * sizeof *value_of);
    for (unsigned bits = 0; bits <= UINT16_MAX; bits++)
        value_of[bits] = (float)ql_number_value(type, bits);
    float *values = ql_allocate(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = value_of[halves[i]];
    free(value_of);
    free(halves);
    return values;
}

float *ql_load_matrix(const ql_matrix *matrix, const qloom_parallel *parallel, qloom_error *error) {
    const ql_tensor *tensor = matrix->weight->part[QL_DATA];
    const qloom_type type = ql_working_type(tensor->dtype);
    const ql_tensor_span whole = {tensor, 0, tensor->bytes, tensor->dtype->type == QLOOM_F64};
    void *stored = ql_allocate((size_t)tensor->elements * ql_type_size(type));
    if (ql_read_span(&whole, stored, parallel, error))
        return type == QLOOM_F32 ? stored : widen(stored, type, (size_t)tensor->elements);
    free(stored);
    return NULL;
}
