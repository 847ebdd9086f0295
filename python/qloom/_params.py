"""Parameters: from whatever the caller gives to what the library reads, and back."""

from __future__ import annotations

import math
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ._arrays import (
    BYTE,
    FLOAT32,
    FLOATS,
    TYPE_OF,
    Array,
    DType,
    Shape,
    as_array,
    as_bytes,
    as_integers,
    dense,
    is_byte_float,
    is_raw,
    is_typed,
)
from ._layout import FIELD_INDEX, SUPPLIED, Layout, Parameter, Stored, find_layout
from ._scheme import Scheme, as_scheme

Given: TypeAlias = dict[str, Any]
Fields: TypeAlias = dict[str, Array]

RANGE = ("min", "max")
_GIVEN_TYPES = {
    dtype: TYPE_OF[dtype] for dtype in map(np.dtype, (np.float32, np.float64, np.int32, np.int64))
}


def lay_out(scheme: str | Scheme, dtype: DType, shape: Shape, given: Given) -> Layout:
    """The layout of a call. Drops the given parameters that are None."""
    scheme = as_scheme(scheme)
    for name in list(given):
        if name not in FIELD_INDEX:
            raise ValueError(f"unknown parameter {name!r}; there are {', '.join(FIELD_INDEX)}")
        if given[name] is None:
            del given[name]
    if scheme.block != "map":
        return find_layout(scheme, dtype, shape, 0)
    groups = _count_groups(find_layout(scheme, dtype, shape, 1), given)
    return find_layout(scheme, dtype, shape, groups)


def _count_groups(one_group: Layout, given: Given) -> int:
    """As many as the given parameters have, or else as the index names."""
    if "group_index" not in given:
        raise ValueError("block=map needs group_index: each index along the axis has a group")
    for name in ("scale", "zero", *RANGE):
        if name not in given or is_raw(given[name]):
            continue
        values = as_array(given[name], name)
        if values.ndim == len(one_group.grid):
            groups = values.shape[int(one_group.scheme.axis)]
        else:
            groups = values.size // max(one_group.blocks, 1)
        if groups > 1:
            return int(groups)
    index = _cast(as_array(given["group_index"], "group_index"), np.dtype(np.int32), "group_index")
    return int(index.max(initial=0)) + 1


def _lists_blocks(shape: Shape, grid: Shape) -> bool:
    """Whether an array with a value for each block has a shape that shows their order."""
    long_axes = tuple(extent for extent in grid if extent != 1)
    blocks = math.prod(grid)
    return (
        len(shape) == 1
        or shape in (grid, long_axes)
        or (len(shape) == 2 and shape[1] == grid[-1])
        or (shape == (blocks, 1) and len(long_axes) > 1)
    )


def _fit(values: Array, grid: Shape, name: str) -> Array:
    """One value for each block in row-major order, or one for all."""
    blocks = math.prod(grid)
    if values.size == 1 or (values.size == blocks and _lists_blocks(values.shape, grid)):
        return values
    try:
        return np.broadcast_to(values, grid)
    except ValueError:
        raise ValueError(
            f"{name} has shape {values.shape}, but the blocks form a grid of {grid}: give one "
            f"value, a flat array of {blocks}, or a shape that broadcasts to the grid"
        ) from None


def _check_range(values: Array, lo: int, hi: int, name: str) -> None:
    if values.size and not lo <= int(values.min()) <= int(values.max()) <= hi:
        raise ValueError(f"{name} runs from {values.min()} to {values.max()}, beyond [{lo}, {hi}]")


def _cast(values: Array, dtype: DType, name: str) -> Array:
    """Floats round; integers must fit."""
    if values.dtype == dtype:
        return dense(values)
    if dtype.kind in "iu":
        values = as_integers(values, name)
        _check_range(values, np.iinfo(dtype).min, np.iinfo(dtype).max, name)
    return values.astype(dtype, order="C")


