"""What a torch model's layers see of a text, as the file that docs/quality.md describes."""

from __future__ import annotations

import itertools
import json
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch

Layers: TypeAlias = dict[str, list[Any]]  # for a weight's name, the modules that use it
Windows: TypeAlias = Sequence[torch.Tensor]
Named: TypeAlias = Iterator[tuple[str, torch.Tensor]]
Hook: TypeAlias = Callable[[str, Any, Any, torch.Tensor], None]


def _looks_up(module: Any) -> bool:
    return isinstance(module, torch.nn.Embedding)


def _sensitivity_name(name: str, module: Any) -> str:
    return f"{name}.lookup_sensitivity" if _looks_up(module) else f"{name}.sensitivity"


@contextmanager
def _watching(layers: Layers, hook: Hook) -> Iterator[None]:
    with ExitStack() as stack:
        for name, modules in layers.items():
            for module in modules:
                stack.enter_context(module.register_forward_hook(partial(hook, name)))
        yield


def _predict(model: Any, windows: Windows, stage: str) -> Iterator[torch.Tensor]:
    for done, window in enumerate(windows, 1):
        yield model(window[None], use_cache=False).logits[0]
        is_last = done == len(windows)
        if is_last or sys.stderr.isatty():
            print(f"{stage}: {done} of {len(windows)}", end="\r\n"[is_last], file=sys.stderr)


# ---- Measuring ----


def _survey(model: Any, layers: Layers, window: torch.Tensor) -> tuple[dict[str, int], list[str]]:
    """The inputs of each weight that is multiplied, and the sensitivities that there will be."""
    widths: dict[str, int] = {}
    sensitivities: dict[str, None] = {}

    def note(name: str, module: Any, inputs: Any, _: torch.Tensor) -> None:
        sensitivities[_sensitivity_name(name, module)] = None
        if not _looks_up(module):
            widths[name] = inputs[0].shape[-1]

    with _watching(layers, note):
        model(window[None, :2], use_cache=False)
    return widths, list(sensitivities)


def _gather(model: Any, layers: Layers, widths: dict[str, int], windows: Windows) -> Named:
    products = {name: torch.zeros(k, k) for name, k in widths.items()}
    counts = dict.fromkeys(widths, 0)

    def add(name: str, module: Any, inputs: Any, _: torch.Tensor) -> None:
        if not _looks_up(module):
            rows = inputs[0].reshape(-1, widths[name]).float()
            products[name].addmm_(rows.T, rows)
            counts[name] += len(rows)

    with _watching({name: layers[name] for name in widths}, add):
        for _ in _predict(model, windows, f"windows for {len(widths)} tensors"):
            pass
    for name, square in products.items():
        yield f"{name}.in_sum2", square.diagonal()
        yield f"{name}.counts", torch.tensor(counts[name])
        yield f"{name}.in_products", torch.cat([row[: i + 1] for i, row in enumerate(square)])


def _probe(model: Any, layers: Layers, windows: Windows) -> dict[str, float]:
    """Noise in an output diverges by half its variance times the Fisher information: the squared
    gradient, for tokens that are drawn from the model's own predictions."""
    totals: dict[str, float] = defaultdict(float)
    tokens, dice = sum(map(len, windows)), torch.Generator().manual_seed(0)

    def add(name: str, gradient: torch.Tensor) -> None:
        totals[name] += gradient.float().square().sum().item() / (2 * tokens)

    def follow(name: str, module: Any, _: Any, output: torch.Tensor) -> Any:
        output.requires_grad_().register_hook(partial(add, _sensitivity_name(name, module)))
        return output.clone()  # which the model may change in place

    with _watching(layers, follow):
        for logits in _predict(model, windows, "windows probed"):
            drawn = torch.multinomial(logits.detach().float().softmax(-1), 1, generator=dice)
            torch.nn.functional.cross_entropy(
                logits.float(), drawn[:, 0], reduction="sum"
            ).backward()
    return totals


def _in_passes(widths: dict[str, int], memory: int) -> Iterator[dict[str, int]]:
    chosen: dict[str, int] = {}
    for name, k in widths.items():
        if 4 * sum(width**2 for width in chosen.values()) >= memory:
            yield chosen
            chosen = {}
        chosen[name] = k
    yield chosen


# ---- Writing ----


def _write(path: Path, shapes: dict[str, list[int]], tensors: Named) -> None:
    """safetensors' own writer needs every tensor in memory at once."""
    ends = itertools.accumulate((4 * math.prod(shape) for shape in shapes.values()), initial=0)
    table: dict[str, Any] = {
        name: {"dtype": "F32", "shape": shape, "data_offsets": span}
        for (name, shape), span in zip(shapes.items(), itertools.pairwise(ends), strict=True)
    }
    header = json.dumps(table).encode()
    header += b" " * (-len(header) % 8)
    aside = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with aside.open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for name, tensor in tensors:
                if not tensor.isfinite().all():
                    raise ValueError(f"{name} holds NaN or Inf")
                file.seek(8 + len(header) + table[name]["data_offsets"][0])
                file.write(tensor.numpy().astype("<f4").tobytes())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def record(
    model: Any, layers: Layers, windows: Windows, probes: Windows, memory: int, path: Path
) -> None:
    """Covariances take about `memory` bytes at once."""
    widths, sensitivities = _survey(model, layers, windows[0])
    shapes = {name: [1] for name in sensitivities if probes}
    for name, k in widths.items():
        shapes[f"{name}.in_sum2"], shapes[f"{name}.counts"] = [1, k], [1, 1]
        shapes[f"{name}.in_products"] = [k * (k + 1) // 2]

    def measure() -> Named:
        for chosen in _in_passes(widths, memory):
            yield from _gather(model, layers, chosen, windows)
        totals = _probe(model, layers, probes)
        yield from ((name, torch.tensor(totals[name])) for name in sensitivities if probes)

    _write(path, shapes, measure())
