"""What the kernels notice as they run, and which of it is an error."""

from __future__ import annotations

import contextlib
import contextvars
import enum
from collections.abc import Iterator

import numpy as np

from ._arrays import DType


class Finding(enum.IntFlag):
    """qloom_finding. An unfit parameter is not finite, or stopped at the most that it can be."""

    READ_NAN = enum.auto()
    READ_INFINITY = enum.auto()
    WROTE_NAN = enum.auto()
    WROTE_INFINITY = enum.auto()
    UNFIT_SCALE = enum.auto()
    UNFIT_ZERO = enum.auto()
    UNFIT_SUM = enum.auto()


_NOT_FINITE = Finding.READ_NAN | Finding.READ_INFINITY
_UNFIT = Finding.UNFIT_SCALE | Finding.UNFIT_ZERO | Finding.UNFIT_SUM

# The first that applies is the cause of the others.
_REASONS = {
    Finding.READ_NAN: "x holds NaN",
    Finding.READ_INFINITY: "x holds an infinity",
    Finding.UNFIT_SCALE: "a block's scale does not fit its type, or its range is not finite: "
    "for large values, take a scheme with f32 scales, such as bits=8,block=32",
    Finding.UNFIT_ZERO: "a block's bias does not fit its type: "
    "take a scheme with f32 scales, such as bits=8,block=32",
    Finding.UNFIT_SUM: "a block's sum does not fit its type: use a wider one, as in sum=f32",
    Finding.WROTE_INFINITY: "a value is too large for float16: dequantize to float32 or bfloat16",
}

_record: contextvars.ContextVar[set[Finding] | None] = contextvars.ContextVar(
    "findings", default=None
)


@contextlib.contextmanager
def record_findings() -> Iterator[set[Finding]]:
    """Within the block, this thread's findings raise nothing, and are added to the set."""
    found: set[Finding] = set()
    token = _record.set(found)
    try:
        yield found
    finally:
        _record.reset(token)


def should_inspect(op: str, dtype: DType) -> bool:
    """Whether any finding of that operation would be recorded or refused."""
    if _record.get() is not None or op in ("calibrate", "quantize", "fake-quant"):
        return True
    return op == "dequantize" and dtype == np.float16


def report(op: str, bits: int) -> None:
    """Records a call's findings, or raises if they spoil its result."""
    found, record = Finding(bits), _record.get()
    if record is not None:
        record.update(found)
        return
    if op == "fake-quant":  # what a diverged run gives is the recipe's to say
        found &= Finding(0) if found & _NOT_FINITE else _UNFIT
    for finding, reason in _REASONS.items():
        if finding in found:
            raise ValueError(f"{reason} (to {op} anyway, do so within qloom.record_findings())")
