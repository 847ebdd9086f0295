/* Which way a tensor's matrix lies, and its values. */
#include <stdlib.h>
#include <string.h>

#include "interpreter/numbers.h"
#include "measure/explore/explore.h"
#include "models/containers/span.h"
#include "models/memory.h"

/* ---- Orientation ---- */

/* The length of NAME.bias for the matrix NAME.weight, which counts its outputs; or 0. */
static int64_t bias_length(const ql_model *model, const ql_weight *weight) {
    const char *dot = strrchr(weight->name, '.');
    if (weight->shape.rank != 2 || !dot || strcmp(dot, ".weight") != 0) return 0;
    char *name = ql_format_text("%.*s.bias", (int)(dot - weight->name), weight->name);
    const json_t *position = json_object_get(model->file.positions, name);
    free(name);
    if (!position) return 0;
    const ql_tensor *bias = model->file.tensors[json_integer_value(position)];
    return bias->shape.rank == 1 ? bias->elements : 0;
}

/* 1 for [K, N], -1 for [N, K], and 0 if the bias does not tell. */
static int vote_of(const ql_model *model, const ql_weight *weight) {
    const int64_t outputs = bias_length(model, weight), *extent = weight->shape.extent;
    return outputs ? (outputs == extent[1]) - (outputs == extent[0]) : 0;
}

bool ql_looks_transposed(const ql_model *model, const ql_weight *weight) {
    int votes = vote_of(model, weight);
    if (votes != 0 || bias_length(model, weight) == 0) return votes > 0;
    /* A square layer lies as most of the others do. */
    for (size_t i = 0; i < model->count; i++) votes += vote_of(model, &model->weights[i]);
    return votes > 0;
}

ql_matrix ql_matrix_of(const ql_weight *weight, bool transposed) {
    const int64_t columns = weight->shape.extent[weight->shape.rank - 1];
    const int64_t rows = weight->part[QL_DATA]->elements / columns;
    return transposed ? (ql_matrix){weight, columns, rows, true}
                      : (ql_matrix){weight, rows, columns, false};
}

/* ---- Values ---- */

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

float *ql_transpose(const float *values, int64_t rows, int64_t columns) {
    enum { STRIP = 16 }; /* rows at a time, so that each write fills a cache line */
    float *turned = ql_allocate((size_t)(rows * columns) * sizeof *turned);
    for (int64_t top = 0; top < rows; top += STRIP)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = top; row < top + STRIP && row < rows; row++)
                turned[column * rows + row] = values[row * columns + column];
    return turned;
}
