"""The nvfp4 preset against torchao."""

import pytest
import torch
from support import jitter, quantize, same_bits, same_numbers
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

BLOCK = 16


def normal(dtype):
    """Rows so far apart that some need the least block scale."""
    return (torch.randn(192, 13 * BLOCK) * 10 ** (torch.rand(192, 1) * 7 - 5)).to(dtype)


def ties(dtype):
    """The tensor's scale is 1, and its elements and block scales are ties or beside them."""
    quarters = torch.randint(-24, 25, (1024, BLOCK))
    quarters[:, 0] = 24
    x = quarters / 4 * torch.randint(16, 32, (1024, 1)) * 2.0 ** torch.randint(-12, 4, (1024, 1))
    x = torch.cat([x.to(dtype), torch.where(x == 0, x, jitter(x)).to(dtype)])
    x[0, 0] = 6 * 448
    return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("make", [normal, ties])
@pytest.mark.parametrize("levels", [1, 2])
def test_same_bytes_and_values(levels, make, dtype):
    x = make(dtype)
    outer = per_tensor_amax_to_scale(x.abs().max()) if levels == 2 else None
    theirs = NVFP4Tensor.to_nvfp4(x, BLOCK, per_tensor_scale=outer)
    q = quantize(x, "nvfp4", scale_scale=None if levels == 2 else 1)
    same_numbers(q.params["scale_scale"], torch.tensor(1.0) if outer is None else outer)
    same_numbers(q.scale.view(torch.uint8), theirs.scale.view(torch.uint8))
    same_numbers(q.data, theirs.qdata.view(torch.uint8))
    same_bits(q.dequantize(), theirs.dequantize(torch.float32))
