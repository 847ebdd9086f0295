"""Listings of what a build reads from the files in v1/, which are never changed."""

import hashlib
import json
import re
import struct
from pathlib import Path

from programs import ROOT, generate, qloom

V1 = ROOT / "tests" / "release" / "v1"


def presets(build):
    """Files hold canonical text, and profiles its hash."""
    for scheme in json.loads(qloom(build, "show", "*", "--json")):
        yield f"{scheme['scheme']} = {scheme['canonical']}"


def _dequantize(build, name):
    """Each tensor's digest, and its first values if they are f32. The matrix test holds the
    generated kernels to the interpreter, so nothing is compiled here."""
    qloom(build, "dequantize", V1 / name, "--isa=interpreter", "-o", "floats.safetensors")
    file = Path("floats.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    header = json.loads(file[8:start])
    for key, value in sorted(header.pop("__metadata__", {}).items()):
        yield f"metadata {key} = {value}"
    for tensor, entry in sorted(header.items()):
        data = file[start:][slice(*entry["data_offsets"])]
        first = struct.unpack_from("<3f", data) if entry["dtype"] == "F32" else ()
        words = [tensor, entry["dtype"], entry["shape"], hashlib.sha256(data).hexdigest()[:16]]
        yield " ".join(map(str, [*words, *(f"{value:.9g}" for value in first)]))


def safetensors(build):
    return _dequantize(build, "quantized.safetensors")


def gguf(build):
    return _dequantize(build, "quantized.gguf")


def catalog(build):
    _, header = generate(build, "--catalog", V1 / "mine.catalog", "--op=pack")
    for text, name in re.findall(r"/\* (.*) \*/\nqloom_status my_(\w+)_get_sizes", header):
        yield f"{name} = {text}"


def profile(build):
    source, _ = generate(build, "ggml.q4_0", "--profile", V1 / "q4_0.profile")
    for tuning in re.findall(r"\.tuning = \{(.*?)\}", source, re.DOTALL):
        yield from re.findall(r"\w+ = [1-9]\d*", tuning)
