from typing import Any, Final, NewType, TypeAlias, TypedDict

from numpy.typing import NDArray

SchemeHandle = NewType("SchemeHandle", object)
KernelHandle = NewType("KernelHandle", object)
MatmulHandle = NewType("MatmulHandle", object)

_Array: TypeAlias = NDArray[Any]
_Shape: TypeAlias = tuple[int, ...]
_Parameters: TypeAlias = list[tuple[int, _Array] | tuple[int, _Array, int]]
_Weights: TypeAlias = tuple[int, int, _Array, _Parameters]
_Activations: TypeAlias = tuple[_Array, int, _Parameters, _Array | None]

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
    zero_carries: int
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
def read_catalog(paths: list[bytes], entries: list[bytes], /) -> list[tuple[str, str, bool]]: ...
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
    parameters: _Parameters,
    threads: int,
    gradients: tuple[_Array, _Array | None, _Array | None] | None,
    observer: tuple[tuple[float, ...], _Array] | None,
    inspects: bool,
    /,
) -> int: ...
def start_observer(settings: tuple[float, ...], /) -> tuple[bytearray, tuple[int, ...]]: ...
def matmul_lookup(
    weights: SchemeHandle,
    activations: SchemeHandle | None,
    float_path: bool,
    repacked: bool,
    transposed: bool,
    isa: str | None,
    /,
) -> tuple[MatmulHandle, str, int]: ...
def ensure_matmul(
    weights: SchemeHandle, activations: SchemeHandle | None, isa: str | None, /
) -> str | None: ...
def repacked_size(kernel: MatmulHandle, n: int, k: int, /) -> int: ...
def repack(kernel: MatmulHandle, w: _Weights, out: _Array, /) -> None: ...
def sort_columns(kernel: MatmulHandle, w: _Weights, columns: _Array, out: _Array, /) -> None: ...
def unpack_repacked(
    kernel: MatmulHandle, w: _Weights, codes: _Array | None, fields: _Parameters, /
) -> bool: ...
def gather_repacked_rows(
    kernel: MatmulHandle, w: _Weights, rows: _Array, out: _Array, /
) -> None: ...
def matmul(
    kernel: MatmulHandle,
    w: _Weights,
    a: _Activations,
    bias: _Array | None,
    out: _Array,
    out_type: int,
    threads: int,
    /,
) -> None: ...
def linear(
    kernel: MatmulHandle,
    w: tuple[int, int, int, int],
    a: tuple[int, int, int],
    bias: int,
    out: int,
    threads: int,
    /,
) -> None: ...
def rms_norm(
    x: int, weight: int, out: int, count: int, k: int, epsilon: float, is_bf16: bool, /
) -> None: ...
def attend(
    q: int, k: int, v: int, out: int, shape: _Shape, groups: int, scale: float, threads: int, /
) -> None: ...
def is_mix(text: str, /) -> bool: ...
def plan_model(
    tensors: list[tuple[str, _Shape, int, int, bool]],
    model: tuple[str | None, int, int],
    presets: list[bytes],
    text: str,
    path: str | None,
    rule: tuple[str | None, str | None],
    /,
) -> list[tuple[str | None, bool]]: ...
def find_ruin(
    scheme: SchemeHandle, weights: _Array, type: int, decoded: _Array, threads: int, /
) -> str | None: ...
def trim_heap() -> None: ...
def relabel_dlpack(capsule: object, /) -> str | None: ...
def adopt_openmp(library: bytes, /) -> bool: ...
def gather_rows(kernel: KernelHandle, w: _Weights, rows: _Array, out: _Array, /) -> None: ...
def mix_rows(kernel: KernelHandle, w: _Weights, a: _Activations, out: _Array, /) -> None: ...