def _find_field(layout: Layout, name: str) -> Stored:
    if name not in layout.fields:
        raise ValueError(f"this scheme has no {name}, only {', '.join(layout.fields)}")
    return layout.fields[name]


def _supply(layout: Layout, name: str, values: Array) -> Array:
    shape = _find_field(layout, name).shape
    if values.size != math.prod(shape) or values.squeeze().ndim > 1:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}")
    return _cast(values, SUPPLIED[name], name).reshape(shape)


def _refuse_as_ambiguous(values: Array, name: str) -> NoReturn:
    raise ValueError(
        f"{name} is {values.dtype} of shape {values.shape}, which could be its values or its "
        "stored bits: give the values as floats, or the bits as bytes"
    )


def _view_byte_floats(field: Stored, values: Array, name: str) -> Array:
    """Few libraries have e8m0 or e4m3, so checkpoints hold such scales as uint8."""
    if not is_byte_float(field.dtype) or values.dtype.kind not in "iu":
        return values
    if values.dtype != BYTE:
        _refuse_as_ambiguous(values, name)
    return values.view(field.dtype)


def split_given(layout: Layout, given: Given) -> tuple[list[Parameter], Fields]:
    """The parameters of a call that quantizes, and those of them that are stored as they are."""
    parameters: list[Parameter] = []
    supplied: Fields = {}
    for name, value in given.items():
        values = as_array(value, name)
        if name in SUPPLIED:
            supplied[name] = _supply(layout, name, values)
            parameters.append((FIELD_INDEX[name], supplied[name]))
            continue
        if name not in RANGE and is_typed(value):
            values = _view_byte_floats(_find_field(layout, name), values, name)
        values = _fit(
            values, layout.grid if name in RANGE else _find_field(layout, name).grid, name
        )
        if values.dtype not in _GIVEN_TYPES:
            values = values.astype(FLOAT32 if values.itemsize <= 2 else np.float64, order="C")
        parameters.append((FIELD_INDEX[name], dense(values), _GIVEN_TYPES[values.dtype]))
    return parameters, supplied


def as_parameters(fields: Fields) -> list[Parameter]:
    return [(FIELD_INDEX[name], array) for name, array in fields.items()]


def store_field(layout: Layout, name: str, value: Any) -> Array:
    """A field as it is stored, from its values or from its very bytes."""
    field = _find_field(layout, name)
    if is_raw(value):
        return _store_bytes(field, value, name)
    values = as_array(value, name)
    if name in SUPPLIED:
        return _supply(layout, name, values)
    if not is_typed(value) or values.dtype.kind not in "iu":
        return _store_values(layout, field, values, name)
    if _has_stored_shape(layout, field, values):
        return _store_bytes_or_values(layout, field, values, name)
    values = _view_byte_floats(field, values, name)
    # bitsandbytes quantizes its scales again to bytes, and NumPy alone has no bfloat16.
    could_be_bits = values.itemsize == 1 or values.itemsize == field.dtype.itemsize == 2
    if "scale" in name and could_be_bits and values.dtype.kind in "iu" and field.dtype in FLOATS:
        _refuse_as_ambiguous(values, name)
    return _store_values(layout, field, values, name)


def _store_bytes(field: Stored, value: Any, name: str) -> Array:
    raw = dense(as_bytes(value, name)).reshape(-1)
    if raw.size != field.nbytes:
        raise ValueError(f"{name} must be {field.nbytes} bytes, not {raw.size}")
    return raw.view(field.dtype).reshape(field.shape)


def _store_values(layout: Layout, field: Stored, values: Array, name: str) -> Array:
    values = _fit(values, field.grid, name)
    if values.size == math.prod(field.grid):
        values = values.reshape(field.grid)
    else:
        values = np.broadcast_to(values.reshape(()), field.grid)
    if field.is_packed:
        return _pack_field(layout, field, as_integers(values, name), name)
    stored = _cast(values, field.dtype, name)
    is_rounded = is_byte_float(field.dtype) and stored.dtype != values.dtype
    if is_rounded and not np.array_equal(stored.astype(float), values.astype(float), True):
        raise ValueError(f"{name} has values that {field.dtype} lacks: give its bits as uint8")
    return stored


