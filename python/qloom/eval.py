"""Perplexity, KL divergence from f32, and speed of a Hugging Face language model, by scheme.

python -m qloom.eval distilbert/distilgpt2 --text book.txt ggml.q8_0 'bits={3,4},block=32'
"""

from __future__ import annotations

import argparse
import copy
import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from . import _core
from ._scheme import Scheme, load_catalog

try:
    import torch
    import transformers

    from ._layers import QuantizedLayer, QuantizedLinear
    from ._measure import measure_quality, measure_speed, windows_of
    from ._models import swap_layers
except ModuleNotFoundError as missing:
    sys.exit(f"qloom.eval: {missing}; it needs `pip install torch transformers`")

__all__: list[str] = []  # a command, not a library

Row = dict[str, Any]


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def _counts_of(parser: argparse.ArgumentParser) -> Callable[[str, int, int, str], None]:
    """A function that adds an option which takes a count."""

    def add_count(flag: str, least: int, default: int, meaning: str) -> None:
        meaning += f" (default: {default})"
        parser.add_argument(flag, metavar="N", type=_at_least(least), default=default, help=meaning)

    return add_count


def _parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m qloom.eval", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a causal language model: a folder, or a name on the hub")
    add("schemes", metavar="SCHEME", nargs="*", help="or a mix; {a,b} stands for several")
    add("--text", metavar="FILE", required=True, help="the UTF-8 text to predict")
    add("-c", "--catalog", metavar="FILE", action="append", default=[], help="more schemes")
    add("--plan", metavar="FILE", action="append", default=[], help="a plan from `qloom plan`")
    add("--head", metavar="SCHEME", help="for the output layer, in place of the planner's choice")
    add("--exclude", metavar="GLOB", action="append", default=[], help="layers to leave in f32")
    add("--activations", default="int8", help="int8 (the default), float, or a scheme")

    add_count = _counts_of(parser)
    add_count("--tokens", 2, 4096, "read this many tokens of the text")
    add_count("--context", 2, 512, "in windows of this many")
    add_count("--prompt", 1, 128, "time a prompt of this many tokens")
    add_count("--generate", 1, 32, "and then generating this many")
    add_count("--rounds", 0, 5, "keep the best of this many rounds; 0 times nothing")
    add("-t", "--threads", metavar="N", type=_at_least(1), help="default: torch's number")
    add("--json", action="store_true", help="print the report as JSON")
    arguments = parser.parse_intermixed_args(words)
    if not arguments.schemes and not arguments.catalog and not arguments.plan:
        parser.error("name a scheme, a file of them with --catalog, or a --plan")
    return arguments


def _select_schemes(arguments: argparse.Namespace) -> dict[str, Scheme | str]:
    paths = [os.fsencode(path) for path in arguments.catalog]
    mixes = {text: text for text in arguments.schemes if text.isascii() and _core.is_mix(text)}
    others = [os.fsencode(text) for text in arguments.schemes if text not in mixes]
    return {name: Scheme(text) for name, text, _ in _core.read_catalog(paths, others)} | mixes


def _read_text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from None


