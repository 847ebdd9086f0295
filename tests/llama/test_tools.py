"""The back end inside llama.cpp's own tools, on a real model: ./dev llama test-tools"""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench/model"))
from models import PEERS, ROOT, TOOLS, gguf, model

LIBRARY = ROOT / "build/libggml-qloom.so"
ON = {"LD_PRELOAD": str(LIBRARY)}
TOOK = re.compile(r"qloom: took 211 weights \(.*MiB\) on \w+\n")
QUESTION = "What is the capital of France?"


def smol(mix="Q4_0"):
    return model("SmolLM2-135M", mix)


def run(command, environment):
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def bench(tools, path=None, *options):
    return [
        tools / "llama-bench",
        "-m",
        path or smol(),
        "-p",
        8,
        "-n",
        2,
        "-r",
        1,
        "-t",
        1,
        *options,
    ]


@pytest.fixture(scope="module", params=["llama", "llama-dl"])
def tools(request):
    subprocess.run([ROOT / "bench/peers", request.param], check=True)
    return PEERS / request.param


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(" ".join(topics["types"].split()))
    return path


def perplexity(tools, path, text, *options):
    return [tools / "llama-perplexity", "-m", path, "-f", text, "-t", 1, *options]


@pytest.mark.parametrize("variable", ["LD_PRELOAD", "GGML_BACKEND_PATH"])
def test_bench(tools, variable):
    said = run(bench(tools), {variable: str(LIBRARY)})
    assert said.count("qloom: ") == 1 and TOOK.search(said) and "tg2" in said


def test_never_runs_on_portable_kernels():
    assert "qloom: off" in run(bench(TOOLS), {**ON, "QLOOM_ISA": "portable"})
    if "avx512" in Path("/proc/cpuinfo").read_text():
        assert "MiB) on avx2" in run(bench(TOOLS), {**ON, "QLOOM_ISA": "avx2"})


def test_cli(tools):
    options = ["-p", QUESTION, "-n", 12, "--temp", 0, "--single-turn", "-t", 1, "-c", 256]
    said = run([tools / "llama-cli", "-m", smol(), *options], ON)
    assert len(TOOK.findall(said)) == 1 and "Paris" in said


def test_perplexity_of_several_sequences_on_odd_threads(tools, text):
    command = perplexity(tools, smol(), text, "-c", 64, "-b", 256, "--chunks", 4)
    stock, ours = run(command, {}), run([*command, "-t", 3], ON)
    assert len(TOOK.findall(ours)) == 1 and "n_seq=4" in ours
    assert figure("PPL =", ours) == pytest.approx(figure("PPL =", stock), rel=0.02)


def test_server_answers_several_at_once(tools, tmp_path):
    log = tmp_path / "log"
    options = ["--host", "127.0.0.1", "--port", "0", "-np", "3", "-c", "768", "-t", "1"]
    with log.open("w") as file:
        command = [tools / "llama-server", "-m", smol(), *options]
        server = subprocess.Popen(command, env={**os.environ, **ON}, stdout=file, stderr=file)

    def ask(country):
        question = {"role": "user", "content": QUESTION.replace("France", country)}
        body = {"messages": [question], "max_tokens": 12, "temperature": 0}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{listening[1]}/v1/chat/completions", json.dumps(body).encode()) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    try:
        while not (
            listening := re.search(r"listening on (http://127.0.0.1:\d+)\n", log.read_text())
        ):
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}
        answers = ThreadPoolExecutor().map(ask, capitals)
        for capital, answer in zip(capitals.values(), answers, strict=True):
            assert capital in answer
    finally:
        server.kill()
        server.wait()
    assert len(TOOK.findall(log.read_text())) == 1


def figure(label, said):
    return float(re.search(rf"{label} *([\d.]+)", said)[1])


@pytest.fixture(scope="module")
def f16_logits(text):
    path = text.with_suffix(".logits")
    options = ["-c", 256, "--chunks", 8, "--kl-divergence-base", path]
    run(perplexity(TOOLS, smol("F16"), text, *options), {})
    yield path
    path.unlink()