def _has_stored_shape(layout: Layout, field: Stored, values: Array) -> bool:
    """Whether these integers could be a packed field's bytes or words, in lines or flat."""
    return (
        field.is_packed
        and values.itemsize in (1, layout.scheme._traits["unit_bytes"])
        and values.nbytes == field.nbytes
        and (values.ndim == 1 or (values.ndim > 1 and values.shape[:-1] == field.shape[:-1]))
    )


def _store_bytes_or_values(layout: Layout, field: Stored, values: Array, name: str) -> Array:
    """Only in a small grid could the same array be either."""
    packed = _store_bytes(field, values, name)
    try:
        by_value = _store_values(layout, field, values, name)
    except ValueError:
        return packed
    is_like_params = values.shape == field.grid and values.dtype == layout.codes.dtype
    if not is_like_params and not np.array_equal(by_value, packed):
        _refuse_as_ambiguous(values, name)
    return by_value


def load_field(layout: Layout, name: str, stored: Array) -> Array:
    """The values of a stored field."""
    field = layout.fields[name]
    return _unpack_field(layout, field, stored) if field.is_packed else stored


# Packed zero points are as wide and as signed as codes, lowest bits first, and each line of the
# stored array is padded. A scheme may add an offset to them, and reorder those of each store unit.


def _bit_addresses(layout: Layout, field: Stored) -> Array:
    """Where in a line each bit of each of its zero points is."""
    bits = layout.scheme.bits
    index = np.arange(math.prod(field.grid) // max(math.prod(field.shape[:-1]), 1))
    places = np.frombuffer(layout.scheme._traits["zero_places"], BYTE)
    if places.size:
        within = index % places.size
        index += places[within] - within
    addresses: Array = index[:, None] * bits + np.arange(bits)
    return addresses


def _lowest_zero(layout: Layout) -> int:
    return -(1 << (layout.scheme.bits - 1)) if layout.codes.dtype.kind == "i" else 0


def _offset_lines(layout: Layout, lines: Array, sign: int) -> Array:
    """Adds the scheme's offset, or takes it away. Only the low bits of the result count."""
    traits, bits = layout.scheme._traits, layout.scheme.bits
    sums: Array = lines % (1 << bits) + sign * traits["zero_offset"]
    per_unit = 8 * traits["unit_bytes"] // bits if traits["zero_carries"] else 1
    for place in range(1, per_unit):
        higher = sums[..., place::per_unit]
        higher += sums[..., place - 1 : -1 : per_unit] >> bits
    return sums


def _pack_field(layout: Layout, field: Stored, values: Array, name: str) -> Array:
    bits, lowest = layout.scheme.bits, _lowest_zero(layout)
    _check_range(values, lowest, lowest + (1 << bits) - 1, name)
    addresses = _bit_addresses(layout, field)
    lines = values.astype(np.int32).reshape(*field.shape[:-1], len(addresses))
    stored = _offset_lines(layout, lines, 1)[..., None]
    stream = np.zeros((*field.shape[:-1], 8 * field.shape[-1]), BYTE)
    stream[..., addresses] = stored >> np.arange(bits, dtype=np.int32) & 1
    return np.packbits(stream, axis=-1, bitorder="little")


def _unpack_field(layout: Layout, field: Stored, packed: Array) -> Array:
    bits, lowest = layout.scheme.bits, _lowest_zero(layout)
    stream = np.unpackbits(packed, axis=-1, bitorder="little")[..., _bit_addresses(layout, field)]
    lines = _offset_lines(layout, stream @ (1 << np.arange(bits, dtype=np.int32)), -1)
    values: Array = (lines - lowest) % (1 << bits) + lowest
    return values.reshape(field.grid).astype(layout.codes.dtype)
