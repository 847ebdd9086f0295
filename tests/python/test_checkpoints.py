"""Data and parameters in the forms that checkpoints and other libraries keep them."""

import ml_dtypes
import numpy as np
import pytest

import qloom


@pytest.mark.parametrize(
    "scheme", ["gptq", "gptq,bits=3", "awq", "bits=4,block=128,axis=0,zero=int,zero_offset=3"]
)
def test_zero_points_agree_with_the_kernels(scheme):
    rng = np.random.default_rng(1)
    zero = rng.choice(qloom.Scheme(scheme).levels.codes, (2, 43))
    q = qloom.quantize(np.zeros((256, 43), np.float32), scheme, scale=1, zero=zero)
    np.testing.assert_array_equal(q.zero, zero)
    rebuilt = qloom.from_bytes(scheme, q.shape, q.data, scale=1, zero=zero)
    assert rebuilt.to_bytes() == q.to_bytes()
    assert not rebuilt.dequantize().any()


def checkpoint(scheme, shape):
    x = np.random.default_rng(2).standard_normal(shape, dtype=np.float32) / 16
    q = qloom.quantize(x, scheme)
    return q, np.frombuffer(q.to_bytes(), np.uint8)


def test_mx_scales_as_gpt_oss_stores_them():
    blocks, scales = np.full((2, 3, 1, 16), 0x72, np.uint8), np.full((2, 3, 1), 122, np.uint8)
    q = qloom.from_bytes("mx.fp4", (2, 3, 32), blocks, scale=scales)
    assert q.dequantize()[1, 2, :2].tolist() == [0.03125, 0.1875]
    again = qloom.quantize(q.dequantize(), "mx.fp4", scale=scales)
    assert again.to_bytes() == q.to_bytes()


def test_nvfp4_scales_as_bytes():
    q, _ = checkpoint("nvfp4", (4, 64))
    given = q.params | {"scale": q.scale.view(np.uint8)}
    assert qloom.from_bytes("nvfp4", q.shape, q.data, **given).to_bytes() == q.to_bytes()


@pytest.mark.parametrize("outputs", [32, 64])
@pytest.mark.parametrize("scheme", ["gptq,symmetric=false", "gptq,bits=3", "gptq,bits=8", "awq"])
def test_qzeros_as_words(scheme, outputs):
    q, stored = checkpoint(scheme, (256, outputs))
    qzeros = stored[q.data.nbytes + q.scale.nbytes :].view(np.int32).reshape(2, -1)
    found = qloom.from_bytes(scheme, q.shape, q.data.view(np.int32), scale=q.scale, zero=qzeros)
    assert found.to_bytes() == q.to_bytes()


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("blocks", [1, 2, 3, 4])
def test_onnx_packed_zero_points(blocks, flat):
    q, _ = checkpoint("onnx.nbits", (5, 32 * blocks))
    padded = np.pad(q.zero, ((0, 0), (0, blocks % 2)), constant_values=8)  # as ONNX Runtime does
    packed = padded[:, ::2] | padded[:, 1::2] << 4
    given = {"scale": q.scale.ravel(), "zero": packed.ravel() if flat else packed}
    found = qloom.from_bytes("onnx.nbits", q.shape, q.data.reshape(5, blocks, 16), **given)
    np.testing.assert_array_equal(found.dequantize(), q.dequantize())


def test_float8_weights():
    weight = np.array([[1.5, -448], [0.25, 0]], ml_dtypes.float8_e4m3fn)
    q = qloom.from_bytes("fp8.block", (2, 2), weight, scale=[[2]])
    assert q.dequantize().tolist() == [[3, -896], [0.5, 0]]


def zeros(scheme, shape, data=None, **given):
    data = qloom.quantize(np.zeros(shape), scheme).data if data is None else data
    return qloom.from_bytes(scheme, shape, data, **given)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: zeros("mx.fp4", 32, scale=np.array([122], np.int32)), "values or its stored"),
        (lambda: zeros("mx.fp4", 32, scale=np.array([122.0])), "bits as uint8"),
        (lambda: zeros("bnb.nf4", 64, scale=np.array([200], np.uint8)), "values or its stored"),
        (lambda: zeros("bits=8,scale=bf16", 1, scale=np.uint16([16256])), "values or its stored"),
        (lambda: zeros("onnx.nbits", (1, 64), scale=1, zero=np.uint8([[7]])), "values or its"),
        (lambda: zeros("gptq", (256, 32), scale=1, zero=np.zeros((4, 2), np.int32)), "has shape"),
        (lambda: zeros("gptq", (128, 8), np.zeros((128, 1), "i4"), scale=1, zero=8), "words"),
        (lambda: zeros("fp8.block", (1, 1), np.ones(1, ml_dtypes.float8_e5m2), scale=1), "e5m2"),
    ],
)
def test_what_could_mean_two_things_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack(weights):
    q = qloom.quantize(weights, "mx.fp4")
    assert qloom.quantize(OnlyDLPack(weights), "mx.fp4").to_bytes() == q.to_bytes()
    scale = OnlyDLPack(q.scale.view(np.uint8))
    found = qloom.from_bytes("mx.fp4", q.shape, OnlyDLPack(q.data), scale=scale)
    assert found.to_bytes() == q.to_bytes()
    with pytest.raises(ValueError, match="must hold floats"):
        qloom.quantize(OnlyDLPack(np.arange(4)), "bits=8")


def test_torchs_narrow_floats(weights):
    torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
    x = torch.from_numpy(weights).bfloat16()
    q = qloom.quantize(x, "mx.fp4")
    assert qloom.quantize(OnlyDLPack(x), "mx.fp4").to_bytes() == q.to_bytes()
    pairs = q.data.view(torch.float4_e2m1fn_x2)
    found = qloom.from_bytes("mx.fp4", q.shape, pairs, scale=OnlyDLPack(q.scale))
    assert found.to_bytes() == q.to_bytes()
