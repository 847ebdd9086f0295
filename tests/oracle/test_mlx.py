"""mlx.affine against MLX, on the CPU."""

import mlx.core as mx
import numpy as np
import pytest
import torch
from support import each_float, quantize, rows, same_bits, same_numbers, ties_within

TYPES = {torch.float32: mx.float32, torch.float16: mx.float16, torch.bfloat16: mx.bfloat16}


def to_torch(values, dtype):
    return torch.from_numpy(np.array(values.astype(mx.float32))).to(dtype)


@each_float
@pytest.mark.parametrize("bits, block", [(2, 32), (3, 64), (4, 64), (5, 128), (6, 32), (8, 128)])
def test_same_bytes_and_values(bits, block, dtype):
    scheme = f"mlx.affine,bits={bits},block={block}"
    x = torch.cat([rows(length=256), rows(length=256) * 1e-5]).to(dtype).reshape(-1, block)
    x = torch.cat([x, ties_within(x, quantize(x, scheme).scale, [1])]).reshape(-1, 256)
    words, scale, bias = mx.quantize(mx.array(x.float().numpy()).astype(TYPES[dtype]), block, bits)
    q = quantize(x, scheme)
    same_bits(q.scale, to_torch(scale, dtype))
    same_bits(q.zero, to_torch(bias, dtype))
    same_numbers(q.data, np.array(words).view(np.uint8))
    same_bits(q.dequantize(dtype), to_torch(mx.dequantize(words, scale, bias, block, bits), dtype))
