"""The quality and the speed of causal language models, for `qloom.eval`."""

from __future__ import annotations

import contextlib
import inspect
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

_ROWS_AT_ONCE = 16  # of logits, so that their softmax stays in the cache


class Quality(NamedTuple):
    perplexity: float
    kl_divergence: float  # from the first model, in nats a token


def _sum_losses(
    logits: torch.Tensor, reference: torch.Tensor, targets: torch.Tensor
) -> tuple[float, float]:
    """The negative log-likelihood, and the KL divergence from the reference's log-probabilities."""
    surprise = divergence = 0.0
    pieces = (tensor.split(_ROWS_AT_ONCE) for tensor in (logits, reference, targets))
    for rows, expected, target in zip(*pieces, strict=True):
        found = rows.log_softmax(-1)
        surprise -= float(found.gather(-1, target[:, None]).sum())
        terms = expected.exp() * (expected - found)
        divergence += float(terms.masked_fill_(expected == -math.inf, 0).sum())
    return surprise, divergence


def windows_of(tokens: torch.Tensor, context: int) -> list[torch.Tensor]:
    """Consecutive windows. Each predicts all of its tokens but the first."""
    return [window for window in tokens.split(context) if len(window) > 1]


def measure_quality(models: Sequence[Any], windows: Sequence[torch.Tensor]) -> list[Quality]:
    totals = torch.zeros(len(models), 2, dtype=torch.float64)
    for window in windows:
        for index, model in enumerate(models):
            logits = model(window[None], use_cache=False).logits[0, :-1]
            if index == 0:
                reference = logits.log_softmax(-1)
            totals[index] += torch.tensor(_sum_losses(logits, reference, window[1:]))
    means = totals / sum(len(window) - 1 for window in windows)
    return [Quality(float(surprise.exp()), float(divergence)) for surprise, divergence in means]


class Pace(NamedTuple):
    """Seconds a token."""

    whole: float
    linear: float  # the part spent in the layers being watched


class Speed(NamedTuple):
    prompt: Pace
    generation: Pace


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            self.seconds += time.perf_counter() - start
            return result

        return timed


@contextlib.contextmanager
def _watching(layers: Sequence[Any]) -> Iterator[_Stopwatch]:
    """Hooks would put torch's slow path for calls between the layers."""
    watch = _Stopwatch()
    for layer in layers:
        layer.forward = watch.around(layer.forward)
    try:
        yield watch
    finally:
        for layer in layers:
            del layer.forward


def _run(model: Any, layers: Sequence[Any], prompt: torch.Tensor, generated: int) -> Speed:
    takes = inspect.signature(model.forward).parameters
    options = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in takes else {})
    cache = "cache" if "cache" in takes else "past_key_values"  # its name in older transformers
    with _watching(layers) as watch:
        start = time.perf_counter()
        output = model(prompt[None], **options)
        middle, prompt_linear = time.perf_counter(), watch.seconds
        for _ in range(generated):
            token = output.logits[:, -1:].argmax(-1)
            output = model(token, **{cache: output[cache]}, **options)
        end = time.perf_counter()
    return Speed(
        Pace((middle - start) / len(prompt), prompt_linear / len(prompt)),
        Pace((end - middle) / generated, (watch.seconds - prompt_linear) / generated),
    )


def _best(paces: Sequence[Pace]) -> Pace:
    return Pace(min(pace.whole for pace in paces), min(pace.linear for pace in paces))


def measure_speed(
    models: Sequence[Any], names: Sequence[str], prompt: torch.Tensor, generated: int, rounds: int
) -> list[Speed]:
    """The best of the rounds. The models take turns, so that a drifting machine treats them alike.

    `names` are the layers whose time is counted apart.
    """
    layers = [list(dict.fromkeys(map(model.get_submodule, names))) for model in models]
    turns = [
        [_run(*entrant, prompt, generated) for entrant in zip(models, layers, strict=True)]
        for _ in range(rounds)
    ]
    return [
        Speed(_best([run.prompt for run in runs]), _best([run.generation for run in runs]))
        for runs in zip(*turns, strict=True)
    ]
