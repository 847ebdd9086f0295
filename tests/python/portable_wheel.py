"""What a portable wheel promises. packaging/portable-wheel runs this on the oldest glibc."""

import importlib.metadata
import os
import sys
from pathlib import Path

import pytest

import qloom

WHEEL = importlib.metadata.distribution("qloom")


def test_this_is_the_glibc_of_its_tag():
    version = os.confstr("CS_GNU_LIBC_VERSION").removeprefix("glibc ").replace(".", "_")
    assert f"Tag: cp311-abi3-manylinux_{version}_x86_64" in WHEEL.read_text("WHEEL")


def test_it_takes_nothing_from_this_machine():
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    libraries = {Path(path) for path in mapped if ".so" in path}
    own, system = Path(WHEEL.locate_file("")).resolve(), Path(sys.prefix).resolve()
    assert all(path.is_relative_to(own) or path.is_relative_to(system) for path in libraries)
    assert [path.parent for path in libraries if "liblua" in path.name] == [own / "qloom.libs"]


def test_all_that_is_inside_has_its_licence():
    inside = [file.name.split("-")[0] for file in WHEEL.files if file.parts[0] == "qloom.libs"]
    assert inside == ["liblua"]
    assert "Permission is hereby granted" in WHEEL.read_text("licenses/LICENSE")
    licence = WHEEL.read_text("licenses/LICENSE.lua")
    assert "PUC-Rio" in licence and licence.endswith("DEALINGS IN THE SOFTWARE.\n")


@pytest.mark.parametrize("isa", qloom.isas())
def test_every_isa_needs_no_compiler(run_python, isa):
    script = f"""
import numpy, qloom
with qloom.limit_isa("{isa}"):
    w = qloom.quantize(numpy.ones((32, 64), "float32"), "ggml.q4_0")
    print(w.kernel, qloom.matmul_kernel(w).isa, round(qloom.matmul(w.dequantize(), w).mean()))
"""
    assert run_python(script, PATH="/nowhere") == f"{isa} {isa} 64"


def test_its_lua_generates_kernels(weights):
    assert qloom.quantize(weights, "bits=3,block=16").kernel == qloom.isas()[0]
