// Two bundles in one C++ program: a product on Q4_0 weights, whose result goes through Q8_0.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cache.h"
#include "weights.h"

namespace {

constexpr int64_t N = 64, K = 128;
using floats = std::vector<float>;
using bytes = std::vector<char>;

qloom_error error;

void need(qloom_status status) {
    if (status == QLOOM_OK) return;
    std::fprintf(stderr, "%s\n", error.message);
    std::exit(EXIT_FAILURE);
}

// qloom's structs start from zero, and carry their size.
template <typename T> T sized() {
    T value{};
    value.size = sizeof value;
    return value;
}

qloom_call tensor_call(qloom_shape shape, const void *in, void *out) {
    auto call = sized<qloom_call>();
    call.shape = shape;
    call.in = in;
    call.out = out;
    return call;
}

bytes quantize_weights(const floats &w) {
    const qloom_shape shape{2, {N, K}};
    auto sizes = sized<qloom_sizes>();
    need(weights_ggml_q4_0_get_sizes(QLOOM_F32, &shape, 0, &sizes, &error));
    bytes data(sizes.data.bytes);
    const qloom_call call = tensor_call(shape, w.data(), data.data());
    need(weights_ggml_q4_0_quantize(QLOOM_F32, &call, nullptr, &error));
    return data;
}

floats multiply(const floats &x, const bytes &data) {
    qloom_matmul_kernel kernel;
    auto info = sized<qloom_matmul_info>();
    need(weights_ggml_q4_0_matmul_lookup(&kernel, nullptr, &error));
    need(weights_get_matmul_info(&kernel, &info, &error));
    std::printf("the product runs on %s\n", info.isa);

    auto w = sized<qloom_weights>();
    w.n = N, w.k = K, w.data = data.data(), w.data_size = data.size();
    auto a = sized<qloom_activations>();
    a.m = 1, a.k = K, a.data = x.data();
    floats y(N);
    auto call = sized<qloom_matmul_call>();
    call.w = &w, call.a = &a, call.m = 1, call.c = y.data();
    bytes scratch(weights_matmul_scratch_size(&kernel, &call, 1));
    call.scratch = scratch.data(), call.scratch_size = scratch.size();
    need(weights_matmul(&kernel, &call, nullptr, &error));
    return y;
}

floats through_cache(floats y) {
    const qloom_shape shape{1, {N}};
    auto sizes = sized<qloom_sizes>();
    need(cache_ggml_q8_0_get_sizes(QLOOM_F32, &shape, 0, &sizes, &error));
    bytes data(sizes.data.bytes);
    const qloom_call store = tensor_call(shape, y.data(), data.data());
    const qloom_call load = tensor_call(shape, data.data(), y.data());
    need(cache_ggml_q8_0_quantize(QLOOM_F32, &store, nullptr, &error));
    need(cache_ggml_q8_0_dequantize(QLOOM_F32, &load, nullptr, &error));
    return y;
}

} // namespace

int main() {
    // Whole numbers from -8 to 7, with -8 in every block, lose nothing in Q4_0.
    floats w(N * K), x(K);
    for (int i = 0; i < N * K; i++) w[i] = float(i % 32 ? i * i % 251 % 16 - 8 : -8);
    for (int k = 0; k < K; k++) x[k] = std::sin(float(k));

    const floats y = through_cache(multiply(x, quantize_weights(w)));
    double noise = 0, signal = 0;
    for (int n = 0; n < N; n++) {
        double exact = 0;
        for (int k = 0; k < K; k++) exact += x[k] * w[n * K + k];
        noise += (y[n] - exact) * (y[n] - exact);
        signal += exact * exact;
    }
    std::printf("relative error %.4f\n", std::sqrt(noise / signal));
    return std::sqrt(noise / signal) < 0.02 ? EXIT_SUCCESS : EXIT_FAILURE;
}
