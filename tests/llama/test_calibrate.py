"""qloom-calibrate against llama-imatrix: ./dev llama test-tools"""

import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from safetensors.numpy import load_file

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench/model"))
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench/quality"))
from generated import write_model
from models import ROOT, TOOLS, Shape, gguf, run_quietly

SHAPE = Shape(2, 260, width=256, hidden=32, heads=2, cache_heads=2, experts=4, experts_used=2)
TOKENS = 256


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    run_quietly(ROOT / "dev", "calibrator")
    folder = tmp_path_factory.mktemp("calibrate")
    write_model(folder / "model.gguf", SHAPE)
    (folder / "text").write_text(topics["assignment"])
    return folder


def calibrate(folder, *options):
    command = [ROOT / "build/qloom-calibrate", "model.gguf", "--text", "text", "-t1", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_its_sums_are_llama_imatrix_s(folder):
    done = calibrate(folder, f"--tokens={2 * TOKENS}", f"--context={TOKENS}", "-o", "ours")
    assert done.returncode == 0, done.stderr
    ours = load_file(folder / "ours")
    options = f"-c {TOKENS} -b {TOKENS} --chunks 2 -t 1 --process-output".split()
    files = ["-m", folder / "model.gguf", "-f", folder / "text", "-o", folder / "theirs.gguf"]
    run_quietly(TOOLS / "llama-imatrix", *files, *options)
    theirs = {
        tensor.name: tensor.data for tensor in gguf.GGUFReader(folder / "theirs.gguf").tensors
    }

    sums = [name for name in ours if name.endswith((".in_sum2", ".counts"))]
    assert len(sums) == 2 * (7 * SHAPE.layers + 1)
    for name in sums:
        np.testing.assert_allclose(ours[name].ravel(), theirs[name].ravel(), 1e-3, err_msg=name)
    for name, is_pooled in ("attn_q", True), ("ffn_up_exps", True), ("ffn_down_exps", False):
        squares = ours[f"blk.1.{name}.weight.in_sum2"]
        ends = np.cumsum(np.arange(1, squares.shape[1] + 1)) - 1
        diagonal = ours[f"blk.1.{name}.weight.in_products"][:, ends]
        expected = squares.sum(0, keepdims=True) if is_pooled else squares
        np.testing.assert_allclose(diagonal, expected, 1e-3, strict=True)

    # Noise in the logits diverges by half its variance, less what the likeliest tokens share.
    assert 0.4 < ours["token_embd.weight.sensitivity"] < 0.55
    assert ours["token_embd.weight.lookup_sensitivity"] > 0


def test_a_budget_feeds_back_in_every_expert(folder):
    assert calibrate(folder, "--tokens=512", "--probe=32", "-o", "short").returncode == 0
    command = [ROOT / "build/qloom", "quantize", folder / "model.gguf", "-o", folder / "fed.gguf"]
    said = run_quietly(*command, "--bits=4.5", "-s", "ggml.q4_0", "--importance", folder / "short")
    assert len(re.findall(r"_exps.*fed back", said)) == 3 * SHAPE.layers


def test_less_memory_gives_the_same_file(folder):
    for memory in ("1", "4000"):
        done = calibrate(folder, "--tokens=64", "--probe=0", "--memory", memory, "-o", memory)
        assert done.returncode == 0, done.stderr
        assert ("tensors 1 to 15 of 15" in done.stderr) == (memory == "4000")
    assert (folder / "1").read_bytes() == (folder / "4000").read_bytes()


def test_line_ends_do_not_matter(folder):
    (folder / "crlf").write_text(topics["assignment"], newline="\r\n")
    for text in ("text", "crlf"):
        done = calibrate(folder, "--tokens=64", "--probe=0", "--text", text, "-o", f"of-{text}")
        assert done.returncode == 0, done.stderr
    assert (folder / "of-text").read_bytes() == (folder / "of-crlf").read_bytes()


@pytest.mark.parametrize("output", ["text", "model.gguf"])
def test_no_input_is_overwritten(folder, output):
    before = (folder / output).read_bytes()
    assert calibrate(folder, "-o", output).returncode
    assert (folder / output).read_bytes() == before
