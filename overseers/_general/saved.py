"""Checks the arrays that an overseer's `load_state_dict` is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._checks import quote
from cco._states import State

_FORMAT = 1


def stamped(arrays: Mapping[str, Any]) -> State:
    """Copies of the arrays, with the version of their format."""
    return {name: np.array(value) for name, value in {"format": _FORMAT, **arrays}.items()}


class SavedArrays:
    """Hands out checked copies. Kernels do not check their indices, so nothing may be amiss."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping):
            raise ValueError(f"expected what state_dict() returned, got {quote(state)}")
        self._left = dict(state)
        if (version := int(self.take("format", np.int64, ()))) != _FORMAT:
            raise ValueError(f"the state has format {version}, and this release reads {_FORMAT}")

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def take(
        self,
        name: str,
        dtype: Any,
        shape: tuple[int | range, ...],
        low: Any = -np.inf,
        high: Any = np.inf,
    ) -> NDArray[Any]:
        """A range in `shape` allows any of its lengths. The bounds may differ by column."""
        if name not in self._left:
            raise ValueError(f"the state has no {name!r}: is it another kind of overseer's?")
        array = np.asarray(self._left.pop(name))
        fits = array.ndim == len(shape) and all(
            size in wanted if isinstance(wanted, range) else size == wanted
            for size, wanted in zip(array.shape, shape, strict=True)
        )
        if array.dtype != dtype or not fits:
            raise ValueError(
                f"the state's {name!r} must be {np.dtype(dtype)} of shape {shape}, "
                f"got {array.dtype} of shape {array.shape}"
            )
        if not (np.isfinite(array) & (array >= low) & (array <= high)).all():
            raise ValueError(f"the state's {name!r} holds a value that is out of range")
        return array.copy(order="C")

    def finish(self) -> None:
        if self._left:
            raise ValueError(f"the state has entries that do not belong: {quote(list(self._left))}")
