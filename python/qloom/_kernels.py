"""Finding kernels, and compiling the ones that the build lacks."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from . import _core
from ._arrays import TYPE_OF, DType
from ._scheme import Scheme

INTERPRETER = "interpreter"

isa_limit: contextvars.ContextVar[str | None] = contextvars.ContextVar("isa", default=None)


class InterpreterWarning(RuntimeWarning):
    """A kernel could not be compiled, so the far slower interpreter gives the same results."""


class Kernel(NamedTuple):
    handle: _core.KernelHandle
    isa: str
    scheme: Scheme  # which the handle borrows


def isas() -> list[str]:
    """The instruction sets that this CPU runs, best first."""
    return list(_core.ISAS)


@contextlib.contextmanager
def limit_isa(isa: str) -> Iterator[None]:
    """Within the block, this thread uses nothing above that ISA, which may be "interpreter"."""
    if isa != INTERPRETER and isa not in _core.ISAS:
        raise ValueError(f"this CPU runs {', '.join(_core.ISAS)} and {INTERPRETER}, not {isa!r}")
    token = isa_limit.set(isa)
    try:
        yield
    finally:
        isa_limit.reset(token)


def warn_of_interpreter(reason: str) -> None:
    """Blames the first caller outside the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"qloom falls back on its slow interpreter: {reason}", InterpreterWarning, level)


def should_compile(found: str, limit: str | None) -> bool:
    """A build may lack the scheme, or the very ISA that a limit names."""
    return found == INTERPRETER if limit is None else found != limit


@functools.lru_cache(maxsize=4096)
def find_kernel(scheme: Scheme, op: str, dtype: DType, isa: str | None) -> Kernel:
    op_index, type_index = _core.OPS.index(op), TYPE_OF[dtype]
    handle, found = _core.lookup(scheme._handle, op_index, type_index, isa)
    if should_compile(found, isa):
        failure = _core.ensure_kernels(scheme._handle, 1 << op_index, 1 << type_index, isa)
        handle, found = _core.lookup(scheme._handle, op_index, type_index, isa)
        if failure and found == INTERPRETER:
            warn_of_interpreter(failure)
    return Kernel(handle, found, scheme)
