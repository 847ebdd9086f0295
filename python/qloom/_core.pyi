from typing import Any, Final, NewType, TypeAlias, TypedDict

from numpy.typing import NDArray

SchemeHandle = NewType("SchemeHandle", object)
KernelHandle = NewType("KernelHandle", object)

_Array: TypeAlias = NDArray[Any]
_Shape: TypeAlias = tuple[int, ...]

VERSION: Final[str]
TYPES: Final[tuple[str, ...]]
OPS: Final[tuple[str, ...]]
FIELDS: Final[tuple[str, ...]]
ISAS: Final[tuple[str, ...]]
PRESETS: Final[tuple[str, ...]]

class Traits(TypedDict):
    text: str
    block: str
    axis: str
    bits: int
    lo: int
    hi: int
    table_size: int
    unit_bytes: int
    zero_offset: int
    zero_places: bytes
    is_integer: int
    is_flat: int
    needs_input: int
    has_range_gradients: int

def parse(text: str, presets: dict[str, bytes], /) -> SchemeHandle: ...
def describe(scheme: SchemeHandle, /) -> Traits: ...
def levels(scheme: SchemeHandle, out: _Array | bytearray, /) -> int: ...
def get_sizes(
    scheme: SchemeHandle, type: int, shape: _Shape, groups: int, /
) -> dict[str, tuple[int, _Shape, _Shape, bool, bool]]: ...
def read_catalog(path: bytes, /) -> list[tuple[str, str, bool]]: ...
def lookup(
    scheme: SchemeHandle, op: int, type: int, isa: str | None, /
) -> tuple[KernelHandle, str]: ...
def ensure_kernels(
    scheme: SchemeHandle, ops: int, types: int, isa: str | None, /
) -> str | None: ...
def run(
    kernel: KernelHandle,
    shape: _Shape,
    groups: int,
    source: _Array,
    target: _Array | None,
    parameters: list[tuple[int, _Array] | tuple[int, _Array, int]],
    threads: int,
    gradients: tuple[_Array, _Array | None, _Array | None] | None,
    observer: tuple[tuple[float, ...], _Array] | None,
    /,
) -> None: ...
def start_observer(settings: tuple[float, ...], /) -> tuple[bytearray, tuple[int, ...]]: ...
