"""A Hugging Face model in torch, quantized, against the faster of bf16 and f32.

python bench/model/torch_model.py [MODEL] [-s SCHEME] [-t 1 2]
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers

from qloom._measure import measure_speed
from qloom.torch import quantize_model


def resident_bytes() -> int:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmRSS"].split()[0])


def load(name: str, dtype: torch.dtype) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)


def load_quantized(name: str, scheme: str, prompt: torch.Tensor) -> tuple[Any, dict[str, int]]:
    """Also the sizes of the weights and of the process, each after the model has run."""
    model, memory = load(name, torch.bfloat16), {}
    for stage in "bf16", "qloom":
        if stage == "qloom":
            quantize_model(model, scheme)
        model(prompt[None, :8])
        memory[f"{stage}_weights"] = model.get_memory_footprint()
        memory[f"{stage}_resident"] = resident_bytes()
    return model, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("-s", "--scheme", default="ggml.q4_0")
    parser.add_argument("-t", "--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()

    prompt = torch.arange(arguments.prompt) * 37 % 1000
    quantized, memory = load_quantized(arguments.model, arguments.scheme, prompt)
    floats = {"bf16": torch.bfloat16, "f32": torch.float32}
    models = {name: load(arguments.model, dtype) for name, dtype in floats.items()}
    models["qloom"] = quantized
    # As in llama-bench, generation starts from an empty context.
    runs = {"prompt": (prompt, 1), "generation": (prompt[:1], arguments.generate)}
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        row: dict[str, Any] = {"threads": threads, **memory}
        cells = [f"torch, {Path(arguments.model).name}, {arguments.scheme}", str(threads)]
        for phase, run in runs.items():
            speeds = measure_speed([*models.values()], [], *run, arguments.rounds)
            paces = (getattr(speed, phase) for speed in speeds)
            rates = row[phase] = {n: 1 / pace.whole for n, pace in zip(models, paces, strict=True)}
            best = max(floats, key=rates.__getitem__)
            ours, theirs = rates["qloom"], rates[best]
            cells.append(f"{ours / theirs:.2f}x ({ours:.0f} t/s; {best} {theirs:.0f})")
        cells.append(
            f"weights {memory['qloom_weights'] / memory['bf16_weights']:.0%} of bf16's; resident "
            f"{memory['bf16_resident'] / 1e6:.0f} to {memory['qloom_resident'] / 1e6:.0f} MB"
        )
        print(json.dumps(row) if arguments.json else f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
