"""The files that the manual's examples take as given: small, and made up."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
WORDS = [f"w{i}" for i in range(50)]


def save_language_model(folder):
    sizes = {"n_positions": 256, "n_embd": 256, "n_inner": 256, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, vocab_size=64, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    words = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, WORDS[0])
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


@pytest.fixture(scope="session")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    torch.manual_seed(0)
    for name in "distilgpt2", "distilbert/distilgpt2":  # a folder comes before the hub's name
        save_language_model(folder / name)
    tensors = {name: torch.randn(32, 256) for name in ("w", "h.0.attn.c_proj.weight")}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    quantize = "quantize model.safetensors -q -s bits=4,block=32 -o model-4bit.safetensors"
    subprocess.run([BUILD / "qloom", *quantize.split()], cwd=folder, check=True)
    subprocess.run(
        [sys.executable, ROOT / "examples/gguf/sample.py", folder / "f32.gguf"], check=True
    )
    for name in "book.txt", "constitution.txt":
        (folder / name).write_text(" ".join(WORDS))
    (folder / "my.catalog").write_text("mine = bits=5,block=40\n")
    (folder / "engine.c").write_text("int main(void) { return 0; }\n")
    shutil.copytree(ROOT / "docs", folder / "docs")
    return folder


@pytest.fixture(scope="session", autouse=True)
def as_if_installed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{BUILD}:{Path(sys.executable).parent}", prepend=os.pathsep)
        patch.setenv("CPATH", str(ROOT / "include"))
        patch.setenv("PKG_CONFIG_PATH", str(BUILD / "meson-uninstalled"))
        patch.setenv("LD_LIBRARY_PATH", str(BUILD), prepend=os.pathsep)
        patch.setenv("QLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def workplace(given, tmp_path, monkeypatch):
    shutil.copytree(given, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
