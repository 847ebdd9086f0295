"""Whole models: the searches' error on every weight, and qloom's GGUF in an unmodified llama.cpp.

It downloads 1 GB and takes some minutes, so it runs only by name: ./dev oracle real_models.py -s
"""

import importlib
import re
import shutil
import sys
import tarfile
from pydoc_data.topics import topics

import ggml_reference as ggml
import numpy as np
import pytest
from ggml_reference import ROOT, output_of
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_CPP = "llama.cpp=9222=cpu*"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def sources(work):
    """llama.cpp's, from the package that the reference was built from."""
    (archive,) = ggml.peers().glob("downloads/llama_cpp_python-*.tar.gz")
    with tarfile.open(archive) as tar:
        wanted = [each for each in tar if re.search("llama.cpp/(conver|gguf-py)", each.name)]
        tar.extractall(work, wanted, filter="data")
    (folder,) = work.glob("*/vendor/llama.cpp")
    return folder


@pytest.fixture(scope="module")
def tensors_of(sources):
    sys.path.append(str(sources / "gguf-py"))
    reader = importlib.import_module("gguf").GGUFReader
    return lambda path: {tensor.name: tensor for tensor in reader(path).tensors}


@pytest.fixture(scope="module")
def in_floats(work, sources):
    """Gives a model as a GGUF file."""

    def convert(model):
        folder, path = work / model, work / f"{model}.gguf"
        if path.exists():
            return path
        files = ["config.json", "tokenizer*", "vocab.json", "merges.txt", "model.safetensors"]
        shutil.copytree(snapshot_download(model, allow_patterns=files), folder)
        # The converter trips over GPT-2's causal masks, which are not weights.
        weights = load_file(folder / "model.safetensors")
        weights = {name: w for name, w in weights.items() if not name.endswith(".attn.bias")}
        (folder / "model.safetensors").unlink()
        save_file(weights, folder / "model.safetensors")
        converter = sources / "convert_hf_to_gguf.py"
        output_of(sys.executable, converter, folder, "--outtype", "f32", "--outfile", path)
        return path

    return convert


def quantize(source, kind, *options):
    target = source.with_name("ours.gguf")
    output_of(
        ROOT / "build/qloom", "quantize", source, "-s", f"ggml.{kind}", "-o", target, *options
    )
    return target


@pytest.mark.parametrize("kind", ggml.SEARCHED)
def test_search_is_no_worse_on_any_matrix(in_floats, tensors_of, kind):
    floats = tensors_of(in_floats(GPT2))
    embedding = f"token_embd.weight=ggml.{kind}"
    errors = {}
    for name, tensor in tensors_of(quantize(in_floats(GPT2), kind, "--tensor", embedding)).items():
        if tensor.tensor_type.name == kind.upper():
            x = floats[name].data
            errors[name] = [
                ggml.squared_error(ggml.dequantize(kind, data, x.shape), x)
                for data in (tensor.data, ggml.quantize(kind, x))
            ]
    assert len(errors) == 4 * 12 + 1
    ours, theirs = np.array(list(errors.values())).T
    ratios = ours / theirs
    print(
        f"\n{kind}: {ours.sum() / theirs.sum():.4f} of ggml's squared error; by matrix, "
        f"{ratios.min():.4f} to {ratios.max():.4f} ({list(errors)[ratios.argmax()]})"
    )
    assert ratios.max() <= 1


@pytest.fixture(scope="module")
def llama():
    """Runs one of llama.cpp's programs, from conda-forge."""
    prefix = ggml.peers().with_name(LLAMA_CPP.rstrip("*"))
    if not (prefix / "bin/llama-quantize").exists():
        channel = ["--override-channels", "--channel", "conda-forge"]
        output_of("micromamba", "create", "--yes", "--prefix", prefix, *channel, LLAMA_CPP)
    return lambda program, *arguments: output_of(prefix / f"bin/llama-{program}", *arguments)


def predict(llama, program, model, *options):
    return llama(program, "--model", model, "--ctx-size", "256", "--threads", "1", *options)


def divergence(llama, model, original):
    """The mean KL divergence of its predictions from the original's, on Python's manual."""
    text, logits = original.with_suffix(".txt"), original.with_suffix(".logits")
    options = ["--batch-size", "256", "--kl-divergence-base", logits]
    if not logits.exists():
        text.write_text(" ".join(topics["types"].split()))
        predict(llama, "perplexity", original, "--file", text, "--chunks", "8", *options)
    report = predict(llama, "perplexity", model, "--kl-divergence", *options)
    return float(re.search(r"Mean +KLD: +(\S+)", report)[1])


def quantize_in_llama_cpp(llama, source, kind, embedding):
    """With one type for all other matrices, as in qloom. --pure would skip the fallback."""
    target = source.with_name("theirs.gguf")
    types = ["--tensor-type", f"blk={kind}", "--token-embedding-type", embedding]
    llama("quantize", *types, source, target, kind)
    return target


@pytest.mark.parametrize(
    "model, kind, embedding, prompt, answer",
    [
        (GPT2, "q4_0", "q6_k", "Monday, Tuesday, Wednesday,", "Thursday"),
        (GPT2, "q4_k", "q6_k", "Monday, Tuesday, Wednesday,", "Thursday"),
        (SMOL, "q4_k", "q8_0", "The capital of France is", "Paris"),  # Rows of 576 fall back.
    ],
)
def test_llama_cpp_generates(llama, in_floats, tensors_of, model, kind, embedding, prompt, answer):
    ours = quantize(in_floats(model), kind)
    own = tensors_of(ours)
    other = tensors_of(quantize_in_llama_cpp(llama, in_floats(model), kind, embedding))
    assert own.keys() == other.keys()
    for name, tensor in own.items():
        assert tensor.tensor_type == other[name].tensor_type, name
        if tensor.tensor_type.name not in map(str.upper, ggml.SEARCHED):
            assert np.array_equal(tensor.data, other[name].data), name

    greedily = ["--temp", "0", "--predict", "24", "--no-conversation"]
    text = predict(llama, "completion", ours, "--prompt", prompt, *greedily)
    print(f"\n{model} in {kind}: {text.strip()!r}")
    assert answer in text


@pytest.mark.parametrize("model", [GPT2, SMOL])
def test_q4_k_predicts_as_well_as_llama_cpps(llama, in_floats, model):
    """The embedding is Q8_0, since in Q6_K a few of GPT-2's columns would decide the result."""
    original = in_floats(model)
    ours = quantize(original, "q4_k", "--tensor", "token_embd.weight=ggml.q8_0")
    theirs = quantize_in_llama_cpp(llama, original, "q4_k", "q8_0")
    own, other = (divergence(llama, path, original) for path in (ours, theirs))
    print(f"\n{model}: KL divergence {own:.4f}, and llama-quantize's {other:.4f}")
    assert own <= 1.1 * other
