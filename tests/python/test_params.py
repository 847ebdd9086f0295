"""Given parameters, and what is refused."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import qloom

X = np.arange(96, dtype=np.float32).reshape(2, 3, 16)
GRID = 2.0 ** np.arange(12).reshape(2, 3, 2)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (GRID, GRID),
        (GRID.ravel(), GRID),
        (GRID.reshape(6, 2), GRID),
        (GRID.reshape(12, 1), GRID),
        (np.asfortranarray(GRID), GRID),
        (GRID.tolist(), GRID),
        (GRID[0], GRID[0]),
        (GRID[:, :1], GRID[:, :1]),
        (0.5, 0.5),
        *[
            (GRID.astype(t), GRID)
            for t in ("f2", "f4", "u2", "i4", "u8", ">f8", ml_dtypes.bfloat16)
        ],
    ],
)
def test_forms_of_a_given_scale(given, meant):
    meant = np.broadcast_to(meant, GRID.shape)
    q = qloom.quantize(X, "bits=16,block=8", scale=given, zero=None)
    assert_array_equal(q.scale, meant)
    assert_array_equal(q.codes(), np.rint(X / meant.repeat(8, -1)))
    assert_array_equal(qloom.from_bytes(q.scheme, q.shape, q.data, scale=given).scale, meant)


def test_a_flat_scale_counts_blocks_even_where_it_could_broadcast():
    q = qloom.quantize(np.full((2, 2), 8.0), "bits=8,block=token", scale=[1, 2])
    assert q.codes().tolist() == [[8, 8], [4, 4]]


def test_a_given_range():
    assert qloom.quantize(X, "bits=8", min=-254, max=3).scale.item() == 2


def test_a_group_map_is_kept_with_the_tensor():
    index = np.array([1, 0, 0, 1])
    x = np.array([[127, 254, 2, 1]], np.float32)
    q = qloom.quantize(x, "bits=8,block=map", group_index=index)
    index[:] = 0
    assert (q.scale.tolist(), q.params["group_index"].tolist()) == ([[2, 1]], [1, 0, 0, 1])
    assert_array_equal(qloom.from_bytes(q.scheme, q.shape, q.data, **q.params).dequantize(), x)


def test_a_table_given_at_run_time():
    q = qloom.quantize([0.9, -3, 0.1], "element=table,bits=2", table=[1, -2, 0, 4], scale=1)
    assert (q.codes().tolist(), q.dequantize().tolist()) == ([0, 1, 2], [1, -2, 0])
    assert (q.levels.values.tolist(), q.levels.codes.tolist()) == ([-2, 0, 1, 4], [1, 2, 0, 3])


def mapped(index, **given):
    return qloom.quantize([[1.0, 2.0]], "bits=8,block=map", group_index=index, **given)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qloom.quantize(None, "bits=8"), "x cannot be None"),
        (lambda: qloom.fake_quant_grad(X, None, "bits=8"), "grad cannot be None"),
        (lambda: qloom.unpack(None, "bits=8", 1), "data cannot be None"),
        (lambda: qloom.quantize(X, None), "a scheme is text"),
        (lambda: qloom.quantize(X, "typo"), "typo"),
        (lambda: qloom.quantize(X.astype(np.int8), "bits=8"), "must hold floats"),
        (lambda: qloom.quantize(X.astype(complex), "bits=8"), "real numbers"),
        (lambda: qloom.quantize(np.ones((1,) * 9), "bits=8"), "at most 8 axes"),
        (lambda: qloom.quantize(X, "bits=8,block=8,axis=3"), "axis"),
        (lambda: qloom.quantize(X, "bits=8", threads=0), "threads must be"),
        (lambda: qloom.quantize(X, "bits=8", scales=1), "unknown parameter 'scales'"),
        (lambda: qloom.quantize(X, "bits=8", zero=1), "has no zero"),
        (lambda: qloom.quantize(X, "bits=8", min=0), "without max"),
        (lambda: qloom.quantize(X, "bits=8", scale="1"), "real numbers"),
        (lambda: qloom.quantize(X, "bits=8,block=8", scale=np.ones(11)), "flat array of 12"),
        (lambda: qloom.quantize(X, "bits=8,block=8", scale=np.ones((3, 2, 2))), r"\(2, 3, 2\)"),
        (lambda: qloom.quantize(X[0], "bits=8,block=token", scale=np.ones((1, 3))), r"\(3, 1\)"),
        (lambda: qloom.quantize(X, "element=table,bits=2", table=[0, 1]), r"shape \(4,\)"),
        (lambda: qloom.quantize(X, "element=table,bits=2"), "table"),
        (lambda: qloom.quantize(X, "bits=8").dequantize(np.int8), "dtype must be"),
        (lambda: qloom.fake_quant_grad(X, X[0], "bits=8"), "shape of x"),
        (lambda: mapped(None), "needs group_index"),
        (lambda: mapped([0, 2], scale=[[1, 1]]), "out of range"),
        (lambda: mapped([0, -1]), "out of range"),
        (lambda: mapped([0, 2**32]), "beyond"),
        (lambda: mapped([0, 0.5]), "whole numbers"),
        (lambda: qloom.pack([0.5], "bits=4"), "whole numbers"),
        (lambda: qloom.pack(np.zeros(32, int), "ggml.q4_0"), "packs scale"),
        (lambda: qloom.unpack(bytes(2), "bits=4", 5), "must be 3 bytes"),
        (lambda: qloom.unpack(bytes(2), "bits=4", (-1, 4)), "none negative"),
        (lambda: qloom.from_bytes("bits=8", 4, bytes(4)), "scale given by name, or 8"),
        (lambda: qloom.from_bytes("bits=8", 4, bytes(4), scale=bytes(2)), "must be 4 bytes"),
        (lambda: qloom.from_bytes("bits=4,zero=int", 2, bytes(1), scale=1, zero=8), "beyond"),
        (lambda: qloom.from_bytes("ggml.q4_0", 32, bytes(18), scale=1), "differs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
