"""Quantized tensors from the bytes that files and other libraries hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import (
    BYTE,
    FLOAT32,
    FLOATS,
    Array,
    DType,
    as_array,
    as_bytes,
    as_float_dtype,
    as_shape,
    converter_to,
    dense,
    is_byte_float,
    is_raw,
    is_typed,
)
from ._layout import Layout, count_threads
from ._params import Fields, Given, lay_out, store_field
from ._quantized import Quantized
from ._scheme import Scheme


def read_data(layout: Layout, data: Any) -> Array:
    """The bytes of a buffer or an array, unless the array's type or shape belies the scheme."""
    if not is_typed(data):
        return as_bytes(data, "data")
    array = as_array(data, "data")
    if is_byte_float(array.dtype):
        values, codes = layout.scheme.levels
        if not np.array_equal(codes.astype(BYTE).view(array.dtype).astype(FLOAT32), values):
            raise ValueError(f"data is {array.dtype}, which is not the element of {layout.scheme}")
        return array.view(BYTE)
    raw, expected = as_bytes(array, "data"), layout.data.shape
    is_words = array.itemsize == layout.scheme._traits["unit_bytes"] > 1
    if is_words and raw.ndim == len(expected) == 2 and raw.shape != expected:
        raise ValueError(
            f"data has shape {array.shape}, but this scheme packs shape {layout.shape} into "
            f"{(expected[0], expected[1] // array.itemsize)} words"
        )
    return raw


def shape_data(layout: Layout, data: Array) -> Array:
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

    Each parameter that is not inline is given, as numbers or as a checkpoint stores it, or else
    follows the data as in `Quantized.to_bytes`. `dtype` is the type that was quantized, which
    matters to schemes with scale=input; by default that of the given scale, or float32.
    """
    count_threads(threads)
    layout = lay_out(scheme, _quantized_dtype(dtype, given), as_shape(shape), given)
    fields = {name: store_field(layout, name, value) for name, value in given.items()}
    raw = read_data(layout, data)
    missing = [
        name for name in layout.fields if name not in (*fields, *layout.inline, "importance")
    ]
    if missing:
        raw = _take_trailing_fields(layout, dense(raw).reshape(-1), missing, fields)
    inline = {name: fields.pop(name) for name in layout.inline if name in fields}
    result = Quantized(layout, shape_data(layout, raw), fields, converter_to(data))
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
