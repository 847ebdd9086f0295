"""The bnb presets against bitsandbytes, on the CPU."""

import os

import pytest
import torch
from support import each_float, jitter, quantize, rows, same_bits, same_numbers

os.environ["TORCHDYNAMO_DISABLE"] = "1"  # or it compiles a decoder for each shape

from bitsandbytes.functional import dequantize_4bit, get_4bit_type, quantize_4bit

each_kind = pytest.mark.parametrize("kind", ["nf4", "fp4"])


def midpoints(kind, block):
    """Blocks of one largest value, and others on or beside the points between levels."""
    levels = get_4bit_type(kind, device="cpu").sort().values
    x = ((levels[:-1] + levels[1:]) / 2)[torch.randint(15, (256, block))]
    x[:, 0] = 1
    return jitter(x * torch.tensor([1, 0.3, 7, 2**-9]).repeat(64)[:, None])


def decode(data, state):
    """Rows of two keep bitsandbytes from its AVX-512 decoder, which disagrees with its own plain
    one: it misplaces the scales of blocks that cross rows, and drops the sign of -0."""
    shape = state.shape
    state.shape = torch.Size([shape.numel() // 2, 2])
    return dequantize_4bit(data, state).reshape(shape)


@each_float
@each_kind
@pytest.mark.parametrize("block", [64, 256])
def test_same_bytes_and_values(kind, block, dtype):
    """Blocks run across the ends of rows."""
    x = (
        torch.cat([midpoints(kind, block).reshape(-1, 64), rows(length=64)])
        .reshape(-1, 32)
        .to(dtype)
    )
    data, state = quantize_4bit(x, blocksize=block, quant_type=kind)
    q = quantize(x, f"bnb.{kind},block={block}")
    same_bits(q.scale, state.absmax)
    same_numbers(q.data, data)
    same_bits(q.dequantize(dtype), decode(data, state))


@each_kind
@pytest.mark.parametrize("length", [41, 62])
def test_a_short_last_block(kind, length):
    for x in midpoints(kind, length):
        data, state = quantize_4bit(x, blocksize=64, quant_type=kind)
        q = quantize(x, f"bnb.{kind}")
        data[-1] &= 0xF0 if length % 2 else 0xFF  # qloom's padding is zero bits
        same_bits(q.scale, state.absmax)
        same_numbers(q.data, data)
