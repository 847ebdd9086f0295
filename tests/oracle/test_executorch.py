"""executorch.* against ExecuTorch's quantized CPU kernels, which take no bf16."""

import executorch_kernels as kernels
import pytest
import torch
from support import (
    FLOATS,
    awkward_rows,
    channel_grid,
    code_range,
    code_type,
    parameters,
    quantize,
    same_bits,
    same_numbers,
    sweep,
)

each_float = pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
each_range = pytest.mark.parametrize(("lo", "hi"), [(-128, 127), (0, 255), (-32768, 32767)])


def finite_sweep(*arguments):
    """test_infinity_saturates has the rest."""
    return sweep(*arguments).nan_to_num(posinf=6e4, neginf=-6e4)


def check(q, x, forward, backward, arguments):
    codes = forward(x, *arguments, out=torch.empty(x.shape, dtype=arguments[-1]))
    same_numbers(q.codes(), codes)
    if backward is kernels.dequantize_per_token:
        expected = backward(codes, *arguments, x.dtype, out=torch.empty_like(x))
    else:
        expected = backward(codes, *arguments, out_dtype=x.dtype, out=torch.empty_like(x))
    same_bits(q.dequantize(dtype=FLOATS[x.dtype]), expected)


@each_float
@each_range
def test_per_tensor(lo, hi, dtype):
    for scale, zero in zip(*parameters((24,), lo, hi), strict=True):
        x = finite_sweep((5, 203), scale, lo, hi, dtype)
        q = quantize(x, f"executorch.per_tensor,{code_range(lo, hi)}", scale=scale, zero=zero)
        arguments = (scale.item(), zero.item(), lo, hi, code_type(lo, hi))
        check(q, x, kernels.quantize_per_tensor, kernels.dequantize_per_tensor, arguments)


@each_float
@pytest.mark.parametrize(("axis", "lo", "hi"), [(0, -128, 127), (1, 0, 255), (2, -128, 127)])
def test_per_channel(axis, lo, hi, dtype):
    shape = (19, 23, 67)
    scale, zero = parameters(channel_grid(shape, axis), lo, hi)
    x = finite_sweep(shape, scale, lo, hi, dtype)
    scheme = f"executorch.per_channel,axis={axis},{code_range(lo, hi)}"
    q = quantize(x, scheme, scale=scale, zero=zero)
    arguments = (scale.ravel(), zero.ravel(), axis, lo, hi, code_type(lo, hi))
    check(q, x, kernels.quantize_per_channel, kernels.dequantize_per_channel, arguments)


@each_float
@pytest.mark.parametrize("shape", [(96, 203), (1, 3, 8, 32), (1, 3, 8, 1)])
def test_per_token(shape, dtype):
    scale, zero = parameters((*shape[:-1], 1), -128, 127)
    x = finite_sweep(shape, scale, -128, 127, dtype)
    q = quantize(x, "executorch.per_token", scale=scale, zero=zero)
    arguments = (scale, zero, -128, 127, torch.int8)
    check(q, x, kernels.quantize_per_token, kernels.dequantize_per_token, arguments)


def rows_down_to_subnormal():
    x = awkward_rows(torch.float32)
    return torch.cat([x, x[:192] * 1e-37])


@each_range
def test_choose_per_tensor(lo, hi):
    for x in rows_down_to_subnormal():
        scale, zero = kernels.choose_per_tensor(
            x, lo, hi, 0.0, code_type(lo, hi), **kernels.chosen(1)
        )
        q = quantize(x, f"executorch.per_tensor,{code_range(lo, hi)}")
        same_bits(q.scale, scale)
        same_numbers(q.zero, zero)


def test_choose_per_token():
    x = rows_down_to_subnormal()
    scale, zero = kernels.choose_per_token(x, torch.int8, **kernels.chosen(len(x), 1))
    q = quantize(x, "executorch.per_token")
    same_bits(q.scale, scale)
    same_numbers(q.zero, zero)


def test_infinity_saturates():
    """A departure: ExecuTorch converts to an integer before it clamps, which is undefined."""
    x = torch.tensor([torch.inf, 1e30, -torch.inf, torch.nan])
    q = quantize(x, "executorch.per_tensor", scale=1.0, zero=5)
    same_numbers(q.codes(), [127, 127, -128, 5])
