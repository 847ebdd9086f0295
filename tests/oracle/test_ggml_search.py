"""ggml's searched formats and its activation formats, against its quantizers built without FMA."""

import ggml_reference as ggml
import numpy as np
import pytest
from ggml_reference import GRIDS, SEARCHED, squared_error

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


def by_block(rng):
    return rng.standard_normal((SHAPE[0], SHAPE[1] // 32)).repeat(32, axis=1)


def scaled_by_block(rng):
    """Each 256 have the same energy, or a handful of blocks would decide the sum of errors."""
    x = (normal(rng) * np.exp(2 * by_block(rng))).reshape(-1, 256)
    return (x / x.std(axis=1, keepdims=True)).reshape(SHAPE)


FAMILIES = {
    "positive": lambda rng: abs(normal(rng)),
    "negative": lambda rng: -abs(normal(rng)),
    "ramps": lambda rng: np.linspace(1, rng.uniform(1.5, 3, SHAPE[0]), SHAPE[1]).T.copy(),
    "near 1": lambda rng: 1 + normal(rng) / 10,
    "around 1": lambda rng: 1 + normal(rng) / 2,
    "around -1": lambda rng: -1 + normal(rng) / 2,
    "offset": lambda rng: 0.2 + normal(rng),
    "sparse": lambda rng: normal(rng) * (rng.random(SHAPE) < 0.05),
    "constant by row": lambda rng: by_block(rng)[:, :1].repeat(SHAPE[1], axis=1),
    "constant by block": by_block,
    "shifted by block": lambda rng: normal(rng) + 0.4 * by_block(rng),
    "scaled by block": scaled_by_block,
    "zero by block": lambda rng: normal(rng) * (by_block(rng) > 0),
    "small": lambda rng: normal(rng) * 1e-2,
    "smaller": lambda rng: normal(rng) * 1e-3,
    "tiny": lambda rng: normal(rng) * 1e-4,
    "faint": lambda rng: normal(rng) * 1e-6,
    "vanishing": lambda rng: normal(rng) * 1e-20,
    "huge": lambda rng: normal(rng) * 1e5,
}


def sample(make):
    return make(np.random.default_rng(1618)).astype(np.float32)


BELLS = [normal, heavy_tails, uneven_columns, bf16_values]
each_sample = pytest.mark.parametrize("make", BELLS)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("make", BELLS + [pytest.param(f, id=name) for name, f in FAMILIES.items()])
@pytest.mark.parametrize("kind", [*SEARCHED, *GRIDS])
def test_each_decodes_the_other_and_ours_is_no_worse(kind, make):
    x = sample(make)
    ours, theirs = qloom.quantize(x, f"ggml.{kind}"), ggml.quantize(kind, x)
    assert ours.data.size == theirs.size
    assert_same_bits(ours.dequantize(), ggml.dequantize(kind, ours.data, SHAPE))
    restored = qloom.from_bytes(f"ggml.{kind}", SHAPE, theirs).dequantize()
    assert_same_bits(restored, ggml.dequantize(kind, theirs, SHAPE))
    # Constant rows come back exact but for the rounding of an f16 scale, where luck decides.
    rounding = squared_error(x * (1 + 2.0**-11), x)
    assert squared_error(ours.dequantize(), x) <= max(squared_error(restored, x), rounding)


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
@pytest.mark.parametrize("kind", GRIDS)
def test_grids_beat_ggml_with_the_same_importance(kind, make):
    x = sample(make)
    importance = np.random.default_rng(3).lognormal(0, 2, SHAPE[1]).astype(np.float32)
    ours = qloom.quantize(x, f"ggml.{kind}", importance=importance).dequantize()
    theirs = ggml.dequantize(kind, ggml.quantize(kind, x, importance), SHAPE)
    assert squared_error(ours, x, importance) < squared_error(theirs, x, importance)


@pytest.mark.parametrize("kind", GRIDS)
def test_any_bytes_of_a_grid_decode_alike(kind):
    size = qloom.quantize(sample(normal), f"ggml.{kind}").data.size * 16
    shape = (16 * SHAPE[0], SHAPE[1])  # enough to meet every entry
    data = np.random.default_rng(5).integers(0, 256, size, np.uint8)
    ours = qloom.from_bytes(f"ggml.{kind}", shape, data).dequantize()
    theirs = ggml.dequantize(kind, data, shape)
    is_number = ~np.isnan(theirs)
    assert_same_bits(ours[is_number], theirs[is_number])
    assert np.isnan(ours[~is_number]).all()


@each_sample
@pytest.mark.parametrize("kind", ["q8_1", "q8_K"])
def test_activations_have_the_same_bytes(kind, make):
    x = sample(make)
    ours = qloom.quantize(x, f"ggml.{kind}")
    theirs = np.zeros_like(ours.data)  # ggml leaves the sums of a Q8_K block of zeros unwritten
    ggml.call(f"quantize_row_{kind}_ref", x, theirs, x.size)
    np.testing.assert_array_equal(ours.data, theirs)
