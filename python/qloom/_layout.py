"""A scheme laid on a shape: the arrays that it stores, and calls on them."""

from __future__ import annotations

import functools
import math
import operator
import os
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._arrays import (
    DTYPES,
    FLOAT32,
    TYPE_OF,
    Array,
    DType,
    Shape,
    as_array,
    as_float_dtype,
    is_typed,
)
from ._findings import report, should_inspect
from ._kernels import Kernel, find_kernel, isa_limit
from ._scheme import Scheme

# (field, array) if it is stored, and (field, array, type) if it is given.
Parameter: TypeAlias = tuple[int, Array] | tuple[int, Array, int]
Gradients: TypeAlias = tuple[Array, Array | None, Array | None]

FIELD_INDEX = {name: index for index, name in enumerate(_core.FIELDS)}

# Fields that only the caller can supply, and their types.
SUPPLIED: dict[str, DType] = {
    "group_index": np.dtype(np.int32),
    "table": np.dtype(np.float32),
    "importance": np.dtype(np.float32),
}

_READ_DATA = ("dequantize", "unpack")
_WRITE_DATA = ("quantize", "pack")

# Waking a thread for less than this costs more than it saves.
_ELEMENTS_PER_THREAD = 1 << 16

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_threads(threads: int | None) -> int:
    """The `threads` argument of a call, checked; by default every core."""
    if threads is None:
        return _CORES
    if not isinstance(threads, (int, np.integer)) or threads < 1:
        raise ValueError(f"threads must be an integer of at least 1, or None, not {threads!r}")
    return operator.index(threads)


class Stored(NamedTuple):
    """One array of a quantized tensor, as qloom_array describes it."""

    dtype: DType
    shape: Shape
    grid: Shape
    is_packed: bool
    is_inline: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def allocate(self) -> Array:
        return np.empty(self.shape, self.dtype)


class Layout:
    """Everything about a call that its scheme, float type, shape and groups settle."""

    def __init__(self, scheme: Scheme, dtype: DType, shape: Shape, groups: int) -> None:
        sizes = _core.get_sizes(scheme._handle, TYPE_OF[dtype], shape, groups)
        self.scheme, self.dtype, self.shape, self.groups = scheme, dtype, shape, groups
        self.fields = {name: Stored(DTYPES[size[0]], *size[1:]) for name, size in sizes.items()}
        self.data = self.fields.pop("data")
        self.codes = self.fields.pop("codes")
        self.grid = self.fields["scale"].grid if "scale" in self.fields else (1,) * len(shape)
        self.blocks = math.prod(self.grid)
        self.derived = {name: self.fields[name] for name in self.fields if name not in SUPPLIED}
        self.inline = {name: field for name, field in self.derived.items() if field.is_inline}
        self.beside = {name: field for name, field in self.derived.items() if not field.is_inline}
        self._most_threads = max(1, math.prod(shape) // _ELEMENTS_PER_THREAD)
        self._kernels: dict[tuple[str, DType, str | None], Kernel] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.scheme, self.dtype, self.shape, self.groups)

    @functools.cached_property
    def stored_scheme(self) -> Scheme:
        """The scheme, with the type that was quantized if decoding depends on it."""
        if not self.scheme._traits["needs_input"]:
            return self.scheme
        return Scheme(self.scheme, input=_core.TYPES[TYPE_OF[self.dtype]])

    def _as_view(self, array: Array, is_data: bool) -> Array | None:
        """The array as the library takes it, with dense rows of items; None if it is not so."""
        if array.flags.c_contiguous:
            return array
        traits = self.scheme._traits
        if traits["is_flat"] or (array.strides[-1] != array.itemsize and array.shape[-1] != 1):
            return None
        return array.view(f"u{traits['unit_bytes']}") if is_data else array

    def readable(self, array: Array, is_data: bool = False) -> Array:
        view = self._as_view(array, is_data)
        return array.copy() if view is None else view

    def run(
        self,
        op: str,
        source: Array,
        target: Array | None,
        parameters: list[Parameter],
        threads: int | None,
        *,
        dtype: DType | None = None,
        gradients: Gradients | None = None,
        observer: tuple[tuple[float, ...], Array] | None = None,
    ) -> str:
        """Runs an operation on arrays of the right shapes and types, and returns its ISA."""
        key = (op, self.dtype if dtype is None else dtype, isa_limit.get())
        kernel = self._kernels.get(key)
        if kernel is None:
            scheme = self.scheme if key[1] == self.dtype else self.stored_scheme
            kernel = self._kernels[key] = find_kernel(scheme, *key)
        workers = min(count_threads(threads), self._most_threads)

        source = self.readable(source, op in _READ_DATA)
        view = None if target is None else self._as_view(target, op in _WRITE_DATA)
        detour = target is not None and view is None
        if target is not None and detour:
            view = np.empty(target.shape, target.dtype)
        findings = _core.run(
            kernel.handle,
            self.shape,
            self.groups,
            source,
            view,
            parameters,
            workers,
            gradients,
            observer,
            observer is None and should_inspect(op, key[1]),
        )
        if target is not None and detour:
            target[...] = view
        if findings:
            report(op, findings)
        return kernel.isa


find_layout = functools.lru_cache(maxsize=1024)(Layout)


def choose_float_type(dtype: Any, out: object) -> DType:
    """The type that was asked for, or that of `out`, or float32."""
    if dtype is None and out is not None:
        dtype = as_array(out, "out").dtype
    return FLOAT32 if dtype is None else as_float_dtype(dtype)


def prepare_output(out: object, shape: Shape, dtype: DType) -> Array:
    """A new array, or the caller's after checking it."""
    if out is None:
        return np.empty(shape, dtype)
    if not is_typed(out):
        raise ValueError(f"out must be an array or a tensor, not {type(out).__name__}")
    array = as_array(out, "out")
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(
            f"out must be {dtype} of shape {shape}, not {array.dtype} of shape {array.shape}"
        )
    flags = array.flags
    if not flags.writeable or (not flags.c_contiguous and _repeats_elements(array)):
        raise ValueError("out must be writable, and not a broadcast view")
    return array


def _repeats_elements(array: Array) -> bool:
    return any(n > 1 and step == 0 for n, step in zip(array.shape, array.strides, strict=True))


def apart_from(target: Array, source: Array) -> Array:
    """The source, or a copy if writing the target might change it."""
    return source.copy() if np.may_share_memory(source, target) else source
