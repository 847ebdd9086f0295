"""ggml's searched formats and its activation formats, against its quantizers built without FMA."""

import ggml_reference as ggml
import numpy as np
import pytest
from ggml_reference import SEARCHED, squared_error

import qloom

SHAPE = (67, 3 * 256)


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


@each_sample
@pytest.mark.parametrize("kind", SEARCHED)
def test_each_decodes_the_other_and_ours_is_no_worse(kind, make):
    x = sample(make)
    ours, theirs = qloom.quantize(x, f"ggml.{kind}"), ggml.quantize(kind, x)
    assert ours.data.size == theirs.size
    assert_same_bits(ours.dequantize(), ggml.dequantize(kind, ours.data, SHAPE))
    restored = qloom.from_bytes(f"ggml.{kind}", SHAPE, theirs).dequantize()
    assert_same_bits(restored, ggml.dequantize(kind, theirs, SHAPE))
    assert squared_error(ours.dequantize(), x) <= squared_error(restored, x)


@pytest.mark.parametrize("kind", SEARCHED)
def test_importance_beats_ggml_without_it(kind):
    x = sample(heavy_tails)
    importance = np.random.default_rng(3).lognormal(0, 2, SHAPE[1]).astype(np.float32)
    weighted = qloom.quantize(x, f"ggml.{kind}", importance=importance)
    error = squared_error(ggml.dequantize(kind, weighted.data, SHAPE), x, importance)
    assert error < squared_error(qloom.quantize(x, f"ggml.{kind}").dequantize(), x, importance)
    assert error < squared_error(
        ggml.dequantize(kind, ggml.quantize(kind, x), SHAPE), x, importance
    )


@each_sample
@pytest.mark.parametrize("kind", ["q8_1", "q8_K"])
def test_activations_have_the_same_bytes(kind, make):
    x = sample(make)
    ours = qloom.quantize(x, f"ggml.{kind}")
    theirs = np.zeros_like(ours.data)  # ggml leaves the sums of a Q8_K block of zeros unwritten
    ggml.call(f"quantize_row_{kind}_ref", x, theirs, x.size)
    np.testing.assert_array_equal(ours.data, theirs)
