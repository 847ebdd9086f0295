"""Ranges and scales that follow a series of tensors.

>>> observer = RunningRange(scheme)
>>> for batch in batches:
...     observer.update(batch)
>>> qloom.quantize(x, scheme, **observer.params)
"""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._arrays import FLOAT32, Array, Shape, Tensor, as_array, as_floats
from ._layout import find_layout
from ._scheme import Scheme, as_scheme

__all__ = ["AmaxHistory", "MovingAmax", "MovingRange", "Observer", "RunningRange"]

# In the order of qloom_observed.
_PARTS = ("min", "max", "weight", "total", "scale", "history")


class _Rule(enum.IntEnum):
    """qloom_observer_rule."""

    RUNNING_RANGE = 0
    MOVING_RANGE = 1
    MOVING_AMAX = 2
    AMAX_HISTORY = 3


class _Settings(NamedTuple):
    rule: _Rule
    rate: float = 0
    start: float = 0
    depth: int = 0
    highest: float = 0
    margin: int = 0


class Observer:
    """Follows each block of a scheme. The first tensor fixes the grid of blocks.

    An empty tensor is skipped, and one that holds NaN is refused. One observer serves one thread
    at a time.
    """

    def __init__(self, scheme: str | Scheme, settings: _Settings) -> None:
        self.scheme = as_scheme(scheme)
        if self.scheme.block == "map":
            raise ValueError("observers cannot follow block=map: use calibrate on each tensor")
        self._range_scheme = Scheme(
            "observer.range", block=self.scheme.block, axis=self.scheme.axis
        )
        self._settings = settings
        self.reset()

    def reset(self) -> None:
        """Forgets every tensor."""
        self._start(())
        self._has_data = False

    def update(self, x: Tensor, *, threads: int | None = None) -> None:
        """Folds one more tensor into the state."""
        floats = as_floats(x, "x")
        if not floats.size:
            return
        layout = find_layout(self._range_scheme, floats.dtype, floats.shape, 0)
        if not self._has_data:
            self._start(layout.grid)
        elif _long_axes(layout.grid) != _long_axes(self._grid):
            raise ValueError(
                f"the blocks of x form a grid of {layout.grid}, but those seen before formed "
                f"{self._grid}: observe tensors with the same blocks, or call reset()"
            )
        observer = ((layout.blocks, *self._settings), self._floats)
        layout.run("calibrate", floats, None, [], threads, observer=observer)
        self._has_data = True

    @property
    def has_params(self) -> bool:
        """Whether every block has a range."""
        return self._has_data and not np.any(self._part("min") > self._part("max"))

    @property
    def params(self) -> dict[str, Array]:
        """What to give to `quantize` or `fake_quant`: a flat `min` and `max`."""
        return {name: self._ready(name).flatten() for name in ("min", "max")}

    @property
    def amax(self) -> Array:
        """The largest magnitude of each block's range."""
        amax: Array = np.maximum(-self._ready("min"), self._ready("max"))
        return amax

    def state_dict(self) -> dict[str, Array]:
        """A copy of the state, each part shaped like the grid; empty before any data."""
        return {name: self._part(name).copy() for name in self._offsets if self._has_data}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Sets the state to one like those of `state_dict`."""
        if not state:
            self.reset()
            return
        if state.keys() != self._offsets.keys():
            raise ValueError(f"the state must have {list(self._offsets)}, not {list(state)}")
        parts = {name: as_array(state[name], name) for name in self._offsets}
        grid = next(iter(parts.values())).shape
        for name, values in parts.items():
            if values.shape != (shape := self._part_shape(name, grid)):
                raise ValueError(f"{name} must have shape {shape}, not {values.shape}")
        self._start(grid)
        for name, values in parts.items():
            self._part(name)[...] = values
        self._has_data = True

    def _start(self, grid: Shape) -> None:
        state, offsets = _core.start_observer((math.prod(grid), *self._settings))
        self._grid = grid
        self._floats = np.frombuffer(state, FLOAT32)
        self._offsets = {name: at for name, at in zip(_PARTS, offsets, strict=True) if at >= 0}

    def _part_shape(self, name: str, grid: Shape) -> Shape:
        return (*grid, self._settings.depth) if name == "history" else grid

    def _part(self, name: str) -> Array:
        shape = self._part_shape(name, self._grid)
        return self._floats[self._offsets[name] :][: math.prod(shape)].reshape(shape)

    def _ready(self, name: str) -> Array:
        if not self.has_params:
            raise RuntimeError("the observer has no parameters yet: update it with a tensor first")
        return self._part(name)


def _long_axes(grid: Shape) -> list[int]:
    return [extent for extent in grid if extent != 1]


class RunningRange(Observer):
    """The least minimum and the greatest maximum so far."""

    def __init__(self, scheme: str | Scheme) -> None:
        super().__init__(scheme, _Settings(_Rule.RUNNING_RANGE))


class MovingRange(Observer):
    """The first tensor sets the range; then each end moves by ``rate * (new - old)``."""

    def __init__(self, scheme: str | Scheme, rate: float = 0.01) -> None:
        super().__init__(scheme, _Settings(_Rule.MOVING_RANGE, rate))


class MovingAmax(Observer):
    """A mean of largest magnitudes, whose weight and total start at `start` and decay by `rate`."""

    def __init__(self, scheme: str | Scheme, rate: float = 0.9, start: float = 1) -> None:
        super().__init__(scheme, _Settings(_Rule.MOVING_AMAX, rate, start))


class AmaxHistory(Observer):
    """Delayed scaling: the scale comes from the `depth` tensors before the last, and starts at 1.

    It maps their largest magnitude, times ``2 ** margin``, to the scheme's highest level.
    """

    def __init__(self, scheme: str | Scheme, depth: int = 1024, margin: int = 0) -> None:
        highest = float(as_scheme(scheme).levels.values[-1])
        settings = _Settings(_Rule.AMAX_HISTORY, depth=depth, highest=highest, margin=margin)
        super().__init__(scheme, settings)

    @property
    def has_params(self) -> bool:
        return True

    @property
    def params(self) -> dict[str, Array]:
        """What to give to `quantize` or `fake_quant`: a flat `scale`."""
        return {"scale": self._part("scale").flatten()}

    @property
    def amax(self) -> Array:
        """The largest magnitude in each block's history."""
        amax: Array = self._part("history").max(-1)
        return amax
