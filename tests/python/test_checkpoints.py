"""Packed zero points with an offset or an order, as Python reads and writes them."""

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
