/* What is asked of a timed product, whoever computes it. */
#include <math.h>

#include "measure/timing/product.h"

enum { CHECKED_ROWS = 4, CHAINS = 4 };

/* Several sums at once, as one would wait on each addition. */
static double dot(const float *a, const float *b, int64_t count) {
    double sum[CHAINS] = {0};
    int64_t i = 0;
    for (; i + CHAINS <= count; i += CHAINS)
        for (int j = 0; j < CHAINS; j++) sum[j] += (double)a[i + j] * b[i + j];
    for (; i < count; i++) sum[0] += (double)a[i] * b[i];
    for (int j = 1; j < CHAINS; j++) sum[0] += sum[j];
    return sum[0];
}

double ql_product_error(ql_product_shape shape, const float *a, const float *w, const float *c) {
    for (int64_t i = 0; i < shape.m * shape.n; i++)
        if (!isfinite(c[i])) return INFINITY;

    const int64_t rows = shape.m < CHECKED_ROWS ? shape.m : CHECKED_ROWS;
    double noise = 0;
    double signal = 0;
    for (int64_t i = 0; i < rows; i++) {
        const int64_t row = i * (shape.m - 1) / (rows > 1 ? rows - 1 : 1);
        for (int64_t column = 0; column < shape.n; column++) {
            const double exact = dot(a + row * shape.k, w + column * shape.k, shape.k);
            const double miss = c[row * shape.n + column] - exact;
            noise += miss * miss;
            signal += exact * exact;
        }
    }
    return noise == 0 ? 0 : sqrt(noise / signal);
}

/* On bell-shaped values, rounding activations to int8 costs about 0.005, and f32 sums 1e-6. */
double ql_product_tolerance(bool float_path) {
    return float_path ? 1e-4 : 0.02;
}

size_t ql_product_copies(size_t cold_bytes, size_t weight_bytes) {
    return cold_bytes ? (cold_bytes + weight_bytes - 1) / weight_bytes : 1;
}
