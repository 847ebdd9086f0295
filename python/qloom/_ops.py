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
    FLOATS,
    Array,
    DType,
    T,
    as_array,
    as_bytes,
    as_float_dtype,
    as_floats,
    as_integers,
    as_shape,
    converter_to,
    dense,
    is_raw,
)
from ._layout import FIELD_INDEX, Layout, apart_from, count_threads, find_layout, prepare_output
from ._params import (
    RANGE,
    Fields,
    Given,
    as_parameters,
    lay_out,
    load_field,
    split_given,
    store_field,
)
from ._quantized import Quantized
from ._scheme import Scheme, as_scheme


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
    stored = _shape_data(layout, as_bytes(data, "data"))
    return Quantized(layout, stored, {}, converter_to(data)).codes(out=out, threads=threads)


def _lay_out_codes(scheme: str | Scheme, shape: tuple[int, ...]) -> Layout:
    scheme = as_scheme(scheme)
    return find_layout(scheme, FLOAT32, shape, int(scheme.block == "map"))


def _shape_data(layout: Layout, data: Array) -> Array:
    if data.shape == layout.data.shape:
        return data
    if data.size != layout.data.nbytes:
        raise ValueError(
            f"data must be {layout.data.nbytes} bytes for shape {layout.shape}, not {data.size}"
        )
    return data.reshape(layout.data.shape)


def from_bytes(
    scheme: str | Scheme,
    shape: Sequence[int] | int,
    data: Any,
    *,
    dtype: Any = None,
    threads: int | None = None,
    **given: Any,
) -> Quantized[Any]:
    """A quantized tensor on existing bytes, which it borrows.

    Each parameter that is not inline is given, as numbers or as its stored bytes, or else follows
    the data as in `Quantized.to_bytes`. `dtype` is the type that was quantized, which matters to
    schemes with scale=input; by default that of the given scale, or float32.
    """
    count_threads(threads)
    layout = lay_out(scheme, _quantized_dtype(dtype, given), as_shape(shape), given)
    fields = {name: store_field(layout, name, value) for name, value in given.items()}
    raw = as_bytes(data, "data")
    missing = [
        name for name in layout.fields if name not in (*fields, *layout.inline, "importance")
    ]
    if missing:
        raw = _take_trailing_fields(layout, dense(raw).reshape(-1), missing, fields)
    inline = {name: fields.pop(name) for name in layout.inline if name in fields}
    result = Quantized(layout, _shape_data(layout, raw), fields, converter_to(data))
    if inline:
        _check_inline(inline, result._unpack_inline())
    return result


def _quantized_dtype(dtype: Any, given: Given) -> DType:
    if dtype is not None:
        return as_float_dtype(dtype)
    scale = given.get("scale")
    found = FLOAT32 if scale is None or is_raw(scale) else as_array(scale, "scale").dtype
    return found if found in FLOATS else FLOAT32


def _take_trailing_fields(layout: Layout, raw: Array, names: list[str], fields: Fields) -> Array:
    """Moves the fields that follow the data into `fields`, and returns the data."""
    start = layout.data.nbytes
    total = start + sum(layout.fields[name].nbytes for name in names)
    if raw.size != total:
        raise ValueError(
            f"data is {raw.size} bytes, but shape {layout.shape} takes {start} with "
            f"{' and '.join(names)} given by name, or {total} with the same after the codes"
        )
    for name in names:
        end = start + layout.fields[name].nbytes
        fields[name] = store_field(layout, name, raw[start:end].data)
        start = end
    return raw[: layout.data.nbytes]


def _check_inline(given: Fields, found: Fields) -> None:
    for name, values in given.items():
        if values.tobytes() != found[name].tobytes():
            raise ValueError(f"{name} differs from the one inside the data: use pack to change it")
