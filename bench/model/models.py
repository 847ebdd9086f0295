"""The GGUF files that are timed and tested. Each is made once, in the peers' cache.

python bench/model/models.py FAMILY MIX     prints the path of one
"""

from __future__ import annotations

import ctypes
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
PEERS = Path(subprocess.check_output([ROOT / "bench/peers", "llama"], text=True).strip())
TOOLS = PEERS / "llama"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

sys.path.insert(0, str(PEERS / "llama.cpp/gguf-py"))
import gguf as gguf  # noqa: E402

Types = dict[str, gguf.GGMLQuantizationType]


@dataclass(frozen=True)
class Shape:
    """Llama-3.2-1B with a quarter of its layers and of its vocabulary, so that its time divides
    between them as before."""

    layers: int = 4
    vocabulary: int = 32064
    width: int = 2048
    hidden: int = 8192
    heads: int = 32
    cache_heads: int = 8
    experts: int = 0
    experts_used: int = 0

    def describe(self, writer: gguf.GGUFWriter) -> None:
        writer.add_context_length(4096)
        writer.add_block_count(self.layers)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.hidden)
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.cache_heads)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_expert_count(self.experts)
        writer.add_expert_used_count(self.experts_used)

    def tensors(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        width, cache_width = self.width, self.width // self.heads * self.cache_heads
        stack, suffix = ((self.experts,), "_exps") if self.experts else ((), "")
        layer = {
            "attn_norm": (width,),
            "attn_q": (width, width),
            "attn_k": (cache_width, width),
            "attn_v": (cache_width, width),
            "attn_output": (width, width),
            "ffn_norm": (width,),
            **({"ffn_gate_inp": (self.experts, width)} if self.experts else {}),
            f"ffn_gate{suffix}": (*stack, self.hidden, width),
            f"ffn_up{suffix}": (*stack, self.hidden, width),
            f"ffn_down{suffix}": (*stack, width, self.hidden),
        }
        yield "token_embd.weight", (self.vocabulary, width)
        yield "output_norm.weight", (width,)
        for index in range(self.layers):
            yield from ((f"blk.{index}.{name}.weight", shape) for name, shape in layer.items())


SHAPES = {"1B shapes": Shape(), "experts": Shape(hidden=768, experts=32, experts_used=4)}


def run_quietly(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\n{command[0]} failed")
    return done.stdout


def write_empty(path: Path, shape: Shape, types: Types) -> None:
    """The weights are a hole in the file."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    shape.describe(writer)
    total = 0
    for name, extents in shape.tensors():
        kind = types.get(name, gguf.GGMLQuantizationType.F32)
        size = int(np.prod(gguf.quant_shape_to_byte_shape(extents, kind)))
        writer.add_tensor_info(name, extents, np.dtype(np.float32), size, kind)
        total += size + writer.data_alignment
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        file.truncate(file.tell() + total)


def choose_types(path: Path, shape: Shape, mix: str) -> Types:
    """Asks llama-quantize, whose only MXFP4 mix is for experts."""
    options: list[str] = []
    if mix == "MXFP4":
        options, mix = (
            ([], "MXFP4_MOE") if shape.experts else (["--tensor-type", "blk=mxfp4"], "Q4_0")
        )
    write_empty(path, shape, {})
    plan = run_quietly(TOOLS / "llama-quantize", "--dry-run", *options, path, mix)
    found = re.findall(r"\] (\S+\.weight) +- (?:(?!\n\[).)*?MiB \((\w+)\)", plan, re.DOTALL)
    return {name: gguf.GGMLQuantizationType[kind.upper()] for name, kind in found}


@cache
def random_blocks(kind: int, deviation: float) -> NDArray[np.uint8]:
    """A pool of blocks from ggml's own quantizer, to draw weights from."""
    count, (elements, size) = 4096, gguf.GGML_QUANT_SIZES[kind]
    values = np.random.default_rng(0).normal(0, deviation, count * elements).astype(np.float32)
    blocks = np.empty((count, size), np.uint8)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (values, blocks))
    extents = map(ctypes.c_int64, (0, count, elements))
    ggml = ctypes.CDLL(str(TOOLS / "libggml-base.so"))
    ggml.ggml_quantize_chunk(kind, *pointers, *extents, None)
    return blocks


def generate(path: Path, shape: Shape, mix: str) -> None:
    write_empty(path, shape, choose_types(path, shape, mix))
    random = np.random.default_rng(0)
    with path.open("r+b") as file:
        for tensor in gguf.GGUFReader(path).tensors:
            file.seek(tensor.data_offset)
            if "norm" in tensor.name:
                np.ones(tensor.n_elements, np.float32).tofile(file)
                continue
            # Embeddings that outweigh the layers send different tokens to different experts.
            pool = random_blocks(tensor.tensor_type, 1.0 if "embd" in tensor.name else 0.02)
            picks = random.integers(len(pool), size=tensor.n_bytes // pool.shape[1])
            pool.take(picks, axis=0).tofile(file)


def convert_smol(path: Path) -> None:
    from huggingface_hub import snapshot_download

    folder = snapshot_download(SMOL, allow_patterns=["config.json", "token*", "model.safetensors"])
    converter = PEERS / "llama.cpp/convert_hf_to_gguf.py"
    run_quietly(sys.executable, converter, folder, "--outtype", "f16", "--outfile", path)


def model(family: str, mix: str) -> Path:
    """`family` is "SmolLM2-135M" or one of SHAPES, and `mix` is a type of llama-quantize."""
    path = PEERS / "models" / f"{family}-{mix}.gguf".replace(" ", "-")
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(".partial")
        if family in SHAPES:
            generate(partial, SHAPES[family], mix)
        elif mix == "F16":
            convert_smol(partial)
        else:
            run_quietly(TOOLS / "llama-quantize", model(family, "F16"), partial, mix)
        partial.rename(path)
    return path


if __name__ == "__main__":
    print(model(*sys.argv[1:]))
