"""The mx presets against torchao, and fp8.block against torch's casts."""

import pytest
import torch
from support import each_float, jitter, quantize, rows, same_bits, same_numbers
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.constants import DTYPE_FP6_E2M3, DTYPE_FP6_E3M2
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx

import qloom

ELEMENTS = {
    "mx.fp4": torch.float4_e2m1fn_x2,
    "mx.fp6_e2m3": DTYPE_FP6_E2M3,
    "mx.fp6_e3m2": DTYPE_FP6_E3M2,
    "mx.fp8_e4m3": torch.float8_e4m3fn,
    "mx.fp8_e5m2": torch.float8_e5m2,
}
BLOCK = 32


def blocks(dtype):
    """Normal values; then values of few digits, which are ties for elements and scales alike."""
    digits = torch.randint(-64, 65, (512, 4 * BLOCK)) * 2.0 ** torch.randint(
        -9, 1, (512, 4 * BLOCK)
    )
    digits = (digits * 2.0 ** torch.randint(-60, 60, (512, 1))).to(dtype)
    beside = torch.where(digits == 0, digits, jitter(digits))
    return torch.cat([rows(dtype, length=4 * BLOCK), digits, beside]).reshape(-1, BLOCK)


def as_bytes(tensor):
    return tensor.view(torch.uint8)


def has_exact_logarithm(x, preset):
    """On the CPU, rceil takes log2 in f32, which misses a step of a few places above a power."""
    ratio = x.float().abs().amax(-1) / float(qloom.Scheme(preset).levels.values[-1])
    return ratio.log2().ceil() == ratio.double().log2().ceil()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "rceil"])
@pytest.mark.parametrize("preset", ELEMENTS)
def test_same_bytes_and_values(preset, rule, dtype):
    x = blocks(dtype)
    if rule == "rceil":
        exact = has_exact_logarithm(x, preset)
        assert exact.float().mean() > 0.98
        x = x[exact]
    scale, data = to_mx(x, ELEMENTS[preset], BLOCK, ScaleCalculationMode[rule.upper()])
    q = quantize(x, f"{preset},rule={rule}")
    same_numbers(as_bytes(q.scale), as_bytes(scale))
    same_numbers(q.data, as_bytes(data))
    same_bits(q.dequantize(), to_dtype(data, scale, ELEMENTS[preset], BLOCK, torch.float32))


def test_int8_follows_the_specified_formula():
    """torchao has no such element, so this is the floor rule in f64."""
    x = blocks(torch.float32)
    exponent = (x.double().abs().amax(-1, keepdim=True).log2().floor()).clamp(min=-127)
    codes = (x.double() * 2 ** (6 - exponent)).round().clamp(-127, 127)
    q = quantize(x, "mx.int8")
    same_numbers(as_bytes(q.scale), exponent + 127)
    same_numbers(q.codes(), codes)
    same_numbers(q.dequantize(), codes * 2 ** (exponent - 6))


@each_float
def test_fp8_tiles(dtype):
    x = rows(dtype, count=300, length=333)
    padded = torch.nn.functional.pad(x.float(), (0, 384 - 333, 0, 384 - 300))
    scale = padded.reshape(3, 128, 3, 128).abs().amax((1, 3)) / 448
    spread = scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:300, :333]
    weight = (x.float() / spread).to(torch.float8_e4m3fn)
    q = quantize(x, "fp8.block")
    same_bits(q.scale, scale)
    same_numbers(q.data, as_bytes(weight))
    same_bits(q.dequantize(dtype), (weight.float() * spread).to(dtype))
