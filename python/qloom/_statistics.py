"""What a torch model's layers see of a text, as the file that docs/quality.md describes."""

from __future__ import annotations

import itertools
import json
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch


@dataclass(frozen=True, eq=False)
class Layer:
    """Where one of a checkpoint's weights is in the model, which may have joined it to others."""

    parameter: torch.Tensor
    expert: int | None = None  # if it is one matrix of a stack
    first_output: int = 0
    outputs: int | None = None  # if it is only some of a matrix
    is_pooled: bool = False  # its experts read the same inputs, and have one covariance
    inputs: int = 0  # once it is known to be multiplied

    @property
    def experts(self) -> int:
        return len(self.parameter) if self.parameter.ndim == 3 and self.expert is None else 1

    @property
    def covariances(self) -> int:
        return 1 if self.is_pooled else self.experts


class Use(NamedTuple):
    name: str
    expert: int
    inputs: torch.Tensor | None  # None where rows are looked up
    output: torch.Tensor

    @property
    def sensitivity(self) -> str:
        return f"{self.name}.{'lookup_' * (self.inputs is None)}sensitivity"


Layers: TypeAlias = dict[str, Layer]
Windows: TypeAlias = Sequence[torch.Tensor]
Named: TypeAlias = Iterator[tuple[str, torch.Tensor]]

# The place of the inputs among each function's arguments. The weights follow them.
_INPUTS_AT: dict[Any, int] = {
    torch.nn.functional.embedding: 0,
    torch.nn.functional.linear: 0,
    torch.addmm: 1,
    torch.bmm: 0,
    torch.matmul: 0,
    torch.Tensor.matmul: 0,
    torch.Tensor.__matmul__: 0,
}


