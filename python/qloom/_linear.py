"""Migrates layers that release 0.1.0 pickled, under the names that it gave their parts."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from . import _layers
from ._arrays import DType, Shape
from ._matmul import Activations
from ._matrix import Matrix
from ._scheme import Scheme
from ._stored import from_bytes


class _Recipe(NamedTuple):
    scheme: Scheme
    shape: Shape
    dtype: DType
    transposed: bool
    activations: Activations


class _Product(NamedTuple):
    recipe: _Recipe
    stored: bytes


class QuantizedLinear(torch.nn.Module):
    """Becomes today's as it is loaded."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        recipe, stored = state.pop("_product")
        del state["_bias_view"]
        super().__setstate__(state)
        quantized = from_bytes(recipe.scheme, recipe.shape, stored, dtype=recipe.dtype)
        matrix = Matrix(quantized, recipe.transposed, True)
        layer: Any = self
        layer.__class__ = _layers.QuantizedLinear
        layer._hold(matrix, torch.empty(matrix.form.n, 0), layer.bias, recipe.activations)
