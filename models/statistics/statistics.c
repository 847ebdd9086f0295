#include "models/statistics/statistics.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "models/containers/span.h"
#include "models/memory.h"

bool ql_open_statistics(ql_tensor_file *file, const char *path, qloom_error *error) {
    ql_file_start(file, path);
    if (!(file->disk = ql_disk_open(path, error))) return false;
    if (ql_is_legacy_imatrix(file->disk)) return ql_read_legacy_imatrix(file, error);
    ql_file_close(file);
    return ql_file_open(file, path, error);
}

const ql_tensor *ql_find_statistic(const ql_tensor_file *file, const char *name,
                                   const char *suffix) {
    char *whole = ql_format_text("%s%s", name, suffix);
    const ql_tensor *found = ql_file_find(file, whole);
    free(whole);
    return found;
}

/* ---- Importance ---- */

const ql_tensor *ql_find_importance(const ql_tensor_file *file, const char *name) {
    if (file->container == QL_NPY) return file->tensors[0];
    const ql_tensor *squares = ql_find_statistic(file, name, QL_SQUARES);
    return squares ? squares : ql_file_find(file, name);
}

static bool check_shape(const ql_tensor *stored, const ql_layer *layer, qloom_error *error) {
    if (stored->dtype->type == QLOOM_F32 &&
        (stored->elements == layer->inputs || stored->elements == layer->experts * layer->inputs))
        return true;
    return QL_TENSOR_FAULT(error, stored->home->path, stored->name,
                           "must be F32 [%lld], a weight for each index along the blocks' axis of "
                           "'%s'%s; is it from another model?",
                           (long long)layer->inputs, ql_printable(layer->name).text,
                           layer->experts > 1 ? ", or that for each expert" : "");
}

static bool check_values(const ql_tensor *stored, const float *values, int64_t count,
                         qloom_error *error) {
    for (int64_t i = 0; i < count; i++)
        if (!(isfinite(values[i]) && values[i] >= 0))
            return QL_TENSOR_FAULT(error, stored->home->path, stored->name,
                                   "holds %g; importance must be finite and not negative",
                                   values[i]);
    return true;
}

/* The power of two that a tenth of the values above 0 reach. There is such a value. */
static int upper_exponent(const float *values, int64_t count) {
    enum { LEAST = FLT_MIN_EXP - FLT_MANT_DIG, EXPONENTS = FLT_MAX_EXP - LEAST };
    int64_t with[EXPONENTS] = {0}, positive = 0;
    for (int64_t i = 0; i < count; i++)
        if (values[i] > 0) with[ilogbf(fminf(values[i], FLT_MAX)) - LEAST]++, positive++;
    int exponent = EXPONENTS;
    for (int64_t reached = 0; 10 * reached < positive;) reached += with[--exponent];
    return exponent + LEAST;
}

/* Only ratios count, so a power of two keeps a search's sums in range. A few inputs of a language
 * model can outweigh the rest a million times, and in f32 those sums would lose the rest of their
 * blocks. An expert that no token reached has all zeros, and its inputs then count alike. */
void ql_normalize_importance(float *values, int64_t count) {
    enum { MOST_DOUBLINGS = 12 };
    float largest = 0;
    for (int64_t i = 0; i < count; i++) largest = fmaxf(largest, values[i]);
    if (largest > 0)
        largest = fminf(largest, ldexpf(1, upper_exponent(values, count) + MOST_DOUBLINGS));
    for (int64_t i = 0; i < count; i++)
        values[i] = largest > 0 ? ldexpf(fminf(values[i], largest), -ilogbf(largest)) : 1;
}

float *ql_read_importance(const ql_tensor *stored, const ql_layer *layer, int64_t expert,
                          qloom_error *error) {
    if (!check_shape(stored, layer, error)) return NULL;
    const bool is_one = expert != QL_ALL_EXPERTS && stored->elements > layer->inputs;
    const int64_t count = is_one ? layer->inputs : stored->elements;
    const int64_t bytes = count * (int64_t)sizeof(float);
    float *values = ql_read_bytes(stored, is_one ? expert * bytes : 0, bytes, NULL, error);
    if (!values || !check_values(stored, values, count, error)) {
        free(values);
        return NULL;
    }
    ql_normalize_importance(values, count);
    for (int64_t i = layer->inputs; i < count; i++) values[i % layer->inputs] += values[i];
    return values;
}
