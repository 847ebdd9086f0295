"""torch layers on quantized weights. `qloom.torch` exports them."""

from __future__ import annotations

from typing import Any, Self

import torch

from . import _core
from ._matmul import Activations, MatmulKernel, matmul_kernel, text_of
from ._matrix import Matrix, dequantize, find_product, linear, needs_operator
from ._ops import quantize
from ._scheme import Scheme, as_scheme


def has_matmul(scheme: Scheme, is_k_by_n: bool) -> bool:
    """Whether the scheme's blocks run along K, in a matrix stored that way round."""
    try:
        _core.matmul_lookup(scheme._handle, None, False, False, is_k_by_n, None)
    except ValueError:
        return False
    return True


class QuantizedLayer(torch.nn.Module):
    """A layer that holds a `Matrix`.

    Its state has an empty `weight`, of the wrong shape for the float layer. That makes loading it
    there an error even where missing keys are not, as in transformers.
    """

    packed: torch.Tensor
    _empty: torch.Tensor
    _is_conv1d = False  # the layer that it replaced held [K, N]
    _is_tied_copy = False  # a checkpoint has its weights under another layer's name

    def _hold(self, matrix: Matrix, like: torch.Tensor) -> None:
        self._matrix, self._form = matrix, matrix.form.text
        self.register_buffer("packed", matrix.packed, persistent=False)
        self.register_buffer("_empty", like.new_empty((len(like), 0)), persistent=False)

    @classmethod
    def _on(cls, matrix: Matrix, *rest: Any) -> Self:
        layer = cls.__new__(cls)
        torch.nn.Module.__init__(layer)
        layer._hold(matrix, *rest)
        return layer

    @property
    def nbytes(self) -> int:
        """The size of the weights as a file would store them."""
        return self._matrix.nbytes

    def extra_repr(self) -> str:
        form = self._matrix.form
        return f"[{form.n}, {form.k}], {form.scheme.text!r}"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_buffers": {**self._buffers, "packed": None}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.packed, self._form = self._matrix.packed, self._matrix.form.text

    def get_extra_state(self) -> torch.Tensor:
        """The scheme's text, a zero byte, and the stored bytes."""
        text, stored = self._matrix.form.scheme.text.encode(), self._matrix.stored().to_bytes()
        return torch.frombuffer(bytearray(text + b"\0" + stored), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        text, _, stored = state.numpy().tobytes().partition(b"\0")
        scheme = self._matrix.form.scheme
        if Scheme(text.decode()) != scheme:
            raise ValueError(f"the state's scheme is {text.decode()}, and the layer's {scheme}")
        self._matrix.overwrite(stored)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}weight"] = self._empty.clone()
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **more: Any) -> None:
        if not state_dict.get(f"{prefix}weight", self._empty).numel():
            state_dict.pop(f"{prefix}weight", None)
        super()._load_from_state_dict(state_dict, prefix, *rest, **more)


class QuantizedLinear(QuantizedLayer):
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
        is_k_by_n = not has_matmul(as_scheme(scheme), False)
        floats = (weight.T if is_k_by_n else weight).detach().contiguous()
        stored = quantize(floats, scheme, threads=torch.get_num_threads())
        self._hold(Matrix(stored, is_k_by_n, True), weight, bias, activations)

    def _hold(
        self,
        matrix: Matrix,
        like: torch.Tensor,
        bias: torch.Tensor | None = None,
        activations: Activations = "int8",
    ) -> None:
        super()._hold(matrix, like)
        self.out_features, self.in_features = matrix.form.n, matrix.form.k
        self.register_buffer("bias", None if bias is None else bias.detach().clone())
        self._activations = text_of(activations)
        self._product = find_product(self._form, self._activations)

    @property
    def weight(self) -> torch.Tensor:
        """The weights as [N, K] in the layer's type, dequantized anew on each access."""
        return dequantize(self.packed, None, self._form, self._empty.dtype)

    @property
    def kernel(self) -> MatmulKernel:
        """The ISA and the path that serve this layer."""
        form = self._matrix.form
        return matmul_kernel(form.view(self.packed), self._activations, transposed=form.is_k_by_n)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if needs_operator(x):
            return linear(x, self.packed, self.bias, self._form, self._activations)
        return self._product.run(x, self._matrix.packed, self._buffers["bias"])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_product": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._product = find_product(self._form, self._activations)


class QuantizedEmbedding(QuantizedLayer):
    """Rows of a frozen `weight`[N, K], in its type. Blocks run along the rows."""

    def __init__(self, weight: torch.Tensor, scheme: str | Scheme) -> None:
        super().__init__()
        if weight.ndim != 2:
            raise ValueError("weight must be [N, K]")
        stored = quantize(weight, scheme, threads=torch.get_num_threads())
        self._hold(Matrix(stored, False, False), weight)

    def _hold(self, matrix: Matrix, like: torch.Tensor, padding_idx: int | None = None) -> None:
        super()._hold(matrix, like)
        self.num_embeddings, self.embedding_dim = matrix.form.n, matrix.form.k
        self.padding_idx = padding_idx

    @property
    def weight(self) -> torch.Tensor:
        """The whole table, dequantized anew on each access."""
        return dequantize(self.packed, None, self._form, self._empty.dtype)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if needs_operator(rows):
            return dequantize(self.packed, rows, self._form, self._empty.dtype)
        return self._matrix.form.decode(self._matrix.packed, rows, self._empty.dtype)
