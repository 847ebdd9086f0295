"""Quantizing and dequantizing, against answers worked out with NumPy."""

import pickle
import zlib

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import qloom

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
STORED_FORMS = [
    "bits=8",
    "bits=4,block=32,scale=f16",
    "bits=3,signed=false,block=16,zero=int,store=u32",
    "bits=5,block=32,zero=int,axis=flat",
    "bits=12,block=token,zero=int",
    "bits=4,block=4,axis=0,zero=bias,scale=bf16",
    "element=e2m1,block=32,scale=e8m0",
    "ggml.q4_1",
]


@pytest.mark.parametrize(
    "scheme, dtype",
    [
        ("ggml.f16", np.float16),
        ("ggml.bf16", ml_dtypes.bfloat16),
        ("ggml.f8_e4m3", ml_dtypes.float8_e4m3fn),
    ],
)
def test_no_scale_is_a_cast(weights, scheme, dtype):
    q = qloom.quantize(weights, scheme)
    assert (q.to_bytes(), q.params, q.scale.item()) == (weights.astype(dtype).tobytes(), {}, 1)
    expected = weights.astype(dtype).astype(np.float32)
    assert np.isin(expected, q.levels.values).all()
    assert_array_equal(qloom.from_bytes(scheme, q.shape, q.to_bytes()).dequantize(), expected)
    np.testing.assert_allclose(qloom.matmul(weights, q.repack()), weights @ expected.T, atol=1e-4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_default_recipe(weights, dtype):
    x = weights.astype(dtype)
    blocks = x.astype(np.float32).reshape(6, 2, 32)
    scale = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    codes = np.rint(blocks / scale).astype(np.int8)

    q = qloom.quantize(x, "bits=8,block=32")
    assert (q.shape, q.dtype, q.zero, q.nbytes) == ((6, 64), dtype, None, 6 * 64 + 6 * 2 * 4)
    assert_array_equal(q.scale, scale[..., 0], strict=True)
    assert_array_equal(q.codes(), codes.reshape(6, 64), strict=True)
    assert_array_equal(q.dequantize(), (codes * scale).reshape(6, 64), strict=True)
    assert q.dequantize(dtype).tobytes() == (codes * scale).astype(dtype).tobytes()
    assert qloom.fake_quant(x, "bits=8,block=32").tobytes() == q.dequantize(dtype).tobytes()


def test_lists_scalars_and_doubles_become_float32():
    assert qloom.quantize([[1, -127]], "bits=8").codes().tolist() == [[1, -127]]
    assert qloom.quantize(np.array([0.5, 127.0]), "bits=8").dtype == np.float32
    assert qloom.quantize(np.array([1, 127], ">f4"), "bits=8").codes().tolist() == [1, 127]
    scalar = qloom.quantize(np.float32(-254), "bits=8").dequantize()
    assert (scalar.shape, scalar) == ((), -254)


@pytest.mark.parametrize("scheme", STORED_FORMS)
def test_empty_tensors(scheme):
    q = qloom.quantize(np.empty((0, 64), np.float32), scheme)
    assert (q.nbytes, q.dequantize().shape) == (0, (0, 64))
    assert all(values.size == 0 for values in q.params.values())


def test_inline_parameters_are_taken_out_of_the_data(weights):
    q = qloom.quantize(weights, "ggml.q4_1")
    header = q.data.reshape(6, 2, 20)[..., :4].copy().view(np.float16)
    assert_array_equal(q.scale, header[..., 0], strict=True)
    assert_array_equal(q.zero, header[..., 1], strict=True)
    assert_array_equal(qloom.pack(q.codes(), "ggml.q4_1", **q.params), q.data)


@pytest.mark.parametrize("keys", ["bits=3", "bits=3,signed=false,store=u32", "bits=11,axis=flat"])
def test_packed_zero_points_are_unpacked(weights, keys):
    zero = np.arange(24) % 8 - (0 if "signed" in keys else 4)
    q = qloom.quantize(weights, f"{keys},block=16,zero=int", scale=0.5, zero=zero)
    assert q.zero.ravel().tolist() == zero.tolist()
    assert_array_equal(q.dequantize().ravel(), (q.codes().ravel() - zero.repeat(16)) * 0.5)


@pytest.mark.parametrize("scheme", STORED_FORMS)
def test_calibrate_gives_what_quantize_stores(weights, scheme):
    stored = qloom.quantize(weights, scheme).params
    found = qloom.calibrate(weights, scheme)
    assert list(found) == list(stored)
    assert all(found[name].tobytes() == stored[name].tobytes() for name in stored)


@pytest.mark.parametrize("scheme", STORED_FORMS)
def test_every_way_back_from_storage(weights, scheme):
    q = qloom.quantize(weights, scheme)
    for copy in (
        qloom.from_bytes(scheme, q.shape, q.data, **q.params),
        qloom.from_bytes(q.scheme, list(q.shape), q.data.tobytes(), **q.params),
        qloom.from_bytes(scheme, q.shape, q.to_bytes()),
        pickle.loads(pickle.dumps(q)),
    ):
        assert copy.to_bytes() == q.to_bytes()
        assert_array_equal(copy.dequantize(), q.dequantize())


def test_parameters_as_stored_bytes():
    scheme = "bits=4,signed=false,block=2,zero=int"
    q = qloom.from_bytes(scheme, (2, 6), bytes(6), scale=1, zero=bytes.fromhex("21035406"))
    assert q.zero.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_serialized_bytes_are_burns():
    x = np.arange(128, dtype=np.float32).reshape(8, 16)
    assert zlib.crc32(qloom.quantize(x, "bits=8,store=u32").to_bytes()) == 0xD62AB511


def test_a_scale_in_the_input_type_decodes_to_any_type(weights):
    q = qloom.quantize(weights.astype(np.float16), "bits=8,block=token,scale=input")
    assert q.scale.dtype == np.float16
    expected = q.codes() * q.scale.astype(np.float32)
    assert_array_equal(q.dequantize(), expected)
    again = qloom.from_bytes("bits=8,block=token,scale=input", q.shape, q.data, scale=q.scale)
    assert_array_equal(again.dequantize(), expected)
    assert_array_equal(qloom.from_bytes(q.scheme, q.shape, q.to_bytes()).dequantize(), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.float32])