def _fetch(kind: Any, what: str, source: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(source, **options)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot load {what} from {source}: {error}") from None


def _load(arguments: argparse.Namespace) -> tuple[Any, torch.Tensor]:
    text = _read_text(arguments.text)
    hub: Any = transformers
    hub.logging.disable_progress_bar()
    tokenizer = _fetch(hub.AutoTokenizer, "a tokenizer", arguments.model)
    tokens = tokenizer(text, verbose=False).input_ids[: arguments.tokens]
    if len(tokens) < 2:
        raise ValueError(f"{arguments.text} makes {len(tokens)} tokens, and at least 2 are needed")
    model = _fetch(hub.AutoModelForCausalLM, "a model", arguments.model, dtype=torch.float32)

    positions = getattr(model.config, "max_position_embeddings", None) or sys.maxsize
    arguments.context = min(arguments.context, positions)
    arguments.prompt = min(arguments.prompt, len(tokens))
    if arguments.rounds and arguments.prompt + arguments.generate > positions:
        raise ValueError(f"the model has {positions} positions: lower --prompt or --generate")
    return model, torch.tensor(tokens)


def _quantize_copies(model: Any, arguments: argparse.Namespace, schemes: Row) -> dict[str, Any]:
    """They share the f32 model's other tensors. A scheme that does not fit is reported."""
    saved = _fetch(transformers.AutoConfig, "a model", arguments.model).dtype or torch.float32
    requests = {name: (scheme, None, arguments.head) for name, scheme in schemes.items()}
    requests |= {path: (None, path, None) for path in arguments.plan}
    copies = {}
    for name, request in requests.items():
        twin = copy.deepcopy(model, {id(tensor): tensor for tensor in model.parameters()})
        try:
            swap_layers(twin, *request, arguments.exclude, arguments.activations, saved)
            copies[name] = twin
        except ValueError as error:
            print(f"qloom.eval: warning: leaving out {name}: {error}", file=sys.stderr)
    if not copies:
        raise ValueError("no scheme fits the model")
    return copies


def _swapped_layers(model: Any) -> dict[str, QuantizedLinear]:
    return {n: layer for n, layer in model.named_modules() if isinstance(layer, QuantizedLinear)}


def _describe(name: str, model: Any) -> Row:
    layers = _swapped_layers(model).values()
    held = {layer._matrix for layer in model.modules() if isinstance(layer, QuantizedLayer)}
    weights = sum(matrix.form.n * matrix.form.k for matrix in held)
    return {
        "scheme": name,
        "bits_per_weight": 8 * sum(matrix.nbytes for matrix in held) / weights if held else 32.0,
        "kernel": ", ".join(sorted({" ".join(layer.kernel) for layer in layers})) or "torch",
    }


def _evaluate(arguments: argparse.Namespace) -> Row:
    for path in arguments.catalog:
        load_catalog(path)  # for --head and --activations
    schemes = _select_schemes(arguments)
    reference, tokens = _load(arguments)
    copies = _quantize_copies(reference, arguments, schemes)
    models = [reference, *copies.values()]
    rows = [_describe(*entrant) for entrant in [("f32", reference), *copies.items()]]
    windows = windows_of(tokens, arguments.context)
    for row, quality in zip(rows, measure_quality(models, windows), strict=True):
        row |= quality._asdict()

    if arguments.rounds:
        names, prompt = list(_swapped_layers(models[1])), tokens[: arguments.prompt]
        speeds = measure_speed(models, names, prompt, arguments.generate, arguments.rounds)
        for row, speed in zip(rows, speeds, strict=True):
            for phase, pace in speed._asdict().items():
                row[f"{phase}_tokens_per_second"] = 1 / pace.whole
                row[f"{phase}_linear_seconds_per_token"] = pace.linear
    settings = {name: getattr(arguments, name) for name in ("model", "text", "context")}
    predicted = sum(len(window) - 1 for window in windows)
    return settings | {"predicted": predicted, "threads": torch.get_num_threads(), "results": rows}


def _cells(row: Row, baseline: Row) -> dict[str, str]:
    """By heading."""
    cells = {
        "scheme": row["scheme"],
        "kernel": row["kernel"],
        "bits": f"{row['bits_per_weight']:.3f}",
        "perplexity": f"{row['perplexity']:.3f}",
        "change": f"{row['perplexity'] / baseline['perplexity'] - 1:+.2%}",
        "KL": f"{row['kl_divergence']:.5f}",
    }
    for phase in ("prompt", "generation"):
        rate, linear = f"{phase}_tokens_per_second", f"{phase}_linear_seconds_per_token"
        if rate in row:
            cells[f"{phase} tok/s"] = f"{row[rate]:.1f}"
            share = row[linear] / baseline[linear]
            cells[f"{phase} linear"] = f"{1e6 * row[linear]:.0f} us {share:4.0%}"
    return cells


def _print_table(report: Row) -> None:
    rows = [_cells(row, report["results"][0]) for row in report["results"]]
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.ljust, str.ljust] + [str.rjust] * (len(widths) - 2)
    print(
        "{predicted} tokens predicted in windows of {context}; {threads} threads".format(**report)
    )
    for line in lines:
        cells = zip(aligns, line, widths, strict=True)
        print("  ".join(align(cell, width) for align, cell, width in cells))


def _print_json(report: Row) -> None:
    for row in report["results"]:
        row |= {key: None for key, v in row.items() if type(v) is float and not math.isfinite(v)}
    print(json.dumps(report, indent=2))


def main(words: Sequence[str] | None = None) -> int:
    arguments = _parse(words)
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    try:
        with torch.no_grad():
            report = _evaluate(arguments)
    except (OSError, ValueError) as error:
        print(f"qloom.eval: {error}", file=sys.stderr)
        return 1
    (_print_json if arguments.json else _print_table)(report)
    return 0


if __name__ == "__main__":
    sys.exit(main())
