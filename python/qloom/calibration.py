"""Runs a Hugging Face language model on a text, and writes statistics for qloom's --importance.

python -m qloom.calibration SmolLM2-135M --text book.txt -o statistics.safetensors
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

try:
    import torch
    import transformers
    from safetensors import safe_open

    from ._statistics import Layer, Layers, record
    from .eval import _at_least, _counts_of, _fetch, _read_text
    from .transformers import follow_names
except ModuleNotFoundError as missing:
    sys.exit(f"qloom.calibration: {missing}; it needs `pip install torch transformers`")

__all__: list[str] = []  # a command, not a library


def _parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m qloom.calibration", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("model", metavar="FOLDER", type=Path, help="a causal language model, in safetensors")
    add("--text", metavar="FILE", required=True, help="UTF-8, like what the model will meet")
    add(
        "-o", "--output", metavar="FILE", type=Path, required=True, help="the .safetensors to write"
    )

    add_count = _counts_of(parser)
    add_count("--tokens", 2, 16384, "read this many tokens of the text")
    add_count("--context", 2, 512, "in windows of this many")
    add_count("--probe", 0, 2048, "measure sensitivities on this many, or with 0 none")
    add_count("--memory", 1, 4000, "megabytes for covariances; with less it reads more often")
    add("-t", "--threads", metavar="N", type=_at_least(1), help="default: torch's number")
    return parser.parse_args(words)


def _names_in(arguments: argparse.Namespace) -> dict[str, Path]:
    """The checkpoint's own names, which `qloom quantize` sees, and their files."""
    output = arguments.output
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"cannot write {output}; name a file in a folder that exists")
    names: dict[str, Path] = {}
    for path in [*arguments.model.glob("*"), Path(arguments.text)]:
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"{output} is the text or a part of the model; write elsewhere")
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                names |= dict.fromkeys(file.keys(), path)
    if not names:
        raise ValueError(f"{arguments.model} is no folder of safetensors; `hf download` makes one")
    return dict(sorted(names.items()))


def _find_part(parameter: torch.Tensor, name: str, path: Path) -> Layer | None:
    """transformers stacks experts as it loads them, and joins their gates to their other halves."""
    with safe_open(path, "pt") as file:
        stored = file.get_tensor(name).to(parameter.dtype)
    number = re.search(r"experts\.(\d+)\.", name)
    expert = int(number[1]) if number and parameter.ndim == 3 else None
    parts = (parameter if expert is None else parameter[expert]).split(len(stored))
    for index, part in enumerate(parts):
        if stored.ndim == 2 and torch.equal(part, stored):
            return Layer(parameter, expert, index * len(stored), len(stored))
    return None


def _find_layers(model: Any, names: dict[str, Path]) -> Layers:
    """Experts all read the residual stream, and so pool their tokens. Their hidden units are their
    own."""
    layers: Layers = {}
    for name, (key, is_converted) in follow_names(model, names).items():
        parameter = model.get_parameter(key)
        if parameter.ndim not in (2, 3):
            continue
        whole = Layer(parameter, is_pooled=key.endswith(("gate_up_proj", ".up_proj")))
        if layer := _find_part(parameter, name, names[name]) if is_converted else whole:
            layers[name] = layer
    return layers


def _calibrate(arguments: argparse.Namespace) -> None:
    names, text = _names_in(arguments), _read_text(arguments.text)
    hub: Any = transformers
    hub.logging.disable_progress_bar()
    tokenizer = _fetch(hub.AutoTokenizer, "a tokenizer", str(arguments.model))
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids[: arguments.tokens])
    if len(tokens) < 2:
        raise ValueError(f"{arguments.text} makes {len(tokens)} tokens, and needs thousands")
    if len(tokens) < arguments.tokens:
        warning = f"{arguments.text} makes only {len(tokens)} tokens"
        print(f"qloom.calibration: warning: {warning}", file=sys.stderr)

    model = _fetch(
        hub.AutoModelForCausalLM,
        "a model",
        str(arguments.model),
        dtype="auto",
        experts_implementation="eager",
    )
    model.eval().requires_grad_(False)
    positions = getattr(model.config, "max_position_embeddings", None) or arguments.context
    window = min(arguments.context, positions)
    starts_with_mark = tokens[0] == tokenizer.bos_token_id
    if starts_with_mark:
        tokens[::window] = tokenizer.bos_token_id
    windows = tokens.split(window)
    probes = tokens[: arguments.probe].split(window) if arguments.probe else ()
    layers = _find_layers(model, names)
    record(model, layers, windows, probes, arguments.memory * 10**6, arguments.output)


def main(words: Sequence[str] | None = None) -> int:
    arguments = _parse(words)
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    try:
        _calibrate(arguments)
    except (OSError, ValueError) as error:
        print(f"qloom.calibration: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
