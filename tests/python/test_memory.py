"""Views, copies and preallocated outputs."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import qloom

SCHEMES = ["bits=4,block=8", "bits=3,block=4,axis=1,store=u32", "bits=4,block=16,axis=flat"]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def spaced(array, rows=1, columns=1):
    """A view with the array's values, and gaps between them."""
    *outer, last = array.shape
    room = np.zeros((*(abs(rows) * n for n in outer), abs(columns) * last + 3), array.dtype)
    view = room[(slice(None, None, rows),) * len(outer)][..., 3:][..., ::columns]
    view[...] = array
    return view


WRITABLE_VIEWS = {
    "padded rows": spaced,
    "every other row": lambda a: spaced(a, rows=2),
    "reversed rows": lambda a: spaced(a, rows=-1),
    "every other column": lambda a: spaced(a, columns=2),
    "reversed columns": lambda a: spaced(a, columns=-1),
    "column-major": np.asfortranarray,
}
VIEWS = WRITABLE_VIEWS | {"unaligned": unaligned}


@pytest.fixture
def x():
    return np.random.default_rng(2).standard_normal((3, 12, 20), dtype=np.float32)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_views_as_input(x, scheme, view):
    q = qloom.quantize(x, scheme)
    assert qloom.quantize(view(x), scheme).to_bytes() == q.to_bytes()
    assert_array_equal(qloom.pack(view(q.codes()), scheme), q.data)
    viewed = qloom.from_bytes(scheme, x.shape, view(q.data), scale=view(q.scale))
    assert_array_equal(viewed.dequantize(), q.dequantize())
    expected = qloom.fake_quant_grad(x, -x, scheme, scale=0.2).input
    for grad in (-x, view(-x)):
        assert_array_equal(qloom.fake_quant_grad(view(x), grad, scheme, scale=0.2).input, expected)


@pytest.mark.parametrize("view", WRITABLE_VIEWS.values(), ids=WRITABLE_VIEWS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_views_as_output(x, scheme, view):
    q = qloom.quantize(x, scheme)
    data, floats = view(np.zeros_like(q.data)), view(np.zeros_like(x))
    assert qloom.quantize(x, scheme, out=data).data is data
    assert q.dequantize(out=floats) is floats
    assert_array_equal(data, q.data)
    assert_array_equal(floats, q.dequantize())


def test_broadcast_input(x):
    rows = np.broadcast_to(x[0, 0], (5, 20))
    assert_array_equal(
        qloom.fake_quant(rows, SCHEMES[0]), qloom.fake_quant(rows.copy(), SCHEMES[0])
    )


@pytest.mark.parametrize("columns", [1024, 512])
def test_dense_rows_are_not_copied(columns):
    x = np.ones((1024, 1024), np.float32)[:, :columns]
    q = qloom.quantize(x, "bits=8,block=32")
    tracemalloc.start()
    qloom.quantize(x, "bits=8,block=32", out=q)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 8


def test_from_bytes_borrows():
    data = bytearray(4)
    q = qloom.from_bytes("bits=8", 4, data, scale=1)
    data[2] = 5
    assert q.dequantize().tolist() == [0, 0, 5, 0]


def test_an_earlier_result_is_overwritten(x):
    q = qloom.quantize(x, SCHEMES[0])
    data, scale = q.data, q.scale
    assert qloom.quantize(-2 * x, SCHEMES[0], out=q) is q
    assert data.tobytes() + scale.tobytes() == qloom.quantize(-2 * x, SCHEMES[0]).to_bytes()


def test_output_that_is_or_overlaps_the_input(x):
    expected = qloom.fake_quant(x, SCHEMES[0])
    shifted = np.concatenate([x, x[:1]])
    assert_array_equal(qloom.fake_quant(shifted[:-1], SCHEMES[0], out=shifted[1:]), expected)
    assert_array_equal(qloom.fake_quant(x, SCHEMES[0], out=x), expected)


@pytest.mark.parametrize(
    "out",
    [
        np.empty((6, 63), np.float32),
        np.empty((6, 64), np.float16),
        unaligned(np.zeros((6, 64), np.float32)),
        np.lib.stride_tricks.as_strided(np.empty(64, np.float32), (6, 64), (0, 4)),
        [0.0],
    ],
    ids=["shape", "type", "read-only", "broadcast", "list"],
)
def test_unfit_outputs_are_refused(weights, out):
    with pytest.raises(ValueError, match="out must be"):
        qloom.fake_quant(weights, "bits=8", out=out)


def test_a_result_for_another_call_is_refused(weights):
    q = qloom.quantize(weights, "bits=4")
    with pytest.raises(ValueError, match="same scheme"):
        qloom.quantize(weights, "bits=8", out=q)
    with pytest.raises(ValueError, match="read-only"):
        qloom.quantize(weights, "bits=4", out=qloom.from_bytes("bits=4", q.shape, q.to_bytes()))
