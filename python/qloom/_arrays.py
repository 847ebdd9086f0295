"""NumPy arrays and torch tensors, brought to a form that the library takes, and back."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import _core


class Tensor(Protocol):
    """A NumPy array or a CPU torch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...


T = TypeVar("T", bound=Tensor)
Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

# NumPy's name for each of the library's types, which is torch's too.
_DTYPE_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f64": "float64",
    "e4m3": "float8_e4m3fn",
    "e8m0": "float8_e8m0fnu",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "u16": "uint16",
    "i32": "int32",
    "i64": "int64",
}


def _named_dtype(name: str) -> DType:
    dtype: DType = np.dtype(getattr(ml_dtypes, name, name))
    return dtype


DTYPES = tuple(_named_dtype(_DTYPE_NAMES[name]) for name in _core.TYPES)
TYPE_OF = {dtype: index for index, dtype in enumerate(DTYPES)}
FLOAT32, FLOAT16, BFLOAT16 = DTYPES[:3]
FLOATS = frozenset(DTYPES[:3])
BYTE: DType = np.dtype(np.uint8)


def _is_torch(value: object, class_name: str) -> bool:
    """Looks without importing torch: whoever has a tensor has done that."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, class_name))


def _from_torch_dtype(dtype: object) -> DType:
    return _named_dtype(str(dtype).removeprefix("torch."))


def _from_torch(tensor: Any, name: str) -> Any:
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on {tensor.device}, and qloom runs on the CPU: use .cpu()")
    if tensor.requires_grad or tensor.is_neg():
        tensor = tensor.detach().resolve_neg()
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    if tensor.dtype.itemsize == 1 and tensor.dtype.is_floating_point:
        raw = tensor.view(torch.uint8).numpy()
        is_pair = str(tensor.dtype).endswith("_x2")
        return raw if is_pair else raw.view(_from_torch_dtype(tensor.dtype))
    return tensor.numpy()


class _DLPackBits:
    """Offers NumPy the floats that it lacks as unsigned integers, and notes what they were."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.dtype_name: str | None = None

    def __dlpack_device__(self) -> Any:
        return self.source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.dtype_name = _core.relabel_dlpack(capsule)
        return capsule


def _from_dlpack(source: Any, name: str) -> Array:
    bits: Any = _DLPackBits(source)
    try:
        array: Array = np.from_dlpack(bits)
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"{name} is not an array of numbers on the CPU: {error}") from None
    return array.view(_named_dtype(bits.dtype_name)) if bits.dtype_name else array


def _from_any(value: Any, name: str) -> Any:
    if _is_torch(value, "Tensor"):
        return _from_torch(value, name)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return _from_dlpack(value, name)
    return np.asarray(value)


def _to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if not array.flags.writeable:
        array = array.copy()  # torch has no read-only tensors
    if array.dtype.isbuiltin == 2:  # one of ml_dtypes'
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def _unchanged(array: Array) -> Array:
    return array


def converter_to(example: object) -> Callable[[Array], Any]:
    """What turns a result into the kind of tensor that the caller passed, without a copy."""
    if type(example) is not np.ndarray and _is_torch(example, "Tensor"):
        return _to_torch
    return _unchanged


def is_raw(value: object) -> bool:
    """Whether the value is bytes rather than numbers: bytes, bytearray, memoryview, mmap."""
    return isinstance(value, (bytes, bytearray, memoryview)) or hasattr(value, "read_byte")


def is_typed(value: object) -> bool:
    """Whether it is an array, whose type says something, rather than Python's numbers."""
    return hasattr(value, "dtype") or hasattr(value, "__dlpack__")


def is_byte_float(dtype: DType) -> bool:
    return dtype.itemsize == 1 and dtype.name.startswith("float")


def as_array(value: Any, name: str) -> Array:
    """The value as an array of real numbers, sharing its memory if it has any."""
    if value is None:
        raise ValueError(f"{name} cannot be None")
    if type(value) is not np.ndarray:
        value = _from_any(value, name)
    array: Array = value
    if array.dtype.kind not in "iuf" and not np.can_cast(array.dtype, np.float64):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def as_floats(value: Any, name: str) -> Array:
    """The value as an array of f32, f16 or bf16. Other floats, and lists, become f32."""
    if type(value) is np.ndarray and value.dtype in FLOATS:
        return value
    array = as_array(value, name)
    if array.dtype in FLOATS:
        return array
    if array.dtype.kind in "biu" and is_typed(value):
        raise ValueError(f"{name} must hold floats, not {array.dtype}: convert it to float32")
    return array.astype(FLOAT16 if array.dtype.char == "e" else FLOAT32)


def as_float_dtype(dtype: Any) -> DType:
    """A NumPy or torch dtype, or its name, that is f32, f16 or bf16."""
    try:
        result: DType = _from_torch_dtype(dtype) if _is_torch(dtype, "dtype") else np.dtype(dtype)
        if result in FLOATS:
            return result
    except TypeError:
        pass
    raise ValueError(f"dtype must be float32, float16 or bfloat16, not {dtype!r}")


def as_integers(array: Array, name: str) -> Array:
    """The array itself if it holds integers, else its whole numbers as int64."""
    if array.dtype.kind in "iu":
        return array
    with np.errstate(invalid="ignore"):
        integers = array.astype(np.int64)
    if not np.array_equal(integers, array.astype(np.float64)):
        raise ValueError(f"{name} must hold whole numbers")
    return integers


def as_bytes(value: Any, name: str) -> Array:
    """The bytes of a buffer, or of an array of integers."""
    if is_raw(value):
        value = np.asarray(memoryview(value))
    elif value is not None and not is_typed(value):
        raise ValueError(f"{name} must be bytes or an array, not {type(value).__name__}")
    array = as_array(value, name)
    if array.dtype.kind not in "iu":
        raise ValueError(f"{name} must be bytes or an array of integers, not of {array.dtype}")
    if array.itemsize > 1:
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return array.view(BYTE)


def as_shape(shape: Any) -> Shape:
    """A sequence of extents, or one, as a tuple of ints."""
    try:
        extents = tuple(map(operator.index, (shape,) if isinstance(shape, int) else shape))
        if all(0 <= extent <= sys.maxsize for extent in extents):
            return extents
    except TypeError:
        pass
    raise ValueError(f"shape must be a sequence of integers, none negative, not {shape!r}")


def dense(array: Array) -> Array:
    """The array, or a row-major copy. Unlike np.ascontiguousarray, it keeps a scalar's rank."""
    return array if array.flags.c_contiguous else array.copy()
