"""torch layers on qloom's matmul. `qloom.torch` exports them."""

from __future__ import annotations

import fnmatch
import math
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from . import _core
from ._arrays import FLOAT32, TYPE_OF, Array, DType, Shape, as_floats, converter_to
from ._layout import Parameter
from ._matmul import Activations, MatmulKernel, _choose_kernel, matmul_kernel
from ._ops import quantize
from ._scheme import Scheme, as_scheme
from ._stored import from_bytes
from ._weights import with_dense_rows

Model = TypeVar("Model", bound=torch.nn.Module)

_USES_OPENMP = _core.adopt_openmp(os.fsencode(torch._C.__file__))


class _Recipe(NamedTuple):
    """All that it takes to read a layer's bytes."""

    scheme: Scheme
    shape: Shape
    dtype: DType
    transposed: bool
    activations: Activations


class _Product:
    """`qloom.matmul` with all settled beforehand, since in generation a call takes microseconds."""

    def __init__(self, recipe: _Recipe, stored: bytes) -> None:
        self.recipe, self.stored = recipe, stored
        self.quantized = from_bytes(recipe.scheme, recipe.shape, stored, dtype=recipe.dtype)
        self.repacked = self.quantized.repack(transposed=recipe.transposed)
        weights, self.kernel = _choose_kernel(self.repacked, recipe.activations, False)
        self.n, self.k, self.operand = weights.n, weights.k, weights.operand
        self.given: list[Parameter] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Product, (self.recipe, self.stored)

    def __call__(self, x: torch.Tensor, bias: Array | None) -> torch.Tensor:
        is_plain = x.dtype is torch.float32 and x.is_cpu and not x.requires_grad
        a = x.numpy() if is_plain else as_floats(x, "the input")
        if a.shape[-1:] != (self.k,):
            raise ValueError(f"the layer takes {self.k} features, not an input of shape {a.shape}")
        leading, float_type = a.shape[:-1], TYPE_OF[a.dtype]
        m = math.prod(leading)
        c = np.empty((m, self.n), a.dtype)
        rows = with_dense_rows(a.reshape(m, self.k)), float_type, self.given
        team = torch.get_num_threads(), _USES_OPENMP
        _core.matmul(self.kernel.handle, self.operand, rows, bias, c, float_type, *team)
        c = c.reshape(*leading, self.n)
        return torch.from_numpy(c) if is_plain else converter_to(x)(c).to(x.dtype)


class _StraightThrough(torch.autograd.Function):
    """The gradient is that of a linear layer with the dequantized weights."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, layer: QuantizedLinear) -> torch.Tensor:
        ctx.layer = layer
        return layer.forward(x.detach())

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return grads[0] @ ctx.layer.weight.to(grads[0].dtype), None


def _wants_k_by_n(scheme: Scheme) -> bool:
    """Whether its blocks run down the columns."""
    try:
        _core.matmul_lookup(scheme._handle, None, False, False, False, None)
    except ValueError:
        return True  # or it has no matmul either way, which repacking will say
    return False


class QuantizedLinear(torch.nn.Module):
    """x times `weight`[N, K] transposed, plus `bias`, on torch's threads. Both are frozen.

    Blocks run along K. `activations` is as in `qloom.matmul`. The output has the input's type.
    """

    bias: torch.Tensor | None

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        scheme: str | Scheme,
        activations: Activations = "int8",
    ) -> None:
        super().__init__()
        if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
            raise ValueError("weight must be [N, K], and bias [N] or None")
        transposed = _wants_k_by_n(as_scheme(scheme))
        matrix = (weight.T if transposed else weight).detach().contiguous()
        q = quantize(matrix, scheme, threads=torch.get_num_threads())
        recipe = _Recipe(q.scheme, q.shape, q.dtype, transposed, activations)
        self.out_features, self.in_features = weight.shape
        self._product = _Product(recipe, q.to_bytes())
        self.register_buffer("bias", None if bias is None else bias.detach().clone())
        self._bias_view: tuple[torch.Tensor | None, Array | None] = None, None

    @property
    def weight(self) -> torch.Tensor:
        """The weights as [N, K] in float32, dequantized anew on each access."""
        values = torch.from_numpy(self._product.quantized.dequantize(FLOAT32))
        return values.T if self._product.recipe.transposed else values

    @property
    def nbytes(self) -> int:
        """The size of the weights as a file would store them."""
        return len(self._product.stored)

    @property
    def kernel(self) -> MatmulKernel:
        """The ISA and the path that serve this layer."""
        return matmul_kernel(self._product.repacked, self._product.recipe.activations)

    def _bias_array(self) -> Array | None:
        """Shares a float32 bias's memory, so that it follows updates in place."""
        bias = self._buffers["bias"]
        if bias is None:
            return None
        if bias is not self._bias_view[0] or bias.dtype is not torch.float32:
            self._bias_view = bias, bias.detach().float().contiguous().numpy()
        return self._bias_view[1]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            apply: Callable[..., torch.Tensor] = _StraightThrough.apply
            return apply(x, self)
        return self._product(x, self._bias_array())

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, {self._product.recipe.scheme.text!r}"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_bias_view": (None, None)}

    def get_extra_state(self) -> torch.Tensor:
        """A `state_dict` holds the scheme's text, a zero byte, and the quantized bytes."""
        text = self._product.recipe.scheme.text.encode()
        return torch.frombuffer(bytearray(text + b"\0" + self._product.stored), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        recipe = self._product.recipe
        text, _, stored = state.numpy().tobytes().partition(b"\0")
        if text != recipe.scheme.text.encode():
            raise ValueError(f"the state's scheme is {text!r}, and the layer's {recipe.scheme}")
        self._product = _Product(recipe, stored)


def _matrix_of(module: Any) -> torch.Tensor | None:
    """A linear layer's weights as [N, K]. A subclass may compute something else, so it has none."""
    kind = type(module)
    is_conv1d = kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
    if kind is not torch.nn.Linear and not is_conv1d:
        return None
    weight: torch.Tensor = module.weight
    return weight.T if is_conv1d else weight


def quantize_model(
    model: Model,
    scheme: str | Scheme,
    *,
    head: str | Scheme | None = None,
    exclude: str | Iterable[str] = (),
    activations: Activations = "int8",
) -> Model:
    """Swaps each `nn.Linear` and GPT-2 `Conv1D` for a `QuantizedLinear`, and returns the model.

    The output layer of a Hugging Face model stays as it is, unless `head` gives it a scheme.
    `exclude` takes globs of module names. If any layer fails, none is swapped.
    """
    globs = [exclude] if isinstance(exclude, str) else list(exclude)
    output_layer = getattr(model, "get_output_embeddings", lambda: None)()
    swapped: dict[torch.nn.Module, QuantizedLinear] = {}  # a shared layer stays shared
    places = []
    for name, module in model.named_modules(remove_duplicate=False):
        matrix, chosen = _matrix_of(module), head if module is output_layer else scheme
        is_excluded = any(fnmatch.fnmatchcase(name, glob) for glob in globs)
        if not name or matrix is None or chosen is None or is_excluded:
            continue
        if module not in swapped:
            try:
                bias: Any = module.bias
                swapped[module] = QuantizedLinear(matrix, bias, chosen, activations)
            except ValueError as error:
                raise ValueError(f"layer {name!r}: {error}") from None
        places.append((name, swapped[module].train(module.training)))
    if not places:
        raise ValueError(
            "the model has no nn.Linear or Conv1D left to swap; for a lone layer, use "
            "QuantizedLinear(layer.weight, layer.bias, scheme)"
        )
    for name, layer in places:
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, layer)
    return model
