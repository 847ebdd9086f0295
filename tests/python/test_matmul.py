import ml_dtypes
import numpy as np
import pytest

import qloom

N, K = 21, 96


def normal(*shape, seed=2):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def assert_product(c, a, w):
    a, w = a.astype(np.float64), w.astype(np.float64)
    bound = (a.shape[-1] / 4 + 8) * 2.0**-23 * np.abs(a).sum(-1, keepdims=True) * 2 * abs(w).max()
    assert c.shape == (*a.shape[:-1], len(w))
    assert (np.abs(c - a @ w.T) <= bound).all()


@pytest.fixture
def w():
    return qloom.quantize(normal(N, K, seed=1), "ggml.q4_0")


@pytest.mark.parametrize("isa", ["interpreter", qloom.isas()[0]])
@pytest.mark.parametrize("scheme", ["ggml.q4_0", "bits=3,signed=false,zero=int,block=64"])
def test_each_path_multiplies_what_it_says(isa, scheme):
    a = normal(5, K)
    with qloom.limit_isa(isa):
        w = qloom.quantize(normal(N, K, seed=1), scheme)
        for weights in (w, w.repack()):
            rounded = qloom.fake_quant(a, "bits=8,block=32")
            assert_product(qloom.matmul(a, weights), rounded, w.dequantize())
            assert_product(qloom.matmul(a, weights, "float"), a, w.dequantize())
            assert qloom.matmul_kernel(weights) == (isa, "int8")
            assert qloom.matmul_kernel(weights, "float") == (isa, "float")


def test_a_codebook_takes_the_float_path():
    w, a = qloom.quantize(normal(N, K, seed=1), "element=nf4,block=32"), normal(3, K)
    assert qloom.matmul_kernel(w).path == "float"
    assert_product(qloom.matmul(a, w), a, w.dequantize())


@pytest.mark.parametrize(
    ("scheme", "given"),
    [("ggml.q8_0", {}), ("signed=false,zero=int", {"scale": 0.03, "zero": 100})],
)
def test_activations_follow_their_scheme(w, scheme, given):
    a = normal(4, K)
    rounded = qloom.quantize(a, scheme, **given).dequantize()
    assert_product(qloom.matmul(a, w, scheme, **given), rounded, w.dequantize())
    assert qloom.matmul_kernel(w, scheme).isa != "interpreter"


def test_weights_stored_the_other_way_round():
    w = qloom.quantize(normal(K, N, seed=1), "bits=4,signed=false,zero=int,block=32,axis=0")
    a = normal(3, K)
    c = qloom.matmul(a, w, "float", transposed=True)
    assert_product(c, a, w.dequantize().T)
    assert np.array_equal(qloom.matmul(a, w.repack(transposed=True), "float"), c)
    with pytest.raises(ValueError, match="transposed"):
        qloom.matmul(a, w)


def test_weights_quantized_from_half_floats():
    w = qloom.quantize(normal(N, K, seed=1).astype(np.float16), "bits=8,block=token,scale=input")
    assert_product(qloom.matmul(normal(2, K), w, "float"), normal(2, K), w.dequantize())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_types_and_bias(w, dtype):
    a, bias = normal(3, K).astype(dtype), normal(N)
    plain = qloom.matmul(a.astype(np.float32), w)
    assert np.array_equal(qloom.matmul(a, w), plain)
    assert np.array_equal(qloom.matmul(a, w, dtype=dtype), plain.astype(dtype))
    np.testing.assert_allclose(qloom.matmul(a, w, bias=bias), plain + bias, atol=1e-5)


def test_leading_axes_views_and_outputs(w):
    a = normal(6, K)
    c = qloom.matmul(a, w)
    assert np.array_equal(qloom.matmul(a.reshape(2, 3, K), w), c.reshape(2, 3, N))
    assert np.array_equal(qloom.matmul(a[0], w), c[0])
    assert np.array_equal(qloom.matmul(a[::2], w), c[::2])
    assert np.array_equal(qloom.matmul(a[::-1], w), c[::-1])
    assert qloom.matmul(a[:0], w).shape == (0, N)
    for out in (np.zeros((6, 50), np.float32)[:, 3 : 3 + N], np.zeros((N, 6), np.float32).T):
        assert qloom.matmul(a, w, out=out) is out
        assert np.array_equal(out, c)
    assert np.array_equal(qloom.matmul(a, w, out=a[:, :N]), c)


def test_threads_do_not_change_the_result():
    w, a = qloom.quantize(normal(200, 512, seed=1), "ggml.q4_0"), normal(70, 512)
    assert np.array_equal(qloom.matmul(a, w, threads=1), qloom.matmul(a, w.repack(), threads=3))


def test_rows(w):
    rows = np.array([[3, 4, 5], [20, 0, 0]])
    assert np.array_equal(qloom.gather_rows(w, rows), w.dequantize()[rows])
    assert np.array_equal(qloom.gather_rows(w, 7, np.float16), w.dequantize(np.float16)[7])
    assert qloom.gather_rows(w, []).shape == (0, K)
    assert_product(qloom.mix_rows(normal(2, N), w), normal(2, N), w.dequantize().T)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda w: qloom.matmul(normal(2, K + 1), w), "K=96"),
        (lambda w: qloom.matmul(normal(2, K), normal(N, K)), "quantize"),
        (lambda w: qloom.matmul(normal(2, K), w, bias=normal(N + 1)), "bias"),
        (lambda w: qloom.matmul(normal(2, K), w, "element=e4m3"), "integers"),
        (lambda w: qloom.matmul(normal(2, K), w, "bits=8"), "block=tensor needs"),
        (lambda w: qloom.matmul(normal(2, K), w, scale=1), "name the activations"),
        (lambda w: qloom.matmul(normal(2, K), w, out=normal(3, N)), "out must be"),
        (lambda w: qloom.matmul(normal(2, K), w.repack(), transposed=True), "repacked"),
        (lambda w: qloom.quantize(normal(K), "ggml.q4_0").repack(), "matrix"),
        (lambda w: qloom.gather_rows(w, [N]), "beyond"),
        (lambda w: qloom.gather_rows(w, [-1]), "beyond"),
        (lambda w: qloom.mix_rows(normal(2, K), w), "N=21"),
    ],
)
def test_refusals(w, call, reason):
    with pytest.raises(ValueError, match=reason):
        call(w)


@pytest.mark.parametrize("activations", ["int8", "float", "bits=8,block=token"])
def test_a_map_is_sorted_by_repacking(activations):
    index = np.random.default_rng(3).permutation(K) // 32
    w = qloom.quantize(normal(K, N), "gptq,block=map", group_index=index)
    a = np.random.default_rng(4).choice(np.float32([-127, 127]), (5, K))  # rounds to itself
    assert_product(qloom.matmul(a, w.repack(transposed=True), activations), a, w.dequantize().T)
    with pytest.raises(ValueError, match="repack"):
        qloom.matmul(a, w, transposed=True)
