"""keras.* against keras.quantizers on the torch backend."""

import pytest
import torch
from keras.src.quantizers import quantizers as keras
from support import (
    FLOATS,
    array,
    each_float,
    jitter,
    quantize,
    rows,
    same_bits,
    same_numbers,
    ties,
    ties_within,
    whole_gradient,
)

import qloom

FLOAT8 = [("keras.e4m3", "float8_e4m3fn"), ("keras.e5m2", "float8_e5m2")]


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


@each_float
@pytest.mark.parametrize(
    ("scheme", "axis", "options"),
    [
        ("keras.abs_max", -1, {}),
        ("keras.abs_max,axis=0", 0, {}),
        ("keras.abs_max,axis=1:2", (1, 2), {}),
        ("keras.abs_max,block=channel,axis=1", (0, 2), {}),
        ("keras.abs_max,eps=0.001", -1, {"epsilon": 0.001}),
        ("keras.int4", 0, {"value_range": (-8, 7)}),
    ],
)
def test_abs_max(scheme, axis, options, dtype):
    x = rows(dtype).reshape(12, 16, -1)
    x = ties_within(x, 1 / keras.abs_max_quantize(x, axis, **options)[1].double(), axis)
    codes, scale = keras.abs_max_quantize(x, axis, **options)
    q = quantize(x, scheme)
    same_bits(q.scale, scale)
    same_numbers(q.codes(), codes)
    same_bits(q.dequantize(dtype=FLOATS[dtype]), codes / scale)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_abs_max_through_numpy(dtype):
    x = rows(dtype)[48:]  # Smaller rows overflow an f16 scale, and NumPy warns.
    x = ties_within(x, x.abs().amax(-1, keepdim=True) / 127, -1)
    codes, scale = keras.abs_max_quantize(x, -1, to_numpy=True)
    q = quantize(x, "keras.abs_max")
    same_bits(q.scale, scale)
    same_numbers(q.codes(), codes)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((5, 8), 0), ((67, 203), 0), ((67, 203), 1), ((2, 5, 4, 6), 1), ((2, 4, 6, 71), -1)],
)
def test_int4(shape, axis, dtype):
    scheme = f"keras.int4,axis={axis},signed={str(dtype == 'int8').lower()}"
    codes = torch.randint(-128, 128, shape).to(getattr(torch, dtype))
    packed, _, length = keras.pack_int4(codes, axis, dtype)
    with pytest.raises(ValueError, match="does not fit"):  # where Keras drops the high bits
        qloom.pack(array(codes), scheme)
    data = qloom.pack(array(codes << 4 >> 4), scheme)
    same_numbers(data, packed.view(torch.uint8))
    same_numbers(qloom.unpack(data, scheme, shape), keras.unpack_int4(packed, length, axis, dtype))


@each_float
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("bits", "narrow"), [(2, False), (7, True), (8, False), (16, True)])
def test_fake_quant(bits, narrow, per_channel, dtype):
    scheme = f"keras.fake_quant,bits={bits},range={'narrow' if narrow else 'full'}"
    scheme += ",block=channel" if per_channel else ",scalar_range=true"
    low = torch.randn(67 if per_channel else ()) - 1
    high = low + 0.1 + 3 * torch.rand(low.shape)
    bottom, top, step, _ = keras.adjust_and_nudge(low, high, bits, narrow)
    x = ties((2 * torch.randn(100, 67)).to(dtype), step)
    x[:3], x[3:6] = (jitter(edge.to(dtype).expand(3, 67)) for edge in (bottom, top))
    grad = whole_gradient(x)
    ours = qloom.fake_quant(x, scheme, min=low, max=high)
    grads = qloom.fake_quant_grad(x, grad, scheme, min=low, max=high)

    leaves = [leaf.clone().requires_grad_() for leaf in (x, low, high)]
    y = keras.fake_quant_with_min_max_vars(*leaves, bits, narrow, -1 if per_channel else None)
    y.backward(grad)
    same_bits(ours, y)
    same_bits(grads[0], leaves[0].grad)
    same_numbers(grads[1], leaves[1].grad)
    same_numbers(grads[2], leaves[2].grad)


@pytest.mark.parametrize("margin", [0, 3])
@pytest.mark.parametrize(("scheme", "name"), FLOAT8)
def test_float8_scale(scheme, name, margin):
    x = rows()
    largest = torch.finfo(getattr(torch, name)).max
    scale = keras.compute_float8_scale(x.abs().amax(-1), torch.ones(len(x)), largest, margin)
    same_bits(quantize(x, f"{scheme},block=token,headroom={2**margin}").scale, scale)


