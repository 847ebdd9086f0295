"""ggml's reference quantizers, built without FMA, and the programs that tests run beside them."""

import ctypes
import os
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
SEARCHED = ["q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "iq4_nl", "iq4_xs"]
GRIDS = {
    "iq1_s": 19,
    "iq1_m": 29,
    "iq2_xxs": 16,
    "iq2_xs": 17,
    "iq2_s": 22,
    "iq3_xxs": 18,
    "iq3_s": 21,
}


def output_of(*command, **environment):
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@cache
def peers():
    return Path(output_of(ROOT / "bench/peers", "reference").strip())


def call(name, *arguments):
    def convert(value):
        if isinstance(value, int):
            return ctypes.c_int64(value)
        return None if value is None else ctypes.c_void_p(value.ctypes.data)

    return ctypes.CDLL(peers() / "reference.so")[name](*map(convert, arguments))


def quantize(kind, x, importance=None):
    """As for a file: IQ4_NL's row function skips the search."""
    if kind in GRIDS:
        call("ggml_quantize_init", GRIDS[kind])
        importance = np.ones(x.shape[1], np.float32) if importance is None else importance
    data = np.zeros(x.nbytes, np.uint8)
    return data[: call(f"quantize_{kind}", x, data, *x.shape, importance)]


def dequantize(kind, data, shape):
    y = np.empty(shape, np.float32)
    call(f"dequantize_row_{kind}", data, y, y.size)
    return y


def squared_error(y, x, weights=1):
    return (weights * (y.astype(np.float64) - x) ** 2).sum()
