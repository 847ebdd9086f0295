"""paddle.* against Paddle's CPU kernels, which take f32 alone."""

import paddle
import pytest
import torch
from paddle import _C_ops as ops
from paddle import _legacy_C_ops as legacy_ops
from support import (
    channel_grid,
    other_axes,
    quantize,
    rows,
    same_bits,
    same_numbers,
    ties,
    ties_within,
)

import qloom

each_round_type = pytest.mark.parametrize("round_type", [0, 1])
each_width = pytest.mark.parametrize("bits", [4, 8, 16])


def tensor(x):
    return paddle.to_tensor(x.numpy())


def highest(bits):
    return 2 ** (bits - 1) - 1


def whole(codes):
    """Paddle's codes are floats, and may be -0. An integer code cannot."""
    return codes + 0.0


@each_round_type
@each_width
def test_abs_max(bits, round_type):
    scheme = f"paddle.abs_max,bits={bits},round_type={round_type}"
    for row in torch.cat([rows(), rows()[::8] * 1e-31]):
        x = ties_within(row, row.abs().max() / highest(bits), 0)
        codes, scale = ops.fake_quantize_abs_max(tensor(x), bits, round_type)
        q = quantize(x, scheme)
        same_bits(q.scale, scale)
        same_numbers(q.codes(), codes)
        same_bits(q.dequantize(), ops.fake_dequantize_max_abs(whole(codes), scale, highest(bits)))
        expected, _ = ops.fake_quantize_dequantize_abs_max(tensor(x), bits, round_type)
        same_bits(qloom.fake_quant(x, scheme), expected)


@each_round_type
@pytest.mark.parametrize("axis", [0, 1])
def test_channel_wise(axis, round_type):
    scheme = f"paddle.channel_wise,axis={axis},round_type={round_type}"
    x = rows().reshape(192, 7, 29).movedim(0, axis).contiguous()
    x = ties_within(x, x.abs().amax(other_axes(x, axis), keepdim=True) / 127, other_axes(x, axis))
    codes, scale = ops.fake_channel_wise_quantize_abs_max(tensor(x), 8, round_type, axis, False)
    q = quantize(x, scheme)
    same_bits(q.scale, scale)
    same_numbers(q.codes(), codes)
    decoded = ops.fake_channel_wise_dequantize_max_abs(whole(codes), [scale], [8], axis, 1)
    same_bits(q.dequantize(), decoded)
    expected, _ = ops.fake_channel_wise_quantize_dequantize_abs_max(tensor(x), 8, round_type, axis)
    same_bits(qloom.fake_quant(x, scheme), expected)


@each_round_type
@each_width
@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_linear(axis, bits, round_type):
    scheme = f"paddle.linear,bits={bits},round_type={round_type}"
    scheme += f",block=channel,axis={axis}" if axis >= 0 else ""
    scale = torch.rand(channel_grid((67, 203), axis)) + 0.1
    x = ties(torch.randn(67, 203) * scale, scale / highest(bits))
    parameters = tensor(scale.ravel()), paddle.zeros([scale.numel()])
    attributes = ("quant_axis", axis, "bit_length", bits, "round_type", round_type)
    attributes += ("qmin", -highest(bits) - 1, "qmax", highest(bits))
    codes = legacy_ops.quantize_linear(tensor(x), *parameters, *attributes)
    q = quantize(x, scheme, scale=scale)
    same_numbers(q.codes(), codes)
    same_bits(q.dequantize(), legacy_ops.dequantize_linear(whole(codes), *parameters, *attributes))


def test_gradient_passes_beyond_the_range():
    x, grad = torch.randn(2, 9, 203)
    layer = paddle.nn.quant.quant_layers.FakeQuantMovingAverageAbsMax()
    leaf = tensor(x)
    leaf.stop_gradient = False
    layer(leaf).backward(tensor(grad))
    scale = layer._scale.numpy()
    assert scale < x.abs().max().item()
    ours = qloom.fake_quant_grad(x, grad, "paddle.moving_average", scale=scale)
    same_bits(ours[0], leaf.grad)