def test_pack_and_unpack(dtype):
    codes = np.array([1, -2, 7, -8, -1]).astype(dtype)
    data = qloom.pack(codes, "bits=4")
    assert data.tobytes() == bytes.fromhex("e1870f")
    assert qloom.unpack(data.tobytes(), "bits=4", 5).tolist() == [1, -2, 7, -8, -1]
    assert qloom.unpack(data.view(np.int8), "bits=4,signed=false", [5]).tolist() == [
        1,
        14,
        7,
        8,
        15,
    ]


def test_levels_are_the_values_that_codes_decode_to(weights):
    q = qloom.quantize(weights, "bits=2,signed=false,block=token,zero=int")
    values, codes = q.levels
    assert_array_equal(values[:, 0], (np.arange(4, dtype=np.float32) - q.zero) * q.scale)
    assert_array_equal(codes, np.broadcast_to(np.arange(4), (6, 1, 4)))


def test_apot_levels_and_indices():
    q = qloom.quantize([0.0, 48.0], "element=apot(4:2),signed=false")
    assert q.scale.item() == 32
    assert q.levels.values.tolist() == [0, 1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32, 33, 36, 48]
    assert q.levels.codes.tolist() == [0, 3, 12, 15, 2, 14, 8, 11, 10, 1, 13, 9, 4, 7, 6, 5]


RANGE_GRADIENTS = "recipe=(dmin = x <= min ? g : 0; dmax = x >= max ? g : 0)"


def test_gradients_of_the_input_alone():
    x = np.array([-200, -1, 0, 126, 200], np.float32)
    grads = qloom.fake_quant_grad(x, np.arange(1.0, 6.0), "bits=8", scale=1)
    assert (grads.input.tolist(), grads.min, grads.max) == ([0, 2, 3, 4, 0], None, None)


def test_range_gradients_have_the_shape_of_the_range():
    x = np.array([[-2, 0, 2], [-3, -4, 0]], np.float32)
    grad = np.array([[1, 2, 4], [8, 16, 32]], np.float32)
    scheme = f"bits=8,block=token,{RANGE_GRADIENTS}"
    _, low, high = qloom.fake_quant_grad(x, grad, scheme, min=[-1, -1], max=1)
    assert (low.tolist(), high.tolist()) == ([1, 24], 4)
    assert qloom.fake_quant_grad(x, grad, scheme).min.tolist() == [[1], [16]]
