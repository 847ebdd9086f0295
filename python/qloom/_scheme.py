"""Schemes, presets and catalogs."""

from __future__ import annotations

import functools
import os
from typing import Any, Generic, NamedTuple

import numpy as np

from . import _core
from ._arrays import Array, T

_user_presets: dict[str, bytes] = {}


class Levels(NamedTuple, Generic[T]):
    """What the codes stand for, ascending along the last axis. Equal values go by code."""

    values: T
    codes: T


class Scheme:
    """A parsed scheme. Two are equal if their canonical texts are.

    Keywords override keys of the text: ``Scheme("bits=4", block=32, signed=False)``.
    """

    __slots__ = ("_handle", "_traits")

    def __init__(self, text: str | Scheme = "", /, **keys: object) -> None:
        if not isinstance(text, (str, Scheme)):
            raise ValueError(f"a scheme is text such as 'bits=4,block=32', not {text!r}")
        parts = [str(text), *(f"{key}={value}" for key, value in keys.items())]
        self._handle = _core.parse(",".join(filter(None, parts)), _user_presets)
        self._traits = _core.describe(self._handle)

    @property
    def text(self) -> str:
        """The canonical text, which names no preset and parses back to this scheme."""
        return self._traits["text"]

    @property
    def bits(self) -> int:
        """The width of a code."""
        return self._traits["bits"]

    @property
    def block(self) -> str:
        """The `block` key's value, as text."""
        return self._traits["block"]

    @property
    def axis(self) -> str:
        """The `axis` key's value, as text."""
        return self._traits["axis"]

    @property
    def levels(self) -> Levels[Array]:
        """The finite levels that quantizing can give, before any scale or zero point."""
        traits = self._traits
        if traits["table_size"]:
            raise ValueError("this scheme's levels are given at run time: use Quantized.levels")
        by_code = np.empty(_core.levels(self._handle, bytearray()), np.float32)
        _core.levels(self._handle, by_code)
        codes: Array
        if traits["is_integer"]:
            codes = np.arange(traits["lo"], traits["hi"] + 1)
        else:
            codes = np.flatnonzero(np.isfinite(by_code))
        return sort_levels(by_code[codes], codes)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Scheme({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return self.text == other.text if isinstance(other, Scheme) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._traits["text"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Scheme, (self.text,)


def sort_levels(values: Array, codes: Array) -> Levels[Array]:
    order = np.argsort(values, axis=-1, kind="stable")
    return Levels(np.take_along_axis(values, order, axis=-1), codes[order].astype(np.int32))


_parse = functools.lru_cache(maxsize=1024)(Scheme)


def as_scheme(scheme: str | Scheme) -> Scheme:
    if isinstance(scheme, Scheme):
        return scheme
    return _parse(scheme) if isinstance(scheme, str) else Scheme(scheme)


def presets() -> list[str]:
    """The names of the built-in presets, then of those from catalogs."""
    return list(dict.fromkeys([*_core.PRESETS, *_user_presets]))


def load_catalog(path: str | os.PathLike[str]) -> dict[str, Scheme]:
    """Reads a catalog file and returns its schemes by name.

    From then on, scheme text may name the presets that the file defines.
    """
    entries = _core.read_catalog([os.fsencode(path)], [])
    _user_presets.update((name, text.encode()) for name, text, is_preset in entries if is_preset)
    _parse.cache_clear()
    return {name: Scheme(text) for name, text, _ in entries}
