"""The operations.

Each takes `threads`, at most how many to use, and most take `out`, where to put the result.
`given` parameters (scale, zero, min, max, group_index, table, importance) replace derived ones.
A result that is spoiled raises ValueError, unless within `record_findings`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from ._arrays import (
    FLOAT32,
    Array,
    DType,
    T,
    as_array,
    as_floats,
    as_integers,
    as_shape,
    converter_to,
    dense,
)
from ._layout import FIELD_INDEX, Layout, apart_from, find_layout, prepare_output
from ._params import (
    RANGE,
    as_parameters,
    lay_out,
    load_field,
    split_given,
    store_field,
)
from ._quantized import Quantized
from ._scheme import Scheme, as_scheme
from ._stored import read_data, shape_data


class Gradients(NamedTuple, Generic[T]):
    """The gradients of fake quantization. `min` and `max` have a value for each block."""

    input: T
    min: T | None
    max: T | None


def quantize(
    x: T,
    scheme: str | Scheme,
    *,
    out: Quantized[T] | T | None = None,
    threads: int | None = None,
    **given: Any,
) -> Quantized[T]:
    """Quantizes a tensor. `out` is an array for the data, or an earlier result to overwrite."""
    floats = as_floats(x, "x")
    layout = lay_out(scheme, floats.dtype, floats.shape, given)
    parameters, supplied = split_given(layout, given)
    if isinstance(out, Quantized):
        result = _check_reusable(out, layout)
    else:
        data = prepare_output(out, layout.data.shape, layout.data.dtype)
        fields = {name: field.allocate() for name, field in layout.beside.items()}
        result = Quantized(layout, data, fields, converter_to(x))
    if out is not None:
        floats = apart_from(result._data, floats)
    for name in layout.beside:
        parameters.append((FIELD_INDEX[name], result._fields[name]))
    result._kernel = layout.run("quantize", floats, result._data, parameters, threads)
    for name, values in supplied.items():
        if name != "importance":
            result._fields[name] = values.copy()
    return result


def _check_reusable(out: Quantized[T], layout: Layout) -> Quantized[T]:
    old = out._layout
    if old is not layout and (
        (old.stored_scheme, old.shape, old.groups, old.dtype)
        != (layout.stored_scheme, layout.shape, layout.groups, layout.dtype)
    ):
        raise ValueError(
            f"out must come from {layout.dtype} of shape {layout.shape} and the same scheme, "
            f"not from {old.dtype} of shape {old.shape} and {old.scheme}"
        )
    if not all(array.flags.writeable for array in (out._data, *out._fields.values())):
        raise ValueError("out must be writable, but was made from read-only bytes")
    return out


def calibrate(
    x: T, scheme: str | Scheme, *, threads: int | None = None, **given: Any
) -> dict[str, T]:
    """The parameters that `quantize` would store, by name, without the codes."""
    floats = as_floats(x, "x")
    layout = lay_out(scheme, floats.dtype, floats.shape, given)
    parameters, _ = split_given(layout, given)
    fields = {name: field.allocate() for name, field in layout.derived.items()}
    layout.run("calibrate", floats, None, parameters + as_parameters(fields), threads)
    convert = converter_to(x)
    return {name: convert(load_field(layout, name, stored)) for name, stored in fields.items()}


def fake_quant(
    x: T, scheme: str | Scheme, *, out: T | None = None, threads: int | None = None, **given: Any
) -> T:
    """Quantizes and dequantizes in one pass, keeping the type. `out` may be `x`."""
    floats = as_floats(x, "x")
    layout = lay_out(scheme, floats.dtype, floats.shape, given)
    parameters, _ = split_given(layout, given)
    target = prepare_output(out, floats.shape, floats.dtype)
    if out is not None and out is not x:
        floats = apart_from(target, floats)
    layout.run("fake-quant", floats, target, parameters, threads)
    result: T = converter_to(x)(target) if out is None else out
    return result


def fake_quant_grad(
    x: T,
    grad: T,
    scheme: str | Scheme,
    *,
    out: T | None = None,
    threads: int | None = None,
    **given: Any,
) -> Gradients[T]:
    """Takes the gradient of `fake_quant`'s result back to `x`, `min` and `max`.

    The last two are None if the scheme defines none. They are float32, shaped like the given
    `min` and `max`, or else like the grid of blocks. `out` receives the first, and may be `grad`.
    """
    floats, incoming = as_floats(x, "x"), as_floats(grad, "grad")
    if incoming.shape != floats.shape:
        raise ValueError(f"grad must have the shape of x, {floats.shape}, not {incoming.shape}")
    incoming = incoming.astype(floats.dtype, copy=False)
    layout = lay_out(scheme, floats.dtype, floats.shape, given)
    parameters, _ = split_given(layout, given)
    target = prepare_output(out, floats.shape, floats.dtype)
    if out is not None:
        floats = floats if out is x else apart_from(target, floats)
        incoming = incoming if out is grad else apart_from(target, incoming)
    if floats.strides != incoming.strides:
        floats, incoming = dense(floats), dense(incoming)

    low = high = None
    if layout.scheme._traits["has_range_gradients"]:
        low, high = np.empty(layout.grid, FLOAT32), np.empty(layout.grid, FLOAT32)
    gradients = (layout.readable(incoming), low, high)
    layout.run("fake-quant-grad", floats, target, parameters, threads, gradients=gradients)
    convert = converter_to(x)
    bounds = [
        None if sums is None else convert(_sum_like(sums, given.get(name), name))
        for name, sums in zip(RANGE, (low, high), strict=True)
    ]
    return Gradients(convert(target) if out is None else out, *bounds)


def _sum_like(by_block: Array, given: Any, name: str) -> Array:
    """Undoes the broadcasting of a given parameter to the grid."""
    if given is None:
        return by_block
    values = as_array(given, name)
    if values.size != by_block.size:
        shape = (1,) * by_block.ndim + values.shape
        axes = tuple(axis for axis in range(-by_block.ndim, 0) if shape[axis] == 1)
        by_block = by_block.sum(axes, keepdims=True)
    return by_block.reshape(values.shape)


def pack(
    codes: T,
    scheme: str | Scheme,
    *,
    out: T | None = None,
    threads: int | None = None,
    **inline: Any,
) -> T:
    """Stores the codes, which must fit their bits, and the scheme's inline parameters, as uint8."""
    values = as_integers(as_array(codes, "codes"), "codes")
    layout = _lay_out_codes(scheme, values.shape)
    if inline.keys() != layout.inline.keys():
        wanted = " and ".join(layout.inline) or "no parameters"
        raise ValueError(f"this scheme packs {wanted} with its codes, but got {sorted(inline)}")
    fields = {name: store_field(layout, name, value) for name, value in inline.items()}
    dtype = layout.codes.dtype
    same_bits = values.itemsize == dtype.itemsize and values.dtype.isnative
    values = values if same_bits else _narrowed(values, dtype)
    target = prepare_output(out, layout.data.shape, layout.data.dtype)
    if out is not None:
        values = apart_from(target, values)
    layout.run("pack", values, target, as_parameters(fields), threads)
    result: T = converter_to(codes)(target) if out is None else out
    return result


def _narrowed(codes: Array, dtype: DType) -> Array:
    narrow = codes.astype(dtype)
    if (changed := codes[narrow != codes]).size:
        raise ValueError(f"a code is {changed[0]}, which does not fit the scheme's bits")
    return narrow


def unpack(
    data: Any,
    scheme: str | Scheme,
    shape: Sequence[int] | int,
    *,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """The codes in `data`, which is bytes or an array: one to a byte, two above 8 bits."""
    layout = _lay_out_codes(scheme, as_shape(shape))
    stored = shape_data(layout, read_data(layout, data))
    return Quantized(layout, stored, {}, converter_to(data)).codes(out=out, threads=threads)


def _lay_out_codes(scheme: str | Scheme, shape: tuple[int, ...]) -> Layout:
    scheme = as_scheme(scheme)
    return find_layout(scheme, FLOAT32, shape, int(scheme.block == "map"))
