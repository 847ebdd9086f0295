"""Weights as a product takes them, stored or repacked, and the kernels for them."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from . import _core
from ._arrays import BYTE, Array, Shape, dense
from ._kernels import INTERPRETER, should_compile, warn_of_interpreter
from ._layout import Parameter
from ._scheme import Scheme

_CACHE_LINE = 64


class Weights(NamedTuple):
    scheme: Scheme
    n: int
    k: int
    data: Array
    parameters: list[Parameter]
    is_transposed: bool
    is_repacked: bool
    isa: str | None  # the highest that may serve
    columns: Array | None = None  # of A, for each of theirs, if those were sorted

    @property
    def operand(self) -> tuple[int, int, Array, list[Parameter]]:
        return self.n, self.k, with_dense_rows(self.data), self.parameters


class ProductKernel(NamedTuple):
    handle: _core.MatmulHandle
    isa: str
    is_float_path: bool
    schemes: tuple[Scheme, Scheme | None]  # which the handle borrows


def has_dense_rows(array: Array) -> bool:
    """Whether a stride between rows describes it."""
    if array.flags.c_contiguous or array.ndim != 2:
        return array.flags.c_contiguous
    return array.strides[1] == array.itemsize and array.strides[0] >= array[0].nbytes


def with_dense_rows(array: Array) -> Array:
    return array if has_dense_rows(array) else array.copy()


@functools.lru_cache(maxsize=1024)
def _find_kernel(
    weights: Scheme, activations: Scheme | None, choices: tuple[bool, bool, bool], isa: str | None
) -> ProductKernel:
    handles = weights._handle, activations._handle if activations else None
    handle, found, is_float_path = _core.matmul_lookup(*handles, *choices, isa)
    if should_compile(found, isa):
        failure = _core.ensure_matmul(*handles, isa)
        handle, found, is_float_path = _core.matmul_lookup(*handles, *choices, isa)
        if found == INTERPRETER:
            warn_of_interpreter(failure or "the generator makes no matmul for this scheme")
    return ProductKernel(handle, found, bool(is_float_path), (weights, activations))


def find_product_kernel(
    w: Weights, activations: Scheme | None = None, float_path: bool = False
) -> ProductKernel:
    return _find_kernel(w.scheme, activations, (float_path, w.is_repacked, w.is_transposed), w.isa)


def sort_columns(mapped: Weights, group_index: Array, groups: int) -> Weights:
    """From block=map to the same weights in block=N."""
    block = int(np.bincount(group_index).max(initial=1))
    if mapped.k and groups != -(-mapped.k // block):
        raise ValueError(
            f"a product needs {block} columns in each of the {groups} groups but the last"
        )
    plain = mapped._replace(scheme=Scheme(mapped.scheme, block=block), data=dense(mapped.data))
    columns, data = np.empty(mapped.k, np.int32), np.empty_like(plain.data)
    _core.sort_columns(find_product_kernel(plain).handle, plain.operand, columns, data)
    return plain._replace(data=data, columns=columns)


def repack(stored: Weights) -> Weights:
    kernel = find_product_kernel(stored)
    size = _core.repacked_size(kernel.handle, stored.n, stored.k)
    memory = np.empty(size + _CACHE_LINE, BYTE)
    data = memory[-memory.ctypes.data % _CACHE_LINE :][:size]
    _core.repack(kernel.handle, stored.operand, data)
    return stored._replace(data=data, parameters=[], is_repacked=True, isa=kernel.isa)


class Repacked:
    """What `Quantized.repack` returns: weights laid out for `matmul` on this machine."""

    __slots__ = ("_weights",)

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    @property
    def scheme(self) -> Scheme:
        return self._weights.scheme

    @property
    def shape(self) -> Shape:
        """(N, K), whichever way round they were stored."""
        return self._weights.n, self._weights.k

    @property
    def nbytes(self) -> int:
        return self._weights.data.nbytes

    def __repr__(self) -> str:
        return f"<qloom.Repacked {self.shape}, {self.nbytes} bytes, {self.scheme}>"