@pytest.mark.parametrize(
    ("mix", "options"),
    [("Q8_0", ""), ("Q4_0", ""), ("Q4_K_M", ""), ("Q8_0", "-ub 1 -ctk q8_0 -ctv q8_0 -fa on")],
)
def test_diverges_from_f16_no_more_than_stock(text, f16_logits, mix, options):
    base = ["-c", 256, "--kl-divergence", "--kl-divergence-base", f16_logits]
    command = perplexity(TOOLS, smol(mix), text, *base, *options.split())
    stock, ours = run(command, {}), run(command, ON)
    assert TOOK.search(ours)
    divergences = [figure("Mean +KLD:", said) for said in (ours, stock)]
    print(mix, options, "with qloom and without:", *divergences)
    # Two roundings of the same activations differ by about the mean's standard error.
    assert divergences[0] <= divergences[1] + figure(r"Mean +KLD: +[\d.]+ ±", stock)


def test_lora(text, tmp_path):
    writer, random = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for layer in range(30):
        for name, outputs in {"attn_q": 576, "attn_v": 192, "ffn_up": 1536}.items():
            for part, shape in {"a": (4, 576), "b": (outputs, 4)}.items():
                values = random.normal(0, 0.15, shape).astype(np.float32)
                writer.add_tensor(f"blk.{layer}.{name}.weight.lora_{part}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    command = perplexity(TOOLS, smol("Q8_0"), text, "-c", 128, "--chunks", 2)
    adapted = [*command, "--lora", tmp_path / "lora.gguf"]
    plain, stock, ours = run(command, {}), run(adapted, {}), run(adapted, ON)
    assert TOOK.search(ours) and figure("PPL =", stock) > 1.2 * figure("PPL =", plain)
    assert figure("PPL =", ours) == pytest.approx(figure("PPL =", stock), rel=0.03)


def test_every_architecture_that_llama_cpp_can_make_up(tmp_path):
    source = PEERS / "llama.cpp"
    flags = [f"-I{source / folder}" for folder in ("include", "ggml/include", "common", "vendor")]
    flags += [f"-L{TOOLS}", f"-Wl,-rpath,{TOOLS}", "-lllama", "-lggml", "-lggml-base", "-lm"]
    maker, compare = tmp_path / "maker", tmp_path / "compare"
    theirs = ["-std=c++17", source / "tests/test-llama-archs.cpp", "-lllama-common"]
    run(["clang++", *theirs, "-o", maker, *flags], {})
    run(["clang", ROOT / "tests/llama/architectures/compare.c", "-o", compare, *flags], {})
    run([maker, "--seed", 1, "--out", tmp_path], {})
    (tmp_path / "qwen4exp-moe.gguf").unlink()  # stock aborts on it, once it is quantized

    errors = {}
    for path in sorted(tmp_path.glob("*.gguf")):
        said = run([compare, path, tmp_path / "quantized"], {**ON, "OMP_WAIT_POLICY": "passive"})
        path.unlink()
        assert said.count("qloom: took") == 1, path.name
        errors[path.stem] = figure("relative error:", said)
    assert len(errors) > 100 and not {name: e for name, e in errors.items() if e > 0.03}


def peak_memory(command, environment):
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(run([sys.executable, "-c", script, *command], environment).split()[-1])


@pytest.mark.parametrize("loading", ["mmap", "none"])
@pytest.mark.parametrize("mix", ["Q4_0", "Q8_0", "Q2_K"])
def test_peak_memory(mix, loading):
    command = bench(TOOLS, model("1B shapes", mix), "--load-mode", loading)
    assert peak_memory(command, ON) <= 1.05 * peak_memory(command, {})


@pytest.mark.parametrize(
    "source",
    [
        'const char *ggml_version(void) { return "0.9.4"; }',
        'const char *ggml_commit(void) { return "0123abc"; }',
        'const char *ggml_op_name(int op) { return "ADD1"; }',
    ],
)
def test_refuses_another_ggml(tools, tmp_path, source):
    other = tmp_path / "other.so"
    subprocess.run(["clang", "-shared", "-xc", "-", "-o", other], input=source.encode(), check=True)
    said = run(bench(tools), {"LD_PRELOAD": f"{other} {LIBRARY}"})
    assert said.count("qloom: ") == 1 and "qloom: off: built for ggml" in said and "tg2" in said


def test_is_silent_in_a_program_without_ggml():
    assert run(["echo", "hello"], {**ON, "LD_BIND_NOW": "1"}) == "hello\n"
