"""Test data that exposes rounding, and comparison by bits."""

import os

import ml_dtypes
import numpy as np
import pytest
import torch

import qloom

FLOATS = {torch.float32: np.float32, torch.float16: np.float16, torch.bfloat16: ml_dtypes.bfloat16}

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def array(value):
    """Any framework's tensor as a NumPy array of the same type."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.dtype == torch.bfloat16:
        return value.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return value.detach().numpy()


def _report(differs, actual, expected):
    first = np.flatnonzero(differs)[:4]
    return f"{differs.sum()} of {differs.size} differ: {actual[first]} for {expected[first]}"


def _flatten(actual, expected):
    actual, expected = array(actual), array(expected)
    assert actual.squeeze().shape == expected.squeeze().shape
    assert actual.size > 0
    return actual.ravel(), expected.ravel()


def same_bits(actual, expected):
    """Floats of one type, equal down to the sign of zero. Any NaN equals any other."""
    actual, expected = _flatten(actual, expected)
    assert actual.dtype == expected.dtype
    word = f"u{actual.itemsize}"
    differs = (actual.view(word) != expected.view(word)) & ~(np.isnan(actual) & np.isnan(expected))
    assert not differs.any(), _report(differs, actual, expected)


def same_numbers(actual, expected):
    """Codes and zero points, which frameworks keep in integers or floats as they please."""
    actual, expected = (side.astype(np.float64) for side in _flatten(actual, expected))
    differs = actual != expected
    assert not differs.any(), _report(differs, actual, expected)


def quantize(x, scheme, **given):
    """qloom.quantize, which must run on a generated kernel unless QLOOM_ISA forbids it."""
    q = qloom.quantize(x, scheme, **given)
    assert (q.kernel == "interpreter") == (os.environ.get("QLOOM_ISA") == "interpreter")
    return q


def rows(dtype=torch.float32, count=192, length=203):
    """Normal rows over six decades, some of them one-signed, constant or zero."""
    x = torch.randn(count, length) * torch.logspace(-3, 3, count)[:, None]
    x[1::16] = x[1::16].abs()
    x[2::16] = -x[2::16].abs()
    x[3] = 0
    x[4] = 0.75
    x[5] = -1.5
    return x.to(dtype)


def jitter(x):
    """Moves a third of the values one place up, and a third one place down."""
    direction = torch.randint(-1, 2, x.shape)
    return torch.where(direction == 0, x, x.nextafter((direction * torch.inf).to(x.dtype)))


def ties(x, step, origin=0.0):
    """Moves half of x onto or beside the points where x / step + origin is a half."""
    step = step.double()
    halves = ((x.double() / step + origin).floor() + 0.5 - origin) * step
    moved = jitter(halves.to(x.dtype))
    return torch.where((torch.rand(x.shape) < 0.5) & moved.isfinite(), moved, x)


def ties_within(x, step, dims):
    """The same, but keeps the least and greatest over `dims`, and so the derived parameters."""
    low, high = x.amin(dims, keepdim=True), x.amax(dims, keepdim=True)
    moved = ties(x, step)
    return torch.where((low < x) & (x < high) & (low < moved) & (moved < high), moved, x)


def other_axes(x, axis):
    return [other for other in range(x.ndim) if other != axis % x.ndim]


def whole_gradient(x):
    """Small whole numbers, whose sums are exact in any order and any float type."""
    return (torch.randint(-1, 2, x.shape) * torch.randint(1, 3, x.shape)).to(x.dtype)


def code_range(lo, hi):
    """The keys for codes from lo to hi, in the narrowest of the frameworks' integer types."""
    return f"bits={8 if hi < 256 else 16},signed={str(lo < 0).lower()},range={lo}:{hi}"


def code_type(lo, hi):
    return torch.int16 if hi > 255 else torch.int8 if lo < 0 else torch.uint8


def parameters(shape, lo, hi, scale_type=torch.float64):
    scale = (torch.rand(shape, dtype=torch.float64) + 0.01).to(scale_type)
    return scale, torch.randint(lo, hi + 1, shape)


def sweep(shape, scale, lo, hi, dtype):
    """Ties from beyond one end of the range to beyond the other."""
    x = ties((torch.randn(shape) * scale * (hi - lo) / 2).to(dtype), scale)
    x.view(-1)[:4] = torch.tensor([torch.inf, -torch.inf, 0.0, -0.0])
    return x


def awkward_rows(dtype):
    """Adds ranges so small that eps decides, and zero points that fall on a half."""
    halves = torch.zeros(255, 203)
    halves[:, 0] = -0.5 - torch.arange(255)
    halves[:, 1] = halves[:, 0] + 255
    return torch.cat([rows(), rows() * 1e-5, halves, halves * 0.37]).to(dtype)


def channel_grid(shape, axis):
    return [extent if each == axis else 1 for each, extent in enumerate(shape)]
