"""torch on the CPU: quantized layers, and fake quantization with gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from . import _ops
from ._layers import QuantizedEmbedding, QuantizedLinear
from ._models import quantize_model
from ._scheme import Scheme, as_scheme
from .observers import Observer, RunningRange

__all__ = ["FakeQuantize", "QuantizedEmbedding", "QuantizedLinear", "fake_quant", "quantize_model"]


class _FakeQuant(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        low: torch.Tensor | None,
        high: torch.Tensor | None,
        scheme: Scheme,
        keywords: dict[str, Any],
    ) -> torch.Tensor:
        ctx.save_for_backward(x, low, high)
        ctx.scheme, ctx.keywords = scheme, keywords
        return _ops.fake_quant(x, scheme, min=low, max=high, **keywords)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled() and grads[0].requires_grad:
            raise RuntimeError("qloom's fake quantization has no second derivative")
        x, low, high = ctx.saved_tensors
        found = _ops.fake_quant_grad(x, grads[0], ctx.scheme, min=low, max=high, **ctx.keywords)
        wanted = zip((*found, None, None), ctx.needs_input_grad, strict=True)
        return tuple(gradient if is_needed else None for gradient, is_needed in wanted)


def fake_quant(
    x: torch.Tensor, scheme: str | Scheme, *, threads: int | None = None, **given: Any
) -> torch.Tensor:
    """`qloom.fake_quant`, differentiable in `x`, and in `min` and `max` if the scheme says how.

    It runs on torch's number of threads by default.
    """
    low, high = (_as_tensor(given.pop(name, None)) for name in ("min", "max"))
    given["threads"] = torch.get_num_threads() if threads is None else threads
    apply: Callable[..., torch.Tensor] = _FakeQuant.apply
    return apply(x, low, high, as_scheme(scheme), given)


def _as_tensor(value: Any) -> torch.Tensor | None:
    if value is None or isinstance(value, torch.Tensor):
        return value
    return torch.tensor(value, dtype=torch.float64)


class FakeQuantize(torch.nn.Module):
    """Observes its input, then fake-quantizes it with what it has observed so far.

    `observer` is one of `qloom.observers`, made with the scheme and `settings`. With None, each
    input is quantized by its own statistics. Both switches start on, and `eval()` changes neither.
    """

    observing: torch.Tensor
    quantizing: torch.Tensor

    def __init__(
        self,
        scheme: str | Scheme,
        observer: Callable[..., Observer] | None = RunningRange,
        *,
        threads: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if settings and observer is None:
            raise ValueError(f"there is no observer to take {', '.join(settings)}")
        self.scheme = as_scheme(scheme)
        self.observer = None if observer is None else observer(self.scheme, **settings)
        self.threads = threads
        self.register_buffer("observing", torch.tensor(True))
        self.register_buffer("quantizing", torch.tensor(True))

    def enable_observer(self, enabled: bool = True) -> None:
        self.observing.fill_(enabled)

    def disable_observer(self) -> None:
        self.enable_observer(False)

    def enable_fake_quant(self, enabled: bool = True) -> None:
        self.quantizing.fill_(enabled)

    def disable_fake_quant(self) -> None:
        self.enable_fake_quant(False)

    @property
    def params(self) -> dict[str, torch.Tensor]:
        """The observed parameters, to give to `qloom.quantize`."""
        if self.observer is None:
            return {}
        if not self.observer.has_params:
            raise RuntimeError(
                "FakeQuantize has no parameters yet: pass it a tensor with the observer enabled, "
                "or load a state_dict"
            )
        return {name: torch.from_numpy(values) for name, values in self.observer.params.items()}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        threads = torch.get_num_threads() if self.threads is None else self.threads
        if self.observing and self.observer is not None:
            self.observer.update(x, threads=threads)
        if not self.quantizing or x.numel() == 0:
            return x
        return fake_quant(x, self.scheme, threads=threads, **self.params)

    def extra_repr(self) -> str:
        return f"{self.scheme.text!r}, observer={self.observer and type(self.observer).__name__}"

    # The observer's state cannot be buffers, whose shapes must be known before loading.

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        save: Callable[..., None] = super()._save_to_state_dict
        save(destination, prefix, keep_vars)
        for name, values in self.observer.state_dict().items() if self.observer else ():
            destination[f"{prefix}observer.{name}"] = torch.from_numpy(values)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **more: Any) -> None:
        if self.observer is not None:
            start = f"{prefix}observer."
            keys = [key for key in state_dict if key.startswith(start)]
            if keys or f"{prefix}observing" in state_dict:
                state = {key.removeprefix(start): state_dict.pop(key) for key in keys}
                self.observer.load_state_dict(state)
        load: Callable[..., None] = super()._load_from_state_dict
        load(state_dict, prefix, *rest, **more)