@each_float
@pytest.mark.parametrize("scale", [1.0, 0.01, 0.0371, 3.3, 0.0])
@pytest.mark.parametrize(("scheme", "name"), FLOAT8)
def test_float8_round_trip(scheme, name, scale, dtype):
    levels = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name)).float()
    halves = (levels[1:] + levels[:-1]) / 2
    exact = (torch.cat([levels, halves]).repeat(8) * scale).to(dtype)
    x = torch.cat([jitter(exact), rows(dtype).ravel(), torch.tensor([torch.inf], dtype=dtype)])
    scale = torch.tensor(scale)
    expected = keras.quantize_and_dequantize(x, scale, name, name_of(dtype))
    same_bits(qloom.fake_quant(x, scheme, scale=scale), expected)
    same_bits(quantize(x, scheme, scale=scale).dequantize(dtype=FLOATS[dtype]), expected)


def check_zero_point_codes(q, x, scale, zero, maxq):
    codes = keras.quantize_with_zero_point(x, scale, zero, maxq).to(torch.uint8)
    same_numbers(q.codes(), codes)
    expected = keras.dequantize_with_zero_point(codes, scale, zero)
    same_bits(q.dequantize(dtype=FLOATS[x.dtype]), expected)


@each_float
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(2, "tensor"), (8, "token"), (4, 32)])
def test_gptq_parameters(bits, block, symmetric, dtype):
    scheme = f"keras.gptq,bits={bits},block={block},symmetric={str(symmetric).lower()}"
    x = rows(dtype)
    # Keeps 0 in every group's range: test_gptq_zero_point_does_not_wrap has the rest.
    x[:, ::32] = 0
    scale, zero, maxq = keras.compute_quantization_parameters(
        x,
        bits=bits,
        symmetric=symmetric,
        per_channel=block != "tensor",
        group_size=32 if block == 32 else -1,
        compute_dtype=name_of(dtype),
    )
    q = quantize(x, scheme)
    same_bits(q.scale, scale[0] if block == "tensor" else scale)
    same_numbers(q.zero, zero[0] if block == "tensor" else zero)
    if block == 32:
        scale, zero = (each.repeat_interleave(32, 1)[:, : x.shape[1]] for each in (scale, zero))
    check_zero_point_codes(q, x, scale, zero, maxq)


@each_float
def test_grouped_with_zero_point(dtype):
    x = rows(dtype).T.contiguous()
    x = ties(x, keras.abs_max_quantize_grouped_with_zero_point(x, 32)[1][0])
    codes, scale, zero = keras.abs_max_quantize_grouped_with_zero_point(x, 32)
    q = quantize(x, "keras.gptq,signed=true,eps=1e-7,block=32,axis=0")
    same_bits(q.scale, scale)
    same_numbers(q.zero, zero)
    same_numbers(q.codes(), codes)


def test_gptq_pads_a_short_group_with_zeros():
    x = -1 - torch.rand(8, 40) * 9
    scale, zero, _ = keras.compute_quantization_parameters(
        x, bits=4, per_channel=True, group_size=32
    )
    q = quantize(x, "keras.gptq,block=32")
    same_bits(q.scale, scale)
    same_numbers(q.zero, zero)


def test_gptq_zero_point_does_not_wrap():
    """A departure: Keras casts a negative zero point to uint8, which ruins the row."""
    x = torch.tensor([[1.0, 2.0]])
    assert keras.compute_quantization_parameters(x, bits=4)[1] == 241
    q = quantize(x, "keras.gptq")
    same_numbers(q.zero, -15)
    same_numbers(q.codes(), [0, 15])


@each_float
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gptq_given(bits, dtype):
    maxq = 2**bits - 1
    scale = (torch.rand(96, 1) + 0.01).to(dtype)
    zero = (torch.randint(0, 2 * maxq, (96, 1)) / 2).to(dtype)
    x = ties((torch.randn(96, 203) * scale * maxq / 2).to(dtype), scale, zero.double())
    scale[0] = 0
    x[0, x[0] == 0] = 1  # In f16 the guard is 0 too, and Keras would cast 0 / 0 to an integer.
    q = quantize(x, f"keras.gptq,bits={bits},block=token", scale=scale, zero=zero)
    check_zero_point_codes(q, x, scale, zero, maxq)


@each_float
def test_gptq_group_index(dtype):
    index = torch.randint(0, 7, (203,), dtype=torch.int32)
    scale = (torch.rand(33, 7) + 0.01).to(dtype)
    zero = torch.randint(0, 15, (33, 7), dtype=torch.uint8)
    x = ties((4 * torch.randn(33, 203)).to(dtype), scale[:, index])
    codes = keras.quantize_with_sz_map(x, scale, zero, index, 15).to(torch.uint8)
    q = quantize(x, "keras.gptq,block=map", scale=scale, zero=zero, group_index=index)
    same_numbers(q.codes(), codes)
    expected = keras.dequantize_with_sz_map(codes, scale, zero, index)
    same_bits(q.dequantize(dtype=FLOATS[dtype]), expected)


@pytest.mark.parametrize(
    ("x", "reason"), [(None, "None"), (torch.ones(4), "rank"), (torch.ones(0, 4), "empty")]
)
def test_gptq_refusals(x, reason):
    with pytest.raises(ValueError, match=reason):
        keras.compute_quantization_parameters(x, bits=4)
    with pytest.raises(ValueError, match=reason):
        qloom.quantize(x, "keras.gptq")
