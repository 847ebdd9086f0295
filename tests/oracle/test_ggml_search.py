"""ggml's searched formats and its activation formats, against its quantizers built without FMA."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

import qloom

ROOT = Path(__file__).resolve().parents[2]
SEARCHED = ["q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "iq4_nl", "iq4_xs"]
SHAPE = (67, 3 * 256)


class Ggml:
    def __init__(self):
        peers = subprocess.check_output([ROOT / "bench/peers", "reference"], text=True).strip()
        self.library = ctypes.CDLL(f"{peers}/reference.so")

    def call(self, name, *arguments):
        def convert(value):
            if isinstance(value, int):
                return ctypes.c_int64(value)
            return None if value is None else ctypes.c_void_p(value.ctypes.data)

        return self.library[name](*map(convert, arguments))

    def quantize(self, kind, x, importance=None):
        """As for a file: IQ4_NL's row function skips the search."""
        data = np.zeros(x.nbytes, np.uint8)
        return data[: self.call(f"quantize_{kind}", x, data, *x.shape, importance)]

    def dequantize(self, kind, data):
        y = np.empty(SHAPE, np.float32)
        self.call(f"dequantize_row_{kind}", data, y, y.size)
        return y


@pytest.fixture(scope="module")
def ggml():
    return Ggml()


def normal(rng):
    return rng.standard_normal(SHAPE) * 0.1


def heavy_tails(rng):
    return rng.standard_t(4, SHAPE) * 0.02


def uneven_columns(rng):
    return normal(rng) * rng.lognormal(0, 0.5, SHAPE[1]) + rng.normal(0, 0.02, SHAPE[1])


def bf16_values(rng):
    """With so few digits, equal extremes and exact ties come by themselves."""
    bits = normal(rng).astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)
    return np.where(rng.random((SHAPE[0], 1)) < 0.1, 0, bits.view(np.float32))


def sample(make):
    return make(np.random.default_rng(1618)).astype(np.float32)


each_sample = pytest.mark.parametrize("make", [normal, heavy_tails, uneven_columns, bf16_values])


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


def squared_error(y, x, weights=1):
    return (weights * (y.astype(np.float64) - x) ** 2).sum()


@each_sample
@pytest.mark.parametrize("kind", SEARCHED)
def test_each_decodes_the_other_and_ours_is_no_worse(ggml, kind, make):
    x = sample(make)
    ours, theirs = qloom.quantize(x, f"ggml.{kind}"), ggml.quantize(kind, x)
    assert ours.data.size == theirs.size
    assert_same_bits(ours.dequantize(), ggml.dequantize(kind, ours.data))
    restored = qloom.from_bytes(f"ggml.{kind}", SHAPE, theirs).dequantize()
    assert_same_bits(restored, ggml.dequantize(kind, theirs))
    assert squared_error(ours.dequantize(), x) <= squared_error(restored, x)


@pytest.mark.parametrize("kind", SEARCHED)
def test_importance_beats_ggml_without_it(ggml, kind):
    x = sample(heavy_tails)
    importance = np.random.default_rng(3).lognormal(0, 2, SHAPE[1]).astype(np.float32)
    weighted = qloom.quantize(x, f"ggml.{kind}", importance=importance)
    error = squared_error(ggml.dequantize(kind, weighted.data), x, importance)
    assert error < squared_error(qloom.quantize(x, f"ggml.{kind}").dequantize(), x, importance)
    assert error < squared_error(ggml.dequantize(kind, ggml.quantize(kind, x)), x, importance)


@each_sample
@pytest.mark.parametrize("kind", ["q8_1", "q8_K"])
def test_activations_have_the_same_bytes(ggml, kind, make):
    x = sample(make)
    ours = qloom.quantize(x, f"ggml.{kind}")
    theirs = np.zeros_like(ours.data)  # ggml leaves the sums of a Q8_K block of zeros unwritten
    ggml.call(f"quantize_row_{kind}_ref", x, theirs, x.size)
    np.testing.assert_array_equal(ours.data, theirs)
