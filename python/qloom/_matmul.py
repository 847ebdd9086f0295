"""Products with quantized weights, and reading their rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._arrays import (
    FLOAT32,
    TYPE_OF,
    Array,
    DType,
    Shape,
    T,
    as_array,
    as_floats,
    as_integers,
    converter_to,
    dense,
)
from ._findings import Finding, report
from ._kernels import find_kernel
from ._layout import Parameter, choose_float_type, count_threads, prepare_output
from ._params import Given, lay_out, split_given
from ._quantized import Quantized
from ._scheme import Scheme, as_scheme
from ._weights import (
    ProductKernel,
    Repacked,
    Weights,
    find_product_kernel,
    has_dense_rows,
    with_dense_rows,
)

Activations: TypeAlias = Literal["int8", "float"] | str | Scheme


def text_of(activations: Activations) -> str:
    """One that needs no catalog."""
    is_word = activations in ("int8", "float")
    return str(activations if is_word else as_scheme(activations))


class MatmulKernel(NamedTuple):
    """What serves a product: an ISA's name or "interpreter", and "int8" or "float"."""

    isa: str
    path: str


def _stored(w: object, transposed: bool = False) -> Weights:
    if not isinstance(w, Quantized):
        raise ValueError(f"w must be what quantize or from_bytes returns, not {type(w).__name__}")
    return w._as_weights(transposed)


def _choose_kernel(
    w: object, activations: Activations, transposed: bool
) -> tuple[Weights, ProductKernel]:
    weights = w._weights if isinstance(w, Repacked) else _stored(w, transposed)
    if transposed and not weights.is_transposed:
        raise ValueError("these weights were repacked as [N, K]: use repack(transposed=True)")
    scheme = None if activations in ("int8", "float") else as_scheme(activations)
    return weights, find_product_kernel(weights, scheme, activations == "float")


def _as_rows(a: object, length: int, name: str) -> tuple[Array, Shape]:
    """A as a matrix, and its leading axes."""
    floats = as_floats(a, "a")
    if floats.shape[-1:] != (length,):
        raise ValueError(f"a has shape {floats.shape}, but its last axis must be {name}={length}")
    leading = floats.shape[:-1]
    return with_dense_rows(floats.reshape(math.prod(leading), length)), leading


def _fill(
    out: object, shape: Shape, dtype: DType, inputs: list[Array], write: Callable[[Array], None]
) -> Array:
    """Has a matrix written: the output itself if it can be, or else one to copy there."""
    target = prepare_output(out, shape, dtype)
    matrix = math.prod(shape[:-1]), shape[-1]
    if has_dense_rows(target) and not any(np.may_share_memory(target, x) for x in inputs):
        write(target.reshape(matrix))
    else:
        detour = np.empty(matrix, dtype)
        write(detour)
        target[...] = detour.reshape(shape)
    return target


def _as_bias(bias: object, n: int) -> Array:
    values = as_array(bias, "bias")
    if values.shape != (n,):
        raise ValueError(f"bias must have shape {(n,)}, not {values.shape}")
    return dense(values.astype(FLOAT32, copy=False))


def _give(kernel: ProductKernel, rows: Array, given: Given) -> list[Parameter]:
    scheme = kernel.schemes[1]
    if not given:
        return []
    if scheme is None:
        raise ValueError(f"name the activations' scheme to give {', '.join(given)}")
    return split_given(lay_out(scheme, rows.dtype, rows.shape, given), given)[0]


def matmul(
    a: T,
    w: Quantized[Any] | Repacked,
    activations: Activations = "int8",
    *,
    bias: Any = None,
    transposed: bool = False,
    dtype: Any = None,
    out: T | None = None,
    threads: int | None = None,
    **given: Any,
) -> T:
    """a[..., K] times w[N, K] transposed, plus bias: as `dtype`, in the type of `out`, or float32.

    `activations` is "int8", "float" to leave them as they are, or the scheme to quantize them by,
    to which `given` parameters belong. With `transposed`, w is stored as [K, N].
    """
    weights, kernel = _choose_kernel(w, activations, transposed)
    rows, leading = _as_rows(a, weights.k, "K")
    columns = weights.columns
    if columns is not None and kernel.schemes[1]:  # the library gathers only what it rounds itself
        rows, columns = rows.take(columns, axis=1), None
    tokens = rows, TYPE_OF[rows.dtype], _give(kernel, rows, given), columns
    addend = None if bias is None else _as_bias(bias, weights.n)
    c_type, workers = choose_float_type(dtype, out), count_threads(threads)

    def write(c: Array) -> None:
        _core.matmul(kernel.handle, weights.operand, tokens, addend, c, TYPE_OF[c_type], workers)

    inputs = [weights.data] if addend is None else [weights.data, addend]  # A is read first
    target = _fill(out, (*leading, weights.n), c_type, inputs, write)
    result: T = converter_to(a)(target) if out is None else out
    return result


def matmul_kernel(
    w: Quantized[Any] | Repacked, activations: Activations = "int8", *, transposed: bool = False
) -> MatmulKernel:
    """The kernel and the path that `matmul` takes with these arguments."""
    _, kernel = _choose_kernel(w, activations, transposed)
    return MatmulKernel(kernel.isa, "float" if kernel.is_float_path else "int8")


def mix_rows(a: T, w: Quantized[Any], *, out: T | None = None) -> T:
    """a[..., N] times w[N, K], in float32: weighted sums of rows, as attention takes of values."""
    weights = _stored(w)
    kernel = find_kernel(weights.scheme, "dequantize", FLOAT32, weights.isa)
    rows, leading = _as_rows(a, weights.n, "N")
    tokens = with_dense_rows(rows.astype(FLOAT32, copy=False))

    def write(c: Array) -> None:
        _core.mix_rows(kernel.handle, weights.operand, (tokens, TYPE_OF[FLOAT32], [], None), c)

    target = _fill(out, (*leading, weights.k), FLOAT32, [weights.data, tokens], write)
    result: T = converter_to(a)(target) if out is None else out
    return result


def as_row_indexes(rows: Any, count: int) -> Array:
    indexes = as_integers(as_array(rows, "rows"), "rows")
    limit = min(count, 1 << 31)
    if indexes.size and not 0 <= int(indexes.min()) <= int(indexes.max()) < limit:
        raise ValueError(f"rows run from {indexes.min()} to {indexes.max()}, beyond [0, {limit})")
    return indexes.astype(np.int32)


def gather_rows(w: Quantized[T], rows: Any, dtype: Any = None, *, out: T | None = None) -> T:
    """w.dequantize(dtype)[rows], without dequantizing the other rows."""
    weights = _stored(w)
    float_type = choose_float_type(dtype, out)
    kernel = find_kernel(weights.scheme, "dequantize", float_type, weights.isa)
    indexes = as_row_indexes(rows, weights.n)

    def write(c: Array) -> None:
        _core.gather_rows(kernel.handle, weights.operand, indexes.ravel(), c)

    target = _fill(out, (*indexes.shape, weights.k), float_type, [weights.data], write)
    if float_type == np.float16 and np.isinf(target).any():
        report("dequantize", Finding.WROTE_INFINITY)
    return w._convert(target) if out is None else out
