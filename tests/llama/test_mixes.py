"""qloom's named mixes against llama-quantize's own choices: ./dev llama test-tools"""

import json
import re
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench/model"))
from models import ROOT, TOOLS, Shape, run_quietly, write_empty

SMALL = Shape(layers=20, vocabulary=64, width=256, hidden=512, heads=8, cache_heads=2)
SHAPES = {
    "grouped": SMALL,
    "rows of 576": replace(SMALL, width=576, heads=9, cache_heads=3),
    "eight experts": replace(SMALL, layers=9, experts=8, experts_used=2),
    "eighty layers": replace(SMALL, layers=80),
}
RULES = (ROOT / "models/plan/mixes.def").read_text()
MIXES = re.findall(r'(?m)^MIX\("(\w+)"', RULES)


@pytest.mark.parametrize("weighed", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_mix_gives_llama_quantize_s_types(shape, weighed, tmp_path):
    model, imatrix = tmp_path / "model.gguf", tmp_path / "imatrix.dat"
    write_empty(model, SHAPES[shape], {})
    imatrix.write_bytes(struct.pack("<ii1siif", 1, 1, b"w", 1, 1, 1))
    assert len(MIXES) > 30
    # llama-quantize has no fallback for Q1_0.
    for mix in (mix for mix in MIXES if (mix, shape) != ("q1_0", "rows of 576")):
        option = ["--imatrix", imatrix] * weighed
        report = run_quietly(TOOLS / "llama-quantize", "--dry-run", *option, model, mix)
        theirs = re.findall(r"\] (\S+\.weight) +- (?:(?!\n\[).)*?MiB \((\w+)\)", report, re.DOTALL)

        option = ["--importance", imatrix] * weighed
        command = [ROOT / "build/qloom", "plan", model, "-s", mix, "--json", *option]
        plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        ours = {t["name"]: t["scheme"].split(",")[0] for t in plan["tensors"] if t["scheme"]}
        assert ours == {name: f"ggml.{kind.lower()}" for name, kind in theirs}, mix