class _Watching(torch.overrides.TorchFunctionMode):
    """Reports each use of a layer's matrix, or of another in its stack. Experts are no modules, so
    no module's hook would see them."""

    def __init__(self, layers: Layers, hook: Callable[[Use], None]) -> None:
        super().__init__()
        self.hook = hook
        self.users: dict[tuple[int, int], list[tuple[str, int]]] = defaultdict(list)
        for name, layer in layers.items():
            stack = layer.parameter if layer.parameter.ndim == 3 else [layer.parameter]
            for expert, matrix in enumerate(stack):
                self.users[matrix.data_ptr(), matrix.numel()].append((name, expert))

    def _users_of(self, matrix: torch.Tensor) -> list[tuple[str, int]]:
        return self.users.get((matrix.data_ptr(), matrix.numel()), [])

    def _report(self, inputs: Any, matrix: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
        for name, expert in self._users_of(matrix):
            self.hook(Use(name, expert, inputs, output))
        # A hook may follow its gradient, and the model change it in place.
        return output.clone() if output.requires_grad else output

    def _report_routed(self, inputs: Any, matrix: torch.Tensor, output: Any) -> Any:
        """Where every expert gets every token, those that are not routed to it are zeros."""
        routed = inputs.any(-1)
        return output.index_put((routed,), self._report(inputs[routed], matrix, output[routed]))

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        output = function(*arguments, **(keywords or {}))
        at = _INPUTS_AT.get(function, len(arguments))
        if at + 1 >= len(arguments):
            return output
        inputs, weights = arguments[at : at + 2]
        if function is torch.bmm and self._users_of(weights[0]):
            return torch.stack(list(map(self._report_routed, inputs, weights, output)))
        if not self._users_of(weights):
            return output
        return self._report(inputs if inputs.is_floating_point() else None, weights, output)


def _predict(model: Any, windows: Windows, stage: str) -> Iterator[torch.Tensor]:
    for done, window in enumerate(windows, 1):
        yield model(window[None], use_cache=False).logits[0]
        is_last = done == len(windows)
        if is_last or sys.stderr.isatty():
            print(f"{stage}: {done} of {len(windows)}", end="\r\n"[is_last], file=sys.stderr)


# ---- Measuring ----


def _survey(model: Any, layers: Layers, window: torch.Tensor) -> tuple[Layers, list[str]]:
    """The layers that are multiplied, and the sensitivities that there will be."""
    multiplied: Layers = {}
    sensitivities: dict[str, None] = {}

    def note(use: Use) -> None:
        sensitivities[use.sensitivity] = None
        if use.inputs is not None:
            multiplied[use.name] = replace(layers[use.name], inputs=use.inputs.shape[-1])

    with _Watching(layers, note):
        model(window[None, :2], use_cache=False)
    return multiplied, list(sensitivities)


def _gather(model: Any, layers: Layers, windows: Windows) -> Named:
    squares = {name: torch.zeros(it.experts, it.inputs) for name, it in layers.items()}
    counts = {name: torch.zeros(it.experts) for name, it in layers.items()}
    products = {n: torch.zeros(it.covariances, it.inputs, it.inputs) for n, it in layers.items()}

    def add(use: Use) -> None:
        layer = layers[use.name]
        if use.inputs is not None and layer.expert in (None, use.expert):
            rows = use.inputs.reshape(-1, layer.inputs).float()
            squares[use.name][use.expert % layer.experts] += rows.square().sum(0)
            counts[use.name][use.expert % layer.experts] += len(rows)
            products[use.name][use.expert % layer.covariances].addmm_(rows.T, rows)

    with _Watching(layers, add):
        for _ in _predict(model, windows, f"windows for {len(layers)} tensors"):
            pass
    for name in layers:
        if not counts[name].any():
            warning = f"no token reached {name}, so a budget will give it the fewest bits"
            print(f"qloom.calibration: warning: {warning}", file=sys.stderr)
        yield f"{name}.in_sum2", squares[name]
        yield f"{name}.counts", counts[name]
        rows = (row[: i + 1] for square in products.pop(name) for i, row in enumerate(square))
        yield f"{name}.in_products", torch.cat(list(rows))


def _probe(model: Any, layers: Layers, windows: Windows) -> dict[str, float]:
    """Noise in an output diverges by half its variance times the Fisher information: the squared
    gradient, for tokens that are drawn from the model's own predictions. One expert sees too few
    of them, and gets the mean of its stack."""
    totals: dict[str, float] = defaultdict(float)
    tokens, dice = sum(map(len, windows)), torch.Generator().manual_seed(0)

    def follow(use: Use) -> None:
        layer, name = layers[use.name], use.sensitivity
        sharers = 1 if layer.expert is None else len(layer.parameter)

        def add(gradient: torch.Tensor) -> None:
            own = gradient[..., layer.first_output :][..., : layer.outputs]
            totals[name] += own.float().square().sum().item() / (2 * tokens * sharers)

        use.output.requires_grad_().register_hook(add)

    with _Watching(layers, follow):
        for logits in _predict(model, windows, "windows probed"):
            drawn = torch.multinomial(logits.detach().float().softmax(-1), 1, generator=dice)
            torch.nn.functional.cross_entropy(
                logits.float(), drawn[:, 0], reduction="sum"
            ).backward()
    return totals


def _bytes_for(layers: Iterable[Layer]) -> int:
    return 4 * sum(layer.covariances * layer.inputs**2 for layer in layers)


def _in_passes(layers: Layers, memory: int) -> Iterator[Layers]:
    chosen: Layers = {}
    for name, layer in layers.items():
        if chosen and _bytes_for([*chosen.values(), layer]) > memory:
            yield chosen
            chosen = {}
        chosen[name] = layer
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
    """Covariances take `memory` bytes at once, or what one needs."""
    multiplied, sensitivities = _survey(model, layers, windows[0])
    shapes = {name: [1] for name in sensitivities if probes}
    for name, layer in multiplied.items():
        shapes[f"{name}.in_sum2"] = [layer.experts, layer.inputs]
        shapes[f"{name}.counts"] = [layer.experts, 1]
        shapes[f"{name}.in_products"] = [layer.covariances, layer.inputs * (layer.inputs + 1) // 2]

    def measure() -> Named:
        for chosen in _in_passes(multiplied, memory):
            yield from _gather(model, chosen, windows)
        totals = _probe(model, layers, probes)
        yield from ((name, torch.tensor(totals[name])) for name in sensitivities if probes)

    _write(path, shapes, measure())
