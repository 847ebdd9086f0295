"""torch.* against torch.ops.quantized_decomposed."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from support import (
    FLOATS,
    awkward_rows,
    channel_grid,
    code_range,
    code_type,
    each_float,
    parameters,
    quantize,
    same_bits,
    same_numbers,
    sweep,
    whole_gradient,
)
from torch.ao.quantization import PerChannelMinMaxObserver

import qloom

ops = torch.ops.quantized_decomposed

each_range = pytest.mark.parametrize(("lo", "hi"), [(-128, 127), (0, 255), (-8, 7)])
each_scale_type = pytest.mark.parametrize(
    ("key", "scale_type"), [("", torch.float64), (",scale=f32", torch.float32)]
)
each_symmetry = pytest.mark.parametrize("symmetric", ["false", "true"])


@each_float
@each_range
def test_per_tensor(lo, hi, dtype):
    for scale, zero in zip(*parameters((24,), lo, hi), strict=True):
        x = sweep((5, 203), scale, lo, hi, dtype)
        arguments = (scale.item(), zero.item(), lo, hi, code_type(lo, hi))
        codes = ops.quantize_per_tensor(x, *arguments)
        q = quantize(x, f"torch.per_tensor,{code_range(lo, hi)}", scale=scale, zero=zero)
        same_numbers(q.codes(), codes)
        expected = ops.dequantize_per_tensor(codes, *arguments, out_dtype=dtype)
        same_bits(q.dequantize(dtype=FLOATS[dtype]), expected)


def test_per_tensor_16_bits():
    arguments = (0.0371, -300, -32768, 32767, torch.int16)
    x = sweep((9, 2003), torch.tensor(0.0371, dtype=torch.float64), -32768, 32767, torch.float32)
    codes = ops.quantize_per_tensor(x, *arguments)
    q = quantize(x, "torch.per_tensor,bits=16", scale=0.0371, zero=-300)
    same_numbers(q.codes(), codes)
    same_bits(q.dequantize(), ops.dequantize_per_tensor(codes, *arguments))


@each_float
@each_scale_type
@pytest.mark.parametrize(("axis", "lo", "hi"), [(0, -128, 127), (1, 0, 255), (2, -128, 127)])
def test_per_channel(axis, lo, hi, key, scale_type, dtype):
    shape = (19, 23, 67)
    scale, zero = parameters(channel_grid(shape, axis), lo, hi, scale_type)
    x = sweep(shape, scale, lo, hi, dtype)
    arguments = (scale.ravel(), zero.ravel(), axis, lo, hi, code_type(lo, hi))
    codes = ops.quantize_per_channel(x, *arguments)
    scheme = f"torch.per_channel,axis={axis},{code_range(lo, hi)}{key}"
    q = quantize(x, scheme, scale=scale, zero=zero)
    same_numbers(q.codes(), codes)
    expected = ops.dequantize_per_channel(codes, *arguments, out_dtype=dtype)
    same_bits(q.dequantize(dtype=FLOATS[dtype]), expected)


@each_float
@each_scale_type
@pytest.mark.parametrize("shape", [(96, 203), (1, 3, 8, 32), (1, 3, 8, 1)])
def test_per_token(shape, key, scale_type, dtype):
    scale, zero = parameters((*shape[:-1], 1), -128, 127, scale_type)
    x = sweep(shape, scale, -128, 127, dtype)
    arguments = (scale, zero, -128, 127, torch.int8)
    codes = ops.quantize_per_token(x, *arguments)
    q = quantize(x, f"torch.per_token{key}", scale=scale, zero=zero)
    same_numbers(q.codes(), codes)
    same_bits(q.dequantize(dtype=FLOATS[dtype]), ops.dequantize_per_token(codes, *arguments, dtype))


@each_float
@pytest.mark.parametrize(("block", "lo", "hi"), [(128, -128, 127), (32, -8, 7)])
def test_per_group(block, lo, hi, dtype):
    scale, zero = parameters((33, 384 // block), lo, hi)
    x = sweep((33, 384), scale.repeat_interleave(block, 1), lo, hi, dtype)
    arguments = (scale, zero, lo, hi, torch.int8, block)
    codes = ops.quantize_per_channel_group(x, *arguments)
    q = quantize(x, f"torch.per_group,block={block},range={lo}:{hi}", scale=scale, zero=zero)
    same_numbers(q.codes(), codes)
    expected = ops.dequantize_per_channel_group(codes, *arguments, dtype)
    same_bits(q.dequantize(dtype=FLOATS[dtype]), expected)


def test_per_group_refuses_a_short_group():
    x = torch.ones(2, 200)
    with pytest.raises(AssertionError):
        ops.quantize_per_channel_group(x, *parameters((2, 2), 0, 0), -128, 127, torch.int8, 128)
    with pytest.raises(ValueError, match="128"):
        qloom.quantize(x, "torch.per_group")


def test_fake_quant_per_channel():
    scale, zero = parameters((96, 1), -128, 127, torch.float32)
    x = sweep((96, 203), scale, -128, 127, torch.float32)
    x[1, 0] = torch.nan
    grad = whole_gradient(x)
    leaf = x.clone().requires_grad_()
    y = ops.fake_quant_per_channel(leaf, scale.ravel(), zero.ravel(), 0, -128, 127)
    y.backward(grad)
    scheme = "torch.per_channel,scale=f32"
    same_bits(qloom.fake_quant(x, scheme, scale=scale, zero=zero), y)
    same_bits(qloom.fake_quant_grad(x, grad, scheme, scale=scale, zero=zero)[0], leaf.grad)


@each_float
@each_symmetry
@pytest.mark.parametrize(("lo", "hi"), [(-128, 127), (0, 255)])
def test_choose_per_tensor(lo, hi, symmetric, dtype):
    choose = ops.choose_qparams_symmetric if symmetric == "true" else ops.choose_qparams
    for x in awkward_rows(dtype):
        scale, zero = choose.tensor(x, lo, hi, 2**-23, code_type(lo, hi))
        q = quantize(x, f"torch.per_tensor,{code_range(lo, hi)},symmetric={symmetric}")
        same_bits(q.scale, scale)
        same_numbers(q.zero, zero)


@each_float
@each_symmetry
@pytest.mark.parametrize("axis", [0, 1])
def test_choose_per_channel(axis, symmetric, dtype):
    x = awkward_rows(dtype).movedim(0, axis).contiguous()
    qscheme = torch.per_channel_symmetric if symmetric == "true" else torch.per_channel_affine
    observer = PerChannelMinMaxObserver(axis, torch.qint8, qscheme)
    observer(x)
    scale, zero = observer.calculate_qparams()
    q = quantize(x, f"torch.per_channel,axis={axis},symmetric={symmetric}")
    same_bits(q.scale, scale.double())
    same_numbers(q.zero, zero)


@each_float
@each_symmetry
def test_choose_per_token(symmetric, dtype):
    x = awkward_rows(dtype)
    choose = {
        "true": ops.choose_qparams_per_token,
        "false": ops.choose_qparams_per_token_asymmetric,
    }
    scale, zero = choose[symmetric](x, torch.int8)
    q = quantize(x, f"torch.per_token,symmetric={symmetric}")
    same_bits(q.scale, scale.double())
    same_numbers(q.zero, zero)
    codes = ops.quantize_per_token(x, scale.double(), zero.long(), -128, 127, torch.int8)
    same_numbers(q.codes(), codes)


def test_nan_becomes_the_zero_point():
    """A departure: PyTorch casts NaN to an integer, which C++ leaves undefined."""
    q = quantize(torch.tensor([torch.nan]), "torch.per_tensor", scale=1.0, zero=5)
    same_numbers(q.codes(), 5)
