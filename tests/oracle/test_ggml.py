"""The ggml presets, through the command, against ggml's reference quantizers built without FMA."""

import json
from itertools import product

import ggml_reference as ggml
import numpy as np
import pytest
from ggml_reference import ROOT, output_of

TYPES = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q1_0", "q2_0", "tq1_0", "tq2_0", "mxfp4", "nvfp4"]
BLOCK = 32
SHAPE = (67, 3 * 256)  # whole blocks of every type, and no whole number of any kernel's tiles
BLOCKS = SHAPE[0] * SHAPE[1] // BLOCK


@pytest.fixture(params=["native", "portable", "interpreter"])
def qloom(request):
    cap = {} if request.param == "native" else {"QLOOM_ISA": request.param}
    return lambda *arguments: output_of(ROOT / "build/qloom", *arguments, **cap)


def random_values(rng):
    """From scales that are subnormal in f16 to ones near its top."""
    return rng.standard_normal((BLOCKS, BLOCK)) * 10 ** rng.uniform(-7, 4, (BLOCKS, 1))


def ties(rng):
    """Multiples of half a step, in blocks whose ends give that step in one type or another."""
    ends = np.array([(-8, 7), (-7, 8), (-16, 15), (-15, 16), (-8, 8), (-127, 127), (0, 15)])
    low, high = rng.choice(ends, BLOCKS).T[:, :, None]
    halves = rng.integers(2 * low, 2 * high, (BLOCKS, BLOCK), endpoint=True)
    halves[:, :1], halves[:, 1:2] = 2 * low, 2 * high
    step = rng.choice([1, 0.125, 0.1, 3, 0.007], (BLOCKS, 1))
    return rng.permuted(halves, axis=1) * step / 2


def nudge(rng, values):
    nudged = np.nextafter(values, rng.choice(np.float32([-np.inf, np.inf]), values.shape))
    return np.where(rng.random(values.shape) < 0.5, values, nudged)


def beside_ties(rng):
    return nudge(rng, ties(rng).astype(np.float32))


def bf16_values(rng):
    """With so few digits, equal extremes and exact ties come by themselves."""
    bits = rng.standard_normal((BLOCKS, BLOCK), np.float32).view(np.uint32)
    return (bits & np.uint32(0xFFFF0000)).view(np.float32)


def signed_zeros(rng):
    """Blocks of zeros alone, and blocks whose minimum or maximum is a zero of either sign."""
    zeros = rng.choice([0.0, -0.0], (BLOCKS, BLOCK))
    others = np.abs(random_values(rng)) * rng.choice([-1, 1], (BLOCKS, 1))
    return np.where(rng.random(zeros.shape) < rng.choice([0, 0.1, 0.9], (BLOCKS, 1)), others, zeros)


def coarse_values(rng):
    """Quarters up to 6, times scales of five bits: ties for e2m1, e4m3 and three levels."""
    count = BLOCKS * BLOCK // 256
    quarters = rng.integers(-24, 24, (count, 256), endpoint=True)
    quarters[:, ::16] = 24
    scale = rng.integers(16, 32, (count, 1)) * 2.0 ** rng.integers(-18, 6, (count, 1))
    return nudge(rng, (quarters / 4 * scale).astype(np.float32))


def below_powers(rng):
    """Blocks whose largest value is a few places below a power of two, or on it."""
    values = rng.uniform(-0.9, 0.9, (BLOCKS, BLOCK))
    values[:, 0] = 1 - rng.choice([0, 1, 2, 3, 5, 6, 11, 12, 22, 23, 44, 45], BLOCKS) * 2.0**-24
    return values * 2.0 ** rng.integers(-120, 120, (BLOCKS, 1))


def tensor_bytes(path, name):
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    begin, end = json.loads(contents[8:start])[name]["data_offsets"]
    return np.frombuffer(contents[start + begin : start + end], np.uint8)


MAKERS = [random_values, ties, beside_ties, bf16_values, signed_zeros, coarse_values]


@pytest.mark.parametrize("kind, make", [*product(TYPES, MAKERS), ("mxfp4", below_powers)])
def test_same_bytes_and_values(qloom, tmp_path, kind, make):
    x = make(np.random.default_rng(1618)).astype(np.float32).reshape(SHAPE)
    source, quantized, restored = (tmp_path / name for name in ("x.npy", "q.safetensors", "y.npy"))
    np.save(source, x)
    qloom("quantize", source, "-s", f"ggml.{kind}", "-o", quantized, "--allow-ruined")
    qloom("dequantize", quantized, "-o", restored)

    data = tensor_bytes(quantized, "x.data")
    filler = np.full(x.nbytes, 0xA5, np.uint8)
    ggml.call(f"quantize_row_{kind}_ref", x, filler, x.size)
    expected, beyond = np.split(filler, [data.size])
    assert (beyond == 0xA5).all(), "ggml writes more bytes"
    np.testing.assert_array_equal(data.reshape(len(x), -1), expected.reshape(len(x), -1))

    values = ggml.dequantize(kind, expected, SHAPE)
    np.testing.assert_array_equal(np.load(restored).view(np.uint32), values.view(np.uint32))


@pytest.mark.parametrize(
    "kind, size, encode, decode",
    [
        ("f16", 2, "ggml_fp32_to_fp16_row", "ggml_fp16_to_fp32_row"),
        ("bf16", 2, "ggml_fp32_to_bf16_row_ref", "ggml_bf16_to_fp32_row"),
        ("f8_e4m3", 1, "quantize_row_f8_e4m3_ref", "dequantize_row_f8_e4m3"),
    ],
)
def test_plain_floats(qloom, tmp_path, kind, size, encode, decode):
    """Numbers of 12 bits are every level and tie of the three types; their neighbours come too."""
    rng = np.random.default_rng(1618)
    ties = np.arange(2**11, 2**12) * 2.0 ** np.r_[-146:-134, -38:4][:, None]
    x = nudge(rng, np.concatenate([ties, -ties]).astype(np.float32))
    source, quantized, restored = (tmp_path / name for name in ("x.npy", "q.safetensors", "y.npy"))
    np.save(source, x)
    qloom("quantize", source, "-s", f"ggml.{kind}", "-o", quantized, "--allow-ruined")
    qloom("dequantize", quantized, "-o", restored)

    expected, values = np.empty(x.size * size, np.uint8), np.empty_like(x)
    ggml.call(encode, x, expected, x.size)
    ggml.call(decode, expected, values, x.size)
    np.testing.assert_array_equal(tensor_bytes(quantized, "x.data"), expected)
    np.testing.assert_array_equal(np.load(restored).view(np.uint32), values.view(np.uint32))
