"""A quantized tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic

import numpy as np

from ._arrays import Array, DType, Shape, T, converter_to
from ._kernels import INTERPRETER, find_kernel, isa_limit, limit_isa
from ._layout import SUPPLIED, Layout, apart_from, choose_float_type, find_layout, prepare_output
from ._params import Fields, as_parameters, load_field, store_field
from ._scheme import Levels, Scheme, sort_levels
from ._weights import Repacked, Weights, repack, sort_columns


class Quantized(Generic[T]):
    """What `quantize` and `from_bytes` return. Its arrays are of the kind that they were given."""

    __slots__ = ("_convert", "_data", "_fields", "_kernel", "_layout")

    def __init__(
        self,
        layout: Layout,
        data: Array,
        fields: Fields,
        convert: Callable[[Array], T],
        kernel: str | None = None,
    ) -> None:
        self._layout = layout
        self._data = data
        self._fields = fields  # as stored; none that is inline
        self._convert = convert
        self._kernel = kernel

    @property
    def scheme(self) -> Scheme:
        """The scheme. It names the type that was quantized if decoding depends on that."""
        return self._layout.stored_scheme

    @property
    def shape(self) -> Shape:
        """The shape of the floats."""
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        """The NumPy type of the floats that were quantized."""
        return self._layout.dtype

    @property
    def data(self) -> T:
        """The stored codes and inline parameters, as uint8."""
        return self._convert(self._data)

    @property
    def nbytes(self) -> int:
        """The size of the data and of the parameters beside it."""
        return self._data.nbytes + sum(array.nbytes for array in self._fields.values())

    @property
    def kernel(self) -> str:
        """The ISA that quantized it (or, from bytes, that dequantizes it), or "interpreter"."""
        layout = self._layout
        return (
            self._kernel
            or find_kernel(layout.scheme, "dequantize", layout.dtype, isa_limit.get()).isa
        )

    @property
    def params(self) -> dict[str, T]:
        """Every parameter by name, in its stored type. Inline and packed ones are unpacked."""
        return {name: self._convert(values) for name, values in self._load_fields().items()}

    @property
    def scale(self) -> T:
        """The scales as the scheme stores them, shaped like the grid of blocks; 1 if none."""
        if "scale" not in self._layout.fields:
            return self._convert(np.ones(self._layout.grid, np.float32))
        return self._convert(self._load_field("scale"))

    @property
    def zero(self) -> T | None:
        """The zero points or biases; None if the scheme has neither."""
        return self._convert(self._load_field("zero")) if "zero" in self._layout.fields else None

    @property
    def levels(self) -> Levels[T]:
        """The values that dequantizing can give, and their codes.

        With block=tensor each is a vector. Otherwise each block of the grid has such a vector.
        """
        size = self.scheme._traits["table_size"]
        codes = np.arange(size) if size else np.sort(self.scheme.levels.codes)
        values = self._decode_in_each_block(codes)
        grid = () if self.scheme.block == "tensor" else self._layout.grid
        levels = sort_levels(values.reshape(*grid, codes.size), codes)
        return Levels(self._convert(levels.values), self._convert(levels.codes))

    def codes(self, *, out: T | None = None, threads: int | None = None) -> T:
        """The codes, one to a byte (two above 8 bits), in the shape of the floats."""
        target = prepare_output(out, self.shape, self._layout.codes.dtype)
        data = self._data if out is None else apart_from(target, self._data)
        self._layout.run("unpack", data, target, [], threads)
        return self._convert(target) if out is None else out

    def dequantize(
        self, dtype: Any = None, *, out: T | None = None, threads: int | None = None
    ) -> T:
        """The floats that the codes stand for: as `dtype`, or in the type of `out`, or float32."""
        dtype = choose_float_type(dtype, out)
        target = prepare_output(out, self.shape, dtype)
        data = self._data if out is None else apart_from(target, self._data)
        parameters = as_parameters(self._fields)
        self._layout.run("dequantize", data, target, parameters, threads, dtype=dtype)
        return self._convert(target) if out is None else out

    def repack(self, *, transposed: bool = False) -> Repacked:
        """A copy that `matmul` reads faster. With `transposed`, this matrix is [K, N]."""
        weights = self._as_weights(transposed)
        if self.scheme.block == "map":
            weights = sort_columns(weights, self._fields["group_index"], self._layout.groups)
        return Repacked(repack(weights))

    def to_bytes(self) -> bytes:
        """The data, then each parameter that is not inline, unpadded. `from_bytes` reads it."""
        fields = (self._fields[name] for name in self._layout.fields if name in self._fields)
        return b"".join(array.tobytes() for array in (self._data, *fields))

    def __repr__(self) -> str:
        return f"<qloom.Quantized {self.shape}, {self.nbytes} bytes, {self.scheme}>"

    def _as_weights(self, transposed: bool) -> Weights:
        if len(self.shape) != 2:
            raise ValueError(f"weights must be a matrix, not of shape {self.shape}")
        n, k = self.shape[::-1] if transposed else self.shape
        stored = self._data, as_parameters(self._fields)
        return Weights(self.scheme, n, k, *stored, bool(transposed), False, isa_limit.get())

    def _unpack_inline(self) -> Fields:
        layout = self._layout
        fields = {name: field.allocate() for name, field in layout.inline.items()}
        if fields:
            layout.run("unpack", self._data, layout.codes.allocate(), as_parameters(fields), None)
        return fields

    def _load_field(self, name: str) -> Array:
        fields = self._fields if name in self._fields else self._unpack_inline()
        return load_field(self._layout, name, fields[name])

    def _load_fields(self) -> Fields:
        stored = self._fields | self._unpack_inline()
        layout = self._layout
        return {
            name: load_field(layout, name, stored[name]) for name in layout.fields if name in stored
        }

    def _decode_in_each_block(self, codes: Array) -> Array:
        """Dequantizes a matrix with a row for each block, so the scheme's own formula decides."""
        block = "token" if "scale" in self._layout.fields else "tensor"
        by_row = Scheme(
            self.scheme, block=block, axis=-1, pack_axis=-1, store="native", tail="short"
        )
        layout = find_layout(by_row, self.dtype, (self._layout.blocks, codes.size), 0)
        fields = {
            name: store_field(layout, name, values if name in SUPPLIED else values.reshape(-1))
            for name, values in self._load_fields().items()
            if name in layout.fields
        }
        data = np.tile(codes.astype(layout.codes.dtype), (layout.shape[0], 1)).view(np.uint8)
        rows: Quantized[Array] = Quantized(layout, data, fields, converter_to(data))
        with limit_isa(INTERPRETER):  # not worth compiling for
            return rows.dequantize()
